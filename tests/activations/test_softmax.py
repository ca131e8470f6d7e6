"""Softmax, its logarithm and their vector-Jacobian products."""

import pickle
from math import inf, nan

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ranvier.activations import log_softmax, softmax
from ranvier.simd import compiler
from ranvier.simd.arrays.axes import make_axis_loop
from ranvier.simd.arrays.dispatcher import generate_dispatcher_ir
from ranvier.simd.target import Target

parametrize_functions = pytest.mark.parametrize("function", [softmax, log_softmax], ids=repr)


def compute_reference(function, x, axis, gradient=None):
    """The textbook formulas, in float64."""
    x = np.asarray(x, np.float64)
    probabilities = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
    if gradient is None:
        return probabilities if function is softmax else np.log(probabilities)
    weighted = gradient * probabilities if function is softmax else gradient.astype(np.float64)
    return weighted - probabilities * weighted.sum(axis, keepdims=True)


def assert_close(actual, expected):
    tolerance = 100 * np.finfo(actual.dtype).eps
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, tolerance, tolerance)


def apply_along_both_axes(function, logits, dtype):
    """Apply ``function`` to ``logits`` as a vector, as a matrix row and as a matrix column."""
    rows = np.tile(np.array(logits, dtype), (19, 1))
    return function(rows[0]), function(rows)[-1], function(rows.T.copy(), axis=0)[:, -1]


def compute_exact(function, logits):
    with mpmath.workprec(400):
        exponentials = [mpmath.exp(float(logit)) for logit in logits]
        total = mpmath.fsum(exponentials)
        return [
            term / total if function is softmax else mpmath.log(term / total)
            for term in exponentials
        ]


def compute_ulp_errors(actual, expected):
    errors = [float(abs(float(a) - b)) for a, b in zip(actual, expected, strict=True)]
    return errors / np.spacing(abs(np.array(expected, float).astype(actual.dtype)))


@parametrize_functions
@pytest.mark.parametrize("length", [2, 3, 10, 63, 64, 1000])
@pytest.mark.parametrize("std", [0.1, 3, 15])
def test_softmax_is_within_four_ulp(function, length, std, dtype, rng):
    for _ in range(1 + 60 // length):
        # On this grid, subtracting the maximum is exact.
        logits = np.round(rng.normal(0, std, length) * 2**14) / 2**14
        expected = compute_exact(function, logits)
        for result in apply_along_both_axes(function, logits, dtype):
            assert compute_ulp_errors(result, expected).max() <= 4


@parametrize_functions
@pytest.mark.parametrize("margin", [0.3, 30, 100])
def test_error_does_not_grow_with_axis_length(function, margin, dtype):
    count, low = 1_000_000, float(dtype.type(-margin))
    x = np.full((count + 1, 2), low, dtype)
    x[0] = 0
    with mpmath.workprec(300):
        first = -mpmath.log1p(count * mpmath.exp(low))
        expected = [
            mpmath.exp(value) if function is softmax else value for value in (first, first + low)
        ]
    for result in (function(x[:, 0]), function(x, axis=0)[:, 0]):
        assert compute_ulp_errors(result[:2], expected).max() <= 4


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        ([1, 1, inf], [0, 0, 1]),
        ([0, -inf], [1, 0]),
        ([inf, 0, inf], [0.5, 0, 0.5]),
        ([3e38, -3e38], [1, 0]),
        ([-3e38, -3e38], [0.5, 0.5]),
        ([7], [1]),
        ([-inf, -inf], [nan, nan]),
        ([1, nan], [nan, nan]),
        ([nan, inf], [nan, nan]),
        ([-inf] * 70 + [5], [0] * 70 + [1]),
        ([0] * 70 + [nan], [nan] * 71),
    ],
)
def test_extreme_logits_give_limits_or_nan(logits, expected, dtype):
    for result in apply_along_both_axes(softmax, logits, dtype):
        assert_array_equal(result, expected)
    for result in apply_along_both_axes(log_softmax, logits, dtype):
        assert_allclose(np.exp(result), expected, rtol=1e-6)


@parametrize_functions
def test_each_row_is_shifted_by_its_own_maximum(function, dtype):
    rows = function(np.array([[1, 2, 3], [1000, 1001, 1002], [nan, 0, 0]], dtype))
    assert_array_equal(rows[0], rows[1])
    assert_close(rows[0], compute_reference(function, [1, 2, 3], 0))


def test_log_softmax_keeps_relative_precision_near_zero():
    assert log_softmax(np.float32([17, 0]))[0] == pytest.approx(-4.1399376e-8, rel=1e-6, abs=0)


@parametrize_functions
def test_vjp_is_accurate_when_saturated(function, dtype):
    result = function.vjp(np.array([40, 0], dtype), [1, 0])
    assert_allclose(
        result, [4.248354255291589e-18, -4.248354255291589e-18], 8 * np.finfo(dtype).eps
    )


def test_vjp_ignores_masked_logit():
    assert softmax.vjp([0, -inf, 0], [1, 5, 0]).tolist() == [0.25, 0, -0.25]
    assert log_softmax.vjp([0, -inf, 0], [1, 0, 0]).tolist() == [0.5, 0, -0.5]


@parametrize_functions
@pytest.mark.parametrize("shape", [(1, 1), (5,), (17, 3), (33, 63), (3, 64, 65), (2, 3, 1, 5)])
def test_any_axis_and_layout_matches_reference(function, shape, dtype, rng):
    for view in (lambda x: x, np.transpose, lambda x: np.moveaxis(x, 0, -1), lambda x: x[::-2]):
        x, gradient = (view(rng.normal(size=shape).astype(dtype)) for _ in range(2))
        for axis in range(-x.ndim, x.ndim):
            assert_close(function(x, axis), compute_reference(function, x, axis))
            expected = compute_reference(function, x, axis, gradient)
            assert_close(function.vjp(x, gradient, axis), expected)
            assert_close(function.vjp(x, gradient.copy(), axis), expected)


@parametrize_functions
@pytest.mark.parametrize("shape", [(21, 3), (21, 75)])
@pytest.mark.parametrize("axis", [0, 1])
def test_out_may_be_or_overlap_any_input(function, shape, axis, dtype, rng):
    original = rng.normal(size=(3, *shape)).astype(dtype)
    size = original[0].size
    for start in (0, 5, size, size + 5, 2 * size):
        for is_vjp in (False, True):
            buffer, expected = original.copy(), original.copy()
            out, expected_out = (
                array.ravel()[start : start + size].reshape(shape) for array in (buffer, expected)
            )
            call, inputs = (function.vjp, buffer[:2]) if is_vjp else (function, buffer[:1])
            expected_out[...] = call(*inputs, axis)
            assert call(*inputs, axis, out=out) is out
            assert_array_equal(buffer, expected)


@parametrize_functions
def test_vjp_matches_pytorch(function, torch, rng):
    x, gradient = rng.normal(0, 3, (2, 50, 7))
    tensor = torch.tensor(x, requires_grad=True)
    getattr(torch, function.name)(tensor, 1).backward(torch.tensor(gradient))
    assert_close(function.vjp(x, gradient), tensor.grad.numpy())


def test_scalar_empty_float16_and_broadcast_inputs_are_supported():
    assert softmax(3) == 1
    assert softmax(np.ones((0, 3))).shape == (0, 3)
    assert softmax(np.ones((3, 0))).shape == (3, 0)
    assert_array_equal(softmax(np.ones(4, "e")), np.full(4, 0.25, "e"), strict=True)
    assert_array_equal(softmax([[2, 2]], axis=np.int8(1)), [[0.5, 0.5]], strict=True)
    assert softmax.vjp(np.zeros((3, 2), "f"), [1, 0]).tolist() == [[0.25, -0.25]] * 3
    assert pickle.loads(pickle.dumps(log_softmax.vjp))([0, 0], [1, 0]).tolist() == [0.5, -0.5]


def test_dataframe_input_keeps_labels():
    frame = pd.DataFrame({"a": [0, 1], "b": [0, 3]}, index=[5, 9])
    expected = pd.DataFrame(compute_reference(softmax, frame, 1), frame.index, frame.columns)
    pd.testing.assert_frame_equal(softmax(frame), expected)


@pytest.mark.parametrize(
    ("axis", "error"),
    [
        (2, np.exceptions.AxisError),
        (-3, np.exceptions.AxisError),
        (2**64, np.exceptions.AxisError),
        (None, TypeError),
        (1.0, TypeError),
        ((0, 1), TypeError),
    ],
)
def test_softmax_rejects_invalid_axis(axis, error):
    softmax(np.ones((2, 2)))
    with pytest.raises(error, match="axis"):
        softmax(np.ones((2, 2)), axis)


@pytest.mark.parametrize(
    ("gradient", "message"),
    [(np.ones((3, 2)), r"gradient has shape \(3, 2\)"), (None, "gradient"), (1j, "complex")],
)
def test_vjp_rejects_invalid_gradient(gradient, message):
    x = np.ones((2, 3))
    softmax.vjp(x, x)
    with pytest.raises((TypeError, ValueError), match=message):
        softmax.vjp(x, gradient)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), "fmla"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+fma,+avx512f"), "%zmm"),
    ],
    ids=["Arm", "AVX-512"],
)
def test_softmax_compiles_for_other_processors(target, instruction):
    source = make_axis_loop(softmax.formula, input_count=1).generate_ir(np.dtype("float32"), target)
    assert instruction in compiler.generate_assembly(source, target)
    assert "ranvier_PyArray_NewLikeArray" in compiler.generate_assembly(
        generate_dispatcher_ir(target), target
    )
