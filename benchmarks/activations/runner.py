"""Timing every implementation on one case."""

import math
import time
import timeit
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.activations import with_jax, with_numpy, with_ranvier, with_torch
from benchmarks.activations.cases import ActivationCase, Call
from benchmarks.common import measure_min_times

COPY, RANVIER = "copy", "ranvier"
BASELINES = {
    "numpy": with_numpy.make_call,
    "scipy": with_numpy.make_scipy_call,
    "torch": with_torch.make_call,
    "jax": with_jax.make_call,
}

# A timing lasts longer than the previous implementation's threads keep spinning.
TIMING_SECONDS, BATCH_SECONDS = 0.012, 0.0005
MAX_SLOWDOWN = 2.0
"""A baseline this many times slower than the fastest one in the warm-up is not timed again."""
CHECKED_ELEMENTS = 10_000


class Result(NamedTuple):
    case: ActivationCase
    seconds: dict[str, float]

    @property
    def fastest_baseline(self) -> str:
        return min(BASELINES.keys() & self.seconds, key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.seconds[self.fastest_baseline] / self.seconds[RANVIER]


def run_benchmark(case: ActivationCase, rounds: int) -> Result:
    """Return each implementation's minimum call time, including allocation of the result."""
    factories = {COPY: with_ranvier.make_copy_call, RANVIER: with_ranvier.make_call, **BASELINES}
    calls = {name: call for name, make in factories.items() if (call := make(case))}
    estimates, samples = {}, {}
    for name, call in calls.items():
        estimates[name], samples[name] = _warm_up(call)
    for name in BASELINES.keys() & calls:
        message = f"{name} disagrees on {case}"
        np.testing.assert_allclose(samples[name], samples[RANVIER], 1e-3, 1e-3, err_msg=message)

    limit = MAX_SLOWDOWN * min(estimates[name] for name in BASELINES.keys() & calls)
    timers = {
        name: partial(_time_call, call, estimates[name])
        for name, call in calls.items()
        if name not in BASELINES or estimates[name] < limit
    }
    return Result(case, estimates | measure_min_times(timers, rounds))


def _warm_up(call: Call) -> tuple[float, np.ndarray]:
    """Return an estimate of the call time, and a sample of the result to verify."""
    function, arguments = call
    start = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - start
    sample = np.asarray(result).reshape(-1)[-CHECKED_ELEMENTS:].copy()
    del result
    return _time_call(call, seconds) if seconds < TIMING_SECONDS else seconds, sample


def _time_call(call: Call, estimate: float) -> float:
    function, arguments = call
    names = {f"argument{index}": value for index, value in enumerate(arguments)}
    timer = timeit.Timer(f"function({', '.join(names)})", globals={"function": function, **names})
    best, end = math.inf, time.perf_counter() + TIMING_SECONDS
    while time.perf_counter() < end:
        call_count = math.ceil(BATCH_SECONDS / min(best, estimate))
        best = min(best, timer.timeit(call_count) / call_count)
    return best
