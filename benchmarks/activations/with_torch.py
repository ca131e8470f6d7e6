"""PyTorch on tensors. A derivative calls the fused backward kernel, without autograd's cost."""

import torch
from torch.nn import functional

from benchmarks.activations.cases import ActivationCase, Call
from benchmarks.activations.with_numpy import SELU_SCALE, SELU_SCALED_ALPHA

aten, fused = torch.ops.aten, torch._C._nn


def run_in_place(backward, ones, outputs):
    return backward.grad_input(ones, outputs, grad_input=outputs)


FUNCTIONS = {
    "linear": (torch.clone, lambda ones, x: torch.ones_like(x)),
    "step": (lambda x: (x >= 0).to(x.dtype), lambda ones, x: torch.zeros_like(x)),
    "relu": (torch.relu, lambda ones, x: aten.threshold_backward.default(ones, x, 0)),
    "leaky_relu": (
        fused.leaky_relu,
        lambda ones, x: aten.leaky_relu_backward.default(ones, x, 0.01, False),
    ),
    "relu6": (fused.relu6, lambda ones, x: aten.hardtanh_backward.default(ones, x, 0, 6)),
    "hard_tanh": (fused.hardtanh, lambda ones, x: aten.hardtanh_backward.default(ones, x, -1, 1)),
    "hard_sigmoid": (fused.hardsigmoid, aten.hardsigmoid_backward.default),
    "hard_swish": (fused.hardswish, aten.hardswish_backward.default),
    "sigmoid": (
        torch.sigmoid,
        lambda ones, x: run_in_place(aten.sigmoid_backward, ones, x.sigmoid()),
    ),
    "tanh": (torch.tanh, lambda ones, x: run_in_place(aten.tanh_backward, ones, x.tanh())),
    "softsign": (functional.softsign, lambda ones, x: x.abs().add_(1).pow_(-2)),
    "exp": (torch.exp, lambda ones, x: x.exp()),
    "elu": (fused.elu, lambda ones, x: aten.elu_backward.default(ones, 1, 1, 1, False, x)),
    "celu": (torch.celu, lambda ones, x: aten.elu_backward.default(ones, 1, 1, 1, False, x)),
    "selu": (
        torch.selu,
        lambda ones, x: aten.elu_backward.default(
            ones, SELU_SCALED_ALPHA / SELU_SCALE, SELU_SCALE, 1, False, x
        ),
    ),
    "softplus": (fused.softplus, lambda ones, x: x.sigmoid()),
    "log_sigmoid": (fused.log_sigmoid, lambda ones, x: x.neg().sigmoid_()),
    "silu": (fused.silu, aten.silu_backward.default),
    "mish": (fused.mish, aten.mish_backward.default),
    "gelu": (fused.gelu, aten.gelu_backward.default),
    "gelu_tanh": (
        lambda x: fused.gelu(x, approximate="tanh"),
        lambda ones, x: aten.gelu_backward.default(ones, x, approximate="tanh"),
    ),
    "sine": (torch.sin, lambda ones, x: x.cos()),
    "softmax": (
        torch.softmax,
        lambda x, gradient, axis: torch._softmax_backward_data(
            gradient, x.softmax(axis), axis, x.dtype
        ),
    ),
    "log_softmax": (
        torch.log_softmax,
        lambda x, gradient, axis: torch._log_softmax_backward_data(
            gradient, x.log_softmax(axis), axis, x.dtype
        ),
    ),
}


def make_call(case: ActivationCase) -> Call:
    function = FUNCTIONS[case.name][case.is_derivative]
    tensors = [torch.from_numpy(array) for array in case.make_arrays()]
    if case.length:
        return function, (*tensors, case.axis)
    # A broadcast scalar costs the kernel no memory traffic.
    ones = [tensors[0].new_ones(()).expand(case.size)] if case.is_derivative else []
    return function, (*ones, *tensors)
