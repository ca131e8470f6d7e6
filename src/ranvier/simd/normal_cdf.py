"""The tail of the standard normal distribution, without the cancellation of 1 - erf."""

from typing import NamedTuple

from ranvier.simd.double_word import DoubleWord
from ranvier.simd.exp_log import Exponential, evaluate_polynomial
from ranvier.simd.vector import Vector, minimum, multiply_add

# P(X > t) = e^(-t²/2) / (2 + √(2π)·t - t·w(t)), where w is this rational function. Its term is
# under a fifth of the divisor, which damps its rounding error.
_NUMERATOR = {
    4: (0.9108576, 0.5599065, 0.1577922, 0.019399062),
    8: (
        0.9108591530252966,
        1.1558647128465787,
        0.7268846583601439,
        0.28874687641768193,
        0.07845389351405087,
        0.014878642923285819,
        0.0019265092278254324,
        0.0001568135321988155,
        6.2424334925458065e-06,
    ),
}
_DENOMINATOR = {
    4: (1.0, 0.91466135, 0.39505303, 0.0910003, 0.009700698),
    8: (
        1.0,
        1.568962943212674,
        1.2160381425119045,
        0.5986925754729742,
        0.20441747167109828,
        0.05000973791218539,
        0.008768064323230644,
        0.0010664257148242063,
        8.231863121311985e-05,
        3.121216746056474e-06,
    ),
}
# Upper bound of the fitted interval; the density has already underflowed there.
_MAX_ARGUMENT = {4: 15.0, 8: 39.0}
SQRT_TWO_PI = 2.5066282746310007


class NormalTail(NamedTuple):
    """P(X > ``distance``) = ``gaussian / divisor``, for standard normal X."""

    distance: Vector
    gaussian: Exponential
    """e^(-distance²/2)."""
    divisor: Vector


def compute_normal_tail(x: Vector) -> NormalTail:
    """Return the terms of P(X > |x|)."""
    itemsize = x.dtype.itemsize
    t = minimum(abs(x), _MAX_ARGUMENT[itemsize])
    w = evaluate_polynomial(t, _NUMERATOR[itemsize]) / evaluate_polynomial(
        t, _DENOMINATOR[itemsize]
    )
    divisor = multiply_add(t, SQRT_TWO_PI, multiply_add(-t, w, 2.0))
    return NormalTail(t, Exponential(DoubleWord.from_product(t, t * -0.5)), divisor)
