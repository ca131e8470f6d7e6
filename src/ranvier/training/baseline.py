"""The warning for a fit that does not beat the constant baseline."""

from ranvier.data.baselines import compute_constant_loss
from ranvier.engine.dataset import TrainingData
from ranvier.network import Network
from ranvier.simd.compiler import report_compilation
from ranvier.training.history import History
from ranvier.training.validation import compute_data_loss
from ranvier.typing import Array

_SMALL_SAMPLE_ROW_COUNT = 100
"""With this many rows or fewer, the comparison is too noisy to warn about."""
_MIN_EPOCHS, _MIN_STEPS = 10, 200
"""A run below either minimum is treated as a trial or a partial fit, and gets no warning."""
_MIN_RELATIVE_GAIN, _OVERFIT_ROW_COUNT = 0.01, 8
"""A fit must beat the baseline by this fraction, plus what overfitting that many rows gains."""


def get_no_learning_message(loss: float, baseline_loss: float, targets: Array) -> str | None:
    """Return the text of a `NoLearningWarning` if ``loss`` does not beat ``baseline_loss``."""
    if len(targets) <= _SMALL_SAMPLE_ROW_COUNT or (targets == targets[0]).all():
        return None
    if loss < baseline_loss * (1 - _MIN_RELATIVE_GAIN - _OVERFIT_ROW_COUNT / len(targets)):
        return None
    return (
        f"The model is no better than a constant prediction: its loss is {loss:.4g}, and a"
        f" constant's is {baseline_loss:.4g}. ranvier.diagnose(model, X, y) looks for the cause."
    )


def check_against_baseline(
    net: Network, data: TrainingData, history: History, max_epochs: int, threads: int | None
) -> str | None:
    """Return the text of a `NoLearningWarning` if the finished run does not beat the baseline."""
    if history.stop_reason in ("diverged", "interrupted", "target_loss") or not history.loss:
        return None
    max_steps = max_epochs * history.steps / history.epochs
    is_short = max_epochs < _MIN_EPOCHS or max_steps < _MIN_STEPS
    if is_short and history.stop_reason not in ("converged", "stalled"):
        return None
    targets, weights = data.targets, data.weights
    weighted_targets = targets if weights is None else targets[weights > 0]
    baseline_loss = compute_constant_loss(targets, data.loss, net.sizes[-1], weights)
    # Checking the last epoch's loss first avoids a forward pass for most fits.
    last_loss = history.loss[-1] - history.penalty[-1]
    if not get_no_learning_message(last_loss, baseline_loss, weighted_targets):
        return None
    with report_compilation():
        final_loss = compute_data_loss(net, data, threads)
    return get_no_learning_message(final_loss, baseline_loss, weighted_targets)
