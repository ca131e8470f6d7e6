"""Measure streamed and sharded training, and print Markdown tables.

python -m benchmarks.large memory [--rows 25000000]
python -m benchmarks.large accuracy DATA [--tables NAME ...]
python -m benchmarks.large workers [--rows 1000000]
"""

import argparse
from pathlib import Path

from benchmarks.common import describe_machine, format_markdown_table
from benchmarks.large.accuracy import measure_accuracy
from benchmarks.large.memory import measure_memory
from benchmarks.large.workers import measure_workers


def main() -> None:
    groups = {"memory": measure_memory, "accuracy": measure_accuracy, "workers": measure_workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=groups)
    parser.add_argument("data", type=Path, nargs="?", help="as for benchmarks.tabular")
    parser.add_argument("--tables", nargs="+", default=[])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--effort", default="default", help="or 'plain', for one network")
    options = parser.parse_args()
    print(format_markdown_table(list(groups[options.group](options))), end="\n\n")
    print(describe_machine(["polars", "distributed", "ranvier"]))


if __name__ == "__main__":
    main()
