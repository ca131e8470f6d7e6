"""The embedding lookup op. Its SIMD vectors run along the rows of the table."""

from collections.abc import Iterator

import numpy as np

from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer
from ranvier.engine.embedding import Embedding
from ranvier.engine.ops import Calls, Op, OpOutput
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate_like, items_per_cache_line
from ranvier.simd.trace import Integer, for_range, get_lane_count
from ranvier.simd.vector import Vector, clamp, minimum, multiply_add


class EmbeddingLookup(Op):
    def __init__(self, partition: BatchPartition, source: OpOutput, embedding: Embedding) -> None:
        self.positions, self.embedding, widths = source.values, embedding, embedding.widths
        self.table = self.unscaled = embedding.table
        if embedding.basis:
            self.table, self.unscaled = (allocate_like(self.table) for _ in range(2))
        feature_starts = np.cumsum(widths) - widths
        fields = embedding.starts, embedding.counts, feature_starts, widths
        self.input_layout = np.stack(fields, axis=1)
        self.output = OpOutput(self._allocate_buffer(partition))

    def _allocate_buffer(self, partition: BatchPartition) -> Buffer:
        """Allocate with enough padding for a whole vector that starts at the last feature."""
        width = int(self.embedding.widths.sum())
        return Buffer(
            partition, width, transposed=True, extra_features=items_per_cache_line(partition.dtype)
        )

    def prepare(self) -> list[Call]:
        if not self.embedding.basis:
            return []
        return self.embedding.emit_materialize(self.table, self.unscaled)

    def forward(self, batch_slice: BatchSlice) -> Calls:
        out, positions = self.output.values[batch_slice], self.positions[batch_slice]
        return [_look_up(out, self.table, positions, self.input_layout)]


def _iterate_lookups(
    table: Matrix, features: Matrix, positions: Matrix, input_layout: Matrix
) -> Iterator[tuple[Matrix, Vector, Matrix, Integer]]:
    """Yield (table rows, upper row's weight, view of ``features``, remaining width) per vector.

    ``input_layout`` has a row per input: first table row, row count, first feature and width.
    """
    for input_index in for_range(input_layout.row_count):
        start, count, feature_start, width = (
            input_layout.load_integer(input_index, field) for field in range(4)
        )
        last = Vector.from_integer(count - 1)
        for offset in for_range(width, get_lane_count()):
            rows = table.offset_by(start, offset)
            column = features.offset_by(0, feature_start + offset)
            for sample in for_range(positions.row_count):
                position = clamp(positions.broadcast(sample, input_index), 0.0, last)
                lower = minimum(position, last - 1)
                fraction = position - lower.truncate()
                yield (
                    rows.offset_by(lower.to_integer(), 0),
                    fraction,
                    column.offset_by(sample, 0),
                    width - offset,
                )


@Kernel
def _look_up(out: Matrix, table: Matrix, positions: Matrix, input_layout: Matrix) -> None:
    """Interpolate each input's vector. The next input overwrites lanes beyond its width."""
    for rows, fraction, view, _ in _iterate_lookups(table, out, positions, input_layout):
        view[0, 0] = multiply_add(fraction, rows[1, 0] - rows[0, 0], rows[0, 0])
