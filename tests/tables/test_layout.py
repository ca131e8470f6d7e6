"""Which rows of a file are records: empty rows, summary rows, footnotes and extra header rows."""

import io
import re

import numpy as np
import pytest
import xlsxwriter

import ranvier as rv
from ranvier.tables.io import table_file
from ranvier.tables.value_formats import FileOptions

HEADER = "town,area,price\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Return the rows as text, after checking that the batches hold the same."""
    monkeypatch.setattr(table_file, "BATCH_BYTES", 2000)

    def read(content, messages=None, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        results = []
        for in_memory in (True, False):
            emitted = []
            file = table_file.TableFile(path, in_memory=in_memory, options=FileOptions(**options))
            rows = [
                ",".join(row)
                for batch in file.read_batches(emitted.append)
                for row in batch.cells.rows()
            ]
            results.append((rows, sorted(emitted)))
        assert results[0] == results[1]
        if messages is not None:
            messages += emitted
        return rows

    return read


def make_houses(row_count, seed=0):
    """Return the lines, and an array of the area and the price."""
    rng = np.random.default_rng(seed)
    area = rng.integers(40, 200, row_count)
    values = np.column_stack([area, 3 * area + rng.integers(-20, 20, row_count)])
    return [f"{['Oslo', 'Bergen'][i % 2]},{a},{p}" for i, (a, p) in enumerate(values)], values


def format_row(label, values, spec=".0f"):
    return ",".join([label, *(format(value, spec) for value in values)])


def join_lines(*lines):
    return HEADER + "\n".join(lines) + "\n"


def make_workbook(write):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        write(book, book.add_worksheet("data"))
    return buffer.getvalue()


def write_rows(sheet, *rows):
    for index, row in enumerate(rows):
        sheet.write_row(index, 0, row)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\nx,1\n,\n\n  \ny,2\n,\n\n", ["x,1", ",", "y,2", ","]),
        ("Title\n,\na,b\n,\nx,1\n", [",", "x,1"]),
        ('a,b\n5" nail,1\n,\n\n "y",2\n', ['5" nail,1', ",", "y,2"]),
        ("a,b\n,\n", [","]),
        (",\n1,2\n,\n3,4\n", [",", "1,2", ",", "3,4"]),
        ('\na\n1\n\n2\n""\n\n\n', ["1", "", "2", ""]),
        ("a\n" + "1\n\n" * 1500, ["1", ""] * 1499 + ["1"]),
        ('{}\n{"a": 1}\n\n{}\n{"a": 2}\n{}\n', ["", "1", "", "2", ""]),
        ("town,area\n,120\n", [",120"]),
        ("town,area\n,m2\nx,1\ny,2\n", [",m2", "x,1", "y,2"]),
        ("a,b,c\nx,1,2\nSee: below,,\n\nSource: us\n", ["x,1,2", "See: below,,"]),
        ("brand,n\nShell,1\nEsso,2\nTotal,3\n", ["Shell,1", "Esso,2", "Total,3"]),
        (
            make_workbook(lambda _, sheet: write_rows(sheet, [], ["a", "b"], [1, 2], [], [3, 4])),
            ["1,2", ",", "3,4"],
        ),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_keep_all_rows_gives_one_row_per_record(read, content, expected):
    assert read(content, keep_all_rows=True) == expected


def test_only_interior_empty_rows_are_reported(read):
    messages = []
    assert read("a,b\nx,1\n\ny,2\n,\n", messages) == ["x,1", "y,2"]
    assert not messages
    assert read("a,b\nx,1\n,\n,\ny,2\n", messages) == ["x,1", "y,2"]
    assert messages == [
        "Skipped rows of empty cells: 2, the first on line 3. To keep them, add keep_all_rows=True."
    ]


FOOTERS = {
    "sum without a label": lambda v: [format_row("", v.sum(0))],
    "sum in Finnish": lambda v: [format_row("Yhteensä", v.sum(0))],
    "sum under a town's name": lambda v: [format_row("Oslo", v.sum(0))],
    "sum of one column": lambda v: [f",,{v[:, 1].sum()}"],
    "formatted sum": lambda v: ['All,"{:,} m2","${:,.2f}"'.format(*v.sum(0))],
    "sum of rounded terms": lambda v: [format_row("", v.sum(0) + 1)],
    "mean": lambda v: [format_row("Moyenne", v.mean(0), ".2f")],
    "rounded mean": lambda v: [format_row("Average", v.mean(0))],
    "sum beside a mean": lambda v: [format_row("", [v[:, 0].mean(), v[:, 1].sum()], ".1f")],
    "several rows": lambda v: [
        format_row("Min", v.min(0)),
        format_row("Mean", v.mean(0), ".1f"),
        format_row("Sum", v.sum(0)),
        format_row("Max", v.max(0)),
        "Source: the land registry,,",
    ],
}


@pytest.mark.parametrize("row_count", [12, 900])
@pytest.mark.parametrize("name", FOOTERS)
def test_summary_footer_is_skipped(read, name, row_count):
    lines, values = make_houses(row_count)
    assert read(join_lines(*lines, *FOOTERS[name](values))) == lines


def test_mean_may_be_rounded_beyond_the_range_of_its_column(read):
    values = np.random.default_rng(0).normal([0.997, 10, 50, 7], [0.001, 1, 9, 2], (900, 4))
    lines = [format_row("red", row, ".4f") for row in values]
    mean = format_row("", values.mean(0), ".2f")
    assert read("\n".join(["wine,density,a,b,c", *lines, mean])) == lines


def test_sum_with_decimal_commas_is_skipped(read):
    text = "a;b\n" + "".join(f"x;{i}00,25\n" for i in range(1, 21))
    assert len(read(text + ";21.005,00\n")) == 20


@pytest.mark.parametrize("row_count", [12, 900])
def test_total_below_the_header_is_skipped(read, row_count):
    lines, values = make_houses(row_count)
    content = join_lines(total := format_row("Norway", values.sum(0)), *lines)
    assert read(content) == lines
    assert read(content, header_rows=1) == [total, *lines]


@pytest.mark.parametrize("label", ["", "Subtotal", "Zwischensumme"])
@pytest.mark.parametrize("sizes", [(3, 4, 2), (60, 700, 5)])
def test_subtotals_are_skipped(read, label, sizes):
    groups = [make_houses(size, seed) for seed, size in enumerate(sizes)]
    lines = [line for rows, v in groups for line in (*rows, format_row(label, v.sum(0)))]
    total = format_row("All", sum(values.sum(0) for _, values in groups))
    assert read(join_lines(*lines, total)) == [line for rows, _ in groups for line in rows]


def test_options_keep_a_summary_or_skip_any_footer(read):
    lines, values = make_houses(300)
    lines.append(format_row("", values.sum(0)))
    messages = []
    assert read(join_lines(*lines), messages, keep_all_rows=True) == lines
    assert messages == ["Kept line 302, which holds sums or other statistics of the other rows."]
    assert read(join_lines(*lines), footer_rows=0) == lines
    assert read(join_lines(*lines, "a,b,c,d"), footer_rows=200) == lines[:-199]
    assert read('{"a": 1}\n{"a": 2}\n', footer_rows=1) == ["1"]


def test_unlabelled_mean_is_ambiguous(read):
    lines, values = make_houses(50)
    with pytest.raises(ValueError, match=r"Line 52 may be a summary.*footer_rows=1.*footer_rows=0"):
        read(join_lines(*lines, format_row("Oslo", values.mean(0), ".3f")))


@pytest.mark.parametrize("last", ["Total,120,371", "Tromsø,,", "Mo i Rana,,", ",95,", ",0,0"])
def test_last_record_without_sums_is_kept(read, last):
    lines, _ = make_houses(40)
    assert read(join_lines(*lines, last)) == [*lines, last]


@pytest.mark.parametrize(
    "rows",
    [
        [(1, 2), (2, 4), (3, 6)],
        [(0, 0), (100, 300), (200, 600), (300, 900)],
        [(0, 0)] * 20,
        [(1, 0), (0, 1), (0, 0), (1, 1)],
        [(5, 7), (5, 7), (6, 1), (6, 1)] * 10,
        [(2**k, 3 * 2**k) for k in range(20)],
        [(2**k, 3 * 2**k) for k in range(20, 0, -1)],
    ],
)
def test_regular_series_are_not_summary_rows(read, rows):
    lines = [f"{x},{y}" for x, y in rows]
    assert read("x,y\n" + "\n".join(lines)) == lines


@pytest.mark.parametrize("seed", range(20))
def test_random_small_counts_are_not_summary_rows(read, seed):
    rng = np.random.default_rng(seed)
    values = rng.poisson(rng.choice([0.1, 1, 10]), (rng.integers(3, 30), 2))
    lines = [format_row(f"town {index}", row) for index, row in enumerate(values)]
    assert read(join_lines(*lines)) == lines


@pytest.mark.parametrize(
    "extra",
    [
        ["Where do you live?,How large is it (1-200)?,What did it cost?"],
        ["Town,Area,Price", '"{""ImportId"":""1""}","{""ImportId"":""2""}","{""ImportId"":""3""}"'],
        ["string,int,float"],
        ["Name of the town,Floor area,Sale price"],
        ["name,floor,net", ",m2,%"],
    ],
)
def test_extra_header_rows_are_skipped(read, extra):
    lines, _ = make_houses(30)
    assert read(join_lines(*extra, *lines)) == lines
    assert read(join_lines(*extra, *lines), header_rows=len(extra) + 1) == lines
    assert len(read(join_lines(*extra, *lines), header_rows=1)) == len(lines) + len(extra)


@pytest.mark.parametrize(
    "content",
    [
        "a,b,c\nAnn,absent,absent\nBob,1,5\nCy,7,2\n",
        "Q1,Q2\nYour team?,Your view?\n" + "Sales,good\nSupport,bad\n" * 30,
    ],
)
def test_ambiguous_header_error_suggests_header_rows(read, content):
    with pytest.raises(ValueError, match=r"Line 2 .* header_rows=2.*header_rows=1"):
        read(content)


def test_first_record_with_text_in_numeric_columns_is_not_a_header(read):
    lines = ["Oslo,large,pending", *make_houses(30)[0]]
    assert read(join_lines(*lines)) == lines


def test_merged_cells_are_filled_except_in_a_title(read):
    def write(_, sheet):
        sheet.merge_range("B1:D1", "Sales")
        sheet.write_row("B2", ["town", "x", "y"])
        sheet.merge_range("B3:B5", "Oslo")
        sheet.write_column("C3", [1, 7])
        sheet.write_column("D3", [4, 2])
        sheet.merge_range("C5:D5", 5)

    assert read(make_workbook(write)) == ["Oslo,1,4", "Oslo,7,2", "Oslo,5,5"]


@pytest.mark.parametrize("result", [0, ""])
def test_formula_without_a_saved_result_is_an_error(read, result):
    def write(sheet, results):
        write_rows(sheet, ["x", "y"], [0], [1])
        for row, value in enumerate(results, 1):
            sheet.write_formula(row, 1, f"=2*A{row + 1}", None, value)

    with pytest.raises(ValueError, match="Cell B2 of the sheet 'data' has a formula with no saved"):
        read(make_workbook(lambda _, sheet: write(sheet, [result] * 2)))
    assert read(make_workbook(lambda _, sheet: write(sheet, [0, 2]))) == ["0,0", "1,2"]


def test_sheets_with_equal_columns_require_the_sheet_option(read):
    def write(book, sheet):
        write_rows(sheet, ["x", "y"], [1, 2])
        write_rows(book.add_worksheet("more"), ["Title"], ["Y", "x"], [3, 4])

    with pytest.raises(ValueError, match=re.escape("same columns. Choose one, as in sheet='data'")):
        read(make_workbook(write))
    assert read(make_workbook(write), sheet="more") == ["3,4"]


def test_times_durations_and_booleans_of_a_workbook_are_text(read):
    def write(book, sheet):
        write_rows(sheet, ["time", "duration", "paid"], [None, None, True], [None, None, False])
        sheet.write_column("A2", [9.5 / 24, 0], book.add_format({"num_format": 20}))
        sheet.write_column("B2", [100.25, -1 / 24], book.add_format({"num_format": "[h]:mm"}))

    assert read(make_workbook(write)) == ["09:30:00,2406:00:00,true", "00:00:00,-01:00:00,false"]


def test_units_row_of_dashes_is_skipped_or_reported(tmp_path):
    (path := tmp_path / "table.csv").write_text("name,a,b\n,-,-\nx,1,2\ny,4,7\nx,9,3\n")
    assert rv.read_table(path, note=[].append)["a"].to_list() == [1, 4, 9]
    messages = []
    assert len(rv.read_table(path, keep_all_rows=True, note=messages.append)) == 4
    assert "header_rows=2" in messages[0]
