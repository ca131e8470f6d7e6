"""Values and derivatives against mpmath and PyTorch, including tails and infinite inputs."""

import math

import numpy as np
import pytest
import reference_activations
from numpy.testing import assert_allclose, assert_array_equal

from ranvier import activations as act

ELEMENTWISE = [entry for entry in map(act.get, act.names()) if isinstance(entry, act.Elementwise)]
VARIANTS = [
    act.linear.using(a=-0.3, b=0.7),
    act.step.using(threshold=1, at_threshold=0.5),
    act.leaky_relu.using(slope=0.2),
    act.hard_tanh.using(low=-3, high=0.1),
    act.elu.using(alpha=0.3),
    act.celu.using(alpha=0.3),
    act.celu.using(alpha=7),
    act.softplus.using(beta=0.7),
    act.softplus.using(beta=30),
]
EXTREME_VARIANTS = [
    act.celu.using(alpha=1e30),
    act.celu.using(alpha=1e-30),
    act.softplus.using(beta=1e30),
]
inf, nan = math.inf, math.nan


def assert_within_ulp_bound(activation, x):
    for quantity, (error, point) in reference_activations.compute_max_errors(activation, x).items():
        assert error <= reference_activations.get_allowed_error(activation.name, quantity), (
            f"{quantity} at {point!r}"
        )


@pytest.mark.parametrize("activation", ELEMENTWISE + VARIANTS + EXTREME_VARIANTS, ids=repr)
def test_activation_is_within_ulp_bound_of_mpmath(activation, dtype):
    assert_within_ulp_bound(activation, reference_activations.sample_inputs(dtype, 600))


@pytest.mark.parametrize("activation", ELEMENTWISE, ids=repr)
def test_float32_is_within_ulp_bound_of_float64(activation):
    x = reference_activations.sample_inputs("float32", 200_000)
    is_near_root = (
        abs(x - reference_activations.DERIVATIVE_ROOTS.get(activation.name, inf))
        < reference_activations.ROOT_RADIUS
    )
    for quantity, function, floor in [
        ("value", activation, 0),
        (
            "derivative",
            activation.derivative,
            is_near_root * reference_activations.ROOT_ERROR_FLOOR,
        ),
    ]:
        actual, expected = (
            np.clip(function(inputs), -3e38, 3e38) for inputs in (x, x.astype(float))
        )
        ulp = np.spacing(np.maximum(abs(expected), floor).astype("float32"))
        assert (abs(actual - expected) / ulp).max() <= reference_activations.get_allowed_error(
            activation.name, quantity
        )


def test_sine_is_accurate_near_multiples_of_half_pi(dtype):
    assert_within_ulp_bound(act.sine, (np.arange(-6366, 6367, 7) * (math.pi / 2)).astype(dtype))


@pytest.mark.parametrize("name", reference_activations.DEFINITIONS)
def test_reference_derivative_matches_numerical_derivative(name):
    def evaluate(x, index):
        return reference_activations.mp.mpf(
            reference_activations.DEFINITIONS[name](x, **act.get(name).parameters)[index]
        )

    for x in map(reference_activations.mp.mpf, (-7.3, -2.1, -0.4, 0.6, 2.2, 6.5)):
        assert (
            abs(reference_activations.mp.diff(lambda point: evaluate(point, 0), x) - evaluate(x, 1))
            < 1e-25
        )


@pytest.mark.parametrize("activation", ELEMENTWISE + VARIANTS, ids=repr)
def test_activation_matches_pytorch_including_breakpoints(activation, torch):
    functional = torch.nn.functional
    torch_equivalents = {
        "linear": lambda x, a, b: a * x + b,
        "step": lambda x, threshold, at_threshold: (
            x * 0 + torch.where(x == threshold, at_threshold, (x > threshold).double())
        ),
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "sine": torch.sin,
        "exp": torch.exp,
    }
    name = activation.name
    torch_function = torch_equivalents.get(name) or getattr(functional, name, None)
    torch_function = torch_function or getattr(functional, name.replace("_", ""))
    x = np.arange(-8, 8, 0.125)
    tensor = torch.tensor(x, requires_grad=True)
    is_default = activation in ELEMENTWISE and name not in torch_equivalents
    result = torch_function(tensor, *(() if is_default else activation.parameters.values()))
    result.sum().backward()
    # PyTorch's softplus is x above 20, and some of its constants are rounded to float32.
    assert_allclose(activation(x), result.detach(), rtol=1e-7, atol=1e-14)
    assert_allclose(activation.derivative(x), tensor.grad, rtol=2e-6, atol=1e-14)


@pytest.mark.parametrize("activation", ELEMENTWISE + VARIANTS + EXTREME_VARIANTS, ids=repr)
def test_nan_propagates_and_infinities_give_limits(activation, dtype):
    x = np.array([nan, -inf, inf], dtype)
    values, derivatives = [nan] * 3, [nan] * 3
    if activation.name != "sine":
        definition, huge = (
            reference_activations.DEFINITIONS[activation.name],
            reference_activations.mp.mpf("1e400"),
        )
        limits = [definition(point, **activation.parameters) for point in (-huge, huge)]
        values, derivatives = (
            [nan, *map(float, quantity)] for quantity in zip(*limits, strict=True)
        )
    tolerance = np.finfo(dtype).eps
    assert_allclose(activation(x), values, rtol=tolerance)
    assert_allclose(activation.derivative(x), derivatives, rtol=tolerance)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (act.gelu, np.float32(-5.5), -1.0444e-7),
        (act.sigmoid.derivative, 40.0, 4.248e-18),
        (act.tanh.derivative, 20.0, 1.699e-17),
        (act.elu.derivative, -40.0, 4.248e-18),
        (act.silu, np.float32(-100), -3.720e-42),
        (act.softsign.derivative, np.float32(1e20), 1e-40),
    ],
)
def test_tails_keep_relative_precision(function, x, expected):
    assert_allclose(float(function(x)), expected, rtol=3e-4)


@pytest.mark.parametrize("beta", [1e30, 1e300])
def test_softplus_with_huge_beta_equals_relu(beta, dtype):
    assert_array_equal(act.softplus(np.array([0.5, -1, 2], dtype), beta=beta), [0.5, 0, 2])


def test_zero_coefficient_times_infinity_gives_zero():
    assert_array_equal(act.leaky_relu([-inf, nan, inf], slope=0), [0, nan, inf])
    assert_array_equal(act.linear([-inf, nan, inf], a=0, b=2), [2, nan, 2])


@pytest.mark.parametrize(
    ("activation", "parameters", "message"),
    [
        (act.softplus, {"beta": 0}, "beta must be above 0"),
        (act.softplus, {"beta": -1}, "beta must be above 0"),
        (act.celu, {"alpha": 0}, "alpha must be above 0"),
        (act.hard_tanh, {"low": 2}, "high must be at least 2"),
        (act.elu, {"alpha": nan}, "alpha must be finite"),
    ],
)
def test_invalid_parameters_raise_value_error(activation, parameters, message):
    with pytest.raises(ValueError, match=message):
        activation(1.0, **parameters)
    with pytest.raises(ValueError, match=message):
        activation.using(**parameters)
