"""``warm_start``: extend a fitted estimator's encoder to new rows, and update its ensemble."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ranvier import recipe
from ranvier.data.duplicates import find_duplicates, get_first_rows, group_duplicates
from ranvier.estimators.tabular.fitting import (
    EncodingConfig,
    FitArguments,
    FitResult,
    OutOfFoldPredictions,
    RowEncoder,
    ValidationArguments,
    encode_targets,
    validate_table,
)
from ranvier.estimators.tabular.input_loading import load_rows, load_validation_rows
from ranvier.estimators.tabular.monotonic_constraints import resolve_directions
from ranvier.estimators.tabular.state import TabularState
from ranvier.estimators.tabular.targets import ClassEncoder, TargetEncoder, factorize_labels
from ranvier.option_names import format_option
from ranvier.recipe.updating import update_ensemble
from ranvier.tables import Encoder, as_table
from ranvier.tables.column_names import format_names
from ranvier.tables.encoder_extension import extend_encoder


def update_estimator(
    estimator: TabularState,
    arguments: FitArguments,
    validation: ValidationArguments,
    stream: bool | None,
    progress: Callable[[float], None] | None,
    time_column: str | int | None,
) -> None:
    """Update the fitted attributes of ``estimator``. The other arguments are those of ``fit``."""
    estimator._validate_params()
    if stream:
        raise ValueError("warm_start=True updates a model in memory; omit stream=True.")
    encoder = estimator._get_fitted_encoder()
    time_column = estimator.time_column_ if time_column is None else time_column
    encoding = estimator._get_encoding_config()._replace(
        columns=None,
        parse_options=encoder.options,
        target_encoder=estimator._get_update_target_encoder(),
        time_column=time_column,
    )
    (X, y, weights, groups), (X_val, y_val, weights_val) = arguments, validation
    arguments = estimator._gather(X=X, y=y, sample_weight=weights, groups=groups)
    validation = estimator._gather(X_val=X_val, y_val=y_val, sample_weight_val=weights_val)
    validation = load_validation_rows(validation, arguments, encoding)
    X, y, weights, groups = load_rows(arguments, encoding, parse=False)
    rows = estimator._get_prediction_table(X), y, weights, groups
    config = estimator._create_config(progress)
    result = _update_in_memory(encoder, estimator.ensemble_, rows, validation, encoding, config)
    estimator._update_held_out_attributes(result)
    estimator.encoder_ = result.row_encoder.features
    estimator.ensemble_ = replace(result.ensemble, held_out=None)


def _update_in_memory(
    old_encoder: Encoder,
    old_ensemble: recipe.Ensemble,
    arguments: FitArguments,
    validation: ValidationArguments,
    encoding: EncodingConfig,
    config: recipe.EnsembleConfig,
) -> FitResult:
    """``encoding`` has the fitted target encoder. No argument is modified."""
    target_encoder = encoding.target_encoder
    table = validate_table(as_table(arguments[0]), None)
    values = old_encoder.encode(table)
    _validate_task(old_ensemble, target_encoder, arguments[1])
    dataset, class_weights, encoding = encode_targets(table, arguments, target_encoder, encoding)
    indices = np.flatnonzero(np.ones(table.height) if dataset.weights is None else dataset.weights)
    encoder = extend_encoder(old_encoder, table.take(indices), values[indices])
    dataset = dataset._replace(inputs=encoder.encode(table))
    duplicates = find_duplicates(dataset.inputs, dataset.targets, encoder.categories)
    if duplicates is not None:  # A value does not recur just because its row was copied.
        indices = indices[get_first_rows(duplicates[indices])]
        encoder = extend_encoder(old_encoder, table.take(indices), values[indices])
        dataset = dataset._replace(inputs=encoder.encode(table))
    row_encoder, values, held_out = (
        RowEncoder(encoder, target_encoder, class_weights),
        dataset.inputs,
        None,
    )
    if validation[0] is not None:
        held_out, duplicates = row_encoder.encode_validation(*validation), None
    rows, row_indices = group_duplicates(dataset, duplicates)
    categories = old_encoder.categories, encoder.categories
    directions = resolve_directions(encoder, encoding.monotonic_cst)
    ensemble = update_ensemble(old_ensemble, *categories, rows, config, held_out, directions)
    out_of_fold = OutOfFoldPredictions.from_ensemble(ensemble, values, row_indices)
    return FitResult(
        row_encoder, ensemble, rows.targets, encoding.time_column, out_of_fold=out_of_fold
    )


def _validate_task(ensemble: recipe.Ensemble, target_encoder: TargetEncoder, y: object) -> None:
    remedy = f"Fit on all rows with {format_option('warm_start', False)}."
    if isinstance(target_encoder, ClassEncoder):
        classes = target_encoder.classes.tolist()
        if labels := [x for x in factorize_labels(y, "y")[0].tolist() if x not in classes]:
            raise ValueError(
                f"y has the new class {format_names(labels)}, and an update cannot add to the"
                f" model's classes, {format_names(classes)}. {remedy}"
            )
        return
    task, transform = target_encoder.create_task_spec(()), ensemble.target_transform
    if (task.loss, task.log_targets) != (transform.loss, transform.log_shift is not None):
        raise ValueError(f"An update cannot change the loss or the target transform. {remedy}")
