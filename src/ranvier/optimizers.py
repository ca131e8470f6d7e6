"""Optimizers, with PyTorch's equations and defaults. Each defines its state and update rule."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from ranvier.simd.vector import Vector, multiply_add, sqrt
from ranvier.typing import Array
from ranvier.validation import resolve_name, validate_float, validate_integer

OptimizerName = Literal["sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw", "lbfgs"]


class Optimizer:
    """The base class of first-order optimizers."""

    state: ClassVar[tuple[str, ...]] = ()
    """Names of the per-parameter state variables, which start at zero."""
    weight_decay: ClassVar[float] = 0.0
    """The default for `train`'s argument of that name."""

    def coefficients(self, rate: Array, step: Array) -> Sequence[Array | float]:
        """Return the coefficients of `change`, each a scalar or of shape (steps,).

        ``rate`` holds learning rates and ``step`` step numbers from 1, both of shape (steps,).
        """
        raise NotImplementedError

    change: ClassVar[Callable[..., tuple[Vector, ...]]]
    """Maps (gradient, *state, *coefficients) to (update to subtract, *new state)."""

    @staticmethod
    def saturate_momentum(gradient: Vector, *arguments: Vector) -> tuple[Vector, ...]:
        """Return the ``arguments`` of `change`, with the momentum that a constant gradient gives.

        `change` then applies at once what momentum would spread over later steps. The rows of a
        large embedding table use this, because most steps do not update them.
        """
        return arguments


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent."""

    def coefficients(self, rate: Array, step: Array) -> Sequence[Array | float]:
        return (rate,)

    @staticmethod
    def change(gradient: Vector, rate: Vector) -> tuple[Vector, ...]:
        return (rate * gradient,)


@dataclass(frozen=True)
class Momentum(Optimizer):
    """SGD with ``velocity = momentum * velocity + gradient``; ``momentum`` is in [0, 1)."""

    momentum: float = 0.9
    state = ("velocity",)

    def __post_init__(self) -> None:
        _validate_decay(self.momentum, "momentum")

    def coefficients(self, rate: Array, step: Array) -> Sequence[Array | float]:
        return rate, self.momentum

    @staticmethod
    def change(
        gradient: Vector, velocity: Vector, rate: Vector, momentum: Vector
    ) -> tuple[Vector, ...]:
        velocity = multiply_add(momentum, velocity, gradient)
        return rate * velocity, velocity

    @staticmethod
    def saturate_momentum(gradient: Vector, *arguments: Vector) -> tuple[Vector, ...]:
        _, rate, momentum = arguments
        return gradient / (1 - momentum), rate, momentum


@dataclass(frozen=True)
class Nesterov(Momentum):
    """SGD with Nesterov momentum; ``momentum`` is in [0, 1)."""

    @staticmethod
    def change(
        gradient: Vector, velocity: Vector, rate: Vector, momentum: Vector
    ) -> tuple[Vector, ...]:
        velocity = multiply_add(momentum, velocity, gradient)
        return rate * multiply_add(momentum, velocity, gradient), velocity


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """Divides the gradient by the root of its second moment, an exponential moving average.

    Args:
        decay: The per-step decay of the second moment, in [0, 1).
        epsilon: Added to the denominator.
    """

    decay: float = 0.99
    epsilon: float = 1e-8
    state = ("square",)

    def __post_init__(self) -> None:
        _validate_decay(self.decay, "decay")
        _validate_epsilon(self.epsilon)

    def coefficients(self, rate: Array, step: Array) -> Sequence[Array | float]:
        return rate, self.epsilon, 1 - self.decay

    @staticmethod
    def change(
        gradient: Vector, second_moment: Vector, rate: Vector, epsilon: Vector, ema_weight: Vector
    ) -> tuple[Vector, ...]:
        second_moment = _update_second_moment(second_moment, gradient, ema_weight)
        return rate * gradient / (sqrt(second_moment) + epsilon), second_moment


@dataclass(frozen=True)
class Adam(Optimizer):
    """Divides the gradient's first moment by the root of its second, both bias-corrected.

    Args:
        beta1: The per-step decay of the first moment, in [0, 1).
        beta2: The per-step decay of the second moment, in [0, 1).
        epsilon: Added to the denominator.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    state = ("mean", "square")

    def __post_init__(self) -> None:
        _validate_decay(self.beta1, "beta1")
        _validate_decay(self.beta2, "beta2")
        _validate_epsilon(self.epsilon)

    def coefficients(self, rate: Array, step: Array) -> Sequence[Array | float]:
        # Both bias corrections are folded into the rate and epsilon.
        sqrt_correction = np.sqrt(compute_bias_correction(self.beta2, step))
        rate = rate * sqrt_correction / compute_bias_correction(self.beta1, step)
        return rate, self.epsilon * sqrt_correction, 1 - self.beta1, 1 - self.beta2

    @staticmethod
    def change(
        gradient: Vector,
        first_moment: Vector,
        second_moment: Vector,
        rate: Vector,
        epsilon: Vector,
        first_weight: Vector,
        second_weight: Vector,
    ) -> tuple[Vector, ...]:
        first_moment = multiply_add(first_weight, gradient - first_moment, first_moment)
        second_moment = _update_second_moment(second_moment, gradient, second_weight)
        return rate * first_moment / (sqrt(second_moment) + epsilon), first_moment, second_moment

    @staticmethod
    def saturate_momentum(gradient: Vector, *arguments: Vector) -> tuple[Vector, ...]:
        return gradient, *arguments[1:]


@dataclass(frozen=True)
class AdamW(Adam):
    """`Adam` with a default decoupled ``weight_decay`` of 0.01."""

    weight_decay = 0.01


@dataclass(frozen=True)
class LBFGS:
    """SciPy's L-BFGS-B on the full batch. An epoch is one iteration.

    Args:
        tolerance: Stop when no gradient element exceeds this in magnitude.
        max_evaluations: The maximum number of loss and gradient evaluations.
    """

    tolerance: float = 1e-5
    max_evaluations: int = 15000

    def __post_init__(self) -> None:
        validate_float(self.tolerance, "tolerance", minimum=0)
        validate_integer(self.max_evaluations, "max_evaluations")


def get(optimizer: str | Optimizer | LBFGS) -> Optimizer | LBFGS:
    """Return ``optimizer``, or the optimizer of that name with default hyperparameters."""
    if isinstance(optimizer, Optimizer | LBFGS):
        return optimizer
    return resolve_name(optimizer, _registry, "optimizer")


def names() -> list[str]:
    """Return the names that `get` accepts."""
    return list(_registry)


def compute_bias_correction(beta: float, step: Array) -> Array:
    """Return ``1 - beta**step``. The exponent is clamped to avoid slow subnormal numbers."""
    correction: Array = 1 - np.exp(np.maximum(step * np.log(max(beta, 1e-300)), -50))
    return correction


def _update_second_moment(second_moment: Vector, gradient: Vector, ema_weight: Vector) -> Vector:
    return multiply_add(ema_weight, multiply_add(gradient, gradient, -second_moment), second_moment)


_validate_decay = functools.partial(validate_float, minimum=0, below=1)
_validate_epsilon = functools.partial(validate_float, name="epsilon", minimum=1e-30)
_registry: dict[str, Optimizer | LBFGS] = {
    cls.__name__.lower(): cls() for cls in (SGD, Momentum, Nesterov, RMSprop, Adam, AdamW, LBFGS)
}
