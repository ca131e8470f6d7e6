"""Normal random numbers by the Box-Muller transform, which unlike NumPy's ziggurat vectorises."""

import math

import numpy as np

from ranvier.simd.exp_log import log
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.reductions import RowIterator
from ranvier.simd.trace import use_paired_registers
from ranvier.simd.trigonometry import cos, sin
from ranvier.simd.vector import Vector, sqrt
from ranvier.typing import Array

_CHUNK_SIZE = 1 << 16
"""The random bits of a chunk stay in cache."""


def fill_normal(out: Array, std: float, rng: np.random.Generator) -> None:
    """Fill the contiguous 1-D ``out`` with a mean of 0. ``rng`` must have 64-bit raw outputs."""
    for start in range(0, len(out), _CHUNK_SIZE):
        chunk = out[start : start + _CHUNK_SIZE]
        count = len(chunk) // 2
        bits = rng.bit_generator.random_raw(count).view(np.int32).reshape(2, count)
        _transform(chunk[:count], chunk[count : 2 * count], bits, np.array([std])).run()
    if len(out) % 2:
        out[-1] = rng.normal(0, std)


@Kernel
def _transform(first: Matrix, second: Matrix, bits: Matrix, std: Matrix) -> None:
    """Map each column of ``bits``, which are uniform int32, to two independent normal numbers."""

    def compute_radius(integers: Vector) -> Vector:
        return sqrt(abs(log((abs(integers) + 0.5) * 2.0**-31)) * 2) * std.broadcast(0, 0)

    with use_paired_registers():
        iterator = RowIterator(bits.column_count, 0)
        angles = iterator(bits.offset_by(1, 0)) * (math.pi * 2.0**-31)
        iterator(bits).map(compute_radius).store(second)
        (iterator(second) * angles.map(cos)).store(first)
        (iterator(second) * angles.map(sin)).store(second)
