"""Find the rows that hold the sums of the rows since the previous subtotal."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from ranvier.tables.io.summary_models import (
    MAX_ROUNDING_ERROR,
    STRONG_LABEL_PROBABILITY,
    SUM_KEYWORD,
    ColumnTotals,
    Floats,
    LabelModel,
    RowMatcher,
)

WINDOW_ROWS = 512
MAX_TERM_ROWS = 100


class SubtotalScanner:
    """Keeps the running totals of the current group from one batch to the next."""

    totals: ColumnTotals
    terms: Floats
    """The numbers of the group's last rows."""
    cells: list[pl.DataFrame]
    """The group's last rows as text."""

    def __init__(self, parse: Callable[[pl.DataFrame], Floats], matcher: RowMatcher) -> None:
        self.parse, self.matcher = parse, matcher
        self._start_group()

    def scan(self, cells: pl.DataFrame) -> list[int]:
        """Return the row indices of the subtotals in the next batch."""
        return [index for index, _ in self.find_subtotals(cells, self.parse(cells))]

    def find_subtotals(self, cells: pl.DataFrame, values: Floats) -> Iterator[tuple[int, float]]:
        """Yield each subtotal's row index, and the probability that a data row looks like it."""
        start = 0
        while start < len(values):
            window = values[start : start + WINDOW_ROWS]
            for index in self._find_candidates(window):
                probability = self._estimate_probability(
                    window[index], cells.row(start + index), window[:index], cells[start:][:index]
                )
                if probability < 1:
                    yield start + index, probability
                    self._start_group()
                    start += index + 1
                    break
            else:
                self.totals += ColumnTotals.from_rows(window)
                self.terms = np.vstack([self.terms, window])[-MAX_TERM_ROWS:]
                self.cells = [*self.cells, cells[start : start + len(window)]][-2:]
                start += len(window)

    def _start_group(self) -> None:
        self.terms = np.empty((0, len(self.matcher.precision)))
        self.totals = ColumnTotals.from_rows(self.terms)
        self.cells = []

    def _find_candidates(self, window: Floats) -> list[int]:
        """Return the rows in which at least half of the numbers are near the running sums."""
        filled = np.nan_to_num(window)
        sums = self.totals.sum + np.cumsum(filled, axis=0) - filled
        is_nonzero = filled != 0
        is_near = is_nonzero & (np.abs(filled - sums) <= 2 * MAX_ROUNDING_ERROR * np.abs(filled))
        is_candidate = is_near.any(axis=1) & (2 * is_near.sum(axis=1) >= is_nonzero.sum(axis=1))
        return [int(index) for index in np.flatnonzero(is_candidate)]

    def _estimate_probability(
        self, row: Floats, row_cells: tuple[str, ...], values: Floats, cells: pl.DataFrame
    ) -> float:
        group = pl.concat([*self.cells, cells]).tail(MAX_TERM_ROWS)
        label = LabelModel(group).estimate_probability(row_cells, SUM_KEYWORD)
        totals = self.totals + ColumnTotals.from_rows(values)
        if len(group) == 1:
            # The subtotal of one row repeats its numbers, so only the label identifies it.
            is_repeat = np.all((row == totals.sum) | np.isnan(row))
            has_new_gap = "" in row_cells and "" not in group.row(0)
            return 0.5 if is_repeat and (label <= STRONG_LABEL_PROBABILITY or has_new_gap) else 1.0
        match = self.matcher.match(row, totals, np.vstack([self.terms, values])[-MAX_TERM_ROWS:])
        if match is None or not match.has_sum:
            return 1.0
        is_conclusive = totals.is_far_below(row)
        # A group's rows may all have different labels, and then any label is as likely.
        is_specific = is_conclusive.any() or (match.probability < 1e-4 and np.sum(row > 0) > 1)
        return match.probability * label if label < 1 or is_specific else 1.0
