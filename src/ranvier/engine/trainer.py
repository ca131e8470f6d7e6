"""The trainer: one network's buffers and step program, planned once per data signature."""

import functools
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.engine import loop
from ranvier.engine.batch_partition import BatchPartition, MicroBatch
from ranvier.engine.dataset import TrainingData, get_input_arrays
from ranvier.engine.layers import Layer
from ranvier.engine.normalization import TrainableBatchNorm
from ranvier.engine.ops import Op
from ranvier.engine.plan import ParallelConfig, Planner, choose_parallel_config, count_weights
from ranvier.engine.scheduler import Phase, Program
from ranvier.engine.training_graph import DataSignature, TrainingGraph
from ranvier.engine.updates import ParameterBounds, UpdateConfig, Updater, WorkingBuffer
from ranvier.optimizers import SGD
from ranvier.simd.memory import allocate, ceil_div, items_per_cache_line
from ranvier.system_memory import check_available_memory
from ranvier.typing import Array

MAX_STEPS_PER_CALL = 1 << 14
"""The maximum number of steps in one call of compiled code."""
_SLOW_STEP_MACS = 200_000_000
"""Above this, steps run on another thread so that Ctrl-C is handled promptly."""
_SAMPLE_MACS, _UPDATE_MACS = 500, 32
"""The cost of gathering a sample and of updating a weight, in forward multiply-accumulates."""


class TrainerConfig(NamedTuple):
    """Everything besides the layers that determines the step program."""

    signature: DataSignature
    update_config: UpdateConfig | None
    """If None, a step only computes the gradients in the parameter buffers."""
    batch_sizes: tuple[int, int]
    """The size of a regular batch and of an epoch's last batch."""
    parallel_config: ParallelConfig
    use_bfloat16: bool
    """Whether GEMM operands are bfloat16."""

    @classmethod
    def from_data(
        cls,
        layers: Sequence[Layer],
        data: TrainingData,
        update_config: UpdateConfig | None,
        batch_size: int,
        max_threads: int | None,
        use_bfloat16: bool = False,
    ) -> TrainerConfig:
        signature = DataSignature.from_data(data, layers[0])
        if update_config and update_config.clip_norm:
            # Dense inputs stay dense, or recording statistics would change the norm's sum order.
            signature = signature._replace(is_sparse=len(signature.input_types) > 1)
        batch_sizes = _compute_batch_sizes(layers, len(data.targets), batch_size)
        parallel_config = choose_parallel_config(
            layers, max(batch_sizes), signature.is_sparse, max_threads
        )
        return cls(signature, update_config, batch_sizes, parallel_config, use_bfloat16)


class Trainer:
    """Trains working copies of the layers' parameters; `store` writes them back.

    ``instrument(ops, partition, counters)`` returns the ops with read-only ones inserted.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        config: TrainerConfig,
        data: TrainingData,
        instrument: Callable[[list[Op], BatchPartition, Array], list[Op]] | None = None,
        bounds: Sequence[ParameterBounds] = (),
    ) -> None:
        start_time = time.perf_counter()
        signature, update_config, batch_sizes, parallel_config, use_bfloat16 = config
        micro_batch_size, thread_slice_count, reduction_slice_count, thread_count = parallel_config
        self.layers = layers
        self.config = config
        self.update_config = update_config or UpdateConfig(SGD())
        self.batch_size = batch_sizes[0]
        self.step_macs = (count_weights(layers) + _SAMPLE_MACS) * (max(batch_sizes) + _UPDATE_MACS)
        partition = BatchPartition(
            micro_batch_size,
            layers[0].weights.dtype,
            thread_slice_count,
            reduction_slice_count,
            shares_activations=signature.is_sparse or any(layer.normalization for layer in layers),
        )
        is_csr = len(signature.input_types) > 1
        _check_memory(layers, partition, self.update_config, is_csr)

        loss_factor = signature.loss.get_reduction_factor(len(layers[-1].biases))
        micro_batches = self._micro_batches = _create_micro_batch_state(partition, loss_factor)
        self.counters = np.zeros(3, np.int64)
        records_statistics = instrument is not None
        self._graph = TrainingGraph(
            partition,
            layers,
            signature,
            micro_batches,
            update_config,
            use_bfloat16,
            records_statistics,
        )
        ops = self._graph.ops
        if instrument:
            ops = instrument(ops, partition, self.counters)
        planner = Planner(ops, partition, thread_count, records_statistics)
        self.parameter_buffers = [
            buffer for op in planner.trainable_ops for buffer in op.parameter_buffers
        ]
        statistics = [buffer for op in planner.trainable_ops for buffer in op.running_statistics]
        self.working_buffers: list[WorkingBuffer] = [*self.parameter_buffers, *statistics]
        buffers_by_id = {id(buffer.source): buffer for buffer in self.parameter_buffers}
        for values, lower, upper in bounds:
            buffers_by_id[id(values)].set_bounds(lower, upper)
        updater = Updater(self.update_config, self.parameter_buffers)
        self.program = _build_program(
            planner, updater if update_config else None, batch_sizes, micro_batches.phase_indices
        )

        self._update_state = _create_update_state(updater)
        self._totals = np.zeros((MAX_STEPS_PER_CALL + 2, loop.EPOCH_TOTAL_COUNT))
        self.epoch_totals = self._totals[0]
        """The totals of the current epoch; see `loop.EPOCH_TOTAL_COUNT`."""
        self._schedule = np.empty((MAX_STEPS_PER_CALL, len(updater.coefficients)))
        self._bind_data(data)
        self.planning_seconds = time.perf_counter() - start_time

    def is_compatible(self, layers: Sequence[Layer], config: TrainerConfig) -> bool:
        """Return whether `restart` suffices for ``layers`` of the same network and ``config``."""
        return config == self.config and all(
            all(map(operator.is_, new[:2], old[:2], strict=True)) and new.dropout == old.dropout
            for new, old in zip(layers, self.layers, strict=True)
        )

    def restart(self, data: TrainingData) -> None:
        """Reload the parameters, reset all state and bind ``data``, of the same signature."""
        for buffer in self.working_buffers:
            buffer.load()
        self.counters[:] = self.epoch_totals[:] = 0
        self._bind_data(data)

    def release(self) -> None:
        """Drop the references to the training data until `restart`."""
        del self._data, self.order

    def _bind_data(self, data: TrainingData) -> None:
        inputs, targets, _, weights = data
        self.row_count, last_size = len(targets), self.config.batch_sizes[1]
        self.batches_per_epoch = (self.row_count - last_size) // self.batch_size + 1
        self.order = np.arange(self.row_count, dtype=np.int64)
        self.losses: list[float] = []
        self.penalties: list[float] = []
        self._first_step = self.scheduled_end = 0
        placeholders = *self._graph.inputs, self._graph.targets
        arrays = *get_input_arrays(inputs), targets
        for placeholder, array in zip(placeholders, arrays, strict=True):
            self.program.bind(placeholder, array)
        self._graph.selection.bind_data(self.program, data, self.order)
        batches = loop.BatchState(
            self.order,
            self.row_count,
            self.batch_size,
            last_start=self.row_count - last_size,
            weights=np.ones(0) if weights is None else weights,
            is_weighted=weights is not None,
            counters=self.counters,
        )
        state = self.program.scheduler_state, self._micro_batches, self._update_state
        # Keep the data alive: the program holds only the addresses of its arrays.
        self._data = data, loop.run_batches.partial(*state, self._schedule, self._totals, batches)

    def store(self) -> None:
        for buffer in self.working_buffers:
            buffer.store()

    def get_state(self, include_latest: bool) -> dict[str, Array]:
        """Return the optimiser state, the averaged and optionally the latest parameters, by name.

        The arrays may be views.
        """
        return {
            name: buffer.to_source_layout(matrix)
            for name, (buffer, matrix) in self._get_state_matrices(include_latest).items()
        }

    def set_state(self, state: Mapping[str, Array]) -> None:
        """Restore the arrays that `get_state` returned, and ignore other keys."""
        for name, (buffer, matrix) in self._get_state_matrices(include_latest=True).items():
            if name in state:
                buffer.assign(matrix, state[name])

    def _get_state_matrices(self, include_latest: bool) -> dict[str, tuple[WorkingBuffer, Array]]:
        matrices: dict[str, tuple[WorkingBuffer, Array]] = {}
        for index, buffer in enumerate(self.parameter_buffers):
            named = dict(zip(self.update_config.optimizer.state, buffer.state, strict=True))
            named |= {"average": buffer.result} if self.update_config.average else {}
            matrices |= {f"{name}.{index}": (buffer, matrix) for name, matrix in named.items()}
        return matrices | {
            f"latest.{index}": (buffer, buffer.values)
            for index, buffer in enumerate(self.working_buffers if include_latest else ())
        }

    def set_learning_rates(self, rates: Array) -> None:
        """Set the learning rates of the next ``len(rates)`` steps, up to `MAX_STEPS_PER_CALL`."""
        self._first_step = step = int(self.counters[loop.STEP])
        self.scheduled_end = step + len(rates)
        steps = np.arange(step + 1.0, self.scheduled_end + 1)
        self._schedule[: len(rates)] = self.update_config.compute_coefficients(rates, steps)

    def run(
        self, batch_count: int, seed: int = 0, shuffle: bool = False, target_loss: float = -np.inf
    ) -> int:
        """Train on ``batch_count`` batches, whose rates must be set. Return the loop's status."""
        step, epoch, _ = self.counters.tolist()
        assert self._first_step <= step <= self.scheduled_end - batch_count
        run_batches = functools.partial(
            self._data[1], self._first_step, batch_count, seed, shuffle, target_loss
        )
        try:
            with self.program.keep_workers_active():
                is_slow = self.step_macs > _SLOW_STEP_MACS
                return self.program.run_interruptible(run_batches) if is_slow else run_batches()
        finally:  # KeyboardInterrupt is raised as compiled code returns; keep its results.
            if finished_epochs := int(self.counters[loop.EPOCH]) - epoch:
                for loss, penalty, row_count in self._totals[:finished_epochs].tolist():
                    self.losses.append(loss / row_count if row_count else 0.0)
                    self.penalties.append(penalty / row_count if row_count else 0.0)
                self.epoch_totals[:] = self._totals[finished_epochs]
                self._totals[1 : finished_epochs + 1] = 0

    def compute_gradient(self) -> float:
        """Compute one batch's gradients in the buffers. Return its loss, or inf on overflow."""
        for buffer in self.parameter_buffers:
            if buffer.must_clear:
                buffer.gradient[...] = 0
        self.set_learning_rates(np.zeros(1))
        if self.run(1) == loop.DIVERGED:
            return np.inf
        self.penalties.pop()
        return self.losses.pop()


def _compute_batch_sizes(
    layers: Sequence[Layer], row_count: int, batch_size: int
) -> tuple[int, int]:
    """Return the size of a regular batch and of an epoch's last batch."""
    size = min(batch_size, row_count)
    last = row_count % size or size
    if any(layer.normalizes_batch for layer in layers):
        if size == 1:
            raise ValueError(
                "normalization='batch' requires at least 2 rows per batch to estimate a variance;"
                f" got batch_size={batch_size} and {row_count} training rows"
            )
        if last == 1:
            return size, size + 1
    return size, last


def _create_micro_batch_state(
    partition: BatchPartition, loss_factor: float
) -> loop.MicroBatchState:
    line = allocate(1, 4, np.int64)[0]  # Other cores then miss the cache once per micro-batch.
    return loop.MicroBatchState(
        phase_indices=np.zeros((6, 3), np.int64),
        size=partition.size,
        loss_factor=loss_factor,
        cursor=line[:3],
        weight_scale=line[3:].view(np.float64),
        losses=partition.allocate_per_sample(np.float64),
    )


def _create_update_state(updater: Updater) -> loop.UpdateState:
    coefficients, squared_norms = updater.coefficients, updater.squared_norms
    return loop.UpdateState(
        coefficients,
        len(coefficients),
        updater.config.alpha,
        squared_norms,
        len(squared_norms),
        updater.nonfinite_flag,
    )


def _build_program(
    planner: Planner, updater: Updater | None, batch_sizes: Sequence[int], phase_indices: Array
) -> Program:
    """Plan each distinct micro-batch, and fill `loop.MicroBatchState.phase_indices`."""
    for op in planner.ops:
        if isinstance(op, TrainableBatchNorm):
            op.bind_updater(updater)
    phases: list[Phase] = []
    planned: dict[MicroBatch, tuple[int, int, int]] = {}
    phase_ranges, full_size = [], planner.partition.size
    for size in batch_sizes:
        full_count = ceil_div(size, full_size) - 1
        last = MicroBatch(size - full_count * full_size, is_first=full_count == 0)
        first = MicroBatch(full_size, is_last=False) if full_count > 0 else last
        middle = MicroBatch(full_size, is_first=False, is_last=False) if full_count > 1 else last
        for micro_batch in (first, middle, last):
            if micro_batch not in planned:
                start, forward_backward = len(phases), planner.plan_forward_backward(micro_batch)
                phases += forward_backward + planner.plan_update(micro_batch, updater)
                planned[micro_batch] = start, start + len(forward_backward), len(phases)
            phase_ranges.append(planned[micro_batch])
    phase_indices[:] = phase_ranges
    return Program(phases, planner.thread_count)


def _check_memory(
    layers: Sequence[Layer], partition: BatchPartition, update_config: UpdateConfig, is_sparse: bool
) -> None:
    padding = 2 * items_per_cache_line(partition.dtype)
    weight_count = sum((len(layer.weights) + padding) * len(layer.biases) for layer in layers)
    copy_count = 2 + len(update_config.optimizer.state) + bool(update_config.average)
    input_count = 0 if is_sparse else len(layers[0].weights)
    feature_count = 2 * input_count + 4 * sum(len(layer.biases) for layer in layers)
    item_count = weight_count * copy_count + feature_count * (partition.size + padding)
    check_available_memory(item_count * np.dtype(partition.dtype).itemsize, "training this network")
