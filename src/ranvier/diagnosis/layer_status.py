"""Each layer's statistics, its status, and samples for histograms."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import issparse

from ranvier.activations import linear
from ranvier.data.dataset import Dataset
from ranvier.diagnosis.indicators import (
    DEAD_FRACTION_THRESHOLD,
    EXPLODING_THRESHOLD,
    SATURATED_FRACTION_THRESHOLD,
    VANISHING_THRESHOLD,
    compute_dead_fraction,
)
from ranvier.diagnosis.results import Finding, LayerDiagnostics, Status
from ranvier.diagnosis.retrainers.base import Retrainer
from ranvier.engine.layer_statistics import measure_layer
from ranvier.losses import Loss
from ranvier.network import Network
from ranvier.training import LayerStatistics, SessionConfig, TrainingSession, measure
from ranvier.training.layer_statistics import compute_weight_gradients
from ranvier.typing import Array

_MAX_SAMPLED_VALUES, _MAX_SAMPLED_ROWS, _MEASURED_STEPS = 2000, 200, 8


def diagnose_layers(
    net: Network,
    rows: Dataset,
    loss: Loss,
    update_ratios: Sequence[float],
    findings: Sequence[Finding] = (),
) -> list[LayerDiagnostics]:
    rng = np.random.default_rng(0)
    statistics = measure(net, rows.inputs, rows.targets, loss)
    gradients = compute_weight_gradients(net, rows.inputs, rows.targets, loss)
    X = rows.inputs[rng.permutation(len(rows.targets))[:_MAX_SAMPLED_ROWS]]
    outputs = [trace.outputs for trace in net.trace(X)]
    faults = {finding.layer: finding.code.replace("_", " ") for finding in reversed(findings)}

    def sample_finite(values: Array) -> Array:
        count = min(values.size, _MAX_SAMPLED_VALUES)
        sample = values.ravel()[rng.choice(values.size, count, replace=False)]
        finite: Array = sample[np.isfinite(sample)]
        return finite

    def get_status(layer_index: int, symptom: str) -> tuple[Status, str]:
        if layer_index in faults:
            return "faulty", faults[layer_index]
        return "notable" if symptom else "healthy", symptom

    if issparse(X):  # Subsample the columns, which may be too many to densify.
        X = X[:, :: math.ceil(X.shape[1] / _MAX_SAMPLED_VALUES)].toarray()
    inputs = measure_layer(np.asarray(X, np.float64), linear, np.full(1, np.nan))
    inputs = inputs._replace(units=net.input_count)
    status = get_status(0, "")
    layers = [LayerDiagnostics(0, "input", "", inputs, *status, sample_finite(X), np.zeros(0))]
    for index, layer in enumerate(statistics):
        is_hidden = index < len(statistics) - 1
        symptom = _describe_symptom(layer, statistics[-1]) if is_hidden else ""
        layers.append(
            LayerDiagnostics(
                index + 1,
                "hidden" if is_hidden else "output",
                repr(net.activations[index]),
                layer._replace(update_ratio=update_ratios[index]),
                *get_status(index + 1, symptom),
                sample_finite(outputs[index]),
                sample_finite(gradients[index]),
            )
        )
    return layers


def measure_update_ratios(retrainer: Retrainer, rows: Dataset) -> list[float]:
    """Measure a copy that trains for a few steps. Without a known learning rate, return NaN."""
    rate, batch_size = retrainer.config.learning_rate, retrainer.batch_size
    if rate and retrainer.has_training_record:
        order = np.random.default_rng(0).permutation(len(rows.targets))
        indices = order[: _MEASURED_STEPS * batch_size]
        config = SessionConfig(
            loss=retrainer.loss,
            optimizer=retrainer.optimizer,
            learning_rate=rate,
            epochs=2,
            batch_size=batch_size,
            seed=0,
            measure=True,
        )
        session = TrainingSession(retrainer.net.copy(), *rows.take(indices)[:2], config)
        if epochs := session.run_epochs().layers:
            return [layer.update_ratio for layer in epochs[-1]]
    return [math.nan] * len(retrainer.net.weights)


def _describe_symptom(layer: LayerStatistics, last: LayerStatistics) -> str:
    if not layer.spread <= EXPLODING_THRESHOLD:
        return f"std {layer.spread:.2g}"
    if layer.saturated > SATURATED_FRACTION_THRESHOLD:
        return f"{layer.saturated:.0%} saturated"
    if compute_dead_fraction(layer) >= DEAD_FRACTION_THRESHOLD:
        return f"{compute_dead_fraction(layer):.0%} dead"
    if layer.gradient_size < VANISHING_THRESHOLD * last.gradient_size:
        return f"gradient {layer.gradient_size / last.gradient_size:.1g} of the last layer's"
    return ""
