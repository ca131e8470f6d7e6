"""Serialize estimator parameters, feature names and class labels, preserving their types.

A value is stored as ``{"type": tag, "value": content}``. Loading constructs only the listed types.
"""

import reprlib
import sys
import uuid
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from ranvier.activations import Activation
from ranvier.exceptions import warn_caller
from ranvier.formats import activations_and_losses
from ranvier.formats.fields import (
    FieldReader,
    IncompatibleFileError,
    JsonObject,
    encode_string_tensor,
)
from ranvier.losses import Loss
from ranvier.typing import Array

_MICROSECOND = timedelta(microseconds=1)
_MT19937_KEY_LENGTH = 624
_STRING_CODECS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "text": (str, str.__str__, str),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    # A datetime is also a date, so it comes first.
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
}
_TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
_TIME_TYPES = [f"{tag}64[{unit}]" for tag in ("datetime", "timedelta") for unit in _TIME_UNITS]
_NUMBER_TYPES = sorted({np.dtype(code).name for code in "?bhiqBHIQefd"})
_OTHER_TYPES = {"str": "U", "string": "T", "bytes": "S", "object": "O"}


def serialize_parameters(parameters: Mapping[str, Any]) -> JsonObject:
    """Omit, with a warning, a value that cannot be saved. Predictions do not depend on it."""
    tree = {}
    for name, value in parameters.items():
        try:
            tree[name] = serialize_value(value)
        except TypeError as error:
            warn_caller(f"The model file omits the parameter {name}: {error}.", UserWarning)
    return tree


def deserialize_parameters(fields: FieldReader, names: Any) -> dict[str, Any]:
    """Return the parameters in ``names``. Others come from another release and are ignored."""
    return {
        name: deserialize_value(fields.get_object(name)) for name in names if name in fields.values
    }


def serialize_estimator(model: Any, *excluded: str) -> JsonObject:
    model._validate_params()
    parameters = model.get_params(deep=False)
    included = {name: value for name, value in parameters.items() if name not in excluded}
    return serialize_parameters(included)


def deserialize_estimator(cls: Any, fields: FieldReader, **overrides: Any) -> Any:
    model = cls(**deserialize_parameters(fields, cls._get_param_names()) | overrides)
    model._validate_params()
    return model


def serialize_feature_names(model: Any) -> Any:
    names = getattr(model, "feature_names_in_", None)
    return None if names is None else encode_string_tensor(names.tolist())


def deserialize_feature_names(model: Any, fields: FieldReader, count: int) -> None:
    model.n_features_in_ = count
    if fields.has("feature_names"):
        names = fields.get_string_tensor("feature_names")
        fields.require(len(names) == count, "feature_names", f"must have {count} entries")
        model.feature_names_in_ = np.array(names, object)


def serialize_value(value: Any) -> JsonObject:
    """Raise a TypeError if ``value`` is not of a supported type."""
    tag, content = _encode_value(value)
    return {"type": tag, "value": content}


def deserialize_value(fields: FieldReader) -> Any:  # noqa: RET503 (`raise_error` raises)
    tag = fields.get_string("type")
    if tag in _STRING_CODECS:
        return _STRING_CODECS[tag][2](fields.get_string("value"))
    if tag in _TIME_TYPES:
        return np.int64(fields.get_int("value", minimum=-(2**63))).view(tag)
    match tag:
        case "none":
            return None
        case "boolean":
            return fields.get_bool("value")
        case "integer":
            return int(fields.get_string("value"))
        case "float":
            return fields.get_float("value")
        case "duration":
            return fields.get_int("value", minimum=-(2**63)) * _MICROSECOND
        case "list" | "tuple" | "mapping" | "interval" | "period":
            return _build_composite(tag, [*map(deserialize_value, fields.get_objects("value"))])
        case "activation":
            return activations_and_losses.deserialize_activation(fields.get_object("value"))
        case "loss":
            return activations_and_losses.deserialize_loss(fields.get_object("value"))
        case "random_state":
            return deserialize_rng(fields.get_object("value"))
        case _:
            fields.raise_error("type", f"is unknown: {reprlib.repr(tag)}")


def serialize_labels(labels: Array) -> JsonObject:
    if labels.dtype.name in _NUMBER_TYPES:
        return {"dtype": labels.dtype.name, "values": labels}
    if labels.dtype.name in _TIME_TYPES:
        return {"dtype": labels.dtype.name, "values": labels.astype(np.int64)}
    dtype = {code: name for name, code in _OTHER_TYPES.items()}.get(labels.dtype.kind, "object")
    return {"dtype": dtype, "values": [serialize_value(label) for label in labels]}


def deserialize_labels(fields: FieldReader) -> Array:
    dtype = fields.get_string("dtype", [*_NUMBER_TYPES, *_TIME_TYPES, *_OTHER_TYPES])
    if dtype in _NUMBER_TYPES:
        return fields.get_finite_array("values", dtype, None)
    if dtype in _TIME_TYPES:
        return fields.get_finite_array("values", np.int64, None).view(dtype)
    labels = np.fromiter(map(deserialize_value, fields.get_objects("values")), object)
    return labels.astype(_OTHER_TYPES[dtype])


def serialize_rng(rng: np.random.RandomState) -> JsonObject:
    state: Any = rng.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise TypeError(f"a RandomState on {state['bit_generator']} cannot be saved")
    return {
        "key": state["state"]["key"],
        "position": state["state"]["pos"],
        "normal": state["gauss"] if state["has_gauss"] else None,
    }


def deserialize_rng(fields: FieldReader) -> np.random.RandomState:
    key = fields.get_array("key", np.uint32, _MT19937_KEY_LENGTH)
    position = fields.get_int("position")
    # NumPy would read out of bounds, or generate only zeros.
    fields.require(position <= _MT19937_KEY_LENGTH, "position", f"exceeds {_MT19937_KEY_LENGTH}")
    fields.require(key[1:].any(), "key", "is all zeros")
    normal = fields.get_optional("normal", fields.get_finite_float)
    rng = np.random.RandomState(0)
    rng.set_state(("MT19937", key, position, normal is not None, normal or 0.0))
    return rng


def _encode_value(value: Any) -> tuple[str, Any]:
    if isinstance(value, np.datetime64 | np.timedelta64) and value.dtype.name in _TIME_TYPES:
        return value.dtype.name, value.astype(np.int64)
    value = value.item() if isinstance(value, np.generic) else value
    for tag, (cls, to_string, _) in _STRING_CODECS.items():
        if isinstance(value, cls):
            return tag, to_string(value)
    match value:
        case None:
            return "none", None
        case bool():
            return "boolean", value
        case int():  # As a string, since many JSON parsers round integers above 2^53.
            return "integer", str(int(value))
        case float():
            return "float", float(value)
        case timedelta():
            return "duration", value // _MICROSECOND
        case Activation():
            return "activation", activations_and_losses.serialize_activation(value)
        case Loss():
            return "loss", activations_and_losses.serialize_loss(value)
        case np.random.RandomState():
            return "random_state", serialize_rng(value)
    tag, items = _split_composite(value)
    return tag, [serialize_value(item) for item in items]


def _split_composite(value: Any) -> tuple[str, Any]:
    if isinstance(value, tuple):
        return "tuple", value
    if isinstance(value, Mapping):
        return "mapping", value.items()
    if isinstance(value, list | range) or np.ndim(value) == 1:
        return "list", value
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.Interval):
            return "interval", (value.left, value.right, value.closed)
        if isinstance(value, pandas.Period):
            return "period", (value.ordinal, value.freqstr)
    raise TypeError(f"{reprlib.repr(value)}, a {type(value).__name__}, cannot be saved")


def _build_composite(tag: str, items: list[Any]) -> Any:
    if tag not in ("interval", "period"):
        return {"list": list, "tuple": tuple, "mapping": dict}[tag](items)
    try:
        import pandas
    except ImportError:
        raise IncompatibleFileError(f"has pandas {tag}s as labels. Install pandas.") from None
    if tag == "period":
        ordinal, frequency = items
        return pandas.Period(ordinal=ordinal, freq=frequency)
    *bounds, closed = items
    pandas_types = {datetime: pandas.Timestamp, timedelta: pandas.Timedelta}
    bounds = [
        pandas_types[type(bound)](bound) if type(bound) in pandas_types else bound
        for bound in bounds
    ]
    return pandas.Interval(*bounds, closed=closed)
