"""Apply the type inference of files to the text columns of a data frame or an array."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

import polars as pl

from ranvier.tables.frames import Table
from ranvier.tables.missing_values import MISSING_AMONG_VALUES
from ranvier.tables.scalars import parse_number
from ranvier.tables.series import Column, Floats, PolarsColumn, StorageType
from ranvier.tables.text_parser import TextColumn, TextParser
from ranvier.tables.type_inference import has_recurring_values, infer_column
from ranvier.tables.value_formats import ParseOptions, ValueFormat, ValueType

_UNTYPED_STORAGES = (StorageType.OBJECT, StorageType.STRING_ARRAY)
TEXT_STORAGES = (*_UNTYPED_STORAGES, StorageType.CATEGORICAL)
_MAY_BE_VALUE = re.compile(r"\d|^\s*(?:true|false)\s*$", re.IGNORECASE)
_INTEGER = r"^-?\d+(?:\.0)?$"


class FrameParser:
    """Parses the text columns of ``table``, or of blocks of its rows."""

    def __init__(
        self,
        table: Table,
        options: ParseOptions,
        training_formats: Mapping[str, ValueFormat] | None = None,
    ) -> None:
        self._table = table
        self._parser = TextParser(options, lambda: [_ColumnsAsSeries(table)], training_formats)

    def infer(self, column: Column, allow_codes: bool = True) -> Column:
        """Return the column as numbers or dates if its text parses as such, or else unchanged.

        With ``allow_codes``, integers that were deliberately stored as text stay text.
        """
        if column.storage not in _UNTYPED_STORAGES:
            return column
        cells = column.factorize()[0]
        present = (cell for cell in cells if cell is not None)
        if all(type(cell) is str and not _MAY_BE_VALUE.search(cell) for cell in present):
            return column
        if allow_codes and column.storage is StorageType.OBJECT and self._holds_codes(column):
            return column
        # The schema gives the role and its reason, so the reader's messages would add nothing.
        values = infer_column(TextColumn(column.texts), self._parser, lambda message: None)
        return column if values.dtype == pl.String else PolarsColumn(column.name, values)

    def convert(self, column: Column, value_type: ValueType, error_suffix: str) -> Column:
        """Return a text column as ``value_type``, and any other column unchanged."""
        if column.storage not in TEXT_STORAGES:
            return column
        values = self._parser.convert(TextColumn(column.texts), value_type, error_suffix)
        return PolarsColumn(column.name, values)

    def get_format(self, column: Column) -> ValueFormat | None:
        """Return the format of a parsed column; None if it holds no text."""
        has_text = column.storage in TEXT_STORAGES and str in map(type, column.factorize()[0])
        return self._parser.formats.get(column.name) if has_text else None

    def _holds_codes(self, column: Column) -> bool:
        """Whether recurring integers were stored as text on purpose, as store numbers are."""
        texts = column.texts.filter(column.texts != "")
        counts = texts.unique_counts()
        # A marker such as "?" is enough to make pandas keep a column of numbers as text.
        is_marked = texts.is_in(MISSING_AMONG_VALUES).any()
        recurs = len(counts) < len(texts) and has_recurring_values(counts)
        return recurs and not is_marked and _is_integer_text(column) and self._is_text_deliberate

    @cached_property
    def _is_text_deliberate(self) -> bool:
        """False for a table that was loaded without types, in which every cell is text."""
        columns = list(map(self._table.get_column, range(len(self._table.names))))
        is_typed = any(column.storage not in _UNTYPED_STORAGES for column in columns)
        return is_typed or all(map(_is_integer_text, columns))


def read_numbers(column: Column) -> Floats:
    """Return a single column, such as a target, as finite numbers, with NaN where missing."""
    if column.storage in TEXT_STORAGES:
        values = _create_column_parser(column).convert(TextColumn(column.texts), "number", "")
        column = PolarsColumn(column.name, values)
    return column.apply(parse_number, StorageType.NUMERIC)


def _create_column_parser(column: Column) -> TextParser:
    return TextParser(ParseOptions(), lambda: [{column.name: column.texts}])


def _is_integer_text(column: Column) -> bool:
    texts = column.texts.unique().drop_nulls()
    is_integer = texts.str.contains(_INTEGER) | texts.is_in(MISSING_AMONG_VALUES)
    return is_integer.all() and str in map(type, column.factorize()[0])


class _ColumnsAsSeries(Mapping[str, pl.Series]):
    """A table's columns, converted on access."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._indices = {name: index for index, name in enumerate(table.names)}

    def __getitem__(self, name: str) -> pl.Series:
        return self._table.get_column(self._indices[name]).to_series()

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)
