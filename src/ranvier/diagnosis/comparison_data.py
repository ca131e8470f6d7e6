"""Encode a table for `compare`, and split it into training, validation and test sets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

from ranvier import losses
from ranvier.data.dataset import Dataset
from ranvier.data.splits import MIN_ROWS, iterate_folds
from ranvier.data.targets import infer_task
from ranvier.estimators.tabular.targets import ClassEncoder, ContinuousEncoder, factorize_labels
from ranvier.estimators.tabular.text.cross_fitting import add_text_models
from ranvier.estimators.tabular.text.selection import encode_with_text_roles
from ranvier.recipe import EnsembleConfig
from ranvier.tables import as_table
from ranvier.tables.frames import as_array
from ranvier.typing import Array
from ranvier.validation import resolve_name

_MAX_CATEGORIES = 32
"""Only the most frequent categories are one-hot encoded."""
_FOLD_COUNT = 5
_TASKS = {"classification": True, "regression": False}


class DataSplits(NamedTuple):
    training: Dataset
    validation: Dataset
    test: Dataset
    loss: losses.Loss
    output_count: int


def prepare_splits(
    X: Any, y: Any, task: str | None, columns: Mapping[Any, str] | None, seed: int
) -> DataSplits:
    """Scalers and categories are fitted on the training rows only."""
    table = as_table(X)
    if table.height < MIN_ROWS:
        raise ValueError(f"X has {table.height} rows; a comparison needs at least {MIN_ROWS}")
    if task is None and (task := infer_task(array := as_array(y, "y"))) == "classification":
        # Two distinct non-integers are classes, but `TabularClassifier` rejects them as labels.
        y = factorize_labels(y, "y")[1] if array.dtype.kind == "f" else y
    is_classification = resolve_name(task, _TASKS, "task")
    target_encoder: Any = (ClassEncoder() if is_classification else ContinuousEncoder()).fit(y)
    targets = np.reshape(target_encoder.encode(y, table.height), (table.height, -1))
    duplicates = encode_with_text_roles(table, columns, Dataset(None, targets)).duplicates
    dataset, rng = Dataset(None, targets, groups=duplicates), np.random.default_rng(seed)
    *training_folds, validation_rows, test_rows = (
        fold.held_out for fold in iterate_folds(dataset, _FOLD_COUNT, rng)
    )
    parts = [np.concatenate(training_folds), validation_rows, test_rows]
    training_table, rows = table.take(parts[0]), Dataset(None, targets[parts[0]])
    class_count = len(target_encoder.classes) if is_classification else 0
    encoded = encode_with_text_roles(training_table, columns, rows)
    encoded = add_text_models(training_table, encoded, rows, class_count, EnsembleConfig(seed=seed))
    values = encoded.encoder.encode(table)
    values[parts[0]] = encoded.values
    inputs = _encode_features(values, encoded.encoder.categories, parts[0])
    if not is_classification:
        targets = StandardScaler().fit(targets[parts[0]]).transform(targets)
    rows = Dataset(inputs, targets.astype(np.float32))
    training, validation, test = map(rows.take, parts)
    if is_classification:
        return DataSplits(training, validation, test, losses.cross_entropy, class_count)
    return DataSplits(training, validation, test, losses.squared_error, targets.shape[1])


def _encode_features(values: Array, categories: tuple[int, ...], training: Array) -> Array:
    """One-hot encode categories, and standardise numbers with mean imputation."""
    parts = [
        values[:, [index]] == np.arange(min(count, _MAX_CATEGORIES))
        for index, count in enumerate(categories)
    ]
    numbers = values[:, np.equal(categories, 0)]
    if numbers.size:
        parts.append(np.nan_to_num(StandardScaler().fit(numbers[training]).transform(numbers)))
    return np.concatenate(parts, axis=1, dtype=np.float32)
