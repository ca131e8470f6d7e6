"""Activations that normalize along an axis, as array functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier.activations.arrays import ArrayFunction
from ranvier.activations.base import Activation
from ranvier.activations.metadata import ActivationMetadata
from ranvier.simd.arrays.axes import make_axis_loop
from ranvier.simd.matrix import Matrix
from ranvier.simd.reductions import AxisExpression
from ranvier.typing import Array

Formula = Callable[[AxisExpression, Matrix], AxisExpression]
"""Maps the input and a scratch matrix to the output."""

BackwardFormula = Callable[[AxisExpression, AxisExpression], AxisExpression]
"""Maps the output and the output gradient to the input gradient."""

VjpFormula = Callable[[AxisExpression, AxisExpression, Matrix], AxisExpression]
"""Maps the input, the output gradient and a scratch matrix to the input gradient."""


class Axiswise(Activation):
    """An activation whose output depends on all elements along an axis, such as `softmax`."""

    def __init__(
        self,
        formula: Formula,
        backward: BackwardFormula,
        vjp: VjpFormula,
        metadata: ActivationMetadata,
    ) -> None:
        super().__init__(formula, metadata)
        self.backward = backward
        self._value = ArrayFunction(make_axis_loop(formula, input_count=1))
        self._vjp = ArrayFunction(make_axis_loop(vjp, input_count=2))

    def __call__(self, x: ArrayLike, axis: int = -1, out: Array | None = None) -> Any:
        """Apply the activation to each 1-D slice of ``x`` along ``axis``.

        ``out``, a floating-point array with the shape of ``x``, receives the result if passed.
        """
        result = self._value.fast_path(out, x, axis)
        return self._value.apply(out, x, axis) if result is None else result

    def vjp(
        self, x: ArrayLike, gradient: ArrayLike, axis: int = -1, out: Array | None = None
    ) -> Any:
        """Compute the vector-Jacobian product: the gradient with respect to ``x``.

        ``gradient`` is the gradient with respect to the output, and is broadcast to the shape of
        ``x``. ``axis`` and ``out`` are as in `__call__`.
        """
        result = self._vjp.fast_path(out, x, axis, gradient)
        return self._vjp.apply(out, x, axis, gradient) if result is None else result

    def evaluate_curves(self, x: Array) -> tuple[str, Array, Array]:
        """The curve is the first output for the logits ``[x, 0]``."""
        logits = np.stack([x, np.zeros_like(x)])
        gradients = self.vjp(logits, [[1], [0]], axis=0)
        return f"{self}([x, 0])[0]", self(logits, axis=0)[0], gradients[0]


def axiswise(
    backward: BackwardFormula, vjp: VjpFormula, metadata: ActivationMetadata
) -> Callable[[Formula], Axiswise]:
    return lambda formula: Axiswise(formula, backward, vjp, metadata)
