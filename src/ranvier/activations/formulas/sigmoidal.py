"""Sigmoidal activations."""

from ranvier.activations.elementwise import elementwise
from ranvier.activations.metadata import ActivationMetadata
from ranvier.simd.exp_log import exp_nonpositive
from ranvier.simd.vector import Number, Vector, clamp, copysign, multiply_add, where


@elementwise(
    ActivationMetadata(
        formula="1 / (1 + e^-x)",
        range=(0, 1),
        max_derivative=0.25,
        zero_centered=False,
        saturates="both",
        initialization="glorot",
        used_in="binary classifier outputs; gates",
        problems="gradients vanish in deep networks: the derivative is at most 1/4",
        aliases=("logistic", "expit"),
    )
)
def sigmoid(x: Vector) -> tuple[Vector, Number]:
    """1 / (1 + e^-x).

    >>> sigmoid([-1.0, 1.0, 2.0])
    array([0.26894142, 0.73105858, 0.88079708])
    """
    exp_term = exp_nonpositive(-abs(x)).value()
    return sigmoid_from_exp(x, exp_term), exp_term / multiply_add(exp_term, exp_term + 2, 1.0)


@elementwise(
    ActivationMetadata(
        formula="(e^x - e^-x) / (e^x + e^-x)",
        range=(-1, 1),
        max_derivative=1,
        zero_centered=True,
        saturates="both",
        initialization="glorot",
        used_in="shallow and recurrent networks; fitting smooth functions",
        problems="gradients vanish once inputs are large, so it needs scaled data",
    )
)
def tanh(x: Vector) -> tuple[Vector, Number]:
    """(e^x - e^-x) / (e^x + e^-x).

    >>> tanh([-1.0, 0.0])
    array([-0.76159416,  0.        ])
    """
    exp_term = exp_nonpositive(abs(x) * -2)
    numerator = exp_term.expm1()
    divisor = numerator + 2
    return copysign(numerator / divisor, x), exp_term.multiply(x.coerce(4)) / (divisor * divisor)


@elementwise(
    ActivationMetadata(
        formula="x / (1 + |x|)",
        range=(-1, 1),
        max_derivative=1,
        zero_centered=True,
        saturates="both",
        initialization="glorot",
        used_in="an alternative to tanh that saturates more slowly",
        problems="outputs near ±1 require very large inputs",
    )
)
def softsign(x: Vector) -> tuple[Vector, Number]:
    """x / (1 + |x|).

    >>> softsign([-1.0, 3.0])
    array([-0.5 ,  0.75])
    """
    clamped = clamp(x, -1e30, 1e30)
    reciprocal = 1 / (abs(x) + 1)
    return clamped / (abs(clamped) + 1), reciprocal * reciprocal


def sigmoid_from_exp(x: Vector, exp_term: Vector) -> Vector:
    """Compute sigmoid(x) from ``exp_term``, which is e^-|x|."""
    return where(x >= 0, 1.0, exp_term) / (exp_term + 1)
