"""Trends, ``time_column``, and intervals outside the training range."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ranvier as rv
from ranvier import recipe

pytestmark = [
    pytest.mark.filterwarnings("ignore::ranvier.UnfamiliarValueWarning"),
    pytest.mark.usefixtures("short_training"),
]

DAYS, START = np.arange(900), np.datetime64("2021-01-01")
NOISE = np.random.default_rng(0).normal(size=len(DAYS))
TABLE = pl.DataFrame({"date": START + DAYS, "y": 100 + 0.2 * DAYS + 3 * NOISE})
EARLIER, LATER = TABLE[:730], TABLE[730:]


def create_regressor(**parameters):
    return rv.TabularRegressor(effort="fast", **parameters)


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= np.asarray(y)) & (np.asarray(y) <= upper))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("time_column", [None, "Date"])
def test_trend_is_continued(time_column, stream):
    model = create_regressor().fit(EARLIER, "y", time_column=time_column, stream=stream)
    assert model.time_column_ == (time_column and "date")
    assert model.score(LATER, LATER["y"]) > 0.8
    assert 0.83 < compute_coverage(model, LATER, LATER["y"]) < 0.97


@pytest.mark.parametrize(
    "parameters", [{"target_transform": "log"}, {"loss": "gamma"}, {"loss": "poisson"}], ids=str
)
def test_exponential_growth_is_continued_saved_and_exported(parameters, tmp_path):
    y = np.exp(DAYS / 300 + NOISE / 20)
    model = create_regressor(**parameters).fit(EARLIER[["date"]], y[:730], time_column=0)
    assert_allclose(model.predict(LATER), np.exp(DAYS[730:] / 300), rtol=0.1)
    rv.save(model, tmp_path / "model.safetensors")
    loaded = rv.load(tmp_path / "model.safetensors")
    assert loaded.time_column_ == "date"
    assert_array_equal(loaded.predict_interval(TABLE), model.predict_interval(TABLE))
    assert_array_equal(loaded.predict_quantiles(TABLE), model.predict_quantiles(TABLE))
    rv.to_onnx(loaded, tmp_path / "model.onnx")  # It raises unless the predictions match.


def test_each_target_has_own_trend_on_any_thread_count():
    X, y = EARLIER[["date"]], np.column_stack([EARLIER["y"], NOISE[:730]])
    first, second = (
        create_regressor(n_jobs=n_jobs).fit(X, y, 1 + DAYS[:730] % 3) for n_jobs in (1, 2)
    )
    assert (first.ensemble_.target_transform.trend.slopes[-1] != 0).tolist() == [True, False]
    assert_array_equal(first.predict_quantiles(LATER), second.predict_quantiles(LATER))


def test_numeric_time_column_with_identifier_name_has_trend():
    X = pl.DataFrame({"index": DAYS})
    model = create_regressor().fit(X[:730], EARLIER["y"], time_column="index")
    assert model.score(X[730:], LATER["y"]) > 0.8


def test_falling_trend_stops_at_zero_also_in_onnx(tmp_path):
    import onnxruntime

    model = create_regressor().fit(EARLIER[["date"]], 160 - 0.2 * DAYS[:730] + NOISE[:730])
    predictions, (lower, upper) = model.predict(LATER), model.predict_interval(LATER)
    assert predictions.min() == lower.min() == model.predict_quantiles(LATER).min() == 0
    assert upper.min() > 0
    rv.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (actual,) = session.run(None, {"date": LATER["date"].dt.epoch("s").to_numpy().astype(float)})
    assert actual.min() == 0
    assert_allclose(actual, predictions, atol=1e-3)


def test_intervals_cover_later_values_of_random_walks():
    coverages = []
    for seed in range(8):
        y = np.random.default_rng(seed).normal(size=len(DAYS)).cumsum()
        model = create_regressor(distill=False).fit(EARLIER[["date"]], y[:730])
        coverages.append(compute_coverage(model, LATER, y[730:]))
    assert np.mean(coverages) > 0.78


def test_intervals_widen_with_distance_from_numeric_range(rng):
    X = rng.random((600, 2))
    model = create_regressor().fit(X, 10 * X[:, 0] + rng.normal(0, 0.3, 600) - 5)
    new = np.column_stack([[1, 1.2, 2, 5], np.full(4, 0.5)])
    lower, upper = model.predict_interval(new)
    assert (np.diff(upper - lower) > 0).all()
    assert (upper > 10 * new[:, 0] - 5).all()
    # An input without an effect widens them less.
    other_lower, other_upper = model.predict_interval(new[:, ::-1])
    assert (other_upper - other_lower)[2] < (upper - lower)[2] / 5
    assert np.isfinite(model.predict_interval([[1e300, -1e300]])).all()


@pytest.mark.parametrize(
    ("times", "expected"),
    [(DAYS // 9, DAYS // 9), (START + DAYS // 9, DAYS // 9), (START + DAYS, None)],
    ids=["numbers", "months", "years"],
)
def test_validation_uses_time_blocks_unless_dates_span_years(times, expected, monkeypatch):
    groups, original = [], recipe.fit

    def record_groups(task, rows, *arguments):
        groups.append(rows.groups)
        return original(task, rows, *arguments)

    monkeypatch.setattr(recipe, "fit", record_groups)
    model = rv.TabularClassifier(effort="fast")
    X = pl.DataFrame({"day": times, "x": NOISE})
    model.fit(X, NOISE > 0, time_column="day")
    assert_array_equal(groups[0], expected)


@pytest.mark.parametrize(
    ("time_column", "message"),
    [
        ("day", "time_column: .*'day'"),
        (5, "time_column must be a column name, or an index below 2; got 5"),
        ("x", "the time is missing"),
    ],
)
def test_invalid_time_column_is_rejected(time_column, message):
    X = EARLIER[:20].select("date", x=pl.Series([None, *range(19)]))
    with pytest.raises(ValueError, match=message):
        create_regressor().fit(X, NOISE[:20], time_column=time_column)
