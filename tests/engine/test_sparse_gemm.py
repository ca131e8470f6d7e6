"""Sparse GEMM gives the same results as dense GEMM."""

import numpy as np
import pytest
from reference import (
    assert_close,
    assert_same_gradients,
    compute_gradients,
    flatten_parameters,
    forward,
    make_network_and_data,
)

import ranvier as rv
from ranvier.engine import inference_graph, linear


@pytest.mark.parametrize(
    ("sizes", "row_count", "batch_size"),
    [([131, 150, 127, 3], 601, 300), ([200, 270, 1, 190, 2], 170, 77), ([3, 1, 2], 9, 4)],
)
@pytest.mark.parametrize("options", [{}, {"dropout": 0.5, "threads": 3}])
def test_sparse_and_dense_training_are_bit_identical(
    monkeypatch, dtype, sizes, row_count, batch_size, options
):
    results = []
    for use_sparse in (False, True):
        monkeypatch.setattr(
            linear, "should_use_sparse_gemm", lambda *_, use_sparse=use_sparse: use_sparse
        )
        net, X, y = make_network_and_data(sizes, row_count, "relu", "softmax", dtype)
        X = np.maximum(X - 0.5, 0)
        assert_same_gradients(net.gradients(X, y), compute_gradients(net, X, y), dtype)
        rv.train(net, X, y, epochs=2, batch_size=batch_size, seed=0, **options)
        results.append(flatten_parameters(net))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("row_count", [1, 5, 40, 700])
def test_sparse_and_dense_prediction_are_bit_identical(monkeypatch, dtype, row_count):
    results = []
    for use_sparse in (False, True):
        monkeypatch.setattr(
            inference_graph, "should_use_sparse_gemm", lambda *_, use_sparse=use_sparse: use_sparse
        )
        net, X, _ = make_network_and_data(
            [301, 259, 1, 131, 3], row_count, "relu", "softmax", dtype
        )
        results.append(net(X))
    np.testing.assert_array_equal(*results)
    assert_close(results[0], forward(net, X)[-1][1], dtype)
