"""Serialize the recipe's `Ensemble` and its members."""

import dataclasses
from typing import Any, get_args

import numpy as np

from ranvier.formats import activations_and_losses, networks, values
from ranvier.formats.fields import FieldReader, JsonObject, as_curve
from ranvier.recipe import Ensemble, Member
from ranvier.recipe.binning import Binning
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.error_scales import ScaleTerm
from ranvier.recipe.generated_inputs import ARITHMETIC, CROSS, MAX_CROSS_MAGNITUDE, GeneratedInput
from ranvier.recipe.residuals import ConformalResiduals, SignedResiduals
from ranvier.recipe.target_transform import TargetTransform
from ranvier.recipe.time_effects import Drift, Trend
from ranvier.training.history import History, StopReason
from ranvier.typing import Array

_FILE_KEYS = {
    "offset": "centre",
    "scale": "spread",
    "mean_absolute_error": "usual",
    "use_cosine_schedule": "anneals",
    "averaging_fraction": "averaging",
    "label_smoothing": "smoothing",
    "validation_count": "checks",
    "numeric_dim": "number_width",
    "category_dim": "category_width",
    "basis_rate": "bend",
    "basis_level_decay": "roughness",
    "numeric_init_std": "number_start",
}
"""The fields whose key in a file differs from their name."""
_CONFIG_FIELDS = {
    _FILE_KEYS.get(field.name, field.name): field.name for field in dataclasses.fields(MemberConfig)
}


def serialize_ensemble(ensemble: Ensemble) -> JsonObject:
    binning, output, errors = ensemble.binning, ensemble.target_transform, ensemble.residuals
    return {
        "binning": {
            **_get_float64_arrays(binning, "knots", "positions", "missing"),
            "starts": np.asarray(binning.starts, np.int64),
            "generated": [item._asdict() for item in binning.generated],
        },
        "members": [serialize_member(member) for member in ensemble.members],
        "temperature": ensemble.temperature,
        "output": {
            "loss": activations_and_losses.serialize_loss(output.loss),
            **_get_float64_arrays(output, "offset", "scale"),
            "log_shift": output.log_shift,
            "is_non_negative": output.is_non_negative,
            "trend": output.trend and output.trend._asdict(),
        },
        "errors": errors and _serialize_residuals(errors),
        "drifts": [drift._asdict() for drift in ensemble.drifts],
        "held_out_loss": ensemble.held_out_loss,
        "constant_loss": ensemble.constant_loss,
        "is_distilled": ensemble.is_distilled,
        "reference": ensemble.reference,
        **({} if ensemble.slopes is None else _get_float64_arrays(ensemble, "slopes")),
    }


def deserialize_ensemble(fields: FieldReader, input_count: int, output_count: int) -> Ensemble:
    binning = _deserialize_binning(fields.get_object("binning"), input_count)
    drifts = fields.get_optional("drifts", fields.get_objects) or []
    column_count, input_count = input_count, input_count + len(binning.generated)
    members = tuple(map(deserialize_member, fields.get_objects("members", min_count=1)))
    for index, member in enumerate(members):
        is_valid = (member.network.input_count, member.network.sizes[-1]) == (
            input_count,
            output_count,
        )
        message = f"must have {input_count} inputs and {output_count} outputs"
        fields.require(is_valid, f"members.{index}", message)
    temperature, output = fields.get_finite_float("temperature"), fields.get_object("output")
    fields.require(temperature > 0, "temperature", f"must be positive; got {temperature}")
    return Ensemble(
        binning=binning,
        members=members,
        target_transform=_deserialize_transform(output, column_count, output_count),
        temperature=temperature,
        residuals=fields.get_optional(
            "errors",
            lambda key: _deserialize_residuals(fields.get_object(key), input_count, output_count),
        ),
        held_out_loss=fields.get_optional("held_out_loss", fields.get_float),
        constant_loss=fields.get_optional("constant_loss", fields.get_float),
        slopes=fields.get_optional(
            "slopes",
            lambda key: fields.get_finite_array(key, np.float64, input_count, output_count),
        ),
        reference=_deserialize_reference(fields, column_count) if fields.has("reference") else None,
        is_distilled=bool(fields.get_optional("is_distilled", fields.get_bool)),
        drifts=tuple(_deserialize_drift(item, column_count, output_count) for item in drifts),
    )


def serialize_member(member: Member) -> JsonObject:
    history = member.history
    return {
        "network": networks.serialize_network(member.network),
        "share": member.weight,
        "settings": values.serialize_parameters(
            {key: getattr(member.config, name) for key, name in _CONFIG_FIELDS.items()}
        ),
        "history": {
            "loss": as_curve(history.loss),
            "penalty": as_curve(history.penalty),
            "validation": as_curve(history.validation),
            "best_epoch": history.best_epoch,
            "stop_reason": history.stop_reason,
            "message": history.message,
            "steps": history.steps,
            "seconds": history.seconds,
        },
    }


def deserialize_member(fields: FieldReader) -> Member:
    """Predictions do not depend on the settings, so missing and unknown ones are ignored."""
    history = fields.get_object("history")
    stop_reason: Any = history.get_string("stop_reason", get_args(StopReason))
    settings = values.deserialize_parameters(fields.get_object("settings"), _CONFIG_FIELDS)
    return Member(
        network=networks.deserialize_network(fields.get_object("network")),
        weight=fields.get_finite_float("share"),
        config=MemberConfig(**{_CONFIG_FIELDS[key]: value for key, value in settings.items()}),
        history=History(
            loss=history.get_curve("loss"),
            penalty=history.get_curve("penalty"),
            validation=history.get_curve("validation"),
            best_epoch=history.get_optional("best_epoch", history.get_int),
            stop_reason=stop_reason,
            message=history.get_string("message"),
            steps=history.get_int("steps"),
            seconds=history.get_finite_float("seconds"),
        ),
    )


def _get_float64_arrays(source: Any, *names: str) -> JsonObject:
    return {
        _FILE_KEYS.get(name, name): np.asarray(getattr(source, name), np.float64) for name in names
    }


def _deserialize_binning(fields: FieldReader, input_count: int) -> Binning:
    """Validate ``starts`` fully: the binning kernel indexes with it without bounds checks."""
    items = fields.get_optional("generated", fields.get_objects) or []
    generated = tuple(_deserialize_generated(item, input_count) for item in items)
    input_count += len(generated)
    knots = fields.get_finite_array("knots", np.float64, None)
    starts = fields.get_finite_array("starts", np.int64, input_count + 1)
    is_in_bounds = starts[0] == starts.min() == 0 and starts[-1] == starts.max() == len(knots)
    is_valid = is_in_bounds and (np.diff(starts) >= 2).all()
    fields.require(is_valid, "starts", "must give each input at least two of the knots")
    decreases = np.flatnonzero(knots[1:] < knots[:-1]) + 1
    fields.require(np.isin(decreases, starts).all(), "knots", "must be sorted")
    return Binning(
        knots=knots,
        positions=fields.get_finite_array("positions", np.float64, len(knots)),
        starts=starts,
        missing=fields.get_finite_array("missing", np.float64, input_count),
        generated=generated,
    )


def _deserialize_generated(fields: FieldReader, input_count: int) -> GeneratedInput:
    operation = fields.get_string("operation", [*ARITHMETIC, CROSS])
    left, right = fields.get_int("left"), fields.get_int("right")
    fields.require(max(left, right) < input_count, "left", f"and right must be below {input_count}")
    if operation != CROSS:
        return GeneratedInput(operation, left, right)
    limits = fields.get_list("limits")
    is_valid = all(type(limit) is int and abs(limit) <= MAX_CROSS_MAGNITUDE for limit in limits)
    fields.require(is_valid and len(limits) == 4, "limits", "must be four integers")
    count = fields.get_int("category_count", minimum=1)
    return GeneratedInput(operation, left, right, tuple(limits), count)


def _deserialize_reference(fields: FieldReader, input_count: int) -> Array:
    reference = fields.get_array("reference", np.float64, None, input_count)
    is_valid = len(reference) and not np.isinf(reference).any()
    fields.require(is_valid, "reference", "must have at least one row, and no infinite number")
    return reference


def _get_index(fields: FieldReader, name: str, count: int) -> int:
    fields.require((index := fields.get_int(name)) < count, name, f"must be below {count}")
    return index


def _deserialize_transform(
    fields: FieldReader, input_count: int, output_count: int
) -> TargetTransform:
    def get_optional_array(name: str, dtype: Any) -> Any:
        return fields.get_finite_array(name, dtype, output_count) if fields.has(name) else None

    return TargetTransform(
        loss=activations_and_losses.deserialize_loss(fields.get_object("loss")),
        offset=fields.get_finite_array("centre", np.float64, output_count),
        scale=fields.get_finite_array("spread", np.float64, output_count),
        log_shift=get_optional_array("log_shift", np.float64),
        is_non_negative=get_optional_array("is_non_negative", np.bool_),
        trend=fields.get_optional(
            "trend",
            lambda key: _deserialize_trend(fields.get_object(key), input_count, output_count),
        ),
    )


def _deserialize_trend(fields: FieldReader, input_count: int, output_count: int) -> Trend:
    knots = fields.get_finite_array("knots", np.float64, None)
    is_valid = len(knots) > 1 and (knots[1:] >= knots[:-1]).all()
    fields.require(is_valid, "knots", "must be at least two sorted numbers")
    return Trend(
        _get_index(fields, "input_index", input_count),
        knots,
        fields.get_finite_array("slopes", np.float64, len(knots) - 1, output_count),
        fields.get_finite_float("origin"),
        fields.get_finite_float("missing_time"),
    )


def _deserialize_drift(fields: FieldReader, input_count: int, output_count: int) -> Drift:
    start, stop = fields.get_finite_float("start"), fields.get_finite_float("stop")
    fields.require(start < stop, "start", "must be below stop")
    ratio, level_std, slope_std = (
        fields.get_finite_array(name, np.float64, output_count)
        for name in ("error_ratio", "level_std", "slope_std")
    )
    fields.require((ratio >= 1).all(), "error_ratio", "must be at least 1")
    index = _get_index(fields, "input_index", input_count)
    return Drift(index, start, stop, ratio, level_std, slope_std)


def _serialize_residuals(residuals: ConformalResiduals) -> JsonObject:
    signed = residuals.signed
    return {
        **_get_float64_arrays(residuals, "predictions", "mean_absolute_error", "quantiles"),
        "signed": signed and _get_float64_arrays(signed, *signed._fields),
        "scale_terms": [term._asdict() for term in residuals.scale_terms],
    }


def _deserialize_signed(fields: FieldReader, output_count: int) -> SignedResiduals:
    predictions = fields.get_array("predictions", np.float64, output_count, None)
    quantiles = fields.get_array("quantiles", np.float64, *predictions.shape, None)
    fields.require(quantiles.size, "quantiles", "is empty")
    return SignedResiduals(predictions, quantiles)


def _deserialize_scale_term(fields: FieldReader, input_count: int, output_count: int) -> ScaleTerm:
    positions = fields.get_finite_array("positions", np.float64, None)
    fields.require(positions.size, "positions", "is empty")
    return ScaleTerm(
        _get_index(fields, "input_index", input_count),
        _get_index(fields, "output_index", output_count),
        positions,
        fields.get_finite_array("log_factors", np.float64, len(positions)),
    )


def _deserialize_residuals(
    fields: FieldReader, input_count: int, output_count: int
) -> ConformalResiduals:
    predictions = fields.get_array("predictions", np.float64, output_count, None)
    quantiles = fields.get_array("quantiles", np.float64, output_count, None)
    fields.require(predictions.size and quantiles.size, "predictions", "or quantiles is empty")
    errors = fields.get_array("usual", np.float64, *predictions.shape)
    signed = fields.get_optional(
        "signed", lambda key: _deserialize_signed(fields.get_object(key), output_count)
    )
    items = fields.get_optional("scale_terms", fields.get_objects) or []
    terms = tuple(_deserialize_scale_term(item, input_count, output_count) for item in items)
    return ConformalResiduals(predictions, errors, quantiles, signed, terms)
