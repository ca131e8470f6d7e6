"""Plan the forward pass for one block of rows. Kernels read the layers' arrays in place.

Wide layers run sample-major (``transposed``), which reads the weights along their rows. Narrow ones
run feature-major, which fills all SIMD lanes. Every GEMM sums in the same order, so a row's
prediction does not depend on the other rows of its batch.
"""

from collections.abc import Sequence

import numpy as np

from ranvier.activations import relu
from ranvier.engine import kernels
from ranvier.engine.batch_partition import BatchPartition, Buffer, MicroBatch
from ranvier.engine.block_embedding_lookup import BlockEmbeddingLookup
from ranvier.engine.embedding import Embedding
from ranvier.engine.embedding_lookup import EmbeddingLookup
from ranvier.engine.layers import Layer
from ranvier.engine.normalization import BatchNormInference, LayerNorm
from ranvier.engine.ops import Op, OpOutput, make_activation_ops, make_transpose_ops
from ranvier.engine.partitioning import split_evenly
from ranvier.engine.scheduler import Phase, Task
from ranvier.engine.sparse import CsrLinear
from ranvier.simd.epilogue import IDENTITY, RELU
from ranvier.simd.gemm import gemm
from ranvier.simd.gemv import gemv
from ranvier.simd.memory import allocate, items_per_cache_line
from ranvier.simd.sparse_gemm import should_use_sparse_gemm, sparse_gemm
from ranvier.typing import Array

SMALL_BATCH_ROWS = 8
"""Up to this many rows use GEMV, because they would not amortise packing the weights."""
_MIN_TASK_MACS, _WEIGHT_LOAD_ROWS = 250_000, 4
"""The minimum multiply-accumulates per task, and the cost of loading the weights, in rows."""
_MIN_TASK_UNITS, _MAX_TASKS_PER_THREAD = 64, 3
_SMALL_WEIGHT_BYTES, _MAX_UNPACKED_BYTES = 32 << 10, 1 << 20
"""Smaller weights are as fast to read by column; larger ones span too many pages unpacked."""
MIN_PACKING_ROWS = 64
"""This many rows amortise packing the weights."""


def count_useful_tasks(input_count: int, unit_count: int, row_count: int) -> int:
    """Return the number of tasks among which it is profitable to partition a layer's units."""
    macs = input_count * unit_count * max(row_count, _WEIGHT_LOAD_ROWS)
    return max(1, min(macs // _MIN_TASK_MACS, unit_count // _MIN_TASK_UNITS))


def _has_cache_conflicts(weights: Array) -> bool:
    """Rows at this stride map to few cache sets, so they must be packed to be read quickly."""
    return weights.strides[0] % 2048 == 0


def _is_readable_in_place(weights: Array) -> bool:
    is_aligned = weights.shape[1] % items_per_cache_line(weights.dtype) == 0
    is_compact = weights.nbytes <= _MAX_UNPACKED_BYTES
    return is_aligned and is_compact and not _has_cache_conflicts(weights)


class InferenceGraphBuilder:
    """Collects the phases for one block. Only GEMMs are parallelised, by partitioning the units."""

    def __init__(self, partition: BatchPartition, thread_count: int = 1) -> None:
        self.partition, self.thread_count = partition, thread_count
        [self.batch_slice] = partition.get_thread_slices(MicroBatch(partition.size))
        self.setup_calls: Task = []
        """The calls that run once, before the first block."""
        self.phases: list[Phase] = [[[]]]
        self.is_small_batch = partition.size <= SMALL_BATCH_ROWS

    def add_tasks(self, *tasks: Task) -> None:
        """Add tasks that may run concurrently."""
        if len(tasks) == 1:
            self.phases[-1][0] += tasks[0]
        else:
            self.phases += list(tasks), [[]]

    def add_ops(self, source: OpOutput, ops: Sequence[Op]) -> OpOutput:
        for op in ops:
            self.setup_calls += op.prepare()
            self.add_tasks([*filter(None, op.forward(self.batch_slice))])
        return ops[-1].output if ops else source

    def add_network(self, source: OpOutput, layers: Sequence[Layer]) -> OpOutput:
        for layer in layers:
            if layer.embedding:
                source = self._add_lookup(source, layer.embedding, layer.weights)
            source = self._add_norm_and_activation(self._add_linear(source, layer), layer)
        return source

    def add_sparse_network(
        self, csr_arrays: Sequence[Array], row_indices: Array, layers: Sequence[Layer]
    ) -> OpOutput:
        """Read rows ``row_indices`` (shape (rows, 1)) of a CSR matrix (data, indices, indptr)."""
        first_op = CsrLinear(self.partition, csr_arrays, layers[0].weights, layers[0].biases)
        self.add_tasks([first_op.emit_linear(self.batch_slice, row_indices)])
        output = self._add_norm_and_activation(OpOutput(first_op.preactivations), layers[0])
        return self.add_network(output, layers[1:])

    def add_transpose(self, source: OpOutput, transposed: bool) -> OpOutput:
        return self.add_ops(source, make_transpose_ops(self.partition, source, transposed))

    def _add_lookup(self, source: OpOutput, embedding: Embedding, weights: Array) -> OpOutput:
        if self.is_small_batch:
            return self.add_ops(source, [EmbeddingLookup(self.partition, source, embedding)])
        source = self.add_transpose(source, transposed=False)
        transposed = self._prefers_sample_major(weights)
        lookup = BlockEmbeddingLookup(self.partition, source, embedding, transposed)
        return self.add_ops(source, [lookup])

    def _prefers_sample_major(self, weights: Array) -> bool:
        min_units = 2 * items_per_cache_line(weights.dtype)
        is_large = weights.nbytes > _SMALL_WEIGHT_BYTES and weights.shape[1] >= min_units
        amortises_packing = self.partition.size >= MIN_PACKING_ROWS
        return is_large and (
            _is_readable_in_place(weights) or _has_cache_conflicts(weights) or amortises_packing
        )

    def _add_norm_and_activation(self, source: OpOutput, layer: Layer) -> OpOutput:
        if (norm := layer.normalization) and layer.normalizes_batch:
            source = self.add_ops(source, [BatchNormInference(source, norm)])
        elif norm:
            source = self.add_transpose(source, transposed=False)
            layer_norm = LayerNorm(self.partition, source, norm.scale, norm.shift)
            source = self.add_ops(source, [layer_norm])
        return self.add_ops(source, make_activation_ops(self.partition, source, layer.activation))

    def _add_linear(self, source: OpOutput, layer: Layer) -> OpOutput:
        weights, biases = layer[:2]
        input_count, unit_count = weights.shape
        row_count, dtype = self.partition.size, self.partition.dtype
        alignment, is_small_batch = items_per_cache_line(dtype), self.is_small_batch
        use_sparse_gemm = source.has_zeros and should_use_sparse_gemm(
            row_count, input_count, unit_count, dtype
        )
        transposed = is_small_batch or use_sparse_gemm or self._prefers_sample_major(weights)
        values = self.add_transpose(source, transposed).values[self.batch_slice]
        fuses_relu = layer.activation == relu and not layer.normalization and not is_small_batch
        epilogue = RELU if fuses_relu else IDENTITY
        preactivations, tasks = Buffer(self.partition, unit_count, transposed=transposed), []
        task_count = self._count_tasks(count_useful_tasks(input_count, unit_count, row_count))
        for task_index, units in enumerate(split_evenly(unit_count, task_count, alignment)):
            out, right, bias = preactivations[self.batch_slice], weights[:, units], biases[units]
            if not transposed:
                tasks.append([gemm(out[units], right.T, values, bias, epilogue)])
            elif is_small_batch:
                tasks.append([gemv(out[:, units], values, right, bias)])
            elif use_sparse_gemm:
                panel = self.partition.get_panel(task_index)
                tasks.append([sparse_gemm(out[:, units], values, right, bias, epilogue, panel)])
            elif _is_readable_in_place(weights):
                broadcast_biases = np.broadcast_to(bias, out[:, units].shape)
                tasks.append([gemm(out[:, units], values, right, broadcast_biases, epilogue)])
            else:
                panel, padded = (
                    self.partition.get_block_panel(task_index),
                    allocate(1, len(bias), dtype),
                )
                initial = np.broadcast_to(padded, out[:, units].shape)
                product = gemm(out[:, units], values, right, initial, epilogue, panel)
                tasks.append([kernels.copy(padded, bias), product])
        self.add_tasks(*tasks)
        return OpOutput(preactivations, has_fused_relu=fuses_relu, has_zeros=fuses_relu)

    def _count_tasks(self, useful_count: int) -> int:
        """A wide layer gets several tasks per thread, so that a faster core takes more of them."""
        tasks_per_thread = min(useful_count // (2 * self.thread_count), _MAX_TASKS_PER_THREAD)
        if self.thread_count > 1 and tasks_per_thread > 1:
            return self.thread_count * tasks_per_thread
        return min(self.thread_count, useful_count)
