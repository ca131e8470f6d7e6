"""Fit an encoder on a table without its duplicate rows.

Copies make every value recur, so an identifier would otherwise become a category or a number.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ranvier.data.duplicates import connect_labels, find_duplicates, get_first_rows
from ranvier.tables import CellError, Encoder, Table
from ranvier.tables.scalars import remap_error_rows
from ranvier.tables.value_formats import ParseOptions
from ranvier.typing import Array


class EncodedTable(NamedTuple):
    encoder: Encoder
    values: Array
    duplicates: Array | None
    """For each row, the index of its first copy. None if no row is a copy."""


def encode_training_table(
    table: Table,
    columns: Mapping[Any, str] | None,
    targets: Array,
    weights: Array | None = None,
    options: ParseOptions | None = None,
) -> EncodedTable:
    """Fit an encoder on the distinct rows of positive weight, and encode all rows with it."""
    row_indices = np.arange(table.height)
    weighted = row_indices if weights is None else np.flatnonzero(weights)
    selection = slice(None) if len(weighted) == table.height else weighted
    encoder = fit_encoder(table, columns, weighted, options)
    result = EncodedTable(encoder, encoder.encode(table), None)
    labels = np.arange(len(weighted))
    # Excluding an identifier can reveal more copies.
    while True:
        matches = find_duplicates(result.values[selection], targets[selection], encoder.categories)
        if matches is None or np.array_equal(merged := connect_labels(labels, matches), labels):
            return result
        try:
            encoder = fit_encoder(table, columns, weighted[get_first_rows(merged)], options)
        except CellError:
            raise
        except ValueError:
            return result  # Every column is a key, so this is a lookup table.
        labels, duplicates = merged, row_indices.copy()
        duplicates[weighted] = weighted[labels]
        result = EncodedTable(encoder, encoder.encode(table), duplicates)


def fit_encoder(
    table: Table,
    columns: Mapping[Any, str] | None,
    row_indices: Array,
    options: ParseOptions | None,
) -> Encoder:
    """Fit on the sorted ``row_indices``. A `CellError` gives the row's index in ``table``."""
    with remap_error_rows(row_indices):
        is_subset = len(row_indices) < table.height
        return Encoder.fit(table.take(row_indices) if is_subset else table, columns, options)
