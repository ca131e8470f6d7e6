"""Score a model on the latest rows, where a random split hides how it does on future dates."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from ranvier.adapters import get_adapter
from ranvier.data.baselines import predict_constant
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.estimators.tabular.time_columns import find_time_inputs
from ranvier.evaluation.labeled_data import LabeledData
from ranvier.evaluation.metrics import NETWORK, EvaluationResult, evaluate_predictions
from ranvier.exceptions import DivergedError
from ranvier.tables import Encoder

_MAX_ROWS, _TIME_FRACTION = 25_000, 0.1


class LatestRowsResult(NamedTuple):
    column: str
    training_row_count: int
    scores: EvaluationResult

    def describe(self) -> str:
        return (
            f"Trained quickly on {self.training_row_count:,} earlier rows, and scored on the"
            f" latest {self.scores.row_count:,} by {self.column}."
        )


def score_latest_rows(
    estimator: BaseTabular, encoder: Encoder, data: LabeledData
) -> LatestRowsResult | None:
    """Fit a fast clone of ``estimator`` on earlier rows, by the most complete date column.

    Return None if there is no date, or if the earlier rows do not suffice for training.
    """
    if not (indices := [item.input_index for item in find_time_inputs(encoder, None)]):
        return None
    seed = estimator.get_params()["random_state"]
    data = data.take(np.sort(np.random.default_rng(seed).permutation(len(data))[:_MAX_ROWS]))
    dates = encoder.map(data.features, lambda values: values[:, indices])
    selected = int(np.isnan(dates).sum(axis=0).argmin())
    data = replace(data, times=dates[:, selected])
    data = data.take(np.flatnonzero(~np.isnan(dates[:, selected])))
    time_limit = estimator.time_limit and estimator.time_limit * _TIME_FRACTION
    model = clone(estimator).set_params(effort="fast", distill=False, time_limit=time_limit)
    try:
        earlier, latest = map(data.take, data.split(seed))
        with warnings.catch_warnings(action="ignore"):
            model.fit(earlier.features, earlier.target, earlier.weights)
        y_pred = {NETWORK: get_adapter(model).predict_outputs(latest.features)}
    except ValueError, DivergedError:
        return None
    classes = earlier.get_classes()
    y_pred["constant"] = predict_constant(
        earlier.encode_targets(classes), earlier.weights, len(classes), len(latest)
    )
    y_true = latest.encode_targets(classes)
    rule = get_adapter(model).decision_rule
    scores = evaluate_predictions(y_true, y_pred, latest.weights, latest.get_group_ids(), rule)
    return LatestRowsResult(encoder.inputs[indices[selected]], len(earlier), scores)
