"""Smooth variants of ReLU: x times a gate that rises from 0 to 1."""

from fractions import Fraction
from math import inf

from ranvier.activations.elementwise import elementwise
from ranvier.activations.metadata import ActivationMetadata
from ranvier.simd.double_word import DoubleWord
from ranvier.simd.exp_log import Exponential, evaluate_polynomial, get_exp_range
from ranvier.simd.normal_cdf import SQRT_TWO_PI, compute_normal_tail
from ranvier.simd.vector import Number, Vector, clamp, maximum, minimum, multiply_add, where

# The gate of gelu_tanh is sigmoid(_LINEAR·x + _CUBIC·x³).
_LINEAR = Fraction("1.595769121605730711759784239737527474")  # 2·√(2/π)
_CUBIC = _LINEAR * Fraction("0.044715")
# By item size: the |x| at which that gate has underflowed while its argument is in exp's range.
_GELU_TANH_MAX_INPUT = {4: 11.2, 8: 21.8}
# Above this, mish(x) rounds to x and its derivative to 1, and e^4x still fits in float32.
_MISH_MAX_INPUT = 22.0


@elementwise(
    ActivationMetadata(
        formula="x·Φ(x)",
        range=(-0.17, inf),
        max_derivative=1.129,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="transformers, such as BERT",
        problems="slower than ReLU, and not monotonic",
    )
)
def gelu(x: Vector) -> tuple[Vector, Number]:
    """x·Φ(x), where Φ is the standard normal cumulative distribution function.

    >>> gelu([-1.0, 1.0])
    array([-0.15865525,  0.84134475])
    """
    magnitude, gaussian, divisor = compute_normal_tail(x)
    gate = gaussian.mantissa / divisor
    derivative = multiply_add(magnitude * (-1 / SQRT_TWO_PI), gaussian.mantissa, gate)
    return _reflect_from_negative(x, gaussian.scale(gate * -magnitude), gaussian.scale(derivative))


@elementwise(
    ActivationMetadata(
        formula="x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2",
        range=(-0.17, inf),
        max_derivative=1.129,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="models trained with this approximation of GELU, such as GPT-2",
        problems="differs from GELU by up to 0.0005, so the two are not interchangeable",
    )
)
def gelu_tanh(x: Vector) -> tuple[Vector, Number]:
    """x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2: PyTorch's ``gelu(x, approximate="tanh")``.

    >>> gelu_tanh([-1.0, 1.0])
    array([-0.15880801,  0.84119199])
    """
    magnitude = minimum(abs(x), _GELU_TANH_MAX_INPUT[x.dtype.itemsize])
    cubic = DoubleWord.from_constant(_LINEAR / _CUBIC, x).add_square(magnitude).multiply(magnitude)
    exp_term = Exponential(cubic.multiply(DoubleWord.from_constant(-_CUBIC, x)))
    inner_derivative = multiply_add(magnitude * magnitude, float(3 * _CUBIC), float(_LINEAR))
    return _sigmoid_gated(x, magnitude, exp_term, inner_derivative)


@elementwise(
    ActivationMetadata(
        formula="x·sigmoid(x)",
        range=(-0.2785, inf),
        max_derivative=1.1,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="EfficientNet, and the gated layers of language models",
        problems="slower than ReLU, and not monotonic",
        aliases=("swish",),
    )
)
def silu(x: Vector) -> tuple[Vector, Number]:
    """x·sigmoid(x), also called swish.

    >>> silu([-1.0, 1.0])
    array([-0.26894142,  0.73105858])
    """
    magnitude = minimum(abs(x), get_exp_range(x))
    return _sigmoid_gated(x, magnitude, Exponential(-magnitude), 1.0)


@elementwise(
    ActivationMetadata(
        formula="x·tanh(softplus(x))",
        range=(-0.3088, inf),
        max_derivative=1.088,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="YOLOv4; tabular regression",
        problems="slower than ReLU, not monotonic, and very similar to SiLU",
    )
)
def mish(x: Vector) -> tuple[Vector, Number]:
    """x·tanh(ln(1 + e^x)).

    >>> mish([-1.0, 1.0])
    array([-0.30340146,  0.86509839])
    """
    clamped = clamp(x, -get_exp_range(x), _MISH_MAX_INPUT)
    exp_term = Exponential(clamped)
    e = exp_term.value()
    divisor = multiply_add(e, e + 2, 2.0)
    # The gate is 1 - complement for x > 0, else e times that. The complement is at most 0.4.
    complement = where(x > 0, 2.0, multiply_add(e, e, e)) / divisor
    product = multiply_add(clamped, exp_term.remainder, clamped)
    negative_value = exp_term.scale(multiply_add(-product, complement, product))
    # The derivative is 1 + positive_numerator / divisor², or e·negative_numerator / divisor².
    # The expanded polynomials minimize cancellation.
    four_x = clamped * 4
    positive_numerator = evaluate_polynomial(e, (-4.0, four_x - 4, four_x - 2))
    negative_numerator = evaluate_polynomial(e, (four_x + 4, four_x + 6, 4.0, 1.0))
    ratio = where(x > 0, positive_numerator, negative_numerator) / (divisor * divisor)
    return (
        where(x > 0, multiply_add(-clamped, complement, x), negative_value),
        where(x > 0, ratio + 1, exp_term.multiply(ratio)),
    )


def _sigmoid_gated(
    x: Vector, magnitude: Vector, exp_term: Exponential, inner_derivative: Number
) -> tuple[Vector, Number]:
    """x·sigmoid(g(x)) for an odd g, from |x|, e^-g(|x|) and g'(|x|)."""
    divisor = exp_term.value() + 1
    gate = exp_term.mantissa / divisor
    derivative = gate * multiply_add(-magnitude, inner_derivative, divisor) / divisor
    return _reflect_from_negative(x, exp_term.scale(gate * -magnitude), exp_term.scale(derivative))


def _reflect_from_negative(x: Vector, value: Vector, derivative: Vector) -> tuple[Vector, Number]:
    """Map results at -|x| to x. If gate(x) + gate(-x) = 1, then f(x) = x + f(-x)."""
    return maximum(x, 0.0) + value, where(x > 0, 1 - derivative, derivative)
