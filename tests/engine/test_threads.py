"""Results are independent of the thread count and of concurrent callers."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from reference import flatten_parameters, make_network_and_data
from scipy import sparse

import ranvier as rv


@pytest.mark.parametrize(
    ("sizes", "row_count", "batch_size"),
    [
        ([97, 301, 203, 10], 470, 200),
        ([61, 130, 3], 2400, 1153),
        ([700, 500, 2], 19, 9),
        ([3000, 1, 2], 600, 256),
    ],
    ids=["odd widths", "several micro-batches", "few samples", "few units"],
)
def test_training_is_bit_identical_for_any_thread_count(sizes, row_count, batch_size, dtype):
    initial_network, X, y = make_network_and_data(sizes, row_count, "sigmoid", "softmax", dtype)

    def compute_results(threads):
        net = initial_network.copy()
        history = rv.train(net, X, y, epochs=2, batch_size=batch_size, threads=threads, seed=1)
        gradients = net.gradients(X, y, threads=threads)
        return (
            flatten_parameters(net),
            history.loss,
            flatten_parameters(gradients),
            net(X, threads=threads),
        )

    serial_results = compute_results(1)
    assert (serial_results[0] != flatten_parameters(initial_network)).mean() > 0.9
    for threads in (2, 3, 5):
        for actual, expected in zip(compute_results(threads), serial_results, strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_sparse_training_is_bit_identical_when_threads_share_activations():
    initial_network, X, y = make_network_and_data([700, 300, 3], 278, "sigmoid", dtype="float32")
    nets = [initial_network.copy() for _ in range(3)]
    for net, threads in zip(nets, (1, 2, 3), strict=True):
        inputs = sparse.csr_array(X * (X > 1))
        rv.train(net, inputs, y, epochs=20, batch_size=139, threads=threads, seed=1)
        np.testing.assert_array_equal(flatten_parameters(net), flatten_parameters(nets[0]))


def run_concurrently(function, arguments):
    barrier = Barrier(len(arguments))

    def job(argument):
        barrier.wait()
        return function(argument)

    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(job, arguments))


def test_concurrent_training_matches_serial_training():
    def train_network(seed):
        net, X, y = make_network_and_data(
            [64, 128, 128, 4], 500, "sigmoid", "softmax", "float32", seed
        )
        rv.train(net, X, y, epochs=15, threads=2, seed=seed)
        return flatten_parameters(net)

    np.testing.assert_array_equal(
        run_concurrently(train_network, [1, 2]), [train_network(1), train_network(2)]
    )


def test_concurrent_prediction_matches_serial_prediction():
    net, X, _ = make_network_and_data([64, 128, 4], 800, "sigmoid", dtype="float32")
    batches = np.split(X, 4)
    predictions = run_concurrently(lambda batch: [net(batch) for _ in range(30)], batches)
    np.testing.assert_array_equal(predictions, [[net(batch)] * 30 for batch in batches])
