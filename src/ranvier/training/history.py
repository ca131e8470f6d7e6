"""The result of a training run, and its warnings."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ranvier.engine.layer_statistics import LayerStatistics
from ranvier.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

StopReason = Literal[
    "epochs",
    "target_loss",
    "early_stopping",
    "time_limit",
    "callback",
    "converged",
    "stalled",
    "diverged",
    "interrupted",
]


class DivergenceWarning(RuntimeWarning):
    """The loss or the weights became non-finite."""


class PrecisionWarning(RuntimeWarning):
    """The processor has no instruction for the requested precision."""


class NoLearningWarning(UserWarning):
    """A fit ended no better than a constant prediction."""


@dataclass
class History:
    """The result of one call of `train`. Lists have one entry per completed epoch."""

    loss: list[float] = field(default_factory=list)
    """Mean training loss over the batches, each measured before its step, including `penalty`."""
    penalty: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    """The validation metric; empty without ``X_val``."""
    best_epoch: int | None = None
    """With ``patience``, the epoch whose weights were kept, counted from 1 across resumed runs."""
    stop_reason: StopReason = "epochs"
    message: str = ""
    """SciPy's termination message, for L-BFGS."""
    precision: str = field(default="float32", compare=False)
    """Precision of the matrix products: the network's dtype, or ``"bfloat16"``."""
    steps: int = 0
    seconds: float = 0.0
    state: dict[str, Array] = field(default_factory=dict, compare=False)
    """Pass as ``state`` to `train` to resume the run exactly."""
    layers: list[tuple[LayerStatistics, ...]] = field(default_factory=list, compare=False)
    """With ``measure``, statistics indexed as ``[epoch][layer]``. Complete when the run ends."""
    metric: str = field(default="loss", compare=False)
    """The name of the metric in `validation`; ``"score"`` for a function."""

    @property
    def epochs(self) -> int:
        return len(self.loss)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the learning curves on ``ax`` or a new figure, and return the axes.

        A validation metric other than the loss has a second y axis.
        """
        from ranvier.plotting.axes import resolve_axes
        from ranvier.plotting.learning_curves import draw_learning_curves

        ax = resolve_axes(ax)
        draw_learning_curves(ax, self.loss, self.validation, self.metric, self.best_epoch)
        return ax

    def __repr__(self) -> str:
        loss = f"loss {self.loss[0]:.4g} -> {self.loss[-1]:.4g}, " if self.loss else ""
        return f"History({self.epochs} epochs, {loss}stop_reason={self.stop_reason!r})"
