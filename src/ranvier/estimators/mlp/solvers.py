"""scikit-learn's initialization, loss scales and optimizers, so that a seed gives its model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ranvier import activations
from ranvier.estimators.mlp.parameters import MLPParameters
from ranvier.losses import Loss
from ranvier.network import Network
from ranvier.optimizers import Adam, Optimizer
from ranvier.simd.vector import Vector, multiply_add
from ranvier.typing import Array

AUTO_BATCH_SIZE = 200


class Objective(NamedTuple):
    """A loss, and the two factors that scikit-learn applies to it.

    It takes the gradient of the sum over the outputs, but reports their mean.
    """

    loss: Loss
    gradient_scale: float = 1.0
    reporting_scale: float = 1.0

    def compute_reported_loss(self, training_loss: float, penalty: float) -> float:
        """Return the entry of ``loss_curve_`` for a loss that includes this penalty."""
        return (training_loss - penalty) * self.reporting_scale / self.gradient_scale + penalty


def initialize_weights(
    net: Network, last_hidden: activations.Activation, rng: np.random.RandomState
) -> None:
    """Fill weights and biases, layer by layer, from Glorot's uniform distribution."""
    layer_activations = [*net.activations[:-1], last_hidden]
    for weights, biases, activation in zip(net.weights, net.biases, layer_activations, strict=True):
        gain = 2 if activation == activations.sigmoid else 6
        bound = math.sqrt(gain / sum(weights.shape))
        for array in (weights, biases):
            array[...] = rng.uniform(-bound, bound, array.shape)


@dataclass(frozen=True)
class FixedEpsilonAdam(Adam):
    """Epsilon is added to the root mean square before its bias correction."""

    def coefficients(self, rate: Array, step: Array) -> Sequence[Array | float]:
        corrected_rate, _, *decay_factors = super().coefficients(rate, step)
        return corrected_rate, self.epsilon, *decay_factors


@dataclass(frozen=True)
class StepMomentum(Optimizer):
    """The velocity sums past steps, not past gradients, so a new rate takes effect gradually."""

    momentum: float = 0.9
    nesterov: bool = True
    state = ("velocity",)

    def coefficients(self, rate: Array, step: Array) -> Sequence[Array | float]:
        if self.nesterov:
            return rate, self.momentum, self.momentum, 1.0
        return rate, self.momentum, 1.0, 0.0

    @staticmethod
    def change(
        gradient: Vector,
        velocity: Vector,
        rate: Vector,
        momentum: Vector,
        velocity_factor: Vector,
        step_factor: Vector,
    ) -> tuple[Vector, ...]:
        step = rate * gradient
        velocity = multiply_add(momentum, velocity, step)
        return multiply_add(velocity_factor, velocity, step_factor * step), velocity


def create_optimizer(model: MLPParameters) -> Optimizer:
    if model.solver == "adam":
        return FixedEpsilonAdam(model.beta_1, model.beta_2, model.epsilon)
    return StepMomentum(model.momentum, model.nesterovs_momentum)
