"""Parse formatted numbers: 1,234.5 and 1.234,5, (12) and 12-, $12, 12 kg, 1.2K and 12%."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from ranvier.tables.value_formats import DecimalMark, ValueFormat

CURRENCY_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|ZAR|SEK|NOK|DKK|PLN|CZK|RUB|KRW"
CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|^(?:{CURRENCY_CODES}) | (?:{CURRENCY_CODES})$"
CURRENCY_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
SUFFIX = r"^(?<digits>.*[\d)])(?<space> ?)(?<suffix>%|(?:sq |cu )?[\p{L}°][\p{L}°/\d]{0,11})$"
# Groups of three, or India's groups of two before the last.
GROUPED = r"^[-+]?[1-9]\d{0,2}(?:(?:[, '’]\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d*)?$"
NUMBER_START = rf"^(?:[^A-Za-z]|[A-Za-z]{{1,2}}[^ -#%-~]|{CURRENCY_CODES}|(?i:inf|nan))"
"""Matches every cell that `parse_numbers` reads. Letters start only a currency, inf or NaN."""
MAX_EXACT_INTEGER = 2**53
MAGNITUDES = {
    **dict.fromkeys(["k", "K", "thousand", "Tsd"], 3),
    **dict.fromkeys(["lakh", "Lakh"], 5),
    **dict.fromkeys(["M", "mn", "million", "Million", "Mio"], 6),
    **dict.fromkeys(["crore", "Crore"], 7),
    **dict.fromkeys(["bn", "Bn", "billion", "Billion", "Mrd"], 9),
}
"""Suffixes and their powers of ten."""
CONTEXTUAL_MAGNITUDES = {"m": 6, "b": 9, "B": 9, "T": 12}
"""Alone, these are metres, bytes, tonnes or part of a house number."""
MAX_FRACTION = 10
"""A column with larger numbers does not hold the fractions that percentages are read as."""
NUMBER = ValueFormat("number")


def parse_numbers(
    cells: pl.Series, decimal: DecimalMark, value_format: ValueFormat | None = None
) -> pl.Series:
    """Return each cell as a float, or null if it is not a number in this format.

    Without ``value_format``, the cells decide the currency and the unit.

    >>> parse_numbers(pl.Series(["1.234,5", "(2)", "1,5K", "1.5"]), "comma").to_list()
    [1234.5, -2.0, 1500.0, None]
    """
    cells = _swap_marks(cells) if decimal == "comma" else cells
    numbers = cells.cast(pl.Float64, strict=False)
    has_percentages = value_format is not None and value_format.unit == "%"
    if numbers.null_count() == cells.null_count() and not has_percentages:
        return numbers
    distinct = cells.drop_nulls().unique()
    if not distinct.str.contains(r"\d").any():
        return numbers
    parts = _split_affixes(distinct)
    values = _parse_parts(parts, value_format or _infer_affixes(parts, NUMBER))
    return cells.replace_strict(distinct, values, return_dtype=pl.Float64)


def infer_affixes(cells: pl.Series, value_format: ValueFormat) -> ValueFormat:
    """Fill in the currency and the unit that ``value_format`` leaves as None, from the cells."""
    return _infer_affixes(_split_affixes(cells.drop_nulls().unique()), value_format)


def parse_missing_numbers(markers: Iterable[str] | None) -> tuple[float, ...]:
    """Return the values of the missing-value markers that are numbers, such as -999."""
    if markers is None:
        return ()
    numbers = pl.Series(list(markers), dtype=pl.String).cast(pl.Float64, strict=False)
    return tuple(numbers.filter(numbers.is_finite()))


def narrow_to_integers(numbers: pl.Series, cells: pl.Series) -> pl.Series | None:
    """Cast to Int64 if all are integers. Return None if that would lose digits of ``cells``."""
    # The first rows decide most columns.
    if any((np.floor(x) < x).any() for x in map(pl.Series.to_numpy, (numbers.head(100), numbers))):
        return numbers
    is_long = numbers.abs() >= MAX_EXACT_INTEGER
    if not is_long.any():
        return numbers.cast(pl.Int64)
    if numbers.filter(is_long).is_infinite().all():
        return numbers
    exact = cells.cast(pl.Int64, strict=False)
    if exact.null_count() == numbers.null_count():
        return exact
    return numbers if cells.filter(is_long).str.contains("[eE]").any() else None


def _swap_marks(cells: pl.Series) -> pl.Series:
    return cells.str.replace_many([",", "."], [".", ","])


def _split_affixes(cells: pl.Series) -> pl.DataFrame:
    """Return each cell's ``currency``, ``digits``, ``space`` and ``suffix``; "" where absent."""
    text = cells.str.normalize("NFKC").str.replace_many(["−", "–"], ["-", "-"])
    currency = text.str.extract(f"({CURRENCY})").str.strip_chars().replace(CURRENCY_SIGNS)
    text = text.str.replace(f" ?(?:{CURRENCY}) ?", "")
    # The exponent of 1e5 is no unit.
    affixed = text.set(text.cast(pl.Float64, strict=False).is_not_null(), None)
    parts = affixed.str.extract_groups(SUFFIX).struct.unnest()
    return parts.with_columns(parts["digits"].fill_null(text), currency=currency).fill_null("")


def _get_unit_key(unit: str) -> str:
    """Return text that is equal for kg, KG and Kgs, but not for mW and MW."""
    if len(unit) > 1 and unit in (unit.upper(), unit.title()):
        unit = unit.lower()
    return unit.removesuffix("s") if len(unit) > 2 else unit


def _infer_affixes(parts: pl.DataFrame, value_format: ValueFormat) -> ValueFormat:
    currency, unit = value_format.currency, value_format.unit
    currencies = parts["currency"].filter(parts["currency"] != "")
    if currency is None and len(currencies):
        currency = currencies.mode().sort()[0]
    suffixes = Counter[str](dict(parts["suffix"].value_counts().sort("suffix").iter_rows()))
    # 300 K in every cell is a temperature, and 300K is 300,000.
    is_spaced = set(suffixes) in ({"K"}, {"M"}) and (parts["space"] == " ").all()
    has_magnitudes = bool(currency) or (
        not is_spaced and not MAGNITUDES.keys().isdisjoint(suffixes)
    )
    if unit is None and len(parts):
        ignored = {"", *(MAGNITUDES | CONTEXTUAL_MAGNITUDES if has_magnitudes else ())}
        units = Counter({suffix: n for suffix, n in suffixes.items() if suffix not in ignored})
        unit = _select_unit(units, len(parts))
    return replace(
        value_format,
        currency="" if currency is None and unit else currency,
        unit=unit,
        has_magnitudes=value_format.has_magnitudes or (has_magnitudes and not unit),
    )


def _select_unit(suffix_counts: Counter[str], cell_count: int) -> str:
    """Return the unit of most cells. A rarer one, such as 5 lb among kg, changes the value."""
    key_counts = Counter[str]()
    for suffix, count in suffix_counts.items():
        key_counts[_get_unit_key(suffix)] += count
    for suffix, _ in suffix_counts.most_common(1):
        if 2 * key_counts[_get_unit_key(suffix)] > cell_count:
            return suffix
    return "%" if "%" in suffix_counts else ""


def _parse_parts(parts: pl.DataFrame, value_format: ValueFormat) -> pl.Series:
    unit, suffixes = value_format.unit or "", parts["suffix"]
    exponents = {"": 0} if unit else {"": 0, **MAGNITUDES}
    if value_format.has_magnitudes:
        exponents |= CONTEXTUAL_MAGNITUDES
    unit_key = _get_unit_key(unit)
    exponents |= {suffix: 0 for suffix in suffixes.unique() if _get_unit_key(suffix) == unit_key}
    if unit == "%" or not (unit or value_format.max_magnitude > MAX_FRACTION):
        exponents["%"] = -2

    digits = parts["digits"].str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    digits = digits.str.replace_all("[, '’]", "").zip_with(digits.str.contains(GROUPED), digits)
    # A multiplication would round: 1.1 * 1000 is not 1100.
    scales = {suffix: f"e{power}" if power else "" for suffix, power in exponents.items()}
    scaled = digits + suffixes.replace_strict(scales, default=None)
    numbers = scaled.cast(pl.Float64, strict=False)
    is_rejected = ~parts["currency"].is_in(["", value_format.currency or ""])
    if unit == "%":
        # Beside 50%, the cell 0.25 is a fraction, but 25 could be either.
        max_percentage = numbers.filter(suffixes == "%").abs().max()
        limit = max(1.0, 2 * value_format.max_magnitude, 2 * float(max_percentage or 0))  # type: ignore[arg-type]
        is_rejected |= (suffixes == "") & (numbers.abs() > limit).fill_null(False)
    return numbers.set(is_rejected, None)
