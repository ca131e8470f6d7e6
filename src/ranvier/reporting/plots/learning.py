"""Plots of permutation feature importance and of the learning curves."""

import numpy as np
from matplotlib.axes import Axes

from ranvier.evaluation.metrics import NETWORK
from ranvier.plotting.learning_curves import draw_learning_curves
from ranvier.reporting.contents import ReportContents
from ranvier.reporting.plots.style import (
    BLACK,
    BLUE,
    GREY,
    set_label_ticks,
    set_numeric_ticks,
    style_axes,
)

MAX_BARS = 15
_MIN_RELATIVE_INCREASE = 0.001
"""A smaller fraction of the loss is not significant, so that rounding errors are not ranked."""


def importance(report: ReportContents, ax: Axes, target: int = 0) -> None:
    """Draw on ``ax`` the feature importances in ``report`` for the target index ``target``."""
    result = report.target_results[target]
    loss_name, columns = result.importances.loss, result.importances.columns[:MAX_BARS]
    loss = next(m.estimates[NETWORK].value for m in result.scores.metrics if m.name == loss_name)
    threshold = _MIN_RELATIVE_INCREASE * loss
    names, increases, margins = zip(*columns, strict=True)
    colors = [BLUE if value > margin + threshold else "#b8c0ca" for _, value, margin in columns]
    ys = np.arange(len(names))
    ax.barh(ys, increases, 0.66, color=colors)
    ax.hlines(ys, np.subtract(increases, margins), np.add(increases, margins), BLACK, lw=0.9)
    if max(map(abs, increases)) <= threshold:
        ax.text(0.5, 0.5, "no important feature", color=GREY, ha="center", transform=ax.transAxes)
    set_label_ticks(ax.yaxis, names, 22)
    style_axes(ax, xlabel=f"increase in {loss_name}", ylim=(len(names) - 0.4, -0.6))
    ax.spines["left"].set_visible(False)
    ax.set_xlim(right=max(ax.get_xlim()[1], 10 * threshold))
    set_numeric_ticks(ax.xaxis)


def learning_curves(report: ReportContents, ax: Axes) -> None:
    """Draw on ``ax`` the losses in ``report``. Any other validation metric has a second y axis."""
    curves = report.curves
    draw_learning_curves(ax, curves.loss, curves.validation, curves.metric, curves.best_epoch)
