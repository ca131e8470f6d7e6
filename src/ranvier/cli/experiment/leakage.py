"""Detect target leakage: a column that predicts the target almost exactly on its own.

The statistic is von Neumann's ratio. With the rows sorted by a column, it is the mean distance
between the targets of adjacent rows, over that between the targets of any two rows.
"""

import numpy as np

from ranvier.evaluation.labeled_data import LabeledData, remap_error_rows
from ranvier.tables import Encoder, Role
from ranvier.typing import Array

_SAMPLE_ROWS = 2000
_MAX_RATIO = 0.05
_MAX_LABEL_COPY_RATIO = 0.15
"""For a column with at most two values per class. A copy with 3% of wrong labels has 0.12."""
_MIN_PAIRS = 20
"""Pairs of rows that would differ in the target by chance. Fewer are no evidence."""
_MIN_CLASS_ROWS = 10


def find_leaking_columns(encoder: Encoder, data: LabeledData) -> list[str]:
    """Return the columns that reveal the target. A model's only column is not reported."""
    if len(encoder.encodings) < 2:
        return []
    sample = np.random.default_rng(0).permutation(data.get_distinct_rows())[:_SAMPLE_ROWS]
    data = data.take(sample)
    with remap_error_rows(data.row_indices):
        values = encoder.encode(data.features)
    classes = data.get_classes()
    targets = data.encode_targets(classes) if classes else data.target.rank().to_numpy()
    leaking, input_index = set(), 0
    for name, encoding in encoder.encodings.items():
        column, role = values[:, input_index], encoder.schema[name].role
        input_index += len(encoding.sizes)
        # The first input of a text column is its category or its checksum.
        is_category = role is Role.CATEGORY or role.is_text
        # A date predicts any target with a trend, which is no leak.
        if (classes and _is_missing_for_one_class(column, targets)) or (
            role is not Role.DATE and _predicts_target(column, is_category, targets, len(classes))
        ):
            leaking.add(name)
    return [name for name in encoder.schema if name in leaking]


def _is_missing_for_one_class(column: Array, labels: Array) -> bool:
    """Return whether the column is missing, or present, in exactly the rows of one class."""
    is_missing = np.isnan(column)
    if min(is_missing.sum(), (~is_missing).sum()) < _MIN_CLASS_ROWS:
        return False
    return any(
        np.array_equal(mask, labels == labels[mask.argmax()]) for mask in (is_missing, ~is_missing)
    )


def _predicts_target(column: Array, is_category: bool, targets: Array, class_count: int) -> bool:
    """``targets`` are class indices, or ranks if ``class_count`` is 0. The rows are shuffled."""
    present = np.flatnonzero(column >= 0 if is_category else ~np.isnan(column))
    order = present[np.argsort(column[present], kind="stable")]
    targets, is_tie = targets[order], column[order][1:] == column[order][:-1]
    steps = np.diff(targets)[is_tie] if is_category else np.diff(targets)
    if len(steps) < max(len(column) / 3, _MIN_PAIRS):
        return False
    if not class_count:
        return bool(np.square(steps).mean() < _MAX_RATIO * 2 * targets.var())
    expected_changes = len(steps) * (1 - np.square(np.bincount(targets) / len(targets)).sum())
    has_few_values = np.count_nonzero(~is_tie) < 2 * class_count
    max_ratio = _MAX_LABEL_COPY_RATIO if has_few_values else _MAX_RATIO
    return bool(
        expected_changes >= _MIN_PAIRS and np.count_nonzero(steps) <= max_ratio * expected_changes
    )
