"""Serialize an MLP with a `StandardScaler` on its inputs or targets, as `repair` returns it."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from ranvier.estimators import MLPRegressor
from ranvier.estimators.mlp.base import BaseMLP
from ranvier.formats import values
from ranvier.formats.fields import FieldReader, JsonObject
from ranvier.formats.mlp import MLP_TYPES, deserialize_mlp, serialize_mlp

_SCALER_ARRAYS = {"mean": "mean_", "variance": "var_", "scale": "scale_"}


class PipelineParts(NamedTuple):
    mlp: BaseMLP
    input_scaler: StandardScaler | None = None
    target_scaler: StandardScaler | None = None


def unwrap_pipeline(model: Any) -> PipelineParts:
    """Return the fitted MLP and scalers in ``model``. Any other structure raises a TypeError."""
    if type(model) is TransformedTargetRegressor:
        check_is_fitted(model)
        inner = unwrap_pipeline(model.regressor_)
        if inner.target_scaler or not isinstance(inner.mlp, MLPRegressor):
            raise _make_structure_error(model, model.regressor_)
        scaler = _validate_scaler(model.transformer_, inner.mlp.network_.sizes[-1], model)
        return inner._replace(target_scaler=scaler)
    if type(model) is Pipeline:
        *scalers, mlp = steps = [step for _, step in model.steps]
        if len(scalers) != 1 or type(mlp) not in MLP_TYPES.values():
            raise _make_structure_error(model, *steps)
        return PipelineParts(mlp, _validate_scaler(scalers[0], mlp.network_.input_count, model))
    if type(model) not in MLP_TYPES.values():
        raise _make_structure_error(TransformedTargetRegressor(), model)
    return PipelineParts(model)


def serialize_pipeline(model: Any, with_state: bool) -> JsonObject:
    parts = unwrap_pipeline(model)
    if isinstance(model, TransformedTargetRegressor):
        return {
            "type": "TransformedTargetRegressor",
            "check_inverse": bool(model.check_inverse),
            "target_dimensions": model._training_dim,
            "scaler": _serialize_scaler(parts.target_scaler),
            "estimator": serialize_pipeline(model.regressor_, with_state),
        }
    if isinstance(model, Pipeline):
        return {
            "type": "Pipeline",
            "names": [name for name, _ in model.steps],
            "scaler": _serialize_scaler(parts.input_scaler),
            "estimator": serialize_mlp(parts.mlp, with_state),
        }
    return serialize_mlp(model, with_state)


def deserialize_pipeline(fields: FieldReader) -> Any:
    match fields.get_string("type"):
        case "TransformedTargetRegressor":
            return _deserialize_transformed(fields)
        case "Pipeline":
            model = deserialize_mlp(fields.get_object("estimator"))
            names = fields.get_strings("names")
            fields.require(len(names) == 2, "names", "must have 2 entries")
            scaler = _deserialize_scaler(fields.get_object("scaler"), model.network_.input_count)
            return Pipeline(list(zip(names, (scaler, model), strict=True)))
    return deserialize_mlp(fields)


def _deserialize_transformed(fields: FieldReader) -> TransformedTargetRegressor:
    regressor = deserialize_pipeline(fields.get_object("estimator"))
    scaler = _deserialize_scaler(
        fields.get_object("scaler"), unwrap_pipeline(regressor).mlp.n_outputs_
    )
    model = TransformedTargetRegressor(
        clone(regressor), transformer=clone(scaler), check_inverse=fields.get_bool("check_inverse")
    )
    model.regressor_, model.transformer_ = regressor, scaler
    model._training_dim = fields.get_int("target_dimensions", minimum=1)
    if hasattr(regressor, "feature_names_in_"):
        model.feature_names_in_ = regressor.feature_names_in_
    unwrap_pipeline(model)
    return model


def _serialize_scaler(scaler: StandardScaler) -> JsonObject:
    return {
        "parameters": values.serialize_estimator(scaler),
        "feature_names": values.serialize_feature_names(scaler),
        "rows_seen": np.broadcast_to(scaler.n_samples_seen_, scaler.n_features_in_) * 1.0,
        "container": getattr(scaler, "_sklearn_output_config", {}).get("transform"),
        **{name: getattr(scaler, attribute) for name, attribute in _SCALER_ARRAYS.items()},
    }


def _deserialize_scaler(fields: FieldReader, count: int) -> StandardScaler:
    scaler = values.deserialize_estimator(StandardScaler, fields.get_object("parameters"))
    values.deserialize_feature_names(scaler, fields, count)
    for name, attribute in _SCALER_ARRAYS.items():
        is_required = scaler.with_std or (name == "mean" and scaler.with_mean)
        array = (
            fields.get_finite_array(name, None, count) if is_required or fields.has(name) else None
        )
        setattr(scaler, attribute, array)
    fields.require(scaler.scale_ is None or scaler.scale_.all(), "scale", "holds a zero")
    row_counts = fields.get_finite_array("rows_seen", None, count)
    scaler.n_samples_seen_ = row_counts if np.ptp(row_counts) else row_counts[0]
    if fields.has("container"):
        scaler.set_output(transform=fields.get_string("container", ["default", "pandas", "polars"]))
    return scaler


def _validate_scaler(scaler: Any, count: int, wrapper: Any) -> StandardScaler:
    if type(scaler) is not StandardScaler:
        raise _make_structure_error(wrapper, scaler)
    check_is_fitted(scaler)
    if scaler.n_features_in_ != count:
        raise ValueError(f"the scaler has {scaler.n_features_in_} columns, but the MLP {count}")
    return scaler


def _make_structure_error(wrapper: Any, *parts: Any) -> TypeError:
    names = (f"{type(part).__module__.split('.')[0]}.{type(part).__name__}" for part in parts)
    return TypeError(
        f"a {type(wrapper).__name__} may hold only one StandardScaler and one of Ranvier's MLPs;"
        f" this one has {', '.join(names)}. The tabular estimators need no wrapping."
    )
