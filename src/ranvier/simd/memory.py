"""Aligned and padded buffers for SIMD kernels."""

import ctypes
import math

import numpy as np
from numpy.typing import DTypeLike

from ranvier.simd.target import CACHE_LINE_BYTES, get_host_target
from ranvier.typing import Array

DATA_OFFSET, SHAPE_OFFSET, STRIDES_OFFSET = (
    object.__basicsize__ + offset for offset in (0, 16, 24)
)
"""Byte offsets of these three pointers from an array's ``id``."""


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def items_per_cache_line(dtype: DTypeLike) -> int:
    """Return the elements per cache line, a multiple of the lane count on every target."""
    return CACHE_LINE_BYTES // np.dtype(dtype).itemsize


def get_address(array: Array) -> int:
    """Return ``array.ctypes.data``, at a fifth of its cost."""
    return ctypes.c_size_t.from_address(id(array) + DATA_OFFSET).value


def allocate(row_count: int, column_count: int, dtype: DTypeLike) -> Array:
    """Return an aligned matrix of zeros, padded to full vectors along both axes."""
    itemsize = np.dtype(dtype).itemsize
    line_count = ceil_div(column_count * itemsize, CACHE_LINE_BYTES)
    # With a large power-of-two stride, a column would map to only a few cache sets.
    stride = (line_count + (line_count % 4 == 0)) * CACHE_LINE_BYTES
    byte_count = round_up(row_count, items_per_cache_line(dtype)) * stride
    return _allocate_aligned(byte_count, (row_count, column_count), dtype, (stride, itemsize))


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an unpadded array of zeros that starts on a cache line."""
    return _allocate_aligned(math.prod(shape) * np.dtype(dtype).itemsize, shape, dtype)


def _allocate_aligned(
    nbytes: int, shape: tuple[int, ...], dtype: DTypeLike, strides: tuple[int, int] | None = None
) -> Array:
    buffer = np.zeros(nbytes + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -get_address(buffer) % CACHE_LINE_BYTES, strides)


def allocate_like(matrix: Array, copy_count: int = 1) -> Array:
    """Return padded zeros for ``copy_count`` stacked matrices; short rows share cache lines."""
    (row_count, column_count), dtype = matrix.shape, matrix.dtype
    shape = copy_count * row_count, column_count
    stride = round_up(column_count * dtype.itemsize, get_host_target().vector_bytes)
    if row_count <= items_per_cache_line(dtype) or stride >= 4 * CACHE_LINE_BYTES:
        return allocate(*shape, dtype)
    byte_count = round_up(shape[0], items_per_cache_line(dtype)) * stride
    return _allocate_aligned(byte_count, shape, dtype, (stride, dtype.itemsize))


def flatten_padded(matrix: Array) -> Array:
    """View a padded ``matrix`` and its padding as one row, unless that adds vectors."""
    (row_count, column_count), step = matrix.shape, matrix.strides[0] // matrix.itemsize
    lane_count = get_host_target().get_lane_count(matrix.dtype)
    if row_count == 1 or step != round_up(column_count, lane_count):
        return matrix
    return np.lib.stride_tricks.as_strided(matrix, (1, row_count * step))


def copy_matrix(out: Array, source: Array) -> None:
    """Copy in blocks, since NumPy's copy between row- and column-major order thrashes the cache."""
    if out.strides[0] < out.strides[1]:
        out, source = out.T, source.T
    block_width = out.shape[1] if source.strides[1] == source.itemsize else 64
    for start in range(0, out.shape[1], block_width):
        out[:, start : start + block_width] = source[:, start : start + block_width]
