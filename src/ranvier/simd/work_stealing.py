"""The lock-free work-stealing protocol that the engine and the array functions share.

A coordinator thread publishes a phase in a control block of int64 words. It and any active workers
claim the phase's tasks. There is no barrier: the coordinator runs every task that no worker claims,
so a preempted worker delays it only while holding a task.

Loads are acquire, stores are release, and read-modify-writes are both. Two synchronization edges
are required on a weakly ordered processor such as Arm:

1. The release store of `_TOKEN` pairs with a worker's acquire load. The worker then sees the
   phase's arguments and the output of all earlier phases.
2. Each release increment of `_FINISHED_COUNT` pairs with the coordinator's acquire load, through
   the release sequence that the increments form. The coordinator then sees every task's output,
   and may overwrite or free what the tasks read.

Every other access needs only atomicity. No thread stores one word and relies on a later load of
another being ordered after it, so sequential consistency is not required.
"""

import abc
from typing import ClassVar

import numpy as np

from ranvier.simd.atomics import AtomicInt64Array
from ranvier.simd.intrinsics import spin_wait
from ranvier.simd.memory import allocate
from ranvier.simd.trace import (
    Integer,
    Mask,
    Variable,
    as_integer,
    for_range,
    if_else,
    if_then,
    select,
    while_loop,
)
from ranvier.typing import Array

MAX_THREADS = 256

SLOT_WORDS = 16
"""128 bytes prevent false sharing: one cache line on Apple silicon, a prefetched pair on x86."""

# Indices in the control block. Python writes KEEP_ACTIVE, GENERATION and ACTIVE_WORKERS with plain
# stores. They guard no data: a stale value only changes when a worker starts or exits.
_TOKEN, _FINISHED_COUNT, KEEP_ACTIVE, GENERATION, USER_DATA = range(0, 5 * SLOT_WORDS, SLOT_WORDS)
ACTIVE_WORKERS = USER_DATA + 2 * SLOT_WORDS  # For each worker index, its generation or 0.
_CLAIMS = ACTIVE_WORKERS + MAX_THREADS  # One slot for each task index.

_TAG_BITS = 20  # A token packs a sequence number above a tag, so that one load reads both.
_TAG_MASK = (1 << _TAG_BITS) - 1


def allocate_control_block(max_task_count: int) -> Array:
    """Allocate a zeroed control block for phases of up to ``max_task_count`` tasks."""
    control_block: Array = allocate(1, _CLAIMS + SLOT_WORDS * max_task_count, np.int64)[0]
    return control_block


class TaskScheduler(abc.ABC):
    """Emits the protocol inline. A subclass defines what a phase's tag and tasks mean.

    The two slots at `USER_DATA` belong to the subclass. A control block has one coordinator at a
    time.
    """

    chunk_count: ClassVar[int]
    """Number of separately claimed chunks in a task. They share the task's claim slot."""
    max_spin_count: ClassVar[int]
    """Polls without a new phase after which a worker exits, unless `KEEP_ACTIVE` is set."""

    def __init__(self, control_block: AtomicInt64Array) -> None:
        self.control_block = control_block

    @abc.abstractmethod
    def load_counts(self, tag: Integer) -> tuple[Integer, Integer]:
        """Return a phase's task count and thread count. The phase may already have finished."""

    @abc.abstractmethod
    def emit_chunk(self, tag: Integer, task_index: Integer, chunk_index: Integer) -> None:
        """Emit one claimed chunk. The phase cannot finish before the chunk does."""

    def emit_phase(self, tag: Integer) -> None:
        """Emit the coordinator: publish the phase ``tag``, claim tasks, and wait for the rest."""
        block, (task_count, thread_count) = self.control_block, self.load_counts(tag)
        final_count = block[_FINISHED_COUNT] + task_count * self.chunk_count
        token = (block[_TOKEN] | _TAG_MASK) + 1 + tag
        block[_TOKEN] = token  # Release: edge 1.
        self._emit_claims(token, as_integer(0), task_count, thread_count)
        spin_count = Variable(as_integer(0))
        for _ in while_loop(lambda: block[_FINISHED_COUNT] < final_count):  # Acquire: edge 2.
            _emit_spin_wait(spin_count)

    def emit_worker_loop(self, worker_index: Integer, generation: Integer) -> None:
        """Emit a worker, which exits when it is idle or its ``generation`` is replaced."""
        block = self.control_block
        last_token, spin_count = Variable(as_integer(0)), Variable(as_integer(0))

        def should_poll() -> Mask:
            is_needed = (spin_count.value < self.max_spin_count) | (block[KEEP_ACTIVE] != 0)
            condition: Mask = is_needed & (block[GENERATION] == generation)
            return condition

        for _ in while_loop(should_poll):
            token = block[_TOKEN]  # Acquire: edge 1.
            for is_new_phase in if_else(token != last_token.value):
                if is_new_phase:
                    last_token.value = token
                    task_count, thread_count = self.load_counts(token & _TAG_MASK)
                    with if_then(worker_index < thread_count):
                        self._emit_claims(token, worker_index, task_count, thread_count)
                        spin_count.value = as_integer(0)
                else:
                    _emit_spin_wait(spin_count)
        # A plain store could erase the entry of this worker's replacement.
        block.compare_and_swap(ACTIVE_WORKERS + worker_index, generation, 0)

    def _emit_claims(
        self, token: Integer, worker_index: Integer, task_count: Integer, thread_count: Integer
    ) -> None:
        """Claim this thread's own tasks, whose data may be in its cache, then steal in reverse.

        A claim slot holds the identifier of the task's last claimed chunk. Identifiers only grow,
        so a worker with a stale ``token`` can claim nothing. Exclusion needs only the atomicity of
        the compare-and-swap, which must be strong: a failure has to mean that the chunk is claimed.
        """
        block, finished_count = self.control_block, Variable(as_integer(0))
        start = worker_index * task_count // thread_count
        stop = (worker_index + 1) * task_count // thread_count

        def report_finished() -> None:
            with if_then(finished_count.value > 0):
                block.fetch_add(_FINISHED_COUNT, finished_count.value)  # Release: edge 2.
                finished_count.value = as_integer(0)

        for offset in for_range(task_count):
            stolen_index = (stop - 1 - offset + task_count) % task_count
            task_index = select(start + offset < stop, start + offset, stolen_index)
            slot = _CLAIMS + SLOT_WORDS * task_index
            with if_then(start + offset == stop):  # Reading another thread's slot is a cache miss.
                report_finished()
            for chunk_index in for_range(self.chunk_count):
                chunk_id, last_id = token * self.chunk_count + chunk_index, block[slot]
                with (
                    if_then(last_id < chunk_id),
                    if_then(block.compare_and_swap(slot, last_id, chunk_id) == 1),
                ):
                    self.emit_chunk(token & _TAG_MASK, task_index, chunk_index)
                    finished_count.value += 1
        report_finished()


def _emit_spin_wait(spin_count: Variable[Integer]) -> None:
    spin_count.value = Integer(spin_wait.function(spin_count.value.ir))
