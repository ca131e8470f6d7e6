"""The training loss and the validation metric by epoch."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ranvier.plotting.axes import BLUE, GREY, ORANGE, add_legend_above, style_axes

_MAX_POINTS, _MAX_MARKERS, _LOG_SCALE_RATIO = 1000, 11, 30


def draw_learning_curves(
    ax: Axes,
    loss: Sequence[float],
    validation: Sequence[float],
    metric: str,
    best_epoch: int | None,
) -> None:
    """Draw ``loss`` and ``validation``, which has a second y axis unless ``metric`` is "loss"."""
    validation_name = f"validation {metric}"
    validation_ax = ax if metric == "loss" or not len(validation) else ax.twinx()
    lines, losses = [], []
    for axes, values, label, color in (
        (ax, loss, "training loss", BLUE),
        (validation_ax, validation, validation_name, ORANGE),
    ):
        if len(epochs := np.flatnonzero(np.isfinite(values))):
            epochs = epochs[:: len(epochs) // _MAX_POINTS + 1]
            points, marker = np.take(values, epochs), "o" if len(epochs) <= _MAX_MARKERS else ""
            lines += axes.plot(epochs + 1, points, color=color, label=label, marker=marker, ms=4)
            losses += points.tolist() * (axes is ax)
    if best_epoch:
        lines.append(ax.axvline(best_epoch, color=GREY, lw=1, ls="--", label="best epoch"))
    if losses and 0 < min(losses) < max(losses) / _LOG_SCALE_RATIO:
        ax.set_yscale("log")
        subs = (1, 2, 5) if max(losses) < 1000 * min(losses) else (1,)
        ax.yaxis.set(major_locator=LogLocator(subs=subs, numticks=6), minor_locator=NullLocator())
        ax.yaxis.set_major_formatter("{x:g}")
    elif losses and min(losses) >= 0:  # From zero, so that a flat curve looks flat.
        ax.set_ylim(0, 1.08 * max(losses) or 1)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    style_axes(ax, xlabel="epoch", ylabel="loss")
    if validation_ax is not ax:
        validation_ax.spines[["top", "left", "bottom"]].set_visible(False)
        validation_ax.set_ylabel(validation_name)
    add_legend_above(ax, handles=lines)
