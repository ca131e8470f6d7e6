"""Packed bfloat16 pairs, one per float32 word, and their dot-product instruction.

A pair is adjacent along the GEMM's depth, so packed matrices use the ordinary tiles at half the
depth.
"""

from llvmlite import ir

from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.target import Target, get_host_target
from ranvier.simd.trace import (
    Integer,
    current_trace,
    emit_call,
    for_range,
    get_builder,
    get_lane_count,
    if_then,
)
from ranvier.simd.vector import Vector, as_vector, multiply_add, prefix_mask, shuffle

_HIGH_HALF_MASK = -(1 << 16)


class _BfloatType(ir.Type):  # type: ignore[misc]
    """LLVM's ``bfloat``, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BfloatType()


def is_available() -> bool:
    return _has_instruction(get_host_target())


def _has_instruction(target: Target) -> bool:
    return target.has_feature("avx512bf16") and target.vector_bytes == 64


def multiply_add_pairs(left: Vector, right: Vector, accumulator: Vector) -> Vector:
    """Add each pair's two products to ``accumulator``, high half first, as ``vdpbf16ps`` does.

    Targets without that instruction emulate it, for tests.
    """
    if _has_instruction(current_trace().target):
        vector_type = ir.VectorType(_BFLOAT, 2 * get_lane_count())
        operands = (get_builder().bitcast(operand.ir, vector_type) for operand in (left, right))
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return Vector(emit_call(name, accumulator.ir.type, accumulator.ir, *operands))
    for shift in (0, 16):
        a, b = (Vector.from_bits((x.to_bits() << shift) & _HIGH_HALF_MASK) for x in (left, right))
        accumulator = multiply_add(a, b, accumulator)
    return accumulator


@Kernel
def pack_row_pairs(out: Matrix, source: Matrix) -> None:
    """Pack rows 2i and 2i + 1 of ``source`` into row i of ``out``, zero-padding an odd count."""
    pair_count = source.row_count >> 1
    for row in for_range(pair_count):
        for column in for_range(source.column_count, get_lane_count()):
            out[row, column] = _pack_pair(source[2 * row, column], source[2 * row + 1, column])
    with if_then(source.row_count & 1 != 0):
        for column in for_range(source.column_count, get_lane_count()):
            out[pair_count, column] = _pack_pair(source[2 * pair_count, column], as_vector(0))


@Kernel
def pack_column_pairs(out: Matrix, source: Matrix) -> None:
    """`pack_row_pairs` for columns. It does not read past the last column."""
    step = 2 * get_lane_count()
    tail_start = source.column_count & -step

    def store_pairs(row: Integer, column: Integer, halves: list[Vector]) -> None:
        even, odd = (shuffle(halves[0], halves[1], range(parity, step, 2)) for parity in (0, 1))
        out[row, column >> 1] = _pack_pair(even, odd)

    for row in for_range(source.row_count):
        for column in for_range(tail_start, step):
            store_pairs(row, column, [source[row, column], source[row, column + get_lane_count()]])
        with if_then(tail_start < source.column_count):
            starts = tail_start, tail_start + get_lane_count()
            tail = [
                source.load_masked(row, start, prefix_mask(source.column_count - start))
                for start in starts
            ]
            store_pairs(row, tail_start, tail)


def _pack_pair(first: Vector, second: Vector) -> Vector:
    low_half = _round_to_bfloat16(first).logical_shift_right(16)
    return Vector.from_bits(low_half | _round_to_bfloat16(second) & _HIGH_HALF_MASK)


def _round_to_bfloat16(x: Vector) -> Integer:
    """Round ``x`` to nearest even, in the high 16 bits. NaNs from arithmetic stay NaN."""
    bits = x.to_bits()
    rounded: Integer = bits + 0x7FFF + (bits.logical_shift_right(16) & 1)
    return rounded
