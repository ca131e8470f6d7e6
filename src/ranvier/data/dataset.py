"""The container of training, validation and test rows."""

from typing import Any, NamedTuple, Self

import numpy as np

from ranvier.typing import Array


class Dataset[Targets = Array](NamedTuple):
    """Inputs and targets, with optional weights and groups. Every field has one entry per row."""

    inputs: Any
    """A dense or sparse matrix, or a frame. An encoded table is float64, with category codes
    counted from 0, NaN for a missing value and -1 for an unknown category."""
    targets: Targets
    """Class indices, a matrix of shape (rows, outputs), or a frame's unencoded column."""
    weights: Array | None = None
    groups: Array | None = None
    """Rows with the same group label are never on both sides of a split."""

    def take(self, row_indices: Array | slice) -> Self:
        fields: tuple[Any, ...] = self
        taken: list[Any] = [None if field is None else field[row_indices] for field in fields]
        return type(self)(*taken)

    def compute_relative_weights(self) -> Array:
        """Return the weights divided by their mean, or ones if there are none."""
        targets: Any = self.targets
        weights = np.ones(len(targets)) if self.weights is None else self.weights
        relative_weights: Array = weights / weights.mean()
        return relative_weights

    def drop_zero_weight_rows(self) -> Self:
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def concatenate(self, other: Dataset) -> Dataset:
        """Return these rows followed by those of ``other``, without groups."""
        pair: tuple[Any, ...] = self, other
        inputs = np.concatenate([part.inputs for part in pair])
        targets = np.concatenate([part.targets for part in pair])
        if self.weights is None and other.weights is None:
            return Dataset(inputs, targets)
        weights = [np.ones(len(x.targets)) if x.weights is None else x.weights for x in pair]
        return Dataset(inputs, targets, np.concatenate(weights))
