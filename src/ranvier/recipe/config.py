"""The configuration of a task, an ensemble and its members."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ranvier import activations
from ranvier.activations import Activation
from ranvier.losses import Loss
from ranvier.recipe.time_effects import Trend
from ranvier.validation import resolve_name, validate_float, validate_integer

EFFORTS = ("fast", "default", "best")
MIN_TIME_LIMIT_SECONDS = 1e-3
"""The time limit that remains after the deadline, so that one member still trains."""
MIN_SEASONAL_CYCLES = 1.5
"""The number of years from which a season can be told from noise or a trend."""


class TimeInput(NamedTuple):
    input_index: int
    period: float | None = None
    """The length of a year, if the input is a date."""
    input_count: int = 1
    """With the calendar features that follow it."""


class TaskSpec(NamedTuple):
    categories: tuple[int, ...]
    """For each input, its category count; 0 if it is numeric."""
    class_count: int = 0
    """0 for regression."""
    loss: str | Loss | None = None
    log_targets: bool = False
    """Whether the networks learn the logarithms of the targets."""
    time_inputs: tuple[TimeInput, ...] = ()
    """The inputs along which a regression may have a trend."""
    trend: Trend | None = None
    """Removed from the targets, and restored in the predictions."""
    directions: tuple[int, ...] = ()
    """Empty, or each input's monotonic constraint: 1, -1, or 0 for none."""

    def is_constrained(self, input_index: int) -> bool:
        return bool(self.directions and self.directions[input_index])


@dataclass(frozen=True)
class Plain:
    """One network in place of the ensemble, on scaled numbers and embedded categories.

    Adam trains it with exactly these values, until the held-out loss stops improving.

    Args:
        hidden: The width of each hidden layer. Empty gives a linear model.
        activation: The activation of the hidden layers.
        learning_rate: The constant learning rate.
        epochs: The maximum number of epochs.
        batch_size: Rows per step. By default, a power of two near the root of the row count.
    """

    hidden: tuple[int, ...] = (128, 128)
    activation: str | Activation = "relu"
    learning_rate: float = 0.002
    epochs: int = 500
    batch_size: int | None = None

    def __post_init__(self) -> None:
        widths = tuple(validate_integer(width, "a hidden layer's width") for width in self.hidden)
        object.__setattr__(self, "hidden", widths)
        activations.get(self.activation)
        validate_float(self.learning_rate, "learning_rate", above=0)
        validate_integer(self.epochs, "epochs")
        if self.batch_size is not None:
            validate_integer(self.batch_size, "batch_size")

    @property
    def is_linear(self) -> bool:
        """Whether the logits are affine in the numeric inputs, also beyond the training range."""
        return not self.hidden or activations.get(self.activation) == activations.linear


@dataclass(frozen=True)
class EnsembleConfig:
    """The tabular estimators' parameters of the same names, with ``threads`` for ``n_jobs`` and
    ``seed`` for ``random_state``."""

    effort: str = "default"
    time_limit: float | None = None
    width: int | None = None
    depth: int | None = None
    activation: str | Activation | None = None
    threads: int | None = None
    seed: int = 0
    plain: Plain | None = None
    distill: bool = True
    progress: Callable[[float], None] | None = None
    """Called with the completed fraction of the fit, from 0 to 1."""
    is_very_wide: bool = False
    """Set by the recipe: the inputs are a few of a table's, which has far more inputs than rows."""

    def __post_init__(self) -> None:
        effort = resolve_name(self.effort, {name: name for name in EFFORTS}, "effort")
        object.__setattr__(self, "effort", effort)
        if self.time_limit is not None:
            validate_float(self.time_limit, "time_limit", above=0)
        for name, minimum in (("width", 1), ("depth", 0), ("threads", 1), ("seed", 0)):
            if getattr(self, name) is not None:
                validate_integer(getattr(self, name), name, minimum)
        if self.activation is not None:
            activations.get(self.activation)

    @property
    def is_linear(self) -> bool:
        return self.plain is not None and self.plain.is_linear

    @property
    def has_interactions(self) -> bool:
        """Whether the model may use generated inputs, and learn from trees."""
        is_affine = (
            self.activation is not None and activations.get(self.activation) == activations.linear
        )
        return not (self.plain or self.depth == 0 or is_affine)

    def subtract_elapsed(self, seconds: float) -> EnsembleConfig:
        """Return a copy whose time limit is ``seconds`` shorter."""
        limit = self.time_limit and max(self.time_limit - seconds, MIN_TIME_LIMIT_SECONDS)
        return replace(self, time_limit=limit)


@dataclass(frozen=True)
class MemberConfig:
    """One member's hyperparameters. The other ``*_rate`` fields multiply ``learning_rate``."""

    hidden: tuple[int, ...] = (96, 96)
    activation: str | Activation = "relu"
    epochs: int = 32
    batch_size: int = 64
    learning_rate: float = 0.012
    use_cosine_schedule: bool = True
    """If False, the learning rate is constant, and ``epochs`` is only an upper limit."""
    weight_decay: float = 0.15
    averaging_fraction: float = 0.04
    """The fraction of all steps that the moving average of the weights spans."""
    label_smoothing: float = 0.1
    """The fraction of each label that the class frequencies replace."""
    validation_count: int = 12
    """How many times the held-out loss is computed. The best weights are kept."""
    numeric_dim: int = 4
    category_dim: int = 4
    """The embedding dimensions of a numeric and of a categorical input."""
    basis_rate: float = 1.0
    """For the coarsest level of a numeric embedding's hierarchical basis."""
    basis_level_decay: float = 0.5
    """The rate of each finer level, relative to the previous level."""
    numeric_init_std: float = 0.02
    category_rate: float = 1.5
    category_dropout: float = 0.05
    """The probability of replacing a category with "unknown", which trains that embedding."""
    scale_rate: float = 8.0
    """For the learned scale of each input."""


class TreeConfig(NamedTuple):
    """The hyperparameters of boosted trees, or of a forest."""

    tree_count: int
    learning_rate: float | None
    """None averages the trees instead of boosting."""
    max_depth: int
    l2: float
    min_leaf_hessian: float
    """A row's Hessian is 1 in a forest or for regression, and at most 0.25 for classes."""
    row_fraction: float
    column_fraction: float
    """Times the column count, the number of random splits that compete at a node."""
    max_candidate_count: int = 48
    """The limit on that number."""


class SearchConfig(NamedTuple):
    """The budget of the search for generated inputs."""

    round_count: int
    probe: TreeConfig
    """The quick model whose residuals the search explains."""
    fold_count: int
    max_rows: int
    screening_cells: int
    """The number of candidate values to compute in each round."""
