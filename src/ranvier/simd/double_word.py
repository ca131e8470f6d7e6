"""Double-word arithmetic: a value and its rounding error.

An exponential turns its argument's absolute error into a relative error, so rounding an argument of
100 costs about 100 ULP. A `DoubleWord` keeps those bits.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ranvier.simd.vector import Vector, multiply_add


class DoubleWord(NamedTuple):
    """The unevaluated sum ``high + low``, with ``|low| << |high|``. Requires fused multiply-add."""

    high: Vector
    low: Vector

    @staticmethod
    def from_constant(value: Fraction, like: Vector) -> DoubleWord:
        """Split ``value`` in the dtype of ``like``, zeroing the last third of ``high``'s bits."""
        bit_count = (np.finfo(like.dtype).nmant + 1) * 2 // 3
        quantum = Fraction(2) ** (math.frexp(value)[1] - bit_count)
        high = round(value / quantum) * quantum
        return DoubleWord(like.coerce(high), like.coerce(value - high))

    @staticmethod
    def from_product(a: Vector, b: Vector) -> DoubleWord:
        high = a * b
        return DoubleWord(high, multiply_add(a, b, -high))

    def add_square(self, x: Vector) -> DoubleWord:
        """Return ``self + x²``, for a `from_constant` and a sum below 256 times ``self``."""
        high = multiply_add(x, x, self.high)
        return DoubleWord(high, multiply_add(x, x, self.high - high) + self.low)

    def multiply(self, factor: Vector | DoubleWord) -> DoubleWord:
        if isinstance(factor, DoubleWord):
            high, low = self.multiply(factor.high)
            return DoubleWord(high, multiply_add(self.high, factor.low, low))
        high, low = DoubleWord.from_product(self.high, factor)
        return DoubleWord(high, multiply_add(self.low, factor, low))
