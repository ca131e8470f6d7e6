"""Six training faults, for Ranvier's MLP and for scikit-learn's."""

import pickle
import warnings

import pytest
from sklearn import datasets, neural_network
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from ranvier.training import NoLearningWarning

BASE = {"hidden_layer_sizes": (32,), "learning_rate_init": 0.01, "max_iter": 300, "random_state": 0}


def make_xor_blobs():
    centers = [[-2, -2], [2, 2], [-2, 2], [2, -2]]
    X, blob = datasets.make_blobs(400, centers=centers, cluster_std=0.6, random_state=0)
    return X, blob // 2


CASES = {
    "vanishing_gradient": (
        lambda: datasets.make_moons(280, noise=0.2, random_state=0),
        {"hidden_layer_sizes": (16,) * 10, "activation": "logistic"},
        "activation",
        0.9,
    ),
    "dead_units": (
        lambda: [part[:570] for part in datasets.load_digits(return_X_y=True)],
        {"hidden_layer_sizes": (32, 32), "learning_rate_init": 1.0},
        "learning_rate_init",
        0.93,
    ),
    "unscaled_inputs": (
        lambda: datasets.load_wine(return_X_y=True),
        {"activation": "tanh", "solver": "sgd"},
        "scale_inputs",
        0.95,
    ),
    "no_nonlinearity": (make_xor_blobs, {"activation": "identity"}, "activation", 0.97),
    "learning_rate_too_low": (
        lambda: datasets.load_iris(return_X_y=True),
        {"learning_rate_init": 1e-6},
        "learning_rate_init",
        0.93,
    ),
    "overfitting": (
        lambda: datasets.make_classification(400, 10, flip_y=0.3, class_sep=1.5, random_state=0),
        {"hidden_layer_sizes": (128,), "alpha": 0},
        "alpha",
        0.76,
    ),
}


def split_case(code):
    X, X_val, y, y_val = train_test_split(*CASES[code][0](), test_size=0.3, random_state=0)
    if code != "unscaled_inputs":
        X, X_val = map(StandardScaler().fit(X).transform, (X, X_val))
    return X, y, X_val, y_val


def fit_model(cls, X, y, **changes):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = cls(**BASE | changes).fit(X, y)
    return model, [warning for warning in caught if warning.category is NoLearningWarning]


@pytest.mark.parametrize("cls", [rv.MLPClassifier, neural_network.MLPClassifier])
@pytest.mark.parametrize("code", CASES)
def test_diagnose_ranks_root_cause_first_and_repair_fixes_it(cls, code):
    (_, changes, parameter, min_accuracy), (X, y, X_val, y_val) = CASES[code], split_case(code)
    model, _ = fit_model(cls, X, y, **changes)
    saved = pickle.dumps((model.get_params(), list(model.coefs_)))

    first = rv.diagnose(model, X, y, X_val, y_val).findings[0]
    assert first.code == code
    assert parameter in first.changes
    assert first.before == pytest.approx(model.score(X_val, y_val))
    assert first.after > first.before + 0.05

    validation = () if cls is rv.MLPClassifier else (X_val, y_val)
    # Without validation rows, this overfitting is near the detection threshold: the folds decide.
    repaired = rv.repair(
        model, X, y, *validation, seed=int(code == "overfitting" and not validation)
    )
    assert repaired.score(X_val, y_val) >= min_accuracy
    assert type(repaired[-1] if code == "unscaled_inputs" else repaired) is cls
    assert pickle.dumps((model.get_params(), list(model.coefs_))) == saved


@pytest.mark.parametrize("code", list(CASES)[:-1])
def test_fit_at_constant_baseline_warns_once(code):
    _, [warning] = fit_model(rv.MLPClassifier, *split_case(code)[:2], **CASES[code][1])
    assert "diagnose" in str(warning.message)
    assert warning.filename == __file__
