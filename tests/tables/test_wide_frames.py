import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ranvier.tables import Encoder, plain_numbers, read_table, reading

PLAIN_COLUMNS = {
    "integers": ["0", "-3", "12", ""],
    "floats": ["0.5", "1e-3", "NA", "-2.25"],
    "whole": ["0.0", "1.0", "NaN", "1.0"],
}
OTHER_COLUMNS = {
    "thousands": ["1.234", "2.500", "3.125", "4.001"],
    "padded": ["007", "012", "120", "300"],
    "versions": ["1.1", "1.10", "1.2", "1.3"],
    "long": ["9007199254740993", "1", "2", "3"],
    "large": ["1e30", "1", "2", "3"],
    "text": ["a", "b", "c", "d"],
    "empty": ["NA", "", "", ""],
}


@pytest.mark.parametrize("separator", [",", "\t"])
def test_bulk_parsing_equals_parsing_by_column(tmp_path, monkeypatch, separator):
    path, results, inferred_names = tmp_path / "wide.csv", [], []
    columns = {name: cells * 3 for name, cells in (PLAIN_COLUMNS | OTHER_COLUMNS).items()}
    pl.DataFrame(columns).write_csv(path, separator=separator, quote_style="never")
    infer_column = reading.infer_column

    def record_inference(column, *arguments):
        inferred_names.append(column.name)
        return infer_column(column, *arguments)

    monkeypatch.setattr(reading, "infer_column", record_inference)
    monkeypatch.setattr(plain_numbers, "_BLOCK_CELLS", 30)
    for min_columns in 1000, 1:
        monkeypatch.setattr(plain_numbers, "_MIN_COLUMNS", min_columns)
        inferred_names.clear()
        formats, messages = {}, []
        frame = read_table(path, note=messages.append, on_formats=formats.update)
        results.append((frame, repr(sorted(formats.items())), messages))
    assert PLAIN_COLUMNS.keys().isdisjoint(inferred_names)
    assert_frame_equal(results[0][0], results[1][0], check_exact=True)
    assert results[0][1:] == results[1][1:]


def test_wide_pandas_frame_encodes_as_a_polars_frame():
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(size=300).astype("fdi"[index % 3]) for index in range(90)}
    columns["color"] = rng.choice(["red", "blue"], 300)
    frames = pd.DataFrame(columns), pl.DataFrame(columns)
    np.testing.assert_array_equal(*(Encoder.fit(frame).encode(frame) for frame in frames))
