"""Reductions over the 1-D slices (rows or columns) of a matrix, for formulas such as softmax.

A formula is written once and runs along either axis. Arithmetic on an `AxisExpression` is lazy:
only a reduction or a store makes a pass over memory.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ranvier.simd.matrix import Matrix
from ranvier.simd.trace import Index, Integer, Mask, Variable, for_range, get_lane_count, if_then
from ranvier.simd.vector import Vector, as_vector, horizontal_reduce, maximum, prefix_mask, where


class VectorIndex(NamedTuple):
    """The index of one vector of a slice; ``mask`` selects the lanes of a partial vector."""

    row: Index
    column: Index
    mask: Mask | None = None


class AxisIterator:
    """A traversal of one axis. Calling it on a matrix returns that matrix's `AxisExpression`."""

    is_compensated: bool
    """Whether sums use Kahan summation, whose error does not grow with length."""

    def iterate_indices(self) -> Iterator[VectorIndex]:
        raise NotImplementedError

    def reduce_lanes(self, combine: Callable[[Vector, Vector], Vector], partial: Vector) -> Vector:
        """Complete a reduction from its per-lane ``partial`` results."""
        return partial

    def reduce_lanes_compensated(self, partial: Vector, error: Vector) -> Vector:
        """Complete a sum with one rounding, from per-lane ``partial`` sums and their ``error``."""
        return partial

    def __call__(self, matrix: Matrix) -> AxisExpression:
        def read(index: VectorIndex) -> Vector:
            if index.mask is None:
                return matrix[index.row, index.column]
            return matrix.load_masked(index.row, index.column, index.mask)

        return AxisExpression(self, read)


@dataclass(frozen=True, eq=False)
class ColumnIterator(AxisIterator):
    """Iterates over ``length`` rows, with one column per lane, starting at ``column``."""

    length: Integer
    column: Index
    mask: Mask | None = None
    is_compensated: bool = False

    def iterate_indices(self) -> Iterator[VectorIndex]:
        for row in for_range(self.length):
            yield VectorIndex(row, self.column, self.mask)


@dataclass(frozen=True, eq=False)
class RowIterator(AxisIterator):
    """Iterates over the ``length`` elements of one row."""

    length: Integer
    row: Index
    is_compensated: bool = False

    def iterate_indices(self) -> Iterator[VectorIndex]:
        tail_start = self.length & -get_lane_count()
        for column in for_range(tail_start, get_lane_count()):
            yield VectorIndex(self.row, column)
        with if_then(tail_start < self.length):
            yield VectorIndex(self.row, tail_start, prefix_mask(self.length - tail_start))

    def reduce_lanes(self, combine: Callable[[Vector, Vector], Vector], partial: Vector) -> Vector:
        return horizontal_reduce(combine, partial)

    def reduce_lanes_compensated(self, partial: Vector, error: Vector) -> Vector:
        # Rounded to the ULP of an upper bound, the partial sums add exactly.
        bound = horizontal_reduce(operator.add, abs(partial)) * 4
        high = (partial + bound) - bound
        low = (partial - high) + error
        total: Vector = horizontal_reduce(operator.add, high) + horizontal_reduce(operator.add, low)
        return total


def iterate_columns(matrix: Matrix) -> Iterator[ColumnIterator]:
    for column in for_range(matrix.column_count, get_lane_count()):
        yield ColumnIterator(matrix.row_count, column)


def iterate_rows(matrix: Matrix) -> Iterator[RowIterator]:
    for row in for_range(matrix.row_count):
        yield RowIterator(matrix.column_count, row)


def _lift_operator(
    function: Callable[..., Vector],
) -> Callable[[AxisExpression, Any], AxisExpression]:
    return lambda expression, other: expression.map(function, other)


@dataclass(frozen=True, eq=False)
class AxisExpression:
    iterator: AxisIterator
    read: Callable[[VectorIndex], Vector]

    __add__ = __radd__ = _lift_operator(operator.add)
    __mul__ = __rmul__ = _lift_operator(operator.mul)
    __sub__, __truediv__ = _lift_operator(operator.sub), _lift_operator(operator.truediv)

    def map(self, function: Callable[..., Vector], *others: Any) -> AxisExpression:
        """Apply ``function`` element-wise; ``others`` are expressions or constants."""

        def read(index: VectorIndex) -> Vector:
            operands = (
                other.read(index) if isinstance(other, AxisExpression) else other
                for other in others
            )
            return function(self.read(index), *operands)

        return AxisExpression(self.iterator, read)

    def read_padded(self, index: VectorIndex, padding: float) -> Vector:
        """Read a vector, with ``padding`` in the lanes beyond the end of the slice."""
        value = self.read(index)
        return value if index.mask is None else where(index.mask, value, padding)

    def sum(self) -> Vector:
        return sum_together(self)[0]

    def sum_uncompensated(self) -> Vector:
        """Return the faster, naive sum, even if the iterator is compensated."""
        return self._reduce(operator.add, 0.0)

    def max(self) -> Vector:
        """Return the maximum, ignoring NaN."""
        return self._reduce(maximum, float("-inf"))

    def store(self, matrix: Matrix) -> None:
        for index in self.iterator.iterate_indices():
            _store_vector(matrix, index, self.read(index))

    def store_on_read(self, matrix: Matrix) -> AxisExpression:
        """Return this expression, with each read also stored in ``matrix``."""

        def read(index: VectorIndex) -> Vector:
            value = self.read(index)
            _store_vector(matrix, index, value)
            return value

        return AxisExpression(self.iterator, read)

    def _reduce(self, combine: Callable[[Vector, Vector], Vector], identity: float) -> Vector:
        total = Variable(as_vector(identity))
        for index in self.iterator.iterate_indices():
            value = self.read_padded(index, identity)
            total.value = combine(total.value, value)
        return self.iterator.reduce_lanes(combine, total.value)


def sum_together(*expressions: AxisExpression) -> list[Vector]:
    """Sum each of ``expressions`` in one pass, in which their dependency chains overlap."""
    iterator = expressions[0].iterator
    states = [(Variable(as_vector(0)), Variable(as_vector(0))) for _ in expressions]
    for index in iterator.iterate_indices():
        for expression, (total, error) in zip(expressions, states, strict=True):
            value, previous = expression.read_padded(index, 0.0), total.value
            term = value + error.value if iterator.is_compensated else value
            total.value = previous + term
            if iterator.is_compensated:  # Kahan summation
                error.value = term - (total.value - previous)
    if iterator.is_compensated:
        return [
            iterator.reduce_lanes_compensated(total.value, error.value) for total, error in states
        ]
    return [iterator.reduce_lanes(operator.add, total.value) for total, _ in states]


def _store_vector(matrix: Matrix, index: VectorIndex, value: Vector) -> None:
    if index.mask is None:
        matrix[index.row, index.column] = value
    else:
        matrix.store_masked(index.row, index.column, index.mask, value)
