"""The figures of the report. Each function draws one on the Matplotlib `Axes` ``ax``."""

from ranvier.reporting.plots.effects import effect_curve, shapley_summary
from ranvier.reporting.plots.layers import activations, gradients, network
from ranvier.reporting.plots.learning import importance, learning_curves
from ranvier.reporting.plots.predictions import (
    calibration,
    confusion_matrix,
    errors,
    precision_recall_curve,
    predicted_against_actual,
    roc_curve,
)

__all__ = [
    "activations",
    "calibration",
    "confusion_matrix",
    "effect_curve",
    "errors",
    "gradients",
    "importance",
    "learning_curves",
    "network",
    "precision_recall_curve",
    "predicted_against_actual",
    "roc_curve",
    "shapley_summary",
]
