"""A file gives the same table however it was saved, or a message that names the cause."""

import re
from datetime import date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ranvier.tables import read_table

CLEAN = """\
city,day,price,count,paid
Köln,2024-01-31,1234.5,3,true
Zürich,2024-02-01,-0.25,,false
"Washington, D.C.",2024-12-05,18,12000,true
"""
EXPECTED = pl.DataFrame(
    {
        "city": ["Köln", "Zürich", "Washington, D.C."],
        "day": [date(2024, 1, 31), date(2024, 2, 1), date(2024, 12, 5)],
        "price": [1234.5, -0.25, 18.0],
        "count": [3, None, 12000],
        "paid": [True, False, True],
    }
)
LINES = CLEAN.splitlines()
pytestmark = pytest.mark.filterwarnings("ignore::ranvier.TableReadWarning")


def with_separator(separator):
    return re.sub(",(?! )", separator, CLEAN)


def with_dates(*dates):
    remaining = iter(dates)
    return re.sub(r"2024-\d\d-\d\d", lambda _: next(remaining), CLEAN)


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons": with_separator(";"),
    "tabs": with_separator("\t"),
    "bars": with_separator("|"),
    "padding": with_separator(" , "),
    "padded quotes": CLEAN.replace('"Washington, D.C."', '  "Washington, D.C." '),
    "separator hint": "sep=;\n" + with_separator(";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("ö", "o\u0308"),
    "NUL padding": CLEAN.replace("Köln", "Köln\0"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "title": "Sales, first draft\n\n" + CLEAN,
    "export details": "Exported,2025-01-01,,,\nBy,Ada,,,\n" + CLEAN,
    "group names": "Where,When,Amounts,,\n" + CLEAN,
    "units": CLEAN.replace("paid\n", "paid\n,,EUR,m2,\n"),
    "total": CLEAN + "Total,,1252.25,12003,\n",
    "footnote": CLEAN + "\nSource: the till\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "repeated header": "\n".join([*LINES[:2], LINES[0], *LINES[2:]]),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on data": "\n".join([LINES[0], *(line + "," for line in LINES[1:])]),
    "trailing separator on header": CLEAN.replace("paid", "paid,"),
    "saved index": "\n".join(f"{i or ''},{line}" for i, line in enumerate(LINES)),
    "decimal commas": re.sub(r"(\d)\.(\d)", r"\1,\2", with_separator(";")),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
    "thousands points": with_separator(";")
    .replace("1234.5", "1.234,5")
    .replace("0.25", "0,25")
    .replace("12000", "12.000"),
    "missing marker": CLEAN.replace(",,", ",N/A,"),
    "dash for missing": CLEAN.replace(",,", ",-,"),
    "capital booleans": CLEAN.replace("true", "TRUE"),
    "day first": with_dates("31/01/2024", "01/02/2024", "05/12/2024"),
    "month first": with_dates("1/31/24", "2/1/24", "12/5/24"),
    "dates with points": with_dates("31.01.2024", "1.2.2024", "05.12.24"),
    "month names": with_dates("31 Jan 2024", '"February 1st, 2024"', "05-DEC-24"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_every_file_variant_gives_expected_table(read, variant):
    assert_frame_equal(read(EQUIVALENT_FILES[variant]), EXPECTED)


def make_csv(*cells):
    return "name;value\n" + "".join(f"row {i};{cell}\n" for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1 234,5", "2\u00a0000"], [1234.5, 2000]),
        (["1'234.5", "1,23,456"], [1234.5, 123456]),
        (["(1.5)", "2-", "−3", "４", "5e-1"], [-1.5, -2, -3, 4, 0.5]),
        (["$1.50", "-$2", "3"], [1.5, -2, 3]),
        (["1,5 €", "2 €"], [1.5, 2]),
        (["12 kg", "3kg"], [12, 3]),
        (["50%", "0.25"], [0.5, 0.25]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1", "25", "-inf", "7"], [1, 25, float("-inf"), 7]),
        (["02134", "10001"], ["02134", "10001"]),
        (["None", "Stone", "NA"], ["None", "Stone", None]),
        (["None", "1", "#DIV/0!"], [None, 1, None]),
        (["0", "1", "2", "3+", "3+"], ["0", "1", "2", "3+", "3+"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (['5" nail', '"two\nlines"', '"a ""b"""'], ['5" nail', "two\nlines", 'a "b"']),
        (
            ["2024-01-31T09:05:00-03:30", "2024/02/01 9:05 PM"],
            [datetime(2024, 1, 31, 12, 35), datetime(2024, 2, 1, 21, 5)],
        ),
    ],
)
def test_formatted_values_are_parsed(read, cells, expected):
    assert read(make_csv(*cells))["value"].to_list() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "The file is empty"),
        (",,\n,,\n", "only separators"),
        ("a,b\n", "no rows of data"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "neither delimited text nor Parquet"),
        ('[{"a": 1}, {"a": 3}]', "holds a JSON list"),
        (b"PAR1\0\0 cut short", "Parquet file is damaged"),
        ("a,b\n1,2\n\n3,4,5\n6,7\n", "Line 4 has 3 fields, but line 1 has 2"),
        ("a,b,c\n1,2,\n3,4,5,\n6,7,\n", "Line 3 has 4 fields"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 fields"),
        ("a,b\n" + "1,2\n" * 500 + "3,4,5\n", "Line 502 has 3 fields"),
        ("a,b\n" + "1,2,3\n" * 5, "Line 2 has 3 fields"),
        ('a,b\n1,"two\nlines"\n3,x,y\n4,z\n', "Line 4 has 3 fields"),
        ('a,b\n1,x\n2,"open\n3,y\n4,"z"\n', "Line 3 opens a quote"),
        (make_csv(1, 2, "5x"), "Line 4, column 'value': '5x' is not a number"),
        (make_csv("2024-01-01", "2024-02-30", "2024-03-01"), "'2024-02-30' is not a date"),
        (make_csv("1.234", "5"), "'1.234' could be 1.234 or 1234.0. Say which with decimal="),
        (make_csv("01/02/2024"), "could be 2024-02-01 or 2024-01-02. Say which with dates="),
        (",".join(["a"] * 50_001), "50,001 columns; the limit is 50,000"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_invalid_file_raises_with_cause(read, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(content)


def test_options_resolve_ambiguous_cells(read):
    assert read(make_csv("1.234"), decimal="comma")["value"][0] == 1234
    assert read(make_csv("1.234"), decimal="point")["value"][0] == 1.234
    assert read(make_csv("01/02/2024"), dates="month-first")["value"][0] == date(2024, 1, 2)
    assert read(make_csv(1, 2, "5k"), categorical=["VALUE"])["value"].to_list() == ["1", "2", "5k"]
    assert read("land,2020\nChile,5\n", header=True).columns == ["land", "2020"]
    with pytest.raises(ValueError, match="decimal must be 'point' or 'comma', not ','"):
        read(CLEAN, decimal=",")


def test_last_row_affects_type_inference(read):
    start = "a,b\n" + "1,2\n" * 50_000
    assert read(start + "1.5,2\n")["a"][-1] == 1.5
    with pytest.raises(ValueError, match="Line 50002, column 'a': 'x' is not a number"):
        read(start + "x,2\n")


def test_file_without_a_header_keeps_its_first_row(read):
    messages = []
    frame = read("sick,72,?\nwell,15,0.5\nwell,24,0.2\n", note=messages.append)
    assert frame.row(0, named=True) == {"column_1": "sick", "column_2": 72, "column_3": None}
    assert "header=True" in messages[0]


@pytest.mark.parametrize("names", ["0,1,2", "2019,2020,2021"])
def test_consecutive_integers_are_a_header(read, names):
    assert read(f"{names}\n5,3,8\n4,1,7\n").columns == names.split(",")


def test_skipped_lines_and_renamed_columns_are_reported(read):
    messages = []
    frame = read("Report\na,a,b\n1,2,3\n4,5,6\nTotal,7,9\n", note=messages.append)
    assert frame.columns == ["a", "a_2", "b"]
    assert messages == [
        "Skipped the lines above line 2, where the table starts.",
        "Skipped line 5, which holds sums or other statistics of the other rows.",
        "Two columns are named 'a'; the later one is now 'a_2'.",
    ]


def test_column_name_is_not_a_pattern(read):
    assert read("*,^a$\n1,2\n").to_dicts() == [{"[*]": 1, "[^a$]": 2}]


def test_file_name_with_brackets_is_not_a_pattern(tmp_path):
    EXPECTED.write_parquet(tmp_path / "a1.parquet")
    EXPECTED.head(1).write_parquet(tmp_path / "a[1].parquet")
    assert_frame_equal(read_table(tmp_path / "a[1].parquet"), EXPECTED.head(1))


def test_header_that_starts_with_zlib_signature_is_read_as_text(read):
    assert read("x^2,y\n1,2\n").columns == ["x^2", "y"]
