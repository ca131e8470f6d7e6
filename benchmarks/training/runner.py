"""Timing every implementation on one workload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from benchmarks.common import count_available_cores, measure_min_times
from benchmarks.training.trainers import BFLOAT16, RANVIER
from benchmarks.training.worker import Worker
from benchmarks.training.workloads import Workload

_PEAK = "peak"


class Timing(NamedTuple):
    seconds_per_step: float
    threads: int


@dataclass(frozen=True)
class Result:
    """Each implementation at its best thread count, and the peak FLOP/s if Ranvier ran."""

    workload: Workload
    timings: dict[str, Timing]
    peak_flops: float | None

    def compute_speedup(
        self, implementation: str, bfloat16_baselines: bool = False
    ) -> float | None:
        """Return the fastest baseline's time divided by ``implementation``'s, if both ran."""
        baselines = [
            timing.seconds_per_step
            for name, timing in self.timings.items()
            if not name.startswith(RANVIER) and name.endswith(BFLOAT16) == bfloat16_baselines
        ]
        timing = self.timings.get(implementation)
        return min(baselines) / timing.seconds_per_step if timing and baselines else None

    @property
    def peak_flops_fraction(self) -> float | None:
        if self.peak_flops is None:
            return None
        min_seconds = self.workload.operations_per_step / self.peak_flops
        return min_seconds / self.timings[RANVIER].seconds_per_step


def run_benchmark(
    workload: Workload, workers: Sequence[Worker], rounds: int, seconds: float
) -> Result:
    """Time every worker, and the peak FLOP/s, once per round."""
    for future in [worker.warm_up(workload) for worker in workers]:
        future.result()

    timers: dict[Worker | str, Callable[[], float]] = {
        worker: partial(worker.measure_step_seconds, workload, seconds) for worker in workers
    }
    if any(worker.implementation == RANVIER for worker in workers):
        timers[_PEAK] = partial(_measure_seconds_per_flop, workload.dtype)
    best = measure_min_times(timers, rounds)

    timings: dict[str, Timing] = {}
    for worker in workers:
        timing = Timing(best[worker], worker.threads)
        timings[worker.implementation] = min(timing, timings.get(worker.implementation, timing))
    return Result(workload, timings, 1 / best[_PEAK] if _PEAK in best else None)


def _measure_seconds_per_flop(dtype: str) -> float:
    # Imported late, so that timing only baselines needs none of Ranvier's kernels.
    from benchmarks.peak_flops import measure_peak_flops

    return 1 / measure_peak_flops(count_available_cores(), dtype)
