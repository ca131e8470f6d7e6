"""Read a Parquet file, or a directory of them, into batches that keep the stored types."""

import base64
import json
import math
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import polars as pl

from ranvier.tables.arrow_types import allow_utc_offsets, build_conversions
from ranvier.tables.column_names import escape_column_name, quote
from ranvier.tables.io.partitions import list_parquet_files, parse_partitions
from ranvier.tables.io.raw_table import RawTable
from ranvier.tables.limits import check_cell_count, check_column_count

BATCH_CELLS = 2_000_000
MAX_DECIMAL_PRECISION = 38
# The column names under which pandas and Dask store an index that has no name.
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
UTC_OFFSET = re.compile(rb"[-+]\d\d:?\d\d\0")


def read_parquet_batches(path: Path, in_memory: bool) -> Iterator[RawTable]:
    """Yield the rows in order, all at once or in batches."""
    row = 1
    with _translate_errors(path):
        dataset = _ParquetDataset(path)
        for frame in [dataset.read_all()] if in_memory else dataset.read_batches():
            yield RawTable.from_rows(frame, row)
            row += len(frame)
    if row == 1:
        raise ValueError("The file has column names but no rows of data.")


def count_cells(path: Path) -> int:
    """Count rows times columns from the file metadata."""
    with _translate_errors(path):
        return _ParquetDataset(path).cell_count


def collect_batches(frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    width = len(frame.collect_schema())
    yield from frame.collect_batches(chunk_size=BATCH_CELLS // max(width, 1))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        if isinstance(error, pl.exceptions.PanicException):
            _raise_for_list_views(path)
        problem = "A Parquet file differs from the rest or" if path.is_dir() else "The Parquet file"
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{problem} is damaged ({reason}). Export it again.") from None


def _raise_for_list_views(path: Path) -> None:
    """Polars cannot load the schema of a file with a list view, so only pyarrow can name it."""
    fields = []
    with suppress(ImportError, ValueError, OSError):
        import pyarrow.parquet

        fields = pyarrow.parquet.read_schema(list_parquet_files(path)[0])
    for field in fields:
        if "list_view<" in str(field.type):
            raise ValueError(
                f"Column {quote(field.name)} is an Arrow list view, which Polars cannot read."
                " Save the table without it, or with a plain list."
            ) from None


class _ParquetDataset:
    """One lazy scan for each file below `path`, all with the same columns."""

    def __init__(self, path: Path) -> None:
        root = path.absolute()
        files = list_parquet_files(root)
        metadata = [pl.read_parquet_metadata(file) for file in files]
        self.has_utc_offsets = any(map(_has_utc_offset, metadata))
        with self._configure_polars():
            scans = [pl.scan_parquet(file, glob=False, hive_partitioning=False) for file in files]
            self.row_counts: list[int] = [
                scan.select(pl.len().cast(pl.Int64)).collect().item() for scan in scans
            ]
            scans = list(map(_select_columns, scans))
            schema = _merge_schemas(scans, [file.relative_to(root) for file in files])
            check_column_count(len(schema))
            if len(scans) > 1:
                scans = [_conform_scan(scan, schema) for scan in scans]
            self.conversions = build_conversions(pl.concat(scans))

        # A column that a file stores takes precedence over its path and its metadata.
        indices = list(map(_get_named_range_index, metadata, self.row_counts, strict=True))
        added_names = set()
        if len(names := {name for name, _ in indices}) == 1 and not names & {"", *schema}:
            added_names = names
            scans = [
                scan.with_row_index(name).select(
                    pl.exclude(name), pl.col(name).cast(pl.Int64) * values.step + values.start
                )
                for scan, (name, values) in zip(scans, indices, strict=True)
            ]
        partitions = [
            column
            for column in parse_partitions(root, files)
            if column.name not in schema and column.name not in added_names
        ]
        self.scans = [
            scan.with_columns(
                pl.lit(column[index], column.dtype).alias(column.name) for column in partitions
            )
            for index, scan in enumerate(scans)
        ]
        self.column_count = len(schema) + len(added_names) + len(partitions)
        self.cell_count = sum(self.row_counts) * self.column_count

    def read_all(self) -> pl.DataFrame:
        check_cell_count(self.cell_count)
        return self._collect(self.scans)

    def read_batches(self) -> Iterator[pl.DataFrame]:
        """Polars' batches hold several row groups for each core, which can be gigabytes."""
        max_rows = max(BATCH_CELLS // max(self.column_count, 1), 1)
        slices: list[pl.LazyFrame] = []
        batch_rows = 0
        for scan, row_count in zip(self.scans, self.row_counts, strict=True):
            step = math.ceil(row_count / math.ceil(row_count / max_rows)) if row_count else 1
            for start in range(0, row_count, step):
                length = min(step, row_count - start)
                if batch_rows + length > max_rows:
                    yield self._collect(slices)
                    slices, batch_rows = [], 0
                slices.append(scan.slice(start, length))
                batch_rows += length
        if slices:
            yield self._collect(slices)

    def _collect(self, scans: list[pl.LazyFrame]) -> pl.DataFrame:
        with self._configure_polars():
            frame = pl.concat(scans).collect()
            return frame.with_columns(self.conversions) if self.conversions else frame

    def _configure_polars(self) -> AbstractContextManager[None]:
        return allow_utc_offsets() if self.has_utc_offsets else nullcontext()


def _has_utc_offset(metadata: dict[str, str]) -> bool:
    try:
        return bool(UTC_OFFSET.search(base64.b64decode(metadata.get("ARROW:schema", ""))))
    except ValueError:
        return False


def _get_named_range_index(metadata: dict[str, str], row_count: int) -> tuple[str, range]:
    """Return the name, or "", and the values of a `RangeIndex`, which pandas stores as metadata."""
    try:
        (index,) = json.loads(metadata["pandas"])["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        name = "" if index["name"] is None else escape_column_name(str(index["name"]))
    except KeyError, TypeError, ValueError:
        return "", range(0)
    return name if len(values) == row_count and not UNNAMED_INDEX.fullmatch(name) else "", values


def _select_columns(scan: pl.LazyFrame) -> pl.LazyFrame:
    """Drop an unnamed index, and rename the columns that Polars would parse as patterns."""
    schema = scan.collect_schema()
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > MAX_DECIMAL_PRECISION:
            raise ValueError(
                f"Column {quote(name)} is a decimal with precision {dtype.precision}; the limit "
                f"is {MAX_DECIMAL_PRECISION}. Save the column as float64."
            )
    indices = [name for name in schema if UNNAMED_INDEX.fullmatch(name)]
    if len(indices) == len(schema):
        raise ValueError("The file holds only a row index.")
    renamed = {
        name: escape_column_name(name) for name in schema if escape_column_name(name) != name
    }
    return scan.drop(indices).rename(renamed)


def _merge_schemas(scans: list[pl.LazyFrame], files: list[Path]) -> pl.Schema:
    """Return the schema of all files. A column without values may have dtype Null in some."""
    merged = scans[0].collect_schema()
    for scan, file in zip(scans[1:], files[1:], strict=True):
        schema = scan.collect_schema()
        for name in (*merged, *schema):
            expected, actual = merged.get(name, "absent"), schema.get(name, "absent")
            if name in merged and name in schema and pl.Null in (expected, actual):
                merged[name] = schema[name] if expected == pl.Null else merged[name]
            elif str(actual) != str(expected):
                raise ValueError(
                    f"The Parquet file {quote(file)} differs from the rest: column {quote(name)} "
                    f"is {actual}, not {expected}. Export it again."
                )
    return merged


def _conform_scan(scan: pl.LazyFrame, schema: pl.Schema) -> pl.LazyFrame:
    actual = scan.collect_schema()
    casts = (pl.col(name).cast(schema[name]) for name in schema if actual[name] == pl.Null)
    return scan.with_columns(casts).select(schema.names())
