"""Infer whether the points or the commas in a table's numbers are decimal marks."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from ranvier.tables.numbers import parse_numbers
from ranvier.tables.value_formats import DecimalMark

MAX_SAMPLE_CELLS = 2000
MIN_DISTINCT_LISTS, MAX_CHOICE = 3, 20
# A number that has a point or a comma, after at most a sign and a currency.
HAS_MARK = r"^[^.,\d]{0,4}\d.*[.,]\d"
BOTH_MARKS = r"\.\d{3},\d|,\d{3}\.\d"
POINT_CURRENCY = r"^-?(?:US)?[$£]"


class DecimalEvidence(NamedTuple):
    """The decimal mark that one column shows."""

    mark: DecimalMark
    has_grouping: bool = False
    """Whether the other mark separates thousands in that column."""
    could_be_lists: bool = False
    """Whether every cell with a comma could be a multiple choice, such as 1,3."""
    is_stored: bool = False
    """Whether the column holds floats, which another program has parsed."""


def find_evidence(column: pl.Series) -> DecimalEvidence | None:
    """Return the mark under which a column is mostly numbers, if the other mark parses fewer."""
    if column.dtype != pl.String:
        has_fractions = column.dtype.is_float() and (column % 1 > 0).any()
        return DecimalEvidence("point", is_stored=True) if has_fractions else None
    cells = column.filter(column.str.contains(HAS_MARK)).unique(maintain_order=True)
    if cells.is_empty():
        return None
    cells = cells.gather_every(len(cells) // MAX_SAMPLE_CELLS + 1)
    point_count, comma_count = (parse_numbers(cells, mark).count() for mark in ("point", "comma"))
    if 2 * max(point_count, comma_count) <= len(cells):
        return None
    if point_count == comma_count:
        return DecimalEvidence("point") if cells.str.contains(POINT_CURRENCY).all() else None
    mark: DecimalMark = "point" if point_count > comma_count else "comma"
    return DecimalEvidence(mark, cells.str.contains(BOTH_MARKS).any(), _are_ascending_pairs(cells))


def is_multiple_choice(column: pl.Series) -> bool:
    """Whether a column lists choices, as in 1,2 and 2,4, that would also parse as decimals."""
    cells = column.filter(column.str.contains(",", literal=True)).unique()
    return (
        len(cells) >= MIN_DISTINCT_LISTS
        and _are_ascending_pairs(cells)
        and cells.str.extract(r",(\d+)").n_unique() > 1
    )


def select_decimal_mark(
    cells: pl.Series,
    separator: str | None,
    evidence: Iterable[DecimalEvidence],
    training_mark: DecimalMark | None,
) -> DecimalMark | None:
    """Return the mark for ``cells`` that parse under both marks, or None if it stays ambiguous.

    Args:
        separator: The field separator of a delimited file.
        evidence: What the table's other columns show.
        training_mark: The mark of this column in a model's training table.
    """
    evidence = [item for item in evidence if not (item.is_stored and training_mark)]
    marks = {item.mark for item in evidence if not item.could_be_lists}
    has_commas = cells.str.contains(",", literal=True).any()
    if len(marks) > 1:
        return "point" if separator == "," and not has_commas else None
    if marks == {"comma"}:
        # Outside a semicolon-separated file, 1.007 needs other numbers with grouping points.
        is_grouped = any(item.has_grouping for item in evidence) or training_mark == "comma"
        return "comma" if has_commas or separator == ";" or is_grouped else None
    if marks:
        return "point"
    if separator == ",":
        return None if training_mark == "comma" else "point"
    if separator == ";":
        return "comma" if training_mark == "comma" else None
    # Beside 950, the fixed three digits of 12,500 are a group of thousands.
    is_ambiguous = has_commas and not cells.str.contains(r"^-?\d{1,3}$").any()
    return training_mark or (None if is_ambiguous else "point")


def _are_ascending_pairs(cells: pl.Series) -> bool:
    pairs = (
        cells.str.extract_groups(r"^([1-9]\d?),([1-9]\d?)$")
        .struct.unnest()
        .cast(pl.Int64, strict=False)
    )
    return pairs[:, 1].is_between(pairs[:, 0] + 1, MAX_CHOICE).fill_null(False).all()
