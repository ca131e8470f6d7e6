"""Parse one cell as a number, a timestamp or a category.

Small batches use these functions cell by cell. They read stored values, plain numbers and ISO
8601 text, and raise for other text, which `TextParser` then reads with the rest of its column.
"""

import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np

from ranvier.tables.column_names import quote
from ranvier.tables.missing_values import MISSING_AMONG_VALUES
from ranvier.typing import Array

MISSING_VALUES = frozenset(MISSING_AMONG_VALUES)
BOOLEAN_VALUES = {"true": 1, "false": 0}
TYPOGRAPHIC_MARKS = str.maketrans("‘’“”–—", "''\"\"--")
EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
PADDED_NUMBER = re.compile(r"(?:\+|(-))?0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?")
MAX_NUMBER_LENGTH = 40
SIGNED_EXPONENT = re.compile(r"[-+]?\d(?:\.\d+)?e[-+]\d\d?")
INTERVAL = re.compile(r"([(\[])([^,]+), ?([^,]+)([)\]])")
MAX_FLOAT32_DIGITS = 9


class CellError(ValueError):
    """A cell that cannot be used. ``row`` counts from 0."""

    def __init__(self, column: str, row: int, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column, self.row, self.problem = column, row, problem

    def __str__(self) -> str:
        return f"Column {quote(self.column)}, row {self.row}: {self.problem}."


def to_python_scalar(cell: Any) -> Any:
    """Return the cell as a built-in Python value, with None for each library's missing value."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell.astype(f"{cell.dtype.kind}8[us]").item()
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    match type(cell).__name__:
        case "NAType" | "NaTType":
            return None
        case "Period":
            return cell.start_time
    return None if isinstance(cell, Number) and cell != cell else cell


def parse_number(cell: Any) -> float:
    """Return a finite number, or NaN if missing. Durations and times of day are in seconds.

    >>> [parse_number(cell) for cell in (2, True, " 1.5 ", "N/A", timedelta(minutes=1))]
    [2.0, 1.0, 1.5, nan, 60.0]
    """
    is_builtin = type(cell) is float or type(cell) is int
    try:
        number = float(cell) if is_builtin else _as_number(to_python_scalar(cell))
    except OverflowError:
        number = math.inf
    if math.isinf(number):
        raise ValueError("the number is infinite, and must be finite or missing")
    return number


def parse_timestamp(cell: Any) -> float:
    """Return seconds since 1970, or NaN if missing. A time without a zone is treated as UTC.

    >>> parse_timestamp(date(1970, 1, 2)), parse_timestamp("1970-01-01 02:00+01:00")
    (86400.0, 3600.0)
    """
    cell = to_python_scalar(cell)
    if cell is None or (isinstance(cell, str) and cell.strip() in MISSING_VALUES):
        return math.nan
    if isinstance(cell, str) and ISO_DATE.match(cell.strip()):
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell.strip())
    if not isinstance(cell, date):
        raise ValueError(f"{quote(cell)} is not a date, or text such as '2024-01-31'")
    if not isinstance(cell, datetime):
        cell = datetime.combine(cell, time())
    return _to_seconds(cell - (EPOCH if cell.tzinfo is None else EPOCH.replace(tzinfo=UTC)))


def to_category_text(cell: Any) -> str | None:
    """Return the cell as category text, or None if it is missing or blank.

    >>> [to_category_text(cell) for cell in ("Oslo", 3.0, True, " ", math.nan)]
    ['Oslo', '3', 'True', None, None]
    """
    if type(cell) is not str:
        cell = to_python_scalar(cell)
        if cell is None:
            return None
        if isinstance(cell, datetime) and cell.tzinfo is not None:
            cell = cell.astimezone(UTC).replace(tzinfo=None)
        if isinstance(cell, datetime) and cell.time() == time():
            cell = cell.date()
        cell = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return cell if cell.strip() else None


def normalize_text(text: str) -> str:
    """Normalize letter case, whitespace, Unicode forms and a trailing period.

    >>> normalize_text("New  York "), normalize_text("NEW YORK.")
    ('new york', 'new york')
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(TYPOGRAPHIC_MARKS)
    key = " ".join(text.casefold().split())
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def normalize_category(text: str) -> str:
    """As `normalize_text`, and also normalize the formats of numbers, booleans and intervals.

    >>> ones = {normalize_category(text) for text in ("1", "1.0", "001", "TRUE")}
    >>> ones, normalize_category("-0.50")
    ({'1'}, '-0.5')
    >>> tuple(map(normalize_category, ("(0.0, 30.0]", "1e-05", "1.100000023841858")))
    ('(0, 30]', '0.00001', '1.1')
    """
    key = normalize_text(text)
    if key.isalnum() and not key.isdigit():  # No number or interval; this saves three patterns.
        return str(BOOLEAN_VALUES.get(key, key))
    if interval := INTERVAL.fullmatch(key):
        opening, left, right, closing = interval.groups()
        return f"{opening}{normalize_category(left)}, {normalize_category(right)}{closing}"
    if SIGNED_EXPONENT.fullmatch(key):
        key = format(Decimal(key), "f")
    if len(key) <= MAX_NUMBER_LENGTH and (number := PADDED_NUMBER.fullmatch(key)):
        key = "".join(number.groups(""))
        # A float32 that was widened prints digits that it never had.
        has_excess_digits = "." in key and len(key) > MAX_FLOAT32_DIGITS + 2
        if has_excess_digits and float(np.float32(key)) == float(key):
            return np.format_float_positional(np.float32(key), trim="-")
        return key
    return str(BOOLEAN_VALUES.get(key, key))


def _as_number(cell: Any) -> float:
    if isinstance(cell, str):
        cell = (
            None
            if cell.strip() in MISSING_VALUES
            else BOOLEAN_VALUES.get(cell.strip().lower(), cell)
        )
    if cell is None:
        return math.nan
    if isinstance(cell, time):
        cell = datetime.combine(EPOCH, cell, None) - EPOCH
    if isinstance(cell, timedelta):
        return _to_seconds(cell)
    # Python would read the code "1_2" as twelve.
    if not (isinstance(cell, str) and "_" in cell):
        with suppress(TypeError, ValueError):
            return float(cell)
    raise ValueError(f"{quote(cell)} is not a number")


def _to_seconds(duration: timedelta) -> float:
    """Round exactly as the vectorized conversion of a microsecond column does."""
    return duration // MICROSECOND / 1e6


def validate_cells(is_invalid: Array, column: str, problem: str) -> None:
    """Raise a `CellError` for the first row at which the mask ``is_invalid`` is true."""
    if count := np.count_nonzero(is_invalid):
        suffix = f" (and {count - 1:,} more like it)" if count > 1 else ""
        raise CellError(column, int(is_invalid.argmax()), problem + suffix)


@contextmanager
def remap_error_rows(row_indices: Any) -> Iterator[None]:
    """Replace the row of a `CellError` with ``row_indices[row]``, its index in the full table."""
    try:
        yield
    except CellError as error:
        raise CellError(error.column, int(row_indices[error.row]), error.problem) from None
