"""Metrics with confidence intervals, and paired comparisons of the network with baselines."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ranvier.data.decisions import DecisionRule
from ranvier.data.metrics import (
    MetricFunction,
    estimate_average_precision,
    estimate_log_loss,
    estimate_mae,
    estimate_r2,
    estimate_ratio,
    estimate_rmse,
    estimate_roc_auc,
)
from ranvier.evaluation.decisions import DecisionSummary, summarize_decisions
from ranvier.evaluation.student_t import compute_critical_value
from ranvier.typing import Array

CONFIDENCE = 0.95
NETWORK = "network"


class _LabelRatio(NamedTuple):
    """A metric of the predicted labels, which is a ratio of two sums over the rows."""

    get_terms: Callable[[Array, Array], tuple[Array, Array]]
    """Maps the actual and predicted class indices to each row's numerator and denominator."""


_Metrics = dict[str, tuple[MetricFunction | _LabelRatio, bool]]


class Estimate(NamedTuple):
    """A value and the half-width of its 95% confidence interval. Either is NaN if undefined."""

    value: float
    margin: float


@dataclass(frozen=True)
class MetricResult:
    """One metric's estimate for the network and for each baseline."""

    name: str
    higher_is_better: bool
    estimates: Mapping[str, Estimate]


@dataclass(frozen=True)
class BaselineComparison:
    """A paired comparison of the network with one baseline on the same rows."""

    baseline: str
    gains: Mapping[str, Estimate]
    """The network's improvement in each metric; positive is better."""
    loss: str
    """The metric that determines `outcome`: RMSE or log loss."""

    @property
    def outcome(self) -> Literal["better", "unclear", "worse"]:
        improvement = self.gains[self.loss]
        if abs(improvement.value) > improvement.margin:
            return "better" if improvement.value > 0 else "worse"
        return "unclear"

    @property
    def message(self) -> str:
        baseline = f"the {self.baseline} baseline"
        if self.outcome == "better":
            return f"The network is better than {baseline}."
        relation = "worse" if self.outcome == "worse" else "not significantly better"
        better = [name for name, (value, margin) in self.gains.items() if value > margin]
        names = " and ".join(filter(None, [", ".join(better[:-1]), *better[-1:]]))
        detail = f" in {self.loss}, but better in {names}" if better else ""
        return f"The network is {relation} than {baseline}{detail}."


@dataclass(frozen=True)
class EvaluationResult:
    """Every metric, and a comparison with each baseline."""

    row_count: int
    metrics: tuple[MetricResult, ...]
    comparisons: tuple[BaselineComparison, ...]
    decisions: DecisionSummary | None = None
    """None for regression."""

    @property
    def summary(self) -> list[str]:
        """Any rarely predicted classes with advice, and then each comparison's message."""
        messages = [comparison.message for comparison in self.comparisons]
        if self.decisions and self.decisions.rarely_predicted:
            return [*self.decisions.warnings, self.decisions.advice, *messages]
        return messages


def evaluate_predictions(
    y_true: Array,
    y_pred: Mapping[str, Array],
    weights: Array | None = None,
    groups: Array | None = None,
    rule: DecisionRule | None = None,
) -> EvaluationResult:
    """Score the predictions of the "network" and of any baselines.

    Args:
        y_true: Regression targets, or class indices with -1 for an unseen class.
        y_pred: By model name, values of shape (rows,) or probabilities of shape (rows, classes).
        weights: Sample weights.
        groups: Group IDs. The rows of a group count as one observation.
        rule: The network's decision rule, which the baselines also follow.

    >>> y = np.arange(10.0)
    >>> evaluate_predictions(y, {"network": y + 1, "constant": np.full(10, 4.5)}).summary
    ['The network is better than the constant baseline.']
    """
    weights = np.ones(len(y_true)) if weights is None else weights / weights.max()
    weights = weights / weights.sum()
    groups = np.arange(len(y_true)) if groups is None else np.unique_inverse(groups).inverse_indices
    rule, decisions, labels = rule or DecisionRule(), None, dict[str, Array]()
    if y_pred[NETWORK].ndim == 2:
        # The baselines have no class weights, so every model is converted to one common basis.
        labels = {
            model: rule.predict_indices(
                values if model == NETWORK else rule.apply_class_weights(values)
            )
            for model, values in y_pred.items()
        }
        y_pred = {**y_pred, NETWORK: rule.apply_class_weights(y_pred[NETWORK], -1)}
        class_count = y_pred[NETWORK].shape[1]
        decisions = summarize_decisions(y_true, labels[NETWORK], weights, class_count, rule)
    metrics = []
    gains: dict[str, dict[str, Estimate]] = {model: {} for model in y_pred if model != NETWORK}
    for name, (metric, higher_is_better) in _select_metrics(
        y_true, y_pred[NETWORK], decisions
    ).items():
        results, estimates = {}, {}
        for model, values in y_pred.items():
            if isinstance(metric, _LabelRatio):
                numerators, denominators = metric.get_terms(y_true, labels[model])
                results[model] = estimate_ratio(numerators, denominators, weights)
                # A ratio of 0 or 1 has zero sample variance, so Wilson's margin is a lower bound.
                minimum = _compute_wilson_margin(weights * denominators, groups)
            else:
                results[model], minimum = metric(y_true, values, weights), 0.0
            value, influences = results[model]
            estimates[model] = Estimate(
                value, max(_compute_margin(influences, weights, groups), minimum)
            )
        metrics.append(MetricResult(name, higher_is_better, estimates))
        for model in gains:
            delta, influences = map(operator.sub, results[NETWORK], results[model], strict=True)
            margin = _compute_margin(influences, weights, groups)
            gains[model][name] = Estimate(delta if higher_is_better else -delta, margin)
    loss = "RMSE" if y_pred[NETWORK].ndim == 1 else "log loss"
    comparisons = (BaselineComparison(model, gains[model], loss) for model in gains)
    return EvaluationResult(len(y_true), tuple(metrics), tuple(comparisons), decisions)


def _compute_margin(influences: Array, weights: Array, groups: Array) -> float:
    """Return the half-width of Student's t interval, with a cluster-robust variance."""
    totals = np.bincount(groups, influences * weights)
    if len(totals) < 2:
        return math.nan
    scale = abs(totals).max() or 1.0
    variance = np.square(totals / scale).sum() * len(totals) / (len(totals) - 1)
    return float(compute_critical_value(CONFIDENCE, len(totals) - 1) * scale * np.sqrt(variance))


def _compute_wilson_margin(weights: Array, groups: Array) -> float:
    """Return the distance from a proportion of 1 to the lower end of Wilson's interval."""
    if not weights.any():
        return math.nan
    weights = np.bincount(groups, weights / weights.sum())
    z_squared = compute_critical_value(CONFIDENCE, math.inf) ** 2
    return z_squared / (1 / float(weights @ weights) + z_squared)


def _select_metrics(y_true: Array, y_pred: Array, decisions: DecisionSummary | None) -> _Metrics:
    """Return each metric's function, and whether a higher value is better."""
    if y_pred.ndim == 1:
        return {
            "RMSE": (estimate_rmse, False),
            "mean absolute error": (estimate_mae, False),
            "R²": (estimate_r2, True),
        }
    metrics: _Metrics = {
        "accuracy": (
            _LabelRatio(lambda actual, predicted: (actual == predicted, np.ones(len(actual)))),
            True,
        ),
        "log loss": (estimate_log_loss, False),
    }
    if y_pred.shape[1] != 2 or not 0 < np.count_nonzero(y_true == 1) < len(y_true):
        return metrics
    leading: _Metrics = {"ROC AUC": (estimate_roc_auc, True)}
    if not decisions or (index := decisions.positive_index) is None:
        return metrics | leading

    def create_f_score(precision_weight: float) -> _LabelRatio:
        """The weighted harmonic mean of precision and recall."""

        def get_terms(actual: Array, predicted: Array) -> tuple[Array, Array]:
            is_actual, is_predicted = actual == index, predicted == index
            denominators = precision_weight * is_predicted + (1 - precision_weight) * is_actual
            return is_actual & is_predicted, denominators

        return _LabelRatio(get_terms)

    leading["average precision"] = partial(estimate_average_precision, positive_index=index), True
    for name, precision_weight in ("precision", 1.0), ("recall", 0.0), ("F1", 0.5):
        leading[name] = create_f_score(precision_weight), True
    return leading | metrics
