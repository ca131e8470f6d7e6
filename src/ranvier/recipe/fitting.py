"""The stages of the recipe.

Cross-validation trains several configurations on every fold, and their held-out logits select an
ensemble. The refit then trains the selected configurations again: on all rows if possible, and for
longer if they were still improving. Last, that ensemble and some trees teach one network. The
trees depend on no network, so they train on the threads that the networks leave idle.
"""

import itertools
import math
import statistics
import time
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.data.splits import NO_FOLD
from ranvier.recipe import portfolio
from ranvier.recipe.backtest import fit_time_effects
from ranvier.recipe.config import EnsembleConfig, TaskSpec
from ranvier.recipe.distillation import Distiller
from ranvier.recipe.ensemble import Ensemble
from ranvier.recipe.ensemble_builder import (
    Candidate,
    SelectionResult,
    WeightedMembers,
    build_ensemble,
    evaluate_candidates,
)
from ranvier.recipe.executor import Executor, LocalExecutor
from ranvier.recipe.input_search import SearchResult, search_inputs
from ranvier.recipe.jobs import JobScheduler
from ranvier.recipe.members import MemberJob, MemberResult
from ranvier.recipe.monotonicity import validate_monotonic_task
from ranvier.recipe.portfolio import CostModel
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.presets import get_preset
from ranvier.recipe.shards import Shards
from ranvier.recipe.teacher import TreeCrossValidation, build_teacher
from ranvier.recipe.transfer_set import RowSampler
from ranvier.recipe.wide_tables import fit_wide, is_very_wide, is_wide
from ranvier.typing import Array

MAX_REFIT_ROWS, _MIN_HELD_OUT_FRACTION = 300_000, 0.03
"""In a larger table, the refit keeps validating unless more than this fraction is held out."""
_SEARCH_TIME_FRACTION, _CV_TIME_FRACTION = 0.1, 0.65
"""The search's fraction of the time limit, and cross-validation's of the networks' time."""
_RANKING_TIME_FRACTION = 0.3
"""The fraction of the time limit in which a wide table's inputs are ranked."""
_NETWORKS_END, _TREES_END = 0.55, 0.7
"""With distillation, the fractions of the time limit and of the progress where these stages end."""
_COST_PER_SECOND = 1e10
"""A slow core's speed, which budgets cross-validation. The refit uses the measured speed."""
_REFIT_BUDGET_FRACTION = 0.8
_LATE_EPOCH_FRACTION = 0.7
"""A member whose best epoch is this late in its schedule was still improving."""
_MIN_STUDENT_THREADS = 2
_ALL_ROWS_WEIGHT = 2.0
"""The weight of a member trained on all rows, relative to a cross-validation member."""


def fit(
    task: TaskSpec,
    rows: Dataset,
    config: EnsembleConfig,
    validation: Dataset | None = None,
    executor: Executor | None = None,
) -> Ensemble:
    """Fit an ensemble. Without a time limit, it is the same on any executor and thread count.

    Args:
        task: The input types, the class count and the loss.
        rows: The training rows.
        config: The effort, the time limit, the seed and overrides of the architecture.
        validation: Rows to validate on, instead of holding out some of ``rows``.
        executor: Where members train. By default, on this process's threads.
    """
    start_time, fold_count = time.monotonic(), get_preset(config).fold_count
    data = prepare_data(task, rows, validation, fold_count, config)
    held_out_count = int(np.sum(data.folds != NO_FOLD)) if validation is None else None
    executor = executor or LocalExecutor()
    if not is_wide(task, len(rows.targets), config) or held_out_count == 0:
        return _Fitter(data, config, executor, held_out_count, start_time).run()

    def fit_narrow(narrow_data: PreparedData) -> Ensemble:
        now = time.monotonic()
        remaining_config = replace(
            config.subtract_elapsed(now - start_time), is_very_wide=is_very_wide(data)
        )
        return _Fitter(narrow_data, remaining_config, executor, held_out_count, now).run()

    deadline = start_time + _RANKING_TIME_FRACTION * (config.time_limit or math.inf)
    thread_count = LocalExecutor().count_threads(config.threads)
    return fit_wide(data, fit_narrow, validation is None, config.seed, thread_count, deadline)


def prepare_data(
    task: TaskSpec,
    rows: Dataset,
    validation: Dataset | None,
    fold_count: int,
    config: EnsembleConfig,
) -> PreparedData:
    """Search for a trend and generated inputs, and encode ``rows`` with them."""
    validate_monotonic_task(task, config)
    trend, drifts = fit_time_effects(task, rows, validation, config)
    task = task._replace(trend=trend or task.trend)
    deadline = time.monotonic() + _SEARCH_TIME_FRACTION * (config.time_limit or math.inf)
    generated, explained_fraction = SearchResult()
    search = None if is_wide(task, len(rows.targets), config) else get_preset(config).search
    if config.has_interactions and search:
        thread_count = LocalExecutor().count_threads(config.threads)
        generated, explained_fraction = search_inputs(
            task, rows, search, config.seed, thread_count, lambda: time.monotonic() > deadline
        )
    arguments = fold_count, config.seed, config.is_linear, generated
    data = PreparedData.prepare(task, rows, validation, *arguments)
    return replace(data, explained_fraction=explained_fraction, drifts=drifts)


def fit_shards(
    data: PreparedData,
    shards: Shards,
    config: EnsembleConfig,
    executor: Executor,
    has_validation_set: bool,
) -> Ensemble:
    """Fit on ``shards``. ``data`` holds a sample of their rows, and the held-out rows."""
    row_count, held_out_count = shards.row_counts.tolist()
    held_out_count = None if has_validation_set else held_out_count
    data = replace(data, row_count=row_count)
    return _Fitter(data, config, executor, held_out_count, time.monotonic(), shards).run()


class _Fitter:
    """``held_out_count`` is None if the validation rows are not part of the training table."""

    def __init__(
        self,
        data: PreparedData,
        config: EnsembleConfig,
        executor: Executor,
        held_out_count: int | None,
        start_time: float,
        shards: Shards | None = None,
    ) -> None:
        self.data, self.shards, self.config, self.executor = data, shards, config, executor
        self.start_time, self.preset = start_time, get_preset(config)
        self.thread_count = executor.count_threads(config.threads)
        self.refits_all_rows = held_out_count is not None and (
            data.row_count <= MAX_REFIT_ROWS
            or held_out_count > _MIN_HELD_OUT_FRACTION * data.row_count
        )
        self.costs = CostModel(
            data.embedding_spec, len(data.constant_logits), data.row_count, data.explained_fraction
        )
        self.seeds = itertools.count(config.seed << 16)
        self.distills = config.distill and bool(self.preset.students)
        self.local_thread_count = LocalExecutor().count_threads(config.threads)
        self.background = JobScheduler(self.local_thread_count)
        self.networks_end = _NETWORKS_END if self.distills else 1.0
        self.cv_end = _CV_TIME_FRACTION * self.networks_end

    def run(self) -> Ensemble:
        if self.config.progress:  # Other threads can finish members before this one first reports.
            self.config.progress(0.0)
        cv_jobs = self._create_cv_jobs()
        refit_count = self.costs.limit_count(self.preset.refit_member_count)
        *refit_seeds, teacher_seed = itertools.islice(self.seeds, refit_count + 1)
        is_held_out, preparation = self.data.folds != NO_FOLD, None
        distills = self.distills and is_held_out.any()
        with self.background:
            # A time limit can leave folds untrained, and shards keep every thread busy.
            if distills and not (self.config.time_limit or self.shards):
                preparation = self._prepare_distillation(is_held_out, teacher_seed)
            ensemble, result, speed = self._fit_networks(cv_jobs, refit_seeds)
            if distills and len(result.held_out.targets):
                is_scored = result.candidates[0].is_scored
                trees, sampler = preparation or self._prepare_distillation(is_scored, teacher_seed)
                self.background.finish()
                ensemble = (
                    self._distill(ensemble, result, speed, trees, sampler.result()) or ensemble
                )
        if self.config.progress:
            self.config.progress(1.0)
        return ensemble

    def _prepare_distillation(
        self, is_scored: Array, seed: int
    ) -> tuple[TreeCrossValidation, Future[RowSampler]]:
        """Submit the background jobs, with trees for the folds of the rows of ``is_scored``."""
        data, scheduler = self.data, self.background
        folds = np.unique(data.folds[is_scored]).tolist()
        trees = TreeCrossValidation(
            data, folds, seed, scheduler, lambda: not self._get_seconds_until(_TREES_END)
        )
        training = replace(data, rows=data.split(None if self.refits_all_rows else 0)[0])
        # Boosting is sequential, so it starts first. Any number of threads can share a forest.
        configs = portfolio.create_tree_configs(self.costs, self.config)
        trees.submit_jobs([config for config in configs if config.learning_rate])
        sampler = scheduler.submit(partial(RowSampler, training, np.random.default_rng(seed)))
        trees.submit_jobs([config for config in configs if not config.learning_rate])
        return trees, sampler

    def _distill(
        self,
        ensemble: Ensemble,
        result: SelectionResult,
        speed: float,
        trees: TreeCrossValidation,
        sampler: RowSampler,
    ) -> Ensemble | None:
        """Return None if there is no time for a student, or if none is as good as ``ensemble``."""
        config, teacher = self.config, build_teacher(self.data, ensemble, result, trees)
        # One student cannot keep all threads as busy as many members do.
        budget = speed / math.sqrt(self.thread_count) * self._get_seconds_until(1)
        if not (plans := portfolio.plan_students(self.costs, config, budget)):
            return None
        distiller = Distiller(
            self.data, teacher, sampler, not self.refits_all_rows, self.local_thread_count
        )
        totals, selected = np.cumsum([0, *(plan.row_count for plan in plans)]), None
        bounds = (_TREES_END + (1 - _TREES_END) * totals / totals[-1]).tolist()
        # A small student cannot use many threads, so the others label the next student's rows.
        spare_count = min(
            self.local_thread_count - _MIN_STUDENT_THREADS, self.local_thread_count // 2
        )
        data = labelling = None
        for index, (start, end) in enumerate(itertools.pairwise(bounds)):
            if not self._get_seconds_until(end):
                continue
            labelling = labelling or self.background.submit(
                distiller.create_student_data(plans[index].row_count, data)
            )
            self.background.finish()
            data, labelling = labelling.result(), None
            if spare_count > 0 and index + 1 < len(plans):
                labelling = self.background.submit(
                    distiller.create_student_data(plans[index + 1].row_count, data), spare_count
                )
            job = MemberJob(plans[index].config, 0, next(self.seeds))
            (student,) = self._train([job], start, end, data)
            gap = distiller.compute_gap(student)
            if not distiller.is_worse(student, gap, result.selection.logits):
                selected = student
                if distiller.is_close(gap):
                    break
        self.background.cancel()
        if not (selected and data):
            return None
        return distiller.build_model(selected, data.rows.inputs, bool(config.width))

    def _fit_networks(
        self, cv_jobs: list[MemberJob], refit_seeds: list[int]
    ) -> tuple[Ensemble, SelectionResult, float]:
        """Also return the selection, and the measured cost per second."""
        cv_start = time.monotonic()
        cv_members = self._train(cv_jobs, 0, self.cv_end)
        cv_cost = sum(
            self._estimate_cost(member.job, max(member.history.epochs, 1)) for member in cv_members
        )
        speed = cv_cost / max(time.monotonic() - cv_start, 1e-3)
        result = evaluate_candidates(self.data, cv_members)
        budget = _REFIT_BUDGET_FRACTION * speed * self._get_seconds_until(self.networks_end)
        candidate_indices = self._create_refit_jobs(result, budget, refit_seeds)
        refit_jobs = sorted(candidate_indices, key=lambda job: -self._estimate_cost(job))
        refits = self._train(refit_jobs, self.cv_end, self.networks_end) if refit_jobs else []
        if not self.refits_all_rows:
            result = evaluate_candidates(self.data, cv_members + refits)
            return build_ensemble(self.data, result), result, speed
        completed = [refit for refit in refits if refit.history.stop_reason == "epochs"]
        replacements = {
            index: self._weight_members(
                candidate, [refit for refit in completed if candidate_indices[refit.job] == index]
            )
            for index, candidate in enumerate(result.candidates)
        }
        return build_ensemble(self.data, result, replacements), result, speed

    def _train(
        self, jobs: list[MemberJob], start: float, end: float, data: PreparedData | None = None
    ) -> list[MemberResult]:
        """``start`` and ``end`` are this stage's bounds, as fractions of the entire fit."""

        def report_progress(fraction: float) -> None:
            if self.config.progress:
                self.config.progress(start + fraction * (end - start))

        results = self.executor.train_members(
            data or self.data,
            jobs,
            self.config,
            self._get_deadline(end),
            report_progress,
            None if data else self.shards,
            self.background,
        )
        report_progress(1.0)
        return results

    def _create_cv_jobs(self) -> list[MemberJob]:
        """A short time limit reduces both the number of configurations and their epochs."""
        configs = portfolio.create_cv_configs(self.costs, self.config)
        # With a single fold, a small table still benefits from the full number of members.
        member_count = self.costs.count_members_per_config(self.preset)
        folds = [index % self.data.fold_count for index in range(member_count)]
        seconds = self._get_seconds_until(self.cv_end)
        budget = seconds * self.thread_count * _COST_PER_SECOND / member_count
        ratio = budget / sum(map(self.costs.estimate_cost, configs))
        if ratio < 1 and not self.config.plain:
            configs = configs[: max(round(len(configs) * math.sqrt(ratio)), 1)]
            ratio = min(budget / sum(map(self.costs.estimate_cost, configs)), 1)
            configs = [
                replace(config, epochs=max(int(config.epochs * ratio), 1)) for config in configs
            ]
        return [MemberJob(config, fold, next(self.seeds)) for config in configs for fold in folds]

    def _create_refit_jobs(
        self, result: SelectionResult, budget: float, seeds: list[int]
    ) -> dict[MemberJob, int]:
        """Allocate jobs by the selection's weights, and map each to its candidate's index."""
        weights, jobs = result.selection.weights, dict[MemberJob, int]()
        if self.config.plain and not self.refits_all_rows:
            return jobs
        for seed in seeds:
            counts = np.bincount([*jobs.values(), len(weights)])[:-1]
            index = int(np.argmax(weights / (2 * counts + 1)))  # The Sainte-Laguë method.
            if not (job := self._create_refit_job(result.candidates[index], seed)):
                break
            costs = list(map(self._estimate_cost, (*jobs, job)))
            if max(sum(costs), max(costs) * min(self.thread_count, 2)) > budget:
                break
            jobs[job] = index
        return jobs

    def _create_refit_job(self, candidate: Candidate, seed: int) -> MemberJob | None:
        config = candidate.members[0].job.config
        histories = [member.history for member in candidate.members]
        best_epochs = [history.best_epoch for history in histories if history.best_epoch]
        if not best_epochs or any(history.stop_reason == "diverged" for history in histories):
            return None
        fold, best_epoch = None if self.refits_all_rows else 0, round(statistics.mean(best_epochs))
        if config.use_cosine_schedule and best_epoch >= _LATE_EPOCH_FRACTION * config.epochs:
            return MemberJob(portfolio.scale_up_config(config, self.costs, self.config), fold, seed)
        return MemberJob(config, fold, seed, best_epoch if self.refits_all_rows else None)

    def _weight_members(self, candidate: Candidate, refits: list[MemberResult]) -> WeightedMembers:
        cv_member = candidate.members[0]
        if self.config.plain:  # Only the refit is kept, with the history that chose its epochs.
            return [(refit._replace(history=cv_member.history), 1.0) for refit in refits]
        cv_cost = self._estimate_cost(cv_member.job)
        return [(member, 1.0) for member in candidate.members] + [
            (refit, _ALL_ROWS_WEIGHT * max(self._estimate_cost(refit.job) / cv_cost, 1))
            for refit in refits
        ]

    def _estimate_cost(self, job: MemberJob, epochs: int | None = None) -> float:
        row_fraction = 1 if job.fold is None else 1 - 1 / max(self.data.fold_count, 4)
        return self.costs.estimate_epoch_cost(job.config) * (epochs or job.epochs) * row_fraction

    def _get_deadline(self, fraction: float) -> float:
        return self.start_time + (self.config.time_limit or math.inf) * fraction

    def _get_seconds_until(self, fraction: float) -> float:
        return max(self._get_deadline(fraction) - time.monotonic(), 0.0)
