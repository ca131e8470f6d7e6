"""Ridge regression on a sparse matrix, for all folds and outputs at once."""

from typing import Any

import numpy as np

from ranvier.network import Network
from ranvier.typing import Array

FOLD_COUNT = 5
_ITERATION_COUNT = 15
"""On TF-IDF rows, further iterations do not lower the held-out error."""
_MIN_NORM = 1e-12
_MAX_OUTPUTS_PER_PASS = 12
"""Bounds the memory of the search directions."""


class FoldRidge:
    """For each fold, a linear layer without biases that is fitted on the rows outside that fold.

    Args:
        matrix: Float32 CSR, of shape (rows, features).
        folds: Each row's fold, below `FOLD_COUNT`, or `NO_FOLD`.
        weights: Each row's weight. The mean is 1.
        threads: The maximum thread count, which does not affect the result.
    """

    def __init__(self, matrix: Any, folds: Array, weights: Array, threads: int | None) -> None:
        self._matrix, self._transposed, self._threads = matrix, matrix.T.tocsr(), threads
        is_training = folds[:, np.newaxis] != np.arange(FOLD_COUNT)
        self._fold_weights = (is_training * weights[:, np.newaxis]).astype(np.float32)

    def fit(self, targets: Array, penalties: Array | float) -> tuple[Array, Array]:
        """Return the coefficients, (features, folds, outputs), and the predictions for all rows.

        Args:
            targets: Centred, of shape (rows, folds or 1, outputs).
            penalties: The L2 penalty of each output.
        """
        penalties = np.broadcast_to(penalties, targets.shape[2]).astype(np.float32)
        starts = range(0, len(penalties), _MAX_OUTPUTS_PER_PASS)
        passes = (slice(start, start + _MAX_OUTPUTS_PER_PASS) for start in starts)
        results = [self._solve(targets[..., outputs], penalties[outputs]) for outputs in passes]
        coefficients, predictions = zip(*results, strict=True)
        return np.concatenate(coefficients, axis=2), np.concatenate(predictions, axis=2)

    def _solve(self, targets: Array, penalties: Array) -> tuple[Array, Array]:
        """Run conjugate gradients on the normal equations, with a column for each problem."""
        (row_count, feature_count), shape = self._matrix.shape, (FOLD_COUNT, len(penalties))
        weights = np.repeat(self._fold_weights, len(penalties), axis=1)
        targets = np.broadcast_to(targets, (row_count, *shape)).reshape(weights.shape)
        residuals, penalties = targets.astype(np.float32), np.tile(penalties, FOLD_COUNT)
        coefficients = np.zeros((feature_count, len(penalties)), np.float32)
        if self._matrix.nnz:
            # The engine computes both sparse products, as layers whose weights are set in place.
            forward, backward = (
                Network.create_zeros([size, len(penalties)]) for size in (feature_count, row_count)
            )
            direction, previous_norms = forward.weights[0], np.float32(np.inf)
            for _ in range(_ITERATION_COUNT):
                np.multiply(residuals, weights, out=backward.weights[0])
                gradient = backward(self._transposed, self._threads)
                gradient -= penalties * coefficients
                norms = _dot_columns(gradient, gradient)
                direction *= _divide(norms, previous_norms)
                direction += gradient
                change, previous_norms = forward(self._matrix, self._threads), norms
                curvature = _dot_columns(change * weights, change)
                curvature += penalties * _dot_columns(direction, direction)
                # Unlike the usual `norms`, this numerator stays stable after convergence.
                step = _divide(_dot_columns(gradient, direction), curvature)
                coefficients += step * direction
                residuals -= step * change
        predictions = (targets - residuals).reshape(row_count, *shape)
        return coefficients.reshape(feature_count, *shape), predictions


def _dot_columns(left: Array, right: Array) -> Any:
    return np.einsum("ij,ij->j", left, right)


def _divide(numerators: Array, denominators: Any) -> Array:
    """A problem that has converged has a negligible denominator, and gets 0."""
    quotients: Array = numerators / np.where(denominators > _MIN_NORM, denominators, np.inf)
    return quotients
