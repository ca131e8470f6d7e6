"""Translate NumPy ufuncs and activations to ONNX operators. Operands are `graph.Tensor`s."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from ranvier import activations
from ranvier.activations import Activation
from ranvier.activations.custom import CustomActivation
from ranvier.simd.ir_interpreter import interpret_formula

ARITHMETIC_OPS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    **{name: name.title() for name in ("reciprocal", "sqrt", "sign", "floor")},
    **{name: name.title() for name in ("exp", "log", "tanh", "sin")},
}
COMPARISON_OPS = {
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
}
LOGICAL_OPS = {"bitwise_and": "And", "bitwise_or": "Or", "invert": "Not"}


def _log1p(x: Any) -> Any:
    """The factor x / (total - 1) corrects the rounding error of 1 + x."""
    total = x + 1
    return np.where((total == 1) | (x == np.inf), x, x / (total - 1) * np.log(total))


def _expm1(x: Any) -> Any:
    power = np.exp(x)
    return np.where(abs(x) < 1, np.tanh(x * 0.5) * (power + 1), power - 1)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(-abs(np.where(a == b, 0, a - b))))


COMPOSITE_OPS: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x * 1,
    "square": lambda x: x * x,
    "not_equal": lambda a, b: ~(a == b),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - a // b * b,
    # Older runtimes have no Cos in float64.
    "cos": lambda x: (
        x.apply_operator("Cos") if x.dtype == np.float32 else 1 - 2 * np.square(np.sin(x / 2))
    ),
    "log1p": _log1p,
    "expm1": _expm1,
    "logaddexp": _logaddexp,
    # ONNX Runtime's Sigmoid has a large relative error for small results.
    "expit": lambda x: np.reciprocal(np.exp(-x) + 1),
}


_NATIVE_OPS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: x.apply_operator("Relu"),
    "exp": np.exp,
    "sine": np.sin,
    "tanh": np.tanh,
    "sigmoid": expit,
    "softmax": lambda x: x.apply_operator("Softmax"),
    "log_softmax": lambda x: x.apply_operator("LogSoftmax"),
}
_FUSED_FLOAT32_OPS: dict[str, Callable[..., Any]] = {
    "sigmoid": lambda x: x.apply_operator("Sigmoid"),
    "silu": lambda x: x * x.apply_operator("Sigmoid"),
    "leaky_relu": lambda x, slope: x.apply_operator("LeakyRelu", alpha=slope),
    "elu": lambda x, alpha: x.apply_operator("Elu", alpha=alpha),
    "celu": lambda x, alpha: x.apply_operator("Celu", alpha=alpha),
    "selu": lambda x: x.apply_operator("Selu"),
    "softplus": lambda x, beta: x.apply_operator("Softplus") if beta == 1 else None,
    "log_sigmoid": lambda x: -(-x).apply_operator("Softplus"),
    "gelu": lambda x: x.apply_operator("Gelu"),
    "gelu_tanh": lambda x: x.apply_operator("Gelu", approximate="tanh"),
    "mish": lambda x: x.apply_operator("Mish"),
}
"""ONNX Runtime implements these only in float32, with a large relative error near zero. That is
acceptable in a hidden layer, and one node replaces the dozens of a traced formula."""


def emit_activation(x: Any, activation: Activation, is_hidden: bool = False) -> Any:
    """Apply ``activation`` to the tensor ``x``. ``is_hidden`` permits `_FUSED_FLOAT32_OPS`."""
    name, parameters = activation.name, activation.parameters
    if isinstance(activation, CustomActivation):
        return _emit_custom_activation(x, activation)
    if activation == activations.linear:
        return x
    can_fuse = is_hidden and x.dtype == np.float32 and name in _FUSED_FLOAT32_OPS
    if can_fuse and (result := _FUSED_FLOAT32_OPS[name](x, **parameters)) is not None:
        return result
    if name in _NATIVE_OPS:
        return _NATIVE_OPS[name](x)
    return interpret_formula(
        lambda *args: activation.formula(*args)[0], x, [*parameters.values()], x.dtype
    )


def _emit_custom_activation(x: Any, activation: CustomActivation) -> Any:
    """Trace the user's function on a copy of ``x``, since it may modify its argument in place."""
    function = vars(activation.formula)["__wrapped__"]
    parameters = {name: np.float64(value) for name, value in activation.parameters.items()}
    with np.errstate(all="ignore"):
        result = function(copy.copy(x), **parameters)
    if isinstance(result, type(x)):
        return x.coerce(result)
    return x.coerce(result).expand_like(x)
