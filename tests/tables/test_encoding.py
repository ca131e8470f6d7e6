"""Rows of any library become the same matrix, a few at a time or in blocks."""

import pickle
import tracemalloc
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ranvier.tables import CellError, Encoder, block_encoder, chunks, frames, series

ROW_COUNT = 120
OVERRIDES = {"code": "category"}


def generate_columns(seed=0):
    rng = np.random.default_rng(seed)

    def sample(make, upper_bound):
        numbers = rng.integers(upper_bound, size=ROW_COUNT).tolist()
        return [None if rng.random() < 0.1 else make(number) for number in numbers]

    return {
        "float": sample(lambda n: n / 7 - 50, 1000),
        "integer": sample(lambda n: n - 50, 1000),
        "flag": sample(bool, 2),
        "exact": sample(lambda n: Decimal(n) / 4, 1000),
        "text": sample(["ash", "Ash", "elm ", "öak", ""].__getitem__, 5),
        "code": sample(lambda n: 2**60 + n, 4),
        "day": sample(lambda n: date(1960, 1, 1) + timedelta(n), 30_000),
        "timestamp": sample(
            lambda n: datetime(2020, 1, 1, tzinfo=UTC) + timedelta(0, 0, n), 10**14
        ),
        "duration": sample(lambda n: timedelta(0, 0, n), 10**12),
        "clock": sample(lambda n: time(n // 60, n % 60), 1440),
    }


def to_nullable_frame(columns):
    types = {"float": "Float64", "integer": "Int64", "flag": "boolean", "text": "string[python]"}
    types |= {"code": "Int64", "day": "datetime64[s]", "duration": "timedelta64[ns]"}
    frame = pd.DataFrame(columns, dtype=object).astype(types)
    return frame.assign(timestamp=pd.to_datetime(frame["timestamp"]).dt.tz_convert("Asia/Tokyo"))


FRAME_TYPES = {
    "polars": pl.DataFrame,
    "polars types": lambda columns: pl.DataFrame(columns).cast(
        {
            "text": pl.Categorical,
            "timestamp": pl.Datetime("ns", "America/Lima"),
            "integer": pl.Int16,
        }
    ),
    "arrow": lambda columns: pl.DataFrame(columns).to_arrow(),
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": to_nullable_frame,
    "pandas categorical": lambda columns: to_nullable_frame(columns).astype({"text": "category"}),
    "pandas arrow": lambda c: pl.DataFrame(c).to_pandas(use_pyarrow_extension_array=True),
}


@pytest.mark.parametrize("frame_type", FRAME_TYPES)
def test_frame_types_and_code_paths_encode_identically(frame_type, monkeypatch):
    reference = Encoder.fit(pl.DataFrame(generate_columns()), OVERRIDES)
    expected, frame = (
        reference.encode(pl.DataFrame(generate_columns(1))),
        FRAME_TYPES[frame_type](generate_columns(1)),
    )
    assert (
        Encoder.fit(FRAME_TYPES[frame_type](generate_columns()), OVERRIDES).encodings
        == reference.encodings
    )
    assert_array_equal(reference.encode(frame), expected)
    assert not reference.count_unfamiliar(frame[:0])
    for start, stop in [(0, 0), (20, 40), *((row, row + 1) for row in range(20))]:
        assert_array_equal(reference.encode(frame[start:stop]), expected[start:stop])
    monkeypatch.setattr(block_encoder, "BLOCK_ELEMENTS", 1)
    monkeypatch.setattr(block_encoder, "MIN_BLOCK_ROWS", 50)
    monkeypatch.setattr(chunks, "MAX_CHUNK_ROWS", 17)
    monkeypatch.setattr(series, "MIN_POLARS_FACTORIZE_ROWS", 0)
    monkeypatch.setattr(frames.PandasTable, "max_scalar_path_rows", 0)
    assert_array_equal(reference.encode(frame), expected)


@pytest.mark.parametrize("name", [*generate_columns(), "zero"])
def test_any_column_can_be_a_category(name, monkeypatch):
    columns = generate_columns() | {"zero": [0.0, -0.0, np.nan, None, -np.nan, 1.5] * 20}
    frame = pl.concat([pl.DataFrame(columns).select(name)] * 2)
    encoder = Encoder.fit(frame, {name: "category"})
    scalar_result = np.concatenate([encoder.encode(part) for part in frame.iter_slices(10)])
    assert np.nanmin(scalar_result) == 0
    monkeypatch.setattr(series, "MIN_POLARS_FACTORIZE_ROWS", 0)
    monkeypatch.setattr(frames.PandasTable, "max_scalar_path_rows", 0)
    for equivalent in (frame, frame.to_pandas(use_pyarrow_extension_array=name == "code")):
        assert_array_equal(encoder.encode(equivalent), scalar_result)


def test_rows_without_names_are_matched_by_position():
    frame = pl.DataFrame(generate_columns())
    encoder = Encoder.fit(frame, OVERRIDES)
    for rows in (frame.rows(), np.array(frame.rows(), object), frame.lazy()):
        assert_array_equal(encoder.encode(rows), encoder.encode(frame))
    with pytest.raises(ValueError, match=r"X has 9 features, but .* expecting 10"):
        encoder.encode(frame.drop("flag").rows())


def test_pandas_needs_no_pyarrow(python):
    python.run("""
        import sys
        sys.modules["pyarrow"] = None
        import pandas as pd
        from ranvier.tables import Encoder
        frame = pd.DataFrame({"a": ["x", None] * 200, "b": pd.array([1, None] * 200)})
        frame["c"] = pd.Categorical(["p", "q"] * 200)
        frame["d"] = pd.date_range("2024", periods=400, freq="min", tz="UTC")
        assert Encoder.fit(frame).encode(frame)[0].tolist() == [0, 1, 0, 1704067200]
    """)


def test_numbers_are_encoded_unchanged():
    frame = pl.DataFrame({"x": [2**50, 2**50 + 1, None], "y": [1e300, -1e-300, np.nan]})
    values = Encoder.fit(frame).encode(frame)
    assert_array_equal(values, [[2**50, 1e300], [2**50 + 1, -1e-300], [np.nan, np.nan]])
    masked = np.ma.array([[1.0], [2.0]], mask=[[False], [True]])
    assert_array_equal(Encoder.fit(masked).encode(masked), [[1], [np.nan]])


def test_single_pandas_row_preserves_long_integers():
    frame = pd.DataFrame({"code": [2**60, 2**60 + 1] * 2, "x": [0.5, 1, 2, 3]})
    assert Encoder.fit(frame, OVERRIDES).encode(frame[1:2]).tolist() == [[1, 1]]


def match_categories(training, new):
    encoder = Encoder.fit([[cell] for cell in training * 2], {0: "category"})
    categories = [*encoder.encodings["x0"].categories, "unseen"]
    indices = encoder.encode([[cell] for cell in [*new, None]])[:-1, 0]
    return [None if np.isnan(index) else categories[int(index)] for index in indices]


def test_categories_match_after_normalization():
    actual = match_categories(
        ["female", "St. Mary's"] * 2, [" Female", "ST.  MARY’S", "other", "", "NA"]
    )
    assert actual == ["female", "St. Mary's", "unseen", None, None]
    assert match_categories([1, 2, 10], [1.0, "2", "2.0", "010", 1.5]) == [
        "1",
        "2",
        "2",
        "10",
        "unseen",
    ]
    assert match_categories(["02134", "1.50"], [2134, 1.5]) == ["02134", "1.50"]
    assert match_categories([True, False], ["true", "FALSE", 1.0]) == ["True", "False", "True"]


def test_frequent_variants_stay_separate_categories():
    training = ["Aa"] * 30 + ["aa"] * 20 + ["007"] * 2 + ["7"] * 2 + ["AA"]
    actual = match_categories(training, ["Aa", "aa", " aa ", "AA", "aA", "007", 7])
    assert actual == ["Aa", "aa", "aa", "Aa", "Aa", "007", "7"]


def test_calendar_features_match_pandas(rng):
    timestamps = pd.Series(rng.integers(-(2 * 10**10), 2 * 10**10, 5000), dtype="datetime64[s]")
    encoder = Encoder.fit(timestamps.to_frame("t"))
    features = dict(zip(encoder.inputs, encoder.encode(timestamps.to_frame("t")).T, strict=True))
    assert encoder.categories == (0, 0, 7, 0, 0)
    assert_array_equal(features["t"], timestamps.astype("int64"))
    assert_array_equal(features["t (hour)"] // 1, timestamps.dt.hour)
    assert_array_equal(features["t (weekday)"], timestamps.dt.day_of_week)
    assert_array_equal(features["t (day of month)"], timestamps.dt.day)
    since_march = timestamps.dt.day_of_year - 60 - timestamps.dt.is_leap_year
    expected = np.where(since_march < 0, timestamps.dt.day_of_year + 305, since_march)
    assert_array_equal(features["t (day of year)"], expected)


@pytest.mark.parametrize(
    ("step", "features"),
    [
        ("min", ()),
        ("h", ("hour",)),
        ("D", ("weekday", "day of month")),
        ("W", ("day of month", "day of year")),
        ("ME", ("day of year",)),
        ("YS", ()),
    ],
)
def test_only_varying_periodic_features_are_selected(step, features):
    frame = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=60, freq=step)})
    assert Encoder.fit(frame).encodings["t"].calendar_features == features


def test_columns_are_matched_by_name():
    frame = pl.DataFrame({"Id": [1, 2, 3], "Lot Area": [5, 6, 7], "a": [1, 1, 2], "A": [4, 3, 3]})
    encoder = Encoder.fit(frame)
    other = frame.select("A", "a", extra=pl.lit("x"), lot_area="Lot Area")
    assert_array_equal(encoder.encode(other), encoder.encode(frame))
    assert_array_equal(Encoder.fit(other).encode(other), encoder.encode(frame))
    with pytest.raises(ValueError, match="lacks the model's column 'A'"):
        encoder.encode(frame.drop("A"))
    with pytest.raises(ValueError, match="Is 'Lot Aera' meant to be 'Lot Area'"):
        encoder.encode(frame.rename({"Lot Area": "Lot Aera"}))
    with pytest.raises(ValueError, match="could mean 'lot_area', 'LOTAREA'"):
        encoder.encode(other.with_columns(LOTAREA=0))


def test_duplicate_and_non_string_labels_get_unique_names():
    frame = pd.DataFrame([[1, 2, 3, 4], [5, 6, 7, 8]], columns=["a", 7, "a", ("b", 1)])
    encoder = Encoder.fit(frame)
    assert list(encoder.schema) == ["a", "7", "a (2)", "('b', 1)"]
    assert_array_equal(encoder.encode(frame.iloc[:, [3, 1, 0, 2]]), encoder.encode(frame))
    with pytest.raises(ValueError, match="Several columns are named 'a'"):
        Encoder.fit(frame.iloc[:, :2]).encode(frame)


@pytest.mark.parametrize("row", [2, 700])
@pytest.mark.parametrize(
    ("bad", "problem"),
    [(-np.inf, "the number is infinite"), ("many", "'many' is not a number")],
)
def test_invalid_cell_raises_with_column_and_row(row, bad, problem, monkeypatch):
    monkeypatch.setattr(block_encoder, "BLOCK_ELEMENTS", 1)
    encoder = Encoder.fit(pd.DataFrame({"size": [1, 2]}))
    with pytest.raises(CellError, match=f"Column 'size', row {row}: {problem}") as caught:
        encoder.encode(pd.DataFrame({"size": [1.0] * row + [bad, bad]}))
    assert pickle.loads(pickle.dumps(caught.value)).row == row


def test_unseen_and_out_of_range_cells_are_counted():
    encoder = Encoder.fit(
        pl.DataFrame({"town": ["a", "b"] * 2, "size": [1, 5] * 2, "age": [1, 5] * 2})
    )
    new = pl.DataFrame({"town": ["A", "c", None, "d"], "size": [0, 5, None, 6], "age": 2})
    counts = encoder.count_unfamiliar(new)
    assert (counts.unseen, counts.out_of_range) == ({"town": 2}, {"size": 2})
    assert encoder.count_unfamiliar(new[:1]) + encoder.count_unfamiliar(new[1:]) == counts
    assert not encoder.count_unfamiliar(new[2:3])


def test_rows_are_mapped_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(block_encoder, "BLOCK_ELEMENTS", 20_000)
    array = np.arange(2_000_000, dtype=np.float32).reshape(-1, 20)
    encoder = Encoder.fit(array[:5])
    tracemalloc.start()
    sums = encoder.map(array, lambda values: values.sum(axis=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(sums, array.sum(axis=1, dtype=np.float64))
    assert peak < array.nbytes / 4


def test_encoder_round_trips_through_pickle():
    frame = pl.DataFrame(generate_columns())
    encoder = Encoder.fit(frame, OVERRIDES)
    restored = pickle.loads(pickle.dumps(encoder))
    assert restored == encoder
    assert_array_equal(restored.encode(frame), encoder.encode(frame))


def test_integer_beyond_the_float_range_raises_cell_error():
    with pytest.raises(CellError, match="Column 'x0', row 1: the number is infinite"):
        Encoder.fit([[1], [10**400]])
