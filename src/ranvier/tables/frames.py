"""A zero-copy table interface for data frames of any library, arrays and lists."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ranvier.tables.arrow_types import normalize_extension_types
from ranvier.tables.limits import check_column_count
from ranvier.tables.series import (
    NUMERIC_DTYPES,
    ArrayColumn,
    Column,
    get_pandas_array,
    list_pandas_cells,
    to_microseconds,
    wrap_arrow_array,
    wrap_pandas_array,
    wrap_polars_series,
)

BASIC_DTYPES = {pl.String, pl.Categorical, pl.Boolean, pl.Date, *NUMERIC_DTYPES}


class Table(ABC):
    """Rows and named columns. An array's columns are called x0, x1 and so on."""

    has_names = True
    max_scalar_path_rows = 32
    """Up to this row count, encoding cell by cell is faster than column by column."""

    def __init__(self, source: Any, labels: list[Any]) -> None:
        check_column_count(len(labels))
        self._source, self.height = source, len(source)
        self.labels = labels
        """The original column labels, which may be duplicated and of any type."""
        self.names = _deduplicate_names(labels)

    @abstractmethod
    def get_column(self, index: int) -> Column: ...

    @abstractmethod
    def to_rows(self) -> Sequence[Sequence[Any]]:
        """Return the cells as Python objects."""

    def to_columns(self) -> Sequence[Sequence[Any]]:
        """Return the transpose of `to_rows`, for a table with at least one row."""
        return list(zip(*self.to_rows(), strict=True))

    def take(self, rows: slice | NDArray[np.intp]) -> Self:
        return type(self)(self._source[rows], self.labels)

    def select_columns(self, indices: list[int]) -> Self:
        return type(self)(self._select_source(indices), [self.labels[index] for index in indices])

    def to_series(self, index: int) -> Any:
        """Return a column as a named pandas or Polars series, for use as ``y``."""
        return pl.Series(self.names[index], self._source[:, index].tolist(), strict=False)

    def _select_source(self, indices: list[int]) -> Any:
        return self._source[:, indices]


class ArrayTable(Table):
    has_names = False

    def get_column(self, index: int) -> Column:
        return ArrayColumn(self.names[index], self._source[:, index])

    def to_rows(self) -> Sequence[Sequence[Any]]:
        rows: list[list[Any]] = to_microseconds(self._source).tolist()
        return rows


class RecordTable(ArrayTable):
    """An object array with named columns, from dicts or from a pandas row."""

    has_names = True

    @classmethod
    def from_records(cls, records: Sequence[Any]) -> Self:
        """A key that only some of ``records`` have is a missing value in the others."""
        for index, record in enumerate(records):
            if not isinstance(record, Mapping):
                actual = type(record).__name__
                raise TypeError(f"Row 0 of X is a dict, but row {index} is of type {actual}.")
        labels = list(dict.fromkeys(key for record in records for key in record))
        return cls.from_rows([list(map(record.get, labels)) for record in records], labels)

    @classmethod
    def from_mapping(cls, data: Mapping[Any, Any]) -> Self:
        """``data`` maps names to the cells of one row, or to columns if all are sequences."""
        columns = list(data.values())
        if not columns or not all(isinstance(x, list | tuple) or np.ndim(x) for x in columns):
            return cls.from_rows([columns], list(data))
        if len(lengths := set(map(len, columns))) > 1:
            raise ValueError(f"The columns of X must have equal lengths; got {sorted(lengths)}.")
        return cls.from_rows(list(zip(*columns, strict=True)), list(data))

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]], labels: list[Any]) -> Self:
        # Unlike np.array, this does not unpack a cell that is a list.
        cells = np.fromiter((cell for row in rows for cell in row), object)
        return cls(cells.reshape(len(rows), len(labels)), labels)


class PolarsTable(Table):
    def to_series(self, index: int) -> Any:
        return self._source.to_series(index)

    def get_column(self, index: int) -> Column:
        return wrap_polars_series(self.names[index], self._source.to_series(index))

    def to_rows(self) -> Sequence[Sequence[Any]]:
        rows: list[tuple[Any, ...]] = self._source.rows()
        return rows


class PandasTable(Table):
    @property
    def max_scalar_path_rows(self) -> int:  # type: ignore[override]
        # For some Arrow types, pandas gives other objects than pyarrow does, or none.
        return 0 if any(hasattr(array.dtype, "pyarrow_dtype") for array in self._arrays) else 200

    def get_column(self, index: int) -> Column:
        return wrap_pandas_array(self.names[index], self._arrays[index])

    @cached_property
    def _arrays(self) -> list[Any]:
        """Each column's NumPy or extension array, which must not be modified."""
        # The public accessors create a series for each column, which takes 50 times as long.
        if iterate_arrays := getattr(self._source, "_iter_column_arrays", None):
            return list(iterate_arrays())
        return [get_pandas_array(series) for _, series in self._source.items()]

    def to_rows(self) -> Sequence[Sequence[Any]]:
        return list(zip(*self.to_columns(), strict=True))

    def to_columns(self) -> Sequence[Sequence[Any]]:
        return list(map(list_pandas_cells, self._arrays))

    def take(self, rows: slice | NDArray[np.intp]) -> Self:
        return type(self)(self._source.iloc[rows], self.labels)

    def to_series(self, index: int) -> Any:
        return self._source.iloc[:, index]

    def _select_source(self, indices: list[int]) -> Any:
        return self._source.iloc[:, indices]


class ArrowTable(Table):
    max_scalar_path_rows = 0

    def get_column(self, index: int) -> Column:
        return wrap_arrow_array(self.names[index], self._source.column(index))

    def to_rows(self) -> Sequence[Sequence[Any]]:
        return list(zip(*(column.to_pylist() for column in self._source.columns), strict=True))

    def take(self, rows: slice | NDArray[np.intp]) -> Self:
        source = self._source[rows] if isinstance(rows, slice) else self._source.take(rows)
        return type(self)(source, self.labels)

    def to_series(self, index: int) -> Any:
        return pl.Series(self.names[index], self._source.column(index))

    def _select_source(self, indices: list[int]) -> Any:
        return self._source.select(indices)


def as_table(data: Any) -> Table:
    """Wrap ``data``: a frame of any library that Narwhals supports, an array, or a list of rows.

    A row may be a dict. A single dict, or a pandas series with names as its index, is one row.

    >>> table = as_table([[1.5, "north"], [2, None]])
    >>> table.names, table.to_rows()
    (['x0', 'x1'], [[1.5, 'north'], [2, None]])
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, pl.DataFrame):
        # The check avoids the cost of a lazy query in a single-row prediction.
        is_basic = BASIC_DTYPES.issuperset(map(type, data.dtypes))
        return PolarsTable(data if is_basic else normalize_extension_types(data), data.columns)
    if is_pandas_frame(data):
        return PandasTable(data, data.columns.tolist())
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and isinstance(data, pyarrow.Table | pyarrow.RecordBatch):
        return ArrowTable(data, data.column_names)
    if isinstance(data, Mapping) and not hasattr(type(data), "toarray"):  # A DOK matrix is a dict.
        return RecordTable.from_mapping(data)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return RecordTable.from_records(data)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series) and data.index.inferred_type == "string":
        return RecordTable.from_rows([data.tolist()], data.index.tolist())
    if not isinstance(data, np.ndarray | list | tuple):
        import narwhals

        frame = narwhals.from_native(data, pass_through=True)
        if isinstance(frame, narwhals.LazyFrame):
            frame = frame.collect()
        if isinstance(frame, narwhals.DataFrame):
            return as_table(frame.to_polars())
    array = as_array(data, "X")
    if array.ndim != 2:
        raise ValueError(
            f"X must be a frame, or have rows and columns, but its shape is {array.shape}. Reshape"
            " your data: X.reshape(-1, 1) makes one column of it, and X.reshape(1, -1) one row."
        )
    return ArrayTable(array, [f"x{index}" for index in range(array.shape[1])])


def as_array(data: Any, name: str) -> NDArray[Any]:
    """Convert ``data`` to an array without changing cell types. ``name`` is used in errors."""
    if hasattr(type(data), "toarray"):
        raise TypeError(
            f"{name} is a sparse matrix; pass {name}.toarray(), or use an MLP estimator"
        )
    if isinstance(data, np.ma.MaskedArray):
        return np.array(data.tolist(), object)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must have equally many cells in each row: {error}") from None
    # Beside text, NumPy turns numbers into text too.
    if array.dtype.kind in "US" and isinstance(data, list | tuple):
        return np.array(data, object)
    return array


def is_pandas_frame(data: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def _deduplicate_names(labels: list[Any]) -> list[str]:
    """Append a counter to each duplicate name.

    >>> _deduplicate_names(["a", 7, "a"])
    ['a', '7', 'a (2)']
    """
    names = list(map(str, labels))
    existing = set(names)
    if len(existing) < len(names):
        counts: Counter[str] = Counter()
        for index, name in enumerate(names):
            counts[name] += 1
            while counts[name] > 1 and f"{name} ({counts[name]})" in existing:
                counts[name] += 1
            if counts[name] > 1:
                names[index] = f"{name} ({counts[name]})"
    return names
