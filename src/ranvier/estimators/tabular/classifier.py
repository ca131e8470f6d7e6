"""Classification on a raw table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import ClassifierMixin

from ranvier.data.decisions import DecisionRule
from ranvier.estimators.constraints import Interval, StrOptions
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.estimators.tabular.fitting import FitResult
from ranvier.estimators.tabular.targets import ClassEncoder, factorize_labels, score_labels
from ranvier.estimators.tabular.thresholds import ThresholdConfig
from ranvier.tabular_model import FittedClasses, TabularModel
from ranvier.typing import Array
from ranvier.validation import validate_float

_MIN_RETUNING_ROWS = 50
"""The held-out rows of each class that an update needs to replace a tuned threshold."""


@dataclass(repr=False, eq=False, kw_only=True)
class TabularClassifier(ClassifierMixin, BaseTabular):  # type: ignore[misc]
    """A network that classifies the rows of a raw table, with no tuning.

    Args:
        class_weight: ``"balanced"``, or a weight for each label.
        scoring: For two classes, a scikit-learn scorer of labels, or its name, such as ``"f1"``.
            The decision threshold is tuned for it on the out-of-fold predictions.
        threshold: The probability from which the positive class is predicted. It overrides a tuned
            threshold, and can be set after `fit`.
        pos_label: The positive class. By default, the scorer's if that is a class, and 1 among 0
            and 1 or -1 and 1. Otherwise, a class with under a quarter of the rows, or the last one.
        effort: How much to train: ``"fast"``, ``"default"`` or ``"best"``.
        time_limit: The time budget of `fit` in seconds. The result then depends on the machine.
        columns: Roles that override the inferred ones, by column name or index: ``"number"``,
            ``"category"``, ``"date"``, ``"text"``, ``"category_and_text"`` or ``"drop"``.
        monotonic_cst: For two classes, a dict by column or an array by position. The probability of
            ``classes_[1]`` never falls as a number marked 1 grows, and never rises as one marked -1
            grows. 0 is no constraint.
        width, depth, activation: The hidden layers of every network. By default, they are chosen
            from the data.
        plain: A `ranvier.recipe.Plain`, to train that single network in place of the ensemble.
        distill: Whether to distil the ensemble, blended with trees, into one network. False keeps
            the ensemble of networks, which fits faster and predicts more slowly. So does
            ``effort="fast"``, which has no time for a student.
        warm_start: Whether `fit` updates a fitted or loaded model with new rows.
        decimal, dates, latest_year, na_values: How to parse ambiguous text, as in `read_table`.
        n_jobs: The maximum thread count; by default, all available cores. It changes no result.
        random_state: The seed. None draws a new one for each fit.

    Attributes:
        classes_, target_names_: The sorted labels, and the name of their column in a list.
        pos_label_: The positive class, or None for more than two classes.
        best_threshold_, best_score_: The tuned threshold and its out-of-fold score, or None.
        class_weight_: The weight of each class, or None.
        time_column_: The name of the ``time_column`` of `fit`, or None.
        oof_prediction_: The training rows' out-of-fold probabilities; NaN if never held out.
        schema_: The role of each column, with the reason.
        encoder_, ensemble_: The fitted table encoder and the fitted networks.
        n_features_in_, feature_names_in_: The columns of the training table, used or not.

    >>> X = [[size, colour] for size in range(20) for colour in ("red", "blue")]
    >>> y = ["stop", "go"] * 20
    >>> TabularClassifier(effort="fast").fit(X, y).predict([[3, "Red"], [None, "blue"]]).tolist()
    ['stop', 'go']
    """

    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    scoring: str | Callable[..., float] | None = None
    threshold: float | None = None
    pos_label: Any = None

    _parameter_constraints: ClassVar[dict[str, Any]] = BaseTabular._parameter_constraints | {
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "scoring": [str, callable, None],
        "threshold": [Interval(Real, 0, 1, closed="neither"), None],
        "pos_label": "no_validation",
    }

    def predict(self, X: Any) -> Array:
        """Return the class of each row of ``X``, a table or a file.

        It is the most probable one, unless ``threshold`` or ``scoring`` is set.
        """
        rule = self._get_decision_rule()
        indices = self._create_predictor().predict_class_indices(
            self._get_prediction_table(X), rule
        )
        return self.classes_.take(indices)

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities for the rows of ``X``, in the order of ``classes_``."""
        return self._create_predictor().predict_outputs(self._get_prediction_table(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log probabilities for ``X``, finite even where a probability underflows."""
        logarithms: Array = np.log(np.maximum(self.predict_proba(X), np.finfo(np.float64).tiny))
        return logarithms

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions for ``X`` on ``y``, weighted by ``sample_weight``.

        A label that is not in ``classes_`` counts as an error. ``y`` and ``sample_weight`` may be
        names of columns of ``X``.
        """
        X, y, sample_weight = self._load_scored_rows(X, y, sample_weight)
        predictions, labels = self.predict(X), factorize_labels(y, "y")[0]
        actual, expected = (
            {isinstance(label, str) for label in array.tolist()}
            for array in (labels, self.classes_)
        )
        if actual and actual.isdisjoint(expected):
            raise ValueError(
                f"y has labels such as {labels.tolist()[0]!r}, but the classes are of another type,"
                f" such as {self.classes_.tolist()[0]!r}."
            )
        return score_labels(y, predictions, sample_weight)

    def _get_target_encoder(self) -> ClassEncoder:
        return ClassEncoder(
            self.class_weight,
            classes=getattr(self, "classes_", np.empty(0)),
            threshold_config=ThresholdConfig(self.scoring, self.threshold, self.pos_label),
        )

    def _get_decision_rule(self) -> DecisionRule:
        self._get_fitted_encoder()
        if (threshold := self.threshold) is not None:
            threshold = validate_float(threshold, "threshold", above=0, below=1)
            ThresholdConfig(threshold=threshold).validate(self.classes_)
        index = 0 if self.pos_label_ == self.classes_[0] else 1
        classes = FittedClasses(
            self.classes_, index, self.best_threshold_, self.best_score_, self.class_weight_
        )
        return classes.create_decision_rule(threshold)

    def _set_fitted_model(self, model: TabularModel) -> None:
        super()._set_fitted_model(model)
        assert model.classes is not None
        labels, index, self.best_threshold_, self.best_score_, self.class_weight_ = model.classes
        self.classes_, self.pos_label_ = labels, labels[index] if len(labels) == 2 else None

    def _set_held_out_attributes(self, result: FitResult) -> None:
        (_, encoder, class_weights), held_out = result.row_encoder, result.ensemble.held_out
        assert isinstance(encoder, ClassEncoder)
        assert held_out is not None
        label = threshold = score = None
        if len(classes := encoder.classes) == 2:
            index, threshold, score = encoder.threshold_config.fit(classes, held_out, class_weights)
            label = classes[index]
        self.pos_label_, self.best_threshold_, self.best_score_ = label, threshold, score
        self.class_weight_ = class_weights
        super()._set_held_out_attributes(result)

    def _get_update_target_encoder(self) -> ClassEncoder:
        """Keep the fitted class weights, since the probabilities are calibrated for them."""
        if self.class_weight_ is None:
            return self._get_target_encoder()
        weights = zip(self.classes_.tolist(), self.class_weight_.tolist(), strict=True)
        return replace(self._get_target_encoder(), class_weight=dict(weights))

    def _update_held_out_attributes(self, result: FitResult) -> None:
        """Keep the positive class, and a tuned threshold unless the new rows suffice to tune it."""
        held_out, class_weights = result.ensemble.held_out, result.row_encoder.class_weights
        assert held_out is not None
        label = self.pos_label_ if self.pos_label is None else self.pos_label
        config = ThresholdConfig(self.scoring, self.threshold, label)
        config.validate(self.classes_)
        counts = np.bincount(held_out.rows.targets[:, 0].astype(np.intp), minlength=2)
        has_enough_rows = self.scoring is not None and counts.min() >= _MIN_RETUNING_ROWS
        if label is not None and (
            has_enough_rows or self.best_threshold_ is None or label != self.pos_label_
        ):
            index, self.best_threshold_, self.best_score_ = config.fit(
                self.classes_, held_out, class_weights
            )
            self.pos_label_ = self.classes_[index]
        super()._update_held_out_attributes(result)

    def _set_target_attributes(self, target_encoder: ClassEncoder) -> None:
        self.classes_, self.target_names_ = target_encoder.classes, list(target_encoder.names)
