"""Estimate the probability that a data row has the numbers or the labels of a summary row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ranvier.tables.missing_values import MISSING_AMONG_VALUES

Floats = NDArray[np.float64]
"""Numbers with one column of the table on the last axis. NaN is a cell without a number."""

POWERS_OF_TEN = 10.0 ** np.arange(-9, 13)
# A sum differs from the sum of its rounded terms by at most this fraction.
MAX_ROUNDING_ERROR = 0.01
# A sum of this many terms that exceeds the largest term by this factor needs no other evidence.
MIN_CONCLUSIVE_TERMS, MIN_CONCLUSIVE_RATIO = 10, 3
NUMBER_PREFIX = re.compile(r"\W{0,3}\d")
# A keyword never makes a row a summary. It decides a match that few rows leave uncertain.
SUM_KEYWORD = re.compile(r"(?i)\b(?:(?:sub)?totals?|sum(?:me)?|gesamt)\b")
MEAN_KEYWORD = re.compile(r"(?i)\b(?:mean|average|avg)\b")
STRONG_LABEL_PROBABILITY = 1e-5
# Labels are in the first columns.
MAX_LABEL_COLUMNS = 24


@dataclass(frozen=True)
class ColumnTotals:
    """Running statistics of each column. Adding two instances combines their rows."""

    count: Floats
    nonzero_count: Floats
    sum: Floats
    sum_of_squares: Floats
    minimum: Floats
    maximum: Floats

    @classmethod
    def from_rows(cls, rows: Floats) -> Self:
        return cls(
            np.sum(~np.isnan(rows), axis=0, dtype=np.float64),
            np.sum(np.abs(rows) > 0, axis=0, dtype=np.float64),
            np.nansum(rows, axis=0),
            np.nansum(rows**2, axis=0),
            np.fmin.reduce(rows, axis=0, initial=np.nan),
            np.fmax.reduce(rows, axis=0, initial=np.nan),
        )

    def __add__(self, other: ColumnTotals) -> ColumnTotals:
        return ColumnTotals(
            self.count + other.count,
            self.nonzero_count + other.nonzero_count,
            self.sum + other.sum,
            self.sum_of_squares + other.sum_of_squares,
            np.fmin(self.minimum, other.minimum),
            np.fmax(self.maximum, other.maximum),
        )

    @property
    def mean(self) -> Floats:
        return self.sum / np.maximum(self.count, 1)

    @property
    def max_magnitude(self) -> Floats:
        return np.fmax(np.abs(self.minimum), np.abs(self.maximum))

    def is_far_below(self, row: Floats) -> NDArray[np.bool_]:
        """Whether each column has many terms, all much smaller than its value in `row`."""
        has_many_terms = self.nonzero_count >= MIN_CONCLUSIVE_TERMS
        return has_many_terms & (np.abs(row) >= MIN_CONCLUSIVE_RATIO * self.max_magnitude)

    def compute_std(self, ddof: int = 0) -> Floats:
        squared_error = np.maximum(self.sum_of_squares - self.sum * self.mean, 0)
        return np.sqrt(squared_error / np.maximum(self.count - ddof, 1))


@dataclass(frozen=True)
class Match:
    """A row that holds the sums or means of its columns."""

    probability: float
    """The probability that a data row matches as closely."""
    has_sum: bool


def compute_precision(values: Floats) -> Floats:
    """Return the largest power of ten that divides each value, or NaN for 0 and NaN.

    >>> compute_precision(np.array([1.25, 300.0])).tolist()
    [0.01, 100.0]
    """
    scaled = np.abs(values)[..., None] / POWERS_OF_TEN
    divides = np.abs(scaled - np.round(scaled)) <= 1e-13 * scaled
    precision = np.max(np.where(divides, POWERS_OF_TEN, POWERS_OF_TEN[0]), axis=-1)
    return np.where(np.abs(values) > 0, precision, np.nan)


class RowMatcher:
    """Compares rows with column totals. `sample` holds some rows of the table."""

    def __init__(self, sample: Floats) -> None:
        precision = np.fmin.reduce(compute_precision(sample[:100]), axis=0, initial=np.inf)
        self.precision: Floats = np.where(np.isfinite(precision), precision, 1.0)

    def compute_sum_tolerance(self, rows: Floats, term_count: Floats) -> Floats:
        """Return the error from rounding a sum, and from rounding each of its terms."""
        term_error = np.minimum(self.precision, 1) * np.minimum(term_count / 2, np.sqrt(term_count))
        max_error = MAX_ROUNDING_ERROR * np.abs(rows)
        return np.asarray(self._compute_rounding_error(rows) + np.minimum(term_error, max_error))

    def match(self, row: Floats, totals: ColumnTotals, terms: Floats) -> Match | None:
        """Compare `row` with the sums and means in `totals`; `terms` are some of the rows in it."""
        sum_error, mean_error = np.abs(row - totals.sum), np.abs(row - totals.mean)
        is_sum = sum_error <= self.compute_sum_tolerance(row, totals.nonzero_count)
        is_mean = mean_error <= self._compute_mean_tolerance(row, totals)
        # A zero, a sum of one term and the mean of a constant match in any row of sparse data.
        is_neutral = (is_sum | is_mean) & ((row == 0) | (totals.minimum == totals.maximum))
        is_neutral |= np.isnan(row) | (is_sum & (totals.nonzero_count < 2))
        is_sum &= (totals.nonzero_count > 1) & (row != 0)
        is_match = is_sum | (is_mean & ~is_neutral)
        if not is_match.any():
            return None

        # Beside sums, a ratio or an identifier may be in other columns.
        mismatch_count = np.sum(~is_match & ~is_neutral)
        is_conclusive = is_sum & totals.is_far_below(row)
        if mismatch_count > is_sum.sum() + is_match.sum() // 4 and not is_conclusive.any():
            return None
        error = np.where(is_sum, sum_error, mean_error)
        probabilities = self._estimate_probabilities(row, error, totals, terms)[is_match]
        # Proportional columns give equal probabilities and count once. The square root allows
        # for correlation among the rest.
        distinct = np.exp(np.unique(np.log(probabilities).round(3)))
        probability = distinct[0] * np.sqrt(distinct[1:].prod()) * 3.0**mismatch_count
        return Match(min(float(probability), 1.0), bool(is_sum.any()))

    def matches_any_statistic(self, row: Floats, totals: ColumnTotals, terms: Floats) -> bool:
        """Whether each number in `row` is a count, sum, mean, median, extreme or deviation."""
        median = np.ma.median(np.ma.masked_invalid(terms), axis=0).filled(np.nan)
        statistics = [totals.count, totals.mean, totals.minimum, totals.maximum, median]
        statistics += [totals.compute_std(ddof) for ddof in (0, 1)]
        is_match = (np.abs(row - np.array(statistics)) <= self._compute_rounding_error(row)).any(0)
        is_match |= np.abs(row - totals.sum) <= self.compute_sum_tolerance(row, totals.count)
        return bool(np.all(is_match | np.isnan(row)))

    def _compute_rounding_error(self, rows: Floats) -> Floats:
        # The final zeros of 75,600 may come from rounding; that of 30 does not.
        max_precision = np.maximum(MAX_ROUNDING_ERROR * np.abs(rows), 1)
        precision = np.fmin(compute_precision(rows), max_precision)
        return np.asarray(0.5001 * precision + 1e-9 * np.abs(rows))

    def _compute_mean_tolerance(self, row: Floats, totals: ColumnTotals) -> Floats:
        # Terms with decimals may be rounded, and their errors average out.
        term_error = np.where(self.precision < 1, self.precision, 0) / np.sqrt(totals.count + 3)
        return self._compute_rounding_error(row) + term_error

    def _estimate_probabilities(
        self, row: Floats, error: Floats, totals: ColumnTotals, terms: Floats
    ) -> Floats:
        """For each column, the probability that a data cell lies within `error` of a statistic."""
        # A column of multiples of 5 can take only every fifth value.
        scaled = np.nan_to_num(np.vstack([terms, row])) / self.precision
        step = np.gcd.reduce(np.round(np.clip(scaled, -1e18, 1e18)).astype(np.int64), axis=0)
        width = np.fmax(self.precision * np.maximum(step, 1), 2 * error)
        # Student's t density with 3 degrees of freedom. Few terms understate the scale.
        scale = totals.compute_std() + np.abs(totals.mean) / np.maximum(totals.count, 1) + 1e-12
        density = 0.37 / scale / (1 + ((row - totals.mean) / scale) ** 2 / 3) ** 2
        frequency = np.mean(np.abs(terms - row) <= width / 2, axis=0)
        return np.asarray(np.clip(np.fmax(density * width, frequency), 1e-30, 1))


class LabelModel:
    """The frequencies of the cells in `sample`, which holds data rows."""

    def __init__(self, sample: pl.DataFrame) -> None:
        self.sample = sample

    @cached_property
    def _column_counts(self) -> list[Counter[str]]:
        columns = map(self.sample.to_series, range(min(self.sample.width, MAX_LABEL_COLUMNS)))
        return [Counter(column.to_list()) for column in columns]

    def estimate_probability(self, row: Sequence[str], keyword: re.Pattern[str]) -> float:
        """Return the probability that a data row has a cell as unusual as one in `row`."""
        probability, row_count = 1.0, len(self.sample) + 1
        for cell, counts in zip(row, self._column_counts, strict=False):
            if cell in counts or NUMBER_PREFIX.match(cell):
                continue
            if cell in MISSING_AMONG_VALUES:
                probability = min(probability, 1 / row_count)
            elif keyword.search(cell) or ("" not in counts and _holds_numbers(counts)):
                return STRONG_LABEL_PROBABILITY
            else:
                probability = min(probability, estimate_unseen_probability(counts))
        return probability


def _holds_numbers(counts: Counter[str]) -> bool:
    return all(NUMBER_PREFIX.match(cell) or cell in MISSING_AMONG_VALUES for cell in counts)


def estimate_unseen_probability(counts: Counter[str]) -> float:
    """Return the Good-Turing probability that the next cell is not in `counts`."""
    return (1 + sum(count == 1 for count in counts.values())) / (1 + counts.total())
