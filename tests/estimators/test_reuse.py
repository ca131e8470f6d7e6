"""Rows as dicts, arguments as column names, hidden outputs, and persistence with skops."""

import json
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal

import ranvier as rv
from ranvier.recipe import Plain

SMALL = {"plain": Plain(hidden=(8, 4), epochs=3), "n_jobs": 1}
CONVERTERS = {
    "pandas": pl.DataFrame.to_pandas,
    "polars": pl.DataFrame.clone,
    "arrow": lambda frame: pa.table(frame.to_pandas()),
    "dicts": pl.DataFrame.to_dicts,
}


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "area": (area := rng.uniform(30, 200, 90)),
            "town": ["Oslo", "Bergen", None] * 30,
            "sold": [date(2024, 1 + row % 12, 1 + row % 28) for row in range(90)],
            "weight": rng.uniform(1, 2, 90),
            "agent": np.arange(90) // 9,
            "price": area * 50 + rng.normal(size=90),
        }
    )


@pytest.fixture(scope="module")
def model(houses):
    return rv.TabularRegressor(**SMALL).fit(houses["area", "town", "sold"], houses["price"])


def test_dicts_and_pandas_rows_predict_like_a_frame(model, houses):
    expected, records = model.predict(houses), json.loads(houses.write_json())
    assert_allclose(model.predict(records), expected, rtol=1e-5)
    assert_allclose(model.predict(houses.to_dict()), expected, rtol=1e-5)
    for row in (records[2], houses.row(2, named=True), houses.to_pandas().iloc[2]):
        assert_allclose(model.predict(row), expected[2:3], rtol=1e-5)
    del records[2]["town"]
    records[0]["tags"] = ["garden", "garage"]
    assert_allclose(model.predict(records[:3]), expected[:3], rtol=1e-5)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"area": 50, "sold": None}, "lacks the model's column 'town'"),
        ({}, "lacks the model's columns"),
        ({"area": "large", "town": "Oslo", "sold": None}, "'area'"),
        ({"area": [1, 2], "town": ["Oslo"]}, "equal lengths"),
        ([{"area": 50}, [50]], "row 1 is of type list"),
        (pd.Series([50.0, 60.0]), "Reshape your data"),
    ],
)
def test_invalid_rows_are_rejected(model, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.predict(X)


@pytest.mark.parametrize("library", CONVERTERS)
def test_column_names_are_equivalent_to_columns(houses, library):
    training, validation, convert = houses[:70], houses[70:], CONVERTERS[library]
    expected = rv.TabularRegressor(**SMALL).fit(
        training["area", "town", "sold"],
        training["price"],
        training["weight"],
        groups=training["agent"],
        X_val=validation,
        y_val=validation["price"],
        sample_weight_val=validation["weight"],
    )
    actual = rv.TabularRegressor(**SMALL).fit(
        convert(training), "Price", "weight", groups="agent", X_val=convert(validation)
    )
    assert (list(actual.schema_), actual.target_names_) == (["area", "town", "sold"], ["price"])
    assert actual.ensemble_.held_out_loss == expected.ensemble_.held_out_loss
    score = expected.score(houses, houses["price"], houses["weight"])
    assert actual.score(convert(houses), "price", "weight") == pytest.approx(score)


def test_names_of_labels_and_of_several_targets(houses, tmp_path):
    frame = houses.with_columns(is_large=pl.col("area") > 100).drop("price")
    frame.write_csv(path := tmp_path / "houses.csv")
    classifier = rv.TabularClassifier(**SMALL).fit(frame.to_pandas(), "is_large", X_val=path)
    expected = classifier.score(frame, frame["is_large"])
    assert classifier.score(frame, "is_large") == classifier.score(path, "is_large") == expected
    regressor = rv.TabularRegressor(**SMALL).fit(houses.to_pandas(), ["price", "area"])
    assert regressor.target_names_ == ["price", "area"]
    assert "area" not in regressor.schema_
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        regressor.fit(houses.to_pandas(), "prize")


def test_hidden_outputs_determine_the_prediction(model, houses):
    first, last = model.hidden_outputs(houses)
    assert (first.shape, last.shape) == ((90, 8), (90, 4))
    net, transform = model.ensemble_.members[0].network, model.ensemble_.target_transform
    expected = transform.decode(last @ net.weights[-1] + net.biases[-1])
    actual = transform.decode(model.ensemble_.compute_logits(model.encoder_.encode(houses)))
    assert_allclose(actual, expected, rtol=1e-4)
    assert [layer.shape for layer in model.hidden_outputs(houses[:0])] == [(0, 8), (0, 4)]


def round_trip_with_skops(model):
    data = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=data)
    assert not [name for name in trusted if ".simd." in name or ".formulas." in name]
    return skops.io.loads(data, trusted=trusted)


@pytest.mark.usefixtures("short_training")
@pytest.mark.filterwarnings("ignore::ranvier.NoLearningWarning")
@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (rv.TabularClassifier(effort="fast", columns={"note": "text"}), "predict_proba"),
        (rv.TabularRegressor(loss="quantile", quantile=0.8, **SMALL), "predict_interval"),
    ],
)
def test_skops_restores_a_tabular_estimator(houses, estimator, method, tmp_path):
    X = houses.drop("price")
    if estimator.columns:
        X = X.with_columns(note=pl.format("a flat with {} rooms", pl.col("area") // 30))
    restored = round_trip_with_skops(estimator.fit(X, houses["price"] // 4000))
    assert_array_equal(getattr(restored, method)(X), getattr(estimator, method)(X))
    assert restored.schema_.used == estimator.schema_.used
    rv.save(restored, tmp_path / "model.rv")
    assert_array_equal(rv.load(tmp_path / "model.rv").predict(X), estimator.predict(X))


@pytest.mark.parametrize("estimator_class", [rv.MLPClassifier, rv.MLPRegressor])
def test_skops_restores_an_mlp_that_continues_training(estimator_class, rng):
    X, y = rng.normal(size=(30, 3)), np.arange(30) % 3
    activation = rv.activations.get("elu").using(alpha=0.5)
    estimator = estimator_class(activation=activation, normalization="layer", random_state=0)
    options = {"classes": [0, 1, 2]} if estimator_class is rv.MLPClassifier else {}
    restored = round_trip_with_skops(estimator.partial_fit(X, y, **options))
    assert_array_equal(restored.predict(X), estimator.predict(X))
    assert_array_equal(restored.partial_fit(X, y).coefs_[0], estimator.partial_fit(X, y).coefs_[0])
