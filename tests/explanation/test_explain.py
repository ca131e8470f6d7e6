"""`explain` and `feature_importances_` of the tabular estimators, and their default background."""

import copy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

import ranvier as rv
from ranvier.explanation.reference import fit_reference
from ranvier.recipe import Plain

SMALL_NETWORK = Plain(hidden=(16,), epochs=30, learning_rate=0.02)
OPTIONS = {"plain": SMALL_NETWORK, "columns": {"Id": "drop"}}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    area, town = rng.uniform(20, 200, 400), rng.choice(["north", "south"], 400)
    columns = {
        "town": town,
        "Id": range(400),
        "area": area,
        "noise": pl.Series(rng.normal(size=400)).scatter(range(0, 400, 10), None),
        "sold": np.datetime64("2020-01-01") + rng.integers(0, 800, 400),
        "price": area * np.where(town == "north", 900, 1500) + rng.normal(0, 4000, 400),
    }
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def X(table):
    return table.drop("price")


@pytest.fixture(scope="module")
def regressor(table, X):
    return rv.TabularRegressor(target_transform="log", **OPTIONS).fit(X, table["price"])


@pytest.fixture(scope="module")
def classifier(table, X):
    labels = np.take(["low", "middle", "high"], np.digitize(table["price"], [8e4, 16e4]))
    return rv.TabularClassifier(**OPTIONS).fit(X, labels)


def add_up(explanation):
    return explanation.base_values + explanation.values.sum(axis=1)


@pytest.mark.parametrize("row_count", [0, 1, 30])
def test_values_add_up_to_the_predictions(regressor, classifier, X, row_count):
    rows = X[:row_count]
    for model, predict, outputs in [
        (regressor, regressor.predict, ()),
        (classifier, classifier.predict_proba, (3,)),
    ]:
        explanation = model.explain(rows)
        assert explanation.values.shape == (row_count, 5, *outputs)
        assert explanation.base_values.shape == (row_count, *outputs)
        np.testing.assert_allclose(add_up(explanation), predict(rows), 1e-12, 1e-12)


def test_columns_are_those_of_the_training_table(regressor, X):
    explanation = regressor.explain(X[:20].select("sold", "noise", "area", "town"))
    assert explanation.feature_names == X.columns
    assert not explanation.values[:, 1].any()
    assert explanation.display_data[:, 0].tolist() == X["town"][:20].to_list()
    assert explanation.data[:, 2].tolist() == X["area"][:20].to_list()
    assert ((explanation.values[:, 0] > 0) == (X["town"][:20] == "south").to_numpy()).all()


def test_values_depend_on_neither_threads_nor_other_rows(regressor, X):
    expected = copy.copy(regressor).set_params(n_jobs=1).explain(X[:40]).values
    model = copy.copy(regressor).set_params(n_jobs=2)
    np.testing.assert_array_equal(model.explain(X[:40]).values, expected)
    np.testing.assert_array_equal(model.explain(X[7]).values, expected[7:8])


def test_background_sets_the_base_value(regressor, X):
    explanation = regressor.explain(X[:3], background=X[10:30])
    np.testing.assert_allclose(explanation.base_values, regressor.predict(X[10:30]).mean())
    np.testing.assert_allclose(regressor.explain(X[0], background=X[0]).values, 0, atol=1e-9)
    np.testing.assert_allclose(
        add_up(regressor.explain(X[0], background=X)), regressor.predict(X[0])
    )


def test_invalid_arguments_are_named(regressor, X):
    with pytest.raises(ValueError, match="background has no rows"):
        regressor.explain(X[0], background=X[:0])
    with pytest.raises(ValueError, match=r"background: .*'area'"):
        regressor.explain(X[0], background=X.drop("area"))
    with pytest.raises(ValueError, match="max_evals"):
        regressor.explain(X[0], max_evals=0)
    with pytest.raises(NotFittedError):
        rv.TabularRegressor().explain(X)


def test_default_base_value_is_near_the_mean_prediction(regressor, X):
    predictions = regressor.predict(X)
    assert abs(regressor.explain(X[0]).base_values - predictions.mean()) < 0.03 * predictions.std()


def test_reference_contains_no_training_row(regressor, X):
    rows, reference = regressor.encoder_.encode(X), regressor.ensemble_.reference
    assert not (reference[:, np.newaxis] == rows).all(axis=2).any()


def test_reference_keeps_correlations_and_weights(regressor, X, rng):
    rows = regressor.encoder_.encode(X)
    rows[:, 1] = rows[:, 0] + rng.normal(0, 2, len(rows))
    weights = np.where(rows[:, -1] == 0, 9.0, 1.0)
    reference = fit_reference(regressor.ensemble_, rows, weights, 64, 1)
    assert np.std(reference[:, 1] - reference[:, 0]) < 8
    assert np.mean(reference[:, -1] == 0) == pytest.approx(0.9, abs=0.04)


def test_loaded_model_gives_equal_values(classifier, X, tmp_path):
    rv.save(classifier, tmp_path / "model.safetensors")
    actual = rv.load(tmp_path / "model.safetensors").explain(X[:5])
    np.testing.assert_array_equal(actual.values, classifier.explain(X[:5]).values)
    assert actual.output_names == ["high", "low", "middle"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["tabular_classifier", "tabular_regressor"])
def test_model_of_an_older_format_is_explained(version, name):
    model = rv.load(Path(__file__).parents[1] / f"formats/version{version}/{name}.safetensors")
    rows = pl.DataFrame({column: [None] for column in model.schema_})
    predict = getattr(model, "predict_proba", model.predict)
    explanation = model.explain(rows)
    assert explanation.values.any()
    np.testing.assert_allclose(add_up(explanation), predict(rows), 1e-9, 1e-12)
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_streamed_model_has_a_reference(table, X, tmp_path):
    table.write_parquet(path := tmp_path / "table.parquet")
    model = rv.TabularRegressor(**OPTIONS).fit(path, "price", stream=True)
    predictions = model.predict(X)
    assert abs(model.explain(X[0]).base_values - predictions.mean()) < 0.1 * predictions.std()


def test_updated_model_keeps_its_reference(regressor, table, X):
    rows = X[:60].with_columns(town=pl.lit("east"))
    model = copy.copy(regressor).set_params(warm_start=True).fit(rows, table["price"][:60])
    np.testing.assert_array_equal(model.ensemble_.reference, regressor.ensemble_.reference)
    np.testing.assert_allclose(add_up(model.explain(rows[:3])), model.predict(rows[:3]))


def test_feature_importances_rank_the_columns(regressor, classifier):
    for model in (regressor, classifier):
        town, identifier, area, noise, sold = model.feature_importances_
        assert area > town > max(noise, sold) > identifier == 0
        assert town + area + noise + sold == pytest.approx(1)
    assert not hasattr(rv.TabularRegressor(), "feature_importances_")


@pytest.mark.filterwarnings("ignore:::shap")
def test_shap_explanation_is_indexed_by_name(regressor, classifier, X):
    shap = pytest.importorskip("shap")
    explanation = classifier.explain(X[:4])
    converted = explanation.to_shap()
    assert isinstance(converted, shap.Explanation)
    np.testing.assert_array_equal(converted[:, "area", 1].values, explanation.values[:, 2, 1])
    explanation = regressor.explain(X[:4])
    assert explanation.to_shap()[2].base_values == explanation.base_values[2]
