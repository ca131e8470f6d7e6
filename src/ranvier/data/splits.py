"""Stratified folds for validation, and the stratified, group or time split for a test score.

The MLP estimators use scikit-learn's splitter instead, so that a seed gives the same model.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import merge_groups
from ranvier.option_names import format_option
from ranvier.typing import Array

NO_FOLD = -1
"""The fold of a row that every member must learn from."""
MIN_ROWS, MIN_GROUPS = 10, 4
TIME_BLOCK_COUNT = 20
_TEST_FRACTION = 0.2
_MIN_HELD_OUT = 2
"""The confidence interval of a score needs two rows, or two groups."""
_MAX_FOLD_ROWS, _MIN_FOLDS = 10_000, 6


class Split(NamedTuple):
    """Disjoint row indices."""

    training: Array
    held_out: Array


def assign_folds(dataset: Dataset, count: int, rng: np.random.Generator) -> Array:
    """Return each row's fold. Groups are assigned round-robin, in the order of their targets.

    scikit-learn's splitters reject or warn of rare classes, and do not stratify continuous targets.
    A class that occurs in one fold only is never held out, since no member could predict it. That
    applies to ``targets`` of shape (rows,); a matrix is stratified by its first column.
    """
    row_count = len(dataset.targets)
    if row_count == 1:
        return np.array([NO_FOLD])
    groups = (
        np.arange(row_count) if dataset.groups is None else np.unique_inverse(dataset.groups)[1]
    )
    sizes = np.bincount(groups)
    if len(sizes) == 1:
        raise ValueError("groups holds only one group, so no rows can be held out for validation")
    means = np.bincount(groups, dataset.targets.reshape(row_count, -1)[:, 0]) / sizes
    order = np.lexsort((rng.random(len(sizes)), means, -sizes))
    sort_keys = np.arange(len(sizes) + count) // count + rng.random(len(sizes) + count)
    group_folds = np.empty(len(sizes), np.int64)
    group_folds[order] = np.argsort(sort_keys)[: len(sizes)] % count
    folds: Array = group_folds[groups]
    if dataset.targets.ndim == 1:
        pairs = np.unique(dataset.targets * count + folds)
        is_in_one_fold = (np.bincount(pairs // count) == 1)[dataset.targets]
        folds[np.isin(groups, groups[is_in_one_fold])] = NO_FOLD
        if len(np.unique(dataset.targets[folds != NO_FOLD])) < 2:
            folds[:] = NO_FOLD  # Rows of one class would favour a constant predictor.
    return folds


def draw_held_out_mask(dataset: Dataset, rng: np.random.Generator) -> Array:
    """Return whether each row is in the single validation set."""
    row_count = len(dataset.targets)
    fold_count = max(_MIN_FOLDS, row_count // _MAX_FOLD_ROWS)
    folds = assign_folds(dataset, fold_count, rng)
    # Where groups differ in size, take the fold whose size is nearest the target.
    sizes = np.bincount(folds + 1, minlength=fold_count + 1)[1:]
    is_held_out: Array = (
        folds == np.where(sizes > 0, abs(sizes - row_count / fold_count), np.inf).argmin()
    )
    return is_held_out


def split_train_test(
    dataset: Dataset, seed: int, times: Array | None = None, duplicates: Array | None = None
) -> Split:
    """Hold out about a fifth of the rows. A group, or a row and its copies, stays on one side.

    Args:
        dataset: Its ``targets`` are the strata, one integer per row.
        seed: Seeds the stratified choice.
        times: With these, the groups that start last are held out, and training gets no row from
            that time on.
        duplicates: Labels that are equal for the copies of a row.
    """
    row_indices = np.arange(row_count := len(dataset.targets))
    if row_count < MIN_ROWS:
        raise ValueError(
            f"Only {row_count} rows have a target. Training and scoring need at least {MIN_ROWS}."
        )
    labels = row_indices if dataset.groups is None else dataset.groups
    if (group_count := len(np.unique(labels))) < MIN_GROUPS:
        raise ValueError(
            f"{format_option('group')} needs at least {MIN_GROUPS} groups, "
            f"but the column has {group_count}."
        )
    if duplicates is not None:
        labels, is_kept = merge_groups(dataset.groups, duplicates)
        row_indices = row_indices[is_kept]
    _, first_rows, groups, _ = np.unique_all(labels[row_indices])
    if times is not None:
        return Split(*(row_indices[part] for part in _split_by_time(times[row_indices], groups)))
    strata = dataset.targets[row_indices[first_rows]]
    _, test_groups = split_stratified(strata, _TEST_FRACTION, np.random.default_rng(seed))
    if not len(test_groups):
        unit = "row" if dataset.groups is None else "group"
        raise ValueError(f"Every {unit} is a class of its own, so no score can be measured.")
    is_held_out = np.isin(groups, test_groups)
    return Split(row_indices[~is_held_out], row_indices[is_held_out])


def iterate_folds(dataset: Dataset, fold_count: int, rng: np.random.Generator) -> Iterator[Split]:
    """Yield a `Split` for each non-empty fold of `assign_folds`, with shuffled row indices."""
    order, folds = rng.permutation(len(dataset.targets)), assign_folds(dataset, fold_count, rng)
    masks = (folds[order] == fold for fold in range(fold_count))
    return (Split(order[~mask], order[mask]) for mask in masks if mask.any())


def split_stratified(strata: Array, fraction: float, rng: np.random.Generator) -> Split:
    """Hold out ``fraction`` of each stratum, and keep at least one of its rows for training."""
    # scikit-learn's stratified splits reject a class with one row, which real files often have.
    shuffled = rng.permutation(len(strata))
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    candidates = np.delete(ordered, np.unique(strata[ordered], return_index=True)[1])
    count = min(len(candidates), max(_MIN_HELD_OUT, round(fraction * len(strata))))
    is_held_out = np.zeros(len(strata), bool)
    is_held_out[candidates[(2 * np.arange(count) + 1) * len(candidates) // max(1, 2 * count)]] = (
        True
    )
    return Split(np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out))


def compute_time_edges(times: Array, block_count: int) -> Array:
    """Return the first time of each block but the first. No block is empty.

    >>> compute_time_edges(np.array([1, 1, 1, 1, 2, 3, 4, 5]), 4)
    array([2, 4])
    """
    ordered = np.sort(times)
    starts = np.arange(block_count if len(times) else 0) * len(times) // block_count
    return np.unique(ordered[starts])[1:]


def _split_by_time(times: Array, groups: Array) -> Split:
    starts = np.full(groups.max() + 1, np.inf)
    np.minimum.at(starts, groups, times)
    cuts, counts = np.unique(starts[groups], return_counts=True)
    if len(cuts) < 2:
        group_option, time_option = format_option("group"), format_option("time")
        raise ValueError(
            f"Every row has the same {time_option}, so none is later than another."
            if np.ptp(times) == 0
            else f"Every group starts at the same time. Use {group_option} or {time_option} alone."
        )
    later_fractions = 1 - np.cumsum(counts)[:-1] / len(times)
    cut = cuts[1 + abs(later_fractions - _TEST_FRACTION).argmin()]
    return Split(np.flatnonzero(times < cut), np.flatnonzero(starts[groups] >= cut))
