"""Map the necessary fixes to fault codes, with the root cause first."""

import math
from collections.abc import Mapping
from typing import NamedTuple, get_args

from ranvier.diagnosis.indicators import FaultIndicators
from ranvier.diagnosis.results import Code
from ranvier.diagnosis.training_config import ParameterGroup, TrainingConfig

_MAJOR_LOSS_FRACTION = 0.6
"""A fault with less than this fraction of the largest ablation loss ranks after the others."""
_SEVERE_SCALE_RATIO, _SEVERE_RATE_RATIO = 20, 5


class Cause(NamedTuple):
    code: Code
    group: ParameterGroup


def identify_causes(
    indicators: FaultIndicators,
    tuned: TrainingConfig,
    ablation_losses: Mapping[ParameterGroup, float],
    min_loss: float,
    overfits: bool,
) -> list[Cause]:
    """``ablation_losses`` is the skill lost by reverting each necessary group of ``tuned``."""
    groups: dict[Code, ParameterGroup] = {}
    for group in reversed(list(ablation_losses)):
        if code := _infer_code(group, indicators, tuned, overfits):
            groups.setdefault(code, group)
    if len(groups) > 1 and groups.get("learning_rate_too_low") is ParameterGroup.TRAINING_DURATION:
        del groups["learning_rate_too_low"]  # The other fault may have stopped training early.
    has_initial_rms = bool(indicators.retrainer.initial_weight_rms)
    is_unscaled = _find_scaler(indicators, tuned) or ParameterGroup.INPUTS in ablation_losses
    if is_unscaled and not has_initial_rms:
        # Unscaled data inflates the weights, so their norm is no evidence on the initialisation.
        groups = {k: v for k, v in groups.items() if v is not ParameterGroup.INITIALIZATION}
    max_loss = max((ablation_losses[group] for group in groups.values()), default=0)

    def get_rank(cause: Cause) -> tuple[bool, int]:
        is_minor = ablation_losses[cause.group] < _MAJOR_LOSS_FRACTION * max_loss
        is_initial = has_initial_rms and cause.group is ParameterGroup.INITIALIZATION
        return is_minor, -1 if is_initial else get_args(Code).index(cause.code)

    overfitting = Cause("overfitting", ParameterGroup.REGULARIZATION)
    fallback = overfitting if overfits else _infer_fallback_cause(indicators, tuned)
    first, *rest = sorted(map(Cause._make, groups.items()), key=get_rank) or [fallback]
    causes = [first, *(cause for cause in rest if ablation_losses[cause.group] >= min_loss)]
    if first.code == "learning_rate_too_high" and indicators.has_dead_layer:
        causes.insert(0, Cause("dead_units", first.group))
    return causes


def _infer_code(
    group: ParameterGroup, indicators: FaultIndicators, tuned: TrainingConfig, overfits: bool
) -> Code | None:
    """Return the fault that is implied if changing ``group`` is necessary."""
    old = indicators.retrainer.config
    match group:
        case (
            ParameterGroup.TRAINING_DURATION | ParameterGroup.LEARNING_RATE | ParameterGroup.DEPTH
        ) if overfits:
            return None
        case ParameterGroup.LEARNING_RATE if (tuned.learning_rate or 0) < (old.learning_rate or 0):
            return "learning_rate_too_high"
        case ParameterGroup.TRAINING_DURATION | ParameterGroup.LEARNING_RATE:
            return "learning_rate_too_low"
        case ParameterGroup.REGULARIZATION if overfits:
            return "overfitting"
        case ParameterGroup.REGULARIZATION:
            is_weaker = tuned.penalty < old.penalty or tuned.weight_decay < old.weight_decay
            return "over_regularized" if is_weaker or tuned.dropout != old.dropout else None
        case ParameterGroup.DEPTH:
            return "vanishing_gradient" if old.hidden else "no_nonlinearity"
        case ParameterGroup.ACTIVATION:
            return indicators.get_activation_fault()
        case ParameterGroup.INITIALIZATION if indicators.retrainer.initial_weight_rms:
            is_large = max(old.init_scales) > 1
            return indicators.get_oversize_fault() if is_large else "vanishing_gradient"
        case ParameterGroup.INITIALIZATION:
            return indicators.get_weights_fault()
        case ParameterGroup.INPUTS if not indicators.inputs.is_misscaled:
            return "not_zero_centered"
        case ParameterGroup.INPUTS | ParameterGroup.TARGETS:
            return "unscaled_inputs"
        case ParameterGroup.OUTPUT:
            return "wrong_output_activation"


def _find_scaler(indicators: FaultIndicators, tuned: TrainingConfig) -> ParameterGroup | None:
    """Return the group of the scaler that severely unscaled data needs, if any."""
    scalers = {ParameterGroup.INPUTS: indicators.inputs, ParameterGroup.TARGETS: indicators.targets}
    for group, columns in scalers.items():
        is_severe = columns.max_scale_deviation > _SEVERE_SCALE_RATIO
        if is_severe and tuned.differs_in(group, indicators.retrainer.config):
            return group
    return None


def _infer_fallback_cause(indicators: FaultIndicators, tuned: TrainingConfig) -> Cause:
    """Infer from the indicators a fault that every trial fixed just by reinitialising."""
    old, has_record = indicators.retrainer.config, indicators.retrainer.has_training_record
    initialization = ParameterGroup.INITIALIZATION if old.init_scales else None
    group = _find_scaler(indicators, tuned) or initialization
    if group and (code := _infer_code(group, indicators, tuned, overfits=False)):
        return Cause(code, group)
    max_rate = _SEVERE_RATE_RATIO * (tuned.learning_rate or math.inf)
    if has_record and (old.learning_rate or 0) > max_rate:
        return Cause("learning_rate_too_high", ParameterGroup.LEARNING_RATE)
    code, activation_code = indicators.get_weights_fault(), indicators.get_activation_fault()
    if activation_code == "vanishing_gradient" and code in (None, "over_regularized"):
        return Cause(activation_code, ParameterGroup.ACTIVATION)
    if code:
        return Cause(code, ParameterGroup.INITIALIZATION)
    return Cause("learning_rate_too_low", ParameterGroup.LEARNING_RATE)
