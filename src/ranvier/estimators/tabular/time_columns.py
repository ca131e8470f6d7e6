"""The ``time_column`` of ``fit``: its role, the blocks of time that validate, and its input."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from ranvier.data.splits import MIN_GROUPS, compute_time_edges
from ranvier.recipe.config import MIN_SEASONAL_CYCLES, TimeInput
from ranvier.tables import Encoder, Table
from ranvier.tables.column_encoders import SECONDS_PER_YEAR, DatetimeEncoder, NumericEncoder
from ranvier.tables.column_names import find_column
from ranvier.tables.roles import resolve_requested_roles
from ranvier.tables.series import StorageType
from ranvier.tables.times import Times
from ranvier.typing import Array

_MIN_BLOCKS, _ROWS_PER_BLOCK = 200, 1000
"""Longer blocks hide whole seasons from the members, which then stop training too early."""


def resolve_time_column(table: Table, time_column: Any) -> str:
    """Return the name of the column of ``table`` that a name or an index refers to."""
    if isinstance(time_column, str):
        try:
            return find_column(table.names, time_column)
        except ValueError as error:
            raise ValueError(f"time_column: {error}") from None
    if isinstance(time_column, Integral) and 0 <= int(time_column) < len(table.names):
        return table.names[int(time_column)]
    raise ValueError(
        f"time_column must be a column name, or an index below {len(table.names)};"
        f" got {time_column!r:.60}"
    )


def assign_time_role(
    table: Table, columns: Mapping[Any, str] | None, name: str
) -> Mapping[Any, str] | None:
    """Return ``columns`` with a role that keeps a numeric time from being an identifier."""
    is_numeric = table.get_column(table.names.index(name)).storage is StorageType.NUMERIC
    if not is_numeric or name in resolve_requested_roles(table.names, columns or {}):
        return columns
    return {**(columns or {}), name: "number"}


def compute_validation_edges(times: Times) -> Array | None:
    """Return the edges of the blocks of time that act as groups, or None to validate at random.

    Blocks keep the members from fitting single dates. Over several years that is harmful, since
    the effect of a date, such as a holiday, recurs.
    """
    values, is_date = times
    if is_date and np.ptp(values) >= MIN_SEASONAL_CYCLES * SECONDS_PER_YEAR:
        return None
    edges = compute_time_edges(values, max(len(values) // _ROWS_PER_BLOCK, _MIN_BLOCKS))
    return edges if len(edges) + 1 >= MIN_GROUPS else None


def find_time_inputs(encoder: Encoder, time_column: str | None) -> tuple[TimeInput, ...]:
    """Return the input of ``time_column``, or without one, the input of each date column."""
    sizes = [len(encoding.sizes) for encoding in encoder.encodings.values()]
    inputs = []
    for index, (name, encoding) in zip(
        np.cumsum(sizes) - sizes, encoder.encodings.items(), strict=True
    ):
        is_date = isinstance(encoding, DatetimeEncoder)
        is_time = is_date if time_column is None else name == time_column
        if is_time and isinstance(encoding, NumericEncoder):
            period = SECONDS_PER_YEAR if is_date else None
            inputs.append(TimeInput(int(index), period, len(encoding.sizes)))
    return tuple(inputs)
