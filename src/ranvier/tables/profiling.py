"""Profile a table in one pass: a uniform sample, extreme rows, and class and category counts."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ranvier.tables.categories import MAX_CATEGORIES, CategoricalEncoder
from ranvier.tables.encoder_types import get_category_encoder
from ranvier.tables.encoding import Encoder
from ranvier.tables.labels import TEXT_DTYPES
from ranvier.tables.limits import MAX_CLASSES
from ranvier.tables.scalars import to_category_text
from ranvier.tables.text.encoder import TextEncoder
from ranvier.tables.text.vocabulary import MIN_ROWS

ROW_INDEX_COLUMN = "__ranvier_row__"
"""The column that holds each row's index in the full table."""
SAMPLE_CELLS, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 6_000_000, 2_000, 150_000
MAX_COUNTED_VALUES, MAX_COUNTED_BYTES = MAX_CATEGORIES, 64_000_000
"""Beyond either, a column's counts are discarded, and the sample determines its categories."""
_MAX_COLUMNS_FOR_EXTREMES = 1000
"""The extreme rows, three for each column, take memory quadratic in the column count."""
_KEY, _VALUE, _TOTAL = "__ranvier_key__", "value", "total"


def compute_random_keys(row_indices: pl.Series, seed: Sequence[int]) -> NDArray[np.float64]:
    """Return a random number in [0, 1) for each row index, independent of the batching.

    The generator is SplitMix64, whose n-th output does not need the previous ones.
    """
    start = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    bits = start + row_indices.to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> 11) * 2.0**-53


def add_row_index(frame: pl.DataFrame, start: int) -> pl.DataFrame:
    row_indices = np.arange(start, start + len(frame), dtype=np.int64)
    return frame.hstack([pl.Series(ROW_INDEX_COLUMN, row_indices)])


class TableProfile:
    """Accumulates batches that have a `ROW_INDEX_COLUMN`, or other profiles, in table order.

    Args:
        seed: The seed of the sample.
        width: The table's column count, which determines the sample size.
        features: The columns whose extremes, missing values and categories are recorded.
        categorical: The features whose values are counted even if they are not text.
        label, weight: The class column, and the column that is summed for each class.
        total_rows: The table's row count, if known. A partition's profile then keeps only
            its fraction of the sample.
    """

    def __init__(
        self,
        seed: int,
        width: int,
        features: Sequence[str] = (),
        categorical: Sequence[str] = (),
        label: str | None = None,
        weight: str | None = None,
        total_rows: int | None = None,
    ) -> None:
        self.row_count = 0
        self._seed, self._features, self._categorical = seed, list(features), set(categorical)
        self._label, self._weight = label, weight
        self._sample_size = min(max(SAMPLE_CELLS // width, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
        self._cutoff = 1.1 * self._sample_size / total_rows if total_rows else 1.0
        self._uniform = _FrameAccumulator(self._select_bottom_k)
        self._extremes = _FrameAccumulator(self._select_extreme_rows)
        self._class_rows = _FrameAccumulator(self._select_class_rows, MAX_CLASSES)
        self._class_totals = _FrameAccumulator(_sum_by_value, MAX_CLASSES)
        self._counts: dict[str, _FrameAccumulator] = {}

    def add(self, frame: pl.DataFrame) -> None:
        if frame.is_empty():
            return
        self.row_count += len(frame)
        keys = pl.Series(_KEY, compute_random_keys(frame[ROW_INDEX_COLUMN], (self._seed, 0)))
        self._uniform.add(frame.hstack([keys]).filter(keys <= self._cutoff))
        if 0 < len(self._features) <= _MAX_COLUMNS_FOR_EXTREMES:
            self._extremes.add(self._select_extreme_rows(frame))
        if self._label and self._class_rows.is_complete:
            self._class_rows.add(self._select_class_rows(frame))
            weights = None if self._weight is None else frame[self._weight]
            self._class_totals.add(_count_values(frame[self._label], weights))
        types = frame.schema
        for name in self._features:
            is_counted = name in self._categorical or types[name] in TEXT_DTYPES
            if is_counted and not types[name].is_nested() and self._get_counts(name).is_complete:
                self._get_counts(name).add(_count_values(frame[name]))

    def merge(self, other: TableProfile) -> None:
        self.row_count += other.row_count
        self._uniform.merge(other._uniform)
        self._extremes.merge(other._extremes)
        self._class_rows.merge(other._class_rows)
        self._class_totals.merge(other._class_totals)
        for name, counts in other._counts.items():
            self._get_counts(name).merge(counts)

    def get_sample(self, extremes: bool = True) -> tuple[pl.DataFrame, NDArray[np.bool_]]:
        """Return the sample in table order, and a mask of its uniformly sampled rows.

        The other rows are the first of each class and, with ``extremes``, those with the minimum,
        the maximum and a missing value of each feature.
        """
        (uniform,) = (frame.drop(_KEY) for frame in self._uniform.flush())
        others = [*self._class_rows.flush(), *(self._extremes.flush() if extremes else ())]
        frame = _concatenate([uniform, *others]).unique(ROW_INDEX_COLUMN).sort(ROW_INDEX_COLUMN)
        return frame, frame[ROW_INDEX_COLUMN].is_in(uniform[ROW_INDEX_COLUMN].implode()).to_numpy()

    def get_class_totals(self) -> tuple[pl.Series, NDArray[np.float64]]:
        (totals,) = self._class_totals.flush()
        return totals[_VALUE], totals[_TOTAL].to_numpy()

    def complete_encoder(self, encoder: Encoder, copies: pl.DataFrame | None = None) -> Encoder:
        """Return the sample's ``encoder`` with the categories of the full table.

        ``copies`` are the sample's duplicate rows, which do not count towards a category.
        """
        encodings = dict(encoder.encodings)
        multiplicity = 1 if copies is None else self._estimate_multiplicity(len(copies))
        for name, encoding in encodings.items():
            if get_category_encoder(encoding):
                for totals in self._get_counts(name).flush():
                    counts: Counter[str | None] = Counter()
                    for cell, total in totals.iter_rows():
                        counts[to_category_text(cell)] += int(total)
                    if copies is not None:
                        counts.subtract(map(to_category_text, copies[name]))
                        for text, count in counts.items():
                            counts[text] = math.ceil(count / multiplicity)
                    markers = encoder.options.missing_markers
                    if isinstance(encoding, TextEncoder):
                        category = CategoricalEncoder.from_counts(counts, markers, MIN_ROWS)
                        if category.categories:
                            encodings[name] = replace(encoding, category=category)
                    else:
                        encodings[name] = CategoricalEncoder.from_counts(counts, markers)
        return replace(encoder, encodings=encodings)

    def _estimate_multiplicity(self, copy_count: int) -> int:
        """Estimate how often a row still occurs once the sample's copies are subtracted."""
        sample_size = min(self._sample_size, self.row_count)
        unseen_copies = 2 * copy_count / sample_size * (self.row_count / sample_size - 1)
        return 1 + math.ceil(round(unseen_copies, 1))

    def _get_counts(self, name: str) -> _FrameAccumulator:
        counts = _FrameAccumulator(_sum_by_value, MAX_COUNTED_VALUES, MAX_COUNTED_BYTES)
        return self._counts.setdefault(name, counts)

    def _select_bottom_k(self, frame: pl.DataFrame) -> pl.DataFrame:
        if len(frame) > (size := self._sample_size):
            self._cutoff = np.partition(frame[_KEY].to_numpy(), size)[size]
            frame = frame.filter(pl.col(_KEY) < self._cutoff)
        return frame

    def _select_class_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        assert self._label
        return frame.filter(frame[self._label].is_first_distinct())

    def _select_extreme_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        indices: set[int | None] = set()
        for column in map(frame.get_column, self._features):
            if column.dtype in TEXT_DTYPES:
                column = column.cast(pl.String)
            elif column.dtype.is_numeric() or column.dtype.is_temporal():
                column = column.to_physical()
            elif column.dtype != pl.Boolean:
                continue
            indices |= {column.arg_min(), column.arg_max()}
            if column.has_nulls():
                indices.add(column.is_null().arg_max())
            elif column.dtype.is_float() and (is_missing := column.is_nan()).any():
                indices.add(is_missing.arg_max())
        return frame[sorted(index for index in indices if index is not None)]


class _FrameAccumulator:
    """Periodically reduces its frames to one, and discards a result that exceeds a limit."""

    def __init__(
        self,
        reduce: Callable[[pl.DataFrame], pl.DataFrame],
        limit: float = np.inf,
        max_text_bytes: float = np.inf,
    ) -> None:
        self._reduce, self._limit, self.is_complete = reduce, limit, True
        self._max_text_bytes = max_text_bytes
        self._frames: list[pl.DataFrame] = []
        self._rows_until_flush = 0

    def add(self, frame: pl.DataFrame) -> None:
        if self.is_complete:
            # Copy the strings, whose views would keep the buffers of the entire batch alive.
            self._frames.append(frame.with_columns(pl.col(pl.String) + "", pl.col(pl.Binary) + b""))
            self._rows_until_flush -= max(len(frame), 1)
            if self._rows_until_flush < 0:
                self.flush()

    def merge(self, other: _FrameAccumulator) -> None:
        if not other.is_complete:
            self.is_complete, self._frames = False, []
        for frame in other._frames:
            self.add(frame)

    def flush(self) -> list[pl.DataFrame]:
        """Reduce the frames now, and return a list of at most one."""
        if self._frames:
            frame = self._reduce(_concatenate(self._frames)).rechunk()
            text_bytes = sum(
                x.str.len_bytes().cast(pl.Int64).sum() for x in frame if x.dtype == pl.String
            )
            self.is_complete = len(frame) <= self._limit and text_bytes <= self._max_text_bytes
            self._rows_until_flush = len(frame) // 2
            self._frames = [frame] * self.is_complete
        return self._frames


def _concatenate(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """A column may be integer in one batch, and float or all null in another."""
    return pl.concat(frames, how="vertical_relaxed")


def _count_values(values: pl.Series, weights: pl.Series | None = None) -> pl.DataFrame:
    totals = pl.ones(len(values), eager=True) if weights is None else weights
    return _sum_by_value(pl.DataFrame({_VALUE: values, _TOTAL: totals}))


def _sum_by_value(totals: pl.DataFrame) -> pl.DataFrame:
    return totals.group_by(_VALUE, maintain_order=True).sum()
