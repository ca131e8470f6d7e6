"""Tuned and fixed decision thresholds of `TabularClassifier`."""

import copy

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, fbeta_score, make_scorer

import ranvier as rv
from ranvier.data.dataset import Dataset
from ranvier.estimators.tabular.thresholds import ThresholdConfig
from ranvier.recipe import Plain
from ranvier.recipe.ensemble import HeldOutPredictions

CLASSES = np.array(["churn", "stay"])


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    return X, np.where(rng.logistic(size=row_count) < 1.2 * X[:, 0] - 3, "churn", "stay")


def make_held_out(class_weights=(1, 1), sample_weights=(1, 1)):
    """Calibrated logits, of which class 0 is rare. Both arguments hold a weight per class."""
    rng, weights = np.random.default_rng(0), np.multiply(class_weights, sample_weights)
    log_odds = rng.normal(3, 1.5, 5000)
    labels = (rng.random(5000) < expit(log_odds)).astype(int)
    logits = np.column_stack([np.zeros(5000), log_odds]) + np.log(weights)
    return HeldOutPredictions(
        np.arange(5000), logits, Dataset(None, labels[:, None], weights[labels])
    )


@pytest.fixture(scope="module")
def model():
    return rv.TabularClassifier(effort="fast", scoring="f1").fit(*make_table(1500, 0))


def test_tuned_threshold_is_near_best_on_new_rows(model):
    X, y = make_table(10_000, 1)
    probabilities = model.predict_proba(X)[:, 0]
    best = max(f1_score(y == "churn", probabilities >= x) for x in np.arange(0.05, 0.5, 0.025))
    assert model.pos_label_ == "churn"
    assert f1_score(y, model.predict(X), pos_label="churn") > best - 0.02
    assert model.score(X, y) == np.mean((probabilities >= model.best_threshold_) == (y == "churn"))


def test_best_score_is_out_of_fold_score(model):
    is_predicted = model.oof_prediction_[:, 0] >= model.best_threshold_
    expected = f1_score(make_table(1500, 0)[1] == "churn", is_predicted)
    assert model.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("threshold", [None, 0.05])
def test_threshold_is_saved_and_exported(model, threshold, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    rv.save(copy.deepcopy(model).set_params(threshold=threshold), tmp_path / "model.safetensors")
    loaded, X = rv.load(tmp_path / "model.safetensors"), make_table(200, 2)[0]
    is_positive = model.predict_proba(X)[:, 0] >= (threshold or model.best_threshold_)
    expected = np.where(is_positive, "churn", "stay").tolist()
    assert loaded.predict(X).tolist() == expected
    assert loaded.best_score_ == model.best_score_
    rv.to_onnx(loaded, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {item.name: X[:, index].copy() for index, item in enumerate(session.get_inputs())}
    assert session.run(["label"], feed)[0].tolist() == expected


@pytest.mark.parametrize(("row_count", "is_retuned"), [(100, False), (1000, True)])
def test_update_retunes_threshold_only_with_enough_rows(model, row_count, is_retuned):
    updated = copy.deepcopy(model).set_params(warm_start=True).fit(*make_table(row_count, 3))
    assert (updated.best_threshold_ != model.best_threshold_) == is_retuned
    assert updated.pos_label_ == "churn"
    assert updated.best_threshold_ < 0.4


def test_cost_scorer_gives_bayes_threshold():
    def compute_cost(y_true, y_pred):
        return np.sum((y_true != y_pred) * np.where(y_true == "churn", 4, 1))

    config = ThresholdConfig(make_scorer(compute_cost, greater_is_better=False))
    assert config.fit(CLASSES, make_held_out(), None).threshold == pytest.approx(1 / 5, abs=0.04)


def test_class_weights_shift_threshold_but_not_score():
    config, class_weights = ThresholdConfig("f1"), np.array([9.0, 1.0])
    expected = config.fit(CLASSES, make_held_out(), None)
    actual = config.fit(CLASSES, make_held_out(class_weights), class_weights)
    odds = 9 * expected.threshold / (1 - expected.threshold)
    assert actual == pytest.approx((0, odds / (1 + odds), expected.score))


def test_sample_weights_enter_score():
    held_out = make_held_out(sample_weights=(2, 1))
    _, threshold, score = ThresholdConfig("f1").fit(CLASSES, held_out, None)
    is_predicted = expit(-np.diff(held_out.logits)[:, 0]) >= threshold
    _, targets, weights, _ = held_out.rows
    assert score == pytest.approx(f1_score(targets[:, 0] == 0, is_predicted, sample_weight=weights))


@pytest.mark.parametrize(
    ("classes", "config", "expected"),
    [
        (["a", "b"], ThresholdConfig(), 0),
        ([False, True], ThresholdConfig(), 1),
        ([1, 2], ThresholdConfig("f1"), 0),
        ([0, 1], ThresholdConfig("f1", pos_label=0), 0),
        (["a", "b"], ThresholdConfig(make_scorer(fbeta_score, beta=2, pos_label="b")), 1),
    ],
)
def test_positive_class_rule(classes, config, expected):
    assert config.fit(np.array(classes), make_held_out(), None).positive_index == expected


def test_held_out_rows_of_one_class_give_warning():
    X, y = make_table(100, 0)
    model = rv.TabularClassifier(plain=Plain(epochs=1), scoring="f1")
    with pytest.warns(UserWarning, match="lack a class"):
        model.fit(X, y, X_val=X[y == "stay"], y_val=y[y == "stay"])
    assert model.best_threshold_ == 0.5


@pytest.mark.parametrize(
    ("parameters", "labels", "message"),
    [
        ({"scoring": "roc_auc"}, "ab", "no decision threshold changes it"),
        ({"scoring": "f3"}, "ab", "scoring='f3' is not the name"),
        ({"scoring": f1_score}, "ab", "make_scorer"),
        ({"scoring": "f1_macro"}, "abc", "needs two classes, but the target has 3"),
        ({"threshold": 1.5}, "ab", "'threshold' parameter"),
        ({"pos_label": "c"}, "ab", "pos_label='c' is not among the classes"),
        ({"pos_label": "a", "scoring": make_scorer(f1_score, pos_label="b")}, "ab", "but that of"),
    ],
)
def test_invalid_parameters_raise(parameters, labels, message):
    with pytest.raises(ValueError, match=message):
        rv.TabularClassifier(**parameters).fit(np.arange(12.0)[:, None], np.resize([*labels], 12))
