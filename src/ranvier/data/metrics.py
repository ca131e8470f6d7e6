"""Weighted regression and classification metrics.

An ``estimate_*`` function takes weights that sum to 1, and returns the metric and each row's
influence on it. To first order, the error of the metric is the mean of the influences, so one
formula gives the confidence interval of any metric, and of any difference.
"""

import math
from collections.abc import Callable

import numpy as np

from ranvier.typing import Array

_MIN_PROBABILITY = 1e-7
"""Without it, one confident error would make the log loss infinite."""

ValueWithInfluence = tuple[float, Array]
MetricFunction = Callable[[Array, Array, Array], ValueWithInfluence]


def compute_r2(y_true: Array, y_pred: Array, weights: Array | None = None) -> float:
    """Return the mean R² of the outputs. As in scikit-learn, a constant output scores 0 or 1.

    >>> compute_r2(np.array([0.0, 2.0]), np.array([0.5, 1.5]))
    0.75
    """
    y_true = y_true.reshape(len(y_true), -1).astype(np.float64, copy=False)
    # Dividing by a power of two is exact, and keeps the squares of the targets finite.
    scale = np.ldexp(0.5, np.frexp(abs(y_true).max(axis=0))[1])
    with np.errstate(all="ignore"):
        y_true, y_pred = y_true / scale, y_pred.reshape(y_true.shape) / scale
        error, variance = (
            np.average((y_true - prediction) ** 2, axis=0, weights=weights)
            for prediction in (y_pred, np.average(y_true, axis=0, weights=weights))
        )
        varies = np.ptp(y_true if weights is None else y_true[weights > 0], axis=0) > 0
        return float(np.where(varies, 1 - error / variance, error == 0).mean())


def mark_correct(targets: Array, probabilities: Array, is_multiclass: bool) -> Array:
    """Return whether each row's most probable class, or else all its binary labels, are correct.

    Multiclass ``targets`` are class indices, or have a column for each class.
    """
    if not is_multiclass:
        return np.asarray(((probabilities > 0.5) == (targets > 0.5)).all(axis=1))
    labels = targets.ravel() if targets.size == len(targets) else targets.argmax(axis=1)
    return np.asarray(probabilities.argmax(axis=1) == labels)


def compute_accuracy(
    targets: Array, probabilities: Array, is_multiclass: bool, weights: Array | None = None
) -> float:
    return float(np.average(mark_correct(targets, probabilities, is_multiclass), weights=weights))


def compute_mean_loss(y_true: Array, y_pred: Array, weights: Array) -> float:
    """The RMSE of regression predictions, or the log loss of probabilities."""
    estimate = estimate_rmse if y_pred.ndim == 1 else estimate_log_loss
    return estimate(y_true, y_pred, weights / weights.sum())[0]


def _estimate_mean(values: Array, weights: Array) -> ValueWithInfluence:
    mean = float(np.average(values, weights=weights))
    return mean, values - mean


def estimate_rmse(y_true: Array, y_pred: Array | float, weights: Array) -> ValueWithInfluence:
    errors = y_true - y_pred
    scale = float(abs(errors).max())  # Squares of the errors could overflow.
    if not scale:
        return 0.0, errors
    square, influences = _estimate_mean(np.square(errors / scale), weights)
    return scale * math.sqrt(square), influences / (2 * math.sqrt(square)) * scale


def estimate_mae(y_true: Array, y_pred: Array, weights: Array) -> ValueWithInfluence:
    return _estimate_mean(abs(y_true - y_pred), weights)


def estimate_r2(y_true: Array, y_pred: Array, weights: Array) -> ValueWithInfluence:
    if y_true.min() == y_true.max():
        return math.nan, np.full(len(y_true), math.nan)
    error, error_influences = estimate_rmse(y_true, y_pred, weights)
    std, std_influences = estimate_rmse(y_true, float(y_true @ weights), weights)
    ratio = error / std
    return compute_r2(y_true, y_pred, weights), -2 * ratio * (
        error_influences - ratio * std_influences
    ) / std


def estimate_ratio(numerators: Array, denominators: Array, weights: Array) -> ValueWithInfluence:
    """The ratio of two weighted sums, such as a precision. It is NaN if the second is zero."""
    if not (total := float((weights * denominators).sum())):
        return math.nan, np.full(len(weights), math.nan)
    ratio = float((weights * numerators).sum()) / total
    return ratio, (numerators - ratio * denominators) / total


def estimate_log_loss(y_true: Array, probabilities: Array, weights: Array) -> ValueWithInfluence:
    likelihoods = probabilities[np.arange(len(y_true)), y_true] * (y_true >= 0)
    return _estimate_mean(
        -np.log(np.maximum(likelihoods, _MIN_PROBABILITY), dtype=np.float64), weights
    )


def estimate_roc_auc(y_true: Array, probabilities: Array, weights: Array) -> ValueWithInfluence:
    """The probability that a row of class 1 outranks another row, with DeLong's influences."""
    ranks, is_positive = np.unique_inverse(probabilities[:, 1]).inverse_indices, y_true == 1
    totals = [np.bincount(ranks, weights * side) for side in (~is_positive, is_positive)]
    negatives_below, positives_below = (
        ((np.cumsum(side_totals) - side_totals / 2) / side_totals.sum())[ranks]
        for side_totals in totals
    )
    placements = np.where(is_positive, negatives_below, 1 - positives_below)
    area = float(np.average(placements, weights=weights * is_positive))
    return area, (placements - area) / np.where(is_positive, totals[1].sum(), totals[0].sum())


def estimate_average_precision(
    y_true: Array, probabilities: Array, weights: Array, positive_index: int = 1
) -> ValueWithInfluence:
    """The mean, over the positive rows, of the precision at the threshold that each one sets."""
    ranks = np.unique_inverse(-probabilities[:, positive_index]).inverse_indices
    is_positive = y_true == positive_index
    positives = np.bincount(ranks, weights * is_positive)
    selected = np.maximum(np.cumsum(np.bincount(ranks, weights)), np.finfo(np.float64).tiny)
    precisions = np.cumsum(positives) / selected
    value, influences = estimate_ratio(precisions[ranks] * is_positive, is_positive, weights)
    # A row also changes the precision at every lower threshold.
    gains, losses = (
        np.cumsum((positives / selected * factor)[::-1])[::-1][ranks] for factor in (1, precisions)
    )
    return value, influences + (is_positive * gains - losses) / positives.sum()
