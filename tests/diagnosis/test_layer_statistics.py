"""The engine's layer statistics, against NumPy on the network's trace and gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import ranvier as rv
from ranvier.engine.layer_statistics import LOGGED_EPOCHS
from ranvier.training import measure


@pytest.fixture
def data(rng):
    X = rng.normal(size=(203, 7))
    return X, X[:, 0] * X[:, 1] + X[:, 2]


def make_network(**options):
    net = rv.Network([7, 19, 13, 1], ["relu", "tanh"], seed=0, **options)
    net.biases[0][:5] = -100
    net.weights[1] *= 4
    return net


def compute_expected(net, X, y):
    rows = []
    for trace, gradient, activation in zip(
        net.trace(X), net.gradients(X, y).weights, net.activations, strict=True
    ):
        outputs, derivatives = (
            trace.outputs.astype(float),
            activation.derivative(trace.weighted_sums),
        )
        saturated = (derivatives < 0.05).mean() if activation.name == "tanh" else 0
        dead = (derivatives.max(axis=0) <= 0.001).sum()
        gradient_rms = np.sqrt(np.mean(gradient**2))
        statistics = outputs.mean(), outputs.std(), (outputs == 0).mean(), saturated, dead
        rows.append([gradient_rms, np.nan, *statistics, outputs.shape[1]])
    return np.array(rows)


def test_measure_matches_numpy(data, dtype):
    net = make_network(dtype=dtype)
    layers = measure(net, *data)
    assert_allclose(layers, compute_expected(net, *data), rtol=1e-4)
    assert layers[0].dead_units == 5
    assert layers[1].saturated > 0.3


def test_unit_active_on_one_row_is_not_dead():
    net = rv.Network([1, 2, 1], seed=0)
    net.weights[0], net.biases[0] = [[1, 1]], [-998.5, -999.5]
    hidden, _ = measure(net, np.arange(1000), np.zeros(1000))
    assert hidden.dead_units == 1


@pytest.mark.parametrize("normalization", [None, "layer"])
def test_statistics_are_recorded_at_first_step_of_epoch(data, normalization):
    net, reference = (
        make_network(normalization=normalization),
        make_network(normalization=normalization),
    )
    options = {"optimizer": "sgd", "learning_rate": 0.01, "batch_size": None}
    history = rv.train(net, *data, epochs=3, measure=True, **options)
    assert len(history.layers) == 3
    for recorded in history.layers:
        expected, before = (
            compute_expected(reference, *data),
            [weights.copy() for weights in reference.weights],
        )
        rv.train(reference, *data, epochs=1, **options)
        for row, old, new in zip(expected, before, reference.weights, strict=True):
            row[1] = np.linalg.norm(new - old) / np.linalg.norm(old)
        assert_allclose(recorded, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("convert", "normalization", "options"),
    [
        (np.asarray, None, {"dropout": 0.5, "threads": 2}),
        (np.asarray, "batch", {"batch_size": 50, "callbacks": [lambda run: None]}),
        (csr_array, None, {"batch_size": 50}),
        (np.asarray, None, {"optimizer": "lbfgs"}),
    ],
)
def test_recording_does_not_change_weights(data, convert, normalization, options):
    X, y = data
    unmeasured, measured = (
        rv.Network([7, 96, 96, 1], seed=0, normalization=normalization) for _ in "ab"
    )
    assert rv.train(unmeasured, convert(X), y, epochs=6, seed=0, **options).layers == []
    history = rv.train(measured, convert(X), y, epochs=6, seed=0, measure=True, **options)
    for actual, expected in zip(measured.get_arrays(), unmeasured.get_arrays(), strict=True):
        assert_array_equal(actual, expected)
    assert np.shape(history.layers) == (6, 3, 8)
    assert np.isfinite(np.array(history.layers)[:, 1:]).all()
    assert all(epoch[1].update_ratio > 0 for epoch in history.layers)
    assert 0.3 < history.layers[0][1].sparsity < 0.7  # Dropout's zeros are not counted.


def test_resumed_run_records_same_statistics_as_long_run(data):
    epochs, options = LOGGED_EPOCHS + 40, {"measure": True, "batch_size": 64, "seed": 0}
    uninterrupted, resumed = make_network(), make_network()
    history = rv.train(uninterrupted, *data, epochs=epochs, **options)
    first = rv.train(resumed, *data, epochs=100, **options)
    second = rv.train(resumed, *data, epochs=epochs - 100, state=first.state, **options)
    assert len(history.layers) == epochs
    assert history.layers == first.layers + second.layers
