"""Encode a numeric or datetime column as model inputs.

`read` parses a cell as one float, and `expand` maps that float, or an array, to the inputs.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ranvier.tables.date_formats import compute_latest_year
from ranvier.tables.durations import SECONDS_PER_DAY
from ranvier.tables.scalars import parse_number, parse_timestamp
from ranvier.tables.series import Column, Floats, StorageType
from ranvier.tables.value_formats import ValueFormat, ValueType

SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
MIN_MONTH_DAYS = 28
MIN_TAIL_FACTOR = 3.0
TAIL_QUANTILE = 0.1
_QUANTILE_LEVELS = np.array([0, TAIL_QUANTILE, 0.5, 1 - TAIL_QUANTILE, 1])


@dataclass(frozen=True)
class NumericEncoder:
    """One input: the number itself."""

    minimum: float
    maximum: float
    familiar_range: tuple[float, float] | None = field(default=None, kw_only=True, compare=False)
    """Values outside it trigger a warning. None derives it from `minimum` and `maximum`."""
    value_format: ValueFormat | None = field(default=None, kw_only=True, compare=False)
    """The format of the training column, if it was text."""
    missing_numbers: tuple[float, ...] = field(default=(), kw_only=True)
    """The numbers that ``na_values`` names."""

    value_type: ClassVar[ValueType] = "number"
    storage_type: ClassVar[StorageType] = StorageType.NUMERIC
    parse_cell = staticmethod(parse_number)

    @classmethod
    def fit(cls, column: Column, missing_numbers: tuple[float, ...] = ()) -> Self:
        distinct = sort_distinct(column.apply(cls.parse_cell, cls.storage_type))
        for marker in missing_numbers:
            distinct = distinct[distinct != marker]
        encoder = cls.from_distinct(distinct if len(distinct) else np.zeros(1))
        return replace(encoder, missing_numbers=missing_numbers) if missing_numbers else encoder

    @classmethod
    def from_distinct(cls, distinct: Floats) -> Self:
        minimum, maximum = float(distinct[0]), float(distinct[-1])
        return cls(minimum, maximum, familiar_range=compute_familiar_range(distinct))

    @property
    def sizes(self) -> tuple[int, ...]:
        """For each input, its category count, or 0 if it is numeric."""
        return (0,)

    @property
    def familiar_ranges(self) -> list[tuple[float, float]]:
        """For each input, the bounds outside which a value triggers a warning."""
        extremes = np.array([self.minimum, self.maximum])
        bounds = self.familiar_range or compute_familiar_range(extremes)
        return [bounds, *[(-math.inf, math.inf)] * (len(self.sizes) - 1)]

    @property
    def needs_parser(self) -> bool:
        """Whether training had a unit or decimal commas, so that `read` accepts no text."""
        known = self.value_format
        return known is not None and bool(known.unit or known.decimal == "comma")

    def get_training_format(self, default_unit: str | None) -> ValueFormat:
        """Return the format for new rows. ``default_unit`` applies if training saw no text."""
        value_format = self.value_format or ValueFormat(self.value_type, unit=default_unit)
        max_magnitude = max(abs(self.minimum), abs(self.maximum))
        return replace(value_format, value_type=self.value_type, max_magnitude=max_magnitude)

    def read(self, cell: Any) -> float:
        """Raises ValueError for text that only `TextParser` can read."""
        if isinstance(cell, str) and self.needs_parser:
            raise ValueError("the cell has to be parsed with its column")
        return self.parse_cell(cell)

    def expand(self, number: Any) -> list[Any]:
        for marker in self.missing_numbers:
            number = np.where(number == marker, np.nan, number)
        return [number]

    def count_out_of_range(self, column: Column) -> int:
        """Count the cells outside the training range."""
        numbers = self.expand(column.apply(self.parse_cell, self.storage_type))[0]
        return int(np.count_nonzero((numbers < self.minimum) | (numbers > self.maximum)))


class CalendarFeature(NamedTuple):
    """A periodic feature of a timestamp. `formula` uses only arithmetic, so ONNX can trace it."""

    formula: Callable[[Any], Any]
    """Maps seconds since 1970 to the feature."""
    period_days: int
    size: int = 0


def _compute_hour(seconds: Any) -> Any:
    return seconds % SECONDS_PER_DAY / 3600


def _compute_weekday(seconds: Any) -> Any:
    """Monday is 0, and 1970 began on a Thursday."""
    return (seconds // SECONDS_PER_DAY + 3) % 7


def _compute_day_of_year(seconds: Any) -> Any:
    """Days since 1 March. The leap day then comes last, and shifts no other day."""
    # The calendar repeats after 400 years, and one such era began 719,468 days before 1970.
    day = (seconds // SECONDS_PER_DAY + 719_468) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    return day - (365 * year + year // 4 - year // 100)


def _compute_day_of_month(seconds: Any) -> Any:
    day = _compute_day_of_year(seconds)
    # From March on, the lengths of the months repeat after five months, or 153 days.
    month = (5 * day + 2) // 153
    return day - (153 * month + 2) // 5 + 1


CALENDAR_FEATURES = {
    "hour": CalendarFeature(_compute_hour, 1),
    "weekday": CalendarFeature(_compute_weekday, 7, size=7),
    "day of month": CalendarFeature(_compute_day_of_month, 31),
    "day of year": CalendarFeature(_compute_day_of_year, 366),
}


@dataclass(frozen=True)
class DatetimeEncoder(NumericEncoder):
    """One input for the seconds since 1970, and one for each of `calendar_features`."""

    calendar_features: tuple[str, ...]

    value_type = "date"
    storage_type = StorageType.DATETIME
    parse_cell = staticmethod(parse_timestamp)

    @classmethod
    def from_distinct(cls, distinct: Floats) -> Self:
        """Select the calendar features that vary and whose period fits in the date range."""
        seconds, minimum, maximum = distinct, float(distinct[0]), float(distinct[-1])
        # In monthly or yearly data, the weekday and the day of the month carry no information.
        is_monthly = (np.diff(seconds) >= (MIN_MONTH_DAYS - 1) * SECONDS_PER_DAY).all()
        names = tuple(
            name
            for name, feature in CALENDAR_FEATURES.items()
            if maximum - minimum >= feature.period_days * SECONDS_PER_DAY
            and (feature.period_days > 31 or not is_monthly)
            and np.ptp(feature.formula(seconds)) > 0
        )
        return cls(minimum, maximum, names, familiar_range=compute_familiar_range(distinct))

    def get_training_format(self, default_unit: str | None) -> ValueFormat:
        years = (1970 + int(bound // SECONDS_PER_YEAR) for bound in (self.minimum, self.maximum))
        return replace(super().get_training_format(None), latest_year=compute_latest_year(*years))

    @property
    def sizes(self) -> tuple[int, ...]:
        return (0, *(CALENDAR_FEATURES[name].size for name in self.calendar_features))

    def expand(self, number: Any) -> list[Any]:
        formulas = (CALENDAR_FEATURES[name].formula for name in self.calendar_features)
        return [number, *(formula(number) for formula in formulas)]


def sort_distinct(values: Floats) -> Floats:
    """Like `np.unique` without NaN, and with less overhead on a short column."""
    ordered = np.sort(values)
    is_kept = ordered == ordered
    is_kept[1:] &= ordered[1:] != ordered[:-1]
    distinct: Floats = ordered[is_kept]
    return distinct


def compute_familiar_range(distinct: Floats) -> tuple[float, float]:
    """Return bounds that new values like the sorted ``distinct`` ones very rarely exceed.

    Each extreme's distance from the median is multiplied by the ratio of that distance to the
    outer decile's, so a heavy tail gets a wide margin.

    >>> compute_familiar_range(np.linspace(0, 10, 101))
    (-10.0, 20.0)
    """
    # Dividing by 4 keeps the differences of finite numbers from overflowing.
    indices = _QUANTILE_LEVELS * (len(distinct) - 1)
    quantiles = np.interp(indices, np.arange(len(distinct)), distinct / 4)
    minimum, low, median, high, maximum = quantiles.tolist()
    limit = sys.float_info.max

    def extend(extreme: float, decile: float) -> float:
        ratio = (extreme - median) / (decile - median) if decile != median else 0
        bound = 4 * (median + (extreme - median) * max(MIN_TAIL_FACTOR, ratio))
        return min(max(bound, -limit), limit)

    return extend(minimum, low), extend(maximum, high)
