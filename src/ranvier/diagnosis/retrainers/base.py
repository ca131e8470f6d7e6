"""The `Retrainer` interface, and the helpers that its implementations share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.preprocessing import StandardScaler

from ranvier.activations import Activation, linear, relu
from ranvier.adapters import SklearnMLPAdapter, get_adapter
from ranvier.data.dataset import Dataset
from ranvier.diagnosis.training_config import TrainingConfig, get_log_grid_value
from ranvier.exceptions import DivergedError, TrainingInterruptedWarning
from ranvier.losses import Loss
from ranvier.network import Network
from ranvier.optimizers import LBFGS, SGD, Optimizer
from ranvier.training.training_record import compute_weight_rms
from ranvier.typing import Array

MAX_SCALE_RATIO = 3.0
"""Column scales and weight norms within this factor of their defaults are acceptable."""

Predict = Callable[[Any], Array]
"""Maps inputs to outputs, with a column for each output of the network."""


class FitArguments(NamedTuple):
    """The user's data, before validation and encoding."""

    X: Any
    y: Any
    X_val: Any = None
    y_val: Any = None
    sample_weight: Any = None
    groups: Any = None
    """The ``groups`` argument of a tabular estimator's ``fit``."""


class Retrainer(ABC):
    """Trains new models like a fitted one, with a changed `TrainingConfig`."""

    net: Network
    """The model's network, which is never modified."""
    loss: Loss
    rows: Dataset
    validation: Dataset | None
    config: TrainingConfig
    """How the model was trained."""
    adjustable: frozenset[str]
    """The fields of ``config`` that the model exposes as parameters."""
    optimizer: Optimizer | LBFGS
    batch_size: int
    has_training_record = True
    """If not, ``config`` is an estimate that only targets the same training loss."""
    initial_weight_rms: tuple[float, ...] | None = None
    """The RMS of each layer's weights before training, if the user could set them."""
    column_names: list[str] | None = None
    categories: tuple[int, ...] = ()
    """For each input, its category count or 0. Empty if all inputs are numbers."""

    @abstractmethod
    def fit(self, config: TrainingConfig, rows: Dataset, seed: int) -> tuple[Predict | None, int]:
        """Run a trial on scaled ``rows``. Return the model (None if diverged) and step count."""

    @abstractmethod
    def refit(self, config: TrainingConfig, seed: int | None) -> tuple[Any, Predict | None]:
        """Fully train a new model of the user's type. ``seed=None`` keeps the model's seed."""

    @abstractmethod
    def get_arguments(self, config: TrainingConfig) -> dict[str, Any]:
        """Return ``config`` as arguments of the model."""

    def get_changed_arguments(self, config: TrainingConfig) -> dict[str, Any]:
        """Return the arguments for ``config`` that differ from the model's."""
        old, new = self.get_arguments(self.config), self.get_arguments(config)
        scalers = {k: True for k in ("scale_inputs", "scale_targets") if getattr(config, k)}
        return scalers | {name: value for name, value in new.items() if value != old.get(name)}

    def predict(self, inputs: Any) -> Array:
        return self.net(inputs)

    def to_network_inputs(self, rows: Dataset) -> Dataset:
        return rows

    def get_activations(self, config: TrainingConfig) -> list[Activation]:
        if config.activation:
            return [config.activation] * len(config.hidden)
        return list(self.net.activations[:-1][: len(config.hidden)]) or [relu] * len(config.hidden)

    def get_activation_argument(self, config: TrainingConfig) -> Any:
        """Return a list of the hidden activations, or one value if they are all equal."""
        values = [f.name if repr(f) == f.name else f for f in self.get_activations(config)]
        return values if len(set(values)) > 1 else next(iter(values), "relu")


def compute_weight_norm_ratios(net: Network, rms: Sequence[float] | None = None) -> Array:
    """Divide each layer's weight RMS (``rms``, by default its current one) by a new network's."""
    *hidden, output = net.activations
    default_rms = compute_weight_rms(Network(net.sizes, hidden, output, seed=0))
    return np.divide(rms or compute_weight_rms(net), default_rms)


def compute_geometric_mean(values: Array) -> float:
    with np.errstate(divide="ignore"):
        return float(np.exp(np.log(values).mean()))


def get_default_learning_rate(optimizer: Optimizer | LBFGS) -> float | None:
    """Return the default learning rate of ``optimizer`` for scaled data, or None for L-BFGS."""
    if isinstance(optimizer, LBFGS):
        return None
    if isinstance(optimizer, SGD) or hasattr(optimizer, "momentum"):
        momentum = getattr(optimizer, "momentum", 0.0)
        return get_log_grid_value(min(0.1, 0.3 * max(1 - momentum, 0.001)), 0)
    return 0.003


def fit_scalers(
    config: TrainingConfig, rows: Dataset
) -> tuple[StandardScaler | None, StandardScaler | None]:
    """Return the fitted input and target scalers, or None for one that ``config`` disables."""
    x_scaler, y_scaler = StandardScaler(with_mean=not issparse(rows.inputs)), StandardScaler()
    return (
        x_scaler.fit(rows.inputs.astype(np.float64)) if config.scale_inputs else None,
        y_scaler.fit(rows.targets) if config.scale_targets and config.output == linear else None,
    )


def apply_scalers(
    rows: Dataset, x_scaler: StandardScaler | None, y_scaler: StandardScaler | None
) -> Dataset:
    return Dataset(
        x_scaler.transform(rows.inputs) if x_scaler else rows.inputs,
        y_scaler.transform(rows.targets) if y_scaler else rows.targets,
        rows.weights,
    )


def fit_without_warnings(
    model: Any, X: Any, y: Any, weights: Array | None, prefix: str = "", **options: Any
) -> bool:
    """Fit an estimator without its warnings. Return whether its weights stayed finite."""
    options |= {} if weights is None else {f"{prefix}sample_weight": weights}
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", TrainingInterruptedWarning)
        warnings.filterwarnings("error", "Training interrupted by user", module="sklearn")
        try:
            model.fit(X, y, **options)
        except UserWarning:  # An MLP turns Ctrl-C into a warning, and ends only its own fit.
            raise KeyboardInterrupt from None
        except DivergedError:
            return False
        except ValueError:
            if not _has_nonfinite_sklearn_weights(model):
                raise
            return False
    return True


def _has_nonfinite_sklearn_weights(model: Any) -> bool:
    """scikit-learn's MLP reports divergence as a plain ValueError, and keeps the weights."""
    with suppress(AttributeError):  # The fit failed before it created any.
        if isinstance(mlp := get_adapter(model).inner, SklearnMLPAdapter):
            return not all(np.isfinite(x).all() for x in mlp.model.coefs_ + mlp.model.intercepts_)
    return False
