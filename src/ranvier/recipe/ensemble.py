"""The fitted model as plain data, with its predictions and conformal prediction intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.engine.predictor import EnsembleSpec, Predictor
from ranvier.network import Network
from ranvier.parameter_list import IdentitySnapshot
from ranvier.recipe.binning import Binning
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.residuals import ConformalResiduals
from ranvier.recipe.target_transform import TargetTransform
from ranvier.recipe.time_effects import MAX_DISTANCE, Drift
from ranvier.training import History
from ranvier.typing import Array
from ranvier.validation import validate_float

_PROBE_DISTANCE = 0.5
"""How far an out-of-range row moves into the training range, to measure the model's slope."""
_FEW_INPUTS = 4
"""With more inputs, each one's distance counts less, since a typical row has some out of range."""
_predictors: WeakKeyDictionary[Ensemble, tuple[IdentitySnapshot, Predictor]] = WeakKeyDictionary()
"""Cached outside `Ensemble`, so that it stays plain data."""


class _Distribution(NamedTuple):
    """The transformed predictions of some rows, and the sizes of their errors."""

    residuals: ConformalResiduals
    predictions: Array
    trend: Array | None
    scales: Array
    widening: Array
    """At least 1. It is larger for a row outside the training range."""


class HeldOutPredictions(NamedTuple):
    """Calibrated logits from models that did not train on the row."""

    row_indices: Array
    """Each row's index among the training rows, or -1 for a row of a validation set."""
    logits: Array
    rows: Dataset
    """The encoded targets and the weights."""


@dataclass(frozen=True, eq=False)
class Member:
    network: Network
    """Its inputs are the positions that the ensemble's binning returns."""
    weight: float
    config: MemberConfig
    history: History


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Its logits are the weighted sum of the members' logits, divided by the temperature.

    In its methods, ``values`` is an encoded table of shape (rows, inputs), and ``threads`` is the
    maximum thread count. Results have shape (rows, outputs).
    """

    binning: Binning
    members: tuple[Member, ...]
    target_transform: TargetTransform
    temperature: float
    residuals: ConformalResiduals | None
    """None for classification, or if no rows could be held out."""
    held_out_loss: float | None
    constant_loss: float | None
    """The loss of the best constant prediction on the same rows, after removing any trend."""
    slopes: Array | None = None
    """For a linear model, the derivatives of the summed logits, of shape (inputs, outputs)."""
    is_distilled: bool = False
    """Whether the only member learned from a teacher, to which its history then refers."""
    drifts: tuple[Drift, ...] = ()
    reference: Array | None = None
    """Synthetic encoded rows: the default background of explanations."""
    held_out: HeldOutPredictions | None = None
    """Only in the result of a fit. It holds targets, so no estimator or model file keeps it."""

    def compute_logits(self, values: Array, threads: int | None = None) -> Array:
        snapshot, predictor = _predictors.get(self, (None, None))
        if not (snapshot and predictor and snapshot.is_current()):
            _, predictor = _predictors[self] = self._compile()
        values = self.binning.expand_values(values)
        logits = predictor(values, threads)
        if self.slopes is not None:
            logits = logits + self.binning.compute_excess(values) @ self.slopes
        return logits / self.temperature

    def predict(self, values: Array, threads: int | None = None) -> Array:
        """Return class probabilities, or regression predictions in the targets' units."""
        transform, outputs = self.target_transform, self._predict_transformed(values, threads)
        predictions: Array = transform.restore(outputs, transform.compute_trend(values))
        return predictions

    def predict_interval(
        self, values: Array, coverage: float, threads: int | None = None
    ) -> tuple[Array, Array]:
        """Return the lower and upper bounds that contain a target with probability ``coverage``."""
        coverage = validate_float(coverage, "coverage", above=0, below=1)
        residuals, predictions, trend, scales, widening = self._predict_distribution(
            values, threads
        )
        half_widths = scales * widening * residuals.compute_half_widths(coverage)
        bounds = np.array([predictions - half_widths, predictions + half_widths])
        lower, upper = self._restore_bounds(bounds, trend)
        return lower, upper

    def predict_quantiles(
        self, values: Array, levels: Sequence[float], threads: int | None = None
    ) -> Array:
        """Return the targets' quantiles at ``levels``, with shape (rows, outputs, levels)."""
        residuals, predictions, trend, scales, widening = self._predict_distribution(
            values, threads
        )
        if residuals.signed is None:
            raise ValueError(
                "quantiles need signed residuals, which a model from a file of format version 1"
                " or 2 lacks; train the model again"
            )
        distinct, indices = np.unique_inverse(np.array([0.5, *levels]))
        normalized = residuals.signed.compute_quantiles(predictions, distinct.tolist())
        medians = normalized[indices[0]]
        quantiles = predictions + scales * (medians + (normalized - medians) * widening)
        # The running maximum keeps rounding errors from crossing two quantiles.
        quantiles = np.maximum.accumulate(self._restore_bounds(quantiles, trend))
        return np.moveaxis(quantiles[indices[1:]], 0, -1)

    def _predict_transformed(self, values: Array, threads: int | None) -> Array:
        return self.target_transform.decode(self.compute_logits(values, threads))

    def _predict_distribution(self, values: Array, threads: int | None) -> _Distribution:
        if (residuals := self.residuals) is None:
            raise ValueError(
                "intervals and quantiles need held-out residuals, and this model had too few rows"
            )
        trend = self.target_transform.compute_trend(values)
        outputs = self._predict_transformed(values, threads)
        predictions = self.target_transform.clip(outputs, trend)
        scales = residuals.compute_scales(predictions, self.binning(values))
        variances = np.zeros_like(predictions)
        for drift in self.drifts:
            added = drift.compute_variances(values[:, drift.input_index], residuals.error_std)
            variances = np.maximum(variances, added)
        if residuals.signed is not None:  # A model from an older file keeps its intervals.
            variances += self._compute_range_variances(values, outputs, scales, threads)
        return _Distribution(residuals, predictions, trend, scales, np.sqrt(1 + variances))

    def _compute_range_variances(
        self, values: Array, outputs: Array, scales: Array, threads: int | None
    ) -> Array:
        """Return the relative variance that out-of-range numbers add to the errors.

        A network is constant outside the range. Its error there is estimated as the change that
        continuing its slope would make. The drifts account for the times.
        """
        distances = self.binning.compute_distances(values).clip(-MAX_DISTANCE, MAX_DISTANCE)
        totals = (abs(distances) / 2 + distances**2).sum(axis=1, keepdims=True)
        variances: Array = np.zeros_like(outputs) + totals / max(values.shape[1] / _FEW_INPUTS, 1)
        distances[:, [drift.input_index for drift in self.drifts]] = 0
        largest = abs(distances).max(axis=1, keepdims=True)
        if self.slopes is None and len(rows := np.flatnonzero(largest)):
            ratios = largest[rows] / _PROBE_DISTANCE
            probes = self.binning.move_inward(values[rows], distances[rows] / ratios)
            changes = self._predict_transformed(probes, threads) - outputs[rows]
            variances[rows] += (changes / scales[rows] * ratios) ** 2
        return variances

    def _restore_bounds(self, bounds: Array, trend: Array | None) -> Array:
        transform = self.target_transform
        with np.errstate(over="ignore"):
            restored: Array = transform.restore(bounds.clip(*transform.limits), trend)
        return restored

    def _compile(self) -> tuple[IdentitySnapshot, Predictor]:
        """Compile the binning and all members into one program."""
        nets = [member.network for member in self.members]
        spec = EnsembleSpec([member.weight for member in self.members], self.binning.locate)
        parameters = [arrays for net in nets for arrays in (net.weights, net.biases)]
        snapshot = IdentitySnapshot(parameters)
        layers = [net.get_layers(include_output_activation=False) for net in nets]
        return snapshot, Predictor(layers, spec)
