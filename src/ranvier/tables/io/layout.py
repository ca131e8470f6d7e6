"""Extract the table from raw rows: its header and its data, without titles, units and totals."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import polars as pl

from ranvier.option_names import format_option
from ranvier.tables.column_names import escape_column_name, quote
from ranvier.tables.io.header_detection import Row, split_header
from ranvier.tables.io.raw_table import HEADER_SAMPLE_LINES, RawTable, concatenate_tables
from ranvier.tables.io.row_filters import EmptyRowFilter, drop_footnotes, drop_last_rows
from ranvier.tables.io.summary_rows import SummaryFilter
from ranvier.tables.value_formats import FileOptions

SAVED_INDEX_NAMES = ("", "Unnamed: 0")


def extract_data_rows(
    read_batches: Callable[[], Iterable[RawTable]],
    options: FileOptions,
    on_message: Callable[[str], None],
    expected: Sequence[str] = (),
) -> Iterator[RawTable]:
    """Yield the data rows of a file, under their column names.

    `read_batches` starts from the top of the file on each call. `expected` names columns that the
    file is likely to have.
    """

    def read_rows() -> Iterator[RawTable]:
        return (rows for rows, _ in _BodyReader(read_batches(), options, expected, lambda _: None))

    reader = _BodyReader(read_batches(), options, expected, on_message)
    names, first_row = reader.names, reader.first_row
    summaries = SummaryFilter(read_rows, options, on_message)
    columns, field_count, last_line = None, 0, 0
    for rows, ends_file in reader:
        if not (body := summaries.apply(rows, ends_file) if rows else rows):
            continue
        # The separators of a row without cells cannot shift any.
        if filled := body.drop_empty_rows() if options.keep_all_rows else body:
            field_count = field_count or _infer_field_count(filled, first_row)
            _check_field_counts(filled, field_count, first_row)
        # Without a header, only the entire file shows that an empty column stays empty.
        unnamed = body.cells.columns[:-1] if not (names or ends_file) else ()
        columns = columns or _ColumnSelector(body, names, {*expected, *unnamed}, on_message)
        last_line = body.lines[-1]
        yield columns.select(body)
    reader.empty_rows.report(first_row.lines[0], last_line, on_message)
    if columns is None:
        raise ValueError("The file has column names but no rows of data.")


class _BodyReader:
    """The rows between the header and the footer, as pairs of a batch and whether it is last."""

    def __init__(
        self,
        batches: Iterable[RawTable],
        options: FileOptions,
        expected: Sequence[str],
        on_message: Callable[[str], None],
    ) -> None:
        self.options, self.on_message = options, on_message
        self.empty_rows = EmptyRowFilter(options)
        records = drop_last_rows(self.empty_rows.apply(batches), options.footer_rows)
        merged = _merge_short_batches(records)
        batch, is_last = next(merged, (None, True))
        if not batch:
            raise ValueError("The file holds only separators.")
        self.first_row, has_names, body = split_header(batch, options, expected, on_message)
        self.names: Row | None = self.first_row.cells.row(0) if has_names else None
        self.batches = chain([(body, is_last)], merged)

    def __iter__(self) -> Iterator[tuple[RawTable, bool]]:
        # In a table of one column, a value can equal the name.
        keeps_repeats = self.options.keep_all_rows and self.first_row.cells.width == 1
        repeat_count = 0
        for rows, is_last in self.batches:
            # Joining several files leaves copies of the header.
            body = rows.drop_matching_rows(self.names) if self.names and not keeps_repeats else rows
            repeat_count += len(rows) - len(body)
            yield drop_footnotes(body, self.options, self.on_message) if is_last else body, is_last
        if repeat_count:
            self.on_message(f"Skipped repeats of the header: {repeat_count:,}.")


def _merge_short_batches(batches: Iterable[RawTable]) -> Iterator[tuple[RawTable, bool]]:
    """Yield each batch and whether it is last, merged so that no header or footer is split."""
    ready: list[RawTable] = []
    pending: list[RawTable] = []
    for batch in batches:
        pending.append(batch)
        if sum(map(len, pending)) >= HEADER_SAMPLE_LINES:
            if ready:
                yield concatenate_tables(ready), False
            ready, pending = pending, []
    if ready or pending:
        yield concatenate_tables(ready + pending), True


def _infer_field_count(body: RawTable, header: RawTable) -> int:
    """Return the header's count, unless only the header or only the body has trailing fields."""
    header_count, counts = header.field_counts[0], body.field_counts
    if (counts == counts[0]).all():
        longer = body if counts[0] > header_count else header
        if all((column == "").all() for column in longer.cells[:, min(counts[0], header_count) :]):
            return int(counts[0])
    return int(header_count)


def _check_field_counts(body: RawTable, expected: int, header: RawTable) -> None:
    """Raise for a row without `expected` fields, since its cells may have shifted."""
    invalid = (body.field_counts != expected).arg_true()
    if len(invalid):
        line, count = body.lines[invalid[0]], body.field_counts[invalid[0]]
        reference = (
            f"line {header.lines[0]} has" if header.field_counts[0] == expected else "others have"
        )
        fix = (
            f"Put quotes around a cell that holds {quote(body.separator)}, or add a column name."
            if count > expected
            else "Give the row a separator for each empty cell, or remove it."
        )
        if invalid[-1] == len(body) - 1 and len(body) - invalid[0] == len(invalid) < len(body):
            fix += f" To skip a footer, add {format_option('footer_rows')}."
        raise ValueError(f"Line {line} has {count} fields, but {reference} {expected}. {fix}")


class _ColumnSelector:
    """The names of the columns, without a saved index and those with neither name nor cells."""

    def __init__(
        self,
        body: RawTable,
        names: Row | None,
        expected: Collection[str],
        on_message: Callable[[str], None],
    ) -> None:
        self.sources: dict[str, str] = {}
        self.empty: list[str] = []
        for index, column in enumerate(body.cells):
            label = escape_column_name(names[index]) if names else ""
            if not label and column.name not in expected and (column == "").all():
                self.empty.append(column.name)
                continue
            if names and index == 0 and label in SAVED_INDEX_NAMES and _is_index(column):
                on_message("Skipped the first column, which is a saved row index.")
                continue
            name = label or column.name
            while name in self.sources:
                name = f"{name}_{index + 1}"
            if label and name != label:
                on_message(
                    f"Two columns are named {quote(label)}; the later one is now {quote(name)}."
                )
            self.sources[name] = column.name
        if not self.sources:
            raise ValueError("The file holds only a row index.")

    def select(self, body: RawTable) -> RawTable:
        for column in map(body.cells.get_column, self.empty):
            if len(filled := (column != "").arg_true()):
                raise ValueError(
                    f"{body.format_location(column, filled[0])} is in a column that has no name"
                    " and is empty above. Name the column, or empty the cell."
                )
        cells = body.cells[list(self.sources.values())]
        cells.columns = list(self.sources)
        return replace(body, cells=cells)


def _is_index(column: pl.Series) -> bool:
    return bool(column.str.contains("^[0-9]+$").all())
