"""Ensemble weighting and calibration, on held-out logits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.engine.loss_evaluator import LossEvaluator
from ranvier.losses import Loss
from ranvier.recipe.target_transform import TargetTransform
from ranvier.typing import Array

_OFFSET_STEPS = 3
_PRIOR_STRENGTH = 60
"""A weight's squared distance from its prior costs this much total log-likelihood."""
_PRIOR_LOSS_SCALE = 0.2
"""A loss that exceeds the best by this fraction divides a candidate's prior by e."""
_MIN_WEIGHT = 0.04
_LOG_INVERSE_TEMPERATURE_BOUNDS = np.log([0.1, 5])
_PSEUDO_COUNT = 10
"""Shrinks the offset of a class with few held-out rows towards zero."""
_CLASS_FREQUENCY_TOLERANCE = 0.05


class EnsembleSelection(NamedTuple):
    """``logits = intercept + sum(factor * (candidate - constant_logits))``"""

    factors: Array
    weights: Array
    """Each candidate's fraction of the ensemble, before its temperature."""
    intercept: Array
    logits: Array


def select_ensemble(
    candidates: Sequence[Array],
    rows: Dataset,
    transform: TargetTransform,
    constant_logits: Array,
    prior: Array | None = None,
) -> EnsembleSelection:
    """Weight and calibrate ``candidates``, which hold logits for ``rows``.

    The weights are shrunk towards the proportions of ``prior``, which are equal by default,
    and are reduced for the candidates with a high loss.
    """
    if len(rows.targets) == 0:
        weights = np.full(len(candidates), 1 / len(candidates))
        return EnsembleSelection(weights, weights, constant_logits, candidates[0])
    origin, compute_loss = constant_logits.astype(np.float32), transform.bind_mean_loss(rows)

    def fit_inverse_temperature(deltas: Array) -> float:
        """The penalty keeps the result near 1 if there are few rows."""
        if not transform.loss.is_multiclass:
            return 1.0
        from scipy.optimize import minimize_scalar  # Importing it would slow prediction's start.

        columns = np.asfortranarray(deltas)  # With few classes, that makes broadcasting faster.
        result = minimize_scalar(
            lambda power: (
                compute_loss(origin + columns * float(np.exp(power))) + power**2 / len(deltas)
            ),
            bounds=_LOG_INVERSE_TEMPERATURE_BOUNDS,
            method="bounded",
            options={"xatol": 0.02},
        )
        return float(np.exp(result.x))

    scales = [fit_inverse_temperature(logits - origin) for logits in candidates]
    scaled = np.array(
        [(logits - origin) * scale for logits, scale in zip(candidates, scales, strict=True)],
        np.float32,
    )
    prior = np.ones(len(scaled)) if prior is None else prior
    weights = _fit_weights(scaled, prior, origin, rows, transform.loss)
    mean = np.einsum("c,cro->ro", weights.astype(np.float32), scaled)
    final_scale = fit_inverse_temperature(mean)
    deltas = mean * final_scale
    intercept = constant_logits + _fit_class_offsets(deltas, rows, transform, constant_logits)
    logits = intercept.astype(np.float32) + deltas
    return EnsembleSelection(weights * scales * final_scale, weights, intercept, logits)


def _fit_weights(deltas: Array, prior: Array, origin: Array, rows: Dataset, loss: Loss) -> Array:
    """Return non-negative weights that sum to 1, without any below `_MIN_WEIGHT`."""
    from scipy.optimize import minimize

    row_count = len(rows.targets)
    row_weights = np.ones(row_count) if rows.weights is None else rows.weights
    row_weights = row_weights / row_weights.sum()
    evaluate_loss = LossEvaluator(rows.targets, len(origin), loss, np.float32)

    def compute_loss(weights: Array) -> tuple[float, Array]:
        logits = origin + np.einsum("c,cro->ro", weights.astype(np.float32), deltas)
        values, gradients = evaluate_loss(logits)
        gradients = (gradients * row_weights[:, np.newaxis]).astype(np.float32, order="C")
        return float((values * row_weights).sum()), np.einsum("cro,ro->c", deltas, gradients)

    losses = np.array([compute_loss(weights)[0] for weights in np.eye(len(prior))])
    if len(prior) == 1 or not 0 < (unit := losses.min()) < np.inf:
        return np.where(np.arange(len(prior)) == np.argsort(losses)[0], 1.0, 0.0)
    prior = prior * np.exp(np.nan_to_num((1 - losses / unit) / _PRIOR_LOSS_SCALE, nan=-np.inf))
    prior /= prior.sum()
    # A cross-entropy is a log-likelihood. Another loss is one in units of twice its mean.
    strength = _PRIOR_STRENGTH / row_count * (1 if loss.is_multiclass else 2 * unit)

    def compute_objective(weights: Array) -> tuple[float, Array]:
        value, gradient = compute_loss(weights)
        deviations = weights - prior * weights.sum()
        gradient = gradient + 2 * strength * (deviations - (deviations * prior).sum())
        return (value + strength * (deviations**2).sum()) / unit, gradient / unit

    # The sum of a classifier's weights is a temperature, so it is free.
    unit_sum = [] if loss.is_multiclass else [{"type": "eq", "fun": lambda x: x.sum() - 1}]
    options = {"bounds": [(0, None)] * len(prior), "constraints": unit_sum, "tol": 1e-6}
    weights: Array = minimize(compute_objective, prior, jac=True, method="SLSQP", **options).x
    weights = np.where(weights >= _MIN_WEIGHT * weights.sum(), weights, 0)
    return np.asarray(weights / weights.sum()) if weights.sum() > 0 else prior


def _fit_class_offsets(
    deltas: Array, rows: Dataset, transform: TargetTransform, constant_logits: Array
) -> Array:
    """Match mean probabilities to class frequencies. Label smoothing inflates rare classes."""
    offsets = np.zeros(len(constant_logits))
    if not transform.loss.is_multiclass:
        return offsets
    weights = rows.compute_relative_weights()
    observed = np.bincount(rows.targets[:, 0].astype(np.intp), weights, len(offsets))
    expected = transform.decode(constant_logits) * len(weights)
    # A grouped split or a user's validation set can have other frequencies than the training rows.
    if (abs(observed - expected) <= 1 + _CLASS_FREQUENCY_TOLERANCE * expected).all():
        for _ in range(_OFFSET_STEPS):
            logits = deltas + (constant_logits + offsets).astype(np.float32)
            predicted = weights @ transform.decode(logits)
            offsets += np.log((observed + _PSEUDO_COUNT) / (predicted + _PSEUDO_COUNT))
    return offsets
