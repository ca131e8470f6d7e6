"""scikit-learn's checks of the tabular estimators, and its inspection and routing APIs."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.utils import estimator_checks

from ranvier import TabularClassifier, TabularRegressor

pytestmark = pytest.mark.filterwarnings(
    "ignore::ranvier.ExcludedColumnWarning", "ignore::ranvier.UnfamiliarValueWarning"
)

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A row repeated twice can fall into two batches and two folds; a row of weight 2 cannot."
    ),
}


@estimator_checks.parametrize_with_checks(
    [TabularClassifier(effort="fast", n_jobs=1), TabularRegressor(effort="fast", n_jobs=1)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
    xfail_strict=True,
)
@pytest.mark.usefixtures("minimal_training")
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", [TabularClassifier, TabularRegressor])
def test_invalid_parameters_are_rejected(estimator_class):
    estimator_checks.check_param_validation(estimator_class.__name__, estimator_class())


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "Id": range(300),
            "size": rng.uniform(0, 10, 300),
            "town": rng.choice(["north", "south"], 300),
            "noise": rng.normal(size=300),
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(5, size=300), "D"),
        }
    )
    y = 2 * X["size"] + 5 * (X["town"] == "south")
    return X, y, TabularRegressor(effort="fast").fit(X, y)


# scikit-learn makes an array of a Polars frame, which Polars cannot do with datetimes in it.
@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame, lambda X: pl.DataFrame(X).cast({"day": pl.String})],
    ids=["pandas", "polars"],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_permutation_importance_ranks_the_features(sales, frame):
    X, y, model = sales
    result = permutation_importance(model, frame(X), y, n_repeats=1, random_state=0)
    identifier, size, town, noise, day = result.importances_mean
    assert size > town > 0.1 > max(noise, day)
    assert identifier == 0


def test_partial_dependence_recovers_the_effects(sales):
    X, _, model = sales
    size = partial_dependence(model, X, ["size"], grid_resolution=4)
    slope = np.polyfit(size.grid_values[0], size.average[0], 1)[0]
    town = partial_dependence(model, X, ["town"], categorical_features=["town"])
    assert (slope, np.diff(town.average[0])[0]) == pytest.approx((2, 5), rel=0.15)


@pytest.mark.usefixtures("short_training")
def test_feature_names_are_set_only_for_string_labels(sales):
    X, y, model = sales
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (list(X), 5)
    for unnamed in (X.to_numpy()[:20], X.set_axis(range(5), axis=1)[:20]):
        assert not hasattr(
            pickle.loads(pickle.dumps(model)).fit(unnamed, y[:20]), "feature_names_in_"
        )


def test_clone_and_pickle_preserve_predictions_for_any_thread_count(sales):
    X, y, model = sales
    clones = [clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3)]
    for duplicate in (pickle.loads(pickle.dumps(model)), *clones):
        assert_array_equal(duplicate.predict(X), model.predict(X))


@pytest.mark.usefixtures("short_training")
def test_groups_and_weights_are_routed(sales):
    X, y, model = sales
    with sklearn.config_context(enable_metadata_routing=True):
        routed = clone(model).set_fit_request(groups=True, sample_weight=True)
        routed.set_score_request(sample_weight=False)
        metadata = {"groups": X["Id"] // 10, "sample_weight": 1 + X["Id"] % 2}
        assert cross_val_score(routed, X, y, cv=GroupKFold(2), params=metadata).min() > 0.9
