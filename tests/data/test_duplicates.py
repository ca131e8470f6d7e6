"""Which equal rows count as copies, and how they combine with other groups."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from ranvier.data.duplicates import find_duplicates, group_duplicates, hash_rows, merge_groups
from ranvier.data.splits import iterate_folds
from ranvier.recipe import Dataset, TaskSpec
from ranvier.recipe.prepared_data import PreparedData


def test_hashes_differ_for_all_binary_rows():
    rows = (np.arange(1 << 16)[:, np.newaxis] >> np.arange(16)) & 1
    assert len(np.unique(hash_rows(rows))) == len(rows)


def test_hashes_ignore_memory_order_and_position(rng):
    values = rng.normal(size=(3000, 40))
    assert (hash_rows(np.asfortranarray(values))[1000:] == hash_rows(values[1000:])).all()


def test_distinct_rows_have_no_duplicates(rng):
    assert find_duplicates(rng.normal(size=(500, 3)), rng.normal(size=500)) is None


@pytest.mark.parametrize("copy_count", [2, 5, 20])
@pytest.mark.parametrize(("column_count", "target_noise"), [(1, 0), (4, 0), (4, 0.1)])
def test_copies_of_continuous_rows_are_detected(rng, copy_count, column_count, target_noise):
    source = np.tile(np.arange(100), copy_count)
    targets = rng.normal(size=100)[source] + target_noise * rng.normal(size=len(source))
    values = rng.normal(size=(100, column_count))[source]
    assert find_duplicates(values, targets).tolist() == source.tolist()


def test_copies_are_detected_despite_nan_and_signed_zero(rng):
    values = np.column_stack([rng.normal(size=(50, 3)), np.zeros(50), np.full(50, np.nan)])
    copies = values * [1, 1, 1, -1, 1]
    copies[:, 4] = -np.nan
    duplicates = find_duplicates(np.vstack([values, copies]), np.zeros(100))
    assert duplicates.tolist() == [*range(50)] * 2


@pytest.mark.parametrize("container", [np.asarray, csr_array])
def test_copies_of_wide_discrete_rows_are_detected(rng, container):
    source = np.tile(np.arange(200), 2)
    values = (rng.random((200, 300)) < 0.1).astype(float)[source]
    duplicates = find_duplicates(container(values), rng.integers(2, size=200)[source])
    assert duplicates.tolist() == source.tolist()


@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize(
    ("level_counts", "row_count"),
    [((2, 2), 400), ((3,), 60), ((200,), 1000), ((30, 30), 5000), ((2,) * 8, 1000)],
)
def test_chance_matches_are_not_copies(rng, level_counts, row_count, is_noisy):
    values = rng.integers(level_counts, size=(row_count, len(level_counts)))
    targets = rng.normal(size=level_counts)[*values.T] + is_noisy * rng.normal(size=row_count)
    assert find_duplicates(values.astype(float), targets) is None


def test_cells_of_correlated_columns_are_not_copies(rng):
    keys = rng.integers(40, size=2000)
    values = np.column_stack([keys, keys // 2, keys * 3]).astype(float)
    assert find_duplicates(values, keys % 2) is None


def test_attributes_of_a_lookup_key_are_not_copies(rng):
    cities = np.tile(np.arange(200), 5)
    values = np.column_stack([cities, cities % 20]).astype(float)
    assert find_duplicates(values, rng.normal(size=200)[cities], (200, 20)) is None


def test_repeated_observations_of_categories_are_not_copies(rng):
    stores = rng.integers(500, size=4000)
    values = np.column_stack([stores, stores // 5, stores % 50]).astype(float)
    assert find_duplicates(values, rng.normal(size=4000), (500, 100, 50)) is None


def test_groups_that_share_a_row_are_merged():
    duplicates = np.arange(20)
    duplicates[19] = 0
    groups, is_kept = merge_groups(np.arange(20) // 2, duplicates)
    assert is_kept.all()
    assert np.flatnonzero(groups == groups[0]).tolist() == [0, 1, 18, 19]


@pytest.mark.parametrize("group_count", [None, 8, 400])
def test_no_row_or_group_spans_two_folds(rng, group_count):
    source = np.tile(np.arange(200), 2)
    groups = group_count and rng.integers(group_count, size=400)
    # The weights identify the rows after preparation.
    rows = Dataset(
        rng.normal(size=(200, 3))[source],
        rng.normal(size=(200, 1))[source],
        np.arange(1.0, 401),
        groups,
    )
    rows, _ = group_duplicates(rows, find_duplicates(rows.inputs, rows.targets))
    prepared = PreparedData.prepare(TaskSpec((0, 0, 0)), rows, None, 4, 0)
    row_indices = prepared.rows.weights.astype(int) - 1
    assert set(source[row_indices]) == set(source)
    assert set(prepared.folds) == {0, 1, 2, 3}
    for labels in [source] if groups is None else [source, groups]:
        row_labels = labels[row_indices]
        assert len(set(zip(row_labels, prepared.folds, strict=True))) == len(set(row_labels))


def test_folds_keep_copies_together_and_none_is_empty(rng):
    duplicates = np.concatenate([np.arange(30), np.zeros(70, int)])
    for _ in range(20):
        dataset = Dataset(None, np.zeros((100, 1)), groups=duplicates)
        fold_groups = [set(duplicates[fold.held_out]) for fold in iterate_folds(dataset, 5, rng)]
        assert len(fold_groups) == 5
        assert all(fold_groups)
        assert sum(map(len, fold_groups)) == 30
