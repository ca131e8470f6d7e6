import numpy as np
import onnxruntime
import polars as pl
import pytest

import ranvier as rv
from ranvier.recipe import Dataset, TaskSpec
from ranvier.recipe.config import TimeInput
from ranvier.recipe.generated_inputs import GeneratedInput, append_generated
from ranvier.recipe.input_search import search_inputs
from ranvier.recipe.presets import SEARCH

pytestmark = pytest.mark.usefixtures("short_training")


def search(categories, X, y):
    return search_inputs(TaskSpec(categories), Dataset(X, y[:, None]), SEARCH, 0, 1, lambda: False)[
        0
    ]


def test_undefined_arithmetic_is_missing():
    generated = [GeneratedInput("ratio", 0, 1), GeneratedInput("product", 0, 1)]
    values = np.array([[6, 3], [1, 0], [np.nan, 1], [1e200, 1e200]])
    expected = [[2, 18], [np.nan, 0], [np.nan, np.nan], [1, np.nan]]
    np.testing.assert_array_equal(append_generated(values, generated)[:, 2:], expected)


def test_cross_numbers_pairs_and_clamps_its_inputs():
    cross = GeneratedInput("cross", 0, 1, (-1, 1, 5, 7), 9)
    values = np.array([[-1, 5], [0, 6], [1, 7], [1, 1e300], [0, 6.5], [np.nan, 5]])
    np.testing.assert_array_equal(append_generated(values, [cross])[:, 2], [0, 4, 8, 8, 4, np.nan])


@pytest.mark.parametrize("operation", ["difference", "ratio"])
def test_search_finds_a_relation_between_correlated_columns(rng, operation):
    X = rng.lognormal(0, 2, size=(1000, 6))
    effect = rng.uniform(0.01, 0.02, 1000)
    X[:, 1] = X[:, 4] + effect if operation == "difference" else X[:, 4] * (1 + effect)
    assert search((0,) * 6, X, effect + rng.normal(0, 0.001, 1000))[0][:3] == (operation, 1, 4)


def test_search_finds_a_cross_of_a_category_and_an_integer(rng):
    X = rng.integers(20, size=(4000, 3))
    y = rng.normal(size=(20, 20))[X[:, 0], X[:, 2]] + rng.normal(0, 0.5, 4000)
    assert search((20, 20, 0), X * 1.0, y)[0][:3] == ("cross", 0, 2)


@pytest.mark.parametrize("seed", range(3))
def test_search_finds_nothing_in_heavy_tailed_noise(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.lognormal(size=(600, 20)), rng.integers(30, size=(600, 4))])
    assert search((0,) * 22 + (30, 30), X, rng.standard_t(2, 600)) == ()


@pytest.mark.parametrize("stream", [False, True])
def test_generated_inputs_are_learned_saved_and_exported(rng, tmp_path, stream):
    start, duration = rng.uniform(0, 1e4, 3000), rng.uniform(0, 3, 3000)
    shop, item = rng.integers(12, size=(2, 3000))
    y = duration + rng.normal(size=(12, 12))[shop, item] + rng.normal(0, 0.1, 3000)
    columns = {"start": start, "end": start + duration, "shop": [f"s{x}" for x in shop]}
    frame = pl.DataFrame(columns | {"item": item * 1.0, "y": y})
    model = rv.TabularRegressor(effort="default", width=32)
    model.fit(frame[:2500].lazy(), "y", stream=stream)
    assert {item.operation for item in model.ensemble_.binning.generated} >= {"cross", "difference"}
    assert model.score(frame[2500:], y[2500:]) > 0.9

    test = frame[2500:].with_columns(pl.when(pl.col("start") > 1000).then(pl.col("item")))
    rv.save(model, tmp_path / "model.safetensors")
    expected = model.predict(test)
    np.testing.assert_array_equal(rv.load(tmp_path / "model.safetensors").predict(test), expected)
    rv.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {item.name: test[item.name].to_numpy() for item in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-4)


def test_additive_model_has_no_generated_inputs(rng):
    X = rng.uniform(0, 1e4, (600, 1)) + rng.uniform(size=(600, 2))
    model = rv.TabularRegressor(effort="fast", depth=0).fit(X, X[:, 0] - X[:, 1] + X[:, 0] / 1e4)
    assert model.ensemble_.binning.generated == ()


def test_search_does_not_memorize_the_noise_of_single_days(rng):
    days = rng.integers(700, size=6000)
    X = np.column_stack([days, days % 7, days % 365, days % 30, rng.normal(size=6000)])
    rows = Dataset(X, (rng.normal(size=700)[days] + X[:, 4])[:, None])
    task = TaskSpec((0, 7, 0, 0, 0))

    def search_with(*time_inputs):
        with_time = task._replace(time_inputs=time_inputs)
        return search_inputs(with_time, rows, SEARCH, 0, 1, lambda: False).generated

    assert search_with()
    assert search_with(TimeInput(0, 365, input_count=4)) == ()
