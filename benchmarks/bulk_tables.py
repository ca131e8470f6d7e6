"""Training tables for the bulk prediction benchmark."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

MAX_TRAINING_ROWS = 10_000
SHAPE_RANGES = {
    "narrow": ((4, 10), (0, 0), (1000, 1000)),
    "mixed": ((5, 20), (3, 12), (1000, 5000)),
    "wide_numbers": ((60, 110), (0, 0), (1000, 5000)),
    "wide_strings": ((0, 10), (60, 100), (1000, 3000)),
}
"""The inclusive ranges of the counts of numeric columns, string columns and rows."""


class BulkTable(NamedTuple):
    name: str
    X: pd.DataFrame
    y: pd.Series
    is_regression: bool


def generate_tables(seed: int) -> Iterator[BulkTable]:
    """Draw a shape from each of `SHAPE_RANGES`, and a target with an interaction and noise."""
    rng = np.random.default_rng(seed)
    for name, ranges in SHAPE_RANGES.items():
        number_count, string_count, row_count = rng.integers(*np.transpose(ranges), endpoint=True)
        latent = rng.normal(size=(row_count, number_count + string_count))
        y = latent @ rng.normal(size=latent.shape[1]) / np.sqrt(latent.shape[1])
        y += latent[:, 0] * latent[:, -1] + rng.normal(0, 0.5, row_count)
        X = pd.DataFrame(latent).add_prefix("column ")
        for column in X.columns[number_count:]:
            labels = [f"level {index}" for index in range(rng.integers(2, 12))]
            X[column] = pd.qcut(X[column], len(labels), labels).astype(str)
        is_regression = bool(rng.integers(2))
        yield BulkTable(name, X, pd.Series(y if is_regression else y > 0), is_regression)


def load_tables(directory: Path) -> Iterator[BulkTable]:
    """Sample the training rows. CatBoost rejects missing categories and dates, so convert them."""
    for name, entry in json.loads((directory / "index.json").read_text()).items():
        X = pd.read_parquet(directory / f"{name}.parquet").query("not is_test")
        X = X.drop(columns="is_test").sample(min(len(X), MAX_TRAINING_ROWS), random_state=0)
        y = X.pop("target")
        X = X.astype(dict.fromkeys(X.select_dtypes("datetime"), "int64"))
        X = X.fillna(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "missing"))
        yield BulkTable(name, X, y, entry["task"] == "regression")
