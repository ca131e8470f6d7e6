"""Formulas compiled into loops over row-major arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ranvier.simd import compiler
from ranvier.simd.kernel import create_entry_function
from ranvier.simd.matrix import Matrix
from ranvier.simd.reductions import RowIterator
from ranvier.simd.target import Target, get_host_target
from ranvier.simd.trace import (
    INT64,
    POINTER,
    Index,
    Integer,
    as_integer,
    current_trace,
    get_builder,
    trace_into,
)
from ranvier.simd.vector import Vector


class LoopArguments(NamedTuple):
    """A loop's arguments after ``start`` and ``stop``, its range of slice indices.

    ``out`` and the inputs are addresses of ``(blocks, length, width)`` arrays, whose slices run
    along the middle axis. For an element-wise formula, each element is a slice.
    """

    length: Integer
    width: Integer
    out: Integer
    x: Integer
    second_input: Integer
    parameters: Integer


@dataclasses.dataclass(frozen=True)
class UnrolledTarget(Target):
    """A target whose vectors span ``unroll_factor`` registers.

    A formula is mostly one dependency chain. LLVM splits each wide operation into independent
    instructions, which hide its latency.
    """

    unroll_factor: int

    def get_lane_count(self, dtype: DTypeLike) -> int:
        return self.unroll_factor * super().get_lane_count(dtype)


class Loop(NamedTuple):
    body: Callable[[Integer, Integer, LoopArguments], None]
    unroll_factor: int
    """Registers per vector."""

    def load(self, dtype: np.dtype[Any]) -> int:
        source = self.generate_ir(dtype, get_host_target())
        return compiler.load(source, lambda: source)

    def generate_ir(self, dtype: np.dtype[Any], target: Target) -> str:
        function = create_entry_function(target, *[INT64] * (2 + len(LoopArguments._fields)))
        unrolled = UnrolledTarget(target.triple, target.cpu, target.features, self.unroll_factor)
        with trace_into(function, unrolled, dtype):
            start, stop, *args = map(Integer, function.args)
            self.body(start, stop, LoopArguments(*args))
        return str(function.module)


def make_elementwise_loop(formula: Callable[..., Vector], parameter_count: int) -> Loop:
    """Return the loop of ``formula(x, *parameters)``."""

    def emit_body(start: Integer, stop: Integer, args: LoopArguments) -> None:
        table = make_row_major_matrix(args.parameters, 1, parameter_count, np.dtype(np.float64))
        values = [table.broadcast(0, index) for index in range(parameter_count)]
        out, x = (
            make_row_major_matrix(address, 1, stop).offset_by(0, start)
            for address in (args.out, args.x)
        )
        RowIterator(x.column_count, 0)(x).map(formula, *values).store(out)

    return Loop(emit_body, unroll_factor=4)


def make_row_major_matrix(
    address: Integer, row_count: Index, column_count: Index, dtype: np.dtype[Any] | None = None
) -> Matrix:
    """Return the contiguous matrix at ``address``; ``dtype`` defaults to the working precision."""
    dtype = current_trace().dtype if dtype is None else dtype
    sizes = row_count, column_count, column_count * dtype.itemsize, dtype.itemsize
    return Matrix(get_builder().inttoptr(address.ir, POINTER), dtype, *map(as_integer, sizes))
