"""One `Retrainer` for each model type, selected by its `ModelAdapter`."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ranvier import adapters
from ranvier.diagnosis.retrainers.base import FitArguments, Retrainer
from ranvier.diagnosis.retrainers.mlp import MLPRetrainer
from ranvier.diagnosis.retrainers.network import NetworkRetrainer
from ranvier.diagnosis.retrainers.tabular import TabularRetrainer
from ranvier.diagnosis.retrainers.torch_models import convert_torch_model, restore_torch_model

__all__ = ["FitArguments", "Retrainer", "create_retrainer"]

Wrap = Callable[[Any], Any]


def create_retrainer(
    model: Any, data: FitArguments, training: Mapping[str, Any] | None
) -> tuple[Retrainer, Wrap]:
    """Return a retrainer for the innermost model, and a function that rewraps its replacement."""
    adapter = adapters.get_adapter(model)
    if isinstance(adapter, adapters.NetworkAdapter):
        return NetworkRetrainer(model, data, training), lambda repaired: repaired
    if isinstance(adapter, adapters.TorchAdapter):
        net, data = convert_torch_model(model, data, training)
        retrainer, output = NetworkRetrainer(net, data, training), net.activations[-1]
        return retrainer, lambda repaired: restore_torch_model(repaired, model, output)
    if training is not None:
        raise TypeError(f"training is only valid for a Network; got a {type(model).__name__}")
    if type(adapter) is adapters.ModelAdapter:
        raise TypeError(
            "model must be a ranvier.Network, a PyTorch MLP, a Ranvier estimator or scikit-learn's"
            f" MLP, alone or at the end of a Pipeline, not {type(model).__name__}"
        )
    check_is_fitted(model)
    match adapter:
        case adapters.PipelineAdapter():
            return _unwrap_pipeline(model, data)
        case adapters.TransformedTargetAdapter():
            return _unwrap_target_transformer(model, data)
        case adapters.TabularAdapter():
            return TabularRetrainer(model, data), lambda repaired: repaired
    return MLPRetrainer(model, data), lambda repaired: repaired


def _unwrap_pipeline(model: Pipeline, data: FitArguments) -> tuple[Retrainer, Wrap]:
    *preprocessors, (name, last) = model.steps
    if preprocessors:
        X_val = None if data.X_val is None else model[:-1].transform(data.X_val)
        data = data._replace(X=model[:-1].transform(data.X), X_val=X_val)
    retrainer, wrap_inner = create_retrainer(last, data, None)

    def wrap(repaired: Any) -> Pipeline:
        inner, wrapper = wrap_inner(repaired), copy.copy(model)
        added = inner.steps[:-1] if inner is repaired and isinstance(inner, Pipeline) else []
        existing = dict(model.steps)
        wrapper.steps = copy.deepcopy(preprocessors)
        for label, step in added:
            while label in existing:
                label += "+"
            wrapper.steps.append((label, step))
        wrapper.steps.append((name, inner[-1] if added else inner))
        return wrapper

    return retrainer, wrap


def _unwrap_target_transformer(
    model: TransformedTargetRegressor, data: FitArguments
) -> tuple[Retrainer, Wrap]:
    def transform_targets(y: Any) -> Any:
        if y is None:
            return None
        columns = model.transformer_.transform(np.reshape(np.asarray(y), (len(y), -1)))
        return np.ravel(columns) if np.shape(columns)[1] == 1 else columns

    data = data._replace(y=transform_targets(data.y), y_val=transform_targets(data.y_val))
    retrainer, wrap_inner = create_retrainer(model.regressor_, data, None)

    def wrap(repaired: Any) -> TransformedTargetRegressor:
        wrapper = copy.deepcopy(model)
        wrapper.regressor_ = wrap_inner(repaired)
        return wrapper.set_params(regressor=clone(wrapper.regressor_))

    return retrainer, wrap
