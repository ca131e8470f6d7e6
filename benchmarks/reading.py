"""Time `read_table` against Polars, and measure reading a long file in batches.

python -m benchmarks.reading whole
python -m benchmarks.reading batches --rows 10000000
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import describe_machine, format_markdown_table, measure_min_times
from ranvier.tables.reading import ColumnType, read_batches, read_table
from ranvier.tables.writing import write_batches

FILE_BYTES = 50_000_000
BATCH_ROWS = 100_000
CITIES = ["Paris", "Köln", "New York", "São Paulo", "Oslo", "Lagos", "Osaka", "NA"]
COLUMN_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(["price", "weight", "rooms", "paid"], "number"),
    "day": "date",
    "city": CITIES[:-1],
    "grade": "text",
}


def make_numeric_table(row_count: int) -> pl.DataFrame:
    return pl.DataFrame(np.random.default_rng(0).normal(size=(row_count, 20)).round(5))


def make_wide_table(row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        rng.integers(256, size=(row_count, 784)) * (rng.random((row_count, 784)) < 0.3)
    )


def make_mixed_table(row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    weight = np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(70, 9, row_count).round(1))
    columns = {
        "id": np.arange(row_count),
        "day": np.datetime64("2020-01-01") + rng.integers(1500, size=row_count),
        "city": pl.Series(CITIES).gather(rng.integers(len(CITIES), size=row_count)),
        "grade": pl.Series(list("ABCDE")).gather(rng.integers(5, size=row_count)),
        "price": rng.lognormal(10, 1, row_count).round(2),
        "weight": pl.Series(weight, nan_to_null=True),
        "rooms": rng.integers(9, size=row_count),
        "paid": rng.random(row_count) < 0.5,
    }
    return pl.DataFrame(columns)


def make_multiline_table(row_count: int) -> pl.DataFrame:
    return make_mixed_table(row_count).with_columns(
        remark=pl.format('Seen in {}, "as new"\nNo. {}', "city", "id")
    )


CSV_GENERATORS: dict[str, Callable[[int], str]] = {
    "20 columns of floats": lambda count: make_numeric_table(count).write_csv(),
    "784 columns of integers": lambda count: make_wide_table(count).write_csv(),
    "numbers, dates, text and missing values": lambda count: make_mixed_table(count).write_csv(),
    "the same, all quoted, CRLF": lambda count: make_mixed_table(count).write_csv(
        quote_style="always", line_terminator="\r\n"
    ),
    "with line breaks in cells": lambda count: make_multiline_table(count).write_csv(),
}


def time_call(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_read_table(directory: Path) -> Iterator[dict[str, str]]:
    path = directory / "table.csv"
    for name, make_csv in CSV_GENERATORS.items():
        path.write_bytes(make_csv(FILE_BYTES * 2000 // len(make_csv(2000))).encode())
        readers = {"Polars": pl.read_csv, "Ranvier": read_table}
        timers = {key: partial(time_call, partial(read, path)) for key, read in readers.items()}
        best = measure_min_times(timers, rounds=4)
        ratio = f"{best['Ranvier'] / best['Polars']:.1f}"
        yield {"50 MB of": name, **{key: f"{t:.2f} s" for key, t in best.items()}, "Ratio": ratio}


def write_long_file(path: Path, row_count: int) -> None:
    batches = [make_mixed_table(BATCH_ROWS)] * (row_count // BATCH_ROWS)
    if path.suffix == ".jsonl":
        pl.concat(batches).write_ndjson(path)
    elif path.suffix == ".parquet":
        pl.concat(batches).write_parquet(path)
    else:
        write_batches(batches, path)


def copy_in_batches(source: Path, output: Path) -> tuple[float, int]:
    """Return the elapsed seconds and this process's peak resident bytes."""
    elapsed = time_call(lambda: write_batches(read_batches(source, COLUMN_TYPES), output))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return elapsed, peak * (1 if sys.platform == "darwin" else 1024)


def time_batches(directory: Path, row_count: int, sources: list[str]) -> Iterator[dict[str, str]]:
    # Each job gets a new process, so that its peak memory is measured separately.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for source in sources:
            output = "parquet" if source == "parquet" else "csv"
            path = directory / f"table.{source}"
            pool.submit(write_long_file, path, row_count).result()
            elapsed, peak = pool.submit(copy_in_batches, path, directory / f"out.{output}").result()
            path.unlink()
            yield {
                "From, to": f"{source}, {output}",
                "Time": f"{elapsed:.1f} s",
                "Peak memory": f"{peak / 1e6:.0f} MB",
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["whole", "batches"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet", "jsonl"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.part == "whole":
            rows = time_read_table(directory)
        else:
            rows = time_batches(directory, options.rows, options.formats)
        print(format_markdown_table(list(rows)))
    print(describe_machine(["polars"]))


if __name__ == "__main__":
    main()
