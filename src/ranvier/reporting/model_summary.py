"""Describe a model: its architecture, the role of each column, and code that reproduces it."""

import copy
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ranvier.activations import Activation
from ranvier.adapters import get_adapter
from ranvier.losses import Loss
from ranvier.network import Network
from ranvier.reporting.formatting import format_count, format_number
from ranvier.reporting.models import get_column_names
from ranvier.tables import Role
from ranvier.training.training_record import get_training_record

MAX_COLUMNS, _MAX_STATISTICS_ROWS = 300, 10_000
_QUOTING_CLAUSE = re.compile(r"""(?:^|[;,:.] )(?:(?![;,:.] ).)*?(?<!\w)['"].*""", re.DOTALL)
"""Matches from the first clause that quotes a value to the end of the text."""
_VALUE_LIST_PARAMETERS = "categories", "vocabulary"
"""The parameters of scikit-learn's encoders that list a column's values."""
_ROLE_LABELS = {
    Role.NUMBER: "numeric",
    Role.CATEGORY: "categorical",
    Role.DATE: "datetime",
    Role.TEXT: "text",
    Role.CATEGORY_AND_TEXT: "categorical and text",
}


class ColumnSummary(NamedTuple):
    column: str
    role: str
    is_used: bool
    reason: str


class SchemaSummary(NamedTuple):
    summary: str
    columns: list[ColumnSummary]
    """Excluded columns first; at most `MAX_COLUMNS`."""
    column_count: int


def describe_model(model: Any) -> str:
    inner = get_adapter(model).inner
    name, (sizes, *other_members) = type(inner.model).__name__, inner.layer_sizes
    if other_members:
        return f"{name}, an ensemble of {len(inner.layer_sizes)} networks"
    shape = "-".join(map(str, sizes)) if len(sizes) < 8 else f"with {len(sizes) - 2} hidden layers"
    return f"{name} {shape}"


def get_trend_column(model: Any) -> str | None:
    """Return the name of the column along which a tabular ``model`` continues a trend."""
    trend = model.ensemble_.target_transform.trend
    return None if trend is None else str(model.encoder_.inputs[trend.input_index])


def summarize_schema(model: Any, X: Any, show_rows: bool) -> SchemaSummary:
    adapter = get_adapter(model)
    if adapter.encoder:
        schema = adapter.encoder.schema
        counts = Counter(column.role for column in schema.values())
        totals = [
            f"{counts[role]:,} {label}" for role, label in _ROLE_LABELS.items() if counts[role]
        ]
        totals += [f"{len(schema.left_out):,} excluded"] * bool(schema.left_out)
        columns, trend_column = [], get_trend_column(model)
        for name, column in schema.items():
            reason = column.reason if show_rows else _remove_quoted_values(column.reason)
            if name == trend_column:
                reason += " Predictions continue its trend outside the training range."
            columns.append(ColumnSummary(name, column.role, column.role.is_used, reason))
        columns.sort(key=lambda column: column.is_used)
        summary = f"{format_count(len(schema), 'column')}: {', '.join(totals)}."
        return SchemaSummary(summary, columns[:MAX_COLUMNS], len(schema))

    names, preprocessing = get_column_names(X), "with no scaling or encoding"
    if steps := adapter.preprocessors:
        preprocessing = f"preprocessed by {', '.join(type(step).__name__ for step in steps)}"
    if descriptions := _describe_columns(X):
        pairs = zip(names, descriptions, strict=False)
        columns = [ColumnSummary(name, Role.NUMBER, True, text) for name, text in pairs]
    else:
        columns = [ColumnSummary(name, "input", True, "Handled by the pipeline.") for name in names]
    summary = f"{format_count(len(names), 'column')}, {preprocessing}."
    return SchemaSummary(summary, columns[:MAX_COLUMNS], len(names))


def _remove_quoted_values(reason: str) -> str:
    """Truncate a column's reason before its first quoted value. Saved models hold reasons as text.

    >>> _remove_quoted_values("It has 1,200 values; the most frequent is 'Smith, J.'.")
    'It has 1,200 values.'
    """
    return _QUOTING_CLAUSE.sub(".", reason).lstrip(".")


def _describe_columns(X: Any) -> list[str]:
    """Describe the first `MAX_COLUMNS` columns, or none unless all of ``X`` is numeric."""
    rows = X[:: X.shape[0] // _MAX_STATISTICS_ROWS + 1]
    rows = rows[:, :MAX_COLUMNS].toarray() if issparse(rows) else np.asarray(rows)
    if rows.dtype.kind not in "biuf":
        return []
    columns = np.ma.masked_invalid(rows.reshape(len(rows), -1)[:, :MAX_COLUMNS].astype(float))
    means, stds = columns.mean(0).filled(np.nan), columns.std(0).filled(np.nan)
    is_constant = (columns.min(0) == columns.max(0)).filled(False)  # Its mean would leak a cell.
    return [
        "Constant in the sampled rows."
        if constant
        else f"Mean {format_number(mean)}, standard deviation {format_number(std)}."
        for mean, std, constant in zip(means, stds, is_constant, strict=True)
    ]


def generate_reproduction_code(
    model: Any, training: Mapping[str, Any] | None, arguments: list[str], show_rows: bool
) -> str:
    """Return code that trains a model like ``model`` and calls `report` with ``arguments``."""
    weights = "".join(f", {text}" for text in arguments if text.startswith("sample_weight"))
    call = f"rv.report({', '.join(['model', 'X', 'y', *arguments])})"
    if not isinstance(model, Network):
        model = model if show_rows else _remove_value_lists(model)
        source = model.__repr__(N_CHAR_MAX=5000).replace("\n", "\n" + " " * len("model = "))
        return f"model = {source}\nmodel.fit(X, y{weights})\n{call}"
    *hidden, output = map(_format_source, model.activations)
    architecture = [str(list(model.sizes))]
    architecture += [f"[{', '.join(hidden)}]"] if len(set(hidden)) > 1 else hidden[:1]
    architecture += [f"output={output}", f"dtype={model.dtype.name!r}"]
    architecture += [f"normalization={model.normalization!r}"] * bool(model.normalization)
    record = get_training_record(model)
    options = (record.options | {"epochs": record.epochs} if record else {}) | dict(training or {})
    keywords = "".join(
        f", {name}={_format_source(value)}"
        for name, value in options.items()
        if np.any(value) or (name, value) == ("batch_size", None)
    )
    fit = f"rv.train(model, X, y{keywords}{weights})" if options else "# Unknown training options."
    return f"model = rv.Network({', '.join(architecture)})\n{fit}\n{call}"


def _remove_value_lists(model: Any) -> Any:
    """Return an estimator like ``model``, with a placeholder for each list of a column's values."""
    placeholders = {
        name: "..."
        for name, value in model.get_params().items()
        if name.rpartition("__")[2] in _VALUE_LIST_PARAMETERS and not isinstance(value, str | None)
    }
    return copy.deepcopy(model).set_params(**placeholders) if placeholders else model


def _format_source(value: Any) -> str:
    """
    >>> from ranvier import losses, optimizers
    >>> _format_source(losses.huber), _format_source(optimizers.SGD())
    ('rv.losses.huber.using(delta=1.0)', 'rv.optimizers.SGD()')
    """
    if isinstance(value, Activation | Loss):
        module = "losses" if isinstance(value, Loss) else "activations"
        arguments = ", ".join(f"{name}={number!r}" for name, number in value.parameters.items())
        return f"rv.{module}.{value.name}.using({arguments})" if arguments else repr(value.name)
    package, _, module = type(value).__module__.partition(".")
    return f"rv.{module}.{value!r}" if package == "ranvier" else repr(value)
