"""Time every interface on a small and a large input, and print one Markdown table."""

import argparse
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

from benchmarks.common import describe_machine, draw_seed, format_markdown_table
from benchmarks.interfaces.cases import SIZES
from benchmarks.interfaces.runner import MAX_ERROR_RATIO, Result, run_group
from benchmarks.training.worker import clear_library_settings

GROUPS = [
    "arrays",
    "networks",
    "training",
    "mlp",
    "models",
    "tables",
    "tabular",
    "tabular_options",
    "commands",
]
LIBRARIES = [
    "numpy",
    "scikit-learn",
    "torch",
    "jax",
    "onnxruntime",
    "catboost",
    "lightgbm",
    "shap",
    "polars",
    "ranvier",
]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", choices=GROUPS, default=GROUPS, help="what to time")
    add("--only", default="", metavar="PATTERN", help="only the interfaces that match")
    add("--sizes", nargs="+", choices=SIZES, default=SIZES, help="the inputs")
    add("--list", action="store_true", help="print the cases, and time nothing")
    add("--rounds", type=int, default=2, help="timings per implementation, after a warm-up")
    add("--slow-rounds", type=int, default=1, help="timings of a call that takes seconds")
    add("--seed", type=int, default=draw_seed(), help="seeds the shapes and the data")
    options = parser.parse_args()
    if min(options.rounds, options.slow_rounds) < 1:
        parser.error("--rounds and --slow-rounds must be at least 1")
    return options


def format_report(results: list[Result]) -> str:
    sections = [format_markdown_table([result.format_cells() for result in results])]
    if compared := [result for result in results if result.baseline]:
        slower = sorted((x for x in compared if x.ratio < 1), key=lambda result: result.ratio)
        less_accurate_count = sum((x.error_ratio or 0) > MAX_ERROR_RATIO for x in slower)
        sections.append(
            f"Over {len(compared)} rows with a baseline, the geometric mean is"
            f" {geometric_mean(result.ratio for result in compared):.1f}×. Ranvier is slower in"
            f" {len(slower)}, and in {less_accurate_count} of those no baseline is as accurate."
        )
        if slower:
            sections.append(format_markdown_table([result.format_cells() for result in slower]))
    return "\n\n".join(sections)


def main() -> None:
    options, results, failed_groups = parse_options(), [], []
    clear_library_settings()
    print(f"Seed {options.seed}. {describe_machine(LIBRARIES)}\n", flush=True)
    for group in options.groups:
        start = time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            future = pool.submit(run_group, group, options)
        if error := future.exception():  # The other groups' results are still of use.
            traceback.print_exception(error)
            failed_groups.append(group)
            continue
        order = [result.interface for result in future.result()]
        results += sorted(future.result(), key=lambda result: order.index(result.interface))
        print(f"{group}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if results:
        print(format_report(results))
    if failed_groups:
        sys.exit(f"These groups failed: {', '.join(failed_groups)}")


if __name__ == "__main__":
    main()
