"""The ops that find a micro-batch's rows, and prefetch those of the next one.

Each thread slice reads its part of the row order itself, so the coordinator copies nothing.
"""

import numpy as np

from ranvier.engine import loop
from ranvier.engine.batch_partition import BatchPartition, BatchSlice
from ranvier.engine.dataset import RowSubset, TrainingData
from ranvier.engine.ops import Calls, Op, OpOutput
from ranvier.engine.scheduler import Program
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.target import CACHE_LINE_BYTES
from ranvier.simd.trace import Integer, Variable, current_trace, for_range, if_else, if_then
from ranvier.typing import Array

_PREFETCHED_LINE_COUNT = 4
"""Per row. The gather itself prefetches the rest of a longer row."""


class SelectRows(Op):
    """Fills each sample's row of the targets, its row of the inputs, and its weight in the loss."""

    def __init__(self, partition: BatchPartition, micro_batches: loop.MicroBatchState) -> None:
        self.cursor, self._weight_scale = micro_batches.cursor, micro_batches.weight_scale
        self.row_indices, self.input_row_indices, self.sample_weights = (
            partition.allocate_per_sample(dtype) for dtype in (np.int64, np.int64, np.float64)
        )
        # Placeholders. The last two stay empty for data without a subset or without weights.
        self.order, self.subset_indices = np.empty(0, np.int64), np.empty(0, np.int64)
        self.weights = np.empty(0)

    def bind_data(self, program: Program, data: TrainingData, order: Array) -> None:
        is_subset = isinstance(data.inputs, RowSubset)
        program.bind(self.order, order)
        program.bind(self.subset_indices, data.inputs.row_indices if is_subset else order[:0])
        program.bind(self.weights, self.weights if data.weights is None else data.weights)

    def forward(self, batch_slice: BatchSlice) -> Calls:
        samples = batch_slice.samples
        outputs = self.sample_weights, self.row_indices, self.input_row_indices
        sources = self.order, self.subset_indices, self.weights, self._weight_scale
        first_sample = np.array([samples.start], np.int64)
        views = (output[samples] for output in outputs)
        return [_select_rows(*views, *sources, self.cursor, first_sample)]


class PrefetchRows(Op):
    """Prefetches a part of the next micro-batch's rows, which a shuffle scatters across memory.

    One of these follows each of ``layer_count`` layers, since a processor stalls if it is asked for
    many cache lines at once.
    """

    def __init__(
        self,
        source: OpOutput,
        selection: SelectRows,
        tables: tuple[Array, Array],
        layer_index: int,
        layer_count: int,
    ) -> None:
        self.output, self._selection, self._tables = source, selection, tables
        self._layer_index, self._layer_count = layer_index, layer_count

    def forward(self, batch_slice: BatchSlice) -> Calls:
        return self._emit_part(batch_slice, 2 * self._layer_index)

    def backward(self, batch_slice: BatchSlice) -> Calls:
        return self._emit_part(batch_slice, 2 * self._layer_index + 1)

    def _emit_part(self, batch_slice: BatchSlice, part_index: int) -> Calls:
        offsets = (
            np.arange(part_index, part_index + 2) * batch_slice.size // (2 * self._layer_count)
        )
        selection, samples = self._selection, batch_slice.samples.start + offsets
        sources = selection.order, selection.subset_indices, selection.weights
        return [_prefetch_rows(*self._tables, *sources, selection.cursor, samples)]


def _find_input_row(subset_indices: Matrix, row_index: Integer) -> Integer:
    input_row = Variable(row_index)
    with if_then(subset_indices.column_count > 0):
        input_row.value = subset_indices.load_integer(0, row_index)
    return input_row.value


@Kernel
def _select_rows(
    sample_weights: Matrix,
    row_indices: Matrix,
    input_row_indices: Matrix,
    order: Matrix,
    subset_indices: Matrix,
    weights: Matrix,
    weight_scale: Matrix,
    cursor: Matrix,
    first_sample: Matrix,
) -> None:
    start = cursor.load_integer(0, loop.START) + first_sample.load_integer(0, 0)
    scale = weight_scale.broadcast(0, 0)
    for is_weighted in if_else(weights.column_count > 0):
        for sample in for_range(row_indices.column_count):
            row_index = order.load_integer(0, start + sample)
            row_indices.store_integer(0, sample, row_index)
            input_row_indices.store_integer(0, sample, _find_input_row(subset_indices, row_index))
            weight = scale * weights.broadcast(0, row_index) if is_weighted else scale
            sample_weights.store_first_lane(0, sample, weight)


@Kernel
def _prefetch_rows(
    inputs: Matrix,
    targets: Matrix,
    order: Matrix,
    subset_indices: Matrix,
    weights: Matrix,
    cursor: Matrix,
    samples: Matrix,
) -> None:
    start, stop = (
        cursor.load_integer(0, loop.STOP) + samples.load_integer(0, index) for index in (0, 1)
    )
    line_items = CACHE_LINE_BYTES // inputs.dtype.itemsize
    column_count = inputs.column_count.minimum(_PREFETCHED_LINE_COUNT * line_items)
    # A masked load of a short row waits for the cache lines of a whole vector.
    last_column = column_count.maximum(current_trace().target.get_lane_count(inputs.dtype)) - 1
    for index in for_range(stop.minimum(order.column_count), start=start):
        row_index = order.load_integer(0, index)
        row = inputs.offset_by(_find_input_row(subset_indices, row_index), 0)
        for column in for_range(column_count, line_items):
            row.prefetch(0, column)
        row.prefetch(0, last_column)
        targets.prefetch(row_index, 0)
        with if_then(weights.column_count > 0):
            weights.prefetch(0, row_index)
