"""A synthetic table of any length, and a local cluster."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

PARTITION_ROWS, NUMERIC_COLUMNS = 250_000, 19
ROW_BYTES = 8 * (NUMERIC_COLUMNS + 2)
"""The in-memory size of the numeric columns, one categorical column and the target."""


def make_partition(row_count: int, seed: int) -> pl.DataFrame:
    """The noise has a standard deviation of 0.3, which is the minimum achievable RMSE."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, NUMERIC_COLUMNS)).round(3)
    shop = rng.integers(200, size=row_count)
    target = np.sin(2 * X[:, 0] * X[:, 1]) + np.cos(shop) * X[:, 2] + abs(X[:, 3:9].sum(axis=1)) / 2
    shops = pl.Series([f"shop {index:03}" for index in range(200)]).gather(shop)
    return pl.DataFrame(X).with_columns(shop=shops, target=target + rng.normal(0, 0.3, row_count))


def write_directory(directory: Path, row_count: int) -> None:
    directory.mkdir()
    for index, start in enumerate(range(0, row_count, PARTITION_ROWS)):
        partition = make_partition(min(PARTITION_ROWS, row_count - start), index + 1)
        partition.write_parquet(directory / f"{index}.parquet")


def compute_rmse(model: Any) -> float:
    test = make_partition(100_000, 0)
    return float(np.sqrt(np.mean((model.predict(test) - test["target"].to_numpy()) ** 2)))


def get_parameters(effort: str) -> dict[str, Any]:
    from ranvier.recipe import Plain

    return {"plain": Plain(epochs=3)} if effort == "plain" else {"effort": effort}


@contextlib.contextmanager
def start_cluster(worker_count: int) -> Iterator[Any]:
    """Yield a client of ``worker_count`` single-threaded worker processes."""
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
