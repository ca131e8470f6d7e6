"""Time a training step in Ranvier and its baselines, and print a Markdown table."""

import argparse
import sys
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.common import count_available_cores, draw_seed
from benchmarks.training.report import format_report
from benchmarks.training.runner import run_benchmark
from benchmarks.training.trainers import BFLOAT16, IMPLEMENTATIONS
from benchmarks.training.worker import Worker, clear_library_settings
from benchmarks.training.workloads import NAMES, ODD_NAMES, generate_workloads


def parse_count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, but got {text}")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    defaults = [name for name in IMPLEMENTATIONS if not name.endswith(BFLOAT16)]
    thread_counts = sorted({1, count_available_cores()})
    add("--nets", nargs="+", choices=NAMES, default=ODD_NAMES, metavar="NET", help="what to train")
    add("--contestants", nargs="+", choices=IMPLEMENTATIONS, default=defaults, help="libraries")
    add("--threads", nargs="+", type=parse_count, default=thread_counts, help="thread counts")
    add("--rounds", type=parse_count, default=3, help="timings per implementation")
    add("--seconds", type=float, default=0.3, help="the minimum duration of a timing")
    add("--dtype", choices=["float32", "float64"], default="float32", help="the precision")
    add("--activation", choices=["relu", "tanh"], default="relu", help="of the hidden layers")
    add("--rows", type=parse_count, help="a row count for every network, in place of a random one")
    add("--seed", type=int, default=draw_seed(), help="seeds the shapes, data and weights")
    add("--draws", type=parse_count, default=1, help="odd-sized variants per network")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    workloads = generate_workloads(options.dtype, options.seed, options.draws)
    nets = [
        replace(
            workload, activation=options.activation, row_count=options.rows or workload.row_count
        )
        for workload in workloads
        if workload.name in options.nets
    ]
    clear_library_settings()
    results = []
    with ExitStack() as stack:
        workers = [
            stack.enter_context(Worker(implementation, threads))
            for implementation in options.contestants
            for threads in options.threads
        ]
        for number, net in enumerate(nets, start=1):
            print(f"Timing the {net.name} net ({number} of {len(nets)})", file=sys.stderr)
            results.append(run_benchmark(net, workers, options.rounds, options.seconds))
    print(format_report(results, options.rounds))


if __name__ == "__main__":
    main()
