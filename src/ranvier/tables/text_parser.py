"""Parse the text columns of one table, with one format per column for all rows.

Files and data frames, in training and in prediction, all go through `TextParser`.
"""

import math
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import polars as pl

from ranvier.option_names import format_option
from ranvier.tables.column_names import quote
from ranvier.tables.date_formats import find_date_orders, find_latest_years, get_current_year
from ranvier.tables.dates import TIMESTAMP, extract_dates, has_short_year, parse_dates, parse_iso
from ranvier.tables.decimal_marks import DecimalEvidence, find_evidence, select_decimal_mark
from ranvier.tables.durations import (
    DURATION_START,
    convert_to_seconds,
    has_minutes_first,
    parse_durations,
)
from ranvier.tables.missing_values import (
    BOOLEAN_WORDS,
    MISSING_AMONG_VALUES,
    MISSING_MARKERS,
    could_hold_codes,
    infer_missing_markers,
)
from ranvier.tables.numbers import infer_affixes, parse_missing_numbers, parse_numbers
from ranvier.tables.scalars import CellError
from ranvier.tables.value_formats import (
    MINUTES_AND_SECONDS,
    DecimalMark,
    ParseOptions,
    ValueFormat,
    ValueType,
)

PROBE_ROWS, MIN_SCREENED_ROWS = 20, 10_000
MAX_LISTED_ROWS = 3000
"""Up to this many cells, a Python set finds markers faster than a Polars query does."""
# A fraction that cannot be a group of thousands, unlike that of 1.234.
CERTAIN_POINT = r"^[-+]?(?:0?|\d{4,})\.|\.(?:\d{0,2}|\d{4,})$|[eE]"
TRAINING_MISMATCH_MESSAGE = ", as that column was in training. Correct or empty the cell"


@dataclass(frozen=True)
class TextColumn:
    """One batch of a column of stripped text. Both "" and null are empty cells."""

    cells: pl.Series
    separator: str | None = None
    """The field separator, if the column comes from a delimited file."""
    stores_numbers: bool = False
    """Whether a cell such as 1.234 was a stored number, as in xlsx and JSON."""
    format_location: Callable[[pl.Series, int], str] | None = None
    """Names a cell by its line in a file. Without it, errors are `CellError`."""

    @property
    def name(self) -> str:
        return self.cells.name

    def make_error(self, row: int, problem: str) -> ValueError:
        """Return the error for a cell. ``problem`` is appended to its location and value."""
        if self.format_location:
            return ValueError(f"{self.format_location(self.cells, row)} {problem}.")
        return CellError(self.name, row, f"{quote(self.cells[row])} {problem}")

    def make_ambiguity_error(
        self, candidates: Sequence[pl.Series], option: str, values: Sequence[object]
    ) -> ValueError | None:
        """Return an error if the ``candidates``, one for each value of ``option``, disagree."""
        differs = candidates[0] != candidates[1]
        if not differs.any():
            return None
        row = differs.arg_true()[0]
        first, second = (str(values[row]).removesuffix(" 00:00:00") for values in candidates[:2])
        choices = " or ".join(format_option(option, value) for value in values)
        return self.make_error(row, f"could be {first} or {second}. Say which with {choices}")


class TextParser:
    """Parses columns batch by batch, and records in `formats` what it decides for each.

    Args:
        read_batches: Yields the table's columns again, batch by batch. It is called only for
            ambiguous cells, to search for others that resolve them.
        training_formats: The formats that a model learned, by column name.
    """

    def __init__(
        self,
        options: ParseOptions,
        read_batches: Callable[[], Iterable[Mapping[str, pl.Series]]],
        training_formats: Mapping[str, ValueFormat] | None = None,
    ) -> None:
        self.options, self._read_batches = options, read_batches
        self.training_formats = training_formats or {}
        self.formats: dict[str, ValueFormat] = {}
        self.value_markers = [*MISSING_AMONG_VALUES, *(options.missing_markers or ())]
        self._missing_numbers = parse_missing_numbers(options.missing_markers)
        self._evidence: dict[str, DecimalEvidence] | None = None
        self._evidence_lock = threading.Lock()

    def convert(self, column: TextColumn, value_type: ValueType, error_suffix: str) -> pl.Series:
        """Parse a column of a known type. Times of day and durations give seconds.

        ``error_suffix`` ends the message about a cell of another type.
        """
        if value_type == "text":
            return self.parse_text(column)
        if value_type == "number" and (numbers := self.parse_plain_numbers(column)) is not None:
            return numbers.cast(pl.Float64)
        cells = self.drop_markers(column)
        if value_type == "date" and not cells.count():
            values = cells.cast(TIMESTAMP)
        elif value_type == "date":
            values = self.parse_dates(column, cells)
        elif value_type == "boolean":
            values = parse_booleans(cells)
        else:
            values = self._parse_any_numbers(column, cells)
        if values.count() < cells.count():
            row = (values.is_null() & cells.is_not_null()).arg_true()[0]
            description = self._describe_type(column.name, value_type)
            problem = f"is not {description}{error_suffix}"
            if column.separator and row in (0, len(cells) - 1):
                option = ("footer_rows", 1) if row else ("header_rows", 2)
                problem += f". If the line is not a record, pass {format_option(*option)}"
            raise column.make_error(row, problem)
        return self.drop_missing_numbers(values) if value_type == "number" else values

    def drop_markers(self, column: TextColumn) -> pl.Series:
        """Return the cells of a column of numbers, dates or booleans, with null where missing."""
        return replace_with_null(column.cells, self.value_markers)

    def parse_text(self, column: TextColumn) -> pl.Series:
        """Return the cells as text, with null where they are missing."""
        cells, known = column.cells, self._get_format(column.name, "text")
        markers = self.options.missing_markers or known.missing_markers
        if markers is None and could_hold_codes(cells.head(PROBE_ROWS)) and (cells == "NA").any():
            counts = dict(cells.drop_nulls().alias("text").value_counts().iter_rows())
            markers = tuple(infer_missing_markers(counts))
        self.formats[column.name] = ValueFormat("text", missing_markers=markers)
        return replace_with_null(cells, markers or MISSING_MARKERS)

    def parse_plain_numbers(self, column: TextColumn) -> pl.Series | None:
        """Return the column as integers or floats if a cast reads it, which is the fast path."""
        known = self._get_format(column.name, "number")
        if known.unit == "%" or self._missing_numbers:
            return None
        # Once a batch has shown a decimal point, the column holds floats.
        for dtype in (pl.Float64,) if known.decimal == "point" else (pl.Int64, pl.Float64):
            if self._cast(column.cells.head(PROBE_ROWS), dtype) is None:
                continue
            if (numbers := self._cast(column.cells, dtype)) is None:
                continue
            if dtype == pl.Float64:
                if not self._has_decimal_points(column, known):
                    return None
                numbers = numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers
                known = replace(known, decimal="point")
            if numbers.count():
                self.formats[column.name] = replace(known, unit=known.unit or "")
            return numbers
        return None

    def parse_numbers(self, column: TextColumn, cells: pl.Series) -> pl.Series:
        """Return ``cells``, which are those of ``column``, as floats; null if invalid."""
        known = infer_affixes(cells, self._get_format(column.name, "number"))
        if mark := self.options.decimal or known.decimal:
            numbers = parse_numbers(cells, mark, known)
        else:
            numbers, mark = self._parse_with_either_mark(column, cells, known)
        if known.unit == "%" and math.isnan(known.max_magnitude) and numbers.count():
            known = replace(known, max_magnitude=float(numbers.abs().max()))  # type: ignore[arg-type]
        self.formats[column.name] = replace(known, decimal=mark)
        return numbers

    def drop_missing_numbers(self, numbers: pl.Series) -> pl.Series:
        """Replace the numbers that ``na_values`` names with null."""
        if not self._missing_numbers:
            return numbers
        is_missing = numbers.cast(pl.Float64).is_in(self._missing_numbers)
        return numbers.set(is_missing.fill_null(False), None)

    def parse_durations(self, column: TextColumn, cells: pl.Series) -> pl.Series:
        """Return ``cells`` as durations; null if invalid."""
        known = self._get_format(column.name, "number")
        if known.unit is None:
            known = replace(known, unit=MINUTES_AND_SECONDS if has_minutes_first(cells) else "")
        self.formats[column.name] = known
        return parse_durations(cells, known.unit == MINUTES_AND_SECONDS)

    def parse_dates(self, column: TextColumn, cells: pl.Series) -> pl.Series:
        """Return ``cells`` as datetimes; null if invalid."""
        known = self._get_format(column.name, "date")
        if (timestamps := parse_iso(cells)) is None:
            known = self._resolve_date_format(column, cells, known)
            latest_year = known.latest_year or get_current_year()
            timestamps = parse_dates(cells, known.date_order or "day-first", latest_year)
        self.formats[column.name] = known
        return timestamps

    def _get_format(self, name: str, value_type: ValueType) -> ValueFormat:
        """Return the format inferred so far, or else the units and markers from training."""
        if (known := self.formats.get(name)) and known.value_type == value_type:
            return known
        known = self.training_formats.get(name, ValueFormat(value_type))
        # Another program may have written this table, so its cells take precedence.
        return replace(
            known, value_type=value_type, decimal=None, date_order=None, latest_year=None
        )

    def _get_training_format(self, name: str) -> ValueFormat:
        return self.training_formats.get(name, ValueFormat("text"))

    def _describe_type(self, name: str, value_type: ValueType) -> str:
        known = self._get_format(name, value_type)
        if affix := known.unit or known.currency:
            return f"a number in {quote(affix)}"
        return f"a {known.date_order} date" if known.date_order else f"a {value_type}"

    def _cast(self, cells: pl.Series, dtype: type[pl.DataType]) -> pl.Series | None:
        """Cast text, provided that each cell is a number or missing."""
        numbers = cells.cast(dtype, strict=False)
        if numbers.has_nulls():
            if numbers[0] is None and cells[0] and cells[0] not in self.value_markers:
                return None
            others = cells.filter(numbers.is_null())
            if not (others == "").all() and replace_with_null(others, self.value_markers).count():
                return None
        return numbers

    def _has_decimal_points(self, column: TextColumn, known: ValueFormat) -> bool:
        if column.stores_numbers and known.decimal != "comma":
            return True
        if mark := self.options.decimal or known.decimal:
            return mark == "point"
        if any(re.search(CERTAIN_POINT, cell or "") for cell in column.cells.head(PROBE_ROWS)):
            return True
        return column.cells.str.contains(CERTAIN_POINT).any()

    def _parse_any_numbers(self, column: TextColumn, cells: pl.Series) -> pl.Series:
        """Parse numbers, booleans and durations, all of which a model takes as numbers."""
        values = parse_booleans(cells, self._get_training_format(column.name).max_magnitude <= 1)
        values = values.cast(pl.Float64)
        if cells.str.contains(DURATION_START).any():
            values = values.fill_null(convert_to_seconds(self.parse_durations(column, cells)))
        if values.count() < cells.count():
            unparsed = cells.set(values.is_not_null(), None)
            values = values.fill_null(self.parse_numbers(column, unparsed))
        return values

    def _parse_with_either_mark(
        self, column: TextColumn, cells: pl.Series, known: ValueFormat
    ) -> tuple[pl.Series, DecimalMark | None]:
        point = parse_numbers(cells, "point", known)
        if not cells.str.contains("[.,]").any():
            return point, None
        comma = parse_numbers(cells, "comma", known)
        if point.count() != comma.count():
            return (point, "point") if point.count() > comma.count() else (comma, "comma")
        error = column.make_ambiguity_error([point, comma], "decimal", ["point", "comma"])
        if error is None or 2 * point.count() <= cells.count():
            return point, None
        evidence = self._search_evidence()
        training_mark = self._get_training_format(column.name).decimal
        if column.name in evidence:
            mark: DecimalMark | None = evidence[column.name].mark
        else:
            mark = select_decimal_mark(cells, column.separator, evidence.values(), training_mark)
        if mark is None:
            raise error
        return point if mark == "point" else comma, mark

    def _search_evidence(self) -> dict[str, DecimalEvidence]:
        """Return the decimal mark that each column shows in the first batch that shows one."""
        with self._evidence_lock:
            if self._evidence is None:
                self._evidence = {}
                for batch in self._read_batches():
                    for key, cells in batch.items():
                        if key not in self._evidence and (item := find_evidence(cells)):
                            self._evidence[key] = item
                    if not all(item.could_be_lists for item in self._evidence.values()):
                        break
            return self._evidence

    def _resolve_date_format(
        self, column: TextColumn, cells: pl.Series, known: ValueFormat
    ) -> ValueFormat:
        """Resolve the field order and the century, if these cells depend on them."""
        dates, training = extract_dates(cells), self._get_training_format(column.name)
        order = self.options.dates or known.date_order
        needs_order = order is None and bool(find_date_orders(dates, None))
        needs_century = known.latest_year is None and has_short_year(dates).any()
        latest_year = self.options.latest_year or known.latest_year or training.latest_year
        if needs_order or (needs_century and latest_year is None):
            batches = (batch[column.name].cast(pl.String) for batch in self._read_batches())
            dates = pl.concat(map(extract_dates, batches)).unique(maintain_order=True)

        if needs_order:
            orders = find_date_orders(dates, training.date_order)
            year = latest_year or get_current_year()
            candidates = [parse_dates(cells, candidate, year) for candidate in orders[:2]]
            if len(orders) > 1:
                if error := column.make_ambiguity_error(candidates, "dates", orders):
                    raise error
                orders = []
            order = next(iter(orders), None)
        if needs_century and latest_year is None:
            years = find_latest_years(dates, order or "day-first")
            candidates = [parse_dates(cells, order or "day-first", year) for year in years]
            if len(years) > 1:
                if error := column.make_ambiguity_error(candidates, "latest_year", years):
                    raise error
                return replace(known, date_order=order)
            latest_year = years[0]
        latest_year = latest_year if needs_century else known.latest_year
        return replace(known, date_order=order, latest_year=latest_year)


def parse_booleans(cells: pl.Series, accepts_synonyms: bool = True) -> pl.Series:
    """Return each cell as a boolean; null if invalid. Synonyms include yes, no, Y and N."""
    words = BOOLEAN_WORDS if accepts_synonyms else {"true": True, "false": False}
    distinct = cells.unique().drop_nulls()
    lowercase = distinct.str.to_lowercase()
    values = lowercase.replace_strict(words, default=None, return_dtype=pl.Boolean)
    if not values.count():
        return pl.Series(cells.name, dtype=pl.Boolean).clear(len(cells))
    if values.has_nulls():
        cells = replace_with_null(cells, distinct.filter(values.is_null()).to_list())
    true_words = distinct.filter(values)
    return cells == true_words[0] if len(true_words) == 1 else cells.is_in(true_words.implode())


def replace_with_null(cells: pl.Series, markers: Sequence[str]) -> pl.Series:
    """Replace the cells that are in ``markers`` with null."""
    if len(cells) <= MAX_LISTED_ROWS:
        markers = list(set(markers).intersection(cells.to_list()))
    elif len(cells) >= MIN_SCREENED_ROWS:
        # Lengths are far cheaper than hashes, and rule out every marker for dates or sentences.
        lengths = cells.str.len_bytes()
        shortest, longest = (cast(int, bound or 0) for bound in (lengths.min(), lengths.max()))
        markers = [marker for marker in markers if shortest <= len(marker.encode()) <= longest]
    if not markers:
        return cells
    is_missing = cells == markers[0] if len(markers) == 1 else cells.is_in(list(markers))
    return cells.set(is_missing.fill_null(False), None) if is_missing.any() else cells
