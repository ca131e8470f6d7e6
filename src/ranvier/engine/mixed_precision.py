"""A linear op whose three GEMMs take bfloat16 operands. Accumulators and weights are float32."""

from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer
from ranvier.engine.layers import Layer
from ranvier.engine.linear import TrainableLinear
from ranvier.engine.ops import Calls, OpOutput
from ranvier.simd.bfloat16 import pack_column_pairs, pack_row_pairs
from ranvier.simd.epilogue import Epilogue
from ranvier.simd.gemm import gemm
from ranvier.simd.kernel import Call
from ranvier.simd.memory import ceil_div
from ranvier.typing import Array

_MIN_DIMENSION = 32


def is_bfloat16_profitable(layer: Layer, batch_size: int) -> bool:
    """Return whether each operand is reused often enough to amortise its conversion."""
    return min(*layer.weights.shape, batch_size) >= _MIN_DIMENSION


class BFloat16Linear(TrainableLinear):
    """Packs each GEMM's operands into bfloat16 pairs along its inner dimension."""

    def __init__(
        self, partition: BatchPartition, source: OpOutput, layer: Layer, next_unit_count: int
    ) -> None:
        super().__init__(partition, source, layer, next_unit_count)
        unit_count, input_count = self.weights.shape
        self.forward_weights = partition.allocate(unit_count, _count_pairs(input_count))
        self.backward_weights = partition.allocate(
            _count_pairs(unit_count) if source.gradient else 0, input_count
        )
        self.paired_operand = Buffer(partition, _count_pairs(max(input_count, unit_count)))
        self.paired_inputs = partition.allocate(_count_pairs(partition.size), input_count)
        sizes = (samples.stop - samples.start for samples in partition.reduction_slices)
        self.paired_gradients = [
            partition.allocate(unit_count, _count_pairs(size)) for size in sizes
        ]

    def _should_use_sparse_gemm(self, row_count: int, depth: int, column_count: int) -> bool:
        return False

    def emit_weight_packing(self, rows: slice) -> list[Call]:
        calls = [pack_column_pairs(self.forward_weights[rows], self.weights[rows])]
        if self.source.gradient:
            packed = self.backward_weights[_to_pair_slice(rows)]
            calls.append(pack_row_pairs(packed, self.weights[rows]))
        return calls

    def forward(self, batch_slice: BatchSlice) -> Calls:
        paired = self.paired_inputs[_to_pair_slice(batch_slice.samples)]
        return [*super().forward(batch_slice), pack_row_pairs(paired, self.inputs[batch_slice])]

    def _emit_linear(self, out: Array, inputs: Array, batch_slice: BatchSlice) -> list[Call]:
        right = self.paired_operand[batch_slice][: _count_pairs(len(inputs))]
        gemm_call = gemm(
            out, self.forward_weights, right, self.biases, self.epilogue, use_bfloat16=True
        )
        return [pack_row_pairs(right, inputs), gemm_call]

    def _emit_input_gradient(
        self, out: Array, gradient: Array, epilogue: Epilogue, batch_slice: BatchSlice
    ) -> list[Call]:
        paired = self.paired_operand[batch_slice][: _count_pairs(len(gradient))]
        weights = self.backward_weights
        operands = (paired.T, weights) if self.backward_result.transposed else (weights.T, paired)
        return [
            pack_row_pairs(paired, gradient),
            gemm(out, *operands, epilogue=epilogue, use_bfloat16=True),
        ]

    def _emit_weight_gradient_gemm(
        self, out: Array, gradient: Array, reduction_slice: BatchSlice, units: slice
    ) -> list[Call]:
        pair_count = _count_pairs(reduction_slice.size)
        left = self.paired_gradients[reduction_slice.slice_index][units, :pair_count]
        right = self.paired_inputs[_to_pair_slice(reduction_slice.samples)]
        initial = None if reduction_slice.micro_batch.is_first else out
        return [
            pack_column_pairs(left, gradient),
            gemm(out, left, right, initial, use_bfloat16=True),
        ]


def _count_pairs(count: int) -> int:
    return ceil_div(count, 2)


def _to_pair_slice(elements: slice) -> slice:
    """Convert a slice of elements, which must start at an even index, to a slice of pairs."""
    return slice(elements.start // 2, _count_pairs(elements.stop))
