"""The base classes of trainable ops, and the dense linear op."""

from ranvier.activations import relu, relu6
from ranvier.engine import kernels
from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer, MicroBatch
from ranvier.engine.layers import Layer
from ranvier.engine.narrow_linear import backpropagate_narrow
from ranvier.engine.ops import BiasGradient, Calls, Op, OpOutput, emit_transpose, has_sparse_output
from ranvier.engine.updates import ALL, ParameterBuffer, Region, WorkingBuffer
from ranvier.simd.epilogue import IDENTITY, RELU, Epilogue
from ranvier.simd.gemm import gemm, should_pack
from ranvier.simd.kernel import Call
from ranvier.simd.memory import items_per_cache_line, round_up
from ranvier.simd.sparse_gemm import WORD_BITS, should_use_sparse_gemm, sparse_gemm
from ranvier.typing import Array

_SPARSE_GEMM_COST = 0.75
"""The cost of a sparse GEMM relative to a dense one."""
_MAX_NARROW_UNITS = 8
"""Up to this width, the weight gradient reads feature-major inputs: a transpose would cost more."""


class TrainableOp(Op):
    """An op with parameters. Threads partition the rows of its first buffer for the update."""

    partition: BatchPartition
    parameter_buffers: list[ParameterBuffer]
    running_statistics: tuple[WorkingBuffer, ...] = ()

    def get_reduction_slices(self, micro_batch: MicroBatch) -> list[BatchSlice]:
        """Return the samples over which each partial gradient is summed."""
        return self.partition.get_reduction_slices(micro_batch)

    def emit_weight_gradient(self, micro_batch: MicroBatch, rows: slice) -> list[Call]:
        """Return the calls for the gradient of ``rows`` that `backward` did not emit."""
        return []

    def emit_weight_packing(self, rows: slice) -> list[Call]:
        """Return the calls that pack ``rows`` of the weights before each forward pass."""
        return []

    def get_row_cost(self) -> float:
        """Return the cost of one row's gradient and update, relative to other ops."""
        values = self.parameter_buffers[0].values
        return int(values.shape[1]) + items_per_cache_line(values.dtype)

    def get_regions(self, rows: slice) -> list[tuple[ParameterBuffer, Region]]:
        """Return the parameter regions that are updated together with ``rows``."""
        return [(buffer, (rows, ALL)) for buffer in self.parameter_buffers]


class LinearOp(TrainableOp):
    """Weights and biases. Their gradient is summed in `backward` if the reduction is local."""

    gradient: Buffer

    def emit_partial_gradients(
        self, gradient: Array, reduction_slice: BatchSlice, rows: slice
    ) -> list[Call]:
        """Sum the gradient of ``rows`` over one slice, from its pre-activations' ``gradient``."""
        raise NotImplementedError

    def backward(self, batch_slice: BatchSlice) -> Calls:
        local_slices = self.partition.get_local_reduction_slices(batch_slice)
        rows = slice(0, len(self.parameter_buffers[0].values))
        return [*self._emit_slice_gradients(local_slices, rows)]

    def emit_weight_gradient(self, micro_batch: MicroBatch, rows: slice) -> list[Call]:
        if self.partition.has_local_reduction:
            return []
        return self._emit_slice_gradients(self.get_reduction_slices(micro_batch), rows)

    def _emit_slice_gradients(self, slices: list[BatchSlice], rows: slice) -> list[Call]:
        return [
            call
            for reduction_slice in slices
            for call in self.emit_partial_gradients(
                self.gradient.get_reduction_view(reduction_slice), reduction_slice, rows
            )
        ]


class TrainableLinear(LinearOp):
    """A dense layer's pre-activations and gradients, with weights of shape (units, inputs).

    Each of the three GEMMs is sparse if its left operand has many zeros; results are bit-identical.
    Sparse GEMM needs sample-major input, so a ReLU layer's output stays transposed if this layer or
    the next uses it, and plain ReLU is fused into the GEMM. ``next_unit_count`` is the next layer's
    width, or 0 for the last layer.
    """

    def __init__(
        self, partition: BatchPartition, source: OpOutput, layer: Layer, next_unit_count: int = 0
    ) -> None:
        input_count, unit_count = layer.weights.shape
        slice_count = len(partition.reduction_slices)
        weights = ParameterBuffer(layer.weights, slice_count, transposed=True)
        biases = ParameterBuffer(layer.biases, slice_count)
        self.partition, self.source, self.parameter_buffers = partition, source, [weights, biases]
        self.weights, self.biases = weights.values, biases.values[0]
        # Batch normalisation subtracts the bias again, so its gradient is zero.
        self.has_bias_gradient = not layer.normalizes_batch

        has_zeros = has_sparse_output(layer.activation, layer.dropout) and not layer.normalization
        sample_count = partition.size // len(partition.thread_slices)
        self.is_narrow = unit_count <= _MAX_NARROW_UNITS
        has_zeros &= not self.is_narrow
        self.is_forward_sparse = (
            source.has_zeros
            and not self.is_narrow
            and self._should_use_sparse_gemm(sample_count, input_count, unit_count)
        )
        self.is_backward_sparse = has_zeros and self._should_use_sparse_gemm(
            sample_count, unit_count, input_count
        )
        self.is_weight_gradient_sparse = has_zeros and self._should_use_sparse_gemm(
            unit_count, sample_count, input_count
        )
        # Only ReLU and ReLU6 are certain to keep a transposed row's padding zero.
        may_transpose = has_zeros and next_unit_count > 0 and layer.activation in (relu, relu6)
        transposed = may_transpose and (
            self.is_forward_sparse
            or self._should_use_sparse_gemm(sample_count, unit_count, next_unit_count)
        )

        # The gradient overwrites the pre-activations unless other threads read either: adjacent
        # slices of a shared matrix contend for cache lines, so it should be written only once.
        in_place = partition.has_local_reduction or layer.normalization is not None
        shared = not partition.has_local_reduction
        fuses_relu = may_transpose and layer.activation == relu and not layer.dropout
        # A deeper GEMM stores partial sums, overwriting the ReLU signs before it reads them.
        in_place &= not fuses_relu or next_unit_count <= WORD_BITS
        preactivations = Buffer(partition, unit_count, shared and in_place, transposed)
        output_gradient = (
            preactivations if in_place else Buffer(partition, unit_count, shared, transposed)
        )
        self.output = OpOutput(
            preactivations, output_gradient, has_fused_relu=fuses_relu, has_zeros=fuses_relu
        )
        if not layer.normalization:
            self.output.bias_gradient = BiasGradient(biases.partial_gradients)
        self.epilogue = RELU if fuses_relu else IDENTITY
        if self.is_narrow:
            self.forward_operand = self._get_buffer_with_layout(False, source.values)
            self.inputs = (
                Buffer(partition, input_count, shared=True) if shared else self.forward_operand
            )
        else:
            self.inputs = self._get_buffer_with_layout(True, source.values)
            self.forward_operand = self._get_buffer_with_layout(
                self.is_forward_sparse, source.values, self.inputs
            )
        self.forward_result = self._get_buffer_with_layout(self.is_forward_sparse, preactivations)
        if transposed and shared:
            self.gradient = Buffer(partition, unit_count, shared=True)
        else:
            self.gradient = self._get_buffer_with_layout(
                False, output_gradient, self.forward_result
            )
        if source.gradient:
            self.backward_operand = self._get_buffer_with_layout(
                self.is_backward_sparse, output_gradient, self.gradient, self.forward_result
            )
            has_epilogue = source.has_fused_relu or source.derivatives is not None
            is_sample_major = self.is_backward_sparse or (source.values.transposed and has_epilogue)
            self.backward_result = self._get_buffer_with_layout(is_sample_major, source.gradient)
        self.fuses_backward = self.is_narrow and partition.has_local_reduction
        self.fuses_backward &= bool(source.gradient) and not source.values.transposed
        if self.fuses_backward and source.bias_gradient:
            source.bias_gradient.is_fused = True

    def _should_use_sparse_gemm(self, row_count: int, depth: int, column_count: int) -> bool:
        return should_use_sparse_gemm(row_count, depth, column_count, self.partition.dtype)

    def _get_buffer_with_layout(self, transposed: bool, *candidates: Buffer) -> Buffer:
        """Return the first candidate with this layout, or else a new buffer of the same size."""
        matches = (buffer for buffer in candidates if buffer.transposed == transposed)
        return next(matches, None) or Buffer(
            self.partition, candidates[0].feature_count, transposed=transposed
        )

    def forward(self, batch_slice: BatchSlice) -> Calls:
        out = self.forward_result[batch_slice]
        operand = self.forward_operand[batch_slice]
        values = self.source.values
        calls = emit_transpose(self.forward_operand, values, batch_slice)
        if self.is_narrow and self.inputs is not self.forward_operand:
            calls.append(kernels.copy(self.inputs[batch_slice], operand))
        elif self.inputs is not self.forward_operand:
            calls += emit_transpose(self.inputs, values, batch_slice)
        if self.is_forward_sparse:
            panel = self.partition.get_panel(batch_slice.slice_index)
            weights = self.weights.T
            calls.append(sparse_gemm(out, operand, weights, self.biases, self.epilogue, panel))
        else:
            calls += self._emit_linear(out, operand, batch_slice)
        return [*calls, *emit_transpose(self.output.values, self.forward_result, batch_slice)]

    def _emit_linear(self, out: Array, inputs: Array, batch_slice: BatchSlice) -> list[Call]:
        panel = self._get_block_panel(out, inputs, batch_slice.slice_index)
        return [gemm(out, self.weights, inputs, self.biases, self.epilogue, panel)]

    def _get_block_panel(self, out: Array, right: Array, task_index: int) -> Array | None:
        return self.partition.get_block_panel(task_index) if should_pack(len(out), right) else None

    def backward(self, batch_slice: BatchSlice) -> Calls:
        output_gradient, source = self.output.gradient or self.gradient, self.source
        calls = [
            *emit_transpose(self.gradient, output_gradient, batch_slice),
            *super().backward(batch_slice),
        ]
        if not source.gradient or self.fuses_backward:
            return calls
        out, operand = self.backward_result[batch_slice], self.backward_operand[batch_slice]
        is_direct = self.backward_result is source.gradient
        epilogue = source.get_backward_epilogue(batch_slice) if is_direct else IDENTITY
        if self.is_backward_sparse:
            panel = self.partition.get_panel(batch_slice.slice_index)
            calls += emit_transpose(self.backward_operand, output_gradient, batch_slice)
            calls.append(sparse_gemm(out, operand, self.weights, None, epilogue, panel))
        else:
            calls += self._emit_input_gradient(out, operand, epilogue, batch_slice)
        if not is_direct:
            epilogue = source.get_backward_epilogue(batch_slice)
            calls.append(kernels.transpose(source.gradient[batch_slice], out, *epilogue))
        return calls

    def _emit_input_gradient(
        self, out: Array, gradient: Array, epilogue: Epilogue, batch_slice: BatchSlice
    ) -> list[Call]:
        is_transposed = self.backward_result.transposed
        left, right = (gradient.T, self.weights) if is_transposed else (self.weights.T, gradient)
        panel = self._get_block_panel(out, right, batch_slice.slice_index)
        return [gemm(out, left, right, None, epilogue, panel)]

    def get_row_cost(self) -> float:
        return super().get_row_cost() * (_SPARSE_GEMM_COST if self.is_weight_gradient_sparse else 1)

    def get_regions(self, rows: slice) -> list[tuple[ParameterBuffer, Region]]:
        weights, biases = self.parameter_buffers
        return [(weights, (rows, ALL)), (biases, (ALL, self._align_bias_slice(rows)))]

    def emit_partial_gradients(
        self, gradient: Array, reduction_slice: BatchSlice, units: slice
    ) -> list[Call]:
        weights, biases = (
            buffer.partial_gradients[reduction_slice.slice_index]
            for buffer in self.parameter_buffers
        )
        accumulate = not reduction_slice.micro_batch.is_first
        calls = self._emit_weight_gradient_gemm(
            weights[units], gradient[units], reduction_slice, units
        )
        is_fused = self.output.bias_gradient and self.output.bias_gradient.is_fused
        if self.has_bias_gradient and not is_fused:
            units = self._align_bias_slice(units)
            calls.append(kernels.sum_rows(biases[:, units], gradient[units], None, accumulate))
        return calls

    def _emit_weight_gradient_gemm(
        self, out: Array, gradient: Array, reduction_slice: BatchSlice, units: slice
    ) -> list[Call]:
        inputs = self.inputs.get_reduction_view(reduction_slice)
        accumulate = not reduction_slice.micro_batch.is_first
        initial = out if accumulate else None
        if self.fuses_backward:
            return [self._emit_fused_backward(out, gradient, inputs, reduction_slice)]
        if self.is_narrow:
            return [kernels.sum_rows(out, inputs, gradient, accumulate)]
        is_local = self.partition.has_local_reduction  # Otherwise any thread may run this call.
        task_index = self.partition.find_thread_slice_index(reduction_slice)
        if self.is_weight_gradient_sparse:
            panel = self.partition.get_panel(task_index) if is_local else None
            return [sparse_gemm(out, gradient, inputs, initial, panel=panel)]
        panel = self._get_block_panel(out, inputs, task_index) if is_local else None
        return [gemm(out, gradient, inputs, initial, panel=panel)]

    def _emit_fused_backward(
        self, out: Array, gradient: Array, inputs: Array, reduction_slice: BatchSlice
    ) -> Call:
        biases, (epilogue_op, factors) = (
            self.source.bias_gradient,
            self.source.get_backward_factors(),
        )
        return backpropagate_narrow(
            self.backward_result.get_reduction_view(reduction_slice),
            out,
            biases and biases.partials[reduction_slice.slice_index],
            gradient,
            inputs,
            self.weights,
            epilogue_op,
            factors and factors.get_reduction_view(reduction_slice),
            self.partition.get_panel(self.partition.find_thread_slice_index(reduction_slice)),
            len(self.weights),
            not reduction_slice.micro_batch.is_first,
        )

    def _align_bias_slice(self, units: slice) -> slice:
        """Round ``units`` up to cache lines: the biases are one row, which threads write."""
        line_items = items_per_cache_line(self.biases.dtype)
        return slice(round_up(units.start, line_items), round_up(units.stop, line_items))
