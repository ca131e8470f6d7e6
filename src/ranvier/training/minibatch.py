"""Mini-batch gradient descent: many steps per compiled call, and a resumable state."""

import time
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ranvier.engine import loop
from ranvier.engine.trainer import MAX_STEPS_PER_CALL
from ranvier.schedules import Plateau, Schedule
from ranvier.training.early_stopping import EarlyStopping
from ranvier.training.history import StopReason
from ranvier.training.run import TrainingRun
from ranvier.typing import Array
from ranvier.validation import validate_float

Shuffle = bool | Callable[[int], ArrayLike]

_TARGET_CALL_SECONDS = 0.04
"""Target duration of a compiled call. Ctrl-C, the time limit and progress are handled between."""
_FIRST_CALL_MACS = 50_000_000
"""Multiply-accumulates in the first call, before any step has been timed."""
_PRECOMPUTED_STEP_COUNT = 512
"""Learning rates are precomputed up to this many steps ahead, so short epochs share the cost."""
_STATE_MISMATCH_HINT = (
    "it must come from a run with this network's sizes, and the same optimizer, schedule, average"
    " and patience"
)


class MinibatchLoop:
    """Drives the compiled loop: learning rates, row order, stopping and resumable state."""

    def __init__(
        self, run: TrainingRun, schedule: Schedule, shuffle: Shuffle, rng_key: int
    ) -> None:
        self.run, self.trainer, self.schedule = run, run.trainer, schedule
        if not (callable(shuffle) or isinstance(shuffle, bool | np.bool_)):
            raise TypeError(f"shuffle must be True, False or a function, not {shuffle!r}")
        self.get_order = shuffle if callable(shuffle) else None
        self.should_shuffle = (
            bool(shuffle) and not self.get_order and self.trainer.batches_per_epoch > 1
        )
        self.rng_key = np.array([rng_key], np.int64)
        self.plateau, self.rate_factor = EarlyStopping(), np.ones(1)
        self._scheduled_rate: object = None
        self._batches_per_call = _FIRST_CALL_MACS / self.trainer.step_macs

    def run_epochs(self, on_progress: Callable[[float], None]) -> StopReason:
        run, counters, stopping = self.run, self.trainer.counters, self.run.stopping
        first_step, first_epoch, _ = counters.tolist()
        end_epoch, batches_per_epoch = first_epoch + stopping.epochs, self.trainer.batches_per_epoch
        runs_single_epochs = (
            run.needs_epoch_callback or self.get_order or isinstance(self.schedule, Plateau)
        )
        while (epoch := int(counters[loop.EPOCH])) < end_epoch:
            if self.get_order and counters[loop.ROW] == 0:
                self._set_order(self.get_order(epoch))
            end_batch = (epoch + 1 if runs_single_epochs else end_epoch) * batches_per_epoch
            if run.recorder:
                end_batch = min(end_batch, run.collect_statistics() * batches_per_epoch)
            try:
                outcome = self._run_batches(end_batch - self._count_batches(), end_epoch)
            finally:
                run.history.steps = int(counters[loop.STEP]) - first_step
            if outcome == loop.DIVERGED:
                return "diverged"
            has_epoch_ended = runs_single_epochs and counters[loop.EPOCH] > epoch
            reason = self._on_epoch_end() if has_epoch_ended else None
            if reason or outcome == loop.REACHED_TARGET:
                return reason or "target_loss"
            if run.seconds > stopping.time_limit and counters[loop.EPOCH] < end_epoch:
                return "time_limit"
            on_progress((self._count_batches() / batches_per_epoch - first_epoch) / stopping.epochs)
        return "epochs"

    def get_state(self) -> dict[str, Array]:
        """Return the arrays that, with the network, determine the rest of the run; not copies."""
        trainer, run = self.trainer, self.run
        # The network holds the best or the averaged values, if there are any, not the latest.
        include_latest = bool(run.early_stopping or trainer.update_config.average)
        state = trainer.get_state(include_latest) | {
            "clock": trainer.counters,
            "seed": self.rng_key,
        }
        if isinstance(self.schedule, Plateau):
            state |= {"plateau": self.plateau.progress, "rate_factor": self.rate_factor}
        if run.early_stopping:
            state |= run.early_stopping.get_state()
        if trainer.counters[loop.ROW]:
            state |= {
                "order": trainer.order,
                "tally": trainer.epoch_totals,
                "batch_size": np.array([trainer.batch_size]),
            }
        return state

    def resume(self, state: Mapping[str, ArrayLike]) -> None:
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be an earlier history.state, not {type(state).__name__}")
        arrays = self.get_state()
        for name in state.keys() - arrays.keys() - {"order", "tally", "batch_size"}:
            raise ValueError(
                f"state has {name!r}, which this run does not use: {_STATE_MISMATCH_HINT}"
            )
        for name, array in arrays.items():
            if name not in state or np.shape(state[name]) != array.shape:
                raise ValueError(
                    f"state has no {name!r} of shape {array.shape}: {_STATE_MISMATCH_HINT}"
                )
            array[...] = state[name]
        trainer = self.trainer
        trainer.set_state(arrays)
        if trainer.counters.min() < 0:
            raise ValueError(
                "state['clock'] must hold non-negative (step, epoch, row) counters; got"
                f" {trainer.counters.tolist()}"
            )
        row, batch_size = int(trainer.counters[loop.ROW]), trainer.batch_size
        can_finish_epoch = (
            np.shape(state.get("order", ())) == (trainer.row_count,)
            and np.array_equal(state.get("batch_size", ()), [batch_size])
            and row % batch_size == 0
            and row // batch_size < trainer.batches_per_epoch
        )
        if can_finish_epoch:
            self._set_order(state["order"])
            trainer.epoch_totals[:] = state["tally"]
        else:  # The row count or batch size has changed, so the partial epoch restarts.
            trainer.counters[loop.ROW] = 0

    def _count_batches(self) -> int:
        """The number of batches so far, including zero-weight batches, which take no step."""
        _, epoch, row = map(int, self.trainer.counters.tolist())
        return epoch * self.trainer.batches_per_epoch + row // self.trainer.batch_size

    def _run_batches(self, max_batch_count: int, end_epoch: int) -> int:
        """Run one compiled call of at most ``max_batch_count`` batches; return its outcome."""
        trainer, start_time = self.trainer, time.perf_counter()
        batch_count = max(1, min(max_batch_count, int(self._batches_per_call), MAX_STEPS_PER_CALL))
        rate = self.run.learning_rate, self.rate_factor[0]
        if (
            rate != self._scheduled_rate
            or trainer.counters[loop.STEP] + batch_count > trainer.scheduled_end
        ):
            self._scheduled_rate = rate
            first_batch = self._count_batches()
            remaining_count = end_epoch * trainer.batches_per_epoch - first_batch
            step_count = max(batch_count, min(remaining_count, _PRECOMPUTED_STEP_COUNT))
            batch_indices = np.arange(first_batch, first_batch + step_count)
            factors = self.schedule.compute_factors(
                batch_indices, trainer.batches_per_epoch, end_epoch
            )
            trainer.set_learning_rates(
                validate_float(rate[0], "learning_rate", minimum=0) * rate[1] * factors
            )
        outcome = trainer.run(
            batch_count, int(self.rng_key[0]), self.should_shuffle, self.run.stopping.target_loss
        )
        if outcome == loop.SKIPPED:
            self._scheduled_rate = None
            self._batches_per_call = min(self._batches_per_call, _PRECOMPUTED_STEP_COUNT)
        else:
            elapsed_seconds = time.perf_counter() - start_time
            self._batches_per_call = batch_count * _TARGET_CALL_SECONDS / elapsed_seconds
        return outcome

    def _on_epoch_end(self) -> StopReason | None:
        epoch = int(self.trainer.counters[loop.EPOCH])
        reason = self.run.on_epoch_end(epoch)
        if isinstance(self.schedule, Plateau):
            self.plateau.update(self.run.get_score(), epoch)
            stale_epoch_count = self.plateau.stale_epoch_count
            if stale_epoch_count and stale_epoch_count % self.schedule.patience == 0:
                self.rate_factor *= self.schedule.factor
        return reason

    def _set_order(self, order: ArrayLike) -> None:
        row_indices, row_count = np.asarray(order), self.trainer.row_count
        if row_indices.shape != (row_count,) or row_indices.dtype.kind not in "iu":
            actual = f"shape {row_indices.shape} and dtype {row_indices.dtype}"
        else:
            self.trainer.order[:] = row_indices
            if self.trainer.order.view(np.uint64).max() < row_count:
                return
            actual = f"values from {row_indices.min()} to {row_indices.max()}"
        raise ValueError(
            f"shuffle must return {row_count} row indices from 0 to {row_count - 1}; got {actual}"
        )
