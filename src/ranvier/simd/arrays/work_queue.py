"""A parallel for loop over an array function's index range, on one process-wide control block.

Waking a thread takes longer than a loop over 100,000 elements, so workers keep polling briefly
after a call. The caller never waits for a worker to start.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable

import numpy as np

from ranvier.simd import compiler
from ranvier.simd.arrays.axes import LONG_ROW_LENGTH, UNROLL_FACTOR
from ranvier.simd.arrays.loops import LoopArguments
from ranvier.simd.atomics import AtomicInt64Array, call_address
from ranvier.simd.kernel import create_entry_function
from ranvier.simd.target import Target, get_host_target
from ranvier.simd.trace import (
    INT64,
    Integer,
    Variable,
    as_integer,
    get_lane_count,
    if_else,
    if_then,
    select,
    trace_into,
)
from ranvier.simd.work_stealing import SLOT_WORDS, USER_DATA, TaskScheduler, allocate_control_block

MAX_WORKERS = 32
"""Maximum thread count, including the caller. Memory bandwidth limits any more."""

_LOOP_ADDRESS, _INDEX_COUNT, _CHUNK_SIZE, _LOOP_ARGUMENTS = range(USER_DATA, USER_DATA + 4)
_LOCK = USER_DATA + SLOT_WORDS

CONTROL_BLOCK = allocate_control_block(MAX_WORKERS)
ADDRESS = CONTROL_BLOCK.ctypes.data

if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: CONTROL_BLOCK.fill(0))


class _LoopScheduler(TaskScheduler):
    """A phase is one call of a loop. Its tag is the thread count, and each thread has one task."""

    chunk_count = 4
    max_spin_count = 1000

    def load_counts(self, tag: Integer) -> tuple[Integer, Integer]:
        return tag, tag

    def emit_chunk(self, tag: Integer, task_index: Integer, chunk_index: Integer) -> None:
        # The arguments are read only after the claim: until then, the next call may replace them.
        block = self.control_block
        start = (task_index * self.chunk_count + chunk_index) * block[_CHUNK_SIZE]
        stop = (start + block[_CHUNK_SIZE]).minimum(block[_INDEX_COUNT])
        arguments = [block[_LOOP_ARGUMENTS + index] for index in range(len(LoopArguments._fields))]
        with if_then(start < stop):
            call_address(block[_LOOP_ADDRESS], (start, stop, *arguments))


def emit_parallel_for(
    control_block: AtomicInt64Array,
    thread_count: Integer,
    loop_address: Integer,
    index_count: Integer,
    arguments: LoopArguments,
) -> None:
    """Emit calls of the loop at ``loop_address`` that together cover ``range(index_count)``.

    Each call receives its start, its stop and ``arguments``. Up to ``thread_count`` threads take
    part, or only the caller if another caller has locked ``control_block``.
    """
    has_lock = Variable(as_integer(0))
    with if_then(thread_count > 1):
        # Acquire: this caller must see the previous caller's token and finished count.
        has_lock.value = control_block.compare_and_swap(_LOCK, 0, 1)
    for is_parallel in if_else(has_lock.value == 1):
        if is_parallel:
            chunk_size = _compute_chunk_size(thread_count, index_count, arguments)
            words = loop_address, index_count, chunk_size, *arguments
            for index, word in enumerate(words, _LOOP_ADDRESS):
                control_block[index] = word
            _LoopScheduler(control_block).emit_phase(thread_count)
            # Release: the workers' reads of the arguments must precede the next caller's writes.
            control_block[_LOCK] = 0
        else:
            call_address(loop_address, (0, index_count, *arguments))


def _compute_chunk_size(
    thread_count: Integer, index_count: Integer, arguments: LoopArguments
) -> Integer:
    # Unless an index is a long contiguous row, the loop processes a vector of indices at a time.
    is_long_row = (arguments.width == 1) & (arguments.length >= LONG_ROW_LENGTH)
    multiple = select(is_long_row, as_integer(1), as_integer(UNROLL_FACTOR * get_lane_count()))
    total_chunk_count = thread_count * _LoopScheduler.chunk_count
    chunk_size: Integer = ((index_count - 1) // (total_chunk_count * multiple) + 1) * multiple
    return chunk_size


@functools.cache
def load_worker_function() -> Callable[[int, int], None]:
    """Load ``run_worker(worker_index, generation)``, which releases the GIL."""
    source = generate_worker_ir(get_host_target())
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)
    return functools.partial(signature(compiler.load(source, lambda: source)), ADDRESS)


def generate_worker_ir(target: Target) -> str:
    """Generate the worker's LLVM IR for the processor ``target``."""
    function = create_entry_function(target, INT64, INT64, INT64)
    with trace_into(function, target, np.dtype(np.float64)):
        address, worker_index, generation = map(Integer, function.args)
        _LoopScheduler(AtomicInt64Array(address)).emit_worker_loop(worker_index, generation)
    return str(function.module)
