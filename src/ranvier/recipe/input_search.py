"""The search for generated inputs: ratios, differences, products and crosses of two inputs.

Candidates are screened by how much of a quick model's out-of-fold residual they explain. The best
are kept only if that model then has a clearly lower out-of-fold loss.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ranvier import losses, threads
from ranvier.data.dataset import Dataset
from ranvier.data.splits import MIN_GROUPS, NO_FOLD, compute_time_edges
from ranvier.engine.boosting_kernels import sum_by_group
from ranvier.engine.predictor import compute_sample_losses
from ranvier.engine.tree_kernels import sum_above
from ranvier.recipe.config import SearchConfig, TaskSpec
from ranvier.recipe.generated_inputs import (
    ARITHMETIC,
    CROSS,
    MAX_CROSS_MAGNITUDE,
    GeneratedInput,
)
from ranvier.recipe.jobs import Job, run_jobs
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.trees import train_trees
from ranvier.simd.memory import allocate
from ranvier.typing import Array

_MIN_ROWS, _MIN_CLASS_ROWS, _MAX_CELLS = 200, 50, 1_000_000
_MAX_PAIRED_INPUTS, _MAX_CROSSED_INPUTS = 96, 16
_TIME_BLOCKS = 48
_MIN_DISTINCT_VALUES, _MAX_CROSS_CATEGORIES = 5, 100_003
_QUANTILES, _QUANTILE_ROWS = np.array([0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97]), 256
_SHORTLIST_SIZE, _INPUTS_PER_ROUND, _BLOCK_CELLS = 48, 6, 1 << 17
_ROWS_PER_THREAD = 4000
"""With fewer, scoring a candidate is mostly Python, which only one thread can run."""
_PRIOR_ROWS, _MIN_SCORE = 5, 6.0
"""The shrinkage of a bin's mean, and the standard deviations by which a gain must beat chance."""
_MIN_IMPROVEMENT, _MIN_STANDARD_ERRORS = 0.01, 3.5
"""The selection has seen the same rows, so the usual two standard errors would be too few."""


class SearchResult(NamedTuple):
    generated: tuple[GeneratedInput, ...] = ()
    explained_fraction: float = 1.0
    """The fraction of a constant prediction's loss that the quick model removes."""


class _ProbeResult(NamedTuple):
    losses: Array
    derivatives: Array
    """Shape (2, rows): each row's residual, and an estimate of its variance."""
    split_counts: Array
    """For each input, the number of splits on it, weighted towards the root."""
    explained_fraction: float


def search_inputs(
    task: TaskSpec,
    rows: Dataset,
    config: SearchConfig,
    seed: int,
    thread_count: int,
    should_stop: Callable[[], bool],
) -> SearchResult:
    """Search a sample of ``rows``, in rounds that continue while they find inputs."""
    rows, rng = rows.drop_zero_weight_rows(), np.random.default_rng(seed)
    max_rows = min(config.max_rows, _MAX_CELLS // max(len(task.categories), task.class_count))
    rows = rows.take(rng.permutation(len(rows.targets))[:max_rows])
    rows = _group_by_time(task, rows)
    has_one_group = rows.groups is not None and (rows.groups == rows.groups[0]).all()
    if len(rows.targets) < max(_MIN_ROWS, _MIN_CLASS_ROWS * task.class_count) or has_one_group:
        return SearchResult()
    columns, generated = np.ascontiguousarray(rows.inputs.T), tuple[GeneratedInput, ...]()
    probe = _run_probe(task, rows, generated, config, seed, thread_count)
    for _ in range(config.round_count):
        if should_stop():
            break
        ranking = np.argsort(-probe.split_counts[: len(columns)], kind="stable").tolist()
        ranking = [index for index in ranking if not task.is_constrained(index)]
        shortlist = [
            *_screen_arithmetic(
                columns,
                task.categories,
                ranking,
                probe.derivatives,
                config.screening_cells,
                thread_count,
            ),
            *_list_crosses(columns, task.categories, ranking),
        ]
        candidates = [
            item for item in shortlist if item not in generated and not _identifies_time(task, item)
        ]
        if not (selected := _select_inputs(candidates, columns, probe.derivatives, thread_count)):
            break
        trial = _run_probe(task, rows, generated + selected, config, seed, thread_count)
        gains = probe.losses - trial.losses
        standard_error = gains.std() / math.sqrt(len(gains))
        min_gain = max(
            _MIN_IMPROVEMENT * probe.losses.mean(), _MIN_STANDARD_ERRORS * standard_error
        )
        if not gains.mean() > min_gain:
            break
        generated, probe = generated + selected, trial
    return SearchResult(generated, probe.explained_fraction)


def _group_by_time(task: TaskSpec, rows: Dataset) -> Dataset:
    """Rows at one time share their noise, which an input could explain without predicting any
    other time. So validate on blocks of time, unless most rows are in groups already."""
    is_grouped = rows.groups is not None and 2 * len(np.unique(rows.groups)) < len(rows.groups)
    if is_grouped or not task.time_inputs:
        return rows
    times = rows.inputs[:, task.time_inputs[0].input_index]
    edges = compute_time_edges(np.nan_to_num(times), _TIME_BLOCKS)
    if len(edges) + 1 < MIN_GROUPS:
        return rows
    return rows._replace(groups=np.searchsorted(edges, times, "right"))


def _identifies_time(task: TaskSpec, item: GeneratedInput) -> bool:
    """A cross with the time, or two calendar features such as the weekday and the day of the
    year, would give each date its own embedding."""
    return any(
        start <= item.left < item.right < start + count
        or (item.operation == CROSS and start in (item.left, item.right))
        for start, _, count in task.time_inputs
    )


def _run_probe(
    task: TaskSpec,
    rows: Dataset,
    generated: tuple[GeneratedInput, ...],
    config: SearchConfig,
    seed: int,
    thread_count: int,
) -> _ProbeResult:
    """Cross-validate a few boosted trees."""
    data = PreparedData.prepare(task, rows, None, config.fold_count, seed, generated=generated)
    loss = data.target_transform.loss
    if not loss.is_multiclass:  # The targets keep the scaling and clipping of the task's loss.
        loss = losses.squared_error
        data = data.with_loss(loss)
    logits = np.tile(data.constant_logits.astype(np.float32), (len(data.folds), 1))
    constant_loss = data.target_transform.compute_mean_loss(logits, data.rows)
    split_counts = np.zeros((config.fold_count, len(data.binning.missing)))

    def run_fold(fold: int) -> Job[None]:
        training, held_out = data.split(fold)
        if len(training.targets) and len(held_out.targets):
            rng = np.random.default_rng([seed, fold])
            trees = yield from train_trees(data, config.probe, training, held_out, rng)
            logits[data.folds == fold] = yield from trees.compute_logits(held_out.inputs)
            split_counts[fold] = trees.count_splits()

    run_jobs([*map(run_fold, range(config.fold_count))], thread_count, round_robin=True)
    weights = (data.folds != NO_FOLD) * (1.0 if rows.weights is None else rows.weights)
    weights = weights / (weights.mean() or 1)
    predictions = data.target_transform.activation(logits)
    residuals = data.target_transform.expand(data.rows.targets) - predictions
    output = residuals.var(axis=0).argmax()
    residual, prediction = residuals[:, output], predictions[:, output]
    variance = prediction * (1 - prediction) if loss.is_multiclass else residual.var()
    derivatives = allocate(2, len(weights), np.float32)
    # The squared residual keeps a few outliers from looking like a pattern.
    derivatives[:] = residual * weights, (variance + residual**2) / 2 * weights**2
    sample_losses = compute_sample_losses(logits, data.rows.targets, loss) * weights
    explained_fraction = 1 - float(sample_losses.mean()) / (constant_loss or 1)
    return _ProbeResult(sample_losses, derivatives, split_counts.sum(axis=0), explained_fraction)


def _screen_arithmetic(
    columns: Array,
    categories: tuple[int, ...],
    ranking: list[int],
    derivatives: Array,
    max_cells: int,
    thread_count: int,
) -> list[GeneratedInput]:
    """Score every pair of the most used numeric inputs, and return the best."""
    row_count = columns.shape[1]
    max_count = min(_MAX_PAIRED_INPUTS, math.isqrt(2 * max_cells // (3 * row_count)))
    numeric = (
        index
        for index in ranking
        if not categories[index] and len(np.unique(columns[index])) >= _MIN_DISTINCT_VALUES
    )
    indices = sorted(itertools.islice(numeric, max_count))
    operands, totals = columns[indices], derivatives.sum(axis=1)
    block_size, prior = max(_BLOCK_CELLS // row_count, 1), _compute_prior_variance(derivatives)

    def score_pairs(position: int) -> dict[GeneratedInput, float]:
        """Pair the input at ``position`` with each later one."""
        left, gains = indices[position], dict[GeneratedInput, float]()
        block = allocate(min(block_size, len(indices)), row_count, np.float32)
        for (name, operation), start in itertools.product(
            ARITHMETIC.items(), range(position + 1, len(indices), block_size)
        ):
            rights = indices[start : start + block_size]
            values = block[: len(rights)]
            with np.errstate(all="ignore"):
                values[:] = operation(columns[left], operands[start : start + len(rights)])
            thresholds = _choose_thresholds(values)
            sums = np.zeros((len(values), 2 * thresholds.shape[1] + 4), np.float32)
            sums[:, :2] = totals
            sum_above(sums[:, 2:], values, thresholds, derivatives).run()
            by_bin = sums[:, :-2].astype(np.float64) - sums[:, 2:]
            variances = np.maximum(by_bin[:, 1::2], 0)
            block_gains = _score_bins(by_bin[:, ::2], variances, variances, prior)[0].tolist()
            candidates = (GeneratedInput(name, left, right) for right in rights)
            gains.update(zip(candidates, block_gains, strict=True))
        return gains

    by_position = threads.map_parallel(score_pairs, range(len(indices) - 1), thread_count)
    candidates = [item for gains in by_position for item in gains]
    order = np.argsort([-gain for gains in by_position for gain in gains.values()])
    return [candidates[index] for index in order[:_SHORTLIST_SIZE]]


def _choose_thresholds(values: Array) -> Array:
    """Return ascending thresholds for each row. NaN and a repeated quantile get their own bins."""
    sample = np.sort(values[:, :_QUANTILE_ROWS], axis=1)
    counts = np.count_nonzero(~np.isnan(sample), axis=1, keepdims=True)
    quantiles = np.take_along_axis(sample, (counts * _QUANTILES).astype(np.intp), axis=1)
    lowest = np.full((len(values), 1), -np.inf, values.dtype)
    return np.sort(np.hstack([lowest, np.nextafter(quantiles, -np.inf), quantiles]), axis=1)


def _list_crosses(
    columns: Array, categories: tuple[int, ...], ranking: list[int]
) -> Iterator[GeneratedInput]:
    """Pair the most used discrete inputs. An integer input also becomes a category by itself."""
    limits: dict[int, tuple[int, int]] = {}
    for index in ranking:
        distinct = np.unique(columns[index][~np.isnan(columns[index])])
        is_integer = ((distinct % 1 == 0) & (abs(distinct) < MAX_CROSS_MAGNITUDE)).all()
        if categories[index]:
            limits[index] = -1, categories[index] - 1
        elif is_integer and 1 < len(distinct) < columns.shape[1] / 4:
            limits[index] = int(distinct[0]), int(distinct[-1])
        if len(limits) == _MAX_CROSSED_INPUTS:
            break
    for left, right in itertools.combinations_with_replacement(sorted(limits), 2):
        if left != right or not categories[left]:
            bounds = *limits[left], *(limits[right] if left != right else (0, 0))
            count = (bounds[1] - bounds[0] + 1) * (bounds[3] - bounds[2] + 1)
            yield GeneratedInput(CROSS, left, right, bounds, min(count, _MAX_CROSS_CATEGORIES))


def _select_inputs(
    candidates: Sequence[GeneratedInput], columns: Array, derivatives: Array, thread_count: int
) -> tuple[GeneratedInput, ...]:
    """Select greedily, removing from the residuals what each selected input explains."""
    residuals, variances = derivatives.astype(np.float64)
    terms, prior = np.array([residuals, residuals**2]), _compute_prior_variance(derivatives)
    thread_count = min(thread_count, len(residuals) // _ROWS_PER_THREAD + 1)
    bins: dict[GeneratedInput, tuple[Array, Array]] = {}
    """Each row's bin, and each bin's sum of ``variances``."""

    def compute_gain(item: GeneratedInput) -> float | None:
        if item not in bins:
            codes = _assign_bins(item, columns)
            bins[item] = codes, np.bincount(codes, variances)
        codes, bin_variances = bins[item]
        sums = np.empty((len(bin_variances), 2))
        sum_by_group(sums, *terms[:, np.newaxis], codes).run()
        gain, score = _score_bins(sums[:, 0], sums[:, 1], bin_variances, prior)
        if score > _MIN_SCORE:
            return float(gain)
        del bins[item]
        return None

    selected: list[GeneratedInput] = []
    while len(selected) < _INPUTS_PER_ROUND:
        scored = zip(
            candidates, threads.map_parallel(compute_gain, candidates, thread_count), strict=True
        )
        if not (gains := {item: gain for item, gain in scored if gain is not None}):
            break
        selected.append(max(gains, key=gains.__getitem__))
        codes, bin_variances = bins[selected[-1]]
        totals = bin_variances + _PRIOR_ROWS * variances.mean()
        residuals = residuals - variances * (np.bincount(codes, residuals) / totals)[codes]
        terms[:] = residuals, residuals**2
        candidates = [item for item in gains if item not in selected]
    return tuple(selected)


def _assign_bins(item: GeneratedInput, columns: Array) -> Array:
    with np.errstate(all="ignore"):
        values = item.compute(columns[item.left], columns[item.right])
        if item.operation == CROSS:  # Number the categories that occur, with NaN first.
            codes = np.fmax(values + 1, 0).astype(np.intp)
            return np.asarray((np.cumsum(np.bincount(codes) > 0) - 1)[codes])
        values = values.astype(np.float32)
    bins: Array = np.searchsorted(_choose_thresholds(values[np.newaxis])[0], values)
    return bins


def _compute_prior_variance(derivatives: Array) -> float:
    return float(_PRIOR_ROWS * derivatives[1].mean() or 1)


def _score_bins(
    sums: Array, square_sums: Array, variances: Array, prior_variance: float
) -> tuple[Array, Array]:
    """Return the gain from fitting a mean to each bin beyond that of chance, and its z-score."""
    totals = variances + prior_variance
    gains = ((sums**2 - square_sums) / totals).sum(axis=-1)
    return gains, gains / np.sqrt(2 * ((variances / totals) ** 2).sum(axis=-1) + 1e-9)
