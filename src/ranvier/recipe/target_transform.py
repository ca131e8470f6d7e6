"""The loss, and the scaling between the targets and the outputs of the networks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ranvier import activations, losses
from ranvier.activations import Axiswise, Elementwise
from ranvier.data.dataset import Dataset
from ranvier.engine.loss_evaluator import LossEvaluator
from ranvier.losses import Loss
from ranvier.recipe.config import TaskSpec
from ranvier.recipe.time_effects import Trend
from ranvier.typing import Array

DEFAULT_LOSSES = losses.squared_error, losses.cross_entropy
"""For regression and for classification."""
_TAIL_FRACTION = 0.05
_MAX_ROBUST_TARGET = 1e3
"""With a larger scaled target, the others would be lost to rounding in a float32 mean."""
_MAX_EXPONENT = 709.0
"""Its exponential is finite in float64."""
_SATURATING_LOGIT = 1e30
_UNEXPECTED_ZERO = -5.0
"""The scaled logarithm of a zero, if the rows that fitted the transform had none."""


@dataclass(frozen=True, eq=False)
class TargetTransform:
    """A prediction is ``restore(activation(logits) * scale + offset, trend)``.

    The targets are *transformed* by taking any logarithm, and then removing any trend.
    """

    loss: Loss
    offset: Array
    scale: Array
    log_shift: Array | None = None
    """With logarithms, what is first added to each target: 1 if it has zeros, and otherwise 0."""
    is_non_negative: Array | None = None
    """For each output, whether it is clipped at zero before any exponential."""
    trend: Trend | None = None
    """Added to the outputs, or for a loss with the link exp, to their logarithms."""

    @classmethod
    def fit(cls, task: TaskSpec, rows: Dataset) -> TargetTransform:
        default = DEFAULT_LOSSES[bool(task.class_count)]
        loss = losses.get(task.loss or default)
        if loss.is_multiclass != bool(task.class_count):
            kind = "classification" if task.class_count else "regression"
            raise ValueError(f"loss={loss.name!r} does not support {kind}; use {default.name!r}")
        if task.class_count:
            return cls(loss, np.zeros(task.class_count), np.ones(task.class_count))
        targets = loss.validate_targets(rows.targets, rows.targets.shape[1], np.dtype(np.float64))
        lowest = targets.min(axis=0)
        log_shift = np.where(lowest > 0, 0.0, 1.0) if task.log_targets else None
        is_non_negative = lowest == 0 if task.log_targets else lowest >= 0
        unscaled = cls(
            loss,
            np.zeros_like(lowest),
            np.ones_like(lowest),
            log_shift,
            is_non_negative,
            task.trend,
        )
        return unscaled._fit_scaling(unscaled._transform(targets, rows.inputs), rows.weights)

    def _fit_scaling(self, targets: Array, weights: Array | None) -> TargetTransform:
        loss = self.loss
        if loss.is_robust:
            targets = _winsorize(targets, weights)
        norm = _replace_zeros(abs(targets).max(axis=0))  # Unscaled squares could overflow.
        mean = np.average(targets / norm, axis=0, weights=weights)
        if loss.link:  # An offset would move predictions out of the link's range.
            scale = (
                _replace_zeros(mean * norm) if loss.link == activations.exp else np.ones_like(mean)
            )
            return replace(self, scale=scale)
        variance = np.average((targets / norm - mean) ** 2, axis=0, weights=weights)
        is_constant = (targets == targets[0]).all(axis=0)
        offset = np.where(is_constant, targets[0], mean * norm)
        return replace(
            self, offset=offset, scale=np.where(is_constant, 0, np.sqrt(variance) * norm)
        )

    @property
    def activation(self) -> Elementwise | Axiswise:
        return cast(Elementwise | Axiswise, self.loss.link or activations.linear)

    @property
    def is_likelihood(self) -> bool:
        """Whether the loss is a multiple of a default loss, so that trees can learn it."""
        return any(self.loss.formula == loss.formula for loss in DEFAULT_LOSSES)

    @property
    def limits(self) -> Array:
        """The lowest and highest transformed targets that the loss's link function allows."""
        logits = np.full((2, len(self.scale)), [[-_SATURATING_LOGIT], [_SATURATING_LOGIT]])
        with np.errstate(over="ignore"):
            return self.decode(logits)

    def encode(self, targets: Array, values: Array) -> Array:
        """Return float32 training targets: a column of class indices, or scaled values.

        ``values`` holds the rows' inputs, on which a trend depends.
        """
        if self.loss.is_multiclass:
            return targets.astype(np.float32).reshape(-1, 1)
        scaled: Array = (self._transform(targets, values) - self.offset) / _replace_zeros(
            self.scale
        )
        if self.log_shift is not None:
            scaled[np.isneginf(scaled)] = _UNEXPECTED_ZERO
        if self.loss.is_robust:
            scaled = scaled.clip(-_MAX_ROBUST_TARGET, _MAX_ROBUST_TARGET)
        return scaled.astype(np.float32)

    def expand(self, targets: Array) -> Array:
        """Return encoded ``targets`` with a column for each output: one-hot, for classes."""
        if not self.loss.is_multiclass:
            return targets
        return np.asarray(targets == np.arange(len(self.offset)), np.float32)

    def decode(self, logits: Array) -> Array:
        """Return class probabilities, or predictions of the transformed targets."""
        # Calling the identity activation would load the array dispatcher.
        outputs = self.activation(logits) if self.loss.link else logits
        predictions: Array = outputs * self.scale + self.offset
        return predictions

    def compute_trend(self, values: Array) -> Array | None:
        return self.trend and self.trend.compute(values[:, [self.trend.input_index]])

    def restore(self, outputs: Any, trend: Any) -> Any:
        """Map transformed ``outputs`` to the targets' units. They may be ONNX tensors."""
        if trend is not None:
            outputs = outputs * _exponentiate(trend) if self.loss.link else outputs + trend
        if self.is_non_negative is not None and self.is_non_negative.any():
            outputs = np.maximum(outputs, np.where(self.is_non_negative, 0.0, -np.inf))
        return outputs if self.log_shift is None else _exponentiate(outputs) - self.log_shift

    def clip(self, outputs: Array, trend: Array | None) -> Array:
        """Raise the transformed ``outputs`` that `restore` would clip to the lowest valid value."""
        if self.is_non_negative is None or self.loss.link:
            return outputs
        minimum = np.where(self.is_non_negative, 0.0 if trend is None else -trend, -np.inf)
        return np.asarray(np.maximum(outputs, minimum))

    def _transform(self, targets: Array, values: Array) -> Array:
        if self.log_shift is not None:
            with np.errstate(divide="ignore"):
                targets = np.log(targets + self.log_shift)
        if (trend := self.compute_trend(values)) is not None:
            targets = targets / _exponentiate(trend) if self.loss.link else targets - trend
        return targets

    def compute_mean_loss(self, logits: Array, rows: Dataset) -> float:
        """Return the weighted mean loss on encoded ``rows``; infinity in place of NaN."""
        return self.bind_mean_loss(rows)(logits)

    def bind_mean_loss(self, rows: Dataset) -> Callable[[Array], float]:
        """Return `compute_mean_loss` on ``rows``, planned once for many calls from one thread."""
        evaluate = LossEvaluator(rows.targets, len(self.scale), self.loss, np.float32)

        def compute_loss(logits: Array) -> float:
            mean = float(np.average(evaluate(logits)[0], weights=rows.weights))
            return math.inf if math.isnan(mean) else mean

        return compute_loss


def _exponentiate(exponents: Any) -> Any:
    return np.exp(np.minimum(exponents, _MAX_EXPONENT))


def _winsorize(targets: Array, weights: Array | None) -> Array:
    """Clip the tails, so that an outlier cannot set the scale, unless the rest is constant."""
    levels = [_TAIL_FRACTION, 1 - _TAIL_FRACTION]
    low, high = np.quantile(targets, levels, 0, method="inverted_cdf", weights=weights)
    return np.where(low < high, targets.clip(low, high), targets)


def _replace_zeros(scales: Array) -> Array:
    return np.where(scales > 0, scales, 1.0)
