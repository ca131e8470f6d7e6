"""The sequence of ops in a training step, and the data properties that determine it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier.activations import linear
from ranvier.engine import loop
from ranvier.engine.batch_partition import BatchPartition
from ranvier.engine.dataset import TrainingData, estimate_zero_fraction, get_input_arrays
from ranvier.engine.embedding_training import TrainableEmbeddingLookup
from ranvier.engine.layers import Layer
from ranvier.engine.linear import TrainableLinear
from ranvier.engine.mixed_precision import BFloat16Linear, is_bfloat16_profitable
from ranvier.engine.normalization import TrainableBatchNorm, TrainableLayerNorm
from ranvier.engine.ops import Dropout, GatherInputs, GatherTargets, LossOp, Op, make_activation_ops
from ranvier.engine.row_selection import PrefetchRows, SelectRows
from ranvier.engine.sparse import DenseToCsr, TrainableCsrLinear
from ranvier.engine.updates import UpdateConfig
from ranvier.losses import Loss

_MIN_CSR_ZERO_FRACTION = 0.82
"""With a smaller fraction of zeros, the dense first layer is as fast as the CSR one."""
_MIN_CSR_INPUTS, _MIN_CSR_UNITS = 64, 32
"""A smaller first layer costs too little to amortise the conversion to CSR."""
_MAX_CACHED_TABLE_BYTES = 512 << 10
"""The rows of a larger table do not stay in the L2 cache."""


class DataSignature(NamedTuple):
    """The properties of the data that determine the ops. Data of equal signature share a graph."""

    loss: Loss
    input_types: tuple[np.dtype[Any], ...]
    target_column_count: int
    has_zeros: bool  # An estimated half or more of the input values are zero.
    is_sparse: bool
    """Whether the inputs are CSR, or dense with enough zeros to convert them."""
    should_prefetch: bool

    @classmethod
    def from_data(cls, data: TrainingData, first_layer: Layer) -> DataSignature:
        arrays, (input_count, unit_count) = get_input_arrays(data.inputs), first_layer.weights.shape
        zero_fraction = estimate_zero_fraction(arrays[0]) if len(arrays) == 1 else 1
        is_large = input_count >= _MIN_CSR_INPUTS and unit_count >= _MIN_CSR_UNITS
        is_large &= not first_layer.embedding
        is_sparse = len(arrays) > 1 or (is_large and zero_fraction >= _MIN_CSR_ZERO_FRACTION)
        should_prefetch = len(arrays) == 1 and arrays[0].nbytes > _MAX_CACHED_TABLE_BYTES
        types = tuple(array.dtype for array in arrays)
        return cls(
            data.loss,
            types,
            data.targets.shape[1],
            zero_fraction >= 0.5,
            is_sparse,
            should_prefetch,
        )


class TrainingGraph:
    """The ops from the inputs to the loss, bound to empty placeholder arrays for the data.

    With ``records_statistics``, dense inputs are never converted to CSR, because the CSR layer's
    update zeroes its gradient. The trained weights are bit-identical either way.
    """

    def __init__(
        self,
        partition: BatchPartition,
        layers: Sequence[Layer],
        signature: DataSignature,
        micro_batches: loop.MicroBatchState,
        update_config: UpdateConfig | None,
        use_bfloat16: bool,
        records_statistics: bool,
    ) -> None:
        self.inputs = [np.empty(0, dtype) for dtype in signature.input_types]
        self.targets = np.empty((0, signature.target_column_count), partition.dtype)
        self.selection = selection = SelectRows(partition, micro_batches)
        self.ops: list[Op] = [selection]
        ops, first_layer, row_indices = self.ops, layers[0], selection.input_row_indices
        csr_arrays, is_dense = self.inputs, len(self.inputs) == 1
        if is_dense:
            self.inputs = [np.empty((0, first_layer.input_count), signature.input_types[0])]
            ops.append(GatherInputs(partition, self.inputs[0], row_indices, signature.has_zeros))
        if is_dense and signature.is_sparse and not records_statistics:
            ops.append(to_csr := DenseToCsr(partition, ops[-1].output))
            csr_arrays, row_indices, is_dense = to_csr.csr_arrays, to_csr.row_indices, False
        rng_key = micro_batches.cursor[loop.RNG_KEY :]
        if embedding := first_layer.embedding:
            source = ops[-1].output
            ops.append(
                TrainableEmbeddingLookup(partition, source, embedding, rng_key, update_config)
            )
        for layer_number, layer in enumerate(layers, start=1):
            is_last = layer_number == len(layers)
            allows_bfloat16 = use_bfloat16 and (layer_number > 1 or not signature.is_sparse)
            if layer_number == 1 and not is_dense:
                ops.append(TrainableCsrLinear(partition, csr_arrays, row_indices, layer))
            else:
                is_bfloat16 = allows_bfloat16 and is_bfloat16_profitable(layer, partition.size)
                linear_class = BFloat16Linear if is_bfloat16 else TrainableLinear
                next_unit_count = 0 if is_last else len(layers[layer_number].biases)
                ops.append(linear_class(partition, ops[-1].output, layer, next_unit_count))
            if norm := layer.normalization:
                norm_class = TrainableBatchNorm if layer.normalizes_batch else TrainableLayerNorm
                ops.append(norm_class(partition, ops[-1].output, norm))
            activation = linear if is_last and signature.loss.link else layer.activation
            dropout = Dropout(layer.dropout, layer_number, rng_key) if layer.dropout else None
            ops += make_activation_ops(partition, ops[-1].output, activation, dropout)
            if signature.should_prefetch:
                tables = self.inputs[0], self.targets
                ops.append(
                    PrefetchRows(ops[-1].output, selection, tables, layer_number - 1, len(layers))
                )
        gather_targets = GatherTargets(partition, self.targets, selection.row_indices)
        weights, losses = selection.sample_weights, micro_batches.losses
        loss_op = LossOp(ops[-1].output, gather_targets.values, signature.loss, weights, losses)
        ops += gather_targets, loss_op
