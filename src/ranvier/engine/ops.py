"""The ops of a computation graph. Each owns its buffers and emits the kernel calls it needs."""

from dataclasses import dataclass

import numpy as np

from ranvier.activations import Activation, Axiswise, Elementwise, linear, relu, relu6
from ranvier.engine import kernels
from ranvier.engine.batch_partition import BatchPartition, BatchSlice, Buffer
from ranvier.losses import Loss
from ranvier.simd.epilogue import Epilogue, EpilogueOp
from ranvier.simd.kernel import Call
from ranvier.typing import Array

Calls = list[Call | None]
BARRIER = None
"""In a list of calls: every thread slice must reach this point before any continues."""


@dataclass
class BiasGradient:
    """The partial gradients of a layer's biases, one per reduction slice."""

    partials: list[Array]
    is_fused: bool = False
    """Whether the next layer sums them, while it writes the pre-activations' gradient."""


@dataclass
class OpOutput:
    """The buffers that pass from one op to the next. All have the same layout."""

    values: Buffer
    gradient: Buffer | None = None
    """Where the next op writes the loss gradient, if one is needed. It often aliases ``values``."""
    derivatives: Buffer | None = None
    """Activation derivatives, which the next op multiplies into the gradient to save a pass."""
    has_fused_relu: bool = False
    """Whether the GEMM applied ReLU, so that the signs of ``values`` give the derivatives."""
    has_zeros: bool = False
    """Whether about half or more of the values are zero."""
    bias_gradient: BiasGradient | None = None
    """Set if the sum of ``gradient`` over the samples is the gradient of a layer's biases."""

    def get_gradient(self, batch_slice: BatchSlice) -> Array:
        return (self.gradient or self.values)[batch_slice]

    def get_derivatives(self, batch_slice: BatchSlice) -> Array | None:
        return self.derivatives[batch_slice] if self.derivatives else None

    def get_backward_epilogue(self, batch_slice: BatchSlice) -> Epilogue:
        """Return the epilogue that converts the outputs' gradient to the pre-activations'."""
        op, factors = self.get_backward_factors()
        return Epilogue(op, factors[batch_slice] if factors else None)

    def get_backward_factors(self) -> tuple[EpilogueOp, Buffer | None]:
        if self.has_fused_relu:
            return EpilogueOp.RELU_BACKWARD, self.values
        return EpilogueOp.MULTIPLY if self.derivatives else EpilogueOp.IDENTITY, self.derivatives


class Op:
    output: OpOutput

    def prepare(self) -> list[Call]:
        """Return the calls that run once per step, before the forward pass."""
        return []

    def forward(self, batch_slice: BatchSlice) -> Calls:
        raise NotImplementedError

    def backward(self, batch_slice: BatchSlice) -> Calls:
        return []


class GatherInputs(Op):
    """Gathers ``table[row_indices]`` into a buffer of shape (samples, features)."""

    def __init__(
        self, partition: BatchPartition, table: Array, row_indices: Array, has_zeros: bool = False
    ) -> None:
        self.table, self.row_indices = table, row_indices
        self.output = OpOutput(
            Buffer(partition, table.shape[1], transposed=True), has_zeros=has_zeros
        )

    def forward(self, batch_slice: BatchSlice) -> Calls:
        out, row_indices = self.output.values[batch_slice], self.row_indices[batch_slice.samples]
        return [kernels.gather(out, self.table, row_indices)]


class GatherTargets(GatherInputs):
    """Gathers ``table[row_indices]`` into ``values``, of shape (features, samples)."""

    def __init__(self, partition: BatchPartition, table: Array, row_indices: Array) -> None:
        super().__init__(partition, table, row_indices)
        self.values = Buffer(partition, table.shape[1])

    def forward(self, batch_slice: BatchSlice) -> Calls:
        if self.values.feature_count > 1:
            return [
                *super().forward(batch_slice),
                *emit_transpose(self.values, self.output.values, batch_slice),
            ]
        row_indices = self.row_indices[batch_slice.samples]
        return [kernels.gather(self.values[batch_slice].T, self.table, row_indices)]


class Transpose(Op):
    """Transposes values that need no gradient."""

    def __init__(self, partition: BatchPartition, source: OpOutput) -> None:
        self.source = source.values
        values = Buffer(partition, self.source.feature_count, transposed=not self.source.transposed)
        self.output = OpOutput(values, has_zeros=source.has_zeros)

    def forward(self, batch_slice: BatchSlice) -> Calls:
        return [*emit_transpose(self.output.values, self.source, batch_slice)]


def make_transpose_ops(partition: BatchPartition, source: OpOutput, transposed: bool) -> list[Op]:
    return [] if source.values.transposed == transposed else [Transpose(partition, source)]


def emit_transpose(out: Buffer, source: Buffer, batch_slice: BatchSlice) -> list[Call]:
    """Fill ``out`` from ``source``, which is the same buffer or has the opposite layout."""
    return [] if out is source else [kernels.transpose(out[batch_slice], source[batch_slice])]


class ElementwiseActivationOp(Op):
    """Element-wise activation and dropout, in place. The next op applies the derivatives."""

    def __init__(
        self,
        partition: BatchPartition,
        source: OpOutput,
        activation: Elementwise,
        dropout: Dropout | None,
    ) -> None:
        self.formula, self.dropout, values = activation.formula, dropout, source.values
        assert partition.shares_activations or values.transposed or not values.shared
        self.parameters = _to_kernel_arguments(activation.parameters)
        derivatives = source.gradient and Buffer(
            partition, values.feature_count, transposed=values.transposed
        )
        self.output = OpOutput(values, source.gradient, derivatives)
        self.output.bias_gradient = source.bias_gradient
        self.output.has_zeros = has_sparse_output(activation, dropout.rate if dropout else 0)

    def forward(self, batch_slice: BatchSlice) -> Calls:
        values = self.output.values[batch_slice]
        derivatives = self.output.get_derivatives(batch_slice)
        dropout = self.dropout.get_kernel_arguments(batch_slice) if self.dropout else (None, None)
        constants = bool(self.dropout) and self.output.values.transposed, self.formula
        return [
            kernels.activate(values, values, derivatives, *dropout, *constants, *self.parameters)
        ]


@dataclass(frozen=True)
class Dropout:
    rate: float
    layer_index: int
    rng_key: Array
    """Shape (1,): an RNG key, regenerated for each micro-batch."""

    def get_kernel_arguments(self, batch_slice: BatchSlice) -> tuple[Array, Array]:
        offset = self.layer_index * 0x2545F491 + batch_slice.samples.start
        return self.rng_key, np.array([int(self.rate * kernels.DROPOUT_RANGE), offset], np.int64)


class AxisActivationOp(Op):
    """An activation over all features of a sample, such as softmax."""

    def __init__(self, partition: BatchPartition, source: OpOutput, activation: Axiswise) -> None:
        self.source, self.activation = source, activation
        self.result = Buffer(partition, source.values.feature_count)
        self.output = OpOutput(self.result, source.gradient)

    def forward(self, batch_slice: BatchSlice) -> Calls:
        logits = self.source.values[batch_slice]
        return [kernels.activate_axis(self.result[batch_slice], logits, self.activation.formula)]

    def backward(self, batch_slice: BatchSlice) -> Calls:
        gradient, outputs = self.source.get_gradient(batch_slice), self.result[batch_slice]
        return [kernels.backpropagate_axis(gradient, outputs, self.activation.backward)]


def has_sparse_output(activation: Activation, dropout: float) -> bool:
    """Return whether about half of a layer's outputs and derivatives are zero."""
    return activation in (relu, relu6) or dropout >= 0.4


def make_activation_ops(
    partition: BatchPartition,
    source: OpOutput,
    activation: Activation,
    dropout: Dropout | None = None,
) -> list[Op]:
    """Return the ops that apply ``activation`` and ``dropout``; none for identity or fused ReLU."""
    if source.has_fused_relu:
        return []
    if isinstance(activation, Axiswise):
        transposes = make_transpose_ops(partition, source, transposed=False)
        return [
            *transposes,
            AxisActivationOp(partition, transposes[0].output if transposes else source, activation),
        ]
    if isinstance(activation, Elementwise) and (dropout or activation != linear):
        return [ElementwiseActivationOp(partition, source, activation, dropout)]
    return []


class LossOp(Op):
    """Computes each sample's loss and gradient, both times its entry of ``sample_weights``."""

    def __init__(
        self, logits: OpOutput, targets: Buffer, loss: Loss, sample_weights: Array, losses: Array
    ):
        self.output, self.targets, self.loss = logits, targets, loss
        self.sample_weights, self.losses = sample_weights, losses
        self.parameters = _to_kernel_arguments(loss.parameters)

    def forward(self, batch_slice: BatchSlice) -> Calls:
        logits = self.output
        call = kernels.compute_loss(
            logits.get_gradient(batch_slice),
            self.losses[batch_slice.samples],
            logits.values[batch_slice],
            logits.get_derivatives(batch_slice),
            self.targets[batch_slice],
            self.sample_weights[batch_slice.samples],
            self.loss.formula,
            self.targets.feature_count != logits.values.feature_count,
            *self.parameters,
        )
        return [call]


def _to_kernel_arguments(parameters: dict[str, float]) -> list[Array]:
    """Wrap values in arrays, which are run-time arguments: a new value needs no recompilation."""
    return [np.array([value]) for value in parameters.values()]
