"""A ``fit`` that raises leaves the estimator as it was."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from ranvier import MLPClassifier, MLPRegressor, TabularClassifier, TabularRegressor
from ranvier.estimators.tabular import fitting

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def data(rng):
    X = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    return X, (X["a"] > 0).astype(int)


def assert_same_attributes(model, expected):
    assert vars(model).keys() == expected.keys()
    assert all(vars(model)[name] is value for name, value in expected.items())


@pytest.mark.parametrize(
    "model",
    [
        TabularClassifier(effort="fast"),
        TabularRegressor(effort="fast"),
        MLPClassifier(8, solver="lbfgs", random_state=0),
        MLPRegressor(hidden_layer_sizes=8, solver="lbfgs", random_state=0),
    ],
)
@pytest.mark.usefixtures("short_training")
def test_invalid_fit_keeps_the_earlier_fit(data, rng, model):
    expected, attributes = model.fit(*data).predict(data[0]), dict(vars(model))
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(rng.normal(size=(30, 5)), np.arange(30) % 3, -np.ones(30))
    assert_same_attributes(model, attributes)
    assert model.predict(data[0]).tolist() == expected.tolist()


@pytest.mark.usefixtures("short_training")
def test_interrupted_fit_keeps_the_earlier_fit(data, rng):
    def interrupt(fraction):
        raise KeyboardInterrupt

    model = TabularClassifier(effort="fast", n_jobs=1).fit(*data)
    attributes = dict(vars(model))
    with pytest.raises(KeyboardInterrupt):
        model.fit(rng.normal(size=(30, 5)), np.arange(30) % 3, progress=interrupt)
    assert_same_attributes(model, attributes)


def test_diverged_warm_start_resumes_from_the_earlier_fit(data):
    X, y = data
    model, reference = (
        MLPRegressor(solver="sgd", max_iter=5, warm_start=True, random_state=0).fit(X, y)
        for _ in range(2)
    )
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X * 1e100, y * 1e100)
    assert model.predict(X).tolist() == reference.predict(X).tolist()
    assert model.fit(X, y).loss_curve_ == reference.fit(X, y).loss_curve_


def test_invalid_first_fit_leaves_no_fitted_attribute(data):
    model = TabularClassifier()
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(*data, -np.ones(100))
    assert not hasattr(model, "classes_")
    with pytest.raises(NotFittedError):
        model.predict(data[0])


def test_oversized_table_raises_before_the_targets_are_read():
    X = np.broadcast_to(1.0, (5_000_000, 1000))
    with pytest.raises(MemoryError, match=r"4,000,000,000 cells.*stream=True"):
        TabularRegressor().fit(X, None)


def test_dropped_columns_do_not_count_towards_the_cell_limit(data, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_ENCODED_NUMBERS", 100)
    assert TabularClassifier(effort="fast", columns={"b": "drop"}).fit(*data).score(*data) > 0.9
