"""Find the header of a table: the row of names, and the rows of units or descriptions below it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import filterfalse

from ranvier.option_names import format_option
from ranvier.tables.column_names import normalize_name, quote
from ranvier.tables.io.raw_table import HEADER_SAMPLE_LINES, RawTable
from ranvier.tables.io.summary_models import NUMBER_PREFIX, estimate_unseen_probability
from ranvier.tables.numbers import CURRENCY_CODES
from ranvier.tables.scalars import MISSING_VALUES
from ranvier.tables.value_formats import FileOptions

Row = Sequence[str]

# Only distinguishes a number or a date from a name; type inference parses them later.
VALUE = re.compile(r"[-+−($€£¥ ]*[.,]?\d[-+\d.,:/ '\xa0\u202f)%$€£eETZ]*")
# A letter or a unit symbol. Other punctuation, such as ***, marks a missing value.
WORD_OR_UNIT = re.compile(r"[^\W\d_]|[%‰°$€£¥]")
JSON_OBJECT = re.compile(r'\{\s*".*\}', re.DOTALL)
# From this many columns, fewer rows suffice to distinguish data from a header.
WIDE_TABLE_COLUMNS = 200
MAX_EXTRA_HEADER_ROWS = 5
# Below this probability, a row of values that occur nowhere else is not treated as a record.
MIN_RECORD_PROBABILITY = 1e-3


def split_header(
    batch: RawTable,
    options: FileOptions,
    expected: Sequence[str],
    on_message: Callable[[str], None],
) -> tuple[RawTable, bool, RawTable]:
    """Return the table's first row, whether that holds the names, and the rows of data."""
    filled = (
        batch[: 100 * HEADER_SAMPLE_LINES].drop_empty_rows() if options.keep_all_rows else batch
    )
    filled = filled[
        : HEADER_SAMPLE_LINES
        if batch.cells.width < WIDE_TABLE_COLUMNS
        else HEADER_SAMPLE_LINES // 4
    ]
    if not filled:
        raise ValueError("The file holds only separators.")
    sample = _HeaderSample(filled.cells.rows())
    has_names = True if options.header_rows else options.header
    names_index = None if has_names is False else sample.find_names(expected)
    start = sample.find_header(options.header_rows) if names_index is None else names_index
    if has_names is None:
        row = sample.rows[start]
        has_names = names_index is not None or not sample.is_data(row) or _is_consecutive(row)
        if not has_names:
            on_message(
                f"Line {filled.lines[start]} looks like data, so the columns are named column_1, "
                "column_2 and so on. If it holds the names, add "
                f"{format_option('header', True)}."
            )
    if not has_names and options.keep_all_rows and not sample.starts_with_title():
        # Without a header, each row with all its fields is a record, however sparse.
        field_count = filled.field_counts[start]
        first = (batch.field_counts == field_count).arg_true()[0]
        start_row, body = filled[start : start + 1], batch[first:]
        if body.lines[0] > filled.lines[0]:
            on_message(f"Skipped the lines above line {body.lines[0]}, where the table starts.")
        return start_row, False, body
    if start:
        on_message(f"Skipped the lines above line {filled.lines[start]}, where the table starts.")

    row_count = int(has_names)
    if has_names:
        row_count = options.header_rows or 1
        if not options.header_rows and not sample.has_values_below(start):
            row_count += _count_extra_rows(filled[start + 1 :], options, on_message)
    if start + row_count > len(filled):
        raise ValueError(f"No rows of data follow {format_option('header_rows', row_count)}.")
    last_line = filled.lines[start + row_count - 1] if has_names else filled.lines[start] - 1
    body = batch[batch.lines.search_sorted(last_line, side="right") :]
    return filled[start : start + 1], has_names, body


def _count_extra_rows(
    batch: RawTable, options: FileOptions, on_message: Callable[[str], None]
) -> int:
    """Count the rows at the top of `batch` that describe the columns."""
    rows = batch.cells.rows()
    count = 0
    for index, row in enumerate(rows[: min(MAX_EXTRA_HEADER_ROWS, len(rows) - 1)]):
        # Qualtrics ends its header with a row of JSON objects.
        if _holds_json(row) and not any(map(_holds_json, rows[index + 1 :])):
            count = index + 1
    while count < min(MAX_EXTRA_HEADER_ROWS, len(rows) - 1):
        row, data = rows[count], _HeaderSample(rows[count + 1 :])
        # A row of units has a dash for each dimensionless column.
        is_header = set("".join(row)) == {"-"} or data.classify_row(row)
        if is_header is False:
            break
        is_prose = all(len(cell.split()) > 2 for cell in row)
        if is_header is None or (options.keep_all_rows and not is_prose):
            message = (
                f"Line {batch.lines[count]} ({quote(next(filter(None, row)))}) may belong to the "
                f"header. Skip it with {format_option('header_rows', count + 2)}, or read it as "
                f"data with {format_option('header_rows', count + 1)}."
            )
            if not options.keep_all_rows:
                raise ValueError(message)
            on_message(message)
            break
        count += 1
    for line in batch.lines[:count]:
        on_message(f"Skipped line {line}, which holds units or descriptions of the columns.")
    return count


class _HeaderSample:
    """The first rows of a table, with the value counts of each column."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.counts = [
            Counter(filterfalse(MISSING_VALUES.__contains__, column))
            for column in zip(*rows, strict=True)
        ]
        self.value_columns = {i for i, counts in enumerate(self.counts) if _holds_values(counts)}
        self.width = max(map(count_filled, rows))

    def find_names(self, names: Sequence[str]) -> int | None:
        """Return the index of the first row that holds most of `names`, if one does."""
        keys = set(map(normalize_name, names))
        for index, row in enumerate(self.rows if keys else ()):
            if 2 * len(keys.intersection(map(normalize_name, row))) > len(keys):
                return index
        return None

    def find_header(self, row_count: int | None) -> int:
        """Return the index of the header's first row, or else of the first row of data."""
        filled = list(map(count_filled, self.rows))
        spanning = [i for i, count in enumerate(filled) if 2 * count > self.width]
        first_data = next((i for i in spanning if self.is_data(self.rows[i])), len(self.rows))
        above = [i for i in spanning if i < first_data]
        start = max(above, key=filled.__getitem__, default=first_data)
        if row_count:
            while start > max(first_data - row_count, 0) and filled[start - 1] > 1:
                start -= 1
        elif start + 1 in above and filled[start + 1] == filled[start] and self.value_columns:
            # A row of group names repeats each name over the columns of its group.
            groups, names = (len(set(self.rows[index])) for index in (start, start + 1))
            start += groups < names == filled[start] and 3 * groups <= 2 * names + 1
        return start

    def is_data(self, row: Row) -> bool:
        """Whether most cells look like the rest of their column."""
        if self.value_columns:
            cells = filter(_is_present, (row[index] for index in self.value_columns))
            votes = [bool(VALUE.fullmatch(cell)) for cell in cells]
        else:
            votes = [counts[cell] > 2 for cell, counts in zip(row, self.counts, strict=True)]
        return 2 * sum(votes) > len(votes)

    def starts_with_title(self) -> bool:
        """Whether the first row is one phrase, unlike the single words or values below it."""
        title, *others = (row[0] for row in self.rows)
        is_phrase = " " in title and not any(" " in cell for cell in others)
        return is_phrase and count_filled(self.rows[0]) == 1 < self.width

    def has_values_below(self, index: int) -> bool:
        """Whether the row after row `index` has numbers in the columns of numbers."""
        return bool(self.value_columns) and any(map(self.is_data, self.rows[index + 1 : index + 2]))

    def classify_row(self, row: Row) -> bool | None:
        """Whether `row`, which precedes the sample, is a header row. None if it may be."""
        present = {index: cell for index, cell in enumerate(row) if _is_present(cell)}
        values = [cell for index, cell in present.items() if index in self.value_columns]
        labels = {i: cell for i, cell in present.items() if i not in self.value_columns}
        words = list(filter(_is_word, values))
        if any(map(VALUE.fullmatch, values)) or any(
            self.counts[index][cell] > 1 for index, cell in present.items()
        ):
            return False
        if 2 * len(words) <= len(values):
            is_unseen = len(present) == len(row) > 1 and not any(
                self.counts[index][cell] for index, cell in present.items()
            )
            probability = math.prod(map(estimate_unseen_probability, self.counts))
            is_improbable = is_unseen and not values and probability < MIN_RECORD_PROBABILITY
            return None if is_improbable else False
        # Words throughout a column of mostly numbers are its values.
        word_count = min(
            sum(n for cell, n in self.counts[index].items() if not NUMBER_PREFIX.match(cell))
            for index in present.keys() & self.value_columns
        )
        if word_count >= MAX_EXTRA_HEADER_ROWS:
            return False
        if any(self.counts[index][cell] for index, cell in labels.items()):
            return False
        # A record may have a name and the same word, such as "absent", for each of its numbers.
        is_certain = not labels or len(set(words)) > 1 or len(words[0].split()) > 2
        return True if is_certain else None


def count_filled(row: Row) -> int:
    """Count the cells that are not empty. The first always counts: a saved index has no name."""
    return 1 + len(row[1:]) - row[1:].count("")


def _is_word(cell: str) -> bool:
    without_currency = re.sub(f"^({CURRENCY_CODES}) ", "", cell)
    return bool(WORD_OR_UNIT.search(cell)) and not NUMBER_PREFIX.match(without_currency)


def _holds_json(row: Row) -> bool:
    return len(row) > 1 and all(JSON_OBJECT.fullmatch(cell) for cell in row if cell)


def _is_present(cell: str) -> bool:
    return cell not in MISSING_VALUES


def _holds_values(counts: Counter[str]) -> bool:
    values = sum(map(counts.__getitem__, filter(VALUE.fullmatch, counts)))
    return 2 * values >= counts.total() > 0


def _is_consecutive(row: Row) -> bool:
    """Whether a row holds indices or years, which are names although they are numbers."""
    numbers = [int(cell) for cell in row if re.fullmatch("[0-9]{1,6}", cell)]
    is_run = len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return is_run and len(numbers) == sum(bool(VALUE.fullmatch(cell)) for cell in row)
