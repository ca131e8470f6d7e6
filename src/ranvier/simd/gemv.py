"""Row-by-row matrix multiplication (GEMV): a sum of rows of ``right``, scaled by nonzeros.

``right`` is read in place and needs no padding. Results are bit-identical to `gemm`'s.
"""

from collections.abc import Callable, Iterator

from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.sparse_gemm import WORD_BITS, compute_nonzero_bitmask
from ranvier.simd.trace import (
    Integer,
    Mask,
    Variable,
    chunked_range,
    for_range,
    get_lane_count,
    iterate_set_bits,
    switch,
)
from ranvier.simd.vector import Vector, multiply_add, prefix_mask

NonzeroIterator = Iterator[tuple[Integer, Vector]]
"""A traced loop over a row's nonzeros, as (column index, broadcast value)."""

_MAX_STRIP_VECTORS = 13
"""This many accumulators, a factor, a mask and a weight fill the 16 registers of AVX2."""


@Kernel
def gemv(out: Matrix, left: Matrix, right: Matrix, bias: Matrix) -> None:
    """``out = bias + left @ right``, for padded ``out`` (m, n) and ``left`` (m, k); bias (n,)."""
    accumulate_scaled_rows(
        out, out.row_count, lambda row: iterate_dense_row(left.offset_by(row, 0)), right, bias
    )


def iterate_dense_row(row: Matrix) -> NonzeroIterator:
    for column in for_range(row.column_count, WORD_BITS):
        factors = row.offset_by(0, column)
        for offset in iterate_set_bits(compute_nonzero_bitmask(factors)):
            yield column + offset, factors.broadcast(0, offset)


def accumulate_scaled_rows(
    out: Matrix,
    row_count: Integer,
    iterate_nonzeros: Callable[[Integer], NonzeroIterator],
    right: Matrix,
    bias: Matrix,
) -> None:
    for column, offsets in split_column_strips(out.column_count):
        tail_mask = prefix_mask(out.column_count - column - offsets[-1])
        for row in for_range(row_count):
            biases = _load_strip(bias.offset_by(0, column), offsets, tail_mask)
            accumulators = [Variable(vector) for vector in biases]
            for k, factor in iterate_nonzeros(row):
                weights = _load_strip(right.offset_by(k, column), offsets, tail_mask)
                for accumulator, weight in zip(accumulators, weights, strict=True):
                    accumulator.value = multiply_add(factor, weight, accumulator.value)
            out_row = out.offset_by(row, column)
            for offset, accumulator in zip(offsets, accumulators, strict=True):
                out_row[0, offset] = accumulator.value


def split_column_strips(column_count: Integer) -> Iterator[tuple[Integer, range]]:
    """Yield (first column, vector offsets) for near-equal strips that fit in registers."""

    def get_strip_size(remaining: Integer) -> Integer:
        strip_count = (remaining + (_MAX_STRIP_VECTORS - 1)) // _MAX_STRIP_VECTORS
        return (remaining + strip_count - 1) // strip_count

    lanes = get_lane_count()
    for start, size in chunked_range(0, (column_count + (lanes - 1)) // lanes, get_strip_size):
        for vector_count in switch(size, range(1, _MAX_STRIP_VECTORS + 1)):
            yield start * lanes, range(0, vector_count * lanes, lanes)


def _load_strip(row: Matrix, offsets: range, tail_mask: Mask) -> Iterator[Vector]:
    for offset in offsets[:-1]:
        yield row[0, offset]
    yield row.load_masked(0, offsets[-1], tail_mask)
