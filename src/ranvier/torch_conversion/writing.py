"""Build a ``torch.nn.Sequential`` from a network's layers."""

from collections.abc import Sequence
from typing import Any

from ranvier.activations import linear
from ranvier.engine.layers import EPSILON, Layer
from ranvier.torch_conversion.activation_modules import create_activation_module, import_torch
from ranvier.typing import Array


def create_sequential(layers: Sequence[Layer]) -> Any:
    """Return a Sequential in evaluation mode, with copies of the arrays of ``layers``."""
    if layers[0].embedding:
        raise ValueError("torch.nn has no module for the network's embedding; use ranvier.to_onnx")
    torch = import_torch()
    nn, model = torch.nn, torch.nn.Sequential()
    dtype = getattr(torch, layers[0].weights.dtype.name)

    def append_module(module: Any, **arrays: Array) -> None:
        with torch.no_grad():
            for name, array in arrays.items():
                getattr(module, name).copy_(torch.tensor(array))
        model.append(module)

    for layer in layers:
        model.append(_create_linear(layer))
        if norm := layer.normalization:
            cls, arrays = nn.LayerNorm, {"weight": norm.scale, "bias": norm.shift}
            if layer.normalizes_batch:
                cls = nn.BatchNorm1d
                arrays |= {"running_mean": norm.mean, "running_var": norm.variance}
            append_module(cls(len(norm.scale), EPSILON, dtype=dtype), **arrays)
        if layer.activation != linear:
            model.append(create_activation_module(layer.activation))
    return model.eval()


def _create_linear(layer: Layer) -> Any:
    """Bypass the constructor, which advances PyTorch's global random generator.

    ``skip_init`` also avoids that, but takes longer than the rest of the conversion.
    """
    torch = import_torch()
    module = torch.nn.Linear.__new__(torch.nn.Linear)
    torch.nn.Module.__init__(module)
    module.in_features, module.out_features = layer.weights.shape
    module.weight = torch.nn.Parameter(torch.from_numpy(layer.weights.T.copy()))
    module.bias = torch.nn.Parameter(torch.from_numpy(layer.biases.copy()))
    return module
