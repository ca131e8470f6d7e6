"""The embedding lookup of inference on a block of rows. It reads feature-major positions."""

import numpy as np

from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer
from ranvier.engine.embedding import Embedding
from ranvier.engine.embedding_lookup import EmbeddingLookup
from ranvier.engine.ops import Calls, OpOutput
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate, items_per_cache_line
from ranvier.simd.trace import for_range, get_lane_count, if_else
from ranvier.simd.vector import Vector, clamp, minimum, multiply_add, transpose_tile

_NARROW_WIDTH = 4


class BlockEmbeddingLookup(EmbeddingLookup):
    """Writes the layout that the first layer reads: sample-major if ``transposed``."""

    def __init__(
        self, partition: BatchPartition, source: OpOutput, embedding: Embedding, transposed: bool
    ) -> None:
        self.transposed, self.padding = transposed, items_per_cache_line(partition.dtype)
        self.row_indices = allocate(1, partition.size + self.padding, np.int32)
        self.fractions = allocate(1, partition.size, partition.dtype)
        super().__init__(partition, source, embedding)

    def _allocate_buffer(self, partition: BatchPartition) -> Buffer:
        width = int(self.embedding.widths.sum())
        return Buffer(partition, width, transposed=self.transposed, extra_features=self.padding)

    def forward(self, batch_slice: BatchSlice) -> Calls:
        out, positions = self.output.values, self.positions[batch_slice]
        arrays = self.table, positions, self.input_layout, self.row_indices, self.fractions
        return [_look_up_block(out[batch_slice], *arrays, out.transposed)]


@Kernel
def _look_up_block(
    out: Matrix,
    table: Matrix,
    positions: Matrix,
    input_layout: Matrix,
    row_indices: Matrix,
    fractions: Matrix,
    transposed: bool,
) -> None:
    """Interpolate each input's vector. The next input overwrites features beyond its width.

    ``input_layout`` has a row per input: first table row, row count, first feature and width.
    ``row_indices`` and ``fractions`` are scratch rows, from which scalar loads are cheaper than
    extractions from a vector.
    """
    lane_count, sample_count = get_lane_count(), positions.column_count
    row_indices, fractions = row_indices.as_contiguous(), fractions.as_contiguous()
    for input_index in for_range(input_layout.row_count):
        start, count, feature_start, width = (
            input_layout.load_integer(input_index, field) for field in range(4)
        )
        last = Vector.from_integer(count - 1)
        for sample in for_range(sample_count, lane_count):
            position = clamp(positions[input_index, sample], 0.0, last)
            lower = minimum(position, last - 1)
            row_indices.store_integers(0, sample, lower.to_integers())
            fractions[0, sample] = position - lower.truncate()
        for offset in for_range(width, lane_count):
            lower_rows, upper_rows = (table.offset_by(start + side, offset) for side in (0, 1))
            features = (out.T if transposed else out).offset_by(feature_start + offset, 0)
            for sample in for_range(sample_count, lane_count):
                indices, weights = (row.offset_by(0, sample) for row in (row_indices, fractions))
                tile = []
                for lane in range(lane_count):
                    index = indices.load_integer(0, lane)
                    low, high = lower_rows[index, 0], upper_rows[index, 0]
                    tile.append(multiply_add(weights.broadcast(0, lane), high - low, low))
                view = features.offset_by(0, sample)
                if transposed:
                    for lane, vector in enumerate(tile):
                        view.T[lane, 0] = vector
                    continue
                # LLVM removes the shuffles of the features that are not stored.
                for is_narrow in if_else(width - offset <= _NARROW_WIDTH):
                    columns = transpose_tile(tile)[: _NARROW_WIDTH if is_narrow else None]
                    for feature, vector in enumerate(columns):
                        view[feature, 0] = vector
