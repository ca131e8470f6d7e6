"""Logarithmic targets, the gamma and Tweedie losses, quantiles and non-negative predictions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import ranvier as rv
from ranvier import losses
from ranvier.engine.predictor import compute_sample_losses

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.UnfamiliarValueWarning")


def create_regressor(**parameters):
    return rv.TabularRegressor(effort="fast", distill=False, **parameters)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9, 2])
def test_loss_is_half_of_sklearn_deviance(power, rng):
    logits, targets = rng.normal(size=(50, 1)), rng.gamma(1, 3, (50, 1))
    loss = losses.gamma
    if power < 2:
        loss, targets[::3] = losses.tweedie.using(power=power), 0
    expected = mean_tweedie_deviance(targets, np.exp(logits), power=power)
    assert 2 * compute_sample_losses(logits, targets, loss).mean() == pytest.approx(expected)


@pytest.mark.usefixtures("short_training")
@pytest.mark.parametrize(
    ("parameters", "log_ratio"),
    [({"target_transform": "log"}, 0), ({"loss": "gamma"}, 0.5), ({"loss": "tweedie"}, 0.5)],
    ids=["log", "gamma", "tweedie"],
)
def test_log_predicts_geometric_mean_and_deviances_predict_mean(parameters, log_ratio, rng):
    X = rng.uniform(-2, 2, (2000, 1))
    model = create_regressor(**parameters).fit(X, np.exp(X[:, 0] + rng.normal(size=2000)))
    assert np.mean(np.log(model.predict(X)) - X[:, 0]) == pytest.approx(log_ratio, abs=0.12)


@pytest.mark.usefixtures("short_training")
def test_log_adds_one_to_target_with_zeros(rng, tmp_path):
    X = rng.uniform(-3, 3, (300, 1))
    y = rng.poisson(np.exp(X[:, 0]))
    model = create_regressor(target_transform="log").fit(X, y)
    expected = np.expm1(create_regressor().fit(X, np.log(y + 1)).predict(X))
    assert_allclose(model.predict(X), expected, atol=1e-9)
    assert model.predict_interval(X)[0].min() == 0
    rv.to_onnx(model, tmp_path / "model.onnx")  # It raises unless the predictions match.


@pytest.mark.usefixtures("short_training")
def test_log_accepts_zero_that_occurs_only_in_validation_set(rng):
    X = rng.uniform(-3, 3, (300, 1))
    y = np.exp(X[:, 0])
    model = create_regressor(target_transform="log")
    assert model.fit(X, y, X_val=X[:200], y_val=np.append(0, y[1:200])).score(X, y) > 0.8


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"target_transform": "log"}, [1, -2, 3], "target_transform='log' needs non-negative"),
        ({"target_transform": "log", "loss": "gamma"}, [1, 2, 3], "its own link function"),
        ({"loss": "gamma"}, [1, 0, 3], "y holds 0 at row 1, but the gamma loss needs positive"),
        ({"loss": "tweedie"}, [1, -1, 3], "the tweedie loss needs non-negative"),
        ({"loss": "tweedie", "power": 2}, [1, 2, 3], "'power' parameter"),
    ],
)
def test_invalid_target_or_parameter_is_rejected(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        create_regressor(**parameters).fit([[1], [2], [3]], y)


@pytest.fixture(scope="module")
def skewed():
    """The spread depends on another input than the mean does."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    y = 2 * X[:, 0] + np.exp(0.7 * X[:, 1]) * (rng.exponential(size=6000) - 1)
    return create_regressor().fit(X[:3000], y[:3000]), X, y


def test_quantiles_are_calibrated_and_as_good_as_quantile_boosting(skewed):
    (model, X, y), levels = skewed, [0.1, 0.5, 0.9]
    for level, actual in zip(levels, model.predict_quantiles(X[3000:], levels).T, strict=True):
        peer = HistGradientBoostingRegressor("quantile", quantile=level, max_leaf_nodes=8)
        expected = peer.fit(X[:3000], y[:3000]).predict(X[3000:])
        loss, peer_loss = (mean_pinball_loss(y[3000:], q, alpha=level) for q in (actual, expected))
        assert loss < 1.05 * peer_loss
        assert np.mean(y[3000:] <= actual) == pytest.approx(level, abs=0.03)


def test_quantiles_never_cross_and_keep_requested_order(skewed):
    (model, X, _), levels = skewed, np.linspace(0.001, 0.999, 50)
    quantiles = model.predict_quantiles(3 * X, levels)
    assert (np.diff(quantiles) >= 0).all()
    assert quantiles.min() < 0
    assert_array_equal(model.predict_quantiles(3 * X, levels[::-1]), quantiles[:, ::-1])
    assert model.predict_quantiles(X[:0]).shape == (0, 3)


@pytest.mark.parametrize("quantiles", [[], 0.5, [0.5, 1], [np.nan]], ids=str)
def test_invalid_quantiles_are_rejected(skewed, quantiles):
    with pytest.raises(ValueError, match="quantiles must"):
        skewed[0].predict_quantiles(skewed[1], quantiles)


def test_quantiles_of_model_without_signed_residuals_are_rejected(skewed):
    ensemble = skewed[0].ensemble_
    ensemble = replace(ensemble, residuals=replace(ensemble.residuals, signed=None))
    with pytest.raises(ValueError, match="train the model again"):
        ensemble.predict_quantiles(skewed[1], [0.5])


@pytest.mark.usefixtures("short_training")
def test_only_non_negative_target_is_clipped(rng):
    X = rng.normal(size=(400, 1))
    y = np.hstack([np.maximum(X + rng.normal(0, 0.3, X.shape), 0), X])
    model = create_regressor().fit(X, y)
    quantiles = model.predict_quantiles(X)
    assert quantiles.shape == (400, 2, 3)
    for outputs in (model.predict(X), model.predict_interval(X)[0], quantiles[..., 0]):
        assert outputs[:, 0].min() >= 0 > outputs[:, 1].min()
