"""Per-row loss weights, from ``sample_weight`` and ``class_weight``."""

import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ranvier import losses
from ranvier.engine.dataset import TrainingData
from ranvier.typing import Array
from ranvier.validation import as_finite_array, validate_float

ClassWeight = Literal["balanced"] | Mapping[int, float] | None
_MAX_WEIGHT = 1e200
"""Keeps a batch's total weight, and its inverse, finite."""


def apply_weights(
    data: TrainingData,
    output_count: int,
    sample_weight: ArrayLike | None,
    class_weight: ClassWeight = None,
) -> TrainingData:
    """Return ``data`` with row weights ``sample_weight * class_weight[label]``, shape (rows,)."""
    weights = validate_weights(sample_weight, len(data.targets))
    if class_weight is not None:
        labels, class_count = _get_class_labels(data, output_count), max(output_count, 2)
        class_weights = compute_class_weights(
            class_weight, np.bincount(labels, weights, class_count), range(class_count)
        )
        weights = apply_class_weights(weights, labels, class_weights)
    return data if weights is None else data._replace(weights=weights)


def validate_weights(values: Any, row_count: int, name: str = "sample_weight") -> Array | None:
    """Return float64 weights of shape (row_count,). A scalar is broadcast."""
    if values is None:
        return None
    weights = as_finite_array(
        np.full(row_count, values) if isinstance(values, Real) else values, name, float
    )
    if weights.shape != (row_count,):
        raise ValueError(f"{name} must have shape ({row_count},), not {weights.shape}")
    if weights.min() < 0:
        row = (weights < 0).argmax()
        raise ValueError(f"{name} is negative at row {row}: {weights[row]:g}")
    return _validate_weight_range(weights, name)


def apply_class_weights(
    weights: Array | None, labels: Array, class_weights: Array | None
) -> Array | None:
    """Return ``weights * class_weights[labels]``. None means all ones."""
    if class_weights is None:
        return weights
    return _validate_weight_range(
        class_weights[labels] * (1 if weights is None else weights), "class_weight"
    )


def compute_class_weights(
    class_weight: str | Mapping[Any, float], class_totals: Array, labels: Sequence[Any]
) -> Array:
    """Return one weight per label. ``class_totals`` holds each label's total sample weight."""
    weights = np.ones(len(class_totals))
    if isinstance(class_weight, str) and class_weight == "balanced":
        mean_total = class_totals.sum() / np.count_nonzero(class_totals)
        np.divide(mean_total, class_totals, out=weights, where=class_totals > 0)
        return weights
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be 'balanced' or map labels to weights, not {class_weight!r}"
        )
    index_by_label = {label: index for index, label in enumerate(labels)}
    for label, weight in class_weight.items():
        if label in index_by_label:
            weights[index_by_label[label]] = validate_float(
                weight, f"class_weight[{label!r}]", minimum=0
            )
        # A cross-validation fold can lack a rare class, so an unknown key in class_weight is an
        # error only if some class in `labels` has no entry.
        elif not all(known_label in class_weight for known_label in labels):
            formatted_labels = (
                f"0 to {len(labels) - 1}" if isinstance(labels, range) else reprlib.repr(labels)
            )
            raise ValueError(f"class_weight has the label {label!r}; labels are {formatted_labels}")
    return weights


def _validate_weight_range(weights: Array, name: str) -> Array:
    if not weights.any():
        raise ValueError(f"every row's weight is zero; {name} leaves no rows")
    if not 1 / _MAX_WEIGHT < weights.max() < _MAX_WEIGHT:
        raise ValueError(f"the largest weight is {weights.max():g}; scale {name} towards 1")
    return weights


def _get_class_labels(data: TrainingData, output_count: int) -> Array:
    targets, is_binary = data.targets, data.loss.name == losses.binary_cross_entropy.name
    if not (data.loss.is_multiclass or (is_binary and output_count == 1)):
        raise ValueError(
            "class_weight needs one class for each row: cross_entropy, or binary_cross_entropy"
            f" with one output; got loss={data.loss.name!r} and {output_count} outputs. Use"
            " sample_weight instead."
        )
    labels: Array = targets.argmax(axis=1) if targets.shape[1] > 1 else np.rint(targets[:, 0])
    return labels.astype(np.intp)
