"""Pair the rows of Dask collections, so that a row and its target are in the same task.

Dask's optimiser gives each column selection a separate partitioning and shuffle, whose row
orders differ. Collections that are paired are therefore not optimised: they then share every task
that they have in common.
"""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr._expr import are_co_aligned
from dask.dataframe.dispatch import concat
from distributed import Client, KilledWorker, as_completed, futures_of

from ranvier.tables import CellError

_SHUFFLE_TASK = re.compile(
    r"(p2p|task|simple|disk)shuffle|hashjoinp2p|broadcastjoin|(shuffle|hash-join)-transfer"
)
"""Matches the names of the tasks that reorder a Dask frame's rows. Unlike expression types, task
names remain visible after ``to_dask_array``, ``to_delayed`` and ``persist``."""


def is_collection(data: Any) -> bool:
    return isinstance(data, dd.DataFrame | dd.Series | da.Array)


def list_partitions(data: Any, optimize: bool = False) -> list[Any]:
    """Return a `Delayed` for each block of complete rows. Data in memory is a single block."""
    if isinstance(data, da.Array):
        row_blocks = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
        return list(row_blocks.to_delayed().ravel())
    if is_collection(data):
        return list(data.to_delayed(optimize_graph=optimize))
    if not (_is_pandas(data) or dask.is_dask_collection(data)):
        data = data.to_pandas() if hasattr(data, "to_pandas") else np.asarray(data)
    return [dask.delayed(data, traverse=False)]


def align_partitions(client: Client, arguments: Mapping[str, Any]) -> list[Any]:
    """Return, for each partition of the first argument, a `Delayed` tuple of all arguments' rows.

    Args:
        arguments: Tables by argument name. The first is a Dask collection.

    Raises:
        ValueError: The arguments differ in row count, or may differ in row order.
    """
    (first_name, first), *others = arguments.items()
    partitions = {name: list_partitions(data, not others) for name, data in arguments.items()}
    shuffles = _find_shuffles(client, partitions[first_name])
    for name, data in others:
        has_same_count = len(partitions[name]) == len(partitions[first_name])
        if has_same_count and _is_co_aligned(first, data):
            continue
        if _find_shuffles(client, partitions[name]) != shuffles or (
            shuffles and not has_same_count
        ):
            raise _make_order_error(first_name, name)
        if not (shuffles or _has_same_chunks(first, data)):
            partitions[name] = _repartition(client, partitions, first_name, name)
    join = dask.delayed(_join_partitions, pure=False)
    joined = [join(list(arguments), *parts) for parts in zip(*partitions.values(), strict=True)]
    # A fit reads the partitions several times, and needs the same row order each time.
    return list(client.persist(joined)) if shuffles else joined


def gather_aligned(client: Client, arguments: Mapping[str, Any]) -> list[Any]:
    """Return every argument in memory, with rows in the first one's order. None stays None."""
    present = {name: data for name, data in arguments.items() if data is not None}
    first_name, first = next(iter(arguments.items()))
    if is_collection(first):
        tables = gather_partitions(client, align_partitions(client, present))
        present = dict(zip(present, tables, strict=True))
    else:
        for name, data in present.items():
            if dask.is_dask_collection(data):
                if name != first_name and _find_shuffles(client, list_partitions(data)):
                    raise _make_order_error(first_name, name)
                present[name] = client.compute(data, sync=True)
    return [present.get(name) for name in arguments]


def gather_partitions(client: Client, partitions: Iterable[Any]) -> list[Any]:
    """Compute `Delayed` tuples of tables, and concatenate the tables at each tuple index."""
    results = compute_partitions(client, partitions)
    return [_concatenate(parts) for parts in zip(*results, strict=True)]


def compute_partitions(client: Client, tasks: Iterable[Any]) -> Iterator[Any]:
    """Yield each task's result, from one computation. An error names the partition's index."""
    for index, future in enumerate(client.compute(list(tasks))):
        try:
            yield future.result()
        except CellError, CancelledError, KilledWorker:
            raise
        except Exception as error:
            raise ValueError(f"Partition {index}: {str(error).strip()}") from error
        future.release()


def _is_pandas(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series)


def _is_co_aligned(*tables: Any) -> bool:
    """Whether all are Dask frames that derive, partition by partition, from the same frame."""
    are_frames = all(isinstance(table, dd.DataFrame | dd.Series) for table in tables)
    return are_frames and bool(are_co_aligned(*(table.expr for table in tables)))


def _has_same_chunks(first: Any, second: Any) -> bool:
    are_arrays = isinstance(first, da.Array) and isinstance(second, da.Array)
    return are_arrays and np.array_equal(first.chunks[0], second.chunks[0])  # NaN is unknown.


def _find_shuffles(client: Client, partitions: list[Any]) -> set[str]:
    """Return the names of the shuffle tasks that ``partitions`` depend on."""
    graph = dict(partitions[0].dask)  # One collection's partitions share their graph.
    names = set(map(_get_task_name, graph))
    if futures := futures_of(list(graph.values())):
        # The scheduler holds the graph of persisted data, certainly so once it has finished.
        keys = [future.key for future in as_completed(futures, loop=client.loop)]
        names |= client.run_on_scheduler(_list_ancestor_names, keys)
    return set(filter(_SHUFFLE_TASK.search, names))


def _list_ancestor_names(keys: list[Any], dask_scheduler: Any) -> set[str]:
    pending = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    visited = set(pending)
    while pending:
        dependencies = pending.pop().dependencies - visited
        visited |= dependencies
        pending += dependencies
    return {_get_task_name(task.key) for task in visited}


def _get_task_name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _make_order_error(first_name: str, name: str) -> ValueError:
    return ValueError(
        f"The rows of {name} cannot be paired with those of {first_name}: they do not come from the"
        " same shuffle (merge, drop_duplicates, set_index, sort_values or shuffle), so their order"
        " may differ. Keep both in one Dask frame, and select their columns last, after any"
        " persist() or repartition()."
    )


def _repartition(
    client: Client, partitions: Mapping[str, list[Any]], first_name: str, name: str
) -> list[Any]:
    """Split argument ``name`` at the row offsets of the partitions of ``first_name``."""
    parts, count_rows = partitions[name], dask.delayed(len)
    expected, actual = (
        np.cumsum([0, *compute_partitions(client, map(count_rows, partitions[key]))]).tolist()
        for key in (first_name, name)
    )
    if actual[-1] != expected[-1]:
        raise ValueError(f"{name} has {actual[-1]:,} rows, but {first_name} has {expected[-1]:,}.")
    slices = []
    for start, stop in itertools.pairwise(expected):
        index = min(bisect.bisect_right(actual, start), len(parts)) - 1
        covering = parts[index : max(bisect.bisect_left(actual, stop), index + 1)]
        offset = actual[index]
        slices.append(dask.delayed(_slice_rows)(start - offset, stop - offset, *covering))
    return slices


def _slice_rows(start: int, stop: int, *parts: Any) -> Any:
    table = _concatenate(parts)
    return (table.iloc if _is_pandas(table) else table)[start:stop]


def _concatenate(parts: Sequence[Any]) -> Any:
    # An empty partition may have other columns or dtypes.
    parts = [part for part in parts if len(part)] or [parts[0]]
    if len(parts) == 1:
        return parts[0]
    return concat(parts) if _is_pandas(parts[0]) else np.concatenate(parts)


def _join_partitions(names: list[str], first: Any, *others: Any) -> tuple[Any, ...]:
    for name, other in zip(names[1:], others, strict=True):
        if len(other) != len(first):
            raise ValueError(
                f"{names[0]} has {len(first):,} rows there, and {name} has {len(other):,}."
            )
        if (
            _is_pandas(first)
            and _is_pandas(other)
            and _do_indexes_conflict(first.index, other.index)
        ):
            raise ValueError(
                f"the indexes of {names[0]} and {name} differ, so their rows may be in different"
                " orders. Select both from one Dask frame, or give them the same index."
            )
    return first, *others


def _do_indexes_conflict(first: Any, second: Any) -> bool:
    """Whether two indexes hold the same type of labels, but not the same label for each row."""
    if first.inferred_type != second.inferred_type or first.equals(second):
        return False
    # Row numbers restart in each partition or file, so they differ between partitionings.
    is_ascending = first.is_monotonic_increasing and second.is_monotonic_increasing
    return not (first.inferred_type == "integer" and is_ascending)
