"""Training data as the engine reads it: in place, so arrays may be memory-mapped."""

from typing import Any, NamedTuple

import numpy as np

from ranvier.losses import Loss
from ranvier.simd.vector import is_supported_dtype
from ranvier.typing import Array
from ranvier.validation import as_finite_array, as_numeric_array, require_finite

Sparse = Any
"""A SciPy matrix in CSR form, with valid indices."""

_SAMPLED_ROW_COUNT = 16
_MAX_CAST_BYTES, _MAX_TRANSPOSE_BYTES = 1 << 22, 1 << 26
"""A row-major table up to the first size is copied to the network's dtype. Other layouts are copied
up to the second, because gathering their rows misses the cache on every element."""


class RowSubset:
    """The rows ``table[row_indices]`` of a dense table, without a copy."""

    ndim = 2

    def __init__(self, table: Array, row_indices: Array) -> None:
        self.table, self.row_indices = table, np.ascontiguousarray(row_indices, np.int64)
        if len(self) and not 0 <= self.row_indices.min() <= self.row_indices.max() < len(table):
            raise IndexError(
                f"row_indices must be in [0, {len(table)}); got values from"
                f" {self.row_indices.min()} to {self.row_indices.max()}"
            )
        self.shape, self.dtype = (len(row_indices), table.shape[1]), table.dtype

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, rows: slice) -> Array:
        selected: Array = self.table[self.row_indices[rows]]
        return selected


class TrainingData(NamedTuple):
    """Validated inputs, targets and sample weights, and the loss to minimise on them."""

    inputs: Any
    """A dense table, a `RowSubset` or a sparse matrix."""
    targets: Array
    loss: Loss
    weights: Array | None = None


def as_finite_table(values: Any, name: str, dtype: np.dtype[Any]) -> Array | RowSubset:
    """Like `as_finite_array`, but a large or memory-mapped table keeps its dtype and layout."""
    if isinstance(values, RowSubset):
        table = as_finite_table(values.table, name, dtype)
        assert isinstance(table, np.ndarray)
        return RowSubset(table, values.row_indices)
    table = as_numeric_array(values, name)
    if table.ndim == 2 and is_supported_dtype(table.dtype):
        max_bytes = _MAX_CAST_BYTES if table.strides[1] == table.itemsize else _MAX_TRANSPOSE_BYTES
        if isinstance(values, np.memmap) or table.size * dtype.itemsize > max_bytes:
            require_finite(table, name, dtype)
            return table
    return as_finite_array(table, name, dtype)


def get_input_arrays(inputs: Array | RowSubset | Sparse) -> tuple[Array, ...]:
    """Return ``(table,)`` for dense inputs, or ``(data, indices, indptr)`` for CSR inputs."""
    if isinstance(inputs, RowSubset):
        return (inputs.table,)
    if isinstance(inputs, np.ndarray):
        return (inputs,)
    return inputs.data, inputs.indices, inputs.indptr


def estimate_zero_fraction(table: Array | RowSubset) -> float:
    """Estimate the fraction of zeros from a few evenly spaced rows."""
    sample = table[:: len(table) // _SAMPLED_ROW_COUNT + 1]
    return 1 - int(np.count_nonzero(sample)) / sample.size
