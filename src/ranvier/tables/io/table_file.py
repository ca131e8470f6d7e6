"""Select a reader by a file's content, and decide whether the file has to be streamed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path

from ranvier.tables.io.csv import read_csv_batches
from ranvier.tables.io.input_files import (
    SAMPLE_BYTES,
    SIGNATURE_BYTES,
    ZIP_SIGNATURE,
    check_encoding,
    check_signature,
    detect_encoding,
    is_parquet,
    read_first_bytes,
)
from ranvier.tables.io.json_lines import JSON_START, read_json_batches
from ranvier.tables.io.layout import extract_data_rows
from ranvier.tables.io.parquet import count_cells, read_parquet_batches
from ranvier.tables.io.raw_table import RawTable, concatenate_tables
from ranvier.tables.io.row_filters import EmptyRowFilter, drop_last_rows
from ranvier.tables.io.text_blocks import read_text_blocks
from ranvier.tables.value_formats import FileOptions

BATCH_BYTES = 1 << 22
# Each block has an overhead per column, so a file that is read into memory uses larger ones.
IN_MEMORY_BLOCK_BYTES = 1 << 23
# The thresholds are constants, so that a fit gives the same result on every machine.
MAX_IN_MEMORY_CELLS = 20_000_000
"""A fit takes about 30 bytes for each cell that it holds."""
MAX_IN_MEMORY_TEXT_BYTES = 150_000_000


class TableFile:
    """A table that can be iterated any number of times, also while it is being read."""

    def __init__(
        self,
        path: Path,
        *,
        in_memory: bool,
        options: FileOptions,
        expected: Sequence[str] = (),
    ) -> None:
        check_encoding(options.encoding or "utf-8")
        self.path, self.in_memory, self.options = path, in_memory, options
        self.encoding, self.expected = options.encoding, expected
        self.is_parquet = is_parquet_table(path)
        if not self.is_parquet:
            check_signature(read_first_bytes(path, SIGNATURE_BYTES))

    def read_batches(
        self, on_message: Callable[[str], None] = lambda _: None
    ) -> Iterator[RawTable]:
        """Yield the rows of data, in one batch if `in_memory` is set."""
        if self.is_parquet:
            batches = read_parquet_batches(self.path, self.in_memory)
            yield from drop_last_rows(batches, self.options.footer_rows)
        elif read_first_bytes(self.path).startswith(ZIP_SIGNATURE):
            from ranvier.tables.io.xlsx import read_sheet  # Only a workbook needs its imports.

            batch = read_sheet(self.path, self.options.sheet, on_message)
            yield from extract_data_rows(lambda: [batch], self.options, on_message, self.expected)
        else:
            yield from self._read_text_batches(on_message)

    def _read_text_batches(self, on_message: Callable[[str], None]) -> Iterator[RawTable]:
        self.encoding = self.encoding or detect_encoding(self.path, on_message)
        size = IN_MEMORY_BLOCK_BYTES if self.in_memory else BATCH_BYTES
        blocks = partial(read_text_blocks, self.path, self.encoding)
        start = next((block for block in blocks(SAMPLE_BYTES) if not block.isspace()), None)
        if start is None:
            raise ValueError("The file is empty.")
        if match := JSON_START.match(start):
            if match[1]:
                raise ValueError("The file holds a JSON list. Save it as JSON Lines or CSV.")
            yield from self._filter_json_batches(read_json_batches(blocks, size), on_message)
        else:

            def read_csv() -> Iterable[RawTable]:
                return self._concatenate_if_in_memory(read_csv_batches(blocks(size)))

            # An in-memory file is parsed only once.
            read = cache(read_csv) if self.in_memory else read_csv
            yield from extract_data_rows(read, self.options, on_message, self.expected)

    def _filter_json_batches(
        self, batches: Iterator[RawTable], on_message: Callable[[str], None]
    ) -> Iterator[RawTable]:
        empty_rows, last_line = EmptyRowFilter(self.options), 0
        records = drop_last_rows(empty_rows.apply(batches), self.options.footer_rows)
        for batch in self._concatenate_if_in_memory(records):
            last_line = batch.lines[-1]
            yield batch
        if not last_line:
            raise ValueError("The file holds only records without values.")
        empty_rows.report(0, last_line, on_message)

    def _concatenate_if_in_memory(self, batches: Iterator[RawTable]) -> Iterable[RawTable]:
        if self.in_memory and (first := next(batches, None)):
            return [concatenate_tables(chain([first], batches))]
        return batches


def is_parquet_table(file: Path) -> bool:
    return file.is_dir() or is_parquet(read_first_bytes(file))


def is_large_file(file: Path) -> bool:
    """Whether to stream a directory or an uncompressed file. A workbook cannot be streamed."""
    if is_parquet_table(file):
        return count_cells(file) > MAX_IN_MEMORY_CELLS
    is_workbook = read_first_bytes(file).startswith(ZIP_SIGNATURE)
    return not is_workbook and file.stat().st_size > MAX_IN_MEMORY_TEXT_BYTES
