"""The training hyperparameters that all model types have in common."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self

from ranvier.activations import Activation


class ParameterGroup(Enum):
    """The `TrainingConfig` fields that one fix changes. Fixes for symptoms come first."""

    TRAINING_DURATION = "epochs", "disable_rate_decay", "target_loss"
    LEARNING_RATE = ("learning_rate",)
    DEPTH = ("hidden",)
    ACTIVATION = ("activation",)
    REGULARIZATION = "penalty", "weight_decay", "dropout"
    INITIALIZATION = ("init_scales",)
    TARGETS = ("scale_targets",)
    INPUTS = ("scale_inputs",)
    OUTPUT = ("output",)


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters that a fix may change. All others keep the model's values."""

    hidden: tuple[int, ...]
    activation: Activation | None
    """One for all hidden layers, or None to keep the model's."""
    output: Activation
    learning_rate: float | None
    """None if the optimiser uses a line search."""
    epochs: int
    disable_rate_decay: bool = False
    """Whether to use a constant learning rate and a high early stopping patience."""
    penalty: float = 0.0
    """The L2 coefficient: ``penalty / 2 * sum(weights ** 2)`` is added to the mean loss."""
    weight_decay: float = 0.0
    dropout: tuple[float, ...] = ()
    """The rate for each of the model's hidden layers; empty without dropout."""
    init_scales: tuple[float, ...] = ()
    """A multiplier for each layer's initial weights; empty for the default initialisation."""
    scale_inputs: bool = False
    scale_targets: bool = False
    target_loss: float | None = None

    def replace_group(self, group: ParameterGroup, other: Self) -> Self:
        """Return a copy with the fields of ``group`` taken from ``other``."""
        return replace(self, **{name: getattr(other, name) for name in group.value})

    def differs_in(self, group: ParameterGroup, other: Self) -> bool:
        return self.replace_group(group, other) != self


def get_log_grid_value(start: float, offset: int) -> float:
    """Return the value of the grid 1, 3, 10, 30... ``offset`` steps from the nearest to ``start``.

    >>> get_log_grid_value(0.004, 0), get_log_grid_value(0.004, 1), get_log_grid_value(0.004, -1)
    (0.003, 0.01, 0.001)
    """
    return round_to_one_digit(10 ** ((round(2 * math.log10(start)) + offset) / 2))


def round_to_one_digit(value: float) -> float:
    """Round to one significant digit.

    >>> round_to_one_digit(0.0123), round_to_one_digit(27)
    (0.01, 30.0)
    """
    return float(f"{value:.1g}")
