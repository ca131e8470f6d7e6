"""The ablation search: apply every candidate fix, then revert one parameter group at a time.

If all the fixes together do not clearly beat the model, it has no fault, whatever its symptoms.
Otherwise a fix is unnecessary if reverting it loses little skill; the others identify the causes.
Fixes for symptoms are reverted first, so that the fix for their cause remains.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ranvier.activations import linear, relu, tanh
from ranvier.diagnosis.causes import Cause, identify_causes
from ranvier.diagnosis.indicators import FaultIndicators
from ranvier.diagnosis.retrainers.base import get_default_learning_rate
from ranvier.diagnosis.scoring import SampleErrors, compute_min_improvement
from ranvier.diagnosis.training_config import ParameterGroup, TrainingConfig, get_log_grid_value
from ranvier.diagnosis.trials import TrialResult, TrialRunner

_MIN_ACCURACY_GAIN = 0.05
_MISCALIBRATED_SKILL, _MISCALIBRATED_MIN_GAIN = -0.25, 0.03
"""Below this skill, probabilities are so miscalibrated that a smaller accuracy gain suffices."""
_TOLERANCE = 0.01
"""A skill difference below this does not justify a change."""
_MIN_STEPS = 600
_DEEP_LAYER_COUNT, _SHALLOW_WIDTH = 5, 64
_MAX_PENALTY, _MAX_DECAY, _MAX_DROPOUT = 1e-4, 0.01, 0.3
_INITIAL_PENALTY = 3.0
"""Divided by the row count, since more data needs less regularisation."""
_MAX_GRID_STEPS = 3
_ESTIMATED_GROUPS = (
    ParameterGroup.TRAINING_DURATION,
    ParameterGroup.LEARNING_RATE,
    ParameterGroup.REGULARIZATION,
)
"""The groups that cannot be reverted without a training record."""


class AblationResult(NamedTuple):
    causes: list[Cause]
    minimal_config: TrainingConfig
    """With only the necessary fixes."""
    best: TrainingConfig


class AblationSearch:
    def __init__(self, trials: TrialRunner, indicators: FaultIndicators) -> None:
        self.trials, self.indicators, self.retrainer = trials, indicators, trials.retrainer
        self.original, self.before = self.retrainer.config, trials.original_result.held_out

    def run(self) -> AblationResult | None:
        trials, start = self.trials, self._apply_candidate_fixes()
        is_deep = len(start.hidden) >= _DEEP_LAYER_COUNT
        can_tune = is_deep or self._can_change(ParameterGroup.LEARNING_RATE)
        if not trials.max_steps or (start == self.original and not can_tune):
            return None
        if self.retrainer.validation is None and self._can_change(ParameterGroup.REGULARIZATION):
            self.before = _estimate_held_out_errors(trials)
        if self.before.skill > 1 - compute_min_improvement(1):
            return None
        tuned = self._tune_hyperparameters(start)
        best, training_skill = trials(tuned), trials.original_result.training.skill
        min_gain = compute_min_improvement(best.skill)
        overfits = training_skill > max(self.before.skill + min_gain, best.training.skill - 0.05)
        if not (self._generalizes_better(tuned) if overfits else self._fits_better(best)):
            return None
        minimal, costs = self._revert_unneeded_fixes(tuned, overfits)
        losses = {k: cost for k, cost in costs.items() if minimal.differs_in(k, self.original)}
        causes = identify_causes(self.indicators, tuned, losses, min_gain, overfits)
        for cause in causes:
            minimal = minimal.replace_group(cause.group, tuned)
        return AblationResult(causes, minimal, self._select_minimal_config(minimal, tuned, costs))

    def _can_change(self, group: ParameterGroup) -> bool:
        return not self.retrainer.adjustable.isdisjoint(group.value)

    def _apply_candidate_fixes(self) -> TrainingConfig:
        original, indicators = self.original, self.indicators
        fixes = {
            "hidden": original.hidden or (_SHALLOW_WIDTH,),
            "init_scales": (),
            "scale_inputs": indicators.inputs.is_unscaled,
            "learning_rate": get_default_learning_rate(self.retrainer.optimizer),
            "epochs": max(original.epochs, math.ceil(_MIN_STEPS / self.trials.batch_count)),
            "disable_rate_decay": True,
            "target_loss": None,
            "penalty": original.penalty if original.penalty <= _MAX_PENALTY else _MAX_PENALTY / 100,
            "weight_decay": min(original.weight_decay, _MAX_DECAY),
            "dropout": original.dropout if max(original.dropout, default=0) <= _MAX_DROPOUT else (),
        }
        if fault := indicators.get_activation_fault():
            fixes["activation"] = tanh if fault == "not_zero_centered" else relu
        if not self.retrainer.loss.link:
            fixes |= {"output": linear, "scale_targets": indicators.targets.is_unscaled}
        allowed = {name: fixes[name] for name in fixes.keys() & self.retrainer.adjustable}
        return replace(original, **allowed)  # type: ignore[arg-type]

    def _tune_hyperparameters(self, config: TrainingConfig) -> TrainingConfig:
        trials = self.trials
        if len(config.hidden) >= _DEEP_LAYER_COUNT:
            shallow = replace(config, hidden=(max(*config.hidden, _SHALLOW_WIDTH),) * 2)
            if trials(shallow).objective > trials(config).objective + 5 * _TOLERANCE:
                config = shallow
        can_regularize = self._can_change(ParameterGroup.REGULARIZATION)
        if can_regularize and trials(config).generalization_gap > 0.05:
            penalty = _INITIAL_PENALTY / len(trials.splits[0].training.targets)
            penalized = self._hill_climb(lambda x: replace(config, penalty=x), penalty, _TOLERANCE)
            if trials(penalized).objective > trials(config).objective + _TOLERANCE:
                config = penalized
        if config.learning_rate and self._can_change(ParameterGroup.LEARNING_RATE):
            rate, min_gain = config.learning_rate, _TOLERANCE / 4
            config = self._hill_climb(lambda x: replace(config, learning_rate=x), rate, min_gain)
        return config

    def _hill_climb(
        self, make_config: Callable[[float], TrainingConfig], start: float, min_gain: float
    ) -> TrainingConfig:
        """Ascend the log grid from ``start`` while a step gains ``min_gain``, or else descend."""
        best = first = make_config(get_log_grid_value(start, 0))
        for direction, gain in (1, min_gain), (-1, _TOLERANCE / 4):
            for count in range(1, _MAX_GRID_STEPS + 1):
                config = make_config(get_log_grid_value(start, direction * count))
                # The objective is flat at far too high a value, so keep descending.
                is_plateau = direction < 0 and self.trials(best).skill < compute_min_improvement(0)
                if self.trials(config).objective > self.trials(best).objective + gain:
                    best = config
                elif not is_plateau:
                    break
            if best != first and self.trials(best).skill > compute_min_improvement(0):
                break
        return best

    def _fits_better(self, best: TrialResult) -> bool:
        before, after = self.before, best.held_out
        gain, min_gain = after.skill - before.skill, compute_min_improvement(after.skill)
        # A gain within two standard errors counts only if the training rows show it too.
        is_confirmed = best.training.skill - self.trials.original_result.training.skill >= min_gain
        if gain < min_gain or (gain < 2 * after.paired_standard_error(before) and not is_confirmed):
            return False
        # Underconfident but correct predictions are no fault; ignoring a rare class is one.
        ignores_class = before.skill < 0.4 * after.skill and after.skill > min_gain
        return ignores_class or after.display_metric - before.display_metric >= _MIN_ACCURACY_GAIN

    def _generalizes_better(self, tuned: TrainingConfig) -> bool:
        """Nearly every fit overfits slightly, so this fault has higher thresholds than others."""
        before, after = self.before, self.trials(tuned).held_out
        if after.skill - before.skill < compute_min_improvement(after.skill):
            return False
        cv = self.trials.create_cross_validated()
        if cv and (retrained := _estimate_held_out_errors(cv)) != cv.original_result.held_out:
            before = SampleErrors.concatenate([before, retrained])
            after = SampleErrors.concatenate([after, cv(tuned).held_out])
        if after.skill - before.skill < max(
            1.8 * compute_min_improvement(after.skill), 2 * after.paired_standard_error(before)
        ):
            return False
        is_miscalibrated = before.skill < _MISCALIBRATED_SKILL
        min_gain = _MISCALIBRATED_MIN_GAIN if is_miscalibrated else _MIN_ACCURACY_GAIN
        return after.display_metric - before.display_metric >= min_gain

    def _revert_unneeded_fixes(
        self, tuned: TrainingConfig, overfits: bool
    ) -> tuple[TrainingConfig, dict[ParameterGroup, float]]:
        """Return the config with only the necessary fixes, and the skill lost by reverting each."""
        config, costs, best = tuned, {}, self.trials(tuned).skill
        # Except for overfitting, all results below the constant baseline count as equal.
        floor = 0 if best > compute_min_improvement(best) and not overfits else -np.inf
        max_cost = min(compute_min_improvement(best), 0.4 * (best - max(self.before.skill, floor)))
        for group in ParameterGroup:
            if config.differs_in(group, self.original) and (
                self.retrainer.has_training_record or group not in _ESTIMATED_GROUPS
            ):
                reverted = config.replace_group(group, self.original)
                skill = max(self.trials(reverted).skill, floor)
                costs[group] = self.trials(config).skill - skill
                if skill >= best - max_cost or costs[group] < max_cost / 3:
                    config = reverted
        return config, costs

    def _select_minimal_config(
        self, minimal: TrainingConfig, tuned: TrainingConfig, costs: dict[ParameterGroup, float]
    ) -> TrainingConfig:
        """Return the config with the fewest changes whose objective is near that of ``tuned``."""
        intermediate = tuned
        for group, cost in costs.items():
            if cost < _TOLERANCE:
                intermediate = intermediate.replace_group(group, minimal)
        threshold = self.trials(tuned).objective - _TOLERANCE
        candidates = minimal, intermediate, tuned
        return next(config for config in candidates if self.trials(config).objective >= threshold)


def _estimate_held_out_errors(trials: TrialRunner) -> SampleErrors:
    """The model trained on the held-out rows, so score a retrained one if its fit is similar."""
    original, retrained = trials.original_result, trials(trials.retrainer.config)
    difference = retrained.training.skill - original.training.skill
    is_similar = -max(0.05, retrained.generalization_gap / 2) < difference < 0.15
    return (retrained if is_similar and retrained.skill < original.skill else original).held_out
