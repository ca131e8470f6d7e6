"""The policy that decides when an array function wakes worker threads."""

import functools
import time

from ranvier import threads
from ranvier.simd.arrays import work_queue

# The cost of a call is the number of threads that it could keep busy.
_MIN_WAKEUP_COST = 32
_SECONDS_PER_COST_UNIT = 50e-6  # For the slowest formulas.
_MAX_GAP_SECONDS = 0.5e-3  # An idle worker polls for at least about this long.


class WakeupPolicy:
    """Wakes workers once a call, or a burst of calls, is large enough to amortize the wake-up."""

    def __init__(self) -> None:
        self._burst_end = self._next_check = 0.0
        self._checked_cost = self._thread_count = 1
        self._burst_cost = 0
        self._max_threads = 0  # Cached for one burst, since the query takes microseconds.

    def acquire_workers(self, cost: int) -> int:
        """Start workers for a call of ``cost``. Return the thread count, including the caller."""
        now = time.perf_counter()
        if now > self._burst_end:
            self._burst_cost = self._max_threads = 0
        self._burst_end = now + cost * _SECONDS_PER_COST_UNIT + _MAX_GAP_SECONDS
        self._burst_cost += cost
        if self._burst_cost < _MIN_WAKEUP_COST:
            return 1
        # Workers stay active during a burst, so most calls can skip the check for missing ones.
        if now > self._next_check or cost > self._checked_cost:
            self._next_check, self._checked_cost = now + _MAX_GAP_SECONDS / 2, cost
            self._max_threads = self._max_threads or threads.count_available_threads()
            count = min(cost, self._max_threads)
            self._thread_count = _get_worker_group().start_workers(count) if count > 1 else 1
        return min(cost, self._thread_count)


@functools.cache
def _get_worker_group() -> threads.WorkerGroup:
    return threads.WorkerGroup(work_queue.CONTROL_BLOCK, work_queue.load_worker_function())
