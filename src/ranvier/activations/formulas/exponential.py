"""The exponential, and activations that are exponential on one side and linear on the other."""

from math import inf

import numpy as np

from ranvier.activations.elementwise import elementwise
from ranvier.activations.formulas.sigmoidal import sigmoid_from_exp
from ranvier.activations.metadata import ActivationMetadata
from ranvier.simd import exp_log
from ranvier.simd.double_word import DoubleWord
from ranvier.simd.exp_log import Exponential, exp_nonpositive, get_exp_range, log1p_near_zero
from ranvier.simd.vector import Number, Vector, clamp, maximum, minimum, multiply_add, where
from ranvier.validation import validate_float

# Klambauer et al. (2017): with these, a layer keeps a mean of 0 and a variance of 1.
_SELU_SCALE = 1.0507009873554805
_SELU_NEGATIVE_SCALE = 1.7580993408473768  # _SELU_SCALE times the paper's alpha.
# Below this magnitude, e^x - 1 rounds to x in either precision.
_LINEAR_THRESHOLD = 2.0**-60


@elementwise(
    ActivationMetadata(
        formula="e^x",
        range=(0, inf),
        max_derivative=inf,
        zero_centered=False,
        saturates="below",
        initialization="glorot",
        used_in="an output that must be positive, such as a Poisson rate",
        problems="values and gradients explode; float32 overflows above 88.7",
        aliases=("exponential",),
    )
)
def exp(x: Vector) -> tuple[Vector, Number]:
    """e^x.

    >>> exp([0.0, 1.0])
    array([1.        , 2.71828183])
    """
    value = exp_log.exp(x)
    return value, value


@elementwise(
    ActivationMetadata(
        formula="x if x > 0, else alpha·(e^x - 1)",
        range=(-1, inf),
        max_derivative=1,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="hidden layers, to keep the mean output near zero",
        problems="very negative inputs get almost no gradient",
    )
)
def elu(x: Vector, alpha: Number = 1.0) -> tuple[Vector, Number]:
    """x if x > 0, else alpha·(e^x - 1), which tends to minus ``alpha``.

    >>> elu([-1.0, 2.0])
    array([-0.63212056,  2.        ])
    """
    return _exponential_linear(x, x.coerce(alpha), 1.0)


@elementwise(
    ActivationMetadata(
        formula="1.0507·elu(x, alpha=1.6733)",
        range=(-1.758, inf),
        max_derivative=1.758,
        zero_centered=False,
        saturates="below",
        initialization="lecun",
        used_in="self-normalizing feedforward networks",
        problems="requires standardized inputs and LeCun initialization; incompatible with dropout",
    )
)
def selu(x: Vector) -> tuple[Vector, Number]:
    """1.0507·x if x > 0, else 1.7581·(e^x - 1).

    >>> selu([-1.0, 1.0])
    array([-1.11133074,  1.05070099])
    """
    return _exponential_linear(x, x.coerce(_SELU_NEGATIVE_SCALE), _SELU_SCALE)


@elementwise(
    ActivationMetadata(
        formula="x if x > 0, else alpha·(e^(x/alpha) - 1)",
        range=(-1, inf),
        max_derivative=1,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="a variant of ELU whose derivative is continuous for any alpha",
        problems="very negative inputs get almost no gradient",
    ),
    validator=lambda alpha: validate_float(alpha, "alpha", above=0),
)
def celu(x: Vector, alpha: Number = 1.0) -> tuple[Vector, Number]:
    """x if x > 0, else alpha·(e^(x/alpha) - 1), for a positive ``alpha``.

    >>> celu([-1.0, 2.0], alpha=2)
    array([-0.78693868,  2.        ])
    """
    alpha = _clamp_invertible(x.coerce(alpha))
    inverse_alpha = 1 / alpha
    clamped = maximum(x, -_clamp_finite(alpha * get_exp_range(x)))
    ratio = clamped * inverse_alpha
    exp_term = Exponential(DoubleWord(ratio, multiply_add(ratio, -alpha, clamped) * inverse_alpha))
    is_linear = ratio > -_LINEAR_THRESHOLD
    return where(is_linear, x, exp_term.expm1() * alpha), where(is_linear, 1.0, exp_term.value())


@elementwise(
    ActivationMetadata(
        formula="ln(1 + e^(beta·x)) / beta",
        range=(0, inf),
        max_derivative=1,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="an output that must be positive, such as a variance; a smooth ReLU",
        problems="never exactly zero, and as a hidden layer it usually learns slower than ReLU",
    ),
    validator=lambda beta: validate_float(beta, "beta", above=0),
)
def softplus(x: Vector, beta: Number = 1.0) -> tuple[Vector, Number]:
    """ln(1 + e^(beta·x)) / beta, for a positive ``beta``. It tends to ReLU as ``beta`` grows.

    >>> softplus([-1.0, 0.0, 2.0])
    array([0.31326169, 0.69314718, 2.12692801])
    """
    beta = _clamp_invertible(x.coerce(beta))
    magnitude = minimum(abs(x), _clamp_finite(get_exp_range(x) / beta))
    exp_term = Exponential(DoubleWord.from_product(magnitude, -beta)).value()
    value = multiply_add(log1p_near_zero(exp_term), 1 / beta, maximum(x, 0.0))
    return value, sigmoid_from_exp(x, exp_term)


@elementwise(
    ActivationMetadata(
        formula="-ln(1 + e^-x)",
        range=(-inf, 0),
        max_derivative=1,
        zero_centered=False,
        saturates="above",
        initialization="he",
        used_in="log-probabilities of binary outcomes; ranking losses",
        problems="always negative, so rarely used in hidden layers",
    )
)
def log_sigmoid(x: Vector) -> tuple[Vector, Number]:
    """ln(sigmoid(x)), accurate where the sigmoid itself rounds to 0 or 1.

    >>> log_sigmoid([-1000.0, 40.0])
    array([-1.00000000e+03, -4.24835426e-18])
    """
    exp_term = exp_nonpositive(-abs(x)).value()
    return minimum(x, 0.0) - log1p_near_zero(exp_term), sigmoid_from_exp(-x, exp_term)


def _exponential_linear(
    x: Vector, negative_scale: Vector, positive_scale: float
) -> tuple[Vector, Number]:
    exp_term = exp_nonpositive(x)
    value = where(x > 0, x * positive_scale, exp_term.expm1() * negative_scale)
    return value, where(x > 0, positive_scale, exp_term.value() * negative_scale)


def _clamp_finite(bound: Vector) -> Vector:
    return minimum(bound, float(np.finfo(bound.dtype).max))


def _clamp_invertible(parameter: Vector) -> Vector:
    """Keep ``parameter`` and its reciprocal normal: float32 may round it to zero or infinity."""
    smallest = float(np.finfo(parameter.dtype).smallest_normal)
    return clamp(parameter, smallest, 1 / smallest)
