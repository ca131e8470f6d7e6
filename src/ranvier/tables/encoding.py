"""Encode the rows of a table as a matrix of numbers and category indices."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ranvier.tables.block_encoder import BlockEncoder, EncodingPlan
from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.column_encoders import DatetimeEncoder, NumericEncoder, sort_distinct
from ranvier.tables.column_names import MAX_LISTED_NAMES, find_columns, normalize_name, quote
from ranvier.tables.encoder_types import ColumnEncoder
from ranvier.tables.frame_parser import TEXT_STORAGES, FrameParser
from ranvier.tables.frames import Table, as_table
from ranvier.tables.limits import MAX_ENCODED_NUMBERS
from ranvier.tables.numbers import parse_missing_numbers
from ranvier.tables.out_of_distribution import OutOfDistributionCounts
from ranvier.tables.roles import (
    NUMBERS,
    are_plain_numbers,
    infer_column_role,
    resolve_requested_roles,
)
from ranvier.tables.schema import ColumnInfo, Role, Schema
from ranvier.tables.series import Column, Floats, StorageType
from ranvier.tables.text.encoder import TextEncoder, validate_text_lengths
from ranvier.tables.value_formats import ParseOptions, ValueFormat

VALUE_ENCODERS: dict[Role, type[NumericEncoder]] = {
    Role.NUMBER: NumericEncoder,
    Role.DATE: DatetimeEncoder,
}
MAX_STANDARD_ERRORS = 3
"""More unseen categories than this above their training rate trigger a warning."""
MIN_OUTLIER_FRACTION = 0.005
"""Any long table has a few outliers, so a smaller fraction triggers no warning."""


class NoUsableColumnError(ValueError):
    """Every column of ``schema`` is left out."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.schema = schema

    def __str__(self) -> str:
        reasons = [f"{quote(name)} ({info.role})" for name, info in self.schema.items()]
        detail = f": {', '.join(reasons[:MAX_LISTED_NAMES])}" if reasons else " beside the target"
        return f"No column is left to learn from{detail}."


@dataclass(frozen=True)
class Encoder:
    """The fitted role of each column, and a column encoder for each used one.

    A number is unchanged, a category becomes its index or -1, and a missing value NaN.

    >>> import polars as pl
    >>> encoder = Encoder.fit(pl.DataFrame({"size": [1, 2, 3, 4], "hue": ["red", "blue"] * 2}))
    >>> encoder.inputs, encoder.categories
    (('hue', 'size'), (2, 0))
    >>> encoder.encode(pl.DataFrame({"Size": [7, None], "hue": ["Blue", "pink"]})).tolist()
    [[0.0, 7.0], [-1.0, nan]]
    """

    schema: Schema
    encodings: Mapping[str, ColumnEncoder]
    """In the order of the inputs."""
    has_names: bool
    """Whether the training data had column names. If not, columns are matched by position."""
    options: ParseOptions = field(default_factory=ParseOptions)

    def __post_init__(self) -> None:
        self.categories: tuple[int, ...]
        self._names: list[str]
        self._indices: list[int]
        self._plan: EncodingPlan
        indices = {name: index for index, name in enumerate(self.schema)}
        vars(self).update(
            categories=tuple(size for item in self.encodings.values() for size in item.sizes),
            _plan=EncodingPlan.from_encodings(self.encodings),
            _names=list(self.schema),
            _indices=[indices[name] for name in self.encodings],
        )

    @classmethod
    def fit(
        cls,
        data: Any,
        columns: Mapping[Any, str] | None = None,
        options: ParseOptions | None = None,
    ) -> Self:
        """Fit the encoder to training rows.

        Args:
            data: A data frame, a 2D array or a list of rows.
            columns: Roles that override the inferred ones, as in ``{"zip": "category"}``.
            options: How to parse ambiguous text, both in fitting and in encoding.
        """
        table, options = as_table(data), options or ParseOptions()
        if not table.height:
            raise ValueError("The table has no rows to learn from.")
        roles = resolve_requested_roles(table.names, columns or {})
        parser = FrameParser(table, options)
        infos, encodings = {}, {}
        for index, name in enumerate(table.names):
            infos[name], encoding = _fit_column(
                table.get_column(index), parser, table.has_names, roles.get(name), options
            )
            if encoding is not None:
                encodings[name] = encoding
        if not encodings:
            raise NoUsableColumnError(Schema(infos))
        # Sorted, so that the order of the columns has no effect on the result.
        order = sorted(encodings, key=lambda name: (normalize_name(name), name))
        return cls(Schema(infos), {key: encodings[key] for key in order}, table.has_names, options)

    def with_formats(self, formats: Mapping[str, ValueFormat]) -> Self:
        """Return a copy with ``formats``, by column name, for the columns that a reader parsed."""
        encodings = dict(self.encodings)
        for name in formats.keys() & encodings.keys():
            encoding = encodings[name]
            if isinstance(encoding, NumericEncoder) and not encoding.value_format:
                encodings[name] = replace(encoding, value_format=formats[name])
        return replace(self, encodings=encodings)

    @property
    def column_types(self) -> dict[str, ValueFormat | tuple[str, ...]]:
        """The `read_batches` type of each used column, in the order of the table."""
        return {name: _get_column_type(self.encodings[name]) for name in self.schema.used}

    @property
    def text_encodings(self) -> dict[str, TextEncoder]:
        return {name: x for name, x in self.encodings.items() if isinstance(x, TextEncoder)}

    def get_column(self, table: Table, name: str) -> Column:
        """Return the column of ``table`` that matches the used column ``name``."""
        return table.get_column(self._find_indices(table)[list(self.encodings).index(name)])

    @property
    def inputs(self) -> tuple[str, ...]:
        """A name for each input. `categories` gives each one's count, or 0 for a number."""
        names = []
        for name, encoding in self.encodings.items():
            if isinstance(encoding, TextEncoder):
                names += encoding.get_input_names(name)
                continue
            features = encoding.calendar_features if isinstance(encoding, DatetimeEncoder) else ()
            names += [name, *(f"{name} ({feature})" for feature in features)]
        return tuple(names)

    def encode(self, data: Any) -> Floats:
        """Return the rows of ``data`` as a float64 matrix of shape (rows, inputs)."""
        table, width = as_table(data), len(self.categories)
        if table.height * width > MAX_ENCODED_NUMBERS:
            raise MemoryError(
                f"{table.height:,} rows of {width:,} inputs exceed the limit of "
                f"{MAX_ENCODED_NUMBERS:,} numbers. Use fewer rows, or drop some columns."
            )
        return self.map(table, lambda values: values)

    def map(
        self,
        data: Any,
        function: Callable[[Floats], Floats],
        on_out_of_distribution: Callable[[OutOfDistributionCounts], None] | None = None,
    ) -> Floats:
        """Encode ``data`` chunk by chunk, and concatenate the results of ``function``.

        A chunk has shape (rows, inputs), and is column-major unless it has few rows.
        ``on_out_of_distribution`` is called once if there are unseen categories or outliers.
        """
        return self.map_parallel(
            data, lambda values, _: function(values), 1, on_out_of_distribution
        )

    def map_parallel(
        self,
        data: Any,
        function: Callable[[Floats, int | None], Floats],
        max_threads: int | None,
        on_out_of_distribution: Callable[[OutOfDistributionCounts], None] | None = None,
    ) -> Floats:
        """Like `map`, with concurrent calls of ``function(chunk, max_threads_per_chunk)``."""
        counts: list[NDArray[np.intp]] = []
        results = self._create_block_encoder(data).map_chunks(function, max_threads, counts.append)
        if on_out_of_distribution and counts:
            on_out_of_distribution(self._summarize_counts(np.sum(counts, axis=0), len(results)))
        return results

    def count_for_warnings(self, data: Any) -> OutOfDistributionCounts:
        """Count by column the cells that `map` passes to ``on_out_of_distribution``."""
        table, counts = as_table(data), list[OutOfDistributionCounts]()
        self.map(table, lambda values: values[:, :0], counts.append)
        return counts[0] if counts else OutOfDistributionCounts(table.height)

    def format_warnings(self, counts: OutOfDistributionCounts) -> list[str]:
        """Return the warning messages for ``counts``, which come from `map`.

        Where training had rare values, new rows are expected to have some unseen ones.
        """
        unseen = Counter[str]()
        for name, count in counts.unseen.items():
            encoding = self.encodings[name]
            assert isinstance(encoding, CategoricalEncoder)
            expected = encoding.unseen_fraction * counts.rows
            if count > expected + MAX_STANDARD_ERRORS * math.sqrt(2 * expected):
                unseen[name] = count
        min_count = MIN_OUTLIER_FRACTION * counts.rows
        outliers = Counter({name: n for name, n in counts.out_of_range.items() if n >= min_count})
        significant = OutOfDistributionCounts(counts.rows, unseen, outliers)
        return significant.format_messages("Values far outside the training range")

    def count_unfamiliar(self, data: Any) -> OutOfDistributionCounts:
        """Count the unseen categories and the values outside the training range in ``data``."""
        return self._create_block_encoder(data).count_unfamiliar()

    def _create_block_encoder(self, data: Any) -> BlockEncoder:
        table = as_table(data)
        return BlockEncoder(self._plan, self.options, table, self._find_indices(table))

    def _summarize_counts(
        self, counts: NDArray[np.intp], row_count: int
    ) -> OutOfDistributionCounts:
        summary, index = OutOfDistributionCounts(row_count), 0
        for name, encoding in self.encodings.items():
            is_categorical = isinstance(encoding, CategoricalEncoder)
            by_column = summary.unseen if is_categorical else summary.out_of_range
            if counts[index]:
                by_column[name] = int(counts[index])
            index += len(encoding.sizes)
        return summary

    def _find_indices(self, table: Table) -> list[int]:
        """Return the index in ``table`` of each used column."""
        if table.names == self._names:
            return self._indices
        if table.has_names and self.has_names:
            # A name that was unique in training and is now duplicated is ambiguous.
            for label, name in zip(map(str, table.labels), table.names, strict=True):
                if name != label and label in self.encodings and name not in self.schema:
                    raise ValueError(f"Several columns are named {quote(label)}. Keep one.")
            return find_columns(table.names, list(self.encodings), reserved=self.schema)
        if len(table.names) != len(self._names):
            # scikit-learn's checks pin the first sentence.
            raise ValueError(
                f"X has {len(table.names)} features, but Ranvier is expecting {len(self._names)}"
                " features as input. Without names, columns are matched by position."
            )
        return self._indices


def _get_column_type(encoding: ColumnEncoder) -> ValueFormat | tuple[str, ...]:
    if isinstance(encoding, TextEncoder):
        return ValueFormat("text")
    if isinstance(encoding, CategoricalEncoder):
        return encoding.categories
    return encoding.get_training_format(default_unit=None)


def _fit_column(
    column: Column,
    parser: FrameParser,
    has_names: bool,
    requested_role: Role | None,
    options: ParseOptions,
) -> tuple[ColumnInfo, ColumnEncoder | None]:
    """Return a column's role and, if it is used, its encoding."""
    if column.storage is StorageType.NUMERIC and not (requested_role or options.missing_markers):
        distinct = sort_distinct(column.to_floats())
        if are_plain_numbers(column.name, distinct):
            return NUMBERS, NumericEncoder.from_distinct(distinct)
    parsed = column
    if column.storage in TEXT_STORAGES and (not requested_role or requested_role.is_text):
        validate_text_lengths(column)
    if requested_role is None:
        parsed = parser.infer(column)
    elif requested_role in VALUE_ENCODERS:
        hint = "; correct the cell, or give the column the role 'category' or 'drop'"
        parsed = parser.convert(column, VALUE_ENCODERS[requested_role].value_type, hint)
    info, categories = infer_column_role(parsed, has_names, requested_role, options.missing_markers)
    if info.role.is_text:
        return info, TextEncoder(categories, options.missing_markers or ())
    if info.role not in VALUE_ENCODERS:
        return info, categories
    is_number = info.role is Role.NUMBER
    missing_numbers = parse_missing_numbers(options.missing_markers) if is_number else ()
    encoding = VALUE_ENCODERS[info.role].fit(parsed, missing_numbers)
    if isinstance(encoding, DatetimeEncoder):
        inputs = ", ".join(["time", *encoding.calendar_features])
        info = replace(info, reason=f"{info.reason} The inputs: {inputs}.")
    return info, replace(encoding, value_format=parser.get_format(column))
