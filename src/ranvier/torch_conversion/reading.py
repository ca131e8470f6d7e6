"""Read a ``torch.nn.Sequential`` as layers that compute its outputs in evaluation mode."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.activations import Activation, linear
from ranvier.engine.layers import EPSILON, Layer, Normalization
from ranvier.torch_conversion.activation_modules import import_torch, is_module, read_activation
from ranvier.typing import Array


@dataclass
class _Block:
    """A Linear module, and the normalization and activation that follow it.

    Arrays are float64, except that float32 weights are converted only if they are rescaled.
    """

    label: str
    weights: Array
    biases: Array
    normalization: Normalization | None = None
    activation: Activation | None = None

    def to_layer(self) -> Layer:
        return Layer(self.weights, self.biases, self.activation or linear, self.normalization)


def read_sequential(model: Any) -> tuple[list[Layer], str]:
    """Return the layers of ``model``, which may share its memory, and their network's dtype."""
    torch = import_torch()
    if not is_module(model, "Sequential", "Linear"):
        raise TypeError(
            f"model must be a torch.nn.Sequential with the default forward, not"
            f" {type(model).__name__}; pass its layers as torch.nn.Sequential(...)"
        )
    blocks: list[_Block] = []
    input_norms: list[Normalization] = []  # Batch normalizations of the next block's inputs.
    for label, module in _iterate_modules(model, "model"):
        last = blocks[-1] if blocks and not input_norms else None
        accepts_norm = last is not None and not (last.normalization or last.activation)
        if is_module(module, "Linear"):
            block = _read_linear(label, module, blocks[-1] if blocks else None)
            while input_norms:
                _fold_input_normalization(block, input_norms.pop())
            blocks.append(block)
        elif is_module(module, "BatchNorm1d"):
            norm = _read_batch_normalization(label, module)
            if last and accepts_norm:
                _validate_width(label, len(norm.scale), last)
                last.normalization = norm
            else:
                input_norms.append(norm)
        elif is_module(module, "LayerNorm"):
            if not (last and accepts_norm):
                raise ValueError(f"{label} must directly follow a Linear module")
            _add_layer_normalization(label, module, last)
        elif not (activation := read_activation(module)):
            raise ValueError(f"{label} has no equivalent in Ranvier")
        elif not last or last.activation:
            raise ValueError(f"{label} must follow a Linear module or its normalization")
        else:
            last.activation = activation
    if not blocks:
        raise ValueError("model has no Linear module")
    if input_norms:
        raise ValueError("model's last BatchNorm1d must precede the output activation")
    is_float64 = any(parameter.dtype == torch.float64 for parameter in model.parameters())
    return _create_layers(blocks), "float64" if is_float64 else "float32"


def _iterate_modules(module: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the label and each leaf module, except those that leave a matrix unchanged."""
    label = f"{path}, {type(module).__name__}({module.extra_repr()}),"
    if module._forward_hooks or module._forward_pre_hooks:
        raise ValueError(f"{label} has a forward hook, which can change its output; remove it")
    if is_module(module, "Sequential"):
        for index, child in enumerate(module):
            yield from _iterate_modules(child, f"{path}[{index}]")
    elif is_module(module, "Flatten"):
        if (module.start_dim, module.end_dim) != (1, -1):
            raise ValueError(f"{label} must have start_dim=1 and end_dim=-1")
    elif not is_module(module, "Identity", "Dropout", "AlphaDropout"):
        yield label, module


def _read_array(tensor: Any, size: int = 0, default: float = 0.0) -> Array:
    """Return ``tensor`` in float64, or for None an array of ``size`` times ``default``."""
    if tensor is None:
        return np.full(size, default)
    return np.asarray(tensor.detach().cpu().double().numpy())


def _validate_width(label: str, width: int, previous: _Block) -> None:
    if width != len(previous.biases):
        raise ValueError(
            f"{label} takes {width} features, but {previous.label} returns {len(previous.biases)}"
        )


def _read_linear(label: str, module: Any, previous: _Block | None) -> _Block:
    is_float32 = module.weight.dtype == import_torch().float32
    weights = (module.weight.numpy(force=True) if is_float32 else _read_array(module.weight)).T
    if previous:
        _validate_width(label, len(weights), previous)
    return _Block(label, weights, _read_array(module.bias, weights.shape[1]))


def _read_batch_normalization(label: str, module: Any) -> Normalization:
    if module.running_mean is None:
        raise ValueError(f"{label} has no running statistics, so its output depends on the batch")
    mean, variance = _read_array(module.running_mean), _read_array(module.running_var)
    # The scale compensates for an eps other than EPSILON.
    correction = np.sqrt((variance + EPSILON) / (variance + module.eps))
    scale = _read_array(module.weight, len(mean), 1.0) * correction
    return Normalization("batch", scale, _read_array(module.bias, len(mean)), mean, variance)


def _add_layer_normalization(label: str, module: Any, block: _Block) -> None:
    if len(module.normalized_shape) != 1 or module.eps <= 0:
        raise ValueError(f"{label} must normalize one dimension, with a positive eps")
    [width] = module.normalized_shape
    _validate_width(label, width, block)
    # Multiplying the inputs by a factor is equivalent to dividing eps by its square.
    factor = np.sqrt(EPSILON / module.eps)
    block.weights, block.biases = block.weights * factor, block.biases * factor
    scale, shift = _read_array(module.weight, width, 1.0), _read_array(module.bias, width)
    block.normalization = Normalization("layer", scale, shift, np.zeros(width), np.ones(width))


def _fold_input_normalization(block: _Block, norm: Normalization) -> None:
    """Fold ``norm``, a batch normalization of the inputs of ``block``, into its parameters."""
    if len(norm.scale) != len(block.weights):
        raise ValueError(f"{block.label} follows a BatchNorm1d of {len(norm.scale)} features")
    factor = norm.scale / np.sqrt(norm.variance + EPSILON)
    block.biases = block.biases + (norm.shift - norm.mean * factor) @ block.weights
    block.weights = block.weights * factor[:, np.newaxis]


def _create_layers(blocks: list[_Block]) -> list[Layer]:
    """A network has one type of normalization, in every hidden layer. Fold or reject any other."""
    *hidden, output = (block.to_layer() for block in blocks)
    if not all(layer.normalizes_batch for layer in hidden):
        hidden = [layer.fold_parameters() for layer in hidden]
    if (output := output.fold_parameters()).normalization:
        raise ValueError(f"{blocks[-1].label} is the output layer, which cannot have a LayerNorm")
    if any(layer.normalization for layer in hidden):
        for block, layer in zip(blocks, hidden, strict=False):
            if not layer.normalization:
                raise ValueError(
                    f"{block.label} has no LayerNorm; every hidden layer needs one if any has"
                )
    return [*hidden, output]
