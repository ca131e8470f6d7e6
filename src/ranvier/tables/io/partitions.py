"""List the files of a Parquet directory, and parse the Hive partitions in their paths."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from ranvier.tables.column_names import quote
from ranvier.tables.io.input_files import is_parquet, read_first_bytes

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# The glob pattern of each format's transaction log, and a reader that applies the log.
TABLE_FORMATS = {
    "_delta_log": ("Delta Lake", "polars.read_delta"),
    "metadata/*.metadata.json*": ("Iceberg", "polars.scan_iceberg"),
    ".hoodie": ("Hudi", "the hudi package"),
}


def list_parquet_files(path: Path) -> list[Path]:
    """Return the Parquet files below `path`, part 2 before part 10, or `path` if it is a file."""
    if not path.is_dir():
        return [path]
    for parent in path.resolve().parents:
        _check_table_format(parent)
    files = [
        file
        for file in _walk_files(path)
        if file.is_file() and (file.suffix == ".parquet" or is_parquet(read_first_bytes(file)))
    ]
    if not files:
        raise ValueError(f"The directory {str(path)!r} holds no Parquet files. Name a file.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def parse_partitions(root: Path, files: Sequence[Path]) -> list[pl.Series]:
    """Return a column for each `key=value` directory below `root`, with one value per file."""
    columns: dict[str, list[str | None]] = {}
    for index, file in enumerate(files):
        for name in file.relative_to(root).parts[:-1]:
            key, separator, value = name.partition("=")
            if key and separator:
                values = columns.setdefault(unquote(key), [None] * len(files))
                values[index] = None if value in ("", NULL_PARTITION) else unquote(value)
    return [_parse_values(pl.Series(key, values, pl.String)) for key, values in columns.items()]


def _parse_values(text: pl.Series) -> pl.Series:
    """Convert `text` to the first dtype that holds all its values and keeps them distinct."""
    if text.str.contains(r"^0\d+$").any():
        return text
    candidates = (
        text.cast(pl.Int64, strict=False),
        text.cast(pl.Float64, strict=False),
        text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None),
        text.str.to_date("%Y-%m-%d", strict=False),
        text.str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False),
    )
    for values in candidates:
        if values.null_count() == text.null_count() and values.n_unique() == text.n_unique():
            return values
    return text


def _walk_files(root: Path) -> Iterator[Path]:
    """As in Spark, a name that starts with `_` or `.` is metadata unless it is a partition."""
    visited = set()
    for directory, subdirectories, names in root.walk(on_error=_raise_error, follow_symlinks=True):
        if (resolved := directory.resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        if subdirectories:
            _check_table_format(directory)
        subdirectories[:] = sorted(
            name for name in subdirectories if "=" in name or not name.startswith(("_", "."))
        )
        yield from (directory / name for name in names if not name.startswith(("_", ".")))


def _raise_error(error: OSError) -> None:
    raise ValueError(f"Cannot list {error.filename!r}: {error.strerror}.")


def _check_table_format(directory: Path) -> None:
    for pattern, (name, reader) in TABLE_FORMATS.items():
        if any(directory.glob(pattern)):
            raise ValueError(
                f"The directory {quote(directory.name)} is a table in {name} format, whose Parquet "
                f"files also hold deleted rows. Read it with {reader}, then pass the data frame "
                "or save it as Parquet."
            )
