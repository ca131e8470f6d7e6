"""GEMM epilogues: operations on accumulators still in registers, which save a pass over memory."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

from ranvier.simd.matrix import Matrix
from ranvier.simd.trace import Index, Integer, Variable, switch
from ranvier.simd.vector import Vector, maximum, where
from ranvier.typing import Array


class EpilogueOp(enum.IntEnum):
    IDENTITY = 0
    RELU = 1  # max(x, 0)
    MULTIPLY = 2  # x * factors
    RELU_BACKWARD = 3  # where(factors > 0, x, 0)


class Epilogue(NamedTuple):
    op: EpilogueOp = EpilogueOp.IDENTITY
    factors: Array | None = None
    """A padded matrix of the output's shape."""


IDENTITY, RELU = Epilogue(), Epilogue(EpilogueOp.RELU)


def apply_epilogue(
    x: Vector, op: int, factors: Matrix | None, index: tuple[Index, Index]
) -> Vector:
    if op == EpilogueOp.RELU:
        return maximum(x, 0.0)
    if factors is None:
        return x
    return x * factors[index] if op == EpilogueOp.MULTIPLY else where(factors[index] > 0, x, 0.0)


def emit_epilogue(
    accumulators: Mapping[tuple[int, int], Variable[Vector]], op: Integer, factors: Matrix
) -> None:
    """Dispatch on ``op`` at run time, so that one compiled GEMM serves every `EpilogueOp`."""
    for case in switch(op, range(1, len(EpilogueOp))):
        for index, accumulator in accumulators.items():
            accumulator.value = apply_epilogue(accumulator.value, case, factors, index)
