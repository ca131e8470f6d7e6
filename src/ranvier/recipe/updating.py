"""Continuing a fitted ensemble on new rows, without the rows that it was trained on.

Copies of each network train on the new rows, each without one fold, and rehearse synthetic rows
that the old network labels. The network then moves towards the mean of its copies, as far as the
loss on the held-out folds allows.
"""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ranvier import schedules, threads
from ranvier.data.dataset import Dataset
from ranvier.data.splits import NO_FOLD, assign_folds
from ranvier.engine.embedding import Embedding
from ranvier.engine.predictor import compute_sample_losses
from ranvier.exceptions import DivergedError
from ranvier.network import Network
from ranvier.option_names import format_option
from ranvier.recipe.config import MIN_TIME_LIMIT_SECONDS, EnsembleConfig
from ranvier.recipe.ensemble import Ensemble, HeldOutPredictions
from ranvier.recipe.ensemble_builder import compute_slopes
from ranvier.recipe.executor import LocalExecutor
from ranvier.recipe.input_extension import Extension, extend_inputs, replace_embedding
from ranvier.recipe.interval_updates import extend_time_effects, update_residuals
from ranvier.recipe.members import OPTIMIZER
from ranvier.recipe.monotonicity import get_knot_rows, infer_weight_bounds, is_monotonic
from ranvier.recipe.portfolio import choose_batch_size
from ranvier.recipe.rehearsal import draw_rehearsal_values
from ranvier.training import SessionConfig, TrainingSession
from ranvier.typing import Array

_FOLD_COUNT = 4
_REHEARSAL_RATIO, _MIN_REHEARSAL_ROWS = 2, 500
_EPOCHS, _MIN_STEPS, _LEARNING_RATE = 3, 100, 0.002
_NEW_ROW_GAIN, _RARE_ROWS = 15.0, 20
"""Multiplies the learning rate of a new embedding row; by half of this if few rows train it."""
_STEP_SIZES = np.linspace(0, 1, 11)
_STANDARD_ERRORS = 1.0
"""The longest step this close to the best is taken, since a mean of copies is better than the
single copies that the held-out rows evaluate."""


class _Job(NamedTuple):
    member_index: int
    fold: int


def update_ensemble(
    ensemble: Ensemble,
    old_categories: tuple[int, ...],
    categories: tuple[int, ...],
    rows: Dataset,
    config: EnsembleConfig,
    validation: Dataset | None = None,
    directions: tuple[int, ...] = (),
) -> Ensemble:
    """Return an ensemble that has also learned ``rows``. ``ensemble`` is not modified.

    Args:
        old_categories, categories: Each input's category count in ``ensemble`` and in ``rows``.
        config: Only its seed, threads, time limit and progress callback apply.
        validation: Rows that choose the step size, instead of folds of ``rows``.
        directions: The monotonic constraints to keep, as in `TaskSpec`.
    """
    input_directions = np.pad(
        np.array(directions, int), (0, len(ensemble.binning.missing) - len(directions))
    )
    if any(directions) and not _is_constrained(ensemble, input_directions):
        raise ValueError(
            f"The model was not fitted with this {format_option('monotonic_cst')}, and an update"
            f" cannot add a constraint. Fit on all rows with {format_option('warm_start', False)}."
        )
    rng = np.random.default_rng(config.seed)
    indices = np.arange(len(rows.targets)) if rows.weights is None else np.flatnonzero(rows.weights)
    rows = rows.take(indices)
    extension = extend_inputs(ensemble, rows.inputs, old_categories, categories)
    model = extend_time_effects(_allow_targets(extension.ensemble, rows.targets), rows.inputs)
    rehearsal_count = max(_REHEARSAL_RATIO * len(indices), _MIN_REHEARSAL_ROWS)
    rehearsal = draw_rehearsal_values(
        ensemble.binning, old_categories, rows.inputs, rehearsal_count, rng
    )
    transform = model.target_transform
    if validation is None:
        # As a matrix, classes are only strata: the old model also knows those of a single fold.
        strata = rows._replace(targets=rows.targets.reshape(len(indices), -1))
        folds = assign_folds(strata, _FOLD_COUNT, rng)
    else:
        rows = rows.concatenate(validation.drop_zero_weight_rows())
        indices = np.pad(indices, (0, len(rows.targets) - len(indices)), constant_values=-1)
        folds = np.where(indices < 0, 0, NO_FOLD)
    weights = rows.compute_relative_weights()
    targets = transform.encode(rows.targets, rows.inputs)
    encoded = Dataset(model.binning(rows.inputs), targets, weights)

    tuner = _FineTuner(
        extension._replace(ensemble=model), encoded, folds, rehearsal, config, input_directions
    )
    is_held_out = folds != NO_FOLD
    held_out, changes = encoded.take(is_held_out), tuner.compute_logit_changes()[is_held_out]
    logits = model.compute_logits(rows.inputs[is_held_out], config.threads).astype(np.float32)
    step_size = _select_step_size(model, logits, changes, held_out)
    logits += step_size * changes
    members = tuple(
        replace(member, network=tuner.interpolate_network(index, step_size))
        for index, member in enumerate(model.members)
    )
    slopes = None
    if model.slopes is not None:
        slopes = compute_slopes(model.binning, extension.is_numeric, members)
    residuals = None
    if not transform.loss.is_multiclass:
        residuals = update_residuals(model, logits, held_out, extension.is_numeric)
    if config.progress:
        config.progress(1.0)
    return replace(
        model,
        members=members,
        slopes=slopes,
        residuals=residuals,
        held_out_loss=transform.compute_mean_loss(logits, held_out),
        constant_loss=None,
        held_out=HeldOutPredictions(indices[is_held_out], logits, held_out._replace(inputs=None)),
    )


def _is_constrained(ensemble: Ensemble, directions: Array) -> bool:
    transform = ensemble.target_transform
    operands = [index for item in ensemble.binning.generated for index in (item.left, item.right)]
    operands += [transform.trend.input_index] if transform.trend else []
    return (
        not (transform.loss.is_multiclass and len(transform.scale) > 2)
        and not directions[operands].any()
        and all(is_monotonic(member.network, directions) for member in ensemble.members)
    )


def _allow_targets(ensemble: Ensemble, targets: Array) -> Ensemble:
    """Stop clipping an output at zero if ``targets`` has negative values for it."""
    transform = ensemble.target_transform
    if transform.loss.is_multiclass:
        return ensemble
    if ((transform.scale == 0) & (targets != transform.offset).any(axis=0)).any():
        raise ValueError(
            "The model was fitted on a constant target, so it cannot learn other values."
            " Fit a new model on all rows."
        )
    if transform.is_non_negative is None:
        return ensemble
    is_non_negative = transform.is_non_negative & (targets.min(axis=0) >= 0)
    return replace(ensemble, target_transform=replace(transform, is_non_negative=is_non_negative))


def _select_step_size(ensemble: Ensemble, logits: Array, changes: Array, rows: Dataset) -> float:
    loss, weights = ensemble.target_transform.loss, rows.compute_relative_weights()
    candidates = (logits + step_size * changes for step_size in _STEP_SIZES.tolist())
    losses = np.array([compute_sample_losses(x, rows.targets, loss) for x in candidates]) * weights
    with np.errstate(invalid="ignore"):
        increases = losses - losses[np.nan_to_num(losses.mean(axis=1), nan=np.inf).argmin()]
        margins = _STANDARD_ERRORS * increases.std(axis=1) / math.sqrt(len(logits))
        return float(_STEP_SIZES[increases.mean(axis=1) <= margins].max(initial=0))


class _FineTuner:
    """Trains copies of the members. Of many members, each has one copy, with its own fold."""

    def __init__(
        self,
        extension: Extension,
        rows: Dataset,
        folds: Array,
        rehearsal_values: Array,
        config: EnsembleConfig,
        directions: Array,
    ) -> None:
        self._ensemble, self._rows, self._folds = extension.ensemble, rows, folds
        self._seed, self._rehearsal = config.seed, self._ensemble.binning(rehearsal_values)
        self._deadline = time.monotonic() + (config.time_limit or math.inf)
        self._gains, self._directions = _compute_gains(extension, rows.inputs), directions
        for knot_rows in get_knot_rows(self._ensemble.binning.counts, directions):
            self._gains[knot_rows] = 0
        fold_ids, count = np.unique(folds[folds != NO_FOLD]).tolist(), len(self._ensemble.members)
        if count < len(fold_ids):
            jobs = [_Job(index, fold) for index in range(count) for fold in fold_ids]
        else:
            jobs = [_Job(index, fold_ids[index % len(fold_ids)]) for index in range(count)]
        # The keys are inserted here, so that their order does not depend on the threads.
        self._copies = {job: self._get_network(job.member_index) for job in jobs}
        threads.run_queue(self._train_copy, jobs, LocalExecutor().count_threads(config.threads))

    def compute_logit_changes(self) -> Array:
        """Return each row's change in logits, by the copies that did not train on the row."""
        members = self._ensemble.members
        changes = np.zeros((len(self._folds), members[0].network.sizes[-1]), np.float32)
        totals = np.full((len(self._folds), 1), np.finfo(np.float32).tiny)
        for (index, fold), net in self._copies.items():
            is_held_out, member = self._folds == fold, members[index]
            inputs = self._rows.inputs[is_held_out]
            change = net.scores(inputs, 1) - member.network.scores(inputs, 1)
            changes[is_held_out] += member.weight * change
            totals[is_held_out] += member.weight
        return np.asarray(changes / totals)

    def interpolate_network(self, member_index: int, step_size: float) -> Network:
        """Return the member's network, moved by ``step_size`` towards the mean of its copies."""
        net = self._get_network(member_index).copy()
        copies = [x for job, x in self._copies.items() if job.member_index == member_index]
        for array, *tuned in zip(*(x.get_arrays() for x in (net, *copies)), strict=True):
            array += step_size * (np.mean(tuned, axis=0) - array)
        return net

    def _get_network(self, member_index: int) -> Network:
        return self._ensemble.members[member_index].network

    def _train_copy(self, job: _Job, thread_count: int, cancelled: object) -> None:
        old, transform = self._get_network(job.member_index), self._ensemble.target_transform
        assert old.embedding is not None
        rows = self._rows.take(self._folds != job.fold)
        rehearsal = Dataset(self._rehearsal, old(self._rehearsal, thread_count))
        rows = rows._replace(targets=transform.expand(rows.targets)).concatenate(rehearsal)
        batch_size = choose_batch_size(len(rows.targets))
        epochs = max(_EPOCHS, round(_MIN_STEPS * batch_size / len(rows.targets)))
        seconds = max(self._deadline - time.monotonic(), MIN_TIME_LIMIT_SECONDS)
        config = SessionConfig(
            loss=transform.loss,
            optimizer=OPTIMIZER,
            learning_rate=_LEARNING_RATE,
            epochs=epochs,
            batch_size=batch_size,
            schedule=schedules.Cosine(epochs, warmup=epochs / 10),
            threads=thread_count,
            seed=(self._seed << 16) + job.member_index * _FOLD_COUNT + job.fold,
            time_limit=None if math.isinf(seconds) else seconds,
            callbacks=[lambda run: bool(cancelled)],
        )
        net = replace_embedding(old, _add_gains(old.embedding, self._gains))
        bounds = infer_weight_bounds(net, self._directions)
        session = TrainingSession(
            net, rows.inputs, rows.targets, config, sample_weight=rows.weights, bounds=bounds
        )
        stop_reason = session.run_epochs().stop_reason
        if stop_reason == "interrupted":
            raise KeyboardInterrupt
        if stop_reason == "diverged":
            raise DivergedError("the update diverged: check the new rows for extreme targets")
        self._copies[job] = net.fold_parameters()


def _compute_gains(extension: Extension, positions: Array) -> Array:
    """Return the factor of each embedding row's learning rate.

    The curve of a number within its old range is frozen, since the old rows determine it better.
    """
    counts = extension.ensemble.binning.counts
    row_indices = np.rint(positions).astype(np.intp) + np.cumsum(counts) - counts
    frequencies = np.bincount(row_indices.ravel(), minlength=counts.sum())
    is_numeric = np.repeat(extension.is_numeric, counts)
    is_new = extension.is_new & ~(is_numeric & (extension.ensemble.slopes is not None))
    return np.where(is_new, _NEW_ROW_GAIN * frequencies / (frequencies + _RARE_ROWS), ~is_numeric)


def _add_gains(embedding: Embedding, gains: Array) -> Embedding:
    """Return an equal embedding whose coefficients, times ``gains``, are changes to its table."""
    basis = embedding.get_basis()._replace(base=embedding.table)
    basis.factors[:, 0] = gains
    return embedding._replace(table=np.zeros_like(embedding.table), basis=basis)
