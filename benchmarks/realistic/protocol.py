"""Split a table by its kind, and measure one model on the splits."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.tabarena.fitting import compute_metrics

MAX_TRAINING_ROWS, MAX_TEST_ROWS = 300_000, 100_000
WIDE_FOLD_COUNT = 5


class Split(NamedTuple):
    training: pl.DataFrame
    test: pl.DataFrame


def split_table(table: pl.DataFrame, kind: str, time_column: str | None) -> list[Split]:
    """A temporal table is tested on its later rows, and a wide one on each of five folds."""
    table = table[np.random.RandomState(0).permutation(len(table))]
    if kind == "wide":
        row_indices = np.arange(len(table))
        folds = np.array_split(row_indices, WIDE_FOLD_COUNT)
        return [Split(table[np.delete(row_indices, fold)], table[fold]) for fold in folds]
    if kind == "temporal":
        table = table.sort(time_column, maintain_order=True)
    count = min(MAX_TRAINING_ROWS, len(table) * 3 // 4)
    return [Split(table[:count], table[count : count + MAX_TEST_ROWS])]


def measure_model(
    fit: Callable[[pl.DataFrame, pl.Series], Any], splits: list[Split], task: str, threads: int
) -> dict[str, float]:
    """Return the means over ``splits`` of the test metrics and of the fit's CPU and wall time."""
    records = []
    with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
        for training, test in splits:
            cpu_start, wall_start = time.process_time(), time.perf_counter()
            model = fit(training.drop("target"), training["target"])
            record = {
                "fit_cpu_seconds": time.process_time() - cpu_start,
                "fit_wall_seconds": time.perf_counter() - wall_start,
            }
            y = test["target"].to_numpy()
            records.append(record | compute_metrics(model, task, test.drop("target"), y))
    return pl.DataFrame(records).mean().row(0, named=True)
