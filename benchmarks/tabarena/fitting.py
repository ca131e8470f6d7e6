"""Fit one estimator on one table, and measure it on the test rows."""

import contextlib
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from threadpoolctl import threadpool_limits

import ranvier as rv
from benchmarks.tabular.ablation import TEACHER_ABLATIONS

WARM_UP_ROWS = 300
_compiled: set[tuple[str, str]] = set()


class Variant(NamedTuple):
    """An effort, further estimator arguments as (name, value) pairs, and a part to disable."""

    effort: str
    parameters: tuple[tuple[str, Any], ...] = ()
    ablation: str = ""

    @property
    def label(self) -> str:
        settings = [self.effort, *(f"{name}={value!r}" for name, value in self.parameters)]
        settings += [f"no {self.ablation}"] if self.ablation else []
        return f"Ranvier ({', '.join(settings)})"

    def create_estimator(self, task: str, seed: int) -> Any:
        cls = rv.TabularRegressor if task == "regression" else rv.TabularClassifier
        return cls(effort=self.effort, n_jobs=1, random_state=seed, **dict(self.parameters))


def measure_fit(path: Path, task: str, variant: Variant, seed: int) -> dict[str, Any]:
    """Return the CPU seconds of a single-threaded fit, the networks' sizes and the test metrics."""
    table = pl.read_parquet(path)
    training, test = (table.filter(is_test=flag).drop("is_test") for flag in (False, True))
    model = variant.create_estimator(task, seed)
    patch = TEACHER_ABLATIONS.get(variant.ablation, contextlib.nullcontext)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"), patch():
        compile_kernels(task, variant)
        start = time.process_time()
        model.fit(training.drop("target"), training["target"])
        seconds = time.process_time() - start
        metrics = compute_metrics(model, task, test.drop("target"), test["target"].to_numpy())
    return {
        "name": path.stem,
        "method": variant.label,
        "seed": seed,
        "rows": len(training),
        "seconds": seconds,
        "sizes": [list(member.network.sizes) for member in model.ensemble_.members],
    } | metrics


def compile_kernels(task: str, variant: Variant) -> None:
    """Fit generated rows, once per process for each ``task`` and ``variant``."""
    if (task, variant.label) in _compiled:
        return
    rng = np.random.default_rng(0)
    X = pl.DataFrame(rng.normal(size=(WARM_UP_ROWS, 3)), ["a", "b", "c"], orient="row")
    X = X.with_columns(category=pl.Series(rng.choice(list("pqrs"), WARM_UP_ROWS)))
    y = (X["a"] + X["b"]).to_numpy()
    if task != "regression":
        y = np.digitize(y, [0] if task == "binary" else [-1, 1])
    variant.create_estimator(task, seed=0).fit(X, y)
    _compiled.add((task, variant.label))


def compute_metrics(model: Any, task: str, X: pl.DataFrame, y: Any) -> dict[str, float]:
    """The error is the RMSE, 1 - ROC AUC or the log loss, as in TabArena."""
    if task == "regression":
        metrics = {"error": float(root_mean_squared_error(y, model.predict(X)))}
        if hasattr(model, "predict_interval"):
            lower, upper = model.predict_interval(X, coverage=0.9)
            metrics["coverage"] = float(np.mean((lower <= y) & (y <= upper)))
        return metrics
    probabilities = model.predict_proba(X)
    if task == "binary":
        return {"error": 1 - float(roc_auc_score(y == model.classes_[1], probabilities[:, 1]))}
    return {"error": float(log_loss(y, probabilities, labels=model.classes_))}
