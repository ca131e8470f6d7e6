"""Results do not depend on the GEMMs and layouts that layer widths and thread counts select."""

import numpy as np
import pytest
import reference
from reference import assert_same_gradients, flatten_parameters, make_network_and_data

import ranvier as rv
from ranvier.engine.dataset import RowSubset
from ranvier.training import measure


def test_random_relu_networks_match_reference_on_every_plan(rng):
    for seed in range(12):
        sizes = rng.choice([2, 8, 9, 30, 60, 65, 130, 200], rng.integers(3, 6)).tolist()
        initial_net, X, y = make_network_and_data(
            sizes, rng.choice([20, 70, 300, 1100]), "relu", seed=seed
        )
        actual = initial_net.gradients(X, y, threads=rng.integers(1, 6))
        assert_same_gradients(
            actual, reference.compute_gradients(initial_net, X, y), initial_net.dtype
        )
        options = {"batch_size": len(X) * 2 // 3, "dropout": 0.3 * (seed % 3 == 0), "epochs": 1}
        nets = [initial_net.copy() for _ in range(3)]
        for net, overrides in zip(
            nets, [{"threads": 1}, {"threads": 5}, {"measure": True}], strict=True
        ):
            rv.train(net, X, y, seed=0, **options, **overrides)
            np.testing.assert_array_equal(flatten_parameters(net), flatten_parameters(nets[0]))


def test_statistics_of_transposed_fused_relu_layer_match_measure():
    net, X, y = make_network_and_data([30, 130, 140, 3], 200, "relu")
    expected = measure(net, X, y)
    actual = rv.train(net, X, y, epochs=1, batch_size=None, measure=True).layers[0]
    for layer, expected_layer in zip(actual, expected, strict=True):
        np.testing.assert_allclose(layer[2:], expected_layer[2:], rtol=1e-9)


@pytest.mark.parametrize(("unit_count", "activation"), [(1, "relu"), (2, "tanh"), (5, "linear")])
def test_fused_backward_pass_of_narrow_layer_matches_reference(unit_count, activation):
    net, X, y = make_network_and_data([6, 21, unit_count], 1100, activation)
    assert_same_gradients(net.gradients(X, y), reference.compute_gradients(net, X, y), net.dtype)


def test_prefetching_rows_does_not_change_training(rng, monkeypatch):
    net, X, y = make_network_and_data([5, 12, 3], 333, "relu")
    row_indices, weights = rng.permutation(333)[:301], rng.uniform(size=301)

    def train_copy(inputs):
        trained = net.copy()
        rv.train(trained, inputs, y[row_indices], epochs=2, sample_weight=weights, seed=0)
        return flatten_parameters(trained)

    expected = train_copy(X[row_indices])
    monkeypatch.setattr("ranvier.engine.training_graph._MAX_CACHED_TABLE_BYTES", 0)
    np.testing.assert_array_equal(train_copy(RowSubset(X, row_indices)), expected)
