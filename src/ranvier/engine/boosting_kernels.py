"""The kernels that run before and after `tree_kernels.grow_tree`, so that a tree needs no Python.

Logits, targets, gradients and Hessians have shape (outputs, rows), padded as by `memory.allocate`.
"""

from dataclasses import replace

import numpy as np

from ranvier.activations.softmax_formulas import compute_softmax, subtract_max
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.reductions import ColumnIterator
from ranvier.simd.trace import Variable, as_integer, for_range, get_lane_count
from ranvier.simd.vector import as_vector, shuffle


@Kernel
def compute_derivatives(
    gradients: Matrix,
    hessians: Matrix,
    logits: Matrix,
    targets: Matrix,
    weights: Matrix,
    is_multiclass: bool,
) -> None:
    """Write the negative gradients of the cross-entropy and its diagonal Hessians, or the negative
    gradients of half the squared error, whose Hessians are constant."""
    for column in for_range(logits.column_count, get_lane_count()):
        outputs = ColumnIterator(logits.row_count, column, is_compensated=True)
        predictions, weight = outputs(logits), weights[0, column]
        if is_multiclass:
            predictions = compute_softmax(subtract_max(predictions), gradients)[0]
            predictions.map(lambda p, w: w * (p * (1 - p)), weight).store(hessians)
        ((outputs(targets) - predictions) * weight).store(gradients)


@Kernel
def sum_outputs(derivatives: Matrix, gradients: Matrix, hessians: Matrix, outputs: Matrix) -> None:
    """Sum each row's gradients and Hessians over the indices in ``outputs``, and interleave them
    in the one row of ``derivatives``."""
    lane_count = get_lane_count()
    interleaved = [lane + offset for lane in range(lane_count) for offset in (0, lane_count)]
    for column in for_range(gradients.column_count, lane_count):
        first = outputs.load_integer(0, 0)
        gradient, hessian = Variable(gradients[first, column]), Variable(hessians[first, column])
        for index in for_range(outputs.column_count, start=1):
            output = outputs.load_integer(0, index)
            gradient.value += gradients[output, column]
            hessian.value += hessians[output, column]
        for start in (0, lane_count):
            lanes = interleaved[start : start + lane_count]
            derivatives[0, 2 * column + start] = shuffle(gradient.value, hessian.value, lanes)


@Kernel
def sample_rows(sampled: Matrix, unsampled: Matrix, is_sampled: Matrix, start: Matrix) -> None:
    """Divide the row indices, in ascending order, by the int8 flags ``is_sampled[start:]``.

    Both outputs need one element of padding, since the loop stores to both instead of branching.
    """
    flags = is_sampled.offset_by(0, start.load_integer(0, 0))
    sampled_count = Variable(as_integer(0))
    for row in for_range(sampled.column_count + unsampled.column_count):
        sampled.store_integer(0, sampled_count.value, row)
        unsampled.store_integer(0, row - sampled_count.value, row)
        sampled_count.value += flags.load_integer(0, row)


@Kernel
def fit_leaf_values(
    sums: Matrix,
    values: Matrix,
    gradients: Matrix,
    hessians: Matrix,
    leaves: Matrix,
    node_count: Matrix,
    parameters: Matrix,
) -> None:
    """Write each node's Newton step to the float32 ``values``, of shape (nodes, outputs).

    ``sums`` is float64 scratch of shape (nodes, 2). ``parameters`` holds the L2 penalty and the
    learning rate.
    """
    l2, rate = (parameters.broadcast(0, index).astype(np.float32) for index in range(2))
    sums = replace(sums, row_count=node_count.load_integer(0, 0))
    for output in for_range(gradients.row_count):
        _emit_group_sums(
            sums, gradients.offset_by(output, 0), hessians.offset_by(output, 0), leaves
        )
        for node in for_range(sums.row_count):
            gradient, hessian = (sums.broadcast(node, order).astype(np.float32) for order in (0, 1))
            values.store_first_lane(node, output, gradient / (hessian + l2) * rate)


def _emit_group_sums(sums: Matrix, first: Matrix, second: Matrix, groups: Matrix) -> None:
    """Sum ``first`` and ``second`` by their indices in ``groups``, in order, into the two columns
    of ``sums``. Its dtype sets the precision."""
    sums = sums.as_contiguous()
    for group in for_range(sums.row_count):
        sums.scatter(group, [0, 1], as_vector(0))
    for row in for_range(groups.column_count):
        group = groups.load_integer(0, row)
        for column, terms in enumerate((first, second)):
            total = sums.broadcast(group, column) + terms.broadcast(0, row)
            sums.store_first_lane(group, column, total)


sum_by_group = Kernel(_emit_group_sums)


@Kernel
def update_logits(logits: Matrix, values: Matrix, leaves: Matrix) -> None:
    """Add to each row's logits the ``values`` of its leaf."""
    for output in for_range(logits.row_count):
        for row in for_range(leaves.column_count):
            value = values.broadcast(leaves.load_integer(0, row), output)
            logits.store_first_lane(output, row, logits.broadcast(output, row) + value)
