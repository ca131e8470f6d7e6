"""After each epoch: record the losses, update the learning rate, and stop on a plateau."""

import math

from ranvier.estimators.mlp.state import MLPState
from ranvier.estimators.mlp.validation import ValidationScorer
from ranvier.training import EarlyStopping, TrainingRun

_RATE_DIVISOR, _MIN_RATE = 5, 1e-6


class EpochCallback:
    """A callback for `train` that keeps the model's attributes up to date."""

    def __init__(
        self, model: MLPState, row_count: int, validation: ValidationScorer | None
    ) -> None:
        self._model, self._warm_start_state, self._objective = (
            model,
            model._warm_start_state,
            model._get_objective(),
        )
        self._row_count, self._validation = row_count, validation
        self._schedule = model.learning_rate if model.solver == "sgd" else "constant"
        self._stopping = EarlyStopping(model.n_iter_no_change + 1, min_delta=model.tol)
        self._stopping.stale_epoch_count = self._warm_start_state.stale_epoch_count
        if model.early_stopping and validation:
            # A warm start's score is recomputed: the rows or the scorer may have changed.
            is_warm = bool(model.loss_curve_)
            score = validation.evaluate(model.network_)[1] if is_warm else math.nan
            self._stopping.set_best(-math.inf if math.isnan(score) else score, 0, model.network_)
        elif model.best_loss_ is not None:
            self._stopping.set_best(-model.best_loss_, 0)
        if validation and model.validation_scores_ is None:
            model.validation_scores_, model.validation_loss_curve_ = [], []
        self._record_best()

    def get_learning_rate(self) -> float:
        model = self._model
        if self._schedule == "invscaling":
            return float(model.learning_rate_init / (model.t_ + 1) ** model.power_t)
        if self._schedule == "adaptive":
            return self._warm_start_state.adaptive_rate
        return model.learning_rate_init

    def __call__(self, run: TrainingRun) -> bool:
        history = run.history
        loss = self._objective.compute_reported_loss(history.loss[-1], history.penalty[-1])
        self._record_training(loss)
        score = -loss
        if self._validation:
            validation_loss, validation_score = self._validation.evaluate(run.net)
            self._record_validation(validation_loss, validation_score)
            if self._model.early_stopping:
                score = validation_score
        net = self._model.network_ if self._model.early_stopping else None
        should_stop = self._stopping.update(score, history.epochs, net)
        self._warm_start_state.stale_epoch_count = self._stopping.stale_epoch_count
        should_stop = should_stop and not self._reduce_rate()
        self._record_best()
        if self._schedule != "constant":
            run.learning_rate = self.get_learning_rate()
        return should_stop

    def record_divergence(self) -> None:
        self._record_training(math.nan)
        self._record_validation(math.nan, math.nan)

    def restore_best(self) -> None:
        self._stopping.restore_best(self._model.network_)

    def _record_best(self) -> None:
        model = self._model
        model.best_loss_ = None if model.early_stopping else -self._stopping.best_score
        model.best_validation_score_ = self._stopping.best_score if model.early_stopping else None

    def _record_training(self, loss: float) -> None:
        self._model.t_ += self._row_count
        self._model._record_iteration(loss)

    def _record_validation(self, loss: float, score: float) -> None:
        model = self._model
        if model.validation_scores_ is not None and model.validation_loss_curve_ is not None:
            model.validation_scores_.append(score)
            model.validation_loss_curve_.append(loss)
            self._log(f"Validation score: {score:f}")

    def _reduce_rate(self) -> bool:
        """Lower the learning rate on a plateau. Return False if the schedule does not allow it."""
        warm_state = self._warm_start_state
        plateau = (
            f"No improvement of tol={self._model.tol:g} in {warm_state.stale_epoch_count} epochs"
        )
        if self._schedule != "adaptive" or warm_state.adaptive_rate <= _MIN_RATE:
            self._log(f"{plateau}: stopping.")
            return False
        warm_state.adaptive_rate /= _RATE_DIVISOR
        warm_state.stale_epoch_count = self._stopping.stale_epoch_count = 0
        self._log(f"{plateau}: the learning rate is now {warm_state.adaptive_rate:g}.")
        return True

    def _log(self, line: str) -> None:
        if self._model.verbose:
            print(line)
