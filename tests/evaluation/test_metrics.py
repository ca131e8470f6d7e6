"""Scores against scikit-learn's, and their margins against SciPy's and against simulation."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from ranvier.evaluation.metrics import evaluate_predictions


def compute_estimates(y_true, y_pred, weights=None, groups=None):
    scores = evaluate_predictions(y_true, {"network": y_pred}, weights, groups)
    return {metric.name: metric.estimates["network"] for metric in scores.metrics}


def make_regression(rng, row_count):
    signal = rng.normal(size=row_count)
    return signal + rng.normal(size=row_count) / 2, signal


def make_classification(rng, row_count):
    probabilities = special.expit(2 * rng.normal(size=row_count)).round(2).clip(0.01, 0.99)
    return (rng.random(row_count) < probabilities).astype(int), np.column_stack(
        [1 - probabilities, probabilities]
    )


def test_values_match_scikit_learn(rng):
    weights = rng.exponential(size=200)
    pair, (y_true, probabilities) = make_regression(rng, 200), make_classification(rng, 200)
    expected = {
        "RMSE": (metrics.root_mean_squared_error, *pair),
        "mean absolute error": (metrics.mean_absolute_error, *pair),
        "R²": (metrics.r2_score, *pair),
        "accuracy": (metrics.accuracy_score, y_true, probabilities.argmax(axis=1)),
        "log loss": (metrics.log_loss, y_true, probabilities),
        "ROC AUC": (metrics.roc_auc_score, y_true, probabilities[:, 1]),
    }
    actual = compute_estimates(*pair, weights) | compute_estimates(y_true, probabilities, weights)
    assert {name: estimate.value for name, estimate in actual.items()} == pytest.approx(
        {name: metric(*data, sample_weight=weights) for name, (metric, *data) in expected.items()}
    )


def test_margin_of_a_mean_matches_student_t(rng):
    y_true, y_pred = make_regression(rng, 12)
    low, high = stats.ttest_1samp(abs(y_true - y_pred), 0).confidence_interval()
    assert compute_estimates(y_true, y_pred)["mean absolute error"].margin == pytest.approx(
        (high - low) / 2
    )


@pytest.mark.parametrize("make_data", [make_regression, make_classification])
def test_intervals_cover_the_true_score_with_weights_and_groups(make_data, rng):
    expected, groups = compute_estimates(*make_data(rng, 200_000)), np.repeat(np.arange(300), 3)
    is_covered = []
    for _ in range(300):
        y_true, y_pred = make_data(rng, 300)
        actual = compute_estimates(
            y_true[groups], y_pred[groups], rng.uniform(1, 5, 300)[groups], groups
        )
        is_covered.append(
            [abs(value - expected[name].value) < margin for name, (value, margin) in actual.items()]
        )
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95] * 3, abs=0.04)


def test_perfect_accuracy_has_the_wilson_margin():
    y_true = np.arange(50) % 2
    lowest = stats.binomtest(50, 50).proportion_ci(method="wilson").low
    assert compute_estimates(y_true, np.eye(2)[y_true])["accuracy"] == pytest.approx(
        (1, 1 - lowest)
    )


def test_baseline_comparison_is_paired(rng):
    y_true, y_pred = make_regression(rng, 100)

    def get_outcome(baseline):
        return (
            evaluate_predictions(y_true, {"network": y_pred, "linear": baseline})
            .comparisons[0]
            .outcome
        )

    # These differences are far inside the margin of either score.
    assert get_outcome(y_pred + (y_pred - y_true) / 100) == "better"
    assert get_outcome(y_pred - (y_pred - y_true) / 100) == "worse"
    assert get_outcome(y_true + rng.permutation(y_pred - y_true)) == "unclear"


def test_extreme_targets_do_not_overflow(rng):
    y_true, y_pred = make_regression(rng, 20)
    unscaled, scaled = (
        compute_estimates(y_true, y_pred),
        compute_estimates(y_true * 1e200, y_pred * 1e200),
    )
    assert np.divide(scaled["RMSE"], 1e200) == pytest.approx(unscaled["RMSE"])
    assert scaled["R²"] == pytest.approx(unscaled["R²"])


def test_summary_names_the_metrics_that_disagree_with_the_loss(rng):
    y_true, probabilities = make_classification(rng, 2000)
    y_pred = {"network": probabilities.round(), "constant": np.full_like(probabilities, 0.5)}
    assert evaluate_predictions(y_true, y_pred).summary == [
        "The network is worse than the constant baseline in log loss, "
        "but better in accuracy and ROC AUC."
    ]
