"""Save and load models and checkpoints."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from ranvier.adapters import MODEL_TYPES, get_adapter
from ranvier.formats import container, networks
from ranvier.formats.fields import (
    FieldReader,
    IncompatibleFileError,
    JsonObject,
    validate_named_arrays,
)
from ranvier.network import Network
from ranvier.typing import Array, FilePath


class ModelFileContents(NamedTuple):
    """The result of `read`: the arguments of `save`."""

    model: Any
    notes: dict[str, Any]
    state: dict[str, Array] | None
    """The ``state`` argument for `train`, if a `Network` was saved with one."""


class Checkpoint(NamedTuple):
    """The result of `load_checkpoint`: the arguments of `save_checkpoint`."""

    arrays: dict[str, Array]
    notes: dict[str, Any]
    models: dict[str, Any]


def save(
    model: Any,
    path: FilePath,
    *,
    state: bool | Mapping[str, ArrayLike] = False,
    notes: Mapping[str, Any] | None = None,
) -> None:
    """Write a model as one safetensors file. On failure an existing file is unchanged.

    Args:
        model: A `Network`, a fitted Ranvier estimator, or an MLP with a `StandardScaler` on its
            inputs or targets.
        path: The file to create or replace.
        state: Also store the training state, to resume training exactly: True for an estimator,
            ``history.state`` for a `Network`.
        notes: JSON-serializable metadata, which `read` returns.
    """
    model_type = get_adapter(model).to_local().get_type_name()
    tree: JsonObject = {"notes": _validate_notes(notes)}
    if isinstance(state, bool):
        if state and model_type == "Network":
            raise TypeError("state=True is invalid for a Network; pass state=history.state")
    elif model_type == "Network":
        tree["state"] = validate_named_arrays(state, "state")
        networks.validate_state(tree["state"], model)
    else:
        raise TypeError(f"state must be a bool for a {model_type}; pass state=True")
    container.write_container(path, tree | {"model": _serialize_model(model, state is True)})


def load(path: FilePath) -> Any:
    """Return the model that `save` wrote to ``path``. No code from the file is executed.

    Raises:
        ModelFileError: A ValueError, if the file is corrupt, is in another or a newer format,
            or uses a custom activation that is not registered.
    """
    return read(path).model


def read(path: FilePath) -> ModelFileContents:
    """Return the model, notes and training state in the file ``path``. Raises as `load` does."""
    with container.open_container(path) as fields:
        model, state = _deserialize_model(_get_model_fields(fields)), None
        if isinstance(model, Network) and fields.has("state"):
            state = fields.get_arrays("state")
            networks.validate_state(state, model)
        return ModelFileContents(model, fields.get_object("notes").values, state)


def load_for_prediction(path: FilePath) -> Any:
    """Like `load`, but return a tabular estimator as its `TabularModel`."""
    from ranvier.formats.tabular import TABULAR_TYPES, deserialize_tabular_model

    with container.open_container(path) as fields:
        model = _get_model_fields(fields)
        is_tabular = model.get_string("type", MODEL_TYPES) in TABULAR_TYPES
        return deserialize_tabular_model(model) if is_tabular else _deserialize_model(model)


def save_checkpoint(
    path: FilePath,
    arrays: Mapping[str, ArrayLike],
    notes: Mapping[str, Any] | None = None,
    models: Mapping[str, Any] | None = None,
) -> None:
    """Write a checkpoint as one safetensors file.

    Args:
        path: The file to create or replace.
        arrays: Real-valued arrays by name.
        notes: JSON-serializable metadata.
        models: Ensemble members, or models that `save` accepts, by name.
    """
    from ranvier.formats.ensembles import serialize_member
    from ranvier.recipe import Member

    entries = [
        {"name": name, "member": serialize_member(model)}
        if isinstance(model, Member)
        else {"name": name, "model": _serialize_model(model, with_state=True)}
        for name, model in (models or {}).items()
    ]
    if not all(isinstance(entry["name"], str) for entry in entries):
        raise TypeError("the keys of models must be strings")
    content = {"arrays": validate_named_arrays(arrays, "arrays"), "models": entries}
    container.write_container(path, {"notes": _validate_notes(notes), "checkpoint": content})


def load_checkpoint(path: FilePath) -> Checkpoint:
    """Return what `save_checkpoint` wrote to ``path``. Raises as `load` does."""
    from ranvier.formats.ensembles import deserialize_member

    with container.open_container(path) as fields:
        if fields.has("model"):
            raise IncompatibleFileError("is a model, not a checkpoint of unfinished training.")
        content = fields.get_object("checkpoint")
        models = {
            entry.get_string("name"): deserialize_member(entry.get_object("member"))
            if entry.has("member")
            else _deserialize_model(entry.get_object("model"))
            for entry in content.get_objects("models")
        }
        return Checkpoint(content.get_arrays("arrays"), fields.get_object("notes").values, models)


def _get_model_fields(fields: FieldReader) -> FieldReader:
    if fields.has("checkpoint"):
        raise IncompatibleFileError("is a checkpoint of unfinished training, not a model.")
    return fields.get_object("model")


def _serialize_model(model: Any, with_state: bool) -> JsonObject:
    adapter = get_adapter(model).to_local()
    model, model_type = adapter.model, adapter.get_type_name()
    if model_type == "Network":
        return {"type": model_type, **networks.serialize_network(model)}
    if model_type.startswith("Tabular"):
        from ranvier.formats.tabular_estimators import serialize_tabular

        return serialize_tabular(model)
    from ranvier.formats.pipelines import serialize_pipeline

    return serialize_pipeline(model, with_state)


def _deserialize_model(fields: FieldReader) -> Any:
    model_type = fields.get_string("type", MODEL_TYPES)
    if model_type == "Network":
        return networks.deserialize_network(fields)
    if model_type.startswith("Tabular"):
        from ranvier.formats.tabular_estimators import deserialize_tabular

        return deserialize_tabular(fields)
    from ranvier.formats.pipelines import deserialize_pipeline

    return deserialize_pipeline(fields)


def _validate_notes(notes: Mapping[str, Any] | None) -> Any:
    try:
        return json.loads(json.dumps({**(notes or {})}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise TypeError(f"notes must be a JSON-serializable mapping: {error}") from None
