"""Labelled rows, each with its index in the file that it came from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import get_first_rows, merge_groups
from ranvier.data.splits import MIN_GROUPS, TIME_BLOCK_COUNT, Split, split_train_test
from ranvier.data.targets import TaskType
from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.column_names import quote
from ranvier.tables.scalars import CellError, to_category_text
from ranvier.tables.series import wrap_polars_series
from ranvier.typing import Array

RowIndices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class LabeledData:
    """The rows that have a target and a positive weight."""

    task: TaskType
    dataset: Dataset[pl.Series]
    """The inputs are all other columns. The targets are floats, or labels of the column's dtype."""
    row_indices: RowIndices
    """Each row's index among the data rows of its file."""
    times: Array | None = None
    duplicates: Array | None = None
    """Labels that are equal for the copies of a row, which splits and margins count as one."""

    @property
    def features(self) -> Any:
        return self.dataset.inputs

    @property
    def target(self) -> pl.Series:
        return self.dataset.targets

    @property
    def weights(self) -> Array | None:
        return self.dataset.weights

    def __len__(self) -> int:
        return len(self.row_indices)

    def take(self, row_indices: RowIndices) -> LabeledData:
        times, duplicates = (
            None if array is None else array[row_indices] for array in (self.times, self.duplicates)
        )
        dataset = self.dataset.take(row_indices)
        return LabeledData(self.task, dataset, self.row_indices[row_indices], times, duplicates)

    def split(self, seed: int) -> Split:
        dataset = Dataset(None, self.get_strata(), groups=self.dataset.groups)
        return split_train_test(dataset, seed, self.times, self.duplicates)

    def get_strata(self) -> Array:
        """Return each row's class index. Regression has one stratum."""
        classes = self.get_classes()
        return self.encode_targets(classes) if classes else np.zeros(len(self), np.intp)

    def get_distinct_rows(self) -> Array:
        """Return the indices of the rows that are not a copy of an earlier row."""
        return np.arange(len(self)) if self.duplicates is None else get_first_rows(self.duplicates)

    def get_classes(self) -> list[Any]:
        """Return the sorted distinct labels; empty for regression."""
        return self.target.unique().sort().to_list() if self.task == "classification" else []

    def encode_targets(self, classes: Sequence[Any]) -> Array:
        """Return the regression targets, or each label's index in ``classes`` (-1 if absent)."""
        if self.task == "regression":
            return self.target.to_numpy()
        return encode_classes(self.target, classes)

    def get_group_ids(self) -> Array | None:
        """Return labels that are equal within a group or else a time block, and for copies."""
        groups = self.dataset.groups
        if groups is None and self.times is not None:
            blocks = (
                np.searchsorted(np.sort(self.times), self.times) * TIME_BLOCK_COUNT // len(self)
            )
            groups = blocks if len(np.unique(blocks)) >= MIN_GROUPS else None
        return groups if self.duplicates is None else merge_groups(groups, self.duplicates)[0]


def encode_classes(labels: pl.Series, classes: Sequence[Any]) -> Array:
    """Return each label's index in ``classes``, or -1 if it is absent.

    Labels match as category cells do: "YES" matches "Yes", and "1.0" matches 1.
    """
    encoder = CategoricalEncoder(tuple(to_category_text(label) or "" for label in classes))
    indices = wrap_polars_series(labels.name, labels).apply(encoder.read)
    return np.nan_to_num(indices, nan=-1).astype(np.int64)


@contextmanager
def remap_error_rows(row_indices: RowIndices | range) -> Iterator[None]:
    """Make a `CellError` name its row in the file, where its row ``i`` is ``row_indices[i]``."""
    try:
        yield
    except CellError as error:
        location = f"Data row {row_indices[error.row] + 1}, column {quote(error.column)}"
        raise ValueError(f"{location}: {error.problem}.") from None
