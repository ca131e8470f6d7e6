"""A Dask frame or array as a `DataSource` whose batches, the partitions, stay on the workers."""

import itertools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from distributed import Client

from ranvier.cluster.alignment import (
    align_partitions,
    compute_partitions,
    gather_partitions,
    is_collection,
)
from ranvier.cluster.connection import get_worker_threads
from ranvier.cluster.executor import WorkerShards
from ranvier.estimators.tabular.fitting import FitArguments
from ranvier.estimators.tabular.streaming import ShardEncoder, create_shards
from ranvier.estimators.tabular.targets import validate_y
from ranvier.recipe.shards import Shards, count_rows
from ranvier.tables.column_names import format_names
from ranvier.tables.profiling import TableProfile, add_row_index
from ranvier.tables.scalars import to_category_text
from ranvier.tables.series import wrap_pandas_series
from ranvier.tables.sources import ColumnSpec, DataSource
from ranvier.typing import Array

_ARGUMENT_NAMES = ("y", "sample_weight", "groups")
_KEY_COLUMN = "key"


class DaskSource(DataSource):
    """``y``, the weights and the groups each name columns of ``X``, or are Dask collections."""

    def __init__(self, client: Client, arguments: FitArguments) -> None:
        X, others = arguments[0], dict(zip(_ARGUMENT_NAMES, arguments[1:], strict=True))
        if X.ndim != 2:
            raise ValueError(f"X must have rows and columns, but it has {X.ndim} dimension(s).")
        validate_y(others["y"])
        if has_names := isinstance(X, dd.DataFrame):
            names = list(map(str, X.columns))
        else:
            names = [f"x{index}" for index in range(X.shape[1])]
        collections = {
            argument: _as_collection(X, value, argument)
            for argument, value in others.items()
            if value is not None and not _is_column_reference(value)
        }
        added = {key: _name_columns(data, key, names) for key, data in collections.items()}
        y, *optional = (others | added).values()
        weight, group = (value[0] if isinstance(value, list) else value for value in optional)
        all_names = [*names, *itertools.chain(*added.values())]
        spec = ColumnSpec.from_arguments(all_names, y, weight, group)._replace(has_names=has_names)
        super().__init__(lambda: compute_partitions(client, self.map(pl.DataFrame.clone)), spec)
        self.client, self._joiner = client, _PartitionJoiner(names, added, spec)
        self._partitions = align_partitions(client, {"X": X} | collections)
        count_rows = dask.delayed(self._joiner.count_rows, pure=False)
        self.row_counts = list(compute_partitions(client, map(count_rows, self._partitions)))

    def gather(self) -> FitArguments:
        """Return the arguments of a fit in memory."""
        X, *tables = gather_partitions(self.client, self._partitions)
        gathered = dict(zip(self._joiner.added_names, tables, strict=True))
        spec, names = self.column_spec, self._joiner.names
        references: list[Any] = [spec.targets, [spec.weight], [spec.group]]
        for argument, columns in zip(_ARGUMENT_NAMES, references, strict=True):
            if argument not in gathered and columns[0]:
                indices = list(map(names.index, columns))
                gathered[argument] = X.iloc[:, indices[0] if len(indices) == 1 else indices]
        if len(spec.features) < len(names):
            X = X.iloc[:, [index for index, name in enumerate(names) if name in spec.features]]
        return X, gathered["y"], gathered.get("sample_weight"), gathered.get("groups")

    def compute_profile(
        self, seed: int, roles: Mapping[Any, str] | None, has_classes: bool
    ) -> TableProfile:
        row_count = sum(self.row_counts)
        create = partial(self.column_spec.create_profile, seed, roles, has_classes, row_count)
        profile = create()
        for result in compute_partitions(self.client, self.map(partial(_profile_batch, create))):
            profile.merge(result)
        return profile

    def map(self, function: Callable[[pl.DataFrame], Any]) -> list[Any]:
        """Return a `Delayed` result of ``function`` for each batch."""
        shared = dask.delayed(partial(self._joiner.apply, function), traverse=False)
        starts = np.cumsum([0, *self.row_counts[:-1]]).tolist()
        call = dask.delayed(operator.call, pure=False)
        return [call(shared, *pair) for pair in zip(starts, self._partitions, strict=True)]


@create_shards.register
def _create_worker_shards(source: DaskSource, shard_encoder: ShardEncoder) -> Shards:
    client, layout, encode = source.client, shard_encoder.layout, partial(_encode, shard_encoder)
    encoded = dd.from_delayed(source.map(encode), meta=encode(pl.DataFrame()))
    # Unlike a peer-to-peer shuffle, a task shuffle recomputes only a lost worker's partitions.
    shuffled = encoded.shuffle(_KEY_COLUMN, npartitions=layout.shard_count, shuffle_method="tasks")
    workers, shards = list(get_worker_threads(client)), []
    for index, frame in enumerate(client.compute(shuffled.to_delayed())):
        worker = workers[index % layout.replica_count % len(workers)]
        shards.append(
            client.submit(_to_shard, frame, workers=[worker], allow_other_workers=True, pure=False)
        )
    counts = np.sum(client.gather(client.map(count_rows, shards, pure=False)), axis=0)
    return WorkerShards(layout, counts, shards)


@dataclass(frozen=True, eq=False)
class _PartitionJoiner:
    """Joins a partition of ``X`` and those of the other arguments into one batch."""

    names: list[str]
    added_names: dict[str, list[str]]
    """The column names of each argument that is a separate collection."""
    spec: ColumnSpec

    def count_rows(self, partition: tuple[Any, ...]) -> int:
        X, expected = partition[0], set(self.names)
        actual = list(map(str, X.columns)) if self.spec.has_names else self.names
        if len(X) and sorted(actual) != sorted(self.names):
            differences = {"lacks": expected - set(actual), "adds": set(actual) - expected}
            clauses = [
                f"{verb} {format_names(sorted(names))}"
                for verb, names in differences.items()
                if names
            ]
            raise ValueError(f"its columns are not those of X. It {' and '.join(clauses)}.")
        return len(X)

    def apply(
        self, function: Callable[[pl.DataFrame], Any], start: int, partition: tuple[Any, ...]
    ) -> Any:
        """Call ``function`` with the batch of ``partition``, whose first row index is ``start``."""
        X, *others = partition
        if not len(X):  # An empty partition may have no columns either.
            return function(pl.DataFrame())
        X = X.rename(columns=str) if self.spec.has_names else pd.DataFrame(X, columns=self.names)
        columns = {name: X[name] for name in self.names}
        for names, other in zip(self.added_names.values(), others, strict=True):
            table = pd.DataFrame(other)
            columns |= {name: table.iloc[:, index] for index, name in enumerate(names)}
        features = set(self.spec.features)
        series = {name: _to_polars(column, name in features) for name, column in columns.items()}
        return function(self.spec.prepare_batch(add_row_index(pl.DataFrame(series), start)))


def _to_polars(column: Any, is_feature: bool) -> pl.Series:
    if column.dtype == "category":
        # Polars has only text categories. A label keeps its original type.
        texts = column.cat.rename_categories(to_category_text) if is_feature else None
        column = pd.Series(np.asarray(column)) if texts is None else texts
    column = column.infer_objects()
    is_native = column.dtype.kind in "biuf" or column.dtype in ("category", "string")
    if is_feature and not is_native:
        return wrap_pandas_series(str(column.name), column).to_series()
    return pl.Series(pl.from_pandas(column))


def _is_column_reference(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and set(map(type, value)) == {str})


def _as_collection(X: Any, other: Any, argument: str) -> Any:
    """Return ``other`` as a Dask collection; an array gets the known row chunks of ``X``."""
    if isinstance(X, da.Array) and not np.isnan(X.shape[0]):
        other = other if is_collection(other) else da.asarray(np.asarray(other))
        if isinstance(other, da.Array) and not np.isnan(other.shape[0]):
            if len(other) != len(X):
                raise ValueError(f"{argument} has {len(other):,} rows, but X has {len(X):,}.")
            return other.rechunk({0: X.chunks[0]})
    if not is_collection(other):
        raise TypeError(
            f"X is a Dask collection, so {argument} must be one too, or the name of a column of X,"
            f" not of type {type(other).__name__}"
        )
    return other


def _name_columns(data: Any, argument: str, used_names: list[str]) -> list[str]:
    if isinstance(data, dd.DataFrame):
        names = list(map(str, data.columns))
    elif data.ndim == 2:
        names = [f"{argument}[:, {index}]" for index in range(data.shape[1])]
    else:
        has_name = argument == "y" and isinstance(data, dd.Series) and isinstance(data.name, str)
        names = [data.name if has_name else argument]
    return [f"{name} ({argument})" if name in used_names else name for name in names]


def _profile_batch(create_profile: Callable[[], TableProfile], batch: pl.DataFrame) -> TableProfile:
    profile = create_profile()
    profile.add(batch)
    return profile


def _encode(shard_encoder: ShardEncoder, batch: pl.DataFrame) -> Any:
    packed, random_keys = shard_encoder(batch)
    frame = pd.DataFrame(packed, copy=False).rename(columns=str)
    return pd.concat([frame, pd.Series(random_keys, name=_KEY_COLUMN)], axis=1)


def _to_shard(frame: Any) -> Array:
    """Sort by the random keys, so that the order of arrival has no effect."""
    order = np.argsort(frame[_KEY_COLUMN].to_numpy())
    return np.ascontiguousarray(frame.drop(columns=_KEY_COLUMN).to_numpy(np.float32)[order])
