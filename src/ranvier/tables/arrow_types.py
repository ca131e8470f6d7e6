"""Convert Arrow extension types and fixed UTC offsets to dtypes that Polars can compute with."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

UUID_BYTES = 16
UUID_GROUPS = r"^(.{8})(.{4})(.{4})(.{4})"
TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"

# A pandas frequency is a multiple, a unit and an anchor, as in "2Q-JUN".
FREQUENCY = re.compile(r"\d*([A-Za-z]+)(?:-([A-Z]{3}))?")
MONTH_ANCHORS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAY_ANCHORS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
MONTHS_PER_UNIT = {"Y": 12, "YE": 12, "A": 12, "Q": 3, "QE": 3, "M": 1, "ME": 1}
# The capital letters are the aliases of pandas before 2.2.
MICROSECONDS_PER_UNIT = {
    **dict.fromkeys(("h", "H"), 3_600_000_000),
    **dict.fromkeys(("min", "T"), 60_000_000),
    **dict.fromkeys(("s", "S"), 1_000_000),
    **dict.fromkeys(("ms", "L"), 1_000),
    **dict.fromkeys(("us", "U"), 1),
}

_environment_lock = threading.RLock()


def normalize_extension_types(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` without extension types, also inside lists and structs.

    A pandas period becomes the Date or Datetime of its start, a pandas interval and a UUID become
    text, `arrow.bool8` becomes Boolean, and any other extension type becomes its storage type.
    A timestamp with a fixed offset such as +05:30 becomes UTC.
    """
    conversions = build_conversions(frame.lazy())
    return frame.with_columns(conversions) if conversions else frame


def build_conversions(frame: pl.LazyFrame) -> list[pl.Expr]:
    """Return an expression for each column that `normalize_extension_types` changes."""
    conversions = []
    for index, (name, dtype) in enumerate(frame.collect_schema().items()):
        if dtype == pl.Binary and _is_uuid_column(frame, pl.nth(index)):
            digits = pl.nth(index).bin.encode("hex")
            conversions.append(digits.str.replace(UUID_GROUPS, "${1}-${2}-${3}-${4}-").alias(name))
        elif _needs_conversion(dtype):
            conversions.append(_convert(pl.nth(index), dtype).alias(name))
    return conversions


@contextmanager
def allow_utc_offsets() -> Iterator[None]:
    """Let Polars load time zones such as +05:30, which it otherwise rejects with a panic.

    Polars has only an environment variable for this. Call `normalize_extension_types` on the
    loaded frame before the block ends.
    """
    with _environment_lock:
        previous = os.environ.get(TIME_ZONE_VARIABLE)
        os.environ[TIME_ZONE_VARIABLE] = "1"
        try:
            yield
        finally:
            if previous is None:
                del os.environ[TIME_ZONE_VARIABLE]
            else:
                os.environ[TIME_ZONE_VARIABLE] = previous


def _is_uuid_column(frame: pl.LazyFrame, column: pl.Expr) -> bool:
    """Polars loads `arrow.uuid` as Binary, so only the length of the values identifies it."""
    is_uuid = (column.bin.size() == UUID_BYTES).all() & column.is_not_null().any()
    return bool(frame.select(is_uuid).collect().item())


def _needs_conversion(dtype: object) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return _needs_conversion(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return any(_needs_conversion(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Datetime):
        return (dtype.time_zone or "").startswith(("+", "-"))
    return isinstance(dtype, pl.BaseExtension)


def _convert(column: pl.Expr, dtype: object) -> pl.Expr:
    if not _needs_conversion(dtype):
        return column
    if isinstance(dtype, pl.Datetime):
        return column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
    if isinstance(dtype, pl.List | pl.Array):
        lists = column.arr.to_list() if isinstance(dtype, pl.Array) else column
        return lists.list.eval(_convert(pl.element(), dtype.inner))
    if isinstance(dtype, pl.Struct):
        return column.struct.with_fields(
            _convert(pl.field(field.name), field.dtype).alias(field.name) for field in dtype.fields
        )
    assert isinstance(dtype, pl.BaseExtension)
    storage_type = dtype.ext_storage()
    storage = _convert(column.ext.storage(), storage_type)
    match dtype.ext_name():
        case "pandas.period":
            return _compute_period_start(storage, json.loads(dtype.ext_metadata() or "")["freq"])
        case "pandas.interval" if isinstance(storage_type, pl.Struct):
            closed = json.loads(dtype.ext_metadata() or "")["closed"]
            return _format_interval(storage, storage_type.fields[0].dtype, closed)
        case "arrow.bool8":
            return storage != 0
        case _:
            return storage


def _compute_period_start(ordinal: pl.Expr, frequency: str) -> pl.Expr:
    """`ordinal` counts units of `frequency` from the period that contains 1970-01-01."""
    match = FREQUENCY.fullmatch(frequency)
    unit, anchor = match.groups() if match else (frequency, None)
    if unit in MONTHS_PER_UNIT:
        # The anchor is the last month of the fiscal year.
        months = ordinal * MONTHS_PER_UNIT[unit] + MONTH_ANCHORS.index(anchor or "DEC") - 11
        return pl.date(1970 + months // 12, months % 12 + 1, 1)
    if unit in MICROSECONDS_PER_UNIT:
        return (ordinal * MICROSECONDS_PER_UNIT[unit]).cast(pl.Datetime("us"))
    match unit:
        case "W":
            # The anchor is the last day of the week. Week 0 of W-SUN starts on day -10.
            return (ordinal * 7 + WEEKDAY_ANCHORS.index(anchor or "SUN") - 10).cast(pl.Date)
        case "B":
            # Day 0 is a Thursday, 3 business days after a Monday.
            return ((ordinal + 3) // 5 * 7 + (ordinal + 3) % 5 - 3).cast(pl.Date)
        case "D":
            return ordinal.cast(pl.Date)
        case "ns" | "N":
            return ordinal.cast(pl.Datetime("ns"))
        case _:
            return ordinal


def _format_interval(interval: pl.Expr, bound_type: object, closed: str) -> pl.Expr:
    return pl.concat_str(
        pl.lit("[" if closed in ("left", "both") else "("),
        _format_bound(interval.struct.field("left"), bound_type),
        pl.lit(", "),
        _format_bound(interval.struct.field("right"), bound_type),
        pl.lit("]" if closed in ("right", "both") else ")"),
    )


def _format_bound(bound: pl.Expr, dtype: object) -> pl.Expr:
    if isinstance(dtype, pl.Datetime):
        return bound.dt.to_string("%F %T%.f" + ("%:z" if dtype.time_zone else ""))
    if isinstance(dtype, pl.Duration):
        clock = (pl.datetime(1970, 1, 1) + bound).dt.to_string("%T%.f")
        return pl.format("{} days {}", bound.dt.total_days(), clock)
    return bound.cast(pl.String)
