"""Every activation and loss, against finite differences and PyTorch."""

import numpy as np
import pytest
import reference
from reference import (
    assert_close,
    assert_same_gradients,
    flatten_parameters,
    get_output_activation,
    make_network_and_data,
)

import ranvier as rv
from ranvier import activations, losses

SMALL_SHAPES = [([3, 4, 2, 3], 7), ([1, 1, 2], 1), ([4, 2], 19)]


def make_shapes(name):
    """Return (sizes, row_count) pairs: edge cases, then random ones seeded by ``name``."""
    rng = np.random.default_rng(list(name.encode()))
    random_shapes = [(rng.integers(2, 40, 3).tolist(), int(rng.integers(1, 90))) for _ in range(2)]
    return [*SMALL_SHAPES, ([5, 1, 1], 33), ([6, 17, 3], 1153), *random_shapes]


def assert_matches_finite_differences(net, X, y, loss):
    expected = reference.compute_finite_differences(net, X, y, loss)
    np.testing.assert_allclose(
        flatten_parameters(net.gradients(X, y, loss)), expected, rtol=1e-5, atol=1e-7
    )


def assert_matches_torch(net, X, y, loss):
    expected = reference.TorchReference(net).compute_gradients(X, y, loss)
    # PyTorch holds some constants, such as hardsigmoid's 1/6, in single precision.
    has_float32_constants = any(
        activation.name.startswith("hard") for activation in net.activations
    )
    assert_same_gradients(
        net.gradients(X, y, loss), expected, "float32" if has_float32_constants else net.dtype
    )


def make_activation_case(name, sizes, row_count, dtype):
    """Return a network with this activation in every layer, and regression data."""
    net, X, _ = make_network_and_data(sizes, row_count, name, name, dtype)
    for weights in net.weights:
        weights *= 0.5  # Keeps nested exp activations from overflowing.
    return net, 2 * X, np.random.default_rng(1).normal(size=(row_count, sizes[-1])).astype(dtype)


@pytest.mark.parametrize("name", activations.names())
def test_activation_matches_finite_differences(name):
    for sizes, row_count in [([2, 3, 2], 7), ([1, 1, 1], 1)]:
        net, X, y = make_activation_case(name, sizes, row_count, "float64")
        assert_matches_finite_differences(net, X, y, "squared_error")


@pytest.mark.parametrize("name", activations.names())
def test_activation_matches_torch(name, dtype, torch):
    if reference.get_torch_activation(name) is None:
        pytest.skip(f"PyTorch has no {name}")
    for sizes, row_count in make_shapes(name):
        assert_matches_torch(*make_activation_case(name, sizes, row_count, dtype), "squared_error")


@pytest.mark.parametrize("name", activations.names())
def test_loss_matches_numpy_forward_pass(name, dtype):
    net, X, y = make_activation_case(name, [5, 9, 3], 37, dtype)
    outputs = reference.forward(net, X)[-1][1]
    assert_close(net.gradients(X, y, "squared_error").loss, np.mean((outputs - y) ** 2), dtype)


@pytest.mark.parametrize("loss", losses.names())
def test_loss_matches_finite_differences(loss):
    for sizes, row_count in [*SMALL_SHAPES, ([2, 2], 1153)]:
        assert_matches_finite_differences(
            *make_network_and_data(sizes, row_count, output=get_output_activation(loss)), loss
        )


@pytest.mark.parametrize("loss", losses.names())
def test_loss_matches_torch(loss, dtype, torch):
    if reference.get_torch_loss(loss) is None:
        pytest.skip(f"PyTorch has no {loss}")
    output = get_output_activation(loss)
    for sizes, row_count in make_shapes(loss):
        if output != "softmax" or sizes[-1] > 1:
            assert_matches_torch(
                *make_network_and_data(sizes, row_count, output=output, dtype=dtype), loss
            )


def test_single_class_softmax_is_rejected_or_has_zero_gradient():
    try:
        net, X, y = make_network_and_data([2, 1], 5, output="softmax")
        gradients = net.gradients(X, y, "cross_entropy")
    except ValueError:
        return
    assert not flatten_parameters(gradients).any()


def test_mixed_parameterized_activations_match_finite_differences():
    hidden = [activations.linear.using(a=-2, b=0.5), "softmax", "relu", "linear"]
    assert_matches_finite_differences(
        *make_network_and_data([2, 3, 3, 3, 2, 1], 9, hidden), "squared_error"
    )


def test_class_probabilities_match_torch(rng, dtype, torch):
    net, X, _ = make_network_and_data([4, 6, 5], 21, output="softmax", dtype=dtype)
    assert_matches_torch(net, X, rng.dirichlet(np.ones(5), 21), "cross_entropy")


def test_labels_and_one_hot_targets_give_same_gradients():
    net, X, y = make_network_and_data([4, 6, 5], 21, output="softmax")
    assert_same_gradients(net.gradients(X, y), net.gradients(X, np.eye(5)[y]), net.dtype)


@pytest.mark.parametrize(
    ("output", "logits", "y", "loss", "derivatives"),
    [
        ("sigmoid", [1000], [0], 1000, [1]),
        ("sigmoid", [-1000], [1], 1000, [-1]),
        ("sigmoid", [30], [1], np.exp(-30), [-np.exp(-30)]),
        ("softmax", [1000, 0, -1000], [2], 2000, [1, 0, -1]),
    ],
)
def test_losses_stay_accurate_when_output_saturates(output, logits, y, loss, derivatives, dtype):
    net = rv.Network([1, len(logits)], output=output, dtype=dtype)
    net.biases[0] = logits
    gradients = net.gradients([[0]], y)
    np.testing.assert_allclose(gradients.loss, loss, rtol=1e-5)
    np.testing.assert_allclose(gradients.biases[0], derivatives, rtol=1e-5)


def test_gradients_have_network_dtype_and_leave_weights_unchanged(dtype):
    net, X, y = make_network_and_data([3, 5, 2], 9, dtype=dtype)
    before = flatten_parameters(net)
    assert flatten_parameters(net.gradients(X, y)).dtype == dtype
    np.testing.assert_array_equal(flatten_parameters(net), before)


def test_loss_overflow_raises_overflow_error():
    with pytest.raises(OverflowError, match="float32"):
        rv.Network([1, 1], seed=0).gradients([[1]], [1e30])
