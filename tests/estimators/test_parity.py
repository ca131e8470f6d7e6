"""The same seed gives scikit-learn's model."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

import ranvier as rv

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LABEL_TYPES = ["binary", "multiclass", "multilabel"]
TARGET_TYPES = [*LABEL_TYPES, "number", "numbers", "counts"]
SETTINGS = {"hidden_layer_sizes": (9, 6), "batch_size": 32, "max_iter": 20, "random_state": 3}
SETTINGS |= {"alpha": 0.05, "learning_rate_init": 0.02}


def fit_both(X, y, target_type, sample_weight=None, **settings):
    name = "MLPClassifier" if target_type in LABEL_TYPES else "MLPRegressor"
    settings = SETTINGS | ({"loss": "poisson"} if target_type == "counts" else {}) | settings
    models = [getattr(library, name)(**settings) for library in (rv, neural_network)]
    return [model.fit(X, y, sample_weight) for model in models]


def assert_same_weights(actual, reference, tolerance=1e-8):
    pairs = zip(
        actual.coefs_ + actual.intercepts_, reference.coefs_ + reference.intercepts_, strict=True
    )
    for array, expected in pairs:
        assert_allclose(array, expected, rtol=0, atol=tolerance, strict=True)


def assert_same_fit(actual, reference):
    assert_same_weights(actual, reference)
    assert_allclose(actual.loss_curve_, reference.loss_curve_, rtol=0, atol=1e-8)
    for name, expected in vars(reference).items():
        if name.endswith("_") and name not in ("coefs_", "intercepts_"):
            assert getattr(actual, name) == pytest.approx(expected, abs=1e-8), name


@pytest.mark.parametrize("target_type", ["multiclass", "number"])
@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("schedule", ["constant", "invscaling", "adaptive"])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_twenty_epochs_match_scikit_learn(X, targets, solver, schedule, activation, target_type):
    settings = {"solver": solver, "learning_rate": schedule, "activation": activation}
    if (solver, schedule) == ("sgd", "adaptive"):
        settings |= {"tol": 0.2, "n_iter_no_change": 3}
    else:
        settings |= {"n_iter_no_change": 20}
    actual, reference = fit_both(X, targets[target_type], target_type, **settings)
    assert actual.n_iter_ == 20
    assert_same_fit(actual, reference)


@pytest.mark.parametrize("target_type", TARGET_TYPES)
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_target_type_matches_scikit_learn(X, targets, target_type, solver, is_weighted):
    weights = np.arange(len(X)) % 4 if is_weighted else None
    actual, reference = fit_both(X, targets[target_type], target_type, weights, solver=solver)
    assert_same_fit(actual, reference)
    if target_type in LABEL_TYPES:
        assert_array_equal(actual.predict(X), reference.predict(X), strict=True)
        assert_allclose(actual.predict_proba(X), reference.predict_proba(X), atol=1e-8, strict=True)
        assert_allclose(actual.predict_log_proba(X), reference.predict_log_proba(X), atol=1e-7)
    else:
        assert_allclose(actual.predict(X), reference.predict(X), atol=1e-8, strict=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"shuffle": False},
        {"batch_size": "auto"},
        {"batch_size": 1, "max_iter": 2},
        {"hidden_layer_sizes": 7},
        {"hidden_layer_sizes": (), "activation": "logistic"},
        {"beta_1": 0.0, "beta_2": 0.9, "epsilon": 1e-3},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "momentum": 1, "max_iter": 5},
        {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "invscaling"},
        {"tol": 0.05, "n_iter_no_change": 2, "max_iter": 200},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.05, "max_iter": 200},
    ],
    ids=str,
)
def test_other_parameters_match_scikit_learn(X, targets, settings):
    assert_same_fit(*fit_both(X, targets["binary"], "binary", **settings))


@pytest.mark.parametrize("target_type", ["binary", "multilabel", "number", "numbers"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_early_stopping_matches_scikit_learn(X, targets, target_type, is_weighted):
    weights = 1 + np.arange(len(X)) % 4 if is_weighted else None
    settings = {"early_stopping": True, "validation_fraction": 0.25, "n_iter_no_change": 3}
    assert_same_fit(*fit_both(X, targets[target_type], target_type, weights, **settings))


@pytest.mark.parametrize("target_type", [*LABEL_TYPES, "number", "counts"])
def test_lbfgs_matches_scikit_learn(X, targets, target_type):
    actual, reference = fit_both(
        X, targets[target_type], target_type, solver="lbfgs", activation="tanh", max_iter=10
    )
    assert_same_weights(actual, reference)
    assert (actual.n_iter_, actual.loss_) == pytest.approx((reference.n_iter_, reference.loss_))


def test_lbfgs_runs_no_iteration_if_initially_within_tolerance(X, targets):
    actual, reference = fit_both(X, targets["number"], "number", 2.0, solver="lbfgs", tol=1e3)
    assert (actual.n_iter_, actual.loss_) == pytest.approx((0, reference.loss_))


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_matches_scikit_learn(X, targets, container):
    rows = container(np.where(X > 0.5, X, 0))
    actual, reference = fit_both(rows, targets["multiclass"], "multiclass")
    assert_same_fit(actual, reference)
    assert_allclose(actual.predict_proba(rows), reference.predict_proba(rows), atol=1e-8)


@pytest.mark.parametrize("layout", ["C", "F"])
def test_mostly_zero_dense_input_matches_scikit_learn(X, targets, layout):
    one_hot = np.eye(80)[np.arange(len(X)) % 80]
    rows = np.hstack([X, one_hot]).copy(layout)
    rows[[0, 40, -1]] = 0
    assert_same_fit(*fit_both(rows, targets["number"], "number", hidden_layer_sizes=35))


def test_sparse_labels_give_sparse_predictions(X, targets):
    actual, reference = fit_both(X, sparse.csr_array(targets["multilabel"]), "multilabel")
    assert_array_equal(actual.predict(X).toarray(), reference.predict(X).toarray())


def test_one_class_matches_scikit_learn(X):
    actual, reference = fit_both(
        X, ["only"] * len(X), "binary", max_iter=1, learning_rate_init=1e-6
    )
    assert_same_fit(actual, reference)
    assert_array_equal(actual.predict(X), reference.predict(X))


def test_float32_matches_scikit_learn(X, targets):
    actual, reference = fit_both(
        X.astype(np.float32), targets["number"], "number", activation="tanh"
    )
    assert_same_weights(actual, reference, 1e-4)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
@pytest.mark.parametrize("method", ["__init__", "fit", "partial_fit"])
def test_signatures_match_scikit_learn(name, method):
    def get_parameters(library):
        parameters = inspect.signature(getattr(getattr(library, name), method)).parameters
        return [
            (parameter.name, parameter.kind, parameter.default) for parameter in parameters.values()
        ]

    actual, reference = get_parameters(rv), get_parameters(neural_network)
    assert [parameter for parameter in actual if parameter in reference] == reference
    assert {parameter[1] for parameter in actual if parameter not in reference} <= {
        inspect.Parameter.KEYWORD_ONLY
    }
