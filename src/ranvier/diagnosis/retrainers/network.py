"""Retrain a `Network`, with or without a record of its training."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ranvier import losses, optimizers, schedules
from ranvier.activations import step
from ranvier.data.dataset import Dataset
from ranvier.diagnosis.retrainers.base import (
    MAX_SCALE_RATIO,
    FitArguments,
    Predict,
    Retrainer,
    apply_scalers,
    compute_geometric_mean,
    compute_weight_norm_ratios,
    fit_scalers,
    get_default_learning_rate,
)
from ranvier.diagnosis.training_config import TrainingConfig, round_to_one_digit
from ranvier.network import Network
from ranvier.training import History, SessionConfig, TrainingSession, mean_loss, train
from ranvier.training.sample_weights import validate_weights
from ranvier.training.training_record import get_training_record
from ranvier.validation import validate_float, validate_integer

_DEFAULTS = {name: p.default for name, p in inspect.signature(train).parameters.items()}
_FIXED_OPTIONS = "batch_size", "class_weight", "clip_norm", "average"
"""The options that no fix changes."""
_MAX_INIT_SCALE = 1e6
_DEFAULT_STEPS, _DEFAULT_EPOCHS = 2000, 20


class NetworkRetrainer(Retrainer):
    def __init__(
        self, net: Network, data: FitArguments, training: Mapping[str, Any] | None
    ) -> None:
        record = get_training_record(net)
        recorded = record.options | {"epochs": max(record.epochs, 1)} if record else {}
        for name in (training or {}).keys() - _DEFAULTS.keys():
            raise TypeError(f"training has {name!r}, which is not an argument of ranvier.train")
        options: dict[str, Any] = _DEFAULTS | recorded | dict(training or {})
        self.net, self.initial_weight_rms = net, record.initial_weight_rms if record else None
        self.has_training_record = bool(record) or bool((training or {}).keys() - {"loss"})
        self.loss = _resolve_loss(net, data.y, options["loss"])
        inputs, targets, *_ = net.validate_data(data.X, data.y, self.loss)
        self.rows = Dataset(inputs, targets, validate_weights(data.sample_weight, len(targets)))
        self.validation = None
        if data.X_val is not None:
            validation = net.validate_data(data.X_val, data.y_val, self.loss, "_val")
            self.validation = Dataset(*validation[:2])

        self.optimizer = optimizers.get(options["optimizer"])
        self._schedule = schedules.get(options["schedule"])
        rate = get_default_learning_rate(self.optimizer)
        self._fixed_options = {name: options[name] for name in _FIXED_OPTIONS}
        size = rate and options["batch_size"]
        self.batch_size = min(validate_integer(size or len(targets), "batch_size"), len(targets))
        decay, hidden = options["weight_decay"], net.sizes[1:-1]
        dropout = tuple(np.broadcast_to(options["dropout"], len(hidden)).tolist())
        self.config = TrainingConfig(
            hidden,
            None,
            net.activations[-1],
            rate and validate_float(options["learning_rate"], "learning_rate", above=0),
            validate_integer(options["epochs"], "epochs"),
            penalty=options["l2"] + options["alpha"] / self.batch_size,
            weight_decay=getattr(self.optimizer, "weight_decay", 0) if decay is None else decay,
            dropout=dropout if any(dropout) else (),
            init_scales=self._estimate_init_scales(),
        )
        fixed = {"scale_inputs"} if net.embedding else set()
        self.adjustable = frozenset(vars(self.config).keys() - fixed)
        if not self.has_training_record:
            epochs = max(_DEFAULT_EPOCHS, _DEFAULT_STEPS * self.batch_size // len(targets))
            loss = mean_loss(net, inputs, targets, self.loss, self.rows.weights)
            target = loss if math.isfinite(loss) else None
            self.config = replace(
                self.config, learning_rate=rate, epochs=epochs, target_loss=target
            )

    def fit(self, config: TrainingConfig, rows: Dataset, seed: int) -> tuple[Predict | None, int]:
        if step in (*self.get_activations(config), config.output):  # Its gradient is zero.
            return None, 0
        net, history = self._train(config, rows, seed)
        return None if history.stop_reason == "diverged" else net, history.steps

    def refit(self, config: TrainingConfig, seed: int | None) -> tuple[Network, Predict]:
        """Scalers are folded into the first and last layers, so the result is a plain network."""
        x_scaler, y_scaler = fit_scalers(config, self.rows)
        net, _ = self._train(config, apply_scalers(self.rows, x_scaler, y_scaler), seed or 0)
        if x_scaler:
            weights = net.weights[0] / x_scaler.scale_[:, np.newaxis]
            net.biases[0] = net.biases[0] - (x_scaler.mean_ * x_scaler.with_mean) @ weights
            net.weights[0] = weights
        if y_scaler:
            net.weights[-1] = net.weights[-1] * y_scaler.scale_
            net.biases[-1] = net.biases[-1] * y_scaler.scale_ + y_scaler.mean_
        # Drop the training record, which describes scaled data and would mislead a diagnosis.
        net = net.copy() if x_scaler or y_scaler else net
        return net, net

    def get_arguments(self, config: TrainingConfig) -> dict[str, Any]:
        sizes = [self.net.sizes[0], *config.hidden, self.net.sizes[-1]]
        architecture = {"sizes": sizes, "activation": self.get_activation_argument(config)}
        return architecture | {"output": config.output.name} | self._get_train_options(config)

    def get_changed_arguments(self, config: TrainingConfig) -> dict[str, Any]:
        changes = super().get_changed_arguments(config)
        if self.has_training_record:
            return changes
        assumed = {"learning_rate": config.learning_rate, "epochs": config.epochs}
        return changes | {"optimizer": "adam"} | assumed

    def _estimate_init_scales(self) -> tuple[float, ...]:
        """Without a record, weights far above the default scale are assumed to be initial."""
        ratios = compute_weight_norm_ratios(self.net, self.initial_weight_rms)
        if self.initial_weight_rms:
            is_default = 1 / MAX_SCALE_RATIO < compute_geometric_mean(ratios) < MAX_SCALE_RATIO / 2
        else:
            is_default = compute_geometric_mean(ratios) < MAX_SCALE_RATIO
        return () if is_default else tuple(np.minimum(ratios, _MAX_INIT_SCALE).tolist())

    def _get_train_options(self, config: TrainingConfig) -> dict[str, Any]:
        options: dict[str, Any] = {"epochs": config.epochs, "l2": config.penalty}
        if config.penalty != self.config.penalty:
            options["l2"] = round_to_one_digit(config.penalty)
        if config.learning_rate:
            is_constant = config.disable_rate_decay or self._schedule == schedules.Schedule()
            options |= {
                "learning_rate": config.learning_rate,
                "schedule": "constant" if is_constant else self._schedule,
                "weight_decay": config.weight_decay,
                "dropout": list(config.dropout[: len(config.hidden)]) if config.dropout else 0.0,
            }
        return options

    def _train(self, config: TrainingConfig, rows: Dataset, seed: int) -> tuple[Network, History]:
        old = self.net
        sizes, hidden = [old.sizes[0], *config.hidden, old.sizes[-1]], self.get_activations(config)
        net = Network(
            sizes, hidden, config.output, old.dtype, seed, old.normalization, old.embedding
        )
        for weights, scale in zip(net.weights, config.init_scales, strict=False):
            weights *= scale
        session_config = SessionConfig(
            loss=self.loss,
            optimizer=self.optimizer,
            target_loss=config.target_loss,
            seed=seed,
            **self._fixed_options | self._get_train_options(config),
        )
        session = TrainingSession(net, *rows[:2], session_config, sample_weight=rows.weights)
        return net, session.run_epochs()


def _resolve_loss(net: Network, y: Any, requested: str | losses.Loss | None) -> losses.Loss:
    """Return ``requested``, or else the output's default loss if ``y`` is valid for it."""
    loss = losses.resolve_for_output(requested, net.activations[-1])
    if requested is None:
        try:
            loss.validate_targets(y, net.sizes[-1], net.dtype)
        except ValueError:
            if np.size(y) == len(y) * net.sizes[-1]:
                return losses.squared_error
    return loss
