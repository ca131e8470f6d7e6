"""The validation set of an MLP estimator: scikit-learn's split, and the score of each epoch."""

import copy
import math
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split

from ranvier.data.dataset import Dataset
from ranvier.engine.dataset import RowSubset
from ranvier.engine.predictor import compute_sample_losses
from ranvier.estimators.mlp.state import MLPState
from ranvier.network import Network
from ranvier.typing import Array


def split_validation(model: MLPState, dataset: Dataset, y: Array) -> tuple[Dataset, Dataset, Array]:
    """Return scikit-learn's training and validation rows, and the ``y`` of the latter."""
    row_count = len(y)
    validation_count = math.ceil(row_count * model.validation_fraction)
    if 0 < validation_count < row_count:
        training, validation = train_test_split(
            np.arange(row_count),
            test_size=validation_count,
            stratify=model._compute_strata(
                dataset.targets, min(validation_count, row_count - validation_count)
            ),
            random_state=model._warm_start_state.get_split_rng(),
        )
        if validation_count > 1:
            return _take_view(dataset, training), _take_view(dataset, validation), y[validation]
    subset = "validation" if validation_count < 2 else "training"
    raise ValueError(
        f"The {subset} set is too small: validation_fraction={model.validation_fraction} holds"
        f" out {validation_count} of {row_count} rows. Change it, add rows, or pass X_val and"
        " y_val."
    )


def _take_view(dataset: Dataset, row_indices: Array) -> Dataset:
    """Like `Dataset.take`, without a copy of dense inputs."""
    if issparse(dataset.inputs):
        return dataset.take(row_indices)
    inputs = RowSubset(dataset.inputs, row_indices)
    return dataset._replace(inputs=None).take(row_indices)._replace(inputs=inputs)


class ValidationScorer:
    """Measures the loss and the score of the model's network as it trains."""

    def __init__(self, model: MLPState, dataset: Dataset, y: Array) -> None:
        if dataset.weights is not None and not dataset.weights.any():
            raise ValueError("every validation row has a weight of zero, so none can be scored")
        self._dataset, self._y, self._threads = dataset, y, model._get_max_threads()
        objective = model._get_objective()
        self._loss = objective.loss.scale_by(objective.reporting_scale)
        self._metric = model._get_default_metric(dataset) if model.scoring is None else None
        self._scorer = None if model.scoring in (None, "loss") else get_scorer(model.scoring)
        if self._scorer:
            self._dataset = dataset._replace(inputs=dataset.inputs[:])  # Copies a RowSubset.
            # The rows are an array here, of which a model with feature names would warn.
            self._unnamed_model = copy.copy(model)
            self._unnamed_model.__dict__.pop("feature_names_in_", None)

    def evaluate(self, net: Network) -> tuple[float, float]:
        """Return the loss without its penalty, and the score."""
        X, targets, weights, _ = self._dataset
        link: Any = self._loss.link
        logits = (net.scores if link else net)(X, self._threads)
        loss = float(
            np.average(compute_sample_losses(logits, targets, self._loss), weights=weights)
        )
        if not math.isfinite(loss):
            return loss, math.nan
        if self._scorer:
            options = {} if weights is None else {"sample_weight": weights}
            return loss, float(self._scorer(self._unnamed_model, X, self._y, **options))
        if self._metric is None:
            return loss, -loss
        return loss, self._metric(link(logits) if link else logits)
