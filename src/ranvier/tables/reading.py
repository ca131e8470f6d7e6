"""Read a file into a frame, in memory or in batches."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, cast, get_args

import polars as pl

from ranvier.exceptions import TableReadWarning, warn_caller
from ranvier.option_names import format_option
from ranvier.tables.categories import UNSEEN, CategoricalEncoder
from ranvier.tables.column_names import find_column, find_columns, normalize_name, quote
from ranvier.tables.dates import TIMESTAMP
from ranvier.tables.io.input_files import materialize_input
from ranvier.tables.io.raw_table import RawTable, generate_column_names
from ranvier.tables.io.table_file import TableFile
from ranvier.tables.numbers import MAX_EXACT_INTEGER
from ranvier.tables.plain_numbers import parse_plain_columns
from ranvier.tables.scalars import to_category_text
from ranvier.tables.series import PolarsColumn
from ranvier.tables.text_parser import (
    TRAINING_MISMATCH_MESSAGE,
    TextColumn,
    TextParser,
    replace_with_null,
)
from ranvier.tables.type_inference import format_type_hint, infer_column
from ranvier.tables.value_formats import (
    DateOrder,
    DecimalMark,
    FileOptions,
    ValueFormat,
    ValueType,
    validate_choice,
)
from ranvier.typing import FilePath

MessageCallback = Callable[[str], None]
FormatCallback = Callable[[Mapping[str, ValueFormat]], None]
ColumnType = ValueType | ValueFormat | Collection[str]
"""The type to read a column as. A collection lists the categories seen in training."""


MIN_PARALLEL_ROWS = 5000
"""With fewer rows, a column's time is spent in Python, where threads only contend for the GIL."""


def read_table(
    path: FilePath,
    *,
    header: bool | None = None,
    header_rows: int | None = None,
    footer_rows: int | None = None,
    keep_all_rows: bool = False,
    decimal: DecimalMark | None = None,
    dates: DateOrder | None = None,
    latest_year: int | None = None,
    na_values: Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    categorical: Sequence[str] = (),
    note: MessageCallback | None = None,
    on_formats: FormatCallback | None = None,
) -> pl.DataFrame:
    """Read delimited text, JSON Lines, Parquet or xlsx into a Polars frame.

    The encoding, separator, header and value formats are inferred. For an ambiguous file, a
    `ValueError` names the line, the cell and the option that resolves it.

    Args:
        path: The file, which may be gzipped, a directory of Parquet files, or "-" for standard
            input. The content decides the format, not the extension.
        header: Whether a row holds the column names.
        header_rows: The number of rows that the header takes. The first holds the names.
        footer_rows: The number of rows to drop from the end.
        keep_all_rows: Whether to keep empty records and summary rows, as a prediction needs.
        decimal: The decimal mark, "point" or "comma".
        dates: How to read 01/02/2024, "day-first" or "month-first"; "year-first" for 24-01-31.
        latest_year: The latest year that two digits can stand for.
        na_values: Cells that are missing values. In text columns they replace the default ones.
        encoding: The encoding of text, by its name in Python.
        sheet: The name of a workbook's sheet.
        categorical: Columns to keep as text, whatever they look like.
        note: Called with a message for each notable decision, such as a skipped line.
            By default, each is a `TableReadWarning`.
        on_formats: Called with the unit, date order and decimal mark of each parsed column.
    """
    options = FileOptions(
        decimal=decimal,
        dates=dates,
        latest_year=latest_year,
        na_values=na_values,
        header=header,
        header_rows=header_rows,
        footer_rows=footer_rows,
        keep_all_rows=keep_all_rows,
        encoding=encoding,
        sheet=sheet,
    )
    note = note or emit_read_warning
    with materialize_input(path) as regular_path:
        file = TableFile(regular_path, in_memory=True, options=options)
        (table,) = file.read_batches(note)
    as_text = {find_column(table.cells.columns, name) for name in _as_list(categorical)}
    parser, messages = TextParser(options, lambda: [table.cells.to_dict()]), list[str]()
    untyped = [] if file.is_parquet else [x for x in table.cells if x.name not in as_text]
    numbers = parse_plain_columns(untyped, table.separator, parser)

    def read(column: pl.Series) -> pl.Series:
        if column.name in numbers:
            return numbers[column.name]
        if column.name in as_text or file.is_parquet:
            return _keep_unparsed(column, file, column.name in as_text, parser)
        return infer_column(_wrap_column(column, table), parser, messages.append)

    frame = _map_columns(read, table)
    for message in sorted({*messages, *_describe_formats(parser)}):
        note(message)
    if on_formats:
        on_formats(parser.formats)
    return frame


def read_batches(
    path: FilePath,
    column_types: Mapping[str, ColumnType] | None = None,
    *,
    optional: Sequence[str] = (),
    raw_copies: Mapping[str, str] | None = None,
    categorical: Sequence[str] = (),
    note: MessageCallback | None = None,
    on_formats: FormatCallback | None = None,
    **options: Any,
) -> Iterator[pl.DataFrame]:
    """Read a table as `read_table` does, but in bounded memory, as frames with the same types.

    Numbers are Float64 and dates are Datetime. Only a workbook is loaded into memory.

    Args:
        column_types: The type of each column: "number", "date", "boolean", "text", or a list of
            known categories, which replace the cells that match them. These columns are renamed
            to the keys, and the others stay unparsed. With None, every type is inferred.
        optional: Columns that the file may lack, the target first. A file without a header that
            is one column short is assumed to lack the first of them.
        raw_copies: Columns to add, each mapped to the column that it is an unparsed copy of.
        path, categorical, note, on_formats, **options: As for `read_table`.
    """
    file_options, note = FileOptions(**options), note or emit_read_warning
    declared = column_types or {}
    targets = {name: _resolve_type(name, value, file_options) for name, value in declared.items()}
    is_inferred = column_types is None
    required = [name for name in declared if name not in optional]
    with materialize_input(path) as regular_path:
        file = TableFile(regular_path, in_memory=False, options=file_options, expected=required)
        names: list[str] = []

        def scan(note: MessageCallback = lambda _: None) -> Iterator[RawTable]:
            for table in file.read_batches(note):
                names[:] = names or _match_names(table.cells.columns, declared, optional, note)
                cells = table.cells.clone()
                cells.columns = names
                yield replace(table, cells=cells)

        known = {name: value for name, value in declared.items() if isinstance(value, ValueFormat)}
        parser = TextParser(file_options, lambda: (rows.cells.to_dict() for rows in scan()), known)
        as_text, reported = set[str](), set[str]()

        def read(table: RawTable, column: pl.Series) -> pl.Series:
            if (target := targets.get(column.name)) and column.name not in as_text:
                return _convert_column(column, table, target, parser, file.is_parquet, is_inferred)
            return _keep_unparsed(column, file, column.name in as_text, parser)

        for index, table in enumerate(scan(note)):
            as_text = {find_column(names, name) for name in _as_list(categorical)}
            if index == 0 and is_inferred and not file.is_parquet:
                untyped_names = [name for name in names if name not in as_text]
                targets.update(_infer_types(untyped_names, chain([table], scan()), parser, note))
            frame = _map_columns(partial(read, table), table)
            for message in sorted(_describe_formats(parser) - reported):
                reported.add(message)
                note(message)
            if on_formats:
                on_formats(parser.formats)
            for name, source in (raw_copies or {}).items():
                column = table.cells[find_column(names, source)]
                frame = frame.hstack([_keep_unparsed(column, file, False, parser).alias(name)])
            yield frame


def emit_read_warning(message: str) -> None:
    warn_caller(message, TableReadWarning)


def _map_columns(read: Callable[[pl.Series], pl.Series], table: RawTable) -> pl.DataFrame:
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        columns = list((pool.map if len(table) >= MIN_PARALLEL_ROWS else map)(read, table.cells))
    return pl.DataFrame(dict(zip(table.cells.columns, columns, strict=True)))


def _wrap_column(column: pl.Series, table: RawTable, is_parquet: bool = False) -> TextColumn:
    stores_numbers = table.separator is None and not is_parquet
    return TextColumn(column, table.separator, stores_numbers, table.format_location)


def _keep_unparsed(
    column: pl.Series, file: TableFile, as_text: bool, parser: TextParser
) -> pl.Series:
    markers = parser.options.missing_markers if as_text or file.is_parquet else None
    if not file.is_parquet:
        return replace_with_null(column, markers or [""])
    is_scalar = column.dtype.is_numeric() or column.dtype in (pl.Date, pl.Datetime, pl.Boolean)
    column = column.cast(pl.String) if as_text and is_scalar else column
    if markers and column.dtype == pl.String:
        return replace_with_null(column, markers)
    return parser.drop_missing_numbers(column) if column.dtype.is_numeric() else column


def _resolve_type(
    name: str, column_type: ColumnType, options: FileOptions
) -> ValueType | CategoricalEncoder:
    if isinstance(column_type, ValueFormat):
        return column_type.value_type
    if isinstance(column_type, str):
        validate_choice(f"column_types[{quote(name)}]", column_type, get_args(ValueType))
        return cast(ValueType, column_type)
    markers = options.missing_markers or ()
    return CategoricalEncoder(tuple(filter(None, column_type)), na_values=markers)


def _convert_column(
    column: pl.Series,
    table: RawTable,
    target: ValueType | CategoricalEncoder,
    parser: TextParser,
    is_parquet: bool,
    is_inferred: bool,
) -> pl.Series:
    """Read a column of any stored type as ``target``, which the first rows or the caller chose."""
    dtype = column.dtype
    if dtype.is_nested():
        raise ValueError(f"Column {quote(column.name)} holds {dtype}, not scalar values.")
    if isinstance(target, CategoricalEncoder):
        return _canonicalize_categories(column, target)
    if target == "number" and (dtype.is_numeric() or dtype == pl.Boolean):
        numbers = PolarsColumn(column.name, column).to_floats()
        return parser.drop_missing_numbers(pl.Series(column.name, numbers, nan_to_null=True))
    if target == "number" and dtype in (pl.Time, pl.Duration):
        return column
    if target == "date" and dtype in (pl.Date, pl.Datetime):
        return column.cast(TIMESTAMP)
    cells = PolarsColumn(column.name, column).texts if is_parquet else column
    text = _wrap_column(cells, table, is_parquet)
    if not is_inferred:
        return parser.convert(text, target, TRAINING_MISMATCH_MESSAGE)
    error_suffix = f", unlike the first rows of that column. {format_type_hint(text)}"
    values = parser.convert(text, target, error_suffix)
    if target == "number" and (row := _find_long_integer(values, cells)) is not None:
        option = format_option("categorical", [column.name])
        raise text.make_error(row, f"has more digits than a float64 holds. Keep them with {option}")
    return values


def _find_long_integer(numbers: pl.Series, cells: pl.Series) -> int | None:
    if not (is_long := (numbers >= MAX_EXACT_INTEGER) | (numbers <= -MAX_EXACT_INTEGER)).any():
        return None
    rows = (is_long & cells.str.contains(r"^[-+]?\d+$")).arg_true()
    return int(rows[0]) if len(rows) else None


def _canonicalize_categories(column: pl.Series, known: CategoricalEncoder) -> pl.Series:
    """Replace each cell with its matching category: 7 with 007, or TRUE with true."""

    def canonicalize(cell: object) -> str | None:
        index = known.read(cell)
        if index == UNSEEN:
            return to_category_text(cell)
        return None if math.isnan(index) else known.categories[int(index)]

    cells, codes = PolarsColumn(column.name, column).factorize()
    return pl.Series(column.name, list(map(canonicalize, cells)), pl.String).gather(codes)


def _describe_formats(parser: TextParser) -> set[str]:
    """Describe the number and date formats that neither an option nor training determined."""
    messages, options = set(), parser.options
    for name, actual in parser.formats.items():
        known = parser.training_formats.get(name, ValueFormat("text"))
        if actual.decimal == "comma" and "comma" not in (options.decimal, known.decimal):
            messages.add("Read commas in numbers as decimal marks.")
        if actual.date_order not in (None, options.dates, known.date_order):
            messages.add(f"Read the dates of {quote(name)} as {actual.date_order}.")
        if (year := actual.latest_year) and year not in (options.latest_year, known.latest_year):
            messages.add(
                f"Read the two-digit years of {quote(name)} as {year - 99} to {year}."
                f" To change that, pass {format_option('latest_year')}."
            )
        if actual.unit and actual.unit not in ("%", known.unit):
            messages.add(f"Read {quote(name)} as numbers with the unit {quote(actual.unit)}.")
    return messages


def _match_names(
    columns: list[str],
    column_types: Mapping[str, ColumnType],
    optional: Sequence[str],
    note: MessageCallback,
) -> list[str]:
    """Return the file's column names, spelled as in `column_types` where they match."""
    wider = generate_column_names(len(columns) + 1)
    is_one_short = columns == wider[:-1] and wider[-1] in (*column_types, *optional)
    if is_one_short and optional and optional[0] in wider:
        note(f"The file is one column short, so it is taken to lack {optional[0]}.")
        columns = [name for name in wider if name != optional[0]]

    free_keys = {normalize_name(column) for column in columns if column not in column_types}
    expected = [
        name for name in column_types if name not in optional or normalize_name(name) in free_keys
    ]
    renamed = dict(zip(find_columns(columns, expected, column_types), expected, strict=True))
    return [renamed.get(index, name) for index, name in enumerate(columns)]


def _infer_types(
    names: Sequence[str], batches: Iterable[RawTable], parser: TextParser, note: MessageCallback
) -> dict[str, ValueType]:
    """Decide each column's type by the first batch in which it has values."""
    types: dict[str, ValueType] = {}
    for table in batches:
        for column in (table.cells[name] for name in names if name not in types):
            if any(
                replace_with_null(x, parser.value_markers).count() for x in (column[:1], column)
            ):
                values = infer_column(_wrap_column(column, table), parser, note)
                types[column.name] = parser.formats[column.name].value_type
                # Batches hold numbers as floats, which would merge long codes.
                if values.dtype.is_integer() and _find_long_integer(values, column) is not None:
                    types[column.name] = "text"
        if len(types) == len(names):
            break
    return {name: types.get(name, "text") for name in names}


def _as_list(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
