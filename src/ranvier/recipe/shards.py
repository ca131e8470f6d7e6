"""Encoded rows, distributed at random over shards that each fit in memory."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.recipe.prepared_data import PreparedData
from ranvier.simd.memory import ceil_div
from ranvier.temporary_files import get_temporary_directory
from ranvier.typing import Array

SHARD_BYTES, MAX_SHARD_ROWS = 1 << 25, 1 << 18
_MIN_SPLIT_ROWS, _REPLICA_ROWS = 512, 250_000
"""Beyond two replicas, each needs `_REPLICA_ROWS`, or it takes too few steps to converge."""
_ITEM_BYTES = 4


class ShardLayout(NamedTuple):
    """A shard is a float32 matrix. A row holds positions, targets, an optional weight, and a flag
    that excludes it from the training of validated members."""

    row_count: int
    shard_count: int
    replica_count: int
    """The number of shards per round. Shard s belongs to replica ``s % replica_count``."""
    input_count: int
    target_count: int
    weight_unit: float | None
    """The divisor that brings the weights into the range of float32; None if unweighted."""

    @classmethod
    def from_data(cls, data: PreparedData, row_count: int, max_replicas: int) -> ShardLayout:
        inputs, targets, weights, _ = data.rows
        # Smoothed labels take one value per class.
        row_bytes = _ITEM_BYTES * (inputs.shape[1] + len(data.constant_logits) + 2)
        useful_replicas = max(row_count // _REPLICA_ROWS, 2 if row_count >= _MIN_SPLIT_ROWS else 1)
        replica_count = min(max_replicas, useful_replicas)
        rows_per_round = replica_count * min(SHARD_BYTES // row_bytes, MAX_SHARD_ROWS)
        shard_count = ceil_div(row_count, rows_per_round) * replica_count
        unit = None if weights is None else float(weights.max())
        return cls(row_count, shard_count, replica_count, inputs.shape[1], targets.shape[1], unit)

    @property
    def width(self) -> int:
        return self.input_count + self.target_count + bool(self.weight_unit) + 1

    def iterate_rounds(self, seed: int) -> Iterator[range]:
        """Yield the shard indices of every round, endlessly, in a new order for each epoch."""
        rng = np.random.default_rng(seed)
        while True:
            for index in rng.permutation(self.shard_count // self.replica_count).tolist():
                yield range(index * self.replica_count, (index + 1) * self.replica_count)

    def pack(self, rows: Dataset, is_validation: Array) -> Array:
        parts = [rows.inputs, rows.targets]
        if self.weight_unit and rows.weights is not None:
            parts.append(rows.weights[:, np.newaxis] / self.weight_unit)
        return np.concatenate([*parts, is_validation[:, np.newaxis]], axis=1, dtype=np.float32)

    def unpack(self, shard: Array) -> tuple[Dataset, Array]:
        """Return the rows and their validation flags."""
        targets = shard[:, self.input_count : self.input_count + self.target_count]
        weights = shard[:, -2] if self.weight_unit else None
        return Dataset(shard[:, : self.input_count], targets, weights), shard[:, -1] > 0


def count_rows(shard: Array) -> Array:
    """Return the number of all rows, and of validation rows."""
    return np.array([len(shard), np.count_nonzero(shard[:, -1])])


class Shards(Protocol):
    """The shards of one table, wherever they are stored."""

    layout: ShardLayout
    row_counts: Array
    """The sum of `count_rows` over all shards."""

    def read(self, shard_index: int) -> Array: ...

    def close(self) -> None: ...


class ShardFile:
    """Shards in one temporary file. It is unnamed, so even a killed process leaves nothing."""

    def __init__(self, layout: ShardLayout) -> None:
        self.layout, self._row_bytes = layout, layout.width * _ITEM_BYTES
        self.sizes = np.zeros(layout.shard_count, np.int64)
        self.row_counts = np.zeros(2, np.int64)
        # A shard's size is binomial, and exceeds this with probability below 1e-20.
        mean = layout.row_count / layout.shard_count
        self._capacity = math.ceil(mean + 10 * math.sqrt(mean) + 50)
        directory, required = get_temporary_directory(), layout.row_count * self._row_bytes
        if required > (free := shutil.disk_usage(directory).free):
            raise OSError(
                f"The shuffled rows need {required / 1e9:,.1f} GB in {directory}, which has"
                f" {free / 1e9:,.1f} GB free. Set TMPDIR to another directory."
            )
        self._file = tempfile.TemporaryFile(prefix="ranvier-", dir=directory)  # noqa: SIM115

    def add(self, packed: Array, random_keys: Array) -> None:
        """Append each row of ``packed`` to the shard that its key in [0, 1) selects."""
        shards = (random_keys * self.layout.shard_count).astype(np.intp)
        counts = np.bincount(shards, minlength=self.layout.shard_count)
        if (self.sizes + counts).max() > self._capacity:
            raise ValueError("The table grew while it was being read.")
        chunks = np.split(packed[np.argsort(shards, kind="stable")], np.cumsum(counts)[:-1])
        for shard in np.flatnonzero(counts).tolist():
            self._file.seek((shard * self._capacity + int(self.sizes[shard])) * self._row_bytes)
            self._file.write(chunks[shard].data)
        self.sizes += counts
        self.row_counts += count_rows(packed)

    def read(self, shard_index: int) -> Array:
        """Not thread-safe."""
        packed = np.empty((self.sizes[shard_index], self.layout.width), np.float32)
        self._file.seek(shard_index * self._capacity * self._row_bytes)
        self._file.readinto(packed.reshape(-1).data)
        return packed

    def close(self) -> None:
        self._file.close()
