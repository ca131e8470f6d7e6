"""Parse dates and timestamps: 2024-01-31T09:05, 31.01.2024, Jan 31, 2024, 2024-01, 2024Q1."""

import re

import polars as pl

from ranvier.tables.durations import SECONDS_PER_DAY
from ranvier.tables.value_formats import DateOrder

TIMESTAMP_FIELDS = (
    r"^(?<date>\w{1,9}[-/., ]+\w{1,9}[-/., ]+\d{1,4})"
    r"(?:(?:T|,? +)(?<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?)"
    r" ?(?:Z|UTC|GMT|(?<hours>[-+]\d\d):?(?<minutes>\d\d)?)?)?$"
)
YEAR = r"(?:1[89]|20)\d\d"
PERIOD_STARTS = {
    rf"^({YEAR})[-/M](\d\d)$": "${1}-${2}-01",
    rf"^(\d\d?|[A-Za-z]{{3,9}})[-/ ]({YEAR})$": "${2}-${1}-01",
    r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$": "${1}",
    **{
        rf"^(?:({YEAR})[- ]?Q{quarter}|Q{quarter}[- ]({YEAR}))$": f"${{1}}${{2}}-{month}-01"
        for quarter, month in enumerate((1, 4, 7, 10), start=1)
    },
}
"""Patterns of months, weeks and quarters, and the replacements that give their first day."""
PERIOD = "|".join(PERIOD_STARTS)
TIMESTAMP = pl.Datetime("us")
ISO_DAY, ISO_TIME = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2}:[0-9]{2}:[0-9]{2}"
ISO_FORMATS = {
    ISO_DAY: "%Y-%m-%d",
    **{
        f"{ISO_DAY}{gap}{ISO_TIME}{fraction}{zone}": f"%Y-%m-%d{gap}%H:%M:%S{digits}{zone}"
        for gap, zone in ((" ", ""), ("T", ""), ("T", "Z"))
        for fraction, digits in (("", ""), (r"\.[0-9]+", "%.f"))
    },
}
TIME_FORMATS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p"]
# 1.2.10 is a version, where 01.02.10 is a date.
VERSION = r"^(?:\d\.\d+\.\d\d?|\d+\.\d\.\d\d?)$"


def is_date_like(cells: pl.Series) -> pl.Series:
    """Whether each cell has the shape of a date, valid or not."""
    return cells.str.contains(TIMESTAMP_FIELDS) | cells.str.contains(PERIOD)


def extract_dates(cells: pl.Series) -> pl.Series:
    """Return the distinct dates of the cells as text, without their times, in order of rows."""
    dates = _split_timestamps(cells.drop_nulls().unique(maintain_order=True))["date"]
    return dates.drop_nulls().unique(maintain_order=True)


def has_short_year(dates: pl.Series) -> pl.Series:
    """Whether each result of `extract_dates` lacks a four-digit year."""
    return ~dates.str.contains(r"\d{4}")


def parse_dates(cells: pl.Series, order: DateOrder, latest_year: int) -> pl.Series:
    """Return each cell as a datetime, or null if it is invalid. Times with an offset become UTC.

    Args:
        order: The order of the fields in 01/02/2024 or 01/02/03. With points, the day comes
            before the month.
        latest_year: The last of the hundred years that a two-digit year can stand for.

    >>> str(parse_dates(pl.Series(["01/02/40 9:05 PM"]), "day-first", 2030)[0])
    '1940-02-01 21:05:00'
    """
    distinct = cells.drop_nulls().unique()
    if distinct.is_empty():
        return pl.Series(cells.name, dtype=TIMESTAMP).clear(len(cells))
    date = _parse_date(pl.col("date"), order, latest_year)
    timestamp = date.dt.combine(_parse_time(pl.col("time"))) - _parse_offset()
    timestamps = _split_timestamps(distinct).select(timestamp).to_series()
    return cells.replace_strict(distinct, timestamps, return_dtype=TIMESTAMP)


def parse_iso(cells: pl.Series) -> pl.Series | None:
    """Parse a column that has one of `ISO_FORMATS`, or return None. This is the fast path."""
    first = str(cells.drop_nulls().first())
    for pattern, date_format in ISO_FORMATS.items():
        # Polars would also take the 31 of 31-01-24 for a year.
        if re.fullmatch(pattern, first) and (cells.str.len_bytes() == len(first)).all():
            timestamps = cells.str.to_datetime(
                date_format, time_unit="us", strict=False, cache=False
            )
            return timestamps if timestamps.count() == cells.count() else None
    return None


def narrow_to_days(timestamps: pl.Series) -> pl.Series:
    """Cast to Date if every timestamp is midnight."""
    has_times = (timestamps.to_physical() % (SECONDS_PER_DAY * 10**6)).max()
    return timestamps if has_times else timestamps.cast(pl.Date)


def _split_timestamps(cells: pl.Series) -> pl.DataFrame:
    if cells.str.contains(PERIOD).any():
        for pattern, first_day in PERIOD_STARTS.items():
            cells = cells.str.replace(pattern, first_day)
    return cells.str.extract_groups(TIMESTAMP_FIELDS).struct.unnest()


def _parse_date(text: pl.Expr, order: DateOrder, latest_year: int) -> pl.Expr:
    dashed = text.str.replace(r"(\d)(?:st|nd|rd|th)", "${1}").str.replace_all("[-/., ]+", "-")
    year_pattern = r"^(\d\d)-" if order == "year-first" else r"-(\d\d)$"
    digits = dashed.str.extract(year_pattern).cast(pl.Int32, strict=False)
    year = (latest_year - (latest_year - digits) % 100).cast(pl.String)
    completed = year + dashed.str.slice(2) if order == "year-first" else dashed.str.head(-2) + year
    dashed = (
        pl.when(text.str.contains(r"\d{4}"))
        .then(dashed)
        .when(~text.str.contains(VERSION))
        .then(completed)
    )

    def parse(date_format: str) -> pl.Expr:
        return dashed.str.to_date(date_format, strict=False)

    numeric = {"day-first": ["%d-%m"], "month-first": ["%m-%d"], "year-first": []}[order]
    year_last = pl.coalesce(
        pl.when(text.str.contains(".", literal=True)).then(parse("%d-%m-%Y")),
        *(parse(f"{start}-%Y") for start in (*numeric, "%d-%B", "%B-%d")),
    )
    return (
        pl.when(dashed.str.contains(r"^\d{4}-"))
        .then(pl.coalesce(parse("%Y-%m-%d"), parse("%Y-%B-%d")))
        .when(dashed.str.contains(r"-\d{4}$"))
        .then(year_last)
    )


def _parse_time(text: pl.Expr) -> pl.Expr:
    compact = text.fill_null("00:00").str.replace(" ", "")
    return pl.coalesce(
        compact.str.to_time(date_format, strict=False) for date_format in TIME_FORMATS
    )


def _parse_offset() -> pl.Expr:
    hours, minutes = pl.col("hours"), pl.col("minutes")
    signed_minutes = hours.str.head(1) + minutes
    return pl.duration(
        hours=hours.cast(pl.Int64, strict=False).fill_null(0),
        minutes=signed_minutes.cast(pl.Int64, strict=False).fill_null(0),
    )
