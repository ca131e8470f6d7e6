"""Vectorised exponentials and logarithms, accurate to 2 ULP.

Each applies range reduction, then a polynomial. Coefficients are keyed by item size, lowest degree
first. Here and in `normal_cdf` and `trigonometry` they minimise the result's maximum relative
error: Lawson's algorithm in mpmath, refitted after rounding each coefficient.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ranvier.simd.double_word import DoubleWord
from ranvier.simd.vector import Number, Vector, clamp, maximum, multiply_add, where

# (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP_COEFFICIENTS = {
    4: (0.49999997, 0.16666542, 0.0416675, 0.008366732, 0.0013865171),
    8: (
        0.5000000000000006,
        0.16666666666666596,
        0.04166666666657294,
        0.008333333333384502,
        0.0013888888932731642,
        0.00019841269731222676,
        2.4801503910159566e-05,
        2.7557395388261597e-06,
        2.7626574648029187e-07,
        2.50580378685069e-08,
    ),
}
# (ln((1 + s) / (1 - s)) - 2s) / s^3, in powers of s^2, for |s| <= 1/3
_LOG_COEFFICIENTS = {
    4: (0.6666641, 0.40021735, 0.2799863, 0.280267),
    8: (
        0.6666666666666631,
        0.40000000000156155,
        0.28571428547967437,
        0.22222223963646143,
        0.18181744114817416,
        0.1538655627272706,
        0.13301017430169718,
        0.12105765600927466,
        0.0834140777672471,
        0.17016302461738378,
    ),
}
_LN2 = Fraction("0.693147180559945309417232121458176568")
# Added to the exponent of each power of two, so that it is never subnormal.
_EXPONENT_OFFSET = {4: 48, 8: 106}
_MAX_HORNER_TERMS = 6


class Exponential:
    """e^x as ``2^exponent * (1 + remainder)``, for ``|x| <= get_exp_range(x)``.

    The methods also require x <= 40. Multiply before `scale`, so that a subnormal result is rounded
    only once.
    """

    def __init__(self, x: Vector | DoubleWord) -> None:
        high = x.high if isinstance(x, DoubleWord) else x
        finfo, offset = np.finfo(high.dtype), _EXPONENT_OFFSET[high.dtype.itemsize]
        biased_constant = get_rounding_constant(high) + (finfo.maxexp - 1 + offset)
        rounded = multiply_add(high, float(1 / _LN2), biased_constant)
        self.exponent = rounded - biased_constant
        self._power = Vector.from_bits(rounded.to_bits() << int(finfo.nmant))
        self._correction = 2.0**-offset
        minus_ln2 = DoubleWord.from_constant(-_LN2, high)
        r = multiply_add(self.exponent, minus_ln2.high, high)
        if isinstance(x, DoubleWord):
            r += multiply_add(self.exponent, minus_ln2.low, x.low)
        else:
            r = multiply_add(self.exponent, minus_ln2.low, r)
        coefficients = _EXP_COEFFICIENTS[r.dtype.itemsize]
        self.remainder = multiply_add(r * r, evaluate_polynomial(r, coefficients), r)
        self.mantissa = self.remainder + 1

    def scale(self, factor: Vector) -> Vector:
        """Return ``factor * 2^exponent``."""
        return factor * self._power * self._correction

    def value(self) -> Vector:
        return multiply_add(self._power, self.remainder, self._power) * self._correction

    def multiply(self, factor: Vector) -> Vector:
        return self.scale(multiply_add(factor, self.remainder, factor))

    def expm1(self) -> Vector:
        """Return e^x - 1, without cancellation near zero."""
        power = self.scale(self.remainder.coerce(1))
        return multiply_add(power, self.remainder, power - 1)


def get_exp_range(like: Vector) -> float:
    """Return the maximum |x| of an `Exponential` in ``like``'s dtype; 1e6·e^-|x| underflows."""
    return (_EXPONENT_OFFSET[like.dtype.itemsize] - int(np.finfo(like.dtype).minexp)) * math.log(2)


def exp_nonpositive(x: Vector) -> Exponential:
    """e^x for x <= 0, cheaper than `exp`. The result is undefined for large positive x."""
    return Exponential(maximum(x, -get_exp_range(x)))


def exp(x: Vector) -> Vector:
    """e^x over the full range, subnormal results included."""
    power = _exp_clamped(x)
    return ldexp(power.mantissa, power.exponent)


def expm1(x: Vector) -> Vector:
    """e^x - 1 over the full range, without cancellation near zero."""
    return where(x > 40, exp(x), _exp_clamped(x).expm1())


def log(x: Vector) -> Vector:
    """ln(x) over the full range."""
    finfo = np.finfo(x.dtype)
    subnormal_shift = where(x < finfo.smallest_normal, x.coerce(finfo.nmant), 0.0)
    exponent = _round_log2(ldexp(x, subnormal_shift)) - subnormal_shift
    return _reconstruct_log(x, exponent, ldexp(x, -exponent) - 1)


def log1p(x: Vector) -> Vector:
    """ln(1 + x) over the full range, without cancellation near zero."""
    exponent = _round_log2(x + 1)
    scale = ldexp(x.coerce(1), -exponent)
    return _reconstruct_log(x + 1, exponent, multiply_add(x, scale, scale - 1))


def log1p_near_zero(x: Vector) -> Vector:
    """ln(1 + x) for x from -1/2 to 1."""
    s = x / (x + 2)
    series = evaluate_polynomial(s * s, _LOG_COEFFICIENTS[x.dtype.itemsize])
    # 2s + s³·series, with 2s written as x - sx so that the leading term has no error.
    return multiply_add(s, multiply_add(s * s, series, -x), x)


def evaluate_polynomial(x: Vector, coefficients: Sequence[Number]) -> Vector:
    if len(coefficients) > _MAX_HORNER_TERMS:
        # Horner's rule is one dependency chain; two independent halves hide its latency.
        even, odd = (evaluate_polynomial(x * x, coefficients[parity::2]) for parity in (0, 1))
        return multiply_add(odd, x, even)
    result = x.coerce(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = multiply_add(result, x, coefficient)
    return result


def get_rounding_constant(like: Vector) -> Vector:
    """Return c such that ``x + c`` holds ``round(x)`` in its low bits, in ``like``'s dtype."""
    return like.coerce(1.5 * 2.0 ** np.finfo(like.dtype).nmant)


def ldexp(x: Vector, exponent: Vector) -> Vector:
    """Return ``x * 2^exponent``, for integers up to twice the dtype's maximum exponent in size."""
    finfo = np.finfo(x.dtype)
    # Two factors, each with half of the exponent. The shift drops the rounding constant's bits.
    biased = (exponent + (get_rounding_constant(x) + 2 * (finfo.maxexp - 1))).to_bits()
    half = biased >> 1
    first, second = (Vector.from_bits(bits << int(finfo.nmant)) for bits in (half, biased - half))
    return x * first * second


def _exp_clamped(x: Vector) -> Exponential:
    return Exponential(clamp(x, -get_exp_range(x), get_exp_range(x)))


def _round_log2(x: Vector) -> Vector:
    """Return ``round(log2(x))`` for normal ``x``."""
    exponent = (x.to_bits() - x.coerce(math.sqrt(0.5)).to_bits()) >> int(np.finfo(x.dtype).nmant)
    constant = get_rounding_constant(x)
    return Vector.from_bits(exponent + constant.to_bits()) - constant


def _reconstruct_log(x: Vector, exponent: Vector, remainder: Vector) -> Vector:
    """Return ln(x), where a positive finite ``x`` equals ``2^exponent * (1 + remainder)``."""
    high, low = DoubleWord.from_constant(_LN2, x)
    finite = multiply_add(exponent, high, multiply_add(exponent, low, log1p_near_zero(remainder)))
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), finite, special)
