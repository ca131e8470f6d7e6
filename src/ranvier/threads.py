"""Thread count selection and the process-wide thread pool.

The pool holds plain Python threads that run compiled code with the GIL released. Numba's own pools
are not safe after a fork or under concurrent use.
"""

import functools
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from ranvier.simd import work_stealing
from ranvier.simd.work_stealing import ACTIVE_WORKERS, GENERATION
from ranvier.typing import Array
from ranvier.validation import validate_integer

MAX_THREADS = work_stealing.MAX_THREADS

_GENERATION_NANOSECONDS = 500_000_000
"""Workers are replaced this often. Interpreter shutdown joins them, and a daemon thread that keeps
publishing phases would otherwise keep them alive forever."""

CancellationFlag = list[bool]
"""Becomes non-empty when a job should stop, after an exception or Ctrl-C in another job."""


def resolve_thread_count(requested: int | None, max_useful: int) -> int:
    """Return ``requested``, or the available thread count if None, capped at ``max_useful``."""
    if requested is not None:
        max_useful = min(max_useful, validate_integer(requested, "threads"))
    elif max_useful > 1:
        max_useful = min(max_useful, count_available_threads())
    return max(1, min(max_useful, MAX_THREADS))


def count_available_threads() -> int:
    """Count the cores that CPU affinity, the cgroup quota and ``OMP_NUM_THREADS`` allow."""
    count = _count_cpus()
    if sys.platform == "linux":
        count = min(count, len(os.sched_getaffinity(0)))
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(count, int(limit) or count) if limit.isdecimal() else count


def submit_or_run(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Run ``function(*arguments)`` in the pool, or synchronously if the pool rejects it."""
    future = try_submit(function, *arguments)
    if future is None:
        future = Future()
        future.set_result(function(*arguments))
    return future


def try_submit(function: Callable[..., Any], *arguments: Any) -> Future[Any] | None:
    """Submit ``function(*arguments)``, or return None if the pool rejects it, as at shutdown."""
    try:
        return _get_pool().submit(function, *arguments)
    except RuntimeError:
        return None


def run_parallel(jobs: Sequence[Callable[[CancellationFlag], Any]]) -> None:
    """Run ``jobs[0]`` on the calling thread and the other jobs in the pool, and wait for all."""
    cancelled: CancellationFlag = []
    futures = [submit_or_run(job, cancelled) for job in jobs[1:]]
    try:
        jobs[0](cancelled)
        for future in futures:
            future.result()
    finally:
        cancelled.append(True)
        wait(futures)


def run_queue[T](
    function: Callable[[T, int, CancellationFlag], Any],
    items: Sequence[T],
    thread_count: int,
    add_idle_threads: Callable[[int], None] | None = None,
) -> None:
    """Call ``function(item, threads_per_item, cancelled)`` for ``items``, started in order.

    The ``thread_count`` threads, which include the caller, are divided among concurrent calls.
    The last calls also get the threads that have no item left, unless ``add_idle_threads`` is
    given. It then receives each change in the number of idle threads, and the changes sum to 0.
    """
    queue, worker_count = deque(enumerate(items)), min(thread_count, len(items))
    last_wave_size = 0 if add_idle_threads else len(items) % max(worker_count, 1)
    exit_counter = itertools.count(1)

    def run_worker(worker_index: int, cancelled: CancellationFlag) -> None:
        while not cancelled:
            try:
                index, item = queue.popleft()
            except IndexError:
                break
            is_in_last_wave = index >= len(items) - last_wave_size
            call_count = last_wave_size if is_in_last_wave else worker_count
            function(item, (thread_count + index % call_count) // call_count, cancelled)
        if add_idle_threads:  # The last worker keeps one thread, on which the caller continues.
            is_last = next(exit_counter) == worker_count
            add_idle_threads((thread_count + worker_index) // worker_count - is_last)

    if items:
        if add_idle_threads:
            add_idle_threads(1 - thread_count)
        run_parallel([functools.partial(run_worker, index) for index in range(worker_count)])


def map_parallel[T, R](
    function: Callable[[T], R], items: Sequence[T], thread_count: int
) -> list[R]:
    """Return ``list(map(function, items))``, computed on up to ``thread_count`` threads."""
    results: dict[int, R] = {}

    def store_result(index: int, *_: object) -> None:
        results[index] = function(items[index])

    run_queue(store_result, range(len(items)), thread_count)
    return [results[index] for index in range(len(items))]


class WorkerGroup:
    """Starts the workers of a `work_stealing` control block.

    Args:
        control_block: The block that the workers poll.
        run_worker: The compiled worker loop, called as ``run_worker(worker_index, generation)``.
    """

    def __init__(self, control_block: Array, run_worker: Callable[[int, int], object]) -> None:
        self._words = control_block.data  # A memoryview is faster to index than an array.
        self._run_worker = run_worker

    def start_workers(self, thread_count: int) -> int:
        """Start the missing workers of ``thread_count`` threads, of which the caller is thread 0.

        Returns the number of threads available, which is lower if the pool rejects a worker.
        """
        words, now = self._words, time.monotonic_ns()
        generation = words[GENERATION]  # A generation is identified by its expiry time.
        if now > generation:
            generation = words[GENERATION] = now + _GENERATION_NANOSECONDS
        for worker_index in range(1, thread_count):
            if words[ACTIVE_WORKERS + worker_index] != generation:
                # The pool's lock orders these plain stores before the worker's first load.
                words[ACTIVE_WORKERS + worker_index] = generation
                if try_submit(self._run_worker, worker_index, generation) is None:
                    words[ACTIVE_WORKERS + worker_index] = 0
                    return worker_index
        return thread_count


@functools.cache
def _count_cpus() -> int:
    import joblib

    return int(joblib.cpu_count())


@functools.cache
def _get_pool() -> ThreadPoolExecutor:
    """The pool creates a thread only when none is idle."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="ranvier")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
