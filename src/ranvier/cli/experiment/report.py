"""Build the report of an experiment from the scores that it already has."""

from typing import Any

import numpy as np

from ranvier.adapters import get_adapter
from ranvier.cli.experiment.runner import ExperimentResult
from ranvier.diagnosis import diagnose
from ranvier.diagnosis.api import DEFAULT_BUDGET
from ranvier.evaluation.labeled_data import LabeledData
from ranvier.evaluation.metrics import NETWORK
from ranvier.reporting.curves import get_learning_curves
from ranvier.reporting.effects import compute_effects
from ranvier.reporting.formatting import format_count, format_estimate
from ranvier.reporting.html_report import Report
from ranvier.reporting.model_summary import (
    describe_model,
    summarize_schema,
)
from ranvier.reporting.models import Target
from ranvier.reporting.target_results import EvaluationSet, TargetPredictions, build_target_results

_MIN_STATISTICS_ROWS, _MAX_STATISTICS_ROWS, _MAX_STATISTICS_CELLS = 200, 1000, 200_000
_MAX_TRIAL_ROWS = 20_000
_SPLIT_DESCRIPTIONS = {
    "random": "held out at random",
    "group": "held out by group",
    "time": "held out by time",
    "group and time": "held out by group and time",
    "file": "from the test file",
}


def build_experiment_report(result: ExperimentResult, show_rows: bool = False) -> Report:
    """Reuse the scores of ``result``. Fixes are tried only if the baselines indicate a fault."""
    plan, model, held_out = result.plan, result.model, result.plan.held_out
    seed, classes = model.get_params()["random_state"], get_adapter(model).classes
    outcomes = {comparison.baseline: comparison.outcome for comparison in result.scores.comparisons}
    skip_reason = ""
    if outcomes["constant"] == "better" and outcomes["linear"] != "worse":
        skip_reason = "The scores indicate no fault, so no fix was tried."
    elif model.time_limit is not None:
        skip_reason = "No fix was tried, because of the time limit."

    rng, max_rows = np.random.default_rng(seed), _MAX_TRIAL_ROWS
    if skip_reason:
        max_rows = _MAX_STATISTICS_CELLS // len(model.encoder_.categories)
        max_rows = min(max(max_rows, _MIN_STATISTICS_ROWS), _MAX_STATISTICS_ROWS)

    def sample_rows(data: LabeledData, indices: Any, count: int) -> tuple[Any, Any, Any]:
        sample = data.take(np.sort(rng.choice(indices, min(len(indices), count), replace=False)))
        y_true = sample.encode_targets(classes)
        return sample.features, model.classes_[y_true] if classes else y_true, sample.weights

    X, y, weights = sample_rows(plan.training, np.arange(len(plan.training)), max_rows)
    known_label_rows = np.flatnonzero(result.y_true >= 0) if classes else np.arange(len(held_out))
    X_val, y_val, _ = sample_rows(held_out, known_label_rows, max_rows // 4)
    budget = 0 if skip_reason else DEFAULT_BUDGET
    with np.errstate(all="ignore"):  # The squares of very large targets overflow.
        diagnosis = diagnose(
            model, X, y, X_val, y_val, sample_weight=weights, budget=budget, seed=seed
        )

    target = Target(plan.data.target.name, classes, None if classes else 0)
    y_pred = result.y_pred[NETWORK]
    if not np.isfinite(y_pred).all():
        y_pred = target.select_predictions(y_pred.reshape(len(held_out), -1))
    predictions = [TargetPredictions(target, result.y_true, y_pred, result.scores)]
    evaluation_set = EvaluationSet(
        model, held_out.features, held_out.row_indices + 1, held_out.weights
    )
    method = (
        f"Trained on {format_count(plan.count_rows(plan.training), 'row')}, and scored on"
        f" {len(held_out):,} {_SPLIT_DESCRIPTIONS[plan.split]}."
    )
    if plan.needs_refit:
        method += f" The saved model was refitted on all {plan.count_rows(plan.data):,} rows."
    if latest := result.latest_rows:
        metric = latest.scores.metrics[0]
        estimate = format_estimate(metric.estimates[NETWORK], metric.higher_is_better)
        method += (
            f" {metric.name} of a second model on later dates: {estimate}. {latest.describe()}"
        )
    return Report(
        describe_model(model),
        len(get_adapter(model).layer_sizes),
        method,
        build_target_results(evaluation_set, predictions, seed, show_rows),
        diagnosis,
        skip_reason and f"{skip_reason} For a full diagnosis, run ranvier diagnose.",
        summarize_schema(model, X, show_rows),
        get_learning_curves(model),
        result.command,
        show_rows,
        compute_effects(evaluation_set, [target], seed, show_rows),
    )
