"""Tables that are read in batches, any number of times."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ranvier.tables.column_names import find_column, normalize_name
from ranvier.tables.frame_parser import read_numbers
from ranvier.tables.frames import Table, as_table
from ranvier.tables.labels import create_label_parser
from ranvier.tables.profiling import ROW_INDEX_COLUMN, TableProfile, add_row_index
from ranvier.tables.reading import MessageCallback, read_batches
from ranvier.tables.roles import UNPARSED_ROLES, find_columns_with_role
from ranvier.tables.scalars import remap_error_rows, validate_cells
from ranvier.tables.schema import Role
from ranvier.tables.series import wrap_polars_series
from ranvier.tables.times import read_times
from ranvier.tables.value_formats import ParseOptions
from ranvier.typing import Array

BatchFactory = Callable[[], Iterable[pl.DataFrame]]
"""Each call starts a new pass over the same batches."""


class TimeBlocks(NamedTuple):
    """Ranges of the feature ``column`` that act as groups."""

    column: str
    edges: Array
    options: ParseOptions


class ColumnSpec(NamedTuple):
    """The names of a table's feature, target, weight and group columns."""

    features: list[str]
    targets: list[str]
    weight: str | None = None
    group: str | None = None
    has_names: bool = True
    """False if the features came from an array."""
    time_blocks: TimeBlocks | None = None

    @classmethod
    def from_arguments(cls, names: Sequence[str], y: Any, weight: Any, group: Any) -> ColumnSpec:
        """Resolve the arguments of ``fit`` among the column ``names``."""
        requested = list(y) if isinstance(y, list | tuple) else [y]
        optional = [("sample_weight", weight), ("groups", group)]
        for argument, name in [*(("y", name) for name in requested), *optional]:
            if not (isinstance(name, str) or (name is None and argument != "y")):
                raise TypeError(
                    f"X is a file or a lazy frame, so {argument} must be the name of one of its"
                    f" columns, not of type {type(name).__name__}"
                )
        targets = [find_column(names, name) for name in requested]
        weight, group = (name and find_column(names, name) for name in (weight, group))
        features = [name for name in names if name not in (*targets, weight, group)]
        return cls(features, targets, weight, group)

    def get_features(self, frame: pl.DataFrame) -> Table:
        features = frame[self.features] if self.features else pl.DataFrame()
        return as_table(features if self.has_names else features.to_numpy())

    def get_targets(self, frame: pl.DataFrame) -> pl.Series | pl.DataFrame:
        return frame[self.targets[0]] if len(self.targets) == 1 else frame[self.targets]

    def get_weights(self, frame: pl.DataFrame) -> Array | None:
        return None if self.weight is None else frame[self.weight].to_numpy()

    def get_groups(self, frame: pl.DataFrame) -> pl.Series | None:
        if self.time_blocks:
            column, edges, options = self.time_blocks
            with remap_error_rows(frame[ROW_INDEX_COLUMN]):
                times = read_times(self.get_features(frame), column, options).values
            return pl.Series(np.searchsorted(edges, times, "right"))
        return None if self.group is None else frame[self.group]

    def prepare_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Validate the groups and weights, and drop the rows of weight zero."""
        with remap_error_rows(batch[ROW_INDEX_COLUMN]):
            if self.group is not None:
                is_missing = batch[self.group].is_null().to_numpy()
                validate_cells(is_missing, self.group, "the group is missing")
            if self.weight is None:
                return batch
            weights = read_numbers(wrap_polars_series(self.weight, batch[self.weight]))
            column = pl.Series(self.weight, weights)
            validate_cells(column.is_nan().to_numpy(), self.weight, "the weight is missing")
            validate_cells(weights < 0, self.weight, "the weight is negative")
        return batch.with_columns(column).filter(weights > 0)

    def create_profile(
        self,
        seed: int,
        roles: Mapping[Any, str] | None,
        has_classes: bool,
        row_count: int | None = None,
    ) -> TableProfile:
        """Return an empty profile. ``roles`` is an estimator's ``columns`` parameter."""
        label = self.targets[0] if has_classes else None
        dropped = set(find_columns_with_role(self.features, roles, Role.DROPPED))
        features = [name for name in self.features if name not in dropped]
        categorical = find_columns_with_role(self.features, roles, *UNPARSED_ROLES)
        width = len(self.features) + len(self.targets)
        return TableProfile(seed, width, features, categorical, label, self.weight, row_count)


class DataSource:
    """An iterable of batches. Those that ``read`` yields must have a `ROW_INDEX_COLUMN`."""

    def __init__(self, read: BatchFactory, column_spec: ColumnSpec) -> None:
        self._read, self.column_spec = read, column_spec
        self._cached_profile: tuple[Any, TableProfile] | None = None

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return prefetch(map(self.column_spec.prepare_batch, self._read()))

    def compute_profile(
        self, seed: int, roles: Mapping[Any, str] | None, has_classes: bool
    ) -> TableProfile:
        """Profile all rows. The last result is cached."""
        key = seed, roles, has_classes
        if self._cached_profile is None or self._cached_profile[0] != key:
            profile = self.column_spec.create_profile(*key)
            for batch in self:
                profile.add(batch)
            self._cached_profile = key, profile
        return self._cached_profile[1]


def create_file_reader(
    path: Path,
    label: str | None,
    categorical: Sequence[str],
    on_message: MessageCallback,
    **read_options: Any,
) -> BatchFactory:
    """Return a reader of the batches of a file, which reports each message only once.

    The column ``label`` holds classes, which are typed and merged over the entire file.
    """
    report_once, parse_labels = cache(on_message), None
    if label is not None:
        is_text = normalize_name(label) in map(normalize_name, categorical)
        parse_labels = create_label_parser(path, label, report_once, is_text, **read_options)
        categorical = [*categorical, label] if parse_labels else categorical

    def read() -> Iterator[pl.DataFrame]:
        for batch in read_batches(path, categorical=categorical, note=report_once, **read_options):
            yield batch.with_columns(parse_labels(batch[str(label)])) if parse_labels else batch

    return read


def add_row_indices(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    start = 0
    for batch in batches:
        yield add_row_index(batch, start)
        start += len(batch)


def prefetch(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Read each batch on another thread while the caller uses the previous one."""
    with ThreadPoolExecutor(1, "ranvier-reader") as reader:
        results = reader.map(lambda _: next(batches, None), repeat(None), buffersize=1)
        yield from takewhile(lambda batch: batch is not None, results)
