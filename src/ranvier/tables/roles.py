"""Infer the role of each column in a model, with the reason."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ranvier.tables.categories import MAX_CATEGORIES, CategoricalEncoder, count_texts, drop_missing
from ranvier.tables.column_names import find_column, is_identifier_name, quote
from ranvier.tables.numbers import MAX_EXACT_INTEGER
from ranvier.tables.schema import ColumnInfo, Role
from ranvier.tables.series import Column, Floats, StorageType
from ranvier.tables.text.vocabulary import MIN_ROWS
from ranvier.tables.type_inference import has_recurring_values
from ranvier.validation import resolve_name

ROLES_BY_NAME = {
    "number": Role.NUMBER,
    "category": Role.CATEGORY,
    "date": Role.DATE,
    "text": Role.TEXT,
    "category_and_text": Role.CATEGORY_AND_TEXT,
    "drop": Role.DROPPED,
}
UNPARSED_ROLES = Role.CATEGORY, Role.TEXT, Role.CATEGORY_AND_TEXT
"""A column with one of these roles is not read as numbers or dates."""
FREE_TEXT_WORDS = 3
MIN_DISTINCT_FLOAT_FRACTION = 0.9
"""Long integers are codes if rounding to float64 leaves less than this fraction distinct."""


def resolve_requested_roles(names: Sequence[str], columns: Mapping[Any, str]) -> dict[str, Role]:
    """Return the roles by column name. The keys of ``columns`` are names or indices."""
    roles = {}
    for key, role_name in columns.items():
        name = resolve_column_key(names, key, "columns")
        roles[name] = resolve_name(role_name, ROLES_BY_NAME, "column role")
    return roles


def resolve_column_key(names: Sequence[str], key: Any, mapping_name: str) -> str:
    """Return the one of ``names`` that ``key``, a name or an index, refers to."""
    if isinstance(key, int | np.integer) and str(key) not in names:
        if not 0 <= key < len(names):
            raise ValueError(f"{mapping_name} has index {key}, but X has {len(names)} columns.")
        key = names[int(key)]
    return find_column(names, str(key))


def find_columns_with_role(
    names: Sequence[str], columns: Mapping[Any, str] | None, *roles: Role
) -> list[str]:
    """Return the names to which ``columns`` assigns one of ``roles``."""
    requested = resolve_requested_roles(names, columns or {})
    return [name for name, role in requested.items() if role in roles]


def infer_column_role(
    column: Column,
    has_names: bool = True,
    requested_role: Role | None = None,
    na_values: Collection[str] | None = None,
) -> tuple[ColumnInfo, CategoricalEncoder | None]:
    """Return the role of a parsed column: ``requested_role``, or else the inferred one.

    A categorical column also gets its encoder, which depends on the same counts.
    """
    if requested_role is Role.DROPPED:
        return ColumnInfo(requested_role, "It is left out on request."), None
    if column.storage is StorageType.NESTED:
        return ColumnInfo(Role.UNSUPPORTED, "Its cells are lists or records."), None
    has_values = column.storage in (StorageType.NUMERIC, StorageType.DATETIME)
    is_inferred_code = has_values and not requested_role and _holds_long_codes(column)
    if has_values and requested_role not in UNPARSED_ROLES and not is_inferred_code:
        return _classify_values(column, has_names, requested_role), None

    row_counts = count_texts(column)
    counts = drop_missing(row_counts, na_values)
    if not counts:
        return _EMPTY, None
    if len(counts) == 1 and counts.total() == row_counts.total():
        return _CONSTANT, None
    if requested_role is Role.CATEGORY_AND_TEXT:
        encoder = CategoricalEncoder.from_counts(row_counts, na_values, MIN_ROWS)
        if encoder.categories:
            return ColumnInfo(requested_role, "It is a category and text on request."), encoder
    if requested_role and requested_role.is_text:
        return ColumnInfo(Role.TEXT, "It is text on request."), None
    if requested_role or not has_names or has_recurring_values(pl.Series(counts.values())):
        encoder = CategoricalEncoder.from_counts(row_counts, na_values)
        if encoder.categories:
            reason = _describe_categories(encoder, counts, requested_role)
            return ColumnInfo(Role.CATEGORY, reason), encoder
    summary = f"{len(counts):,} distinct values in {counts.total():,} cells"
    if sum(len(text.split()) for text in counts) >= FREE_TEXT_WORDS * len(counts):
        return ColumnInfo(Role.FREE_TEXT, f"Its phrases seldom recur: {summary}."), None
    return ColumnInfo(Role.IDENTIFIER, f"Its values seldom recur: {summary}."), None


NUMBERS = ColumnInfo(Role.NUMBER, "It holds numbers.")
_EMPTY = ColumnInfo(Role.EMPTY, "Every value is missing.")
_CONSTANT = ColumnInfo(Role.CONSTANT, "Every row has the same value.")


def are_plain_numbers(name: str, distinct: Floats) -> bool:
    """Whether the sorted ``distinct`` values alone show that the inferred role is `NUMBERS`."""
    if len(distinct) < 2:
        return False
    minimum, maximum = float(distinct[0]), float(distinct[-1])
    is_exact = max(-minimum, maximum) < MAX_EXACT_INTEGER
    return is_exact and not (minimum.is_integer() and is_identifier_name(name))


def _classify_values(column: Column, has_names: bool, requested_role: Role | None) -> ColumnInfo:
    floats = column.to_floats()
    is_present = ~np.isnan(floats)
    if not is_present.any():
        return _EMPTY
    # Long integers can differ and round to one float, so the cells themselves are compared.
    if -np.inf < floats.min() == floats.max() < np.inf and len(column.factorize()[0]) == 1:
        return _CONSTANT
    if requested_role:
        return ColumnInfo(requested_role, f"It is a {requested_role} on request.")
    if column.storage is StorageType.DATETIME:
        return ColumnInfo(Role.DATE, "It holds dates.")
    if has_names and is_identifier_name(column.name) and not np.isinf(floats).any():
        is_distinct = len(np.unique(column.factorize()[1][is_present])) == is_present.sum()
        if is_distinct and (floats[is_present] % 1 == 0).all():
            return ColumnInfo(Role.IDENTIFIER, "It holds unique integers under an ID name.")
    return NUMBERS


def _holds_long_codes(column: Column) -> bool:
    """Whether a column has integers that differ only in digits that a float64 lacks."""
    floats = column.to_floats()
    if not max(np.fmax.reduce(floats), -np.fmin.reduce(floats)) >= MAX_EXACT_INTEGER:
        return False
    cells, codes = column.factorize()
    counts = np.bincount(codes[~np.isnan(floats)], minlength=len(cells))
    counts, float_count = counts[counts > 0], len(np.unique(floats[~np.isnan(floats)]))
    min_fraction = 1 if has_recurring_values(pl.Series(counts)) else MIN_DISTINCT_FLOAT_FRACTION
    return float_count < min_fraction * len(counts)


def _describe_categories(
    encoder: CategoricalEncoder, counts: Mapping[str, int], requested_role: Role | None
) -> str:
    values = f"{len(counts):,} values; the most frequent is" if len(counts) > 1 else "one value,"
    reason = f"It has {values} {quote(encoder.categories[0])}."
    if requested_role:
        reason = "It is a category on request."
    if min(counts.values()) == 1 or len(counts) > MAX_CATEGORIES:
        return f"{reason} Rare values count as unseen; it learns {len(encoder.categories):,}."
    return reason
