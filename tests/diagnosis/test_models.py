"""`diagnose` and `repair` on each model type."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn import neural_network
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ranvier as rv
from ranvier.recipe import Plain

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::ranvier.training.NoLearningWarning"
)
SMALL = {"learning_rate_init": 0.01, "max_iter": 40, "batch_size": 25, "random_state": 0}

ALL_X = np.random.default_rng(0).normal(size=(800, 3))
ALL_Y = ALL_X[:, 0] * ALL_X[:, 1] + ALL_X[:, 2]
X, y, X_val, y_val = ALL_X[:400], ALL_Y[:400], ALL_X[400:], ALL_Y[400:]


def get_codes(*arguments, **options):
    return [finding.code for finding in rv.diagnose(*arguments, **options).findings]


def train_network(
    hidden=(16, 16), activation="relu", output="linear", gain=1, bias=0, X=X, **options
):
    net = rv.Network([3, *hidden, 1], activation, output, seed=0)
    net.weights = [weights * gain for weights in net.weights]
    net.biases[0] += bias
    options = {"learning_rate": 0.005, "epochs": 40, "batch_size": 25} | options
    rv.train(net, X, y, "squared_error", seed=0, warn=False, **options)
    return net


FAULTS = [
    ("wrong_output_activation", 3, {"output": "sigmoid"}),
    ("no_nonlinearity", 1, {"hidden": ()}),
    ("over_regularized", None, {"l2": 3.0}),
    ("vanishing_gradient", 1, {"hidden": [8] * 7, "activation": "sigmoid", "optimizer": "sgd"}),
    ("dead_units", None, {"bias": -20}),
    ("learning_rate_too_high", None, {"activation": "tanh", "learning_rate": 3}),
    ("learning_rate_too_low", None, {"learning_rate": 1e-6}),
    ("exploding_activations", 4, {"hidden": [16] * 4, "gain": 10}),
    ("saturation", None, {"activation": "tanh", "gain": 50}),
    ("not_zero_centered", 0, {"X": X + 100, "activation": "tanh"}),
    ("unscaled_inputs", 0, {"X": X * [1e4, 1, 1e-2]}),
]


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(("code", "layer", "options"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_network_fault_is_detected_with_or_without_training_record(
    code, layer, options, has_record
):
    net = train_network(**options)
    diagnosis = rv.diagnose(
        net if has_record else net.copy(), options.get("X", X), y, budget=150_000
    )
    first = diagnosis.findings[0]
    assert first.code == code
    assert layer in (None, first.layer)
    assert first.after > first.before + 0.2
    assert diagnosis.layers[first.layer].status == "faulty"
    assert first.fix in " ".join(str(diagnosis).split())


def test_repair_folds_scalers_into_network():
    inputs, prices = ALL_X * [1e4, 1, 1] + 500, 2e5 + 5e4 * ALL_Y
    net = rv.Network([3, 16, 1], "tanh", seed=0)
    rv.train(net, inputs[:400], prices[:400], learning_rate=0.01, batch_size=25, seed=0)
    before = [array.copy() for array in net.get_arrays()]
    repaired = rv.repair(net, inputs[:400], prices[:400], inputs[400:], prices[400:])
    assert r2_score(prices[400:], repaired(inputs[400:])) > 0.9
    for array, saved in zip(net.get_arrays(), before, strict=True):
        assert_array_equal(array, saved)


def test_training_argument_replaces_record():
    net = train_network(dropout=0.95).copy()
    training = {"dropout": 0.95, "learning_rate": 0.005, "epochs": 40, "batch_size": 25}
    [finding] = rv.diagnose(net, X, y, X_val, y_val, training=training).findings
    assert (finding.code, finding.changes) == ("over_regularized", {"dropout": 0})


def test_dead_units_in_well_trained_model_give_no_finding():
    net = train_network(hidden=[80, 16])
    net.weights[1][16:], net.biases[0][16:] = 0, -100
    rv.train(net, X, y, learning_rate=0.005, epochs=60, batch_size=25, seed=0)
    diagnosis = rv.diagnose(net, X, y)
    assert diagnosis.findings == []
    assert (diagnosis.layers[1].status, diagnosis.layers[1].note[-4:]) == ("notable", "dead")
    assert 0 < diagnosis.layers[1].measurement.update_ratio < 0.1
    repaired = rv.repair(net, X, y)
    assert repaired is not net
    assert_array_equal(repaired(X), net(X))


def test_linear_data_and_random_labels_give_no_finding(rng):
    y_linear = X.sum(axis=1) + rng.normal(size=400)
    assert (
        get_codes(rv.MLPRegressor(activation="identity", **SMALL).fit(X, y_linear), X, y_linear)
        == []
    )
    labels = rng.integers(2, size=800)
    model = rv.MLPClassifier(4, alpha=10, **SMALL).fit(X, labels[:400])
    diagnosis = rv.diagnose(model, X, labels[:400], X_val, labels[400:])
    assert (diagnosis.findings, diagnosis.beats_constant) == ([], False)
    assert "no better than a constant" in diagnosis.verdict


def test_repair_keeps_pipeline_steps_and_adds_scalers():
    frame, prices = pd.DataFrame(ALL_X, columns=["a", "b", "c"]), 2e5 + 5e4 * ALL_Y
    rescale = FunctionTransformer(lambda rows: rows * [1e4, 1, 1])
    model = make_pipeline(rescale, neural_network.MLPRegressor(hidden_layer_sizes=16, **SMALL))
    arguments = frame[:400], prices[:400], frame[400:], prices[400:]
    model.fit(*arguments[:2])
    finding = rv.diagnose(model, *arguments).findings[0]
    assert "Input column 'a'" in finding.evidence
    assert finding.changes.keys() >= {"scale_inputs", "scale_targets"}
    repaired = rv.repair(model, *arguments)
    assert repaired.score(*arguments[2:]) > 0.9 > model.score(*arguments[2:])
    assert get_codes(repaired, *arguments) == []


def test_repair_accepts_sparse_inputs_string_labels_weights_and_singleton_class():
    labels = np.where(ALL_Y > 0, "high", "low").astype(object)
    labels[0], rows, weights = "odd", csr_array(ALL_X * 1000), np.arange(400) % 5
    model = rv.MLPClassifier(16, "tanh", solver="sgd", **SMALL).fit(rows[:400], labels[:400])
    repaired = rv.repair(
        model, rows[:400], labels[:400], sample_weight=weights + (weights == 0) / 9
    )
    assert repaired.score(rows[400:], labels[400:]) > 0.9 > model.score(rows[400:], labels[400:])


def test_multilabel_fault_is_detected():
    labels = np.column_stack([ALL_X[:, 0] * ALL_X[:, 1] > 0, ALL_X[:, 2] > 0])
    model = rv.MLPClassifier(16, "identity", solver="lbfgs", random_state=0).fit(X, labels[:400])
    assert get_codes(model, X, labels[:400], X_val, labels[400:]) == ["no_nonlinearity"]


def test_overflow_is_reported_as_exploding_activations():
    net = train_network(hidden=[16] * 4, gain=1e12)
    diagnosis = rv.diagnose(net, X, y, X_val, y_val)
    assert diagnosis.findings[0].code == "exploding_activations"
    assert all(np.isfinite(layer.outputs).all() for layer in diagnosis.layers)


def test_divergence_is_reported_as_high_learning_rate():
    net = train_network(optimizer="sgd", learning_rate=10)
    assert "learning_rate_too_high" in get_codes(net, X, y, X_val, y_val)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"plain": Plain((16,), learning_rate=1e-7, epochs=20)}, "learning_rate_too_low"),
        ({"effort": "fast", "activation": "linear", "width": 16}, "no_nonlinearity"),
    ],
)
def test_tabular_fault_is_detected_and_repaired(options, code):
    table = pd.DataFrame(ALL_X, columns=["a", "b", "c"]).assign(town=["north", "south"] * 400)
    model = rv.TabularRegressor(**options).fit(table[:400], y)
    arguments = model, table[:400], y, table[400:], y_val
    assert get_codes(*arguments)[0] == code
    assert rv.repair(*arguments).score(table[400:], y_val) > 0.8


def test_healthy_ensemble_is_not_retrained():
    model = rv.TabularClassifier(effort="fast", width=16).fit(X, y > 0)
    diagnosis = rv.diagnose(model, X, y > 0, X_val, y_val > 0)
    assert (diagnosis.findings, diagnosis.steps) == ([], 0)
    assert diagnosis.score == pytest.approx(model.score(X_val, y_val > 0))
    assert [layer.role for layer in diagnosis.layers[:2]] == ["input", "hidden"]


@pytest.mark.parametrize("budget", [0, 50, 5000])
def test_steps_stay_within_budget(budget):
    diagnosis = rv.diagnose(train_network(learning_rate=1e-6), X, y, budget=budget)
    assert diagnosis.steps <= budget
    assert bool(diagnosis.steps) == (budget == 5000)
    assert len(diagnosis.layers) == 4


def test_diagnose_accepts_truth_table_and_constant_target():
    bits, xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    net = rv.Network([2, 8, 1], "linear", "sigmoid", seed=0)
    rv.train(net, bits, xor, learning_rate=0.05, epochs=300)
    assert get_codes(net, bits, xor) == ["no_nonlinearity"]
    model = rv.MLPClassifier(4, **SMALL).fit(X, np.ones(400))
    assert rv.diagnose(model, X, np.ones(400)).verdict.startswith("No fault")


def test_diagnose_rejects_invalid_arguments():
    net = rv.Network([3, 4, 1])
    for arguments, options, error, message in [
        ((Ridge().fit(X, y), X, y), {}, TypeError, "not Ridge"),
        ((rv.MLPRegressor(), X, y), {}, NotFittedError, "not fitted"),
        ((net, X, y, X_val), {}, ValueError, "both X_val and y_val"),
        ((net, X, y[1:]), {}, ValueError, "400 rows"),
        ((net, X, y), {"budget": -1}, ValueError, "budget"),
        ((net, X, y), {"training": {"rate": 1}}, TypeError, "'rate'"),
    ]:
        with pytest.raises(error, match=message):
            rv.diagnose(*arguments, **options)


def test_added_hidden_layer_uses_relu(rng):
    X = rng.normal(size=(400, 2))
    y = X[:, 0] * X[:, 1] > 0
    with pytest.warns(rv.NoLearningWarning):
        model = rv.TabularClassifier(plain=Plain(())).fit(X, y)
    assert rv.repair(model, X, y).plain.activation == "relu"
    assert rv.diagnose(model, X, y).changes["hidden"]
