"""Training: `train`, its session, early stopping, history and layer statistics."""

from ranvier.engine.layer_statistics import LayerStatistics
from ranvier.training.api import train
from ranvier.training.early_stopping import EarlyStopping
from ranvier.training.history import DivergenceWarning, History, NoLearningWarning, PrecisionWarning
from ranvier.training.layer_statistics import measure
from ranvier.training.run import TrainingRun
from ranvier.training.session import SessionConfig, TrainingSession
from ranvier.training.validation import mean_loss

__all__ = [
    "DivergenceWarning",
    "EarlyStopping",
    "History",
    "LayerStatistics",
    "NoLearningWarning",
    "PrecisionWarning",
    "SessionConfig",
    "TrainingRun",
    "TrainingSession",
    "mean_loss",
    "measure",
    "train",
]
