"""Inputs that are computed from pairs of a table's inputs."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier.typing import Array

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "difference": operator.sub,
    "ratio": operator.truediv,
    "product": operator.mul,
}
CROSS = "cross"
MAX_CROSS_MAGNITUDE = 2**24
"""Bounds the integers of a cross, so that its arithmetic is exact in float64."""


class GeneratedInput(NamedTuple):
    """A number, or for a cross, a category that identifies a pair of integers or categories."""

    operation: str
    left: int
    right: int
    limits: tuple[int, ...] = ()
    """For a cross, the minimum and maximum of the left input, and those of the right."""
    category_count: int = 0
    """For a cross. If there are more pairs, they share categories."""

    def compute(self, left: Any, right: Any) -> Any:
        """Apply the operation to arrays, or to ONNX tensors. An infinite result becomes NaN."""
        if self.operation != CROSS:
            result = ARITHMETIC[self.operation](left, right)
            return result + (result - result)
        left_min, left_max, right_min, right_max = self.limits
        row = (np.clip(left, left_min, left_max) - left_min) // 1
        column = (np.clip(right, right_min, right_max) - right_min) // 1
        return (row * (right_max - right_min + 1) + column) % self.category_count


def append_generated(values: Array, generated: Sequence[GeneratedInput]) -> Array:
    """Return ``values`` with a column for each of ``generated``, in column-major order."""
    if not generated:
        return values
    input_count = values.shape[1]
    columns = np.empty((input_count + len(generated), len(values)))
    columns[:input_count] = values.T
    with np.errstate(all="ignore"):
        for index, item in enumerate(generated, input_count):
            columns[index] = item.compute(columns[item.left], columns[item.right])
    return columns.T
