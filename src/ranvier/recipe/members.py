"""Training one member. The result depends only on the arguments, so any worker can run it."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ranvier import optimizers, schedules
from ranvier.data.dataset import Dataset
from ranvier.engine.dataset import RowSubset
from ranvier.network import Network
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.monotonicity import compute_bounds, fold_monotonic
from ranvier.recipe.network_builder import build_network
from ranvier.recipe.prepared_data import PreparedData
from ranvier.simd.memory import ceil_div
from ranvier.training import EarlyStopping, History, SessionConfig, TrainingSession
from ranvier.training.run import TrainingRun
from ranvier.typing import Array

OPTIMIZER = optimizers.Adam(beta2=0.95)
_WARMUP_FRACTION = 0.08
_COSINE_STALE_VALIDATIONS, _COSINE_MIN_LOSS_RATIO = 4, 1.03
"""A cosine schedule stops early after this many validations without improvement, if the loss is
at least this multiple of the best."""
_STALE_EPOCHS, _STALE_STEPS = 24, 450
"""A constant schedule stops after this many epochs and steps without improvement."""
_INVERSE_TEMPERATURES = (0.9, 1.2, 1.6, 2.1)
_MAX_SOFT_LABELS = 50_000_000


class MemberJob(NamedTuple):
    config: MemberConfig
    fold: int | None
    """The fold to hold out. None trains on all rows, without early stopping."""
    seed: int
    last_epoch: int | None = None
    """Stop after this epoch, without shortening the learning-rate schedule."""

    @property
    def epochs(self) -> int:
        return self.last_epoch or self.config.epochs


class MemberResult(NamedTuple):
    job: MemberJob
    network: Network
    history: History
    logits: Array
    """On the rows of the held-out fold."""


class MemberTrainer:
    """Builds a member's network, validates it on ``held_out``, and keeps its best weights.

    ``row_count`` is the number of training rows, and ``thread_count`` applies to validation.
    """

    def __init__(
        self,
        data: PreparedData,
        job: MemberJob,
        row_count: int,
        held_out: Dataset,
        thread_count: int,
    ) -> None:
        self.data, self.job, self.held_out, self.thread_count = data, job, held_out, thread_count
        config, spec = job.config, data.for_fold(job.fold).embedding_spec
        self.net = build_network(
            config, spec, data.target_transform, data.constant_logits, job.seed
        )
        self._validation_interval = max(1, round(config.epochs / config.validation_count))
        if config.use_cosine_schedule:
            stale_epochs = _COSINE_STALE_VALIDATIONS * self._validation_interval
            self.stopping = EarlyStopping(stale_epochs, min_loss_ratio=_COSINE_MIN_LOSS_RATIO)
        else:
            batch_count = ceil_div(row_count, config.batch_size)
            self.stopping = EarlyStopping(max(_STALE_EPOCHS, _STALE_STEPS / batch_count))
        self.validation_losses: dict[int, float] = {}
        self.best_logits = np.zeros((len(held_out.targets), len(data.constant_logits)), np.float32)

    def is_validation_due(self, epoch: int) -> bool:
        remaining_epochs = self.job.config.epochs - epoch
        return len(self.best_logits) > 0 and remaining_epochs % self._validation_interval == 0

    def finish(self, history: History) -> MemberResult:
        """Restore the best weights, and add the validation losses to ``history``."""
        history = replace(history, state={})
        if len(self.best_logits):
            if history.epochs not in self.validation_losses:
                self.validate(self.net, history.epochs)
            self.stopping.restore_best(self.net)
            epochs = range(1, history.epochs + 1)
            history.validation = [self.validation_losses.get(epoch, math.nan) for epoch in epochs]
            history.best_epoch = self.stopping.best_epoch or None
            if history.stop_reason == "callback":
                history.stop_reason = "early_stopping"
        network = fold_monotonic(self.net, self.data.embedding_spec.directions)
        return MemberResult(self.job, network, history, self.best_logits)

    def validate(self, net: Network, epoch: int) -> bool:
        """Record the held-out loss of ``net`` after ``epoch``, and return whether to stop."""
        logits = net.scores(self.held_out.inputs, self.thread_count)
        elapsed_epochs = epoch - max(self.validation_losses, default=epoch)
        loss = self._compute_loss(logits)
        if not self.validation_losses:  # The first result is the best, even if it is not finite.
            self.stopping.set_best(-loss, epoch, net)
        self.validation_losses[epoch] = loss
        should_stop = self.stopping.update(-loss, epoch, net, elapsed_epochs)
        if self.stopping.best_epoch == epoch:
            self.best_logits = logits
        return should_stop

    def _compute_loss(self, logits: Array) -> float:
        """Take the best of several temperatures, since label smoothing causes underconfidence."""
        if not (self.job.config.label_smoothing and self.data.target_transform.loss.is_multiclass):
            return self._compute_mean_loss(logits)
        origin = self.data.constant_logits.astype(np.float32)
        # Column-major arithmetic runs along the rows, which is faster with few classes.
        deltas = np.asfortranarray(logits) - origin
        return min(
            self._compute_mean_loss(origin + deltas * factor) for factor in _INVERSE_TEMPERATURES
        )

    @functools.cached_property
    def _compute_mean_loss(self) -> Callable[[Array], float]:
        return self.data.target_transform.bind_mean_loss(self.held_out)


def train_member(
    data: PreparedData,
    job: MemberJob,
    thread_count: int,
    time_limit: float,
    on_epoch_end: Callable[[int], bool] = lambda epoch: False,
) -> MemberResult:
    """Train ``job`` on ``data`` in memory, for at most ``time_limit`` seconds (possibly infinite).

    ``on_epoch_end`` receives the number of completed epochs, and returns whether to cancel.
    """
    rows, held_out = data.split(job.fold)
    trainer = MemberTrainer(data, job, len(rows.targets), held_out, thread_count)

    def callback(run: TrainingRun) -> bool:
        epoch = run.history.epochs
        return on_epoch_end(epoch) or (
            trainer.is_validation_due(epoch) and trainer.validate(run.net, epoch)
        )

    history = run_session(
        trainer.net,
        job.config,
        data,
        rows,
        epochs=job.epochs,
        threads=thread_count,
        seed=job.seed,
        time_limit=None if math.isinf(time_limit) else time_limit,
        callbacks=[callback],
    )
    return trainer.finish(history)


def run_session(
    net: Network,
    config: MemberConfig,
    data: PreparedData,
    rows: Dataset,
    row_indices: Array | None = None,
    state: dict[str, Array] | None = None,
    **options: Any,
) -> History:
    """Train ``net`` on ``rows``, or on those at ``row_indices``, from the optimizer ``state``.

    ``options`` are the `SessionConfig` fields that ``config`` and ``data`` do not determine.
    """
    inputs, targets, weights, _ = rows
    if row_indices is not None:
        inputs, targets = RowSubset(inputs, row_indices), targets[row_indices]
        weights = None if weights is None else weights[row_indices]
    batch_count = ceil_div(len(targets), config.batch_size)
    averaged_steps = config.averaging_fraction * config.epochs * batch_count
    cosine = schedules.Cosine(config.epochs, warmup=config.epochs * _WARMUP_FRACTION)
    session_config = SessionConfig(
        loss=data.target_transform.loss,
        optimizer=OPTIMIZER,
        learning_rate=config.learning_rate,
        batch_size=config.batch_size,
        schedule=cosine if config.use_cosine_schedule else "constant",
        weight_decay=config.weight_decay,
        average=1 - 1 / averaged_steps if averaged_steps > 1 else None,
        **options,
    )
    targets = _smooth_labels(targets, config.label_smoothing, data)
    bounds = compute_bounds(net, data.embedding_spec.directions)
    return TrainingSession(
        net, inputs, targets, session_config, sample_weight=weights, state=state, bounds=bounds
    ).run_epochs()


def _smooth_labels(targets: Array, fraction: float, data: PreparedData) -> Array:
    """Smooth towards the class frequencies, so that a rare class keeps small probabilities."""
    transform, class_count = data.target_transform, len(data.constant_logits)
    is_too_large = len(data.folds) * class_count > _MAX_SOFT_LABELS
    if not fraction or not transform.loss.is_multiclass or is_too_large:
        return targets
    soft_labels: Array = transform.expand(targets) * np.float32(1 - fraction)
    soft_labels += fraction * transform.decode(data.constant_logits)
    return soft_labels
