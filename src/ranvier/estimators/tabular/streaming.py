"""Fit a table that is not held in memory.

The first pass profiles it, and the profile's sample determines the encoders, the bins and the
validation rows. The second pass encodes all rows into shards, on which the ensemble trains.
"""

import time
from contextlib import closing
from dataclasses import dataclass
from functools import singledispatch
from typing import NamedTuple

import numpy as np
import polars as pl

from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import hash_identifiable_rows, match_rows, merge_groups
from ranvier.data.splits import NO_FOLD, draw_held_out_mask
from ranvier.estimators.tabular.deduplication import EncodedTable
from ranvier.estimators.tabular.fitting import (
    EncodingConfig,
    FitResult,
    RowEncoder,
    ValidationArguments,
    validate_row_count,
    validate_table,
)
from ranvier.estimators.tabular.targets import encode_groups
from ranvier.estimators.tabular.text.cross_fitting import CrossFit, fit_text_models
from ranvier.estimators.tabular.text.selection import encode_with_text_roles
from ranvier.estimators.tabular.time_columns import compute_validation_edges
from ranvier.explanation import attach_reference
from ranvier.recipe import EnsembleConfig
from ranvier.recipe.binning import Binning
from ranvier.recipe.executor import Executor
from ranvier.recipe.fitting import fit_shards, prepare_data
from ranvier.recipe.shards import ShardFile, ShardLayout, Shards
from ranvier.recipe.target_transform import TargetTransform
from ranvier.tables.profiling import ROW_INDEX_COLUMN, TableProfile, compute_random_keys
from ranvier.tables.scalars import remap_error_rows
from ranvier.tables.sources import ColumnSpec, DataSource, TimeBlocks
from ranvier.typing import Array


class HeldOutRows(NamedTuple):
    """Identifies held-out rows, the other rows of their groups, and their copies."""

    row_indices: Array
    group_keys: pl.Series | None
    input_hashes: Array

    def match(self, batch: pl.DataFrame, spec: ColumnSpec, inputs: Array | None) -> Array:
        """Return a mask of those rows in ``batch``. Copies need its encoded ``inputs``."""
        group_keys = _compute_group_keys(batch, spec)
        if group_keys is None or self.group_keys is None:
            is_match = np.isin(batch[ROW_INDEX_COLUMN].to_numpy(), self.row_indices)
        else:
            is_match = group_keys.is_in(self.group_keys.implode()).to_numpy()
        return is_match if inputs is None else is_match | match_rows(inputs, self.input_hashes)


class TextFolds(NamedTuple):
    """The text models, and for each fold the rows that its models did not see."""

    cross_fit: CrossFit
    rows_by_fold: list[HeldOutRows]

    def encode(self, batch: pl.DataFrame, spec: ColumnSpec, inputs: Array) -> Array:
        """Return the out-of-fold inputs of ``batch``. In ``inputs``, texts are checksums."""
        folds = np.full(len(batch), NO_FOLD)
        for fold, rows in enumerate(self.rows_by_fold):
            folds[rows.match(batch, spec, inputs)] = fold
        return self.cross_fit._replace(folds=folds).encode_training_rows(spec.get_features(batch))


@dataclass(frozen=True, eq=False)
class ShardEncoder:
    """Maps a batch to packed rows and their random keys. It is sent to workers."""

    row_encoder: RowEncoder
    spec: ColumnSpec
    held_out_rows: HeldOutRows
    binning: Binning
    target_transform: TargetTransform
    layout: ShardLayout
    seed: int
    text_folds: TextFolds | None = None

    def __call__(self, batch: pl.DataFrame) -> tuple[Array, Array]:
        if batch.is_empty():
            return np.empty((0, self.layout.width), np.float32), np.empty(0)
        inputs, targets, weights, _ = _encode_batch(batch, self.spec, self.row_encoder)
        is_held_out = self.held_out_rows.match(batch, self.spec, inputs)
        if self.text_folds:
            inputs = self.text_folds.encode(batch, self.spec, inputs)
        dataset = Dataset(
            self.binning(inputs), self.target_transform.encode(targets, inputs), weights
        )
        packed = self.layout.pack(dataset, is_held_out)
        return packed, compute_random_keys(batch[ROW_INDEX_COLUMN], (self.seed, 1))


@singledispatch
def create_shards(source: DataSource, shard_encoder: ShardEncoder) -> Shards:
    """Encode all rows into shards. A distributed source registers its own implementation."""
    shard_file = ShardFile(shard_encoder.layout)
    try:
        for batch in source:
            shard_file.add(*shard_encoder(batch))
        return shard_file
    except BaseException:
        shard_file.close()
        raise


def fit_streaming(
    source: DataSource,
    validation: ValidationArguments,
    encoding: EncodingConfig,
    config: EnsembleConfig,
    executor: Executor,
) -> FitResult:
    start_time, spec, seed = time.monotonic(), source.column_spec, config.seed
    profile = source.compute_profile(seed, encoding.columns, encoding.target_encoder.has_classes)
    validate_row_count(profile.row_count)
    sample = profile.get_sample()[0]
    with remap_error_rows(sample[ROW_INDEX_COLUMN]):
        encoding, times = encoding.resolve_time(spec.get_features(sample))
    if (
        not spec.group
        and times is not None
        and (edges := compute_validation_edges(times)) is not None
    ):
        spec = spec._replace(
            time_blocks=TimeBlocks(encoding.time_column, edges, encoding.parse_options)
        )
    batch_encoder, duplicates = fit_row_encoder(profile, spec, encoding, config.threads)
    training = _encode_batch(sample, spec, batch_encoder)
    training = training._replace(groups=_encode_sample_groups(sample, spec))
    row_encoder, text_folds, inputs = batch_encoder, None, training.inputs
    if batch_encoder.features.text_encodings:
        text_folds = _fit_text_folds(profile, spec, batch_encoder, training, duplicates, config)
        row_encoder = batch_encoder._replace(features=text_folds.cross_fit.encoder)
        inputs = text_folds.encode(sample, spec, inputs)
    if has_validation := validation[0] is not None:
        training = training._replace(inputs=inputs)
        held_out = row_encoder.encode_validation(*validation)
        excluded = HeldOutRows(np.zeros(0, np.int64), None, np.zeros(0, np.uint64))
    else:
        training, held_out, excluded = _split_sample(
            training, inputs, duplicates, profile, spec, seed
        )
    task = row_encoder.create_task_spec(encoding.time_column, encoding.monotonic_cst)
    data = prepare_data(task, training, held_out, 1, config)
    layout = executor.create_shard_layout(data, profile.row_count)
    shard_encoder = ShardEncoder(
        batch_encoder, spec, excluded, data.binning, data.target_transform, layout, seed, text_folds
    )
    with closing(create_shards(source, shard_encoder)) as shards:
        if (row_count := int(shards.row_counts[0])) != layout.row_count:
            raise ValueError(
                f"The table changed while it was being read:"
                f" {layout.row_count:,} rows became {row_count:,}."
            )
        config = config.subtract_elapsed(time.monotonic() - start_time)
        ensemble = fit_shards(data, shards, config, executor, has_validation)
    ensemble = attach_reference(ensemble, training, config.threads)
    return FitResult(row_encoder, ensemble, data.rows.targets, encoding.time_column)


def fit_row_encoder(
    profile: TableProfile, spec: ColumnSpec, encoding: EncodingConfig, threads: int | None = None
) -> tuple[RowEncoder, Array | None]:
    """Return the profiled table's encoder, without text models, and its sample's duplicates."""
    sample, class_weights = profile.get_sample()[0], None
    with remap_error_rows(sample[ROW_INDEX_COLUMN]):
        table = validate_table(spec.get_features(sample), encoding.columns)
        target_encoder = encoding.target_encoder.fit(y := spec.get_targets(sample))
        targets = target_encoder.encode(y, len(sample))
        groups = _encode_sample_groups(sample, spec)
        dataset = Dataset(None, targets, spec.get_weights(sample), groups)
        encoder, _, duplicates = encode_with_text_roles(
            table, encoding.columns, dataset, encoding.parse_options, threads
        )
    copies = None if duplicates is None else sample.filter(duplicates != np.arange(len(sample)))
    if target_encoder.has_classes:
        labels, totals = profile.get_class_totals()
        class_indices = target_encoder.encode(labels, len(labels))
        class_weights = target_encoder.compute_class_weights(class_indices, totals)
    encoder = profile.complete_encoder(encoder, copies)
    return RowEncoder(encoder, target_encoder, class_weights), duplicates


def _fit_text_folds(
    profile: TableProfile,
    spec: ColumnSpec,
    row_encoder: RowEncoder,
    dataset: Dataset,
    duplicates: Array | None,
    config: EnsembleConfig,
) -> TextFolds:
    """Fit the text models on the profile's sample, of which ``dataset`` is the encoding."""
    sample, class_count = profile.get_sample()[0], row_encoder.create_task_spec().class_count
    encoded = EncodedTable(row_encoder.features, dataset.inputs, duplicates)
    result = fit_text_models(spec.get_features(sample), encoded, dataset, class_count, config)
    indices = (np.flatnonzero(result.folds == fold) for fold in range(len(result.fold_encoders)))
    return TextFolds(
        result, [_identify_rows(rows, dataset, duplicates, profile, spec) for rows in indices]
    )


def _identify_rows(
    indices: Array,
    dataset: Dataset,
    duplicates: Array | None,
    profile: TableProfile,
    spec: ColumnSpec,
) -> HeldOutRows:
    """``indices`` are rows of the profile's sample, of which ``dataset`` is the encoding."""
    sample = profile.get_sample()[0]
    group_keys = _compute_group_keys(sample, spec)
    return HeldOutRows(
        sample[ROW_INDEX_COLUMN].to_numpy()[indices],
        None if group_keys is None else group_keys[indices].unique(),
        hash_identifiable_rows(dataset.inputs, duplicates, indices, profile.row_count),
    )


def _split_sample(
    dataset: Dataset,
    inputs: Array,
    duplicates: Array | None,
    profile: TableProfile,
    spec: ColumnSpec,
    seed: int,
) -> tuple[Dataset, Dataset, HeldOutRows]:
    """Split the profile's encoded sample into training and validation rows with ``inputs``."""
    is_uniform = profile.get_sample()[1]
    if duplicates is not None:
        merged_groups, is_kept = merge_groups(dataset.groups, duplicates)
        dataset, is_uniform = dataset._replace(groups=merged_groups), is_uniform & is_kept
    is_drawn = draw_held_out_mask(dataset, np.random.default_rng(seed))
    # Only uniformly sampled rows are representative of the table.
    held_out = np.flatnonzero(is_drawn & is_uniform)
    excluded = _identify_rows(held_out, dataset, duplicates, profile, spec)
    dataset = dataset._replace(inputs=inputs)
    is_training = ~is_drawn if spec.group or spec.time_blocks else ~(is_drawn & is_uniform)
    return dataset.take(is_training), dataset.take(held_out), excluded


def _encode_batch(batch: pl.DataFrame, spec: ColumnSpec, row_encoder: RowEncoder) -> Dataset:
    encoder, target_encoder, class_weights = row_encoder
    with remap_error_rows(batch[ROW_INDEX_COLUMN]):
        targets = target_encoder.encode(spec.get_targets(batch), len(batch))
        weights = spec.get_weights(batch)
        # `apply_class_weights` would reject a batch that holds only a class of weight zero.
        if class_weights is not None:
            weights = class_weights[targets] * (1 if weights is None else weights)
        return Dataset(encoder.encode(spec.get_features(batch)), targets, weights)


def _encode_sample_groups(sample: pl.DataFrame, spec: ColumnSpec) -> Array | None:
    group_keys = _compute_group_keys(sample, spec)
    return None if group_keys is None else encode_groups(group_keys, len(sample))


def _compute_group_keys(batch: pl.DataFrame, spec: ColumnSpec) -> pl.Series | None:
    """Cast the groups, so that they match even if one batch has integers and another floats."""
    if (groups := spec.get_groups(batch)) is None:
        return None
    return groups.cast(pl.Float64 if groups.dtype.is_numeric() else pl.String)
