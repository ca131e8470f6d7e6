"""A pytest plugin that turns a kernel's invalid memory access into a crash.

Run `python -m pytest -p guard_pages`. Each aligned buffer then ends at an inaccessible page, and is
unmapped when it is freed.
"""

import ctypes
import mmap

import numpy as np

from ranvier.simd import memory
from ranvier.simd.target import CACHE_LINE_BYTES

PAGE_BYTES, PROT_NONE = mmap.PAGESIZE, 0
mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def allocate_between_guard_pages(size, shape, dtype, strides=None):
    size = memory.round_up(size, CACHE_LINE_BYTES)
    end = PAGE_BYTES + memory.round_up(size, PAGE_BYTES)
    mapping = np.frombuffer(mmap.mmap(-1, end + PAGE_BYTES, mmap.MAP_PRIVATE), np.uint8)
    for start in (0, end):
        assert mprotect(memory.get_address(mapping) + start, PAGE_BYTES, PROT_NONE) == 0
    return np.ndarray(shape, dtype, mapping, end - size, strides)


memory._allocate_aligned = allocate_between_guard_pages
