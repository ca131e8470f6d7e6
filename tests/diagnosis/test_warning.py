"""A fit that is no better than a constant warns. Any other warning fails these tests."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import ranvier as rv
from ranvier import losses, recipe
from ranvier.data.baselines import compute_constant_loss
from ranvier.training import NoLearningWarning, mean_loss

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(300, 2))
y = X[:, 0] * X[:, 1]


@pytest.mark.parametrize("name", sorted(set(losses.names()) - {"cross_entropy"}))
def test_constant_loss_is_minimal(name, rng):
    loss, targets, weights = losses.get(name), rng.beta(1, 4, (101, 1)), rng.random(101)
    net = rv.Network([1, 1], output=loss.link or "linear", dtype="float64")

    def compute_loss(bias):
        net.biases[0][:] = bias
        return mean_loss(net, np.zeros(101), targets, loss, weights)

    best = minimize_scalar(compute_loss).fun
    assert compute_constant_loss(targets, loss, 1, weights) == pytest.approx(best, rel=1e-6)


def test_train_warns_once_per_network():
    net = rv.Network([2, 4, 1], "linear", seed=0)
    rv.train(net, X, y, epochs=3)
    with pytest.warns(NoLearningWarning, match="diagnose") as caught:
        rv.train(net, X, y, epochs=100)
    assert [warning.filename for warning in caught] == [__file__]
    rv.train(net, X, y, epochs=100)
    rv.train(net.copy(), X, y, epochs=100, warn=False)


def test_lbfgs_warns_at_constant_baseline():
    with pytest.warns(NoLearningWarning):
        rv.MLPRegressor(activation="identity", solver="lbfgs", random_state=0).fit(X, y)


def test_constant_target_partial_fit_and_good_fit_do_not_warn():
    rv.MLPRegressor(random_state=0).fit(X, np.full(300, 7.0))
    rv.MLPClassifier(random_state=0).fit(X, ["same"] * 300)
    rv.MLPRegressor(hidden_layer_sizes=16, solver="lbfgs", random_state=0).fit(X, y)
    model = rv.MLPRegressor(activation="identity", batch_size=1, random_state=0)
    for _ in range(12):
        model.partial_fit(X, y)
    assert model.score(X, y) < 0.02


def test_tabular_estimator_warns_on_held_out_loss(monkeypatch):
    model, fit = rv.TabularRegressor(effort="fast", width=16), recipe.fit
    monkeypatch.setattr(
        recipe, "fit", lambda *args: replace(fit(*args), held_out_loss=0.99, constant_loss=1.0)
    )
    with pytest.warns(NoLearningWarning) as caught:
        model.fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    model.fit(X, np.ones(300))
