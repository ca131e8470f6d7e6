"""Score any model and the baselines on held-out rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import sklearn
from sklearn.pipeline import Pipeline

from ranvier.adapters import get_adapter
from ranvier.data.baselines import predict_constant
from ranvier.data.dataset import Dataset
from ranvier.data.decisions import DecisionRule
from ranvier.data.duplicates import find_duplicates
from ranvier.data.metrics import compute_mean_loss
from ranvier.data.splits import MIN_ROWS
from ranvier.data.targets import TaskType
from ranvier.diagnosis.retrainers import FitArguments, Retrainer, create_retrainer
from ranvier.diagnosis.retrainers.base import fit_without_warnings
from ranvier.diagnosis.scoring import Scorer
from ranvier.estimators.tabular.targets import (
    get_target_columns,
    get_target_name,
    read_continuous_targets,
)
from ranvier.evaluation.baselines import IdentityEncoder, predict_linear
from ranvier.evaluation.labeled_data import LabeledData
from ranvier.evaluation.metrics import NETWORK, evaluate_predictions
from ranvier.network import Network
from ranvier.reporting.formatting import format_count
from ranvier.reporting.models import Target, predict_outputs, take_rows
from ranvier.reporting.target_results import EvaluationSet, TargetPredictions
from ranvier.typing import Array

MAX_TARGETS = 4


class RowMetadata(NamedTuple):
    """The number, group and timestamp of each row of a data file."""

    row_numbers: Array
    groups: Array | None = None
    times: Array | None = None


def evaluate_model(
    model: Any,
    data: FitArguments,
    training: Mapping[str, Any] | None,
    seed: int,
    row_metadata: RowMetadata | None = None,
) -> tuple[EvaluationSet, list[TargetPredictions], str]:
    """Return the scored model and rows, each target's scores, and a description of the method.

    ``row_metadata`` describes the validation rows, or the training rows if there are none.
    """
    retrainer, _ = create_retrainer(model, data, training)
    all_targets = _list_targets(model, retrainer, data.y)
    targets = all_targets[:MAX_TARGETS]
    train_sets = _build_datasets(model, targets, retrainer.rows, data.y)
    test_sets, X, scored_model = train_sets, data.X, model
    if retrainer.validation is not None:
        test_sets, X = _build_datasets(model, targets, retrainer.validation, data.y_val), data.X_val

    def annotate_rows(rows: LabeledData) -> LabeledData:
        if row_metadata:
            dataset = rows.dataset._replace(groups=row_metadata.groups)
            rows = replace(rows, dataset=dataset, times=row_metadata.times)
        duplicates = find_duplicates(rows.features, rows.target.to_numpy(), retrainer.categories)
        return replace(rows, duplicates=duplicates)

    test_sets = [annotate_rows(rows) for rows in test_sets]
    if retrainer.validation is not None:
        method = f"Scored on {format_count(len(test_sets[0]), 'held-out row')}."
    elif len(train_sets[0]) < MIN_ROWS:
        method = "Scored on the training rows: there are too few rows to hold any out."
    else:
        split = test_sets[0].split(seed)
        train_sets, test_sets = ([rows.take(indices) for rows in test_sets] for indices in split)
        X = take_rows(X, test_sets[0].row_indices)
        scored_model, method = _select_scored_model(
            model, data, training, targets[0], train_sets[0], test_sets[0]
        )
    if len(all_targets) > MAX_TARGETS:
        method += f" The page shows the first {MAX_TARGETS} of {len(all_targets):,} targets."

    outputs, predictions = predict_outputs(scored_model, X), []
    encoder = IdentityEncoder(retrainer.categories or (0,) * retrainer.rows.inputs.shape[1])
    for target, train, test in zip(targets, train_sets, test_sets, strict=True):
        y_true, y_pred = test.target.to_numpy(), target.select_predictions(outputs)
        by_model = {NETWORK: y_pred} | _predict_baselines(target, encoder, train, test, seed)
        rule = _get_decision_rule(scored_model, target)
        scores = evaluate_predictions(y_true, by_model, test.weights, test.get_group_ids(), rule)
        predictions.append(TargetPredictions(target, y_true, y_pred, scores))
    test = test_sets[0]
    row_numbers = row_metadata.row_numbers[test.row_indices] if row_metadata else test.row_indices
    return EvaluationSet(scored_model, X, row_numbers, test.weights), predictions, method


def _get_decision_rule(model: Any, target: Target) -> DecisionRule:
    return get_adapter(model).decision_rule._replace(classes=target.classes)


def _list_targets(model: Any, retrainer: Retrainer, y: Any) -> list[Target]:
    inner, output_count = get_adapter(model).inner, retrainer.net.sizes[-1]
    classes, is_multilabel, names = inner.classes, inner.is_multilabel, inner.target_names
    scorer = isinstance(model, Network) and Scorer(retrainer.rows, retrainer.loss, output_count)
    if scorer and scorer.is_classification:
        classes, is_multilabel = list(range(output_count)), not retrainer.loss.is_multiclass
    if classes and not is_multilabel:
        return [Target(names[0] if names else get_target_name(y, "y"), classes, None)]
    names = names or [column.name for column in get_target_columns(y, "y")]
    return [Target(name, [0, 1] if is_multilabel else [], i) for i, name in enumerate(names)]


def _build_datasets(model: Any, targets: list[Target], rows: Dataset, y: Any) -> list[LabeledData]:
    """Pair the network's inputs with each target's values or class indices."""
    y_true = rows.targets
    if not targets[0].classes and get_adapter(model).encoder is None:
        # The network's targets may be transformed, so read the original ones.
        y_true = read_continuous_targets(get_target_columns(y, "y"))
    elif targets[0].output_index is None and y_true.shape[1] > 1:
        y_true = y_true.argmax(axis=1, keepdims=True)
    datasets = []
    for target in targets:
        column = pl.Series(target.name, y_true[:, target.output_index or 0])
        task: TaskType = "classification" if target.classes else "regression"
        column = column.cast(pl.Int64) if target.classes else column
        data = LabeledData(task, Dataset(rows.inputs, column, rows.weights), np.arange(len(y_true)))
        if rows.weights is not None and not rows.weights.all():
            data = data.take(np.flatnonzero(rows.weights))
        datasets.append(data)
    return datasets


def _select_scored_model(
    model: Any,
    data: FitArguments,
    training: Mapping[str, Any] | None,
    target: Target,
    train: LabeledData,
    test: LabeledData,
) -> tuple[Any, str]:
    """Return the model to score on ``test``, and a description of the method.

    ``model`` was fitted on those rows. If that lowers its loss, use a clone fitted on ``train``.
    """
    X, y_true = take_rows(data.X, test.row_indices), test.target.to_numpy()
    weights = np.ones(len(test)) if test.weights is None else test.weights
    y_pred = target.select_predictions(predict_outputs(model, X))
    method = f"Scored on {len(test):,} of the training rows"
    by_model = {NETWORK: y_pred, "constant": _predict_constant(target, train, test)}
    scores = evaluate_predictions(y_true, by_model, weights, rule=_get_decision_rule(model, target))
    if scores.comparisons[0].outcome != "better":
        return model, f"{method}. Even on those, the model does not beat the constant baseline."
    subset = FitArguments(
        take_rows(data.X, train.row_indices), take_rows(data.y, train.row_indices)
    )
    # A model with a time column divides it into blocks itself.
    uses_time = getattr(model, "time_column_", None) and train.dataset.groups is None
    groups = None if uses_time else train.get_group_ids()
    subset = subset._replace(sample_weight=train.weights, groups=groups)
    # Some models cannot be refitted, such as those with a step activation.
    with suppress(ValueError):
        clone = _fit_clone(model, subset, training)
        if clone is not None and get_adapter(clone).classes == get_adapter(model).classes:
            clone_y_pred = target.select_predictions(predict_outputs(clone, X))
            clone_loss = compute_mean_loss(y_true, clone_y_pred, weights)
            if clone_loss <= compute_mean_loss(y_true, y_pred, weights):
                return model, f"{method}. A clone fitted without them scored no worse."
            return clone, (
                "The model was trained on all rows, so the scores, errors and importances are"
                f" those of a clone, fitted on {len(train):,} rows and scored on the other"
                f" {len(test):,}."
            )
    return model, f"{method}, so the scores are optimistic. No clone could be fitted without them."


def _fit_clone(model: Any, data: FitArguments, training: Mapping[str, Any] | None) -> Any:
    """Return a model like ``model`` that has seen only ``data``, or None if it diverges."""
    if not get_adapter(model).preprocessors:
        retrainer, wrap = create_retrainer(model, data, training)
        refitted, predict = retrainer.refit(retrainer.config, None)
        return wrap(refitted) if predict else None
    # A fitted step, such as a feature selector, has seen the held-out targets.
    clone = sklearn.clone(model)
    prefix, step = "", getattr(clone, "regressor", clone)
    while isinstance(step, Pipeline):
        prefix, step = f"{prefix}{step.steps[-1][0]}__", step[-1]
    return (
        clone if fit_without_warnings(clone, data.X, data.y, data.sample_weight, prefix) else None
    )


def _predict_constant(target: Target, train: LabeledData, test: LabeledData) -> Array:
    return predict_constant(train.target.to_numpy(), train.weights, len(target.classes), len(test))


def _predict_baselines(
    target: Target, encoder: IdentityEncoder, train: LabeledData, test: LabeledData, seed: int
) -> dict[str, Array]:
    linear = constant = _predict_constant(target, train, test)
    if not target.classes:
        linear = predict_linear(encoder, train, test, seed)
    elif len(train_classes := train.get_classes()) > 1:
        linear = np.zeros(constant.shape)
        linear[:, train_classes] = predict_linear(encoder, train, test, seed)
    return {"linear": linear, "constant": constant}
