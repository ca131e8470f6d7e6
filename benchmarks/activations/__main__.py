"""Time the activation functions in Ranvier and its baselines, and print Markdown tables."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.activations.cases import SIZES, ActivationCase, generate_cases
from benchmarks.activations.report import format_report
from benchmarks.activations.runner import Result, run_benchmark
from benchmarks.activations.startup import measure_startup_seconds
from ranvier import activations

MAX_HEAP_BLOCK_BYTES = 30_000_000


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.activations",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    names, dtypes = activations.names(), ["float32", "float64"]
    add("--functions", nargs="+", choices=names, default=names, metavar="NAME", help="to time")
    add("--sizes", nargs="+", type=int, default=SIZES, help="numbers of elements")
    add("--dtypes", nargs="+", choices=dtypes, default=dtypes, help="precisions")
    add("--rounds", type=int, default=2, help="timings per implementation, after a warm-up")
    add("--record", type=Path, help="a file of results to resume from and append to")
    add(
        "--startup",
        nargs="*",
        choices=names,
        default=["gelu", "softmax"],
        metavar="NAME",
        help="first calls to time in a new process",
    )
    options = parser.parse_args()
    if min(options.rounds, *options.sizes) < 1:
        parser.error("--rounds and --sizes must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    # Once glibc has freed a block this large it reuses smaller ones, as in a long-running program.
    # Until then, the baselines' temporary arrays would cause page faults on every call.
    np.empty(MAX_HEAP_BLOCK_BYTES, np.uint8)
    results = read_record(options.record)
    for case in generate_cases(options.functions, options.dtypes, options.sizes):
        if case in results:
            continue
        result = results[case] = run_benchmark(case, options.rounds)
        print(f"{case.label}, {case.size:,} {case.dtype}: {result.speedup:.2f}×", file=sys.stderr)
        if options.record:
            with options.record.open("a") as record:
                print(json.dumps(result), file=record)
    if results:
        print(format_report(list(results.values())), end="\n\n")
    for name in options.startup:
        print(
            f"Import and first call of {name}:"
            f" {measure_startup_seconds(name, options.rounds):.2f} s"
        )


def read_record(path: Path | None) -> dict[ActivationCase, Result]:
    """Read the results that earlier runs appended to ``path``."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {
        ActivationCase(*case): Result(ActivationCase(*case), seconds)
        for case, seconds in map(json.loads, lines)
    }


if __name__ == "__main__":
    main()
