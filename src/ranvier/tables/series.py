"""A column interface for NumPy arrays and for Polars, pandas and Arrow columns."""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ranvier.tables.column_names import quote
from ranvier.tables.scalars import CellError, parse_number, to_category_text

Floats = NDArray[np.float64]
Factorization = tuple[list[Any], NDArray[np.intp]]
"""The distinct values of a column, and each row's index among them."""
Dictionary = tuple[list[Any], NDArray[np.integer]]
"""Like a factorization, but a value may be unused, and the index of the last may be -1."""

NUMERIC_CELL_TYPES = {float, int, bool, type(None)}
NUMERIC_DTYPES = {pl.Int32, pl.Int64, pl.Float32, pl.Float64}
MIN_POLARS_FACTORIZE_ROWS = 4000
"""Below this many rows, a Python dictionary is faster than Polars' query planning."""
_MIN_PANDAS_FACTORIZE_ROWS = 400
_MAX_LISTED_CATEGORIES = 200
"""Up to this many categories, listing all is faster than `pandas.Categorical.tolist`."""
_PROBE_ROWS, _MAX_PROBE_VALUES = 1000, 50
"""If the first rows have so few distinct values, they probably have all of them."""


class StorageType(Enum):
    """The class of a column's dtype."""

    NUMERIC = auto()
    DATETIME = auto()
    CATEGORICAL = auto()
    OBJECT = auto()
    """Text, or Python objects."""
    STRING_ARRAY = auto()
    """An array of text, in which numbers have become text too."""
    NESTED = auto()


_STORAGES_BY_KIND = {
    **dict.fromkeys("biufm", StorageType.NUMERIC),
    **dict.fromkeys("UST", StorageType.STRING_ARRAY),
    "M": StorageType.DATETIME,
    "O": StorageType.OBJECT,
}


class Column(ABC):
    """A column that stays in its source library."""

    def __init__(self, name: str, storage: StorageType, source: Any) -> None:
        self.name, self.storage, self._source = name, storage, source
        self._factorization: Factorization | None = None

    @abstractmethod
    def to_floats(self) -> Floats:
        """Return numbers, or timestamps as seconds since 1970, with NaN where missing."""

    def to_numbers(self) -> NDArray[Any]:
        """Like `to_floats`, but in the source's own real dtype where that saves a copy."""
        return self.to_floats()

    def factorize(self) -> Factorization:
        if self._factorization is None:
            if self.storage is StorageType.NESTED:
                raise ValueError(f"Column {quote(self.name)} holds lists or records.")
            self._factorization = self._compute_factorization()
        return self._factorization

    @cached_property
    def texts(self) -> pl.Series:
        """The cells as a file would hold them: stripped text, with null where they are empty."""
        cells, codes = self.factorize()
        # Polars holds only valid UTF-8, which excludes lone surrogates.
        texts = [
            text and text.encode(errors="replace").decode() for text in map(to_category_text, cells)
        ]
        return pl.Series(self.name, texts, pl.String).str.strip_chars().gather(codes)

    def to_series(self) -> pl.Series:
        """Return the column in a dtype that Polars has, and that has the same inferred type."""
        if self.storage is StorageType.NESTED:
            return pl.Series(self.name, dtype=pl.List(pl.Null)).clear(len(self._source))
        if self.storage is StorageType.NUMERIC:
            return pl.Series(self.name, self.to_floats(), nan_to_null=True)
        if self.storage is StorageType.DATETIME:
            microseconds = pl.Series(self.name, np.rint(self.to_floats() * 1e6), nan_to_null=True)
            return microseconds.cast(pl.Int64).cast(pl.Datetime("us"))
        return self.texts

    def apply(self, read: Callable[[Any], float], storage: StorageType | None = None) -> Floats:
        """Map `read` over the cells. It is skipped for finite values of type `storage`."""
        if self.storage is storage and not np.isinf(floats := self.to_floats()).any():
            return floats
        cells, codes = self._get_dictionary()
        values, errors = np.empty(len(cells)), {}
        for index, cell in enumerate(cells):
            try:
                values[index] = read(cell)
            except ValueError as error:
                errors[index] = str(error)
        if errors and (is_invalid := np.isin(np.arange(len(cells))[codes], list(errors))).any():
            row = int(is_invalid.argmax())
            raise CellError(self.name, row, errors[int(codes[row]) % len(cells)])
        return values.take(codes)

    def _get_dictionary(self) -> Dictionary:
        """Subclasses return the source's own dictionary encoding, which saves hashing the cells."""
        return self.factorize()

    @abstractmethod
    def _compute_factorization(self) -> Factorization: ...


class ArrayColumn(Column):
    def __init__(self, name: str, array: NDArray[Any]) -> None:
        array, kind, factorization = to_microseconds(array), array.dtype.kind, None
        if kind == "O":
            # Text is factorized in any case, and its distinct cells have all the types.
            if len(array) and type(array[0]) is str:
                with suppress(TypeError):  # A cell is not hashable.
                    factorization = _factorize_cells(array.tolist())
            types = set(map(type, factorization[0] if factorization else array))
            is_nested = any(
                cell_type.__hash__ is None or issubclass(cell_type, tuple) for cell_type in types
            )
            kind = "V" if is_nested else "f" if types <= NUMERIC_CELL_TYPES else kind
        if kind == "c":
            raise ValueError(f"Complex data not supported: see the column {quote(name)}.")
        super().__init__(name, _STORAGES_BY_KIND.get(kind, StorageType.NESTED), array)
        if self.storage is StorageType.OBJECT:
            self._factorization = factorization

    def to_floats(self) -> Floats:
        array: NDArray[Any] = self._source
        if array.dtype.kind in "mM":
            return np.where(np.isnat(array), np.nan, array.astype(np.int64) / 1e6)
        try:
            return array.astype(np.float64, copy=False)
        except OverflowError:
            return self.apply(parse_number)  # This names the integer that is too large.

    def to_numbers(self) -> NDArray[Any]:
        array: NDArray[Any] = self._source
        return array if array.dtype.kind in "biuf" else self.to_floats()

    def _compute_factorization(self) -> Factorization:
        if self._source.dtype.kind in "OUST":
            return _factorize_cells(self._source.tolist())
        values, codes = np.unique(self._source, return_inverse=True)
        return values.tolist(), codes


class PolarsColumn(Column):
    def __init__(self, name: str, series: pl.Series) -> None:
        super().__init__(name, _get_polars_storage(type(series.dtype)), series)

    def to_floats(self) -> Floats:
        series: pl.Series = self._source
        if type(series.dtype) is pl.Float64:
            return series.to_numpy()
        if series.dtype == pl.Time:
            series = series.cast(pl.Duration("ns"))
        if series.dtype.is_temporal():
            return ArrayColumn(self.name, series.to_numpy()).to_floats()
        if series.dtype == pl.Decimal:
            # A direct cast divides, and can be one unit in the last digit off.
            series = series.cast(pl.String)
        return series.cast(pl.Float64).to_numpy()

    def to_numbers(self) -> NDArray[Any]:
        series: pl.Series = self._source
        return series.to_numpy() if type(series.dtype) in NUMERIC_DTYPES else self.to_floats()

    @cached_property
    def texts(self) -> pl.Series:
        series: pl.Series = self._source
        is_text = series.dtype == pl.String
        return series.str.strip_chars().alias(self.name) if is_text else super().texts

    def _compute_factorization(self) -> Factorization:
        series: pl.Series = self._source
        is_text = self.storage is StorageType.CATEGORICAL or series.dtype == pl.String
        if len(series) < MIN_POLARS_FACTORIZE_ROWS or not (
            is_text or self.storage is StorageType.NUMERIC
        ):
            return _factorize_cells(series.to_list())
        if is_text:
            values, codes = _factorize_strings(series.cast(pl.String))
        else:
            values = series.drop_nulls().unique().sort().to_list()
            codes = series.rank("dense") - 1
        if series.has_nulls():
            codes = codes.cast(pl.Int64).fill_null(len(values))
        return values + [None] * series.has_nulls(), codes.to_numpy().astype(np.intp)


class PandasColumn(Column):
    """A column with a pandas extension dtype. Converting it to Polars would need pyarrow."""

    def __init__(self, name: str, array: Any) -> None:
        storage = StorageType.NUMERIC if array.dtype.kind in "biuf" else StorageType.OBJECT
        is_categorical = array.dtype.name == "category"
        super().__init__(name, StorageType.CATEGORICAL if is_categorical else storage, array)

    def to_floats(self) -> Floats:
        floats: Floats = self._source.to_numpy(np.float64, na_value=np.nan)
        return floats

    def _get_dictionary(self) -> Dictionary:
        array = self._source
        if array.dtype.name == "category" and len(array.categories) <= len(array):
            return [*array.categories.tolist(), None], array.codes
        if self._factorization is not None:
            return self._factorization
        if len(array) < _MIN_PANDAS_FACTORIZE_ROWS:
            return _factorize_cells(list_pandas_cells(array))
        codes, values = array.factorize()
        return [*values.tolist(), None], codes

    def _compute_factorization(self) -> Factorization:
        codes, values = self._source.factorize()
        cells = values.tolist() + [None] * bool(codes.min(initial=0) < 0)
        return cells, np.where(codes < 0, len(values), codes)


def wrap_polars_series(name: str, series: pl.Series) -> Column:
    if type(series.dtype) is pl.Object:
        return ArrayColumn(name, np.fromiter(series, object))
    return PolarsColumn(name, series)


def wrap_arrow_array(name: str, array: Any) -> Column:
    """Wrap a pyarrow array. Polars rejects or panics on some types, which go through Python."""
    import pyarrow as pa

    data_type, types = array.type, pa.types
    if types.is_timestamp(data_type) and data_type.tz:
        array = array.cast(pa.timestamp(data_type.unit, "UTC"))
    is_string = data_type in (pa.string(), pa.large_string(), pa.string_view())
    if is_string or (types.is_primitive(data_type) and not types.is_interval(data_type)):
        return PolarsColumn(name, pl.Series(array))
    if getattr(data_type, "extension_name", "").startswith("pandas."):
        return wrap_pandas_series(name, array.to_pandas())
    is_dictionary = types.is_dictionary(data_type)
    if is_dictionary and isinstance(data_type.value_type, pa.BaseExtensionType):
        decoded = pa.chunked_array(array).combine_chunks().dictionary_decode()
        column = wrap_arrow_array(name, decoded)
    else:
        column = ArrayColumn(name, np.fromiter(array.to_pylist(), object, len(array)))
    if is_dictionary and column.storage is not StorageType.NESTED:
        column.storage = StorageType.CATEGORICAL
    return column


def wrap_pandas_series(name: str, series: Any) -> Column:
    return wrap_pandas_array(name, get_pandas_array(series))


def get_pandas_array(series: Any) -> Any:
    """Return the array that pandas stores. For dates and durations, that is an extension array."""
    is_numpy = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return series.to_numpy() if is_numpy else series.array


def wrap_pandas_array(name: str, array: Any) -> Column:
    """Wrap a result of `get_pandas_array`."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return ArrayColumn(name, np.asarray(array))
    if hasattr(dtype, "pyarrow_dtype"):
        return wrap_arrow_array(name, array.__arrow_array__())
    if hasattr(array, "to_dense"):
        return ArrayColumn(name, array.to_dense())
    if dtype.kind == "M":
        return ArrayColumn(name, array.tz_convert(None).to_numpy())
    return PandasColumn(name, array)


def list_pandas_cells(array: Any) -> list[Any]:
    """Return the cells of a result of `get_pandas_array` as Python objects."""
    is_categorical = type(array) is not np.ndarray and array.dtype.name == "category"
    if is_categorical and len(array.categories) <= _MAX_LISTED_CATEGORIES:
        return list(map([*array.categories.tolist(), None].__getitem__, array.codes.tolist()))
    cells: list[Any] = array.tolist()
    return cells


def to_microseconds(array: NDArray[Any]) -> NDArray[Any]:
    """Cast dates and durations to microseconds, and return other arrays unchanged."""
    kind = array.dtype.kind
    return array.astype(f"{kind}8[us]", copy=False) if kind in "mM" else array


@cache
def _get_polars_storage(dtype: type[pl.DataType]) -> StorageType:
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Duration, pl.Time):
        return StorageType.NUMERIC
    if dtype.is_temporal():
        return StorageType.DATETIME
    if dtype in (pl.Categorical, pl.Enum):
        return StorageType.CATEGORICAL
    return StorageType.NESTED if dtype.is_nested() else StorageType.OBJECT


def _factorize_strings(strings: pl.Series) -> tuple[list[Any], pl.Series]:
    """Return the distinct strings, and each row's index among them or null."""
    values = [x for x in dict.fromkeys(strings.slice(0, _PROBE_ROWS).to_list()) if x is not None]
    if len(values) <= _MAX_PROBE_VALUES:
        codes = strings.cast(pl.Enum(values), strict=False)
        if codes.null_count() == strings.null_count():
            return values, codes.to_physical()
        distinct = strings.filter(codes.is_null()).drop_nulls().unique()
        distinct = pl.Series(values, dtype=pl.String).append(distinct)
    else:
        distinct = strings.drop_nulls().unique()
    return distinct.to_list(), strings.cast(pl.Enum(distinct)).to_physical()


def _factorize_cells(cells: list[Any]) -> Factorization:
    indices: dict[Any, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(indices.__getitem__, cells), np.intp, len(cells))
    return list(indices), codes
