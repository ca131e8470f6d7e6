"""Planning of a training step: how a batch is partitioned, and the calls of each phase and task.

The order of every reduction depends only on the shapes, so a seed gives bit-identical results on
any number of threads. Costs are in multiply-accumulates (MACs) of the forward pass.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ranvier import threads
from ranvier.engine import kernels
from ranvier.engine.batch_partition import BatchPartition, MicroBatch
from ranvier.engine.layers import Layer
from ranvier.engine.linear import LinearOp, TrainableOp
from ranvier.engine.ops import BARRIER, Calls, Op
from ranvier.engine.partitioning import partition_units
from ranvier.engine.scheduler import Phase, Task
from ranvier.engine.updates import Updater
from ranvier.simd.gemm import TILE_ROWS
from ranvier.simd.memory import ceil_div, flatten_padded, items_per_cache_line, round_up
from ranvier.typing import Array

_MAX_MICRO_BATCH_SIZE = 1024
"""Larger batches are split so that buffers stay in cache. Sixteen threads still get 64 samples
each, which amortises reading all the weights."""
_MIN_THREAD_MACS = 80_000
"""The cost that justifies one more thread."""
_MIN_TASK_MACS, _MAX_TASKS_PER_THREAD = 16_000_000, 4
"""A thread gets an extra update task per this cost, so that faster threads can steal work."""
_MIN_REDUCTION_SLICE_SIZE, _MAX_SLICE_COUNT = 64, 16
_MIN_WIDE_LAYER_WEIGHTS, _MAX_MERGED_SLICE_SIZE = 4096, 256
_MAX_PREFETCHED_BYTES = 128 << 10


class ParallelConfig(NamedTuple):
    """The arguments of a `BatchPartition`, and the number of threads that run it."""

    micro_batch_size: int
    thread_slice_count: int
    reduction_slice_count: int
    thread_count: int


def count_weights(layers: Sequence[Layer]) -> int:
    return sum(layer.weights.size for layer in layers)


def choose_parallel_config(
    layers: Sequence[Layer], batch_size: int, is_sparse: bool, max_threads: int | None
) -> ParallelConfig:
    dtype, weight_count = layers[0].weights.dtype, count_weights(layers)
    # Above `min_slice_size`, a gradient is smaller to send between cores than the activations.
    activation_count = sum(sum(layer.weights.shape) for layer in layers)
    activation_count -= is_sparse * len(layers[0].weights)
    min_slice_size = max(_MIN_REDUCTION_SLICE_SIZE, weight_count // activation_count)
    has_batch_norm = any(layer.normalizes_batch for layer in layers)
    micro_batch_count = 1 if has_batch_norm else ceil_div(batch_size, _MAX_MICRO_BATCH_SIZE)
    even_size = ceil_div(batch_size, micro_batch_count)
    size = min(batch_size, round_up(even_size, items_per_cache_line(dtype)))
    useful_threads = weight_count * size // _MIN_THREAD_MACS
    thread_count = threads.resolve_thread_count(max_threads, useful_threads)

    def choose_slice_count(min_size: int) -> int:
        """Return a power of two, which ignores the thread count but usually divides evenly."""
        return 1 << max(1, min(size // min_size, useful_threads, _MAX_SLICE_COUNT)).bit_length() - 1

    base_count = choose_slice_count(min_slice_size)
    if any(layer.normalization for layer in layers):
        # Normalisation reduces per thread slice, so slices cannot depend on the thread count.
        min_size = min(max(size // 2, 16), 128)
        slice_count = base_count if base_count > 1 else choose_slice_count(min_size)
    elif thread_count <= base_count or (base_count > 1 and useful_threads < 16 * base_count):
        slice_count, thread_count = base_count, min(thread_count, base_count)
        # A wide layer packs its weights once per thread slice, so fewer slices are faster.
        is_wide = max(layer.weights.size for layer in layers) >= _MIN_WIDE_LAYER_WEIGHTS
        while (
            is_wide
            and slice_count % (2 * thread_count) == 0
            and size <= _MAX_MERGED_SLICE_SIZE * slice_count // 2
        ):
            slice_count //= 2
    else:
        slice_count = thread_count
    return ParallelConfig(size, slice_count, base_count, thread_count)


class Planner:
    """Arranges the ops' calls into phases of parallel tasks.

    With ``keeps_gradient``, each buffer's ``gradient`` holds the whole batch's after an update.
    """

    def __init__(
        self, ops: Sequence[Op], partition: BatchPartition, thread_count: int, keeps_gradient: bool
    ) -> None:
        self.keeps_gradient = keeps_gradient
        self.ops, self.partition, self.thread_count = ops, partition, thread_count
        self.trainable_ops = [op for op in ops if isinstance(op, TrainableOp)]

    def plan_forward_backward(self, micro_batch: MicroBatch) -> list[Phase]:
        """Plan the forward pass, loss and backward pass, with one task per thread slice."""
        tasks_by_slice = []
        buffers = [op.parameter_buffers[0] for op in self.ops if isinstance(op, LinearOp)]
        for batch_slice in self.partition.get_thread_slices(micro_batch):
            local_slices = self.partition.get_local_reduction_slices(batch_slice)
            gradients = (
                buffer.partial_gradients[local.slice_index]
                for local in local_slices
                for buffer in buffers
            )
            calls = self._emit_prefetch((buffer.values for buffer in buffers), for_write=False)
            calls += [call for op in self.ops for call in op.forward(batch_slice)]
            calls += self._emit_prefetch(gradients, for_write=True)
            calls += [call for op in self.ops[::-1] for call in op.backward(batch_slice)]
            tasks_by_slice.append(_split_at_barriers(calls))
        phases = [list(tasks) for tasks in zip(*tasks_by_slice, strict=True)]
        prepare_calls = [call for op in self.ops for call in op.prepare() if micro_batch.is_first]
        setup_phase = [
            [call for op, rows in assignment for call in op.emit_weight_packing(rows)]
            for assignment in (self._partition_rows(micro_batch) if micro_batch.is_first else [[]])
        ]
        setup_phase[0] += prepare_calls
        return [setup_phase, *phases] if any(setup_phase) else phases

    def plan_update(self, micro_batch: MicroBatch, updater: Updater | None) -> list[Phase]:
        """Plan the remaining weight gradients and, after the last micro-batch, the update."""
        largest = micro_batch if micro_batch.is_first else MicroBatch(self.partition.size)
        clips_gradient = updater and updater.config.clip_norm and micro_batch.is_last
        gradient_phase: Phase = []
        clipped_phase: Phase = []
        for assignment in self._partition_rows(micro_batch):
            gradient_phase.append([])
            clipped_phase.append([])
            for op, rows in assignment:
                gradient_phase[-1] += op.emit_weight_gradient(micro_batch, rows)
                for buffer, region in op.get_regions(rows) if micro_batch.is_last else ():
                    slice_count = len(op.get_reduction_slices(largest))
                    if not updater or clips_gradient or self.keeps_gradient:
                        gradient_phase[-1] += buffer.emit_gradient_reduction(region, slice_count)
                        slice_count = 1
                    if updater:
                        phase = clipped_phase if clips_gradient else gradient_phase
                        phase[-1].append(updater.emit_update(buffer, region, slice_count))
                        phase[-1] += buffer.emit_lazy_update(updater)
        if updater and clips_gradient:
            return [gradient_phase, [updater.emit_clip_factor()], clipped_phase]
        return [gradient_phase] if any(gradient_phase) else []

    def _emit_prefetch(self, matrices: Iterable[Array], for_write: bool) -> Calls:
        """A GEMM would wait for each line of a small matrix that is in another core's cache."""
        return [
            kernels.prefetch(flatten_padded(matrix), for_write)
            for matrix in matrices
            if self.thread_count > 1 and matrix.nbytes <= _MAX_PREFETCHED_BYTES
        ]

    def _partition_rows(self, micro_batch: MicroBatch) -> list[list[tuple[TrainableOp, slice]]]:
        matrices = [op.parameter_buffers[0].values for op in self.trainable_ops]
        macs = sum(matrix.size for matrix in matrices) * micro_batch.sample_count
        tasks_per_thread = min(
            _MAX_TASKS_PER_THREAD, 1 + macs // (self.thread_count * _MIN_TASK_MACS)
        )
        task_count = self.thread_count * tasks_per_thread if self.thread_count > 1 else 1
        costs = [op.get_row_cost() for op in self.trainable_ops]
        return [
            [(self.trainable_ops[index], rows) for index, rows in assignment]
            for assignment in partition_units([*map(len, matrices)], costs, task_count, TILE_ROWS)
        ]


def _split_at_barriers(calls: Calls) -> list[Task]:
    runs = itertools.groupby(calls, lambda call: call is BARRIER)
    return [[call for call in run if call] for is_barrier, run in runs if not is_barrier]
