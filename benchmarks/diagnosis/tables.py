"""Real tables as small numeric problems, with training, validation and test splits."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets

TRAINING_ROWS, VALIDATION_ROWS, TEST_ROWS = 800, 300, 1500
MAX_COLUMNS = 64
BUNDLED = ("iris", "wine", "breast_cancer", "digits", "diabetes")


class Table(NamedTuple):
    """``X`` and ``y`` each hold the three splits, unscaled."""

    name: str
    is_regression: bool
    X: list[Any]
    y: list[Any]


def load_tables(source: str) -> Iterator[Table]:
    """``source`` is "bundled", for scikit-learn's tables, or a directory as for `tabular`."""
    if source == "bundled":
        for name in BUNDLED:
            X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
            yield _prepare_table(name, name == "diabetes", X, y)
        return
    for name, task in json.loads((Path(source) / "index.json").read_text()).items():
        X = pd.read_parquet(Path(source) / f"{name}.parquet")
        y = X.pop("target")
        yield _prepare_table(name, task == "regression", X, y)


def _prepare_table(name: str, is_regression: bool, X: pd.DataFrame, y: pd.Series) -> Table:
    order = np.random.default_rng(0).permutation(len(X))
    train_count = min(TRAINING_ROWS, len(X) // 2)
    validation_count = min(VALIDATION_ROWS, len(X) // 5)
    splits = np.split(order, np.cumsum([train_count, validation_count, TEST_ROWS]))[:3]
    numbers = X.select_dtypes("number")
    categorical = X.drop(columns=numbers.columns).astype(str)
    one_hot = pd.get_dummies(categorical) if categorical.shape[1] else categorical
    one_hot = one_hot[one_hot.var().sort_values(ascending=False, kind="stable").index]
    matrix = pd.concat([numbers.fillna(numbers.median()), one_hot], axis=1).iloc[:, :MAX_COLUMNS]
    targets = y.to_numpy(float) if is_regression else pd.factorize(y.astype(str), sort=True)[0]
    if not is_regression:  # Keep the classes of the training split, and renumber them from 0.
        seen = np.unique(targets[splits[0]])
        splits = [rows[np.isin(targets[rows], seen)] for rows in splits]
        targets = np.searchsorted(seen, targets)
    values = matrix.to_numpy(float)
    return Table(name, is_regression, [values[p] for p in splits], [targets[p] for p in splits])
