"""The error of streamed and of sharded training on real tables that are sorted by their target."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, geometric_mean
from unittest import mock

import ranvier as rv
from benchmarks.large.common import get_parameters, start_cluster

SHARD_COUNT = 4


def measure_accuracy(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    import dask.dataframe as dd
    import polars as pl

    from benchmarks.tabular import protocol
    from ranvier import cluster
    from ranvier.recipe import shards

    errors: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with start_cluster(2) as client, mock.patch.object(protocol, "MAX_TRAINING_ROWS", 10**9):
        for split in protocol.generate_splits(options.data, options.seeds, options.tables):
            table = split.X.assign(target=split.y).sort_values("target", ignore_index=True)
            class_name = "TabularRegressor" if split.is_regression else "TabularClassifier"
            params = get_parameters(options.effort) | {"random_state": split.seed}
            local, remote = getattr(rv, class_name), getattr(cluster, f"Dask{class_name}")
            modes = {
                "in memory": (local(**params), pl.from_pandas(table), False),
                "streamed": (local(**params), pl.from_pandas(table), True),
                "two workers": (remote(client=client, **params), dd.from_pandas(table, 8), True),
            }
            # These tables would fit in one shard, which would leave sharding untested.
            with mock.patch.object(shards, "MAX_SHARD_ROWS", len(table) // SHARD_COUNT):
                for mode, (model, source, stream) in modes.items():
                    model.fit(source, "target", stream=stream)
                    metrics = protocol.compute_metrics(model, split)
                    errors[split.dataset][mode].append(metrics["error"])

    ratios: dict[str, list[float]] = defaultdict(list)
    for name, by_mode in errors.items():
        in_memory = fmean(by_mode.pop("in memory"))
        for mode, values in by_mode.items():
            ratios[mode].append(fmean(values) / in_memory)
        row = {mode: f"{column[-1]:.3f}×" for mode, column in ratios.items()}
        yield {"table": name, "error in memory": f"{in_memory:.4g}"} | row
    yield {"table": "geometric mean"} | {
        mode: f"{geometric_mean(r):.3f}×" for mode, r in ratios.items()
    }
