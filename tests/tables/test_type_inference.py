"""Text parses identically in files and frames, or an error names the cell and an option."""

import re
import warnings
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import ranvier as rv
from ranvier.tables import Encoder, date_formats, numbers
from ranvier.tables.reading import read_batches
from ranvier.tables.value_formats import ParseOptions


@pytest.fixture(autouse=True)
def fixed_year(monkeypatch):
    monkeypatch.setattr(date_formats, "get_current_year", lambda: 2027)


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(separator=",", **columns):
        path = tmp_path / "table.csv"
        row_count = len(next(iter(columns.values())))
        frame = pl.DataFrame({"row": [f"r{index}" for index in range(row_count)], **columns})
        frame.write_csv(path, separator=separator)
        return path

    return write_csv


@pytest.fixture
def read_column(write_csv):
    def read_column(cells, separator=",", others=None, **options):
        path = write_csv(separator, value=cells, **others or {})
        return rv.read_table(path, header=True, note=lambda _: None, **options)["value"].to_list()

    return read_column


def format_dates(dates, date_format):
    return [f"{value:{date_format}}" for value in dates]


BIRTH_DATES = [date(1940 + index, 1 + index % 12, 13 + index % 15) for index in range(60)]
LONG_BIRTH_DATES = [date(1930 + index, 3, 13 + index % 15) for index in range(80)]
DUE_DATES = [date(2024 + index, 5, 20) for index in (0, 1, 3, 4, 8, 9)]
DAYS = [date(2024, 1, 1) + timedelta(index) for index in range(0, 90, 2)]
MONTHS = [date(2020 + index // 12, 1 + index % 12, 1) for index in range(30)]

UNAMBIGUOUS_COLUMNS = {
    "magnitudes": (["950", "1.1K", "15K", "2.5M", "1B"], [950, 1100, 15_000, 2_500_000, 10**9]),
    "magnitudes with currency": (["$1.2m", "$950k", "$3bn"], [1_200_000, 950_000, 3 * 10**9]),
    "magnitude words": (["1.2 million", "3 million", "950"], [1_200_000, 3_000_000, 950]),
    "area": (["85 sq ft", "90 sq ft"], [85, 90]),
    "thousands": (["12,500", "950", "1,200"], [12_500, 950, 1200]),
    "integers beside a marker": (["1", "2", "1", ".."], [1, 2, 1, None]),
    "metres": (["5m", "12m", "7m"], [5, 12, 7]),
    "kelvin": (["300 K", "273 K", "310 K"], [300, 273, 310]),
    "unit in any case": (["1 kg", "2 KG", "3 kgs"], [1, 2, 3]),
    "currency code": (["USD 12", "13 USD", "$14"], [12, 13, 14]),
    "percentages": (["7%", "12.5 %", "0.25"], [0.07, 0.125, 0.25]),
    "symbols for missing": (["1.5", "..", ":", "***", "…", "2"], [1.5, None, None, None, None, 2]),
    "births": (format_dates(BIRTH_DATES, "%d/%m/%y"), BIRTH_DATES),
    "births across 2000": (format_dates(LONG_BIRTH_DATES, "%m/%d/%y"), LONG_BIRTH_DATES),
    "due dates": (format_dates(DUE_DATES, "%d-%b-%y"), DUE_DATES),
    "year first": (format_dates(DAYS, "%y-%m-%d"), DAYS),
    "short year last": (format_dates(DAYS, "%d-%m-%y"), DAYS),
    "months, day first": (format_dates(MONTHS, "%d/%m/%Y"), MONTHS),
    "months, month first": (format_dates(MONTHS, "%m/%d/%y"), MONTHS),
    "year and month": (format_dates(MONTHS, "%Y-%m"), MONTHS),
    "month name and year": (format_dates(MONTHS, "%b %Y"), MONTHS),
    "quarters": (["2020Q1", "2020-Q4", "Q2 2021"], [MONTHS[0], MONTHS[9], MONTHS[15]]),
    "times": (["09:05", "12:00:01 AM", "1:30 pm"], [time(9, 5), time(0, 0, 1), time(13, 30)]),
    "durations": (
        ["36:10:00", "1 days 02:00:00", "-1 days +23:00:00", "PT1H30M"],
        [timedelta(minutes=minutes) for minutes in (2170, 1560, -60, 90)],
    ),
    "race times": (["59:30", "1:02:10"], [time(0, 59, 30), time(1, 2, 10)]),
}


@pytest.mark.parametrize("case", UNAMBIGUOUS_COLUMNS)
def test_file_and_frame_give_the_expected_values(read_column, case):
    cells, expected = UNAMBIGUOUS_COLUMNS[case]
    assert read_column(cells) == expected

    typed = pl.DataFrame({"value": pl.Series(expected, strict=False)})
    text = pd.DataFrame({"value": cells})
    typed_encoder, text_encoder = Encoder.fit(typed), Encoder.fit(text)
    assert text_encoder.schema == typed_encoder.schema
    assert_array_equal(text_encoder.encode(text), typed_encoder.encode(typed))
    for row in range(min(len(cells), 6)):
        assert_array_equal(
            text_encoder.encode(text[row : row + 1]), typed_encoder.encode(typed[row])
        )


@pytest.mark.parametrize(
    "cells",
    [
        [str(89000000001234567890 + index % 4) for index in range(8)],
        ["9007199254740993.0", "9007199254740992.0"],
        ["+4712345678", "+4798765432"],
        ["1.1", "1.10", "2.0"] * 3,
        ["1,2", "3", "1,3", "2,4"] * 2,
        ["NA", "EU", "AS", "AF"],
        ["NA", "EMEA", "APAC"] * 2,
        ["1", "2", "2B", "3", "3B", "4A"],
        ["*", "**", "***"],
    ],
    ids=lambda cells: cells[0],
)
def test_codes_stay_text(read_column, cells):
    assert read_column(cells) == cells


def test_two_precisions_of_every_value_are_numbers(read_column):
    assert read_column(["1.5", "2.5", "1.50", "2.50"] * 2) == [1.5, 2.5] * 4


def test_long_integers_stay_distinct_in_batches_and_frames(write_csv):
    codes = [2**60 + index % 4 for index in range(40)]
    (batch,) = read_batches(write_csv(code=codes))
    for frame in (batch.select("code"), pl.DataFrame({"code": codes})):
        assert len(np.unique(Encoder.fit(frame).encode(frame))) == 4
    timestamps = pl.DataFrame({"ns": [2**60 + index * 10**9 for index in range(40)]})
    assert Encoder.fit(timestamps).schema["ns"].role == "number"


WEIGHTS = ["1.007", "1.014", "2.021", "3.028"]


@pytest.mark.parametrize(
    ("separator", "other", "expected"),
    [
        (",", ["1,2", "3", "1,3", "2,4"], 1.007),
        (",", ["1,2", "3", "4", "5"], 1.007),
        (",", ["a 1,5", "b", "c", "d"], 1.007),
        (",", ["1.234,5", "3", "4", "5"], 1007),
        (";", ["3,25", "3", "4", "5"], 1007),
        (";", ["3.25", "3", "4", "5"], 1.007),
    ],
)
def test_other_columns_resolve_decimal_mark(read_column, separator, other, expected):
    assert read_column(WEIGHTS, separator, {"other": other})[0] == expected


@pytest.mark.parametrize(
    ("separator", "other"), [(",", ["3,25", "3", "4", "5"]), (";", ["1,2", "3", "1,3", "2,4"])]
)
def test_weak_evidence_of_decimal_commas_raises(read_column, separator, other):
    with pytest.raises(ValueError, match=r"'1\.007' could be .* decimal='point'"):
        read_column(WEIGHTS, separator, {"other": other})


AGES = [str(20 + index % 40) for index in range(100)]


@pytest.mark.parametrize(
    ("cells", "message", "options", "expected"),
    [
        (
            ["01/02/2024", "03/04/2024"],
            "dates='month-first'",
            {"dates": "day-first"},
            date(2024, 2, 1),
        ),
        (
            ["24-01-17", "24-01-05", "24-02-28"],
            "dates='year-first'",
            {"dates": "year-first"},
            date(2024, 1, 17),
        ),
        (
            [f"13 Jan {year}" for year in (60, 15, 20, 31, 44)],
            "latest_year=2060 or latest_year=1960",
            {"latest_year": 2000},
            date(1960, 1, 13),
        ),
        (["refused"] * 20 + AGES, "na_values=['refused']", {"na_values": ["refused"]}, None),
    ],
    ids=["order", "year first", "century", "marker"],
)
def test_ambiguous_cell_raises_unless_option_resolves_it(
    read_column, cells, message, options, expected
):
    with pytest.raises(ValueError, match=f"Line 2, column 'value'.*{re.escape(message)}"):
        read_column(cells)
    assert read_column(cells, **options)[0] == expected

    frame = pl.DataFrame({"value": cells})
    with pytest.raises(ValueError, match=f"Column 'value', row 0.*{re.escape(message)}"):
        Encoder.fit(frame)
    encoder = Encoder.fit(frame, options=ParseOptions(**options))
    assert_array_equal(encoder.encode(frame)[0], encoder.encode([[expected]])[0])


@pytest.mark.parametrize(
    "cells", [["50%", "20%", "25"], ["$5", "$6", "€7"], ["5 mW", "6 mW", "7 MW"]]
)
def test_mixed_units_raise(read_column, cells):
    with pytest.raises(ValueError, match=f"Line 4.*{cells[2]}"):
        read_column(cells)


def test_na_values_replace_the_markers_of_text(read_column):
    assert read_column(["low", "NA", "x"]) == ["low", None, "x"]
    assert read_column(["low", "NA", "x"], na_values=["x"]) == ["low", "NA", None]
    assert read_column(["1", "-999.0", "NA"], na_values=["-999"]) == [1, None, None]
    assert read_column(["YES", "NO", "NA"]) == ["YES", "NO", None]


def test_later_batches_resolve_century(write_csv, monkeypatch):
    monkeypatch.setattr("ranvier.tables.io.table_file.BATCH_BYTES", 400)
    dates = [datetime(2020, 1, 13) + timedelta(7 * index) for index in range(600)]
    path = write_csv(due=format_dates(dates, "%d/%m/%y"))
    batches = list(read_batches(path, note=lambda _: None))
    assert len(batches) > 2
    assert pl.concat(batches)["due"].to_list() == dates


def test_each_message_warns_once_at_caller(write_csv):
    path = write_csv(weight=["1 kg", "2 kg"])
    for read in (rv.read_table, lambda path: list(read_batches(path))):
        with pytest.warns(rv.TableReadWarning, match="unit 'kg'") as caught:
            read(path)
        assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        rv.read_table(path, note=lambda _: None)


def test_recurring_integer_text_is_a_category_only_beside_typed_columns():
    rooms, towns = ["1", "2", "3"] * 4, ["Oslo", "Bergen"] * 6
    assert Encoder.fit(pd.DataFrame({"a": rooms, "b": towns})).schema["a"].role == "number"
    assert Encoder.fit(pd.DataFrame({"a": rooms, "b": range(12)})).schema["a"].role == "category"
    assert Encoder.fit(pd.DataFrame({"a": rooms, "b": rooms})).schema["a"].role == "category"


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (["yes", "no"], ["Y", "n", "TRUE", False, 1, "off"], [1, 0, 1, 0, 1, 0]),
        (["Y", "N", "maybe"], ["yes", "false", "maybe"], [1, 0, 2]),
        (["N", "S"], ["no", "false", "n"], [-1, -1, 0]),
        (["F", "M"], ["false", "0", "f"], [-1, -1, 0]),
        ([pd.Interval(0, 30), pd.Interval(30, 60)], [pd.Interval(30.0, 60.0), "(0, 30]"], [1, 0]),
        ([1.1, 2.2], [np.float32(2.2), "1,1", "2.20"], [1, 0, 1]),
        (["12000", "0.00001"], ["12,000", "12.000", 1e-5], [1, 1, 0]),
    ],
)
def test_categories_match_by_value(training, new, expected):
    encoder = Encoder.fit([[cell] for cell in training * 2], {0: "category"})
    assert encoder.encode([[cell] for cell in new])[:, 0].tolist() == expected


def test_boolean_column_accepts_synonyms_and_other_numbers_do_not():
    assert Encoder.fit([[True], [False]]).encode([["Y"], ["no"]]).tolist() == [[1], [0]]
    with pytest.raises(ValueError, match="'no' is not a number"):
        Encoder.fit([[5], [70]]).encode([["no"]])


@pytest.mark.parametrize(("value", "marker"), [("a", "?"), ("Oslo", "NA"), ("2024-01-31", "…")])
def test_marker_in_a_long_column_is_missing(read_column, value, marker):
    assert read_column([value] * 10_000 + [marker]).count(None) == 1


@pytest.mark.parametrize(
    "cell", ["USD 5", "USD\xa05", "R$5", "US＄5", "€5", "(5)", "５", "5 kg", "Infinity", "NaN"]
)
def test_number_start_matches_parsed_cells(cell):
    cells = pl.Series([cell, cell.replace("5", "6"), "7"])
    assert numbers.parse_numbers(cells, "point")[0] is not None
    assert cells.str.contains(numbers.NUMBER_START).all()
