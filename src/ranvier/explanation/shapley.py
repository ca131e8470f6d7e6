"""Interventional Shapley values of any function of a matrix's rows.

A coalition's value is the mean output when its columns come from the explained row, and the others
from a background row. The Shapley values are linear in those outputs, so a `Design` lists the
evaluations and their weights once for all rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.special import comb

from ranvier.simd.memory import ceil_div
from ranvier.typing import Array

DEFAULT_MAX_EVALS, MAX_EXACT_COLUMNS = 8192, 10
_BLOCK_ELEMENTS = 1 << 19
"""The maximum size of the inputs, and of the outputs, of one call of the function."""
_MAX_ORTHOGONAL_COUNT = 16


class Design(NamedTuple):
    """Evaluation ``i`` has the coalition ``ranks[rank_indices[i]] < sizes[i]``.

    Consecutive evaluations of one background row seldom differ in more than one column.
    """

    ranks: Array
    rank_indices: Array
    sizes: Array
    background_indices: Array
    weights: csc_array
    """Of shape (columns, evaluations)."""

    def get_masks(self, evaluations: slice) -> Array:
        """Return the coalitions of ``evaluations``, with shape (evaluations, columns)."""
        return self.ranks[self.rank_indices[evaluations]] < self.sizes[evaluations, np.newaxis]

    def is_present(self, evaluations: Array | slice, columns: Array) -> Array:
        """Return whether each of ``columns`` is in the coalition of its evaluation."""
        return self.ranks[self.rank_indices[evaluations], columns] < self.sizes[evaluations]


def compute_shapley_values(
    predict: Callable[[Array], Array],
    rows: Array,
    background: Array,
    input_columns: Array,
    max_evals: int | None = None,
) -> tuple[Array, Array]:
    """Return values of shape (rows, columns, outputs), and the mean output on ``background``.

    Their sum is the output. A row's values do not depend on the other rows.

    Args:
        predict: Maps (rows, inputs) to (rows, outputs).
        rows, background: Matrices of inputs.
        input_columns: For each input, the index of its column.
        max_evals: The evaluations per row. If it allows, all coalitions are enumerated. At least
            one permutation and its reverse are evaluated for each background row. None
            enumerates those of up to 10 columns, and otherwise means `DEFAULT_MAX_EVALS`.

    >>> rows, background = np.array([[2.0, 3.0]]), np.zeros((1, 2))
    >>> multiply = lambda inputs: inputs.prod(axis=1, keepdims=True)
    >>> compute_shapley_values(multiply, rows, background, np.arange(2))[0].tolist()
    [[[3.0], [3.0]]]
    """
    column_count, input_count = int(input_columns.max()) + 1, len(input_columns)
    base_values = predict(background).mean(axis=0)
    design = create_design(column_count, len(background), max_evals)
    values = np.zeros((len(rows), column_count, len(base_values)))
    block_size = max(1, _BLOCK_ELEMENTS // max(input_count, len(base_values)))
    for start in range(0, len(design.sizes), block_size):
        block = slice(start, start + block_size)
        masks = design.get_masks(block).take(input_columns, axis=1)
        absent, weights = background[design.background_indices[block]], design.weights[:, block]
        row_count = block_size // len(masks)
        for first in range(0, len(rows), row_count):
            inputs = np.where(masks, rows[first : first + row_count, np.newaxis], absent)
            # Centring avoids cancellation if the outputs have a large offset.
            outputs = predict(inputs.reshape(-1, input_count)) - base_values
            for index, row_outputs in enumerate(np.split(outputs, len(inputs)), first):
                values[index] += weights @ row_outputs
    return values, base_values


def create_design(column_count: int, background_count: int, max_evals: int | None) -> Design:
    evaluation_count = max((max_evals or DEFAULT_MAX_EVALS) // background_count, 2 * column_count)
    is_exact_by_default = max_evals is None and column_count <= MAX_EXACT_COLUMNS
    if is_exact_by_default or 2**column_count <= evaluation_count:
        return _enumerate_coalitions(column_count, background_count)
    pair_count = evaluation_count // (2 * (column_count - 1))
    return _sample_coalitions(column_count, background_count, pair_count)


def _enumerate_coalitions(column_count: int, background_count: int) -> Design:
    gray_codes = np.arange(2**column_count) ^ np.arange(2**column_count) >> 1
    is_absent = gray_codes >> np.arange(column_count)[:, np.newaxis] & 1
    other_counts = column_count - is_absent.sum(axis=0) - (1 - is_absent)
    weights = (1 - 2 * is_absent) / (column_count * comb(column_count - 1, other_counts))
    background_indices, rank_indices = np.indices((background_count, 2**column_count))
    return Design(
        is_absent.T,
        rank_indices.ravel(),
        np.ones(rank_indices.size, np.intp),
        background_indices.ravel(),
        csc_array(np.tile(weights / background_count, background_count)),
    )


def _sample_coalitions(column_count: int, background_count: int, pair_count: int) -> Design:
    """Use the prefixes of ``pair_count`` permutations and their reverses per background row.

    Such a pair is exact for interactions of two columns. Each background row has its own
    permutations, so the remaining errors average out over the background at no further cost.
    """
    orders = _draw_permutations(column_count, background_count * pair_count)
    orders = np.stack([orders, orders[:, ::-1]], axis=1).reshape(-1, column_count)
    order_indices, sizes = np.indices((len(orders), column_count + 1))
    background_indices = order_indices // (2 * pair_count)
    sizes[1::2] = sizes[1::2, ::-1]  # A reverse shrinks from the full coalition to the empty one.
    sources = order_indices * (column_count + 1) + sizes
    # All permutations share the full coalition, and those of a background row the empty one.
    sources[:, 0] = sources[background_indices[:, 0] * 2 * pair_count, 0]
    sources[:, -1] = sources[0, -1]
    kept, evaluations = np.unique_inverse(sources)
    signs = np.repeat([1.0, -1.0], orders.size) / len(orders)
    coordinates = np.tile(orders.ravel(), 2), np.append(evaluations[:, 1:], evaluations[:, :-1])
    return Design(
        orders.argsort(axis=1).astype(np.int32),
        order_indices.take(kept),
        sizes.take(kept).astype(np.int32),
        background_indices.take(kept),
        csc_array((signs, coordinates)),
    )


def _draw_permutations(column_count: int, count: int) -> Array:
    """Sort orthogonal vectors, which spreads the permutations more evenly than independent draws.

    See Mitchell et al., "Sampling permutations for Shapley value estimation", 2022.
    """
    group_size = min(column_count - 1, _MAX_ORTHOGONAL_COUNT)
    shape = ceil_div(count, group_size), column_count, group_size
    vectors = np.random.default_rng(0).standard_normal(shape)
    vectors = np.linalg.qr(vectors - vectors.mean(axis=1, keepdims=True)).Q
    return vectors.mT.reshape(-1, column_count)[:count].argsort(axis=1)
