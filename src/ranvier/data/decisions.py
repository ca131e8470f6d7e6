"""The rule that turns class probabilities into labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier.typing import Array

MAX_MINORITY_FRACTION = 0.25
"""Two classes are imbalanced if one has less than this fraction of the rows' weight."""


class DecisionRule(NamedTuple):
    """Predicts the most probable class, or the positive class if it reaches ``threshold``.

    >>> DecisionRule(threshold=0.2).predict_indices(np.array([[0.9, 0.1], [0.8, 0.2]]))
    array([0, 1])
    """

    classes: Sequence[Any] = ()
    threshold: float | None = None
    positive_index: int = 1
    class_weights: Array | None = None
    """Those of training, which multiply the model's odds."""
    supports_threshold: bool = False
    """Whether the model has the parameters ``scoring`` and ``threshold``."""

    def predict_indices(self, probabilities: Array) -> Array:
        if self.threshold is None:
            return np.asarray(probabilities.argmax(axis=1))
        index = self.positive_index
        return np.where(probabilities[:, index] >= self.threshold, index, 1 - index)

    def apply_class_weights(self, probabilities: Array, exponent: int = 1) -> Array:
        """Return the probabilities under the class weights. An ``exponent`` of -1 inverts that."""
        if (weights := self.class_weights) is None:
            return probabilities
        tiny = np.finfo(np.float32).tiny
        products = probabilities * np.where(weights > 0, weights, 1) ** exponent * (weights > 0)
        return np.asarray(products / np.maximum(products.sum(axis=1, keepdims=True), tiny))


def find_minority_class(class_indices: Array, weights: Array | None) -> int | None:
    """Return the index of the rarer of two classes if they are imbalanced, or else None."""
    totals = np.bincount(class_indices, weights, 2)
    return int(totals.argmin()) if totals.min() < MAX_MINORITY_FRACTION * totals.sum() else None
