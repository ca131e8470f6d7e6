"""Activation metadata matches the computed values, and `get` resolves names and aliases."""

import doctest

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ranvier import activations as act

ALL_ACTIVATIONS = list(map(act.get, act.names()))
ELEMENTWISE = [entry for entry in ALL_ACTIVATIONS if isinstance(entry, act.Elementwise)]
MAGNITUDES = np.concatenate([np.arange(1e-9, 10, 1e-4), np.geomspace(10, 1e12, 100)])
X = np.concatenate([-MAGNITUDES[::-1], MAGNITUDES])

parametrize_all = pytest.mark.parametrize("activation", ALL_ACTIVATIONS, ids=repr)
parametrize_elementwise = pytest.mark.parametrize("activation", ELEMENTWISE, ids=repr)


def round_to_four_digits(number):
    return float(f"{round(number, 6):.4g}") if abs(number) < 1e9 else number * np.inf


@parametrize_elementwise
def test_range_matches_output_extremes(activation):
    values = activation(X)
    assert (
        round_to_four_digits(values.min()),
        round_to_four_digits(values.max()),
    ) == activation.facts.range


@parametrize_elementwise
def test_output_never_exceeds_integer_bounds(activation, dtype):
    values, (low, high) = activation(X.astype(dtype)), activation.facts.range
    assert values.max() <= high
    assert values.min() >= low or low % 1


@parametrize_elementwise
def test_derivative_bound_matches_maximum_derivative(activation):
    assert (
        round_to_four_digits(abs(activation.derivative(X)).max()) == activation.facts.max_derivative
    )


@parametrize_elementwise
def test_zero_centered_matches_odd_symmetry(activation):
    assert np.array_equal(activation(-X), -activation(X)) is activation.facts.zero_centered


@parametrize_elementwise
def test_saturates_matches_derivative_in_tails(activation):
    below, above = (abs(activation.derivative(tail)).max() < 1e-9 for tail in (X[:20], X[-20:]))
    actual = [["nowhere", "above"], ["below", "both"]][int(below)][int(above)]
    assert actual == activation.facts.saturates


@parametrize_elementwise
def test_derivative_matches_finite_differences(activation):
    x, step = np.arange(-7.9, 8, 0.37), 1e-6
    differences = (activation(x + step) - activation(x - step)) / (2 * step)
    assert_allclose(activation.derivative(x), differences, rtol=1e-6, atol=1e-8)


@parametrize_all
def test_activation_is_documented_and_exported(activation):
    assert all([activation.facts.formula, activation.facts.used_in, activation.facts.problems])
    assert getattr(act, activation.name) is activation
    assert activation.name in act.__all__


@parametrize_all
def test_docstring_example_passes_as_doctest(activation):
    example = doctest.DocTestParser().get_doctest(
        activation.__doc__, {**vars(act), "np": np}, activation.name, None, None
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


@parametrize_all
def test_get_ignores_case_and_separators(activation):
    for name in (activation.name, *activation.facts.aliases):
        for spelling in (name, name.upper(), name.replace("_", "-"), name.title().replace("_", "")):
            assert act.get(spelling) is activation


def test_get_resolves_aliases():
    actual = [act.get(name) for name in ("logistic", "Identity", "SWISH", "hardswish")]
    assert actual == [act.sigmoid, act.linear, act.silu, act.hard_swish]


@pytest.mark.parametrize(("typo", "nearest"), [("sigmiod", "sigmoid"), ("Swsh", "swish")])
def test_get_suggests_nearest_name_for_typo(typo, nearest):
    with pytest.raises(ValueError, match=f"did you mean '{nearest}'"):
        act.get(typo)


def test_get_rejects_unregistered_function():
    with pytest.raises(TypeError, match="activation must be one of"):
        act.get(np.tanh)
