"""The curves of an activation and of its derivative."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from ranvier.plotting.axes import style_axes
from ranvier.typing import Array

CurveFunction = Callable[[Array], tuple[str, Array, Array]]
"""Maps inputs to the name of the curve, its values and its derivatives."""

_X_LIMIT, _Y_LIMIT, _POINT_COUNT = 7.0, 7.5, 700
_MIN_JUMP, _MIN_JUMP_RATIO = 0.1, 4
"""A discontinuity is a change this large, and this many times as large as the adjacent ones."""


def draw_activation(ax: Axes, evaluate_curves: CurveFunction, is_subplot: bool = False) -> None:
    """Draw a solid line for the values and a dashed one for the derivatives.

    With ``is_subplot``, the name is the title, and the caller adds a legend to the figure.
    Otherwise the name is in the legend, and both lines have one colour, so that ``ax`` can hold
    several activations.
    """
    x = np.linspace(-_X_LIMIT, _X_LIMIT, _POINT_COUNT)
    name, values, derivatives = evaluate_curves(x)
    ax.axhline(0, color="0.85", linewidth=0.8, zorder=1)
    ax.axvline(0, color="0.85", linewidth=0.8, zorder=1)
    labels = ("function", "derivative") if is_subplot else (name, f"derivative of {name}")
    [line] = ax.plot(x, _mask_curve(values), label=labels[0], linewidth=2)
    color = None if is_subplot else line.get_color()
    ax.plot(x, _mask_curve(derivatives), label=labels[1], linestyle="--", color=color)
    style_axes(ax, xlim=(-_X_LIMIT, _X_LIMIT), xticks=range(-6, 7, 3))
    if is_subplot:
        ax.set_title(name)
    else:
        ax.set_xlabel("x")
        ax.legend(frameon=False)


def _mask_curve(curve: Array) -> Array:
    """Replace discontinuities and extreme values with NaN, which leaves a gap."""
    curve = np.where(np.isfinite(curve), curve, np.nan)
    changes = abs(np.diff(curve, prepend=curve[0]))
    padded = np.pad(changes, 1)
    is_jump = changes > np.maximum(_MIN_JUMP, _MIN_JUMP_RATIO * np.maximum(padded[:-2], padded[2:]))
    limit = max(_Y_LIMIT, 2 * float(np.median(np.nan_to_num(abs(curve)))))
    return np.where(is_jump | (abs(curve) > limit), np.nan, curve)
