"""Serialize the fitted state of a tabular model, without importing scikit-learn."""

from typing import Any, get_args

import numpy as np

from ranvier.formats import ensembles, values
from ranvier.formats.fields import FieldReader, JsonObject, encode_string_tensor
from ranvier.formats.text_models import deserialize_text_model, serialize_text_model
from ranvier.tables import ColumnInfo, Encoder, Role, Schema
from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.column_encoders import CALENDAR_FEATURES, DatetimeEncoder, NumericEncoder
from ranvier.tables.encoder_types import ColumnEncoder
from ranvier.tables.numbers import parse_missing_numbers
from ranvier.tables.text.encoder import TextEncoder
from ranvier.tables.value_formats import (
    DateOrder,
    DecimalMark,
    ParseOptions,
    ValueFormat,
    ValueType,
)
from ranvier.tabular_model import FittedClasses, TabularModel, TabularPredictor
from ranvier.validation import validate_float

TABULAR_TYPES = ("TabularClassifier", "TabularRegressor")
_FORMAT_FIELDS = ("decimal", "currency", "unit", "has_magnitudes", "date_order")


def deserialize_tabular_model(fields: FieldReader) -> TabularModel:
    """Read the fitted state of an estimator, and no parameter that predictions do not use."""
    model_type, encoder = fields.get_string("type", TABULAR_TYPES), _deserialize_encoder(fields)
    time_column = fields.get_optional(
        "time_column", lambda key: fields.get_string(key, list(encoder.schema))
    )
    classes = threshold = None
    if is_classifier := model_type == "TabularClassifier":
        target_names = fields.get_optional("targets", fields.get_strings)
        classes = _deserialize_classes(fields)
        output_count = len(classes.labels)
        threshold = _deserialize_threshold(fields.get_object("parameters"), output_count)
    else:
        output_count = len(target_names := fields.get_strings("targets"))
    ensemble = ensembles.deserialize_ensemble(
        fields.get_object("ensemble"), len(encoder.categories), output_count
    )
    is_compatible = ensemble.target_transform.loss.is_multiclass == is_classifier
    fields.require(is_compatible, "ensemble.output.loss", f"is invalid for a {model_type}")
    predictor, has_string_labels = (
        TabularPredictor(encoder, ensemble),
        fields.get_bool("names_are_text"),
    )
    return TabularModel(predictor, has_string_labels, time_column, target_names, classes, threshold)


def serialize_encoder(encoder: Encoder) -> JsonObject:
    return {
        "columns": [
            {"name": name, "role": info.role.value, "reason": info.reason}
            for name, info in encoder.schema.items()
        ],
        "encodings": [
            {"column": name, **_serialize_encoding(encoding)}
            for name, encoding in encoder.encodings.items()
        ],
        "parse_options": vars(encoder.options) | {"na_values": encoder.options.missing_markers},
    }


def _deserialize_classes(parent: FieldReader) -> FittedClasses:
    labels = values.deserialize_labels(parent.get_object("classes"))
    parent.require(len(labels) >= 2, "classes", "must have at least two labels")
    if not parent.has("decision"):
        return FittedClasses(labels)
    fields, weights = parent.get_object("decision"), None
    if fields.has("class_weights"):
        weights = fields.get_finite_array("class_weights", np.float64, len(labels))
        fields.require((weights >= 0).all(), "class_weights", "has a negative entry")
    if len(labels) > 2:
        return FittedClasses(labels, weights=weights)
    index = fields.get_int("positive_index")
    fields.require(index < 2, "positive_index", "must be 0 or 1")
    threshold = fields.get_optional("best_threshold", fields.get_finite_float)
    fields.require(0 <= (threshold or 0) <= 1, "best_threshold", "must be between 0 and 1")
    score = fields.get_optional("best_score", fields.get_float)
    return FittedClasses(labels, index, threshold, score, weights)


def _deserialize_threshold(parameters: FieldReader, class_count: int) -> float | None:
    threshold = values.deserialize_parameters(parameters, ["threshold"]).get("threshold")
    if threshold is None:
        return None
    parameters.require(class_count == 2, "threshold", "needs two classes")
    return validate_float(threshold, "threshold", above=0, below=1)


def _serialize_encoding(encoding: ColumnEncoder) -> JsonObject:
    if isinstance(encoding, TextEncoder):
        assert encoding.model is not None
        category = _serialize_encoding(encoding.category) if encoding.category else {}
        return category | {"text": serialize_text_model(encoding.model)}
    if isinstance(encoding, CategoricalEncoder):
        return {
            "categories": encode_string_tensor(encoding.categories),
            "unseen_fraction": encoding.unseen_fraction,
        }
    tree: JsonObject = {"lowest": encoding.minimum, "highest": encoding.maximum}
    if isinstance(encoding, DatetimeEncoder):
        tree["parts"] = encoding.calendar_features
    if encoding.familiar_range:
        tree["familiar_range"] = dict(zip(("lower", "upper"), encoding.familiar_range, strict=True))
    if encoding.value_format:
        tree["format"] = {name: getattr(encoding.value_format, name) for name in _FORMAT_FIELDS}
    return tree


def _deserialize_encoder(fields: FieldReader) -> Encoder:
    columns = fields.get_objects("columns")
    schema = Schema({column.get_string("name"): _deserialize_column(column) for column in columns})
    fields.require(len(schema) == len(columns), "columns", "has a duplicate name")
    entries = fields.get_objects("encodings", min_count=1)
    names = [entry.get_string("column") for entry in entries]
    is_complete = sorted(names) == sorted(schema.used)
    fields.require(is_complete, "encodings", "must have one entry for each column that is used")
    options = ParseOptions()
    if fields.has("parse_options"):
        options = _deserialize_options(fields.get_object("parse_options"))
    encodings = {
        name: _deserialize_encoding(entry, schema[name].role, options)
        for name, entry in zip(names, entries, strict=True)
    }
    return Encoder(schema, encodings, fields.get_bool("has_names"), options)


def _deserialize_column(fields: FieldReader) -> ColumnInfo:
    role = Role(fields.get_string("role", [role.value for role in Role]))
    return ColumnInfo(role, fields.get_string("reason"))


def _deserialize_encoding(fields: FieldReader, role: Role, options: ParseOptions) -> ColumnEncoder:
    if role is Role.CATEGORY:
        return _deserialize_categories(fields, options)
    if role.is_text:
        category = None if role is Role.TEXT else _deserialize_categories(fields, options)
        model = deserialize_text_model(fields.get_object("text"))
        return TextEncoder(category, options.missing_markers or (), model)
    minimum, maximum = fields.get_finite_float("lowest"), fields.get_finite_float("highest")
    optional: dict[str, Any] = {}
    if fields.has("familiar_range"):
        bounds = fields.get_object("familiar_range")
        optional["familiar_range"] = tuple(map(bounds.get_finite_float, ("lower", "upper")))
    if fields.has("format"):
        value_type: ValueType = "number" if role is Role.NUMBER else "date"
        optional["value_format"] = _deserialize_format(fields.get_object("format"), value_type)
    if role is Role.NUMBER:
        missing_numbers = parse_missing_numbers(options.missing_markers)
        return NumericEncoder(minimum, maximum, missing_numbers=missing_numbers, **optional)
    features = tuple(fields.get_strings("parts"))
    is_valid = set(features) <= CALENDAR_FEATURES.keys()
    fields.require(is_valid, "parts", f"must be among {', '.join(CALENDAR_FEATURES)}")
    return DatetimeEncoder(minimum, maximum, features, **optional)


def _deserialize_categories(fields: FieldReader, options: ParseOptions) -> CategoricalEncoder:
    categories = tuple(fields.get_string_tensor("categories"))
    fields.require(categories, "categories", "is empty")
    checksums = (
        fields.get_finite_array("rare", np.uint32, None).tolist() if fields.has("rare") else ()
    )
    unseen_fraction = fields.get_optional("unseen_fraction", fields.get_finite_float) or 0.0
    fields.require(0 <= unseen_fraction <= 1, "unseen_fraction", "must be between 0 and 1")
    return CategoricalEncoder(
        categories, unseen_fraction, options.missing_markers or (), frozenset(checksums)
    )


def _deserialize_format(fields: FieldReader, value_type: ValueType) -> ValueFormat:
    return ValueFormat(
        value_type,
        decimal=_get_choice(fields, "decimal", DecimalMark),
        currency=fields.get_optional("currency", fields.get_string),
        unit=fields.get_optional("unit", fields.get_string),
        has_magnitudes=fields.get_bool("has_magnitudes"),
        date_order=_get_choice(fields, "date_order", DateOrder),
    )


def _deserialize_options(fields: FieldReader) -> ParseOptions:
    return ParseOptions(
        decimal=_get_choice(fields, "decimal", DecimalMark),
        dates=_get_choice(fields, "dates", DateOrder),
        latest_year=fields.get_optional("latest_year", fields.get_int),
        na_values=fields.get_optional("na_values", fields.get_strings),
    )


def _get_choice(fields: FieldReader, key: str, literal: Any) -> Any:
    return fields.get_string(key, get_args(literal)) if fields.has(key) else None
