"""The op that trains an embedding, and the working copy of its table."""

from collections.abc import Iterator

import numpy as np

from ranvier.engine import kernels
from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer, MicroBatch
from ranvier.engine.embedding import Embedding
from ranvier.engine.lazy_table import LazyTable, find_lazy_inputs
from ranvier.engine.linear import TrainableOp
from ranvier.engine.ops import Calls, OpOutput
from ranvier.engine.packed_table import Lookups, PackedTable
from ranvier.engine.updates import ALL, ParameterBuffer, Region, UpdateConfig, Updater
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate, items_per_cache_line
from ranvier.simd.vector import Vector, clamp, minimum, where
from ranvier.typing import Array


class TableBuffer(ParameterBuffer):
    """An embedding's table: ``values`` holds the `packed` rows, and `lazy` any others."""

    def __init__(self, embedding: Embedding, config: UpdateConfig | None, batch_size: int) -> None:
        is_lazy = find_lazy_inputs(embedding, config, batch_size)
        self.packed, self.lazy = PackedTable(embedding, np.flatnonzero(~is_lazy)), None
        if config and is_lazy.any():
            self.lazy = LazyTable(embedding, np.flatnonzero(is_lazy), config)
        super().__init__(embedding.table, slice_count=1)
        self.must_clear = True

    def allocate_values(self) -> Array:
        return self.packed.allocate()

    def load(self) -> None:
        self.packed.pack(self.values, self.source)
        self.reset_state()
        if self.lazy:
            self.lazy.load(self.source)

    def store(self) -> None:
        for table, matrix in self._iterate_parts(self.result):
            table.unpack(self.source, matrix)

    def to_source_layout(self, matrix: Array) -> Array:
        array = np.zeros(self.source.shape, self.source.dtype)
        for table, part in self._iterate_parts(matrix):
            table.unpack(array, part)
        return array

    def assign(self, matrix: Array, array: Array) -> None:
        for table, part in self._iterate_parts(matrix):
            table.pack(part, array)

    def copy_to_working_layout(self, array: Array) -> Array:
        """Only the packed rows are copied, so the lazy ones have no bounds."""
        matrix = self.allocate_values()
        self.packed.pack(matrix, array)
        return matrix

    def emit_lazy_update(self, updater: Updater) -> list[Call]:
        return [self.lazy.emit_update(updater)] if self.lazy else []

    def _iterate_parts(self, matrix: Array) -> Iterator[tuple[PackedTable | LazyTable, Array]]:
        """Yield ``matrix``, which is one of this buffer's, and the same field of the lazy rows."""
        yield self.packed, matrix
        if lazy := self.lazy:
            ids = [id(candidate) for candidate in (self.values, self.result, *self.state)]
            yield lazy, (lazy.values, lazy.result, *lazy.state)[ids.index(id(matrix))]


class TrainableEmbeddingLookup(TrainableOp):
    """Any sample can touch any row, so one thread accumulates and applies the table's gradient."""

    def __init__(
        self,
        partition: BatchPartition,
        source: OpOutput,
        embedding: Embedding,
        rng_key: Array,
        update_config: UpdateConfig | None,
    ) -> None:
        basis, input_count = embedding.get_basis(), len(embedding.counts)
        self.partition, self.positions, self.rng_key = partition, source.values, rng_key
        self.table = TableBuffer(embedding._replace(basis=basis), update_config, partition.size)
        self.scales = ParameterBuffer(basis.scales, slice_count=1)
        self.scales.must_clear, self.scale_gain = True, np.array([basis.scale_gain], float)
        self.parameter_buffers = [self.table, self.scales] if embedding.basis else [self.table]
        self.last_rows, self.dropout = allocate(2, input_count, partition.dtype)
        self.last_rows[:], self.dropout[:] = embedding.counts - 1, basis.dropout
        self.lower_rows, self.fractions = (
            Buffer(partition, input_count, transposed=True) for _ in range(2)
        )
        # The padding holds a whole vector that starts at the last feature.
        width, padding = int(embedding.widths.sum()), items_per_cache_line(partition.dtype)
        features, self.gradient = (
            Buffer(partition, width, transposed=True, extra_features=padding) for _ in range(2)
        )
        self.output = OpOutput(features, self.gradient)

    def prepare(self) -> list[Call]:
        return [self.table.packed.emit_expansion(self.table.values)]

    def forward(self, batch_slice: BatchSlice) -> Calls:
        out, lookups = self.output.values[batch_slice], self._get_lookups(batch_slice)
        dropout = self.dropout if self.dropout.any() else None
        first_sample = np.array([batch_slice.samples.start], np.int64)
        sources = self.positions[batch_slice], self.last_rows, dropout, self.rng_key, first_sample
        calls: Calls = [
            _split_positions(lookups.lower_rows, lookups.fractions, *sources),
            self.table.packed.emit_lookup(out, lookups),
        ]
        return [*calls, self.table.lazy.emit_lookup(out, lookups)] if self.table.lazy else calls

    def get_reduction_slices(self, micro_batch: MicroBatch) -> list[BatchSlice]:
        return [BatchSlice(0, slice(0, micro_batch.sample_count), micro_batch)]

    def get_row_cost(self) -> float:
        line_items = items_per_cache_line(self.partition.dtype)
        return self.gradient.feature_count * line_items / len(self.table.values)

    def emit_weight_gradient(self, micro_batch: MicroBatch, rows: slice) -> list[Call]:
        if rows.start:
            return []
        table, [samples] = self.table, self.get_reduction_slices(micro_batch)
        arguments = self.scales.gradient, self.gradient[samples], self._get_lookups(samples)
        calls = [table.packed.emit_accumulation(table.gradient, *arguments)]
        if table.lazy:
            calls.append(table.lazy.emit_accumulation(*arguments))
        if micro_batch.is_last:
            calls.append(table.packed.emit_backward(table.gradient))
        return calls

    def get_regions(self, rows: slice) -> list[tuple[ParameterBuffer, Region]]:
        return [] if rows.start else [(buffer, (ALL, ALL)) for buffer in self.parameter_buffers]

    def _get_lookups(self, batch_slice: BatchSlice) -> Lookups[Array]:
        lower_rows, fractions = self.lower_rows[batch_slice], self.fractions[batch_slice]
        return Lookups(lower_rows, fractions, self.scales.values, self.scale_gain)


@Kernel
def _split_positions(
    lower_rows: Matrix,
    fractions: Matrix,
    positions: Matrix,
    last_rows: Matrix,
    dropout: Matrix | None,
    rng_key: Matrix,
    first_sample: Matrix,
) -> None:
    """Split each position into a row and a fraction. It is 0 with its input's ``dropout`` rate."""
    key, first_row = rng_key.load_integer(0, 0), first_sample.load_integer(0, 0)
    for sample, input_index in positions.iterate_vector_indices():
        last = last_rows[0, input_index]
        position = clamp(positions[sample, input_index], 0.0, last)
        if dropout:
            bits = kernels.generate_random_bits(key, first_row + sample, input_index)
            uniform = Vector.from_integers(bits.logical_shift_right(8)) * 2.0**-24
            position = where(uniform < dropout[0, input_index], 0.0, position)
        lower_rows[sample, input_index] = lower = minimum(position, last - 1).truncate()
        fractions[sample, input_index] = position - lower
