"""Each target's scores, feature importances and rows with the largest errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ranvier.adapters import get_adapter
from ranvier.evaluation.metrics import EvaluationResult
from ranvier.reporting.formatting import format_number, truncate_text
from ranvier.reporting.importance import Importances, compute_importances
from ranvier.reporting.models import Target, get_cells, get_column_names
from ranvier.tables import Role
from ranvier.tables.column_names import normalize_name
from ranvier.typing import Array

WORST_ROW_COUNT = 10
_MAX_FEATURES, _MAX_CELL_LENGTH = 5, 40


class EvaluationSet(NamedTuple):
    """A model and the rows that it is scored on."""

    model: Any
    X: Any
    row_numbers: Array
    """As shown to the user: from 1 for a data file, and from 0 in Python."""
    weights: Array | None


class TargetPredictions(NamedTuple):
    target: Target
    y_true: Array
    y_pred: Array
    scores: EvaluationResult


@dataclass(frozen=True, eq=False)
class TargetResult:
    name: str
    classes: Sequence[Any]
    """Empty for regression."""
    y_true: Array
    """Regression targets, or indices into ``classes`` with -1 for an unknown label."""
    y_pred: Array
    """Regression predictions, or probabilities of shape (rows, classes)."""
    scores: EvaluationResult
    importances: Importances
    worst_rows: list[list[str]]
    """Column headings, then a row number and an error for each of the rows with the largest errors.
    With ``show_rows``, also each row's target, prediction and most important features."""

    @property
    def positive_index(self) -> int:
        """For two classes, the index of the class that the scores and curves describe."""
        decisions = self.scores.decisions
        return 1 if not decisions or decisions.positive_index is None else decisions.positive_index


def build_target_results(
    data: EvaluationSet, predictions: Sequence[TargetPredictions], seed: int, show_rows: bool
) -> list[TargetResult]:
    targets = [(prediction.target, prediction.y_true) for prediction in predictions]
    all_importances = compute_importances(data.model, data.X, targets, data.weights, seed)
    results = []
    for prediction, importances in zip(predictions, all_importances, strict=True):
        name, classes = prediction.target.name, prediction.target.classes
        worst_rows = _tabulate_worst_rows(data, prediction, importances, show_rows)
        results.append(TargetResult(name, classes, *prediction[1:], importances, worst_rows))
    return results


def _tabulate_worst_rows(
    data: EvaluationSet, prediction: TargetPredictions, importances: Importances, show_rows: bool
) -> list[list[str]]:
    classes, y_true, y_pred = prediction.target.classes, prediction.y_true, prediction.y_pred
    if decisions := prediction.scores.decisions:
        labels = decisions.labels
        errors = y_pred[np.arange(len(labels)), labels] * (labels != y_true)
    else:
        errors = abs(y_pred - y_true)
    rows = np.argpartition(-errors, min(len(errors), WORST_ROW_COUNT) - 1)[:WORST_ROW_COUNT]
    rows = np.array([row for row in sorted(rows, key=lambda row: -errors[row]) if errors[row]])
    if not len(rows):
        return []

    def compare_row(row: int) -> list[Any]:
        if not classes:
            return [y_true[row], y_pred[row], format_number(y_pred[row] - y_true[row])]
        actual = classes[y_true[row]] if y_true[row] >= 0 else "(unknown label)"
        return [actual, classes[labels[row]], f"{errors[row]:.1%}"]

    table = [["row", "actual", "predicted", "probability" if classes else "error"]]
    table += [[str(data.row_numbers[row]), *compare_row(row)] for row in rows]
    if not show_rows:
        return [[row_number, error] for row_number, _, _, error in table]
    columns = _select_displayed_columns(data, importances)
    features = [list(columns), *get_cells(data.X, rows, list(columns.values()))]
    return [
        [_format_cell(cell) for cell in (*cells, *feature_cells)]
        for cells, feature_cells in zip(table, features, strict=True)
    ]


def _select_displayed_columns(data: EvaluationSet, importances: Importances) -> dict[str, int]:
    """Map the first identifier column and the most important columns to their indices in ``X``."""
    names, encoder = get_column_names(data.X), get_adapter(data.model).encoder
    schema: Mapping[str, Any] = encoder.schema if encoder else {}
    if encoder and not (encoder.has_names and hasattr(data.X, "columns")):
        names = list(schema)
    indices = {key: i for i, name in enumerate(names) for key in (normalize_name(name), name)}
    selected = [name for name, column in schema.items() if column.role is Role.IDENTIFIER][:1]
    selected += [importance.column for importance in importances.columns[:_MAX_FEATURES]]
    matches = {name: indices.get(name, indices.get(normalize_name(name))) for name in selected}
    return {name: index for name, index in matches.items() if index is not None}


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        is_small_integer = cell.is_integer() and abs(cell) < 1e4  # A year has no separator.
        return f"{cell:.0f}" if is_small_integer else format_number(cell, 4)
    return "–" if cell is None else truncate_text(cell, _MAX_CELL_LENGTH)
