"""The list that holds a network's weights or biases."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranvier.simd.memory import allocate_aligned_zeros
from ranvier.validation import as_finite_array

_last_mutation = [object()]
"""Holds a new token after each change to the items of any `ParameterList`."""


def _record_mutation(method: Any) -> Any:
    @functools.wraps(method)
    def mutate(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        finally:
            _last_mutation[0] = object()

    return mutate


class ParameterList(list[NDArray[Any]]):
    """A list of arrays with fixed shapes. Assignment validates and copies each new array."""

    def __init__(self, arrays: Iterable[NDArray[Any]], name: str = "parameters") -> None:
        """Copy ``arrays`` without validation, so that NaN weights can be unpickled.

        skops restores a subclass of list by passing only its items.
        """
        super().__init__(_copy_aligned(np.asarray(array)) for array in arrays)
        self._name, self._shapes, self._dtype = name, [x.shape for x in self], self[0].dtype

    @classmethod
    def create_zeros(
        cls, name: str, shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]
    ) -> ParameterList:
        arrays = cls.__new__(cls)
        arrays.extend(allocate_aligned_zeros(shape, dtype) for shape in shapes)
        arrays._name, arrays._shapes, arrays._dtype = name, list(shapes), dtype
        return arrays

    __delitem__, __iadd__, __imul__ = map(
        _record_mutation, (list.__delitem__, list.__iadd__, list.__imul__)
    )
    append, clear, extend, insert = map(
        _record_mutation, (list.append, list.clear, list.extend, list.insert)
    )
    pop, remove, reverse, sort = map(
        _record_mutation, (list.pop, list.remove, list.reverse, list.sort)
    )

    @_record_mutation
    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice) and not isinstance(value, Iterable):
            raise TypeError(f"{self._name} must be a list of arrays, not {value!r}")
        arrays = list(self)
        arrays[index] = value
        self._validate_count(arrays)
        for layer_index, (old, new) in enumerate(zip(self, arrays, strict=True)):
            if new is not old:
                arrays[layer_index] = _copy_aligned(self._validate_array(layer_index, new))
        super().__setitem__(slice(None), arrays)

    def validate(self) -> list[NDArray[Any]]:
        """Return the arrays, validated again since they may have been edited in place."""
        self._validate_count(self)
        return [self._validate_array(index, array) for index, array in enumerate(self)]

    def _validate_count(self, arrays: list[Any]) -> None:
        if len(arrays) != len(self._shapes):
            count = len(self._shapes)
            raise ValueError(f"{self._name} needs {count} arrays, one per layer, not {len(arrays)}")

    def _validate_array(self, index: int, value: ArrayLike) -> NDArray[Any]:
        name, shape = f"{self._name}[{index}]", self._shapes[index]
        array = as_finite_array(value, name, self._dtype)
        if array.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return ParameterList, (list(self), self._name)


class IdentitySnapshot:
    """Detects whether any array in the `ParameterList`s ``lists`` has been replaced."""

    def __init__(self, lists: Sequence[list[NDArray[Any]]]) -> None:
        self._lists, self._token = lists, _last_mutation[0]
        self._arrays = [*itertools.chain(*lists)]

    def is_current(self) -> bool:
        if (token := _last_mutation[0]) is not self._token:
            pairs = itertools.zip_longest(itertools.chain(*self._lists), self._arrays)
            if any(array is not original for array, original in pairs):
                return False
            self._token = token
        return True


def _copy_aligned(array: NDArray[Any]) -> NDArray[Any]:
    copy = allocate_aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
