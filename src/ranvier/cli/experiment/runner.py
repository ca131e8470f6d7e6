"""Split a table, train and score a model against baselines, and refit it on all rows."""

import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl
from sklearn.base import clone

from ranvier.adapters import get_adapter
from ranvier.cli.experiment.latest_rows import LatestRowsResult, score_latest_rows
from ranvier.cli.labeled_frames import MessageCallback, encode_known_targets
from ranvier.data.baselines import predict_constant
from ranvier.data.dataset import Dataset
from ranvier.estimators import TabularClassifier, TabularRegressor
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.estimators.tabular.deduplication import EncodedTable
from ranvier.estimators.tabular.text.cross_fitting import add_text_models
from ranvier.estimators.tabular.text.selection import encode_with_text_roles
from ranvier.evaluation.baselines import IdentityEncoder, predict_linear
from ranvier.evaluation.labeled_data import LabeledData, encode_classes, remap_error_rows
from ranvier.evaluation.metrics import NETWORK, EvaluationResult, evaluate_predictions
from ranvier.exceptions import DivergedError
from ranvier.option_names import format_option
from ranvier.recipe.config import MIN_TIME_LIMIT_SECONDS
from ranvier.recipe.executor import Executor, LocalExecutor
from ranvier.tables import Encoder, as_table
from ranvier.tables.column_names import format_names, quote
from ranvier.training import NoLearningWarning
from ranvier.typing import Array

ProgressCallback = Callable[[float], None]
SplitKind = Literal["random", "group", "time", "group and time", "file"]

FIT_TIME_FRACTION = 0.95
"""The fraction of the remaining time for fitting. The rest is for scoring and saving."""


@dataclass(frozen=True, eq=False)
class ExperimentPlan:
    """The estimator and the split, which are fixed before training starts."""

    estimator: BaseTabular
    """Not fitted. Its `time_limit` covers the entire experiment."""
    data: LabeledData
    training: LabeledData
    held_out: LabeledData
    split: SplitKind
    encoder: Encoder
    """Fitted on `training`, without text models."""
    start_time: float = field(default_factory=time.monotonic)
    executor: Executor = field(default_factory=LocalExecutor)
    time_column: str | None = None

    @property
    def needs_refit(self) -> bool:
        """Whether a model of all rows requires a second fit."""
        return len(self.training) < len(self.data)

    def count_rows(self, data: LabeledData) -> int:
        """Return the number of rows that `fit` trains on for ``data``, which may be a sample."""
        return len(data)

    def fit(self, model: BaseTabular, data: LabeledData, progress: ProgressCallback | None) -> None:
        # The estimator divides the time column into blocks itself.
        groups = None if self.time_column and data.dataset.groups is None else data.get_group_ids()
        arguments = data.features, data.target, data.weights, groups
        with remap_error_rows(data.row_indices):
            model._fit(
                arguments, (None, None, None), False, progress, self.executor, self.time_column
            )


@dataclass(frozen=True, eq=False)
class ExperimentResult:
    """The scored model, with its predictions and scores on the held-out rows."""

    plan: ExperimentPlan
    model: BaseTabular
    """Trained on `plan.training` only."""
    y_true: Array
    """Regression targets, or indices into the model's classes with -1 for an unseen label."""
    y_pred: Mapping[str, Array]
    """Predicted values or probabilities, under "network", "linear" and "constant"."""
    scores: EvaluationResult
    command: str = ""
    """The command line that reproduces the result."""
    latest_rows: LatestRowsResult | None = None
    """Only for a random split of a table with a date."""


def plan_experiment(
    data: LabeledData,
    parameters: Mapping[str, Any],
    test: Callable[[Encoder], LabeledData] | None = None,
    start_time: float | None = None,
) -> ExperimentPlan:
    """Split ``data``, and fit the encoder on the training rows.

    Args:
        parameters: The tabular estimator's parameters.
        test: Reads a separate test set, in which case all of ``data`` is trained on.
        start_time: The `time.monotonic` value at which the time limit starts.
    """
    start_time = time.monotonic() if start_time is None else start_time
    estimator = create_estimator(data, parameters)
    seed = parameters.get("random_state", 0)
    if not test:
        data.split(seed)  # Its errors are clearer than the encoder's, so they come first.
    encoder, _, duplicates = encode_labeled_data(data, estimator)
    data = replace(data, duplicates=duplicates)
    if test:
        return ExperimentPlan(estimator, data, data, test(encoder), "file", encoder, start_time)
    training, held_out, split = split_held_out(data, seed)
    encoder = encode_labeled_data(training, estimator).encoder
    return ExperimentPlan(estimator, data, training, held_out, split, encoder, start_time)


def create_estimator(data: LabeledData, parameters: Mapping[str, Any]) -> BaseTabular:
    estimator_type = TabularClassifier if data.task == "classification" else TabularRegressor
    if unsupported := sorted(parameters.keys() - estimator_type().get_params().keys()):
        task, kind = (
            ("regression", "numeric")
            if data.task == "classification"
            else ("classification", "categorical")
        )
        raise ValueError(
            f"{format_option(unsupported[0])} applies to {task}, but the task is"
            f" {data.task}. For a {kind} target, add {format_option('task', task)}."
        )
    estimator = estimator_type(**parameters)
    if "pos_label" in parameters:
        estimator.set_params(pos_label=_find_label(data, parameters["pos_label"], "pos_label"))
    if isinstance(weights := parameters.get("class_weight"), Mapping):
        by_label = {_find_label(data, text, "class_weight"): weights[text] for text in weights}
        estimator.set_params(class_weight=by_label)
    estimator._validate_params()
    if data.task == "regression":  # An invalid target fails before any training.
        with remap_error_rows(data.row_indices):
            estimator._get_target_encoder().fit(data.target).encode(data.target, len(data))
    return estimator


def _find_label(data: LabeledData, text: str, option: str) -> Any:
    """Return the class that ``text`` matches as a cell of the target would."""
    classes = data.get_classes()
    if (index := encode_classes(pl.Series([text]), classes)[0]) < 0:
        raise ValueError(
            f"{format_option(option)} names {quote(text)}, but the classes are"
            f" {format_names(list(map(str, classes)))}."
        )
    return classes[index]


def split_held_out(data: LabeledData, seed: int) -> tuple[LabeledData, LabeledData, SplitKind]:
    """Return the training rows, the held-out rows and the kind of split."""
    training, held_out = map(data.take, data.split(seed))
    if len(training) < 2 or len(training.get_classes()) == 1:
        raise ValueError(
            f"The rows before the held-out time all have the target {quote(training.target[0])}, "
            "but training needs two distinct values."
        )
    split: SplitKind = "random" if data.dataset.groups is None else "group"
    if data.times is not None:
        split = "time" if data.dataset.groups is None else "group and time"
    return training, held_out, split


def run_experiment(
    plan: ExperimentPlan,
    *,
    will_refit: bool = False,
    command: str = "",
    progress: ProgressCallback | None = None,
    on_message: MessageCallback = lambda _: None,
) -> ExperimentResult:
    """Train and score the model of ``plan`` and the baselines.

    With ``will_refit``, part of the time limit is reserved for `fit_final_model`.
    """
    training, held_out, classes = plan.training, plan.held_out, plan.training.get_classes()
    y_true = encode_known_targets(held_out, classes, on_message)
    # The baselines run first, so that invalid cells fail early and the remaining time is known.
    baselines = {
        "linear": _predict_linear(plan),
        "constant": predict_constant(
            training.encode_targets(classes), training.weights, len(classes), len(held_out)
        ),
    }
    latest_rows = None
    if plan.split == "random":
        latest_rows = score_latest_rows(plan.estimator, plan.encoder, plan.data)
    refit_row_count = plan.count_rows(plan.data) if will_refit and plan.needs_refit else 0
    time_fraction = 1 / (1 + refit_row_count / plan.count_rows(training))
    model = _fit_model(plan, training, time_fraction, progress)
    y_pred = {NETWORK: get_adapter(model).predict_outputs(held_out.features), **baselines}
    rule = get_adapter(model).decision_rule
    scores = evaluate_predictions(y_true, y_pred, held_out.weights, held_out.get_group_ids(), rule)
    return ExperimentResult(plan, model, y_true, y_pred, scores, command, latest_rows)


def fit_final_model(
    result: ExperimentResult, progress: ProgressCallback | None = None
) -> BaseTabular:
    """Return a model with the scored model's parameters that is trained on all rows."""
    plan = result.plan
    if (
        label := getattr(result.model, "pos_label_", None)
    ) is not None and plan.estimator.get_params()["threshold"] is not None:
        # The class frequencies of all rows could select the other class.
        plan = replace(plan, estimator=clone(plan.estimator).set_params(pos_label=label))
    return _fit_model(plan, plan.data, 1.0, progress) if plan.needs_refit else result.model


def encode_labeled_data(data: LabeledData, estimator: BaseTabular) -> EncodedTable:
    """Encode the feature frame as ``estimator`` would, but without text models."""
    with remap_error_rows(data.row_indices):
        return encode_with_text_roles(
            as_table(data.features),
            estimator.columns,
            _create_dataset(data),
            estimator._get_parse_options(),
            estimator._get_max_threads(),
        )


def _create_dataset(data: LabeledData) -> Dataset:
    targets = data.encode_targets(data.get_classes())
    return Dataset(None, targets, data.weights, data.get_group_ids())


def _predict_linear(plan: ExperimentPlan) -> Array:
    """The baseline gets the same text inputs as the network."""
    encoder, training, held_out = plan.encoder, plan.training, plan.held_out
    config = plan.estimator._create_config(None)
    if not encoder.text_encodings:
        return predict_linear(encoder, training, held_out, config.seed, config.time_limit)
    table, class_count = as_table(training.features), len(training.get_classes())
    encoded = EncodedTable(encoder, encoder.encode(table), training.duplicates)
    encoded = add_text_models(table, encoded, _create_dataset(training), class_count, config)
    with remap_error_rows(held_out.row_indices):
        held_out_values = encoded.encoder.encode(held_out.features)
    training, held_out = (
        replace(data, dataset=data.dataset._replace(inputs=values))
        for data, values in ((training, encoded.values), (held_out, held_out_values))
    )
    identity = IdentityEncoder(encoded.encoder.categories)
    return predict_linear(identity, training, held_out, config.seed, config.time_limit)


def _fit_model(
    plan: ExperimentPlan,
    data: LabeledData,
    time_fraction: float,
    progress: ProgressCallback | None,
) -> BaseTabular:
    model: BaseTabular = clone(plan.estimator)
    if model.time_limit is not None:
        remaining = model.time_limit - (time.monotonic() - plan.start_time)
        seconds = remaining * FIT_TIME_FRACTION * time_fraction
        model.time_limit = max(seconds, MIN_TIME_LIMIT_SECONDS)
    # The baseline comparison on held-out rows supersedes this warning.
    no_warning = warnings.catch_warnings(action="ignore", category=NoLearningWarning)
    with no_warning, suppress(DivergedError):
        plan.fit(model, data, progress)
        reasons = {member.history.stop_reason for member in model.ensemble_.members}
        if not model.plain or reasons != {"diverged"}:
            return model
    if model.plain:
        raise ValueError(f"Training diverged. Lower {format_option('learning_rate')}.")
    raise ValueError(f"Training diverged. Try another {format_option('seed')}.")
