"""Floating-point SIMD vectors and their primitive operations."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ranvier.simd.target import get_host_target
from ranvier.simd.trace import (
    INT32,
    INT64,
    Integer,
    Mask,
    Value,
    current_trace,
    emit_call,
    get_builder,
    get_lane_count,
    make_binary_operator,
    make_comparison_operator,
    select,
    splat,
)


def get_element_type(dtype: DTypeLike) -> ir.Type:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    return ir.IntType(8 * dtype.itemsize)


def is_supported_dtype(dtype: np.dtype[Any]) -> bool:
    """Return whether kernels can load the real ``dtype`` without a library call."""
    if dtype == np.float16:
        return get_host_target().has_feature("f16c") or get_host_target().is_arm
    return dtype.isnative and dtype.itemsize <= 8


def get_vector_type(dtype: DTypeLike | None = None) -> ir.VectorType:
    dtype = current_trace().dtype if dtype is None else dtype
    return ir.VectorType(get_element_type(dtype), get_lane_count())


class Vector(Value):
    """One float per lane. Operators follow IEEE 754 rounding and are never reassociated."""

    __add__ = __radd__ = make_binary_operator("fadd")
    __mul__ = __rmul__ = make_binary_operator("fmul")
    __sub__, __rsub__ = make_binary_operator("fsub"), make_binary_operator("fsub", reflected=True)
    __truediv__ = make_binary_operator("fdiv")
    __rtruediv__ = make_binary_operator("fdiv", reflected=True)
    __lt__ = make_comparison_operator("fcmp_ordered", "<")
    __le__ = make_comparison_operator("fcmp_ordered", "<=")
    __gt__ = make_comparison_operator("fcmp_ordered", ">")
    __ge__ = make_comparison_operator("fcmp_ordered", ">=")
    __eq__ = make_comparison_operator("fcmp_ordered", "==")  # type: ignore[assignment]
    __ne__ = make_comparison_operator("fcmp_unordered", "!=")  # type: ignore[assignment]

    def __neg__(self) -> Vector:
        return Vector(get_builder().fneg(self.ir))

    def __abs__(self) -> Vector:
        return self.call_intrinsic("fabs")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("float32" if self.ir.type.element == ir.FloatType() else "float64")

    def coerce(self, other: Any) -> Self:
        return super().coerce(other if isinstance(other, Value) else float(other))

    def call_intrinsic(self, name: str, *others: Number) -> Vector:
        full_name = f"llvm.{name}.v{self.ir.type.count}f{8 * self.dtype.itemsize}"
        operands = (self.coerce(operand).ir for operand in (self, *others))
        return Vector(emit_call(full_name, self.ir.type, *operands))

    def astype(self, dtype: DTypeLike) -> Vector:
        if self.dtype == dtype:
            return self
        is_widening = np.dtype(dtype).itemsize > self.dtype.itemsize
        convert = get_builder().fpext if is_widening else get_builder().fptrunc
        return Vector(convert(self.ir, get_vector_type(dtype)))

    @staticmethod
    def from_stored(values: ir.Value, dtype: np.dtype[Any]) -> Vector:
        """Convert loaded ``values`` of any real ``dtype`` to the working precision."""
        if dtype.kind == "f" and dtype.itemsize >= 4:
            return Vector(values).astype(current_trace().dtype)
        builder = get_builder()
        convert = {"f": builder.fpext, "i": builder.sitofp}.get(dtype.kind, builder.uitofp)
        return Vector(convert(values, get_vector_type()))

    def to_bits(self) -> Integer:
        return Integer(get_builder().bitcast(self.ir, get_vector_type(f"i{self.dtype.itemsize}")))

    @staticmethod
    def from_bits(bits: Integer) -> Vector:
        vector_type = get_vector_type(f"f{bits.ir.type.element.width // 8}")
        return Vector(get_builder().bitcast(bits.ir, vector_type))

    def to_integer(self) -> Integer:
        """Truncate the first lane, which must be finite, to int64."""
        scalar = get_builder().extract_element(self.ir, INT32(0))
        return Integer(get_builder().fptosi(scalar, INT64))

    def to_integers(self) -> Integer:
        """Truncate each lane, which must be within its range, to int32."""
        return Integer(get_builder().fptosi(self.ir, get_vector_type(np.int32)))

    def truncate(self) -> Vector:
        """Round towards zero. Every lane must be within the range of int32."""
        return Vector.from_integers(self.to_integers())

    @staticmethod
    def from_integer(value: Integer) -> Vector:
        """Convert a scalar integer to float and broadcast it."""
        scalar = get_builder().sitofp(value.ir, get_element_type(current_trace().dtype))
        return Vector(splat(scalar, get_lane_count()))

    @staticmethod
    def from_integers(values: Integer) -> Vector:
        """Convert each lane's integer to float."""
        return Vector(get_builder().sitofp(values.ir, get_vector_type()))


Number = Vector | float


def as_vector(value: Number) -> Vector:
    """Broadcast a Python scalar in the working precision; return a vector unchanged."""
    return value if isinstance(value, Vector) else Vector(get_vector_type()(float(value)))


def where(condition: Mask, if_true: Number, if_false: Number) -> Vector:
    like = if_true if isinstance(if_true, Vector) else as_vector(if_false)
    return select(condition, like.coerce(if_true), like.coerce(if_false))


def maximum(x: Vector, lower: Number) -> Vector:
    """Lane-wise maximum. NaN in ``x`` propagates; NaN in ``lower`` is ignored."""
    return where(x < lower, lower, x)


def minimum(x: Vector, upper: Number) -> Vector:
    """Lane-wise minimum. NaN in ``x`` propagates; NaN in ``upper`` is ignored."""
    return where(x > upper, upper, x)


def clamp(x: Vector, lower: Number, upper: Number) -> Vector:
    return minimum(maximum(x, lower), upper)


def is_nan(x: Vector) -> Mask:
    return x != x


def multiply_add(a: Vector, b: Number, c: Number) -> Vector:
    """Return ``a * b + c``, fused where the target has FMA.

    ``llvm.fma`` would always fuse, at 20 times the cost without the instruction.
    """
    return a.call_intrinsic("fmuladd", b, c)


def sqrt(x: Vector) -> Vector:
    return x.call_intrinsic("sqrt")


def copysign(magnitude: Vector, sign: Vector) -> Vector:
    return magnitude.call_intrinsic("copysign", sign)


def shuffle(first: Vector, second: Vector, indices: Sequence[int]) -> Vector:
    """Select lanes by ``indices`` into the concatenation of ``first`` and ``second``."""
    shuffle_mask = ir.VectorType(INT32, len(indices))(list(indices))
    return Vector(get_builder().shuffle_vector(first.ir, second.ir, shuffle_mask))


def horizontal_reduce(combine: Callable[[Vector, Vector], Vector], x: Vector) -> Vector:
    """Reduce all lanes of ``x`` in a fixed order, and broadcast the result."""
    distance = get_lane_count()
    while distance := distance // 2:
        x = combine(x, shuffle(x, x, [lane ^ distance for lane in range(get_lane_count())]))
    return x


def horizontal_sums(vectors: Sequence[Vector]) -> Vector:
    """Return the vector whose lane i is the sum of ``vectors[i]``; takes one vector per lane."""
    sums, lane_count = list(vectors), len(vectors)
    for unit, group in _get_shuffle_levels(vectors):
        # In each group, the even units of one vector and then those of the other.
        evens = [
            start + source + offset + lane
            for start in range(0, lane_count, group)
            for source in (0, lane_count)
            for offset in range(0, group, 2 * unit)
            for lane in range(unit)
        ]
        for _ in range((group // unit).bit_length() - 1):
            sums = [
                shuffle(*pair, evens) + shuffle(*pair, [index + unit for index in evens])
                for pair in zip(sums[::2], sums[1::2], strict=True)
            ]
    return sums[0]


def _get_shuffle_levels(vectors: Sequence[Vector]) -> list[tuple[int, int]]:
    """Return (unit, group) in lanes: first within 128-bit blocks, which is cheaper, then across."""
    block_size = 16 // vectors[0].dtype.itemsize
    return [(1, block_size), (block_size, len(vectors))]


def mask_to_bits(mask: Mask) -> Integer:
    """Return a word whose bit i is lane i of ``mask``."""
    bits = get_builder().bitcast(mask.ir, ir.IntType(get_lane_count()))
    return Integer(get_builder().zext(bits, INT64))


def any_lane(mask: Mask) -> Mask:
    return mask_to_bits(mask) != 0


def get_lane_indices() -> Integer:
    return Integer(ir.VectorType(INT32, get_lane_count())(list(range(get_lane_count()))))


def splat_int32(value: Integer) -> Integer:
    """Broadcast the low 32 bits of a scalar integer."""
    return Integer(splat(get_builder().trunc(value.ir, INT32), get_lane_count()))


def prefix_mask(count: Integer) -> Mask:
    """True in the first ``count`` lanes."""
    return get_lane_indices() < splat_int32(count.minimum(get_lane_count()))


def transpose_tile(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square tile of vectors in registers."""
    result = list(rows)
    for unit, group in _get_shuffle_levels(rows):
        result = transpose_groups(result, unit, group)
    return result


def transpose_groups(rows: list[Vector], unit: int, group: int) -> list[Vector]:
    """Transpose each square of ``group`` rows and lanes, in elements of ``unit`` of each."""
    lane_count, size = rows[0].ir.type.count, group // unit
    masks = [
        [
            lane // group * group
            + (half * size + lane % group // unit) // 2 * unit
            + lane % unit
            + lane // unit % 2 * lane_count
            for lane in range(lane_count)
        ]
        for half in (0, 1)
    ]
    for _ in range(size.bit_length() - 1):
        previous, rows = rows, []
        for row in range(len(previous)):
            index = row % group // unit
            source = row + (index // 2 - index) * unit
            partner = previous[source + size // 2 * unit]
            rows.append(shuffle(previous[source], partner, masks[index % 2]))
    return rows
