"""scikit-learn's estimator checks, MLP test suite and meta-estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from ranvier import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TESTS_OF_PRIVATE_MEMBERS = [
    "test_gradient",
    "test_learning_rate_warmstart",
    "test_adaptive_learning_rate",
    "test_n_iter_no_change",
    "test_n_iter_no_change_inf",
]


@estimator_checks.parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_param_validation,
    ],
)
def test_additional_estimator_checks_pass(estimator_class, check):
    check(estimator_class.__name__, estimator_class(max_iter=5))


def test_scikit_learn_mlp_test_suite_passes(python):
    run = python.run(
        f"""
        import os, sys
        import numpy, pytest, ranvier, sklearn.neural_network as upstream

        class Plugin:
            def pytest_runtest_setup(self, item):
                assert item.module.MLPClassifier is ranvier.MLPClassifier
                numpy.random.seed(0)
                if item.originalname in {TESTS_OF_PRIVATE_MEMBERS}:
                    pytest.skip()

        upstream.MLPClassifier, upstream.MLPRegressor = ranvier.MLPClassifier, ranvier.MLPRegressor
        file = os.path.join(upstream.__path__[0], "tests", "test_mlp.py")
        options = ["-q", "-c", os.devnull, "-p", "no:cacheprovider"]
        options += ["--confcutdir", os.path.dirname(upstream.__path__[0])]
        sys.exit(pytest.main([file, *options], [Plugin()]))
    """,
        PYTEST_ADDOPTS="",
    )
    assert f" passed, {len(TESTS_OF_PRIVATE_MEMBERS)} skipped" in run.stdout


def test_parallel_grid_search_matches_serial_search(X, targets):
    pipeline = make_pipeline(StandardScaler(), MLPRegressor(solver="lbfgs", random_state=0))
    grid = {"mlpregressor__alpha": [0.1, 1e4], "mlpregressor__hidden_layer_sizes": [8]}
    searches = [
        GridSearchCV(pipeline, grid, cv=2, n_jobs=n_jobs).fit(X, targets["number"])
        for n_jobs in (1, 2)
    ]
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))
    assert searches[1].best_params_["mlpregressor__alpha"] == 0.1
    assert searches[1].best_score_ > 0.9


def test_clone_and_pickle_preserve_predictions(X, targets):
    model = MLPClassifier((8, 4), ["gelu", "tanh"], normalization="batch", dropout=0.1, max_iter=5)
    model.set_params(random_state=0).fit(X, targets["multiclass"])
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.coefs_ is loaded.network_.weights
    for reference in (loaded, clone(model).fit(X, targets["multiclass"])):
        assert_array_equal(reference.predict_proba(X), model.predict_proba(X))


def test_pickle_size_is_independent_of_row_count(X, targets):
    def get_pickle_size(repeat_count):
        model = MLPRegressor(max_iter=1, random_state=0)
        model.fit(np.tile(X, (repeat_count, 1)), np.tile(targets["number"], repeat_count))
        return len(pickle.dumps(model))

    assert get_pickle_size(100) < get_pickle_size(1) + 100


def test_pipeline_routes_weights_and_validation_data(X, targets):
    y, weights = targets["number"], np.linspace(0.1, 2, 60)
    model = MLPRegressor(max_iter=5, early_stopping=True, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        routed = clone(model).set_fit_request(sample_weight=True, X_val=True, y_val=True)
        pipeline = Pipeline([("scale", scaler), ("net", routed)], transform_input=["X_val"])
        pipeline.fit(X[:60], y[:60], sample_weight=weights, X_val=X[60:], y_val=y[60:])
    scaled = StandardScaler().fit(X[:60]).transform(X)
    model.fit(scaled[:60], y[:60], weights, X_val=scaled[60:], y_val=y[60:])
    assert pipeline[-1].validation_scores_ == model.validation_scores_


def test_feature_names_are_stored_and_validated(X, targets):
    frame, y = pd.DataFrame(X, columns=list("abcde")), targets["binary"]
    model = MLPClassifier(max_iter=3, early_stopping=True, scoring="roc_auc", random_state=0)
    assert model.fit(frame, y).feature_names_in_.tolist() == list("abcde")
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    with pytest.raises(ValueError, match="same order"):
        model.fit(frame, y, X_val=frame[list("bacde")], y_val=y)


def test_scikit_learn_is_imported_only_for_an_estimator(python):
    python.run("""
        import sys, ranvier
        ranvier.Network, ranvier.train
        assert "sklearn" not in sys.modules
    """)
