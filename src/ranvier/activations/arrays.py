"""Array functions: a compiled loop, with input conversion for any array-like."""

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier.activations.worker_wakeup import WakeupPolicy
from ranvier.simd.arrays.dispatcher import PRECISIONS, make_dispatcher
from ranvier.simd.arrays.loops import Loop
from ranvier.typing import Array
from ranvier.validation import as_numeric_array

_FLOAT32, _FLOAT64 = PRECISIONS


class ArrayFunction:
    """A ``loop`` bound to its ``parameters``, compiled lazily for each precision."""

    def __init__(self, loop: Loop, parameters: Iterable[float] = ()) -> None:
        self._loop = loop
        self._table = np.array([0.0] * len(PRECISIONS) + list(parameters)).view(np.int64)
        self.fast_path: Callable[..., Any] = _no_fast_path
        """Like `apply`, but returns None unless the arrays are C-contiguous and need no cast."""

    def apply(self, out: Array | None, x: ArrayLike, *extra: Any) -> Any:
        """Run on any array-like ``x``. ``extra`` is empty, ``(axis,)`` or ``(axis, gradient)``."""
        array = _as_real_array(x, "x")
        at_least_1d = array if array.ndim > 1 else np.ascontiguousarray(array)
        if out is not None:
            _validate_out(out, array.shape)
            self._compute_into(np.atleast_1d(np.asarray(out)), at_least_1d, *extra)
            return out
        result = self.fast_path(None, at_least_1d, *extra)
        if result is None:
            with np.errstate(all="ignore"):  # Conversions may overflow.
                result = self._compute(None, at_least_1d, *extra)
                result = result.astype(np.float16) if array.dtype.char == "e" else result
        return _restore_pandas_labels(result if array.ndim else result[0], x)

    @np.errstate(all="ignore")
    def _compute_into(self, out: Array, x: Array, *extra: Any) -> None:
        result = self._compute(out, x, *extra)
        if not np.may_share_memory(result, out):
            np.copyto(out, result)

    def _compute(self, out: Array | None, x: Array, *extra: Any) -> Array:
        """Return the result, which is a view of ``out`` if the loop can write there."""
        precision = _FLOAT32 if x.dtype.char in "ef" else _FLOAT64
        # With the axes sorted by stride, a transposed array needs no copy.
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))

        def as_contiguous(array: Array) -> Array:
            return np.ascontiguousarray(array.transpose(order), precision).view(precision)

        source = as_contiguous(x)
        operands: list[Any] = [order.index(_normalize_axis(axis, x)) for axis in extra[:1]]
        operands += [as_contiguous(_broadcast_gradient(gradient, x)) for gradient in extra[1:]]
        if x.size == 0:
            return np.empty_like(x, precision)
        self._compile(precision)
        result: Array | None = None
        if out is not None:
            result = self.fast_path(out.transpose(order), source, *operands)
        if result is None:
            # If source is a private copy, the loop can overwrite it.
            scratch = None if np.may_share_memory(source, x) else source
            result = self.fast_path(scratch, source, *operands)
        return result.transpose(sorted(range(x.ndim), key=order.__getitem__))

    def _compile(self, precision: np.dtype[Any]) -> None:
        index = PRECISIONS.index(precision)
        if not self._table[index]:
            self.fast_path = types.MethodType(_get_dispatcher(), self._table)
            self._table[index] = _load_loop(self._loop, precision)


_load_loop = functools.cache(Loop.load)


@functools.cache
def _get_dispatcher() -> Callable[..., Any]:
    return make_dispatcher(WakeupPolicy().acquire_workers)


def _no_fast_path(*_: object) -> None:
    return None


def _as_real_array(values: Any, name: str) -> Array:
    if values is None:
        raise TypeError(f"{name} must hold real numbers; got None")
    return as_numeric_array(values, name)


def _normalize_axis(axis: object, x: Array) -> int:
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError(int(axis), x.ndim)
    return int(axis) % x.ndim


def _broadcast_gradient(values: ArrayLike, x: Array) -> Array:
    gradient = _as_real_array(values, "gradient")
    try:
        return np.broadcast_to(gradient, x.shape)
    except ValueError:
        raise ValueError(f"gradient has shape {gradient.shape}, but x has {x.shape}") from None


def _validate_out(out: object, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.dtype.kind != "f":
        raise TypeError(f"out must hold floating-point numbers, not {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but x has {shape}")
    if not out.flags.writeable:
        raise ValueError("out must be writeable; got a read-only array")


def _restore_pandas_labels(result: Any, x: Any) -> Any:
    """Copy the labels of a pandas ``x`` to ``result``, without importing pandas."""
    if pandas := sys.modules.get("pandas"):
        if isinstance(x, pandas.Series):
            return pandas.Series(result, x.index, name=x.name, copy=False)
        if isinstance(x, pandas.DataFrame):
            return pandas.DataFrame(result, x.index, x.columns, copy=False)
    return result
