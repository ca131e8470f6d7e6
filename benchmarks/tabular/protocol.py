"""How a table is split, and how a model is scored on it."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

MAX_TRAINING_ROWS = 10_000
MIN_PROBABILITY = 1e-7


class Split(NamedTuple):
    dataset: str
    seed: int
    is_regression: bool
    X: pd.DataFrame
    y: Any
    X_test: pd.DataFrame
    y_test: Any


def generate_splits(
    directory: Path, seeds: Sequence[int], names: Sequence[str] = ()
) -> Iterator[Split]:
    """``index.json`` maps each name to its task, and ``NAME.parquet`` ends in ``target``."""
    for name, task in json.loads((directory / "index.json").read_text()).items():
        if names and name not in names:
            continue
        X = pd.read_parquet(directory / f"{name}.parquet")
        y = X.pop("target").to_numpy()
        for seed in seeds:
            order = np.random.RandomState(seed).permutation(len(X))
            train, test = np.split(order, [min(MAX_TRAINING_ROWS, len(X) * 3 // 4)])
            arrays = X.iloc[train], y[train], X.iloc[test], y[test]
            yield Split(name, seed, task == "regression", *arrays)


def measure_model(create_model: Callable[[Split], Any], split: Split) -> dict[str, float]:
    """Return the CPU seconds of a single-threaded fit, and the test metrics."""
    model = create_model(split)
    with threadpool_limits(1):
        start = time.process_time()
        model.fit(split.X, split.y)
        return {"cpu_seconds": time.process_time() - start} | compute_metrics(model, split)


def compute_metrics(model: Any, split: Split) -> dict[str, float]:
    X, y = split.X_test, split.y_test
    if split.is_regression:
        metrics = {"error": float(np.sqrt(np.mean((np.ravel(model.predict(X)) - y) ** 2)))}
        if hasattr(model, "predict_interval"):
            lower, upper = model.predict_interval(X, coverage=0.9)
            metrics["coverage"] = float(np.mean((lower <= y) & (y <= upper)))
        return metrics
    probabilities, classes = model.predict_proba(X), np.asarray(model.classes_)
    true_probability = (probabilities * (y[:, np.newaxis] == classes)).sum(axis=1)
    return {
        "error": float(np.mean(classes[probabilities.argmax(axis=1)] != y)),
        "log_loss": float(-np.log(np.maximum(true_probability, MIN_PROBABILITY)).mean()),
    }
