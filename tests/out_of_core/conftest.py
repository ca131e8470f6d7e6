import logging

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster

from ranvier.cli import main
from ranvier.recipe import shards
from ranvier.tables import profiling
from ranvier.tables.io import parquet, table_file


def make_sales(row_count, seed=0):
    """Sorted by the target, so that each class and most shops are in contiguous rows."""
    rng = np.random.default_rng(seed)
    area, age = rng.uniform(20, 200, row_count).round(1), rng.uniform(0, 6, row_count).round(2)
    shop = rng.integers(12, size=row_count)
    amount = area * (1 + shop / 4) + 60 * np.sin(age) + rng.normal(0, 20, row_count)
    frame = {
        "area": area,
        "age": age,
        "shop": [f"shop {index}" for index in shop],
        "amount": amount,
    }
    return pl.DataFrame(frame).with_columns(pl.col("amount").round(2)).sort("amount")


def bin_amounts(sales):
    size = np.array(["small", "medium", "large"])[np.digitize(sales["amount"], [150, 350])]
    return sales.drop("amount").with_columns(size=size)


@pytest.fixture(scope="session")
def sales():
    return make_sales(4000)


@pytest.fixture(scope="session")
def new_sales():
    return make_sales(3000, seed=1)


@pytest.fixture(scope="session")
def sizes(sales):
    return bin_amounts(sales)


@pytest.fixture(scope="session")
def new_sizes(new_sales):
    return bin_amounts(new_sales)


@pytest.fixture
def small_limits(monkeypatch):
    """Make a few thousand rows span several batches and shards, and exceed the sample size."""
    monkeypatch.setattr(parquet, "BATCH_CELLS", 2000)
    monkeypatch.setattr(table_file, "BATCH_BYTES", 20_000)
    monkeypatch.setattr(profiling, "MAX_SAMPLE_ROWS", 1500)
    monkeypatch.setattr(shards, "MAX_SHARD_ROWS", 1400)


@pytest.fixture
def ranvier(capsys, tmp_path, monkeypatch):
    """Run `ranvier train` in a temporary directory, and return its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["train", *map(str, arguments)])
        return exit_info.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def client(dask_config):
    """A client of two single-threaded worker processes. A nanny restarts a killed worker."""
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
