"""Apply a function to cache-sized chunks of rows, which are stacked from separate columns."""

import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ranvier import threads
from ranvier.simd.memory import round_up
from ranvier.typing import Array

CHUNK_ELEMENTS, ROW_MULTIPLE, MAX_CHUNK_ROWS = 1 << 17, 1024, 8192
"""Per thread. A chunk stays in cache, and amortises the overhead of a call."""
MAX_CONCURRENT_BLOCKS = 8
"""Bounds the memory use. Further threads partition the rows of a chunk."""

Block = Sequence[Array]
"""Consecutive rows, as one array of any real dtype for each column."""


def map_chunks(
    function: Callable[[Array, int | None], Array],
    blocks: Iterator[Block],
    block_count: int,
    row_count: int,
    max_threads: int | None,
) -> Array:
    """Concatenate ``function(chunk, thread_count)`` over column-major float64 chunks of ``blocks``.

    Threads process different blocks concurrently, but only one at a time advances ``blocks``.
    """
    if block_count == 1 and row_count <= min(ROW_MULTIPLE, MAX_CHUNK_ROWS):
        # ``function`` counts the available threads only if it can use them, which is slow at first.
        return function(next(_stack_chunks(next(blocks), 1)), max_threads)
    thread_count = threads.resolve_thread_count(max_threads, threads.MAX_THREADS)
    worker_count = min(thread_count, block_count, MAX_CONCURRENT_BLOCKS)
    chunk_threads, lock, next_row = thread_count // worker_count, threading.Lock(), 0
    outputs: list[Array] = []

    def process_next_block() -> bool:
        nonlocal next_row
        with lock:
            if (block := next(blocks, None)) is None:
                return False
            start, next_row = next_row, next_row + len(block[0])
        for chunk in _stack_chunks(block, chunk_threads):
            result = function(chunk, chunk_threads)
            if not outputs:  # After a race, every thread still uses the first array.
                outputs.append(np.empty((row_count, *result.shape[1:]), result.dtype))
            outputs[0][start : start + len(chunk)] = result
            start += len(chunk)
        return True

    def run_worker(cancelled: threads.CancellationFlag) -> None:
        while not cancelled and process_next_block():
            pass

    threads.run_parallel([run_worker] * worker_count)
    return outputs[0]


def _stack_chunks(block: Block, thread_count: int) -> Iterator[Array]:
    """Yield at least one chunk, so that a block without rows gives the shape of the result."""
    thread_rows = round_up(CHUNK_ELEMENTS // len(block) or 1, ROW_MULTIPLE)
    size = thread_count * min(thread_rows, MAX_CHUNK_ROWS)
    for start in range(0, max(1, len(block[0])), size):
        yield np.array([column[start : start + size] for column in block], np.float64).T
