import numpy as np
import polars as pl
import pytest
from scipy import stats

from ranvier.recipe.shards import ShardFile, ShardLayout
from ranvier.tables import Encoder, profiling
from ranvier.tables.profiling import (
    ROW_INDEX_COLUMN,
    TableProfile,
    add_row_index,
    compute_random_keys,
)

FEATURES = ["x", "flag", "town", "day"]


@pytest.fixture
def table(rng, small_limits):
    row_indices = np.arange(30_000)
    columns = {
        "x": np.where(row_indices == 17_171, np.nan, rng.normal(size=len(row_indices))),
        "flag": row_indices == 29_001,
        "town": [f"town {index}" for index in np.sort(rng.integers(3000, size=len(row_indices)))],
        "day": pl.Series(rng.integers(20_000, size=len(row_indices))).cast(pl.Date),
        "y": np.where(
            row_indices == 29_999, "last", np.where(row_indices < 20_000, "early", "late")
        ),
    }
    return add_row_index(pl.DataFrame(columns), 0)


def create_profile(frames, total_rows=None):
    profile = TableProfile(0, 5, FEATURES, label="y", total_rows=total_rows)
    for frame in frames:
        profile.add(frame)
    return profile


def test_sample_is_uniform_and_covers_extremes_classes_and_categories(table):
    profile = create_profile(table.iter_slices(1000))
    sample, is_uniform = profile.get_sample()
    assert (profile.row_count, is_uniform.sum()) == (30_000, 1500)
    assert (
        stats.kstest(sample[ROW_INDEX_COLUMN].filter(is_uniform) / 30_000, "uniform").pvalue > 0.01
    )
    assert sample["x"].is_nan().any()
    labels, totals = profile.get_class_totals()
    assert dict(zip(labels, totals, strict=True)) == {"early": 20_000, "late": 9999, "last": 1}
    assert set(sample["y"]) == set(labels)
    expected = Encoder.fit(table[FEATURES])
    assert profile.complete_encoder(Encoder.fit(sample[FEATURES])).encodings == expected.encodings


@pytest.mark.parametrize("batch_size", [777, 30_000])
def test_sample_is_independent_of_batching_and_merging(table, batch_size):
    expected, merged = (
        create_profile(table.iter_slices(1000)).get_sample()[0],
        create_profile([], len(table)),
    )
    for batch in table.iter_slices(batch_size):
        merged.merge(create_profile([batch], len(table)))
    assert merged.get_sample()[0].equals(expected)
    assert create_profile(table.iter_slices(batch_size)).get_sample()[0].equals(expected)


@pytest.mark.parametrize("limit_name", ["MAX_COUNTED_VALUES", "MAX_COUNTED_BYTES"])
def test_sample_determines_categories_above_the_count_limit(table, monkeypatch, limit_name):
    monkeypatch.setattr(profiling, limit_name, 200)
    profile = create_profile(table.iter_slices(1000))
    encoder = Encoder.fit(profile.get_sample()[0][FEATURES])
    assert profile.complete_encoder(encoder).encodings == encoder.encodings


def test_shards_partition_the_rows_uniformly():
    layout, row_indices = (
        ShardLayout(20_000, 7, 1, input_count=1, target_count=0, weight_unit=None),
        np.arange(20_000),
    )
    shard_file = ShardFile(layout)
    for batch in np.array_split(row_indices, 9):
        shard_file.add(
            np.stack([batch, -batch], 1).astype(np.float32),
            compute_random_keys(pl.Series(batch), (0, 1)),
        )
    shards = [shard_file.read(shard) for shard in range(7)]
    with pytest.raises(ValueError, match="grew"):
        shard_file.add(np.zeros((9000, 2), np.float32), np.zeros(9000))
    shard_file.close()
    np.testing.assert_array_equal(np.sort(-np.concatenate(shards)[:, 1]), row_indices)
    assert min(stats.kstest(shard[:, 0] / 20_000, "uniform").pvalue for shard in shards) > 0.001
