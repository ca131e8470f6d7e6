import html
import pickle
import re

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import make_moons
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.inspection import permutation_importance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ranvier as rv
from ranvier.recipe import Plain
from ranvier.reporting import plots

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SECTIONS = "scores findings columns predictions importance learning network distributions command"
MLP_OPTIONS = {
    "hidden_layer_sizes": 16,
    "learning_rate_init": 0.03,
    "max_iter": 40,
    "random_state": 0,
}
SMALL_NETWORK = Plain(hidden=(16,), epochs=20, learning_rate=0.02)

X = np.random.default_rng(0).normal(size=(200, 4))
Y = 3 * X[:, 2] + 0.5 * X[:, 0]
CLASS_INDICES = np.digitize(Y, [-1.5, 1.5])
LABELS = np.array(["low", "middle", "high"])[CLASS_INDICES]
FRAME = pd.DataFrame({"a": X[:, 0], "town": np.where(X[:, 1] > 0, "n", "s"), "x2": X[:, 2]})
TEXTS = [f"{'good' if value > 0 else 'bad'} shop" for value in Y]


def train_network(sizes, output, y, inputs=X):
    net = rv.Network(sizes, output=output, seed=0)
    rv.train(net, inputs, y, learning_rate=0.03, epochs=30, seed=0)
    return net, inputs, y


def fit_model(model, inputs, y):
    return model.fit(inputs, y), inputs, y


def make_one_hot_pipeline():
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    return make_pipeline(columns, neural_network.MLPClassifier(**MLP_OPTIONS))


def make_scaled_target_regressor():
    return TransformedTargetRegressor(rv.MLPRegressor(**MLP_OPTIONS), transformer=StandardScaler())


MODELS = {
    "softmax": lambda: train_network([4, 16, 3], "softmax", CLASS_INDICES),
    "one-hot targets": lambda: train_network([4, 16, 3], "softmax", np.eye(3)[CLASS_INDICES]),
    "sigmoid": lambda: train_network([4, 1], "sigmoid", Y > 0, X.tolist()),
    "five targets": lambda: train_network([4, 16, 5], "linear", np.outer(Y, range(1, 6)) / 5),
    "sparse": lambda: fit_model(rv.MLPClassifier(**MLP_OPTIONS), sparse.coo_array(X), LABELS),
    "multilabel": lambda: fit_model(rv.MLPClassifier(**MLP_OPTIONS), X, np.c_[Y > 0, Y > 2] * 1),
    "lbfgs": lambda: fit_model(neural_network.MLPRegressor(solver="lbfgs", **MLP_OPTIONS), X, Y),
    "polars": lambda: fit_model(
        rv.MLPRegressor(**MLP_OPTIONS), pl.DataFrame(X, ["a", "b", "x2", "d"]), pl.Series("y", Y)
    ),
    "pipeline": lambda: fit_model(make_one_hot_pipeline(), FRAME, pd.Series(LABELS)),
    "scaled target": lambda: fit_model(make_scaled_target_regressor(), X, 1e5 * Y),
    "tabular": lambda: fit_model(
        rv.TabularClassifier(plain=SMALL_NETWORK), pa.table(FRAME), LABELS.tolist()
    ),
    "tabular regression": lambda: fit_model(
        rv.TabularRegressor(plain=SMALL_NETWORK), X, pd.DataFrame({"p": Y, "q": -Y})
    ),
}


def get_score(result, name, model="network"):
    return next(x.estimates[model].value for x in result.scores.metrics if x.name == name)


def draw_plot(plot, report):
    ax = Figure().add_subplot()
    plot(report, ax)
    return ax


@pytest.mark.parametrize("model_type", MODELS)
def test_report_scores_model_and_ranks_main_feature_first(model_type):
    model, inputs, y = MODELS[model_type]()
    original_state = pickle.dumps(model)
    report = rv.report(model, inputs, y, budget=0, show_rows=True)
    assert pickle.dumps(model) == original_state
    for result in report.target_results:
        assert len(result.y_true) == 40
        assert result.scores.comparisons[-1].outcome == "better"
        assert result.importances.columns[0].column == "x2"
        assert not result.worst_rows or "x2" in result.worst_rows[0]
    if model_type in ("five targets", "lbfgs", "pipeline"):
        assert re.findall(r'<section id="(\w+)"', report.html) == SECTIONS.split()
        assert "This page contains rows of the data" in report.html
        assert len(report.html.encode()) < 1e6


def test_report_supports_text_pipeline():
    model = make_pipeline(CountVectorizer(), rv.MLPClassifier(**MLP_OPTIONS)).fit(TEXTS, Y > 0)
    [result] = rv.report(model, TEXTS, Y > 0, budget=0).target_results
    assert get_score(result, "accuracy") == 1
    assert result.importances.columns[0].loss_increase > 1


def test_overfitted_model_is_scored_through_clone(rng):
    inputs, labels = rng.normal(size=(200, 30)), rng.integers(2, size=200)
    model = rv.MLPClassifier(32, solver="lbfgs", random_state=0).fit(inputs, labels)
    assert model.score(inputs, labels) == 1
    report = rv.report(model, inputs, labels, budget=0)
    assert get_score(report.target_results[0], "accuracy") < 0.7
    assert "clone" in report.basis


def test_held_out_scores_and_importances_match_sklearn():
    model = rv.MLPRegressor(**MLP_OPTIONS).fit(X[:100], Y[:100])
    report = rv.report(model, X[:100], Y[:100], X[100:], Y[100:], budget=0)
    [result], errors = report.target_results, model.predict(X[100:]) - Y[100:]
    assert get_score(result, "R²") == pytest.approx(model.score(X[100:], Y[100:]))
    assert [int(row[0]) for row in result.worst_rows[1:]] == np.argsort(-abs(errors))[:10].tolist()
    expected = permutation_importance(
        model, X[100:], Y[100:], scoring="neg_root_mean_squared_error", random_state=0
    )
    actual = [column.loss_increase for column in sorted(result.importances.columns)]
    np.testing.assert_allclose(actual, expected.importances_mean, rtol=0.15, atol=0.05)
    assert (
        draw_plot(plots.learning_curves, report).lines[0].get_ydata().tolist() == model.loss_curve_
    )
    with pytest.raises(ValueError, match="use predicted_against_actual"):
        draw_plot(plots.confusion_matrix, report)


def test_confusion_matrix_matches_sklearn():
    model = neural_network.MLPClassifier(**MLP_OPTIONS, early_stopping=True).fit(
        X[:99], CLASS_INDICES[:99]
    )
    report = rv.report(model, X[:99], CLASS_INDICES[:99], X[99:], CLASS_INDICES[99:], budget=0)
    counts = np.zeros((3, 3))
    for text in draw_plot(plots.confusion_matrix, report).texts:
        counts[text.get_position()[::-1]] = int(text.get_text())
    assert (counts == metrics.confusion_matrix(CLASS_INDICES[99:], model.predict(X[99:]))).all()
    assert "early stopping" in report.curves.stop_message
    assert (
        draw_plot(plots.learning_curves, report).figure.axes[1].get_ylabel() == "validation score"
    )


def test_page_size_is_bounded_for_many_columns_and_classes(rng):
    inputs = rng.normal(size=(600, 900))
    classes = inputs[:, 777].argsort().argsort() // 6
    net = rv.Network([900, 100], output="softmax", seed=0)
    net.weights[0][777], net.biases[0] = np.arange(100), -((np.arange(100) - 50) ** 2) / 50 + 0.0
    report = rv.report(net, inputs, classes, inputs, classes, budget=0)
    assert report.target_results[0].importances.columns[0].column == "x777"
    assert len(report.html.encode()) < 1e6
    assert "(others)" in report.html


def test_vanishing_gradient_is_reported_and_highlighted():
    inputs, y = make_moons(200, noise=0.1, random_state=0)
    net = rv.Network([2, *[8] * 8, 1], "sigmoid", "sigmoid", seed=0)
    history = rv.train(net, inputs, y, optimizer="sgd", learning_rate=0.1, seed=0, warn=False)
    report = rv.report(net, inputs, y)
    [finding, *_] = report.findings
    assert finding.code == "vanishing_gradient"
    assert finding.fix in html.unescape(report.html)
    assert report.curves.loss == history.loss
    units = draw_plot(plots.network, report.diagnosis).collections[finding.layer]
    assert matplotlib.colors.to_hex(units.get_edgecolor()[0]) == plots.style.STATUS_COLORS["faulty"]


def test_overflowing_network_is_worse_than_constant_baseline():
    net = rv.Network([4, 8, 8, 1], seed=0)
    net.weights = [matrix * 1e20 for matrix in net.weights]
    report = rv.report(net, X, Y, budget=0)
    comparison = report.target_results[0].scores.comparisons[-1]
    assert (comparison.baseline, comparison.outcome) == ("constant", "worse")
    assert comparison.message in report.html


def test_tiny_dataset_is_scored_on_training_rows():
    gate = rv.Network([2, 1], output="step")
    gate.weights, gate.biases = [[[1], [1]]], [[-1.5]]
    page = rv.report(gate, [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1], budget=0).html
    assert "too few rows" in page
    assert "Every scored row is predicted correctly" in page


def test_rendering_ignores_and_preserves_rcparams(tmp_path):
    model, inputs, y = MODELS["softmax"]()
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "#123456"}):
        report = rv.report(model, inputs, y, budget=0)
        report.save(tmp_path / "page.html")
        assert matplotlib.rcParams["text.usetex"]
    assert (tmp_path / "page.html").read_text("utf-8") == report.html
    assert "#123456" not in report.html
    assert html.unescape(re.search('srcdoc="([^"]*)"', report._repr_html_())[1]) == report.html


def test_reproduction_code_trains_equivalent_model():
    model, inputs, y = MODELS["softmax"]()
    namespace = {"rv": rv, "X": inputs, "y": y}
    exec(rv.report(model, inputs, y, budget=0).command, namespace)
    assert repr(namespace["model"]) == repr(model)
    assert (namespace["model"](X).argmax(axis=1) == CLASS_INDICES).mean() > 0.9


def test_supervised_pipeline_step_does_not_leak_into_the_score(rng):
    noise, y = rng.normal(size=(200, 3000)), rng.integers(2, size=200)
    classifier = rv.MLPClassifier((), solver="lbfgs", alpha=1.0, random_state=0)
    model = make_pipeline(SelectKBest(k=30), classifier).fit(noise, y)
    assert model.score(noise, y) > 0.8
    (result,) = rv.report(model, noise, y, budget=0).target_results
    assert result.scores.comparisons[-1].outcome != "better"
