"""NumPy and SciPy: each function's fastest common formula, even if inaccurate in the tails."""

import math

import numpy as np
from scipy import special

from benchmarks.activations.cases import ActivationCase, Call

SELU_SCALE, SELU_SCALED_ALPHA = 1.0507009873554805, 1.7580993408473768
GELU_LINEAR = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


def indicator(condition, x):
    return condition.astype(x.dtype)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def sigmoid_derivative(x):
    value = sigmoid(x)
    return value * (1 - value)


def elu(x):
    return np.maximum(x, elu_derivative(x) - 1)


def elu_derivative(x):
    return np.exp(np.minimum(x, 0))


def softplus(x):
    return np.log(1 + np.exp(x))


def silu_derivative(x):
    gate = sigmoid(x)
    return gate * (1 + x * (1 - gate))


def mish_derivative(x):
    gate = np.tanh(softplus(x))
    return gate + x * sigmoid(x) * (1 - gate * gate)


def gelu_tanh_gate(x):
    return np.tanh(x * (GELU_LINEAR + GELU_CUBIC * x * x))


def gelu_tanh_derivative(x):
    gate = gelu_tanh_gate(x)
    return 0.5 * (1 + gate + x * (1 - gate * gate) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x))


def softmax(x, axis):
    exponentials = np.exp(x - x.max(axis, keepdims=True))
    exponentials /= exponentials.sum(axis, keepdims=True)
    return exponentials


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
    return shifted


def softmax_vjp(x, gradient, axis):
    outputs = softmax(x, axis)
    outputs *= gradient - (outputs * gradient).sum(axis, keepdims=True)
    return outputs


FUNCTIONS = {
    "linear": (np.ndarray.copy, np.ones_like),
    "step": (lambda x: indicator(x >= 0, x), np.zeros_like),
    "relu": (lambda x: np.maximum(x, 0), lambda x: indicator(x > 0, x)),
    "leaky_relu": (
        lambda x: np.maximum(x, 0.01 * x),
        lambda x: indicator(x > 0, x) * 0.99 + 0.01,
    ),
    "relu6": (lambda x: x.clip(0, 6), lambda x: indicator((x > 0) & (x < 6), x)),
    "hard_tanh": (lambda x: x.clip(-1, 1), lambda x: indicator(abs(x) < 1, x)),
    "hard_sigmoid": (lambda x: (x / 6 + 0.5).clip(0, 1), lambda x: indicator(abs(x) < 3, x) / 6),
    "hard_swish": (
        lambda x: (x / 6 + 0.5).clip(0, 1) * x,
        lambda x: (x / 3 + 0.5) * (abs(x) < 3) + (x >= 3),
    ),
    "sigmoid": (sigmoid, sigmoid_derivative),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "softsign": (lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2),
    "exp": (np.exp, np.exp),
    "elu": (elu, elu_derivative),
    "celu": (elu, elu_derivative),
    "selu": (
        lambda x: SELU_SCALE * np.maximum(x, 0) + SELU_SCALED_ALPHA * (elu_derivative(x) - 1),
        lambda x: np.where(x > 0, SELU_SCALE, SELU_SCALED_ALPHA * np.exp(x)),
    ),
    "softplus": (softplus, sigmoid),
    "log_sigmoid": (lambda x: -softplus(-x), lambda x: 1 / (1 + np.exp(x))),
    "silu": (lambda x: x / (1 + np.exp(-x)), silu_derivative),
    "mish": (lambda x: x * np.tanh(softplus(x)), mish_derivative),
    "gelu": (
        lambda x: x * special.ndtr(x),
        lambda x: special.ndtr(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
    ),
    "gelu_tanh": (lambda x: 0.5 * x * (1 + gelu_tanh_gate(x)), gelu_tanh_derivative),
    "sine": (np.sin, np.cos),
    "softmax": (softmax, softmax_vjp),
    "log_softmax": (
        log_softmax,
        lambda x, gradient, axis: gradient - softmax(x, axis) * gradient.sum(axis, keepdims=True),
    ),
}

SCIPY = {
    ("sigmoid", False): special.expit,
    ("log_sigmoid", False): special.log_expit,
    ("softplus", True): special.expit,
    ("log_sigmoid", True): lambda x: special.expit(-x),
    ("silu", False): lambda x: x * special.expit(x),
}


def make_call(case: ActivationCase) -> Call:
    axis = [case.axis] if case.length else []
    return FUNCTIONS[case.name][case.is_derivative], (*case.make_arrays(), *axis)


def make_scipy_call(case: ActivationCase) -> Call | None:
    function = SCIPY.get((case.name, case.is_derivative))
    return function and (function, (*case.make_arrays(),))
