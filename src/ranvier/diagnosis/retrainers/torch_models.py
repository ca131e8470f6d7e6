"""Convert a PyTorch MLP and its tensors for a diagnosis, and convert a repaired network back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ranvier import losses
from ranvier.activations import Activation, linear, log_softmax, sigmoid, softmax
from ranvier.diagnosis.retrainers.base import FitArguments
from ranvier.network import Network
from ranvier.torch_conversion import create_sequential
from ranvier.torch_conversion.activation_modules import import_torch, is_module


def convert_torch_model(
    model: Any, data: FitArguments, training: Mapping[str, Any] | None
) -> tuple[Network, FitArguments]:
    """Return ``model`` as a network, and ``data`` with arrays in place of tensors.

    PyTorch's losses take logits or log-probabilities, so a classifier gets its output activation.
    """
    data = FitArguments._make(map(_convert_tensor, data))
    net = Network.from_torch(model)
    if is_module(_get_first_module(model), "Flatten"):
        data = data._replace(X=_flatten_rows(data.X), X_val=_flatten_rows(data.X_val))
    output, loss = net.activations[-1], (training or {}).get("loss")
    if output == log_softmax:
        output = softmax
    elif output == linear:
        # "log_loss" names both cross-entropies, so the targets decide.
        is_inferred = loss is None or loss == "log_loss"
        output = _infer_output(data.y, net.sizes[-1]) if is_inferred else _get_link(loss)
    return (net if output == net.activations[-1] else Network.from_torch(model, output)), data


def restore_torch_model(net: Network, model: Any, converted_output: Activation) -> Any:
    """Return ``net`` as a Sequential with the inputs and outputs of ``model``.

    ``converted_output`` is the output activation that `convert_torch_model` gave to ``model``.
    """
    *hidden, last = net.get_layers()
    if last.activation == converted_output:
        last = last._replace(activation=Network.from_torch(model).activations[-1])
    sequential = create_sequential([*hidden, last])
    if is_module(_get_first_module(model), "Flatten"):
        sequential.insert(0, import_torch().nn.Flatten())
    return sequential.eval()


def _get_link(loss: Any) -> Activation:
    return losses.get(loss).link or linear


def _infer_output(y: Any, output_count: int) -> Activation:
    """Return softmax for class indices or one-hot rows, sigmoid for other 0/1 targets."""
    targets = np.asarray(y)
    if output_count > 1 and targets.shape[1:] in ((), (1,)):
        return softmax
    if not np.isin(targets, (0, 1)).all():
        return linear
    return softmax if output_count > 1 and (targets.sum(axis=-1) == 1).all() else sigmoid


def _convert_tensor(value: Any) -> Any:
    return value.numpy(force=True) if import_torch().is_tensor(value) else value


def _flatten_rows(X: Any) -> Any:
    return np.reshape(X, (len(X), -1)) if np.ndim(X) > 2 else X


def _get_first_module(model: Any) -> Any:
    return next(module for module in model.modules() if not is_module(module, "Sequential"))
