"""Every format gives the same table, and a corrupt or oversized file raises a `ValueError`."""

import bz2
import gzip
import io
import json
import lzma
import random
import re
import sys
import tempfile
import zipfile
from datetime import date, datetime, time

import pandas as pd
import polars as pl
import psutil
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from ranvier.tables.io import input_files, xlsx
from ranvier.tables.reading import read_batches, read_table

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.TableReadWarning")

TABLE = pl.DataFrame(
    {
        "city": ["Köln", 'a "b", c', "None"],
        "zip": ["02134", "10001", None],
        "day": [date(2024, 1, 31), date(2024, 2, 1), None],
        "price": [0.1234567890123, 1e-12, 1.234],
        "count": [3, None, 12000],
        "paid": [True, False, True],
    }
)


def write_to_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def make_workbook(**sheets):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"default_date_format": "d.m.yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return buffer.getvalue()


def patch_zip_member(content, member, change):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(
                name, change(source.read(name)) if member in name else source.read(name)
            )
    return buffer.getvalue()


ROWS = [TABLE.columns, *TABLE.rows()]
FORMATS = {
    "CSV": write_to_bytes(TABLE.write_csv),
    "gzipped TSV": gzip.compress(TABLE.write_csv(separator="\t").encode(), mtime=0),
    "UTF-16": TABLE.write_csv(separator=";", decimal_comma=True).encode("utf-16"),
    "Parquet": write_to_bytes(TABLE.write_parquet),
    "JSON Lines": write_to_bytes(TABLE.write_ndjson),
    "JSON Lines with comments": b"# cities\n\n" + write_to_bytes(TABLE.write_ndjson),
    "xlsx": make_workbook(data=ROWS),
    "xlsx with a cover and a title": make_workbook(
        cover=[["By"], ["Ada"]], data=[["Sales"], [], *ROWS]
    ),
}


@pytest.fixture
def write_file(tmp_path):
    def write_file(content):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "table"

    return write_file


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_table(name, write_file, monkeypatch):
    assert_frame_equal(read_table(write_file(FORMATS[name])), TABLE, check_exact=True)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMATS[name])))
    assert_frame_equal(read_table("-"), TABLE, check_exact=True)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_batches(name, write_file):
    column_types = {"Price": "number", "paid": "number", "day": "date", "zip": "text"}
    frame = pl.concat(read_batches(write_file(FORMATS[name]), column_types))
    assert frame.columns == ["city", "zip", "day", "Price", "count", "paid"]
    assert frame.select(*column_types).row(0) == (
        0.1234567890123,
        1.0,
        datetime(2024, 1, 31),
        "02134",
    )


def test_parquet_directory_is_read_in_natural_order(tmp_path):
    for part in (10, 2, 1):
        pl.DataFrame({"part": [part]}).write_parquet(tmp_path / f"part.{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read_table(tmp_path)["part"].to_list() == [1, 2, 10]
    pl.DataFrame({"other": [1]}).write_parquet(tmp_path / "part.11.parquet")
    with pytest.raises(ValueError, match="differs from the rest"):
        list(read_batches(tmp_path))


def test_hive_partitions_become_columns(tmp_path):
    pd.DataFrame({"x": [1, 2], "year": [2023, 2024]}).to_parquet(tmp_path, partition_cols=["year"])
    assert read_table(tmp_path).rows() == [(1, 2023), (2, 2024)]


@pytest.mark.parametrize("stored", [["x"], ["x", "code"]])
def test_directory_batches_equal_read_table(tmp_path, stored, monkeypatch):
    monkeypatch.setattr("ranvier.tables.io.parquet.BATCH_CELLS", 9)
    for code, rows in (("01", 7), ("02", 1), ("03", 0), ("a", 4), ("b", 0)):
        (directory := tmp_path / f"code={code}" / "year=2024").mkdir(parents=True)
        frame = pl.DataFrame({"x": range(7), "code": code})
        frame[:rows, stored].write_parquet(directory / "0.parquet")
    batches = list(read_batches(tmp_path))
    assert max(map(len, batches)) <= 3
    assert pl.concat(batches).equals(read_table(tmp_path))


def test_json_accepts_late_keys_nested_values_and_nan(write_file):
    records = [{"a": 1}] * 130_000 + [{"a": float("nan"), "b": "x"}, {"c": [1, 2]}]
    frame = read_table(write_file("\n".join(map(json.dumps, records[:-1]))))
    assert frame.row(-1, named=True) == {"a": None, "b": "x"}
    assert read_table(write_file(json.dumps(records[-1])))["c"][0] == "[1, 2]"


def test_sheet_is_selected_by_name_and_time_cell_becomes_text(write_file):
    file = write_file(make_workbook(train=[["a"], [1]], test=[["b"], [time(9, 5)]]))
    messages = []
    assert read_table(file, note=messages.append)["a"][0] == 1
    assert messages == ["Read the sheet 'train'. Use sheet=... for another."]
    assert read_table(file, sheet="Test", categorical=["b"])["b"][0] == "09:05:00"
    with pytest.raises(ValueError, match=r"no sheet 'x'. The sheets are 'train', 'test'"):
        read_table(file, sheet="x")


def encode_cities(cities, encoding):
    return pl.DataFrame({"city": cities * 9, "size": 1}).write_csv().encode(encoding)


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1251", ["Москва", "Казань", "Самара"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("cp1252", ["Tromsø", "Ålesund", "Bodø"]),
        ("cp1252", ["Tromsø", "Oslo"]),
        ("cp1252", ["Málaga", "A Coruña", "León"]),
        ("cp1252", ["José", "François", "Müller", "Søren", "Muñoz"]),
        ("cp1252", ["Città", "Forlì", "Cantù"]),
        ("cp1252", ["from £12", "½", "20 °C", "µg"]),
        ("utf-16-le", ["Köln", "Oslo"]),
    ],
)
def test_encoding_is_detected(encoding, cities, write_file):
    frame = read_table(write_file(encode_cities(cities, encoding)), note=[].append)
    assert frame["city"].to_list() == cities * 9


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", ["Brno", "Plzeň"]),
        ("cp1250", ["Győr", "Pécs", "Hódmezővásárhely"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη", "Πάτρα"]),
        ("cp932", ["東京都", "おおさか", "データ"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1254", ["İstanbul", "Eskişehir", "Muğla"]),
        ("cp1257", ["Rīga", "Liepāja", "Klaipėda"]),
        ("cp1251", ["м", "ж"]),
        ("gbk", ["男", "女"]),
        ("mac-roman", ["Köln", "Zürich"]),
    ],
)
def test_legacy_encoding_is_decoded_or_the_option_is_named(encoding, cities, write_file):
    file = write_file(encode_cities(cities, encoding))
    try:
        actual = read_table(file)["city"].to_list()
    except ValueError as error:
        actual = re.search("encoding is unclear.*(add encoding=)", str(error))[1]
    assert actual in (cities * 9, "add encoding=")
    assert read_table(file, encoding=encoding)["city"].to_list() == cities * 9


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ARFF", b"% a, b\n" * 2000 + b"@RELATION leaves\n@data\n1,2\n"),
        ("Feather", write_to_bytes(TABLE.write_ipc)),
        ("Arrow IPC stream", write_to_bytes(TABLE.write_ipc_stream)),
        ("Avro", write_to_bytes(TABLE.write_avro)),
        ("ORC", write_to_bytes(pd.DataFrame({"a": [1]}).to_orc)),
        ("Stata", write_to_bytes(pd.DataFrame({"a": [1]}).to_stata)),
        ("pickle", write_to_bytes(pd.DataFrame({"a": [1]}).to_pickle)),
        ("bz2", bz2.compress(FORMATS["CSV"])),
        ("xz", lzma.compress(FORMATS["CSV"])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_raises_with_its_name(name, content, write_file):
    with pytest.raises(ValueError, match=f"is in {name}"):
        read_table(write_file(content))


def test_column_name_is_not_a_signature(write_file):
    assert read_table(write_file("ORC,BZh\n1,2\n")).columns == ["ORC", "BZh"]


@pytest.mark.parametrize("bad_row", ["1,2,3", "1,x"])
def test_copy_of_a_gzip_file_is_closed_after_a_bad_row(bad_row, write_file, monkeypatch):
    monkeypatch.setattr("ranvier.tables.io.table_file.BATCH_BYTES", 1000)
    cleanup, open_paths = tempfile.TemporaryDirectory.cleanup, []

    def record_open_paths(directory):
        paths = (file.path for file in psutil.Process().open_files())
        open_paths.append([path for path in paths if path.startswith(directory.name)])
        cleanup(directory)

    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", record_open_paths)
    rows = "1,2\n" * 5000
    with pytest.raises(ValueError, match="Line 5002"):
        list(read_batches(write_file(gzip.compress(f"a,b\n{rows}{bad_row}\n{rows}".encode()))))
    assert open_paths == [[]]


def test_late_non_ascii_text_determines_encoding(write_file):
    text, messages = "city,size\n" + "Paris,1\n" * 40_000 + "Zürich,2\nKöln,3\n", []
    assert read_table(write_file(text.encode("cp1252")), note=messages.append)["city"][-1] == "Köln"
    assert "cp1252, as in 'Zürich'" in messages[0]
    with pytest.raises(ValueError, match="There is no encoding 'hex'"):
        read_table(write_file(text), encoding="hex")


ONE_CELL = make_workbook(data=[["a"], ["b"]])
INVALID_FILES = {
    "Line 3002 has bytes that do not fit": ("a,b\n" + "é,1\n" * 3000).encode() + b"\xe9,2\n",
    "Row 3, column 'a': 'x' is not a number": '{"a": 1}\n\n{"a": "x"}\n{"a": 2}\n',
    "Line 2 is not a complete JSON object": '{"a": 1}\n{"a": \n',
    "Line 1 is not a complete JSON object": '{"a":' + "[" * 200_000 + "]" * 200_000 + "}",
    "the limit is 50,000": "".join(f'{{"k{key}":1}}\n' for key in range(51_000)),
    "gzip file is damaged": FORMATS["gzipped TSV"][:-9],
    "not an xlsx workbook, or is damaged": FORMATS["xlsx"][:-40],
    "The sheet 'data' is empty": make_workbook(data=[]),
    "limit of 1,000,000 characters in a cell": "a,b\n1," + "x" * 1_000_001,
    "has 1 fields, but the table has 20,000": "a," * 19_999 + "a\n" + "1\n" * 10_000,
    "spans 1,048,576 rows and 16,384 columns": patch_zip_member(
        ONE_CELL, "sheet1", lambda xml: xml.replace(b'r="A2"', b'r="XFD1048576"')
    ),
    "workbook unpacks to 1,0": make_workbook(data=[["x" * 32_000] * 160] * 200),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_raises_with_cause(message, write_file):
    with pytest.raises(ValueError, match=re.escape(message)):
        read_table(write_file(INVALID_FILES[message]))


def test_gzip_bomb_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(input_files, "GZIP_RATIO_EXEMPT_BYTES", 1_000_000)
    member = gzip.compress(b"0,0\n" * 2_000_000)
    with pytest.raises(ValueError, match="more than 500 times its size"):
        read_table(write_file(member * 200))


def test_zip_bomb_with_understated_size_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_WORKBOOK_BYTES", 1_000_000)
    bomb = patch_zip_member(ONE_CELL, "sheet1", lambda xml: b" " * 2_000_000)
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        read_table(write_file(bomb))
    understated = bomb.replace((2_000_000).to_bytes(4, "little"), (2_000).to_bytes(4, "little"))
    with pytest.raises(ValueError, match="is damaged"):
        read_table(write_file(understated))


def corrupt(content, rng):
    offset = rng.randrange(len(content))
    insert = rng.choice([rng.randbytes(rng.randint(1, 4)), b'"', b"\n", b",", b"9" * 7])
    return rng.choice(
        [content[:offset], *[content[:offset] + insert + content[offset + len(insert) :]] * 3]
    )


@pytest.mark.parametrize("name", [*list(FORMATS)[:5], "xlsx", "inside xlsx"])
def test_corrupt_file_returns_table_or_raises_value_error(name, write_file):
    rng, messages = random.Random(name), []
    for trial in range(24):
        if name == "inside xlsx":
            member = rng.choice(["sheet1", "sheet1", "sharedStrings", "workbook", "styles"])
            file = write_file(
                patch_zip_member(FORMATS["xlsx"], member, lambda xml: corrupt(xml, rng))
            )
        else:
            file = write_file(corrupt(FORMATS[name], rng))
        try:
            frame = read_table(file) if trial % 2 else pl.concat(read_batches(file))
        except ValueError as error:
            messages.append(error)
        else:
            assert 0 < frame.height <= TABLE.height + 2
    # A subclass, such as UnicodeError, would be a library's message and not ours.
    assert {type(error) for error in messages} == {ValueError}
    assert not any("\n" in str(error) for error in messages)
