"""A piecewise-linear function for each column of a table. SIMD vectors run along the rows."""

from dataclasses import dataclass

from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.trace import (
    Integer,
    Variable,
    as_integer,
    chunked_range,
    for_range,
    get_lane_count,
    if_else,
    if_then,
    select,
    splat,
)
from ranvier.simd.vector import Vector, as_vector, clamp, is_nan, multiply_add, where

_BLOCK_ROWS = 256
"""These rows of a row-major table stay in cache from one column to the next."""
_TILE_VECTORS = 4
"""The vectors that share the load of each knot."""
_MAX_SCANNED_KNOTS, _COARSE_STRIDE = 24, 4
"""Of more knots, only those at this stride are scanned."""


@Kernel
def interpolate_columns(
    values: Matrix, out: Matrix, knots: Matrix, levels: Matrix, starts: Matrix, missing: Matrix
) -> None:
    """Interpolate float64 ``values`` (rows, columns), for any strides; column-major is fastest.

    A column's function has the value ``levels[i]`` at ``knots[i]``, for i from its entry in
    ``starts`` to the next. It is flat beyond these knots, and maps NaN to the entry in ``missing``.
    """
    lane_count = get_lane_count()
    tile_rows = _TILE_VECTORS * lane_count
    knots, levels = knots.as_contiguous(), levels.as_contiguous()
    is_contiguous = (values.row_stride == values.dtype.itemsize) & (
        out.row_stride == out.dtype.itemsize
    )
    for top, size in chunked_range(0, values.row_count, lambda left: left.minimum(_BLOCK_ROWS)):
        for column in for_range(values.column_count):
            first, end = starts.load_integer(0, column), starts.load_integer(0, column + 1)
            function = _PiecewiseLinear(
                knots.offset_by(0, first),
                levels.offset_by(0, first),
                end - first,
                missing.broadcast(0, column),
            )
            source, target = (matrix.offset_by(top, column).T for matrix in (values, out))
            tiled_size = select(is_contiguous, size & -tile_rows, as_integer(0))
            for head in for_range(tiled_size, tile_rows):
                source.offset_by(0, head + _BLOCK_ROWS).prefetch_row(0, tile_rows)
                indices = [(0, head + offset) for offset in range(0, tile_rows, lane_count)]
                results = function.evaluate([source[index] for index in indices])
                for index, result in zip(indices, results, strict=True):
                    target[index] = result
            for head in for_range(size, lane_count, start=tiled_size):
                rows = [(head + lane).minimum(size - 1) for lane in range(lane_count)]
                target.scatter(0, rows, *function.evaluate([source.gather(0, rows)]))


@dataclass(frozen=True, eq=False)
class _PiecewiseLinear:
    knots: Matrix
    levels: Matrix
    knot_count: Integer
    missing: Vector

    def evaluate(self, vectors: list[Vector]) -> list[Vector]:
        results = [Variable(vector) for vector in vectors]
        tables = [(table, side) for table in (self.knots, self.levels) for side in (0, 1)]
        for has_one_segment in if_else(self.knot_count == 2):
            if has_one_segment:
                bounds = [table.broadcast(0, side) for table, side in tables]
                for result in results:
                    result.value = self._interpolate(result.value, *bounds)
                continue
            for result, segments in zip(results, self._find_segments(vectors), strict=True):
                indices = segments.extract_lanes()
                bounds = [table.offset_by(0, side).gather(0, indices) for table, side in tables]
                result.value = self._interpolate(result.value, *bounds)
        return [result.value for result in results]

    def _find_segments(self, vectors: list[Vector]) -> list[Integer]:
        """Return the index of the left knot of each value's segment.

        A linear scan shares each load among all lanes, so bisection pays only for the last steps.
        """
        is_coarse, last_segment = self.knot_count > _MAX_SCANNED_KNOTS, self.knot_count - 2
        stride = select(is_coarse, as_integer(_COARSE_STRIDE), as_integer(1))
        lows = [Variable(as_vector(0).to_bits()) for _ in vectors]
        for index in for_range(last_segment + 1, stride, start=stride):
            knot = self.knots.broadcast(0, index)
            for vector, low in zip(vectors, lows, strict=True):
                low.value = select(vector >= knot, low.value + 1, low.value)
        with if_then(is_coarse):
            limit, step = Integer(splat(last_segment.ir, get_lane_count())), _COARSE_STRIDE
            for low in lows:
                low.value *= _COARSE_STRIDE
            while step := step // 2:
                for vector, low in zip(vectors, lows, strict=True):
                    middle = (low.value + step).minimum(limit)
                    knot = self.knots.gather(0, middle.extract_lanes())
                    low.value = select(vector >= knot, middle, low.value)
        return [low.value for low in lows]

    def _interpolate(
        self, value: Vector, left: Vector, right: Vector, start: Vector, stop: Vector
    ) -> Vector:
        # Halving first keeps the difference of two finite numbers finite.
        fraction = (value * 0.5 - left * 0.5) / (right * 0.5 - left * 0.5)
        fraction = where(is_nan(fraction), 0.0, clamp(fraction, 0.0, 1.0))
        return where(is_nan(value), self.missing, multiply_add(fraction, stop - start, start))
