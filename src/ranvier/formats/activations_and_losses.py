"""Serialize activations and losses, by their registered names."""

import reprlib

import numpy as np

from ranvier import losses
from ranvier.activations import Activation, Elementwise
from ranvier.activations.base import find_activation
from ranvier.activations.custom import CustomActivation
from ranvier.formats.fields import FieldReader, IncompatibleFileError, JsonObject

_SAMPLE_INPUTS = np.array([-7.31, -2.63, -1.17, -0.43, -0.053, 0.037, 0.59, 1.39, 2.87, 8.23])
"""Inputs at which a custom activation's values are stored. They avoid likely discontinuities."""


def serialize_activation(activation: Activation) -> JsonObject:
    tree: JsonObject = {"name": activation.name, "parameters": activation.parameters}
    if isinstance(activation, CustomActivation):
        tree["sample"] = {"inputs": _SAMPLE_INPUTS, "values": activation(_SAMPLE_INPUTS)}
    return tree


def deserialize_activation(fields: FieldReader) -> Activation:
    name, parameters = fields.get_string("name"), _read_parameters(fields)
    registered, quoted = find_activation(name), reprlib.repr(name)
    if registered is None or (
        isinstance(registered, CustomActivation) and not fields.has("sample")
    ):
        raise IncompatibleFileError(
            f"uses the activation {quoted}, which is not registered. If it is a custom one, define"
            " it with @ranvier.activations.define before loading; otherwise upgrade Ranvier."
        )
    if not fields.has("sample"):
        return registered if registered.parameters == parameters else registered.using(**parameters)

    # The file holds no code, so the sample detects a different function with the same name.
    sample = fields.get_object("sample")
    inputs = sample.get_finite_array("inputs", np.float64, None)
    values = sample.get_array("values", np.float64, len(inputs))
    if isinstance(registered, Elementwise) and parameters.keys() <= registered.parameters.keys():
        activation = registered.using(**parameters)
        if np.allclose(activation(inputs), values, rtol=1e-9, atol=1e-12, equal_nan=True):
            return activation
    raise IncompatibleFileError(
        f"uses the custom activation {quoted}, whose definition has changed since the model"
        " was saved. Restore the original definition."
    )


def serialize_loss(loss: losses.Loss) -> JsonObject:
    if loss.name not in losses.names() or losses.get(loss.name).formula is not loss.formula:
        raise TypeError(f"the loss {loss.name!r} is not registered, so it cannot be saved")
    return {"name": loss.name, "parameters": loss.parameters, "factor": loss.factor}


def deserialize_loss(fields: FieldReader) -> losses.Loss:
    name = fields.get_string("name")
    if name not in losses.names():
        raise IncompatibleFileError(f"uses the loss {reprlib.repr(name)}, which is not registered.")
    return (
        losses.get(name)
        .using(**_read_parameters(fields))
        .scale_by(fields.get_finite_float("factor"))
    )


def _read_parameters(fields: FieldReader) -> dict[str, float]:
    parameters = fields.get_object("parameters")
    return {name: parameters.get_finite_float(name) for name in parameters.values}
