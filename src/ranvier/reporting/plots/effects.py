"""Plots of a tabular model's Shapley values."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import DAILY, AutoDateLocator, ConciseDateFormatter
from scipy.stats import rankdata

from ranvier.reporting.contents import ReportContents
from ranvier.reporting.formatting import truncate_text
from ranvier.reporting.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    add_legend_above,
    set_label_ticks,
    set_numeric_ticks,
    style_axes,
)

_COLORMAP = LinearSegmentedColormap.from_list("rank", [BLUE, "#b79ac4", ORANGE]).with_extremes(
    bad="#98a2ae"
)
_SWARM_BINS, _MAX_OFFSET, _MAX_STEP = 60, 0.36, 0.06


def shapley_summary(report: ReportContents, ax: Axes, target: int = 0) -> None:
    """Draw on ``ax`` a beeswarm of the Shapley values in ``report`` for the index ``target``."""
    effects = report.effects[target]
    bins = np.rint(effects.values / (np.ptp(effects.values) or 1) * _SWARM_BINS)
    indices = rankdata(bins, "ordinal", axis=0) - rankdata(bins, "min", axis=0)
    offsets = (indices + 1) // 2 * (-1.0) ** indices
    steps = np.minimum(_MAX_OFFSET / np.maximum(abs(offsets).max(axis=0), 1), _MAX_STEP)
    ys, colors = np.arange(len(effects.columns)) + offsets * steps, _COLORMAP(effects.ranks.ravel())
    ax.axvline(0, color=GREY, lw=0.8, zorder=0)
    ax.scatter(effects.values, ys, 9, colors, linewidths=0, rasterized=True)
    for label, rank in (("low value", 0.0), ("high value", 1.0), ("other", np.nan)):
        ax.plot([], [], "o", color=_COLORMAP(rank), ms=5, label=label)
    add_legend_above(ax, handletextpad=0.2)
    set_label_ticks(ax.yaxis, effects.columns, 22)
    style_axes(ax, xlabel="Shapley value", ylim=(len(effects.columns) - 0.4, -0.6))
    ax.spines["left"].set_visible(False)
    set_numeric_ticks(ax.xaxis)


def effect_curve(report: ReportContents, ax: Axes, target: int = 0, index: int = 0) -> None:
    """Draw on ``ax`` the curve ``index`` in ``report`` for the index ``target``.

    A target's curves have equal y limits.
    """
    curves = report.effects[target].curves
    column, positions, (lower, means, upper) = curves[index]
    ax.axhline(0, color=GREY, lw=0.8, zorder=0)
    if isinstance(positions, list):
        ax.vlines(range(len(means)), lower, upper, BLUE, alpha=0.25, lw=6)
        ax.plot(means, "o", color=BLUE, ms=4)
        style = {"rotation": 40, "ha": "right"} if len("".join(positions)) > 16 else {}
        set_label_ticks(ax.xaxis, positions, 10, **style)
        ax.set_xlim(-0.5, len(means) - 0.5)
    else:
        ax.fill_between(positions, lower, upper, color=BLUE, alpha=0.18, lw=0)
        ax.plot(positions, means, "o-", color=BLUE, ms=3)
        if positions.dtype.kind == "M":
            locator = AutoDateLocator(minticks=2, maxticks=5)  # type: ignore[no-untyped-call]
            locator.maxticks[DAILY] = 6  # Its longest interval, 14 days, must span two months.
            formatter = ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
            ax.set_xlim(positions[0], positions[-1])  # A margin could exceed the year 9999.
            ax.xaxis.set(major_locator=locator, major_formatter=formatter)
        else:
            set_numeric_ticks(ax.xaxis, max_intervals=3)
    ax.update_datalim([(0, y) for curve in curves for y in curve.effects.flat], updatex=False)
    ax.autoscale(axis="y")
    ax.set_xlabel(truncate_text(column, 24), parse_math=False, usetex=False)
    style_axes(ax)
    set_numeric_ticks(ax.yaxis)
