"""Formulas on 1-D slices, compiled into loops along any axis of row-major arrays."""

from collections.abc import Callable, Sequence

from ranvier.simd.arrays.loops import Loop, LoopArguments, make_row_major_matrix
from ranvier.simd.arrays.transposition import gather_rows, scatter_rows
from ranvier.simd.matrix import Matrix
from ranvier.simd.reductions import (
    AxisExpression,
    ColumnIterator,
    RowIterator,
    VectorIndex,
)
from ranvier.simd.trace import (
    Index,
    Integer,
    Mask,
    as_integer,
    chunked_range,
    for_range,
    get_builder,
    get_lane_count,
    if_else,
    if_then,
    select,
)
from ranvier.simd.vector import Vector, prefix_mask

Formula = Callable[..., AxisExpression]

LONG_ROW_LENGTH = 64
"""Rows of at least this length are vectorised along the row; shorter ones are transposed."""

UNROLL_FACTOR = 2
"""Registers per vector: fewer than in an element-wise loop, as partial vectors waste lanes."""


def make_axis_loop(formula: Formula, input_count: int) -> Loop:
    """Return the loop of ``formula(*slices, scratch)``, for one or two input arrays."""

    def emit_body(start: Integer, stop: Integer, args: LoopArguments) -> None:
        def get_chunk_size(remaining: Integer) -> Integer:
            return remaining.minimum(args.width - (stop - remaining) % args.width)

        addresses = (args.out, args.x, args.second_input)[: 1 + input_count]
        for is_last_axis in if_else(args.width == 1):
            if is_last_axis:
                matrices = (
                    make_row_major_matrix(address, stop, args.length).offset_by(start, 0)
                    for address in addresses
                )
                _emit_rows(formula, *matrices)
            else:
                for index, count in chunked_range(start, stop, get_chunk_size):
                    origin = index // args.width * args.length, index % args.width
                    blocks = (
                        make_row_major_matrix(address, 0, args.width).offset_by(*origin)
                        for address in addresses
                    )
                    _emit_columns(formula, args.length, as_integer(count), *blocks)

    return Loop(emit_body, UNROLL_FACTOR)


def _emit_columns(
    formula: Formula, length: Integer, count: Integer, out: Matrix, *inputs: Matrix
) -> None:
    """Apply ``formula`` to ``count`` columns of ``length`` rows, one column per lane."""
    lane_count = get_lane_count()
    # Masked stores are slow. Unless ``out`` is an input, the last vector overlaps the previous one.
    is_disjoint = Mask(get_builder().icmp_unsigned("!=", out.pointer, inputs[0].pointer))
    tail_start = select(is_disjoint & (count >= lane_count), count, count & -lane_count)
    for column in for_range(tail_start, lane_count):
        iterator = ColumnIterator(length, column.minimum(count - lane_count), is_compensated=True)
        x, *others = map(iterator, inputs)
        x = _add_prefetch(x, (out, *inputs), lambda index: (index.row, index.column + lane_count))
        formula(x, *others, out).store(out)
    with if_then(tail_start < count):
        mask = prefix_mask(count - tail_start)
        iterator = ColumnIterator(length, tail_start, mask, is_compensated=True)
        formula(*map(iterator, inputs), out).store(out)


def _emit_rows(formula: Formula, out: Matrix, *inputs: Matrix) -> None:
    lane_count, matrices = get_lane_count(), (out, *inputs)
    for is_long in if_else(out.column_count >= LONG_ROW_LENGTH):
        if is_long:
            for row in for_range(out.row_count):
                x, *others = map(RowIterator(out.column_count, row, is_compensated=True), inputs)
                x = _add_prefetch(x, matrices, lambda index: (index.row + 1, index.column))
                formula(x, *others, out).store(out)
        else:
            for start in for_range(out.row_count, lane_count):
                # Lanes beyond the last row repeat it.
                rows = [(start + lane).minimum(out.row_count - 1) for lane in range(lane_count)]
                transposed = [gather_rows(matrix, rows, LONG_ROW_LENGTH) for matrix in inputs]
                x, *others = map(
                    ColumnIterator(out.column_count, 0, is_compensated=True), transposed
                )
                next_rows = [matrix.offset_by(start + lane_count, 0) for matrix in matrices]
                x = _add_prefetch(x, next_rows, lambda index: (0, index.row * lane_count))
                formula(x, *others, transposed[0]).store(transposed[0])
                scatter_rows(out, rows, transposed[0])


def _add_prefetch(
    expression: AxisExpression,
    matrices: Sequence[Matrix],
    locate: Callable[[VectorIndex], tuple[Index, Index]],
) -> AxisExpression:
    """On each read, prefetch the element of ``matrices`` that ``locate`` finds in the next slices.

    Hardware prefetchers track only a few rows, and are idle while a formula rereads a slice.
    """

    def read(index: VectorIndex) -> Vector:
        for matrix in matrices:
            matrix.prefetch(*locate(index))
        return expression.read(index)

    return AxisExpression(expression.iterator, read)
