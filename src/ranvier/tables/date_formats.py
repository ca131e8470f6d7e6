"""Infer the field order and the century of a column of dates."""

import datetime
from typing import get_args

import numpy as np
import polars as pl

from ranvier.tables.dates import has_short_year, parse_dates
from ranvier.tables.value_formats import DateOrder

CENTURY = 100
NEAR_FUTURE_YEARS, FAR_FUTURE_YEARS = 15, 50
"""Dates up to the first are treated as future dates, and those beyond the second never are."""
MAX_YEARS_TO_FIRST_DATE = 5
"""A column of future dates, such as due dates, starts within this many years."""
MIN_REGULAR_DATES, MAX_STEP_RATIO = 4, 1.2
"""Months differ in length by less than this ratio."""
MIN_SPAN_RATIO = 3
MIN_CONTRADICTING_FRACTION = 0.25
"""About 60% of all dates are invalid in the wrong order. Far fewer are typing errors."""


def get_current_year() -> int:
    return datetime.date.today().year


def find_date_orders(dates: pl.Series, training_order: DateOrder | None) -> list[DateOrder]:
    """Return the plausible field orders; none if the order has no effect.

    Args:
        dates: The distinct dates of the whole column, as text, in order of rows.
        training_order: The order of this column in a model's training table.
    """
    parsed = {order: parse_dates(dates, order, get_current_year()) for order in get_args(DateOrder)}
    max_count = max(timestamps.count() for timestamps in parsed.values())
    if (
        training_order
        and parsed[training_order].count() > (1 - MIN_CONTRADICTING_FRACTION) * max_count
    ):
        return [training_order]
    if all(timestamps.equals(parsed["day-first"]) for timestamps in parsed.values()):
        return []

    candidates: dict[DateOrder, pl.Series] = {}
    for order, timestamps in parsed.items():
        if timestamps.count() == max_count and not any(map(timestamps.equals, candidates.values())):
            candidates[order] = timestamps
    days = {order: _convert_to_days(timestamps) for order, timestamps in candidates.items()}
    if len(regular := [order for order in days if _is_regular(days[order])]) == 1:
        return regular
    if "year-first" in days and len(days) > 1:
        # This order is rare, so it stays a candidate only if the others give a much longer span.
        year_first = days.pop("year-first")
        if MIN_SPAN_RATIO * np.ptp(year_first) < min(map(np.ptp, days.values())):
            is_only_sorted = _is_sorted(year_first) and not any(map(_is_sorted, days.values()))
            return ["year-first"] if is_only_sorted else [*days, "year-first"]
    return list(days)


def find_latest_years(dates: pl.Series, order: DateOrder) -> list[int]:
    """Return each plausible `ValueFormat.latest_year` for the two-digit years among ``dates``."""
    current_year = get_current_year()
    short_dates = dates.filter(has_short_year(dates))
    years = np.unique(parse_dates(short_dates, order, current_year).drop_nulls().dt.year())
    if not len(years):
        return [current_year]
    # The column is most compact if it starts after its longest run of unused years.
    gaps = np.diff(years, append=years[0] + CENTURY)
    end = len(gaps) - 1 - int(gaps[::-1].argmax())
    last_year = int(years[end]) + CENTURY
    first_year = last_year - CENTURY + int(gaps[end])
    if last_year > current_year + FAR_FUTURE_YEARS:
        return [current_year]
    is_near = last_year <= current_year + NEAR_FUTURE_YEARS
    starts_soon = first_year <= current_year + MAX_YEARS_TO_FIRST_DATE
    if is_near == starts_soon:
        return [last_year if is_near else current_year]
    return [last_year, last_year - CENTURY]


def compute_latest_year(first_year: int, last_year: int) -> int:
    """Return the `ValueFormat.latest_year` for new rows, given the years that training spans.

    New rows tend to be later, so two thirds of the remaining years go after ``last_year``.
    """
    return last_year + max(CENTURY - 1 - (last_year - first_year), 0) * 2 // 3


def _convert_to_days(timestamps: pl.Series) -> np.typing.NDArray[np.int32]:
    return timestamps.drop_nulls().cast(pl.Date).to_physical().to_numpy()


def _is_regular(days: np.typing.NDArray[np.int32]) -> bool:
    steps = np.diff(np.unique(days))
    return len(steps) + 1 >= MIN_REGULAR_DATES and bool(steps.max() <= MAX_STEP_RATIO * steps.min())


def _is_sorted(days: np.typing.NDArray[np.int32]) -> bool:
    steps = np.diff(days)
    return len(days) >= MIN_REGULAR_DATES and bool((steps >= 0).all() or (steps <= 0).all())
