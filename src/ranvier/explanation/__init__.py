"""Shapley values of a tabular model's predictions, on the original columns."""

from ranvier.explanation.explainer import Explainer, Explanation
from ranvier.explanation.reference import attach_reference

__all__ = ["Explainer", "Explanation", "attach_reference"]
