"""Inference gives a row the same prediction for every plan, input layout and dtype."""

import sys
import tracemalloc

import numpy as np
import pytest
from reference import assert_close, forward, make_network_and_data
from scipy import sparse

import ranvier as rv
from ranvier.engine.embedding import Embedding
from ranvier.engine.predictor import Predictor
from ranvier.engine.workspace import EnsembleSpec
from ranvier.recipe.binning import Binning


@pytest.mark.parametrize("normalization", [None, "batch", "layer"])
def test_prediction_is_bit_identical_across_batch_sizes_and_thread_counts(normalization, rng):
    # Weights that are padded, unpadded, at a cache-conflicting stride, narrow and over 1 MiB.
    net = rv.Network([75, 144, 131, 512, 530, 5, 3], output="softmax", normalization=normalization)
    for array in net.get_arrays():
        array += rng.uniform(0, 0.02, array.shape)
    X = rng.normal(size=(600, 75)).astype(np.float32)
    expected = net(X, threads=1)
    np.testing.assert_array_equal(expected, net.trace(X)[-1].outputs)
    for row_count in (1, 2, 8, 9, 32, 70, 257, 600):
        for threads in (1, 3):
            np.testing.assert_array_equal(net(X[-row_count:], threads), expected[-row_count:])


@pytest.mark.parametrize("row_count", [3, 700])
def test_prediction_is_independent_of_input_layout_and_dtype(row_count, dtype, rng):
    net = rv.Network([19, 40, 11], dtype=dtype, seed=0)
    X = rng.integers(0, 9, (row_count, 19)) * (rng.uniform(size=(row_count, 19)) < 0.4)
    expected = net(X.astype(dtype))
    assert_close(expected, forward(net, X)[-1][1], dtype)
    variants = [
        X.astype(input_dtype) for input_dtype in ("f2", "f4", "f8", ">f4", "u1", np.longdouble)
    ]
    variants += np.asfortranarray(X, dtype), X.astype(dtype).repeat(2, axis=1)[:, ::2]
    for variant in (*variants, sparse.csr_array(X), sparse.csr_array(X[::-1])[::-1]):
        np.testing.assert_array_equal(net(variant), expected)
    np.testing.assert_array_equal(net(X.astype(dtype)[::-1]), expected[::-1])


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (1e300, "1e\\+300, which is too")])
@pytest.mark.parametrize("order", "CF")
def test_nonfinite_input_error_names_row_and_column(value, message, order):
    net, X = rv.Network([13, 600, 2]), np.ones((3000, 13), order=order)
    before = net(X)
    X[2999, 12] = value
    with pytest.raises(ValueError, match=f"{message}.* at row 2999, column 12"):
        net(X, threads=2)
    np.testing.assert_array_equal(net(X[:-1]), before[:-1])


def test_in_place_parameter_edits_change_predictions():
    net = rv.Network([70, 200, 3], normalization="batch", seed=0)
    X = np.random.default_rng(0).normal(size=(100, 70))
    for array in net.get_arrays():
        before = net(X[:1]), net(X)
        array += 0.25
        for batch, previous in zip((X[:1], X), before, strict=True):
            assert (net(batch) != previous).any()
            np.testing.assert_array_equal(net(batch), net.copy()(batch))


def test_large_batch_is_converted_in_bounded_memory():
    net, X, _ = make_network_and_data([100, 300, 2], 10, dtype="float32")
    net(X)
    X = np.ones((100_000, 100), np.uint8)
    tracemalloc.start()
    outputs = net(X, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < outputs.nbytes + X.nbytes * 0.6


@pytest.mark.parametrize("row_count", [1, 20, 900])
def test_ensemble_equals_weighted_sum_of_members(row_count, rng):
    values = np.where(rng.uniform(size=(900, 6)) < 0.1, np.nan, rng.normal(size=(900, 6)))
    binning, nets = Binning.fit(values, (0,) * 6), []
    for width, hidden, activation in [(4, 70, "relu"), (9, 70, "silu"), (4, 70, "relu")]:
        table = rng.normal(size=(binning.counts.sum(), width))
        embedding = Embedding(table, binning.counts, np.full(6, width))
        nets.append(rv.Network([6 * width, hidden, hidden, 3], activation, embedding=embedding))
    weights, values = [0.5, 0.3, 0.2], np.asfortranarray(values[:row_count])
    predictor = Predictor([net.get_layers() for net in nets], EnsembleSpec(weights, binning.locate))
    terms = (
        net(binning(values)) * np.float64(weight) for net, weight in zip(nets, weights, strict=True)
    )
    np.testing.assert_array_equal(predictor(values, 2), sum(terms))


def test_trace_reports_hidden_layer_overflow():
    net = rv.Network([1, 1, 1, 1], "linear")
    net.weights = [[[1e30]]] * 3
    assert [layer.outputs.item() for layer in net.trace([[1.0]])[1:]] == [np.inf, np.inf]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("unit_count", [8, 512], ids=["feature-major", "sample-major"])
def test_embedding_prediction_is_independent_of_batch_size(unit_count, dtype, rng):
    counts, widths = np.array([2, 30, 5, 9, 4]), np.array([1, 4, 19, 5, 3])
    embedding = Embedding(rng.normal(size=(counts.sum(), widths.max())), counts, widths)
    net = rv.Network([int(widths.sum()), unit_count, 2], dtype=dtype, embedding=embedding, seed=0)
    positions = rng.uniform(-1, counts + 1, size=(301, len(counts)))
    expected = np.concatenate([net(row[np.newaxis]) for row in positions])
    for row_count in (9, 301):
        np.testing.assert_array_equal(net(positions[:row_count]), expected[:row_count])


@pytest.mark.parametrize("width", [3, 40])
def test_repeated_call_validates_and_converts_each_input(width, rng):
    net, X = rv.Network([width, 9, 2], seed=0), rng.integers(0, 9, (5, width))
    expected = net.copy()(X)
    for dtype in ("f4", "f4", "f8", "f8", "i8", ">f4", "f4"):
        np.testing.assert_array_equal(net(X.astype(dtype)), expected, strict=True)
    invalid = X.astype("f4")
    invalid[4, 2] = np.inf
    with pytest.raises(ValueError, match="at row 4, column 2"):
        net(invalid)
    with pytest.raises(TypeError, match="threads"):
        net(invalid, 1.5)
    assert not np.shares_memory(net(X.astype("f4")), net(X.astype("f4")))
    np.testing.assert_array_equal(net(X.astype("f4")), expected)


@pytest.mark.parametrize(
    "mutate",
    [
        lambda weights: weights.reverse(),
        lambda weights: weights.append(weights.pop(0)),
        lambda weights: weights.__setitem__(0, weights[0] * 2),
    ],
    ids=["reverse", "pop and append", "assign"],
)
def test_repeated_call_follows_changes_to_weight_list(mutate):
    net, X = rv.Network([4, 4, 4], "tanh", seed=0), np.ones((2, 4), np.float32)
    before = [net(X) for _ in range(2)]
    mutate(net.weights)
    assert (net(X) != before).all()
    assert_close(net(X), forward(net, X)[-1][1], net.dtype)


def test_repeated_call_leaks_no_reference():
    net, X = rv.Network([4, 3], seed=0), np.ones((2, 4), np.float32)
    net(X)
    tracemalloc.start()
    reference_count = sys.getrefcount(X)
    for _ in range(2000):
        net(X)
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert sys.getrefcount(X) == reference_count
    assert allocated_bytes < 2000


@pytest.mark.parametrize("row_count", [33, 100, 256, 700])
def test_threads_that_partition_rows_give_serial_prediction(row_count, rng):
    sizes = [30, 60, 100, 4] if row_count > 256 else [90, 200, 150, 4]
    net, X = rv.Network(sizes, seed=0), rng.normal(size=(row_count, sizes[0]))
    for threads in (2, 3, 7):
        for _ in range(3):  # Workers start for a call that closely follows another.
            np.testing.assert_array_equal(net(X, threads), net(X, 1))
