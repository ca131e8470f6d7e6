"""Serialize a `Network`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ranvier.engine.embedding import Embedding, HierarchicalBasis
from ranvier.engine.layers import Layer
from ranvier.formats.activations_and_losses import deserialize_activation, serialize_activation
from ranvier.formats.fields import FieldReader, JsonObject
from ranvier.network import Network
from ranvier.typing import Array
from ranvier.validation import as_finite_array

_NORMALIZATION_ARRAYS = ("scale", "shift", "mean", "variance")


def serialize_network(net: Network) -> JsonObject:
    return {
        "dtype": net.dtype.name,
        "inputs": net.sizes[0],
        "normalization": net.normalization,
        "embedding": net.embedding and _serialize_embedding(net.embedding),
        "layers": [_serialize_layer(layer) for layer in net.get_layers()],
    }


def deserialize_network(fields: FieldReader) -> Network:
    dtype = np.dtype(fields.get_string("dtype", ["float32", "float64"]))
    layers = fields.get_objects("layers", min_count=1)
    sizes = [fields.get_int("inputs", minimum=1), *(layer.get_int("units", 1) for layer in layers)]
    # Shapes are validated first, so that a corrupt size cannot cause a huge allocation.
    weights = [
        layer.get_finite_array("weights", dtype, *sizes[i : i + 2])
        for i, layer in enumerate(layers)
    ]
    biases = [
        layer.get_finite_array("biases", dtype, sizes[i + 1]) for i, layer in enumerate(layers)
    ]
    *hidden, output = (deserialize_activation(layer.get_object("activation")) for layer in layers)
    embedding = fields.get_optional(
        "embedding", lambda key: _deserialize_embedding(fields.get_object(key), dtype)
    )
    normalization: Any = fields.get_optional("normalization", fields.get_string)
    net = Network.create_zeros(sizes, hidden, output, dtype, normalization, embedding)
    net.weights, net.biases = weights, biases
    for layer, norm in zip(layers, net.normalizations, strict=False):
        for name in _NORMALIZATION_ARRAYS:
            getattr(norm, name)[:] = layer.get_finite_array(name, dtype, len(norm.scale))
        layer.require(norm.variance.min() >= 0, "variance", "is negative")
    return net


def validate_state(state: Mapping[str, Array], net: Network) -> None:
    """Raise a ValueError if an array in the training ``state`` has no valid shape for ``net``.

    An entry such as ``mean.2`` has the shape of a parameter array; the others are 1-D counters.
    `train` checks that the entries which its options require are present.
    """
    shapes = Counter(array.shape for array in net.get_arrays())
    counts: Counter[tuple[str, tuple[int, ...]]] = Counter()
    for name, array in state.items():
        group, dot, _ = name.partition(".")
        counts[group, array.shape] += 1
        if not (counts[group, array.shape] <= shapes[array.shape] if dot else array.ndim == 1):
            raise ValueError(
                f"state[{name!r}] has shape {array.shape}, which matches no array of the network"
            )


def _serialize_layer(layer: Layer) -> JsonObject:
    norm = layer.normalization
    return {
        "units": len(layer.biases),
        "activation": serialize_activation(layer.activation),
        "weights": layer.weights,
        "biases": layer.biases,
        **{name: getattr(norm, name) for name in _NORMALIZATION_ARRAYS if norm},
    }


def _serialize_embedding(embedding: Embedding) -> JsonObject:
    basis = embedding.basis
    return {
        "table": as_finite_array(embedding.table, "the embedding's table", embedding.table.dtype),
        "counts": embedding.counts,
        "widths": embedding.widths,
        "basis": basis
        and {
            "base": basis.base,
            "links": np.asarray(basis.parent_indices, np.int64),
            "factors": basis.factors,
            "dropout": np.broadcast_to(np.asarray(basis.dropout, float), embedding.counts.shape),
            "scales": basis.scales,
            "scale_gain": basis.scale_gain,
        },
    }


def _deserialize_embedding(fields: FieldReader, dtype: np.dtype[Any]) -> Embedding:
    """`Network` validates ``counts`` and ``widths`` against the table's shape."""
    table = fields.get_finite_array("table", dtype, None, None)
    counts = fields.get_finite_array("counts", np.int64, None)
    embedding = Embedding(table, counts, fields.get_finite_array("widths", np.int64, len(counts)))
    if not fields.has("basis"):
        return embedding
    basis, row_count = fields.get_object("basis"), len(table)
    parent_indices = basis.get_finite_array("links", np.int64, row_count, 3)
    is_in_bounds = ((parent_indices >= 0) & (parent_indices < row_count)).all()
    basis.require(is_in_bounds, "links", "has a row index outside the table")
    return embedding._replace(
        basis=HierarchicalBasis(
            base=basis.get_finite_array("base", dtype, *table.shape),
            parent_indices=parent_indices,
            factors=basis.get_finite_array("factors", None, row_count, 3),
            dropout=basis.get_finite_array("dropout", np.float64, len(counts)),
            scales=basis.get_finite_array("scales", dtype, 1, len(counts)),
            scale_gain=basis.get_finite_float("scale_gain"),
        )
    )
