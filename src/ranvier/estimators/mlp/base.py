"""The training procedure that `MLPClassifier` and `MLPRegressor` share."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_regressor
from sklearn.exceptions import ConvergenceWarning

from ranvier.data.dataset import Dataset
from ranvier.engine.dataset import TrainingData
from ranvier.estimators.mlp.epoch_callback import EpochCallback
from ranvier.estimators.mlp.inputs import validate_features, validate_features_and_targets
from ranvier.estimators.mlp.solvers import AUTO_BATCH_SIZE, create_optimizer, initialize_weights
from ranvier.estimators.mlp.state import MLPState
from ranvier.estimators.mlp.validation import ValidationScorer, split_validation
from ranvier.estimators.rollback import restore_on_error
from ranvier.exceptions import DivergedError, TrainingInterruptedWarning, warn_caller
from ranvier.optimizers import LBFGS
from ranvier.training import DivergenceWarning, History, NoLearningWarning, train
from ranvier.training.baseline import check_against_baseline
from ranvier.training.sample_weights import apply_class_weights, validate_weights
from ranvier.typing import Array


class BaseMLP(MLPState):
    """A `Network` behind scikit-learn's interface. A subclass defines the targets."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train on a dense or sparse matrix, from new weights unless ``warm_start`` is set.

        Args:
            X: The inputs, of shape (rows, features).
            y: The targets, of shape (rows,) or (rows, outputs).
            sample_weight: A non-negative weight for each row.
            X_val, y_val, sample_weight_val: A validation set, scored after each epoch of Adam or
                SGD. With ``early_stopping``, it replaces the split of ``X``.
        """
        self._validate_params()
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("a validation set needs both X_val and y_val")
        reset = not (self.warm_start and self.__sklearn_is_fitted__())
        with restore_on_error(self, mutates_in_place=not reset):
            if reset:
                self.__dict__.pop("coefs_", None)
            X, labels = validate_features_and_targets(self, X, y, reset, is_regressor(self))
            self._configure_output_layer(labels, y, reset)
            dataset = self._create_dataset(X, labels, sample_weight)
            class_weights = self._compute_class_weights(labels, dataset.weights)
            dataset, validation = _apply_class_weights(dataset, class_weights), None
            if X_val is not None:
                X_val, labels = validate_features_and_targets(
                    self, X_val, y_val, False, is_regressor(self)
                )
                validation = self._create_dataset(X_val, labels, sample_weight_val)
                validation = _apply_class_weights(validation, class_weights)
            self._initialize_or_resume(X)
            if self.solver == "lbfgs":
                self._fit_lbfgs(dataset)
            else:
                self._fit_minibatch(dataset, validation, labels)
        return self

    def hidden_outputs(self, X: Any) -> list[Array]:
        """Return each hidden layer's activations for ``X``, of shape (rows, units)."""
        layers = self.network_.trace(validate_features(self, X), self._get_max_threads())
        return [layer.outputs for layer in layers[:-1]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _configure_output_layer(self, y: Array, original_y: Any, reset: bool) -> None:
        """Choose the output layer for ``y``; without ``reset``, check that it is compatible."""

    @abstractmethod
    def _encode_targets(self, y: Array) -> Array:
        """Return ``y`` as class indices or regression targets."""

    def _compute_class_weights(self, y: Array, sample_weight: Array | None) -> Array | None:
        """Return each class's multiplier of the sample weights."""
        return None

    def _fit_partial(self, X: Any, y: Array, sample_weight: ArrayLike | None) -> Self:
        dataset = self._create_dataset(X, y, sample_weight)
        dataset = _apply_class_weights(dataset, self._compute_class_weights(y, dataset.weights))
        self._initialize_or_resume(X)
        self._fit_one_epoch(dataset)
        return self

    def _create_dataset(self, X: Any, y: Array, sample_weight: ArrayLike | None) -> Dataset:
        targets = self._get_objective().loss.validate_targets(
            self._encode_targets(y), self.n_outputs_, X.dtype
        )
        return Dataset(X, targets, validate_weights(sample_weight, len(y)))

    def _initialize_or_resume(self, X: Any) -> None:
        """Create a network, or check that the parameters describe the fitted one."""
        sizes = (X.shape[1], *self._get_hidden_sizes(), self.n_outputs_)
        if self.__sklearn_is_fitted__():
            self._check_unchanged(sizes)
            if not hasattr(self, "_warm_start_state"):
                self._clear_records()
            self._warm_start_state.sync_with_parameters(self)
        else:
            self._clear_records()
            net = self._build_network(sizes, np.float32 if self.precision else X.dtype)
            initialize_weights(net, self._get_hidden_activations(1)[-1], self._warm_start_state.rng)
            self._set_network(net)

    def _check_unchanged(self, sizes: tuple[int, ...]) -> None:
        net = self.network_
        expected = sizes, self._get_hidden_activations(len(sizes) - 2), self.normalization
        if expected != (net.sizes, list(net.activations[:-1]), net.normalization):
            raise ValueError(
                "hidden_layer_sizes, activation and normalization must describe the fitted"
                f" {net!r} for training to continue. To start over, call fit with warm_start=False."
            )

    def _compute_outputs(self, X: Any) -> Array:
        return self.network_(validate_features(self, X), self._get_max_threads())

    def _fit_minibatch(self, dataset: Dataset, validation: Dataset | None, y: Array) -> None:
        """Run Adam or SGD. ``y`` holds the raw targets of ``validation``, or of ``dataset``."""
        warm_state = self._warm_start_state
        if warm_state.stale_epoch_count > self.n_iter_no_change:
            warm_state.restart_schedule(self)
        if self.early_stopping and validation is None:
            dataset, validation, y = split_validation(self, dataset, y)
        scorer = validation and ValidationScorer(self, validation, y)
        callback = EpochCallback(self, len(dataset.targets), scorer)
        history = self._run_epochs(dataset, callback, self.max_iter)
        if not self.warm_start:
            warm_state.order = None  # It would add eight bytes for each training row to a pickle.
        if self.early_stopping:
            callback.restore_best()
        if history.stop_reason == "diverged":
            callback.record_divergence()
            message = f"Training diverged in epoch {self.n_iter_}, and the best weights before it"
            warn_caller(f"{message} are kept. {self._get_divergence_hint()}", DivergenceWarning)
        elif (
            self.n_iter_ == self.max_iter and warm_state.stale_epoch_count <= self.n_iter_no_change
        ):
            warn_caller(
                f"Training had not converged after max_iter={self.max_iter} epochs. Raise max_iter,"
                " learning_rate_init or tol, or scale the data.",
                ConvergenceWarning,
            )
        self._warn_of_no_learning(dataset, history, self._get_objective().gradient_scale)
        _warn_of_interruption(history)

    def _fit_one_epoch(self, dataset: Dataset) -> None:
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True; use fit")
        _warn_of_interruption(
            self._run_epochs(dataset, EpochCallback(self, len(dataset.targets), None), 1)
        )

    def _fit_lbfgs(self, dataset: Dataset) -> None:
        # A line search needs the gradient of exactly the loss that it evaluates.
        objective = self._get_objective()
        loss, optimizer = (
            objective.loss.scale_by(objective.reporting_scale),
            LBFGS(self.tol, self.max_fun),
        )
        history = self._train(dataset, loss=loss, optimizer=optimizer, epochs=self.max_iter)
        self._warm_start_state.optimizer_state = None
        for value in history.loss[: history.steps]:
            self._record_iteration(value)
        if history.stop_reason == "diverged":
            raise self._create_divergence_error()
        if history.loss:  # With no iteration to take, this is the loss at the start.
            self.loss_ = history.loss[-1]
        if history.stop_reason in ("epochs", "stalled"):
            warn_caller(
                f"lbfgs failed to converge after {self.n_iter_} iteration(s): {history.message}."
                " Raise max_iter, max_fun or tol, or scale the data.",
                ConvergenceWarning,
            )
        self._warn_of_no_learning(dataset, history, objective.reporting_scale)
        _warn_of_interruption(history)

    def _run_epochs(self, dataset: Dataset, callback: EpochCallback, epochs: int) -> History:
        warm_state, objective, row_count = (
            self._warm_start_state,
            self._get_objective(),
            len(dataset.targets),
        )
        if not isinstance(self.batch_size, str) and self.batch_size > row_count:
            warn_caller(
                f"batch_size={self.batch_size} is clipped to the {row_count} training rows",
                UserWarning,
            )
        history = self._train(
            dataset,
            loss=objective.loss.scale_by(objective.gradient_scale),
            optimizer=create_optimizer(self),
            learning_rate=callback.get_learning_rate(),
            epochs=epochs,
            batch_size=AUTO_BATCH_SIZE if self.batch_size == "auto" else self.batch_size,
            seed=warm_state.get_dropout_seed(self),
            shuffle=warm_state.make_shuffler(row_count) if self.shuffle else False,
            callbacks=[callback],
            state=warm_state.optimizer_state,
        )
        diverged = history.stop_reason == "diverged"
        warm_state.optimizer_state = None if diverged else history.state
        if diverged and not self.early_stopping:
            raise self._create_divergence_error()
        return history

    def _train(self, dataset: Dataset, **options: Any) -> History:
        self.n_iter_, net = 0, self.network_
        return train(
            net,
            dataset.inputs,
            dataset.targets,
            sample_weight=dataset.weights,
            alpha=self.alpha,
            dropout=self.dropout,
            threads=self._get_max_threads(),
            precision=self.precision,
            progress=False,
            warn=False,
            **options,
        )

    def _create_divergence_error(self) -> ValueError:
        # scikit-learn's tests pin the second and third sentences.
        return DivergedError(
            f"Training diverged in iteration {self.n_iter_ + 1}. Solver produced non-finite"
            " parameter weights. The input data may contain large values and need to be"
            f" preprocessed. {self._get_divergence_hint()}"
        )

    def _get_divergence_hint(self) -> str:
        if self.solver == "lbfgs":
            return "Scale X and y."
        return f"Scale X and y, or lower learning_rate_init (now {self.learning_rate_init:g})."

    def _warn_of_no_learning(self, dataset: Dataset, history: History, loss_factor: float) -> None:
        if not self.warm_start:  # Like partial_fit, such a call may be one of many.
            loss = self._get_objective().loss.scale_by(loss_factor)
            data = TrainingData(dataset.inputs, dataset.targets, loss, dataset.weights)
            net, threads = self.network_, self._get_max_threads()
            if message := check_against_baseline(net, data, history, self.max_iter, threads):
                warn_caller(message, NoLearningWarning)


def _warn_of_interruption(history: History) -> None:
    if history.stop_reason == "interrupted":
        warn_caller(
            "Training interrupted; the model keeps what it had learned.", TrainingInterruptedWarning
        )


def _apply_class_weights(dataset: Dataset, class_weights: Array | None) -> Dataset:
    if class_weights is None:
        return dataset
    labels = dataset.targets[:, 0].astype(np.intp)
    return dataset._replace(weights=apply_class_weights(dataset.weights, labels, class_weights))
