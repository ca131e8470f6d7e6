"""Per-row errors, for paired comparisons of models on any task."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ranvier.data.baselines import fit_constant
from ranvier.data.dataset import Dataset
from ranvier.data.metrics import compute_r2, mark_correct
from ranvier.losses import Loss
from ranvier.typing import Array

_MAX_ERROR_RATIO = 20
"""A row's error is clipped to this multiple of the baseline's mean error, to limit outliers."""
_LIMIT = 1e100
"""Outputs are clipped to this magnitude, so that their squares stay finite."""


def compute_min_improvement(skill: float) -> float:
    """Return the skill gain required to report a fault, given the attainable ``skill``."""
    return 0.03 + 0.12 * max(skill, 0)


@dataclass(frozen=True, eq=False)
class SampleErrors:
    """The errors of a model and of the constant baseline. Arrays have an entry for each row."""

    errors: Array
    constant_errors: Array
    is_correct: Array | None
    weights: Array
    y_true: Array | None = None
    y_pred: Array | None = None
    """``y_true`` and ``y_pred`` are set if the metric is R²."""

    @classmethod
    def concatenate(cls, parts: Sequence[SampleErrors]) -> SampleErrors:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]

    @property
    def skill(self) -> float:
        """The fraction of the baseline's error (for classes, Brier score) that is removed.

        The search uses it, since accuracy ignores rare classes and overconfidence dominates the
        log loss.
        """
        return self._average(self._compute_gains())

    @property
    def display_metric(self) -> float:
        """The metric that is reported: accuracy, R² or D²."""
        if self.is_correct is not None:
            return self._average(self.is_correct)
        if self.y_true is not None and self.y_pred is not None:
            return compute_r2(self.y_true, self.y_pred, self.weights)
        return 1 - self._average(self.errors) / self._get_scale()

    def paired_standard_error(self, other: SampleErrors) -> float:
        """Return the standard error of the skill difference from ``other``, on the same rows."""
        differences, weights = (
            self._compute_gains() - other._compute_gains(),
            self.weights / self.weights.sum(),
        )
        return float(np.linalg.norm(weights * (differences - self._average(differences))))

    def _compute_gains(self) -> Array:
        scale = self._get_scale()
        limits = np.maximum(_MAX_ERROR_RATIO * scale, 2 * self.constant_errors)
        gains: Array = (self.constant_errors - np.minimum(self.errors, limits)) / scale
        return gains

    def _get_scale(self) -> float:
        return self._average(self.constant_errors) or 1.0

    def _average(self, values: Array) -> float:
        return float(np.average(values, weights=self.weights))


class Scorer:
    """Infers the task from ``loss``, and fits the constant baseline to the training ``rows``."""

    def __init__(self, rows: Dataset, loss: Loss, output_count: int) -> None:
        self._output_count, self._is_multiclass = output_count, loss.is_multiclass
        y_true = self._encode_targets(rows)
        has_labels = loss.name == "binary_cross_entropy" and np.isin(y_true, (0, 1)).all()
        self.is_classification = loss.is_multiclass or bool(has_labels)
        self._quantile = loss.parameters.get("quantile", 0.5 * (loss.name == "absolute_error"))
        self.metric = "accuracy" if self.is_classification else "D²" if self._quantile else "R²"
        self._constant = fit_constant(y_true, rows.weights, quantile=self._quantile)
        self._scales = np.ones(output_count)
        if not self.is_classification:  # Normalise the targets, so that they have equal weight.
            errors = self._compute_errors(self._constant - y_true).mean(axis=0)
            self._scales = np.where(errors > 0, errors, 1)

    def __call__(self, rows: Dataset, outputs: Array | None = None) -> SampleErrors:
        """Return the errors of ``outputs`` on ``rows`` or, by default, those of the baseline."""
        y_true = self._encode_targets(rows)
        y_pred = np.broadcast_to(self._constant, y_true.shape) if outputs is None else outputs
        y_pred = np.nan_to_num(y_pred.astype(np.float64), nan=_LIMIT).clip(-_LIMIT, _LIMIT)
        is_correct = None
        if self.is_classification:
            y_pred = y_pred.clip(0, 1)
            is_correct = mark_correct(rows.targets, y_pred, self._is_multiclass)
        errors, constant = (
            (self._compute_errors(y - y_true) / self._scales).sum(1)
            for y in (y_pred, self._constant)
        )
        weights = np.ones(len(y_true)) if rows.weights is None else rows.weights
        r2_arrays = (y_true, y_pred) if self.metric == "R²" else ()
        return SampleErrors(errors, constant, is_correct, weights, *r2_arrays)

    def _encode_targets(self, rows: Dataset) -> Array:
        y, count = rows.targets, self._output_count
        return np.array(y == np.arange(count) if y.shape[1] < count else y, np.float64)

    def _compute_errors(self, residuals: Array) -> Array:
        factors = (residuals > 0) - self._quantile if self._quantile else residuals
        return np.asarray(residuals * factors)
