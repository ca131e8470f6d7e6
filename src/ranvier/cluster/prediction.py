"""Lazy predictions for Dask collections, with one row for each row of the input."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from ranvier.cluster.alignment import list_partitions
from ranvier.typing import Array

Predictor = Callable[[Any], Array]
"""Maps a partition to its predictions."""


def predict_array(predictor: Predictor, X: Any) -> Any:
    """Return a Dask array with the row chunks of the Dask array ``X``."""
    meta = predictor(np.empty((0, *X.shape[1:])))
    shared, predict = (
        dask.delayed(predictor, traverse=False),
        dask.delayed(operator.call, pure=False),
    )
    chunks = [
        da.from_delayed(predict(shared, partition), (row_count, *meta.shape[1:]), meta=meta)
        for partition, row_count in zip(list_partitions(X), X.chunks[0], strict=True)
    ]
    return da.concatenate(chunks)


def predict_frame(predictor: Predictor, X: Any, column_labels: Sequence[Any]) -> Any:
    """Return a Dask series, or a frame with ``column_labels``, with the index of ``X``.

    The result is part of ``X``'s expression, so that Dask optimises the two together. A Dask array
    would hold a separate graph, with another partitioning and row order.
    """
    empty = predictor(X._meta)
    is_series = empty.ndim == 1
    names = [f"__ranvier_output_{index}" for index in range(1 if is_series else empty.shape[1])]
    meta = _append_columns(X._meta, empty, names)
    # The intermediate frame keeps X's columns. That tells the optimiser that all are in use, so it
    # does not give another selection of columns, such as the target, a second shuffle.
    shared = dask.delayed(predictor, traverse=False)
    extended = X.map_partitions(
        _append_predictions, shared, names, meta=meta, enforce_metadata=False
    )
    if is_series:
        return extended[names[0]].rename("prediction")
    return extended[names].rename(columns=dict(zip(names, column_labels, strict=True)))


def _append_predictions(partition: Any, predictor: Predictor, names: list[str]) -> Any:
    return _append_columns(partition, predictor(partition), names)


def _append_columns(partition: Any, values: Array, names: list[str]) -> Any:
    return pd.concat([partition, pd.DataFrame(values, partition.index, names)], axis=1)
