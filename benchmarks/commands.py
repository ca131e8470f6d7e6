"""Measure the run time and peak memory of the commands, each in a new process.

python -m benchmarks.commands start
python -m benchmarks.commands demo
python -m benchmarks.commands predict --rows 10000000
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import describe_machine, format_markdown_table, measure_min_times

TRAINING_ROWS = 2000


def run_command(command: str, directory: Path) -> tuple[float, int]:
    """Return the elapsed seconds and the peak resident bytes."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "ranvier", *command.split()],
        cwd=directory,
        stdout=subprocess.DEVNULL,
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"ranvier {command} failed with wait status {status}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def write_table(path: Path, row_count: int) -> None:
    from benchmarks.reading import BATCH_ROWS, make_mixed_table, write_long_file

    if row_count < BATCH_ROWS:
        make_mixed_table(row_count).write_csv(path)
    else:
        write_long_file(path, row_count)


def write_table_in_subprocess(path: Path, row_count: int) -> None:
    # A child inherits its parent's peak memory, so the parent must not hold the table.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(write_table, path, row_count).result()


def time_start(directory: Path) -> Iterator[dict[str, str]]:
    def time_command(command: str) -> float:
        return run_command(command, directory)[0]

    commands = ["--help", "predict model small.csv", "evaluate model small.csv"]
    timers = {command: partial(time_command, command) for command in commands}
    for command, best in measure_min_times(timers, rounds=3).items():
        yield {"Command": f"`ranvier {command}`", "Time": f"{best:.2f} s"}


def time_demo(directory: Path) -> Iterator[dict[str, str]]:
    os.environ["NUMBA_CACHE_DIR"] = str(directory / "cache")
    first, *later = (run_command("demo", directory)[0] for _ in range(4))
    yield {"`ranvier demo`, empty cache": f"{first:.1f} s", "Later": f"{min(later):.1f} s"}


def time_predict(directory: Path, row_count: int, formats: list[str]) -> Iterator[dict[str, str]]:
    for suffix in formats:
        write_table_in_subprocess(directory / f"long.{suffix}", row_count)
        elapsed, peak = run_command(f"predict model long.{suffix} -o out.{suffix}", directory)
        yield {
            f"{row_count:,} rows": suffix,
            "Time": f"{elapsed:.1f} s",
            "Peak memory": f"{peak / 1e6:.0f} MB",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["start", "demo", "predict"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    parser.add_argument("--effort", default="fast")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_table_in_subprocess(directory / "small.csv", TRAINING_ROWS)
        run_command(f"train small.csv --target price --effort {options.effort} -o model", directory)
        groups = {
            "start": time_start(directory),
            "demo": time_demo(directory),
            "predict": time_predict(directory, options.rows, options.formats),
        }
        print(format_markdown_table(list(groups[options.part])))
    print(describe_machine(["polars"]))


if __name__ == "__main__":
    main()
