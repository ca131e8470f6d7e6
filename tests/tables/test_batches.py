"""Batched reading equals in-memory reading for any batch boundaries."""

import csv
import io
import random
import re
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ranvier.tables.io import table_file
from ranvier.tables.io.csv import read_csv_batches
from ranvier.tables.io.raw_table import concatenate_tables
from ranvier.tables.io.text_blocks import read_text_blocks
from ranvier.tables.reading import read_batches, read_table

ROW_COUNT = 400
pytestmark = pytest.mark.filterwarnings("ignore::ranvier.TableReadWarning")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(table_file, "BATCH_BYTES", 400)
    return tmp_path / "table.csv"


@pytest.fixture
def read(file):
    def read(text, column_types=None, **options):
        file.write_bytes(text.encode())
        return pl.concat(read_batches(file, column_types, **options))

    return read


def make_csv(repeated, last, separator=";"):
    return (
        f"id{separator}value\n" + f"x{separator}{repeated}\n" * ROW_COUNT + f"y{separator}{last}\n"
    )


@pytest.mark.parametrize("seed", range(12))
def test_cells_and_line_numbers_match_csv_module(file, seed):
    rng = random.Random(seed)
    cell_values = ["a", "é", "1,5", 'say "x"', "two\nlines", "", "b" * 70, "x^2"]
    rows = [["x^y", "b", "c"]] + [[str(row), *rng.choices(cell_values, k=2)] for row in range(40)]
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    csv.writer(text := io.StringIO(), quoting=quoting, lineterminator="\n").writerows(rows)
    content = text.getvalue().replace(',"1', ', "1') if seed % 2 else text.getvalue()
    file.write_bytes(content.replace("\n", ["\n", "\r\n", "\r"][seed % 3]).encode())

    batch = concatenate_tables(
        read_csv_batches(read_text_blocks(file, "utf-8", rng.randint(20, 200)))
    )
    assert batch.cells.rows() == list(map(tuple, rows))
    heights = [1 + "".join(row).count("\n") for row in rows]
    assert batch.lines.to_list() == [1 + sum(heights[:row]) for row in range(len(rows))]


def test_concatenated_batches_equal_read_table(file):
    rows = "".join(f"{i};{i},5;{'ab'[i % 2]};TRUE;\n" for i in range(ROW_COUNT))
    header = "n;x;c;b;\n"
    file.write_text(f"Title\n\n{header}{rows}{header}{rows}Total;160000;;;\nSource: us\n")
    messages, expected_messages = [], []
    batches = list(read_batches(file, note=messages.append))
    assert len(batches) > 3
    expected = read_table(file, note=expected_messages.append).cast({"n": pl.Float64})
    assert_frame_equal(pl.concat(batches), expected)
    assert sorted(messages) == sorted(expected_messages)


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(
    ("text", "value_type", "first", "last"),
    [
        (make_csv("1", "1.5"), "number", 1, 1.5),
        (make_csv("", "2"), "number", None, 2),
        (make_csv("1.234", "0,5"), "number", 1234, 0.5),
        (make_csv("1.234", "0.5"), "number", 1.234, 0.5),
        (make_csv('"1,234"', '"0,5"', ","), "number", 1.234, 0.5),
        (make_csv('"1,234"', "7", ","), "number", 1234, 7),
        (make_csv("45k", "5k"), "number", 45_000, 5_000),
        (make_csv("1/2/2024", "13/2/2024"), "date", datetime(2024, 2, 1), datetime(2024, 2, 13)),
        (make_csv("1/2/2024", "2/13/2024"), "date", datetime(2024, 1, 2), datetime(2024, 2, 13)),
        (make_csv("a", "1"), "text", "a", "1"),
    ],
    ids=lambda value: ascii(value)[-14:],
)
def test_last_row_resolves_format_of_first_row(read, text, value_type, first, last, is_declared):
    values = read(text, {"value": value_type} if is_declared else None)["value"]
    assert (values[0], values[-1]) == (first, last)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_csv("1", "many"), "Line 402, column 'value': 'many' is not a number"),
        (make_csv("1.5", "1,5"), "Line 402, column 'value': '1,5' is not a number"),
        (make_csv("5 kg", "5 lb"), "'5 lb' is not a number"),
        (make_csv("$5", "€5"), "'€5' is not a number"),
        (make_csv("true", "maybe"), "'maybe' is not a boolean"),
        (make_csv("13/2/2024", "2/13/2024"), "Line 402, column 'value': '2/13/2024' is not a"),
        (make_csv("1.234", "5"), "Line 2, column 'value': '1.234' could be"),
        (make_csv("1/2/2024", "3/4/2024"), "Say which with dates='day-first'"),
        (make_csv("1", "1;2"), "Line 402 has 3 fields, but line 1 has 2"),
        (make_csv("1", '"open'), "Line 402 opens a quote"),
        (make_csv("1;", "1;2"), "Line 402, column 'column_3': '2' is in a column that has no"),
    ],
    ids=lambda value: ascii(value)[-14:],
)
def test_invalid_last_row_raises_with_line_number(read, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(text)


def test_empty_cells_take_declared_types(read):
    frame = read("City,size,day\n,3,\n", {"city": "text", "size": "number", "day": "date"})
    assert frame.schema == {"city": pl.String, "size": pl.Float64, "day": pl.Datetime("us")}
    assert frame.rows() == [(None, 3.0, None)]


def test_columns_match_by_name_and_others_stay_unparsed(read):
    text = 'note,LOT AREA,id\nNA,"8,450",007\n,9,1.50\n'
    frame = read(text, {"LotArea": "number", "price": "number"}, optional=["price"])
    assert frame.columns == ["note", "LotArea", "id"]
    assert frame.rows() == [("NA", 8450, "007"), (None, 9, "1.50")]
    with pytest.raises(
        ValueError, match=r"meant to be 'notes'\? Its columns are 'note', 'LOT AREA', 'id'"
    ):
        read(text, {"notes": "text"})
    with pytest.raises(ValueError, match="'NO' is not a number, as that column was in training"):
        read("a,b\nNO,1\n", {"a": "number"})


def test_declared_names_identify_numeric_header(read):
    assert read("2020,2024\n5,6\n", {"2020": "number", "2024": "number"}).rows() == [(5, 6)]


def test_headerless_file_without_target_aligns_columns(read):
    column_types = {"column_2": "number", "column_3": "number"}
    assert read("5,6\n", column_types, optional=["column_1"]).to_dicts() == [
        {"column_2": 5, "column_3": 6}
    ]


@pytest.mark.parametrize(
    ("categories", "cells", "expected"),
    [
        (["007", "010"], ["7", "007", "10.0", "8", "NA"], ["007", "007", "010", "8", None]),
        (["1", "1.5", "3+"], ["1.0", "1,5", "3+", "1a"], ["1", "1.5", "3+", "1a"]),
        (["true", "false"], ["TRUE", "0"], ["true", "false"]),
        (["NA", "None"], ["NA", "none", "?"], ["NA", "None", None]),
        (["01", "1"], ["01", "1", "1.00"], ["01", "1", "01"]),
    ],
)
def test_cells_map_to_training_categories(read, categories, cells, expected):
    text = "id;code\n" + "".join(f"x;{cell}\n" for cell in cells)
    assert read(text, {"code": categories})["code"].to_list() == expected


def test_parquet_numbers_match_text_categories(file):
    pl.DataFrame({"code": [7.0, None], "size": ["1,5", "2"]}).write_parquet(file)
    (frame,) = read_batches(file, {"code": ["007"], "size": "number"})
    assert frame.rows() == [("007", 1.5), (None, 2)]


def test_last_row_with_only_an_identifier_is_kept(read):
    assert read("id,a,b\nA1,1,2\nA2,,\n", {"a": "number"})["id"].to_list() == ["A1", "A2"]


def test_raw_copies_adds_unparsed_column(read):
    frame = read("Store,x\n007,1\n", {"store": "number"}, raw_copies={"copy": "store"})
    assert frame.to_dicts() == [{"store": 7, "x": "1", "copy": "007"}]
