"""Choose a binary classifier's positive class, and tune its decision threshold."""

import inspect
import reprlib
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.exceptions import UndefinedMetricWarning

from ranvier.data.decisions import find_minority_class
from ranvier.exceptions import warn_caller
from ranvier.option_names import format_option
from ranvier.recipe.ensemble import HeldOutPredictions
from ranvier.typing import Array

_BANDWIDTH = 0.05
"""The scale of the logistic kernel that smooths the score curve, in standard deviations of the
log-odds."""
_LABEL_FRACTION = 0.25
"""A row counts as its label with this weight, and as its calibrated probability with the rest."""
_GRID_SIZES = 33, 17
"""The second grid spans the neighbours of the first one's best threshold."""
_MAX_LOG_ODDS = 30.0

ConfusionScorer = Callable[[Array], float]
"""Maps the counts of true negatives, false positives, false negatives and true positives."""


class TunedThreshold(NamedTuple):
    positive_index: int
    threshold: float | None = None
    score: float | None = None


class ThresholdConfig(NamedTuple):
    """The classifier's parameters of the same names."""

    scoring: Any = None
    threshold: float | None = None
    pos_label: Any = None

    def validate(self, classes: Array) -> None:
        """Raise a ValueError if the parameters do not apply to ``classes``."""
        names = [name for name, value in self._asdict().items() if value is not None]
        if names and len(classes) != 2:
            alternative = format_option("class_weight", "balanced")
            raise ValueError(
                f"{format_option(names[0])} needs two classes, but the target has {len(classes):,}."
                f" To predict rare classes more often, use {alternative}."
            )
        self._find_requested_index(classes)
        if self.scoring is not None:  # A scorer that rejects these labels fails before training.
            self._create_scorer(classes, 1)(np.array([2, 1, 1, 2]))

    def fit(
        self, classes: Array, held_out: HeldOutPredictions, class_weights: Array | None
    ) -> TunedThreshold:
        """Choose the positive one of two ``classes``, and with a scorer, its threshold."""
        labels, weights = held_out.rows.targets[:, 0].astype(np.intp), held_out.rows.weights
        weights = np.ones(len(labels)) if weights is None else weights
        # Class weights shape the training. The score counts each row by its sample weight only.
        weights = weights if class_weights is None else weights / class_weights[labels]
        if (index := self._find_requested_index(classes)) is None:
            is_first_rare = find_minority_class(labels, weights) == 0
            index = int(not is_first_rare or classes.tolist() in ([0, 1], [-1, 1]))
        if self.scoring is None:
            return TunedThreshold(index)
        if len(np.unique(labels)) < 2:
            warn_caller(
                f"The held-out rows lack a class, so {format_option('scoring')} cannot tune the"
                " decision threshold. It is 0.5.",
                UserWarning,
            )
            return TunedThreshold(index, 0.5)
        log_odds = held_out.logits[:, index].astype(np.float64) - held_out.logits[:, 1 - index]
        scorer = self._create_scorer(classes, index)
        return TunedThreshold(index, *tune_threshold(log_odds, labels == index, weights, scorer))

    def _find_requested_index(self, classes: Array) -> int | None:
        """Return the index of ``pos_label`` or else of the scorer's, if there is one."""
        labels, label = classes.tolist(), self.pos_label
        if self.scoring is not None:
            scorer = self._get_scorer()
            explicit, default = scorer._kwargs.get("pos_label"), scorer._get_pos_label()
            if label is None:
                label = default if default in labels else explicit
            elif explicit not in (None, label):
                raise ValueError(f"pos_label is {label!r}, but that of scoring is {explicit!r}.")
        if label is not None and label not in labels:
            option = format_option("pos_label", label)
            raise ValueError(f"{option} is not among the classes {reprlib.repr(labels)}.")
        return None if label is None else int(labels.index(label))

    def _get_scorer(self) -> Any:
        """Like `TunedThresholdClassifierCV`, the tuning reads a scorer's private attributes."""
        from sklearn.metrics import get_scorer, get_scorer_names  # This is slow to import.

        option = format_option("scoring", self.scoring)
        examples = "such as f1, balanced_accuracy or matthews_corrcoef"
        if isinstance(self.scoring, str) and self.scoring not in get_scorer_names():
            raise ValueError(f"{option} is not the name of a scikit-learn scorer, {examples}.")
        scorer = get_scorer(self.scoring)
        if not hasattr(scorer, "_score_func"):
            raise ValueError(
                f"{option} must be a name or the result of scikit-learn's make_scorer."
            )
        if scorer._response_method != "predict":
            raise ValueError(
                f"{option} scores probabilities, so no decision threshold changes it. Omit it, or"
                f" use a scorer of labels, {examples}."
            )
        return scorer

    def _create_scorer(self, classes: Array, positive_index: int) -> ConfusionScorer:
        scorer = self._get_scorer()
        parameters, keywords = inspect.signature(scorer._score_func).parameters, {**scorer._kwargs}
        labels = classes[[1 - positive_index, positive_index]]
        if "pos_label" in parameters and keywords.get("average", "binary") == "binary":
            keywords["pos_label"] = labels[1]
        cells = labels[[0, 0, 1, 1]], labels[[0, 1, 0, 1]]

        def score_counts(counts: Array) -> float:
            if "sample_weight" in parameters:
                score = scorer._score_func(*cells, **keywords, sample_weight=counts)
            else:
                rows = (np.repeat(side, np.ceil(counts).astype(np.intp)) for side in cells)
                score = scorer._score_func(*rows, **keywords)
            return float(scorer._sign * score)

        return score_counts


def tune_threshold(
    log_odds: Array, is_positive: Array, weights: Array, scorer: ConfusionScorer
) -> tuple[float, float]:
    """Return the probability that maximizes the smoothed score, and the unsmoothed score there.

    With few positive rows, the maximum of the unsmoothed curve is mostly noise.
    """
    from scipy.optimize import brentq  # Importing it would slow prediction's start.

    log_odds, weights = log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS), weights / weights.mean()
    # The offset undoes class weights, and matches the class frequencies of a validation set.
    limit = 10 * _MAX_LOG_ODDS
    offset = brentq(lambda shift: weights @ (expit(log_odds + shift) - is_positive), -limit, limit)
    soft_labels = _LABEL_FRACTION * is_positive + (1 - _LABEL_FRACTION) * expit(log_odds + offset)
    bandwidth = _BANDWIDTH * (log_odds.std() or 1.0)

    def compute_score(y_true: Array, y_pred: Array) -> float:
        actual, predicted = (np.array([1.0 - side, side]) for side in (y_true, y_pred))
        return scorer(np.einsum("ar,pr,r->ap", actual, predicted, weights).ravel())

    low, high = log_odds.min() - 4 * bandwidth, log_odds.max() + bandwidth
    for size in _GRID_SIZES:
        grid = np.linspace(low, high, size)
        scores = [compute_score(soft_labels, expit((log_odds - x) / bandwidth)) for x in grid]
        best = int(np.nan_to_num(scores, nan=-np.inf).argmax())
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, size - 1)]
    with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
        return float(expit(grid[best])), compute_score(is_positive, log_odds >= grid[best])
