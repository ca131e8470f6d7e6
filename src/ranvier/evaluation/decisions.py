"""Describe a classifier's predicted labels: the positive class, and classes that it omits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ranvier.data.decisions import DecisionRule, find_minority_class
from ranvier.option_names import format_option
from ranvier.tables.column_names import quote
from ranvier.typing import Array

_MIN_CLASS_ROWS, _MIN_PREDICTED_RATIO = 10, 0.2
"""A class with enough rows is rarely predicted below this multiple of its actual frequency."""
_MAX_LISTED_CLASSES = 3


class RarelyPredictedClass(NamedTuple):
    class_index: int
    row_count: int
    correct_count: int


@dataclass(frozen=True, eq=False)
class DecisionSummary:
    rule: DecisionRule
    labels: Array
    """Each row's predicted class index."""
    weights: Array
    positive_index: int | None
    """The class that precision and recall describe. None unless there are two classes, which are
    imbalanced or have a threshold."""
    rarely_predicted: tuple[RarelyPredictedClass, ...]
    """The classes with the most rows come first."""

    @property
    def notes(self) -> list[str]:
        """How to read the scores."""
        notes, threshold = [], self.rule.threshold
        if (index := self.positive_index) is not None:
            level = 0.5 if threshold is None else threshold
            notes.append(
                f"The positive class is {quote(self.rule.classes[index])}, and the decision"
                f" threshold is {level:.3g}."
            )
        if self.rule.class_weights is not None:
            notes.append("The log loss is that of the probabilities without the class weights.")
        return notes

    @property
    def warnings(self) -> list[str]:
        """Names the classes that are almost never predicted."""
        items = self.rarely_predicted
        sentences = [
            f"The class {quote(self.rule.classes[index])} is almost never predicted: the model"
            f" finds {correct_count:,} of its {row_count:,} rows."
            for index, row_count, correct_count in items[:_MAX_LISTED_CLASSES]
        ]
        if len(items) > _MAX_LISTED_CLASSES:
            sentences.append(f"That is true of {len(items):,} classes in all.")
        return sentences

    @property
    def advice(self) -> str:
        """What to do about the first of `rarely_predicted`, which must not be empty."""
        rule, class_index = self.rule, self.rarely_predicted[0].class_index
        if not rule.supports_threshold:
            if rule.class_weights is not None:
                return f"Raise its weight with {format_option('class_weight')}, or add rows of it."
            return f"Train with {format_option('class_weight', 'balanced')}."
        scoring = format_option("scoring", "f1")
        if class_index != rule.positive_index:
            scoring += f" and {format_option('pos_label', rule.classes[class_index])}"
            return f"Train with {scoring} to tune the decision threshold for it."
        return (
            f"Train with {scoring} to tune the decision threshold, or set a lower one with"
            f" {format_option('threshold')}."
        )


def summarize_decisions(
    y_true: Array, labels: Array, weights: Array, class_count: int, rule: DecisionRule
) -> DecisionSummary:
    """``y_true`` and ``labels`` are the actual and predicted class indices; -1 is an unseen one."""
    rule, is_known = rule._replace(classes=rule.classes or range(class_count)), y_true >= 0
    actual, actual_weights = y_true[is_known].astype(np.intp), weights[is_known]
    row_counts = np.bincount(actual, minlength=class_count)
    correct_counts = np.bincount(labels[labels == y_true], minlength=class_count)
    minimums = _MIN_PREDICTED_RATIO * np.bincount(actual, actual_weights, class_count)
    is_rare = (np.bincount(labels, weights, class_count) < minimums) & (
        row_counts >= _MIN_CLASS_ROWS
    )
    rarely_predicted = tuple(
        RarelyPredictedClass(index, int(row_counts[index]), int(correct_counts[index]))
        for index in np.argsort(-row_counts, kind="stable").tolist()
        if is_rare[index]
    )
    index = None
    if class_count == 2 and row_counts.all():
        has_threshold = rule.threshold is not None
        index = (
            rule.positive_index if has_threshold else find_minority_class(actual, actual_weights)
        )
    return DecisionSummary(rule, labels, weights, index, rarely_predicted)
