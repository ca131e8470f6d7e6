"""A two-dimensional array inside a kernel: its methods emit LLVM IR for loads and stores."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ranvier.simd.target import CACHE_LINE_BYTES
from ranvier.simd.trace import (
    INT32,
    INT64,
    POINTER,
    Index,
    Integer,
    Mask,
    Value,
    Variable,
    as_integer,
    emit_call,
    emit_prefetch,
    for_range,
    get_builder,
    get_lane_count,
    select,
    splat,
)
from ranvier.simd.vector import Vector, get_element_type, get_vector_type, transpose_tile


@dataclasses.dataclass(frozen=True, eq=False)
class Matrix:
    """A pointer, a shape and strides in bytes, without bounds checks.

    ``matrix[row, column]`` is the SIMD vector of that row from ``column`` on. It requires unit
    column stride and padding to a full vector, as from `memory.allocate`. Elements are converted to
    and from the working precision.
    """

    pointer: ir.Value
    dtype: np.dtype[Any]
    row_count: Integer
    column_count: Integer
    row_stride: Integer
    column_stride: Integer

    def offset_by(self, row: Index, column: Index) -> Matrix:
        """Return the view ``[row:, column:]``."""
        pointer = self._get_pointer(row, column, self.column_stride)
        return dataclasses.replace(
            self,
            pointer=pointer,
            row_count=self.row_count - row,
            column_count=self.column_count - column,
        )

    @property
    def T(self) -> Matrix:
        return Matrix(
            self.pointer,
            self.dtype,
            self.column_count,
            self.row_count,
            self.column_stride,
            self.row_stride,
        )

    def as_contiguous(self) -> Matrix:
        """Assume unit column stride. A compile-time stride simplifies the address arithmetic."""
        return dataclasses.replace(self, column_stride=as_integer(self.dtype.itemsize))

    def as_opaque(self) -> Matrix:
        """Hide how the pointer was computed, so that LLVM addresses elements from this register.

        LLVM would otherwise keep a pointer per row across loops, and spill them or add to each.
        """
        signature = ir.FunctionType(POINTER, [POINTER])
        pointer = get_builder().asm(signature, "", "=r,0", [self.pointer], side_effect=False)
        return dataclasses.replace(self, pointer=pointer)

    def replace_if(self, condition: Mask, other: Matrix) -> Matrix:
        """Select ``other`` if ``condition`` holds at run time, else this matrix."""
        pointer = get_builder().select(condition.ir, other.pointer, self.pointer)
        sizes = (
            select(condition, getattr(other, name), getattr(self, name))
            for name in ("row_count", "column_count", "row_stride", "column_stride")
        )
        return Matrix(pointer, self.dtype, *sizes)

    def iterate_vector_indices(self) -> Iterator[tuple[Integer, Integer]]:
        """Loop over the (row, column) index of every vector, in row-major order."""
        for row in for_range(self.row_count):
            for column in for_range(self.column_count, get_lane_count()):
                yield row, column

    def __getitem__(self, index: tuple[Index, Index]) -> Vector:
        address = self._get_pointer(*index, self.dtype.itemsize)
        loaded = get_builder().load(address, typ=get_vector_type(self.dtype), align=1)
        return Vector.from_stored(loaded, self.dtype)

    def __setitem__(self, index: tuple[Index, Index], value: Vector) -> None:
        address = self._get_pointer(*index, self.dtype.itemsize)
        get_builder().store(value.astype(self.dtype).ir, address, align=1)

    def load_transposed_tile(self, row: Index, column: Index) -> list[Vector]:
        """Return the columns of the lanes-by-lanes tile at ``(row, column)``."""
        tile = self.offset_by(row, column)
        return transpose_tile([tile[index, 0] for index in range(get_lane_count())])

    def load_masked(self, row: Index, column: Index, mask: Mask) -> Vector:
        """Load the lanes in ``mask``; the others are zero and access no memory."""
        name, vector_type = self._get_masked_intrinsic("load"), get_vector_type(self.dtype)
        address = self._get_pointer(row, column, self.dtype.itemsize)
        loaded = emit_call(name, vector_type, address, INT32(1), mask.ir, vector_type(None))
        return Vector.from_stored(loaded, self.dtype)

    def store_masked(self, row: Index, column: Index, mask: Mask, value: Vector) -> None:
        name = self._get_masked_intrinsic("store")
        address = self._get_pointer(row, column, self.dtype.itemsize)
        emit_call(name, ir.VoidType(), value.astype(self.dtype).ir, address, INT32(1), mask.ir)

    def broadcast(self, row: Index, column: Index) -> Vector:
        """Load one element into every lane, for any strides."""
        element = self._load_element(row, column)
        return Vector.from_stored(splat(element, get_lane_count()), self.dtype)

    def gather(self, row: Index, columns: Sequence[Index]) -> Vector:
        """Load one element of ``row`` per lane, for any strides."""
        loaded = get_vector_type(self.dtype)(None)
        for lane, column in enumerate(columns):
            element = self._load_element(row, column)
            loaded = get_builder().insert_element(loaded, element, INT32(lane))
        return Vector.from_stored(loaded, self.dtype)

    def scatter(self, row: Index, columns: Sequence[Index], value: Vector) -> None:
        """Store the leading lanes of ``value`` in ``columns`` of ``row``, for any strides."""
        for lane, column in enumerate(columns):
            element = get_builder().extract_element(value.astype(self.dtype).ir, INT32(lane))
            pointer = self._get_pointer(row, column, self.column_stride)
            get_builder().store(element, pointer, align=1)

    def store_first_lane(self, row: Index, column: Index, value: Vector) -> None:
        """Store the first lane of ``value`` in one element, for any strides."""
        self.scatter(row, [column], value)

    def load_integer(self, row: Index, column: Index) -> Integer:
        """Load one element of an integer matrix, sign-extended to int64."""
        return Integer(get_builder().sext(self._load_element(row, column), INT64))

    def store_integer(self, row: Index, column: Index, value: Integer) -> None:
        """Store one element of an integer matrix, truncated from int64."""
        element = get_builder().trunc(value.ir, get_element_type(self.dtype))
        get_builder().store(element, self._get_pointer(row, column, self.column_stride), align=1)

    def store_integers(self, row: Index, column: Index, values: Integer) -> None:
        """Store a vector of integers of this matrix's dtype."""
        get_builder().store(values.ir, self._get_pointer(row, column, self.dtype.itemsize), align=1)

    def prefetch(self, row: Index, column: Index, *, for_write: bool = False) -> None:
        """Prefetch an element's cache line into L2. The index may be out of bounds."""
        emit_prefetch(self._get_pointer(row, column, self.column_stride), for_write)

    def prefetch_row(self, row: Index, count: int, *, for_write: bool = False) -> None:
        """Prefetch the first ``count`` elements of a contiguous row."""
        row_bytes = dataclasses.replace(self.offset_by(row, 0), column_stride=as_integer(1))
        for offset in range(0, count * self.dtype.itemsize, CACHE_LINE_BYTES):
            row_bytes.prefetch(0, offset, for_write=for_write)

    def _load_element(self, row: Index, column: Index) -> ir.Value:
        address = self._get_pointer(row, column, self.column_stride)
        return get_builder().load(address, typ=get_element_type(self.dtype), align=1)

    def _get_pointer(self, row: Index, column: Index, column_stride: Index) -> ir.Value:
        address = self.pointer
        for index, stride in ((row, self.row_stride), (column, column_stride)):
            if not (isinstance(index, int) and index == 0):
                offset = as_integer(index * stride).ir
                address = get_builder().gep(address, [offset], source_etype=ir.IntType(8))
        return address

    def _get_masked_intrinsic(self, access: str) -> str:
        kind = "f" if self.dtype.kind == "f" else "i"
        return f"llvm.masked.{access}.v{get_lane_count()}{kind}{8 * self.dtype.itemsize}.p0"


class Cursor:
    """A position in a matrix that a loop advances with one addition. The shape is not updated."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self._pointer = matrix, Variable(Value(matrix.pointer))

    @property
    def matrix(self) -> Matrix:
        return dataclasses.replace(self._matrix, pointer=self._pointer.value.ir)

    def advance(self, row_count: Index, column_count: Index) -> None:
        self._pointer.value = Value(
            self.matrix.offset_by(row_count, column_count).as_opaque().pointer
        )
