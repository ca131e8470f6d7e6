"""This machine's peak FLOP/s, measured with multiply-adds on registers."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate
from ranvier.simd.target import get_host_target
from ranvier.simd.trace import Variable, for_range
from ranvier.simd.vector import multiply_add

ITERATIONS = 10_000_000


@Kernel
def _run_fma_loop(values: Matrix, chains: int) -> None:
    accumulators = [Variable(values[row, 0]) for row in range(chains)]
    a, b = values[chains, 0], values[chains + 1, 0]
    for _ in for_range(ITERATIONS):
        for accumulator in accumulators:
            accumulator.value = multiply_add(a, b, accumulator.value)
    for row, accumulator in enumerate(accumulators):
        values[row, 0] = accumulator.value


def measure_peak_flops(threads: int, dtype: str) -> float:
    """Return the highest FLOP/s of several runs on ``threads`` threads."""
    target = get_host_target()
    chains, lanes = target.register_count * 3 // 4, target.get_lane_count(dtype)
    calls = [_run_fma_loop(allocate(chains + 2, lanes, dtype), chains) for _ in range(threads)]
    for call in calls:  # Zeros would draw less power, which allows a higher clock rate.
        call.arguments[0][:] = np.random.default_rng(0).uniform(-1, 1, (chains + 2, lanes))
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(8):
            start = time.perf_counter()
            list(pool.map(lambda call: call.run(), calls))
            seconds.append(time.perf_counter() - start)
    return 2 * lanes * chains * ITERATIONS * threads / min(seconds)
