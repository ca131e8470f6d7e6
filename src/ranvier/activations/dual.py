"""Forward-mode automatic differentiation of NumPy code with traced dual numbers."""

import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ranvier.activations.base import Activation, get
from ranvier.activations.derivative_rules import DERIVATIVE_RULES, DerivativeRule, make_power_rule
from ranvier.activations.elementwise import Elementwise
from ranvier.simd.vector import Number, Vector, as_vector, is_nan, where


class Dual(NDArrayOperatorsMixin):
    """A value and its derivative with respect to the activation's input."""

    def __init__(self, value: Vector, derivative: Number = 0.0) -> None:
        self.value = value
        self.derivative = derivative

    def activate(self, activation: str | Activation, **parameters: float | Dual) -> Dual:
        """Apply the element-wise ``activation`` with ``parameters``. ``gelu(x)`` calls this."""
        constants = {
            name: value for name, value in parameters.items() if not isinstance(value, Dual)
        }
        resolved = get(activation).using(**constants)
        if not isinstance(resolved, Elementwise):
            raise TypeError(f"{resolved.name} is not element-wise")
        arguments = [as_dual(parameters.pop(*item)) for item in resolved.parameters.items()]
        if parameters or not all(_is_constant(dual.derivative, 0.0) for dual in arguments):
            names = ", ".join(resolved.parameters) or "none"
            raise TypeError(f"{resolved.name}'s parameters are {names}, and cannot depend on x")
        return apply_chain_rule(
            lambda x: resolved.formula(x, *(dual.value for dual in arguments)), self
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Dual:
        out = options.pop("out", None)  # NumPy passes out for in-place operators.
        if method != "__call__" or options or ufunc.__name__ not in DERIVATIVE_RULES:
            raise _make_unsupported_error(
                ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            )
        if ufunc is np.power and isinstance(inputs[1], numbers.Real):
            result = apply_chain_rule(make_power_rule(float(inputs[1])), inputs[0])
        else:
            result = apply_chain_rule(DERIVATIVE_RULES[ufunc.__name__], *inputs)
        if out:
            out[0].value, out[0].derivative = result.value, result.derivative
        return result

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any, options: Any
    ) -> Any:
        if function is np.where and len(arguments) == 3:
            return apply_chain_rule(DERIVATIVE_RULES["where"], *arguments)
        if function is np.clip:
            return self._clip(*arguments, **options)
        raise _make_unsupported_error(function.__name__)

    @staticmethod
    def _clip(x: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
        low, high = bounds.get("min", a_min), bounds.get("max", a_max)
        x = x if low is None else np.maximum(x, low)
        return x if high is None else np.minimum(x, high)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced activation cannot use if, and, or, min or max on its arguments;"
            " write np.where(x > 0, a, b), &, |, np.minimum or np.maximum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            "a traced activation cannot pass its arguments to math functions or float;"
            " write np.exp(x) for math.exp(x), and so on"
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("inside an activation x is a scalar, not an array")


def as_dual(operand: object) -> Dual:
    """Convert ``operand`` to a dual number. A constant has a derivative of zero."""
    if isinstance(operand, Dual):
        return operand
    if isinstance(operand, numbers.Real | np.bool_):
        return Dual(as_vector(float(operand)))
    raise TypeError(f"an activation must compute with scalars and return one, not {operand!r}")


def apply_chain_rule(rule: DerivativeRule, *operands: object) -> Dual:
    """Evaluate ``rule`` on ``operands``, and propagate derivatives by the chain rule."""
    duals = [as_dual(operand) for operand in operands]
    value, *partials = rule(*(dual.value for dual in duals))
    terms = [
        _multiply_or_zero(partial, dual.derivative)
        for partial, dual in zip(partials, duals, strict=True)
        if not (_is_constant(partial, 0.0) or _is_constant(dual.derivative, 0.0))
    ]
    return Dual(value, sum(terms[1:], terms[0]) if terms else 0.0)


def _multiply_or_zero(a: Number, b: Number) -> Number:
    """Return a·b, with NaN replaced by zero.

    The unselected branch of `np.where` may have any derivative, and overflow in
    ``1 / (1 + np.exp(-x))`` multiplies zero by infinity. In both cases the correct term is zero.
    """
    if _is_constant(a, 1.0) or _is_constant(b, 1.0):
        return a * b
    product = as_vector(a * b)
    return where(is_nan(product), 0.0, product)


def _is_constant(number: Number, constant: float) -> bool:
    return isinstance(number, float) and number == constant


def _make_unsupported_error(name: str) -> TypeError:
    supported = ", ".join(sorted([*DERIVATIVE_RULES, "clip"]))
    return TypeError(f"an activation cannot use {name} in this form; it supports {supported}")
