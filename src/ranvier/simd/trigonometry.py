"""Vectorised sine and cosine, accurate to 3 ULP."""

import math

from ranvier.simd.exp_log import evaluate_polynomial, get_rounding_constant
from ranvier.simd.trace import Variable, if_then
from ranvier.simd.vector import Vector, any_lane, clamp, multiply_add, where

# (sin(r) - r) / r^3, in powers of r^2, for |r| <= pi / 2
_SINE_COEFFICIENTS = {
    4: (-0.1666666, 0.008333068, -0.00019809666, 2.605784e-06),
    8: (
        -0.16666666666666666,
        0.008333333333333207,
        -0.00019841269841212422,
        2.755731921154873e-06,
        -2.5052106901566453e-08,
        1.6058940814730823e-10,
        -7.643013448531541e-13,
        2.721347166800653e-15,
    ),
}
# Cody-Waite split of pi: each term is the rounded remainder of the earlier ones.
_PI_TERMS = {
    4: (3.1415927, -8.742278e-08, -3.430249e-15),
    8: (3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33),
}
# For larger |x|, rounding x / pi could leave r outside the polynomial's interval.
_MAX_ARGUMENT = {4: 2.0**15, 8: 2.0**32}


def sin(x: Vector) -> Vector:
    return _apply_libm_fallback(x, "sin", _compute_sine(x, 0.0))


def cos(x: Vector) -> Vector:
    return _apply_libm_fallback(x, "cos", _compute_sine(x, 0.5))


def _compute_sine(x: Vector, shift: float) -> Vector:
    """sin(x + shift·pi)."""
    itemsize = x.dtype.itemsize
    if shift:
        rounded = multiply_add(x, 1 / math.pi, shift) + get_rounding_constant(x)
    else:
        rounded = multiply_add(x, 1 / math.pi, get_rounding_constant(x))
    multiple = rounded - get_rounding_constant(x) - shift
    r = x
    for term in _PI_TERMS[itemsize]:
        r = multiply_add(multiple, -term, r)
    sine = multiply_add(r * r * r, evaluate_polynomial(r * r, _SINE_COEFFICIENTS[itemsize]), r)
    sine = clamp(sine, -1.0, 1.0)
    sign_if_odd = rounded.to_bits() << (8 * itemsize - 1)
    return Vector.from_bits(sine.to_bits() ^ sign_if_odd)


def _apply_libm_fallback(x: Vector, name: str, approximation: Vector) -> Vector:
    """Use libm's function ``name``, accurate but scalar, in lanes beyond `_MAX_ARGUMENT`."""
    is_large = abs(x) > _MAX_ARGUMENT[x.dtype.itemsize]
    result = Variable(approximation)
    with if_then(any_lane(is_large)):
        fallback = x.astype("float64").call_intrinsic(name).astype(x.dtype)
        result.value = where(is_large, fallback, approximation)
    return result.value
