"""One caller's inference state: buffers, and a program that is rebound to each block of rows."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier.engine import kernels
from ranvier.engine.batch_partition import BatchPartition, Buffer
from ranvier.engine.dataset import Sparse, get_input_arrays
from ranvier.engine.inference_graph import InferenceGraphBuilder
from ranvier.engine.layers import Layer
from ranvier.engine.ops import OpOutput
from ranvier.engine.scheduler import Program, SchedulerState, run_phases
from ranvier.simd.arrays.row_function import RowFunction, bind_row_function
from ranvier.simd.intrinsics import load_word
from ranvier.simd.kernel import Call
from ranvier.simd.memory import (
    DATA_OFFSET,
    SHAPE_OFFSET,
    STRIDES_OFFSET,
    allocate,
    items_per_cache_line,
    round_up,
)
from ranvier.simd.scalar_jit import IntArray, ScalarFunction
from ranvier.system_memory import check_available_memory
from ranvier.typing import Array


class EnsembleSpec(NamedTuple):
    """Networks that read the same inputs, and whose weighted outputs are summed in float64."""

    weights: Sequence[float]
    preprocess: Callable[[Array, Array], Call]
    """Emits the call that maps raw rows, of any strides, to the networks' finite inputs."""


class WorkspaceKey(NamedTuple):
    """The block size, input dtype, thread count and sparsity that a workspace is planned for."""

    size: int
    dtype: Any
    """The dtype of dense inputs, or a tuple of those of a CSR matrix's three arrays."""
    thread_count: int
    has_zeros: bool
    slice_count: int = 1
    """If above 1, threads partition a block into this many slices of ``size`` rows."""


class _BlockLoop(NamedTuple):
    phase_count: int
    size: int
    slice_count: int
    offsets: IntArray
    """Per slice, the offsets of its input and output descriptors in the instruction buffer."""
    nonfinite_flag: IntArray


class Workspace:
    """The buffers and the program for one block of rows, planned on placeholder arrays.

    ``run(id(outputs), id(inputs))`` returns 1 if it detects a non-finite input, and otherwise 0.
    """

    def __init__(
        self,
        networks: Sequence[Sequence[Layer]],
        ensemble: EnsembleSpec | None,
        key: WorkspaceKey,
        check_finite: bool,
    ) -> None:
        self._key, self._nonfinite_flag = key, allocate(1, 1, np.int64)[0]
        self._lock = np.zeros(1, np.int64)
        flag = self._nonfinite_flag if check_finite else None
        builders = [
            InferenceGraphBuilder(
                BatchPartition(key.size, networks[0][0].weights.dtype),
                key.thread_count // key.slice_count,
            )
            for _ in range(key.slice_count)
        ]
        placeholders = [
            array
            for builder in builders
            for array in self._add_slice(builder, networks, ensemble, flag)
        ]
        phases = [[builder.setup_calls for builder in builders if builder.setup_calls] or [[]]]
        phases += (
            [*itertools.chain(*tasks)]
            for tasks in zip(*(builder.phases for builder in builders), strict=True)
        )
        self.program = Program(phases, key.thread_count, flushes_subnormals=False)
        offsets = np.array([*map(self.program.find_array_offsets, placeholders)], np.int64)
        blocks = _BlockLoop(len(phases), key.size, key.slice_count, offsets, self._nonfinite_flag)
        self._arguments, self._output = (self.program.scheduler_state, blocks), placeholders[1]
        self.run = _run_blocks.partial(*self._arguments)

    def _add_slice(
        self,
        builder: InferenceGraphBuilder,
        networks: Sequence[Sequence[Layer]],
        ensemble: EnsembleSpec | None,
        nonfinite_flag: Array | None,
    ) -> tuple[Array, Array]:
        """Plan one slice of a block, and return the placeholders of its inputs and outputs."""
        key, partition, first_layer = self._key, builder.partition, networks[0][0]
        is_sparse = isinstance(key.dtype, tuple)
        width = 1 if is_sparse else first_layer.input_count
        feature_count = width + sum(len(layer.biases) for layer in networks[0])
        feature_bytes = (
            round_up(key.size, items_per_cache_line(partition.dtype)) * first_layer.weights.itemsize
        )
        check_available_memory(3 * feature_count * feature_bytes, "running this network")
        source = np.empty((0, width), np.int64 if is_sparse else key.dtype)
        if is_sparse:
            self._csr_arrays = [np.empty(0, dtype) for dtype in key.dtype]
            values = builder.add_sparse_network(self._csr_arrays, source, networks[0]).values
        else:
            # The embeddings of an ensemble read a block's positions feature-major.
            transposed = not ensemble or builder.is_small_batch
            buffer = Buffer(partition, width, transposed=transposed)
            inputs, matrix = OpOutput(buffer, has_zeros=key.has_zeros), buffer[builder.batch_slice]
            if ensemble:
                builder.add_tasks([ensemble.preprocess(source, matrix if transposed else matrix.T)])
                values = _add_ensemble(builder, inputs, networks, ensemble.weights)
            else:
                builder.add_tasks([kernels.copy(matrix, source, nonfinite_flag)])
                values = builder.add_network(inputs, networks[0]).values
        result = values[builder.batch_slice]
        target = np.empty((1, values.feature_count), result.dtype)
        builder.add_tasks([kernels.copy(target, result if values.transposed else result.T)])
        return source, target

    def bind_like(self, inputs: Array, keeps_gil: bool) -> RowFunction:
        """Return a faster `run` for the shape and dtype of ``inputs``. Do not also use `run`."""
        shape, dtypes = (len(inputs), self._output.shape[1]), (inputs.dtype, self._output.dtype)
        return bind_row_function(
            _run_blocks, self._arguments, *dtypes, shape, keeps_gil, self._lock, self
        )

    def bind_input(self, csr_matrix: Sparse) -> None:
        for placeholder, array in zip(self._csr_arrays, get_input_arrays(csr_matrix), strict=True):
            self.program.bind(placeholder, array)


def _add_ensemble(
    builder: InferenceGraphBuilder,
    inputs: OpOutput,
    networks: Sequence[Sequence[Layer]],
    weights: Sequence[float],
) -> Buffer:
    total = Buffer(BatchPartition(builder.partition.size, np.float64), len(networks[0][-1].biases))
    for index, (layers, weight) in enumerate(zip(networks, weights, strict=True)):
        with builder.partition.reuse_scope():
            output = builder.add_transpose(builder.add_network(inputs, layers), transposed=False)
            values = output.values[builder.batch_slice]
        factor = np.array([weight], np.float64)
        builder.add_tasks(
            [kernels.add_scaled(total[builder.batch_slice], values, factor, index > 0)]
        )
    return total


@ScalarFunction
def _run_blocks(
    scheduler: SchedulerState, blocks: _BlockLoop, outputs_id: int, inputs_id: int
) -> int:
    """Run the program on each block of the arrays. Return 1 if an input is non-finite."""
    instructions = scheduler.instruction_buffer
    output_address = load_word(outputs_id + DATA_OFFSET)
    input_address = load_word(inputs_id + DATA_OFFSET)
    row_count = load_word(load_word(inputs_id + SHAPE_OFFSET))
    strides = load_word(inputs_id + STRIDES_OFFSET)
    blocks.nonfinite_flag[0] = start = 0
    run_phases(scheduler, 0, 1)
    while start < row_count and not blocks.nonfinite_flag[0]:
        for index in range(blocks.slice_count):
            source, target = blocks.offsets[2 * index], blocks.offsets[2 * index + 1]
            size = min(blocks.size, row_count - start)
            instructions[source] = input_address + start * load_word(strides)
            instructions[target] = output_address + start * instructions[target + 3]
            instructions[source + 1] = instructions[target + 1] = size
            instructions[source + 3] = load_word(strides)
            instructions[source + 4] = load_word(strides + 8)
            start += size
        run_phases(scheduler, 1, blocks.phase_count)
    return int(blocks.nonfinite_flag[0])
