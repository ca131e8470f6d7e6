"""Targets for rows that recur exactly.

Folds keep duplicates together, so the teacher is weighted and calibrated for new rows. If many
rows of a table recur, so will many later ones, and their earlier targets predict them better.
"""

from typing import NamedTuple

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import hash_rows
from ranvier.recipe.prepared_data import PreparedData
from ranvier.typing import Array

_MIN_FRACTION, _MAX_FRACTION, _MIN_ROWS = 0.05, 0.5, 30
_PRIOR_WEIGHTS = 2.0 ** np.arange(-4, 4)
_MAX_LOSS_RATIO, _MAX_CELLS = 0.9, 20_000_000


class RepeatedRows(NamedTuple):
    hashes: Array
    """Of the distinct training rows, in ascending order."""
    target_sums: Array
    total_weights: Array
    prior_weight: float
    """The number of rows that the teacher's prediction counts as."""
    fraction: float
    """Of the synthetic rows, the fraction that should be exact training rows."""

    @classmethod
    def fit(cls, data: PreparedData, held_out_indices: Array, logits: Array) -> RepeatedRows | None:
        """Return None unless a row's duplicates predict it better than its out-of-fold logits."""
        (inputs, targets, _, _), transform = data.rows, data.target_transform
        hashes, first_rows, codes, counts = np.unique_all(hash_rows(inputs))
        # If copies lie in several folds, they are independent, and the teacher has used them.
        is_split = np.bincount(codes, data.folds != data.folds[first_rows][codes]) > 0
        is_repeat = ((counts > 1) & ~is_split)[codes[held_out_indices]]
        is_too_large = len(inputs) * logits.shape[1] > _MAX_CELLS
        if is_repeat.sum() < max(_MIN_FRACTION * len(is_repeat), _MIN_ROWS) or is_too_large:
            return None
        weights = data.rows.compute_relative_weights()
        weighted = transform.expand(targets) * weights[:, np.newaxis]
        sums = np.column_stack([np.bincount(codes, column) for column in weighted.T])
        totals, indices = np.bincount(codes, weights), held_out_indices[is_repeat]
        other_sums = sums[codes[indices]] - weighted[indices]
        other_totals = totals[codes[indices]] - weights[indices]
        rows, logits = Dataset(None, targets[indices], weights[indices]), logits[is_repeat]
        losses = [
            transform.compute_mean_loss(
                _blend(data, logits, other_sums, other_totals, weight), rows
            )
            for weight in _PRIOR_WEIGHTS
        ]
        if not min(losses) < _MAX_LOSS_RATIO * transform.compute_mean_loss(logits, rows):
            return None
        fraction = min(float(is_repeat.mean()), _MAX_FRACTION)
        return cls(hashes, sums, totals, float(_PRIOR_WEIGHTS[np.argmin(losses)]), fraction)

    def adjust_logits(self, data: PreparedData, positions: Array, logits: Array) -> None:
        """Where a row of ``positions`` is a training row, move its logits towards its targets."""
        hashes = hash_rows(positions)
        indices = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        is_match = self.hashes[indices] == hashes
        evidence = self.target_sums[indices[is_match]], self.total_weights[indices[is_match]]
        logits[is_match] = _blend(data, logits[is_match], *evidence, self.prior_weight)


def _blend(data: PreparedData, logits: Array, sums: Array, totals: Array, weight: float) -> Array:
    """Return the logits of the posterior mean, with the prediction as a prior of ``weight``."""
    transform = data.target_transform
    prior = weight * transform.activation(logits)
    means: Array = np.maximum(sums + prior, 1e-30) if transform.loss.link else sums + prior
    means /= (totals + weight)[:, np.newaxis]
    return np.log(means) if transform.loss.link else means
