"""Synthetic rows near the training rows, on which a student imitates its teacher."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.trees import group_similar_rows
from ranvier.typing import Array

_PARTITION_COUNT, _MAX_PARTITION_ROWS, _BLOCK_CELLS = 8, 400_000, 1 << 18
_NEIGHBOR_RATE, _INTERPOLATION_STD, _SWAP_RATE, _UNKNOWN_RATE = 1.0, 1.0, 0.2, 0.03
"""At full strength: the fraction of cells taken from a similar row, the spread along the line to
that row, the fraction taken from any row, and the fraction of categories made unknown."""
_MIN_INTERPOLATED_FRACTION = 0.2


class RowSampler:
    """Perturbs rows of ``data`` in the manner of MUNGE (Bucila et al., 2006)."""

    def __init__(self, data: PreparedData, rng: np.random.Generator) -> None:
        self._positions, self._weights, self._rng = data.rows.inputs, data.rows.weights, rng
        spec = data.embedding_spec
        self._is_category, self._limits = ~spec.is_numeric, (spec.counts - 1).astype(np.float32)
        # A student must learn to ignore the many weak inputs, which identify the training rows.
        self._swap_rates = (1 - (1 - _SWAP_RATE) * spec.input_weights).astype(np.float32)
        # A column with a knot at every value is discrete, and has nothing between its values.
        fractional = (self._positions[:10_000] % 1 > 0).mean(axis=0)
        self._continuous = np.flatnonzero(fractional > _MIN_INTERPOLATED_FRACTION)
        partition_count = np.clip(_MAX_PARTITION_ROWS // len(self._positions), 1, _PARTITION_COUNT)
        groups = group_similar_rows(data, int(partition_count), rng)
        groups += np.arange(len(groups))[:, np.newaxis] * (groups.max() + 1)
        self._groups, self._sizes = groups, np.bincount(groups.ravel())
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._rows_by_group = np.argsort(groups.ravel(), kind="stable") % len(self._positions)

    def draw(self, count: int, exact_fraction: float = 0) -> tuple[Array, Iterator[int]]:
        """Return ``count`` rows around training rows, in proportion to their weights.

        The iterator perturbs them in place, except for the ``exact_fraction`` of them, and yields
        the number of leading rows that are final.
        """
        weights = np.ones(len(self._positions)) if self._weights is None else self._weights
        levels = (np.arange(count) + self._rng.random()) / count * weights.sum()
        indices = np.searchsorted(np.cumsum(weights), levels).clip(max=len(weights) - 1)
        indices = self._rng.permutation(indices)
        rows = self._positions[indices]

        def perturb_rows() -> Iterator[int]:
            for stop in self._perturb_blocks(rows, indices, explore=True):
                yield 0 if exact_fraction else stop
            if exact_fraction:
                is_exact = self._rng.random(count) < exact_fraction
                rows[is_exact] = self._positions[indices[is_exact]]
                yield count

        return rows, perturb_rows()

    def perturb(self, row_indices: Array) -> Array:
        """Return the rows at ``row_indices``, each moved towards a similar row."""
        rows: Array = self._positions[row_indices]
        deque(self._perturb_blocks(rows, row_indices, explore=False), maxlen=0)
        return rows

    def _perturb_blocks(self, rows: Array, row_indices: Array, explore: bool) -> Iterator[int]:
        """Yield the end of each perturbed block. ``explore`` also brings in unrelated cells."""
        size = max(_BLOCK_CELLS // len(self._limits), 1)
        for start in range(0, len(rows), size):
            stop = min(start + size, len(rows))
            self._perturb_block(rows[start:stop], row_indices[start:stop], explore)
            yield stop

    def _perturb_block(self, rows: Array, row_indices: Array, explore: bool) -> None:
        rng, count, columns = self._rng, len(rows), self._continuous
        groups = self._groups[rng.integers(len(self._groups), size=count), row_indices]
        offsets = rng.integers(self._sizes[groups])
        neighbors = self._positions[self._rows_by_group[self._starts[groups] + offsets]]
        strengths = rng.random((count, 1), np.float32)
        originals, uniform = rows[:, columns], rng.random(rows.shape, np.float32)
        np.copyto(rows, neighbors, where=uniform < _NEIGHBOR_RATE * strengths)
        noise = rng.standard_normal(originals.shape, np.float32) * (_INTERPOLATION_STD * strengths)
        others, current = neighbors[:, columns], rows[:, columns]
        moved = np.clip(current + noise * (others - originals), 1, self._limits[columns])
        # Position 0 is a missing number.
        rows[:, columns] = np.where(np.minimum(originals, others) >= 1, moved, current)
        if explore:
            unrelated = self._positions[rng.integers(len(self._positions), size=count)]
            np.copyto(rows, unrelated, where=1 - uniform < self._swap_rates * strengths)
            rows[(uniform < _UNKNOWN_RATE * strengths) & self._is_category] = 0
