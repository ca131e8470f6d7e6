"""Vectorised elementary functions, compared with mpmath and NumPy."""

import numpy as np
import pytest
import reference_activations
from numpy.testing import assert_array_equal

from ranvier.simd import exp_log, trigonometry
from ranvier.simd.kernel import Kernel
from ranvier.simd.memory import allocate

FUNCTIONS = {
    "exp": exp_log.exp,
    "expm1": exp_log.expm1,
    "log": exp_log.log,
    "log1p": exp_log.log1p,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
}


@Kernel
def apply_in_place(values, function):
    for index in values.iterate_vector_indices():
        values[index] = function(values[index])


def evaluate(name, x):
    values = allocate(1, len(x), x.dtype)
    values[0] = x
    apply_in_place(values, FUNCTIONS[name]).run()
    return values[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_at_most_two_ulp(name, dtype):
    x = reference_activations.sample_inputs(dtype, 2000)
    x = x[x > {"log": 0, "log1p": -1}.get(name, -np.inf)]
    if name.startswith("exp"):
        x = x.clip(-1000, 1000)
    expected = map(getattr(reference_activations.mp, name), x.tolist())
    assert (
        max(map(reference_activations.compute_ulp_error, evaluate(name, x), expected, strict=True))
        <= 2
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values_match_numpy(name, dtype):
    finfo = np.finfo(dtype)
    x = np.array([np.nan, -np.inf, np.inf, 0, -1, -2, finfo.max, -finfo.max], dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    is_special = ~np.isfinite(expected) | (expected == 0) | (abs(expected) == 1)
    assert_array_equal(evaluate(name, x)[is_special], expected[is_special])


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_large_argument_does_not_affect_other_lanes(name, dtype, rng):
    x = rng.uniform(-10, 10, 256).astype(dtype)
    expected = evaluate(name, x)
    x[::2] = 1e20
    assert_array_equal(evaluate(name, x)[1::2], expected[1::2])
