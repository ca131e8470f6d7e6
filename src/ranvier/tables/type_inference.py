"""Infer the type of a column of text: numbers, dates, durations, booleans or text."""

import re
from collections.abc import Callable

import polars as pl

from ranvier.option_names import format_option
from ranvier.tables.column_names import MAX_QUOTE_LENGTH, is_identifier_name, quote
from ranvier.tables.dates import is_date_like, narrow_to_days
from ranvier.tables.decimal_marks import is_multiple_choice
from ranvier.tables.durations import DURATION_START, narrow_to_times
from ranvier.tables.missing_values import BOOLEAN_WORDS
from ranvier.tables.numbers import NUMBER_START, narrow_to_integers, parse_numbers
from ranvier.tables.text_parser import TextColumn, TextParser, parse_booleans, replace_with_null
from ranvier.tables.value_formats import ValueFormat

SAMPLE_ROWS, PROBE_ROWS = 1000, 200
PADDED_INTEGER = r"^0(?:0+[1-9]\d*|[1-9]\d+)$"
PHONE_NUMBER = r"\+\d{9,15}"
LOW_CARDINALITY = 10
MIN_RECURRING_FRACTION = 0.25
"""Categories can be learned if this fraction of the cells has a value that recurs."""
MAX_MALFORMED_CELL_FRACTION, MAX_MALFORMED_VALUE_FRACTION = 0.01, 0.1
"""Unparsed cells are malformed up to this fraction of all cells, or of the distinct values."""
MAX_MARKER_COUNT = 3
"""Up to this many distinct cells may be missing-value markers, such as "refused" or "<0.5"."""
MAX_CODE_COUNT = 50
"""A column with more distinct numbers holds measurements, not version numbers or range labels."""


def infer_column(
    column: TextColumn, parser: TextParser, on_message: Callable[[str], None]
) -> pl.Series:
    """Return the column in its inferred type, and record its format in ``parser``.

    Raises:
        ValueError: If a cell is ambiguous, or a few cells differ in type from the rest.
    """
    values = _parse_values(column, parser, on_message)
    return parser.parse_text(column) if values is None else values


def has_recurring_values(counts: pl.Series) -> bool:
    """Whether values with these row ``counts`` recur often enough to be categories."""
    recurs = counts.filter(counts > 1).sum() >= MIN_RECURRING_FRACTION * int(counts.sum())
    return recurs or len(counts) <= LOW_CARDINALITY


def format_type_hint(column: TextColumn, cell: str | None = None) -> str:
    """Return the error message's hint for a cell whose type differs from its column's."""
    as_text = (
        format_option("categorical", [column.name])
        if column.format_location
        else format_option("columns", {column.name: "category"})
    )
    markers = [cell] if cell and len(cell) <= MAX_QUOTE_LENGTH else ...
    as_missing = format_option("na_values", markers)
    return f"Correct the cell, make it missing with {as_missing}, or read categories with {as_text}"


def _parse_values(
    column: TextColumn, parser: TextParser, on_message: Callable[[str], None]
) -> pl.Series | None:
    """Return the parsed values, or None if the column remains text."""
    numbers = parser.parse_plain_numbers(column)
    if numbers is not None and numbers.count():
        return _narrow_numbers(numbers, column, parser, on_message)

    sample = _sample_values(column, parser)
    starts_with_boolean = len(sample) and sample[0].lower() in BOOLEAN_WORDS
    if starts_with_boolean and not parse_booleans(sample, accepts_synonyms=False).has_nulls():
        cells = parser.drop_markers(column)
        if (booleans := parse_booleans(cells, accepts_synonyms=False)).count() == cells.count():
            parser.formats[column.name] = ValueFormat("boolean")
            return booleans
    if not _is_majority(sample.str.contains(r"\d")):
        return None
    if _is_majority(is_date_like(sample)):
        cells = parser.drop_markers(column)
        timestamps = parser.parse_dates(column, cells)
        if _accept_values(timestamps, cells, "date", column, on_message):
            return narrow_to_days(timestamps)
    if _is_majority(sample.str.contains(DURATION_START)):
        cells = parser.drop_markers(column)
        durations = parser.parse_durations(column, cells)
        if _accept_values(durations, cells, "time", column, on_message):
            return narrow_to_times(durations)
    if not _is_majority(sample.str.contains(NUMBER_START)):
        return None
    if column.separator != ";" and not parser.options.decimal and is_multiple_choice(sample):
        return None
    if any(_is_majority(parse_numbers(sample, mark).is_not_null()) for mark in ("point", "comma")):
        cells = parser.drop_markers(column)
        numbers = parser.parse_numbers(column, cells)
        if _accept_values(numbers, cells, "number", column, on_message):
            return _narrow_numbers(parser.drop_missing_numbers(numbers), column, parser, on_message)
    return None


def _sample_values(column: TextColumn, parser: TextParser) -> pl.Series:
    cells = column.cells
    step = len(cells) // SAMPLE_ROWS + 1
    sample = replace_with_null(
        cells.gather_every(step) if step > 1 else cells, parser.value_markers
    )
    if 2 * sample.count() < len(sample):
        present = parser.drop_markers(column).drop_nulls()
        sample = present.gather_every(len(present) // SAMPLE_ROWS + 1)
    return sample.drop_nulls() if sample.has_nulls() else sample


def _narrow_numbers(
    numbers: pl.Series, column: TextColumn, parser: TextParser, on_message: Callable[[str], None]
) -> pl.Series | None:
    """Cast to integers where possible. Return None for codes that numbers would merge or alter."""
    cells = column.cells
    if numbers.dtype.is_float():
        if not parser.options.decimal and (version := _find_version(numbers, cells)):
            on_message(
                f"Read {quote(column.name)} as text, since it has both {version[:-1]} and"
                f" {version}. For numbers, pass {format_option('decimal', 'point')}."
            )
            return None
        if (narrowed := narrow_to_integers(numbers, cells)) is None:
            return None
        numbers = narrowed
    return None if numbers.dtype.is_integer() and _are_padded_codes(cells) else numbers


def _are_padded_codes(cells: pl.Series) -> bool:
    """Whether integers have leading zeros, as 02134 has, or are phone numbers."""
    sample = set(filter(None, cells.head(PROBE_ROWS).to_list()))
    if sample and all(re.fullmatch(PHONE_NUMBER, cell) for cell in sample):
        return True
    # Padding gives a fixed width, so in a column with short numbers the first rows decide.
    if any(len(cell) < 3 and cell.isdecimal() for cell in sample):
        return any(re.fullmatch(PADDED_INTEGER, cell) for cell in sample if cell[0] == "0")
    candidates = cells.filter(cells.str.starts_with("0"))
    return len(candidates) > 0 and candidates.str.contains(PADDED_INTEGER).any()


def _find_version(numbers: pl.Series, cells: pl.Series) -> str | None:
    """Return a cell such as 1.10 if it and 1.1 both recur, as versions or section numbers do."""
    if any(part.n_unique() > MAX_CODE_COUNT for part in (numbers.head(PROBE_ROWS), numbers)):
        return None
    counts = cells.filter(numbers.is_not_null()).alias("text").value_counts().iter_rows()
    recurring = {text for text, count in counts if count > 1}
    short = {text for text in recurring if text[-2:-1] == "."}
    padded = sorted(f"{text}0" for text in short if f"{text}0" in recurring and text[-1] != "0")
    # If every value has both forms, two exports with different precision were concatenated.
    is_concatenated = len(padded) > 1 and all(f"{text}0" in recurring for text in short)
    return None if is_concatenated or not padded else padded[0]


def _accept_values(
    values: pl.Series,
    cells: pl.Series,
    type_name: str,
    column: TextColumn,
    on_message: Callable[[str], None],
) -> bool:
    """Whether every cell parsed. Raise if the cells that did not are few and malformed."""
    is_unparsed = values.is_null() & cells.is_not_null()
    if not is_unparsed.any():
        return True
    unparsed = cells.filter(is_unparsed)
    if len(unparsed) >= values.count():
        return False
    row = is_unparsed.arg_true()[0]
    # A low-cardinality frame column loses nothing as categories. A file may not be model input.
    has_few_values = not column.format_location and cells.n_unique() <= LOW_CARDINALITY
    if not (has_few_values or is_identifier_name(column.name)) and _are_malformed(unparsed, values):
        hint = format_type_hint(column, cells[row])
        raise column.make_error(row, f"is not a {type_name}, unlike most of that column. {hint}")
    problem = f"is not a {type_name}, nor are {len(unparsed) - 1:,} more cells"
    on_message(str(column.make_error(row, f"{problem}, so that column is read as text")))
    return False


def _are_malformed(unparsed: pl.Series, values: pl.Series) -> bool:
    """Whether the cells are errors or markers, and not codes such as V57 or ranges such as 3+."""
    counts, distinct = values.drop_nulls().unique_counts(), unparsed.unique()
    has_few_markers = len(distinct) <= MAX_MARKER_COUNT
    cell_count = len(unparsed) + values.count()
    is_rare = len(unparsed) <= max(1, MAX_MALFORMED_CELL_FRACTION * cell_count)
    if not has_recurring_values(counts):
        max_distinct = MAX_MALFORMED_VALUE_FRACTION * (len(distinct) + len(counts))
        return is_rare or has_few_markers or len(distinct) <= max_distinct
    if not has_few_markers:
        return is_rare and not _is_majority(distinct.str.contains(r"^\p{L}+\d"))
    has_digits = distinct.str.contains(r"\d").any()
    return is_rare or len(counts) > (MAX_CODE_COUNT if has_digits else LOW_CARDINALITY)


def _is_majority(matches: pl.Series) -> bool:
    return 2 * matches.sum() > len(matches)
