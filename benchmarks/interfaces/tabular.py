"""The default tabular estimators, from the fit to the export, against boosted trees."""

import os
from collections.abc import Iterator
from functools import cache, partial
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import polars as pl

import ranvier as rv
from benchmarks.interfaces.boosting import TEST_ROWS, LightGbm, ModelComparison, create_catboost
from benchmarks.interfaces.cases import RANVIER, BenchmarkCase, ShapeSampler
from benchmarks.interfaces.models import verify_onnx
from ranvier.explanation.shapley import DEFAULT_MAX_EVALS, MAX_EXACT_COLUMNS

QUANTILES, BACKGROUND_ROWS = (0.05, 0.5, 0.95), 64


@cache
def warm_up() -> None:
    """Load the recipe's modules and kernels, which a timed fit would otherwise include."""
    table, y = ShapeSampler(np.random.default_rng(0), False, Path()).draw_table(200, 4, 1)
    rv.TabularRegressor().fit(table, y)


def create_comparison(task: str, X: Any, y: Any) -> ModelComparison:
    objective = "binary" if task == "Classifier" else "regression"
    fitters = {
        RANVIER: getattr(rv, f"Tabular{task}")().fit,
        "catboost": create_catboost(X, task).fit,
        "lightgbm": LightGbm(objective=objective).fit,
    }
    return ModelComparison(X, y, fitters)


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    train_count, batch_count = sampler.draw_size(400, 4000), sampler.draw_size(30, 100_000)
    table, targets = sampler.draw_table(
        batch_count + train_count + TEST_ROWS, sampler.draw_size(6, 20), sampler.draw_size(2, 5)
    )
    cases = [
        ("Classifier", "pandas", table, targets > np.median(targets)),
        ("Regressor", "Polars", pl.from_pandas(table), targets),
        ("Regressor", "array", np.ascontiguousarray(table.select_dtypes("number")), targets),
    ]
    for task, container, X, y in cases:
        comparison, batch = (
            create_comparison(task, X[batch_count:], y[batch_count:]),
            X[:batch_count],
        )
        yield comparison.make_fit_case(f"Tabular{task}.fit, {container}", warm_up)
        calls = [("predict", batch)] + [("predict_proba", batch)] * (task == "Classifier")
        for method, rows in calls + [("predict", X[:1])] * (not sampler.is_large):
            functions = dict.fromkeys([RANVIER, "catboost", "lightgbm"], methodcaller(method, rows))
            yield comparison.make_case(f"Tabular{task}.{method}, {container}", rows, functions)
        if container == "Polars":
            yield from generate_distribution_cases(comparison, batch)
            yield from generate_inspection_cases(comparison, batch)
    yield from generate_explanation_cases(comparison, batch, sampler)
    yield from generate_file_cases(comparison, sampler.directory)


def generate_distribution_cases(comparison: ModelComparison, X: Any) -> Iterator[BenchmarkCase]:
    """As in Ranvier, one CatBoost model gives all quantiles, with widths that depend on the row."""
    loss = f"MultiQuantile:alpha={','.join(map(str, QUANTILES))}"
    baseline = create_catboost(X, loss_function=loss)

    def prepare() -> None:
        comparison.fit_missing()
        if not baseline.is_fitted():
            baseline.fit(comparison.X, comparison.y)

    for method, argument in ("predict_interval", 0.9), ("predict_quantiles", QUANTILES):
        functions = {RANVIER: methodcaller(method, X, argument)}
        case = comparison.make_case(f"TabularRegressor.{method}", X, functions)
        jobs = {"catboost": partial(baseline.predict, X)}
        yield case._replace(baseline_jobs=jobs, prepare=prepare, measure_errors=None)


def generate_inspection_cases(comparison: ModelComparison, X: Any) -> Iterator[BenchmarkCase]:
    for method in "hidden_outputs", "count_unfamiliar":
        functions = {RANVIER: methodcaller(method, X)}
        yield comparison.make_case(f"TabularRegressor.{method}", X, functions)
    data = comparison.X, comparison.y, comparison.test_X, comparison.test_y
    for name, function in [
        ("diagnose", lambda model: rv.diagnose(model, *data)),
        ("report", lambda model: rv.report(model, *data, budget=0).html),
    ]:
        yield comparison.make_case(f"{name}, TabularRegressor", data[0], {RANVIER: function}, True)


def generate_explanation_cases(
    comparison: ModelComparison, X: Any, sampler: ShapeSampler
) -> Iterator[BenchmarkCase]:
    """shap explains Ranvier's model with as many evaluations. The trees explain themselves."""

    def explain_trees(rows: Any) -> dict[str, Any]:
        return {
            "catboost": lambda x: x.get_feature_importance(catboost.Pool(rows), type="ShapValues"),
            "lightgbm": methodcaller("predict", rows, pred_contrib=True),
        }

    rows, background = X[: sampler.draw_size(2, 8)], comparison.X[:BACKGROUND_ROWS]

    def explain_with_shap() -> object:
        import shap

        predict = comparison.models[RANVIER].predict
        if X.shape[1] <= MAX_EXACT_COLUMNS:
            return shap.ExactExplainer(predict, background)(rows, silent=True)
        explainer = shap.PermutationExplainer(predict, background)
        return explainer(rows, max_evals=DEFAULT_MAX_EVALS // BACKGROUND_ROWS, silent=True)

    functions = {RANVIER: methodcaller("explain", rows, background=background)}
    case = comparison.make_case("explain, the same model", rows, functions)
    yield case._replace(baseline_jobs={"shap": explain_with_shap}, measure_errors=None)
    rows = X[: sampler.draw_size(10, 300)]
    functions = {RANVIER: methodcaller("explain", rows), **explain_trees(rows)}
    yield comparison.make_case("explain, each its own model", rows, functions, sampler.is_large)
    functions = {RANVIER: attrgetter("feature_importances_"), **explain_trees(background)}
    yield comparison.make_case("feature_importances_", background, functions)


def generate_file_cases(comparison: ModelComparison, directory: Path) -> Iterator[BenchmarkCase]:
    paths = {name: os.fspath(directory / name) for name in (RANVIER, "catboost", "lightgbm")}
    writers = {
        RANVIER: partial(rv.save, path=paths[RANVIER]),
        "catboost": methodcaller("save_model", paths["catboost"]),
        "lightgbm": lambda model: model.booster.save_model(paths["lightgbm"]),
    }
    readers = {
        RANVIER: lambda _: rv.load(paths[RANVIER]),
        "catboost": lambda _: catboost.CatBoostRegressor().load_model(paths["catboost"]),
        "lightgbm": lambda _: lightgbm.Booster(model_file=paths["lightgbm"]),
    }

    def write_all() -> None:
        comparison.fit_missing()
        for name, write in writers.items():
            write(comparison.models[name])

    def export_catboost(model: Any) -> None:
        model.save_model(directory / "catboost.onnx", format="onnx")
        verify_onnx(directory / "catboost.onnx", model.predict, comparison.X.shape[1])

    X = comparison.X
    yield comparison.make_case("save, TabularRegressor", X, writers)
    yield comparison.make_case("load, TabularRegressor", X, readers)._replace(prepare=write_all)
    exporters = {RANVIER: partial(rv.to_onnx, path=directory / "model.onnx")}
    exporters["catboost"] = export_catboost
    yield comparison.make_case("to_onnx, TabularRegressor", X, exporters)
