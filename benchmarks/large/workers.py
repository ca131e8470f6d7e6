"""One worker against two, and the overhead of a synchronization round."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from benchmarks.large.common import (
    compute_rmse,
    get_parameters,
    make_partition,
    start_cluster,
    write_directory,
)

MEMBER_ROWS = 30_000


def measure_fit(model: Any, client: Any, table: Any, stream: bool) -> dict[str, str]:
    from distributed import get_task_stream

    from ranvier.cluster import executor

    train, rounds = executor.run_with_retries, []

    def timed_train(*arguments: Any) -> Any:
        start, results = time.perf_counter(), train(*arguments)
        rounds.append((start, time.perf_counter()))
        return results

    with (
        mock.patch.object(executor, "run_with_retries", timed_train),
        get_task_stream(client) as tasks,
    ):
        start = time.perf_counter()
        model.fit(table, "target", stream=stream)
        row = {"fit, s": f"{time.perf_counter() - start:.1f}", "RMSE": f"{compute_rmse(model):.4f}"}
    if stream:
        steps = [task for task in tasks.data if str(task["key"]).startswith("_train_on_shard")]
        spans = [span for task in steps for span in task["startstops"]]
        durations = [span["stop"] - span["start"] for span in spans if span["action"] == "compute"]
        compute = sum(durations) / len(steps)
        gap = median(later[0] - earlier[1] for earlier, later in pairwise(rounds))
        idle = sum(stop - start for start, stop in rounds) / len(rounds) - compute
        row |= {"rounds": str(len(rounds)), "steps, ms": f"{compute * 1e3:,.0f}"}
        row["overhead per round, ms"] = f"{(idle + gap) * 1e3:,.0f}"
    return row


def measure_workers(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    import dask.dataframe as dd

    from ranvier.cluster import DaskTabularRegressor

    row_count = options.rows or 1_000_000
    with tempfile.TemporaryDirectory() as name:
        write_directory(directory := Path(name, "table"), row_count)
        modes = {
            f"members, {MEMBER_ROWS:,} rows": (make_partition(MEMBER_ROWS, 1), False),
            f"shards, {row_count:,} rows": (dd.read_parquet(directory), True),
        }
        with start_cluster(1) as one_worker, start_cluster(2) as two_workers:
            for mode, (table, stream) in modes.items():
                for count, client in enumerate((one_worker, two_workers), start=1):
                    # The workers import their libraries, and load the kernels.
                    warm_up = DaskTabularRegressor(client=client, **get_parameters("plain"))
                    sample = dd.from_pandas(make_partition(5000, 1).to_pandas(), 4)
                    warm_up.fit(sample, "target", stream=True)
                    model = DaskTabularRegressor(client=client, **get_parameters(options.effort))
                    row = measure_fit(model, client, table, stream)
                    yield {"mode": mode, "workers": str(count)} | row
