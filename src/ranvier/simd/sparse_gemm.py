"""Matrix multiplication that skips the zeros of its left operand.

After a ReLU, about half of the activations and gradients are zero, without structure. A tile is
therefore one row of many vectors, and visits only the set bits of that row's nonzero bitmask. Each
multiply-add then needs a load, which only L1 can sustain, so ``right`` is packed one panel at a
time. Results are bit-identical to `gemm`'s.
"""

import functools
import timeit
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from ranvier.simd import epilogue
from ranvier.simd.epilogue import IDENTITY, Epilogue
from ranvier.simd.gemm import gemm
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate, ceil_div, items_per_cache_line
from ranvier.simd.reductions import RowIterator
from ranvier.simd.target import CACHE_LINE_BYTES, Target, get_host_target
from ranvier.simd.trace import (
    Integer,
    Variable,
    as_integer,
    chunked_range,
    current_trace,
    for_range,
    get_lane_count,
    if_else,
    iterate_set_bits,
    select,
    switch,
)
from ranvier.simd.vector import Vector, mask_to_bits, multiply_add, prefix_mask
from ranvier.typing import Array

WORD_BITS = 64
"""Bits per bitmask word, and rows per panel."""
_MIN_VECTORS, _MIN_ROWS = 7, 24
"""Fewer vectors do not hide the multiply-add latency; fewer rows do not amortise the packing."""
_PREFETCH_ROWS = 3
_CHUNK_LINES = WORD_BITS + 1
"""The extra line keeps a row's chunks in different cache sets."""
_MAX_SPARSE_TO_DENSE_TIME_RATIO = 1.15
"""Allows for contention on the core, and for sparsity rising above 50% in training."""


def should_use_sparse_gemm(row_count: int, depth: int, column_count: int, dtype: DTypeLike) -> bool:
    """Return whether `sparse_gemm` is faster than `gemm` at this shape and 50% sparsity."""
    vector_count = ceil_div(column_count, get_host_target().get_lane_count(dtype))
    is_large = vector_count >= _MIN_VECTORS and min(row_count, depth) >= _MIN_ROWS
    return is_large and _is_faster_on_host()


@functools.cache
def _is_faster_on_host() -> bool:
    """Benchmark both for about 1 ms, since the result depends on the CPU's caches."""
    out, left, right = (allocate(96, 256, np.float32) for _ in range(3))
    left[...], right[...] = np.random.default_rng(0).random(left.shape) < 0.5, 1
    calls = [function(out, left[:, :96], right) for function in (sparse_gemm, gemm)]
    seconds = [[timeit.timeit(call.run, number=1) for call in calls] for _ in range(8)]
    sparse, dense = np.min(seconds, axis=0)
    return bool(sparse < _MAX_SPARSE_TO_DENSE_TIME_RATIO * dense)


def sparse_gemm(
    out: Array,
    left: Array,
    right: Array,
    initial: Array | None = None,
    epilogue: Epilogue = IDENTITY,
    panel: Array | None = None,
) -> Call:
    """Return the call for ``out = epilogue(initial + left @ right)``.

    ``out`` (m, n) and ``left`` (m, k) are padded. ``right`` (k, n) is row-major, or the transpose
    of a padded matrix. ``initial`` is ``out`` itself or an (n,) bias. Calls that never run
    concurrently can share a ``panel`` from `allocate_panel`, which then stays in cache.
    """
    row = allocate(1, out.shape[1], out.dtype)[0]
    biases = initial if initial is not None and initial.ndim == 1 else row[:0]
    initial = row if initial is None or initial.ndim == 1 else initial
    target = get_host_target()
    lane_count, max_vectors = target.get_lane_count(out.dtype), _get_max_vectors(target)
    vector_count = ceil_div(out.shape[1], lane_count)
    width = ceil_div(vector_count, ceil_div(vector_count, max_vectors)) * lane_count
    panel = (allocate_panel(out.dtype) if panel is None else panel)[:, :width]
    bitmasks = np.zeros((ceil_div(left.shape[1], WORD_BITS), len(left)), np.int64)
    factors = out if epilogue.factors is None else epilogue.factors
    epilogue_op = np.array([epilogue.op])
    is_transposed = right.strides[1] != right.itemsize
    return sparse_gemm_kernel(
        out, left, right, initial, factors, epilogue_op, panel, bitmasks, biases, is_transposed
    )


def allocate_panel(dtype: DTypeLike) -> Array:
    target = get_host_target()
    line_count = ceil_div(_get_max_vectors(target) * target.vector_bytes, CACHE_LINE_BYTES)
    return allocate(1, line_count * _CHUNK_LINES * items_per_cache_line(dtype), dtype)


def _get_panel_column[I: (int, Integer)](column: I) -> I:
    """A panel is a series of chunks that are one cache line wide, so a shift addresses a row."""
    line_items = items_per_cache_line(current_trace().dtype)
    return column // line_items * (_CHUNK_LINES * line_items) + column % line_items


def _get_max_vectors(target: Target) -> int:
    """Return the panel width that leaves space in a 32 KiB L1 (48 KiB with AVX-512)."""
    return 8 if target.vector_bytes == 64 else 13


@Kernel
def sparse_gemm_kernel(
    out: Matrix,
    left: Matrix,
    right: Matrix,
    initial: Matrix,
    factors: Matrix,
    epilogue_op: Matrix,
    panel: Matrix,
    bitmasks: Matrix,
    biases: Matrix,
    is_transposed: bool,
) -> None:
    max_vectors, itemsize = _get_max_vectors(current_trace().target), as_integer(out.dtype.itemsize)
    bitmasks = bitmasks.as_contiguous()
    out, left, initial, factors = (
        replace(matrix, column_stride=itemsize) for matrix in (out, left, initial, factors)
    )
    panel = replace(panel, row_stride=as_integer(CACHE_LINE_BYTES))
    bias_iterator = RowIterator(biases.column_count, 0)
    for bias_index in bias_iterator.iterate_indices():
        initial[0, bias_index.column] = bias_iterator(biases).read(bias_index)
    _store_bitmasks(bitmasks, left)
    for column, panel_width in chunked_range(0, out.column_count, panel.column_count.minimum):
        for k, depth in chunked_range(0, left.column_count, as_integer(WORD_BITS).minimum):
            panel_block = replace(panel, row_count=depth, column_count=panel_width)
            if is_transposed:
                _pack_transposed(panel_block, right.offset_by(k, column))
            is_last = k + depth == left.column_count
            next_panel = right.offset_by(k + depth, column).replace_if(
                is_last, right.offset_by(0, column + panel_width)
            )
            initial_block = initial.replace_if(k > 0, out).offset_by(0, column)
            out_block = out.offset_by(0, column)
            block_op = select(is_last, epilogue_op.load_integer(0, 0), as_integer(0))
            left_block, block_bitmasks = left.offset_by(0, k), bitmasks.offset_by(k // WORD_BITS, 0)
            panel_vectors = (panel_width + (get_lane_count() - 1)) // get_lane_count()
            for vector_count in switch(panel_vectors, range(1, max_vectors + 1)):
                width = vector_count * get_lane_count()
                if not is_transposed:
                    _pack_rows(panel_block, right.offset_by(k, column), width)
                for row in for_range(out.row_count):
                    left_block.prefetch_row(row + _PREFETCH_ROWS, WORD_BITS)
                    out_block.prefetch_row(row + _PREFETCH_ROWS, width, for_write=True)
                    _prefetch_panel(next_panel, row, out.row_count, width, is_transposed)
                    bitmask = block_bitmasks.load_integer(0, row)
                    operands = initial_block.offset_by(row, 0), left_block.offset_by(row, 0), panel
                    accumulators = _emit_tile(*operands, bitmask, width)
                    epilogue.emit_epilogue(accumulators, block_op, factors.offset_by(row, column))
                    out_row = out_block.offset_by(row, 0)
                    for index, accumulator in accumulators.items():
                        out_row[index] = accumulator.value


def _emit_tile(
    initial: Matrix, left: Matrix, panel: Matrix, bitmask: Integer, width: int
) -> dict[tuple[int, int], Variable[Vector]]:
    accumulators = {
        (0, column): Variable(initial[0, column]) for column in range(0, width, get_lane_count())
    }
    for k in iterate_set_bits(bitmask):
        factor, panel_row = left.broadcast(0, k), panel.offset_by(k, 0)
        for (_, column), total in accumulators.items():
            total.value = multiply_add(factor, panel_row[0, _get_panel_column(column)], total.value)
    return accumulators


def compute_nonzero_bitmask(row: Matrix) -> Integer:
    """Return a word whose bit i is set if element i of the padded ``row`` is nonzero."""
    bitmask, depth = Variable(as_integer(0)), row.column_count.minimum(WORD_BITS)
    for is_full in if_else(depth == WORD_BITS):
        step = get_lane_count()
        for offset in range(0, WORD_BITS, step) if is_full else for_range(depth, step):
            bitmask.value |= mask_to_bits(row[0, offset] != 0) << offset
    result: Integer = bitmask.value & as_integer(-1).logical_shift_right(WORD_BITS - depth)
    return result


def _store_bitmasks(bitmasks: Matrix, left: Matrix) -> None:
    for row in for_range(left.row_count):
        for k in for_range(left.column_count, WORD_BITS):
            word_index, chunk = k // WORD_BITS, left.offset_by(row, k)
            bitmasks.store_integer(word_index, row, compute_nonzero_bitmask(chunk))


def _pack_rows(panel: Matrix, right: Matrix, width: int) -> None:
    *columns, last = range(0, width, get_lane_count())
    mask = prefix_mask(panel.column_count - last)
    for row in for_range(panel.row_count):
        source, target = right.offset_by(row, 0), panel.offset_by(row, 0)
        for column in columns:
            target[0, _get_panel_column(column)] = source[0, column]
        target[0, _get_panel_column(last)] = source.load_masked(0, last, mask)


def _pack_transposed(panel: Matrix, right: Matrix) -> None:
    for column in for_range(panel.column_count, get_lane_count()):
        for row in for_range(panel.row_count, get_lane_count()):
            target = panel.as_contiguous().offset_by(row, _get_panel_column(column))
            for offset, vector in enumerate(
                right.T.as_contiguous().load_transposed_tile(column, row)
            ):
                target[offset, 0] = vector


def _prefetch_panel(
    right: Matrix, tile_index: Integer, tile_count: Integer, width: int, is_transposed: bool
) -> None:
    """Prefetch the next panel's source rows, distributed round-robin over the tiles."""
    source = right.T if is_transposed else right
    row_count, length = (width, WORD_BITS) if is_transposed else (WORD_BITS, width)
    for row in for_range(row_count, tile_count, start=tile_index):
        source.prefetch_row(row, length)
