"""The training layout of large category tables: a step updates only the rows that its batch reads.

A row's optimiser state advances only in those steps, and its momentum is applied at once. Adam's
second moment then starts as a sum, so a rare row's steps shrink as those of AdaGrad do. Weight
decay and the moving average apply in every step: both are linear, so a row catches up exactly when
it is next read.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ranvier.engine.embedding import Embedding
from ranvier.engine.packed_table import (
    InputSegment,
    Lookups,
    concatenate_ranges,
    get_feature_layout,
    iterate_segments,
)
from ranvier.engine.updates import UpdateConfig, Updater, UpdateRule
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate, allocate_aligned_zeros, allocate_like, round_up
from ranvier.simd.target import CACHE_LINE_BYTES, get_host_target
from ranvier.simd.trace import (
    Index,
    Integer,
    Mask,
    Variable,
    as_integer,
    for_range,
    get_lane_count,
    if_then,
)
from ranvier.simd.vector import Vector, any_lane, as_vector, multiply_add, prefix_mask, where
from ranvier.typing import Array

MAX_PENDING_STEPS = 4096
"""All rows catch up after this many steps, since a step also costs a term per pending step."""
_MIN_ROWS, _MIN_ROWS_PER_SAMPLE = 1024, 4
"""Updating every row of a smaller table is about as fast."""
_PREFETCH_DISTANCE = 24
_STEP_COUNT, _SLOT_COUNT = range(2)
"""Indices into the counters: the steps since all rows caught up, and the slots in use."""
_VALUE_FACTOR, _AVERAGE_FACTOR, _VALUE_TO_AVERAGE = range(3)
"""The rows of ``factors``, whose column t is the linear map of the steps since timestamp t."""


def find_lazy_inputs(embedding: Embedding, config: UpdateConfig | None, batch_size: int) -> Array:
    """Return a mask of the inputs that have many rows, none of which depends on another.

    A penalty or a gradient norm involves every row, as does a step without an optimiser.
    """
    is_lazy: Array = embedding.counts > max(_MIN_ROWS, _MIN_ROWS_PER_SAMPLE * batch_size)
    is_lazy &= config is not None and not (config.l2 or config.alpha or config.clip_norm)
    if embedding.basis and is_lazy.any():
        _, left, right = embedding.basis.factors.T
        is_lazy &= ~np.logical_or.reduceat((left != 0) | (right != 0), embedding.starts)
    return is_lazy


class _Rows(NamedTuple):
    """In a kernel: the fields of the rows' records, and the state that they share."""

    values: Matrix
    averages: Matrix
    base: Matrix
    gains: Matrix
    timestamps: Matrix
    """The step count up to which the row is current."""
    slots: Matrix
    """The row of ``slot_gradients`` that holds its gradient, from 1; 0 if it has none."""
    slot_gradients: Matrix
    slot_rows: Matrix
    factors: Matrix
    counters: Matrix

    def iterate_columns(self) -> Iterator[tuple[Integer, Mask]]:
        for column in for_range(self.values.column_count, get_lane_count()):
            yield column, prefix_mask(self.values.column_count - column)

    def view_factors(self, row: Integer) -> Matrix:
        return self.factors.offset_by(0, self.timestamps.broadcast(0, row).to_integer())

    def load_value(self, row: Integer, column: Integer, mask: Mask) -> Vector:
        factor = self.view_factors(row).broadcast(_VALUE_FACTOR, 0)
        return self.values.load_masked(row, column, mask) * factor

    def load_average(self, row: Integer, column: Integer, mask: Mask) -> Vector:
        factors = self.view_factors(row)
        term = self.values.load_masked(row, column, mask) * factors.broadcast(_VALUE_TO_AVERAGE, 0)
        average = self.averages.load_masked(row, column, mask)
        return multiply_add(average, factors.broadcast(_AVERAGE_FACTOR, 0), term)

    def load_expanded(self, row: Integer, segment: InputSegment) -> Vector:
        index = row, segment.column, segment.mask
        gain = self.gains.broadcast(0, row)
        return multiply_add(self.load_value(*index), gain, self.base.load_masked(*index))

    def set_step_count(self, step_count: Index) -> None:
        self.counters.store_integer(0, _STEP_COUNT, as_integer(step_count))
        for row, value in (_VALUE_FACTOR, 1), (_AVERAGE_FACTOR, 1), (_VALUE_TO_AVERAGE, 0):
            self.factors.store_first_lane(row, step_count, as_vector(value))

    def catch_up(self) -> None:
        for row in for_range(self.values.row_count):
            for column, mask in self.iterate_columns():
                index = row, column, mask
                value, average = self.load_value(*index), self.load_average(*index)
                self.averages.store_masked(*index, average)
                self.values.store_masked(*index, value)
            self.timestamps.store_first_lane(0, row, as_vector(0))
        self.set_step_count(0)


class LazyTable:
    """The rows of the inputs at ``input_indices``, with their optimiser state.

    Each row is one record, so that reading or updating it touches few cache lines.
    """

    def __init__(self, embedding: Embedding, input_indices: Array, config: UpdateConfig) -> None:
        basis, dtype = embedding.get_basis(), embedding.table.dtype
        counts, width = embedding.counts[input_indices], int(embedding.widths[input_indices].max())
        rows = np.repeat(embedding.starts[input_indices], counts) + concatenate_ranges(counts)
        self._source_indices = rows, slice(width)
        feature_layout = get_feature_layout(embedding)[input_indices]
        self._layout = np.column_stack([feature_layout, np.cumsum(counts) - counts])

        record_type = _create_record_type(dtype, width, 3 + len(config.optimizer.state))
        self._records = records = allocate_aligned_zeros((len(rows),), record_type)
        base, self.values, averages, *self.state = records["vectors"][..., :width].swapaxes(0, 1)
        self.result = averages if config.average else self.values
        gains = np.zeros(len(embedding.table), dtype)
        gains[basis.parent_indices[:, 0]] = basis.factors[:, 0]
        records["gain"], base[...] = gains[rows], basis.base[self._source_indices]

        # Few slots are ever used, so most of their memory is never mapped.
        self._slot_gradients = allocate_like(np.empty((len(rows) + 1, width), dtype))
        self._factors = allocate(3, MAX_PENDING_STEPS + 1, dtype)
        self._counters = np.zeros(2, np.int64)
        self._arguments = (
            *(self.values, averages, base, records["gain"]),
            *(records["timestamp"], records["slot"]),
            *(self._slot_gradients, np.zeros(len(rows) + 1, np.int64)),
            *(self._factors, self._counters),
        )

    def load(self, table: Array) -> None:
        """Set the values and the average to those of ``table``, and reset all state."""
        self.values[...] = self.result[...] = table[self._source_indices]
        for array in *self.state, self._records["timestamp"], self._records["slot"]:
            array[...] = 0
        self._slot_gradients[: self._counters[_SLOT_COUNT] + 1] = 0
        self._counters[:], self._factors[:, 0] = 0, (1, 1, 0)

    def pack(self, field: Array, table: Array) -> None:
        self._catch_up()
        field[...] = table[self._source_indices]

    def unpack(self, table: Array, field: Array) -> None:
        self._catch_up()
        table[self._source_indices] = field

    def _catch_up(self) -> None:
        if self._counters[_STEP_COUNT]:
            _catch_up_rows(*self._arguments).run()

    def emit_lookup(self, out: Array, lookups: Lookups[Array]) -> Call:
        """Write the inputs' features, and no others."""
        return _look_up_lazy(out, self._layout, *self._arguments, *lookups)

    def emit_accumulation(
        self, scale_gradient: Array, features: Array, lookups: Lookups[Array]
    ) -> Call:
        """Add the gradient of the ``features`` to those of the rows and of the scales."""
        return _accumulate_lazy(scale_gradient, features, self._layout, *self._arguments, *lookups)

    def emit_update(self, updater: Updater) -> Call:
        optimizer, coefficients = updater.config.optimizer, updater.coefficients
        rule = coefficients, len(coefficients), optimizer.change, optimizer.saturate_momentum
        # The first array sets the working precision.
        return _update_lazy(
            self._factors, *rule, updater.nonfinite_flag, *self._arguments, *self.state
        )


def _create_record_type(dtype: np.dtype[Any], width: int, vector_count: int) -> np.dtype[Any]:
    """Return a record of whole cache lines, of which a lookup of a short row reads only the first.

    Whole SIMD vectors can be stored to its ``vectors`` in ascending order: a store that is longer
    than ``width`` reaches only later ones, or padding.
    """
    lane_count = get_host_target().get_lane_count(dtype)
    shape = vector_count, width if width < lane_count else round_up(width, lane_count)
    fields = [("slot", np.int64), ("timestamp", dtype), ("gain", dtype), ("vectors", dtype, shape)]
    size = np.dtype(fields).itemsize
    padded_size = round_up(size + max(lane_count - width, 0) * dtype.itemsize, CACHE_LINE_BYTES)
    return np.dtype([*fields, ("padding", np.uint8, (padded_size - size,))])


def _split_arguments(arguments: tuple[Matrix, ...]) -> tuple[_Rows, tuple[Matrix, ...]]:
    return _Rows(*arguments[: len(_Rows._fields)]), arguments[len(_Rows._fields) :]


def _iterate_samples(
    rows: _Rows, segment: InputSegment
) -> Iterator[tuple[Integer, Integer, Vector]]:
    """Loop over each sample's index, lower row in ``rows`` and fraction, and prefetch."""
    first_row, last_sample = (
        segment.layout.load_integer(0, 3),
        segment.lookups.fractions.row_count - 1,
    )
    for sample, lower_row, fraction in segment.iterate_samples():
        ahead = segment.load_lower_row((sample + _PREFETCH_DISTANCE).minimum(last_sample))
        rows.slots.prefetch(0, first_row + ahead)
        yield sample, first_row + lower_row, fraction


def _iterate_weighted_rows(
    lower_row: Integer, fraction: Vector
) -> Iterator[tuple[Integer, Vector]]:
    """Yield the two interpolated rows and their weights, except a row whose weight is zero."""
    for side, weight in enumerate((1 - fraction, fraction)):
        with if_then(any_lane(weight > 0)):
            yield lower_row + side, weight


@Kernel
def _look_up_lazy(out: Matrix, layout: Matrix, *arguments: Matrix) -> None:
    rows, lookups = _split_arguments(arguments)
    for segment in iterate_segments(layout, lookups):
        for sample, lower_row, fraction in _iterate_samples(rows, segment):
            total = Variable(as_vector(0))
            for row, weight in _iterate_weighted_rows(lower_row, fraction):
                total.value = multiply_add(weight, rows.load_expanded(row, segment), total.value)
            out.store_masked(sample, segment.feature, segment.mask, total.value * segment.scale)


@Kernel
def _accumulate_lazy(
    scale_gradient: Matrix, features: Matrix, layout: Matrix, *arguments: Matrix
) -> None:
    rows, lookups = _split_arguments(arguments)
    slot_count = Variable(rows.counters.load_integer(0, _SLOT_COUNT))
    for segment in iterate_segments(layout, lookups):
        total = Variable(as_vector(0))
        for sample, lower_row, fraction in _iterate_samples(rows, segment):
            masked = where(segment.mask, features[sample, segment.feature], 0.0)
            for row, weight in _iterate_weighted_rows(lower_row, fraction):
                # A branch on whether the row has a slot would often be mispredicted.
                slot = rows.slots.load_integer(0, row)
                is_new = (slot - 1).logical_shift_right(63)
                slot_count.value += is_new
                slot += is_new * slot_count.value
                rows.slots.store_integer(0, row, slot)
                rows.slot_rows.store_integer(0, slot, row)
                term = masked * weight
                total.value = multiply_add(term, rows.load_expanded(row, segment), total.value)
                rows.slot_gradients[slot, segment.column] += term * segment.scale
        segment.add_scale_gradient(scale_gradient, total.value)
    rows.counters.store_integer(0, _SLOT_COUNT, slot_count.value)


@Kernel
def _update_lazy(
    factors: Matrix,
    coefficients: Matrix,
    coefficient_count: int,
    compute_update: Callable[..., tuple[Vector, ...]],
    saturate_momentum: Callable[..., tuple[Vector, ...]],
    nonfinite_flag: Matrix,
    *arguments: Matrix,
) -> None:
    def compute_total_update(gradient: Vector, *others: Vector) -> tuple[Vector, ...]:
        return compute_update(gradient, *saturate_momentum(gradient, *others))

    rows, state = _split_arguments(arguments)
    rule = UpdateRule(coefficients, coefficient_count, compute_total_update, applies_decay=True)
    step_count, slot_count = (rows.counters.load_integer(0, i) for i in (_STEP_COUNT, _SLOT_COUNT))
    for slot in for_range(slot_count + 1, start=1):
        ahead = rows.slot_rows.load_integer(0, (slot + _PREFETCH_DISTANCE).minimum(slot_count))
        for matrix in rows.values, rows.averages, *state:
            matrix.prefetch(ahead, 0, for_write=True)
        row = rows.slot_rows.load_integer(0, slot)
        for column, mask in rows.iterate_columns():
            index = row, column, mask
            gradient = rows.slot_gradients[slot, column] * rows.gains.broadcast(0, row)
            old_state = [matrix.load_masked(*index) for matrix in state]
            value, new_state = rule.apply(rows.load_value(*index), gradient, old_state)
            average = rule.update_average(rows.load_average(*index), value)
            # Masked stores would be slower; the record's layout makes them unnecessary.
            matrices = rows.values, rows.averages, *state
            for matrix, vector in zip(matrices, (value, average, *new_state), strict=True):
                matrix[row, column] = vector
            rows.slot_gradients[slot, column] = as_vector(0)
        rows.timestamps.store_first_lane(0, row, Vector.from_integer(step_count + 1))
        rows.slots.store_integer(0, row, as_integer(0))
    rows.counters.store_integer(0, _SLOT_COUNT, as_integer(0))
    rule.report_nonfinite(nonfinite_flag)

    for timestamp in for_range(step_count + 1, get_lane_count()):
        view = factors.offset_by(0, timestamp)
        decayed = multiply_add(-rule.decay, view[_VALUE_FACTOR, 0], view[_VALUE_FACTOR, 0])
        view[_VALUE_FACTOR, 0] = decayed
        view[_AVERAGE_FACTOR, 0] = rule.update_average(view[_AVERAGE_FACTOR, 0], as_vector(0))
        view[_VALUE_TO_AVERAGE, 0] = rule.update_average(view[_VALUE_TO_AVERAGE, 0], decayed)
    rows.set_step_count(step_count + 1)
    with if_then(step_count + 1 == MAX_PENDING_STEPS):
        rows.catch_up()


@Kernel
def _catch_up_rows(*arguments: Matrix) -> None:
    _Rows(*arguments).catch_up()
