"""The engine against the NumPy reference, at sizes around every vector and tile boundary."""

import numpy as np
import pytest
import reference
from reference import assert_close, assert_same_gradients, flatten_parameters, make_network_and_data

import ranvier as rv

BOUNDARY_SIZES = [1, 2, 3, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100]
OUTPUT_ACTIVATIONS = ["linear", "sigmoid", "softmax"]


@pytest.mark.parametrize("output", OUTPUT_ACTIVATIONS)
def test_random_shapes_match_reference(output, dtype, rng):
    for seed in range(25):
        sizes = rng.choice(BOUNDARY_SIZES, rng.integers(2, 5)).tolist()
        sizes[-1] += output == "softmax"
        # Sigmoid maps the zero padding to 0.5, which must not enter any sum.
        net, X, y = make_network_and_data(
            sizes, rng.choice(BOUNDARY_SIZES), "sigmoid", output, dtype, seed
        )
        assert_close(net(X), reference.forward(net, X)[-1][1], dtype)
        assert_same_gradients(net.gradients(X, y), reference.compute_gradients(net, X, y), dtype)


@pytest.mark.parametrize(
    ("sizes", "row_count"),
    [([1100, 7, 3], 40), ([7, 1100, 3], 40), ([530, 270, 520], 300)],
    ids=str,
)
def test_layers_wider_than_cache_block_match_reference(sizes, row_count, dtype):
    net, X, y = make_network_and_data(sizes, row_count, "sigmoid", dtype=dtype)
    assert_close(net(X), reference.forward(net, X)[-1][1], dtype)
    assert_same_gradients(net.gradients(X, y), reference.compute_gradients(net, X, y), dtype)


@pytest.mark.parametrize(
    ("row_count", "batch_size"),
    [(5, 1), (33, 32), (50, 16), (64, 32), (20, 500), (513, 257), (1153, 1152), (3500, 2100)],
)
@pytest.mark.parametrize("output", OUTPUT_ACTIVATIONS)
def test_sgd_matches_reference_for_any_batch_size(row_count, batch_size, output, dtype):
    net, X, y = make_network_and_data([5, 19, 7, 3], row_count, "sigmoid", output, dtype)
    clone, options = net.copy(), {"learning_rate": 0.1, "epochs": 2, "batch_size": batch_size}
    history = rv.train(net, X, y, optimizer="sgd", shuffle=False, **options)
    assert_close(history.loss, reference.run_sgd(clone, X, y, **options), dtype)
    assert_close(flatten_parameters(net), flatten_parameters(clone), dtype)


def test_prediction_is_independent_of_other_rows(dtype):
    net, X, _ = make_network_and_data([9, 33, 4], 5000, "sigmoid", "softmax", dtype)
    expected = net(X)
    for rows in (slice(1), slice(7, 30), slice(4321, None)):
        np.testing.assert_array_equal(net(X[rows]), expected[rows])


def test_overflow_does_not_affect_next_call():
    net, X, _ = make_network_and_data([9, 33, 4], 16, "linear", dtype="float32")
    before = net(X[:3])
    assert not np.isfinite(net(np.full_like(X, 3e38))).all()
    np.testing.assert_array_equal(net(X[:3]), before)
