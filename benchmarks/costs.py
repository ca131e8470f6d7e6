"""Overheads of training: `python -m benchmarks.costs [GROUP ...]`."""

import argparse
import functools
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import ranvier as rv
from benchmarks.common import describe_machine, format_markdown_table, measure_min_times
from benchmarks.training.workloads import generate_workloads

TableRows = Iterator[dict[str, str]]

NETWORKS = [
    (list(workload.widths), workload.batch_size) for workload in generate_workloads("float32", 0)
][:5]
PROGRAM = """
import numpy as np, ranvier as rv
X = np.random.default_rng(0).standard_normal(({rows}, {sizes}[0]), dtype="float32")
net = rv.Network({sizes}, output="softmax", seed=0)
rv.train(net, X, X[:, : {sizes}[-1]].argmax(1), epochs={epochs}, threads={threads}, batch_size=200)
"""


def make_data(sizes: list[int], row_count: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).standard_normal((row_count, sizes[0]), dtype=np.float32)
    return X, X[:, : sizes[-1]].argmax(axis=1)


def format_sizes(sizes: list[int]) -> str:
    return "-".join(map(str, sizes))


def time_processes(count: int, cache_directory: str | None = None, **settings: Any) -> float:
    """Run ``count`` concurrent training processes, and return the total elapsed seconds."""
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache_directory} if cache_directory else {})
    command, start = [sys.executable, "-c", PROGRAM.format(**settings)], time.perf_counter()
    for process in [subprocess.Popen(command, env=environment) for _ in range(count)]:
        if process.wait():
            raise RuntimeError(f"a training process exited with status {process.returncode}")
    return time.perf_counter() - start


def measure_startup() -> TableRows:
    """The run time of a process that trains a network for one epoch."""
    for sizes in (NETWORKS[0][0], NETWORKS[2][0]):
        with tempfile.TemporaryDirectory() as cache_directory:
            cold_seconds, *warm_seconds = (
                time_processes(1, cache_directory, sizes=sizes, rows=1000, epochs=1, threads=None)
                for _ in range(4)
            )
        yield {
            "net": format_sizes(sizes),
            "empty cache, s": f"{cold_seconds:.1f}",
            "later, s": f"{min(warm_seconds):.2f}",
        }


def measure_contention() -> TableRows:
    """Four concurrent processes, with the default thread count and with one thread each."""
    for sizes, epochs in ((NETWORKS[1][0], 400), (NETWORKS[2][0], 10)):
        run = functools.partial(time_processes, 4, sizes=sizes, rows=8000, epochs=epochs)
        timers = {threads: functools.partial(run, threads=threads) for threads in (None, 1)}
        best = measure_min_times(timers, 2)
        yield {"net": format_sizes(sizes), "default / one thread": f"{best[None] / best[1]:.2f}×"}


def measure_step_seconds(
    sizes: list[int],
    batch_size: int,
    data: tuple[np.ndarray, np.ndarray],
    normalization: str | None = None,
    **options: Any,
) -> float:
    net = rv.Network(sizes, output="softmax", seed=0, normalization=normalization)
    options |= {"batch_size": batch_size, "epochs": 10**9, "time_limit": 0.12, "seed": 0}
    history = rv.train(net, *data, **options)
    return history.seconds / history.steps


def measure_options() -> TableRows:
    """The overhead of each option per training step."""
    options = {
        "default": {},
        "dropout 0.2": {"dropout": 0.2},
        "batch normalisation": {"normalization": "batch"},
        "layer normalisation": {"normalization": "layer"},
    }
    for sizes, batch_size in NETWORKS:
        data = make_data(sizes, 8 * max(batch_size, 512))
        step = functools.partial(measure_step_seconds, sizes, batch_size, data)
        timers = {key: functools.partial(step, **kwargs) for key, kwargs in options.items()}
        best = measure_min_times(timers, 7)
        default = best.pop("default")
        yield {"net": format_sizes(sizes)} | {
            key: f"{value / default - 1:+.0%}" for key, value in best.items()
        }


def measure_long_tables() -> TableRows:
    """The step time on a million rows, which do not fit in the cache, over that on 8,192."""
    for sizes, batch_size in (([11, 40, 24, 3], 48), *NETWORKS[:3]):
        step = functools.partial(measure_step_seconds, sizes, batch_size)
        timers = {n: functools.partial(step, make_data(sizes, n)) for n in (10**6, 8192)}
        long_seconds, short_seconds = measure_min_times(timers, 15).values()
        yield {"net": format_sizes(sizes), "long / short": f"{long_seconds / short_seconds:.2f}×"}


def measure_late_epochs() -> TableRows:
    """The step time on memorized data, where gradients underflow."""
    for (sizes, batch_size), epochs in ((NETWORKS[0], 20_000), (NETWORKS[3], 600)):
        train = functools.partial(rv.train, batch_size=batch_size, seed=0)
        X, y = make_data(sizes, 1024)
        untrained, trained = (rv.Network(sizes, output="softmax", seed=0) for _ in range(2))
        state = train(trained, X, y, epochs=epochs).state

        def time_training(net, state, train=train, X=X, y=y, epochs=epochs // 50):
            return train(net.copy(), X, y, epochs=epochs, state=state).seconds

        starts = {"early": (untrained, None), "late": (trained, state)}
        timers = {key: functools.partial(time_training, *start) for key, start in starts.items()}
        best = measure_min_times(timers, 9)
        yield {"net": format_sizes(sizes), "late / early": f"{best['late'] / best['early']:.2f}×"}


def measure_interrupt_latency() -> TableRows:
    """The latency from SIGINT to the return of `train`."""
    for sizes, batch_size in (NETWORKS[0], NETWORKS[4], ([2048, 2048, 2048, 10], 8192)):
        net, (X, y) = rv.Network(sizes, output="softmax", seed=0), make_data(sizes, 8192)
        rv.train(net, X[:1024], y[:1024], batch_size=batch_size, epochs=1)
        signal_time = time.perf_counter() + 1
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        rv.train(net, X, y, batch_size=batch_size, epochs=10**9, warn=False)
        yield {"net": format_sizes(sizes), "s": f"{time.perf_counter() - signal_time:.3f}"}


def measure_memory() -> TableRows:
    """The peak memory of `MLPClassifier.fit`, including its input, relative to the input size."""
    cases = itertools.product(("float64", "float32"), (20, 100, 784), (False, True))
    for dtype, column_count, early_stopping in cases:
        X, y = make_data([column_count, 10], 10_000_000 // column_count)
        X = X.astype(dtype)
        model = rv.MLPClassifier(max_iter=1, early_stopping=early_stopping)
        peaks = []
        for row_count in (4000, 4000, len(X)):  # Compilation, fixed buffers, and total.
            tracemalloc.start()
            with warnings.catch_warnings(action="ignore"):
                model.fit(X[:row_count], y[:row_count])
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        yield {
            "rows × columns": f"{len(X):,} × {column_count}",
            "dtype": dtype,
            "early stopping": str(early_stopping),
            "buffers, MB": f"{peaks[1] / 1e6:.1f}",
            "peak without them": f"{1 + (peaks[2] - peaks[1]) / (X.nbytes + y.nbytes):.2f}×",
        }


def main() -> None:
    groups = {
        "start_up": measure_startup,
        "crowding": measure_contention,
        "extras": measure_options,
        "long_tables": measure_long_tables,
        "late_epochs": measure_late_epochs,
        "interrupts": measure_interrupt_latency,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", choices=[[], *groups], metavar="|".join(groups))
    for group in parser.parse_args().groups or groups:
        print(f"{groups[group].__doc__}\n\n{format_markdown_table(list(groups[group]()))}\n")
    print(describe_machine(["numpy", "numba", "ranvier"]))


if __name__ == "__main__":
    main()
