"""Statistics that need no retraining. They suggest candidate fixes, which trials then verify."""

from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from ranvier.activations import Activation, Elementwise, linear
from ranvier.data.dataset import Dataset
from ranvier.diagnosis.results import Code
from ranvier.diagnosis.retrainers.base import (
    MAX_SCALE_RATIO,
    Retrainer,
    compute_geometric_mean,
    compute_weight_norm_ratios,
)
from ranvier.training import LayerStatistics, measure
from ranvier.training.layer_statistics import compute_weight_gradients
from ranvier.typing import Array

DEAD_FRACTION_THRESHOLD = 0.75
"""A well-trained deep ReLU network can have more than half of a layer dead."""
SATURATED_FRACTION_THRESHOLD, EXPLODING_THRESHOLD, VANISHING_THRESHOLD = 0.5, 100, 1e-3

_Statistic = Literal["dead", "mean", "saturated", "spread"]


class ColumnStatistics(NamedTuple):
    """The means and standard deviations of a matrix's columns."""

    means: Array
    stds: Array

    @classmethod
    def from_matrix(cls, matrix: Any) -> ColumnStatistics:
        matrix = matrix.astype(np.float64)
        with np.errstate(over="ignore"):
            if issparse(matrix):
                means, variances = mean_variance_axis(matrix, axis=0)
                return cls(means, np.sqrt(variances))
            return cls(matrix.mean(axis=0), matrix.std(axis=0))

    @property
    def scale_deviations(self) -> Array:
        """The factor by which each column's std differs from 1. Binary columns are exempt."""
        varies = self.stds > 1e-9 * abs(self.means)
        is_binary = np.isclose(self.stds**2, self.means * (1 - self.means), rtol=1e-3, atol=0)
        stds = np.where(varies & ~is_binary, self.stds, 1)
        # A column of small scale only has less influence, so it is penalised less.
        shortfalls = np.maximum(stds**-0.5, 1 / stds.max())
        return np.asarray(np.maximum(stds, shortfalls))

    @property
    def is_misscaled(self) -> bool:
        return bool(self.scale_deviations.max() > MAX_SCALE_RATIO)

    @property
    def max_scale_deviation(self) -> float:
        """The largest scale deviation or absolute mean of any column."""
        return float(max(self.scale_deviations.max(), abs(self.means).max()))

    @property
    def is_unscaled(self) -> bool:
        return self.max_scale_deviation > MAX_SCALE_RATIO


class FaultIndicators:
    def __init__(self, retrainer: Retrainer, rows: Dataset) -> None:
        self.retrainer, self.net = retrainer, retrainer.net
        self.rows = inputs, targets, *_ = retrainer.to_network_inputs(rows)
        self.layers = measure(self.net, inputs, targets, retrainer.loss)
        self.gradients = compute_weight_gradients(self.net, inputs, targets, retrainer.loss)
        self.inputs = ColumnStatistics.from_matrix(inputs)
        self.targets = ColumnStatistics.from_matrix(targets)
        self.weight_norm_ratios = compute_weight_norm_ratios(self.net)

    @property
    def is_saturated(self) -> bool:
        return self.find_worst_layer("saturated")[1] > SATURATED_FRACTION_THRESHOLD

    @property
    def gradient_ratio(self) -> float:
        """The first layer's gradient size divided by the last's, or 0 if either is zero."""
        first, last = self.layers[0].gradient_size, self.layers[-1].gradient_size
        return first / last if first and last else 0.0

    @property
    def has_dead_layer(self) -> bool:
        """Saturated units also have zero gradient, but are reported as saturation."""
        return (
            self.find_worst_layer("dead")[1] >= DEAD_FRACTION_THRESHOLD
            and self.find_worst_layer("saturated")[1] < SATURATED_FRACTION_THRESHOLD
        )

    def find_worst_layer(self, field: _Statistic) -> tuple[int, float]:
        """Return the 1-based index and the value of the hidden layer with the largest ``field``."""
        get_value = compute_dead_fraction if field == "dead" else attrgetter(field)
        values = [get_value(layer) for layer in self.layers[:-1]]
        scores = np.nan_to_num(values or [0], nan=np.inf, posinf=np.inf)
        return int(scores.argmax()) + 1, float(scores.max())

    def get_activation_fault(self) -> Code | None:
        """Return the fault to report if other hidden activations train better."""
        hidden = self.net.activations[:-1]
        if all(f.formula is linear.formula for f in hidden):
            return "no_nonlinearity"
        if not (candidates := [f for f in hidden if _is_hard_to_train(f)]):
            return None
        if any(f.facts.max_derivative == np.inf for f in candidates) and self._is_exploding():
            return "exploding_activations"
        if len(candidates) > 2 or (len(hidden) > 1 and self.gradient_ratio < VANISHING_THRESHOLD):
            return "vanishing_gradient"
        return "saturation" if self.is_saturated else "not_zero_centered"

    def get_weights_fault(self) -> Code | None:
        """Return the fault that the weights indicate, for when reinitialising is the fix."""
        ratio = compute_geometric_mean(self.weight_norm_ratios)
        has_record = self.retrainer.has_training_record
        # Any penalty shrinks a dead unit's weights, but only a fault makes its bias negative.
        if self.has_dead_layer and min(biases.mean() for biases in self.net.biases[:-1]) < -0.5:
            return "dead_units"
        if ratio < 1 / MAX_SCALE_RATIO or (ratio < 1 and self._compute_gradient_cosine() > 0.5):
            return "vanishing_gradient" if has_record or not ratio else "over_regularized"
        if ratio > MAX_SCALE_RATIO / 2 and self._has_large_biases() and not has_record:
            return "learning_rate_too_high"
        if ratio > MAX_SCALE_RATIO or self._is_exploding() or self.is_saturated:
            return self.get_oversize_fault()
        return "dead_units" if self.has_dead_layer else None

    def get_oversize_fault(self) -> Code:
        is_bounded = any(f.facts.saturates == "both" for f in self.net.activations[:-1])
        return "saturation" if is_bounded else "exploding_activations"

    def _is_exploding(self) -> bool:
        return self.find_worst_layer("spread")[1] > EXPLODING_THRESHOLD

    def _has_large_biases(self) -> bool:
        """Large steps grow both weights and biases; large initial weights leave biases near 0."""
        pairs = zip(self.net.biases, self.net.weights, strict=True)
        ratios = [_compute_mean_abs(b) / (_compute_mean_abs(w) or 1) for b, w in pairs]
        return bool(np.median(ratios) > 0.4)

    def _compute_gradient_cosine(self) -> float:
        """The cosine of the weights and the negative gradient; 1 if a penalty balances it."""
        weights, gradient = (
            np.concatenate(arrays, axis=None, dtype=np.float64)
            for arrays in (self.net.weights, self.gradients)
        )
        with np.errstate(all="ignore"):
            return float(-(weights @ gradient) / np.linalg.norm(weights) / np.linalg.norm(gradient))


def compute_dead_fraction(layer: LayerStatistics) -> float:
    return layer.dead_units / layer.units


def _compute_mean_abs(array: Array) -> float:
    return float(np.abs(array, dtype=np.float64).mean())


def _is_hard_to_train(activation: Activation) -> bool:
    """Whether f(0) is nonzero, or the maximum derivative is small."""
    has_offset = not isinstance(activation, Elementwise) or activation(np.zeros(1))[0] != 0
    return bool(has_offset) or activation.facts.max_derivative < 0.5
