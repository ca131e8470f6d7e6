"""Find summary rows by their arithmetic: footers, subtotals, and totals below the header."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ranvier.option_names import format_option
from ranvier.tables.io.raw_table import RawTable
from ranvier.tables.io.subtotals import SubtotalScanner
from ranvier.tables.io.summary_models import (
    MEAN_KEYWORD,
    MIN_CONCLUSIVE_RATIO,
    STRONG_LABEL_PROBABILITY,
    SUM_KEYWORD,
    ColumnTotals,
    Floats,
    LabelModel,
    RowMatcher,
)
from ranvier.tables.missing_values import MISSING_AMONG_VALUES
from ranvier.tables.numbers import parse_numbers
from ranvier.tables.text_parser import replace_with_null
from ranvier.tables.value_formats import DecimalMark, FileOptions

MAX_FOOTER_ROWS = 10
MAX_NUMERIC_COLUMNS = 8
SAMPLE_ROWS = 300
SHAPE_SAMPLE_ROWS = 30
SUBTOTAL_SEARCH_ROWS = 5_000
# Thresholds on the probability that a data row looks as much like a summary.
CERTAIN, AMBIGUOUS = 1e-5, 3e-4
# Above this probability, a match counts only beside a keyword, and a label does not count.
WEAK_EVIDENCE = 0.3
MAX_MAGNITUDE = 1e30
# At most a currency sign, then digits and separators, then at most a unit.
NUMBER_SHAPE = re.compile(
    r"\W{0,3}(?:[A-Z]{1,3}\W)?\d[\d.,'’\s]*+(?:[eE][-+]?\d+)?(?:[^\d:/-]\S{0,6}|-)?"
)
DIGIT, NONZERO = re.compile(r"\d"), re.compile("[1-9]")
# A mark before other than three digits does not group thousands.
DECIMAL_MARK = re.compile(r"\d([.,])(?:\d\d?|\d{4,})(?![\d.,])")


@dataclass(frozen=True)
class _NumericColumns:
    """Some columns of numbers, and the decimal mark to parse them with."""

    names: Sequence[str]
    decimal: DecimalMark

    def parse(self, cells: pl.DataFrame) -> Floats:
        columns = (replace_with_null(cells[name], MISSING_AMONG_VALUES) for name in self.names)
        values = np.column_stack(
            [parse_numbers(column, self.decimal).to_numpy() for column in columns]
        )
        return np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan)


class SummaryFilter:
    """Drops the summary rows of a table; with `keep_all_rows`, only reports them.

    A row is first screened against a sample. Only if it passes does `read_rows` reread the
    table, for the running totals of a few columns.
    """

    def __init__(
        self,
        read_rows: Callable[[], Iterator[RawTable]],
        options: FileOptions,
        on_message: Callable[[str], None],
    ) -> None:
        self.read_rows, self.options, self.on_message = read_rows, options, on_message
        self.summary_lines: list[int] = []
        self.head: RawTable | None = None
        self.scanner: SubtotalScanner | None = None

    def apply(self, batch: RawTable, is_last: bool) -> RawTable:
        """Return the rows of `batch` to keep. Batches must come in order."""
        if self.options.footer_rows == 0:
            return batch
        known_count, is_first = len(self.summary_lines), self.head is None
        if is_first:
            self.scanner = _create_scanner(batch, is_last)
        if self.scanner:
            self.summary_lines += batch.lines.gather(self.scanner.scan(batch.cells)).to_list()
        rows = batch.drop_lines(self.summary_lines[known_count:])
        self.head = self.head or rows[:SAMPLE_ROWS]
        if is_last and self.options.footer_rows is None:
            self.summary_lines += self._find_footer(rows, is_complete=is_first)
        if is_first and self.options.header_rows is None:
            rows = batch.drop_lines(self.summary_lines)
            self.summary_lines += self._find_leading_total(rows, is_complete=is_last)

        if is_last and self.summary_lines:
            self._report_lines(sorted(self.summary_lines))
        if self.options.keep_all_rows:
            return batch
        return batch.drop_lines(self.summary_lines[known_count:])

    def _find_footer(self, rows: RawTable, is_complete: bool) -> list[int]:
        tail = rows[max(len(rows) - MAX_FOOTER_ROWS, 2) :]
        above = rows[: len(rows) - len(tail)]
        if not tail:
            return []
        is_sampled = not is_complete or len(above) > SAMPLE_ROWS
        sample = above.cells
        if is_sampled and self.head:
            first_rows = self.head[: min(SAMPLE_ROWS // 2, len(self.head) - len(tail))]
            sample = pl.concat([first_rows.cells, above.cells.tail(SAMPLE_ROWS // 2)])
        cells = pl.concat([sample, tail.cells])
        for columns in _select_numeric_columns(cells, tail.cells.row(-1)):
            values = columns.parse(cells)
            terms = values[: len(sample)]
            if not is_sampled:
                totals = ColumnTotals.from_rows(terms)
            elif _screen_rows(values[len(sample) :], tail.cells, terms, LabelModel(sample)):
                totals = self._compute_totals(columns, range(tail.lines[0]))
            else:
                continue
            matcher = RowMatcher(values)
            for offset, start in enumerate(range(len(sample), len(cells))):
                footer = tail[offset:]
                if lines := self._match_footer(footer, cells[:start], values, totals, matcher):
                    return lines
                totals += ColumnTotals.from_rows(values[start : start + 1])
        return []

    def _match_footer(
        self,
        footer: RawTable,
        data: pl.DataFrame,
        values: Floats,
        totals: ColumnTotals,
        matcher: RowMatcher,
    ) -> list[int]:
        """Return the summary lines, if `footer` starts with one. `values` covers both frames."""
        terms, rows = values[: len(data)], values[len(data) :]
        labels = LabelModel(data)

        def estimate(index: int) -> float:
            return _estimate_probability(
                rows[index], footer.cells.row(index), totals, terms, matcher, labels
            )

        def is_labeled(index: int) -> bool:
            probability = labels.estimate_probability(footer.cells.row(index), MEAN_KEYWORD)
            return probability < WEAK_EVIDENCE

        def is_statistic(index: int) -> bool:
            return matcher.matches_any_statistic(rows[index], totals, terms)

        first = estimate(0)
        if first > AMBIGUOUS and not (len(footer) > 1 and is_statistic(0) and is_labeled(0)):
            return []
        probabilities = [first, *map(estimate, range(1, len(footer)))]
        is_summary = [p <= AMBIGUOUS or is_statistic(i) for i, p in enumerate(probabilities)]
        if all(is_summary):
            if min(probabilities) <= CERTAIN:
                return footer.lines.to_list()
            is_ambiguous = min(probabilities) <= AMBIGUOUS
        else:
            # Records may follow a total, but then only a sum is specific enough.
            match = matcher.match(rows[0], totals, terms)
            is_total = first <= CERTAIN and match is not None and (match.has_sum or is_labeled(0))
            is_ambiguous = is_total and any(
                is_labeled(index) for index in range(len(footer)) if not is_summary[index]
            )
            if is_total and not is_ambiguous:
                return [footer.lines[i] for i, p in enumerate(probabilities) if p <= CERTAIN]
        if is_ambiguous:
            self._raise_ambiguous(
                f"Line {footer.lines[0]} may be a summary of the rows above it. Skip the footer "
                f"with {format_option('footer_rows', len(footer))}, or read it as data with "
                f"{format_option('footer_rows', 0)}."
            )
        return []

    def _find_leading_total(self, rows: RawTable, is_complete: bool) -> list[int]:
        if len(rows) < 3:
            return []
        cells, first_row = rows.cells.head(SAMPLE_ROWS), rows.cells.row(0)
        labels = LabelModel(cells[1:])
        for columns in _select_numeric_columns(cells, first_row):
            values = columns.parse(cells)
            row, terms = values[0], values[1:]
            if is_complete and len(rows) <= SAMPLE_ROWS:
                totals = ColumnTotals.from_rows(terms)
            elif _screen_rows(values[:1], cells[:1], terms, labels):
                totals = self._compute_totals(columns, range(rows.lines[1], 2**62))
            else:
                continue
            matcher = RowMatcher(values)
            probability = _estimate_probability(row, first_row, totals, terms, matcher, labels)
            if probability <= CERTAIN:
                return [rows.lines[0]]
            if probability <= AMBIGUOUS:
                self._raise_ambiguous(
                    f"Line {rows.lines[0]} may be a summary of the rows below it. Count it among "
                    f"the header rows, as in {format_option('header_rows', 2)}, or read it as "
                    f"data with {format_option('header_rows', 1)}."
                )
        return []

    def _compute_totals(self, columns: _NumericColumns, lines: range) -> ColumnTotals:
        totals = ColumnTotals.from_rows(np.empty((0, len(columns.names))))
        for batch in self.read_rows():
            is_term = batch.lines.is_between(lines.start, lines.stop, closed="left")
            is_term &= ~batch.lines.is_in(self.summary_lines)
            cells = batch.cells[list(columns.names)].filter(is_term)
            totals += ColumnTotals.from_rows(columns.parse(cells))
        return totals

    def _raise_ambiguous(self, message: str) -> None:
        if not self.options.keep_all_rows:
            raise ValueError(message)

    def _report_lines(self, lines: list[int]) -> None:
        listed = ", ".join(map(str, lines[:MAX_FOOTER_ROWS]))
        if len(lines) > MAX_FOOTER_ROWS:
            listed += f" and {len(lines) - MAX_FOOTER_ROWS:,} more"
        subject = (
            f"line {listed}, which holds" if len(lines) == 1 else f"lines {listed}, which hold"
        )
        verb = "Kept" if self.options.keep_all_rows else "Skipped"
        self.on_message(f"{verb} {subject} sums or other statistics of the other rows.")


def _create_scanner(batch: RawTable, is_last: bool) -> SubtotalScanner | None:
    """Return a scanner, if the first rows of the table contain subtotals."""
    cells = batch.cells.head(SUBTOTAL_SEARCH_ROWS)
    for columns in _select_numeric_columns(cells.head(SAMPLE_ROWS)):
        values = columns.parse(cells)
        matcher = RowMatcher(values)
        subtotals = list(SubtotalScanner(columns.parse, matcher).find_subtotals(cells, values))
        # A single total near the end is a footer.
        is_footer = is_last and all(i >= len(batch) - MAX_FOOTER_ROWS for i, _ in subtotals)
        probability = np.prod(list({probability for _, probability in subtotals}))
        if probability <= CERTAIN and not (is_footer and len(subtotals) == 1):
            return SubtotalScanner(columns.parse, matcher)
    return None


def _select_numeric_columns(cells: pl.DataFrame, row: Sequence[str] = ()) -> list[_NumericColumns]:
    """Select columns of numbers, first those where `row` is not zero, for each decimal mark."""
    step = len(cells) // SHAPE_SAMPLE_ROWS + 1
    order = sorted(range(cells.width), key=lambda i: bool(row) and not NONZERO.search(row[i]))
    names, numbers = list[str](), list[str]()
    for index in order:
        sample = [*cells.to_series(index).to_list()[::step], *row[index : index + 1]]
        with_digits = list(filter(DIGIT.search, sample))
        shaped = list(filter(NUMBER_SHAPE.fullmatch, with_digits))
        if len(shaped) > 0.9 * len(with_digits):
            names.append(cells.to_series(index).name)
            numbers += shaped
        if len(names) == MAX_NUMERIC_COLUMNS:
            break
    if not names:
        return []
    text = "\n".join(numbers)
    marks_used = DECIMAL_MARK.findall(text)
    point_count, comma_count = marks_used.count("."), marks_used.count(",")
    if point_count != comma_count:
        return [_NumericColumns(names, "point" if point_count > comma_count else "comma")]
    marks: list[DecimalMark] = ["point", "comma"] if re.search("[.,]", text) else ["point"]
    return [_NumericColumns(names, mark) for mark in marks]


def _screen_rows(rows: Floats, cells: pl.DataFrame, terms: Floats, labels: LabelModel) -> bool:
    """Whether one of `rows` may be a summary, given only the sample `terms`."""
    totals = ColumnTotals.from_rows(terms)
    is_large = np.abs(rows) > MIN_CONCLUSIVE_RATIO * totals.max_magnitude
    if (is_large & (totals.nonzero_count > 0)).any():
        return True
    # Rounding can move a mean by several deviations in a column that hardly varies.
    distances = np.abs(rows - totals.mean) / (totals.compute_std() + 1e-12)
    is_near_mean = np.sum(distances < 1, axis=1) > 2 * np.sum(distances >= 1, axis=1)
    return bool(np.fmax.reduce(distances[-1]) < 0.25) or any(
        labels.estimate_probability(cells.row(int(index)), MEAN_KEYWORD) < 0.02
        for index in np.flatnonzero(is_near_mean)
    )


def _estimate_probability(
    row: Floats,
    cells: Sequence[str],
    totals: ColumnTotals,
    terms: Floats,
    matcher: RowMatcher,
    labels: LabelModel,
) -> float:
    """Return the probability that a data row looks as much like a summary as `row` does."""
    match = matcher.match(row, totals, terms)
    if match is None:
        # A total that includes rows which the file omits.
        is_near = (np.abs(row - totals.sum) < 0.1 * np.abs(row)) & totals.is_far_below(row)
        return AMBIGUOUS if is_near.any() and is_near.sum() == np.sum(np.abs(row) > 0) else 1.0
    label = labels.estimate_probability(cells, SUM_KEYWORD if match.has_sum else MEAN_KEYWORD)
    if label <= STRONG_LABEL_PROBABILITY:
        return match.probability * label
    if match.probability > WEAK_EVIDENCE:
        return 1.0
    if label > WEAK_EVIDENCE and match.has_sum and _is_doubling(row, terms):
        return 1.0
    # A record can be the mean by design or by imputation, so a mean needs a label.
    minimum = 0.0 if match.has_sum or label < WEAK_EVIDENCE else AMBIGUOUS
    return max(match.probability * label, minimum)


def _is_doubling(row: Floats, terms: Floats) -> bool:
    """In a series that doubles or halves, each value is about the sum of the smaller ones."""
    if len(terms) < 3:
        return False
    largest = np.sort(np.nan_to_num(np.abs(terms)), axis=0)[-3:]
    series = np.vstack([largest, np.abs(row)])
    return bool(np.isclose(series[1:], 2 * series[:-1], rtol=0.02).all(0)[row > 0].any())
