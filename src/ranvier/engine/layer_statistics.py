"""Per-layer statistics, computed from the activations and gradients of training steps.

The kernels only read, so the trained weights are unchanged. They are part of every step, and check
the counters so that they record only the first steps of each epoch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ranvier.activations import Activation, Elementwise, elementwise, linear
from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer
from ranvier.engine.kernels import transpose
from ranvier.engine.layers import Layer
from ranvier.engine.linear import LinearOp
from ranvier.engine.loop import EPOCH, ROW
from ranvier.engine.ops import Calls, Op, OpOutput, has_sparse_output
from ranvier.engine.updates import ParameterBuffer
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate, allocate_like
from ranvier.simd.reductions import RowIterator
from ranvier.simd.trace import Mask, Variable, as_integer, for_range, if_then
from ranvier.simd.vector import (
    Vector,
    any_lane,
    as_vector,
    horizontal_reduce,
    maximum,
    multiply_add,
    where,
)
from ranvier.typing import Array

LOGGED_EPOCHS = 256
"""Capacity of the logs, which are ring buffers that `StatisticsRecorder.collect` must drain."""
_SATURATION_THRESHOLD, _DEAD_THRESHOLD = 0.05, 0.001
"""Thresholds on the derivative, as fractions of min(1, the activation's largest derivative)."""
_RECORDED_FRACTION, _MAX_RECORDED_ROWS = 1 / 32, 1024
"""Limits on the rows recorded per epoch. The first batch is always recorded."""
_TOTAL_COUNT = 5
"""Output count, sum, sum of squares, zero count and saturated count."""


class LayerStatistics(NamedTuple):
    """One layer's statistics, before dropout. For softmax they describe the logits."""

    gradient_size: float
    """The root mean square of the loss gradient with respect to the weights."""
    update_ratio: float
    """The norm of one update divided by the norm of the weights."""
    mean: float
    spread: float
    """The standard deviation of the outputs, over units and rows together."""
    sparsity: float
    """The fraction of outputs that are exactly zero."""
    saturated: float
    """The fraction of outputs where the activation saturates, excluding ReLU's negative side."""
    dead_units: int
    """The number of units that passed no gradient for any row."""
    units: int


class _StatisticsAccumulator:
    """Per thread slice and epoch: totals of a layer's outputs, and a flag per active unit."""

    def __init__(
        self, activation: Activation, unit_count: int, slice_count: int, epoch_count: int
    ) -> None:
        effective = activation if isinstance(activation, Elementwise) else linear
        self.formula, max_derivative = effective.formula, min(effective.facts.max_derivative, 1.0)
        self.parameters = [np.array([value]) for value in effective.parameters.values()]
        self.can_saturate = effective.facts.saturates not in ("nowhere", "below")
        saturation_min_input = 0 if has_sparse_output(effective, dropout=0) else -np.inf
        fractions = np.array([_SATURATION_THRESHOLD, _DEAD_THRESHOLD])
        self.thresholds = np.append(fractions * max_derivative, saturation_min_input)
        self.totals = np.zeros((slice_count, epoch_count, _TOTAL_COUNT))
        self.is_active = np.zeros((slice_count, epoch_count, unit_count), np.float32)

    def emit_accumulate(
        self, preactivations: Array, slice_index: int, counters: Array, row_limit: Array
    ) -> Call:
        logs = self.totals[slice_index], self.is_active[slice_index]
        constants = self.thresholds, self.can_saturate, self.formula, *self.parameters
        return _accumulate_statistics(preactivations, *logs, counters, row_limit, *constants)

    def drain(self, log_indices: Array) -> list[Array]:
        """Return and clear the `LayerStatistics` fields from ``mean`` on, at ``log_indices``."""
        count, *totals = self.totals[:, log_indices].sum(axis=0).T
        active_count = self.is_active[:, log_indices].any(axis=0).sum(axis=1)
        unit_count = self.is_active.shape[2]
        self.totals[:, log_indices] = self.is_active[:, log_indices] = 0
        mean, square, sparsity, saturated = totals / count
        std = np.sqrt(np.maximum(square - mean**2, 0))
        dead_count = (unit_count - active_count) * (count > 0)
        return [mean, std, sparsity, saturated, dead_count, np.full(len(log_indices), unit_count)]


def measure_layer(
    preactivations: Array, activation: Activation, gradient: Array
) -> LayerStatistics:
    """Compute statistics from ``preactivations`` (samples, units) and the weights' ``gradient``."""
    transposed = allocate(preactivations.shape[1], len(preactivations), preactivations.dtype)
    transposed[...] = preactivations.T
    accumulator = _StatisticsAccumulator(activation, len(transposed), slice_count=1, epoch_count=1)
    accumulator.emit_accumulate(transposed, 0, np.zeros(3, np.int64), np.ones(1, np.int64)).run()
    with np.errstate(all="ignore"):
        gradient_rms = float(np.sqrt(np.square(gradient, dtype=np.float64).mean()))
        fields = [field.item() for field in accumulator.drain(np.zeros(1, np.intp))]
    return LayerStatistics(gradient_rms, np.nan, *fields)


class _StatisticsOp(Op):
    """Reads a layer's pre-activations, to which a fused ReLU may already have been applied."""

    def __init__(
        self,
        partition: BatchPartition,
        source: OpOutput,
        accumulator: _StatisticsAccumulator,
        weights: ParameterBuffer,
        counters: Array,
        row_limit: int,
    ):
        self.output, self.accumulator, self.weights = source, accumulator, weights
        values = source.values
        self.preactivations = (
            Buffer(partition, values.feature_count) if values.transposed else values
        )
        self.counters, self.row_limit = counters, np.array([row_limit], np.int64)
        self.previous_weights = allocate_like(weights.values)
        self.pending_index = np.full(1, -1, np.int64)
        self.squared_norms = np.full((LOGGED_EPOCHS, 3), np.nan)

    def prepare(self) -> list[Call]:
        return [self._emit_norm_logging(self.counters)]

    def forward(self, batch_slice: BatchSlice) -> Calls:
        if not batch_slice.micro_batch.is_first:
            return []
        inputs, source = self.preactivations[batch_slice], self.output.values
        condition = self.counters, self.row_limit
        accumulate = self.accumulator.emit_accumulate(inputs, batch_slice.slice_index, *condition)
        if not source.transposed:
            return [accumulate]
        return [_transpose_if_recording(inputs, source[batch_slice], *condition), accumulate]

    def drain(self, log_indices: Array) -> list[LayerStatistics]:
        # The last step may have been an epoch's first, whose norms are still pending.
        self._emit_norm_logging(np.ones_like(self.counters)).run()
        with np.errstate(all="ignore"):
            gradient_norm, update_norm, weight_norm = np.sqrt(self.squared_norms[log_indices].T)
            gradient_rms = gradient_norm / np.sqrt(self.previous_weights.size)
            gradient_rms *= np.nan if self.weights.must_clear else 1  # The update has zeroed it.
            fields = [gradient_rms, update_norm / weight_norm, *self.accumulator.drain(log_indices)]
        self.squared_norms[log_indices] = np.nan
        rows = zip(*(field.tolist() for field in fields), strict=True)
        return list(map(LayerStatistics._make, rows))

    def _emit_norm_logging(self, counters: Array) -> Call:
        matrices = self.weights.values, self.weights.gradient, self.previous_weights
        return _log_norms(*matrices, self.squared_norms, self.pending_index, counters)


class StatisticsRecorder:
    """Instruments a `Trainer` to record every layer's statistics in every epoch."""

    def __init__(self, layers: Sequence[Layer], row_count: int) -> None:
        self._layers = layers
        self._row_limit = max(1, min(int(row_count * _RECORDED_FRACTION), _MAX_RECORDED_ROWS))
        self._statistics_ops: list[_StatisticsOp] = []

    def __call__(self, ops: Sequence[Op], partition: BatchPartition, counters: Array) -> list[Op]:
        """Return ``ops`` with a statistics op inserted before each layer's activation."""
        instrumented = list(ops)
        linear_ops = [op for op in ops if isinstance(op, LinearOp)]
        for layer, op in zip(self._layers, linear_ops, strict=True):
            index = instrumented.index(op) + 1 + (layer.normalization is not None)
            unit_count, slice_count = len(layer.biases), len(partition.thread_slices)
            accumulator = _StatisticsAccumulator(
                layer.activation, unit_count, slice_count, LOGGED_EPOCHS
            )
            source, weights = instrumented[index - 1].output, op.parameter_buffers[0]
            statistics_op = _StatisticsOp(
                partition, source, accumulator, weights, counters, self._row_limit
            )
            self._statistics_ops.append(statistics_op)
            instrumented.insert(index, statistics_op)
        return instrumented

    def collect(self, first_epoch: int, end_epoch: int) -> list[tuple[LayerStatistics, ...]]:
        """Drain the finished epochs ``range(first_epoch, end_epoch)``, as ``[epoch][layer]``."""
        log_indices = np.arange(first_epoch, end_epoch) % LOGGED_EPOCHS
        return list(zip(*(op.drain(log_indices) for op in self._statistics_ops), strict=True))


def _is_recording(counters: Matrix, row_limit: Matrix) -> Mask:
    return counters.load_integer(0, ROW) < row_limit.load_integer(0, 0)


@Kernel
def _transpose_if_recording(
    out: Matrix, inputs: Matrix, counters: Matrix, row_limit: Matrix
) -> None:
    with if_then(_is_recording(counters, row_limit)):
        transpose.function(out, inputs)


@Kernel
def _accumulate_statistics(
    inputs: Matrix,
    totals: Matrix,
    is_active: Matrix,
    counters: Matrix,
    row_limit: Matrix,
    thresholds: Matrix,
    can_saturate: bool,
    formula: elementwise.Formula,
    *parameters: Matrix,
) -> None:
    """Add the samples to the epoch's log if their batch starts before row ``row_limit``."""
    with if_then(_is_recording(counters, row_limit)):
        epoch = counters.load_integer(0, EPOCH) % LOGGED_EPOCHS
        parameter_values = [parameter.broadcast(0, 0) for parameter in parameters]
        saturation_threshold, dead_threshold, min_input = (
            thresholds.broadcast(0, field) for field in range(3)
        )
        # Sum across units in float64: a small variance is a difference of large totals.
        total, square = (Variable(as_vector(0).astype(np.float64)) for _ in range(2))
        zeros, saturated = Variable(as_vector(0)), Variable(as_vector(0))
        for unit in for_range(inputs.row_count):
            unit_sum, unit_square_sum, max_derivative = (Variable(as_vector(0)) for _ in range(3))
            for _, column, mask in RowIterator(inputs.column_count, unit).iterate_indices():
                input_value = inputs[unit, column]
                value, derivative = map(as_vector, formula(input_value, *parameter_values))
                derivative, one = abs(derivative), as_vector(1)
                if mask is not None:
                    value, derivative, one = (where(mask, x, 0.0) for x in (value, derivative, one))
                unit_sum.value += value
                unit_square_sum.value = multiply_add(value, value, unit_square_sum.value)
                zeros.value += where(value == 0, one, 0.0)
                if can_saturate:
                    is_saturated = (derivative < saturation_threshold) & (input_value > min_input)
                    saturated.value += where(is_saturated, one, 0.0)
                max_derivative.value = maximum(max_derivative.value, derivative)
            total.value += unit_sum.value.astype(np.float64)
            square.value += unit_square_sum.value.astype(np.float64)
            was_active = is_active.broadcast(epoch, unit)
            is_active.store_first_lane(
                epoch, unit, where(any_lane(max_derivative.value > dead_threshold), 1.0, was_active)
            )
        count = Vector.from_integer(inputs.row_count * inputs.column_count)
        reduced = (
            horizontal_reduce(Vector.__add__, x.value) for x in (total, square, zeros, saturated)
        )
        for field, increment in enumerate([count, *reduced]):
            previous = totals.broadcast(epoch, field).astype(np.float64)
            totals.store_first_lane(epoch, field, previous + increment.astype(np.float64))


@Kernel
def _log_norms(
    values: Matrix,
    gradient: Matrix,
    previous: Matrix,
    log: Matrix,
    pending_index: Matrix,
    counters: Matrix,
) -> None:
    """Copy the weights before an epoch's first step; log three squared norms after it.

    They are those of the gradient, the update and the previous weights. ``pending_index`` holds the
    row of ``log`` to write, or -1.
    """
    epoch = pending_index.load_integer(0, 0)
    with if_then(epoch >= 0):
        squared_norms = [Variable(as_vector(0).astype(np.float64)) for _ in range(3)]
        for index in values.iterate_vector_indices():
            terms = gradient[index], values[index] - previous[index], previous[index]
            for square, term in zip(squared_norms, terms, strict=True):
                term64 = term.astype(np.float64)
                square.value = multiply_add(term64, term64, square.value)
        for field, square in enumerate(squared_norms):
            log.store_first_lane(epoch, field, horizontal_reduce(Vector.__add__, square.value))
        pending_index.store_integer(0, 0, as_integer(-1))
    with if_then(counters.load_integer(0, ROW) == 0):
        for index in values.iterate_vector_indices():
            previous[index] = values[index]
        pending_index.store_integer(0, 0, counters.load_integer(0, EPOCH) % LOGGED_EPOCHS)
