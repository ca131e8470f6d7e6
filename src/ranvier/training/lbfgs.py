"""L-BFGS: SciPy's optimizer, with the loss and gradient computed by the engine."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ranvier.engine.loop import EPOCH
from ranvier.optimizers import LBFGS
from ranvier.training.history import StopReason
from ranvier.training.run import TrainingRun
from ranvier.typing import Array

_SCIPY_REASONS: dict[int, StopReason] = {0: "converged", 1: "epochs"}


def minimize(
    run: TrainingRun, optimizer: LBFGS, l2: float, on_progress: Callable[[float], None]
) -> StopReason:
    """Minimize the full-batch loss plus ``l2 / 2`` times the weights' sum of squares."""
    from scipy.optimize import minimize as scipy_minimize

    trainer, history, stopping = run.trainer, run.history, run.stopping
    buffers = trainer.parameter_buffers
    accepted_point = np.concatenate([buffer.values.ravel() for buffer in buffers], dtype=np.float64)
    offsets = itertools.accumulate((buffer.values.size for buffer in buffers), initial=0)
    parts = list(zip(buffers, itertools.starmap(slice, itertools.pairwise(offsets)), strict=True))
    l2_factors = np.concatenate(
        [np.full(buffer.values.size, l2 * buffer.is_weights) for buffer in buffers]
    )
    reason: StopReason | None = None
    has_overflowed = False
    start_indices = [0]  # The evaluation index of each iteration.

    def set_parameters(point: Array) -> None:
        with np.errstate(over="ignore"):
            for buffer, indices in parts:
                buffer.values[...] = point[indices].reshape(buffer.values.shape)

    def evaluate_objective(point: Array) -> tuple[float, Array]:
        nonlocal has_overflowed
        set_parameters(point)
        if run.recorder:
            run.collect_statistics()
        gradient = l2_factors * point
        loss = trainer.compute_gradient() + compute_penalty(point)
        for buffer, indices in parts:
            gradient[indices].reshape(buffer.gradient.shape)[...] += buffer.gradient
        has_overflowed |= not (math.isfinite(loss) and np.isfinite(gradient).all())
        return loss, gradient

    def compute_penalty(point: Array) -> float:
        return float(np.einsum("i,i,i", l2_factors, point, point)) / 2

    def record_loss(loss: float) -> None:
        history.loss.append(float(loss))
        history.penalty.append(compute_penalty(accepted_point))

    def on_iteration_end(intermediate_result: Any) -> None:
        nonlocal reason, has_overflowed
        if not math.isfinite(intermediate_result.fun):
            raise StopIteration
        if (accepted_point != intermediate_result.x).any():
            has_overflowed = False
        accepted_point[:] = intermediate_result.x
        record_loss(intermediate_result.fun)
        history.steps += 1
        start_indices.append(int(trainer.counters[EPOCH]) - 1)
        on_progress(history.epochs / stopping.epochs)
        reason = run.on_epoch_end(history.epochs)
        if not reason and history.loss[-1] < stopping.target_loss:
            reason = "target_loss"
        if not reason and run.seconds > stopping.time_limit:
            reason = "time_limit"
        if reason:
            raise StopIteration

    options = {
        "maxiter": stopping.epochs,
        "maxfun": optimizer.max_evaluations,
        "gtol": optimizer.tolerance,
    }
    try:
        result = scipy_minimize(
            evaluate_objective,
            accepted_point.copy(),
            method="L-BFGS-B",
            jac=True,
            callback=on_iteration_end,
            options=options,
        )
    finally:
        set_parameters(accepted_point)  # The line search may have rejected the last point.
        if run.recorder:  # The trainer counts each evaluation as an epoch.
            run.collect_statistics(min_epoch_count=1)
            evaluations, run.recorder = history.layers, None
            history.layers = [evaluations[index] for index in start_indices[:-1]]
    if len(trainer.working_buffers) > len(buffers):
        trainer.compute_gradient()  # Updates the batch normalization statistics.
    history.message = str(result.message)
    if has_overflowed:  # SciPy reports an overflowing line search as convergence.
        return "diverged"
    if not history.loss:
        record_loss(result.fun)  # No iteration improved on the initial point.
    return reason or _SCIPY_REASONS.get(result.status, "stalled")
