"""The constant baseline: the best prediction that ignores the inputs."""

import functools

import numpy as np

from ranvier.engine.predictor import compute_sample_losses
from ranvier.losses import Loss
from ranvier.typing import Array

_MIN_LOG_ARGUMENT = 1e-12


def fit_constant(
    targets: Array, weights: Array | None, class_count: int = 0, quantile: float | None = None
) -> Array:
    """Return the weighted class frequencies, or each target column's ``quantile`` or else mean.

    With a ``class_count``, ``targets`` holds class indices, and -1 is an unknown class.
    """
    if class_count:
        totals = np.bincount(targets.ravel().astype(np.intp) + 1, weights, class_count + 1)[1:]
        return np.asarray(totals / totals.sum())
    if quantile:
        return np.asarray(np.quantile(targets, quantile, 0, method="inverted_cdf", weights=weights))
    return np.asarray(np.average(targets.astype(np.float64), axis=0, weights=weights))


def predict_constant(
    y_true: Array, weights: Array | None, class_count: int, row_count: int
) -> Array:
    """Repeat the mean, or the class frequencies, of ``y_true`` for ``row_count`` rows.

    >>> predict_constant(np.array([0, 0, 0, 1]), None, class_count=2, row_count=1)
    array([[0.75, 0.25]])
    """
    constant = fit_constant(y_true, weights, class_count)
    return np.broadcast_to(constant, (row_count, *constant.shape))


def compute_constant_loss(
    targets: Array, loss: Loss, output_count: int, weights: Array | None = None
) -> float:
    """Return the mean loss of the best constant prediction for validated ``targets``.

    >>> from ranvier.losses import squared_error
    >>> compute_constant_loss(np.array([[1.0], [5.0]]), squared_error, output_count=1)
    4.0
    """
    logits = compute_constant_logits(targets, loss, output_count, weights)
    if targets.shape[1] < output_count:  # Class labels: the loss is their entropy.
        return float(-np.exp(logits) @ logits * loss.factor)
    return _compute_broadcast_loss(targets, loss, weights, logits)


def compute_constant_logits(
    targets: Array, loss: Loss, output_count: int, weights: Array | None
) -> Array:
    """Return the best constant prediction, shape (outputs,): as logits if ``loss`` has a link."""
    mean = fit_constant(targets, weights, output_count if targets.shape[1] < output_count else 0)
    if loss.link:
        denominator = 1 - mean if loss.link.name == "sigmoid" else 1
        return np.asarray(
            np.log(np.maximum(mean, _MIN_LOG_ARGUMENT) / np.maximum(denominator, _MIN_LOG_ARGUMENT))
        )
    if loss.name == "squared_error":
        return mean
    quantile = fit_constant(targets, weights, quantile=loss.parameters.get("quantile", 0.5))
    compute_loss = functools.partial(_compute_broadcast_loss, targets, loss, weights)
    return min(mean, quantile, key=compute_loss)


def _compute_broadcast_loss(
    targets: Array, loss: Loss, weights: Array | None, logits: Array
) -> float:
    sample_losses = compute_sample_losses(
        np.broadcast_to(logits.astype(targets.dtype), targets.shape), targets, loss
    )
    return float(np.average(sample_losses, weights=weights))
