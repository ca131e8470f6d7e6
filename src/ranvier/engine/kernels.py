"""The engine's kernels, other than matrix multiplication.

Activations are feature-major, of shape (features, samples), so a SIMD vector holds one feature of
several samples. Narrow layers, softmax and losses then fill whole vectors, with independent lanes.
"""

from collections.abc import Callable

from ranvier import losses
from ranvier.activations import axiswise, elementwise
from ranvier.simd.epilogue import EpilogueOp, apply_epilogue
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import items_per_cache_line
from ranvier.simd.reductions import AxisExpression, RowIterator, iterate_columns
from ranvier.simd.trace import (
    Integer,
    Mask,
    Variable,
    as_integer,
    for_range,
    get_lane_count,
    if_else,
    if_then,
    use_paired_registers,
)
from ranvier.simd.vector import (
    Number,
    Vector,
    any_lane,
    as_vector,
    get_lane_indices,
    horizontal_sums,
    is_nan,
    multiply_add,
    prefix_mask,
    splat_int32,
    where,
)

DROPOUT_RANGE = 2**32
_PREFETCH_BYTES, _MAX_PREFETCH_ROWS = 2048, 8
"""The distance at which the gather prefetches: about the cache misses that a core overlaps."""


@Kernel
def gather(out: Matrix, table: Matrix, row_indices: Matrix) -> None:
    """``out = table[row_indices]``, for any dtype and strides. The padding stays zero."""
    for is_vectorized in if_else(
        (table.column_stride == table.dtype.itemsize) & (out.column_count > 1)
    ):
        (_gather_rows if is_vectorized else _gather_scalars)(out, table, row_indices)


def _gather_rows(out: Matrix, table: Matrix, row_indices: Matrix) -> None:
    tail_start = out.column_count - get_lane_count()
    for is_short in if_else(tail_start < 0):
        if is_short:
            mask = prefix_mask(out.column_count)
            for row in for_range(out.row_count):
                out[row, 0] = table.load_masked(row_indices.load_integer(0, row), 0, mask)
            continue
        prefetch_items = as_integer(_PREFETCH_BYTES // table.dtype.itemsize)
        distance = (prefetch_items // out.column_count + 1).minimum(_MAX_PREFETCH_ROWS)
        for row in for_range(out.row_count):
            source, later_row = (
                table.offset_by(row_indices.load_integer(0, index), 0)
                for index in (row, (row + distance).minimum(out.row_count - 1))
            )
            for column in for_range(tail_start, get_lane_count()):
                later_row.prefetch(0, column)
                out[row, column] = source[0, column]
            # A masked load would wait for the cache line after the row.
            out[row, tail_start] = source[0, tail_start]


def _gather_scalars(out: Matrix, table: Matrix, row_indices: Matrix) -> None:
    for column in for_range(out.column_count):
        for row in for_range(out.row_count):
            value = table.broadcast(row_indices.load_integer(0, row), column)
            out.store_first_lane(row, column, value)


@Kernel
def copy(out: Matrix, source: Matrix, nonfinite_flag: Matrix | None = None) -> None:
    """Copy the rows common to ``source`` and ``out``, for any strides. Padding stays zero.

    If ``nonfinite_flag`` is passed, ``out`` must be padded. A non-finite value then sets the flag
    and is copied as zero.
    """
    row_count, has_nonfinite = out.row_count.minimum(source.row_count), Variable(as_vector(0) != 0)

    def replace_nonfinite(value: Vector) -> Vector:
        if not nonfinite_flag:
            return value
        has_nonfinite.value |= is_nan(value * 0)
        return where(is_nan(value * 0), 0.0, value)

    def emit_scalar_copy() -> None:
        for column in for_range(out.column_count):
            for row in for_range(row_count):
                out.store_first_lane(row, column, replace_nonfinite(source.broadcast(row, column)))

    tail_start = out.column_count - get_lane_count()
    is_contiguous = source.column_stride == source.dtype.itemsize
    for has_vectors in if_else(is_contiguous & (tail_start >= 0)):
        if has_vectors:
            for row in for_range(row_count):
                for column in for_range(out.column_count, get_lane_count()):
                    index = row, column.minimum(tail_start)
                    out[index] = replace_nonfinite(source[index])
        elif nonfinite_flag:
            for is_masked in if_else(is_contiguous):
                if not is_masked:
                    emit_scalar_copy()
                    continue
                for row in for_range(row_count):
                    out[row, 0] = replace_nonfinite(
                        source.load_masked(row, 0, prefix_mask(out.column_count))
                    )
        else:
            emit_scalar_copy()
    if nonfinite_flag:
        with if_then(any_lane(has_nonfinite.value)):
            nonfinite_flag.store_integer(0, 0, as_integer(1))


@Kernel
def add_scaled(total: Matrix, source: Matrix, factor: Matrix, accumulate: bool) -> None:
    """``total = source * factor``, or ``+=`` if ``accumulate``."""
    for index in total.iterate_vector_indices():
        term = source[index] * factor.broadcast(0, 0)
        total[index] = total[index] + term if accumulate else term


@Kernel
def transpose(
    out: Matrix,
    source: Matrix,
    epilogue_op: EpilogueOp = EpilogueOp.IDENTITY,
    factors: Matrix | None = None,
) -> None:
    """``out = epilogue_op(source.T, factors)``, in square tiles, which also write the padding."""
    for row in for_range(source.row_count, get_lane_count()):
        for column in for_range(source.column_count, get_lane_count()):
            target = out.offset_by(column, row)
            for index, transposed in enumerate(source.load_transposed_tile(row, column)):
                target[index, 0] = apply_epilogue(
                    transposed, epilogue_op, factors and factors.offset_by(column, row), (index, 0)
                )


@Kernel
def sum_rows(out: Matrix, source: Matrix, factors: Matrix | None, accumulate: bool) -> None:
    """``out = factors @ source.T``; ``factors=None`` stands for a row of ones.

    One row per lane is reduced at a time, because a horizontal sum of a single vector is slow.
    """
    for first_row in for_range(source.row_count, get_lane_count()):
        for out_row in for_range(out.row_count):
            rows = source.offset_by(first_row, 0)
            totals = [Variable(as_vector(0)) for _ in range(get_lane_count())]
            for _, column, mask in RowIterator(source.column_count, 0).iterate_indices():
                factor = factors[out_row, column] if factors else 1.0
                for row, total in enumerate(totals):
                    accumulate_product(total, rows[row, column], factor, mask)
            vectors = [total.value for total in totals]
            store_row_sums(out.offset_by(out_row, first_row), vectors, rows.row_count, accumulate)


def accumulate_product(total: Variable[Vector], x: Vector, y: Number, mask: Mask | None) -> None:
    """``total += x * y``, in the lanes of ``mask`` if there is one."""
    if mask is None:
        total.value = multiply_add(x, y, total.value)
    else:
        total.value += where(mask, x * y, 0.0)


def store_row_sums(out: Matrix, rows: list[Vector], row_count: Integer, accumulate: bool) -> None:
    """Store, or add, the sum of each of the first ``row_count`` vectors in a lane of ``out``."""
    total = where(prefix_mask(row_count), horizontal_sums(rows), 0.0)
    out[0, 0] = total + out[0, 0] if accumulate else total


@Kernel
def prefetch(matrix: Matrix, for_write: bool) -> None:
    """Request every cache line of ``matrix`` at once, so that the misses overlap."""
    for row in for_range(matrix.row_count):
        for column in for_range(matrix.column_count, items_per_cache_line(matrix.dtype)):
            matrix.prefetch(row, column, for_write=for_write)


@Kernel
def activate(
    values: Matrix,
    preactivations: Matrix,
    derivatives: Matrix | None,
    rng_key: Matrix | None,
    dropout: Matrix | None,
    transposed: bool,
    formula: elementwise.Formula,
    *parameters: Matrix,
) -> None:
    """Write ``formula(preactivations)`` to ``values`` and ``derivatives``, with dropout on both.

    ``values`` may alias ``preactivations``; they are separate arguments because LLVM would
    otherwise compile ReLU to a slow masked store. ``dropout`` holds the rate times `DROPOUT_RANGE`,
    and a key offset unique to the layer and slice. The mask does not depend on ``transposed``.
    """
    with use_paired_registers():
        parameter_values = [parameter.broadcast(0, 0) for parameter in parameters]
        get_mask = _make_dropout_mask(rng_key, dropout, transposed) if rng_key and dropout else None
        for index in values.iterate_vector_indices():
            value, derivative = formula(preactivations[index], *parameter_values)
            if get_mask:
                factor = get_mask(*index)
                value, derivative = value * factor, factor * derivative
            values[index] = value
            if derivatives:
                derivatives[index] = as_vector(derivative)


def _make_dropout_mask(
    rng_key: Matrix, dropout: Matrix, transposed: bool
) -> Callable[[Integer, Integer], Vector]:
    key = rng_key.load_integer(0, 0) + dropout.load_integer(0, 1)
    threshold = dropout.load_integer(0, 0)
    signed_limit = splat_int32(threshold - 2**31)
    keep_scale = DROPOUT_RANGE / Vector.from_integer(DROPOUT_RANGE - threshold)

    def get_mask(row: Integer, column: Integer) -> Vector:
        bits = generate_random_bits(key, row, column, transposed)
        return where(bits < signed_limit, 0.0, keep_scale)

    return get_mask


def generate_random_bits(
    key: Integer, row: Integer, column: Integer, transposed: bool = False
) -> Integer:
    """Hash (key, row, column) to 32 bits per lane, so the result is the same on any thread."""
    row_step, column_step = (1, 0x61C88647) if transposed else (0x61C88647, 1)
    bits = (
        splat_int32(key + row * row_step + column * column_step) + get_lane_indices() * column_step
    )
    bits = (bits ^ bits.logical_shift_right(16)) * 0x7FEB352D
    return (bits ^ bits.logical_shift_right(15)) * -0x7B935975


@Kernel
def activate_axis(out: Matrix, source: Matrix, formula: axiswise.Formula) -> None:
    for samples in iterate_columns(out):
        formula(samples(source), out).store(out)


@Kernel
def backpropagate_axis(
    gradient: Matrix, outputs: Matrix, backward: axiswise.BackwardFormula
) -> None:
    for samples in iterate_columns(gradient):
        backward(samples(outputs), samples(gradient)).store(gradient)


@Kernel
def compute_loss(
    gradient: Matrix,
    values: Matrix,
    logits: Matrix,
    derivatives: Matrix | None,
    targets: Matrix,
    sample_weights: Matrix,
    formula: losses.Formula,
    has_label_targets: bool,
    *parameters: Matrix,
) -> None:
    """Write each sample's loss to ``values`` and its ``gradient``, both times its weight."""
    parameter_values = [parameter.broadcast(0, 0) for parameter in parameters]
    for samples in iterate_columns(logits):
        target = samples(targets)
        if has_label_targets:
            target = _encode_one_hot(targets[0, samples.column], target)
        value, derivative = formula(samples(logits), target, gradient, *parameter_values)
        weight = sample_weights[0, samples.column]
        values[0, samples.column] = value * weight
        weighted = derivative * weight
        (weighted * samples(derivatives) if derivatives else weighted).store(gradient)


def _encode_one_hot(labels: Vector, template: AxisExpression) -> AxisExpression:
    return AxisExpression(
        template.iterator,
        lambda index: where(labels == Vector.from_integer(as_integer(index.row)), 1, 0),
    )
