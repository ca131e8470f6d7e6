"""A layer's outputs for a sequence of rows, each of which differs little from the previous one."""

from collections.abc import Callable
from typing import Any

from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.trace import Integer, for_range, get_lane_count
from ranvier.simd.vector import as_vector


@Kernel
def replace_terms(
    total: Matrix,
    out: Matrix,
    steps: Matrix,
    shared_terms: Matrix,
    local_terms: Matrix,
    formula: Callable[..., Any],
    parameters: Matrix,
    parameter_count: int,
) -> None:
    """For each of ``steps``, replace one term of ``total``, and store its activation in ``out``.

    A step holds a row of ``out``, and the indices of the old and the new term among the rows of
    ``shared_terms`` followed by those of ``local_terms``. With a float64 ``total`` and float32
    terms, rounding errors stay far below the precision of ``out``.
    """
    values = [parameters.broadcast(0, index) for index in range(parameter_count)]

    def get_term(index: Integer) -> Matrix:
        local_index = index - shared_terms.row_count
        term = shared_terms.offset_by(index, 0)
        return term.replace_if(local_index >= 0, local_terms.offset_by(local_index, 0))

    for step in for_range(steps.row_count):
        destination = out.offset_by(steps.load_integer(step, 0), 0)
        old, new = (get_term(steps.load_integer(step, field)) for field in (1, 2))
        for column in for_range(total.column_count, get_lane_count()):
            total[0, column] = updated = total[0, column] + (new[0, column] - old[0, column])
            destination[0, column] = as_vector(formula(updated, *values)[0])
