"""Separate a frame into features, target, weights, groups and times, and infer the task."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ranvier.data.dataset import Dataset
from ranvier.data.targets import MAX_AMBIGUOUS_INTEGERS, TaskType, infer_task
from ranvier.evaluation.labeled_data import LabeledData, RowIndices, remap_error_rows
from ranvier.option_names import format_option
from ranvier.tables.column_names import find_column, quote
from ranvier.tables.frame_parser import read_numbers
from ranvier.tables.frames import as_table
from ranvier.tables.labels import merge_spellings
from ranvier.tables.limits import MAX_CLASSES
from ranvier.tables.scalars import CellError, normalize_text, to_category_text
from ranvier.tables.series import wrap_polars_series
from ranvier.tables.times import read_times
from ranvier.typing import Array

MessageCallback = Callable[[str], None]


class EmptyDatasetError(ValueError):
    """No row has both a target and a positive weight."""


class NonFeatureColumns(NamedTuple):
    """The names of the target, sample weight, group and time columns."""

    target: str
    weight: str | None = None
    group: str | None = None
    time: str | None = None

    def resolve_names(self, names: Sequence[str]) -> NonFeatureColumns:
        """Return a copy in which each name is replaced by its match in ``names``."""
        others = (name if name is None else find_column(names, name) for name in self[1:])
        resolved = NonFeatureColumns(find_column(names, self.target), *others)
        for option in ("weight", "group", "time"):
            if getattr(resolved, option) == resolved.target:
                target, flag = quote(resolved.target), format_option(option)
                raise ValueError(f"The target {target} cannot also be the {flag} column.")
        return resolved


def create_labeled_data(
    frame: pl.DataFrame,
    columns: NonFeatureColumns,
    task: TaskType | None = None,
    on_message: MessageCallback = lambda _: None,
    row_indices: RowIndices | None = None,
) -> LabeledData:
    """Select the labeled rows, merge spelling variants of a label, and infer ``task`` if None.

    >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": ["b", None, "a", "B "]})
    >>> data = create_labeled_data(frame, NonFeatureColumns("y"))
    >>> data.task, data.target.to_list(), data.row_indices.tolist()
    ('classification', ['b', 'a', 'b'], [0, 2, 3])
    """
    data = select_labeled_rows(frame, columns, "classification", on_message, row_indices)
    target = merge_spellings(data.target)
    if target.n_unique() < 2:
        raise ValueError(
            f"The target {quote(target.name)} holds only {quote(target[0])}: "
            "training needs two distinct values."
        )
    task = task or infer_task(target.unique().to_numpy(), on_message)
    if task == "regression":
        target = _parse_regression_target(target, data.row_indices)
    else:
        _check_class_count(target)
        if target.dtype.is_float():
            # A classifier rejects non-integer floats as continuous targets.
            integers = target.cast(pl.Int64, strict=False)
            target = integers if integers.eq_missing(target).all() else target.cast(pl.String)
    return replace(data, task=task, dataset=data.dataset._replace(targets=target))


def select_labeled_rows(
    frame: pl.DataFrame,
    columns: NonFeatureColumns,
    task: TaskType,
    on_message: MessageCallback,
    row_indices: RowIndices | None = None,
) -> LabeledData:
    """Return the rows of ``frame`` that have a target and a positive weight.

    ``on_message`` receives the counts of excluded rows. If ``frame`` is part of a file,
    ``row_indices`` are its rows' indices in that file.
    """
    row_indices = np.arange(len(frame)) if row_indices is None else row_indices
    target_name, weight, group, time = columns.resolve_names(frame.columns)
    target = _normalize_target(frame[target_name])
    rows = target.is_not_null().arg_true().to_numpy().astype(np.intp)
    if not len(rows):
        raise EmptyDatasetError(f"The target {quote(target_name)} holds no values.")
    if target.has_nulls():
        on_message(f"Excluded rows with no target: {target.null_count():,}.")
    weights = None
    if weight is not None:
        weights = _parse_weights(frame[weight][rows], row_indices[rows])
        if zero_count := np.count_nonzero(weights == 0):
            on_message(f"Excluded rows with a weight of zero: {zero_count:,}.")
        rows, weights = rows[weights > 0], weights[weights > 0]
    if len(rows) < len(frame):
        frame, target = frame[rows], target[rows]
    rows = row_indices[rows]
    if task == "regression" or target.dtype.is_float():
        target = _parse_regression_target(target, rows)
    groups = None if group is None else _parse_groups(frame[group], rows)
    times = None if time is None else _parse_times(frame[time], rows)
    return LabeledData(task, Dataset(frame.drop(target_name), target, weights, groups), rows, times)


def encode_known_targets(
    data: LabeledData, classes: list[Any], on_message: MessageCallback
) -> Array:
    """Call `LabeledData.encode_targets`, and report the labels that are not in ``classes``."""
    y_true = data.encode_targets(classes)
    if classes and len(unseen := np.flatnonzero(y_true < 0)):
        label = quote(data.target[int(unseen[0])])
        if len(unseen) == len(y_true):
            raise ValueError(
                f"No label to score, such as {label}, is among the training classes, "
                f"such as {quote(classes[0])}."
            )
        on_message(
            f"Rows with a label unseen in training, such as {label}, count as errors: "
            f"{len(unseen):,}."
        )
    return y_true


def _normalize_target(column: pl.Series) -> pl.Series:
    """Return strings, floats, integers or booleans, with null for every kind of missing value."""
    if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String).str.strip_chars().replace("", None)
    if column.dtype.is_integer() or column.dtype == pl.Boolean:
        return column
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).fill_nan(None)
    raise ValueError(
        f"The target {quote(column.name)} holds {column.dtype.base_type()} values. "
        "Choose a column of numbers or labels."
    )


def _check_class_count(target: pl.Series) -> None:
    class_count = target.n_unique()
    if class_count <= min(MAX_CLASSES, max(MAX_AMBIGUOUS_INTEGERS, len(target) / 2)):
        return
    hint = f"For a continuous target, use {format_option('task', 'regression')}."
    if len(texts := target.filter(target.cast(float, strict=False).is_null())):
        hint = f"It holds text such as {quote(texts[0])}; is it the right column?"
    raise ValueError(
        f"The target {quote(target.name)} has {class_count:,} classes in {len(target):,} rows; the "
        f"limit is {MAX_CLASSES:,}, with two rows per class on average. {hint}"
    )


def _parse_regression_target(target: pl.Series, rows: RowIndices) -> pl.Series:
    try:
        return pl.Series(target.name, _parse_numbers(target, rows, "target"))
    except ValueError as error:
        if target.dtype != pl.String:
            raise
        hint = f"Use {format_option('task', 'classification')}, or another target."
        raise ValueError(f"Regression needs numbers. {error} {hint}") from None


def _parse_weights(column: pl.Series, rows: RowIndices) -> Array:
    weights = _parse_numbers(column, rows, "weight")
    _validate_cells(weights < 0, column, rows, "the weight is negative")
    if not weights.any():
        raise EmptyDatasetError(f"Every weight in {quote(column.name)} is zero.")
    return weights


def compute_group_keys(column: pl.Series) -> pl.Series:
    """Return a key for each row of ``column`` that identifies its group across batches."""
    keys, codes = _factorize_groups(column)
    return pl.Series(keys.tolist(), dtype=pl.String)[codes]


def _factorize_groups(column: pl.Series) -> tuple[Array, RowIndices]:
    cells, codes = wrap_polars_series(column.name, column).factorize()
    return np.array([normalize_text(to_category_text(cell) or "") for cell in cells], object), codes


def _parse_groups(column: pl.Series, rows: RowIndices) -> Array:
    keys, codes = _factorize_groups(column)
    _validate_cells((keys == "")[codes], column, rows, "the group is missing")
    groups: Array = np.unique_inverse(keys).inverse_indices[codes]
    return groups


def _parse_times(column: pl.Series, rows: RowIndices) -> Array:
    with remap_error_rows(rows):
        return read_times(as_table(column.to_frame()), column.name).values


def _parse_numbers(column: pl.Series, rows: RowIndices, role: str) -> Array:
    with remap_error_rows(rows):
        numbers = read_numbers(wrap_polars_series(column.name, column))
    _validate_cells(np.isnan(numbers), column, rows, f"the {role} is missing")
    return numbers


def _validate_cells(is_invalid: Array, column: pl.Series, rows: RowIndices, problem: str) -> None:
    if is_invalid.any():
        with remap_error_rows(rows):
            raise CellError(column.name, int(is_invalid.argmax()), problem)
