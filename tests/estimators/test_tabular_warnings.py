"""Training formats apply at prediction, and suspect input gives one filterable warning."""

import re
import warnings
import zlib
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ranvier as rv
from ranvier.recipe import Plain

ROW_COUNT = 120


def fit_regressor(X, y, **parameters):
    plain = Plain(hidden=(8,), epochs=30, learning_rate=0.02)
    return rv.TabularRegressor(plain=plain, n_jobs=1, **parameters).fit(X, y)


def save_and_load(model, directory):
    rv.save(model, directory / "model.safetensors")
    return rv.load(directory / "model.safetensors")


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(0)
    area = rng.uniform(40, 200, ROW_COUNT)
    return pl.DataFrame({"area": area, "town": rng.choice(["Oslo", "Bergen"], ROW_COUNT)}), 3 * area


@pytest.fixture(scope="module")
def model(houses):
    return fit_regressor(*houses)


def test_excluded_columns_give_one_warning(houses):
    X, y = houses
    X = X.with_columns(
        Id=np.arange(ROW_COUNT), tags=pl.lit([1]), constant=1, ssn=np.arange(ROW_COUNT)
    )
    with pytest.warns(rv.ExcludedColumnWarning, match="use 'Id', 'tags'\\. ") as caught:
        fit_regressor(X, y, columns={"ssn": "drop"})
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("method", ["predict", "predict_interval"])
@pytest.mark.parametrize("row_count", [1, 300])
def test_unseen_and_out_of_range_values_give_one_warning_each(model, method, row_count):
    X = pl.DataFrame({"area": [900.0] * row_count, "town": "Tromsø"})
    with pytest.warns(rv.UnfamiliarValueWarning) as caught:
        getattr(model, method)(X)
    messages = [str(warning.message) for warning in caught]
    assert [message.split(": ")[1] for message in messages] == [
        f"{row_count} in 'town'.",
        f"{row_count} in 'area'.",
    ]


def test_rows_from_the_training_distribution_give_no_warning(rng):
    def sample(row_count):
        columns = {
            "normal": rng.normal(size=row_count),
            "skewed": rng.lognormal(sigma=2, size=row_count),
            "count": rng.poisson(0.3, row_count),
            "product": [f"p{index}" for index in rng.zipf(1.5, row_count)],
        }
        return pl.DataFrame(columns)

    X = sample(1000)
    model, new = fit_regressor(X, X["normal"]), sample(1000)
    with warnings.catch_warnings(action="error"):
        model.predict(new)
    counts = model.count_unfamiliar(new)
    assert counts.unseen
    assert counts.out_of_range


def test_array_for_a_model_with_names_gives_the_scikit_learn_warning(model, houses):
    with pytest.warns(UserWarning, match="X does not have valid feature names, but TabularRegr"):
        actual = model.predict(houses[0].to_numpy())
    assert_array_equal(actual, model.predict(houses[0]))


@pytest.mark.filterwarnings("ignore::ranvier.TableReadWarning")
@pytest.mark.parametrize("source", ["frame", "file", "streamed file"])
def test_unit_and_date_order_persist_after_loading(source, tmp_path):
    days = [date(2020, 1, 1) + timedelta(3 * index) for index in range(ROW_COUNT)]
    weights = np.arange(ROW_COUNT) % 37 + 0.5
    frame = pl.DataFrame(
        {
            "day": [f"{day:%m/%d/%Y}" for day in days],
            "w": [f"{w} kg" for w in weights],
            "y": weights + np.arange(ROW_COUNT),
        }
    )
    frame.write_csv(path := tmp_path / "training.csv")
    estimator = rv.TabularRegressor(plain=Plain((8,), epochs=3, learning_rate=0.05), n_jobs=1)
    model = save_and_load(
        estimator.fit(frame if source == "frame" else path, "y", stream=source == "streamed file"),
        tmp_path,
    )

    def create_predictors(**cells):
        new = pl.DataFrame({name: [cell] for name, cell in cells.items()})
        new.write_csv(tmp_path / "new.csv")
        return [lambda: model.predict(new.to_pandas()), lambda: model.predict(tmp_path / "new.csv")]

    expected = model.predict(pl.DataFrame({"day": [date(2020, 3, 10)], "w": [20]}))
    for cell in ("20 kg", "20KG", "20"):
        for predict in create_predictors(day="03/10/20", w=cell):
            assert_array_equal(predict(), expected)
    for cell in ("20 lb", "$20", "20%", "20k"):
        for predict in create_predictors(day="03/10/2020", w=cell):
            with pytest.raises(ValueError, match=re.escape(f"{cell!r} is not a number in 'kg'")):
                predict()


def test_percentages_and_plain_numbers_do_not_mix():
    numbers = np.arange(ROW_COUNT) % 60
    with pytest.raises(ValueError, match="'25' is not a number in '%'"):
        fit_regressor(pd.DataFrame({"a": [f"{n}%" for n in numbers]}), numbers).predict(
            pd.DataFrame({"a": ["25"]})
        )
    with pytest.raises(ValueError, match="'25%' is not a number"):
        fit_regressor(pd.DataFrame({"a": numbers}), numbers).predict(pd.DataFrame({"a": ["25%"]}))


def test_na_values_and_boolean_synonyms_persist_in_model_file_and_onnx(tmp_path):
    import onnxruntime

    numbers = np.where(np.arange(ROW_COUNT) % 9, np.arange(ROW_COUNT), -999)
    X = pl.DataFrame({"a": numbers, "b": ["yes", "no", "refused"] * (ROW_COUNT // 3)})
    y = np.abs(numbers) + 100 * (X["b"] == "yes").to_numpy()
    model = save_and_load(fit_regressor(X, y, na_values=["-999", "refused"]), tmp_path)
    expected = model.predict(pl.DataFrame({"a": [None, 5, 5], "b": ["yes", None, "no"]}))
    new = {"a": np.array([-999.0, 5, 5]), "b": np.array(["Y", "refused", "FALSE"], object)}
    assert_array_equal(model.predict(pl.DataFrame(new)), expected)
    rv.to_onnx(model, tmp_path / "model.onnx")
    (actual,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, new)
    assert_allclose(actual.ravel(), expected, rtol=1e-4)


@pytest.mark.parametrize("rare_count", [2, 40])
def test_model_file_omits_singleton_categories_and_their_checksums(houses, rare_count, tmp_path):
    phones = [f"555-01{index:02}" for index in range(rare_count)]
    X = houses[0].with_columns(contact=pl.Series(phones + ["none"] * (ROW_COUNT - rare_count)))
    model = fit_regressor(X, houses[1])
    assert model.schema_["contact"].role == "category"
    rv.save(model, path := tmp_path / "model.safetensors")
    content = path.read_bytes()
    for phone in phones:
        assert phone.encode() not in content
        assert zlib.crc32(phone.encode()).to_bytes(4, "little") not in content


def test_formatted_regression_target_is_parsed(houses):
    X, y = houses
    y = (y * 10).round()
    assert_array_equal(
        fit_regressor(X, pl.Series([f"${value:,.0f}" for value in y])).predict(X),
        fit_regressor(X, y).predict(X),
    )
