"""The speedup of training, prediction and a default tabular fit with the thread count.

A fit's utilization is its CPU time over its wall time and thread count. Idle threads lower it, and
cores that slow each other down lower only the speedup.
"""

import argparse
import string
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import ranvier as rv
from benchmarks.common import (
    count_available_cores,
    describe_machine,
    draw_seed,
    format_markdown_table,
    measure_min_times,
)
from benchmarks.peak_flops import measure_peak_flops
from benchmarks.training.timer import StepTimer
from benchmarks.training.workloads import FAMILIES, Workload, generate_workloads

Timer = Callable[[], float]
PREDICTED_ROWS = 100_000
TABLE_ROWS, TABLE_COLUMNS, TABLE_COUNT = (500, 100_000), (6, 31), 3
MAX_REPEATED_ROWS = 5000
"""A longer table is fitted once per thread count."""


def make_peak_flops_timer(threads: int) -> Timer:
    return lambda: 1 / measure_peak_flops(threads, "float32")


def make_training_timer(workload: Workload, threads: int) -> Timer:
    return partial(StepTimer("ranvier", threads, workload).measure_step_seconds, 0.1)


def make_prediction_timer(workload: Workload, threads: int) -> Timer:
    net = rv.Network(workload.widths, output="softmax", seed=0)
    X = np.resize(workload.make_data()[0], (PREDICTED_ROWS, net.sizes[0]))
    return partial(timeit.timeit, partial(net, X, threads=threads), number=1)


def generate_table(
    rng: np.random.Generator, row_count: int, column_count: int, class_count: int
) -> tuple[pl.DataFrame, np.ndarray]:
    """Return numbers and categories, and targets from a random network of them with noise."""
    X = rng.normal(size=(row_count, column_count))
    columns = {f"column_{index}": pl.Series(values.copy()) for index, values in enumerate(X.T)}
    for index in range(column_count // 4):
        effects = rng.normal(size=rng.integers(3, 16))
        codes = rng.integers(len(effects), size=row_count)
        X[:, index] = effects[codes]
        columns[f"column_{index}"] = pl.Series(list(string.ascii_lowercase)).gather(codes)
    weights = rng.normal(size=(column_count, 8)) * (
        rng.random((column_count, 8)) < 3 / column_count
    )
    outputs = np.tanh(X @ weights) @ rng.normal(size=(8, max(class_count, 1)))
    outputs += rng.normal(0, rng.uniform(0.2, 1) * outputs.std(), outputs.shape)
    return pl.DataFrame(columns), outputs.argmax(axis=1) if class_count else outputs[:, 0]


def generate_fits(seed: int) -> Iterator[tuple[Any, pl.DataFrame, np.ndarray]]:
    """Yield estimators and tables, with one row count from each logarithmic part of the range."""
    rng = np.random.default_rng(seed)
    edges = np.geomspace(*TABLE_ROWS, TABLE_COUNT + 1)
    class_counts = rng.permutation(np.resize([0, 2, rng.integers(3, 7)], TABLE_COUNT))
    for low, class_count in zip(edges, class_counts.tolist(), strict=False):
        row_count = int(low * (edges[1] / edges[0]) ** rng.random())
        estimator = rv.TabularClassifier if class_count else rv.TabularRegressor
        table = generate_table(rng, row_count, int(rng.integers(*TABLE_COLUMNS)), class_count)
        yield estimator(random_state=seed), *table


def measure_fit(
    model: Any, X: pl.DataFrame, y: np.ndarray, thread_counts: Sequence[int], rounds: int
) -> dict[str, str]:
    """Raise `RuntimeError` if the predictions depend on the thread count."""
    is_classifier, fingerprints = isinstance(model, rv.TabularClassifier), set()
    utilizations: dict[int, list[float]] = {count: [] for count in thread_counts}

    def time_fit(thread_count: int) -> float:
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        model.set_params(n_jobs=thread_count).fit(X, y)
        seconds, cpu_seconds = (
            time.perf_counter() - start_time,
            time.process_time() - start_cpu_time,
        )
        utilizations[thread_count].append(cpu_seconds / seconds / thread_count)
        fingerprints.add((model.predict_proba if is_classifier else model.predict)(X).tobytes())
        return seconds

    for count in thread_counts[0], thread_counts[-1]:  # These compile the kernels.
        type(model)(n_jobs=count, time_limit=1, random_state=0).fit(X[:500], y[:500])
    timers = {count: partial(time_fit, count) for count in thread_counts}
    best = measure_min_times(timers, rounds if len(X) <= MAX_REPEATED_ROWS else 1)
    if len(fingerprints) > 1:
        raise RuntimeError(f"the predictions differ between the thread counts {thread_counts}")
    first, *others = thread_counts
    task = f"{len(model.classes_)} classes" if is_classifier else "regression"
    row = {"tabular fit": f"{X.height:,} × {X.width}, {task}", f"{first}, s": f"{best[first]:.2f}"}
    for count in others:
        row[f"{count}, speedup"] = f"{best[first] / best[count]:.2f}×"
        row[f"{count}, utilization"] = f"{np.mean(utilizations[count]):.0%}"
    return row


def measure_networks(seed: int, thread_counts: Sequence[int], rounds: int) -> list[dict[str, str]]:
    nets = generate_workloads("float32", seed)[len(FAMILIES) :]
    jobs = {"multiply-adds in registers": make_peak_flops_timer}
    for net in nets:
        name = "-".join(map(str, net.widths))
        jobs[f"train {name}, batch {net.batch_size}"] = partial(make_training_timer, net)
    jobs[f"predict {'-'.join(map(str, nets[2].widths))}"] = partial(make_prediction_timer, nets[2])
    rows = []
    for name, make_timer in jobs.items():
        best = measure_min_times({count: make_timer(count) for count in thread_counts}, rounds)
        first = best[thread_counts[0]]
        rows.append({"threads": name} | {str(n): f"{first / s:.1f}×" for n, s in best.items()})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    counts = [2**power for power in range(count_available_cores().bit_length())]
    parser.add_argument("--only", choices=["networks", "tabular"], help="measure one part")
    parser.add_argument("--threads", nargs="+", type=int, default=counts)
    parser.add_argument("--rounds", type=int, default=2, help="timings per thread count")
    parser.add_argument("--seed", type=int, default=draw_seed(), help="seeds the shapes")
    options = parser.parse_args()
    if options.only != "tabular":
        rows = measure_networks(options.seed, options.threads, options.rounds)
        print(format_markdown_table(rows), end="\n\n", flush=True)
    if options.only != "networks":
        fits = generate_fits(options.seed)
        rows = [measure_fit(*fit, options.threads, options.rounds) for fit in fits]
        print(format_markdown_table(rows), end="\n\n")
    print(f"Seed {options.seed}. {describe_machine(['llvmlite', 'ranvier'])}")


if __name__ == "__main__":
    main()
