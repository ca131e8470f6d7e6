"""Split delimited text into batches of cells."""

import csv
import io
import operator
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ranvier.tables.io.csv_index import Integers, StructuralIndex, build_structural_index
from ranvier.tables.io.raw_table import HEADER_SAMPLE_LINES, RawTable, generate_column_names
from ranvier.tables.io.text_blocks import decode_block
from ranvier.tables.limits import (
    MAX_CELL_CHARACTERS,
    MAX_CELLS_PER_BLOCK,
    MAX_LINE_BYTES,
    check_column_count,
)

SEPARATORS = ",;\t|"
SEPARATOR_SAMPLE_BYTES = 20_000
PREFETCH_BLOCKS = 2


def read_csv_batches(blocks: Iterator[bytes]) -> Iterator[RawTable]:
    """Yield the rows in batches of equal width. Only a table of one column includes blank lines."""
    # Polars splits one block while the next is read and indexed.
    with ThreadPoolExecutor(PREFETCH_BLOCKS) as pool:
        tasks = _CsvBlockParser(blocks).generate_tasks()
        yield from filter(None, pool.map(operator.call, tasks, buffersize=PREFETCH_BLOCKS))


def _drop_blank_lines(batch: RawTable) -> RawTable:
    """Drop the lines of only spaces from a table of several columns."""
    if batch.cells.width == 1 or not (has_one_field := batch.field_counts == 1).any():
        return batch
    return batch.filter_rows(~has_one_field | (batch.cells.to_series(0) != ""))


def _detect_separator(block: bytes) -> str:
    start = next(re.finditer(rb"\n*", block)).end()  # `lstrip` would copy the block.
    lines = block[start : start + SEPARATOR_SAMPLE_BYTES].decode(errors="replace").split("\n")
    sample = "\n".join(lines[:HEADER_SAMPLE_LINES])
    present = [separator for separator in SEPARATORS if separator in sample]
    if present in ([], [","]) or (
        len(present) == 1 and all(present[0] in line for line in lines[:-1])
    ):
        return present[0] if present else ","
    import clevercsv  # It takes 0.15 s, so it is imported only when needed.

    dialect = clevercsv.Detector().detect(sample, delimiters=SEPARATORS)
    return str(dialect.delimiter) if dialect and dialect.delimiter else ","


class _CsvBlockParser:
    """Indexes the blocks sequentially, and yields tasks that can split them in parallel."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.blocks = blocks
        self.separator, self.width, self.line_offset = "", 0, 0

    def generate_tasks(self) -> Iterator[Callable[[], RawTable]]:
        remainder = b""
        for block in self.blocks:
            if not self.separator and not block.isspace():
                block = self._resolve_separator(block)
            block = remainder + block[1:] if remainder else block
            index = build_structural_index(block, self.separator or ",")
            if index is None or not len(index.field_counts):
                task, remainder = self._make_python_task(block)
            else:
                end = index.row_ends[-1]
                task = self._make_polars_task(block[: end + 1], index)
                remainder = block[end:] if end + 1 < len(block) else b""
            if len(remainder) > MAX_LINE_BYTES:
                raise self._make_quote_error(0, f"the row exceeds {MAX_LINE_BYTES:,} bytes")
            if task:
                yield task
        if remainder:
            raise self._make_quote_error(0, "the file ends first")

    def _resolve_separator(self, block: bytes) -> bytes:
        hint = re.match(rf'\n"?sep=([{SEPARATORS}]).*'.encode(), block, re.IGNORECASE)
        self.separator = hint[1].decode() if hint else _detect_separator(block)
        return b"\n" + block[hint.end() :] if hint else block

    def _make_polars_task(
        self, block: bytes, index: StructuralIndex
    ) -> Callable[[], RawTable] | None:
        line_offset = self.line_offset
        self.line_offset += int(index.line_indices[-1])
        starts, field_counts = index.line_indices[:-1] + line_offset + 1, index.field_counts
        sizes = np.diff(index.row_ends)
        if not self.separator:
            return None
        self._detect_width(field_counts, has_cells=sizes > field_counts)
        content, is_blank = block, sizes == 1
        if self.width == 1:
            field_counts = np.where(is_blank, 0, field_counts)
        elif is_blank.all():
            return None
        elif is_blank.any():
            # Each blank line would take the memory of a full row.
            content = b"\n" + np.frombuffer(block, np.uint8)[1:][~is_blank.repeat(sizes)].tobytes()
            starts, field_counts = starts[~is_blank], field_counts[~is_blank]
        schema = self._build_schema(starts, field_counts)

        def split() -> RawTable:
            try:
                cells = pl.read_csv(
                    content,
                    separator=self.separator,
                    quote_char='"' if index.uses_quotes else None,
                    has_header=False,
                    schema=schema,
                    empty_string_is_null=False,
                    missing_columns="insert",
                    truncate_ragged_lines=True,
                )
            except pl.exceptions.ComputeError as error:
                decode_block(block, line_offset)
                raise ValueError(
                    f"The text below line {line_offset} is not a table: {error}"
                ) from None
            if len(cells) < self.width:  # Each operation has a cost per column and chunk.
                cells = cells.rechunk()
            batch = RawTable(cells[1:], pl.Series(starts), pl.Series(field_counts), self.separator)
            if sizes.max() > MAX_CELL_CHARACTERS:
                batch.check_cell_sizes()
            return _drop_blank_lines(batch.strip_cells() if index.may_be_padded else batch)

        return split

    def _make_python_task(self, block: bytes) -> tuple[Callable[[], RawTable] | None, bytes]:
        """Parse literal and padded quotes with `csv`. Also return an unterminated last row."""
        lines = io.StringIO(decode_block(block, self.line_offset)).readlines()
        # The limit is shared by the whole process, so it is never lowered.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        # Only a row with an open quote reaches into the extra line.
        reader = csv.reader([*lines, "\n"], delimiter=self.separator, skipinitialspace=True)
        rows, starts, start = [], [], 0
        try:
            for row in reader:
                if reader.line_num > len(lines):
                    break
                if "\n" in "".join(row):
                    # A lenient reader lets one stray quote absorb the rows that follow it.
                    next(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
                rows.append(row)
                starts.append(self.line_offset + start + 1)
                start = reader.line_num
        except csv.Error as error:
            raise self._make_quote_error(start, str(error)) from None
        self.line_offset += start
        remainder = "".join(["\n", *lines[start:]]).encode() if lines[start:] else b""
        field_counts = np.array([len(row) for row in rows], np.int64)
        self._detect_width(field_counts, has_cells=np.array(list(map(any, rows)), bool))
        if self.width != 1:
            rows, starts = list(filter(None, rows)), list(compress(starts, rows))
            field_counts = field_counts[field_counts > 0]
        if not rows:
            return None, remainder

        schema = self._build_schema(np.array(starts), field_counts)
        padding = [""] * self.width
        cells = pl.DataFrame([(row + padding)[: self.width] for row in rows], schema, orient="row")
        batch = RawTable(cells, pl.Series(starts), pl.Series(field_counts), self.separator)
        return lambda: _drop_blank_lines(batch.strip_cells()), remainder

    def _make_quote_error(self, offset: int, reason: str) -> ValueError:
        return ValueError(
            f"Line {self.line_offset + offset + 1} opens a quote that does not close at the end "
            f"of a cell ({reason}). Close the quote or remove it."
        )

    def _detect_width(self, field_counts: Integers, has_cells: NDArray[np.bool_]) -> None:
        counts = field_counts[has_cells] if has_cells.any() else field_counts
        self.width = self.width or int(counts[:HEADER_SAMPLE_LINES].max(initial=0))

    def _build_schema(self, starts: Integers, field_counts: Integers) -> dict[str, pl.DataType]:
        check_column_count(self.width)
        if self.width * len(starts) - field_counts.sum() > MAX_CELLS_PER_BLOCK:
            # The first short rows may be a title.
            row = np.flatnonzero(field_counts < self.width)[HEADER_SAMPLE_LINES]
            raise ValueError(
                f"Line {starts[row]} has {field_counts[row]} fields, but the table has "
                f"{self.width:,}. Give the row a separator for each empty cell, or remove it."
            )
        return dict.fromkeys(generate_column_names(self.width), pl.String())
