"""The learning curves and stop reason of each model type."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ranvier.adapters import NetworkAdapter, TabularAdapter, get_adapter
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.reporting.formatting import format_count
from ranvier.training import History
from ranvier.training.training_record import get_training_record

_STOP_REASONS = {
    "epochs": "epoch limit reached",
    "target_loss": "target loss reached",
    "early_stopping": "early stopping",
    "time_limit": "time limit reached",
    "callback": "stopped by a callback",
    "converged": "converged",
    "stalled": "no lower loss found",
    "diverged": "diverged, with a non-finite loss or update",
    "interrupted": "interrupted",
    "plateau": "training loss plateaued",
}


@dataclass(frozen=True)
class LearningCurves:
    """Each sequence has one value per epoch, or is empty if it was not recorded."""

    stop_message: str
    loss: Sequence[float] = ()
    validation: Sequence[float] = ()
    """NaN for an epoch that was not scored."""
    metric: str = "loss"
    """The name of the metric in ``validation``."""
    best_epoch: int | None = None


def get_learning_curves(model: Any, history: History | None = None) -> LearningCurves:
    inner = get_adapter(model).inner
    if isinstance(inner, TabularAdapter):
        return _get_ensemble_curves(inner.model)
    if not isinstance(inner, NetworkAdapter):
        return _get_mlp_curves(inner.model)
    record = get_training_record(inner.model)
    if not (history := history or (record.history if record else None)):
        return LearningCurves("No training history: pass the result of rv.train as history=.")
    return _get_history_curves(history)


def _get_history_curves(history: History) -> LearningCurves:
    message = _format_stop_message(history.stop_reason, history.epochs, history.best_epoch)
    return LearningCurves(
        message, history.loss, history.validation, history.metric, history.best_epoch
    )


def _get_ensemble_curves(model: BaseTabular) -> LearningCurves:
    members = sorted(model.ensemble_.members, key=lambda member: -member.weight)
    plotted = next((m for m in members if np.isfinite(m.history.validation).any()), members[0])
    curves = _get_history_curves(plotted.history)
    if model.ensemble_.is_distilled:
        message = "The network was distilled, so its losses are against the teacher's predictions."
        return replace(curves, stop_message=f"{message} {curves.stop_message}")
    if len(members) == 1:
        return curves
    counts = Counter(member.history.stop_reason for member in members).most_common()
    reasons = "; ".join(f"{_STOP_REASONS[reason]} ({count})" for reason, count in counts)
    message = f"One of {len(members)} ensemble members, with a weight of {plotted.weight:.0%}."
    return replace(curves, stop_message=f"{message} Stop reasons: {reasons}.")


def _get_mlp_curves(model: Any) -> LearningCurves:
    """The MLP estimators store no stop reason, so infer it from their fitted attributes."""
    loss: Sequence[float] = getattr(model, "loss_curve_", ())
    scores = getattr(model, "validation_scores_", None)
    best_epoch = int(np.argmax(scores)) + 1 if scores else None
    reason = "converged" if model.solver == "lbfgs" else "early_stopping" if scores else "plateau"
    reason = "epochs" if model.n_iter_ >= model.max_iter else reason
    if len(loss) and not np.isfinite(loss[-1]):
        reason = "diverged"
    message = _format_stop_message(reason, model.n_iter_, best_epoch)
    if reason == "plateau" and model.n_iter_ <= model.n_iter_no_change:
        message = f"Training ran for {format_count(len(loss), 'epoch')}, until the caller ended it."
    if validation := getattr(model, "validation_loss_curve_", None):
        return LearningCurves(message, loss, validation, "loss", best_epoch)
    return LearningCurves(message, loss, scores or (), "score", best_epoch)


def _format_stop_message(reason: str, epochs: int, best_epoch: int | None) -> str:
    restored = f" The weights of epoch {best_epoch:,} were restored." if best_epoch else ""
    return (
        f"Training ended after {format_count(epochs, 'epoch')}: {_STOP_REASONS[reason]}.{restored}"
    )
