"""The compiled training loop: it shuffles the rows and coordinates the step's threads."""

import math
from typing import NamedTuple

import numpy as np

from ranvier.engine.scheduler import ABORTED, STOPPING, SchedulerState, run_phases
from ranvier.engine.updates import PENALTY
from ranvier.simd.intrinsics import (
    atomic_load,
    flush_subnormals,
    prefetch_word,
    restore_floating_point,
)
from ranvier.simd.scalar_jit import FloatArray, IntArray, ScalarFunction

RUNNING, REACHED_TARGET, DIVERGED, SKIPPED = range(4)
"""Statuses of `run_batches`. SKIPPED: a batch had zero weight, so the schedule must be reset."""

STEP, EPOCH, ROW = range(3)
"""Indices into ``counters``: steps taken, epochs finished, rows consumed in this epoch."""

START, STOP, RNG_KEY = range(3)
"""Indices into ``cursor``: the micro-batch's range of the row order, and its key for dropout."""

EPOCH_TOTAL_COUNT = 3
"""The totals per epoch: loss and penalty, each summed over rows, and the row count."""

_SHUFFLE_CHUNK_ROWS = 1 << 22
"""Shuffled at once, while the row order is in cache. More would delay Ctrl-C."""
_MAX_CACHED_ROWS, _SHUFFLE_PREFETCH_ROWS = 1 << 19, 64


class BatchState(NamedTuple):
    order: IntArray
    row_count: int
    size: int
    last_start: int
    """The first row of an epoch's last batch, which takes all remaining rows."""
    weights: FloatArray
    is_weighted: int
    counters: IntArray


class MicroBatchState(NamedTuple):
    phase_indices: IntArray
    """Shape (6, 3): the (start, update start, end) phases of the first, a middle and the last
    micro-batch of a regular batch, then the same for an epoch's last batch."""
    size: int
    loss_factor: float
    cursor: IntArray
    weight_scale: FloatArray
    """Shape (1,): the factor from a row's weight to its weight in the batch's loss."""
    losses: FloatArray


class UpdateState(NamedTuple):
    coefficients: FloatArray
    coefficient_count: int
    alpha: float
    squared_norms: FloatArray
    norm_count: int
    nonfinite_flag: FloatArray


@ScalarFunction
def run_batches(
    scheduler: SchedulerState,
    micro_batches: MicroBatchState,
    updates: UpdateState,
    schedule: FloatArray,
    totals: FloatArray,
    batches: BatchState,
    first_step: int,
    batch_count: int,
    seed: int,
    shuffle: int,
    target_loss: float,
) -> int:
    """Train on up to ``batch_count`` batches and return a status.

    Row 0 of ``schedule`` belongs to ``first_step``, and row 0 of ``totals`` to the current epoch.
    """
    float_state, status, counters = flush_subnormals(), RUNNING, batches.counters
    first_epoch = counters[EPOCH]
    for _ in range(batch_count):
        begin = counters[ROW]
        end = batches.row_count if begin >= batches.last_start else begin + batches.size
        if shuffle:
            _shuffle_ahead(batches, begin, end, seed)
        offset = EPOCH_TOTAL_COUNT * (counters[EPOCH] - first_epoch)
        batch_weight = _sum_weights(batches, begin, end)
        if batch_weight > 0:
            schedule_offset = updates.coefficient_count * (counters[STEP] - first_step)
            for index in range(updates.coefficient_count):
                updates.coefficients[index] = schedule[schedule_offset + index]
            updates.coefficients[PENALTY] += updates.alpha / batch_weight
            loss = _train_batch(scheduler, batches, micro_batches, begin, end, batch_weight, seed)
            if atomic_load(scheduler.control_block, ABORTED):
                break
            if updates.nonfinite_flag[0] or not math.isfinite(loss):
                status = DIVERGED
                break
            squared_norm = _sum_values(updates.squared_norms, updates.norm_count)
            penalty = squared_norm * updates.coefficients[PENALTY] / 2
            totals[offset] += (loss + penalty) * (end - begin)
            totals[offset + 1] += penalty * (end - begin)
            totals[offset + 2] += end - begin
            counters[STEP] += 1
        else:
            status = SKIPPED
        counters[ROW] = end
        if end == batches.row_count:
            counters[EPOCH] += 1
            counters[ROW] = 0
            if totals[offset] / totals[offset + 2] < target_loss:
                status = REACHED_TARGET
        if status != RUNNING or atomic_load(scheduler.control_block, STOPPING):
            break
    restore_floating_point(float_state)
    return status


@ScalarFunction
def _train_batch(
    scheduler: SchedulerState,
    batches: BatchState,
    micro_batches: MicroBatchState,
    begin: int,
    end: int,
    batch_weight: float,
    seed: int,
) -> float:
    """Train on ``order[begin:end]`` and return the loss. A non-finite loss skips the update."""
    loss, start, phases = 0.0, begin, micro_batches.phase_indices
    micro_batches.weight_scale[0] = micro_batches.loss_factor / batch_weight
    while start < end and math.isfinite(loss):
        count = min(micro_batches.size, end - start)
        rng_counter = batches.counters[EPOCH] * batches.row_count + start
        micro_batches.cursor[START], micro_batches.cursor[STOP] = start, start + count
        micro_batches.cursor[RNG_KEY] = _generate_random_bits(~seed, rng_counter)
        position = 2 if start + count == end else 0 if start == begin else 1
        offset = 3 * (position + (3 if end == batches.row_count else 0))
        run_phases(scheduler, phases[offset], phases[offset + 1])
        loss += _sum_values(micro_batches.losses, count)
        if math.isfinite(loss):
            run_phases(scheduler, phases[offset + 1], phases[offset + 2])
        start += count
    return loss


@ScalarFunction
def _sum_weights(batches: BatchState, begin: int, end: int) -> float:
    if not batches.is_weighted:
        return float(end - begin)
    total = 0.0
    for row in range(begin, end):
        total += batches.weights[batches.order[row]]
    return total


@ScalarFunction
def _sum_values(values: FloatArray, count: int) -> float:
    """Sum ``values[:count]`` with two accumulators, which halves the dependency chain."""
    even, odd = 0.0, values[count - 1] if count & 1 else 0.0
    for pair in range(count >> 1):
        even += values[2 * pair]
        odd += values[2 * pair + 1]
    return even + odd


@ScalarFunction
def _shuffle_ahead(batches: BatchState, begin: int, end: int, seed: int) -> None:
    """Continue the epoch's Fisher-Yates shuffle past the next batch, whose rows are prefetched."""
    order, start = batches.order, _find_shuffle_end(batches, begin)
    if begin == 0:
        start = 0
        for row in range(batches.row_count):
            order[row] = row
    for row in range(start, _find_shuffle_end(batches, end)):
        if batches.row_count > _MAX_CACHED_ROWS:
            prefetch_word(order, _draw_swap_index(batches, row + _SHUFFLE_PREFETCH_ROWS, seed))
        other = _draw_swap_index(batches, row, seed)
        order[row], order[other] = order[other], order[row]


@ScalarFunction
def _find_shuffle_end(batches: BatchState, row: int) -> int:
    """Return the end of the chunk that holds the end of the batch that starts at ``row``."""
    chunk_count = (row + batches.size) // _SHUFFLE_CHUNK_ROWS + 1
    return min(chunk_count * _SHUFFLE_CHUNK_ROWS, batches.row_count)


@ScalarFunction
def _draw_swap_index(batches: BatchState, row: int, seed: int) -> int:
    """Return an index in ``range(row, row_count)``, determined by ``seed`` and the epoch."""
    bits = _generate_random_bits(seed, batches.counters[EPOCH] * batches.row_count + row)
    return row + int(bits * 2.0**-53 * (batches.row_count - row))


@ScalarFunction
def _generate_random_bits(seed: int, counter: int) -> int:
    """Return 53 bits of element ``counter`` of the SplitMix64 sequence."""
    bits = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11)))
