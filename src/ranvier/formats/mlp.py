"""Serialize `MLPClassifier` and `MLPRegressor`."""

import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ranvier.estimators import MLPClassifier, MLPRegressor
from ranvier.estimators.mlp.base import BaseMLP
from ranvier.estimators.mlp.warm_start import WarmStartState
from ranvier.formats import networks, values
from ranvier.formats.fields import FieldReader, JsonObject, as_curve

MLP_TYPES = {"MLPClassifier": MLPClassifier, "MLPRegressor": MLPRegressor}


def serialize_mlp(model: BaseMLP, with_state: bool) -> JsonObject:
    tree = {
        "type": type(model).__name__,
        "network": networks.serialize_network(model.network_),
        "parameters": values.serialize_estimator(model),
        "feature_names": values.serialize_feature_names(model),
        "output_activation": model.out_activation_,
    }
    if isinstance(model, MLPClassifier):
        check_is_fitted(model, "classes_")
        tree["classes"] = values.serialize_labels(np.asarray(model.classes_))
        tree["sparse_labels"] = model._sparse_labels
    if hasattr(model, "_warm_start_state"):  # A model whose weights were assigned has none.
        tree["records"] = _serialize_records(model)
        tree["progress"] = _serialize_warm_start(model, with_state)
    return tree


def deserialize_mlp(fields: FieldReader) -> BaseMLP:
    cls = MLP_TYPES[fields.get_string("type", [*MLP_TYPES])]
    model: BaseMLP = values.deserialize_estimator(cls, fields.get_object("parameters"))
    net = networks.deserialize_network(fields.get_object("network"))
    model._set_network(net)
    values.deserialize_feature_names(model, fields, net.input_count)
    model.n_outputs_, model.out_activation_ = net.sizes[-1], fields.get_string("output_activation")
    if isinstance(model, MLPClassifier):
        model.classes_ = values.deserialize_labels(fields.get_object("classes"))
        model._sparse_labels = fields.get_bool("sparse_labels")
        valid_counts = (1, 2) if model.n_outputs_ == 1 else (model.n_outputs_,)
        fields.require(len(model.classes_) in valid_counts, "classes", "does not match the outputs")
    if fields.has("records"):
        _deserialize_records(model, fields.get_object("records"))
        _deserialize_warm_start(model, fields.get_object("progress"))
    return model


def _serialize_records(model: BaseMLP) -> JsonObject:
    return {
        "iterations": model.n_iter_,
        "rows_seen": model.t_,
        "loss": getattr(model, "loss_", None),
        "best_loss": model.best_loss_,
        "best_validation_score": model.best_validation_score_,
        "loss_curve": as_curve(model.loss_curve_),
        "validation_scores": as_curve(model.validation_scores_),
        "validation_loss_curve": as_curve(model.validation_loss_curve_),
    }


def _deserialize_records(model: BaseMLP, fields: FieldReader) -> None:
    model.n_iter_, model.t_ = fields.get_int("iterations"), fields.get_int("rows_seen")
    if fields.has("loss"):
        model.loss_ = fields.get_float("loss")
    model.best_loss_ = fields.get_optional("best_loss", fields.get_float)
    model.best_validation_score_ = fields.get_optional("best_validation_score", fields.get_float)
    model.loss_curve_ = fields.get_curve("loss_curve")
    model.validation_scores_ = fields.get_optional("validation_scores", fields.get_curve)
    model.validation_loss_curve_ = fields.get_optional("validation_loss_curve", fields.get_curve)


def _serialize_warm_start(model: BaseMLP, with_state: bool) -> JsonObject:
    """The RNG states are always stored, so that a warm start has the same validation split."""
    state = copy.copy(model._warm_start_state)
    state.sync_with_parameters(model)
    # Otherwise the RNG is NumPy's global one, or is stored as the random_state parameter.
    seeded_rng = state.rng if isinstance(model.random_state, Integral) else None
    return {
        "learning_rate": state.adaptive_rate,
        "stalled_epochs": state.stale_epoch_count,
        "random": _serialize_optional_rng(seeded_rng),
        "random_before_split": _serialize_optional_rng(state._before_split),
        "state": state.optimizer_state if with_state else None,
        "order": state.order.astype(np.int64) if with_state and state.order is not None else None,
    }


def _deserialize_warm_start(model: BaseMLP, fields: FieldReader) -> None:
    state = model._warm_start_state = WarmStartState(model)
    state.adaptive_rate = fields.get_finite_float("learning_rate")
    state.stale_epoch_count = fields.get_int("stalled_epochs")
    if fields.has("random"):
        state.rng = values.deserialize_rng(fields.get_object("random"))
    if fields.has("random_before_split"):
        state._before_split = values.deserialize_rng(fields.get_object("random_before_split"))
    state.optimizer_state = fields.get_optional("state", fields.get_arrays)
    networks.validate_state(state.optimizer_state or {}, model.network_)
    if fields.has("order"):
        order = state.order = fields.get_finite_array("order", np.int64, None)
        is_permutation = np.array_equal(np.sort(order), np.arange(len(order)))
        fields.require(is_permutation, "order", "must be a permutation of the row indices")


def _serialize_optional_rng(rng: Any) -> JsonObject | None:
    """Omit other bit generators: `serialize_parameters` has warned about ``random_state``."""
    is_supported = rng and rng.get_state(legacy=False)["bit_generator"] == "MT19937"
    return values.serialize_rng(rng) if is_supported else None
