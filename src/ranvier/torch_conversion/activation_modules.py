"""The correspondence between activations and the modules of ``torch.nn``."""

import functools
import importlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ranvier import activations as act
from ranvier.activations import Activation

_MAX_SOFTPLUS_ERROR = 1e-6


class _ModuleSpec(NamedTuple):
    class_name: str
    activation: Activation
    parameter_names: Mapping[str, str] = {}
    """PyTorch's name for each parameter of ``activation``."""
    arguments: Mapping[str, tuple[Any, ...]] = {}
    """The values of other arguments that give ``activation``. Writing uses the first."""


_FEATURE_AXIS = {"dim": (-1, 1, None)}
_SPECS = (
    _ModuleSpec("CELU", act.celu, {"alpha": "alpha"}),
    _ModuleSpec("ELU", act.elu, {"alpha": "alpha"}),
    _ModuleSpec("GELU", act.gelu, arguments={"approximate": ("none",)}),
    _ModuleSpec("GELU", act.gelu_tanh, arguments={"approximate": ("tanh",)}),
    _ModuleSpec("Hardsigmoid", act.hard_sigmoid),
    _ModuleSpec("Hardswish", act.hard_swish),
    # ReLU6 is a subclass of Hardtanh, so it comes first.
    _ModuleSpec("ReLU6", act.relu6),
    _ModuleSpec("Hardtanh", act.hard_tanh, {"low": "min_val", "high": "max_val"}),
    _ModuleSpec("LeakyReLU", act.leaky_relu, {"slope": "negative_slope"}),
    _ModuleSpec("LogSigmoid", act.log_sigmoid),
    _ModuleSpec("LogSoftmax", act.log_softmax, arguments=_FEATURE_AXIS),
    _ModuleSpec("Mish", act.mish),
    _ModuleSpec("ReLU", act.relu),
    _ModuleSpec("SELU", act.selu),
    _ModuleSpec("SiLU", act.silu),
    _ModuleSpec("Sigmoid", act.sigmoid),
    _ModuleSpec("Softmax", act.softmax, arguments=_FEATURE_AXIS),
    _ModuleSpec("Softplus", act.softplus, {"beta": "beta"}),
    _ModuleSpec("Softsign", act.softsign),
    _ModuleSpec("Tanh", act.tanh),
)


@functools.cache
def import_torch() -> Any:
    return importlib.import_module("torch")


def is_module(module: Any, *class_names: str) -> bool:
    """Whether ``module`` is one of these classes of ``torch.nn``, with that class's ``forward``."""
    for name in class_names:
        cls = getattr(import_torch().nn, name)
        if isinstance(module, cls) and type(module).forward is cls.forward:
            return True
    return False


def read_activation(module: Any) -> Activation | None:
    """Return the activation that ``module`` computes in evaluation mode, or None if none does."""
    if is_module(module, "RReLU"):
        return act.leaky_relu.using(slope=(module.lower + module.upper) / 2)
    if is_module(module, "PReLU"):
        slope, *other_slopes = set(module.weight.tolist())
        return None if other_slopes else act.leaky_relu.using(slope=slope)
    # PyTorch's softplus is the identity where beta·x exceeds its threshold.
    if is_module(module, "Softplus") and (
        math.exp(-max(module.threshold, 0)) > _MAX_SOFTPLUS_ERROR * module.beta
    ):
        return None
    for spec in _SPECS:
        if is_module(module, spec.class_name) and all(
            getattr(module, name) in values for name, values in spec.arguments.items()
        ):
            names = spec.parameter_names
            return spec.activation.using(**{key: getattr(module, names[key]) for key in names})
    return None


def create_activation_module(activation: Activation) -> Any:
    for spec in _SPECS:
        if spec.activation.formula is activation.formula:
            arguments = {name: values[0] for name, values in spec.arguments.items()}
            for name, value in activation.parameters.items():
                arguments[spec.parameter_names[name]] = value
            return getattr(import_torch().nn, spec.class_name)(**arguments)
    raise ValueError(f"torch.nn has no module for the activation {activation!r}")
