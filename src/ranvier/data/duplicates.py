"""Find duplicate rows, so that a split can keep each row with its copies.

Rows with equal inputs are copies unless chance explains the match. In a discrete table, equal rows
are independent observations, and grouping them would hold out whole cells.

Results are *duplicate labels*: for each row, the index of its first copy, or its own index.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.typing import Array

_BLOCK_CELLS = 1 << 15
_SPARSE_BUCKETS = 64
_MAX_CHANCE_FRACTION = 0.1
"""A row's matches are copies if independent columns would produce less than this fraction."""
_MAX_DENSE_CHANCE_FRACTION = 0.5
"""Above this median fraction the rows fill the input grid, and a target can be a lookup of it."""
_MIN_TARGET_AGREEMENT = 0.9
_MIN_DISTINCT_ROWS = 20
_DISTINCT_ROWS_PER_COPY = 10
"""A discrete row with more matches than this allows is a cell of correlated columns."""
_MIN_KEY_MATCHES = 3
"""A category that identifies the row and recurs this often is a lookup key, and no evidence."""
_MIN_MERGED_GROUPS, _MAX_MERGED_FRACTION = 4, 0.5


def hash_rows(values: Array) -> Array:
    """Return a uint64 for each row of a matrix. NaN equals NaN, and -0.0 equals 0.0.

    >>> len(set(hash_rows(np.array([[0.0, np.nan], [-0.0, -np.nan], [np.nan, 0.0]]))))
    2
    """
    row_count, column_count = values.shape
    multipliers = np.random.SeedSequence(0).generate_state(column_count, np.uint64) | 1
    hashes, block_rows = np.empty(row_count, np.uint64), _BLOCK_CELLS // column_count + 1
    for start in range(0, row_count, block_rows):
        block = np.add(values[start : start + block_rows], 0.0, dtype=np.float64)
        block[np.isnan(block)] = np.nan
        bits = block.view(np.uint64)
        bits ^= bits >> 32
        bits *= multipliers
        bits ^= bits >> 29
        hashes[start : start + block_rows] = np.einsum("ij->i", bits)
    return hashes


def find_duplicates(values: Any, targets: Array, categories: Sequence[int] = ()) -> Array | None:
    """Return the duplicate labels, or None if no row is a copy.

    Args:
        values: A dense or sparse matrix of inputs. Copies are equal in all of them.
        targets: Copies can differ in these, but matches then need stronger evidence.
        categories: For each input, its category count or 0. By default all are numbers.
    """
    from scipy.sparse import issparse  # SciPy is slow to import, and prediction does not need it.

    if issparse(values):
        values, categories = _project_sparse(values), ()
    hashes = hash_rows(values)
    if np.diff(np.sort(hashes)).all():
        return None
    _, first_rows, inverse, counts = np.unique_all(hashes)
    if len(counts) < _MIN_DISTINCT_ROWS:
        return None
    labels, row_indices = first_rows[inverse], np.arange(len(hashes))
    target_hashes = hash_rows(targets.reshape(len(hashes), -1))
    agreement = (target_hashes == target_hashes[labels])[labels != row_indices].mean()
    numeric_columns = np.flatnonzero(np.equal(categories or [0] * values.shape[1], 0))
    repeated, match_counts = first_rows[counts > 1], counts[counts > 1] - 1

    # Equal categories with different targets are repeated observations of one entity.
    targets_agree = agreement >= _MIN_TARGET_AGREEMENT
    columns = np.arange(values.shape[1]) if targets_agree else numeric_columns
    if categories and np.median(match_counts) >= _MIN_KEY_MATCHES:
        columns = columns[np.less(categories, len(counts) / 2)[columns]]
    chance_fractions = _estimate_match_counts(values, columns, repeated, len(hashes)) / match_counts
    is_continuous = any(_is_continuous(values[first_rows, column]) for column in numeric_columns)
    is_sparse_grid = np.median(chance_fractions) < _MAX_DENSE_CHANCE_FRACTION
    if targets_agree and (is_continuous or is_sparse_grid):
        chance_fractions *= _compute_frequencies(target_hashes, repeated)
    max_matches = len(counts) / (1 if is_continuous else _DISTINCT_ROWS_PER_COPY)
    copied = repeated[(chance_fractions < _MAX_CHANCE_FRACTION) & (match_counts < max_matches)]
    return np.where(np.isin(labels, copied), labels, row_indices) if len(copied) else None


def get_first_rows(duplicates: Array) -> Array:
    """Return the indices of the rows that remain once the later copies are removed."""
    return np.sort(np.unique(duplicates, return_index=True)[1])


def hash_identifiable_rows(
    values: Array, duplicates: Array | None, row_indices: Array, total_row_count: int
) -> Array:
    """Return the hashes of those of ``row_indices`` whose matches in a larger table are copies.

    ``values`` is a sample of a table of ``total_row_count`` rows, so it can lack a row's copies.
    """
    hashes = hash_rows(values)
    _, _, inverse, counts = np.unique_all(hashes)
    columns = np.arange(values.shape[1])
    expected = _estimate_match_counts(values, columns, row_indices, total_row_count)
    is_identifiable = (counts[inverse[row_indices]] == 1) & (expected < _MAX_CHANCE_FRACTION)
    if duplicates is not None:
        is_identifiable |= np.bincount(duplicates)[duplicates[row_indices]] > 1
    return np.unique(hashes[row_indices[is_identifiable]])


def match_rows(values: Array, hashes: Array) -> Array:
    """Return a mask of the rows whose hash is among the sorted ``hashes``."""
    if not len(hashes):
        return np.zeros(len(values), bool)
    row_hashes = hash_rows(values)
    is_match: Array = hashes.take(np.searchsorted(hashes, row_hashes), mode="clip") == row_hashes
    return is_match


def connect_labels(first: Array, second: Array) -> Array:
    """Label each row with the first row that a chain of equal labels, of either kind, reaches.

    >>> connect_labels(np.array([7, 7, 8, 9]), np.array([0, 1, 1, 3]))
    array([0, 0, 0, 3])
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    row_count = len(first)
    sources = np.tile(np.arange(row_count), 2)
    destinations = np.concatenate([_label_by_first_row(first), _label_by_first_row(second)])
    graph = csr_array((np.ones(len(sources)), (sources, destinations)), (row_count, row_count))
    return _label_by_first_row(connected_components(graph, directed=False)[1])


def merge_groups(groups: Array | None, duplicates: Array) -> tuple[Array, Array]:
    """Return group labels under which no copies are apart, and a mask of the rows to keep.

    Groups that share a row are merged. If that leaves too little to split, the groups stay as they
    are, and each row is kept in only one of the groups that hold it.
    """
    is_kept = np.ones(len(duplicates), bool)
    if groups is None:
        return duplicates, is_kept
    merged = connect_labels(groups, duplicates)
    sizes, merged_sizes = np.unique_counts(groups).counts, np.unique_counts(merged).counts
    max_size = max(_MAX_MERGED_FRACTION * len(groups), float(sizes.max()))
    if len(merged_sizes) >= min(_MIN_MERGED_GROUPS, len(sizes)) and merged_sizes.max() <= max_size:
        return merged, is_kept
    # A fixed shuffle distributes the retained rows over the groups.
    order = np.random.default_rng(0).permutation(len(groups))
    is_kept[order] = groups[order] == groups[order][_label_by_first_row(duplicates[order])]
    return groups, is_kept


def group_duplicates(rows: Dataset, duplicates: Array | None) -> tuple[Dataset, Array]:
    """Return the rows that `merge_groups` keeps, with its groups, and their indices."""
    if duplicates is None:
        return rows, np.arange(len(rows.targets))
    groups, is_kept = merge_groups(rows.groups, duplicates)
    rows = rows._replace(groups=groups)
    return rows if is_kept.all() else rows.take(is_kept), np.flatnonzero(is_kept)


def _label_by_first_row(labels: Array) -> Array:
    _, first_rows, inverse, _ = np.unique_all(labels)
    return first_rows[inverse]


def _estimate_match_counts(
    values: Array, columns: Array, row_indices: Array, row_count: int
) -> Array:
    """Return an upper bound on each row's matches in ``row_count`` rows of independent columns."""
    expected = np.full(len(row_indices), float(row_count))
    for column in columns:
        if (expected < _MAX_CHANCE_FRACTION).all():
            break
        expected *= _compute_frequencies(values[:, column], row_indices)
    return expected


def _compute_frequencies(column: Array, row_indices: Array) -> Array:
    """Return the fraction of ``column`` that equals its value at each of ``row_indices``."""
    ordered, selected = np.sort(column), column[row_indices]
    counts: Array = np.searchsorted(ordered, selected, "right") - np.searchsorted(ordered, selected)
    return counts / len(column)


def _is_continuous(column: Array) -> bool:
    return bool((column % 1 > 0).any()) and 2 * len(np.unique(column)) >= len(column)


def _project_sparse(matrix: Any) -> Array:
    """Sum the columns into a few dense ones, with random weights that keep distinct rows apart."""
    from scipy.sparse import csr_array

    columns = np.arange(matrix.shape[1])
    weights = np.random.default_rng(0).integers(1, 1 << 30, len(columns)).astype(np.float64)
    projection = csr_array((weights, (columns, columns % _SPARSE_BUCKETS)))
    projected: Array = (csr_array(matrix).sorted_indices() @ projection).toarray()
    return projected
