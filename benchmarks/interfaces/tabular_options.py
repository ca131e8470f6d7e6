"""Fits with each option and kind of table, against boosted trees with the equivalent option.

Unless a row names another effort, it uses "fast", whose accuracy is that of default CatBoost.
"""

import copy
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import precision_recall_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from benchmarks.interfaces.boosting import TEST_ROWS, LightGbm, ModelComparison, create_catboost
from benchmarks.interfaces.cases import RANVIER, BenchmarkCase, ShapeSampler, format_shape
from benchmarks.interfaces.tabular import warm_up
from benchmarks.realistic.peer import LightGbmPeer
from benchmarks.table_shapes import generate_click_log, generate_wide_table
from ranvier.recipe import Plain

create_regressor = partial(rv.TabularRegressor, effort="fast")
create_classifier = partial(rv.TabularClassifier, effort="fast")


def make_case(option: str, X: Any, y: Any, fit: Any, **baselines: Any) -> BenchmarkCase:
    comparison = ModelComparison(X, y, {RANVIER: fit, **baselines})
    return comparison.make_fit_case(f"Tabular fit, {option}", warm_up)


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    row_count = sampler.draw_size(400, 2000) + TEST_ROWS
    table, y = sampler.draw_table(row_count, sampler.draw_size(6, 12), sampler.draw_size(1, 3))
    X = pl.from_pandas(table)
    for generate in generate_recipe_cases, generate_target_cases, generate_table_cases:
        yield from generate(sampler, X, y)
    yield make_streaming_case(sampler.directory / "table.parquet", X.with_columns(y=y)[:-TEST_ROWS])


def generate_recipe_cases(sampler: ShapeSampler, X: Any, y: Any) -> Iterator[BenchmarkCase]:
    trees = {"catboost": create_catboost(X).fit, "lightgbm": LightGbm().fit}
    for option, model in {
        'effort="fast"': create_regressor(),
        'effort="best"': rv.TabularRegressor(effort="best"),
        "distill=False": rv.TabularRegressor(distill=False),
        "plain": rv.TabularRegressor(plain=Plain()),
    }.items():
        yield make_case(option, X, y, model.fit, **trees)

    weights = sampler.rng.uniform(0.5, 2, len(y) - TEST_ROWS)
    weighted = {name: partial(fit, sample_weight=weights) for name, fit in trees.items()}
    fit = partial(
        create_regressor().fit, sample_weight=weights, groups=np.arange(len(weights)) // 4
    )
    yield make_case("sample_weight and groups", X, y, fit, **weighted)

    # With constraints, CatBoost is five times as slow as without, so it is left out.
    signs, rising = [0] * X.width + [1], sampler.rng.normal(size=len(y))
    yield make_case(
        "monotonic_cst",
        X.with_columns(rising=rising),
        y + rising,
        create_regressor(monotonic_cst=signs).fit,
        lightgbm=LightGbm(monotone_constraints=signs).fit,
    )
    yield make_update_case(X, y)


def make_update_case(X: Any, y: Any) -> BenchmarkCase:
    """Each model learns the second half of the rows. The trees add a tenth as many iterations."""
    half = (len(y) - TEST_ROWS) // 2

    @cache
    def fit_first_half() -> list[Any]:
        models = create_regressor(warm_start=True), create_catboost(X), LightGbm()
        return [model.fit(X[:half], y[:half]) for model in models]

    return make_case(
        "warm_start",
        X[half:],
        y[half:],
        lambda X, y: copy.deepcopy(fit_first_half()[0]).fit(X, y),
        catboost=lambda X, y: create_catboost(X, iterations=100, learning_rate=0.03).fit(
            X, y, init_model=fit_first_half()[1]
        ),
        lightgbm=lambda X, y: LightGbm().fit(
            X, y, num_boost_round=10, init_model=fit_first_half()[2].booster
        ),
    )._replace(prepare=fit_first_half)


def generate_target_cases(sampler: ShapeSampler, X: Any, y: Any) -> Iterator[BenchmarkCase]:
    positive = np.exp(y / 4)
    for option, value, target, catboost_loss, objective in [
        ("loss", "quantile", y, "Quantile", {"objective": "quantile", "alpha": 0.5}),
        ("loss", "tweedie", positive, "Tweedie:variance_power=1.5", {"objective": "tweedie"}),
        ("target_transform", "log", positive, "RMSE", {"objective": "gamma"}),
    ]:
        yield make_case(
            f'{option}="{value}"',
            X,
            target,
            create_regressor(**{option: value}).fit,
            catboost=create_catboost(X, loss_function=catboost_loss).fit,
            lightgbm=LightGbm(**objective).fit,
        )

    def fit_with_threshold(model: Any, X: Any, y: Any) -> Any:
        """Tune on one validation set, which is cheaper than out-of-fold predictions."""
        split = len(y) * 4 // 5
        scores = model.fit(X[:split], y[:split]).predict_proba(X[split:])[:, 1]
        precision, recall, thresholds = precision_recall_curve(y[split:], scores)
        model.threshold = thresholds[np.nanargmax((precision * recall / (precision + recall))[:-1])]
        return model

    yield make_case(
        'scoring="f1"',
        X,
        y > np.quantile(y, 0.85),
        create_classifier(scoring="f1").fit,
        catboost=partial(fit_with_threshold, create_catboost(X, "Classifier")),
        lightgbm=partial(fit_with_threshold, LightGbm(objective="binary")),
    )


def generate_table_cases(sampler: ShapeSampler, X: Any, y: Any) -> Iterator[BenchmarkCase]:
    """`LightGbmPeer` adds calendar features and TF-IDF components, and stops early."""
    rng, fit_peer = sampler.rng, LightGbmPeer("regression", 0, -1).fit
    words = np.array(["".join(rng.choice([*"abcdefghijklmnop"], 6)) for _ in range(500)])
    indices = rng.zipf(1.3, (len(y), sampler.draw_size(4, 8))) % len(words)
    reviews = X.with_columns(review=pl.Series([" ".join(row) for row in words[indices]]))
    effects = rng.normal(0, 0.5, len(words))[indices].sum(axis=1)
    yield make_case(
        "a text column", reviews, y + effects, create_regressor().fit, lightgbm=fit_peer
    )

    days = np.arange(len(y)) * 500 // (len(y) - TEST_ROWS)
    days = np.minimum(days, 500 + np.arange(len(y)) % 50)  # The test rows span the next 50 days.
    sales = X.with_columns(date=np.datetime64("2024-01-01") + days)
    fit = partial(create_regressor().fit, time_column="date")
    yield make_case("time_column", sales, y + days / 100, fit, lightgbm=fit_peer)

    shape = sampler.draw_size(100, 200) + TEST_ROWS, sampler.draw_size(1000, 3000)
    linear = make_pipeline(StandardScaler(), LogisticRegressionCV())
    yield make_case(
        'a wide table, effort="default"',
        *generate_wide_table(rng, *shape, signal_count=8),
        rv.TabularClassifier().fit,
        **{"scikit-learn": linear.fit, "lightgbm": LightGbm(objective="binary").fit},
    )

    row_count = sampler.draw_size(2000, 30_000)
    yield make_case(
        "many categories",
        *generate_click_log(rng, row_count + TEST_ROWS, [row_count // 10] * 3 + [20] * 3),
        create_classifier().fit,
        lightgbm=LightGbmPeer("binary", 0, -1).fit,
    )


def make_streaming_case(path: Path, table: pl.DataFrame) -> BenchmarkCase:
    """No baseline trains in bounded memory. `benchmarks.large` measures the memory, and Dask."""
    table.write_parquet(path)
    job = partial(create_regressor().fit, path, "y", stream=True)
    return BenchmarkCase("Tabular fit, stream=True", format_shape(table), job, {}, True, warm_up)
