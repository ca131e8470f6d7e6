"""A first layer that reads a CSR matrix, at a cost proportional to its non-zeros.

The weights have shape (inputs, units), so that each non-zero scales one row of them.
"""

from collections.abc import Sequence

import numpy as np

from ranvier.engine import kernels
from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer
from ranvier.engine.layers import Layer
from ranvier.engine.linear import LinearOp
from ranvier.engine.ops import Calls, Op, OpOutput, emit_transpose
from ranvier.engine.updates import ALL, ParameterBuffer, Region
from ranvier.simd.gemv import (
    NonzeroIterator,
    accumulate_scaled_rows,
    iterate_dense_row,
    split_column_strips,
)
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.trace import Integer, Variable, for_range, if_then
from ranvier.simd.vector import multiply_add
from ranvier.typing import Array


class DenseToCsr(Op):
    """Converts dense rows to ``csr_arrays``, in which sample ``i`` is row ``row_indices[i]``."""

    def __init__(self, partition: BatchPartition, source: OpOutput) -> None:
        # Each sample has capacity for a dense row. Odd-indexed CSR rows span the unused part.
        self.output, capacity = source, partition.size * source.values.feature_count
        self.row_indices = np.arange(0, 2 * partition.size, 2)
        indptr = np.repeat(np.arange(partition.size) * source.values.feature_count, 2)
        data, indices = np.zeros(capacity, partition.dtype), np.zeros(capacity, np.int64)
        self.csr_arrays = [data, indices, indptr]

    def forward(self, batch_slice: BatchSlice) -> Calls:
        rows, row_indices = self.output.values[batch_slice], self.row_indices[batch_slice.samples]
        return [_dense_to_csr(rows, *self.csr_arrays, row_indices)]


class CsrLinear:
    """Computes ``X @ weights + biases``, where ``csr_arrays`` is X's (data, indices, indptr)."""

    def __init__(
        self, partition: BatchPartition, csr_arrays: Sequence[Array], weights: Array, biases: Array
    ) -> None:
        self.csr_arrays, self.weights, self.biases = csr_arrays, weights, biases
        self.preactivations = Buffer(partition, len(biases), transposed=True)

    def emit_linear(self, batch_slice: BatchSlice, row_indices: Array) -> Call:
        out = self.preactivations[batch_slice]
        return _csr_linear(out, self.weights, self.biases, *self.csr_arrays, row_indices)


class TrainableCsrLinear(CsrLinear, LinearOp):
    def __init__(
        self,
        partition: BatchPartition,
        csr_arrays: Sequence[Array],
        row_indices: Array,
        layer: Layer,
    ) -> None:
        weights, biases = (
            ParameterBuffer(array, len(partition.reduction_slices)) for array in layer[:2]
        )
        weights.must_clear = True
        self.partition = partition
        self.row_indices = row_indices
        self.parameter_buffers = [weights, biases]
        super().__init__(partition, csr_arrays, weights.values, biases.values[0])
        self.gradient = Buffer(
            partition, len(self.biases), shared=not partition.has_local_reduction
        )
        self.output = OpOutput(self.gradient, self.gradient)

    def forward(self, batch_slice: BatchSlice) -> Calls:
        linear_call = self.emit_linear(
            batch_slice, self.row_indices[batch_slice.samples, np.newaxis]
        )
        return [linear_call, *emit_transpose(self.output.values, self.preactivations, batch_slice)]

    def backward(self, batch_slice: BatchSlice) -> Calls:
        return [
            *emit_transpose(self.preactivations, self.gradient, batch_slice),
            *super().backward(batch_slice),
        ]

    def emit_partial_gradients(
        self, gradient: Array, reduction_slice: BatchSlice, rows: slice
    ) -> list[Call]:
        weights, biases = (
            buffer.partial_gradients[reduction_slice.slice_index]
            for buffer in self.parameter_buffers
        )
        first_input = np.array([rows.start], np.int64)
        row_indices = self.row_indices[reduction_slice.samples]
        transposed = self.preactivations[reduction_slice]
        calls = [
            _add_gradient(weights[rows], first_input, transposed, *self.csr_arrays, row_indices)
        ]
        if rows.start == 0:
            accumulate = not reduction_slice.micro_batch.is_first
            calls.append(kernels.sum_rows(biases, gradient, None, accumulate))
        return calls

    def get_regions(self, rows: slice) -> list[tuple[ParameterBuffer, Region]]:
        buffers = self.parameter_buffers[: 2 if rows.start == 0 else 1]
        return [(buffer, (rows, ALL)) for buffer in buffers]


def _iterate_nonzeros(
    data: Matrix, indices: Matrix, indptr: Matrix, row: Integer
) -> NonzeroIterator:
    for entry in for_range(indptr.load_integer(0, row + 1), start=indptr.load_integer(0, row)):
        yield indices.load_integer(0, entry), data.broadcast(0, entry)


@Kernel
def _dense_to_csr(
    rows: Matrix, data: Matrix, indices: Matrix, indptr: Matrix, row_indices: Matrix
) -> None:
    for sample in for_range(rows.row_count):
        row_index = row_indices.load_integer(0, sample)
        entry = Variable(indptr.load_integer(0, row_index))
        for column, value in iterate_dense_row(rows.offset_by(sample, 0)):
            data.store_first_lane(0, entry.value, value)
            indices.store_integer(0, entry.value, column)
            entry.value += 1
        indptr.store_integer(0, row_index + 1, entry.value)


@Kernel
def _csr_linear(
    preactivations: Matrix,
    weights: Matrix,
    biases: Matrix,
    data: Matrix,
    indices: Matrix,
    indptr: Matrix,
    row_indices: Matrix,
) -> None:
    def iterate_sample(sample: Integer) -> NonzeroIterator:
        return _iterate_nonzeros(data, indices, indptr, row_indices.load_integer(sample, 0))

    accumulate_scaled_rows(preactivations, row_indices.row_count, iterate_sample, weights, biases)


@Kernel
def _add_gradient(
    out: Matrix,
    first_input: Matrix,
    gradient: Matrix,
    data: Matrix,
    indices: Matrix,
    indptr: Matrix,
    row_indices: Matrix,
) -> None:
    """Add ``X.T @ gradient`` to ``out``, whose row 0 corresponds to input ``first_input``."""
    first_row = first_input.load_integer(0, 0)
    for first_column, offsets in split_column_strips(out.column_count):
        for sample in for_range(row_indices.column_count):
            gradients = [gradient.offset_by(sample, first_column)[0, offset] for offset in offsets]
            row_index = row_indices.load_integer(0, sample)
            for column, value in _iterate_nonzeros(data, indices, indptr, row_index):
                with if_then((column >= first_row) & (column < first_row + out.row_count)):
                    row = out.offset_by(column - first_row, first_column)
                    for offset, unit_gradient in zip(offsets, gradients, strict=True):
                        row[0, offset] = multiply_add(value, unit_gradient, row[0, offset])
