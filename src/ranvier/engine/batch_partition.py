"""Partitioning of a micro-batch's samples among threads, and the buffers that hold them."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from numpy.typing import DTypeLike

from ranvier.engine.partitioning import split_evenly
from ranvier.simd.gemm import allocate_block
from ranvier.simd.memory import allocate, items_per_cache_line, round_up
from ranvier.simd.sparse_gemm import allocate_panel
from ranvier.simd.target import get_host_target
from ranvier.typing import Array


class MicroBatch(NamedTuple):
    """One forward and backward pass. A large batch accumulates its gradient over several."""

    sample_count: int
    is_first: bool = True
    is_last: bool = True


class BatchSlice(NamedTuple):
    """A contiguous range of a micro-batch's samples."""

    slice_index: int
    samples: slice
    micro_batch: MicroBatch

    @property
    def size(self) -> int:
        return int(self.samples.stop - self.samples.start)


class BatchPartition:
    """Splits micro-batches of up to ``size`` samples in two ways, and allocates their buffers.

    A thread slice runs forward and backward on one thread. Weight gradients are summed per
    reduction slice, then across slices. If every reduction slice lies within one thread slice
    (``has_local_reduction``), each thread sums its own and no activation crosses cores. Otherwise
    the threads partition the units, and each reads all samples.

    Slices start on a vector. ``shares_activations`` allows an activation in a shared buffer. Its
    kernel writes up to a cache line at once, so slices then start on one.
    """

    def __init__(
        self,
        size: int,
        dtype: DTypeLike,
        thread_slice_count: int = 1,
        reduction_slice_count: int = 1,
        shares_activations: bool = False,
    ) -> None:
        self.size, self.dtype, self.shares_activations = size, dtype, shares_activations
        lane_count = get_host_target().get_lane_count(dtype)
        alignment = items_per_cache_line(dtype) if shares_activations else lane_count
        self.thread_slices = split_evenly(size, thread_slice_count, alignment)
        self.reduction_slices = split_evenly(size, reduction_slice_count, alignment)
        starts = {samples.start for samples in self.reduction_slices}
        self.has_local_reduction = all(samples.start in starts for samples in self.thread_slices)
        self._panels: dict[int, Array] = {}
        self._block_panels: dict[int, Array] = {}
        self._free_list: dict[tuple[int, int], list[Array]] = {}
        self._allocated: list[Array] = []

    def allocate(self, row_count: int, column_count: int) -> Array:
        reusable = self._free_list.get((row_count, column_count))
        matrix = reusable.pop() if reusable else allocate(row_count, column_count, self.dtype)
        self._allocated.append(matrix)
        return matrix

    @contextlib.contextmanager
    def reuse_scope(self) -> Iterator[None]:
        """On exit, move the matrices allocated in the block to the free list, without zeroing."""
        start = len(self._allocated)
        yield
        while len(self._allocated) > start:
            matrix = self._allocated.pop()
            self._free_list.setdefault((len(matrix), matrix.shape[1]), []).append(matrix)

    def get_panel(self, task_index: int) -> Array:
        """Return the scratch panel that one task's sparse GEMM calls share."""
        if task_index not in self._panels:
            self._panels[task_index] = allocate_panel(self.dtype)
        return self._panels[task_index]

    def get_block_panel(self, task_index: int) -> Array:
        """Like `get_panel`, for dense GEMM calls."""
        if task_index not in self._block_panels:
            self._block_panels[task_index] = allocate_block(self.dtype)
        return self._block_panels[task_index]

    def allocate_per_sample(self, dtype: DTypeLike) -> Array:
        """Allocate shape ``(size,)``, padded to whole vectors of the working dtype."""
        row: Array = allocate(1, round_up(self.size, items_per_cache_line(self.dtype)), dtype)[0]
        return row[: self.size]

    def get_thread_slices(self, micro_batch: MicroBatch) -> list[BatchSlice]:
        return _clip_slices(micro_batch, self.thread_slices)

    def get_reduction_slices(self, micro_batch: MicroBatch) -> list[BatchSlice]:
        return _clip_slices(micro_batch, self.reduction_slices)

    def get_local_reduction_slices(self, batch_slice: BatchSlice) -> list[BatchSlice]:
        """Return those that the thread of ``batch_slice`` sums: none without local reduction."""
        return [
            reduction_slice
            for reduction_slice in self.get_reduction_slices(batch_slice.micro_batch)
            if self.has_local_reduction
            and self.find_thread_slice_index(reduction_slice) == batch_slice.slice_index
        ]

    def find_thread_slice_index(self, reduction_slice: BatchSlice) -> int:
        """Return the index of the thread slice in which ``reduction_slice`` starts."""
        return sum(samples.stop <= reduction_slice.samples.start for samples in self.thread_slices)


def _clip_slices(micro_batch: MicroBatch, slices: list[slice]) -> list[BatchSlice]:
    end = micro_batch.sample_count
    return [
        BatchSlice(index, slice(samples.start, min(samples.stop, end)), micro_batch)
        for index, samples in enumerate(slices)
        if samples.start < end
    ]


class Buffer:
    """A matrix of shape (features, samples), or (samples, features) if ``transposed``.

    Each thread slice has a separate allocation unless the buffer is ``shared`` or transposed.
    ``extra_features`` features of padding follow the last, unless the buffer is ``shared``.
    """

    def __init__(
        self,
        partition: BatchPartition,
        feature_count: int,
        shared: bool = False,
        transposed: bool = False,
        extra_features: int = 0,
    ) -> None:
        self.feature_count, self.transposed = feature_count, transposed
        self._partition, self.shared = partition, shared
        if transposed:
            padded = partition.allocate(partition.size, feature_count + extra_features)
            self.full_matrix = padded[:, :feature_count]
        elif shared:
            self.full_matrix = partition.allocate(feature_count, partition.size)
            self._slice_matrices = [
                self.full_matrix[:, samples] for samples in partition.thread_slices
            ]
        else:
            sizes = (samples.stop - samples.start for samples in partition.thread_slices)
            self._slice_matrices = [
                partition.allocate(feature_count + extra_features, size)[:feature_count]
                for size in sizes
            ]

    def __getitem__(self, batch_slice: BatchSlice) -> Array:
        if self.transposed:
            return self.full_matrix[batch_slice.samples]
        return self._slice_matrices[batch_slice.slice_index][:, : batch_slice.size]

    def get_reduction_view(self, reduction_slice: BatchSlice) -> Array:
        """Return a slice's samples. It may span thread slices only if shared or transposed."""
        if self.transposed:
            return self[reduction_slice]
        if self.shared:
            return self.full_matrix[:, reduction_slice.samples]
        thread_index = self._partition.find_thread_slice_index(reduction_slice)
        start = reduction_slice.samples.start - self._partition.thread_slices[thread_index].start
        return self._slice_matrices[thread_index][:, start : start + reduction_slice.size]
