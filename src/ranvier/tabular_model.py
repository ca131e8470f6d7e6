"""A fitted tabular model as plain data, and its predictions.

The tabular estimators wrap these classes. The commands that only predict use them directly, since
importing scikit-learn takes longer than all their other work on a small file.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ranvier.data.decisions import DecisionRule
from ranvier.recipe.ensemble import Ensemble
from ranvier.tables import Encoder, OutOfDistributionCounts, Table
from ranvier.typing import Array


class TabularPredictor(NamedTuple):
    """Encodes a table, and applies the ensemble. A result has no axis for a single target."""

    encoder: Encoder
    ensemble: Ensemble
    max_threads: int | None = None
    on_out_of_distribution: Callable[[OutOfDistributionCounts], None] | None = None
    """Called once for a table that has unseen categories or outliers."""

    def predict_outputs(self, table: Table) -> Array:
        """Return class probabilities or regression predictions."""
        return _squeeze_outputs(self._map_rows(table, self.ensemble.predict))

    def predict_class_indices(self, table: Table, rule: DecisionRule) -> Array:
        def predict_chunk(values: Array, threads: int | None) -> Array:
            return rule.predict_indices(self.ensemble.predict(values, threads))

        return self._map_rows(table, predict_chunk)

    def predict_interval(self, table: Table, coverage: float) -> tuple[Array, Array]:
        def predict_chunk(values: Array, threads: int | None) -> Array:
            return np.stack(self.ensemble.predict_interval(values, coverage, threads), axis=1)

        bounds = self._map_rows(table, predict_chunk)
        return _squeeze_outputs(bounds[:, 0]), _squeeze_outputs(bounds[:, 1])

    def predict_quantiles(self, table: Table, levels: Sequence[float]) -> Array:
        def predict_chunk(values: Array, threads: int | None) -> Array:
            return self.ensemble.predict_quantiles(values, levels, threads)

        return _squeeze_outputs(self._map_rows(table, predict_chunk))

    def compute_hidden_outputs(self, table: Table) -> list[Array]:
        """Return the hidden activations of the member with the largest weight, by layer."""
        members = self.ensemble.members
        net = max(members, key=lambda x: (len(x.network.sizes) > 2, x.weight)).network

        def trace_chunk(values: Array, threads: int | None) -> Array:
            layers = net.trace(self.ensemble.binning(values), threads)
            return np.hstack([layer.outputs for layer in layers])

        outputs = self._map_rows(table, trace_chunk)
        return np.split(outputs, np.cumsum(net.sizes[1:-1], dtype=int), axis=1)[:-1]

    def _map_rows(self, table: Table, predict: Callable[[Array, int | None], Array]) -> Array:
        """Concatenate ``predict(encoded_rows, threads)`` over the chunks of ``table``."""

        def predict_chunk(values: Array, threads: int | None) -> Array:
            if len(values):
                return predict(values, threads)
            # A network needs at least one row, so a placeholder row gives the output shape.
            return predict(np.full((1, values.shape[1]), np.nan), threads)[:0]

        return self.encoder.map_parallel(
            table, predict_chunk, self.max_threads, self.on_out_of_distribution
        )


class FittedClasses(NamedTuple):
    """A classifier's labels, and what training determined about choosing among them."""

    labels: Array
    positive_index: int = 1
    best_threshold: float | None = None
    best_score: float | None = None
    weights: Array | None = None

    def create_decision_rule(self, threshold: float | None) -> DecisionRule:
        """``threshold`` overrides `best_threshold`."""
        threshold = self.best_threshold if threshold is None else threshold
        labels = self.labels.tolist()
        return DecisionRule(labels, threshold, self.positive_index, self.weights, len(labels) == 2)


@dataclass(frozen=True, eq=False)
class TabularModel:
    """The fitted state of a tabular estimator."""

    predictor: TabularPredictor
    has_string_labels: bool
    """Whether all column labels of the training table were strings."""
    time_column: str | None
    target_names: list[str] | None
    """None for a classifier whose file omits them."""
    classes: FittedClasses | None = None
    """None for a regressor."""
    threshold: float | None = None
    """The classifier's parameter."""


def _squeeze_outputs(outputs: Array) -> Array:
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs
