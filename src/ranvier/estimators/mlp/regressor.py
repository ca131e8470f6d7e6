"""The replacement for scikit-learn's ``MLPRegressor``."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from ranvier import losses
from ranvier.data.dataset import Dataset
from ranvier.data.metrics import compute_r2
from ranvier.estimators.constraints import POSITIVE, Interval, StrOptions
from ranvier.estimators.mlp.base import BaseMLP
from ranvier.estimators.mlp.inputs import validate_features_and_targets
from ranvier.estimators.mlp.parameters import CONSTRAINTS
from ranvier.estimators.mlp.solvers import Objective
from ranvier.estimators.mlp.state import Metric
from ranvier.typing import Array

_MEAN_LOSSES = {"squared_error", "poisson"}
_LOSSES = _MEAN_LOSSES | {"absolute_error", "huber", "quantile"}


@dataclass(repr=False, eq=False)
class _LossParameters:
    """As the last base class, this makes ``loss`` the first positional argument."""

    loss: str = "squared_error"
    _: KW_ONLY
    quantile: float = 0.5
    huber_delta: float = 1.0


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossParameters):  # type: ignore[misc]
    """A multilayer perceptron for one numeric target, or several.

    It has the parameters, methods and attributes of ``sklearn.neural_network.MLPRegressor``,
    and the same ``random_state`` gives the same model. It adds:

    Args:
        loss: Also ``"absolute_error"``, ``"huber"`` or ``"quantile"``.
        quantile: The quantile that the quantile loss estimates.
        huber_delta: The residual at which the Huber loss turns from quadratic to linear.
        activation: Any activation's name, an `Activation`, or a list with one for each layer.
        dropout: The fraction of each hidden layer's outputs to drop in training, or a list of them.
        normalization: ``"batch"`` or ``"layer"``, in each hidden layer.
        scoring: The validation metric: a scorer, its name, or ``"loss"``.
        n_jobs: The maximum thread count. By default, the network's size decides.
        precision: ``"bfloat16"`` trains a float32 network with bfloat16 matrix products.

    Attributes:
        network_: The fitted `Network`.
        validation_loss_curve_: The loss on the validation rows after each epoch, or None.

    >>> X = np.linspace(-1, 1, 50).reshape(-1, 1)
    >>> model = MLPRegressor(solver="lbfgs", random_state=0).fit(X, 3 * X[:, 0] ** 2)
    >>> model.predict([[0.8]]).round(1)
    array([1.9])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = CONSTRAINTS | {
        "loss": [
            StrOptions(
                _LOSSES | {alias for alias, name in losses.ALIASES.items() if name in _LOSSES}
            )
        ],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "huber_delta": [POSITIVE],
    }

    @available_if(lambda model: model.solver != "lbfgs")  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one epoch on ``X``, ``y`` and ``sample_weight``, as in `fit`."""
        is_first_call = not self.__sklearn_is_fitted__()
        if is_first_call:
            self._validate_params()
        X, targets = validate_features_and_targets(self, X, y, reset=is_first_call, is_numeric=True)
        self._configure_output_layer(targets, y, is_first_call)
        return self._fit_partial(X, targets, sample_weight)

    def predict(self, X: Any) -> Array:
        """Return the predictions for ``X``, of shape (rows,) or (rows, targets)."""
        outputs = self._compute_outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _configure_output_layer(self, y: Array, original_y: Any, reset: bool) -> None:
        if reset or not hasattr(self, "n_outputs_"):
            self.n_outputs_ = 1 if y.ndim == 1 else y.shape[1]
            self.out_activation_ = "exp" if losses.get(self.loss).name == "poisson" else "identity"

    def _encode_targets(self, y: Array) -> Array:
        return y

    def _get_objective(self) -> Objective:
        outputs = self.n_outputs_
        match losses.get(self.loss).name:
            case "squared_error":
                return Objective(losses.squared_error, outputs / 2, 1 / 2)
            case "poisson":
                return Objective(losses.poisson, outputs, outputs)
            case "huber":
                return Objective(losses.huber.using(delta=self.huber_delta), outputs)
            case "quantile":
                return Objective(losses.quantile.using(quantile=self.quantile), outputs)
            case _:
                return Objective(losses.absolute_error, outputs)

    def _get_default_metric(self, dataset: Dataset) -> Metric | None:
        """Return R², unless the loss does not estimate the mean or the targets are constant."""
        targets, weights = dataset.targets.astype(np.float64), dataset.weights
        weighted = targets if weights is None else targets[weights > 0]
        varies = np.ptp(weighted, axis=0) > 0
        if losses.get(self.loss).name not in _MEAN_LOSSES or not varies.any():
            return None
        return lambda outputs: compute_r2(targets, outputs, weights)
