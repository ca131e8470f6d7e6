"""`ranvier predict --explain`."""

import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier.cli import reasons
from ranvier.recipe import Plain

SMALL_NETWORK = Plain(hidden=(8,), epochs=10, learning_rate=0.02)


@pytest.fixture
def explain(ranvier):
    def run(model, table, count):
        if not isinstance(model, str):
            rv.save(model, "model.safetensors")
            model = "model.safetensors"
        table.write_csv("new.csv")
        return ranvier("predict", model, "new.csv", "--explain", count)

    return run


def test_all_reasons_add_up_to_the_prediction(explain, models, new_shops, monkeypatch):
    monkeypatch.setattr(reasons, "_BLOCK_ELEMENTS", 40)
    table = explain(models["rent"], new_shops[:20], 9).table
    assert table.columns[2:7] == ["prediction", "base_value", "reason_1", "value_1", "effect_1"]
    effects = table.select("^effect_.*$").to_numpy()
    assert effects.shape == (20, 3)
    assert (np.diff(abs(effects)) <= 0).all()
    np.testing.assert_allclose(table["base_value"] + effects.sum(axis=1), table["prediction"])
    for row, shop in zip(table.rows(named=True), new_shops[:20].rows(named=True), strict=True):
        assert row["value_1"] == (shop[row["reason_1"]] and str(shop[row["reason_1"]]))


def test_reasons_of_a_classifier_are_for_the_predicted_class(explain, models, new_shops):
    table = explain(models["town"], new_shops[:20], 3).table
    actual = table.select(pl.sum_horizontal("base_value", "^effect_.*$")).to_series()
    expected = table.select(pl.max_horizontal("^probability_.*$")).to_series()
    np.testing.assert_allclose(actual, expected)


def test_formulas_in_names_and_cells_are_escaped(explain):
    X = pl.DataFrame({"=1+1": ["=2+2", "@SUM(A1)"] * 20})
    model = rv.TabularRegressor(plain=SMALL_NETWORK).fit(X, [0.0, 1.0] * 20)
    table = explain(model, X[:2], 1).table
    assert table.select("reason_1", "value_1").rows() == [
        ("'=1+1", "'=2+2"),
        ("'=1+1", "'@SUM(A1)"),
    ]


def test_each_target_of_an_array_model_has_reasons(explain, rng):
    X = rng.normal(size=(100, 2))
    model = rv.TabularRegressor(plain=SMALL_NETWORK).fit(X, pl.DataFrame(X, ["a", "b"]))
    table = explain(model, pl.DataFrame({"p": [2.0], "q": [2.0]}), 1).table
    assert table.select("reason_1_a", "reason_1_b").row(0) == ("x0", "x1")


def test_invalid_count_and_model_are_errors(explain, models, new_shops):
    assert "--explain" in explain(models["rent"], new_shops, 0).error_message
    message = explain(rv.Network([1, 1], seed=0), new_shops[["area"]], 1).error_message
    assert "--explain needs a tabular model" in message
