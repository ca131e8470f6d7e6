"""The time that the HTML report adds to `ranvier train`, and the report's size.

    python -m benchmarks.report FILE TARGET [options of train]
    python -m benchmarks.report ROWSxCOLUMNS [options of train]    # a generated table

The time runs from the line that reports the saved model to the one that reports the page. It
includes every import that only the page needs, Matplotlib among them.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil


def write_random_table(row_count, column_count, path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, column_count), np.float32)
    target = 3 * X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, row_count)
    pl.DataFrame(X).with_columns(target=target).write_parquet(path)
    return [str(path), "target"]


def main(arguments):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if shape := re.fullmatch(r"(\d+)x(\d+)", arguments[0]):
            arguments[:1] = write_random_table(
                *map(int, shape.groups()), directory / "table.parquet"
            )
        file, target, *options = arguments
        command = [sys.executable, "-m", "ranvier", "train", file, "--target", target, *options]
        timestamps = {}
        with psutil.Popen(
            [*command, "-o", directory / "m"], stdout=subprocess.PIPE, text=True
        ) as child:
            for line in child.stdout:
                if line.startswith(("Saved", "Wrote")):
                    timestamps[line[:5]] = np.array(
                        [time.perf_counter(), sum(child.cpu_times()[:2])]
                    )
                elif line.startswith(("Model", "Finding")):
                    print(line, end="")
        seconds, cpu_seconds = timestamps["Wrote"] - timestamps["Saved"]
        size = (directory / "m.html").stat().st_size
        print(f"{seconds:.2f} s, {cpu_seconds:.2f} s of processor time, {size / 1000:.0f} kB")


if __name__ == "__main__":
    main(sys.argv[1:])
