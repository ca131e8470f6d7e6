"""Programs: kernel calls that are planned once in Python and run in compiled code, without the GIL.

A program is a list of phases, which run in order. A phase is a list of tasks, which `work_stealing`
distributes among threads. A task is a list of kernel calls.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from ranvier import threads
from ranvier.simd.atomics import WORD_BYTES, AtomicInt64Array
from ranvier.simd.intrinsics import call_kernel, flush_subnormals, load_word, restore_floating_point
from ranvier.simd.kernel import Call, encode_array_descriptor
from ranvier.simd.scalar_jit import IntArray, Intrinsic, ScalarFunction
from ranvier.simd.trace import Integer, Variable, as_integer, if_else, while_loop
from ranvier.simd.work_stealing import KEEP_ACTIVE, USER_DATA, TaskScheduler, allocate_control_block
from ranvier.typing import Array

Task = list[Call]
Phase = list[Task]

# Python sets STOPPING and ABORTED with plain stores, since they guard no data. A worker that saw
# ABORTED and skipped calls then increments the finished count. That increment's release ordering
# and read-read coherence guarantee that the coordinator sees ABORTED too, and discards the step.
STOPPING, ABORTED, _INSTRUCTION_ADDRESS, _THREAD_COUNT = range(USER_DATA, USER_DATA + 4)
_ABORT_TIMEOUT_SECONDS = 0.08
_SIGNAL_POLL_SECONDS = 0.02  # On Windows, Ctrl-C does not interrupt a wait.


class SchedulerState(NamedTuple):
    """The parts of a `Program` that compiled code receives."""

    control_block: IntArray
    instruction_buffer: IntArray
    thread_count: int
    flushes_subnormals: int
    """Whether the coordinator flushes subnormal numbers to zero; the workers must match it."""


class Program:
    """``phases`` encoded as an int64 instruction buffer, for up to ``thread_count`` threads.

    The buffer holds the offset of each phase's first task entry, then each task entry (the offset
    of its first call), then the calls: the next call's offset, a kernel address and its arguments.
    """

    def __init__(
        self, phases: Sequence[Phase], thread_count: int = 1, flushes_subnormals: bool = True
    ) -> None:
        self._calls: list[tuple[int, Call]] = []
        self._array_offsets: dict[int, list[int]] = {}
        tasks = [task for phase in phases for task in phase]
        words = list(itertools.accumulate(map(len, phases), initial=len(phases) + 1))
        words += [0] * (len(tasks) + 1)
        for entry, task in enumerate([*tasks, []], start=len(phases) + 1):
            words[entry] = len(words)
            for call in task:
                self._calls.append((len(words) + 2, call))
                words += (
                    len(words) + 2 + len(call.encoded_arguments),
                    call.address,
                    *call.encoded_arguments,
                )
        max_task_count = max(map(len, phases))
        self.control_block = allocate_control_block(max_task_count)
        self.scheduler_state = SchedulerState(
            self.control_block,
            np.array(words, np.int64),
            min(thread_count, max_task_count),
            flushes_subnormals,
        )
        self.control_block[_INSTRUCTION_ADDRESS] = (
            self.scheduler_state.instruction_buffer.ctypes.data
        )
        self.control_block[_THREAD_COUNT] = self.scheduler_state.thread_count
        run_worker = functools.partial(_worker_loop, self.scheduler_state)
        self._workers = threads.WorkerGroup(self.control_block, run_worker)
        if self.scheduler_state.thread_count > 1:
            _worker_loop.load()  # On this thread, so that a compilation error propagates.

    def find_array_offsets(self, array: Array) -> list[int]:
        """Return the offset of each descriptor of ``array`` (by identity) in the instructions."""
        if not self._array_offsets:
            for start, call in self._calls:
                for offset, argument in call.iterate_descriptors():
                    self._array_offsets.setdefault(id(argument), []).append(start + offset)
        return self._array_offsets.get(id(array), [])

    def bind(self, placeholder: Array, array: Array) -> None:
        """Replace ``placeholder`` with ``array`` in every call. The caller keeps it alive."""
        words = encode_array_descriptor(array)
        for start in self.find_array_offsets(placeholder):
            self.scheduler_state.instruction_buffer[start : start + len(words)] = words

    def start_workers(self, max_threads: int) -> None:
        """Start up to ``max_threads - 1`` workers, which exit when no new phase arrives."""
        if max_threads > 1:
            self._workers.start_workers(max_threads)

    @contextlib.contextmanager
    def keep_workers_active(self) -> Iterator[None]:
        """Start all workers, and prevent them from exiting while idle inside the context."""
        try:
            self.control_block[KEEP_ACTIVE] = True
            self.start_workers(self.scheduler_state.thread_count)
            yield
        finally:
            self.control_block[KEEP_ACTIVE] = False

    def run_interruptible(self, coordinate: Callable[[], int]) -> int:
        """Call ``coordinate`` on another thread, so that Ctrl-C can interrupt a long step.

        The step then has `_ABORT_TIMEOUT_SECONDS` to finish, after which its calls are skipped.
        """
        coordinator = threads.submit_or_run(coordinate)
        try:
            while not coordinator.done():
                futures.wait([coordinator], _SIGNAL_POLL_SECONDS)
        finally:
            self.control_block[STOPPING] = True
            try:
                futures.wait([coordinator], _ABORT_TIMEOUT_SECONDS)
            finally:
                self.control_block[ABORTED] = True
                futures.wait([coordinator])
                self.control_block[STOPPING] = self.control_block[ABORTED] = False
        status: int = coordinator.result()
        return status


class _PhaseScheduler(TaskScheduler):
    """A phase's tag is its index in the program."""

    chunk_count = 1
    max_spin_count = 3000  # Long enough to span the gap between two runs.

    def __init__(self, control_block: AtomicInt64Array) -> None:
        super().__init__(control_block)
        self._instructions = AtomicInt64Array(control_block[_INSTRUCTION_ADDRESS])

    def load_counts(self, tag: Integer) -> tuple[Integer, Integer]:
        return self._load_word(tag + 1) - self._load_word(tag), self.control_block[_THREAD_COUNT]

    def emit_chunk(self, tag: Integer, task_index: Integer, chunk_index: Integer) -> None:
        entry = self._load_word(tag) + task_index
        offset, stop = Variable(self._load_word(entry)), self._load_word(entry + 1)
        for _ in while_loop(lambda: (offset.value < stop) & (self.control_block[ABORTED] == 0)):
            call_kernel.function(self._instructions.pointer, (offset.value + 1).ir)
            offset.value = self._load_word(offset.value)

    def _load_word(self, index: Integer) -> Integer:
        # A plain load suffices: offsets are constant, and kernel arguments change between phases.
        return Integer(load_word.function((self._instructions.address + index * WORD_BYTES).ir))


@Intrinsic
def _run_phase(array: Any, phase_index: Any) -> None:
    scheduler, tag = _PhaseScheduler(AtomicInt64Array.from_pointer(array)), Integer(phase_index)
    task_count, _ = scheduler.load_counts(tag)
    for is_serial in if_else(task_count == 1):
        if is_serial:
            scheduler.emit_chunk(tag, as_integer(0), as_integer(0))
        else:
            scheduler.emit_phase(tag)


@Intrinsic
def _poll_phases(array: Any, worker_index: Any, generation: Any) -> None:
    scheduler = _PhaseScheduler(AtomicInt64Array.from_pointer(array))
    scheduler.emit_worker_loop(Integer(worker_index), Integer(generation))


@ScalarFunction
def run_phases(state: SchedulerState, start: int, stop: int) -> int:
    """Coordinate the phases ``range(start, stop)`` of the program ``state``."""
    for phase_index in range(start, stop):
        _run_phase(state.control_block, phase_index)
    return 0


@ScalarFunction
def _worker_loop(state: SchedulerState, worker_index: int, generation: int) -> int:
    original_fp_state = flush_subnormals()
    if not state.flushes_subnormals:
        restore_floating_point(original_fp_state)
    _poll_phases(state.control_block, worker_index, generation)
    restore_floating_point(original_fp_state)
    return 0
