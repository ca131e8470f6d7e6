"""Reference implementations of the engine in NumPy and PyTorch, and test data for them."""

import contextlib

import numpy as np

import ranvier as rv
from ranvier import activations, losses


def make_network_and_data(
    sizes, row_count, activation="tanh", output="linear", dtype="float64", seed=0
):
    """A network whose biases are not zero, and data that any loss for its output accepts."""
    rng = np.random.default_rng(seed)
    net = rv.Network(sizes, activation, output, dtype, seed)
    net.biases = [rng.normal(0, 0.3, size) for size in sizes[1:]]
    X = rng.normal(size=(row_count, sizes[0])).astype(dtype)
    if output == "softmax":
        return net, X, rng.integers(sizes[-1], size=row_count)
    return net, X, rng.uniform(size=(row_count, sizes[-1])).astype(dtype)


def get_output_activation(loss):
    """The name of an output activation that is compatible with ``loss``."""
    for name in ("linear", *activations.names()):
        with contextlib.suppress(ValueError):
            losses.resolve_for_output(loss, activations.get(name))
            return name
    raise AssertionError(f"no activation is compatible with {loss}")


def flatten_parameters(net_or_gradients):
    """The weights and biases of a network, or of its gradients, as one vector."""
    return np.concatenate(
        [array.ravel() for array in (*net_or_gradients.weights, *net_or_gradients.biases)]
    )


def assert_close(actual, expected, dtype):
    """Assert equality up to rounding in ``dtype``, relative to the largest expected value."""
    assert np.shape(actual) == np.shape(expected)
    tolerance = 300 * np.finfo(dtype).eps * max(np.abs(expected).max(), 0.01)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_same_gradients(actual, expected, dtype):
    assert_close(actual[0], expected[0], dtype)
    for actual_array, expected_array in zip(
        [*actual[1], *actual[2]], [*expected[1], *expected[2]], strict=True
    ):
        assert_close(actual_array, expected_array, dtype)


def forward(net, X):
    """Each layer's pre-activations and outputs, in float64."""
    outputs, layers = np.asarray(X, np.float64), []
    for weights, biases, activation in zip(net.weights, net.biases, net.activations, strict=True):
        preactivations = outputs @ weights + biases
        outputs = activation(preactivations)
        layers.append((preactivations, outputs))
    return layers


def compute_gradients(net, X, y):
    """The default loss of a linear, sigmoid or softmax output, and its gradients."""
    layers = forward(net, X)
    outputs, output_name = layers[-1][1], net.activations[-1].name
    if output_name == "softmax":
        one_hot = np.eye(net.sizes[-1])[y]
        loss, delta = -(one_hot * np.log(outputs)).sum() / len(y), (outputs - one_hot) / len(y)
    elif output_name == "sigmoid":
        y = y.astype(np.float64)
        loss = -np.mean(y * np.log(outputs) + (1 - y) * np.log(1 - outputs))
        delta = (outputs - y) / y.size
    else:
        loss, delta = np.mean((outputs - y) ** 2), 2 * (outputs - y) / y.size
    inputs = [X, *(layer_outputs for _, layer_outputs in layers)]
    weights, biases = [], []
    for index in reversed(range(len(layers))):
        weights.insert(0, inputs[index].T @ delta)
        biases.insert(0, delta.sum(axis=0))
        if index:
            derivatives = net.activations[index - 1].derivative(layers[index - 1][0])
            delta = delta @ net.weights[index].T * derivatives
    return loss, weights, biases


def run_sgd(net, X, y, learning_rate, epochs, batch_size):
    """SGD without momentum over the rows in order. Return each epoch's mean loss."""
    history = [0.0] * epochs
    for epoch in range(epochs):
        for start in range(0, len(X), batch_size):
            batch = slice(start, start + batch_size)
            loss, weights, biases = compute_gradients(net, X[batch], y[batch])
            history[epoch] += loss * len(X[batch]) / len(X)
            for array, gradient in zip([*net.weights, *net.biases], weights + biases, strict=True):
                array -= learning_rate * gradient
    return history


def compute_finite_differences(net, X, y, loss, step=1e-6):
    """The central difference for each parameter, in the order of `flatten_parameters`."""
    derivatives = []
    for array in (*net.weights, *net.biases):
        for index in np.ndindex(array.shape):
            original, perturbed_losses = array[index], []
            for value in (original + step, original - step):
                array[index] = value
                perturbed_losses.append(net.gradients(X, y, loss).loss)
            array[index] = original
            derivatives.append((perturbed_losses[0] - perturbed_losses[1]) / (2 * step))
    return np.array(derivatives)


def get_torch_activation(name):
    """PyTorch's function of that name, or None."""
    import torch
    from torch.nn import functional

    overrides = {
        "linear": lambda x: x,
        "step": lambda x: (x >= 0) + 0 * x,
        "softmax": lambda x: x.softmax(-1),
        "log_softmax": lambda x: x.log_softmax(-1),
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "prelu": lambda x: functional.leaky_relu(x, *activations.get(name).parameters.values()),
        "exp": torch.exp,
        "sine": torch.sin,
    }
    default = getattr(functional, name, None) or getattr(functional, name.replace("_", ""), None)
    return overrides.get(name, default)


def get_torch_loss(name):
    """PyTorch's loss as a function of the logits, the outputs and the targets, or None."""
    from torch.nn import functional

    return {
        "squared_error": lambda _, outputs, y: functional.mse_loss(outputs, y),
        "absolute_error": lambda _, outputs, y: functional.l1_loss(outputs, y),
        "huber": lambda _, outputs, y: functional.huber_loss(outputs, y),
        "binary_cross_entropy": lambda z, _, y: functional.binary_cross_entropy_with_logits(z, y),
        "cross_entropy": lambda z, _, y: functional.cross_entropy(z, y),
    }.get(name)


class TorchReference:
    """A copy of a network in PyTorch, in float64."""

    def __init__(self, net):
        import torch

        self.tensor = lambda array: torch.tensor(
            array.astype(np.float64) if array.dtype.kind == "f" else array
        )
        self.weights = [self.tensor(parameter).requires_grad_() for parameter in net.weights]
        self.biases = [self.tensor(parameter).requires_grad_() for parameter in net.biases]
        self.parameters = self.weights + self.biases
        self.activations = [get_torch_activation(activation.name) for activation in net.activations]

    def compute_gradients(self, X, y, loss):
        """Return the loss and gradients, and leave the latter in ``.grad`` for an optimizer."""
        outputs = self.tensor(X)
        for weights, biases, activation in zip(
            self.weights, self.biases, self.activations, strict=True
        ):
            weights.grad = biases.grad = None
            logits = outputs @ weights + biases
            outputs = activation(logits)
        value = get_torch_loss(loss)(logits, outputs, self.tensor(y))
        value.backward()
        gradients = [
            [parameter.grad.numpy() for parameter in group] for group in (self.weights, self.biases)
        ]
        return value.item(), *gradients

    def flatten_parameters(self):
        return np.concatenate([parameter.detach().numpy().ravel() for parameter in self.parameters])
