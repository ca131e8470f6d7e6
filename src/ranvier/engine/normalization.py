"""Batch and layer normalisation, with PyTorch's equations.

Both overwrite the pre-activations (``x`` in the kernels) with their normalised values, which the
backward pass needs, and write the scaled and shifted result to a separate buffer.
"""

import numpy as np

from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer, MicroBatch
from ranvier.engine.layers import EPSILON, Normalization
from ranvier.engine.linear import TrainableOp
from ranvier.engine.ops import BARRIER, Calls, Op, OpOutput
from ranvier.engine.updates import AVERAGING, ParameterBuffer, Updater, WorkingBuffer
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate
from ranvier.simd.reductions import (
    AxisExpression,
    AxisIterator,
    VectorIndex,
    iterate_columns,
    iterate_rows,
)
from ranvier.simd.trace import Index, Variable, for_range, get_lane_count
from ranvier.simd.vector import (
    Vector,
    as_vector,
    is_nan,
    maximum,
    multiply_add,
    prefix_mask,
    sqrt,
    where,
)
from ranvier.typing import Array


class LayerNorm(Op):
    """Standardises each sample over its units."""

    def __init__(
        self, partition: BatchPartition, source: OpOutput, scale: Array, shift: Array
    ) -> None:
        self.preactivations, self.scale, self.shift = source.values, scale, shift
        self.inverse_std = Buffer(partition, 1)
        self.output = OpOutput(Buffer(partition, self.preactivations.feature_count))

    def forward(self, batch_slice: BatchSlice) -> Calls:
        buffers = (
            buffer[batch_slice]
            for buffer in (self.output.values, self.preactivations, self.inverse_std)
        )
        return [_normalize_samples(*buffers, self.scale, self.shift)]


class BatchNormInference(Op):
    """Batch normalisation for inference: in place, from the running statistics."""

    def __init__(self, source: OpOutput, norm: Normalization) -> None:
        self.output, self.norm = OpOutput(source.values), norm

    def forward(self, batch_slice: BatchSlice) -> Calls:
        values = self.output.values
        return [_normalize_inference(values[batch_slice], *self.norm[1:], values.transposed)]


class _TrainableNorm(TrainableOp):
    def __init__(self, partition: BatchPartition, source: OpOutput, norm: Normalization) -> None:
        self.partition, self.preactivations = partition, source.values
        self.parameter_buffers = [
            ParameterBuffer(array, len(partition.thread_slices))
            for array in (norm.scale, norm.shift)
        ]
        self.scale, self.shift = (buffer.values for buffer in self.parameter_buffers)

    def backward(self, batch_slice: BatchSlice) -> Calls:
        """Sum this thread slice's partial gradients of scale and shift."""
        partials = (
            buffer.partial_gradients[batch_slice.slice_index] for buffer in self.parameter_buffers
        )
        buffers = self.output.values[batch_slice], self.preactivations[batch_slice]
        return [_sum_affine_gradients(*partials, *buffers, not batch_slice.micro_batch.is_first)]

    def get_reduction_slices(self, micro_batch: MicroBatch) -> list[BatchSlice]:
        return self.partition.get_thread_slices(micro_batch)


class TrainableLayerNorm(LayerNorm, _TrainableNorm):
    def __init__(self, partition: BatchPartition, source: OpOutput, norm: Normalization) -> None:
        _TrainableNorm.__init__(self, partition, source, norm)
        LayerNorm.__init__(self, partition, source, self.scale, self.shift)
        self.output.gradient = self.output.values

    def backward(self, batch_slice: BatchSlice) -> Calls:
        buffers = (
            buffer[batch_slice]
            for buffer in (self.preactivations, self.output.values, self.inverse_std)
        )
        return [*super().backward(batch_slice), _backpropagate_samples(*buffers, self.scale)]


class TrainableBatchNorm(_TrainableNorm):
    """Standardises each unit over the batch, which must be a single micro-batch.

    Thread slices exchange only their moments, and each combines them in the same order.
    """

    def __init__(self, partition: BatchPartition, source: OpOutput, norm: Normalization) -> None:
        super().__init__(partition, source, norm)
        self.running_statistics = WorkingBuffer(norm.mean), WorkingBuffer(norm.variance)
        self.momentum: Array = np.array([0.1])
        """The weight of each batch in the running statistics."""
        shape = len(partition.thread_slices), self.preactivations.feature_count, partition.dtype
        self.slice_means, self.slice_squares, self.mean, self.inverse_std = (
            allocate(*shape) for _ in range(4)
        )
        result = Buffer(partition, self.preactivations.feature_count)
        self.output = OpOutput(result, result)

    def bind_updater(self, updater: Updater | None) -> None:
        """Set the momentum so that the running statistics match the final weights."""
        if updater is None:
            self.momentum = np.ones(1)  # Full batch: its statistics are exact.
        elif updater.config.average:
            self.momentum = updater.coefficients[AVERAGING:]

    def forward(self, batch_slice: BatchSlice) -> Calls:
        index, preactivations = batch_slice.slice_index, self.preactivations[batch_slice]
        moments = self.mean[index], self.inverse_std[index]
        running = (buffer.values if index == 0 else None for buffer in self.running_statistics)
        return [
            _compute_slice_moments(
                self.slice_means[index], self.slice_squares[index], preactivations
            ),
            BARRIER,
            _combine_moments(
                *moments,
                self.slice_means,
                self.slice_squares,
                self._get_slice_sizes(batch_slice),
                self.momentum,
                *running,
            ),
            _normalize_units(
                self.output.values[batch_slice], preactivations, *moments, self.scale, self.shift
            ),
        ]

    def backward(self, batch_slice: BatchSlice) -> Calls:
        buffers = self.preactivations[batch_slice], self.output.values[batch_slice]
        factors = self.inverse_std[batch_slice.slice_index], self.scale
        partials = (buffer.stacked_gradients for buffer in self.parameter_buffers)
        input_gradient_call = _backpropagate_units(
            *buffers, *factors, *partials, self._get_slice_sizes(batch_slice)
        )
        return [*super().backward(batch_slice), BARRIER, input_gradient_call]

    def _get_slice_sizes(self, batch_slice: BatchSlice) -> Array:
        slices = self.partition.get_thread_slices(batch_slice.micro_batch)
        return np.array([thread_slice.size for thread_slice in slices], np.float64)


def _project_gradient[Lanes: (AxisExpression, Vector)](
    gradient: Lanes, normalized: Lanes, mean: Vector, projection: Vector
) -> Lanes:
    """Subtract the gradient's mean and its projection onto the normalised values."""
    result: Lanes = gradient - mean - normalized * projection
    return result


def _sum_and_dot(first: AxisExpression, second: AxisExpression) -> tuple[Vector, Vector]:
    """Return ``sum(first)`` and ``sum(first * second)``, in one pass."""
    products = Variable(as_vector(0))

    def read(index: VectorIndex) -> Vector:
        value = first.read(index)
        product = multiply_add(value, second.read(index), products.value)
        products.value = (
            product if index.mask is None else where(index.mask, product, products.value)
        )
        return value

    total = AxisExpression(first.iterator, read).sum()
    return total, first.iterator.reduce_lanes(Vector.__add__, products.value)


def _compute_moments(
    values: AxisExpression, pivot: Vector, inverse_count: Vector
) -> tuple[Vector, Vector]:
    """Return the mean and the sum of squared deviations of ``values``.

    ``pivot`` is one of the values; subtracting it first avoids cancellation.
    """
    total, squares = _sum_and_dot(values - pivot, values - pivot)
    return pivot + total * inverse_count, maximum(squares - total * total * inverse_count, 0.0)


def _broadcast_per_unit(iterator: AxisIterator, row: Matrix) -> AxisExpression:
    return AxisExpression(iterator, lambda index: row.broadcast(0, index.row))


def _sum_column(matrix: Matrix, column: Index, row_count: Index) -> Vector:
    total = Variable(as_vector(0))
    for row in for_range(row_count):
        total.value += matrix.broadcast(row, column)
    return total.value


@Kernel
def _normalize_inference(
    x: Matrix, scale: Matrix, shift: Matrix, mean: Matrix, variance: Matrix, transposed: bool
) -> None:
    parameters = scale, shift, mean, variance
    for unit in for_range(scale.column_count, get_lane_count() if transposed else 1):
        mask = prefix_mask(scale.column_count - unit)
        unit_scale, unit_shift, unit_mean, unit_variance = (
            row.load_masked(0, unit, mask) if transposed else row.broadcast(0, unit)
            for row in parameters
        )
        factor = unit_scale / sqrt(unit_variance + EPSILON)
        for sample in (
            for_range(x.row_count) if transposed else for_range(x.column_count, get_lane_count())
        ):
            index = (sample, unit) if transposed else (unit, sample)
            x[index] = multiply_add(x[index] - unit_mean, factor, unit_shift)


@Kernel
def _sum_affine_gradients(
    scale: Matrix, shift: Matrix, gradient: Matrix, normalized: Matrix, accumulate: bool
) -> None:
    for unit in iterate_rows(gradient):
        totals = _sum_and_dot(unit(gradient), unit(normalized))
        for out, total in zip((shift, scale), totals, strict=True):
            out.store_first_lane(
                0, unit.row, total + out.broadcast(0, unit.row) if accumulate else total
            )


@Kernel
def _normalize_samples(
    out: Matrix, x: Matrix, inverse_std: Matrix, scale: Matrix, shift: Matrix
) -> None:
    inverse_count = 1 / Vector.from_integer(x.row_count)
    for samples in iterate_columns(x):
        mean, squares = _compute_moments(samples(x), x[0, samples.column], inverse_count)
        sample_inverse_std = 1 / sqrt(squares * inverse_count + EPSILON)
        inverse_std[0, samples.column] = sample_inverse_std
        normalized = ((samples(x) - mean) * sample_inverse_std).store_on_read(x)
        normalized.map(
            multiply_add, _broadcast_per_unit(samples, scale), _broadcast_per_unit(samples, shift)
        ).store(out)


@Kernel
def _backpropagate_samples(x: Matrix, gradient: Matrix, inverse_std: Matrix, scale: Matrix) -> None:
    inverse_count = 1 / Vector.from_integer(x.row_count)
    for samples in iterate_columns(x):
        scaled, normalized = samples(gradient) * _broadcast_per_unit(samples, scale), samples(x)
        mean, projection = (total * inverse_count for total in _sum_and_dot(scaled, normalized))
        sample_inverse_std = inverse_std[0, samples.column]
        (_project_gradient(scaled, normalized, mean, projection) * sample_inverse_std).store(x)


@Kernel
def _compute_slice_moments(means: Matrix, squares: Matrix, x: Matrix) -> None:
    inverse_count = 1 / Vector.from_integer(x.column_count)
    for unit in iterate_rows(x):
        moments = _compute_moments(unit(x), x.broadcast(unit.row, 0), inverse_count)
        for out, moment in zip((means, squares), moments, strict=True):
            out.store_first_lane(0, unit.row, moment)


@Kernel
def _combine_moments(
    mean: Matrix,
    inverse_std: Matrix,
    means: Matrix,
    squares: Matrix,
    sizes: Matrix,
    momentum: Matrix,
    running_mean: Matrix | None,
    running_variance: Matrix | None,
) -> None:
    count = _sum_column(sizes.T, 0, sizes.column_count)
    for unit in for_range(mean.column_count, get_lane_count()):
        total, square = Variable(as_vector(0)), Variable(as_vector(0))
        for index in for_range(sizes.column_count):
            total.value += means[index, unit] * sizes.broadcast(0, index)
        mean[0, unit] = batch_mean = total.value / count
        for index in for_range(sizes.column_count):
            offset = means[index, unit] - batch_mean
            square.value += squares[index, unit] + offset * offset * sizes.broadcast(0, index)
        inverse_std[0, unit] = 1 / sqrt(square.value / count + EPSILON)
        if running_mean and running_variance:
            variance = square.value / (count - 1)
            for running, new in ((running_mean, batch_mean), (running_variance, variance)):
                delta = (new - running[0, unit]) * momentum.broadcast(0, 0)
                # A non-finite batch must not corrupt the statistics of the retained weights.
                running[0, unit] += where(is_nan(delta * 0), 0.0, delta)


@Kernel
def _normalize_units(
    out: Matrix, x: Matrix, mean: Matrix, inverse_std: Matrix, scale: Matrix, shift: Matrix
) -> None:
    for unit in for_range(x.row_count):
        unit_mean, unit_inverse_std, *affine = (
            matrix.broadcast(0, unit) for matrix in (mean, inverse_std, scale, shift)
        )
        for column in for_range(x.column_count, get_lane_count()):
            x[unit, column] = normalized = (x[unit, column] - unit_mean) * unit_inverse_std
            out[unit, column] = multiply_add(normalized, *affine)


@Kernel
def _backpropagate_units(
    x: Matrix,
    gradient: Matrix,
    inverse_std: Matrix,
    scale: Matrix,
    scale_partials: Matrix,
    shift_partials: Matrix,
    sizes: Matrix,
) -> None:
    inverse_count = 1 / _sum_column(sizes.T, 0, sizes.column_count)
    for unit in for_range(x.row_count):
        mean, projection = (
            _sum_column(matrix, unit, sizes.column_count) * inverse_count
            for matrix in (shift_partials, scale_partials)
        )
        factor = inverse_std.broadcast(0, unit) * scale.broadcast(0, unit)
        for column in for_range(x.column_count, get_lane_count()):
            index = unit, column
            x[index] = _project_gradient(gradient[index], x[index], mean, projection) * factor
