"""Diagnose why a model trained badly, verify fixes by retraining, and compare activations."""

from ranvier.diagnosis.api import diagnose, repair
from ranvier.diagnosis.comparison import compare
from ranvier.diagnosis.results import (
    ActivationComparison,
    ActivationResult,
    Diagnosis,
    Finding,
    LayerDiagnostics,
)

__all__ = [
    "ActivationComparison",
    "ActivationResult",
    "Diagnosis",
    "Finding",
    "LayerDiagnostics",
    "compare",
    "diagnose",
    "repair",
]
