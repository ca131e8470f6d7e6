"""Building an ensemble from trained members."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.exceptions import DivergedError
from ranvier.recipe.binning import Binning
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.ensemble import Ensemble, HeldOutPredictions, Member
from ranvier.recipe.members import MemberResult
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.residuals import ConformalResiduals
from ranvier.recipe.selection import EnsembleSelection, select_ensemble
from ranvier.typing import Array

WeightedMembers = Sequence[tuple[MemberResult, float]]
"""The members that represent one candidate, with their relative weights."""


class Candidate(NamedTuple):
    """The members with one configuration, and their out-of-fold logits."""

    members: list[MemberResult]
    logits: Array
    is_scored: Array


class SelectionResult(NamedTuple):
    candidates: list[Candidate]
    selection: EnsembleSelection
    held_out: Dataset


def evaluate_candidates(data: PreparedData, members: Sequence[MemberResult]) -> SelectionResult:
    """Group ``members`` into candidates, and select among those.

    A candidate is dropped if the time limit left it with fewer folds than the first.
    """
    by_config: dict[MemberConfig, list[MemberResult]] = {}
    for member in members:
        if np.isfinite(member.logits).all():
            by_config.setdefault(member.job.config, []).append(member)
    if not by_config:
        raise DivergedError("training diverged: use a lower learning rate, or another activation")
    candidates = [_create_candidate(data, group) for group in by_config.values()]
    is_scored = candidates[0].is_scored
    candidates = [candidate for candidate in candidates if candidate.is_scored[is_scored].all()]
    held_out = data.rows.take(is_scored)
    logits = [candidate.logits[is_scored] for candidate in candidates]
    selection = select_ensemble(logits, held_out, data.target_transform, data.constant_logits)
    return SelectionResult(candidates, selection, held_out)


def build_ensemble(
    data: PreparedData,
    result: SelectionResult,
    replacements: Mapping[int, WeightedMembers] | None = None,
) -> Ensemble:
    """``replacements`` maps a candidate's index to the members to use instead of its own."""
    candidates, selection, held_out = result
    transform, inverse_temperature = data.target_transform, float(selection.factors.sum())
    members = []
    for index in np.flatnonzero(selection.factors).tolist():
        weighted_members = (replacements or {}).get(index) or [
            (member, 1.0) for member in candidates[index].members
        ]
        total_weight = sum(weight for _, weight in weighted_members)
        unit_weight = selection.factors[index] / inverse_temperature / total_weight
        for (job, network, history, _), weight in weighted_members:
            # The temperature must scale only the difference from the constant logits.
            network.biases[-1] += selection.intercept / inverse_temperature - data.constant_logits
            members.append(Member(network, float(unit_weight * weight), job.config, history))
    members.sort(key=lambda member: -member.weight)

    residuals = loss = constant_loss = None
    if len(held_out.targets):
        constant_logits = np.broadcast_to(data.constant_logits, selection.logits.shape)
        loss = transform.compute_mean_loss(selection.logits, held_out)
        constant_loss = transform.compute_mean_loss(constant_logits, held_out)
        if not transform.loss.is_multiclass:
            predictions = transform.decode(selection.logits)
            targets = held_out.targets * transform.scale + transform.offset
            residuals = ConformalResiduals.fit(
                predictions,
                targets,
                held_out.weights,
                held_out.inputs,
                data.embedding_spec.is_numeric,
                [drift.input_index for drift in data.drifts],
            )
    spec = data.embedding_spec
    slopes = compute_slopes(data.binning, spec.is_numeric, members) if spec.is_linear else None
    temperature = 1 / inverse_temperature
    assert data.row_indices is not None
    row_indices = data.row_indices[candidates[0].is_scored]
    return Ensemble(
        data.binning,
        tuple(members),
        transform,
        temperature,
        residuals,
        loss,
        constant_loss,
        slopes,
        drifts=data.drifts,
        held_out=HeldOutPredictions(row_indices, selection.logits, held_out._replace(inputs=None)),
    )


def _create_candidate(data: PreparedData, members: list[MemberResult]) -> Candidate:
    logits = np.zeros((len(data.folds), len(data.constant_logits)), np.float32)
    counts = np.zeros((len(logits), 1), np.float32)
    for member in members:
        row_indices = np.flatnonzero(data.folds == member.job.fold)
        logits[row_indices] += member.logits
        counts[row_indices] += 1
    is_scored = counts[:, 0] > 0
    logits[is_scored] /= counts[is_scored]
    return Candidate(members, logits, is_scored)


def compute_slopes(binning: Binning, is_numeric: Array, members: Sequence[Member]) -> Array:
    """Return `Ensemble.slopes`. Every network must be affine in its numeric inputs."""
    lowest, highest = binning.limits
    first_rows = binning.positions[binning.starts[:-1]].astype(np.intp)
    last_rows = binning.positions[binning.starts[1:] - 1].astype(np.intp)
    differences = []
    for member in members:
        embedding, (first_weights, *other_weights) = (
            member.network.embedding,
            member.network.weights,
        )
        assert embedding is not None
        table, starts, widths = embedding.table, embedding.starts, embedding.widths
        change = table[starts + last_rows].astype(np.float64) - table[starts + first_rows]
        change = change[np.arange(table.shape[1]) < widths[:, np.newaxis]]
        change = np.add.reduceat(change[:, np.newaxis] * first_weights, np.cumsum(widths) - widths)
        for weights in other_weights:
            change = change @ weights
        differences.append(member.weight * change)
    # Halving first keeps the difference of two finite numbers finite.
    half_ranges = np.where(is_numeric, highest / 2 - lowest / 2, np.inf)
    slopes: Array = np.sum(differences, axis=0) / 2 / half_ranges[:, np.newaxis]
    return slopes
