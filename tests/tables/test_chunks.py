"""Encoding a long table in blocks and chunks, on several threads."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ranvier.tables import CellError, Encoder, block_encoder, chunks, series

FRAME_TYPES = {"pandas": pd.DataFrame, "polars": pl.DataFrame}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(block_encoder, "MAX_BLOCK_ROWS", 300)
    monkeypatch.setattr(chunks, "MAX_CHUNK_ROWS", 70)


def generate_columns(rng, row_count=1001):
    return {
        "a": rng.normal(size=row_count),
        "b": rng.integers(50, size=row_count),
        "c": rng.normal(size=row_count).astype(np.float32),
        "d": rng.choice(["north", "south"], row_count, p=[0.9, 0.1]),
    }


@pytest.mark.parametrize("frame_type", FRAME_TYPES)
@pytest.mark.parametrize("thread_count", [1, 3, 20])
def test_results_and_counts_are_independent_of_threads(frame_type, thread_count, rng, small_blocks):
    encoder, columns = Encoder.fit(pl.DataFrame(generate_columns(rng))), generate_columns(rng)
    columns["a"][[0, 1, 500, 1000]] = 1e9, np.nan, -1e9, 1e9
    columns["d"][[7, 900]] = "east"
    codes = [{"north": 0, "south": 1, "east": -1}[text] for text in columns["d"]]
    frame, counts = FRAME_TYPES[frame_type](columns), []
    result = encoder.map_parallel(frame, lambda values, _: values * 2, thread_count, counts.append)
    assert_array_equal(result / 2, np.column_stack([*(columns[name] for name in "abc"), codes]))
    assert [(c.rows, c.out_of_range, c.unseen) for c in counts] == [(1001, {"a": 3}, {"d": 2})]


@pytest.mark.parametrize("frame_type", FRAME_TYPES)
@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_error_names_first_infinite_row(frame_type, infinity, rng, small_blocks):
    encoder, columns = Encoder.fit(pl.DataFrame(generate_columns(rng))), generate_columns(rng)
    columns["c"][[490, 510, 800]] = infinity
    with pytest.raises(CellError, match="'c', row 490: the number is infinite"):
        encoder.map_parallel(FRAME_TYPES[frame_type](columns), lambda values, _: values, 4)


def test_unused_pandas_category_is_not_counted_as_unseen():
    encoder = Encoder.fit(pd.DataFrame({"town": ["north", "south", "north"] * 100}))
    towns = pd.Categorical(["south", None, "north"] * 100, ["south", "east", "north"])
    frame = pd.DataFrame({"town": towns})
    assert_array_equal(encoder.encode(frame)[:, 0], [1, np.nan, 0] * 100)
    assert not encoder.count_unfamiliar(frame)


def test_numeric_frame_is_not_copied(rng):
    values = rng.normal(size=(100_000, 20))
    frame = pd.DataFrame(values)
    encoder = Encoder.fit(frame[:500])
    tracemalloc.start()
    encoder.map_parallel(frame, lambda chunk, _: chunk[:, 0], 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2


def test_polars_strings_that_first_occur_late_are_encoded():
    encoder = Encoder.fit(pl.DataFrame({"town": ["north"] * 4 + ["south"] * 3 + ["west"] * 2}))
    towns = ["north"] * series.MIN_POLARS_FACTORIZE_ROWS + ["west", None, "east", "south"]
    codes = encoder.encode(pl.DataFrame({"town": towns}))[:, 0]
    assert_array_equal(codes[-5:], [0, 2, np.nan, -1, 1])


@pytest.mark.parametrize("cell", [["a"], ("a",)])
def test_nested_cell_after_text_is_rejected(cell):
    frame = pd.DataFrame({"town": ["north", "south"] * 200}, dtype=object)
    with pytest.raises(ValueError, match="'town' holds lists or records"):
        Encoder.fit(frame).encode(pd.DataFrame({"town": [*frame["town"], cell]}))


@pytest.mark.parametrize("row_count", [3, 1001])
def test_pandas_public_accessors_give_the_same_inputs(row_count, rng, monkeypatch):
    frame = pd.DataFrame(generate_columns(rng)).assign(
        e=pd.date_range("2024-01-01", periods=1001, unit="ns"),
        f=lambda frame: frame["d"].astype("category"),
        g=lambda frame: frame["b"].astype("Int64"),
    )
    encoder = Encoder.fit(frame)
    expected = encoder.encode(frame)[:row_count]
    assert_array_equal(encoder.encode(frame[:row_count]), expected)
    monkeypatch.setattr(pd.DataFrame, "_iter_column_arrays", None)
    assert_array_equal(encoder.encode(frame[:row_count]), expected)


@pytest.mark.parametrize("frame_type", FRAME_TYPES)
@pytest.mark.parametrize("cells", [["-0.5", "007", None, "2.71828"], ["1.234", "1,5"], ["9", "NA"]])
def test_text_numbers_are_equal_with_and_without_parser(frame_type, cells, monkeypatch):
    encoder = Encoder.fit(pl.DataFrame({"size": [1.5, 2.5, 3.5]}))
    frame = FRAME_TYPES[frame_type]({"size": cells * 150})

    def encode_or_describe_error():
        try:
            return repr(encoder.encode(frame).tolist())
        except CellError as error:
            return str(error)

    actual = encode_or_describe_error()
    monkeypatch.setattr(block_encoder, "_MAX_UNPARSED_ROWS", 0)
    assert actual == encode_or_describe_error()
