"""A retraining reports divergence, and propagates Ctrl-C and other errors."""

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from ranvier.diagnosis.retrainers.base import fit_without_warnings
from ranvier.training.minibatch import MinibatchLoop

X = np.random.default_rng(0).normal(size=(60, 3))
y = X[:, 0] * X[:, 1]


def raise_interrupt(*arguments, **options):
    raise KeyboardInterrupt


@pytest.fixture(params=[rv.MLPRegressor, neural_network.MLPRegressor])
def model(request):
    mlp = request.param(hidden_layer_sizes=4, solver="sgd", max_iter=30, random_state=0)
    return TransformedTargetRegressor(mlp, transformer=StandardScaler())


def test_fit_returns_false_on_divergence(model):
    assert fit_without_warnings(model, X, y, None)
    model.set_params(regressor__activation="identity", regressor__learning_rate_init=1e9)
    assert not fit_without_warnings(model, X, y, None)


def test_fit_propagates_invalid_input_error(model):
    with pytest.raises(ValueError, match="NaN"):
        fit_without_warnings(model, X * np.nan, y, None)


def test_fit_propagates_interrupt(model, monkeypatch):
    monkeypatch.setattr(MinibatchLoop, "run_epochs", raise_interrupt)
    monkeypatch.setattr(neural_network.MLPRegressor, "_backprop", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit_without_warnings(model, X, y, None)


def test_measurement_and_comparison_propagate_interrupt(monkeypatch):
    net = rv.Network([3, 4, 1], seed=0)
    rv.train(net, X, y, epochs=1)
    monkeypatch.setattr(MinibatchLoop, "run_epochs", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        rv.diagnose(net, X, y, budget=0)
    with pytest.raises(KeyboardInterrupt):
        rv.compare(X, y)
