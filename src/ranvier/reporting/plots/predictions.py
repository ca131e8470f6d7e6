"""Plots of predictions against targets. ``target`` is an index into ``report.target_results``."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import PercentFormatter
from sklearn import metrics
from sklearn.calibration import calibration_curve

from ranvier.data.targets import TaskType
from ranvier.reporting.contents import ReportContents
from ranvier.reporting.plots.style import (
    BLACK,
    BLUE,
    GREY,
    ORANGE,
    add_legend_above,
    set_label_ticks,
    set_numeric_ticks,
    style_axes,
)
from ranvier.reporting.target_results import WORST_ROW_COUNT, TargetResult
from ranvier.typing import Array

MAX_CLASSES, _MAX_CELL_LABELS = 30, 250
_MAX_POINTS, _MAX_CALIBRATION_ROWS = 2000, 100_000
_REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}
_OPERATING_POINT: dict[str, Any] = {
    "color": ORANGE,
    "marker": "o",
    "linestyle": "",
    "label": "at the threshold",
}


def predicted_against_actual(report: ReportContents, ax: Axes, target: int = 0) -> None:
    """Draw on ``ax`` a scatter plot of the regression ``target`` of ``report``."""
    result = _get_target_result(report, target, "regression")
    y_true, y_pred, count = result.y_true, result.y_pred, len(result.y_true)
    rows = np.random.default_rng(0).choice(count, min(count, _MAX_POINTS), replace=False)
    worst = np.argpartition(-abs(y_pred - y_true), min(count, WORST_ROW_COUNT) - 1)
    worst = worst[:WORST_ROW_COUNT]
    ax.plot(y_true[rows], y_pred[rows], "o", color=BLUE, ms=4, mew=0, alpha=0.4, rasterized=True)
    ax.plot(y_true[worst], y_pred[worst], "o", color=ORANGE, ms=5, mew=0, label="largest errors")
    limits = y_true.min(), y_true.max()
    ax.plot(limits, limits, label="perfect prediction", **_REFERENCE_LINE)
    style_axes(ax, xlabel="actual", ylabel="predicted")
    set_numeric_ticks(ax.xaxis)
    set_numeric_ticks(ax.yaxis)
    add_legend_above(ax)


def errors(report: ReportContents, ax: Axes, target: int = 0) -> None:
    """Draw on ``ax`` a histogram of the residuals of the regression ``target`` of ``report``."""
    result = _get_target_result(report, target, "regression")
    residuals = result.y_pred - result.y_true
    low, high = np.quantile(residuals, [0.005, 0.995])  # The outer bins include the tails.
    low, high = min(low, 0), max(high, 0)
    bin_count = int(np.clip(np.sqrt(len(residuals)) * 1.5, 8, 50))
    counts, edges = np.histogram(residuals.clip(low, high), bin_count, (low, high))
    ax.stairs(counts, edges, fill=True, color=BLUE, alpha=0.75)
    ax.axvline(0, **_REFERENCE_LINE)
    style_axes(ax, xlabel="predicted − actual", ylabel="rows")
    set_numeric_ticks(ax.xaxis)
    set_numeric_ticks(ax.yaxis)


def confusion_matrix(report: ReportContents, ax: Axes, target: int = 0) -> None:
    """Draw on ``ax`` the confusion matrix of ``target`` in ``report``, shaded within each row."""
    result = _get_target_result(report, target, "classification")
    assert result.scores.decisions is not None
    y_true, y_pred, classes = result.y_true, result.scores.decisions.labels, result.classes
    class_counts = np.bincount(y_true[y_true >= 0], minlength=len(classes))
    selected = np.sort(np.argsort(-class_counts, kind="stable")[:MAX_CLASSES])
    names = [classes[index] for index in selected]
    names += ["(others)"] * bool(len(selected) < len(classes) or y_true.min() < 0)
    indices, size = np.full(len(classes) + 1, len(selected)), len(names)
    indices[selected] = range(len(selected))
    counts = np.bincount(indices[y_true] * size + indices[y_pred], None, size**2).reshape(size, -1)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    blues, oranges = (LinearSegmentedColormap.from_list("", ["#f6f8fa", c]) for c in (BLUE, ORANGE))
    shades = PowerNorm(0.5, 0, 1)(fractions)
    colors = np.where(np.eye(size, dtype=bool)[..., np.newaxis], blues(shades), oranges(shades))
    ax.imshow(colors, interpolation="none", aspect="auto")
    font_size, tick_size = (10, 10) if size <= 8 else (8.5, 9.5) if size <= 16 else (7, 8)
    largest = np.argsort(-counts, axis=None, kind="stable")[:_MAX_CELL_LABELS]
    for row, column in (divmod(int(index), size) for index in largest if counts.flat[index]):
        count, is_dark = counts[row, column], row == column and fractions[row, column] > 0.45
        label = f"{count / 1000:.0f}k" if count >= 1000 and size > 8 else f"{count:,}"
        style = {"color": "white" if is_dark else BLACK, "size": font_size, "in_layout": False}
        ax.text(column, row, label, style, ha="center", va="center_baseline")
    labels_overlap = max(len(str(name)) for name in names) * size > (40 if size <= 8 else 64)
    set_label_ticks(ax.xaxis, names, 14, rotation=90 * labels_overlap, size=tick_size)
    set_label_ticks(ax.yaxis, names, 14, size=tick_size)
    ax.spines[:].set_visible(False)
    ax.set(xlabel="predicted", ylabel="actual")


def calibration(report: ReportContents, ax: Axes, target: int = 0) -> None:
    """Draw on ``ax`` the calibration curve of ``target`` in ``report``.

    It is that of the positive class for a binary target, and otherwise of the predicted class.
    """
    result = _get_target_result(report, target, "classification")
    step = len(result.y_true) // _MAX_CALIBRATION_ROWS + 1
    y_true, y_pred = result.y_true[::step], result.y_pred[::step]
    if len(result.classes) == 2:
        outcomes, probabilities = y_true == result.positive_index, y_pred[:, result.positive_index]
        style_axes(ax, xlabel="mean predicted probability", ylabel="fraction of positives")
    else:
        outcomes, probabilities = y_pred.argmax(axis=1) == y_true, y_pred.max(axis=1)
        style_axes(ax, xlabel="probability of the predicted class", ylabel="accuracy")
    bin_count = int(np.clip(len(y_true) // 20, 4, 10))
    observed, means = calibration_curve(
        outcomes, probabilities, pos_label=True, n_bins=bin_count, strategy="uniform"
    )
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, bin_count + 1)[1:-1], probabilities))
    counts = counts[counts > 0]
    ax.plot([0, 1], [0, 1], label="perfectly calibrated", **_REFERENCE_LINE)
    ax.plot(means, observed, color=BLUE, linewidth=1.2, label="network")
    ax.scatter(means, observed, 10 + 160 * counts / counts.max(), BLUE, lw=0, clip_on=False)
    _format_unit_square(ax)


def roc_curve(report: ReportContents, ax: Axes, target: int = 0) -> None:
    """Draw on ``ax`` the ROC curve of the binary ``target`` in ``report``."""
    is_positive, probabilities, is_predicted, weights = _get_binary_outcomes(report, target)
    false_rates, true_rates, _ = metrics.roc_curve(
        is_positive, probabilities, sample_weight=weights
    )
    ax.plot([0, 1], [0, 1], label="chance", **_REFERENCE_LINE)
    ax.plot(false_rates, true_rates, color=BLUE, linewidth=1.4, label="network")
    rates = (
        np.average(is_predicted, weights=weights * side) for side in (~is_positive, is_positive)
    )
    ax.plot(*rates, **_OPERATING_POINT)
    style_axes(ax, xlabel="false positive rate", ylabel="true positive rate (recall)")
    _format_unit_square(ax)


def precision_recall_curve(report: ReportContents, ax: Axes, target: int = 0) -> None:
    """Draw on ``ax`` the precision-recall curve of the binary ``target`` in ``report``."""
    is_positive, probabilities, is_predicted, weights = _get_binary_outcomes(report, target)
    precisions, recalls, _ = metrics.precision_recall_curve(
        is_positive, probabilities, sample_weight=weights
    )
    ax.plot(
        [0, 1], [np.average(is_positive, weights=weights)] * 2, label="chance", **_REFERENCE_LINE
    )
    ax.plot(recalls, precisions, color=BLUE, linewidth=1.4, drawstyle="steps-post", label="network")
    if is_predicted.any():
        recall = np.average(is_predicted, weights=weights * is_positive)
        ax.plot(recall, np.average(is_positive, weights=weights * is_predicted), **_OPERATING_POINT)
    style_axes(ax, xlabel="recall", ylabel="precision")
    _format_unit_square(ax)


def _get_binary_outcomes(report: ReportContents, target: int) -> tuple[Array, Array, Array, Array]:
    """Return each row's actual outcome, probability, predicted outcome and weight."""
    result = _get_target_result(report, target, "classification")
    index, decisions = result.positive_index, result.scores.decisions
    is_positive = result.y_true == index
    if not decisions or len(result.classes) != 2 or is_positive.all() or not is_positive.any():
        raise ValueError(f"this plot requires rows of exactly two classes, which {target=} lacks")
    return is_positive, result.y_pred[:, index], decisions.labels == index, decisions.weights


def _format_unit_square(ax: Axes) -> None:
    for axis in ax.xaxis, ax.yaxis:
        axis.set(ticks=np.linspace(0, 1, 5), major_formatter=PercentFormatter(1, decimals=0))
    add_legend_above(ax)


def _get_target_result(report: ReportContents, target: int, task: TaskType) -> TargetResult:
    result = report.target_results[target]
    if bool(result.classes) != (task == "classification"):
        alternative = "confusion_matrix" if result.classes else "predicted_against_actual"
        raise ValueError(f"this plot requires a {task} target; for {target=}, use {alternative}")
    return result
