"""Unparsed rows with their line numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import polars as pl

from ranvier.tables.column_names import quote
from ranvier.tables.limits import MAX_CELL_CHARACTERS, check_cell_count

# The separator, the width and the header are detected from this many lines.
HEADER_SAMPLE_LINES = 100


@dataclass(frozen=True)
class RawTable:
    """Rows of text cells, without padding, where an empty cell is an empty string.

    Only a Parquet file gives cells of other types, and nulls.
    """

    cells: pl.DataFrame
    lines: pl.Series
    """The line of the file on which each row starts."""
    field_counts: pl.Series
    """The field count of each row in the file. A blank line has none."""
    separator: str | None = None
    """None in formats that store numbers as numbers."""

    @classmethod
    def from_rows(cls, cells: pl.DataFrame, first_line: int) -> Self:
        """Create a table of complete rows on consecutive lines."""
        lines = np.arange(first_line, first_line + len(cells))
        return cls(cells, pl.Series(lines), pl.Series(np.full_like(lines, cells.width)))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> RawTable:
        return RawTable(self.cells[rows], self.lines[rows], self.field_counts[rows], self.separator)

    def drop_matching_rows(self, row: Iterable[str]) -> RawTable:
        """Drop the rows that have exactly these cells."""
        matches = pl.Series(np.ones(len(self), bool))
        for index, cell in enumerate(row):
            matches &= self.cells.to_series(index) == cell
            if not matches.any():
                return self
        return self.filter_rows(~matches)

    def filter_rows(self, mask: pl.Series) -> RawTable:
        lines, field_counts = self.lines.filter(mask), self.field_counts.filter(mask)
        return RawTable(self.cells.filter(mask), lines, field_counts, self.separator)

    def drop_lines(self, lines: Sequence[int]) -> RawTable:
        """Drop the rows that start on these lines."""
        return self.filter_rows(~self.lines.is_in(lines)) if lines else self

    def drop_empty_rows(self) -> RawTable:
        return self.drop_matching_rows([""] * self.cells.width)

    def strip_cells(self) -> RawTable:
        """Remove the spaces around each cell, and make nulls empty cells."""
        return replace(self, cells=self.cells.select(pl.all().str.strip_chars().fill_null("")))

    def format_location(self, column: pl.Series, row: int) -> str:
        """Return a cell's line, column and text for a message."""
        unit = "Line" if self.separator else "Row"
        return f"{unit} {self.lines[row]}, column {quote(column.name)}: {quote(column[row])}"

    def check_cell_sizes(self) -> None:
        max_sizes = self.cells.select(pl.all().str.len_bytes().max().fill_null(0)).row(0)
        for column in compress(self.cells, (size > MAX_CELL_CHARACTERS for size in max_sizes)):
            if len(rows := (column.str.len_chars() > MAX_CELL_CHARACTERS).arg_true()):
                raise ValueError(
                    f"{self.format_location(column, rows[0])} exceeds the limit of "
                    f"{MAX_CELL_CHARACTERS:,} characters in a cell."
                )


def concatenate_tables(batches: Iterable[RawTable]) -> RawTable:
    tables, cell_count = [], 0
    for batch in batches:
        tables.append(batch)
        cell_count += len(batch) * batch.cells.width
        check_cell_count(cell_count)
    if len(tables) == 1:
        return tables[0]
    return RawTable(
        pl.concat(table.cells for table in tables),
        pl.concat(table.lines for table in tables),
        pl.concat(table.field_counts for table in tables),
        tables[0].separator,
    )


def generate_column_names(width: int) -> list[str]:
    """Return the default names for a file without a header."""
    return [f"column_{index + 1}" for index in range(width)]
