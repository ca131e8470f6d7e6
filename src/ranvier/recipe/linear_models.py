"""Regularised linear models, solved exactly. With few rows per input, they often beat networks."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.engine.embedding import Embedding
from ranvier.engine.packed_table import concatenate_ranges
from ranvier.network import Network
from ranvier.recipe.prepared_data import PreparedData
from ranvier.typing import Array

_MAX_INDICATORS = 4
"""A category input has an indicator for each of its most frequent categories."""
_RIDGE_MODELS = (0, 0.3), (0, 3.0), (1, 1.0), (2, 1.0)
"""The power of its correlation with the targets that scales each feature, and the L2 penalty
relative to the mean squared norm of a row."""
_L1_FRACTIONS, _L1_RATIO = np.array([0.45, 0.25, 0.13, 0.06]), 0.5
"""The elastic net's penalties, relative to the smallest that makes every coefficient zero."""
IS_DENSE = np.array([not power for power, _ in _RIDGE_MODELS] + [False] * len(_L1_FRACTIONS))
"""For each ridge model and then each elastic net, whether it treats all features alike."""
_TOLERANCE, _MAX_ITERATIONS = 1e-2, 100
_LOGITS_PER_CLASS = 2.0
"""Times the class count, this converts a difference of probabilities roughly to one of logits."""


@dataclass(frozen=True, eq=False)
class LinearFeatures:
    """A scaled value for each numeric input, and indicators for each category input."""

    embedding: Embedding
    values: Array
    """Shape (rows, features)."""

    @classmethod
    def from_data(cls, data: PreparedData) -> LinearFeatures:
        spec = data.embedding_spec
        indicator_counts = np.where(spec.distinct_counts > 2, spec.distinct_counts, 1)
        widths = np.where(spec.is_numeric, 1, np.minimum(indicator_counts, _MAX_INDICATORS))
        is_indicator = concatenate_ranges(spec.counts)[:, np.newaxis] - 1 == np.arange(widths.max())
        table = (is_indicator & ~spec.is_numeric[spec.row_inputs, np.newaxis]).astype(np.float32)
        table[:, 0] += spec.scaled_knots
        embedding = Embedding(table, spec.counts, widths)
        inputs, columns = np.repeat(np.arange(len(widths)), widths), concatenate_ranges(widths)
        positions = data.rows.inputs[:, inputs]
        lower_rows = np.minimum(np.floor(positions), (spec.counts[inputs] - 2).astype(np.float32))
        rows = lower_rows.astype(np.int32) + embedding.starts[inputs].astype(np.int32)
        lower, upper = table[rows, columns], table[rows + 1, columns]
        return cls(embedding, np.asfortranarray(lower + (positions - lower_rows) * (upper - lower)))

    def reduce_by_input(self, values: Array) -> Array:
        """Return the maximum of ``values``, one per feature, over each input's features."""
        widths = self.embedding.widths
        maxima: Array = np.maximum.reduceat(values, np.cumsum(widths) - widths)
        return maxima

    def create_network(self, data: PreparedData, parameters: Array) -> Network:
        """``parameters`` has a row for each feature, and then the intercept."""
        sizes, output = [len(parameters) - 1, parameters.shape[1]], data.target_transform.activation
        network = Network.create_zeros(sizes, output=output, embedding=self.embedding)
        network.weights[0][...], network.biases[0][...] = parameters[:-1], parameters[-1]
        return network


class LinearProblem:
    """Weighted least squares on ``rows``, whose inputs are the `LinearFeatures`' values."""

    def __init__(self, data: PreparedData, rows: Dataset) -> None:
        self._data, row_count = data, len(rows.targets)
        weights = rows.compute_relative_weights().astype(np.float32)
        targets = data.target_transform.expand(rows.targets)
        self._is_binary = data.target_transform.loss.is_multiclass and targets.shape[1] == 2
        targets = targets[:, 1:] if self._is_binary else targets
        self._means, self._target_means = (weights @ x / row_count for x in (rows.inputs, targets))
        root_weights = np.sqrt(weights)[:, np.newaxis]
        self._targets = np.asfortranarray((targets - self._target_means) * root_weights)
        features = np.asfortranarray((rows.inputs - self._means) * root_weights)
        stds = np.sqrt(np.einsum("rf,rf->f", features, features) / row_count)
        # The minimum limits the coefficient of a feature that is almost constant.
        self._scales = 1 / np.maximum(stds, np.float32(stds.mean() / 2 or 1))
        self._features = features * self._scales
        products = self._features.T @ self._targets
        self._covariances = np.linalg.norm(products, axis=1)
        norms = np.linalg.norm(self._targets, axis=0)
        self.z_scores: Array = (abs(products) / np.where(norms > 0, norms, 1)).max(axis=1)
        """For each feature, its strongest correlation with an output, in standard errors."""

    def solve_ridge(self) -> Iterator[Array]:
        """Yield the coefficients of each ridge model, with shape (features, outputs)."""
        from sklearn.linear_model import ridge_regression

        for power, penalty in _RIDGE_MODELS:
            gains = (self._covariances / (self._covariances.max() or 1)) ** power
            alpha = penalty * max(float(gains @ gains), 1)
            coefficients = ridge_regression(
                self._features * gains,
                self._targets,
                alpha,
                solver="sparse_cg",
                tol=_TOLERANCE,
                check_input=False,
            )
            yield gains[:, np.newaxis] * np.atleast_2d(coefficients).T

    def solve_elastic_net(self) -> Array:
        """Return coefficients with shape (models, features, outputs), the sparsest first."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import enet_path

        targets = self._targets[:, 0] if self._targets.shape[1] == 1 else self._targets
        max_alpha = float(self._covariances.max() or 1) / len(targets) / _L1_RATIO
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            path = enet_path(
                self._features,
                targets,
                l1_ratio=_L1_RATIO,
                alphas=max_alpha * _L1_FRACTIONS,
                precompute=False,
                tol=_TOLERANCE,
                max_iter=_MAX_ITERATIONS,
            )[1]
        coefficients: Array = path.reshape(-1, *path.shape[-2:]).T
        return coefficients

    def to_parameters(self, coefficients: Array) -> Array:
        """Return the weights of the unscaled features, and the intercept as the last row."""
        weights, data = coefficients * self._scales[:, np.newaxis], self._data
        parameters = np.vstack([weights, -self._means @ weights])
        if not data.target_transform.loss.is_multiclass:
            parameters[-1] += self._target_means
            return parameters
        parameters = np.hstack([-parameters, parameters]) if self._is_binary else parameters
        parameters *= _LOGITS_PER_CLASS * parameters.shape[1]
        parameters[-1] += data.constant_logits
        return parameters
