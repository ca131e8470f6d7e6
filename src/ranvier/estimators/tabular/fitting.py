"""Fit the encoders and the ensemble to a table in memory. `streaming` shares these types."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ranvier import recipe
from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import group_duplicates
from ranvier.estimators.tabular.monotonic_constraints import (
    MonotonicConstraints,
    resolve_directions,
)
from ranvier.estimators.tabular.targets import TargetEncoder, encode_groups
from ranvier.estimators.tabular.text.cross_fitting import add_text_models
from ranvier.estimators.tabular.text.selection import encode_with_text_roles
from ranvier.estimators.tabular.time_columns import (
    assign_time_role,
    compute_validation_edges,
    find_time_inputs,
    resolve_time_column,
)
from ranvier.explanation import attach_reference
from ranvier.option_names import format_option
from ranvier.recipe.executor import Executor
from ranvier.tables import Encoder, Role, Table, as_table
from ranvier.tables.limits import MAX_ENCODED_NUMBERS
from ranvier.tables.roles import find_columns_with_role
from ranvier.tables.times import Times, read_times
from ranvier.tables.value_formats import ParseOptions
from ranvier.training.sample_weights import apply_class_weights, validate_weights
from ranvier.typing import Array

FitArguments = tuple[Any, Any, Any, Any]
"""``X``, ``y``, ``sample_weight`` and ``groups``."""
ValidationArguments = tuple[Any, Any, Any]
"""``X_val``, ``y_val`` and ``sample_weight_val``."""


class EncodingConfig(NamedTuple):
    """The estimator parameters that determine how rows are encoded."""

    columns: Mapping[Any, str] | None
    parse_options: ParseOptions
    target_encoder: TargetEncoder
    time_column: Any = None
    monotonic_cst: MonotonicConstraints | None = None

    def resolve_time(self, table: Table) -> tuple[EncodingConfig, Times | None]:
        """Return a copy with the name and the role of `time_column`, and the times in ``table``."""
        if self.time_column is None:
            return self, None
        name = resolve_time_column(table, self.time_column)
        resolved = self._replace(
            columns=assign_time_role(table, self.columns, name), time_column=name
        )
        return resolved, read_times(table, name, self.parse_options)


class RowEncoder(NamedTuple):
    """The fitted encoders of the features and the targets, and the weight of each class."""

    features: Encoder
    targets: TargetEncoder
    class_weights: Array | None

    def create_task_spec(
        self, time_column: str | None = None, monotonic_cst: MonotonicConstraints | None = None
    ) -> recipe.TaskSpec:
        task = self.targets.create_task_spec(self.features.categories)
        return task._replace(
            time_inputs=find_time_inputs(self.features, time_column),
            directions=resolve_directions(self.features, monotonic_cst),
        )

    def encode_validation(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        table = as_table(X)
        if not table.height:
            raise ValueError("X_val has no rows.")
        targets = self.targets.encode(y, table.height, "y_val")
        weights = validate_weights(sample_weight, table.height, "sample_weight_val")
        try:
            weights = apply_class_weights(weights, targets, self.class_weights)
            return Dataset(self.features.encode(table), targets, weights)
        except ValueError as error:
            raise ValueError(f"X_val: {error}") from None


class OutOfFoldPredictions(NamedTuple):
    """The predictions for the held-out rows of a training table."""

    row_count: int
    row_indices: Array
    predictions: Array

    @classmethod
    def from_ensemble(
        cls, ensemble: recipe.Ensemble, values: Array, trained_indices: Array
    ) -> OutOfFoldPredictions:
        """``ensemble`` was fitted on ``values[trained_indices]``."""
        assert ensemble.held_out is not None
        (indices, logits, _), transform = ensemble.held_out, ensemble.target_transform
        row_indices, outputs = trained_indices[indices[indices >= 0]], transform.decode(logits)
        trend = transform.compute_trend(values)
        trend = None if trend is None else trend[row_indices]
        return cls(len(values), row_indices, transform.restore(outputs[indices >= 0], trend))

    def to_array(self) -> Array:
        """Return a prediction for each row of the table, with NaN where it was not held out."""
        array = np.full((self.row_count, self.predictions.shape[1]), np.nan)
        array[self.row_indices] = self.predictions
        return array[:, 0] if array.shape[1] == 1 else array


class FitResult(NamedTuple):
    row_encoder: RowEncoder
    ensemble: recipe.Ensemble
    targets: Array
    """The encoded training targets, or a sample of them."""
    time_column: str | None
    has_string_labels: bool = True
    """Whether every column label of ``X`` is a string."""
    out_of_fold: OutOfFoldPredictions | None = None
    """None for a streamed table."""


def fit_in_memory(
    arguments: FitArguments,
    validation: ValidationArguments,
    encoding: EncodingConfig,
    config: recipe.EnsembleConfig,
    executor: Executor,
) -> FitResult:
    start_time, (X, y, _, _) = time.monotonic(), arguments
    table = validate_table(as_table(X), encoding.columns)
    target_encoder = encoding.target_encoder.fit(y)
    dataset, class_weights, encoding = encode_targets(table, arguments, target_encoder, encoding)
    targets = dataset.targets
    encoded = encode_with_text_roles(
        table, encoding.columns, dataset, encoding.parse_options, config.threads
    )
    class_count = target_encoder.create_task_spec(()).class_count
    encoder, values, duplicates = add_text_models(table, encoded, dataset, class_count, config)
    row_encoder = RowEncoder(encoder, target_encoder, class_weights)
    dataset, held_out = dataset._replace(inputs=values), None
    if validation[0] is not None:
        held_out, duplicates = row_encoder.encode_validation(*validation), None
    dataset, row_indices = group_duplicates(dataset, duplicates)
    config = config.subtract_elapsed(time.monotonic() - start_time)
    task = row_encoder.create_task_spec(encoding.time_column, encoding.monotonic_cst)
    ensemble = recipe.fit(task, dataset, config, held_out, executor)
    ensemble = attach_reference(ensemble, dataset, config.threads)
    has_string_labels = all(isinstance(label, str) for label in table.labels)
    out_of_fold = OutOfFoldPredictions.from_ensemble(ensemble, values, row_indices)
    return FitResult(
        row_encoder, ensemble, targets, encoding.time_column, has_string_labels, out_of_fold
    )


def encode_targets(
    table: Table, arguments: FitArguments, target_encoder: TargetEncoder, encoding: EncodingConfig
) -> tuple[Dataset, Array | None, EncodingConfig]:
    """Return the rows without inputs, the class weights, and the resolved ``encoding``."""
    _, y, sample_weight, groups = arguments
    targets = target_encoder.encode(y, table.height)
    weights = validate_weights(sample_weight, table.height)
    class_weights = target_encoder.compute_class_weights(targets, weights)
    weights = apply_class_weights(weights, targets, class_weights)
    group_ids = None if groups is None else encode_groups(groups, table.height)
    encoding, times = encoding.resolve_time(table)
    if groups is None and times is not None:
        weighted = times if weights is None else times._replace(values=times.values[weights > 0])
        edges = compute_validation_edges(weighted)
        group_ids = None if edges is None else np.searchsorted(edges, times.values, "right")
    return Dataset(None, targets, weights, group_ids), class_weights, encoding


def validate_table(table: Table, columns: Mapping[Any, str] | None) -> Table:
    """Return ``table`` if its shape allows training in memory."""
    if not table.names:  # scikit-learn's checks match this message.
        shape = table.height, 0
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    validate_row_count(table.height)
    if table.height * len(table.names) > MAX_ENCODED_NUMBERS:
        dropped = find_columns_with_role(table.names, columns, Role.DROPPED)
        column_count = len(table.names) - len(dropped)
        if table.height * column_count > MAX_ENCODED_NUMBERS:
            raise MemoryError(
                f"{table.height:,} rows of {column_count:,} columns exceed the limit of"
                f" {MAX_ENCODED_NUMBERS:,} cells in memory. Use fewer rows or columns, or"
                f" train from a file with {format_option('stream', True)}."
            )
    return table


def validate_row_count(row_count: int) -> None:
    if row_count < 2:  # scikit-learn's checks match "1 sample".
        raise ValueError(f"X has {row_count} sample(s); training needs at least 2 rows.")
