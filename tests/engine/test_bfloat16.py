"""bfloat16 GEMM. On a CPU without the instruction, the same tiles run on its emulation."""

import re

import numpy as np
import pytest
from reference import flatten_parameters, make_network_and_data

import ranvier as rv
from ranvier.simd import bfloat16, compiler
from ranvier.simd.gemm import gemm, gemm_kernel
from ranvier.simd.memory import allocate
from ranvier.simd.target import Target
from ranvier.training import PrecisionWarning


@pytest.fixture
def bfloat16_available(monkeypatch):
    monkeypatch.setattr(bfloat16, "is_available", lambda: True)


def round_to_bfloat16(x):
    """Round to eight significant bits, with ties to even."""
    fraction, exponent = np.frexp(np.asarray(x, np.float32))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def pad_with_nan(matrix):
    """Return a copy with NaN in its padding, which must not be packed into any pair."""
    padded = allocate(len(matrix) + 1, matrix.shape[1] + 1, np.float32)
    padded[...] = np.nan
    padded[:-1, :-1] = matrix
    return padded[:-1, :-1]


def test_packing_rounds_to_nearest_even(rng):
    ties = 1 + np.arange(1, 40, 2) / 256
    x = np.concatenate([ties, -ties, [0, np.inf, -np.inf, np.nan], rng.normal(size=31) * 1e20])
    out = allocate(1, len(x), np.float32)
    bfloat16.pack_row_pairs(out, pad_with_nan(np.stack([x, x[::-1]]))).run()
    unpacked = out.view(np.uint16).reshape(-1, 2).T.astype(np.uint32) << 16
    np.testing.assert_array_equal(unpacked.view(np.float32), round_to_bfloat16([x, x[::-1]]))


@pytest.mark.parametrize(
    ("row_count", "depth", "column_count"), [(1, 1, 1), (7, 33, 17), (13, 64, 70), (8, 1031, 9)]
)
def test_gemm_matches_pairwise_accumulation(row_count, depth, column_count, rng):
    left = pad_with_nan(rng.normal(size=(row_count, depth)))
    right = pad_with_nan(rng.normal(size=(depth, column_count)))
    expected, pair_count = np.zeros((row_count, column_count), np.float32), (depth + 1) // 2
    for inner in np.arange(2 * pair_count) ^ 1:
        expected += (
            np.outer(round_to_bfloat16(left[:, inner]), round_to_bfloat16(right[inner]))
            if inner < depth
            else 0
        )
    shapes = (
        (row_count, pair_count),
        (pair_count, row_count),
        (pair_count, column_count),
        (row_count, column_count),
    )
    left_pairs, transposed_left_pairs, right_pairs, out = (
        allocate(*shape, np.float32) for shape in shapes
    )
    bfloat16.pack_column_pairs(left_pairs, left).run()
    bfloat16.pack_row_pairs(transposed_left_pairs, pad_with_nan(left.T)).run()
    bfloat16.pack_row_pairs(right_pairs, right).run()
    for left_operand in (left_pairs, transposed_left_pairs.T):
        gemm(out, left_operand, right_pairs, use_bfloat16=True).run()
        # Hardware may round its sums differently from the pseudocode in Intel's manual.
        np.testing.assert_allclose(out, expected, rtol=0, atol=1e-4 * bfloat16.is_available())


def test_step_uses_rounded_operands_and_float32_weights(bfloat16_available):
    net, X, y = make_network_and_data([45, 77, 39], 1101, "relu", "linear", "float32")

    (first, second), biases = net.copy().weights, net.copy().biases
    hidden = np.maximum(round_to_bfloat16(X) @ round_to_bfloat16(first) + biases[0], 0)
    error = (round_to_bfloat16(hidden) @ round_to_bfloat16(second) + biases[1] - y) * 2 / y.size
    hidden_gradient = round_to_bfloat16(error) @ round_to_bfloat16(second).T * (hidden > 0)
    expected_steps = (
        round_to_bfloat16(X).T @ round_to_bfloat16(hidden_gradient),
        round_to_bfloat16(hidden).T @ round_to_bfloat16(error),
    )
    exact_gradients = net.gradients(X, y).weights
    history = rv.train(net, X, y, None, "sgd", 1.0, 1, None, precision="bfloat16")
    assert history.precision == "bfloat16"
    for old, new, step, unrounded in zip(
        (first, second), net.weights, expected_steps, exact_gradients, strict=True
    ):
        assert np.linalg.norm(old - new - step) < 0.1 * np.linalg.norm(unrounded - step)


@pytest.mark.parametrize("options", [{"batch_size": 301}, {"batch_size": 75, "dropout": 0.2}])
def test_training_is_bit_identical_across_thread_counts(options, bfloat16_available):
    initial_net, X, y = make_network_and_data([97, 301, 203, 10], 470, "relu", "softmax", "float32")

    def train_copy(**overrides):
        net = initial_net.copy()
        return rv.train(
            net, X, y, epochs=3, seed=1, **options, **overrides
        ).loss, flatten_parameters(net)

    losses, weights = train_copy(threads=1, precision="bfloat16")
    np.testing.assert_allclose(losses, train_copy()[0], rtol=0.02)
    for threads in (2, 5):
        np.testing.assert_array_equal(train_copy(threads=threads, precision="bfloat16")[1], weights)


def test_unsupported_cpu_warns_and_falls_back_to_float32(monkeypatch):
    monkeypatch.setattr(bfloat16, "is_available", lambda: False)
    net, X, y = make_network_and_data([40, 40, 2], 64, dtype="float32")
    clone = net.copy()
    with pytest.warns(PrecisionWarning, match="runs in float32") as caught:
        history = rv.train(net, X, y, epochs=1, seed=0, precision="bfloat16")
    assert (history.precision, caught[0].filename) == ("float32", __file__)
    rv.train(clone, X, y, epochs=1, seed=0)
    np.testing.assert_array_equal(flatten_parameters(net), flatten_parameters(clone))


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("float32", {"precision": "float16"}, "must be 'bfloat16', 'float32' or None"),
        ("float64", {"precision": "bfloat16"}, "for a float64 network"),
        ("float32", {"precision": "bfloat16", "optimizer": "lbfgs"}, "cannot take bfloat16"),
    ],
)
def test_train_rejects_invalid_precision(dtype, options, message):
    with pytest.raises(ValueError, match=message):
        rv.train(*make_network_and_data([2, 2], 4, dtype=dtype), **options)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_trains_float32_network_on_float64_inputs(bfloat16_available, rng):
    X = rng.normal(size=(300, 40))
    models = [
        rv.MLPRegressor(max_iter=5, random_state=0, precision=precision).fit(X, X[:, 0])
        for precision in ("bfloat16", None)
    ]
    assert models[0].coefs_[0].dtype == np.float32
    assert 1e-5 < abs(models[0].predict(X) - models[1].predict(X)).max() < 0.05


@pytest.mark.parametrize(("cpu", "is_row_major"), [("znver4", True), ("sapphirerapids", False)])
def test_tile_compiles_to_vdpbf16ps_without_spills(cpu, is_row_major):
    target = Target("x86_64-unknown-linux-gnu", cpu, "+avx,+avx2,+fma,+avx512f,+avx512bf16")
    arrays = *[np.dtype(np.float32)] * 6, np.dtype(np.int64)
    source = gemm_kernel.generate_ir((*arrays, is_row_major, bfloat16.multiply_add_pairs), target)
    blocks = re.split(r"^\.LBB\w+:", compiler.generate_assembly(source, target), flags=re.MULTILINE)
    tile = max(blocks, key=lambda block: block.count("vdpbf16ps"))
    assert tile.count("vdpbf16ps") >= 24
    assert not re.search(r"%zmm.*\(%rsp\)|\(%rsp\).*%zmm|vperm|vpshuf", tile)
