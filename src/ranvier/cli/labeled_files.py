"""Read a labelled file with the column types of a model, and score the model on it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from ranvier.adapters import NetworkAdapter, get_adapter
from ranvier.cli.batch_prediction import BatchReader, InputSchema, predict_batches
from ranvier.cli.labeled_frames import (
    MessageCallback,
    NonFeatureColumns,
    encode_known_targets,
    select_labeled_rows,
)
from ranvier.data.baselines import predict_constant
from ranvier.data.targets import TaskType
from ranvier.evaluation.labeled_data import LabeledData
from ranvier.evaluation.metrics import NETWORK, EvaluationResult, evaluate_predictions
from ranvier.tables import Encoder
from ranvier.tables.column_names import find_column, normalize_name, quote
from ranvier.tables.reading import ColumnType
from ranvier.tables.scalars import to_category_text


def read_test_data(
    reader: BatchReader,
    encoder: Encoder,
    training: LabeledData,
    columns: NonFeatureColumns,
    on_message: MessageCallback,
) -> LabeledData:
    """Read a test file, which may lack the training file's weight, group and time columns."""
    schema = InputSchema.from_encoder(encoder, [columns.target])
    classes = training.get_classes()
    frame = pl.concat(_read_batches(reader, schema, classes, columns.weight, optional_weight=True))
    present = set(map(normalize_name, frame.columns))
    weight, group, time = (
        name if name and normalize_name(name) in present else None for name in columns[1:]
    )
    if columns.weight and not weight:
        on_message(f"There is no column {quote(columns.weight)}, so rows are weighted equally.")
    time = time if time in (schema.column_types or ()) else None
    return select_labeled_rows(
        frame, NonFeatureColumns(columns.target, weight, group, time), training.task, on_message
    )


def read_labeled_data(
    model: Any,
    reader: BatchReader,
    targets: Sequence[str],
    columns: NonFeatureColumns,
    on_message: MessageCallback,
) -> tuple[LabeledData, Any, Any]:
    """Return the rows that have all ``targets``, and their ``X`` and ``y`` for ``model``."""
    adapter = get_adapter(model)
    schema, classes = InputSchema.from_adapter(adapter, targets), adapter.classes
    frame = pl.concat(_read_batches(reader, schema, classes, columns.weight))
    has_labels = bool(classes) and not adapter.is_multilabel
    task: TaskType = "classification" if has_labels else "regression"
    data = select_labeled_rows(frame, columns, task, on_message)
    for name in targets[1:]:
        rows = select_labeled_rows(frame, NonFeatureColumns(name), task, on_message).row_indices
        data = data.take(np.flatnonzero(np.isin(data.row_indices, rows)))
    names = [find_column(frame.columns, name) for name in targets]
    y: Any = frame[data.row_indices, names].cast(pl.Float64) if len(names) > 1 else data.target
    if has_labels:
        y_true = encode_known_targets(data, classes, lambda _: None)
        if unseen_count := np.count_nonzero(y_true < 0):
            on_message(f"Excluded rows with a label unseen in training: {unseen_count:,}.")
        data = data.take(np.flatnonzero(y_true >= 0))
        y = pl.Series(names[0], classes, strict=False)[y_true[y_true >= 0]]
    if schema.column_types is not None:
        is_tabular = adapter.encoder is not None
        return data, data.features if is_tabular else schema.select_features(data.features), y
    non_features = [*names[1:], *filter(None, columns.resolve_names(frame.columns)[1:3])]
    return data, data.features.drop(set(non_features)).to_numpy(), y


def score_file(
    model: Any,
    reader: BatchReader,
    targets: Sequence[str],
    weight: str | None,
    group: str | None,
    on_message: MessageCallback,
) -> dict[str, EvaluationResult]:
    """Score each target against the file's constant baseline, without keeping the features."""
    adapter = get_adapter(model)
    if isinstance(adapter, NetworkAdapter) or adapter.is_multilabel:
        raise ValueError("Only a regressor, or a classifier with one label per row, can be scored.")
    if not (targets := targets or adapter.target_names):
        raise ValueError("The model stores no target name. Pass it with --target.")
    schema, classes = InputSchema.from_adapter(adapter, targets), adapter.classes
    non_features = [*targets, *filter(None, [weight, group])]

    frames, y_pred = [], []
    batches = _read_batches(reader, schema, classes, weight)
    for batch, predictions in predict_batches(adapter, batches, on_message, non_features):
        frames.append(batch[sorted({find_column(batch.columns, name) for name in non_features})])
        y_pred.append(predictions.reshape(len(predictions), -1))
        if len(targets) != (expected := 1 if classes else y_pred[0].shape[1]):
            raise ValueError(
                f"Pass --target once for each model output: {expected}, not {len(targets)}."
            )
    frame, outputs = pl.concat(frames), np.concatenate(y_pred)

    scores = {}
    task: TaskType = "classification" if classes else "regression"
    for index, target in enumerate(targets):
        columns = NonFeatureColumns(target, weight, group)
        data = select_labeled_rows(frame, columns, task, on_message)
        y_true = encode_known_targets(data, classes, on_message)
        models = {
            NETWORK: outputs[data.row_indices] if classes else outputs[data.row_indices, index],
            "constant": predict_constant(y_true, data.weights, len(classes), len(y_true)),
        }
        scores[data.target.name] = evaluate_predictions(
            y_true, models, data.weights, data.dataset.groups, adapter.decision_rule
        )
    return scores


def _read_batches(
    reader: BatchReader,
    schema: InputSchema,
    classes: Sequence[Any],
    weight: str | None,
    optional_weight: bool = False,
) -> Iterator[pl.DataFrame]:
    if schema.column_types is None:
        return reader()
    target_type: ColumnType = [to_category_text(label) or "" for label in classes] or "number"
    column_types = dict(schema.column_types)
    features = set(map(normalize_name, column_types))
    for target in schema.targets:
        if target in column_types:
            raise ValueError(f"{quote(target)} is a feature, so it cannot be the --target.")
        column_types[target] = target_type
    if weight and normalize_name(weight) not in features:
        column_types.setdefault(weight, "number")
    # The first optional column is assumed absent from a headerless file that lacks one.
    return reader(column_types, optional=[weight] if weight and optional_weight else [])
