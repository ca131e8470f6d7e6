"""Trials: short retrainings, scored on held-out rows, within a budget of steps."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import find_duplicates, merge_groups
from ranvier.data.splits import iterate_folds
from ranvier.diagnosis.retrainers.base import Predict, Retrainer, apply_scalers, fit_scalers
from ranvier.diagnosis.scoring import SampleErrors, Scorer
from ranvier.diagnosis.training_config import TrainingConfig
from ranvier.typing import Array

_MAX_TRIALS = 36
"""The maximum in one search, including cross-validation. They divide the budget equally."""
MIN_ROWS = 20
"""With fewer rows, as in a truth table, none are held out."""
_MAX_STEPS, _MIN_STEPS = 3000, 200
_MAX_MACS = 30_000_000_000
"""The multiply-accumulates of one trial's forward passes, which limit a large network's steps."""
_MAX_TRAINING_ROWS, _MAX_SCORED_ROWS = 20_000, 4000
_MIN_FOLDS, _MIN_HELD_OUT_ROWS = 4, 400


class TrialData(NamedTuple):
    training: Dataset
    held_out: Dataset
    scored: Dataset
    """The sample of the training rows that gives the training score."""


class TrialResult(NamedTuple):
    training: SampleErrors
    held_out: SampleErrors

    @property
    def skill(self) -> float:
        return self.held_out.skill

    @property
    def objective(self) -> float:
        """The value to maximise. It includes accuracy, which tuning for skill can lower."""
        accuracy = 0 if self.held_out.is_correct is None else self.held_out.display_metric
        return self.skill + accuracy / 2

    @property
    def generalization_gap(self) -> float:
        return self.training.skill - self.skill


class TrialRunner:
    """Runs and caches trials. Without ``validation``, it uses enough folds for a stable score."""

    def __init__(
        self, retrainer: Retrainer, validation: Dataset | None, budget: int, seed: int
    ) -> None:
        self.retrainer, self.seed, self._steps = retrainer, seed, 0
        self._cv_runner: TrialRunner | None = None
        self._needs_cv = validation is not None and len(validation.targets) < _MIN_HELD_OUT_ROWS
        self.scorer = Scorer(retrainer.rows, retrainer.loss, retrainer.net.sizes[-1])
        self._results: dict[TrainingConfig, TrialResult] = {}
        rng, rows = np.random.default_rng(seed), retrainer.rows
        row_count = len(rows.targets)
        if validation is None:
            fold_count = max(_MIN_FOLDS, math.ceil(row_count / _MAX_SCORED_ROWS))
            split_count = math.ceil(fold_count * min(_MIN_HELD_OUT_ROWS / row_count, 1))
            duplicates = find_duplicates(rows.inputs, rows.targets, retrainer.categories)
            groups = rows.groups if duplicates is None else merge_groups(rows.groups, duplicates)[0]
            folds = iterate_folds(rows._replace(groups=groups), fold_count, rng)
            parts = [
                (training, rows.take(held_out))
                for training, held_out in itertools.islice(folds, split_count)
            ]
        else:
            order = rng.permutation(row_count)
            parts = [(order, sample_rows(validation, _MAX_SCORED_ROWS, rng))]
        mac_limit = _MAX_MACS // (retrainer.net.parameter_count * retrainer.batch_size)
        self.max_steps = min(
            budget // (_MAX_TRIALS * len(parts)), _MAX_STEPS, max(mac_limit, _MIN_STEPS)
        )
        max_rows = min(_MAX_TRAINING_ROWS, max(self.max_steps, 1) * retrainer.batch_size)
        # Keep the original row order, which matters if the model does not shuffle.
        self.splits = [
            TrialData(rows.take(np.sort(i[:max_rows])), held_out, rows.take(i[:_MAX_SCORED_ROWS]))
            for i, held_out in parts
        ]
        max_training_rows = max(len(split.training.targets) for split in self.splits)
        self.batch_count = math.ceil(max_training_rows / retrainer.batch_size)
        self.original_result = self.score_models([retrainer.predict] * len(parts))
        """The model's result. Without ``validation``, it was trained on the held-out rows."""

    @property
    def steps(self) -> int:
        return self._steps + (self._cv_runner.steps if self._cv_runner else 0)

    def create_cross_validated(self) -> TrialRunner | None:
        """Return a runner over folds of the training rows, if the validation set is small."""
        if self._needs_cv and len(self.retrainer.rows.targets) >= MIN_ROWS:
            budget = self.max_steps * _MAX_TRIALS * _MIN_FOLDS
            self._cv_runner = TrialRunner(self.retrainer, None, budget, self.seed)
            self._cv_runner.max_steps = min(self._cv_runner.max_steps, self.max_steps)
        runner = self._cv_runner
        return runner if runner and runner.batch_count <= runner.max_steps else None

    def __call__(self, config: TrainingConfig) -> TrialResult:
        limited = replace(config, epochs=min(config.epochs, self.max_steps // self.batch_count))
        if limited not in self._results:
            models = [self._retrain(limited, split.training) for split in self.splits]
            self._results[limited] = self.score_models(models)
        return self._results[limited]

    def score_models(self, models: Sequence[Predict]) -> TrialResult:
        """Score ``models``, which has one entry for each split."""
        training, held_out = [], []
        for split, predict in zip(self.splits, models, strict=True):
            with np.errstate(all="ignore"):
                training.append(self.scorer(split.scored, predict(split.scored.inputs)))
                held_out.append(self.scorer(split.held_out, predict(split.held_out.inputs)))
        return TrialResult(SampleErrors.concatenate(training), SampleErrors.concatenate(held_out))

    def _retrain(self, config: TrainingConfig, rows: Dataset) -> Predict:
        x_scaler, y_scaler = fit_scalers(config, rows)
        scaled = apply_scalers(rows, x_scaler, y_scaler)
        model, steps = self.retrainer.fit(config, scaled, self.seed)
        self._steps += steps

        def predict(X: Array) -> Array:
            shape = X.shape[0], self.retrainer.net.sizes[-1]
            if model is None:
                return np.full(shape, np.nan)
            outputs = model(x_scaler.transform(X) if x_scaler else X)
            return outputs * y_scaler.scale_ + y_scaler.mean_ if y_scaler else outputs

        return predict


def sample_rows(rows: Dataset, max_rows: int, rng: np.random.Generator) -> Dataset:
    count = len(rows.targets)
    return rows if count <= max_rows else rows.take(rng.choice(count, max_rows, replace=False))
