"""The training session behind `train`, the estimators, the recipe and the diagnosis."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ranvier import activations, optimizers, schedules
from ranvier.console import show_progress
from ranvier.engine import trainer_cache
from ranvier.engine.layer_statistics import StatisticsRecorder
from ranvier.engine.layers import Layer
from ranvier.engine.trainer import Trainer, TrainerConfig
from ranvier.engine.updates import ParameterBounds, UpdateConfig
from ranvier.initialization import make_rng
from ranvier.losses import Loss
from ranvier.network import Network
from ranvier.optimizers import LBFGS, Optimizer, OptimizerName
from ranvier.simd.compiler import report_compilation
from ranvier.training import lbfgs
from ranvier.training.history import History
from ranvier.training.minibatch import MinibatchLoop, Shuffle
from ranvier.training.precision import Precision, resolve_precision
from ranvier.training.run import Callback, StoppingCriteria, TrainingRun
from ranvier.training.sample_weights import ClassWeight, apply_weights
from ranvier.training.training_record import TrainingRecord, record_training
from ranvier.training.validation import Metric, MetricName, ValidationSet
from ranvier.typing import Array, Seed
from ranvier.validation import validate_float, validate_integer

_OVERFLOW_CHECK_MIN_WEIGHT, _OVERFLOW_CHECK_ROW_COUNT = 1e3, 64
_PROGRESS_DELAY_SECONDS = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class SessionConfig:
    """The options of `train`, with the same meanings and defaults, except that no bar is shown."""

    loss: str | Loss | None = None
    optimizer: OptimizerName | Optimizer | LBFGS = "adam"
    learning_rate: float = 1e-3
    epochs: int = 20
    batch_size: int | None = 128
    target_loss: float | None = None
    threads: int | None = None
    seed: Seed = None
    schedule: schedules.ScheduleName | schedules.Schedule = "constant"
    shuffle: Shuffle = True
    class_weight: ClassWeight = None
    dropout: float | Sequence[float] = 0.0
    l2: float = 0.0
    alpha: float = 0.0
    weight_decay: float | None = None
    clip_norm: float | None = None
    average: float | None = None
    metric: MetricName | Metric = "loss"
    patience: int | None = None
    time_limit: float | None = None
    callbacks: Sequence[Callback] = ()
    precision: Precision | None = None
    measure: bool = False
    progress: bool = False


class TrainingSession:
    """Trains ``net`` in place. The other arguments are those of `train`, and are validated here.

    Unlike `train`, it propagates `KeyboardInterrupt`, and reports divergence only in the history.
    Each minibatch step clamps the arrays of ``net`` that have ``bounds``.

    >>> session = TrainingSession(Network([1, 1]), [1, 2], [2, 4], SessionConfig(epochs=3))
    >>> session.run_epochs().epochs, session.run_epochs().epochs
    (3, 3)
    """

    def __init__(
        self,
        net: Network,
        X: ArrayLike,
        y: ArrayLike,
        config: SessionConfig,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        state: Mapping[str, ArrayLike] | None = None,
        bounds: Sequence[ParameterBounds] = (),
    ) -> None:
        self.net, self.config, self.state, self._bounds = net, config, state, bounds
        self.history: History | None = None
        """The history of the last `run_epochs`, even if it was interrupted."""
        self._layers: list[Layer] | None = _get_trainable_layers(net, config.dropout)
        self.data = apply_weights(
            net.validate_data(X, y, config.loss), net.sizes[-1], sample_weight, config.class_weight
        )
        self._optimizer = optimizers.get(config.optimizer)
        self._learning_rate = validate_float(config.learning_rate, "learning_rate", above=0)
        self._schedule = schedules.get(config.schedule)
        self._batch_size = len(self.data.targets)
        if config.batch_size is not None:
            self._batch_size = validate_integer(config.batch_size, "batch_size")
        self._l2 = validate_float(config.l2, "l2", minimum=0)
        self._alpha = validate_float(config.alpha, "alpha", minimum=0)
        self._rng_key = int(make_rng(config.seed).integers(2**63))
        self._stopping = _make_stopping_criteria(config, self._make_validation_set(X_val, y_val))
        if isinstance(self._optimizer, LBFGS):
            self._validate_lbfgs_options(self._layers)
            self._update_config, self._batch_size = None, len(self.data.targets)
        else:
            self._update_config = self._make_update_config(self._optimizer)
        self._precision = resolve_precision(config.precision, net.dtype)

    @report_compilation()
    def run_epochs(self) -> History:
        """Train for up to ``config.epochs`` epochs, from `state`, and update `state`.

        On `KeyboardInterrupt`, the network, `history` and `state` are updated before it propagates.
        """
        # The first call uses the constructor's layers. Other arrays may be assigned after it.
        layers = self._layers or _get_trainable_layers(self.net, self.config.dropout)
        self._layers = None
        run, minibatch_loop = self._create_run(layers), None
        if self._update_config:
            minibatch_loop = MinibatchLoop(run, self._schedule, self.config.shuffle, self._rng_key)
            if self.state is not None:
                minibatch_loop.resume(self.state)
        record = self._record_options(layers)
        self.history = run.history
        try:
            self._run_optimizer(run, minibatch_loop)
        except KeyboardInterrupt:
            run.history.stop_reason = "interrupted"
            self._finish_run(run, minibatch_loop, record)
            raise
        if _has_diverged(self.net, self.data.inputs):
            run.history.stop_reason = "diverged"
        self._finish_run(run, minibatch_loop, record)
        return run.history

    def _create_run(self, layers: list[Layer]) -> TrainingRun:
        data, use_bfloat16 = self.data, self._precision == "bfloat16"
        trainer_config = TrainerConfig.from_data(
            layers, data, self._update_config, self._batch_size, self.config.threads, use_bfloat16
        )
        recorder = StatisticsRecorder(layers, len(data.targets)) if self.config.measure else None
        if recorder or self._bounds:
            trainer = Trainer(layers, trainer_config, data, recorder, self._bounds)
        else:
            trainer = trainer_cache.acquire_trainer(self.net, layers, trainer_config, data)
        run = TrainingRun(self.net, trainer, self._stopping, self._learning_rate, recorder)
        run.history.precision = self._precision
        return run

    def _run_optimizer(self, run: TrainingRun, minibatch_loop: MinibatchLoop | None) -> None:
        def format_label() -> str:
            loss = f", loss {run.history.loss[-1]:.4g}" if run.history.loss else ""
            return f"epoch {run.history.epochs + 1}{loss}"

        progress = show_progress(format_label, _PROGRESS_DELAY_SECONDS, self.config.progress)
        try:
            with progress as on_progress:
                if minibatch_loop:
                    run.history.stop_reason = minibatch_loop.run_epochs(on_progress)
                else:
                    assert isinstance(self._optimizer, LBFGS)
                    weights = self.data.weights
                    total_weight = len(self.data.targets) if weights is None else weights.sum()
                    l2 = self._l2 + self._alpha / total_weight
                    run.history.stop_reason = lbfgs.minimize(run, self._optimizer, l2, on_progress)
        finally:
            run.finish()

    def _finish_run(
        self, run: TrainingRun, minibatch_loop: MinibatchLoop | None, record: TrainingRecord
    ) -> None:
        history = run.history
        record.epochs += history.epochs
        record.history = dataclasses.replace(history, state={})
        if not minibatch_loop:
            return
        state = minibatch_loop.get_state()
        is_reusable = history.stop_reason not in ("diverged", "interrupted") and not run.recorder
        is_reusable &= not self._bounds
        if is_reusable and trainer_cache.release_trainer(self.net, run.trainer, history.seconds):
            state = {name: array.copy("K") for name, array in state.items()}
        self.state = history.state = state

    def _record_options(self, layers: list[Layer]) -> TrainingRecord:
        return record_training(
            self.net,
            loss=self.data.loss,
            optimizer=self._optimizer,
            learning_rate=self._learning_rate,
            batch_size=self.config.batch_size,
            schedule=self._schedule,
            class_weight=self.config.class_weight,
            dropout=[layer.dropout for layer in layers[:-1]],
            l2=self._l2,
            alpha=self._alpha,
            weight_decay=self.config.weight_decay,
            clip_norm=self.config.clip_norm,
            average=self.config.average,
        )

    def _make_validation_set(
        self, X_val: ArrayLike | None, y_val: ArrayLike | None
    ) -> ValidationSet | None:
        config = self.config
        if X_val is not None and y_val is not None:
            data = self.net.validate_data(X_val, y_val, config.loss, "_val")
            return ValidationSet(data, y_val, config.metric, config.threads)
        if X_val is None and y_val is None and config.patience is None and config.metric == "loss":
            return None
        raise ValueError(
            f"validation (metric={config.metric!r}, patience={config.patience!r}) needs both X_val"
            f" and y_val, but {'X_val' if X_val is None else 'y_val'} is None"
        )

    def _make_update_config(self, optimizer: Optimizer) -> UpdateConfig:
        clip_norm, average = self.config.clip_norm, self.config.average
        decay = self.config.weight_decay
        if decay is None:
            decay = optimizer.weight_decay
        return UpdateConfig(
            optimizer,
            self._l2,
            self._alpha,
            validate_float(decay, "weight_decay", minimum=0),
            None if clip_norm is None else validate_float(clip_norm, "clip_norm", above=0),
            None if average is None else validate_float(average, "average", above=0, below=1),
        )

    def _validate_lbfgs_options(self, layers: list[Layer]) -> None:
        is_set = {
            "dropout": any(layer.dropout for layer in layers),
            "schedule": self._schedule != schedules.Schedule(),
            "weight_decay": self.config.weight_decay,
            "clip_norm": self.config.clip_norm,
            "average": self.config.average,
            "state": self.state,
            "bounds": self._bounds,
            "bfloat16": self.config.precision == "bfloat16",
        }
        if names := [name for name, value in is_set.items() if value]:
            raise ValueError(
                f"optimizer='lbfgs' uses a line search, so it cannot take {' or '.join(names)}"
            )


def _has_diverged(net: Network, inputs: Array) -> bool:
    """Whether the last step made the outputs overflow, which no recorded loss can show."""
    max_weight = max(max(weights.max(), -weights.min()) for weights in net.weights)
    return bool(
        max_weight > _OVERFLOW_CHECK_MIN_WEIGHT
        and not np.isfinite(net(inputs[:_OVERFLOW_CHECK_ROW_COUNT])).all()
    )


def _get_trainable_layers(net: Network, dropout: float | Sequence[float]) -> list[Layer]:
    if not isinstance(net, Network):
        raise TypeError(f"net must be a ranvier.Network, not {type(net).__name__}")
    *hidden, output_layer = layers = net.get_layers()
    if not all(array.flags.writeable for array in net.get_arrays()):
        raise ValueError("net has read-only arrays; train net.copy()")
    rates = list(dropout) if isinstance(dropout, Iterable) and np.ndim(dropout) else None
    if rates is None:
        rates = [validate_float(dropout, "dropout", minimum=0, below=1)] * len(hidden)
    if len(rates) != len(hidden):
        raise ValueError(f"dropout lists {len(rates)} rates for {len(hidden)} hidden layers")
    for index, layer in enumerate(layers):
        if layer.activation.formula is activations.step.formula:
            raise ValueError(
                f"layer {index + 1} uses step, whose gradient is zero everywhere, so"
                " backpropagation cannot train it or any layer before it. Train with sigmoid, or"
                " assign net.weights directly."
            )
    for index, (layer, rate) in enumerate(zip(hidden, rates, strict=True)):
        hidden[index] = layer._replace(dropout=validate_float(rate, "dropout", minimum=0, below=1))
        if rate and isinstance(layer.activation, activations.Axiswise):
            raise ValueError(
                f"dropout={rate} cannot follow {layer.activation.name}, in layer {index + 1}"
            )
    return [*hidden, output_layer]


def _make_stopping_criteria(
    config: SessionConfig, validation: ValidationSet | None
) -> StoppingCriteria:
    target_loss, time_limit, callbacks = config.target_loss, config.time_limit, config.callbacks
    if not (isinstance(callbacks, Sequence) and all(map(callable, callbacks))):
        raise TypeError(f"callbacks must be a list of functions, not {callbacks!r}")
    return StoppingCriteria(
        validate_integer(config.epochs, "epochs"),
        -math.inf if target_loss is None else validate_float(target_loss, "target_loss"),
        math.inf if time_limit is None else validate_float(time_limit, "time_limit", above=0),
        None if config.patience is None else validate_integer(config.patience, "patience"),
        validation,
        callbacks,
    )
