"""Build the findings: the layer, the measured value, and the text of the cause and the fix."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ranvier.diagnosis.causes import Cause
from ranvier.diagnosis.indicators import ColumnStatistics
from ranvier.diagnosis.results import Code, Finding
from ranvier.diagnosis.search import AblationResult, AblationSearch
from ranvier.diagnosis.training_config import ParameterGroup
from ranvier.tables.column_names import quote

Evidence = tuple[int, float, str]
"""The layer index, the measured value, and a message that states it."""

_CAUSES: dict[Code, str] = {
    "wrong_output_activation": "The output activation's range excludes the targets, or its gradient"
    " vanishes before it reaches them.",
    "no_nonlinearity": "Linear layers compose to one linear map, and the data is not linear.",
    "unscaled_inputs": "The initialisation and the learning rate assume data of unit scale.",
    "over_regularized": "The regularisation shrinks the weights too much to fit the data.",
    "vanishing_gradient": "The gradient shrinks at each layer in backpropagation, so the first"
    " layers barely train.",
    "dead_units": "A unit that is inactive on every row has zero gradient, so it cannot recover.",
    "learning_rate_too_high": "The steps overshoot the minimum, and undo earlier progress.",
    "learning_rate_too_low": "The steps were too small or too few to converge.",
    "exploding_activations": "Each layer amplifies its inputs, so activations and gradients are too"
    " large for stable training.",
    "saturation": "Units are in their activation's flat regions, where the gradient is near zero.",
    "not_zero_centered": "Inputs of one sign give all of a unit's weights gradients of one sign, so"
    " gradient descent oscillates.",
    "overfitting": "The network has fitted the noise in its training data.",
}
_SCALERS = {"scale_inputs": "standardise the inputs", "scale_targets": "standardise the target"}


def create_findings(
    search: AblationSearch, ablation: AblationResult, update_ratios: list[float]
) -> list[Finding]:
    retrainer, findings = search.retrainer, list[Finding]()
    after = search.trials(ablation.minimal_config).held_out
    scores = search.before.display_metric, after.display_metric
    explained = {cause.group for cause in ablation.causes}
    for cause in ablation.causes:
        # The first finding also includes the necessary changes that no cause explains.
        config = retrainer.config
        for group in {cause.group} | (set() if findings else set(ParameterGroup) - explained):
            config = config.replace_group(group, ablation.minimal_config)
        changes = retrainer.get_changed_arguments(config)
        layer, value, evidence = _collect_evidence(cause, search, update_ratios)
        reinitialize = cause.group is ParameterGroup.INITIALIZATION
        fix = _format_fix(changes, reinitialize or not retrainer.has_training_record)
        findings.append(
            Finding(cause.code, layer, value, evidence, _CAUSES[cause.code], fix, changes, *scores)
        )
    return findings


def _format_fix(changes: Mapping[str, Any], reinitialize: bool) -> str:
    """
    >>> _format_fix({"scale_inputs": True, "activation": "relu", "alpha": 1.0}, reinitialize=False)
    "Standardise the inputs and set activation='relu', alpha=1."
    """
    actions = [text for name, text in _SCALERS.items() if name in changes]
    assignments = [
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in changes.items()
        if name not in _SCALERS
    ]
    actions += [f"set {', '.join(assignments)}"] if assignments else []
    if reinitialize or not actions:
        actions.insert(0, "use the default weight initialisation")
    message = " and ".join(actions)
    return f"{message[0].upper()}{message[1:]}."


def _collect_evidence(cause: Cause, search: AblationSearch, update_ratios: list[float]) -> Evidence:
    indicators, retrainer, original = search.indicators, search.retrainer, search.original
    last, training = len(indicators.layers), search.trials.original_result.training.display_metric
    metric, net, ratios = search.trials.scorer.metric, retrainer.net, indicators.weight_norm_ratios
    match cause.code:
        case "unscaled_inputs" if cause.group is ParameterGroup.TARGETS:
            return last, *_describe_worst_column(indicators.targets, "The target's column {}", None)
        case "unscaled_inputs" | "not_zero_centered" if cause.group is ParameterGroup.INPUTS:
            names = retrainer.column_names
            return 0, *_describe_worst_column(indicators.inputs, "Input column {}", names)
        case "not_zero_centered":
            layer, mean = indicators.find_worst_layer("mean")
            std, name = indicators.layers[layer - 1].spread, net.activations[layer - 1].name
            text = f"Its {name} outputs have a mean of {mean:.2g} and a standard deviation of"
            return layer, mean, f"{text} {std:.2g}."
        case "wrong_output_activation":
            (low, high), targets = original.output.facts.range, retrainer.rows.targets
            fraction = float(((targets < low) | (targets > high)).mean())
            bounds = f"{original.output.name}'s range, {low:g} to {high:g}"
            text = f"{fraction:.0%} of the targets lie outside {bounds}"
            saturated = max(indicators.layers[-1].saturated, indicators.layers[-1].sparsity)
            return last, fraction, f"{text}, and {saturated:.0%} of outputs saturate."
        case "no_nonlinearity":
            text = "Every hidden layer is linear" if original.hidden else "There is no hidden layer"
            return 1, training, f"{text}, and {metric} on the training rows is {training:.3g}."
        case "over_regularized":
            if original.dropout and max(original.dropout) > 0.3:
                layer, rate = int(np.argmax(original.dropout)) + 1, max(original.dropout)
                return layer, rate, f"Dropout removes {rate:.0%} of its outputs at each step."
            layer, ratio = int(ratios.argmin()) + 1, float(ratios.min())
            return layer, ratio, f"Its weight norm is {ratio:.2g} times the default initial norm."
        case "vanishing_gradient":
            ratio, scale = indicators.gradient_ratio, min(original.init_scales, default=1)
            if cause.group is ParameterGroup.INITIALIZATION and scale < 1:
                text = f"Its initial weights were {scale:.2g} times the default scale."
                return original.init_scales.index(scale) + 1, scale, text
            text = f"Its gradient is {ratio:.2g} times that of the last of {last} layers."
            return 1, ratio, text if ratio else "Its gradient is zero."
        case "dead_units":
            layer, fraction = indicators.find_worst_layer("dead")
            *_, dead, units = indicators.layers[layer - 1]
            text = f"{dead} of its {units} units ({fraction:.0%}) are inactive on every row."
            return layer, fraction, text
        case "exploding_activations":
            layer, std = indicators.find_worst_layer("spread")
            return layer, std, f"Its outputs have a standard deviation of {std:.3g}."
        case "saturation":
            layer, fraction = indicators.find_worst_layer("saturated")
            return layer, fraction, f"{fraction:.0%} of its outputs are saturated."
        case "overfitting":
            held_out = search.before.display_metric
            text = f"The training {metric} is {training:.3g}, and the held-out one {held_out:.3g}."
            return last, training - held_out, text
        case _:
            return _describe_steps(cause, search, update_ratios)


def _describe_steps(cause: Cause, search: AblationSearch, update_ratios: list[float]) -> Evidence:
    ratios, original = search.indicators.weight_norm_ratios, search.original
    rate = f"At a learning rate of {original.learning_rate:g}, " if original.learning_rate else ""
    if cause.code == "learning_rate_too_high" or not search.retrainer.has_training_record:
        text = f"its weight norm is {ratios.max():.3g} times the default initial norm."
        text = rate * search.retrainer.has_training_record + text
        return int(ratios.argmax()) + 1, float(ratios.max()), text[0].upper() + text[1:]
    if not np.isfinite(update_ratios).any():
        return 1, original.epochs, f"Training was limited to {original.epochs:,} iterations."
    layer = int(np.nanargmax(update_ratios))
    text = f"{rate}a step changes its weights by {update_ratios[layer]:.2g} of their norm"
    return layer + 1, update_ratios[layer], f"{text}, for at most {original.epochs:,} epochs."


def _describe_worst_column(columns: ColumnStatistics, label: str, names: Any) -> tuple[float, str]:
    index = int((columns.scale_deviations if columns.is_misscaled else abs(columns.means)).argmax())
    mean, std = float(columns.means[index]), float(columns.stds[index])
    label = label.format(index if names is None else quote(names[index]))
    text = f"{label} has a mean of {mean:.3g} and a standard deviation of {std:.3g}."
    return std if columns.is_misscaled else mean, text
