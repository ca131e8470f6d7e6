"""The scores of imbalanced classes, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from ranvier.data.decisions import DecisionRule
from ranvier.data.metrics import estimate_average_precision
from ranvier.evaluation.metrics import evaluate_predictions


@pytest.fixture
def rows(rng):
    """Class indices, tied probabilities and weights. Class 0 is rare."""
    probabilities = rng.beta(1, 7, 400).round(2)
    y_true = (rng.random(400) >= probabilities).astype(int)
    return y_true, np.column_stack([probabilities, 1 - probabilities]), rng.uniform(0.5, 2, 400)


def test_scores_match_scikit_learn(rows):
    y_true, y_pred, weights = rows
    rule = DecisionRule(["a", "b"], threshold=0.2, positive_index=0)
    result = evaluate_predictions(y_true, {"network": y_pred}, weights, rule=rule)
    actual = {metric.name: metric.estimates["network"].value for metric in result.metrics}
    for name, function, values in [
        ("average precision", metrics.average_precision_score, y_pred[:, 0]),
        ("precision", metrics.precision_score, y_pred[:, 0] >= 0.2),
        ("recall", metrics.recall_score, y_pred[:, 0] >= 0.2),
        ("F1", metrics.f1_score, y_pred[:, 0] >= 0.2),
        ("accuracy", metrics.accuracy_score, y_pred[:, 0] >= 0.2),
    ]:
        assert actual[name] == pytest.approx(function(y_true == 0, values, sample_weight=weights))


def test_average_precision_influences_match_finite_differences(rows):
    y_true, y_pred, weights = rows
    weights = weights / weights.sum()
    value, influences = estimate_average_precision(y_true, y_pred, weights, 0)
    perturbed = [
        estimate_average_precision(y_true, y_pred, weights + x, 0)[0] for x in np.eye(400) * 1e-8
    ]
    np.testing.assert_allclose((np.array(perturbed) - value) / 1e-8, influences, atol=1e-3)


def test_rarely_predicted_class_among_several_gets_class_weight_advice():
    y_true = np.repeat([0, 1, 2], [50, 50, 12])
    y_pred = {"network": np.eye(3)[y_true % 2]}
    result = evaluate_predictions(y_true, y_pred, rule=DecisionRule(["a", "b", "c"]))
    (warning,) = result.decisions.warnings
    assert "'c' is almost never predicted: the model finds 0 of its 12 rows" in warning
    assert "class_weight='balanced'" in result.decisions.advice
