"""Read one sheet of an xlsx workbook as text cells."""

import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import ParseError

import fastexcel
import polars as pl

from ranvier.option_names import format_option
from ranvier.tables.column_names import normalize_name, quote
from ranvier.tables.io.header_detection import VALUE
from ranvier.tables.io.raw_table import RawTable, generate_column_names
from ranvier.tables.io.xlsx_annotations import parse_column_number, read_annotations, read_blocks
from ranvier.tables.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES

CELL_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]*)(\d+)["']""")
SHARED_STRING_USE = re.compile(rb"""t=["']s["'][^<>]{0,200}>\s*<(?:\w+:)?v>(\d{1,10})<""")
SHARED_STRING_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
HEADER_SEARCH_ROWS = 20
# A longer value in a time format is a timestamp whose date is not shown.
MAX_DURATION_DAYS = 3650
# Excel stores a time of day as a timestamp on this day.
DAY_ZERO = "1899-12-31 "
# What zipfile and fastexcel raise for a damaged or encrypted file.
CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError),
    *(LookupError, ParseError, fastexcel.FastExcelError),
)


def read_sheet(file: Path, sheet: str | None, on_message: Callable[[str], None]) -> RawTable:
    """Return the named sheet, or else the first that holds a table."""
    try:
        _check_size(file)
        workbook = fastexcel.read_excel(file.read_bytes())
        name = _select_sheet(workbook, sheet, on_message)
        with zipfile.ZipFile(file) as archive:
            annotations = read_annotations(archive, name)
        columns = _read_columns(workbook, name, annotations.time_rows)
    except CORRUPTION_ERRORS as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"The file is not an xlsx workbook, or is damaged ({reason}). Save the table again."
        ) from None
    if annotations.uncalculated_cell:
        raise ValueError(
            f"Cell {annotations.uncalculated_cell} of the sheet {quote(name)} has a formula with "
            "no saved result. Recalculate the workbook in a spreadsheet program and save it."
        )
    if not columns:
        raise ValueError(f"The sheet {quote(name)} is empty.")
    _fill_merged_ranges(columns, annotations.merged_ranges)
    names = generate_column_names(len(columns))
    cells = pl.DataFrame(dict(zip(names, columns.values(), strict=True)))
    batch = RawTable.from_rows(cells, 1).strip_cells()
    # Empty rows above and below the table are not records.
    filled = batch.drop_empty_rows()
    return batch[filled.lines[0] - 1 : filled.lines[-1]] if filled else filled


def _select_sheet(
    workbook: fastexcel.ExcelReader, requested: str | None, on_message: Callable[[str], None]
) -> str:
    names = workbook.sheet_names
    if not names:
        raise ValueError("The workbook has no sheets.")
    if requested is not None:
        if matches := [name for name in names if normalize_name(name) == normalize_name(requested)]:
            return requested if requested in matches else matches[0]
        listed = ", ".join(map(quote, names))
        raise ValueError(f"There is no sheet {quote(requested)}. The sheets are {listed}.")
    if len(names) == 1:
        return names[0]

    widths, headers = {}, {}
    for name in names:
        try:
            sheet = workbook.load_sheet(name, header_row=None, dtypes="string")
        except fastexcel.CalamineError:
            # A chart can be a separate sheet.
            continue
        widths[name] = sheet.width if sheet.visible == "visible" and sheet.height > 1 else 0
        if widths[name]:
            headers[name] = _find_column_keys(pl.DataFrame(sheet).head(HEADER_SEARCH_ROWS))
    # A much narrower preceding sheet is a cover sheet or a legend.
    widest = max(widths.values(), default=0)
    selected = next((name for name, width in widths.items() if 2 * width > widest), names[0])
    if len(similar := [name for name in headers if headers[name] == headers.get(selected)]) > 1:
        raise ValueError(
            f"The sheets {', '.join(map(quote, similar))} have the same columns. Choose one, as "
            f"in {format_option('sheet', selected)}, or combine them in one sheet."
        )
    on_message(f"Read the sheet {quote(selected)}. Use {format_option('sheet')} for another.")
    return selected


def _find_column_keys(sample: pl.DataFrame) -> list[str]:
    """Return the sorted names in the first of the fullest rows. Any number counts as "#"."""
    header = max(([cell for cell in row if cell] for row in sample.rows()), key=len, default=[])
    return sorted("#" if VALUE.fullmatch(cell) else normalize_name(cell) for cell in header)


def _read_columns(
    workbook: fastexcel.ExcelReader, name: str, time_rows: Mapping[int, Sequence[int]]
) -> dict[int, pl.Series]:
    """Return the cells of a sheet as text, by the column's index in the sheet."""

    def load(dtype: Literal["string", "float", "duration"]) -> dict[int, pl.Series]:
        sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
        indices = (column.absolute_index for column in sheet.selected_columns)
        return dict(zip(indices, pl.DataFrame(sheet), strict=True))

    columns, numbers = load("string"), load("float")
    durations = load("duration") if time_rows else {}
    for index, text in columns.items():
        # fastexcel's text for a number stops at nine decimals.
        is_rounded = (text.cast(pl.Float64, strict=False) != numbers[index]).fill_null(False)
        cells = numbers[index].cast(pl.String).zip_with(is_rounded, text)
        if rows := [row for row in time_rows.get(index, ()) if 0 <= row < len(cells)]:
            times = _format_durations(durations[index].gather(rows))
            cells = cells.scatter(rows, times.fill_null(cells.gather(rows)))
        columns[index] = cells.str.strip_prefix(DAY_ZERO).str.normalize("NFC")
    return columns


def _format_durations(durations: pl.Series) -> pl.Series:
    """Format as HH:MM:SS, where the hours may exceed 23. Null from `MAX_DURATION_DAYS` on."""
    duration = pl.first()
    hours = duration.abs().dt.total_hours().cast(pl.String).str.zfill(2)
    suffix = (pl.datetime(1970, 1, 1) + duration.abs()).dt.to_string(":%M:%S%.f")
    sign = pl.when(duration.dt.total_milliseconds() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    text = pl.when(duration.dt.total_days() < MAX_DURATION_DAYS).then(sign + hours + suffix)
    return durations.to_frame().select(text).to_series()


def _fill_merged_ranges(
    columns: dict[int, pl.Series], ranges: Sequence[tuple[range, range]]
) -> None:
    """Copy the first cell of each merged range to its other cells."""
    if not ranges:
        return
    is_filled = pl.DataFrame(list(columns.values())).select(pl.all().is_not_null())
    filled_counts = is_filled.sum_horizontal()
    merged_rows = {row for rows, _ in ranges for row in rows[1 : len(filled_counts)]}
    values: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for rows, indices in ranges:
        if indices.start not in columns or not 0 <= rows.start < len(filled_counts):
            continue
        value = columns[indices.start][rows.start]
        # A title or a footnote is alone in its row, and stays one cell.
        is_alone = filled_counts[rows.start] == 1 and rows.start not in merged_rows
        if value is None or (len(indices) > 1 and is_alone):
            continue
        for index in filter(indices.__contains__, columns):
            values[index] |= dict.fromkeys(rows[: len(filled_counts) - rows.start], value)
    for index, cells in values.items():
        if cells:
            rows_in_order = sorted(cells)
            columns[index].scatter(rows_in_order, [cells[row] for row in rows_in_order])


def _check_size(file: Path) -> None:
    """Raise for a workbook that would exhaust memory, which fastexcel does not check.

    It allocates the bounding box of a sheet's cells, and copies a shared string for each use.
    """
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        _check_bytes(sum(member.file_size for member in members))
        uses: Counter[bytes] = Counter()
        lengths: list[int] = []
        for member in members:
            if member.filename.lower().endswith("sharedstrings.xml"):
                content = b"".join(read_blocks(archive, member))
                lengths = list(map(len, SHARED_STRING_END.split(content)))
                continue
            height = width = 0
            for block in read_blocks(archive, member):
                uses.update(SHARED_STRING_USE.findall(block))
                if references := CELL_REFERENCE.findall(block):
                    letters, rows = map(set, zip(*references, strict=True))
                    height = max(height, *(int(row[:20]) for row in rows))
                    width = max(width, *map(parse_column_number, letters))
                if height * width > MAX_SHEET_CELLS:
                    raise ValueError(
                        f"A sheet spans {height:,} rows and {width:,} columns; the limit is "
                        f"{MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
                    )
    _check_bytes(sum(lengths[int(i)] * count for i, count in uses.items() if int(i) < len(lengths)))


def _check_bytes(count: int) -> None:
    if count > MAX_WORKBOOK_BYTES:
        raise ValueError(
            f"The workbook unpacks to {count:,} bytes; the limit is {MAX_WORKBOOK_BYTES:,}. "
            "Save the sheet as CSV."
        )
