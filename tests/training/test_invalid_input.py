"""Invalid input raises an error that names the argument and cause, before any kernel runs."""

import numpy as np
import pytest
from reference import flatten_parameters

import ranvier as rv
from ranvier import activations, optimizers
from ranvier.simd.kernel import Kernel

X, Y = np.ones((4, 3)), np.zeros((4, 2))


@pytest.fixture(autouse=True)
def forbid_kernel_calls(monkeypatch):
    monkeypatch.setattr(Kernel, "__call__", lambda *_: pytest.fail("a kernel was reached"))


def with_value(value, array):
    modified = np.array(array, float)
    modified[2, 1] = value
    return modified


def parametrize_errors(*error_cases):
    """Each case is (invalid value, expected exception type, message pattern)."""
    return pytest.mark.parametrize(
        ("invalid", "error", "pattern"), error_cases, ids=[case[2] for case in error_cases]
    )


@parametrize_errors(
    ({"sizes": [3]}, ValueError, r"sizes must list .* not \[3\]"),
    ({"sizes": 3}, ValueError, "sizes must list .* not 3"),
    ({"sizes": "32"}, ValueError, "sizes must list .* not '32'"),
    ({"sizes": [3, 0, 2]}, ValueError, r"sizes\[1\] must be at least 1, not 0"),
    ({"sizes": [3, 2.5]}, TypeError, r"sizes\[1\] must be an integer, not 2.5"),
    ({"sizes": [3, [4, 4], 2]}, TypeError, r"sizes\[1\] must be an integer"),
    ({"sizes": [10**7, 10**7]}, MemoryError, "GiB of memory.*smaller layer sizes"),
    ({"sizes": [2**64, 2**64]}, MemoryError, "GiB of memory"),
    ({"activation": "rellu"}, ValueError, "unknown activation 'rellu': did you mean 'relu'"),
    ({"activation": np.tanh}, TypeError, "activation must be one of .*sigmoid"),
    ({"activation": ["relu", "relu"]}, ValueError, "2 activations for 1 hidden layer"),
    ({"output": "softmx"}, ValueError, "'softmx': did you mean 'softmax'"),
    ({"dtype": "float16"}, ValueError, "dtype must be 'float32' or 'float64', not 'float16'"),
    ({"dtype": int}, ValueError, "dtype must be"),
    ({"seed": -1}, ValueError, "seed must be at least 0"),
    ({"seed": "0"}, TypeError, "seed must be an integer"),
)
def test_network_rejects_invalid_arguments(invalid, error, pattern):
    with pytest.raises(error, match=pattern):
        rv.Network(**{"sizes": [3, 4, 2]} | invalid)


OPERATIONS = {
    "call": lambda net, X: net(X),
    "trace": lambda net, X: net.trace(X),
    "gradients": lambda net, X: net.gradients(X, Y),
    "train": lambda net, X: rv.train(net, X, Y),
}
parametrize_operations = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


@parametrize_operations
@parametrize_errors(
    (np.ones((4, 5)), ValueError, r"X has shape \(4, 5\).* needs \(rows, 3\)"),
    (np.ones(4), ValueError, r"X has shape \(4,\)"),
    (np.ones((4, 3, 1)), ValueError, r"X has shape \(4, 3, 1\)"),
    (np.ones((4, 0)), ValueError, r"X has shape \(4, 0\)"),
    (1.0, ValueError, r"X has shape \(\)"),
    (np.ones((0, 3)), ValueError, "X has no rows"),
    ([], ValueError, "X .*no rows"),
    (with_value(np.nan, X), ValueError, "X holds NaN at row 2, column 1"),
    (with_value(-np.inf, X), ValueError, "X holds infinity at row 2, column 1"),
    (with_value(1e39, X), ValueError, r"X holds 1e\+39, which is too large for float32"),
    ([[1, 2, None]], ValueError, "X holds NaN at row 0, column 2"),
    (np.ma.masked_equal(X, 1), ValueError, "X has masked values"),
    ([[1, 2, 3], [1, 2]], ValueError, "X must be a rectangular array"),
    ([["1", "2", "3"]], TypeError, "X must hold real numbers.*text"),
    (X + 1j, TypeError, "X must hold real numbers.*complex"),
    (np.zeros((4, 3), "M8[D]"), TypeError, "X must hold real numbers.*dates"),
    (None, (TypeError, ValueError), "X .*None"),
)
def test_invalid_inputs_are_rejected(operation, invalid, error, pattern, monkeypatch):
    if operation is OPERATIONS["call"] and pattern.startswith("X holds"):
        monkeypatch.undo()  # Prediction checks finiteness inside its kernel.
    with pytest.raises(error, match=pattern):
        operation(rv.Network([3, 2]), invalid)


def test_nan_in_last_row_of_large_input_is_reported():
    inputs = np.ones((200_000, 3), "float32")
    inputs[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 199999, column 2"):
        rv.Network([3, 2]).trace(inputs)


@pytest.mark.parametrize("operation", [rv.train, rv.Network.gradients])
@parametrize_errors(
    (("linear", Y[:3]), ValueError, "X has 4 rows, but y has 3"),
    (("linear", np.zeros(4)), ValueError, r"y has shape \(4,\).* needs \(rows, 2\)"),
    (("linear", np.zeros((4, 2, 1))), ValueError, r"y has shape \(4, 2, 1\)"),
    (("linear", with_value(np.nan, Y)), ValueError, "y holds NaN at row 2, column 1"),
    (("linear", with_value(np.inf, Y)), ValueError, "y holds infinity at row 2, column 1"),
    (("linear", None), (TypeError, ValueError), "y .*None"),
    (("sigmoid", with_value(2, Y)), ValueError, "y holds 2 at row 2, column 1.*between 0 and 1"),
    (("sigmoid", Y - 1), ValueError, "y holds -1 at row 0"),
    (("softmax", [0, 1, 2, 0]), ValueError, "y holds 2 at row 2.*from 0 to 1"),
    (("softmax", [0, -1, 1, 0]), ValueError, "y holds -1 at row 1"),
    (("softmax", [0, 0.5, 1, 0]), ValueError, "y holds 0.5 at row 1.*integers"),
    (("softmax", ["a", "b", "a", "b"]), TypeError, "y must hold real numbers"),
    (("softmax", Y + 1), ValueError, "must sum to 1"),
    (("softmax", np.zeros((4, 3))), ValueError, r"\(rows,\) for class labels or \(rows, 2\)"),
    (("softmax", []), ValueError, "X has 4 rows, but y has 0"),
)
def test_invalid_targets_are_rejected(operation, invalid, error, pattern):
    output, y = invalid
    with pytest.raises(error, match=pattern):
        operation(rv.Network([3, 2], output=output), X, y)


@parametrize_errors(
    ({"loss": "squared_eror"}, ValueError, "unknown loss .* did you mean 'squared_error'"),
    ({"loss": "cross_entropy"}, ValueError, "'cross_entropy' needs .*output='softmax'"),
    ({"loss": "binary_cross_entropy"}, ValueError, "needs .*output='sigmoid'"),
    ({"loss": abs}, TypeError, "loss must be one of"),
    ({"optimizer": "adamm"}, ValueError, "unknown optimizer 'adamm'.*the choices are .*sgd"),
    ({"optimizer": None}, TypeError, "optimizer must be one of"),
    ({"learning_rate": 0}, ValueError, "learning_rate must be above 0, not 0"),
    ({"learning_rate": np.nan}, ValueError, "learning_rate .* not nan"),
    ({"learning_rate": np.inf}, ValueError, "learning_rate .*finite.* not inf"),
    ({"learning_rate": "0.1"}, TypeError, "learning_rate must be a number"),
    ({"epochs": 0}, ValueError, "epochs must be at least 1"),
    ({"epochs": 2.5}, TypeError, "epochs must be an integer"),
    ({"batch_size": -1}, ValueError, "batch_size must be at least 1"),
    ({"batch_size": True}, TypeError, "batch_size must be an integer"),
    ({"target_loss": np.nan}, ValueError, "target_loss must be finite"),
    ({"threads": 0}, ValueError, "threads must be at least 1"),
    ({"threads": 1.5}, TypeError, "threads must be an integer"),
    ({"seed": -1}, ValueError, "seed must be at least 0"),
)
def test_train_rejects_invalid_options_without_changing_weights(invalid, error, pattern):
    net = rv.Network([3, 2], seed=0)
    before = flatten_parameters(net)
    with pytest.raises(error, match=pattern):
        rv.train(net, X, Y, **invalid)
    np.testing.assert_array_equal(flatten_parameters(net), before)


def test_train_rejects_non_network():
    with pytest.raises(TypeError, match=r"net must be a ranvier\.Network, not list"):
        rv.train([3, 2], X, Y)


@parametrize_errors(
    (lambda: optimizers.Momentum(1), ValueError, "momentum must be at least 0 and below 1"),
    (lambda: optimizers.Adam(beta1=-0.1), ValueError, "beta1 must be at least 0"),
    (lambda: optimizers.Adam(beta2=1), ValueError, "beta2 must be .*below 1"),
    (lambda: optimizers.Adam(epsilon=0), ValueError, "epsilon must be"),
)
def test_optimizers_reject_invalid_hyperparameters(invalid, error, pattern):
    with pytest.raises(error, match=pattern):
        invalid()


@pytest.mark.parametrize(
    ("hidden", "output", "layer"),
    [("step", "linear", 1), ("relu", "step", 2), (activations.step.using(threshold=1), "tanh", 1)],
)
def test_train_rejects_step_activation(hidden, output, layer):
    with pytest.raises(ValueError, match=f"layer {layer} uses step.*gradient is zero"):
        rv.train(rv.Network([3, 4, 2], hidden, output), X, Y)


@parametrize_errors(
    ([np.ones((2, 3))], ValueError, r"weights\[0\] must have shape \(3, 2\), not \(2, 3\)"),
    ([np.ones((3, 2))] * 2, ValueError, "weights needs 1 array.* not 2"),
    (
        [with_value(np.nan, np.ones((3, 2)))],
        ValueError,
        r"weights\[0\] holds NaN at row 2, column 1",
    ),
    (["zeros"], TypeError, r"weights\[0\] must hold real numbers"),
)
def test_invalid_weight_assignment_is_rejected(invalid, error, pattern):
    with pytest.raises(error, match=pattern):
        rv.Network([3, 2]).weights = invalid


@parametrize_operations
@parametrize_errors(
    (lambda net: net.biases[0].fill(np.nan), ValueError, r"biases\[0\] holds NaN"),
    (lambda net: net.weights.pop(), ValueError, "weights needs 2 arrays"),
    (lambda net: net.weights.reverse(), ValueError, r"weights\[0\] must have shape"),
)
def test_weights_corrupted_in_place_are_rejected(operation, invalid, error, pattern):
    net = rv.Network([3, 4, 2])
    invalid(net)
    with pytest.raises(error, match=pattern):
        operation(net, X)


@parametrize_operations
def test_buffers_exceeding_available_memory_raise_memory_error(operation, monkeypatch):
    import psutil

    net, memory = rv.Network([3, 2_000_000, 2], seed=0), psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory._replace(available=50_000_000))
    with pytest.raises(MemoryError, match="GiB of memory"):
        operation(net, X)
