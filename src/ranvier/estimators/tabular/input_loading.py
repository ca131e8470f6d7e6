"""Open the ``X`` of ``fit``: in memory if it is small, and otherwise as a `DataSource`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from ranvier.estimators.tabular.fitting import EncodingConfig, FitArguments, ValidationArguments
from ranvier.tables import Role, as_table, read_table
from ranvier.tables.column_names import find_column
from ranvier.tables.io import table_file
from ranvier.tables.io.input_files import materialize_input
from ranvier.tables.io.parquet import collect_batches
from ranvier.tables.labels import merge_spellings
from ranvier.tables.reading import FormatCallback, emit_read_warning, read_batches
from ranvier.tables.roles import UNPARSED_ROLES, find_columns_with_role
from ranvier.tables.sources import ColumnSpec, DataSource, add_row_indices, create_file_reader


@contextmanager
def open_training_data(
    arguments: FitArguments, config: EncodingConfig, stream: bool | None, on_formats: FormatCallback
) -> Iterator[DataSource | FitArguments]:
    X, y = arguments[:2]
    is_lazy = isinstance(X, pl.LazyFrame) or (isinstance(X, pl.DataFrame) and stream)
    if isinstance(X, DataSource):
        yield X
    elif isinstance(X, str | os.PathLike):
        with materialize_input(X) as path:
            read_options = vars(config.parse_options) | {"on_formats": on_formats}
            yield _open_file(path, arguments, config, stream, read_options)
    elif is_lazy and _is_column_reference(y, config):
        lazy = X.lazy()
        spec = ColumnSpec.from_arguments(names := lazy.collect_schema().names(), *arguments[1:])
        if stream is None:
            max_rows = table_file.MAX_IN_MEMORY_CELLS // len(names)
            stream = lazy.head(max_rows + 1).select(pl.len()).collect().item() > max_rows
        if stream:
            yield DataSource(lambda: add_row_indices(collect_batches(lazy)), spec)
        else:
            yield _split_columns(lazy.collect(), spec)
    elif stream:
        raise ValueError("stream=True needs a file or a Polars frame as X, and a column name as y")
    else:
        yield _extract_named_columns(arguments, config)


def load_rows(arguments: FitArguments, config: EncodingConfig, parse: bool = True) -> FitArguments:
    """Return ``arguments`` in memory, with each column name replaced by that column of ``X``.

    Without ``parse``, a file's features stay text, for a fitted encoder to read in its formats.
    """
    if not isinstance(arguments[0], str | os.PathLike):
        return _extract_named_columns(arguments, config)
    with materialize_input(arguments[0]) as path:
        rows = _open_file(path, arguments, config, False, vars(config.parse_options), parse)
    assert not isinstance(rows, DataSource)
    return rows


def load_validation_rows(
    validation: ValidationArguments, arguments: FitArguments, config: EncodingConfig
) -> ValidationArguments:
    """``y_val`` defaults to the column that ``y`` names, and its weights likewise."""
    (X, y, weights), (_, training_y, training_weights, _) = validation, arguments
    if X is not None and y is None and _is_column_reference(training_y, config):
        y = training_y
        if weights is None and isinstance(training_weights, str):
            weights = training_weights
    if (X is None) != (y is None) or (X is None and weights is not None):
        raise ValueError("validation rows need both X_val and y_val")
    try:
        return validation if X is None else load_rows((X, y, weights, None), config)[:3]
    except ValueError as error:
        raise ValueError(f"X_val: {error}") from None


def _is_column_reference(y: Any, config: EncodingConfig) -> bool:
    """For a classifier, a list of strings is the labels."""
    is_name_list = isinstance(y, list) and set(map(type, y)) == {str}
    return isinstance(y, str) or (is_name_list and not config.target_encoder.has_classes)


def _extract_named_columns(arguments: FitArguments, config: EncodingConfig) -> FitArguments:
    X, y, *others = arguments
    if not (_is_column_reference(y, config) or any(isinstance(x, str) for x in others)):
        return arguments
    table, extracted = as_table(X), set[int]()

    def find_index(name: str) -> int:
        extracted.add(index := table.names.index(find_column(table.names, name)))
        return index

    # With an item for each row, a list of strings can be regression targets as text.
    is_name_list = isinstance(y, list) and _is_column_reference(y, config)
    if is_name_list and (len(y) != table.height or y[0] in table.names):
        y = table.select_columns(list(map(find_index, y)))
    y, weights, groups = (
        table.to_series(find_index(x)) if isinstance(x, str) else x for x in (y, *others)
    )
    features = [index for index in range(len(table.names)) if index not in extracted]
    return table.select_columns(features), y, weights, groups


def _open_file(
    path: Path,
    arguments: FitArguments,
    config: EncodingConfig,
    stream: bool | None,
    read_options: Mapping[str, Any],
    parse: bool = True,
) -> DataSource | FitArguments:
    with closing(read_batches(path, {}, note=lambda _: None, **read_options)) as batches:  # type: ignore[type-var]
        spec = ColumnSpec.from_arguments(next(batches).columns, *arguments[1:])
    # Reading these columns as text keeps a malformed number in them from failing the fit.
    as_text = find_columns_with_role(spec.features, config.columns, *UNPARSED_ROLES, Role.DROPPED)
    as_text = [*(as_text if parse else spec.features), *filter(None, [spec.group])]
    label = spec.targets[0] if config.target_encoder.has_classes else None
    if table_file.is_large_file(path) if stream is None else stream:
        read = create_file_reader(path, label, as_text, emit_read_warning, **read_options)
        return DataSource(lambda: add_row_indices(read()), spec)
    frame = read_table(path, categorical=as_text, **read_options)
    if label is not None:
        frame = frame.with_columns(merge_spellings(frame[label]))
    return _split_columns(frame, spec)


def _split_columns(frame: pl.DataFrame, spec: ColumnSpec) -> FitArguments:
    features, targets = spec.get_features(frame), spec.get_targets(frame)
    return features, targets, spec.get_weights(frame), spec.get_groups(frame)
