"""Activation functions and their derivatives, for arrays and for network layers."""

from ranvier.activations.axiswise import Axiswise
from ranvier.activations.base import Activation, get, names
from ranvier.activations.custom import define
from ranvier.activations.elementwise import Elementwise
from ranvier.activations.formulas.exponential import celu, elu, exp, log_sigmoid, selu, softplus
from ranvier.activations.formulas.gated import gelu, gelu_tanh, mish, silu
from ranvier.activations.formulas.periodic import sine
from ranvier.activations.formulas.piecewise import (
    hard_sigmoid,
    hard_swish,
    hard_tanh,
    leaky_relu,
    linear,
    relu,
    relu6,
    step,
)
from ranvier.activations.formulas.sigmoidal import sigmoid, softsign, tanh
from ranvier.activations.metadata import ActivationMetadata
from ranvier.activations.softmax_formulas import log_softmax, softmax

__all__ = [
    "Activation",
    "ActivationMetadata",
    "Axiswise",
    "Elementwise",
    "celu",
    "define",
    "elu",
    "exp",
    "gelu",
    "gelu_tanh",
    "get",
    "hard_sigmoid",
    "hard_swish",
    "hard_tanh",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "names",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "sine",
    "softmax",
    "softplus",
    "softsign",
    "step",
    "tanh",
]
