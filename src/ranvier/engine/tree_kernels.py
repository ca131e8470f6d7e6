"""Kernels that grow and apply one extremely randomized tree on int8 inputs.

A vector holds neighbouring columns of one row, so one pass over a node's rows scores a random
threshold for each of `WINDOW` columns. That is what makes trees affordable as a teacher:
scikit-learn's take 5 to 10 times as long on tables of a few thousand rows.
"""

import itertools
from collections.abc import Iterator

from ranvier.engine.kernels import generate_random_bits
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.trace import (
    Integer,
    Variable,
    as_integer,
    for_range,
    get_lane_count,
    if_then,
    iterate_set_bits,
    select,
    while_loop,
)
from ranvier.simd.vector import (
    Vector,
    as_vector,
    horizontal_reduce,
    mask_to_bits,
    maximum,
    minimum,
    prefix_mask,
    where,
)

WINDOW = 16
"""The number of neighbouring columns that one pass scores. Every lane count divides it."""
MAX_INPUT = 127
NODE_FIELDS = COLUMN, LINK, START, STOP, DEPTH = range(5)
"""A row goes to node ``(LINK + input) >> LINK_BITS``: the left child, or if its input in ``COLUMN``
exceeds the threshold, the next node. A leaf leads to itself. The rest is used only in growing."""
LINK_BITS = 8
_RANGE_ROWS, _EXTRA_PASSES, _UNROLLED_LEVELS = 4, 2, 5
_TRAINING_INTERLEAVE, _SCORING_INTERLEAVE = 6, 16
"""The rows that descend a tree together. A stored forest's nodes take longer to load."""
_PREFETCH_ROWS, _PREFETCH_NODES = 48, 4
"""The prefetch distances in growing."""
_MAX_PREFETCHED_NODES_PER_ROW, _NODES_PER_CACHE_LINE = 64, 8
_MIN_RELATIVE_GAIN = 1e-5


class _BestSplit:
    def __init__(self) -> None:
        self.gain = Variable(as_vector(0))
        self.column, self.threshold = Variable(as_integer(-1)), Variable(as_integer(0))

    def update(self, gains: Vector, thresholds: Vector, first_column: Integer) -> None:
        best = horizontal_reduce(maximum, gains)
        with if_then(mask_to_bits(best > self.gain.value) != 0):
            self.gain.value = best
            lanes = mask_to_bits(gains == best)
            for lane in iterate_set_bits(lanes & (0 - lanes)):
                self.column.value = first_column + lane
                is_selected = prefix_mask(lane + 1) & ~prefix_mask(lane)
                threshold = horizontal_reduce(maximum, where(is_selected, thresholds, -MAX_INPUT))
                # Truncation rounds down only for positive numbers.
                self.threshold.value = (threshold + 2 * MAX_INPUT).to_integer() - 2 * MAX_INPUT


@Kernel
def grow_tree(
    derivatives: Matrix,
    nodes: Matrix,
    inputs: Matrix,
    row_indices: Matrix,
    counts: Matrix,
    penalties: Matrix,
    should_prefetch: bool,
) -> None:
    """Fill ``nodes`` breadth first, and reorder ``row_indices``.

    ``derivatives`` has a gradient and a Hessian for each row of ``inputs``. ``counts`` holds the
    maximum depth, the number of candidate columns per node and a random key, and receives the
    node count. ``penalties`` holds the L2 penalty and the minimum sum of a leaf's Hessians.
    A node's rows are scattered, so ``should_prefetch`` pays if ``inputs`` exceed the L2 cache.
    """
    inputs, row_indices = inputs.as_contiguous(), row_indices.as_contiguous()
    derivatives, nodes = derivatives.as_contiguous(), nodes.as_contiguous()
    max_depth, candidate_count, key = (counts.load_integer(0, index) for index in range(3))
    node, node_count = Variable(as_integer(0)), Variable(as_integer(1))
    _store_leaf(nodes, node.value, as_integer(0), row_indices.column_count, as_integer(0))
    for _ in while_loop(lambda: node.value < node_count.value):
        start, stop, depth = (nodes.load_integer(node.value, key) for key in (START, STOP, DEPTH))
        if should_prefetch:
            later_node = (node.value + _PREFETCH_NODES).minimum(node_count.value - 1)
            _prefetch_rows(derivatives, inputs, row_indices, nodes.offset_by(later_node, 0))
        with if_then((depth < max_depth) & (stop - start > 1)):
            rows, best = row_indices.offset_by(0, start), _BestSplit()
            node_key = key + (node.value << 20)
            _find_split(
                best,
                derivatives,
                inputs,
                rows,
                stop - start,
                candidate_count,
                node_key,
                penalties,
                should_prefetch,
            )
            with if_then(best.column.value >= 0):
                child, middle = (
                    node_count.value,
                    start + _partition(rows, stop - start, inputs, best),
                )
                nodes.store_integer(node.value, COLUMN, best.column.value)
                nodes.store_integer(node.value, LINK, _make_link(child, best.threshold.value))
                _store_leaf(nodes, child, start, middle, depth + 1)
                _store_leaf(nodes, child + 1, middle, stop, depth + 1)
                node_count.value += 2
        node.value += 1
    counts.store_integer(0, 3, node_count.value)


def _prefetch_rows(derivatives: Matrix, inputs: Matrix, row_indices: Matrix, node: Matrix) -> None:
    """Prefetch the first rows of ``node``, which `_sum_derivatives` reads without a prefetch."""
    start, stop = (node.load_integer(0, field) for field in (START, STOP))
    for index in for_range(stop.minimum(start + _PREFETCH_ROWS), start=start):
        row = row_indices.load_integer(0, index)
        inputs.prefetch(row, 0)
        inputs.prefetch(row, inputs.column_count - 1)
        derivatives.prefetch(row, 0)


def _make_link(left_child: Integer, threshold: Integer) -> Integer:
    return ((left_child + 1) << LINK_BITS) - 1 - threshold


def _store_leaf(nodes: Matrix, node: Integer, *start_stop_depth: Integer) -> None:
    values = as_integer(0), _make_link(node, as_integer(MAX_INPUT)), *start_stop_depth
    for field, value in zip(NODE_FIELDS, values, strict=True):
        nodes.store_integer(node, field, value)


def _find_split(
    best: _BestSplit,
    derivatives: Matrix,
    inputs: Matrix,
    rows: Matrix,
    row_count: Integer,
    candidate_count: Integer,
    key: Integer,
    penalties: Matrix,
    should_prefetch: bool,
) -> None:
    """Score random windows of columns, and a few more if those give no split."""
    l2, min_hessian = penalties.broadcast(0, 0), penalties.broadcast(0, 1)
    scored = Variable(as_integer(0))
    max_scored = candidate_count + _EXTRA_PASSES * WINDOW
    for _ in while_loop(
        lambda: scored.value < select(best.column.value < 0, max_scored, candidate_count)
    ):
        window_key = key + scored.value
        first_column = _draw_index(window_key, 0, inputs.column_count - WINDOW + 1)
        offsets = range(0, WINDOW, get_lane_count())
        windows = [inputs.offset_by(0, first_column + offset) for offset in offsets]
        sample = [
            rows.load_integer(0, _draw_index(window_key, draw + 1, row_count))
            for draw in range(_RANGE_ROWS)
        ]
        thresholds = [
            _draw_thresholds([window[row, 0] for row in sample], window_key, offset)
            for window, offset in zip(windows, offsets, strict=True)
        ]
        totals, *right_sums = _sum_derivatives(
            derivatives, windows, thresholds, rows, row_count, should_prefetch
        )
        parent_score = totals[0] * totals[0] / (totals[1] + l2)
        remaining = select(
            scored.value < candidate_count, candidate_count - scored.value, max_scored
        )
        for offset, threshold, right in zip(offsets, thresholds, right_sums, strict=True):
            left = totals[0] - right[0], totals[1] - right[1]
            score = left[0] * left[0] / (left[1] + l2) + right[0] * right[0] / (right[1] + l2)
            is_valid = (minimum(left[1], right[1]) > min_hessian) & prefix_mask(remaining - offset)
            gains = where(is_valid, score - parent_score * (1 + _MIN_RELATIVE_GAIN), 0.0)
            best.update(gains, threshold, first_column + offset)
        scored.value += WINDOW


def _draw_index(key: Integer, draw: int, count: Integer) -> Integer:
    """Hash ``key`` and ``draw`` to an integer below ``count``."""
    bits = (key * 8 + draw) * -0x61C8864680B583EB
    bits = (bits ^ bits.logical_shift_right(32)) * -0x40A7B892E31B1A47
    return (bits.logical_shift_right(32) * count).logical_shift_right(32)


def _draw_thresholds(sample: list[Vector], key: Integer, offset: int) -> Vector:
    """Draw uniformly from the range of ``sample``, with a margin for a constant sample."""
    low = high = sample[0]
    for values in sample[1:]:
        low, high = minimum(low, values), maximum(high, values)
    bits = generate_random_bits(key, as_integer(0), as_integer(offset))
    uniform = Vector.from_integers(bits.logical_shift_right(20)) * 2.0**-12
    return low - 0.5 + (uniform * (high - low + 1) * 2).truncate() * 0.5 + 0.25


def _sum_derivatives(
    derivatives: Matrix,
    windows: list[Matrix],
    thresholds: list[Vector],
    rows: Matrix,
    row_count: Integer,
    should_prefetch: bool,
) -> list[list[Vector]]:
    """Sum both derivatives over all rows, and for each window, over those above the thresholds."""
    sums = [[Variable(as_vector(0)) for _ in range(2)] for _ in range(len(windows) + 1)]
    for index in for_range(row_count):
        row = rows.load_integer(0, index)
        if should_prefetch:
            later_row = rows.load_integer(0, (index + _PREFETCH_ROWS).minimum(row_count - 1))
            windows[0].prefetch(later_row, 0)
            windows[0].prefetch(later_row, WINDOW - 1)
            derivatives.prefetch(later_row, 0)
        masks = [w[row, 0] > limit for w, limit in zip(windows, thresholds, strict=True)]
        for order in range(2):
            value = derivatives.broadcast(row, order)
            sums[0][order].value += value
            for mask, pair in zip(masks, sums[1:], strict=True):
                pair[order].value += where(mask, value, 0.0)
    return [[total.value for total in pair] for pair in sums]


def _partition(rows: Matrix, row_count: Integer, inputs: Matrix, split: _BestSplit) -> Integer:
    """Move the rows of the left child to the front, without branches, and return their count."""
    left_count = Variable(as_integer(0))
    for index in for_range(row_count):
        row = rows.load_integer(0, index)
        rows.store_integer(0, index, rows.load_integer(0, left_count.value))
        rows.store_integer(0, left_count.value, row)
        value = inputs.load_integer(row, split.column.value)
        left_count.value += (value - split.threshold.value - 1).logical_shift_right(63)
    return left_count.value


@Kernel
def store_tree(
    compact_nodes: Matrix, leaves: Matrix, nodes: Matrix, row_indices: Matrix, node_count: Matrix
) -> None:
    """After `grow_tree`, copy each node's column and link, and write its rows' ``leaves``."""
    for node in for_range(node_count.load_integer(0, 0)):
        column, link, start, stop = (nodes.load_integer(node, field) for field in range(DEPTH))
        compact_nodes.store_integer(node, COLUMN, column)
        compact_nodes.store_integer(node, LINK, link)
        for index in for_range(select(link >> LINK_BITS == node, stop, start), start=start):
            leaves.store_integer(0, row_indices.load_integer(0, index), node)


@Kernel
def find_leaves(leaves: Matrix, inputs: Matrix, nodes: Matrix, row_indices: Matrix) -> None:
    """Write the leaf of each of ``row_indices``. ``nodes`` has contiguous columns and links."""
    for row, leaf in _iterate_leaves(inputs, nodes, _TRAINING_INTERLEAVE, row_indices):
        leaves.store_integer(0, row, leaf)


@Kernel
def add_leaf_values(
    totals: Matrix, inputs: Matrix, nodes: Matrix, values: Matrix, roots: Matrix
) -> None:
    """Add to each row of ``totals`` its leaf's ``values`` in each tree. The trees' nodes and values
    are concatenated, and start at ``roots``. A vector may extend into the next node's values."""
    for column in for_range(totals.column_count, get_lane_count()):
        for tree in for_range(roots.column_count):
            root = roots.load_integer(0, tree)
            next_root = roots.load_integer(0, (tree + 1).minimum(roots.column_count - 1))
            stop = select(next_root > root, next_root, nodes.row_count)
            # Reading a large tree in order is faster than missing the cache at each level.
            stop = stop.minimum(root + inputs.row_count * _MAX_PREFETCHED_NODES_PER_ROW)
            for node in for_range(stop, _NODES_PER_CACHE_LINE, root):
                nodes.prefetch(node, 0)
                values.prefetch(node, column)
            for row, leaf in _iterate_leaves(inputs, nodes.offset_by(root, 0), _SCORING_INTERLEAVE):
                totals[row, column] += values[root + leaf, column]


def _iterate_leaves(
    inputs: Matrix, nodes: Matrix, interleave: int, row_indices: Matrix | None = None
) -> Iterator[tuple[Integer, Integer]]:
    """Yield each row and its leaf. Several rows descend together, which hides the load latency."""
    inputs, nodes = inputs.as_contiguous(), nodes.as_contiguous()
    count = row_indices.column_count if row_indices else inputs.row_count
    for first in for_range(count, interleave):
        rows = [(first + step).minimum(count - 1) for step in range(interleave)]
        if row_indices:
            rows = [row_indices.load_integer(0, index) for index in rows]
        current, pending = [Variable(as_integer(0)) for _ in rows], Variable(as_integer(1))
        for _ in while_loop(lambda: pending.value != 0):  # noqa: B023
            for _, (row, node) in itertools.product(
                range(_UNROLLED_LEVELS), zip(rows, current, strict=True)
            ):
                column, link = (
                    nodes.load_integer(0, 2 * node.value + key) for key in (COLUMN, LINK)
                )
                node.value = (link + inputs.load_integer(row, column)) >> LINK_BITS
            pending.value = as_integer(0)
            for node in current:
                link = nodes.load_integer(0, 2 * node.value + LINK)
                pending.value |= (link >> LINK_BITS) ^ node.value
        for step, node in enumerate(current):
            with if_then(first + step < count):
                yield rows[step], node.value


@Kernel
def sum_above(sums: Matrix, values: Matrix, thresholds: Matrix, derivatives: Matrix) -> None:
    """For each row of ``values`` and each of its ``thresholds``, sum the gradients and the Hessians
    where the value exceeds the threshold. ``derivatives`` has two rows, padded with zeros."""
    for row in for_range(values.row_count):
        for index in for_range(thresholds.column_count):
            threshold, totals = (
                thresholds.broadcast(row, index),
                [Variable(as_vector(0)) for _ in range(2)],
            )
            for column in for_range(values.column_count, get_lane_count()):
                is_above = values[row, column] > threshold
                for order, total in enumerate(totals):
                    total.value += where(is_above, derivatives[order, column], 0.0)
            for order, total in enumerate(totals):
                result = horizontal_reduce(Vector.__add__, total.value)
                sums.store_first_lane(row, 2 * index + order, result)
