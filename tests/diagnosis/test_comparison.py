import numpy as np
import pandas as pd
import pytest

import ranvier as rv

X = np.random.default_rng(0).normal(size=(500, 2))
y = X[:, 0] * X[:, 1]
SMALL = {"hidden": [16], "seeds": 2, "epochs": 25, "batch_size": 32}


def test_compare_ranks_activations_and_times_target_loss():
    fractions = []
    comparison = rv.compare(X, y, ["linear", "relu"], progress=fractions.append, **SMALL)
    relu, linear = comparison.rows
    assert (relu.activation, comparison.metric, fractions) == ("relu", "R²", [0.5, 1])
    assert relu.score > 0.9 > 0.1 > linear.score
    first_below = [1 + np.argmax(np.less(curve, comparison.target_loss)) for curve in relu.losses]
    assert relu.epochs_to_target == np.median(first_below)
    assert relu.seconds_to_target > 0
    assert (linear.epochs_to_target, linear.seeds_reaching_target) == (None, 0)
    assert 0.2 < relu.layers[1].measurement.sparsity < 0.9
    assert str(comparison).splitlines()[1].startswith("relu")


def test_compare_tunes_learning_rate_per_activation():
    options = SMALL | {"optimizer": "sgd", "learning_rates": [0.001, 0.1, 0.3]}
    rows = rv.compare(X, y, ["relu", "sigmoid"], **options).rows
    assert {row.activation: row.learning_rate for row in rows} == {"relu": 0.1, "sigmoid": 0.3}


def test_compare_accepts_missing_values_and_categories():
    table = pd.DataFrame({"size": X[:, 0] * 1e6, "side": np.where(X[:, 1] > 0, "left", "right")})
    table.loc[::50, "size"] = np.nan
    comparison = rv.compare(table, np.where(y > 0, "yes", "no"), "tanh", **SMALL)
    assert comparison.metric == "accuracy"
    assert comparison.rows[0].score > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": []}, "at least one"),
        ({"activations": ["rleu"]}, "relu"),
        ({"activations": ["step"]}, "no gradient"),
        ({"optimizer": "lbfgs"}, "no learning rate"),
        ({"task": "classification"}, "continuous"),
    ],
)
def test_compare_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        rv.compare(X, y, **options)
