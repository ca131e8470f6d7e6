"""Element-wise activations behave like NumPy's functions."""

import doctest
import pickle
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ranvier.activations import exp, leaky_relu, linear, relu, sigmoid, softplus, tanh

VIEWS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T,
    "permuted axes": lambda x: x.transpose(1, 2, 0),
    "strided": lambda x: x[..., ::2],
    "reversed": lambda x: x[::-1, :, ::-1],
    "block": lambda x: x[1:3, 2:5],
    "column": lambda x: x[0, :, 3],
    "0-d": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
}
parametrize_views = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@pytest.fixture
def x(rng, dtype):
    return rng.normal(size=(4, 6, 10)).astype(dtype)


def assert_identical(actual, expected):
    assert_array_equal(actual, expected, strict=True)


@parametrize_views
def test_any_layout_gives_correct_result_and_preserves_input(x, view):
    original = x.copy()
    assert_identical(relu(view(x)), np.maximum(view(x), 0))
    assert_identical(relu.derivative(view(x)), (view(x) > 0).astype(x.dtype))
    assert_identical(x, original)


@parametrize_views
def test_out_in_any_layout_is_written_without_overrun(x, view):
    buffer, expected = np.full_like(x, 7), np.full_like(x, 7)
    np.maximum(view(x), 0, out=view(expected))
    out = view(buffer)
    assert relu(view(x).copy(), out=out) is out
    assert_identical(buffer, expected)


@parametrize_views
def test_in_place_call_updates_any_view(x, view):
    expected = x.copy()
    view(expected)[...] *= 2
    linear(view(x), out=view(x), a=2)
    assert_identical(x, expected)


def test_short_arrays_are_written_without_overrun(rng, dtype):
    x = rng.normal(size=140).astype(dtype)
    full_result = tanh(x)
    assert_allclose(full_result, np.tanh(x), rtol=1e-6)
    for length in range(len(x)):
        buffer = np.zeros_like(x)
        tanh(x[:length], out=buffer[:length])
        assert_identical(buffer, np.where(np.arange(len(x)) < length, full_result, 0))


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1]), (np.s_[:], np.s_[::-1])],
)
def test_out_may_overlap_the_input(x, source, target):
    flat = x.ravel()
    expected = flat[source] * 2
    assert_identical(linear(flat[source], out=flat[target], a=2), expected)


def test_out_may_be_the_transposed_input(x):
    square = x[0, :, :6].copy()
    expected = np.maximum(square, 0)
    assert_identical(relu(square, out=square.T), expected)


def test_byte_swapped_unaligned_and_memory_mapped_arrays_are_supported(x, tmp_path):
    expected = np.maximum(x, 0)
    swapped = x.astype(x.dtype.newbyteorder())
    unaligned_and_read_only = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for array in (swapped, unaligned_and_read_only, pickle.loads(pickle.dumps(x)), x.data):
        assert_identical(relu(array), expected)
    assert_identical(relu(np.broadcast_to(x[0], x.shape)), np.broadcast_to(expected[0], x.shape))
    for out in (swapped, np.memmap(tmp_path / "out", x.dtype, "w+", shape=x.shape)):
        assert relu(x, out=out) is out
        assert_array_equal(out, expected)


def test_result_keeps_input_memory_order(x):
    assert relu(x.T).flags.f_contiguous


@pytest.mark.parametrize(
    ("input_dtype", "result_dtype"),
    [*zip("efd", "efd", strict=True), *((code, "d") for code in "?bBiqQg")],
)
def test_result_dtype_follows_input_dtype(input_dtype, result_dtype):
    result = sigmoid(np.array([0, 1], input_dtype))
    assert result.dtype == result_dtype
    assert_allclose(result, [0.5, 0.7310585786300049], rtol=np.finfo(result_dtype).eps)


def test_out_may_have_another_precision():
    assert_identical(relu([-1, 0.1], out=np.empty(2, "f")), np.array([0, 0.1], "f"))


@pytest.mark.parametrize(
    ("scalar", "expected_type"),
    [
        (2, np.float64),
        (2.0, np.float64),
        (np.float32(2), np.float32),
        (np.array(2, "e"), np.float16),
    ],
)
def test_scalar_input_returns_numpy_scalar(scalar, expected_type):
    result = linear(scalar, b=1)
    assert (type(result), result) == (expected_type, 3)


def test_python_sequences_return_float64_arrays():
    assert_identical(relu([[-1, 2], (True, 2**70)]), np.array([[0, 2], [1, 2.0**70]]))
    assert_identical(relu(range(-1, 2)), np.array([0.0, 0, 1]))
    assert_identical(relu([]), np.array([]))


def test_overflow_neither_warns_nor_raises():
    with np.errstate(all="raise"):
        assert exp(np.float16(12)) == np.inf
        assert exp([100.0], out=np.empty(1, "f")) == np.inf
        assert_identical(exp(np.array([1e3, -1e3, np.nan])) + 1, np.array([np.inf, 1, np.nan]))


def test_pandas_input_keeps_labels():
    frame = pd.DataFrame({"a": [-1, 2], "b": [0.5, -3.0]}, index=["first", "second"])
    pd.testing.assert_frame_equal(relu(frame), frame.clip(lower=0).astype(float))
    series = frame["b"].astype("float32")
    pd.testing.assert_series_equal(relu.derivative(series), (series > 0).astype("float32"))
    assert_identical(relu(pd.Series([1, None], dtype="Int64")).to_numpy(), np.array([1, np.nan]))


def test_first_call_imports_no_slow_dependency(python):
    python.run("""
        import sys
        from ranvier import activations
        assert activations.relu([-1, 2]).tolist() == [0, 2]
        assert not {"numba", "pandas", "scipy", "matplotlib"} & set(sys.modules)
    """)


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        (1j, TypeError, "complex"),
        (np.ones(3, complex), TypeError, "complex"),
        ("1.5", TypeError, "text"),
        (pd.Series(["1", "2"]), TypeError, "text"),
        (None, TypeError, "None"),
        ([[1], [2, 3]], ValueError, "rectangular"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), ValueError, "masked"),
    ],
)
def test_non_real_input_is_rejected(values, error, message):
    with pytest.raises(error, match=message):
        relu(values)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        ([0.0] * 6, TypeError, "must be a NumPy array, not list"),
        (0.2, TypeError, "must be a NumPy array, not float"),
        (np.zeros(6, int), TypeError, "floating-point numbers, not int64"),
        (np.zeros(5), ValueError, r"shape \(5,\), but x has \(6,\)"),
        (np.zeros((6, 1)), ValueError, "shape"),
        (np.frombuffer(bytes(48)), ValueError, "read-only"),
    ],
)
def test_invalid_out_is_rejected(out, error, message):
    relu(np.ones(6))
    with pytest.raises(error, match=message):
        relu(np.ones(6), out)


def test_parameter_overrides_do_not_change_the_original(dtype):
    x, variant = np.array([-4, 4], dtype), leaky_relu.using(slope=0.5)
    assert leaky_relu(x, slope=0.25).tolist() == [-1, 4]
    assert variant(x).tolist() == [-2, 4]
    assert variant.derivative(x).tolist() == [0.5, 1]
    assert variant.derivative(x, slope=2).tolist() == [2, 1]
    assert_allclose(leaky_relu(x), [-0.04, 4], rtol=1e-7)
    assert linear.using(a=3)(x, b=1).tolist() == [-11, 13]


def test_constant_and_runtime_parameters_give_identical_results(x):
    with_runtime_parameter = softplus.using(beta=2).using(beta=1)
    assert_identical(with_runtime_parameter(x), softplus(x))
    assert_identical(with_runtime_parameter.derivative(x), softplus.derivative(x))


@pytest.mark.parametrize("slope", [[0.1], "0.1", True])
def test_non_numeric_parameter_is_rejected(slope):
    leaky_relu(1, slope=1)
    with pytest.raises(TypeError, match="slope must be a number"):
        leaky_relu(1, slope=slope)


def test_activations_and_derivatives_round_trip_through_pickle(x):
    variant = leaky_relu.using(slope=0.5)
    for function in (tanh, tanh.derivative, variant, variant.derivative):
        expected = function(x)
        assert_identical(pickle.loads(pickle.dumps(function))(x), expected)


@pytest.mark.parametrize("size", [10, 100_000])
def test_calls_leak_no_references(size):
    x, out = np.ones(size), np.ones(size)
    original = sys.getrefcount(x), sys.getrefcount(out)
    for _ in range(20):
        relu(x, out=out)
        result = weakref.ref(relu(x))
    assert (sys.getrefcount(x), sys.getrefcount(out)) == original
    assert result() is None


def test_manual_examples_pass_as_doctests():
    page = (Path(__file__).parents[2] / "docs" / "activations.md").read_text(encoding="utf-8")
    examples = doctest.DocTestParser().get_doctest(page.replace("```", ""), {}, "manual", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed
