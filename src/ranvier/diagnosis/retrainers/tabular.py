"""Retrain a tabular estimator. Its scaling, regularisation and stopping are automatic."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.base import clone

from ranvier import recipe
from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import find_duplicates
from ranvier.diagnosis.retrainers.base import (
    FitArguments,
    Predict,
    Retrainer,
    fit_without_warnings,
)
from ranvier.diagnosis.training_config import TrainingConfig
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.estimators.tabular.deduplication import EncodedTable
from ranvier.estimators.tabular.monotonic_constraints import resolve_directions
from ranvier.estimators.tabular.targets import encode_groups
from ranvier.estimators.tabular.text.cross_fitting import add_text_models
from ranvier.exceptions import DivergedError
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.members import OPTIMIZER
from ranvier.recipe.portfolio import choose_batch_size
from ranvier.tables import as_table
from ranvier.training.sample_weights import apply_class_weights, validate_weights
from ranvier.typing import Array


class TabularRetrainer(Retrainer):
    """An ensemble is represented by its top-weighted member, and a trial trains one network."""

    def __init__(self, model: BaseTabular, data: FitArguments) -> None:
        self._model, self._data, self._ensemble = model, data, model.ensemble_
        member = max(self._ensemble.members, key=lambda member: member.weight)
        self.net, settings = member.network, member.config
        self.loss = self._ensemble.target_transform.loss
        self.categories, self._targets = model.encoder_.categories, model._get_target_encoder()
        self.rows = self._create_dataset(data.X, data.y, "y", data.sample_weight)
        if model.encoder_.text_encodings:
            self.rows = self.rows._replace(inputs=self._encode_out_of_fold())
        self.validation = None if data.X_val is None else self._create_dataset(*data[2:4], "y_val")
        self.optimizer = OPTIMIZER
        row_count = len(self.rows.targets)
        if self._ensemble.is_distilled:  # Its settings are for far more rows.
            settings = MemberConfig(batch_size=choose_batch_size(row_count))
        self.batch_size = min(settings.batch_size, row_count)
        source = model.plain or settings
        self.config = TrainingConfig(
            self.net.sizes[1:-1],
            None,
            self.net.activations[-1],
            source.learning_rate,
            source.epochs,
        )
        tunable = ("learning_rate", "epochs") if model.plain else ()
        self.adjustable = frozenset(("hidden", "activation", *tunable))

    def predict(self, inputs: Any) -> Array:
        return self._ensemble.predict(inputs, self._model._get_max_threads())

    def to_network_inputs(self, rows: Dataset) -> Dataset:
        ensemble, targets = self._ensemble, rows.targets
        return Dataset(
            ensemble.binning(rows.inputs),
            ensemble.target_transform.encode(targets, rows.inputs),
            rows.weights,
        )

    def fit(self, config: TrainingConfig, rows: Dataset, seed: int) -> tuple[Predict | None, int]:
        model, weights = self._model, rows.weights
        targets = rows.targets[:, 0] if self.loss.is_multiclass else rows.targets
        weights = apply_class_weights(
            weights, targets, self._targets.compute_class_weights(targets, weights)
        )
        plain = recipe.Plain(**self._get_plain_arguments(config), batch_size=self.batch_size)
        options = recipe.EnsembleConfig(threads=model._get_max_threads(), seed=seed, plain=plain)
        duplicates = find_duplicates(rows.inputs, targets, self.categories)
        dataset = Dataset(rows.inputs, targets, weights, groups=duplicates)
        task = self._targets.create_task_spec(self.categories)
        directions = resolve_directions(model.encoder_, model.monotonic_cst)
        task = task._replace(trend=self._ensemble.target_transform.trend, directions=directions)
        try:
            ensemble = recipe.fit(task, dataset, options)
        except DivergedError:
            return None, 0
        return ensemble.predict, sum(member.history.steps for member in ensemble.members)

    def refit(self, config: TrainingConfig, seed: int | None) -> tuple[BaseTabular, Predict | None]:
        model, changes = clone(self._model), self.get_changed_arguments(config)
        if model.plain:
            changes = {"plain": dataclasses.replace(model.plain, **changes)}
        model.set_params(**changes | ({} if seed is None else {"random_state": seed}))
        data = self._data
        options: dict[str, Any] = {"groups": data.groups, "time_column": self._model.time_column_}
        if not fit_without_warnings(model, data.X, data.y, data.sample_weight, **options):
            return model, None
        return model, model.ensemble_.predict

    def get_arguments(self, config: TrainingConfig) -> dict[str, Any]:
        if self._model.plain:
            return self._get_plain_arguments(config)
        return {"depth": len(config.hidden), "activation": self.get_activation_argument(config)}

    def _get_plain_arguments(self, config: TrainingConfig) -> dict[str, Any]:
        return {
            "hidden": config.hidden,
            "activation": self.get_activation_argument(config),
            "learning_rate": config.learning_rate,
            "epochs": config.epochs,
        }

    def _encode_out_of_fold(self) -> Array:
        """Repeat the cross-fitting of the text models, which have seen the training targets."""
        rows, groups, model = self.rows, self._data.groups, self._model
        duplicates = find_duplicates(rows.inputs, rows.targets, self.categories)
        if groups is not None:
            rows = rows._replace(groups=encode_groups(groups, len(rows.targets)))
        encoded = EncodedTable(model.encoder_, rows.inputs, duplicates)
        class_count = self._targets.create_task_spec(self.categories).class_count
        config = model._create_config(None)
        return add_text_models(as_table(self._data.X), encoded, rows, class_count, config).values

    def _create_dataset(self, X: Any, y: Any, name: str, sample_weight: Any = None) -> Dataset:
        table = as_table(X)
        targets = self._targets.encode(y, table.height, name)
        weights = validate_weights(sample_weight, table.height)
        values = self._model.encoder_.encode(table)
        return Dataset(values, np.reshape(targets, (table.height, -1)), weights)
