"""Element-wise activations, as array functions."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ranvier.activations.arrays import ArrayFunction
from ranvier.activations.base import Activation, ParameterValidator
from ranvier.activations.metadata import ActivationMetadata
from ranvier.simd.arrays.loops import Loop, make_elementwise_loop
from ranvier.simd.vector import Number, Vector, as_vector, is_nan, where
from ranvier.typing import Array

Formula = Callable[..., tuple[Vector, Number]]
"""Maps the input and the parameters to the value and the derivative. LLVM removes an unused one."""


class Elementwise(Activation):
    """An activation that is applied to each element independently, such as `relu`."""

    def __init__(
        self,
        formula: Formula,
        metadata: ActivationMetadata,
        validator: ParameterValidator | None = None,
    ) -> None:
        super().__init__(formula, metadata, validator)
        # The defaults are compiled in as constants. All other values share one loop.
        defaults = tuple(self.parameters.values())
        self._value, self._derivative = map(ArrayFunction, _make_loops(formula, defaults, 0))

    def __call__(self, x: ArrayLike, out: Array | None = None, **parameters: float) -> Any:
        """Apply the activation to each element of ``x``.

        ``out``, a floating-point array with the shape of ``x``, receives the result if passed.
        Keyword ``parameters`` override the activation's parameters for this call.
        """
        if parameters:
            return self._apply(x, out, parameters)
        result = self._value.fast_path(out, x)
        return self._apply(x, out, parameters) if result is None else result

    def derivative(self, x: ArrayLike, out: Array | None = None, **parameters: float) -> Any:
        """Compute the derivative at ``x``. ``out`` and ``parameters`` are as in `__call__`."""
        function = self._get_variant(**parameters)._derivative if parameters else self._derivative
        result = function.fast_path(out, x)
        return function.apply(out, x) if result is None else result

    def evaluate_curves(self, x: Array) -> tuple[str, Array, Array]:
        return repr(self), self(x), self.derivative(x)

    def using(self, **parameters: float) -> Self:
        clone = super().using(**parameters)
        values = clone.parameters.values()
        if clone.parameters != self.parameters:
            loops = _make_loops(self.formula, (), len(values))
            clone._value, clone._derivative = (ArrayFunction(loop, values) for loop in loops)
        return clone

    def _apply(self, x: Any, out: Array | None, parameters: dict[str, float]) -> Any:
        if type(x) is not np.ndarray and hasattr(type(x), "activate"):
            return x.activate(self, **parameters)  # Tracing a user-defined activation.
        function = self._get_variant(**parameters)._value if parameters else self._value
        result = function.fast_path(out, x) if parameters else None
        return function.apply(out, x) if result is None else result

    def _get_variant(self, **parameters: float) -> Elementwise:
        try:
            return _get_cached_variant(self, **parameters)
        except TypeError:  # A value may be unhashable; `using` raises a more specific error.
            pass
        return self.using(**parameters)


def elementwise(
    metadata: ActivationMetadata, validator: ParameterValidator | None = None
) -> Callable[[Formula], Elementwise]:
    return lambda formula: Elementwise(formula, metadata, validator)


_get_cached_variant: Callable[..., Elementwise] = functools.lru_cache(typed=True)(Elementwise.using)


@functools.cache
def _make_loops(formula: Formula, constants: tuple[float, ...], arity: int) -> tuple[Loop, Loop]:
    """Create the value loop and the derivative loop, which take ``arity`` run-time parameters."""

    def value(x: Vector, *parameters: Vector) -> Vector:
        return as_vector(formula(x, *map(as_vector, constants), *parameters)[0])

    def derivative(x: Vector, *parameters: Vector) -> Vector:
        # This NaN has every bit set, like the comparison mask, so selecting it is a single `or`.
        nan = Vector.from_bits(x.to_bits() | -1)
        return where(is_nan(x), nan, formula(x, *map(as_vector, constants), *parameters)[1])

    return make_elementwise_loop(value, arity), make_elementwise_loop(derivative, arity)
