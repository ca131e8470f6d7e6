"""Input validation with scikit-learn's errors.

Its checks take longer than training on a small batch, so valid small arrays bypass them.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn.utils.validation import column_or_1d, validate_data

from ranvier.typing import Array

_FLOAT_DTYPES = (np.float64, np.float32)
_CSR = csr_array, csr_matrix
_MAX_FAST_PATH_SIZE = 100_000
"""Past this size, the fixed cost of scikit-learn's checks is negligible."""


def validate_features(model: Any, X: Any) -> Any:
    """Return ``X`` as a matrix with the columns that the model was fitted on."""
    if (matrix := _get_valid_matrix(model, X)) is not None:
        return matrix
    return validate_data(model, X, accept_sparse="csr", reset=False)


def validate_features_and_targets(
    model: Any, X: Any, y: Any, reset: bool, is_numeric: bool
) -> tuple[Any, Array]:
    """Return ``X`` as floats and ``y`` as a dense array. ``reset`` records the feature names."""
    matrix = None if reset else _get_valid_matrix(model, X)
    if matrix is not None and _is_valid_target(y, matrix.shape[0]):
        return matrix, y
    X, y = validate_data(
        model,
        X,
        y,
        reset=reset,
        accept_sparse="csr",
        dtype=_FLOAT_DTYPES,
        multi_output=True,
        y_numeric=is_numeric,
    )
    if issparse(y):
        y = y.toarray()
    return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def _get_valid_matrix(model: Any, X: Any) -> Any:
    """Return ``X`` if it is a small, finite float matrix with the model's columns, else None."""
    shape: Any = getattr(X, "shape", ())
    names = getattr(model, "feature_names_in_", None)
    if shape[1:] != (getattr(model, "n_features_in_", None),) or not shape[0]:
        return None
    if names is not None:
        is_frame = type(X).__name__ == "DataFrame" and hasattr(X, "to_numpy")
        if not (
            is_frame and shape[0] * shape[1] <= _MAX_FAST_PATH_SIZE and [*X.columns] == [*names]
        ):
            return None
        X = X.to_numpy()
    values = X.data if type(X) in _CSR else X
    is_small = type(values) is np.ndarray and values.size <= _MAX_FAST_PATH_SIZE
    return X if is_small and values.dtype in _FLOAT_DTYPES and np.isfinite(values).all() else None


def _is_valid_target(y: Any, row_count: int) -> bool:
    if type(y) is not np.ndarray or y.shape != (row_count,):
        return False
    return y.dtype.kind in "biuU" or (y.dtype.kind == "f" and bool(np.isfinite(y).all()))
