"""A long-lived process for one implementation at one thread count."""

import multiprocessing
import os
import time
from concurrent.futures import Future, ProcessPoolExecutor
from functools import lru_cache

from benchmarks.training.timer import StepTimer
from benchmarks.training.workloads import Workload


class Worker(ProcessPoolExecutor):
    """Isolates a library's thread pools and global settings from the other implementations."""

    def __init__(self, implementation: str, threads: int) -> None:
        super().__init__(max_workers=1, mp_context=multiprocessing.get_context("spawn"))
        self.implementation = implementation
        self.threads = threads

    def warm_up(self, workload: Workload) -> Future[None]:
        """Start compiling, and return at once so that workers can compile concurrently."""
        return self.submit(_warm_up, self.implementation, self.threads, workload)

    def measure_step_seconds(self, workload: Workload, min_seconds: float) -> float:
        return self.submit(
            _time_step, self.implementation, self.threads, workload, min_seconds
        ).result()


def clear_library_settings() -> None:
    """Keep later workers from inheriting a cap on threads or a forced choice of BLAS kernel."""
    for name in list(os.environ):
        if name.startswith("OPENBLAS_") or name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
            del os.environ[name]


# The rest runs in the worker, which caches the timer of its latest workload.
_get_timer = lru_cache(maxsize=1)(StepTimer)


def _warm_up(implementation: str, threads: int, workload: Workload) -> None:
    _get_timer(implementation, threads, workload)
    wait_until_idle()


def _time_step(implementation: str, threads: int, workload: Workload, min_seconds: float) -> float:
    seconds = _get_timer(implementation, threads, workload).measure_step_seconds(min_seconds)
    wait_until_idle()
    return seconds


def wait_until_idle(interval: float = 0.01, attempts: int = 50) -> None:
    """Thread pools spin for a while after their last task, which would slow the next timing."""
    for _ in range(attempts):
        start = time.process_time()
        time.sleep(interval)
        if time.process_time() - start < interval / 10:
            return
