"""A layer's parameters, as plain arrays that the engine reads and trains."""

from typing import Literal, NamedTuple

import numpy as np

from ranvier.activations import Activation
from ranvier.engine.embedding import Embedding
from ranvier.typing import Array

NormalizationType = Literal["batch", "layer"]
EPSILON = 1e-5
"""Added to the variance in normalisation, as in PyTorch."""


class Normalization(NamedTuple):
    """Standardises pre-activations, then scales and shifts them. Arrays have shape (units,)."""

    kind: NormalizationType
    scale: Array
    shift: Array
    mean: Array
    """The running mean; batch normalisation uses it and ``variance`` for inference."""
    variance: Array


class Layer(NamedTuple):
    weights: Array  # (inputs, outputs)
    biases: Array
    activation: Activation
    normalization: Normalization | None = None
    dropout: float = 0.0
    embedding: Embedding | None = None
    """Applied to the inputs before ``weights``; first layer only."""

    @property
    def input_count(self) -> int:
        return len(self.embedding.widths if self.embedding else self.weights)

    @property
    def normalizes_batch(self) -> bool:
        return self.normalization is not None and self.normalization.kind == "batch"

    def fold_parameters(self) -> Layer:
        """Return an equivalent layer with batch normalisation and the basis folded in."""
        norm, embedding = self.normalization, self.embedding and self.embedding.fold_parameters()
        if norm is None or not self.normalizes_batch:
            return self._replace(embedding=embedding)
        factor = norm.scale / np.sqrt(norm.variance + EPSILON)
        biases = (self.biases - norm.mean) * factor + norm.shift
        return Layer(self.weights * factor, biases, self.activation, embedding=embedding)
