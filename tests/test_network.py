import copy
import pickle

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from reference import assert_close, flatten_parameters, make_network_and_data

import ranvier as rv
from ranvier import activations

XOR_INPUTS = [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize("name", activations.names())
def test_outputs_and_trace_match_reference(name, dtype):
    net, X, _ = make_network_and_data([4, 7, 3], 21, name, name, dtype)
    expected, traces = reference.forward(net, X / 2), net.trace(X / 2)
    for trace, (preactivations, outputs) in zip(traces, expected, strict=True):
        assert_close(trace.weighted_sums, preactivations, dtype)
        assert_close(trace.outputs, outputs, dtype)
    assert_array_equal(net(X / 2), traces[-1].outputs, strict=True)
    assert net(X).dtype == dtype


def test_step_network_with_assigned_weights_computes_xor():
    net = rv.Network([2, 2, 1], activation="step", output="step")
    net.weights = [[[1, 1], [1, 1]], [[1], [-1]]]
    net.biases = [[-1, -2], [-1]]
    assert_array_equal(net(XOR_INPUTS), [[0], [1], [1], [0]])
    hidden, _ = net.trace(XOR_INPUTS)
    assert_array_equal(hidden.weighted_sums, [[-1, -2], [0, -1], [0, -1], [1, 0]])
    assert_array_equal(hidden.outputs, [[0, 0], [1, 0], [1, 0], [1, 1]])


def test_layer_uses_activation_parameters():
    net = rv.Network([2, 1], output=activations.step.using(threshold=1, at_threshold=0.5))
    net.weights[0] = [[1], [1]]
    assert_array_equal(net(XOR_INPUTS), [[0], [0.5], [0.5], [1]])


def test_1d_input_is_one_row_unless_input_count_is_one():
    wide, narrow = rv.Network([3, 2], seed=0), rv.Network([1, 2], seed=0)
    assert_array_equal(wide([1, 2, 3]), wide([[1, 2, 3]])[0], strict=True)
    assert_array_equal(narrow([1, 2, 3]), narrow([[1], [2], [3]]), strict=True)


def make_misaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "list": np.ndarray.tolist,
    "column major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "misaligned": make_misaligned,
    "big-endian": lambda X: X.astype(">f4"),
    "half": lambda X: X.astype("float16"),
    "integer": lambda X: X.astype("int8"),
    "boolean": lambda X: X.astype(bool),
    "object": lambda X: X.astype(object),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_outputs_and_gradients_are_independent_of_array_layout(layout, rng):
    net = rv.Network([5, 4, 2], seed=0)
    X, y = (rng.integers(2, size=(20, width)).astype("float32") for width in (5, 2))
    assert_array_equal(net(layout(X)), net(X))
    assert_array_equal(
        flatten_parameters(net.gradients(layout(X), layout(y))),
        flatten_parameters(net.gradients(X, y)),
    )


def test_prediction_is_not_overwritten_by_next_call():
    net, X, _ = make_network_and_data([3, 2], 8)
    first = net(X)
    expected = first.copy()
    net(-X)
    assert_array_equal(first, expected)


@pytest.mark.parametrize(
    ("activation", "variance"), [("relu", 2 / 400), ("tanh", 2 / 500), ("sigmoid", 2 / 500)]
)
def test_initial_weight_variance_matches_activation(activation, variance):
    net = rv.Network([400, 100, 300], activation, seed=0)
    assert net.weights[0].var() == pytest.approx(variance, rel=0.03)
    assert net.weights[1].var() == pytest.approx(2 / 400, rel=0.03)
    assert abs(net.weights[0].mean()) < 0.002
    assert not np.concatenate(net.biases).any()


def test_unseeded_weights_have_the_same_variance():
    """The tolerance is 10 standard errors."""
    assert rv.Network([501, 401, 1]).weights[0].var() == pytest.approx(2 / 501, rel=0.032)


def test_seed_gives_the_normal_sequence_of_numpy():
    expected = np.random.default_rng(3).standard_normal((128, 64), np.float32) / 8
    np.testing.assert_array_equal(rv.Network([128, 64, 1], seed=3).weights[0], expected)


def test_deep_relu_initialization_preserves_preactivation_scale(rng):
    traces = rv.Network([256] * 13, seed=0).trace(rng.normal(size=(64, 256)))
    assert all(0.5 < trace.weighted_sums.std() < 3 for trace in traces)


def test_seed_determines_initial_weights():
    def get_initial_weights(seed):
        return flatten_parameters(rv.Network([3, 4, 2], seed=seed)).tolist()

    assert (
        get_initial_weights(1)
        == get_initial_weights(1)
        == get_initial_weights(np.random.default_rng(1))
    )
    assert get_initial_weights(1) != get_initial_weights(2)
    assert get_initial_weights(None) != get_initial_weights(None)


def test_shapes_parameter_count_and_repr_match_sizes(dtype):
    net = rv.Network([784, 30, 5, 10], ["ReLU", activations.linear.using(a=2)], "softmax", dtype)
    assert [array.shape for array in net.weights] == [(784, 30), (30, 5), (5, 10)]
    assert [array.shape for array in net.biases] == [(30,), (5,), (10,)]
    assert flatten_parameters(net).dtype == net.dtype == dtype
    assert net.parameter_count == flatten_parameters(net).size
    assert repr(net) == (
        f"Network(784 inputs -> 30 relu -> 5 linear(a=2) -> 10 softmax; 23,765 {dtype} parameters)"
    )


def test_weight_assignment_and_in_place_edits_affect_outputs():
    net = rv.Network([2, 1])
    net.weights = [[[1], [2]]]
    assert net([1, 1]) == 3
    net.weights[0][1, 0] = 5
    assert net([1, 1]) == 6
    net.weights[0] *= 2
    assert net([1, 1]) == 12
    net.weights[0] = np.ones((2, 1), int)
    assert net([1, 1]) == 2
    net.biases[-1] += 1
    assert net([1, 1]) == 3
    net.biases = [[-2]]
    assert net([1, 1]) == 0
    assert flatten_parameters(net).dtype == "float32"


def test_assigned_array_is_copied():
    net, assigned = rv.Network([2, 1]), np.ones((2, 1), "float32")
    net.weights[0] = assigned
    assigned[...] = 7
    assert net([1, 1]) == 2


def test_invalid_assignment_leaves_weights_unchanged():
    net = rv.Network([2, 3, 1], seed=0)
    before = flatten_parameters(net)
    with pytest.raises(ValueError, match=r"weights\[1\]"):
        net.weights = [np.ones((2, 3)), np.ones((1, 3))]
    assert_array_equal(flatten_parameters(net), before)


@pytest.mark.parametrize(
    "duplicate",
    [rv.Network.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))],
    ids=["copy", "deepcopy", "pickle"],
)
def test_copy_is_equal_and_independent(duplicate):
    net, X, y = make_network_and_data(
        [3, 4, 4, 2], 9, ["relu", activations.linear.using(a=2)], "softmax"
    )
    before = net(X)
    clone = duplicate(net)
    assert clone.activations == net.activations
    assert_array_equal(clone(X), before, strict=True)
    rv.train(clone, X, y, epochs=1)
    assert (clone(X) != before).all()
    assert_array_equal(net(X), before)
    with pytest.raises(ValueError, match="shape"):
        clone.weights[0] = [1]


def test_pickled_network_predicts_in_another_process(python):
    net, X, _ = make_network_and_data([3, 4, 2], 2)
    expected = net(X).tolist()
    code = f"import pickle; print(pickle.loads({pickle.dumps(net)})({X.tolist()}).tolist())"
    assert python.run(code).stdout == f"{expected}\n"
