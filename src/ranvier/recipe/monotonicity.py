"""Monotonic constraints, as bounds on the parameters of an ordinary network.

Every input, unit and output has a direction. With 1 it never falls as a constrained input moves in
its own direction, with -1 it never rises, and with 0 it does not depend on any constrained input.
A constrained input's embedding is non-decreasing, and the weights' signs preserve the directions.
The bounds form a convex set, so averages of the parameters satisfy them too.
"""

import itertools

import numpy as np

from ranvier import activations, losses
from ranvier.engine.embedding import Embedding
from ranvier.engine.updates import ParameterBounds
from ranvier.network import Network
from ranvier.option_names import format_option
from ranvier.recipe.config import EnsembleConfig, TaskSpec
from ranvier.typing import Array

MONOTONIC_ACTIVATIONS = (
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "selu",
    "softplus",
    "softsign",
    "sigmoid",
    "tanh",
    "linear",
)
_UNIT_DIRECTIONS = (1, -1, 0, 0)
"""Repeated along a hidden layer. With ReLU, these add convex, concave and unconstrained terms."""


def validate_monotonic_task(task: TaskSpec, config: EnsembleConfig) -> None:
    """Raise a ValueError if the networks of ``config`` cannot guarantee ``task.directions``."""
    if not any(task.directions):
        return
    option = format_option("monotonic_cst")
    if task.class_count > 2:
        raise ValueError(f"{option} needs two classes or a regression; got {task.class_count}.")
    activation = config.plain.activation if config.plain else config.activation
    if activation and not _is_non_decreasing(activations.get(activation)):
        raise ValueError(
            f"{option} needs one of the non-decreasing activations"
            f" {', '.join(MONOTONIC_ACTIVATIONS)}; got {activations.get(activation)!r}."
        )
    link = losses.get(task.loss or losses.squared_error).link
    if link and not (task.class_count or link == activations.exp or _is_non_decreasing(link)):
        raise ValueError(
            f"{option} needs a loss with a non-decreasing link function; got {link!r}."
        )


def compute_bounds(net: Network, directions: Array) -> list[ParameterBounds]:
    """Return the bounds that make ``net`` monotonic in the inputs with non-zero ``directions``.

    Those inputs need a basis in which each knot's only parent is an adjacent knot.
    """
    if not directions.any():
        return []
    assert net.embedding is not None
    pattern = _UNIT_DIRECTIONS[: 2 if directions.all() else None]
    units = [np.resize(pattern, width) for width in net.sizes[1:-1]]
    bounds = _compute_embedding_bounds(net.embedding, directions != 0)
    return bounds + _compute_weight_bounds(net, directions, units)


def infer_weight_bounds(net: Network, directions: Array) -> list[ParameterBounds]:
    """Return the bounds that keep the directions that the units of a trained ``net`` have."""
    if not directions.any():
        return []
    assert net.embedding is not None
    layers = [np.repeat(directions, net.embedding.widths)]
    for weights in net.weights[:-1]:
        layers.append(np.sign(layers[-1] @ np.sign(weights)))
    return _compute_weight_bounds(net, directions, layers[1:])


def is_monotonic(net: Network, directions: Array) -> bool:
    """Whether the parameters of a folded ``net`` guarantee ``directions``, some of them not 0."""
    assert net.embedding is not None
    table, bounds = net.embedding.table, infer_weight_bounds(net, directions)
    return (
        all(map(_is_non_decreasing, net.activations[:-1]))
        and all(((lower <= values) & (values <= upper)).all() for values, lower, upper in bounds)
        and all(
            (np.diff(table[rows], axis=0) >= 0).all()
            for rows in get_knot_rows(net.embedding.counts, directions)
        )
    )


def get_knot_rows(counts: Array, directions: Array) -> list[slice]:
    """Return each constrained input's embedding rows, except the first, which is for NaN."""
    ends = np.cumsum(counts)
    return [
        slice(ends[index] - counts[index] + 1, ends[index]) for index in np.flatnonzero(directions)
    ]


def project_parameters(net: Network, directions: Array) -> None:
    """Clamp the parameters of ``net`` to `compute_bounds`, in place."""
    for values, lower, upper in compute_bounds(net, directions):
        values[...] = values.clip(lower, upper)


def fold_monotonic(net: Network, directions: Array) -> Network:
    """Return ``net.fold_parameters()``, monotonic regardless of training and of rounding errors."""
    project_parameters(net, directions)
    folded = net.fold_parameters()
    assert folded.embedding is not None
    table = folded.embedding.table
    for rows in get_knot_rows(folded.embedding.counts, directions):
        table[rows] = np.maximum.accumulate(table[rows])
    return folded


def _is_non_decreasing(activation: activations.Activation) -> bool:
    return activation in map(activations.get, MONOTONIC_ACTIVATIONS)


def _compute_weight_bounds(
    net: Network, directions: Array, unit_directions: list[Array]
) -> list[ParameterBounds]:
    assert net.embedding is not None
    has_classes = isinstance(net.activations[-1], activations.Axiswise)
    outputs = np.array([-1, 1]) if has_classes else np.ones(net.sizes[-1])
    layers, bounds = [np.repeat(directions, net.embedding.widths), *unit_directions, outputs], []
    for weights, (sources, targets) in zip(net.weights, itertools.pairwise(layers), strict=True):
        signs, is_free = np.outer(sources, targets), sources[:, np.newaxis] == 0
        lower = np.where(is_free | (signs < 0), -np.inf, 0.0)
        bounds.append(ParameterBounds(weights, lower, np.where(is_free | (signs > 0), np.inf, 0.0)))
    return bounds


def _compute_embedding_bounds(embedding: Embedding, is_constrained: Array) -> list[ParameterBounds]:
    """A coefficient can cancel its knot's step in the base table, but cannot reverse it."""
    basis, table = embedding.get_basis(), embedding.table
    lower, upper = np.full(table.shape, -np.inf), np.full(table.shape, np.inf)
    rows, parents, gains = *basis.parent_indices.T[:2], basis.factors[:, 0]
    is_bounded = np.repeat(is_constrained, embedding.counts) & (gains > 0)
    for limits, is_step in ((lower, rows > parents), (upper, rows < parents)):
        steps = np.flatnonzero(is_bounded & is_step)
        differences = basis.base[parents[steps]] - basis.base[rows[steps]]
        limits[rows[steps]] = differences / gains[steps, np.newaxis]
    min_scales = np.where(is_constrained, 0.0, -np.inf)[np.newaxis]
    return [
        ParameterBounds(table, lower, upper),
        ParameterBounds(basis.scales, min_scales, np.full(min_scales.shape, np.inf)),
    ]
