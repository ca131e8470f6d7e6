"""User-defined activations, written with operators and NumPy functions."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, get_args, overload

import numpy as np

from ranvier.activations.base import find_activation
from ranvier.activations.dual import Dual, as_dual
from ranvier.activations.elementwise import Elementwise, Formula
from ranvier.activations.metadata import ActivationMetadata, Initialization
from ranvier.simd.kernel import create_entry_function
from ranvier.simd.target import get_host_target
from ranvier.simd.trace import trace_into
from ranvier.simd.vector import Number, Vector, as_vector, is_nan, where
from ranvier.validation import resolve_name, validate_float

Function = Callable[..., Any]


class CustomActivation(Elementwise):
    """An activation made by `define`."""


@overload
def define(
    function: Function,
    /,
    *,
    derivative: Function | None = None,
    initialization: Initialization = "he",
) -> CustomActivation: ...
@overload
def define(
    *, derivative: Function | None = None, initialization: Initialization = "he"
) -> Callable[[Function], CustomActivation]: ...
def define(
    function: Function | None = None,
    /,
    *,
    derivative: Function | None = None,
    initialization: Initialization = "he",
) -> CustomActivation | Callable[[Function], CustomActivation]:
    """Register a scalar function as an activation, for arrays and for networks::

        @define
        def snake(x, frequency=1.0):
            return x + np.sin(frequency * x) ** 2 / frequency

    Args:
        function: Takes the input, then parameters with numeric defaults. It may use operators and
            NumPy's element-wise functions, with ``np.where`` instead of ``if``.
        derivative: Takes the same arguments. By default, automatic differentiation is used.
        initialization: The weight initialization of layers that use the activation.
    """
    if function is None:
        return functools.partial(define, derivative=derivative, initialization=initialization)
    _validate_name(function)
    formula = _as_formula(function, derivative)
    # Trace before registering, so that an invalid function raises here and replaces nothing.
    with trace_into(
        create_entry_function(get_host_target()), get_host_target(), np.dtype(np.float64)
    ):
        formula(as_vector(0), *map(as_vector, _get_parameter_defaults(function).values()))
    choices = {name: name for name in get_args(Initialization)}
    metadata = ActivationMetadata(
        formula=(inspect.getdoc(function) or f"{function.__name__}(x)").splitlines()[0],
        range=(-math.inf, math.inf),
        max_derivative=math.inf,
        zero_centered=None,
        saturates="unknown",
        initialization=resolve_name(initialization, choices, "initialization"),
    )
    return CustomActivation(formula, metadata)


def _as_formula(function: Function, derivative: Function | None) -> Formula:
    names = list(_get_parameter_defaults(function))

    def evaluate(callee: Function, x: Vector, parameters: tuple[Vector, ...]) -> Dual:
        keywords = dict(zip(names, map(Dual, parameters), strict=True))
        return as_dual(callee(Dual(x, 1.0), **keywords))

    @functools.wraps(function)
    def formula(x: Vector, *parameters: Vector) -> tuple[Vector, Number]:
        result = evaluate(function, x, parameters)
        if derivative:
            return result.value, evaluate(derivative, x, parameters).value
        return result.value, where(is_nan(result.value), result.value, result.derivative)

    return formula


def _validate_name(function: Function) -> None:
    if not (inspect.isfunction(function) and function.__name__.isidentifier()):
        raise TypeError(f"function must be a named function written with def; got {function!r}")
    existing = find_activation(function.__name__)
    if existing and not isinstance(existing, CustomActivation):
        raise ValueError(
            f"{function.__name__!r} names the built-in activation {existing.name}; rename it"
        )


def _get_parameter_defaults(function: Function) -> dict[str, float]:
    signature = inspect.signature(function)
    arguments = list(signature.parameters.values())
    required = [argument for argument in arguments if argument.default is argument.empty]
    defaults = {argument.name: argument.default for argument in arguments[1:]}
    if not required or required != arguments[:1] or {"x", "out"} & defaults.keys():
        raise TypeError(
            f"{function.__name__} must take the input and then parameters with defaults, such as"
            f" (x, slope=0.1), none named x or out; its signature is {signature}"
        )
    return {name: validate_float(default, name) for name, default in defaults.items()}
