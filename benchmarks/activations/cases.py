"""Benchmark cases: a function or its derivative, on one array."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ranvier import activations

SIZES = 100, 100_000, 16_000_000
AXIS_LENGTHS = 3, 10, 1000
INPUT_STD = 3.0
"""The inputs' standard deviation, large enough to reach every branch of each function."""

Call = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function and its arguments, kept apart so that no wrapper is timed."""


class ActivationCase(NamedTuple):
    name: str
    is_derivative: bool
    dtype: str
    size: int
    length: int = 0
    """The length of the reduced axis, or 0 for an element-wise function."""
    axis: int = 0

    @property
    def label(self) -> str:
        layout = f", {'rows' if self.axis else 'columns'} of {self.length:,}" if self.length else ""
        method = (".vjp" if self.length else ".derivative") if self.is_derivative else ""
        return self.name + method + layout

    def make_arrays(self) -> list[np.ndarray]:
        """Return the input, and for a vector-Jacobian product the gradient."""
        if not self.length:
            return [_sample_inputs(self.size, self.dtype, 0)]
        count = self.size // self.length
        shape = (count, self.length) if self.axis else (self.length, count)
        return [
            _sample_inputs(self.size, self.dtype, seed)[: count * self.length].reshape(shape)
            for seed in range(1 + self.is_derivative)
        ]


def generate_cases(
    names: Iterable[str], dtypes: Iterable[str], sizes: Iterable[int]
) -> Iterator[ActivationCase]:
    for size in sizes:
        for dtype in dtypes:
            for name in names:
                for is_derivative in (False, True):
                    for layout in _list_layouts(name, size):
                        yield ActivationCase(name, is_derivative, dtype, size, *layout)


def _list_layouts(name: str, size: int) -> list[tuple[int, ...]]:
    if isinstance(activations.get(name), activations.Elementwise):
        return [()]
    return [(length, axis) for length in AXIS_LENGTHS if length <= size for axis in (1, 0)]


@functools.lru_cache(maxsize=2)
def _sample_inputs(size: int, dtype: str, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(size, dtype) * INPUT_STD
