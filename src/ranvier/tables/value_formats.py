"""The format of a text column's values, and the options for parsing values and files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ranvier.option_names import format_option
from ranvier.validation import validate_integer

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first", "year-first"]
ValueType = Literal["number", "date", "boolean", "text"]

MINUTES_AND_SECONDS = "min:s"
"""The `ValueFormat.unit` of durations in which 12:30 has minutes first, not hours."""


@dataclass(frozen=True)
class ValueFormat:
    """The inferred format of a column. A field is None while no cell determines it."""

    value_type: ValueType
    decimal: DecimalMark | None = None
    currency: str | None = None
    """The currency sign or code; "" if the cells may have none."""
    unit: str | None = None
    """The unit, or "%"; "" if the cells may have none."""
    has_magnitudes: bool = False
    """Whether the suffixes m and B stand for millions and billions."""
    max_magnitude: float = math.nan
    """The largest absolute value. It decides whether 12 and 12% can share a column."""
    date_order: DateOrder | None = None
    latest_year: int | None = None
    """A two-digit year is the latest year up to this one that ends in those digits."""
    missing_markers: tuple[str, ...] | None = None
    """The cells of a text column that are missing values."""


@dataclass(frozen=True, kw_only=True)
class ParseOptions:
    """The arguments of `read_table` and of the tabular estimators that control cell parsing."""

    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    latest_year: int | None = None
    na_values: Sequence[str | float] | str | None = None

    def __post_init__(self) -> None:
        validate_choice("decimal", self.decimal, get_args(DecimalMark))
        validate_choice("dates", self.dates, get_args(DateOrder))
        year = self.latest_year
        if year is not None and validate_integer(year, "latest_year", 1099) > 9999:
            raise ValueError(f"latest_year must be at most 9999, not {self.latest_year}")
        if not isinstance(self.na_values, list | tuple | set | frozenset | str | None):
            raise TypeError(f"na_values must be a list of strings, not {self.na_values!r}")

    @property
    def missing_markers(self) -> tuple[str, ...] | None:
        """``na_values`` as stripped text, with the empty cell."""
        if self.na_values is None:
            return None
        markers = [self.na_values] if isinstance(self.na_values, str) else self.na_values
        return tuple(sorted({"", *(str(marker).strip() for marker in markers)}))


@dataclass(frozen=True, kw_only=True)
class FileOptions(ParseOptions):
    """Adds the arguments of `read_table` that select the rows. None infers one from the file."""

    header: bool | None = None
    header_rows: int | None = None
    footer_rows: int | None = None
    keep_all_rows: bool = False
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, minimum in (("header_rows", 1), ("footer_rows", 0)):
            if getattr(self, name) is not None:
                validate_integer(getattr(self, name), name, minimum)
        if self.header is False and self.header_rows:
            raise ValueError(
                f"{format_option('header_rows', self.header_rows)} contradicts "
                f"{format_option('header', False)}. Remove one of them."
            )


def validate_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
