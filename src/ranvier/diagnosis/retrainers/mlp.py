"""Retrain an MLP of Ranvier or scikit-learn. Trials always use Ranvier's, which is faster."""

import copy
import math
import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ranvier.adapters import ModelAdapter, SklearnMLPAdapter, get_adapter
from ranvier.data.dataset import Dataset
from ranvier.data.targets import encode_labels
from ranvier.diagnosis.retrainers.base import (
    FitArguments,
    Predict,
    Retrainer,
    fit_without_warnings,
)
from ranvier.diagnosis.training_config import TrainingConfig, round_to_one_digit
from ranvier.estimators import MLPClassifier, MLPRegressor
from ranvier.estimators.mlp import labels
from ranvier.estimators.mlp.inputs import validate_features_and_targets
from ranvier.estimators.mlp.solvers import AUTO_BATCH_SIZE, create_optimizer
from ranvier.network import Network
from ranvier.optimizers import LBFGS
from ranvier.training.sample_weights import validate_weights
from ranvier.typing import Array

_MIN_PATIENCE = 30
_LIMIT = 1e30
"""Replaces a non-finite weight."""
_SKLEARN_NAMES = {"sigmoid": "logistic", "linear": "identity"}


class MLPRetrainer(Retrainer):
    def __init__(self, model: Any, data: FitArguments) -> None:
        self._model, self._data, self._is_classifier = model, data, is_classifier(model)
        mlp = self._trial_mlp = (MLPClassifier if self._is_classifier else MLPRegressor)()
        supported = mlp.get_params()
        shared = {k: v for k, v in model.get_params(deep=False).items() if k in supported}
        mlp.set_params(**shared | {"warm_start": False, "verbose": False})
        adapter = get_adapter(model)
        self.net = _extract_network(adapter)
        probe = copy.copy(mlp)
        probe.n_outputs_, probe.out_activation_ = model.n_outputs_, model.out_activation_
        self.loss = probe._get_objective().loss
        self.column_names = adapter.feature_names
        rows = self._create_dataset(data.X, data.y, "y")
        self.rows = rows._replace(weights=validate_weights(data.sample_weight, len(rows.targets)))
        self.validation = None if data.X_val is None else self._create_dataset(*data[2:4], "y_val")

        is_minibatch = mlp.solver != "lbfgs"
        self.optimizer = create_optimizer(mlp) if is_minibatch else LBFGS()
        size = AUTO_BATCH_SIZE if mlp.batch_size == "auto" else int(mlp.batch_size)
        self.batch_size = min(size, len(rows.targets)) if is_minibatch else len(rows.targets)
        # Each step divides alpha by its batch's size, so a short last batch matters.
        full, tail = divmod(len(rows.targets), self.batch_size)
        self._alpha_scale = (full / self.batch_size + (tail and 1 / tail)) / (full + bool(tail))
        hidden = self.net.sizes[1:-1]
        dropout = tuple(np.broadcast_to(mlp.dropout, len(hidden)).tolist())
        self.config = TrainingConfig(
            hidden,
            None,
            self.net.activations[-1],
            mlp.learning_rate_init if is_minibatch else None,
            max(mlp.max_iter, len(getattr(model, "loss_curve_", ()))),
            penalty=mlp.alpha * self._alpha_scale,
            dropout=dropout if any(dropout) else (),
        )
        self.adjustable = frozenset(vars(self.config).keys() - {"output", "weight_decay"})

    def fit(self, config: TrainingConfig, rows: Dataset, seed: int) -> tuple[Predict | None, int]:
        batch_count = math.ceil(len(rows.targets) / self.batch_size)
        size = math.ceil(len(rows.targets) / batch_count)
        overrides = {"batch_size": size, "alpha": config.penalty * size, "random_state": seed}
        model = copy.copy(self._trial_mlp).set_params(**self.get_arguments(config) | overrides)
        # Single precision is twice as fast, but it would end a line search early.
        dtype = np.float32 if config.learning_rate else np.float64
        y = rows.targets[:, 0] if rows.targets.shape[1] == 1 else rows.targets
        if self._has_labels:
            y = self._model.classes_[y.astype(np.intp)]
        X = rows.inputs.astype(dtype, copy=False)
        is_finite = fit_without_warnings(model, X, y, rows.weights)
        steps = getattr(model, "n_iter_", 0) * batch_count
        if not is_finite:
            return None, steps
        return lambda inputs: self._align_classes(model, model.network_(inputs)), steps

    def refit(self, config: TrainingConfig, seed: int | None) -> tuple[Any, Predict | None]:
        inner = model = clone(self._model).set_params(**self._get_changed_parameters(config))
        if seed is not None:
            inner.set_params(random_state=seed)
        prefix = ""
        if config.scale_inputs:
            model = make_pipeline(StandardScaler(with_mean=not issparse(self.rows.inputs)), inner)
            prefix = f"{model.steps[-1][0]}__"
        if config.scale_targets:
            model = TransformedTargetRegressor(model, transformer=StandardScaler())
        X, y, *_, weights = self._data
        if not fit_without_warnings(model, X, y, weights, prefix):
            return model, None

        def predict(inputs: Any) -> Array:
            with warnings.catch_warnings(action="ignore"):  # The inputs have no feature names.
                outputs = get_adapter(model).predict_outputs(inputs)
            return np.reshape(outputs, (inputs.shape[0], -1))[:, -self.net.sizes[-1] :]

        return model, predict

    def _get_changed_parameters(self, config: TrainingConfig) -> dict[str, Any]:
        arguments = self.get_changed_arguments(config) | {"max_iter": config.epochs}
        supported = self._model.get_params(deep=False)
        return {name: value for name, value in arguments.items() if name in supported}

    def get_arguments(self, config: TrainingConfig) -> dict[str, Any]:
        mlp, activation = self._trial_mlp, self.get_activation_argument(config)
        if isinstance(activation, str):
            activation = _SKLEARN_NAMES.get(activation, activation)
        alpha = mlp.alpha
        if config.penalty != self.config.penalty:
            alpha = round_to_one_digit(config.penalty / self._alpha_scale)
        arguments = {
            "hidden_layer_sizes": config.hidden,
            "activation": activation,
            "max_iter": config.epochs,
            "alpha": alpha,
            "dropout": list(config.dropout[: len(config.hidden)]) if config.dropout else 0.0,
        }
        if config.learning_rate:
            patience = max(mlp.n_iter_no_change, _MIN_PATIENCE * config.disable_rate_decay)
            is_invscaling = mlp.solver == "sgd" and mlp.learning_rate == "invscaling"
            use_constant = config.disable_rate_decay and is_invscaling
            arguments |= {
                "learning_rate_init": config.learning_rate,
                "learning_rate": "constant" if use_constant else mlp.learning_rate,
                "n_iter_no_change": patience,
            }
        return arguments

    @property
    def _has_labels(self) -> bool:
        return self._is_classifier and (self.loss.is_multiclass or self.net.sizes[-1] == 1)

    def _create_dataset(self, X: Any, y: Any, name: str) -> Dataset:
        inputs, y = validate_features_and_targets(
            self._model, X, y, reset=False, is_numeric=not self._is_classifier
        )
        if self._has_labels:
            y = encode_labels(y, self._model.classes_, name)
        targets = self.loss.validate_targets(y, self.net.sizes[-1], np.dtype(np.float64), name)
        return Dataset(inputs, targets)

    def _align_classes(self, model: Any, outputs: Array) -> Array:
        """Add zero columns for rare classes that the trial's rows lack."""
        if not self._has_labels or len(model.classes_) == len(self._model.classes_):
            return outputs
        full = np.zeros((len(outputs), len(self._model.classes_)))
        indices = encode_labels(model.classes_, self._model.classes_)
        full[:, indices] = labels.expand_binary_probabilities(outputs)[:, : len(indices)]
        return full[:, -self.net.sizes[-1] :]


def _extract_network(adapter: ModelAdapter) -> Network:
    model = adapter.model
    if isinstance(adapter, SklearnMLPAdapter):  # scikit-learn keeps weights that have overflowed.
        model = copy.copy(model)
        for name in ("coefs_", "intercepts_"):
            arrays = [np.nan_to_num(x, True, _LIMIT, _LIMIT, -_LIMIT) for x in getattr(model, name)]
            setattr(model, name, arrays)
    return Network.from_sklearn(model)
