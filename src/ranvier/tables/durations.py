"""Parse times of day and durations: 9:05 PM, 36:10:00, 1 days 02:00:00, PT1H30M."""

import polars as pl

DURATION = pl.Duration("us")
CLOCK = (
    r"^(?:(?<days>-?\d{1,6}) days?,? ?\+?)?"
    r"(?:(?<sign>-)?(?<first>\d{1,5}):(?<second>[0-5]\d)(?::(?<third>[0-5]\d))?"
    r"(?<fraction>\.\d{1,9})?(?: ?(?<meridiem>[AaPp])\.?[Mm]\.?)?)?$"
)
ISO_DURATION = (
    r"^(?<sign>-)?P(?:(?<days>\d{1,6})D)?"
    r"(?:T(?:(?<hours>\d{1,7})H)?(?:(?<minutes>\d{1,9})M)?(?:(?<seconds>\d{1,11}(?:\.\d+)?)S)?)?$"
)
DURATION_START = r"^-?(?:(?:\d+ days?,? \+?)?\d{1,5}:\d\d|P(?:\d+D|T\d))"
"""Matches the cells that make a column one of durations. "3 days" alone is a number with a unit."""
SECONDS_PER_DAY = 86_400


def has_minutes_first(cells: pl.Series) -> bool:
    """Whether 59:30 is minutes and seconds, as it is beside 1:02:10 or with a fraction."""
    if cells.str.contains(r"^\d+:\d\d\.\d").any():
        return True
    has_long_pairs = cells.str.contains(r"^(?:2[5-9]|[3-5]\d):\d\d$").any()
    return has_long_pairs and cells.str.contains(r"^\d+:\d\d:\d\d").any()


def parse_durations(cells: pl.Series, minutes_first: bool = False) -> pl.Series:
    """Return each cell as a duration, or null if it is invalid. A time counts from midnight.

    >>> cells = pl.Series(["1:05 PM", "1 days 00:00:01", "PT2M"])
    >>> parse_durations(cells).dt.total_seconds().to_list()
    [47100, 86401, 120]
    """
    distinct = cells.drop_nulls().unique()
    if distinct.is_empty():
        return pl.Series(cells.name, dtype=DURATION).clear(len(cells))
    clock, iso = (
        distinct.str.extract_groups(pattern).struct.unnest() for pattern in (CLOCK, ISO_DURATION)
    )
    seconds = clock.select(_sum_clock(minutes_first)).to_series()
    seconds = seconds.fill_null(iso.select(_sum_iso()).to_series())
    durations = (seconds * 1e6).round().cast(pl.Int64).cast(DURATION)
    return cells.replace_strict(distinct, durations, return_dtype=DURATION)


def narrow_to_times(durations: pl.Series) -> pl.Series:
    """Cast to Time if every duration is within one day."""
    microseconds = durations.to_physical()
    if microseconds.is_between(0, SECONDS_PER_DAY * 10**6, closed="left").all():
        return (microseconds * 1000).cast(pl.Time)
    return durations


def convert_to_seconds(column: pl.Series) -> pl.Series:
    """Return times of day or durations as seconds, truncated to microseconds."""
    return pl.Series(
        column.name, column.cast(DURATION).to_physical().to_numpy() / 1e6, nan_to_null=True
    )


def _get_number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)


def _get_sign() -> pl.Expr:
    return pl.when(pl.col("sign").is_null()).then(1).otherwise(-1)


def _sum_clock(minutes_first: bool) -> pl.Expr:
    first, meridiem = _get_number("first"), pl.col("meridiem").str.to_lowercase()
    first = (
        pl.when(meridiem.is_null())
        .then(first)
        .when(first <= 12)
        .then(first % 12 + 12 * (meridiem == "p"))
    )
    scale = pl.when(pl.col("third").is_null() & minutes_first).then(1).otherwise(60)
    time = (
        (first * 60 + _get_number("second")) * scale
        + _get_number("third")
        + _get_number("fraction")
    )
    total = _get_number("days") * SECONDS_PER_DAY + _get_sign() * time
    return pl.when(pl.col("days").is_not_null() | pl.col("first").is_not_null()).then(total)


def _sum_iso() -> pl.Expr:
    scales = {"days": SECONDS_PER_DAY, "hours": 3600, "minutes": 60, "seconds": 1}
    total = pl.sum_horizontal(_get_number(name) * scale for name, scale in scales.items())
    return pl.when(pl.any_horizontal(pl.col(*scales).is_not_null())).then(_get_sign() * total)
