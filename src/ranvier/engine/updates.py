"""Working copies of the parameters, and the optimiser step that updates them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ranvier.optimizers import Optimizer, compute_bias_correction
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate, allocate_like, copy_matrix, flatten_padded
from ranvier.simd.trace import Integer, Variable, for_range, get_lane_count, if_else, if_then
from ranvier.simd.vector import (
    Vector,
    any_lane,
    as_vector,
    clamp,
    horizontal_reduce,
    is_nan,
    minimum,
    multiply_add,
    sqrt,
    where,
)
from ranvier.typing import Array

Region = tuple[slice, slice]
ALL = slice(None)

PENALTY, _DECAY, AVERAGING, _OPTIMIZER = range(4)
"""Indices into a step's coefficients; the optimiser's start at ``_OPTIMIZER``."""
_PREFETCH_BYTES, _MAX_CACHED_BYTES = 1024, 64 << 10
"""An update prefetches this far ahead if it is larger, or reads other cores' partial gradients."""


@dataclass(frozen=True)
class UpdateConfig:
    """The optimiser and its regularisation. Penalties and decay apply to weights only."""

    optimizer: Optimizer
    l2: float = 0.0
    alpha: float = 0.0
    """Like ``l2``, but the training loop divides it by each batch's total weight."""
    weight_decay: float = 0.0
    clip_norm: float | None = None
    average: float | None = None

    def compute_coefficients(self, rates: Array, steps: Array) -> Array:
        """Return shape (steps, coefficients), from learning ``rates`` and 1-based ``steps``."""
        optimizer_coefficients = self.optimizer.coefficients(rates, steps)
        table = np.zeros((len(rates), _OPTIMIZER + len(optimizer_coefficients)))
        table[:, PENALTY] = self.l2
        if self.weight_decay:
            table[:, _DECAY] = rates * self.weight_decay
        if self.average:  # The first weight is 1, so the initial average has no effect.
            table[:, AVERAGING] = (1 - self.average) / compute_bias_correction(self.average, steps)
        for index, column in enumerate(optimizer_coefficients, start=_OPTIMIZER):
            table[:, index] = column
        return table


class ParameterBounds(NamedTuple):
    """Element-wise limits, to which each step clamps the network's array ``values``."""

    values: Array
    lower: Array
    upper: Array


class WorkingBuffer:
    """A padded copy of a vector or matrix, optionally ``transposed``. `store` saves ``result``."""

    def __init__(self, source: Array, transposed: bool = False) -> None:
        self.source, self.transposed = source, transposed
        self.source_view = np.atleast_2d(source.T if transposed else source)
        self.result = self.values = self.allocate_values()
        self.load()

    def allocate_values(self) -> Array:
        return allocate_like(self.source_view)

    def to_source_layout(self, matrix: Array) -> Array:
        return (matrix.T if self.transposed else matrix).reshape(self.source.shape)

    def assign(self, matrix: Array, array: Array) -> None:
        """Set ``matrix``, which is one of this buffer's, to ``array`` in the source's layout."""
        self.to_source_layout(matrix)[...] = array

    def load(self) -> None:
        copy_matrix(self.values, self.source_view)

    def store(self) -> None:
        copy_matrix(self.source_view, self.result)


class ParameterBuffer(WorkingBuffer):
    """Trainable parameters with ``slice_count`` partial gradients, whose padding stays zero."""

    def __init__(self, source: Array, slice_count: int, transposed: bool = False) -> None:
        self.state: list[Array] = []
        super().__init__(source, transposed)
        row_count = len(self.values)
        self.stacked_gradients = allocate_like(self.values, slice_count)
        self.partial_gradients = [
            self.stacked_gradients[start : start + row_count]
            for start in range(0, slice_count * row_count, row_count)
        ]
        self.gradient, self.is_weights = self.partial_gradients[0], source.ndim == 2
        self.must_clear = False
        """Whether kernels only accumulate into the gradient, so that the update must zero it."""
        self.squared_norms: Array | None = None
        self.bounds: list[Array] = []
        """The lower and upper limits of ``values``, if it has any."""

    def set_bounds(self, lower: Array, upper: Array) -> None:
        """The limits are in the source's layout."""
        self.bounds = [self.copy_to_working_layout(limits) for limits in (lower, upper)]

    def copy_to_working_layout(self, array: Array) -> Array:
        matrix = allocate_like(self.values)
        self.assign(matrix, array)
        return matrix

    def load(self) -> None:
        """Reload the source's values, and reset the optimiser state and the average."""
        super().load()
        self.reset_state()

    def reset_state(self) -> None:
        for matrix in self.state:
            matrix[...] = 0
        if self.result is not self.values:
            self.result[...] = self.values

    def emit_gradient_reduction(self, region: Region, slice_count: int) -> list[Call]:
        """Sum the first ``slice_count`` partial gradients into ``gradient``, in order."""
        return [
            _add_partial_gradient(self.gradient[region], partial[region], self.must_clear)
            for partial in self.partial_gradients[1:slice_count]
        ]

    def emit_lazy_update(self, updater: Updater) -> list[Call]:
        """Return the calls that update the parameters that are held outside ``values``."""
        return []


class Updater:
    """Allocates the optimiser state of parameter buffers, and emits their updates."""

    def __init__(self, config: UpdateConfig, buffers: Sequence[ParameterBuffer]) -> None:
        self.config, self.parameter_buffers = config, buffers
        coefficient_count = config.compute_coefficients(np.ones(1), np.ones(1)).shape[1]
        self.coefficients, self.nonfinite_flag, self.clip_factor = (
            allocate(1, size, np.float64)[0] for size in (coefficient_count, 1, 1)
        )
        penalized = [
            buffer for buffer in buffers if buffer.is_weights and (config.l2 or config.alpha)
        ]
        self.squared_norms = np.zeros(sum(len(buffer.values) for buffer in penalized))
        """The squared norm of each row of penalised weights, before the last update."""
        remaining = self.squared_norms
        for buffer in penalized:
            buffer.squared_norms, remaining = np.split(remaining, [len(buffer.values)])
        for buffer in buffers:
            buffer.state = [allocate_like(buffer.values) for _ in config.optimizer.state]
            if config.average:
                buffer.result = allocate_like(buffer.values)
                buffer.result[...] = buffer.values

    def emit_clip_factor(self) -> list[Call]:
        """Compute the factor that limits the global gradient norm to ``clip_norm``."""
        squared_norms = np.zeros(len(self.parameter_buffers))
        calls = [
            _sum_squares(squared_norms[index:], buffer.gradient)
            for index, buffer in enumerate(self.parameter_buffers)
        ]
        max_norm = np.array([self.config.clip_norm], float)
        return [*calls, _compute_clip_factor(self.clip_factor, squared_norms, max_norm)]

    def emit_update(self, buffer: ParameterBuffer, region: Region, slice_count: int = 1) -> Call:
        """The gradient is the sum of the first ``slice_count`` partial gradients, in order."""

        def get_view(matrix: Array) -> Array:
            is_by_row = buffer.squared_norms is not None or region[1] != ALL
            return matrix[region] if is_by_row else flatten_padded(matrix[region])

        lower, upper = map(get_view, buffer.bounds) if buffer.bounds else (None, None)
        return _apply_update(
            get_view(buffer.values),
            get_view(buffer.gradient),
            np.array([slice_count, len(buffer.gradient) * buffer.gradient.strides[0]], np.int64),
            self.coefficients,
            self.nonfinite_flag,
            self.clip_factor if self.config.clip_norm else None,
            None if buffer.squared_norms is None else buffer.squared_norms[region[0]],
            get_view(buffer.result) if self.config.average else None,
            lower,
            upper,
            buffer.is_weights and self.config.weight_decay > 0,
            buffer.must_clear,
            self.config.optimizer.change,
            len(self.coefficients),
            *map(get_view, buffer.state),
        )


class UpdateRule:
    """In a kernel: one step of the optimiser, the weight decay and the moving average."""

    def __init__(
        self,
        coefficients: Matrix,
        coefficient_count: int,
        compute_update: Callable[..., tuple[Vector, ...]],
        applies_decay: bool,
    ) -> None:
        self.penalty, self.decay, self._averaging, *self._optimizer_coefficients = (
            coefficients.broadcast(0, index) for index in range(coefficient_count)
        )
        self._compute_update, self._applies_decay = compute_update, applies_decay
        self._zero_or_nan = Variable(as_vector(0))

    def apply(
        self, old: Vector, gradient: Vector, state: Sequence[Vector]
    ) -> tuple[Vector, list[Vector]]:
        """Return the new values and state. A value that would become non-finite is kept."""
        step, *new_state = self._compute_update(gradient, *state, *self._optimizer_coefficients)
        if self._applies_decay:
            step = multiply_add(self.decay, old, step)
        probe = (old - step) * 0
        self._zero_or_nan.value += probe
        # Selecting between the new and old values would compile to a slow masked store.
        return old - where(is_nan(probe), 0.0, step), new_state

    def update_average(self, average: Vector, new: Vector) -> Vector:
        return multiply_add(self._averaging, new - average, average)

    def report_nonfinite(self, flag: Matrix) -> None:
        """Set ``flag`` if `apply` kept any value."""
        with if_then(any_lane(is_nan(self._zero_or_nan.value))):
            flag.store_first_lane(0, 0, as_vector(1))


@Kernel
def _apply_update(
    values: Matrix,
    gradients: Matrix,
    slices: Matrix,
    coefficients: Matrix,
    nonfinite_flag: Matrix,
    clip_factor: Matrix | None,
    squared_norms: Matrix | None,
    averages: Matrix | None,
    lower: Matrix | None,
    upper: Matrix | None,
    applies_decay: bool,
    clears_gradient: bool,
    compute_update: Callable[..., tuple[Vector, ...]],
    coefficient_count: int,
    *state: Matrix,
) -> None:
    """Apply one step. A parameter that would become non-finite is kept, and sets the flag.

    ``slices`` holds the number of partial gradients from ``gradients`` on, and their byte stride.
    """
    rule = UpdateRule(coefficients, coefficient_count, compute_update, applies_decay)
    factor = clip_factor.broadcast(0, 0) if clip_factor else 1.0
    slice_count, slice_stride = (slices.load_integer(0, index) for index in range(2))
    row_items = values.row_stride // values.dtype.itemsize
    item_count = (values.row_count - 1) * row_items + values.column_count

    def take_gradient(index: tuple[Integer, Integer], is_cached: bool) -> Vector:
        partials = replace(gradients.as_contiguous().offset_by(*index), row_stride=slice_stride)
        total = Variable(partials[0, 0])
        if not is_cached:
            offset = index[0] * row_items + index[1]
            ahead = (offset + _PREFETCH_BYTES // values.dtype.itemsize).minimum(item_count - 1)
            for matrix in filter(None, [values, averages, *state]):
                matrix.as_contiguous().prefetch(0, ahead, for_write=True)
            partials.prefetch(0, ahead - offset)
            for slice_index in for_range(slice_count, start=1):
                partials.prefetch(slice_index, ahead - offset)
                total.value += partials[slice_index, 0]
        if clears_gradient:
            for slice_index in for_range(slice_count):
                partials[slice_index, 0] = as_vector(0)
        return total.value

    is_small = item_count * values.dtype.itemsize <= _MAX_CACHED_BYTES
    for is_cached in if_else(is_small & (slice_count == 1)):
        for row in for_range(values.row_count):
            square = Variable(as_vector(0))
            for column in for_range(values.column_count, get_lane_count()):
                index = row, column
                old, gradient = values[index], take_gradient(index, is_cached) * factor
                if squared_norms:
                    gradient = multiply_add(rule.penalty, old, gradient)
                    square.value = multiply_add(old, old, square.value)
                new, new_state = rule.apply(old, gradient, [matrix[index] for matrix in state])
                if lower and upper:
                    new = clamp(new, lower[index], upper[index])
                values[index] = new
                for matrix, value in zip(state, new_state, strict=True):
                    matrix[index] = value
                if averages:
                    averages[index] = rule.update_average(averages[index], new)
            if squared_norms:
                squared_norm = horizontal_reduce(Vector.__add__, square.value)
                squared_norms.store_first_lane(0, row, squared_norm)
    rule.report_nonfinite(nonfinite_flag)


@Kernel
def _add_partial_gradient(total: Matrix, partial: Matrix, clears_gradient: bool) -> None:
    for index in total.iterate_vector_indices():
        total[index] += partial[index]
        if clears_gradient:
            partial[index] = as_vector(0)


@Kernel
def _sum_squares(out: Matrix, gradient: Matrix) -> None:
    """Sum in float64, because gradients that need clipping can overflow float32 when squared."""
    total = Variable(as_vector(0))
    for index in gradient.iterate_vector_indices():
        total.value = multiply_add(gradient[index], gradient[index], total.value)
    out.store_first_lane(0, 0, horizontal_reduce(Vector.__add__, total.value))


@Kernel
def _compute_clip_factor(out: Matrix, squared_norms: Matrix, max_norm: Matrix) -> None:
    total = Variable(as_vector(0))
    for index in for_range(squared_norms.column_count):
        total.value += squared_norms.broadcast(0, index)
    out.store_first_lane(0, 0, minimum(max_norm.broadcast(0, 0) / (sqrt(total.value) + 1e-6), 1.0))
