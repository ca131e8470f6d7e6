"""Colours, and the creation and style of Matplotlib axes."""

from typing import Any

from matplotlib.axes import Axes

BLUE, ORANGE, GREY, BLACK = "#2563c9", "#e07b14", "#6b7684", "#1c2530"


def resolve_axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """Return ``ax``, or for None the axes of a new pyplot figure of ``size`` inches."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.figure(figsize=size, layout="constrained").add_subplot()
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a Matplotlib Axes or None, not {type(ax).__name__}")
    return ax


def style_axes(ax: Axes, **labels: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**labels)


def add_legend_above(ax: Axes, **style: Any) -> None:
    style |= {"frameon": False, "borderaxespad": 0, "columnspacing": 1, "handlelength": 1.4}
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, **style)
