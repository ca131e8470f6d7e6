"""Transpose short rows to and from a stack buffer, in which each lane holds one row.

Rows move in blocks of 128 bits, within which shuffles are cheap. A row's last block overlaps the
previous one, so no access passes its end. A row that is shorter than a block moves by element.
"""

from collections.abc import Iterator, Sequence

from llvmlite import ir

from ranvier.simd.arrays.loops import make_row_major_matrix
from ranvier.simd.matrix import Matrix
from ranvier.simd.trace import (
    INT64,
    Integer,
    allocate_stack_slot,
    for_range,
    get_builder,
    get_lane_count,
    if_else,
)
from ranvier.simd.vector import Vector, get_element_type, get_vector_type, shuffle, transpose_groups

_BLOCK_BYTES = 16


def gather_rows(source: Matrix, rows: Sequence[Integer], max_length: int) -> Matrix:
    """Return a stack buffer whose columns are ``rows`` of ``source``, of up to ``max_length``."""
    address = get_builder().ptrtoint(allocate_stack_slot(get_vector_type(), max_length), INT64)
    transposed = make_row_major_matrix(Integer(address), max_length, get_lane_count())
    for column, size in _iterate_blocks(source):
        block_type = ir.VectorType(get_element_type(source.dtype), size)
        pointers = (source.offset_by(row, column).pointer for row in rows)
        blocks = [Vector(get_builder().load(x, typ=block_type, align=1)) for x in pointers]
        vectors = [_concatenate(blocks[first::size]) for first in range(size)]
        for offset, vector in enumerate(transpose_groups(vectors, 1, size)):
            transposed[column + offset, 0] = vector
    return transposed


def scatter_rows(out: Matrix, rows: Sequence[Integer], transposed: Matrix) -> None:
    """Store the columns of ``transposed``, a result of `gather_rows`, in ``rows`` of ``out``."""
    for column, size in _iterate_blocks(out):
        columns = [transposed[column + offset, 0] for offset in range(size)]
        vectors = transpose_groups(columns, 1, size)
        for lane, row in enumerate(rows):
            vector, first = vectors[lane % size], lane - lane % size
            block = shuffle(vector, vector, range(first, first + size))
            get_builder().store(block.ir, out.offset_by(row, column).pointer, align=1)


def _iterate_blocks(matrix: Matrix) -> Iterator[tuple[Integer, int]]:
    """Loop over the first column and the element count of each block of a row."""
    block_size = _BLOCK_BYTES // matrix.dtype.itemsize
    for has_block in if_else(matrix.column_count >= block_size):
        size = block_size if has_block else 1
        for column in for_range(matrix.column_count, size):
            yield column.minimum(matrix.column_count - size), size


def _concatenate(parts: Sequence[Vector]) -> Vector:
    if len(parts) == 1:
        return parts[0]
    first, second = _concatenate(parts[: len(parts) // 2]), _concatenate(parts[len(parts) // 2 :])
    return shuffle(first, second, range(2 * first.ir.type.count))
