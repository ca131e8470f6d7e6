"""Training a member on shards, in rounds.

In a round, each replica trains a copy of every member on one shard, and the copies are averaged.
The result depends on the replica count, but not on which worker runs a replica.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ranvier import threads
from ranvier.network import Network
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.members import MemberJob, MemberResult, MemberTrainer, run_session
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.shards import ShardLayout, Shards
from ranvier.training.history import History, StopReason
from ranvier.typing import Array

_STOP_REASONS: tuple[StopReason | None, ...]
_STOP_REASONS = None, "epochs", "callback", "time_limit", "diverged"


class ShardTask(NamedTuple):
    """One member's work in a round."""

    net: Network
    state: dict[str, Array] | None
    config: MemberConfig
    """Its ``epochs`` counts rounds, since a round is one epoch of a `TrainingSession`."""
    step_count: int
    seed: tuple[int, int]
    """The member's seed and the round's index."""
    uses_validation_rows: bool


class ShardResult(NamedTuple):
    arrays: list[Array]
    state: dict[str, Array]
    loss: float
    """Infinite if training diverged."""


RoundResults = list[list[ShardResult]]
"""Indexed as ``[replica][task]``."""


class ShardedTrainer(MemberTrainer):
    """A member between rounds. It stays on the driver, and sends a `ShardTask` to the shards."""

    def __init__(
        self, data: PreparedData, job: MemberJob, shards: Shards, thread_count: int
    ) -> None:
        config, layout = job.config, shards.layout
        super().__init__(data, job, layout.row_count, data.split(job.fold)[1], thread_count)
        self.round_losses: list[float] = []
        self.stop_reason: StopReason | None = None
        self._optimizer_state: dict[str, Array] = {}
        self._rounds_per_epoch = layout.shard_count // layout.replica_count
        self._planned_rounds = self._schedule_rounds = config.epochs * self._rounds_per_epoch
        self._requested_rounds = job.epochs * self._rounds_per_epoch

        # Every replica takes full batches; dividing one batch among them gives a higher error.
        row_count = layout.row_count - (job.fold is not None) * int(shards.row_counts[1])
        rows_per_shard = row_count / layout.shard_count
        self._config = replace(config, batch_size=min(config.batch_size, math.ceil(rows_per_shard)))
        self._step_count = max(round(rows_per_shard / self._config.batch_size), 1)

    @property
    def progress(self) -> float:
        return 1.0 if self.stop_reason else len(self.round_losses) / self._last_round

    @property
    def _last_round(self) -> int:
        return min(self._schedule_rounds, self._requested_rounds)

    def create_task(self) -> ShardTask:
        config, rounds, steps = self._config, self._schedule_rounds, self._step_count
        # The optimizer state holds a moving average, so even a shortened schedule must use one.
        fraction = max(config.averaging_fraction, 2 / (rounds * steps))
        config = replace(config, epochs=rounds, averaging_fraction=fraction)
        state, seed = self._optimizer_state or None, (self.job.seed, len(self.round_losses))
        return ShardTask(self.net, state, config, steps, seed, self.job.fold is None)

    def apply_round(self, replicas: Sequence[ShardResult]) -> None:
        """Set the weights and optimizer state to their means over ``replicas``."""
        loss = sum(replica.loss * (1 / len(replicas)) for replica in replicas)
        if not math.isfinite(loss):
            self.stop_reason = "diverged"
            return
        for index, array in enumerate(self.net.get_arrays()):
            array[...] = _average([replica.arrays[index] for replica in replicas])
        self._optimizer_state = {
            name: _average([replica.state[name] for replica in replicas])
            for name in replicas[0].state
        }
        self.round_losses.append(loss)
        epoch, remainder = divmod(len(self.round_losses), self._rounds_per_epoch)
        if not remainder and self.is_validation_due(epoch) and self.validate(self.net, epoch):
            self.stop_reason = "callback"
        elif len(self.round_losses) >= self._last_round:
            is_complete = self._last_round == self._requested_rounds
            self.stop_reason = "epochs" if is_complete else "time_limit"

    def limit_remaining_rounds(self, round_count: float) -> None:
        """End the schedule within ``round_count`` rounds, so the learning rate still decays."""
        last_round = len(self.round_losses) + max(round_count, 1)
        self._schedule_rounds = int(min(self._planned_rounds, last_round))

    def finish_rounds(self, seconds: float) -> MemberResult:
        epochs = itertools.batched(self.round_losses, self._rounds_per_epoch, strict=False)
        losses = [float(np.mean(epoch_losses)) for epoch_losses in epochs]
        history = History(losses, [0.0] * len(losses), stop_reason=self.stop_reason or "time_limit")
        history.steps, history.seconds = len(self.round_losses) * self._step_count, seconds
        return self.finish(history)

    def get_state(self) -> dict[str, Array]:
        return {
            "round_losses": np.array(self.round_losses),
            "validation_losses": np.array(list(self.validation_losses.items())),
            "stop_reason": np.array([_STOP_REASONS.index(self.stop_reason)]),
            "logits": self.best_logits,
            **self._get_updatable_arrays(),
            **{f"optimizer/{name}": array for name, array in self._optimizer_state.items()},
        }

    def set_state(self, state: Mapping[str, Array]) -> None:
        self.round_losses, self.best_logits = state["round_losses"].tolist(), state["logits"]
        validation_losses = state["validation_losses"].tolist()
        self.validation_losses = {int(epoch): loss for epoch, loss in validation_losses}
        self.stop_reason = _STOP_REASONS[state["stop_reason"].item()]
        if self.validation_losses:
            self.stopping.set_best(0.0, 0, self.net)  # Allocates the arrays of the best weights.
        for name, array in self._get_updatable_arrays().items():
            array[...] = state[name]
        names = [name for name in state if name.startswith("optimizer/")]
        self._optimizer_state = {name.removeprefix("optimizer/"): state[name] for name in names}

    def _get_updatable_arrays(self) -> dict[str, Array]:
        arrays = {f"net/{index}": array for index, array in enumerate(self.net.get_arrays())}
        return arrays | self.stopping.get_state()


def train_on_shard(
    shard: Array,
    shard_index: int,
    tasks: Sequence[ShardTask],
    data: PreparedData,
    layout: ShardLayout,
    thread_count: int,
) -> list[ShardResult]:
    """Run all ``tasks`` on one read of ``shard``, and return their results in the same order."""
    rows, is_validation = layout.unpack(shard)
    results: dict[int, ShardResult] = {}

    def run_task(index: int, task_threads: int, _: threads.CancellationFlag) -> None:
        net, state, config, step_count, seed, uses_validation_rows = tasks[index]
        net, rng = net.copy(), np.random.default_rng([*seed, shard_index % layout.replica_count])
        order = rng.permutation(np.flatnonzero(~is_validation | uses_validation_rows))
        # Full batches only: a partial batch in every round would add a high-variance step.
        order = np.resize(order, step_count * config.batch_size)
        options = {"epochs": 1, "threads": task_threads, "seed": rng, "shuffle": False}
        history = run_session(net, config, data, rows, order, state, **options)
        loss = math.inf if history.stop_reason == "diverged" else history.loss[0]
        results[index] = ShardResult(net.get_arrays(), history.state, loss)

    largest_first = sorted(range(len(tasks)), key=lambda index: -tasks[index].net.parameter_count)
    threads.run_queue(run_task, largest_first, thread_count)
    return [results[index] for index in range(len(tasks))]


def _average(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1 or arrays[0].dtype.kind != "f":
        return arrays[0]  # Integer arrays are counters, which are equal in all replicas.
    mean: Array = arrays[0] * (1 / len(arrays))
    for array in arrays[1:]:
        mean += array * (1 / len(arrays))
    return mean
