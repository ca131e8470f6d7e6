"""The linear baseline: ridge or logistic regression."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning

from ranvier.data.metrics import compute_mean_loss
from ranvier.data.splits import split_stratified
from ranvier.evaluation.labeled_data import LabeledData, remap_error_rows
from ranvier.tables import Encoder
from ranvier.typing import Array

# On a small separable sample, a weaker classification penalty would win and be overconfident.
PENALTIES = {"classification": (100.0, 10.0, 1.0), "regression": (100.0, 10.0, 1.0, 0.01)}
MAX_TUNED_ROWS_PER_INPUT = 50
"""With more rows per input, the weakest penalty is used without validation."""
MAX_CATEGORIES = 1000
MAX_COST, COST_PER_SECOND = 2e7, 1e6
"""The cost is rows × inputs × classes. Above the limit, the model is fitted on a sample."""
MIN_SAMPLE_ROWS = 2000
MAX_INPUT = 1e12
"""Keeps held-out inputs finite. It is relative to the largest magnitude in training."""


class IdentityEncoder(NamedTuple):
    """The encoder of features that are already a dense or sparse matrix."""

    categories: tuple[int, ...]

    def encode(self, rows: Any) -> Any:
        return rows

    def map(self, rows: Any, function: Callable[[Any], Array]) -> Array:
        return function(rows)


def predict_linear(
    encoder: Encoder | IdentityEncoder,
    training: LabeledData,
    held_out: LabeledData,
    seed: int = 0,
    time_limit: float | None = None,
) -> Array:
    """Fit ridge or logistic regression on ``training``, and return predictions for ``held_out``.

    ``encoder`` gives the network's inputs, which are then scaled or one-hot encoded. ``seed`` seeds
    the sampling, and ``time_limit``, in seconds, bounds the sample. The models are scikit-learn's,
    so that a bug in the engine cannot affect both the network and its baseline.
    """
    # These take half a second to import, and `ranvier evaluate` does not need them.
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.preprocessing import MaxAbsScaler

    rng, classes = np.random.default_rng(seed), training.get_classes()
    max_cost = min(MAX_COST, COST_PER_SECOND * (time_limit or np.inf))
    features: Any = training.features
    width = features.nnz / len(training) if issparse(features) else len(encoder.categories)
    # The softmax costs as much as about ten inputs.
    max_rows = max(MIN_SAMPLE_ROWS, max_cost / (width + 10) / max(1, len(classes)))
    if len(training) > max_rows:
        sample, _ = split_stratified(training.get_strata(), 1 - max_rows / len(training), rng)
        training = training.take(sample)

    transformer = MaxAbsScaler() if issparse(features) else _create_transformer(encoder.categories)
    with remap_error_rows(training.row_indices):
        inputs = transformer.fit_transform(encoder.encode(training.features))
    y_true = training.encode_targets(classes)
    scale = 1 if classes else abs(y_true).max() or 1.0
    y_true = y_true if classes else y_true / scale
    weights = np.ones(len(y_true)) if training.weights is None else training.weights
    weights = weights / weights.mean()

    def fit_predictor(rows: Any, penalty: float) -> Any:
        model = LogisticRegression(alpha=penalty, tol=1e-3) if classes else Ridge(penalty)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(inputs[rows], y_true[rows], weights[rows])
        return model.predict_proba if classes else model.predict

    penalty = min(PENALTIES[training.task])
    distinct = training.get_distinct_rows()
    strata = training.get_strata()[distinct]
    train, valid = (distinct[split] for split in split_stratified(strata, 0.25, rng))
    if len(valid) and len(train) and len(distinct) < MAX_TUNED_ROWS_PER_INPUT * inputs.shape[1]:
        penalty = min(
            PENALTIES[training.task],
            key=lambda alpha: compute_mean_loss(
                y_true[valid], fit_predictor(train, alpha)(inputs[valid]), weights[valid]
            ),
        )
    predict = fit_predictor(slice(None), penalty)
    with remap_error_rows(held_out.row_indices):
        return encoder.map(
            held_out.features, lambda rows: predict(transformer.transform(rows)) * scale
        )


def _create_transformer(categories: tuple[int, ...]) -> Any:
    from sklearn import compose, impute, pipeline, preprocessing

    numeric = pipeline.make_pipeline(
        impute.SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.FunctionTransformer(lambda values: values.clip(-MAX_INPUT, MAX_INPUT)),
        preprocessing.StandardScaler(),
    )
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", max_categories=MAX_CATEGORIES)
    is_numeric = np.equal(categories, 0)
    return compose.make_column_transformer((numeric, is_numeric), (one_hot, ~is_numeric))
