"""Select the columns that are read as text: those whose n-grams help to predict the target."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import merge_groups
from ranvier.estimators.tabular.deduplication import EncodedTable, encode_training_table
from ranvier.estimators.tabular.text.samples import TextSample, draw_folds, draw_rows
from ranvier.tables import Role, Schema, Table
from ranvier.tables.column_names import is_identifier_name
from ranvier.tables.encoding import NoUsableColumnError
from ranvier.tables.roles import resolve_requested_roles
from ranvier.tables.text.encoder import TextEncoder
from ranvier.tables.text.vocabulary import Vocabulary
from ranvier.tables.type_inference import LOW_CARDINALITY
from ranvier.tables.value_formats import ParseOptions
from ranvier.typing import Array

_SAMPLE_CHARACTERS, _MAX_FEATURES, _MAX_OUTPUTS, _PENALTY = 600_000, 50_000, 6, 3.0
_MIN_T_STATISTIC = 4.0
"""Folds share training rows, so without signal its standard deviation is up to √2."""
_MIN_RETEST_T_STATISTIC, _MIN_SAMPLE_ROWS = 1.5, 1500
"""A weak signal, or a sample of few long texts, is tested again on a larger sample."""
_RETEST_CHARACTERS, _RETEST_ROWS = 5_000_000, 40_000
_MIN_DISTINCT_TEXTS = 20
_MIN_CONCLUSIVE_ROWS = 200
"""With fewer rows, sentences are used without a signal if no other column is usable."""
_MIN_CATEGORY_LENGTH = 4
_DIGITS = re.compile(r"\d+")
_LETTER = re.compile(r"[^\W\d]")
_PREDICTIVE = "Its n-grams help to predict the target."
_NOT_PREDICTIVE = "Its n-grams do not help to predict the target."
_ONLY_COLUMN = "No other column is usable."


def encode_with_text_roles(
    table: Table,
    columns: Mapping[Any, str] | None,
    dataset: Dataset,
    options: ParseOptions | None = None,
    threads: int | None = None,
) -> EncodedTable:
    """As `encode_training_table`, and also infer which columns are text.

    ``dataset`` has the targets, weights and groups. The text columns have no models yet.
    """
    requested = resolve_requested_roles(table.names, columns or {})
    reader = TextEncoder(na_values=(options and options.missing_markers) or ())

    def encode(text_roles: Mapping[str, Role]) -> EncodedTable:
        roles = {**(columns or {}), **text_roles}
        return encode_training_table(table, roles, dataset.targets, dataset.weights, options)

    def list_candidates(schema: Schema) -> list[str]:
        return [
            name
            for index, (name, info) in enumerate(schema.items())
            if name not in requested and _could_be_text(table, index, info.role)
        ]

    try:
        encoded = encode({})
        schema, candidates = encoded.encoder.schema, list_candidates(encoded.encoder.schema)
    except NoUsableColumnError as error:
        if not (candidates := list_candidates(schema := error.schema)):
            raise
        encoded = encode(dict.fromkeys(candidates, Role.TEXT))

    selected, findings = dict[str, Role](), dict[str, str]()
    for name in candidates:
        texts, codes = reader.read_texts(table.get_column(table.names.index(name)))
        is_category = schema[name].role is Role.CATEGORY
        if _has_signal(name, texts, codes, encoded, dataset, threads):
            selected[name] = Role.CATEGORY_AND_TEXT if is_category else Role.TEXT
            findings[name] = _PREDICTIVE
        elif not is_category:
            findings[name] = _NOT_PREDICTIVE
    if not (selected or schema.used) and table.height < _MIN_CONCLUSIVE_ROWS:
        selected = {name: Role.TEXT for name in candidates if schema[name].role is Role.FREE_TEXT}
        findings |= dict.fromkeys(selected, _ONLY_COLUMN)
    if selected or not schema.used:
        encoded = encode(selected)
    infos = dict(encoded.encoder.schema)
    for name, finding in findings.items():
        # A category's reason quotes a value, which a text column must not store.
        prefix = "Its values recur." if schema[name].role.is_used else schema[name].reason
        infos[name] = replace(infos[name], reason=f"{prefix} {finding}")
    return encoded._replace(encoder=replace(encoded.encoder, schema=Schema(infos)))


def _could_be_text(table: Table, index: int, role: Role) -> bool:
    if role not in (Role.CATEGORY, Role.FREE_TEXT, Role.IDENTIFIER):
        return False
    cells = table.get_column(index).factorize()[0]
    texts = [cell for cell in cells if isinstance(cell, str) and _LETTER.search(cell)]
    if 2 * len(texts) <= len(cells):
        return False
    if role is Role.CATEGORY:
        total_length = sum(map(len, texts))
        return len(texts) >= _MIN_DISTINCT_TEXTS and total_length >= _MIN_CATEGORY_LENGTH * len(
            texts
        )
    if role is Role.FREE_TEXT:
        return True
    # In a sorted table, serial numbers such as "case_017" predict the target, and only there.
    is_unique = len(cells) == table.height
    is_serial = is_unique and len({_DIGITS.sub("", text) for text in texts}) <= LOW_CARDINALITY
    has_units = is_serial and all(text[0].isdigit() and " " in text for text in texts)
    has_identifier_name = table.has_names and is_identifier_name(table.names[index])
    return not has_identifier_name and (has_units or not is_serial)


def _has_signal(
    name: str,
    texts: list[str],
    codes: Array,
    encoded: EncodedTable,
    dataset: Dataset,
    threads: int | None,
) -> bool:
    """Whether, for texts that it has not seen, a model predicts the other columns' residuals."""
    weighted = np.arange(len(codes)) if dataset.weights is None else np.flatnonzero(dataset.weights)
    rows = draw_rows(texts, codes, weighted, _SAMPLE_CHARACTERS)
    statistic = _compute_t_statistic(name, texts, codes, rows, encoded, dataset, threads)
    is_inconclusive = statistic > _MIN_RETEST_T_STATISTIC or len(rows) < _MIN_SAMPLE_ROWS
    if statistic <= _MIN_T_STATISTIC and is_inconclusive:
        more_rows = draw_rows(texts, codes, weighted, _RETEST_CHARACTERS)[:_RETEST_ROWS]
        if len(more_rows) > len(rows):
            statistic = _compute_t_statistic(
                name, texts, codes, more_rows, encoded, dataset, threads
            )
    return statistic > _MIN_T_STATISTIC


def _compute_t_statistic(
    name: str,
    texts: list[str],
    codes: Array,
    rows: Array,
    encoded: EncodedTable,
    dataset: Dataset,
    threads: int | None,
) -> float:
    """Test on ``rows`` whether the mean product of held-out prediction and residual is positive."""
    # The order of the codes depends on the table's library, and must not affect the folds.
    _, first_rows, inverse, _ = np.unique_all(codes[rows])
    if len(first_rows) < _MIN_DISTINCT_TEXTS:
        return 0.0
    groups = None if dataset.groups is None else dataset.groups[rows]
    groups, is_kept = merge_groups(groups, first_rows[inverse])
    rows, groups = rows[is_kept], groups[is_kept]
    subset = dataset._replace(inputs=encoded.values).take(rows)
    if has_classes := subset.targets.dtype.kind in "iu":
        subset = subset._replace(targets=np.unique_inverse(subset.targets.ravel())[1])
    else:
        subset = subset._replace(targets=subset.targets.reshape(len(rows), -1))
    class_count = int(subset.targets.max()) + 1 if has_classes else 0
    folds = draw_folds(subset.targets, groups, 0)
    sample = TextSample.from_dataset(name, encoded.encoder, subset, class_count, folds, threads)
    matrix = Vocabulary.fit([texts[code] for code in codes[rows]], _MAX_FEATURES)[1]
    residuals = sample.compute_residuals(_MAX_OUTPUTS)
    predictions = sample.create_ridge(matrix).fit(residuals, _PENALTY)[1]
    predictions, residuals = map(sample.select_held_out, (predictions, residuals))
    # With unequal weights both have an offset, which is no signal.
    for fold in np.unique(folds):
        for values in (predictions, residuals):
            values[folds == fold] -= values[folds == fold].mean(axis=0)
    products = (predictions * residuals).sum(axis=1)
    # The rows of one text are a single observation.
    text_indices = np.unique_inverse(codes[rows])[1]
    means = np.bincount(text_indices, products) / np.bincount(text_indices)
    return float(means.mean() * np.sqrt(len(means)) / (means.std() + 1e-12))
