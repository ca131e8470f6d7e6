"""A training run in progress: the per-epoch logic that all optimizers have in common."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ranvier.engine.layer_statistics import LOGGED_EPOCHS, StatisticsRecorder
from ranvier.engine.loop import EPOCH
from ranvier.engine.trainer import Trainer
from ranvier.network import Network
from ranvier.training.early_stopping import EarlyStopping
from ranvier.training.history import History, StopReason
from ranvier.training.validation import ValidationSet

Callback = Callable[["TrainingRun"], bool | None]


@dataclass(frozen=True)
class StoppingCriteria:
    """The validated options that can end a run."""

    epochs: int
    target_loss: float
    time_limit: float
    patience: int | None
    validation: ValidationSet | None
    callbacks: Sequence[Callback]


class TrainingRun:
    """The argument of a callback, which may read `net` and `history`, and set `learning_rate`."""

    def __init__(
        self,
        net: Network,
        trainer: Trainer,
        stopping: StoppingCriteria,
        learning_rate: float,
        recorder: StatisticsRecorder | None = None,
    ) -> None:
        self.history = History(loss=trainer.losses, penalty=trainer.penalties)
        if stopping.validation:
            metric = stopping.validation.metric
            self.history.metric = metric if isinstance(metric, str) else "score"
        self.learning_rate = learning_rate
        self.trainer, self.stopping, self._net = trainer, stopping, net
        self._trained_arrays = net.get_arrays()
        self.early_stopping = EarlyStopping(stopping.patience) if stopping.patience else None
        if self.early_stopping:  # Allocates the arrays that a resumed state is assigned into.
            self.early_stopping.set_best(-math.inf, 0, net)
        self._start_time, self._stored_epoch = time.perf_counter(), -1
        self.recorder = recorder
        self._collected_epoch: int | None = None

    @property
    def net(self) -> Network:
        """The network with its current weights. Training uses a copy, so edits have no effect."""
        if self._stored_epoch != self.history.epochs:
            self._store_weights()
            self._stored_epoch = self.history.epochs
        return self._net

    @property
    def needs_epoch_callback(self) -> bool:
        """Whether the compiled loop must return after each epoch, for `on_epoch_end`."""
        return bool(self.stopping.validation or self.stopping.callbacks)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start_time

    def get_score(self) -> float:
        """The last epoch's validation metric or else training loss, signed so higher is better."""
        validation = self.stopping.validation
        return (
            validation.sign * self.history.validation[-1] if validation else -self.history.loss[-1]
        )

    def on_epoch_end(self, epoch: int) -> StopReason | None:
        """Run validation and callbacks. ``epoch`` counts from 1, across resumed runs."""
        stopping = self.stopping
        reason: StopReason | None = None
        if stopping.validation:
            self.history.validation.append(stopping.validation.compute_score(self.net))
        if self.early_stopping and self.early_stopping.update(self.get_score(), epoch, self.net):
            reason = "early_stopping"
        results = [callback(self) for callback in stopping.callbacks]
        if any(isinstance(result, bool | np.bool_) and result for result in results):
            return reason or "callback"
        return reason

    def collect_statistics(self, min_epoch_count: int = LOGGED_EPOCHS) -> int:
        """Move layer statistics to the history once ``min_epoch_count`` epochs are buffered.

        Return the index of the first epoch that would overflow the recorder's buffer.
        """
        assert self.recorder
        epoch = int(self.trainer.counters[EPOCH])
        if self._collected_epoch is None:
            self._collected_epoch = epoch
        if epoch - self._collected_epoch >= min_epoch_count:
            self.history.layers += self.recorder.collect(self._collected_epoch, epoch)
            self._collected_epoch = epoch
        return self._collected_epoch + LOGGED_EPOCHS

    def finish(self) -> None:
        """Write the final weights to the network: with ``patience``, those of the best epoch."""
        self._store_weights()
        self._stored_epoch = self.history.epochs
        if self.recorder:
            self.collect_statistics(min_epoch_count=1)
        if self.early_stopping and self.early_stopping.best_epoch:
            self.early_stopping.restore_best(self._net)
            self.history.best_epoch = self.early_stopping.best_epoch
        self.history.seconds = self.seconds

    def _store_weights(self) -> None:
        self.trainer.store()
        # A callback may have assigned other arrays to the network.
        for array, trained_array in zip(self._net.get_arrays(), self._trained_arrays, strict=True):
            if array is not trained_array:
                array[...] = trained_array
