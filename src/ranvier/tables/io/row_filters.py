"""Drop the rows that are not records: empty rows, a footer of given length, and footnotes."""

import re
from collections.abc import Callable, Iterable, Iterator

import polars as pl

from ranvier.option_names import format_option
from ranvier.tables.column_names import quote
from ranvier.tables.io.header_detection import VALUE, count_filled
from ranvier.tables.io.raw_table import HEADER_SAMPLE_LINES, RawTable, concatenate_tables
from ranvier.tables.missing_values import MISSING_AMONG_VALUES
from ranvier.tables.value_formats import FileOptions

# A footnote mark, a comment sign, a key before a value, or a sentence of four words or more.
FOOTNOTE = re.compile(r"^(?:[*#†©(`]|-{3}|={3})|\w: |^(?:\S+ ){3,}\S+\.$")


class EmptyRowFilter:
    """Drops empty rows. With `keep_all_rows`, drops only the blank lines at the end."""

    def __init__(self, options: FileOptions) -> None:
        self.keep_all_rows = options.keep_all_rows
        self.empty_lines = pl.Series(dtype=pl.Int64)

    def apply(self, batches: Iterable[RawTable]) -> Iterator[RawTable]:
        """Yield the rows to keep."""
        if self.keep_all_rows:
            batches = _drop_trailing_blank_lines(batches)
        for batch in batches:
            filled = batch.drop_empty_rows()
            if len(filled) < len(batch):
                lines = batch.lines.filter(batch.field_counts > 0)
                self.empty_lines.append(lines.filter(~lines.is_in(filled.lines.implode())))
            if kept := batch if self.keep_all_rows else filled:
                yield kept

    def report(self, first_line: int, last_line: int, on_message: Callable[[str], None]) -> None:
        """Report the rows of empty cells between these lines."""
        lines = self.empty_lines.filter(self.empty_lines.is_between(first_line, last_line))
        if len(lines) and self.keep_all_rows:
            on_message(f"Kept rows of empty cells: {len(lines):,}, the first on line {lines[0]}.")
        elif len(lines):
            on_message(
                f"Skipped rows of empty cells: {len(lines):,}, the first on line {lines[0]}. "
                f"To keep them, add {format_option('keep_all_rows', True)}."
            )


def _drop_trailing_blank_lines(batches: Iterable[RawTable]) -> Iterator[RawTable]:
    pending: list[RawTable] = []
    for batch in batches:
        records = (batch.field_counts > 0).arg_true()
        if not len(records):
            pending.append(batch)
            continue
        end = records[-1] + 1
        yield concatenate_tables([*pending, batch[:end]])
        pending = [batch[end:]]


def drop_last_rows(batches: Iterable[RawTable], row_count: int | None) -> Iterator[RawTable]:
    """Drop exactly the last `row_count` rows."""
    if not row_count:
        yield from batches
        return
    pending: list[RawTable] = []
    is_empty = True
    for batch in batches:
        rows = concatenate_tables([*pending, batch])
        end = max(len(rows) - row_count, 0)
        pending = [rows[end:]]
        if end:
            is_empty = False
            yield rows[:end]
    if is_empty:
        raise ValueError(f"No rows of data are left by {format_option('footer_rows', row_count)}.")


def drop_footnotes(
    body: RawTable, options: FileOptions, on_message: Callable[[str], None]
) -> RawTable:
    """Drop the lines of text, such as a source or a footnote, from the end of the table."""
    if options.footer_rows is not None or body.cells.width == 1:
        return body
    if not body or count_filled(body.cells.row(-1)) > 1:
        return body
    tail = body[-HEADER_SAMPLE_LINES:]
    rows = tail.cells.rows()
    end = len(rows)
    while end > 1 and count_filled(rows[end - 1]) == 1 and rows[end - 1][0]:
        end -= 1
    start = next((i for i in range(end, len(rows)) if _is_footnote(tail, i, end, options)), None)
    if start is None:
        return body
    # Every line of text below a footnote continues it.
    for index in range(start, len(rows)):
        on_message(f"Skipped line {tail.lines[index]} ({quote(rows[index][0])}), below the table.")
    return body[: start - len(rows)]


def _is_footnote(tail: RawTable, index: int, data_count: int, options: FileOptions) -> bool:
    """Whether row `index`, whose only cell is its first, is text and not a sparse record."""
    column = tail.cells.to_series(0)
    cell, data = column[index], column[:data_count].to_list()
    if cell in data or cell in MISSING_AMONG_VALUES or VALUE.fullmatch(cell):
        return False
    line_breaks = "".join(tail.cells.row(index - 1)).count("\n")
    follows_gap = tail.lines[index] > tail.lines[index - 1] + line_breaks + 1
    is_unlike_data = bool(FOOTNOTE.search(cell)) and not any(map(FOOTNOTE.search, data))
    if tail.field_counts[index] < tail.field_counts[data_count - 1]:
        return not options.keep_all_rows or follows_gap or is_unlike_data
    if options.keep_all_rows:
        return False
    word_count = len(cell.split())
    max_word_count = max(len(value.split()) for value in data)
    is_among_values = all(VALUE.fullmatch(value) for value in data if value) and any(data)
    return (
        is_unlike_data
        or word_count > 2 * max_word_count + 1
        or (follows_gap and word_count > max_word_count)
        or (is_among_values and (follows_gap or word_count > 1))
    )
