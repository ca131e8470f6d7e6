"""Inference: planned once per block size, and safe to call from many threads at once."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import threads
from ranvier.engine.dataset import RowSubset, Sparse, estimate_zero_fraction, get_input_arrays
from ranvier.engine.inference_graph import MIN_PACKING_ROWS, SMALL_BATCH_ROWS, count_useful_tasks
from ranvier.engine.layers import Layer
from ranvier.engine.loss_evaluator import LossEvaluator
from ranvier.engine.scheduler import Program
from ranvier.engine.workspace import EnsembleSpec, Workspace, WorkspaceKey
from ranvier.losses import Loss
from ranvier.simd.arrays.row_function import RowFunction
from ranvier.simd.memory import ceil_div, round_up
from ranvier.typing import Array

__all__ = [
    "EnsembleSpec",
    "NotFiniteError",
    "Predictor",
    "compute_loss_gradients",
    "compute_sample_losses",
]

_MAX_BLOCK_ROWS = 256
"""Enough rows to amortise packing a layer's weights, while the activations stay in cache."""
_MAX_WORKSPACE_KEYS, _MAX_PREPARED_SHAPES = 32, 1024
_MIN_THREAD_MACS, _ROW_OVERHEAD_MACS = 8_000_000, 500
"""The multiply-accumulates that justify waking a thread, and a row's overhead in the same unit."""
_MIN_SLICE_MACS, _MIN_SLICE_ROWS = 400_000, 16
"""The work that justifies a slice of the rows for a thread that is awake. Less keeps the GIL."""
_MAX_SHARED_WEIGHT_BYTES = 2 << 20
"""With more weights and under `MIN_PACKING_ROWS` per thread, threads partition a layer's units."""
_MAX_CHUNK_MACS, _MAX_CHUNK_ITEMS = 1 << 30, 1 << 17
"""Limits per compiled call, which bound the Ctrl-C latency and the size of a converted input."""
_MAX_DENSIFIED_ITEMS = 8192
"""Expanding a smaller CSR matrix takes less time than binding it to a workspace."""
_BURST_SECONDS = 1e-3
"""A call this soon after the last finds the workers running, or starts them for the next."""
_FLOAT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


class NotFiniteError(ValueError):
    """The input holds a number that is not finite in the working precision."""


class Predictor:
    """Runs one network or an ``ensemble``, reading the layers' arrays in place on every call.

    With ``check_finite``, which embeddings require, a non-finite input raises `NotFiniteError`.
    """

    def __init__(
        self,
        networks: Sequence[Sequence[Layer]],
        ensemble: EnsembleSpec | None = None,
        check_finite: bool = True,
    ) -> None:
        self.networks, self.ensemble, self.check_finite = networks, ensemble, check_finite
        first_layer = networks[0][0]
        self.input_count, self.output_count = first_layer.input_count, len(networks[0][-1].biases)
        self.dtype = np.dtype(np.float64) if ensemble else first_layer.weights.dtype
        shapes = [
            (len(layer.weights), len(layer.biases)) for layers in networks for layer in layers
        ]
        self._row_macs = _ROW_OVERHEAD_MACS + sum(fan_in * fan_out for fan_in, fan_out in shapes)
        self._largest_shape = max(shapes, key=lambda shape: shape[0] * shape[1])
        self._pools: dict[WorkspaceKey, list[Workspace]] = {}
        self._weight_bytes = sum(layer.weights.nbytes for layers in networks for layer in layers)
        self._prepared: dict[tuple[tuple[int, ...], int | None], RowFunction] = {}
        self._prepared_workspaces: dict[WorkspaceKey, Workspace] = {}

    def run_prepared(self, inputs: object, max_threads: int | None) -> Array | None:
        """Return the outputs for small, valid inputs of an earlier call's shape, else None."""
        if type(inputs) is np.ndarray and (run := self._prepared.get((inputs.shape, max_threads))):
            return run(inputs)
        return None

    def __call__(self, inputs: Array | RowSubset | Sparse, max_threads: int | None = None) -> Array:
        """Map numeric or validated CSR ``inputs`` (rows, input_count) to (rows, output_count)."""
        row_count = inputs.shape[0]
        if not isinstance(inputs, np.ndarray | RowSubset) and _should_densify(inputs):
            inputs = inputs.toarray()
        is_small = row_count <= _MAX_BLOCK_ROWS or row_count * self._row_macs < _MIN_THREAD_MACS
        if type(inputs) is np.ndarray and is_small and row_count:
            inputs = self._to_float(inputs)
            outputs = self.run_prepared(inputs, max_threads)
            if outputs is None:
                outputs = self._prepare(inputs, max_threads)(inputs)
            if outputs is not None:  # Otherwise another thread is running, or an input is invalid.
                return outputs
        outputs = np.empty((row_count, self.output_count), self.dtype)
        if isinstance(inputs, np.ndarray | RowSubset):
            self._predict_in_chunks(outputs, inputs, None, max_threads)
        else:
            row_indices = np.arange(row_count)[:, np.newaxis]
            self._predict_in_chunks(outputs, row_indices, inputs, max_threads)
        return outputs

    def _prepare(self, inputs: Array, max_threads: int | None) -> RowFunction:
        """Plan the call for this shape, which takes longer than a small network's arithmetic."""
        key = self._choose_workspace_key(len(inputs), inputs.dtype, max_threads)
        if (
            len(self._prepared_workspaces) > _MAX_WORKSPACE_KEYS
            or len(self._prepared) > _MAX_PREPARED_SHAPES
        ):
            self._prepared, self._prepared_workspaces = {}, {}
        if not (workspace := self._prepared_workspaces.get(key)):
            workspace = Workspace(self.networks, self.ensemble, key, self.check_finite)
            self._prepared_workspaces[key] = workspace
        macs = self._row_macs * len(inputs)
        run = workspace.bind_like(inputs, keeps_gil=macs < _MIN_SLICE_MACS)
        if key.thread_count > 1:
            run = _ParallelCall(
                run, workspace.program, macs >= 2 * _MIN_THREAD_MACS, max_threads
            ).run
        self._prepared[inputs.shape, max_threads] = run
        return run

    def _choose_workspace_key(
        self, row_count: int, dtype: np.dtype[Any], max_threads: int | None
    ) -> WorkspaceKey:
        """Threads partition the rows, which needs no communication, or else each layer's units."""
        is_single = len(self.networks) == 1 and row_count <= _MAX_BLOCK_ROWS
        task_count = count_useful_tasks(*self._largest_shape, row_count) if is_single else 1
        is_shareable = self._weight_bytes <= _MAX_SHARED_WEIGHT_BYTES or task_count == 1
        useful_slices = min(
            self._row_macs * row_count // _MIN_SLICE_MACS,
            row_count // (_MIN_SLICE_ROWS if is_shareable else MIN_PACKING_ROWS),
        )
        thread_count, slice_count = (
            threads.resolve_thread_count(max_threads, count)
            for count in (task_count, useful_slices)
        )
        if thread_count > slice_count:
            return WorkspaceKey(_choose_block_size(row_count, 1), dtype, thread_count, False)
        size = _choose_block_size(row_count, slice_count)
        slice_count = min(slice_count, ceil_div(row_count, size))
        return WorkspaceKey(size, dtype, slice_count, False, slice_count)

    def _count_row_threads(self, row_count: int, max_threads: int | None) -> int:
        useful_threads = min(self._row_macs * row_count // _MIN_THREAD_MACS, row_count // 16)
        return threads.resolve_thread_count(max_threads, useful_threads)

    def _predict_in_chunks(
        self,
        outputs: Array,
        inputs: Array | RowSubset,
        csr_matrix: Sparse | None,
        max_threads: int | None,
    ) -> None:
        """Threads take chunks of rows from a shared iterator, so a delayed thread takes fewer."""
        row_count, macs = len(inputs), self._row_macs * len(inputs)
        if not row_count:
            return
        thread_count = self._count_row_threads(row_count, max_threads)
        block_size = _choose_block_size(row_count, thread_count)
        may_skip_zeros = csr_matrix is None and not self.ensemble and macs > _MIN_THREAD_MACS
        has_zeros = may_skip_zeros and estimate_zero_fraction(inputs) >= 0.5
        max_rows = min(_MAX_CHUNK_MACS // self._row_macs, _MAX_CHUNK_ITEMS // inputs.shape[1])
        if thread_count > 1:
            max_rows = min(max_rows, row_count // (8 * thread_count))
        chunk_size = max(1, max_rows // block_size) * block_size
        starts = iter(range(0, row_count, chunk_size))

        def predict_chunks(cancelled: threads.CancellationFlag) -> None:
            for start in starts:
                if cancelled:
                    return
                chunk = inputs[start : start + chunk_size]
                if csr_matrix is None:
                    chunk = self._to_float(chunk)
                dtype = (
                    chunk.dtype
                    if csr_matrix is None
                    else tuple(array.dtype for array in get_input_arrays(csr_matrix))
                )
                key = WorkspaceKey(block_size, dtype, 1, has_zeros)
                chunk_outputs = outputs[start : start + chunk_size]
                workspace = self._acquire_workspace(key, pool := self._get_pool(key))
                if csr_matrix is not None:
                    workspace.bind_input(csr_matrix)
                has_nonfinite = workspace.run(id(chunk_outputs), id(chunk))
                pool.append(workspace)
                if has_nonfinite:
                    raise NotFiniteError

        threads.run_parallel([predict_chunks] * thread_count)

    def _to_float(self, inputs: Array) -> Array:
        if inputs.dtype in _FLOAT_DTYPES:
            return inputs
        with np.errstate(over="ignore"):
            return inputs.astype(self.dtype)

    def _get_pool(self, key: WorkspaceKey) -> list[Workspace]:
        if key not in self._pools and len(self._pools) >= _MAX_WORKSPACE_KEYS:
            self._pools = {}
        return self._pools.setdefault(key, [])

    def _acquire_workspace(self, key: WorkspaceKey, pool: list[Workspace]) -> Workspace:
        try:
            return pool.pop()
        except IndexError:
            pass
        return Workspace(self.networks, self.ensemble, key, self.check_finite)


class _ParallelCall:
    """Starts a program's workers for a long call, or for a call that closely follows another."""

    def __init__(
        self, run: RowFunction, program: Program, is_long: bool, max_threads: int | None
    ) -> None:
        self._run, self._program = run, program
        self._is_long, self._max_threads = is_long, max_threads
        self._last_end_time = self._next_wakeup_time = 0.0

    def run(self, inputs: Array) -> Array | None:
        now = time.perf_counter()
        if now > self._next_wakeup_time and (
            self._is_long or now < self._last_end_time + _BURST_SECONDS
        ):
            self._next_wakeup_time = now + _BURST_SECONDS / 2
            planned_count = self._program.scheduler_state.thread_count
            self._program.start_workers(
                threads.resolve_thread_count(self._max_threads, planned_count)
            )
        outputs = self._run(inputs)
        self._last_end_time = time.perf_counter()
        return outputs


def _should_densify(matrix: Sparse) -> bool:
    """With sorted and distinct indices, both forms sum in the same order."""
    return math.prod(matrix.shape) <= _MAX_DENSIFIED_ITEMS and matrix.has_canonical_format


def _choose_block_size(row_count: int, thread_count: int) -> int:
    """Divide the rows evenly, and round up, so that few sizes occur and each fills vectors."""
    size = ceil_div(row_count, round_up(ceil_div(row_count, _MAX_BLOCK_ROWS), thread_count))
    return size if size <= SMALL_BATCH_ROWS else round_up(size, _MIN_SLICE_ROWS)


def compute_sample_losses(outputs: Array, targets: Array, loss: Loss) -> Array:
    """Return each row's loss, shape (rows,). ``outputs`` are logits if ``loss`` has a link."""
    return compute_loss_gradients(outputs, targets, loss)[0]


def compute_loss_gradients(outputs: Array, targets: Array, loss: Loss) -> tuple[Array, Array]:
    """Return `compute_sample_losses`, and their gradients in the shape of ``outputs``."""
    return LossEvaluator(targets, outputs.shape[1], loss, outputs.dtype)(outputs)
