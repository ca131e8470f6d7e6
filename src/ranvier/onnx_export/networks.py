"""Emit a network's layers as ONNX nodes."""

from typing import Any

import numpy as np

from ranvier.engine.embedding import Embedding
from ranvier.engine.layers import EPSILON
from ranvier.network import Network
from ranvier.onnx_export.graph import Tensor
from ranvier.onnx_export.operators import emit_activation
from ranvier.typing import Array


def emit_logits(x: Tensor, net: Network) -> Tensor:
    """Emit the equivalent of ``net.scores(x)``."""
    layers = [layer.fold_parameters() for layer in net.get_layers()]
    for layer in layers:
        weights = layer.weights
        if layer.embedding:
            x, weights = _emit_embedding(x, layer.embedding), _pad_weights(weights, layer.embedding)
        x = x.apply_operator("Gemm", weights, layer.biases)
        if norm := layer.normalization:
            # The operator's one-pass variance suffers from cancellation unless the mean is near 0.
            x = x - x.apply_operator("ReduceMean", np.array([1], np.int64))
            x = x.apply_operator("LayerNormalization", norm.scale, norm.shift, epsilon=EPSILON)
        if layer is not layers[-1]:
            x = emit_activation(x, layer.activation, is_hidden=True)
    return x


def _emit_embedding(positions: Any, embedding: Embedding) -> Tensor:
    """Interpolate every input's vector at the table's full width, so two Gathers suffice."""
    graph, counts, width = positions.graph, embedding.counts, embedding.table.shape[1]
    clipped = np.clip(positions, 0, counts - 1)
    floor = np.minimum(np.floor(clipped), counts - 2)
    rows = floor.astype(np.int64) + embedding.starts
    table, size = graph.add_constant(embedding.table), len(counts) * width
    lower, upper = (table.take(indices).reshape(-1, size) for indices in (rows, rows + 1))
    # Broadcasting along so short an axis is slow, and members of one width can share this.
    fractions = (clipped - floor).take(np.repeat(np.arange(len(counts)), width), axis=1)
    result: Tensor = lower + fractions * (upper - lower)
    return result


def _pad_weights(weights: Array, embedding: Embedding) -> Array:
    """Insert zero rows for the table columns that an input does not use."""
    is_used = np.arange(embedding.table.shape[1]) < embedding.widths[:, np.newaxis]
    padded = np.zeros((is_used.size, weights.shape[1]), weights.dtype)
    padded[is_used.ravel()] = weights
    return padded
