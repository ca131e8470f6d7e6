"""Dense matrix multiplication (GEMM) with register tiling.

A tile is a few rows by a few vectors. Each step along the depth loads a row of ``right``,
broadcasts a column of ``left`` and accumulates their products. Every element is summed in depth
order, so results are bit-identical for any blocking or partitioning.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from ranvier.simd import epilogue
from ranvier.simd.bfloat16 import multiply_add_pairs
from ranvier.simd.epilogue import IDENTITY, Epilogue, EpilogueOp
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Cursor, Matrix
from ranvier.simd.memory import allocate_aligned_zeros, ceil_div, round_up
from ranvier.simd.reductions import iterate_rows
from ranvier.simd.target import CACHE_LINE_BYTES, Target, get_host_target
from ranvier.simd.trace import (
    Index,
    Integer,
    Variable,
    as_integer,
    chunked_range,
    current_trace,
    for_range,
    get_lane_count,
    if_else,
    if_then,
    select,
    switch,
)
from ranvier.simd.vector import Vector, as_vector, multiply_add
from ranvier.typing import Array

_MultiplyAdd = Callable[[Vector, Vector, Vector], Vector]

TILE_ROWS = 6
_ODD_TILE_SHAPE = 4, 3
"""Rows and vectors. A tile of one vector would have too few accumulators."""
_UNROLL_FACTOR, _PACKING_PREFETCH_ROWS = 4, 4
_MIN_ACCUMULATORS = 8
"""Independent accumulators that hide the multiply-add latency; 1- and 2-row tiles are widened."""
_MAX_BLOCK_DEPTH = {True: 320, False: 160}
"""The depth at which a strip of ``left`` fits in L1, keyed by whether it is row-major."""
_BLOCK_BYTES = 192 << 10
"""Size of the block of ``right`` that stays in L2 across all strips."""
_MIN_PACKING_ROWS, _MIN_PACKING_STRIDE = 256, 1536
_MIN_PREFETCH_BYTES = 32 << 10
"""For a smaller ``left``, prefetching costs more than it saves."""


def gemm(
    out: Array,
    left: Array,
    right: Array,
    initial: Array | None = None,
    epilogue: Epilogue = IDENTITY,
    panel: Array | None = None,
    use_bfloat16: bool = False,
) -> Call:
    """Return the call for ``out = epilogue(initial + left @ right)``.

    ``left`` is (m, k), with unit stride along either axis. ``right`` (k, n) and ``out`` (m, n) are
    padded. ``initial`` is (m, n), possibly ``out`` itself, or an (m,) bias. With ``use_bfloat16``,
    ``left`` and ``right`` hold packed `bfloat16` pairs.

    With a ``panel`` from `allocate_block`, each block of ``right`` is first copied there, so
    ``right`` needs no padding. Calls that never run concurrently can share a panel.
    """
    if initial is None:
        initial = np.ndarray(out.shape, out.dtype, np.zeros(1), strides=(0, 0))
    elif initial.ndim == 1:
        initial = np.ndarray(out.shape, out.dtype, initial, strides=(out.itemsize, 0))
    is_row_major = left.strides[0] != left.itemsize
    sizes = np.array(
        [*_choose_block_sizes(*out.shape, left.shape[1], out.itemsize, is_row_major), epilogue.op]
    )
    factors = out if epilogue.factors is None else epilogue.factors
    multiply_add_op = multiply_add_pairs if use_bfloat16 else multiply_add
    block = right[:0]
    if panel is not None:
        line_count = ceil_div(sizes[1] * out.itemsize, CACHE_LINE_BYTES) | 1
        block = np.ndarray(
            sizes[:2], out.dtype, panel, strides=(line_count * CACHE_LINE_BYTES, out.itemsize)
        )
    return gemm_kernel(
        out, left, right, initial, factors, block, sizes, is_row_major, multiply_add_op
    )


def should_pack(row_count: int, right: Array) -> bool:
    """Return whether a block of ``right`` spans many pages, and enough rows reuse its copy."""
    return row_count >= _MIN_PACKING_ROWS and right.strides[0] >= _MIN_PACKING_STRIDE


def allocate_block(dtype: DTypeLike) -> Array:
    """Allocate a panel for any block of `gemm`'s ``right``, whose width is rounded up."""
    return allocate_aligned_zeros((2 * _BLOCK_BYTES // np.dtype(dtype).itemsize,), dtype)


@functools.lru_cache(1024)
def _choose_block_sizes(
    row_count: int, column_count: int, depth: int, itemsize: int, is_row_major: bool
) -> tuple[int, int, int]:
    """Return a block's depth and column count, and the depth of ``left`` prefetched per tile."""
    width = _get_tile_vectors(get_host_target()) * get_host_target().vector_bytes // itemsize
    block_depth = _get_block_size(depth, _MAX_BLOCK_DEPTH[is_row_major], _UNROLL_FACTOR)
    block_columns = _get_block_size(column_count, _BLOCK_BYTES // (block_depth * itemsize), width)
    should_prefetch = row_count * depth * itemsize > _MIN_PREFETCH_BYTES
    tile_count = max(1, block_columns // width - 2)  # An odd tile may replace two.
    prefetch_depth = ceil_div(block_depth, tile_count) if should_prefetch else 0
    return block_depth, block_columns, prefetch_depth


def _get_block_size(length: int, limit: int, multiple: int) -> int:
    """Return the size that splits ``length`` into equal blocks of about ``limit`` or less."""
    return round_up(ceil_div(length, ceil_div(length, limit)), multiple)


def _get_tile_vectors(target: Target) -> int:
    """Return a tile's width in vectors, leaving registers for a ``right`` row and a broadcast."""
    return (target.register_count - 1) // (TILE_ROWS + 1)


@Kernel
def gemm_kernel(
    out: Matrix,
    left: Matrix,
    right: Matrix,
    initial: Matrix,
    factors: Matrix,
    panel: Matrix,
    sizes: Matrix,
    is_row_major: bool,
    multiply_add_op: _MultiplyAdd,
) -> None:
    # Compile-time strides need no registers.
    itemsize = as_integer(out.dtype.itemsize)
    left = (
        replace(left, column_stride=itemsize)
        if is_row_major
        else replace(left, row_stride=itemsize)
    )
    out, right, factors = (
        replace(matrix, column_stride=itemsize) for matrix in (out, right, factors)
    )
    block_depth, block_columns, prefetch_depth, epilogue_op = (
        sizes.load_integer(0, index) for index in range(4)
    )
    for column, width in chunked_range(0, out.column_count, block_columns.minimum):
        for k, depth in chunked_range(0, left.column_count, block_depth.minimum):
            source = replace(right.offset_by(k, column), row_count=depth, column_count=width)
            with if_then(panel.row_count > 0):
                _pack_block(panel, source)
            block = _Block(
                replace(out.offset_by(0, column), column_count=width),
                replace(left.offset_by(0, k), column_count=depth),
                source.replace_if(panel.row_count > 0, panel).as_contiguous(),
                initial.replace_if(k > 0, out).offset_by(0, column),
                factors.offset_by(0, column),
                is_row_major,
                multiply_add_op,
                prefetch_depth,
                select(k + depth == left.column_count, epilogue_op, as_integer(0)),
            )
            block.emit_tiles()


def _pack_block(panel: Matrix, source: Matrix) -> None:
    for iterator in iterate_rows(source):
        for index in iterator.iterate_indices():
            source.prefetch(index.row + _PACKING_PREFETCH_ROWS, index.column)
            panel[index.row, index.column] = iterator(source).read(index)


def _iterate_strips(start: Index, stop: Integer, max_height: int) -> Iterator[tuple[Integer, int]]:
    """Yield (first row, height). A last strip of 1 or 2 rows would not hide the latency."""

    def get_height(remaining: Integer) -> Integer:
        should_halve = (remaining > max_height) & (remaining <= max_height + 2)
        return select(should_halve, remaining >> 1, remaining.minimum(max_height))

    for row, row_count in chunked_range(start, stop, get_height):
        for height in switch(row_count, range(1, max_height + 1)):
            yield row, height


@dataclass(frozen=True, eq=False)
class _Block:
    """The operands of one cache block of the GEMM."""

    out: Matrix
    left: Matrix
    right: Matrix
    initial: Matrix
    factors: Matrix
    is_row_major: bool
    multiply_add_op: _MultiplyAdd
    prefetch_depth: Integer
    epilogue_op: Integer

    def emit_tiles(self) -> None:
        """With 16 registers, an odd number of vectors ends in tiles of `_ODD_TILE_SHAPE`."""
        row_count, lane_count = self.out.row_count, get_lane_count()
        end = (self.out.column_count + (lane_count - 1)) & -lane_count
        odd_rows, odd_vectors = _ODD_TILE_SHAPE
        if _get_tile_vectors(current_trace().target) >= odd_vectors:
            for row, height in _iterate_strips(0, row_count, TILE_ROWS):
                self._emit_strip(row, height, end)
            return
        is_odd = (end & lane_count != 0) & (end > lane_count) & (row_count > 2)
        even_end = select(is_odd, end - odd_vectors * lane_count, end)
        band_rows = math.lcm(TILE_ROWS, odd_rows)  # Both tiles read these rows of `left` from L1.

        def get_band_size(remaining: Integer) -> Integer:
            return select(is_odd & (remaining > band_rows + 2), as_integer(band_rows), remaining)

        for start, size in chunked_range(0, row_count, get_band_size):
            with if_then(even_end > 0):
                for row, height in _iterate_strips(start, start + size, TILE_ROWS):
                    self._emit_strip(row, height, even_end)
            with if_then(is_odd):
                for row, height in _iterate_strips(start, start + size, odd_rows):
                    self._emit_tile(row, even_end, height, odd_vectors)

    def _emit_strip(self, row: Integer, height: int, end: Integer) -> None:
        """Emit a row of tiles up to column ``end``: full-width ones, then one for the rest."""
        max_vectors, start = _get_tile_vectors(current_trace().target), as_integer(0)
        if height * max_vectors < _MIN_ACCUMULATORS and height <= 2:
            wide_vectors = _MIN_ACCUMULATORS // height
            start = end & -(wide_vectors * get_lane_count())
            for column in for_range(start, wide_vectors * get_lane_count()):
                self._emit_tile(row, column, height, wide_vectors)
        tail_start = end & -(max_vectors * get_lane_count())
        for column in for_range(tail_start, max_vectors * get_lane_count(), start=start):
            self._emit_prefetch(row, height, column)
            self._emit_tile(row, column, height, max_vectors)
        for tail_vectors in switch((end - tail_start) // get_lane_count(), range(1, max_vectors)):
            self._emit_prefetch(row, height, tail_start)
            self._emit_tile(row, tail_start, height, tail_vectors)

    def _emit_prefetch(self, first_row: Integer, height: int, column: Integer) -> None:
        """Prefetch the next strip's tile at ``column``, and its part of that strip of ``left``."""
        if height < TILE_ROWS:
            return
        row = first_row + height
        width = _get_tile_vectors(current_trace().target) * get_lane_count()
        with if_then(self.prefetch_depth > 0):
            left = self.left.offset_by(row, column // width * self.prefetch_depth)
            step = CACHE_LINE_BYTES // left.dtype.itemsize if self.is_row_major else 1
            for k in for_range(self.prefetch_depth, step):
                for offset in range(TILE_ROWS) if self.is_row_major else [TILE_ROWS - 1]:
                    left.prefetch(offset, k)
            for offset in range(TILE_ROWS):
                self.out.offset_by(row, column).prefetch_row(offset, width, for_write=True)
            with if_then(self.epilogue_op >= int(EpilogueOp.MULTIPLY)):
                for offset in range(TILE_ROWS):
                    self.factors.offset_by(row, column).prefetch_row(offset, width)

    def _emit_tile(
        self, first_row: Integer, first_column: Integer, height: int, vector_count: int
    ) -> None:
        out, initial, factors = (
            matrix.offset_by(first_row, first_column).as_opaque()
            for matrix in (self.out, self.initial, self.factors)
        )
        left, right = (
            Cursor(self.left.offset_by(first_row, 0)),
            Cursor(self.right.offset_by(0, first_column)),
        )
        columns = range(0, vector_count * get_lane_count(), get_lane_count())
        accumulators = {
            (row, column): Variable(as_vector(0)) for row in range(height) for column in columns
        }
        for is_row_bias in if_else(initial.column_stride == 0):
            for (row, column), total in accumulators.items():
                total.value = initial.broadcast(row, 0) if is_row_bias else initial[row, column]

        def emit_steps(step_count: int) -> None:
            for k in range(step_count):
                right_row = {column: right.matrix[k, column] for column in columns}
                for row in range(height):
                    factor = left.matrix.broadcast(row, k)
                    for column in columns:
                        total = accumulators[row, column]
                        total.value = self.multiply_add_op(factor, right_row[column], total.value)
            left.advance(0, step_count)
            right.advance(step_count, 0)

        # Unrolling amortises its compile time only for the full tile. On Arm, LLVM would hoist
        # the unrolled loads and spill registers.
        remaining_depth, target = self.left.column_count, current_trace().target
        if (height, vector_count) == (TILE_ROWS, _get_tile_vectors(target)) and not target.is_arm:
            for _ in for_range(remaining_depth // _UNROLL_FACTOR):
                emit_steps(_UNROLL_FACTOR)
            remaining_depth %= _UNROLL_FACTOR
        for _ in for_range(remaining_depth):
            emit_steps(1)

        epilogue.emit_epilogue(accumulators, self.epilogue_op, factors)
        for index, accumulator in accumulators.items():
            out[index] = accumulator.value
