"""Timing one trainer on one workload, and checking that the loss decreases."""

import math
import time
from collections.abc import Sequence

from benchmarks.training.trainers import IMPLEMENTATIONS
from benchmarks.training.workloads import Workload

MIN_EPOCHS, MIN_STEPS = 3, 100  # Either is enough for the loss to fall.
# The limit on the final loss over the first epoch's or, if higher, a uniform prediction's.
MAX_LOSS_RATIO = 0.9


class StepTimer:
    def __init__(self, implementation: str, threads: int, workload: Workload) -> None:
        """Build the trainer and run it once, so that compiling is never timed."""
        self.description = f"{implementation} (threads={threads}) on the {workload.name} net"
        workload = IMPLEMENTATIONS[implementation].limit_rows(workload)
        self.steps_per_epoch = workload.steps_per_epoch
        self.epochs = min(MIN_EPOCHS, math.ceil(MIN_STEPS / self.steps_per_epoch))
        self.max_loss = MAX_LOSS_RATIO * math.log(workload.widths[-1])
        self.trainer = IMPLEMENTATIONS[implementation].create_trainer(workload, threads)
        self.trainer.reset()
        self.trainer.train(epochs=1)

    def measure_step_seconds(self, min_seconds: float) -> float:
        """Time training from fresh weights, for enough epochs to last `min_seconds`."""
        while (seconds := self._time_training()) < min_seconds:
            # Overshoot, so that a slightly faster round need not be repeated.
            self.epochs = math.ceil(1.2 * self.epochs * min_seconds / seconds)
        return seconds / (self.epochs * self.steps_per_epoch)

    def _time_training(self) -> float:
        self.trainer.reset()
        start = time.perf_counter()
        losses = self.trainer.train(self.epochs)
        seconds = time.perf_counter() - start
        self._check_learned(losses)
        return seconds

    def _check_learned(self, losses: Sequence[float]) -> None:
        if len(losses) != self.epochs:
            raise RuntimeError(f"{self.description} ran {len(losses)} of {self.epochs} epochs")
        if not 0 <= losses[-1] < max(self.max_loss, MAX_LOSS_RATIO * losses[0]) < math.inf:
            raise RuntimeError(
                f"{self.description} did not learn: its loss went from {losses[0]:.4g} "
                f"to {losses[-1]:.4g} in {self.epochs} epochs"
            )
