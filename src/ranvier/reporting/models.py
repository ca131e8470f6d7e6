"""Uniform access to a model's predictions, and to the rows and columns of any table type."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from ranvier.adapters import get_adapter
from ranvier.tables import as_table
from ranvier.typing import Array

_OVERFLOW_VALUE = 1e30
"""Replaces a regression prediction that is not finite."""


@dataclass(frozen=True)
class Target:
    """One target column of a model."""

    name: str
    classes: Sequence[Any]
    """Empty for regression."""
    output_index: int | None
    """The target's column in the outputs, or None if they are its class probabilities."""

    def select_predictions(self, outputs: Array) -> Array:
        """Return this target's regression predictions, or its (rows, classes) probabilities."""
        index, limit = self.output_index, _OVERFLOW_VALUE
        values = np.asarray(outputs if index is None else outputs[:, index], np.float64)
        if not self.classes:
            return np.nan_to_num(values, nan=limit, posinf=limit, neginf=-limit)
        probabilities = values if index is None else np.column_stack([1 - values, values])
        return np.nan_to_num(probabilities).clip(0, 1)


def predict_outputs(model: Any, X: Any) -> Array:
    """Return probabilities, regression predictions or network outputs, as a matrix."""
    with np.errstate(all="ignore"):  # A diverged model overflows, which the report shows.
        return np.reshape(get_adapter(model).predict_outputs(X), (X.shape[0], -1))


def as_indexable(X: Any) -> Any:
    """Return ``X`` as a pandas or Polars frame or series, a CSR matrix, or an array."""
    if issparse(X):
        return X.tocsr()
    if hasattr(X, "iloc") or type(X) is np.ndarray:
        return X
    if np.ndim(X) == 1:
        return X if hasattr(X, "gather") else np.asarray(X)
    return as_table(X)._source


def take_rows(X: Any, rows: Array) -> Any:
    return None if X is None else _safe_indexing(X, rows)


def get_column_names(X: Any) -> list[str]:
    if hasattr(X, "columns"):
        return as_table(X).names
    return [f"x{index}" for index in range(X.shape[1] if len(X.shape) > 1 else 1)]


def get_cells(X: Any, rows: Array, columns: Sequence[int]) -> list[list[Any]]:
    """Return the cells at the indices ``rows`` and ``columns``, as Python objects."""
    subset = take_rows(X, rows)
    if issparse(subset):
        subset, columns = subset[:, columns].toarray(), range(len(columns))
    if len(subset.shape) == 1:
        subset = np.asarray(subset)[:, np.newaxis]
    return [[row[index] for index in columns] for row in as_table(subset).to_rows()]


def replace_columns(X: Any, permuted_rows: Any, columns: Array) -> Any:
    """Return a copy of ``X`` whose ``columns`` come from ``permuted_rows``, of the same shape."""
    if len(X.shape) == 1:
        return permuted_rows
    if issparse(X):
        is_replaced = np.isin(np.arange(X.shape[1]), columns)
        return (X.multiply(~is_replaced) + permuted_rows.multiply(is_replaced)).tocsr()
    if hasattr(X, "with_columns"):
        return X.with_columns(permuted_rows[:, columns])
    copy = X.copy()
    if isinstance(copy, np.ndarray):
        copy[:, columns] = permuted_rows[:, columns]
    else:
        for index in columns:
            copy.isetitem(index, permuted_rows.iloc[:, index].array)
    return copy
