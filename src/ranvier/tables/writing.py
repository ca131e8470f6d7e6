"""Write a table batch by batch, as CSV with spreadsheet formulas escaped, or as Parquet."""

import gzip
import io
import json
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import polars as pl

from ranvier.files import STANDARD_STREAM, open_atomic
from ranvier.temporary_files import get_temporary_directory
from ranvier.typing import FilePath

PARQUET_SUFFIXES = (".parquet", ".pq")
CSV_SUFFIXES = ("", ".csv", ".txt")
GZIP_LEVEL = 4
# Prefixes that make a spreadsheet evaluate a cell. Some locales accept the wide forms too.
FORMULA = r"^(?:\s*[-+=@－＋＝＠]|[\t\r\n])"
SIGNED_NUMBER = r"[-+]\p{Sc}?[.,]?\d[\d., ]*(?:[eE][-+]?\d+)? ?[%\p{Sc}]?"
# Signs alone or before words, as in +ve, have no operator, function call or cell reference.
NOT_EXECUTABLE = rf"^(?:[=@]|[-+][-+/]*|[-+][\p{{L}} ]+|{SIGNED_NUMBER})$"
# C0 and C1 control characters, and those that reverse the direction of text.
CONTROL_ESCAPES = {
    chr(code): ascii(chr(code)).strip("'")
    for code in (*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
}


class WriteResult(NamedTuple):
    """The number of rows written, and of cells and names escaped with a leading apostrophe."""

    rows: int
    escaped: int


def write_batches(batches: Iterable[pl.DataFrame], path: FilePath = STANDARD_STREAM) -> WriteResult:
    """Write frames with the same columns as one table, in bounded memory.

    Args:
        batches: The frames, in order of rows.
        path: The output, which is replaced only after the last batch. The suffix .parquet or .pq
            gives Parquet; .csv, .txt or none gives UTF-8 CSV, gzipped if .gz follows. "-" is
            standard output.
    """
    if path == STANDARD_STREAM:
        sys.stdout.flush()
        return _write_csv(batches, sys.stdout.buffer, is_terminal=sys.stdout.isatty())
    check_output_suffix(path)
    suffix = Path(path).suffix.lower()
    with open_atomic(path) as file:
        if suffix == ".gz":
            with gzip.GzipFile("", "wb", GZIP_LEVEL, file) as compressed:
                return _write_csv(batches, compressed)
        if suffix in PARQUET_SUFFIXES:
            return _write_parquet(batches, file)
        return _write_csv(batches, file, is_terminal=file.isatty())


def check_output_suffix(path: FilePath) -> None:
    """Raise a `ValueError` if the suffix of `path` names a format other than CSV or Parquet."""
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in CSV_SUFFIXES and not name.endswith(PARQUET_SUFFIXES):
        suffix += ".gz" if name.endswith(".gz") else ""
        raise ValueError(f"Cannot write {suffix} files. Name the output .csv or .parquet.")


def _write_csv(
    batches: Iterable[pl.DataFrame], file: BinaryIO | gzip.GzipFile, is_terminal: bool = False
) -> WriteResult:
    row_count = escaped_count = 0
    for index, batch in enumerate(batches):
        columns, counts = zip(*map(_escape_column, batch), strict=True)
        frames = [pl.DataFrame(columns)]
        if index == 0:
            # The names are written as a row of cells, since escaping may make two of them equal.
            names, escaped_count = _escape_column(pl.Series(batch.columns))
            frames.insert(0, pl.DataFrame([names.to_list()], orient="row"))
        escaped_count += sum(counts)
        # Through Python, a closed pipe or a full disk raises the standard exception.
        text = io.BytesIO()
        for cells in frames:
            if is_terminal:
                cells = cells.with_columns(pl.col(pl.String).str.replace_many(CONTROL_ESCAPES))
            cells.write_csv(text, include_header=False)
        file.write(text.getbuffer())
        row_count += len(batch)
    file.flush()
    return WriteResult(row_count, escaped_count)


def _escape_column(column: pl.Series) -> tuple[pl.Series, int]:
    """Return a column that CSV can hold, and the number of formulas that were escaped."""
    if column.dtype.is_nested():
        values = [
            None if cell is None else json.dumps(cell, default=str) for cell in column.to_list()
        ]
        return pl.Series(column.name, values, pl.String), 0
    if column.dtype == pl.Binary:
        return column.bin.encode("hex"), 0
    if column.dtype == pl.Duration:
        column = column.dt.to_string()
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column, 0
    text = column.cast(pl.String)
    if not (is_formula := text.str.contains(FORMULA)).any():
        return text, 0
    is_formula = (is_formula & ~text.str.contains(NOT_EXECUTABLE)).fill_null(False)
    return ("'" + text).zip_with(is_formula, text).alias(column.name), int(is_formula.sum())


def _write_parquet(batches: Iterable[pl.DataFrame], file: BinaryIO) -> WriteResult:
    if isinstance(batches, Sequence) and batches:  # They are all in memory already.
        pl.concat(batch.lazy() for batch in batches).sink_parquet(file)
        return WriteResult(sum(map(len, batches)), 0)
    # Polars cannot append to Parquet, but it can stream from files.
    row_count, paths = 0, []
    with tempfile.TemporaryDirectory(dir=get_temporary_directory()) as directory:
        for index, batch in enumerate(batches):
            paths.append(Path(directory, f"{index}.arrow"))
            batch.write_ipc(paths[-1], compression="lz4")
            row_count += len(batch)
        (pl.scan_ipc(paths, glob=False) if paths else pl.LazyFrame()).sink_parquet(file)
    return WriteResult(row_count, 0)
