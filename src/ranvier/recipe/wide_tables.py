"""The recipe for a table with few rows per input.

Linear models read every input. Networks and trees read only the highest-ranked ones, and each fold
ranks the inputs on its own training rows, so the held-out logits stay unbiased.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ranvier import losses
from ranvier.data.dataset import Dataset
from ranvier.engine.embedding import Embedding
from ranvier.network import Network
from ranvier.recipe.config import EnsembleConfig, MemberConfig, TaskSpec, TreeConfig
from ranvier.recipe.ensemble import Ensemble
from ranvier.recipe.ensemble_builder import Candidate, SelectionResult, build_ensemble
from ranvier.recipe.jobs import Job, JobScheduler
from ranvier.recipe.linear_models import IS_DENSE, LinearFeatures, LinearProblem
from ranvier.recipe.members import MemberJob, MemberResult
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.selection import EnsembleSelection, select_ensemble
from ranvier.recipe.target_transform import DEFAULT_LOSSES
from ranvier.recipe.trees import train_trees
from ranvier.training import History
from ranvier.typing import Array

_MIN_INPUTS, _MAX_ROWS_PER_INPUT, _MIN_ROWS, _MAX_CLASSES = 300, 2.5, 20, 40
_MIN_INPUTS_PER_ROW = 4
_ROWS_PER_SELECTED_INPUT, _MIN_SELECTED_INPUTS = 20, 20
_MIN_Z_SCORE, _MAX_SIGNIFICANT_FRACTION = 4.0, 1 / 3
"""If more of the inputs than this fraction correlate with the targets, all are kept."""
_FULL_WEIGHT_FRACTION = 0.15
"""Below this fraction of the selected inputs, a weight falls as the square root of the rank."""
_RANKING_TREES = TreeConfig(
    60,
    0.15,
    5,
    l2=10,
    min_leaf_hessian=1,
    row_fraction=0.7,
    column_fraction=0.3,
    max_candidate_count=1024,
)
_DENSE_ODDS, _VERY_WIDE_DENSE_ODDS = 2.0, 15.0
"""The prior odds on a model that reads all inputs. Among very many, some fit by chance."""
_MAX_EVIDENCE_ROWS = 100
_LINEAR_JOB = MemberJob(MemberConfig(hidden=()), None, 0)


class _FoldResult(NamedTuple):
    scores: list[Array]
    """Several measures of each input's importance."""
    significant_fraction: float
    parameters: Array
    """Those of each linear model, with shape (models, features + 1, outputs)."""


def is_wide(task: TaskSpec, row_count: int, config: EnsembleConfig) -> bool:
    """Whether to use `fit_wide`. It cannot follow a requested architecture, loss or constraint."""
    is_default_loss = not task.loss or losses.get(task.loss) in DEFAULT_LOSSES
    is_requested = config.plain or config.width or config.activation or config.depth is not None
    return (
        len(task.categories) >= max(_MIN_INPUTS, row_count / _MAX_ROWS_PER_INPUT)
        and row_count >= _MIN_ROWS
        and task.class_count <= _MAX_CLASSES
        and is_default_loss
        and not is_requested
        and not any(task.directions)
    )


def is_very_wide(data: PreparedData) -> bool:
    return len(data.embedding_spec.counts) >= _MIN_INPUTS_PER_ROW * data.row_count


def fit_wide(
    data: PreparedData,
    fit_narrow: Callable[[PreparedData], Ensemble],
    refits_all_rows: bool,
    seed: int,
    thread_count: int,
    deadline: float,
) -> Ensemble:
    """Blend linear models with ``fit_narrow``'s model of the highest-ranked inputs.

    After the `time.monotonic` value ``deadline``, the trees that rank the inputs stop early.
    """
    features = LinearFeatures.from_data(data)
    folds = [*range(data.fold_count), *([None] if refits_all_rows else [])]
    results = _fit_folds(data, features, folds, seed, thread_count, deadline)
    # The last row ranks the inputs for the models that train on all rows.
    ranks = np.array(
        [_merge_rankings(x.scores) for x in (*results[: data.fold_count], results[-1])]
    )
    input_weights = _compute_input_weights(ranks, data.row_count)
    if results[-1].significant_fraction > _MAX_SIGNIFICANT_FRACTION and not is_very_wide(data):
        input_weights = np.ones(ranks.shape)
    selected = np.flatnonzero(input_weights.any(axis=0))
    narrow = fit_narrow(data.select_inputs(selected, input_weights[:, selected]))

    model_count, _, output_count = results[0].parameters.shape
    logits = np.zeros((model_count, len(data.folds), output_count), np.float32)
    for fold, (*_, parameters) in enumerate(results[: data.fold_count]):
        values = features.values[data.folds == fold]
        logits[:, data.folds == fold] = np.einsum("rf,mfo->mro", values, parameters[:, :-1])
        logits[:, data.folds == fold] += parameters[:, -1:]
    assert narrow.held_out is not None
    assert data.row_indices is not None
    narrow_logits, origin = narrow.held_out.logits, data.constant_logits
    is_scored = np.isin(data.row_indices, narrow.held_out.row_indices)
    held_out = data.rows.take(is_scored)
    odds = _VERY_WIDE_DENSE_ODDS if is_very_wide(data) else _DENSE_ODDS
    linear = _blend(data, list(logits[:, is_scored]), held_out, np.where(IS_DENSE, odds, 1))
    parameters = np.einsum("m,mfo->fo", linear.factors, results[-1].parameters)
    parameters[-1] += linear.intercept - linear.factors.sum() * origin
    network = features.create_network(data, parameters)

    linear_member = MemberResult(_LINEAR_JOB, network, History(), linear.logits)
    weighted_members = _restore_inputs(narrow, narrow_logits, selected, len(ranks[0]))
    candidates = [
        Candidate([member for member, _ in weighted_members], narrow_logits, is_scored),
        Candidate([linear_member], linear.logits, is_scored),
    ]
    selection = _blend(data, [narrow_logits, linear.logits], held_out, np.array([1, odds]))
    result = SelectionResult(candidates, selection, held_out)
    ensemble = build_ensemble(data, result, {0: weighted_members})
    is_distilled = narrow.is_distilled and bool(ensemble.members[0].config.hidden)
    return replace(ensemble, is_distilled=is_distilled)


def _fit_folds(
    data: PreparedData,
    features: LinearFeatures,
    folds: list[int | None],
    seed: int,
    thread_count: int,
    deadline: float,
) -> list[_FoldResult]:
    from threadpoolctl import threadpool_limits

    linear_data = replace(data, rows=data.rows._replace(inputs=features.values))

    def fit_linear_models(fold: int | None) -> _FoldResult:
        problem = LinearProblem(data, linear_data.split(fold)[0])
        sparse = problem.solve_elastic_net()
        parameters = np.array(list(map(problem.to_parameters, (*problem.solve_ridge(), *sparse))))
        by_feature = problem.z_scores, abs(sparse).sum(axis=(0, 2))
        scores = list(map(features.reduce_by_input, by_feature))
        return _FoldResult(scores, float(np.mean(scores[0] > _MIN_Z_SCORE)), parameters)

    def count_splits(fold: int) -> Job[Array]:
        # Without held-out rows, these trees cannot depend on the fold's targets.
        rows, rng = data.split(fold)[0], np.random.default_rng([seed, fold])
        trees = yield from train_trees(
            data, _RANKING_TREES, rows, None, rng, lambda: time.monotonic() > deadline
        )
        return trees.count_splits()

    # One BLAS thread makes the result independent of the processor count.
    with threadpool_limits(1, "blas"), JobScheduler(thread_count) as scheduler:
        linear_futures = [scheduler.submit(partial(fit_linear_models, fold)) for fold in folds]
        tree_futures = [scheduler.submit(count_splits(fold)) for fold in range(data.fold_count)]
        scheduler.finish()
    results, split_counts = [x.result() for x in linear_futures], [x.result() for x in tree_futures]
    for result, counts in zip(results, [*split_counts, np.sum(split_counts, axis=0)], strict=False):
        result.scores.append(counts)
    return results


def _blend(
    data: PreparedData, candidates: list[Array], held_out: Dataset, prior: Array
) -> EnsembleSelection:
    """Multiply ``prior`` by each candidate's likelihood on `_MAX_EVIDENCE_ROWS` rows, and select.

    With few rows the weights stay near the prior, and some of these candidates only add noise.
    """
    transform, origin = data.target_transform, data.constant_logits
    calibrated = (select_ensemble([x], held_out, transform, origin).logits for x in candidates)
    mean_losses = np.array([transform.compute_mean_loss(x, held_out) for x in calibrated])
    if not transform.loss.is_multiclass:  # The negative log-likelihood of Gaussian residuals.
        mean_losses = np.log(np.maximum(mean_losses, np.finfo(np.float32).tiny)) / 2
    row_count = min(len(held_out.targets), _MAX_EVIDENCE_ROWS)
    prior = prior * np.exp(row_count * (mean_losses.min() - mean_losses))
    return select_ensemble(candidates, held_out, transform, origin, prior)


def _merge_rankings(scores: list[Array]) -> Array:
    """Rank the inputs by the sum of their reciprocal ranks under each of ``scores``."""

    def compute_ranks(values: Array) -> Array:
        return np.argsort(np.argsort(-values, kind="stable"))

    return compute_ranks(np.sum([(x > 0) / (compute_ranks(x) + 1) for x in scores], axis=0))


def _compute_input_weights(ranks: Array, row_count: int) -> Array:
    count = max(row_count // _ROWS_PER_SELECTED_INPUT, _MIN_SELECTED_INPUTS)
    weights = np.sqrt(np.minimum(_FULL_WEIGHT_FRACTION * count / (ranks + 1), 1))
    return np.where(ranks < count, weights, 0)


def _restore_inputs(
    ensemble: Ensemble, logits: Array, selected: Array, input_count: int
) -> list[tuple[MemberResult, float]]:
    """Return weighted members that take all inputs, and whose weighted mean has the same logits."""
    members = []
    factor = sum(member.weight for member in ensemble.members) / ensemble.temperature
    for member in ensemble.members:
        network = _pad_inputs(member.network, selected, input_count)
        network.weights[-1] *= factor
        network.biases[-1] *= factor
        job = MemberJob(member.config, None, 0)
        members.append((MemberResult(job, network, member.history, logits), member.weight))
    return members


def _pad_inputs(network: Network, selected: Array, input_count: int) -> Network:
    """Return a copy of ``network`` that reads the inputs at ``selected``, and ignores the rest."""
    assert network.embedding is not None
    narrow, is_selected = network.embedding, np.isin(np.arange(input_count), selected)
    counts, widths = np.full(input_count, 2), np.ones(input_count, np.int64)
    counts[selected], widths[selected] = narrow.counts, narrow.widths
    table = np.zeros((counts.sum(), narrow.table.shape[1]), network.dtype)
    table[np.repeat(is_selected, counts)] = narrow.table
    first_weights = np.zeros((widths.sum(), network.sizes[1]), network.dtype)
    first_weights[np.repeat(is_selected, widths)] = network.weights[0]
    *hidden_activations, output = network.activations
    sizes, embedding = [len(first_weights), *network.sizes[1:]], Embedding(table, counts, widths)
    padded = Network.create_zeros(sizes, hidden_activations, output, embedding=embedding)
    padded.weights, padded.biases = [first_weights, *network.weights[1:]], list(network.biases)
    return padded
