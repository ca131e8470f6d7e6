"""User-defined activations."""

import copy
import doctest
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import ranvier as rv
from ranvier import activations as act
from ranvier.activations import base

X = np.arange(-3.95, 4, 0.1)


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(base, "_registry", dict(base._registry))


def define_named(function, name="custom", **options):
    function.__name__ = name
    return act.define(function, **options)


def accumulate_in_place(x):
    total = x * 2
    total += np.sin(x)
    total *= total
    return total


FORMULAS = {
    "arithmetic": lambda x: (1 - x) * (+x + 2) / (3 + x * x) - 2 / (9 - x) + -x,
    "integer powers": lambda x: x**3 + x**-2 + x**0 + x**1 + np.square(x) + np.reciprocal(x),
    "other powers": lambda x: abs(x) ** 0.5 + abs(x) ** 1.7 + 2**x + abs(x) ** x + (x / 4) ** 41,
    "exponentials": lambda x: np.exp(-(x**2)) + np.expm1(x) + np.logaddexp(x, 2 * x),
    "logarithms": lambda x: np.log(x + 5) * np.log1p(x * x) + np.sqrt(x + 4),
    "sigmoidal": lambda x: np.tanh(2 * x) * expit(x),
    "trigonometric": lambda x: np.sin(x) * np.cos(3 * x),
    "bounds": lambda x: np.maximum(x, x * x) + np.minimum(1, x) + np.clip(x, -2, np.float32(3)),
    "one bound": lambda x: np.clip(x, None, 1) * np.clip(x, -1, None),
    "where": lambda x: np.where((x > -1) & ~(x >= 2) | (x < -3), np.exp(x), 0.1 * x),
    "conditions": lambda x: x * (x <= 1) + (x != 7) * x - (x == 7) + np.sign(x) + np.floor(x),
    "in place": accumulate_in_place,
    "constant": lambda x: 0 * x + 2,
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=list(FORMULAS))
def test_custom_activation_matches_numpy_and_finite_differences(formula, dtype):
    custom, step = define_named(formula), 1e-7
    x = X.astype(dtype)
    x64, tolerance = x.astype(float), 100 * np.finfo(dtype).eps
    differences = (formula(x64 + step) - formula(x64 - step)) / (2 * step)
    assert custom(x).dtype == dtype
    assert_allclose(custom(x), formula(x64), rtol=tolerance, atol=tolerance)
    assert_allclose(custom.derivative(x), differences, rtol=2e-5, atol=1e-5)


def test_parameterized_power_matches_numpy_for_any_base():
    custom = define_named(lambda x, power=2.0: x**power)
    x = np.array([-2.0, -0.5, 0.0, 1.0, 3.0, np.inf, np.nan])
    for power in (-3.0, 0.0, 1.0, 2.0, 2.5):
        with np.errstate(all="ignore"):
            assert_allclose(custom(x, power=power), x**power, rtol=1e-14)
    assert_allclose(custom.derivative(x, power=3), 3 * x**2, rtol=1e-14)


def test_derivative_ignores_overflow_and_unselected_branches():
    assert define_named(lambda x: 1 / (1 + np.exp(-x))).derivative(np.float32(-200)) == 0
    assert define_named(lambda x: np.maximum(x, 0) ** 0.5).derivative(-1.0) == 0
    assert define_named(lambda x: np.where(x > 0, np.sqrt(x), 3 * x)).derivative(-1.0) == 3


def test_nan_value_has_nan_derivative():
    assert np.isnan(define_named(lambda x: np.log(x)).derivative(-1.0))
    assert np.isnan(define_named(lambda x: np.maximum(x, 0))(np.nan))


def test_parameters_are_accepted_as_keywords():
    custom = define_named(lambda x, scale=2, *, shift=0.5: scale * x + shift)
    assert custom.parameters == {"scale": 2, "shift": 0.5}
    assert (custom(1.0), custom(1.0, shift=3), custom.using(scale=5).derivative(1.0)) == (2.5, 5, 5)


def test_explicit_derivative_replaces_automatic_derivative():
    @act.define(derivative=lambda x, width: abs(x) < width, initialization="glorot")
    def binary(x, width=1.0):
        return np.sign(x)

    assert_array_equal(binary([-2, 0.5]), [-1, 1])
    assert_array_equal(binary.derivative([-2, 0.5]), [0, 1])
    assert binary.initialization == "glorot"


def test_custom_activation_can_call_other_activations():
    custom = define_named(lambda x, scale=2.0: act.elu(act.linear(3 * x), alpha=scale))
    assert_array_equal(custom(X), act.elu(3 * X, alpha=2))
    assert_array_equal(custom.derivative(X, scale=4), 3 * act.elu.derivative(3 * X, alpha=4))


def test_custom_silu_trains_like_builtin_silu(rng):
    define_named(lambda x, beta=1.0: x / (1 + np.exp(-beta * x)))
    inputs = rng.normal(size=(64, 3))
    targets = inputs[:, :1] * inputs[:, 1:2]
    nets = [rv.Network([3, 8, 1], name, dtype="float64", seed=0) for name in ("custom", "silu")]
    initial_weights = nets[0].weights[0].copy()
    for net in nets:
        rv.train(net, inputs, targets, epochs=20, learning_rate=0.01, seed=0)
    assert abs(nets[0].weights[0] - initial_weights).max() > 0.1
    assert_allclose(nets[0].weights[0], nets[1].weights[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x if x > 0 else 0, r"np\.where"),
        (lambda x: max(x, 0), r"np\.maximum"),
        (lambda x: math.exp(x), r"np\.exp\(x\) for math\.exp"),
        (lambda x: act.softmax(x), "not an array"),
        (lambda x: x.activate("softmax"), "not element-wise"),
        (lambda x: x.activate("elu", alpha=x), "cannot depend on x"),
        (lambda x: np.arctan(x), "cannot use arctan"),
        (lambda x: x - np.mean(x), "cannot use mean"),
        (lambda x: x * np.ones(3), "scalars"),
        (lambda x: None, "return one, not None"),
        (lambda: 1, "must take the input"),
        (lambda x, slope: x, "parameters with defaults"),
        (lambda x, out=1: x, "none named x or out"),
        (lambda x, mode="fast": x, "mode must be a number"),
    ],
)
def test_define_rejects_invalid_function_without_registering_it(formula, message):
    original = define_named(lambda x: x)
    with pytest.raises((TypeError, NotImplementedError), match=message):
        define_named(formula)
    assert act.get("custom") is original


def test_define_rejects_lambda_and_unknown_initialization():
    with pytest.raises(TypeError, match="written with def"):
        act.define(lambda x: x)
    with pytest.raises(ValueError, match="unknown initialization 'xavier'"):
        define_named(lambda x: x, initialization="xavier")


@pytest.mark.parametrize("name", ["relu", "ReLU", "swish", "softmax", "LeakyReLU"])
def test_define_rejects_builtin_name(name):
    with pytest.raises(ValueError, match="built-in"):
        define_named(lambda x: x, name)


def test_redefinition_rebinds_name_and_preserves_old_object():
    old = define_named(lambda x: 2 * x)
    assert old(1.0) == 2
    new = define_named(lambda x, scale=3: scale * x)
    assert (act.get("CUSTOM"), act.names().count("custom")) == (new, 1)
    assert (old(1.0), new(1.0), copy.deepcopy(old)(1.0), repr(old)) == (2, 3, 2, "custom")
    with pytest.raises(pickle.PicklingError, match="redefined"):
        pickle.dumps(old)


def test_custom_activation_pickles_by_name_with_parameters():
    variant = define_named(lambda x, scale=3: scale * x).using(scale=5)
    assert pickle.loads(pickle.dumps(variant)) == variant


def test_unpickling_imports_the_module_that_defines_it(python, tmp_path):
    (tmp_path / "library.py").write_text(
        "from ranvier import activations\n@activations.define\ndef cube(x): return x**3"
    )
    preamble = f"import sys, pickle; sys.path.append({str(tmp_path)!r})\n"
    pickled = python.run(preamble + "import library; print(pickle.dumps(library.cube))").stdout
    assert python.run(preamble + f"print(pickle.loads({pickled})(2.0))").stdout == "8.0\n"


def test_unpickling_undefined_activation_raises():
    custom = define_named(lambda x: x)
    custom.formula.__module__ = "__main__"
    pickled = pickle.dumps(custom)
    del base._registry["custom"]
    with pytest.raises(pickle.UnpicklingError, match="define it first"):
        pickle.loads(pickled)


def test_manual_examples_pass_as_doctests():
    page = (Path(__file__).parents[2] / "docs/custom-activations.md").read_text(encoding="utf-8")
    examples = doctest.DocTestParser().get_doctest(page.replace("```", ""), {}, "manual", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed
