"""An experiment on a table that is not held in memory.

A uniform sample is split as a table in memory would be. The network then trains on every row of
the file that the split does not hold out, and the baselines on a sample of those rows.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

from ranvier.cli.experiment.runner import (
    ExperimentPlan,
    ProgressCallback,
    create_estimator,
    encode_labeled_data,
    split_held_out,
)
from ranvier.cli.labeled_frames import (
    EmptyDatasetError,
    MessageCallback,
    NonFeatureColumns,
    compute_group_keys,
    create_labeled_data,
    select_labeled_rows,
)
from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import hash_identifiable_rows
from ranvier.data.targets import TaskType, infer_task
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.estimators.tabular.deduplication import EncodedTable
from ranvier.estimators.tabular.streaming import HeldOutRows, fit_row_encoder
from ranvier.evaluation.labeled_data import LabeledData, remap_error_rows
from ranvier.tables import Encoder
from ranvier.tables.profiling import ROW_INDEX_COLUMN, TableProfile
from ranvier.tables.sources import (
    BatchFactory,
    ColumnSpec,
    DataSource,
    add_row_indices,
    create_file_reader,
    prefetch,
)

_WEIGHT, _GROUP = "__ranvier_weight__", "__ranvier_group__"
MIN_REFIT_FRACTION = 0.02
"""A second fit on all rows runs only if more than this fraction was held out."""
_ALL_ROWS = range(2**62)


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamingExperimentPlan(ExperimentPlan):
    """A plan whose labelled data are samples, while the model trains on these sources."""

    full_source: DataSource
    training_source: DataSource
    row_count: int
    training_row_count: int

    @property
    def needs_refit(self) -> bool:
        return self.training_row_count < (1 - MIN_REFIT_FRACTION) * self.row_count

    def count_rows(self, data: LabeledData) -> int:
        return self.training_row_count if data is self.training else self.row_count

    def fit(self, model: BaseTabular, data: LabeledData, progress: ProgressCallback | None) -> None:
        source = self.training_source if data is self.training else self.full_source
        with remap_error_rows(_ALL_ROWS):
            model._fit(
                (source, None, None, None),
                (None,) * 3,
                True,
                progress,
                self.executor,
                self.time_column,
            )


class StreamingTable:
    """The row count and a sample of the labelled rows of a table, from one pass of ``read``."""

    def __init__(
        self,
        read: BatchFactory,
        names: list[str],
        columns: NonFeatureColumns,
        task: TaskType | None,
        seed: int,
        on_message: MessageCallback,
    ) -> None:
        self._read, self._columns = read, columns
        self._features = [name for name in names if name != columns.target]
        profile, total_rows = TableProfile(seed, len(names), label=columns.target), 0
        for batch in prefetch(add_row_indices(read())):
            total_rows += len(batch)
            with suppress(EmptyDatasetError):
                profile.add(self._select_labeled(batch, "classification")[0])
        if not profile.row_count:
            raise ValueError("No row has both a target and a weight above zero.")
        if profile.row_count < total_rows:
            reason = "no target" + (" or a weight of zero" if columns.weight else "")
            on_message(f"Excluded rows with {reason}: {total_rows - profile.row_count:,}.")
        self.row_count, (sample, self._is_uniform) = profile.row_count, profile.get_sample()
        row_indices = sample.drop_in_place(ROW_INDEX_COLUMN).to_numpy()
        self.data = create_labeled_data(sample, columns, task, on_message, row_indices)
        """A sample that contains every class."""

    @classmethod
    def from_file(
        cls,
        path: Path,
        first_batch: pl.DataFrame,
        columns: NonFeatureColumns,
        task: TaskType | None,
        seed: int,
        on_message: MessageCallback,
        **read_options: Any,
    ) -> StreamingTable:
        """Class labels take an extra pass, unless ``task`` or ``first_batch`` shows regression."""
        values = first_batch[columns.target].drop_nulls().to_numpy()
        label = None if (task or infer_task(values)) == "regression" else columns.target
        read = create_file_reader(path, label, on_message=on_message, **read_options)
        return cls(read, first_batch.columns, columns, task, seed, on_message)

    def plan_experiment(
        self,
        parameters: Mapping[str, Any],
        test: Callable[[Encoder], LabeledData] | None = None,
        start_time: float | None = None,
    ) -> StreamingExperimentPlan:
        """The streaming counterpart of `runner.plan_experiment`."""
        start_time = time.monotonic() if start_time is None else start_time
        data, estimator = self.data, create_estimator(self.data, parameters)
        seed = estimator.get_params()["random_state"]
        source = full_source = self._create_source()
        encoded = encode_labeled_data(data, estimator)
        data = replace(data, duplicates=encoded.duplicates)
        if not test:
            uniform = data.take(np.flatnonzero(self._is_uniform))
            training, held_out, split = split_held_out(uniform, seed)
            source = self._create_source(held_out, encoded)

        encoding = estimator._get_encoding_config()
        with remap_error_rows(_ALL_ROWS):
            profile = source.compute_profile(seed, encoding.columns, is_classifier(estimator))
            encoder = fit_row_encoder(profile, source.column_spec, encoding)[0].features
        sample, target = profile.get_sample(extremes=False)[0], self._columns.target
        weights = source.column_spec.get_weights(sample)
        dataset = Dataset(sample[self._features], sample[target], weights)
        training = LabeledData(data.task, dataset, sample[ROW_INDEX_COLUMN].to_numpy())
        if test:
            held_out, split = test(encoder), "file"
        return StreamingExperimentPlan(
            *(estimator, data, training, held_out, split, encoder, start_time),
            full_source=full_source,
            training_source=source,
            row_count=self.row_count,
            training_row_count=profile.row_count,
        )

    def _select_labeled(
        self, batch: pl.DataFrame, task: TaskType
    ) -> tuple[pl.DataFrame, LabeledData]:
        row_indices = batch[ROW_INDEX_COLUMN].to_numpy()
        data = select_labeled_rows(batch, self._columns, task, lambda _: None, row_indices)
        return batch if len(data) == len(batch) else batch[data.row_indices - row_indices[0]], data

    def _identify_rows(self, held_out: LabeledData, encoded: EncodedTable) -> HeldOutRows:
        indices, group = (
            np.searchsorted(self.data.row_indices, held_out.row_indices),
            self._columns.group,
        )
        hashes = hash_identifiable_rows(encoded.values, encoded.duplicates, indices, self.row_count)
        group_keys = compute_group_keys(held_out.features[group]).unique() if group else None
        return HeldOutRows(held_out.row_indices, group_keys, hashes)

    def _create_source(
        self,
        held_out: LabeledData | None = None,
        encoded: EncodedTable | None = None,
    ) -> DataSource:
        """Return a source of the rows that are not held out."""
        target, weight, group, _ = self._columns
        labels, task = self.data.get_classes(), self.data.task
        classes = pl.Series(target, labels)
        spec = ColumnSpec(self._features, [target], weight and _WEIGHT, group and _GROUP)
        excluded = self._identify_rows(held_out, encoded) if held_out and encoded else None
        encoder = encoded.encoder if encoded and encoded.duplicates is not None else None

        def read() -> Iterator[pl.DataFrame]:
            for batch in add_row_indices(self._read()):
                try:
                    frame, data = self._select_labeled(batch, task)
                except EmptyDatasetError:
                    continue
                added = [classes[data.encode_targets(labels)] if labels else data.target]
                added += [] if data.weights is None else [pl.Series(_WEIGHT, data.weights)]
                if group:
                    added.append(compute_group_keys(frame[group]).alias(_GROUP))
                frame = frame.with_columns(added)
                if held_out and excluded:
                    with remap_error_rows(data.row_indices):
                        inputs = encoder.encode(data.features) if encoder else None
                    is_kept = ~excluded.match(frame, spec, inputs)
                    if held_out.times is not None:
                        is_kept &= data.times < held_out.times.min()
                    frame = frame.filter(is_kept)
                yield frame

        return DataSource(read, spec)
