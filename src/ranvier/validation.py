"""Argument validation. Each error names the argument, its value and what is allowed."""

import difflib
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

# The built-in types come first, since isinstance is ten times slower for an abstract class.
_INTEGER_TYPES, _REAL_TYPES = (int, numbers.Integral), (float, int, numbers.Real)
_SCAN_BLOCK_SIZE = 1 << 17


def normalize_name(name: str) -> str:
    """Remove letter case, spaces, hyphens and underscores: ``Leaky-ReLU`` gives ``leakyrelu``."""
    return re.sub(r"[\s_-]", "", name).lower()


def resolve_name[T](name: object, choices: Mapping[str, T], argument_name: str) -> T:
    """Return ``choices[name]``, ignoring case and reading spaces and hyphens as underscores."""
    if not isinstance(name, str):
        raise TypeError(f"{argument_name} must be one of {', '.join(choices)}, not {name!r}")
    key = name.strip().lower().replace("-", "_").replace(" ", "_")
    if key in choices:
        return choices[key]
    nearest = difflib.get_close_matches(key, choices, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    raise ValueError(
        f"unknown {argument_name} {name!r}: {hint}the choices are {', '.join(choices)}"
    )


def validate_integer(value: object, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, _INTEGER_TYPES):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def validate_float(
    value: object,
    name: str,
    *,
    minimum: float = -math.inf,
    above: float = -math.inf,
    below: float = math.inf,
) -> float:
    """Return a finite float. ``minimum`` is inclusive; ``above`` and ``below`` are exclusive."""
    if isinstance(value, bool) or not isinstance(value, _REAL_TYPES):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value) if not isinstance(value, int) or abs(value) < 2**1023 else math.inf
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {value}")
    if not (above < number < below and number >= minimum):
        bounds = {"at least": minimum, "above": above, "below": below}
        constraints = [
            f"{relation} {bound:g}" for relation, bound in bounds.items() if math.isfinite(bound)
        ]
        raise ValueError(f"{name} must be {' and '.join(constraints)}, not {value}")
    return number


def as_numeric_array(values: Any, name: str) -> NDArray[Any]:
    """An array of booleans, integers or floats, copied only if it has to be."""
    if values is None:
        raise TypeError(f"{name} must be an array of numbers, not None")
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; fill or drop them")
    # Polars would convert dates to day counts.
    if hasattr(type(values), "collect_schema") and any(
        dtype.is_temporal() for dtype in values.dtypes
    ):
        raise TypeError(f"{name} must hold real numbers, but it holds dates or times")
    try:
        array = np.asarray(values)
        if array.dtype == object and not any(isinstance(value, str) for value in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        actual = {"c": "complex numbers", "M": "dates", "m": "durations"}.get(array.dtype.kind)
        raise TypeError(f"{name} must hold real numbers, but it holds {actual or 'text'}")
    return array


def as_finite_array(values: ArrayLike, name: str, dtype: DTypeLike) -> NDArray[Any]:
    """An aligned, row-major array of ``dtype`` with no NaN and no infinity."""
    original = array = as_numeric_array(values, name)
    if not (original.dtype == dtype and original.flags.c_contiguous and original.flags.aligned):
        with np.errstate(over="ignore"):
            array = original.astype(dtype, order="C")
    require_finite(original, name, dtype)
    return array


def require_finite(array: NDArray[Any], name: str, dtype: DTypeLike) -> None:
    """Raise `ValueError` unless every value is finite in ``dtype``. Scans in blocks of rows."""
    if array.dtype.kind != "f" or not array.size:
        return
    if array.size <= _SCAN_BLOCK_SIZE and array.dtype == dtype and np.isfinite(array).all():
        return  # The fast path for small arrays, which every call of `train` validates.
    rows = np.atleast_1d(array)
    block_row_count = max(1, _SCAN_BLOCK_SIZE * len(rows) // rows.size)
    for start in range(0, len(rows), block_row_count):
        block = rows[start : start + block_row_count]
        if block.itemsize > np.dtype(dtype).itemsize:
            with np.errstate(over="ignore"):
                block = block.astype(dtype)
        if not (is_finite := np.isfinite(block)).all():
            row, *rest = np.unravel_index(is_finite.argmin(), is_finite.shape)
            index = (start + row, *rest)[: array.ndim]
            value = array[index]
            description = "NaN" if np.isnan(value) else "infinity"
            if np.isfinite(value):
                description = f"{value:g}, which is too large for {np.dtype(dtype)},"
            raise ValueError(
                f"{name} holds {description} at {format_index(index) or 'its only element'};"
                " it must be finite"
            )


def as_finite_csr(matrix: Any, name: str, dtype: DTypeLike) -> Any:
    """A finite CSR matrix of ``dtype``, with validated indices."""
    from scipy.sparse import csr_array

    try:
        if hasattr(matrix, "check_format") and matrix.format != "csr":
            matrix.check_format()
        csr = csr_array(matrix)  # Validates the lengths of its arrays.
        if np.count_nonzero(csr.indptr[1:] < csr.indptr[:-1]):
            raise ValueError("indptr must not decrease")
        indices = csr.indices  # On short arrays, `argmin` is several times as fast as `min`.
        if len(indices) and (
            indices[indices.argmin()] < 0 or indices[indices.argmax()] >= csr.shape[-1]
        ):
            raise ValueError(f"indices must be at least 0 and below {csr.shape[-1]}")
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    if csr.data.dtype != dtype:
        with np.errstate(over="ignore"):
            csr.data = as_numeric_array(csr.data, name).astype(dtype)
    if np.count_nonzero(is_finite := np.isfinite(csr.data)) < len(is_finite):
        entry_index = is_finite.argmin()
        index = np.searchsorted(csr.indptr, entry_index, "right") - 1, csr.indices[entry_index]
        raise ValueError(
            f"{name} holds {csr.data[entry_index]} at {format_index(index)}; it must be finite"
        )
    return csr


def format_index(index: tuple[Any, ...]) -> str:
    return ", ".join(f"{axis} {value}" for axis, value in zip(("row", "column"), index))  # noqa: B905
