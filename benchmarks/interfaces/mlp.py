"""`MLPClassifier` and `MLPRegressor` against scikit-learn's, with the same settings."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn import neural_network

import ranvier as rv
from benchmarks.interfaces.cases import BenchmarkCase, ShapeSampler, format_shape


def fit_unfitted(models: Iterable[Any], X: Any, y: Any) -> None:
    for model in models:
        if not hasattr(model, "coefs_"):
            model.fit(X, y)


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    row_count, width = sampler.draw_size(150, 6000), sampler.draw_size(10, 60)
    hidden = sampler.draw_widths()[1:-1][:2]
    table, targets = sampler.draw_table(row_count, width, category_count=0)
    X, labels = np.ascontiguousarray(table), np.digitize(targets, [-0.5, 0.5])
    inputs = {
        "array": X,
        "pandas": pd.DataFrame(X, columns=table.columns),
        "Polars": pl.from_pandas(table),
        "sparse": sparse.random_array(
            (row_count, 40 * width), density=0.01, rng=sampler.rng
        ).tocsr(),
    }
    cases = [("MLPClassifier", container, labels, "adam") for container in inputs]
    cases += ("MLPRegressor", "array", targets, "adam"), ("MLPRegressor", "array", targets, "lbfgs")
    for class_name, container, y, solver in cases:
        X, epochs = inputs[container], 2 if sampler.is_large else 50
        settings = {"hidden_layer_sizes": hidden, "max_iter": epochs, "solver": solver}
        estimator, baseline = (
            getattr(library, class_name)(**settings, random_state=0)
            for library in (rv, neural_network)
        )
        calls = [("fit", X, y), ("partial_fit", X, y), ("predict_proba", X)]
        calls.append(("predict", X if sampler.is_large else X[:1]))
        for method, *arguments in itertools.islice(calls, 1 if solver == "lbfgs" else None):
            if hasattr(estimator, method):
                jobs = [
                    partial(getattr(model, method), *arguments) for model in (estimator, baseline)
                ]
                name = f"{class_name}.{method}, {'lbfgs' if solver == 'lbfgs' else container}"
                shape = format_shape(arguments[0])
                prepare = partial(fit_unfitted, (estimator, baseline), X, y)
                yield BenchmarkCase(
                    name, shape, jobs[0], {"scikit-learn": jobs[1]}, prepare=prepare
                )
