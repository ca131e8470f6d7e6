"""The training overhead of ``measure=True``: ``python -m benchmarks.diagnosis.cost``."""

import functools
import time

import numpy as np

import ranvier as rv
from benchmarks.common import describe_machine, format_markdown_table, measure_min_times

WORKLOADS = [
    ([8, 32, 32, 2], 2000, 32, 150),
    ([20, 100, 3], 4000, 200, 60),
    ([64, 128, 128, 10], 1800, 128, 20),
    ([784, 256, 128, 10], 2500, 128, 3),
    ([4, 32, 3], 150, 150, 1000),
]
"""Layer sizes, row count, batch size and epoch count."""


def time_training(sizes, X, y, **options):
    net = rv.Network(sizes, output="softmax", seed=0)
    start = time.process_time()
    rv.train(net, X, y, threads=1, seed=0, warn=False, **options)
    return time.process_time() - start


def main():
    rng, table = np.random.default_rng(0), []
    for sizes, row_count, batch_size, epochs in WORKLOADS:
        X = rng.standard_normal((row_count, sizes[0]), "float32")
        y = np.arange(row_count) % sizes[-1]
        timer = functools.partial(time_training, sizes, X, y, batch_size=batch_size, epochs=epochs)
        timers = {flag: functools.partial(timer, measure=flag) for flag in (False, True)}
        best = measure_min_times(timers, rounds=9)
        table.append(
            {
                "Network": "-".join(map(str, sizes)),
                "Rows": f"{row_count:,}",
                "Batch": str(batch_size),
                "Epoch, µs": f"{best[False] / epochs * 1e6:,.0f}",
                "Added": f"{best[True] / best[False] - 1:.1%}",
            }
        )
    print(format_markdown_table(table), describe_machine(["ranvier"]), sep="\n\n")


if __name__ == "__main__":
    main()
