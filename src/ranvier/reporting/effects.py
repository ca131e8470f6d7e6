"""A tabular model's Shapley values on a sample of the scored rows, and its effect curves."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ranvier.adapters import get_adapter
from ranvier.explanation.reference import fit_reference
from ranvier.reporting.importance import estimate_macs
from ranvier.reporting.models import Target, take_rows
from ranvier.reporting.target_results import EvaluationSet
from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.column_encoders import DatetimeEncoder, NumericEncoder
from ranvier.tables.encoder_types import ColumnEncoder
from ranvier.typing import Array

_MAX_MACS, _BACKGROUND_ROWS = 8e9, 16
_MIN_ROWS, _MAX_ROWS = 40, 300
_MAX_COLUMNS, _MAX_CURVES = 12, 4
_MAX_MAGNITUDE = 1e150
"""Larger numbers overflow in the plots."""
_MAX_BINS, _MAX_CATEGORIES, _MIN_BIN_ROWS = 12, 6, 5
"""A curve has only statistics of several rows, so it discloses no single cell."""


class EffectCurve(NamedTuple):
    column: str
    positions: Array | list[str]
    """Each bin's mean number or date, or each category's label."""
    effects: Array
    """Of shape (3, bins): the first decile, the mean and the last decile of the Shapley values."""


class Effects(NamedTuple):
    output_name: str
    columns: list[str]
    """In descending order of mean absolute Shapley value."""
    values: Array
    """Of shape (rows, columns)."""
    ranks: Array
    """Each cell's rank in its column, from 0 to 1; NaN if it is missing or has no order."""
    curves: list[EffectCurve]


def compute_effects(
    data: EvaluationSet, targets: list[Target], seed: int, show_rows: bool
) -> list[Effects]:
    """Return one item per target; none if the model is not tabular, or is too slow to explain."""
    model, X, _, weights = data
    if (encoder := get_adapter(model).encoder) is None:
        return []
    macs = sum(estimate_macs(member.network) for member in model.ensemble_.members)
    row_macs = macs * 2 * len(encoder.encodings) * _BACKGROUND_ROWS
    if (max_rows := min(int(_MAX_MACS / row_macs), _MAX_ROWS)) < _MIN_ROWS:
        return []
    sample = np.random.default_rng(seed).choice(len(X), min(len(X), _MAX_ROWS), replace=False)
    inputs, explainer = encoder.encode(take_rows(X, sample)), model._create_explainer()
    weights = None if weights is None else weights[sample]
    with np.errstate(all="ignore"):
        background = fit_reference(
            model.ensemble_, inputs, weights, _BACKGROUND_ROWS, explainer.threads
        )
        values = explainer.compute_values(inputs[:max_rows], background, max_evals=1)[0]
    if not 0 < abs(values).max() < _MAX_MAGNITUDE:
        return []
    cells, encodings = explainer.select_first_inputs(inputs[:max_rows]), encoder.encodings
    return [
        _summarize_values(target, values, cells, [*encodings.items()], show_rows)
        for target in targets
    ]


def _summarize_values(
    target: Target,
    values: Array,
    cells: Array,
    encodings: list[tuple[str, ColumnEncoder]],
    show_rows: bool,
) -> Effects:
    name, output = target.name, target.output_index
    if output is None:  # Of several classes, the one whose probability varies most.
        output = 1 if len(target.classes) == 2 else int(abs(values).sum(axis=(0, 1)).argmax())
        name = f"the probability of “{target.classes[output]}”"
    values = values[..., output]
    order = np.argsort(-abs(values).mean(axis=0), kind="stable")[:_MAX_COLUMNS]
    ranks = (rankdata(cells, axis=0, nan_policy="omit") - 0.5) / np.isfinite(cells).sum(axis=0)
    ranks[:, [not isinstance(encoding, NumericEncoder) for _, encoding in encodings]] = np.nan
    columns, curves = [], []
    for index in order.tolist():
        column, encoding = encodings[index]
        columns.append(column)
        if curve := _fit_curve(column, encoding, cells[:, index], values[:, index], show_rows):
            curves.append(curve)
    return Effects(name, columns, values[:, order], ranks[:, order], curves[:_MAX_CURVES])


def _fit_curve(
    name: str, encoding: ColumnEncoder, cells: Array, values: Array, show_rows: bool
) -> EffectCurve | None:
    """Return None for a text, and for a column with under two bins."""
    is_category = isinstance(encoding, CategoricalEncoder)
    is_present = cells >= 0 if is_category else abs(cells) < _MAX_MAGNITUDE
    cells, values = cells[is_present], values[is_present]
    if not (is_category or isinstance(encoding, NumericEncoder)):
        return None
    keys = cells
    if not is_category and len(np.unique(cells)) > _MAX_BINS:
        bin_count = min(len(cells) // _MIN_BIN_ROWS, _MAX_BINS)
        keys = (rankdata(cells) - 1) * bin_count // len(cells)
    distinct, counts = np.unique_counts(keys)
    distinct = distinct[counts >= _MIN_BIN_ROWS][: _MAX_CATEGORIES if is_category else None]
    if len(distinct) < 2:
        return None
    bins = [values[keys == key] for key in distinct]
    effects = np.array([[np.quantile(b, 0.1), b.mean(), np.quantile(b, 0.9)] for b in bins]).T
    if isinstance(encoding, CategoricalEncoder):
        codes = distinct.astype(int)
        labels = [encoding.categories[code] if show_rows else f"#{code + 1}" for code in codes]
        return EffectCurve(name, labels, effects)
    means = np.array([cells[keys == key].mean() for key in distinct])
    is_date = isinstance(encoding, DatetimeEncoder)
    return EffectCurve(name, means.astype("datetime64[s]") if is_date else means, effects)
