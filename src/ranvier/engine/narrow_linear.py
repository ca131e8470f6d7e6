"""The backward pass of a layer of few units, whose cost is reading its inputs, not arithmetic."""

from ranvier.engine.kernels import accumulate_product, store_row_sums
from ranvier.simd.epilogue import EpilogueOp, apply_epilogue
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.reductions import RowIterator
from ranvier.simd.trace import Index, Variable, current_trace, for_range, get_lane_count
from ranvier.simd.vector import as_vector, multiply_add


def _choose_height(unit_count: int) -> int:
    """Return the rows per pass, a power of two. Each holds its weights and sums in registers."""
    free_count = current_trace().target.register_count - unit_count - 3
    return min(
        get_lane_count(), 4, 1 << max(1, free_count // (2 * unit_count + 1)).bit_length() - 1
    )


def _offset_columns(matrix: Matrix, column: Index) -> Matrix:
    return matrix.as_contiguous().offset_by(0, column).as_opaque()


@Kernel
def backpropagate_narrow(
    input_gradient: Matrix,
    weight_gradient: Matrix,
    previous_bias_gradient: Matrix | None,
    gradient: Matrix,
    inputs: Matrix,
    weights: Matrix,
    epilogue_op: EpilogueOp,
    factors: Matrix | None,
    scratch: Matrix,
    unit_count: int,
    accumulate: bool,
) -> None:
    """Compute three gradients in one pass, bit-identical to `gemm` and `sum_rows`.

    ``input_gradient = epilogue_op(weights.T @ gradient, factors)`` may alias ``inputs``.
    ``previous_bias_gradient`` is its sum over the samples. ``weight_gradient`` is
    ``gradient @ inputs.T``. With ``accumulate``, the last two are added to their old values.
    """
    lane_count, units = get_lane_count(), range(unit_count)
    outputs = [weight_gradient.offset_by(unit, 0) for unit in units]
    outputs += [previous_bias_gradient] if previous_bias_gradient else []
    height = _choose_height(unit_count)
    sums = [scratch.offset_by(0, index * lane_count**2) for index in range(len(outputs))]
    for first_row in for_range(inputs.row_count, lane_count):
        for offset in for_range((inputs.row_count - first_row).minimum(lane_count), height):
            rows, start = range(height), first_row + offset
            totals = [[Variable(as_vector(0)) for _ in outputs] for _ in rows]
            row_weights = [[weights.broadcast(unit, start + row) for unit in units] for row in rows]
            blocks = gradient, inputs.offset_by(start, 0), input_gradient.offset_by(start, 0)
            for _, column, mask in RowIterator(inputs.column_count, 0).iterate_indices():
                upstream, values, results = (_offset_columns(block, column) for block in blocks)
                derivatives = factors and _offset_columns(factors.offset_by(start, 0), column)
                gradients = [upstream[unit, 0] for unit in units]
                for row, row_totals, unit_weights in zip(rows, totals, row_weights, strict=True):
                    value, result = values[row, 0], as_vector(0)
                    for unit in units:
                        accumulate_product(row_totals[unit], value, gradients[unit], mask)
                        result = multiply_add(unit_weights[unit], gradients[unit], result)
                    result = apply_epilogue(result, epilogue_op, derivatives, (row, 0))
                    results[row, 0] = result
                    if previous_bias_gradient:
                        accumulate_product(row_totals[-1], result, 1.0, mask)
            for index, row_totals in enumerate(totals):
                for lane_sums, total in zip(sums, row_totals, strict=True):
                    lane_sums[0, (offset + index) * lane_count] = total.value
        for out, lane_sums in zip(outputs, sums, strict=True):
            vectors = [lane_sums[0, index * lane_count] for index in range(lane_count)]
            row_count = inputs.row_count - first_row
            store_row_sums(out.offset_by(0, first_row), vectors, row_count, accumulate)
