"""Derivative rules for the NumPy functions that a user-defined activation may call.

A rule returns the function's value, then its partial derivative with respect to each argument.
Conditions are the numbers 0 and 1, so ``x * (x > 0)`` works as it does in NumPy.
"""

import functools
import math
import operator
from collections.abc import Callable

from ranvier.activations.formulas.exponential import exp, softplus
from ranvier.activations.formulas.periodic import sine
from ranvier.activations.formulas.sigmoidal import sigmoid, tanh
from ranvier.simd import exp_log
from ranvier.simd.trace import Mask
from ranvier.simd.trigonometry import cos, sin
from ranvier.simd.vector import Number, Vector, copysign, is_nan, maximum, sqrt, where

ValueAndPartials = tuple[Vector, *tuple[Number, ...]]
DerivativeRule = Callable[..., ValueAndPartials]

_MAX_INTEGER_EXPONENT = 32


def make_power_rule(exponent: float) -> DerivativeRule:
    """Create the rule for ``x ** exponent``. Small integers and 0.5 need no logarithm."""
    if exponent == 0.5:
        return _sqrt
    if exponent.is_integer() and abs(exponent) <= _MAX_INTEGER_EXPONENT:
        power = int(exponent)
        return lambda x: (_integer_power(x, power), _integer_power(x, power - 1) * power)
    return functools.partial(_constant_power, exponent)


def _integer_power(x: Vector, exponent: int) -> Vector:
    if exponent <= 0:
        return 1 / _integer_power(x, -exponent) if exponent else x.coerce(1)
    even_part = _integer_power(x * x, exponent // 2)
    return even_part * x if exponent % 2 else even_part


def _constant_power(exponent: float, x: Vector) -> ValueAndPartials:
    value, derivative, _ = _power(x, x.coerce(exponent))
    return value, derivative


def _power(base: Vector, exponent: Vector) -> tuple[Vector, Vector, Vector]:
    logarithm = exp_log.log(abs(base))

    def raise_to(power: Vector) -> Vector:
        magnitude = where(power == 0, 1.0, exp_log.exp(logarithm * power))
        odd_or_nan = where(_is_integer(power), -magnitude, math.nan)
        return where((base < 0) & ~_is_integer(power * 0.5), odd_or_nan, magnitude)

    value = raise_to(exponent)
    return value, raise_to(exponent - 1) * exponent, value * logarithm


def _is_integer(x: Vector) -> Mask:
    return x.call_intrinsic("floor") == x


def _sqrt(x: Vector) -> ValueAndPartials:
    return sqrt(x), 0.5 / sqrt(x)


def _sign(x: Vector) -> Vector:
    return where(abs(x) > 0, copysign(x.coerce(1), x), x)


def _select(condition: Mask, a: Vector, b: Vector) -> tuple[Vector, Vector, Vector]:
    return where(condition, a, b), where(condition, 1.0, 0.0), where(condition, 0.0, 1.0)


def _where(condition: Vector, a: Vector, b: Vector) -> ValueAndPartials:
    value, partial_a, partial_b = _select(condition != 0, a, b)
    return value, 0.0, partial_a, partial_b


def _logaddexp(a: Vector, b: Vector) -> ValueAndPartials:
    difference = where(a == b, 0.0, a - b)  # The difference of equal infinities would be NaN.
    value = maximum(a, b) + softplus.formula(-abs(difference))[0]
    return value, sigmoid.formula(difference)[0], sigmoid.formula(-difference)[0]


def _make_predicate_rule(predicate: Callable[..., Mask]) -> DerivativeRule:
    return lambda *operands: (where(predicate(*operands), 1.0, 0.0), *(0.0 for _ in operands))


def _make_logical_rule(combine: Callable[..., Mask]) -> DerivativeRule:
    return _make_predicate_rule(lambda *operands: combine(*(operand != 0 for operand in operands)))


DERIVATIVE_RULES: dict[str, DerivativeRule] = {
    "add": lambda a, b: (a + b, 1.0, 1.0),
    "subtract": lambda a, b: (a - b, 1.0, -1.0),
    "multiply": lambda a, b: (a * b, b, a),
    "divide": lambda a, b: (a / b, 1 / b, -(a / b) / b),
    "positive": lambda x: (x, 1.0),
    "negative": lambda x: (-x, -1.0),
    "reciprocal": make_power_rule(-1.0),
    "square": make_power_rule(2.0),
    "sqrt": _sqrt,
    "power": _power,
    "absolute": lambda x: (abs(x), _sign(x)),
    "sign": lambda x: (_sign(x), 0.0),
    "floor": lambda x: (x.call_intrinsic("floor"), 0.0),
    "exp": exp.formula,
    "expm1": lambda x: (exp_log.expm1(x), exp_log.exp(x)),
    "log": lambda x: (exp_log.log(x), 1 / x),
    "log1p": lambda x: (exp_log.log1p(x), 1 / (x + 1)),
    "logaddexp": _logaddexp,
    "tanh": tanh.formula,
    "expit": sigmoid.formula,
    "sin": sine.formula,
    "cos": lambda x: (cos(x), -sin(x)),
    "maximum": lambda a, b: _select((a > b) | is_nan(a), a, b),
    "minimum": lambda a, b: _select((a < b) | is_nan(a), a, b),
    "where": _where,
    "less": _make_predicate_rule(operator.lt),
    "less_equal": _make_predicate_rule(operator.le),
    "greater": _make_predicate_rule(operator.gt),
    "greater_equal": _make_predicate_rule(operator.ge),
    "equal": _make_predicate_rule(operator.eq),
    "not_equal": _make_predicate_rule(operator.ne),
    "bitwise_and": _make_logical_rule(operator.and_),
    "bitwise_or": _make_logical_rule(operator.or_),
    "invert": _make_logical_rule(operator.invert),
}
