"""Jobs that can be suspended and divided, and a scheduler that runs them on idle threads."""

import functools
import heapq
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, Self

from ranvier import threads

type Task = Callable[[], object] | Job[object]
type Job[T] = Generator[Sequence[Task], None, T]
"""Work that can be suspended at each ``yield``. It resumes, on any thread, once the yielded
functions and jobs have run, which they may do in parallel."""


class _Entry(NamedTuple):
    priority: tuple[int, ...]
    """A job's sequence number, then the index of each nested task. The lowest runs first."""
    sequence_number: int
    step: Callable[[], None]


def run_job[T](job: Job[T], thread_count: int = 1) -> T:
    """Run ``job`` to its end, and return its result."""
    return run_jobs([job], thread_count)[0]


def run_jobs[T](jobs: Sequence[Job[T]], thread_count: int, round_robin: bool = False) -> list[T]:
    """Run ``jobs`` in a `JobScheduler`, and return their results."""
    with JobScheduler(thread_count, round_robin) as scheduler:
        results = [scheduler.submit(job) for job in jobs]
        scheduler.finish()
    return [result.result() for result in results]


class JobScheduler:
    """Runs jobs on the idle threads among ``thread_count``, of which the caller occupies one.

    Earlier jobs have priority. With ``round_robin``, the jobs alternate instead, so that those of
    equal length end together. Leaving the context cancels what `finish` has not run.
    """

    def __init__(self, thread_count: int, round_robin: bool = False) -> None:
        self._requested_count = 0
        """The sum of the unfinished jobs' ``thread_count``."""
        self._idle_count, self._round_robin = thread_count - 1, round_robin
        self._ready: list[_Entry] = []
        """A heap."""
        self._sequence, self._lock = itertools.count(), threading.Lock()
        self._workers: deque[Future[None]] = deque()
        self._is_cancelled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        wait(self._workers)
        self._ready.clear()

    def submit[T](self, task: Job[T] | Callable[[], T], thread_count: int = 1) -> Future[T]:
        """Queue ``task``, for which `run_foreground` leaves up to ``thread_count`` threads idle.

        Its result is set when it ends, at the latest during `finish`.
        """
        result = Future[T]()

        def set_result(value: T) -> None:
            result.set_result(value)
            with self._lock:
                self._requested_count -= thread_count

        with self._lock:
            self._requested_count += thread_count
        self._push_task(task, (next(self._sequence),), set_result)
        self._add_idle_threads(0)
        return result

    def run_foreground[T](
        self,
        function: Callable[[T, int, threads.CancellationFlag], Any],
        items: Sequence[T],
        thread_count: int,
    ) -> None:
        """As `threads.run_queue`, while the jobs run on the threads that have no item."""
        requested_count = self._requested_count
        thread_count = max(thread_count - requested_count, min(len(items), thread_count))
        on_change = self._add_idle_threads if requested_count else None
        threads.run_queue(function, items, thread_count, on_change)

    def finish(self) -> None:
        """Run the jobs to their end, also on the calling thread. Raise any job's exception."""
        self._run_worker()
        while self._workers:
            self._workers[0].result()
            self._workers.popleft()
        self._add_idle_threads(-1)

    def cancel(self) -> None:
        """Start no further step of any job."""
        with self._lock:
            self._is_cancelled = True

    def _add_idle_threads(self, count: int) -> None:
        """A negative ``count`` withdraws threads, each of which first completes its step."""
        with self._lock:
            self._idle_count += count
            self._start_workers()

    def _push_task(
        self, task: Task, priority: tuple[int, ...], on_end: Callable[[Any], None]
    ) -> None:
        step = functools.partial(self._run_step, task, priority, on_end)
        with self._lock:
            entry = _Entry(() if self._round_robin else priority, next(self._sequence), step)
            heapq.heappush(self._ready, entry)

    def _run_step(
        self, task: Task, priority: tuple[int, ...], on_end: Callable[[Any], None]
    ) -> None:
        """Run a function, or a job until its next ``yield``. ``on_end`` receives the result."""
        if callable(task):
            on_end(task())
            return
        try:
            subtasks = next(task)
        except StopIteration as stop:
            on_end(stop.value)
            return
        countdown = itertools.count(len(subtasks) - 1, -1)

        def resume_after_last(_: object) -> None:
            if next(countdown) <= 0:
                self._push_task(task, priority, on_end)

        for index, subtask in enumerate(subtasks):
            self._push_task(subtask, (*priority, index), resume_after_last)
        if not subtasks:
            resume_after_last(None)

    def _start_workers(self) -> None:
        for _ in range(0 if self._is_cancelled else min(self._idle_count, len(self._ready))):
            if worker := threads.try_submit(self._run_worker):
                self._idle_count -= 1
                self._workers.append(worker)

    def _run_worker(self) -> None:
        while True:
            with self._lock:
                if self._is_cancelled or not self._ready or self._idle_count < 0:
                    self._idle_count += 1
                    return
                step = heapq.heappop(self._ready).step
                self._start_workers()
            try:
                step()
            except BaseException:
                self.cancel()
                raise
