"""Adding embedding rows for new categories and wider ranges, without changing any prediction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ranvier.engine.embedding import Embedding
from ranvier.network import Network
from ranvier.recipe.binning import Binning
from ranvier.recipe.ensemble import Ensemble
from ranvier.recipe.error_scales import ScaleTerm
from ranvier.recipe.generated_inputs import CROSS, GeneratedInput, append_generated
from ranvier.typing import Array

_ROWS_PER_KNOT, _MAX_NEW_KNOTS = 300, 4
"""The knots that one update adds at each end of an input's range."""
_MAX_REMAPPED_PAIRS = 1 << 14
"""A cross with more pairs is kept, so a new category shares the pairs of the rarest old one."""


class _ExtendedInput(NamedTuple):
    knots: Array
    positions: Array
    missing: float
    sources: Array
    """For each embedding row, the index of the input's old row that it starts from."""
    is_new: Array
    distances: Array
    """For each embedding row, its signed distance beyond the old range, in units of that range."""


class Extension(NamedTuple):
    ensemble: Ensemble
    """Its temperature is 1."""
    is_numeric: Array
    """For each input, including the generated ones."""
    is_new: Array
    """For each embedding row, whether it stands for values that the old model has not learned."""


def extend_inputs(
    ensemble: Ensemble, values: Array, old_categories: tuple[int, ...], categories: tuple[int, ...]
) -> Extension:
    """Extend ``ensemble`` to ``values``, whose new category codes follow the old ones."""
    old = ensemble.binning
    crosses = [_extend_cross(item, old_categories, categories) for item in old.generated]
    generated = tuple(item for item, _ in crosses)
    old_codes = [
        *map(_get_old_codes, old_categories, categories, strict=True),
        *(x for _, x in crosses),
    ]
    inputs = [
        _extend_categorical(old, index, column, codes)
        if len(codes)
        else _extend_numeric(old, index, column)
        for index, (column, codes) in enumerate(
            zip(append_generated(values, generated).T, old_codes, strict=True)
        )
    ]
    knots, positions, missing, sources, is_new, distances = zip(*inputs, strict=True)
    starts = np.cumsum([0, *map(len, knots)])
    binning = Binning(
        np.concatenate(knots), np.concatenate(positions), starts, np.array(missing), generated
    )
    members = tuple(
        replace(member, network=_extend_network(member.network, ensemble, sources, distances))
        for member in ensemble.members
    )
    if residuals := ensemble.residuals:
        terms = (_remap_term(term, sources[term.input_index]) for term in residuals.scale_terms)
        residuals = replace(residuals, scale_terms=tuple(terms))
    extended = replace(
        ensemble, binning=binning, members=members, temperature=1.0, residuals=residuals
    )
    is_numeric = np.array([not len(codes) for codes in old_codes])
    return Extension(extended, is_numeric, np.concatenate(is_new))


def _get_old_codes(old_count: int, count: int) -> Array:
    """Return the old model's code for each category: -1 for a new one."""
    return np.pad(np.arange(old_count), (0, count - old_count), constant_values=-1)


def _extend_cross(
    item: GeneratedInput, old_categories: tuple[int, ...], categories: tuple[int, ...]
) -> tuple[GeneratedInput, Array]:
    """Return a cross that includes the new categories, and the old code of each of its pairs."""
    unchanged = item, np.arange(item.category_count)
    if item.operation != CROSS:
        return unchanged
    limits, old_values = list[int](), []
    for index, (low, high) in (item.left, item.limits[:2]), (item.right, item.limits[2:]):
        added_count = categories[index] - old_categories[index]
        if high + 1 < old_categories[index] or high - low >= _MAX_REMAPPED_PAIRS:
            return unchanged
        limits += low, high + added_count
        old_values.append(np.pad(np.arange(low, high + 1), (0, added_count), constant_values=-1))
    left, right = old_values
    if tuple(limits) == item.limits or len(left) * len(right) > _MAX_REMAPPED_PAIRS:
        return unchanged
    codes = item.compute(left[:, np.newaxis], right).ravel()
    return item._replace(limits=tuple(limits), category_count=len(codes)), codes


def _extend_categorical(old: Binning, index: int, codes: Array, old_codes: Array) -> _ExtendedInput:
    count, missing = len(old_codes), 0.0
    sources = np.append(0.0, old_codes + 1)
    if old.missing[index] or np.isnan(codes).any():
        sources, missing = np.append(sources, old.missing[index]), count + 1.0
    is_new = (sources == 0) & (np.arange(len(sources)) > 0)
    knots, positions = np.array([-1.0, count - 1]), np.array([0.0, count])
    return _ExtendedInput(knots, positions, missing, sources, is_new, np.zeros(len(sources)))


def _extend_numeric(old: Binning, index: int, column: Array) -> _ExtendedInput:
    knots, missing = old.get_knots(index), float(old.missing[index])
    positions = old.positions[old.starts[index] : old.starts[index + 1]]
    if positions[0] == positions[-1]:  # A constant input has no range to extend.
        return _ExtendedInput(
            knots, positions, missing, np.arange(2.0), np.zeros(2, bool), np.zeros(2)
        )
    below, above = (
        _select_knots(column[column < knots[0]]),
        _select_knots(column[column > knots[-1]]),
    )
    extended = np.concatenate([below, knots, above])
    clamped = extended.clip(knots[0], knots[-1])
    sources = np.pad(positions, (len(below), len(above)), mode="edge")
    with np.errstate(over="ignore"):
        distances = np.append(0, (extended / 2 - clamped / 2) / (knots[-1] / 2 - knots[0] / 2))
    is_missing_new = bool(missing) and np.isnan(column).any()
    sources, is_new = np.append(missing, sources), np.append(is_missing_new, extended != clamped)
    missing = missing + len(below) if missing and not is_missing_new else 0.0
    positions = np.arange(1.0, len(extended) + 1)
    return _ExtendedInput(extended, positions, missing, sources, is_new, distances)


def _select_knots(values: Array) -> Array:
    """Return quantiles of ``values``, including both extremes."""
    count = min(2 + len(values) // _ROWS_PER_KNOT, _MAX_NEW_KNOTS) if len(values) else 0
    indices = np.linspace(0, len(values) - 1, count).astype(np.intp)
    return np.unique(np.sort(values)[indices])


def _extend_network(
    net: Network, ensemble: Ensemble, sources: Sequence[Array], distances: Sequence[Array]
) -> Network:
    assert net.embedding is not None
    old, tables = net.embedding.fold_parameters(), []
    for table, rows, offsets in zip(
        np.split(old.table, old.starts[1:]), sources, distances, strict=True
    ):
        tables.append(table[rows.astype(np.intp)])
        if ensemble.slopes is not None:  # A linear model continues beyond its range.
            tables[-1] += np.outer(offsets, table[-1] - table[1])
    embedding = Embedding(np.concatenate(tables), np.array(list(map(len, tables))), old.widths)
    extended = replace_embedding(net, embedding)
    extended.weights[-1] /= ensemble.temperature
    extended.biases[-1] /= ensemble.temperature
    return extended


def _remap_term(term: ScaleTerm, sources: Array) -> ScaleTerm:
    log_factors = np.interp(sources, term.positions, term.log_factors)
    return term._replace(positions=np.arange(float(len(sources))), log_factors=log_factors)


def replace_embedding(net: Network, embedding: Embedding) -> Network:
    """Return a copy of ``net`` with ``embedding``, which has the same widths."""
    *hidden_activations, output_activation = net.activations
    copy = Network.create_zeros(
        net.sizes, hidden_activations, output_activation, embedding=embedding
    )
    copy.weights, copy.biases = net.weights, net.biases
    return copy
