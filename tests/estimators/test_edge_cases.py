"""Edge cases of early stopping, warm starts, `partial_fit` and overflow in the MLP estimators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ranvier import DivergenceWarning, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def flatten_parameters(model):
    return np.concatenate([array.ravel() for array in model.network_.get_arrays()])


class SpyScorer:
    """A scorer that records the ``X`` and ``y`` of its last call."""

    def __call__(self, model, X, y):
        self.X, self.y = X, y
        return model.score(X, y)


@pytest.mark.parametrize("dtype", [str, object])
def test_early_stopping_accepts_string_labels(X, targets, dtype):
    y = targets["multiclass"].astype(dtype)
    model = MLPClassifier(early_stopping=True, validation_fraction=0.3, learning_rate_init=0.05)
    assert model.set_params(random_state=0).fit(X, y).score(X, y) > 0.9


def test_early_stopping_rejects_two_rows():
    with pytest.raises(ValueError, match=r"validation set is too small.* 1 of 2 rows"):
        MLPRegressor(early_stopping=True).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="only 1 member"):
        MLPClassifier(early_stopping=True).fit([[0], [1]], [0, 1])


def test_constant_target_with_early_stopping_is_learned(X):
    model = MLPRegressor(early_stopping=True, learning_rate_init=0.02, random_state=0)
    assert abs(model.fit(X, np.full(len(X), 3.0)).predict(X) - 3).mean() < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_multiclass_validation_split_is_stratified(rng, seed):
    model = MLPClassifier(early_stopping=True, max_iter=1, scoring=SpyScorer(), random_state=seed)
    model.fit(rng.random((200, 2)), np.repeat([0, 1, 2], [170, 20, 10]))
    assert np.bincount(model.scoring.y).tolist() == [17, 2, 1]


@pytest.mark.parametrize("counts", [[60, 29, 1], [3] * 30, [1] * 90])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_classes_too_rare_to_stratify_still_fit(X, counts):
    model = MLPClassifier(early_stopping=True, max_iter=1, random_state=0)
    assert model.fit(X, np.repeat(range(len(counts)), counts)).t_ == 81


@pytest.mark.filterwarnings("ignore:batch_size=16 is clipped")
@pytest.mark.parametrize("row_count", [17, 5])
def test_batch_normalization_uses_every_row(X, targets, row_count):
    def fit_model(y):
        model = MLPRegressor(normalization="batch", batch_size=16, max_iter=1, random_state=0)
        return model.set_params(shuffle=False).fit(X[:row_count], y)

    y = targets["number"][:row_count]
    baseline = fit_model(y)
    assert np.isfinite(flatten_parameters(baseline)).all()
    for changed in y + 100 * np.eye(row_count):
        assert fit_model(changed).loss_ > baseline.loss_ + 100


def test_unpickled_model_resumes_training(X, targets):
    model = MLPRegressor(learning_rate_init=0.01, random_state=0).fit(X, targets["number"])
    loaded = pickle.loads(pickle.dumps(model))
    for _ in range(100):
        for estimator in (model, loaded):
            estimator.partial_fit(X, -targets["number"])
    assert_array_equal(flatten_parameters(loaded), flatten_parameters(model))
    assert loaded.score(X, -targets["number"]) > 0.95


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"solver": "sgd", "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 10, "n_iter_no_change": 2},
        {"dropout": 0.2, "normalization": "batch"},
    ],
    ids=str,
)
def test_resumed_fit_equals_single_fit(X, targets, settings):
    y = targets["number"]
    expected = MLPRegressor(max_iter=10, batch_size=32, random_state=0, **settings)
    warm_started = clone(expected).set_params(max_iter=5, warm_start=True)
    incremental = clone(expected)
    expected.fit(X, y)
    warm_started.fit(X, y).fit(X, y)
    for _ in range(10):
        incremental.partial_fit(X, y)
    for resumed in (warm_started, incremental):
        assert_array_equal(flatten_parameters(resumed), flatten_parameters(expected))
        assert resumed.loss_curve_ == expected.loss_curve_


@pytest.mark.parametrize("seed", [0, np.random.RandomState(0)])
def test_warm_start_keeps_the_validation_rows(X, targets, seed):
    model = MLPClassifier(early_stopping=True, warm_start=True, max_iter=5, scoring=SpyScorer())
    first = model.set_params(random_state=seed).fit(X, targets["binary"]).scoring.X
    assert_array_equal(model.fit(X, targets["binary"]).scoring.X, first)
    assert len(model.validation_scores_) == 10


@pytest.mark.parametrize("early_stopping", [False, True])
def test_warm_start_after_convergence_learns_another_target(X, targets, early_stopping):
    model = MLPRegressor(warm_start=True, learning_rate_init=0.02, tol=1e-3, random_state=0)
    assert model.set_params(early_stopping=early_stopping).fit(X, targets["number"]).n_iter_ < 200
    assert model.fit(X, -targets["number"]).n_iter_ > 10
    assert model.score(X, -targets["number"]) > 0.5


@pytest.mark.parametrize("unit_count", [5, 8])
def test_partial_fit_alternates_sparse_and_dense_batches(X, targets, unit_count):
    mixed, dense = (MLPRegressor(hidden_layer_sizes=unit_count, random_state=0) for _ in range(2))
    for rows in (X, sparse.csr_array(X), X):
        mixed.partial_fit(rows, targets["number"])
        dense.partial_fit(X, targets["number"])
    assert_allclose(flatten_parameters(mixed), flatten_parameters(dense), atol=1e-12)


def test_partial_fit_reshuffles_on_each_call(X, targets):
    model = MLPRegressor(solver="sgd", momentum=0, batch_size=10, random_state=0)
    initial = flatten_parameters(model.partial_fit(X, targets["number"]))
    updated = []
    for _ in range(2):
        saved = [array.copy() for array in model.coefs_], [b.copy() for b in model.intercepts_]
        updated.append(flatten_parameters(model.partial_fit(X, targets["number"])))
        model.coefs_, model.intercepts_ = saved
        assert_array_equal(flatten_parameters(model), initial)
    assert abs(updated[0] - updated[1]).max() > 1e-6


@pytest.mark.parametrize("settings", [{}, {"solver": "sgd", "learning_rate": "adaptive"}])
def test_partial_fit_applies_a_changed_learning_rate(X, targets, settings):
    model = MLPRegressor(momentum=0, random_state=0, **settings).partial_fit(X, targets["number"])
    faster = pickle.loads(pickle.dumps(model)).set_params(learning_rate_init=3e-3)
    initial = flatten_parameters(model)
    steps = [
        flatten_parameters(estimator.partial_fit(X, targets["number"])) - initial
        for estimator in (model, faster)
    ]
    assert_allclose(steps[1], 3 * steps[0], atol=1e-14)


@pytest.mark.parametrize("target_type", ["binary", "multiclass", "multilabel"])
def test_confident_log_probabilities_are_finite(X, targets, target_type):
    model = MLPClassifier(max_iter=5, random_state=0).fit(X, targets[target_type])
    assert model.predict_proba(X * 1e6).min() == 0
    assert -np.inf < model.predict_log_proba(X * 1e6).min() < -1e4


def test_batch_of_zero_weights_is_skipped(X, targets):
    model = MLPRegressor(batch_size=30, shuffle=False, max_iter=3, random_state=0)
    y, weights = targets["number"], np.repeat([1, 0, 1], 30)
    expected = clone(model).fit(X[weights > 0], y[weights > 0])
    assert_allclose(
        flatten_parameters(model.fit(X, y, weights)), flatten_parameters(expected), atol=1e-12
    )


def test_lbfgs_minimises_the_loss_that_it_reports_for_several_targets(X, targets):
    y, alpha = targets["numbers"], 20.0
    model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", alpha=alpha, tol=1e-10)
    (weights,) = model.set_params(random_state=0).fit(X, y).coefs_
    errors = model.predict(X) - y
    assert model.loss_ == pytest.approx((errors**2).mean() / 2 + alpha * (weights**2).sum() / 180)
    assert_allclose(X.T @ errors / y.size + alpha * weights / len(X), 0, atol=1e-4)


def test_overflow_is_reported_as_divergence(X, targets):
    model = MLPRegressor(solver="sgd", learning_rate_init=100, activation="identity")
    pattern = r"Training diverged.*lower learning_rate_init \(now 100\)"
    with pytest.raises(ValueError, match=pattern):
        model.set_params(random_state=0).fit(X, targets["number"])
    with pytest.warns(DivergenceWarning, match=pattern):
        model.set_params(early_stopping=True).fit(X, targets["number"])
    assert np.isfinite(flatten_parameters(model)).all()
    assert len(model.validation_scores_) == len(model.loss_curve_) == model.n_iter_


@pytest.mark.parametrize("scoring", [None, "loss", "neg_log_loss"])
def test_validation_does_not_change_the_weights(X, targets, scoring):
    y = targets["multiclass"]
    baseline = MLPClassifier(dropout=0.2, normalization="batch", max_iter=5, random_state=0)
    validated = (
        clone(baseline).set_params(scoring=scoring, verbose=True).fit(X, y, X_val=X, y_val=y)
    )
    assert len(validated.validation_scores_) == 5
    assert_array_equal(flatten_parameters(validated), flatten_parameters(baseline.fit(X, y)))


@pytest.mark.parametrize("early_stopping", [False, True])
def test_negative_poisson_target_error_names_value_and_row(X, early_stopping):
    y = np.where(np.arange(len(X)) == 37, -1, 2)
    with pytest.raises(ValueError, match="-1 at row 37"):
        MLPRegressor("poisson", early_stopping=early_stopping, random_state=0).fit(X, y)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_warnings_point_at_the_caller(X, targets, solver):
    with pytest.warns((ConvergenceWarning, UserWarning)) as caught:
        MLPRegressor(solver=solver, max_iter=1, batch_size=99).fit(X, targets["number"])
    assert [warning.filename for warning in caught] == [__file__] * (2 if solver == "adam" else 1)
