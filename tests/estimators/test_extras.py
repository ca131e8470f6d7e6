"""MLP options that scikit-learn lacks, and edits to the fitted weights."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.class_weight import compute_sample_weight

from ranvier import MLPClassifier, MLPRegressor, activations

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_hidden_outputs_follow_each_layers_activation(X, targets):
    model = MLPRegressor("squared_error", (6, 4), ["gelu", activations.tanh], max_iter=3)
    first, second = model.set_params(random_state=0).fit(X, targets["number"]).hidden_outputs(X)
    assert_allclose(first, activations.gelu(X @ model.coefs_[0] + model.intercepts_[0]))
    assert_allclose(second, np.tanh(first @ model.coefs_[1] + model.intercepts_[1]))


@pytest.mark.parametrize(
    "extra",
    [
        {"dropout": 0.3},
        {"dropout": [0.3, 0]},
        {"normalization": "batch"},
        {"normalization": "layer"},
    ],
    ids=str,
)
def test_dropout_and_normalization_change_loss_and_keep_accuracy(X, targets, extra):
    y = targets["multiclass"]
    baseline = MLPClassifier((32, 16), learning_rate_init=0.02, max_iter=40, random_state=0)
    model = clone(baseline).set_params(**extra).fit(X, y)
    assert model.score(X, y) > 0.95
    assert model.loss_ != pytest.approx(baseline.fit(X, y).loss_, rel=0.05)


@pytest.mark.parametrize("class_weight", ["balanced", {"ash": 5, "oak": 0.5}])
def test_class_weight_matches_equivalent_sample_weight(X, targets, class_weight):
    y = targets["multiclass"]
    model = MLPClassifier(max_iter=5, random_state=0)
    weights = compute_sample_weight(class_weight, y)
    expected = clone(model).fit(X, y, weights, X_val=X, y_val=y, sample_weight_val=weights)
    model.set_params(class_weight=class_weight).fit(X, y, X_val=X, y_val=y)
    assert_allclose(model.coefs_[0], expected.coefs_[0])
    assert_allclose(model.validation_loss_curve_, expected.validation_loss_curve_)


@pytest.mark.parametrize(
    ("settings", "best_constant"),
    [
        ({"loss": "absolute_error"}, 4),
        ({"loss": "quantile", "quantile": 0.8}, 7),
        ({"loss": "huber", "huber_delta": 10}, 38 / 8),
        ({"loss": "poisson"}, 128 / 9),
    ],
    ids=str,
)
def test_each_loss_converges_to_its_statistic(settings, best_constant):
    X, y = np.zeros((9, 1)), [0, 1, 2, 3, 4, 5, 6, 7, 100]
    model = MLPRegressor(hidden_layer_sizes=(), learning_rate_init=0.02, max_iter=1500, **settings)
    model.set_params(n_iter_no_change=np.inf, random_state=0).fit(X, y)
    assert model.predict(X[:1]) == pytest.approx(best_constant, abs=0.05)


def test_early_stopping_on_x_val_restores_the_best_epoch(X, targets, rng):
    y = np.where(rng.random(len(X)) < 0.25, "elm", targets["multiclass"])
    model = MLPClassifier(early_stopping=True, scoring="loss", learning_rate_init=0.02)
    model.set_params(random_state=0).fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    loss = metrics.log_loss(y[60:], model.predict_proba(X[60:]))
    assert model.t_ == 60 * model.n_iter_
    assert np.argmin(model.validation_loss_curve_) == model.n_iter_ - 12
    assert min(model.validation_loss_curve_) == pytest.approx(loss)
    assert model.best_validation_score_ == pytest.approx(-loss)


@pytest.mark.parametrize("scoring", [None, "r2", "neg_mean_absolute_error"])
def test_validation_curves_match_scikit_learn_metrics(X, targets, scoring):
    y, weights = targets["numbers"] * [1, 1, 0], np.linspace(0, 1, len(X))
    model = MLPRegressor(max_iter=4, scoring=scoring, random_state=0)
    model.fit(X, y, X_val=X, y_val=y, sample_weight_val=weights)
    score = metrics.get_scorer(scoring or "r2")(model, X, y, sample_weight=weights)
    error = metrics.mean_squared_error(y, model.predict(X), sample_weight=weights)
    assert model.validation_scores_[-1] == pytest.approx(score)
    assert model.validation_loss_curve_[-1] == pytest.approx(error / 2)
    assert model.best_loss_ == min(model.loss_curve_)


def test_quantile_model_validates_with_quantile_loss(X, targets):
    model = MLPRegressor("quantile", quantile=0.9, early_stopping=True, max_iter=4, random_state=0)
    model.fit(X, targets["number"])
    assert model.validation_scores_ == [-loss for loss in model.validation_loss_curve_]


def test_thread_count_does_not_change_the_model(rng):
    X, y = rng.random((400, 200)), rng.integers(3, size=400)
    models = [
        MLPClassifier(max_iter=2, n_jobs=n_jobs, random_state=0) for n_jobs in (1, 2, -1, None)
    ]
    assert len({model.fit(X, y).coefs_[0].tobytes() for model in models}) == 1


def test_sparse_input_is_not_densified(rng):
    X, y = sparse.random_array((4000, 50_000), density=1e-4, rng=rng), rng.integers(2, size=4000)
    model = MLPClassifier(4, early_stopping=True, max_iter=1, random_state=0).fit(X, y)
    tracemalloc.start()
    try:
        model.fit(X, y).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * 50_000 * 8 / 20


def test_weight_edits_change_predictions(X, targets):
    model = MLPRegressor(max_iter=1, random_state=0).fit(X, targets["number"])
    model.predict(X)
    model.coefs_[1][:] = 0
    model.intercepts_[1] = [7]
    assert_array_equal(model.predict(X), 7)
    model.intercepts_ = [model.intercepts_[0], np.array([8.0])]
    assert_array_equal(model.predict(X), 8)
    assert_array_equal(model.network_(X), 8)


def test_pruned_model_predicts_and_learns(X, targets):
    model = MLPRegressor(max_iter=1, random_state=0).fit(X, targets["number"])
    expected = model.hidden_outputs(X)[0][:, :9] @ model.coefs_[1][:9, 0] + model.intercepts_[1]
    model.coefs_ = [model.coefs_[0][:, :9], model.coefs_[1][:9]]
    model.intercepts_ = [model.intercepts_[0][:9], model.intercepts_[1]]
    assert_allclose(model.predict(X), expected)
    with pytest.raises(ValueError, match=r"hidden_layer_sizes.* must describe the fitted"):
        model.partial_fit(X, targets["number"])
    model.set_params(hidden_layer_sizes=9).partial_fit(X, targets["number"])
    assert 0 < abs(model.predict(X) - expected).max() < 0.1


def test_interruption_keeps_the_best_weights(X, targets):
    def score_or_interrupt(model, X, y):
        if model.loss_curve_[3:]:
            raise KeyboardInterrupt
        return model.score(X, y)

    model = MLPRegressor(early_stopping=True, scoring=score_or_interrupt, random_state=0)
    with pytest.warns(UserWarning, match="interrupted"):
        model.fit(X, targets["number"], X_val=X, y_val=targets["number"])
    assert model.score(X, targets["number"]) == model.validation_scores_[2]


def test_unfitted_model_has_no_network():
    with pytest.raises(NotFittedError):
        MLPClassifier().hidden_outputs([[0]])
    assert not hasattr(MLPClassifier(), "network_")


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"activation": "rellu"}, {}, "did you mean 'relu'"),
        ({"activation": ["relu", "tanh"]}, {}, "2 activations for 1 hidden"),
        ({"hidden_layer_sizes": (4, 0)}, {}, "hidden_layer_sizes must be at least 1"),
        ({"dropout": 1}, {}, "dropout"),
        ({"dropout": 0.5, "solver": "lbfgs"}, {}, "dropout"),
        ({"early_stopping": True, "scoring": "acuracy"}, {}, "not a valid scoring value"),
        ({"early_stopping": True, "validation_fraction": 0}, {}, "holds out 0 of 90"),
        ({"class_weight": {"ash": -1}}, {}, "class_weight"),
        ({}, {"sample_weight": np.arange(90) - 1}, "negative at row 0"),
        ({}, {"X_val": np.ones((2, 5))}, "both X_val and y_val"),
        ({}, {"X_val": np.ones((2, 4)), "y_val": ["ash"] * 2}, "X has 4 features"),
        ({}, {"X_val": np.ones((2, 5)), "y_val": ["ash", "fir"]}, "label 'fir'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fit_rejects_invalid_arguments(X, targets, settings, options, message):
    with pytest.raises(ValueError, match=message):
        MLPClassifier(**settings).fit(X, targets["multiclass"], **options)


def test_partial_fit_rejects_invalid_arguments(X, targets):
    model = MLPClassifier(random_state=0).partial_fit(X, targets["binary"], classes=[0, 1])
    with pytest.raises(ValueError, match="labels take one column"):
        model.partial_fit(X, targets["multilabel"])
    with pytest.raises(ValueError, match="compute_class_weight"):
        model.set_params(class_weight="balanced").partial_fit(X, targets["binary"])
