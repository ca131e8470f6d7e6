"""Learning rate schedules: the factor that multiplies the learning rate at each step."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ranvier.typing import Array
from ranvier.validation import resolve_name, validate_float, validate_integer

ScheduleName = Literal[
    "constant", "inverse_scaling", "plateau", "cosine", "warmup", "warmup_cosine"
]


@dataclass(frozen=True)
class Schedule:
    """A constant rate. In every schedule, the rate rises linearly over ``warmup`` epochs."""

    warmup: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        validate_float(self.warmup, "warmup", minimum=0)

    def compute_factors(self, steps: Array, steps_per_epoch: int, epochs: int) -> Array:
        """Return the factor for each index in ``steps``, in a run of ``epochs`` epochs."""
        factors = self.compute_decay(steps / steps_per_epoch, epochs)
        if self.warmup:
            factors *= np.minimum((steps + 1) / (self.warmup * steps_per_epoch), 1)
        return factors

    def compute_decay(self, elapsed: Array, epochs: int) -> Array:
        """Return the factor without warmup after ``elapsed`` epochs, which may be fractional."""
        return np.ones(len(elapsed))


@dataclass(frozen=True)
class InverseScaling(Schedule):
    """The factor is ``1 / epoch**power``, with epochs counted from 1."""

    power: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_float(self.power, "power", minimum=0)

    def compute_decay(self, elapsed: Array, epochs: int) -> Array:
        factors: Array = (np.floor(elapsed) + 1) ** -self.power
        return factors


@dataclass(frozen=True)
class Cosine(Schedule):
    """Cosine annealing from 1 to 0 over ``epochs``; by default, over the entire run."""

    epochs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs is not None:
            validate_integer(self.epochs, "epochs")

    def compute_decay(self, elapsed: Array, epochs: int) -> Array:
        factors: Array = (1 + np.cos(np.pi * np.minimum(elapsed / (self.epochs or epochs), 1))) / 2
        return factors


@dataclass(frozen=True)
class Plateau(Schedule):
    """Multiplies the rate by ``factor`` after ``patience`` epochs without a better score.

    The score is the validation metric if there is one, and otherwise the training loss.
    """

    factor: float = 0.5
    patience: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_float(self.factor, "factor", above=0, below=1)
        validate_integer(self.patience, "patience")


_registry = {
    "constant": Schedule(),
    "inverse_scaling": InverseScaling(),
    "plateau": Plateau(),
    "cosine": Cosine(),
    "warmup": Schedule(warmup=1),
    "warmup_cosine": Cosine(warmup=1),
}


def get(schedule: str | Schedule) -> Schedule:
    """Return ``schedule``, or the schedule of that name with default parameters."""
    return (
        schedule
        if isinstance(schedule, Schedule)
        else resolve_name(schedule, _registry, "schedule")
    )


def names() -> list[str]:
    """Return the names that `get` accepts."""
    return list(_registry)
