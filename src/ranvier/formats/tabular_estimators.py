"""Serialize `TabularClassifier` and `TabularRegressor`: their parameters and fitted state."""

from ranvier.estimators.tabular import TabularClassifier, TabularRegressor
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.formats import ensembles, values
from ranvier.formats.fields import FieldReader, JsonObject
from ranvier.formats.tabular import deserialize_tabular_model, serialize_encoder
from ranvier.recipe import Plain

_PLAIN_FIELDS = ("hidden", "activation", "learning_rate", "epochs", "batch_size")


def serialize_tabular(model: BaseTabular) -> JsonObject:
    encoder = model._get_fitted_encoder()
    plain = model.plain and {name: getattr(model.plain, name) for name in _PLAIN_FIELDS}
    tree = {
        "type": type(model).__name__,
        "parameters": values.serialize_estimator(model, "plain"),
        "plain": plain and values.serialize_parameters(plain),
        "has_names": encoder.has_names,
        "names_are_text": hasattr(model, "feature_names_in_"),
        **serialize_encoder(encoder),
        "targets": getattr(model, "target_names_", None),
        "time_column": model.time_column_,
        "ensemble": ensembles.serialize_ensemble(model.ensemble_),
    }
    if isinstance(model, TabularClassifier):
        tree["classes"] = values.serialize_labels(model.classes_)
        tree["decision"] = {
            "positive_index": model._get_decision_rule().positive_index,
            "best_threshold": model.best_threshold_,
            "best_score": model.best_score_,
            "class_weights": model.class_weight_,
        }
    return tree


def deserialize_tabular(fields: FieldReader) -> BaseTabular:
    model, plain = deserialize_tabular_model(fields), None
    if fields.has("plain"):
        plain = Plain(**values.deserialize_parameters(fields.get_object("plain"), _PLAIN_FIELDS))
    cls = TabularRegressor if model.classes is None else TabularClassifier
    parameters = fields.get_object("parameters")
    estimator: BaseTabular = values.deserialize_estimator(cls, parameters, plain=plain)
    estimator._set_fitted_model(model)
    return estimator
