"""The peak memory and throughput of a fit on a directory of Parquet files, in a new process."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import ranvier as rv
from benchmarks.large.common import (
    ROW_BYTES,
    compute_rmse,
    get_parameters,
    make_partition,
    write_directory,
)


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_fit(directory: Path, row_count: int, stream: bool, effort: str) -> dict[str, str]:
    from ranvier.recipe import fitting

    epochs, seconds, train = [], [], fitting._Fitter._train

    def timed_train(*arguments: Any) -> Any:
        start, trained = time.perf_counter(), train(*arguments)
        seconds.append(time.perf_counter() - start)
        epochs.extend(member.history.epochs for member in trained)
        return trained

    model = rv.TabularRegressor(**get_parameters(effort))
    model.fit(make_partition(5000, 0), "target")  # Compiles the kernels.
    fitting._Fitter._train, start = timed_train, time.perf_counter()
    model.fit(directory, "target", stream=stream)
    total_seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    return {
        "rows": f"{row_count:,} ({row_count * ROW_BYTES / 1e9:.2f} GB)",
        "mode": "streamed" if stream else "in memory",
        "peak, MB": f"{usage.ru_maxrss / (1e6 if sys.platform == 'darwin' else 1e6 / 1024):,.0f}",
        "fit, s": f"{total_seconds:.1f}",
        "epoch, s": f"{sum(seconds) / sum(epochs):.2f}",
        "rows per second, overall": f"{row_count * sum(epochs) / total_seconds:,.0f}",
        "RMSE": f"{compute_rmse(model):.4f}",
    }


def measure_memory(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    max_rows = options.rows or 25_000_000
    with tempfile.TemporaryDirectory() as name:
        for row_count, modes in ((max_rows // 10, (False, True)), (max_rows, (True,))):
            run_in_subprocess(write_directory, directory := Path(name, str(row_count)), row_count)
            for stream in modes:
                yield run_in_subprocess(measure_fit, directory, row_count, stream, options.effort)
