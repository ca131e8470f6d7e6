"""Encode class labels, regression targets and groups from any library as arrays."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import column_or_1d

from ranvier import losses
from ranvier.data.targets import encode_labels
from ranvier.estimators.tabular.thresholds import ThresholdConfig
from ranvier.option_names import format_option
from ranvier.recipe import TaskSpec
from ranvier.tables import CellError, Table, as_table
from ranvier.tables.column_names import quote
from ranvier.tables.frame_parser import read_numbers
from ranvier.tables.frames import as_array
from ranvier.tables.limits import MAX_CLASSES
from ranvier.tables.scalars import to_python_scalar, validate_cells
from ranvier.tables.series import ArrayColumn, Column
from ranvier.training.sample_weights import compute_class_weights
from ranvier.typing import Array

_MISSING_TARGET = "the target is missing; fill it in, or drop the row"


class TargetEncoder(ABC):
    """Converts ``y`` to the targets of a `Dataset`. Instances are immutable."""

    has_classes: ClassVar[bool] = False
    names: Sequence[str]

    @abstractmethod
    def fit(self, y: Any) -> Self:
        """Return a copy with the column names of ``y``, and its classes if it has any."""

    def encode(self, y: Any, row_count: int, name: str = "y") -> Array:
        return _validate_length(self._encode(y, name), row_count, name)

    @abstractmethod
    def _encode(self, y: Any, name: str) -> Array: ...

    @abstractmethod
    def create_task_spec(self, categories: tuple[int, ...]) -> TaskSpec: ...

    def compute_class_weights(self, targets: Array, weights: Array | None) -> Array | None:
        """Return each class's multiplier for the weights of its rows."""
        return None


@dataclass(frozen=True, eq=False)
class ClassEncoder(TargetEncoder):
    """Encodes labels as indices into the sorted ``classes``."""

    has_classes: ClassVar[bool] = True
    class_weight: str | Mapping[Any, float] | None = None
    names: Sequence[str] = ()
    classes: Array = field(default_factory=lambda: np.empty(0))
    threshold_config: ThresholdConfig = field(default_factory=ThresholdConfig)

    def fit(self, y: Any) -> Self:
        if getattr(y, "shape", ())[1:] == (1,):
            column_or_1d(np.zeros((1, 1)), warn=True)  # scikit-learn's column-vector warning.
        (classes, codes), name = factorize_labels(y, "y"), get_target_name(y, "y")
        for index, label in enumerate(classes.tolist()):
            if isinstance(label, float) and not label.is_integer():
                problem = f"{label} is continuous, not a class; use TabularRegressor"
                problem = "the label is infinite" if math.isinf(label) else problem
                raise CellError(name, int((codes == index).argmax()), problem)
        if len(classes) < 2:
            actual = f"only one class, {quote(classes[0])}" if len(classes) else "no rows"
            raise ValueError(f"The target {quote(name)} has {actual}; training needs 2 classes.")
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"The target {quote(name)} has {len(classes):,} classes; the limit is"
                f" {MAX_CLASSES:,}. For a continuous target, use TabularRegressor."
            )
        self.threshold_config.validate(classes)
        return replace(self, names=[name], classes=classes)

    def _encode(self, y: Any, name: str) -> Array:
        labels, codes = factorize_labels(y, name)
        return encode_labels(labels, self.classes, name).astype(np.int64)[codes]

    def create_task_spec(self, categories: tuple[int, ...]) -> TaskSpec:
        return TaskSpec(categories, class_count=len(self.classes))

    def compute_class_weights(self, targets: Array, weights: Array | None) -> Array | None:
        if self.class_weight is None:
            return None
        totals = np.bincount(targets, weights, len(self.classes))
        return compute_class_weights(self.class_weight, totals, self.classes.tolist())


@dataclass(frozen=True, eq=False)
class ContinuousEncoder(TargetEncoder):
    """Encodes regression targets as a matrix of values that are valid for ``loss``."""

    loss: losses.Loss = losses.squared_error
    names: Sequence[str] = ()
    log_targets: bool = False

    def fit(self, y: Any) -> Self:
        if not (names := [column.name for column in get_target_columns(y, "y")]):
            raise ValueError("y has no columns.")
        return replace(self, names=names)

    def _encode(self, y: Any, name: str) -> Array:
        columns, output_count = get_target_columns(y, name), len(self.names)
        if len(columns) != output_count:
            raise ValueError(f"{name} has {len(columns)} columns, but needs {output_count}.")
        by_name = {column.name: column for column in columns}
        if set(by_name) == set(self.names):
            columns = [by_name[target_name] for target_name in self.names]
        targets = read_continuous_targets(columns)
        if self.log_targets:
            option = format_option("target_transform", "log")
            for column, values in zip(columns, targets.T, strict=True):
                validate_cells(values < 0, column.name, f"{option} needs non-negative targets")
        return self.loss.validate_targets(targets, output_count, np.dtype(np.float64), name)

    def create_task_spec(self, categories: tuple[int, ...]) -> TaskSpec:
        return TaskSpec(categories, loss=self.loss, log_targets=self.log_targets)


def factorize_labels(y: Any, name: str, problem: str = _MISSING_TARGET) -> tuple[Array, Array]:
    """Return the sorted labels in their original type, and each row's index among them.

    >>> factorize_labels(["b", 2, "b"], "y")
    (array([2, 'b'], dtype=object), array([1, 0, 1]))
    """
    array = as_array(validate_y(y), name)
    if array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, but its shape is {array.shape}.")
    name = get_target_name(y, name)
    cells, codes = ArrayColumn(name, array).factorize()
    is_missing = np.array([to_python_scalar(cell) is None for cell in cells], bool)
    validate_cells(is_missing[codes], name, problem)
    try:
        order = sorted(range(len(cells)), key=cells.__getitem__)
    except TypeError:
        keys = [(type(cell).__name__, str(cell)) for cell in cells]
        order = sorted(range(len(cells)), key=keys.__getitem__)
    row_by_code = np.empty(len(cells), np.intp)
    row_by_code[codes] = np.arange(len(codes))
    labels = array[row_by_code[order]]
    if labels.dtype == object and len(set(map(type, cells))) == 1 and type(cells[0]) is not str:
        # scikit-learn's metrics reject numbers and booleans in an object array.
        labels = np.array(labels.tolist())
    return labels, np.argsort(order).astype(np.int64)[codes]


def score_labels(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """As scikit-learn's ``accuracy_score``, for all labels that `factorize_labels` accepts.

    >>> score_labels([1, "b", "b", 3], [1, "b", 1, 1])
    0.5
    """
    from sklearn.metrics import accuracy_score  # Importing it would slow prediction's start.

    true_labels, true_codes = factorize_labels(y_true, "y")
    predicted_labels, codes = factorize_labels(y_pred, "y_pred")
    predicted_codes = encode_labels(predicted_labels, true_labels, allow_unknown=True)[codes]
    return float(accuracy_score(true_codes, predicted_codes, sample_weight=sample_weight))


def encode_groups(groups: Any, row_count: int) -> Array:
    _, codes = factorize_labels(groups, "groups", "the group is missing")
    return _validate_length(codes, row_count, "groups")


def get_target_columns(y: Any, name: str) -> list[Column]:
    """Return a column for each regression target."""
    if hasattr(validate_y(y), "columns") or isinstance(y, Table):
        table = as_table(y)
        return [table.get_column(index) for index in range(len(table.names))]
    array = as_array(y, name)
    if array.ndim == 1:
        return [ArrayColumn(get_target_name(y, name), array)]
    if array.ndim != 2:
        raise ValueError(f"{name} must have one or two dimensions, but its shape is {array.shape}.")
    return [ArrayColumn(f"{name}[:, {index}]", column) for index, column in enumerate(array.T)]


def read_continuous_targets(columns: list[Column]) -> Array:
    """Return finite numbers of shape (rows, columns)."""
    stacked = np.stack([read_numbers(column) for column in columns], axis=1)
    for column, numbers in zip(columns, stacked.T, strict=True):
        validate_cells(np.isnan(numbers), column.name, _MISSING_TARGET)
    return stacked


def get_target_name(y: Any, default: str) -> str:
    names = list(getattr(y, "column_names", getattr(y, "columns", ())))
    name = names[0] if names else getattr(y, "name", None)
    return name if isinstance(name, str) and name else default


def validate_y(y: Any) -> Any:
    if y is None:  # scikit-learn's checks match this message.
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return y


def _validate_length(array: Array, row_count: int, name: str) -> Array:
    if len(array) != row_count:
        raise ValueError(f"{name} has {len(array):,} rows, but the table has {row_count:,}.")
    return array
