"""The tabular estimators on raw tables: options, targets and edge cases."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ranvier import TabularClassifier, TabularRegressor, recipe

pytestmark = pytest.mark.filterwarnings(
    "ignore::ranvier.ExcludedColumnWarning", "ignore::ranvier.UnfamiliarValueWarning"
)

ROW_COUNT = 120


def create_classifier(**parameters):
    return TabularClassifier(effort="fast", **parameters)


def create_regressor(**parameters):
    return TabularRegressor(effort="fast", **parameters)


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(0)
    area, is_south = rng.uniform(50, 200, ROW_COUNT), rng.random(ROW_COUNT) < 0.5
    X = pl.DataFrame(
        {"Id": range(ROW_COUNT), "area": area, "town": np.where(is_south, "south", "north")}
    )
    return X, 2000 * area + 100_000 * is_south + rng.normal(0, 5000, ROW_COUNT)


@pytest.fixture(scope="module")
def price_model(houses):
    return create_regressor().fit(*houses)


@pytest.fixture
def captured_fit(monkeypatch):
    """The arguments of the recipe's `fit`, which then trains only briefly."""
    captured, original_fit = {}, recipe.fit

    def fit(task, rows, options, validation=None, runner=None):
        captured.update(task=task, rows=rows, options=options, validation=validation)
        config = recipe.EnsembleConfig(plain=recipe.Plain(hidden=(2,), epochs=1))
        return replace(original_fit(task, rows, config, validation), held_out_loss=None)

    monkeypatch.setattr(recipe, "fit", fit)
    return captured


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_prices_are_learned_and_the_identifier_has_no_effect(houses, price_model):
    X, y = houses
    assert price_model.score(X, y) > 0.95
    assert price_model.schema_.left_out == ["Id"]
    renamed = X.select(TOWN=pl.col("town").str.to_titlecase(), area="area", Id=10**9, extra=1)
    for equivalent in (renamed, X.drop("Id"), X.to_pandas(), X.to_arrow(), X.rows()):
        assert_array_equal(price_model.predict(equivalent), price_model.predict(X))
    assert_array_equal(create_regressor().fit(X[:, ::-1], y).predict(X), price_model.predict(X))
    assert_allclose(price_model.predict(X[3]), price_model.predict(X)[3:4], rtol=1e-6)
    assert price_model.predict(X[:0]).shape == (0,)


def test_out_of_distribution_values_get_bounded_predictions_and_are_counted(houses, price_model):
    new = pl.DataFrame(
        {"area": [120.0] * 4 + [1e12], "town": ["north", "west", None] + ["south"] * 2}
    )
    north, west, missing, south, huge = price_model.predict(new)
    assert north < west < south
    assert north - 30_000 < missing < south + 30_000
    assert south < huge < 1.5 * houses[1].max()
    counts = price_model.count_unfamiliar(new)
    assert (counts.unseen, counts.out_of_range) == ({"town": 1}, {"area": 1})


def test_intervals_are_nested(houses, price_model):
    X, _ = houses
    (low, high), (lower, higher) = (
        price_model.predict_interval(X, 0.5),
        price_model.predict_interval(X),
    )
    assert low.shape == (ROW_COUNT,)
    assert (np.diff([lower, low, high, higher], axis=0) > 0).all()
    with pytest.raises(ValueError, match="coverage must be above 0 and below 1, not 90"):
        price_model.predict_interval(X, 90)


def test_targets_of_different_scales_are_fitted(houses):
    X, y = houses
    targets = pl.DataFrame({"price": y, "fraction": X["area"] / -1e6})
    model = create_regressor().fit(X[30:], targets[30:], X_val=X[:30], y_val=targets[:30, ::-1])
    assert model.score(X, targets) > 0.9
    assert model.target_names_ == ["price", "fraction"]
    assert [bound.shape for bound in model.predict_interval(X)] == [(ROW_COUNT, 2)] * 2


def test_loss_determines_the_estimated_statistic(rng):
    X = rng.random((400, 1))
    y = rng.exponential(2 + 16 * X[:, 0])
    assert (
        0.8
        < np.mean(y < create_regressor(loss="quantile", quantile=0.9).fit(X, y).predict(X))
        < 0.97
    )
    counts = create_regressor(loss="poisson").fit(X, y.round()).predict(X)
    assert counts.min() > 0
    assert counts.mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize(
    "create_labels",
    [
        lambda south: np.where(south, "yes", "Yes"),
        lambda south: pl.Series(south),
        lambda south: pd.Series(np.where(south, 2**60, 2**60 + 1), dtype="Int64"),
        lambda south: pd.Series(np.where(south, "b", "a"), dtype="category"),
        lambda south: ["one" if flag else 1 for flag in south],
        lambda south: [date(2024, 1, 1 + flag) for flag in south.tolist()],
    ],
)
@pytest.mark.usefixtures("short_training")
def test_predictions_keep_label_values_and_types(houses, create_labels):
    X, _ = houses
    y = create_labels((X["town"] == "south").to_numpy())
    actual, expected = (
        create_classifier().fit(X, y).predict(X).tolist(),
        np.array(y, object).tolist(),
    )
    assert actual == expected
    assert list(map(type, actual)) == list(map(type, expected))


def test_small_table_with_degenerate_columns_and_singleton_class_is_fitted():
    X = pd.DataFrame({"x": range(20), "blank": np.nan, "same": "a", "once": ["a"] + [None] * 19})
    y = pd.Series(["low"] * 10 + ["high"] * 9 + ["lone"], name="level")
    model = create_classifier().fit(X, y)
    assert (model.target_names_, model.schema_.left_out) == (["level"], ["blank", "same", "once"])
    assert model.score(X, y) >= 0.8
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


def test_constant_target_is_predicted(houses):
    model = create_regressor().fit(houses[0], [7e5] * ROW_COUNT)
    assert_allclose(model.predict(houses[0]), 7e5, rtol=1e-6)


def test_zero_weight_rows_are_ignored(houses, price_model):
    X, y = houses
    extended = pl.concat([X.with_columns(area=-5.0, town=pl.lit("west")), X])
    model = create_regressor().fit(extended, np.r_[-y, y], np.repeat([0, 1], ROW_COUNT))
    assert model.encoder_ == price_model.encoder_
    assert_array_equal(
        model.predict(X), create_regressor().fit(X, y, np.ones(ROW_COUNT)).predict(X)
    )


def test_options_are_forwarded_to_recipe_fit(houses, captured_fit):
    parameters = {"width": 7, "depth": 2, "activation": "tanh", "plain": recipe.Plain((3,))}
    model = create_regressor(
        time_limit=100, n_jobs=2, random_state=5, columns={"Id": "number"}, **parameters
    )
    model.fit(*houses, groups=["b", "a", "c"] * 40, progress=print)
    limit = captured_fit["options"].time_limit
    assert 0 < limit < 100
    assert captured_fit["options"] == recipe.EnsembleConfig(
        "fast", limit, threads=2, seed=5, progress=print, **parameters
    )
    assert captured_fit["task"].categories == (0, 0, 2)
    assert captured_fit["rows"].groups.tolist() == [1, 0, 2] * 40


@pytest.mark.parametrize(
    ("class_weight", "factors"),
    [("balanced", [2, 2 / 3]), ({"1": 5}, [5, 1]), ({"1": 5, "2": 2, "3": 9}, [5, 2])],
)
def test_class_weights_multiply_sample_weights(class_weight, factors, captured_fit):
    X, y = [[0], [1], [2]], ["1", "2", "2"]
    create_classifier(class_weight=class_weight).fit(
        X, y, [1, 1, 2], X_val=[[9], [8]], y_val=["2", "1"]
    )
    assert_allclose(captured_fit["rows"].weights, np.take(factors, [0, 1, 1]) * [1, 1, 2])
    assert_allclose(captured_fit["validation"].weights, factors[::-1])


FRAME = pd.DataFrame({"size": [1.0, 2, 3]})


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (
            create_classifier(),
            {"y": pd.Series(["a", None, "b"], name="kind")},
            "'kind', row 1: the target",
        ),
        (
            create_regressor(),
            {"y": pl.Series("price", [1, 2, None])},
            "'price', row 2: the target is miss",
        ),
        (
            create_regressor(),
            {"y": FRAME.assign(b=[1, np.inf, 2])},
            "'b', row 1: the number is infinite",
        ),
        (create_regressor(), {"y": [1, "two", 3]}, "'y', row 1: 'two' is not a number"),
        (create_regressor(), {"y": [1, 2]}, "y has 2 rows, but the table has 3"),
        (create_regressor(loss="poisson"), {"y": [1, -2, 3]}, "y holds -2 at row 1"),
        (create_classifier(), {"y": [1, 2.5, 3]}, "row 1: 2.5 is continuous"),
        (create_classifier(), {"y": ["a"] * 3}, "only one class, 'a'"),
        (create_classifier(), {"X": FRAME / [0]}, "'size', row 0: the number is infinite"),
        (
            create_classifier(),
            {"X": FRAME.replace(3, np.inf), "sample_weight": [0, 1, 1]},
            "row 2: the n",
        ),
        (create_classifier(), {"X": pd.DataFrame({"id": [1, 2, 3]})}, r"from: 'id' \(identifier\)"),
        (create_classifier(), {"X": [[1], [2, 3], [4]]}, "equally many cells"),
        (create_classifier(), {"groups": [1, None, 2]}, "'groups', row 1: the group is missing"),
        (create_classifier(), {"groups": [1, 2]}, "groups has 2 rows"),
        (create_classifier(), {"X_val": FRAME}, "both X_val and y_val"),
        (create_classifier(), {"X_val": FRAME, "y_val": [0, 1, 2]}, "y_val holds the label 2"),
        (
            create_classifier(),
            {"X_val": FRAME.add_prefix("a"), "y_val": [0] * 3},
            "X_val: .* 'size'",
        ),
        (create_classifier(class_weight={"0": 2}), {}, r"label '0'; labels are \[0, 1\]"),
        (create_classifier(activation="rellu"), {}, "did you mean 'relu'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_raises(model, changes, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": FRAME, "y": [0, 1, 0]} | changes)
