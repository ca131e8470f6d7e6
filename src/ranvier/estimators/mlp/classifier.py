"""The replacement for scikit-learn's ``MLPClassifier``."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from ranvier import losses
from ranvier.data.dataset import Dataset
from ranvier.data.metrics import compute_accuracy
from ranvier.data.targets import encode_labels
from ranvier.estimators.constraints import StrOptions
from ranvier.estimators.mlp import labels
from ranvier.estimators.mlp.base import BaseMLP
from ranvier.estimators.mlp.inputs import validate_features, validate_features_and_targets
from ranvier.estimators.mlp.parameters import CONSTRAINTS
from ranvier.estimators.mlp.solvers import Objective
from ranvier.estimators.mlp.state import Metric
from ranvier.typing import Array


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron for two classes, many classes, or several labels at once.

    It has the parameters, methods and attributes of ``sklearn.neural_network.MLPClassifier``,
    and the same ``random_state`` gives the same model. It adds:

    Args:
        activation: Any activation's name, an `Activation`, or a list with one for each layer.
        dropout: The fraction of each hidden layer's outputs to drop in training, or a list of them.
        normalization: ``"batch"`` or ``"layer"``, in each hidden layer.
        class_weight: ``"balanced"``, or a weight for each label.
        scoring: The validation metric: a scorer, its name, or ``"loss"``.
        n_jobs: The maximum thread count. By default, the network's size decides.
        precision: ``"bfloat16"`` trains a float32 network with bfloat16 matrix products.

    Attributes:
        network_: The fitted `Network`.
        validation_loss_curve_: The loss on the validation rows after each epoch, or None.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> model = MLPClassifier((8,), "tanh", solver="lbfgs", random_state=0).fit(X, y)
    >>> model.predict([[1, 0], [1, 1]]).tolist()
    ['differ', 'same']
    """

    _: KW_ONLY
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None

    loss: ClassVar[str] = "log_loss"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = CONSTRAINTS | {
        "class_weight": [StrOptions({"balanced"}), dict, None]
    }
    _sparse_labels = False

    @available_if(lambda model: model.solver != "lbfgs")  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, classes: Any = None
    ) -> Self:
        """Train for one epoch on ``X``, ``y`` and ``sample_weight``, as in `fit`.

        The first call must list all the ``classes``.
        """
        is_first_call = not self.__sklearn_is_fitted__()
        if is_first_call:
            self._validate_params()
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit sees too few rows for class_weight='balanced'; pass the weights that"
                " sklearn.utils.class_weight.compute_class_weight gives for all of y"
            )
        X, targets = validate_features_and_targets(
            self, X, y, reset=is_first_call, is_numeric=False
        )
        if is_first_call or not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self._set_classes(unique_labels(classes), targets, y)
        elif not (classes is None or np.array_equal(np.unique(classes), self.classes_)):
            raise ValueError(f"classes is {classes}, but the model has learned {self.classes_}")
        return self._fit_partial(X, targets, sample_weight)

    def predict(self, X: Any) -> Any:
        """Return the most probable class for each row of ``X``; if multilabel, 0 or 1 a label."""
        indices = labels.select_labels(self._compute_outputs(X), self._is_multiclass)
        if self._is_multilabel:
            return csr_array(indices) if self._sparse_labels else indices
        # A model that saw one class has no second to choose.
        return self.classes_.take(indices[:, 0], mode="clip")

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities for ``X``, of shape (rows, classes)."""
        return labels.expand_binary_probabilities(self._compute_outputs(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log probabilities for ``X``, finite even where probabilities underflow."""
        net, inputs = self.network_, validate_features(self, X)
        logits = net.scores(inputs, self._get_max_threads())
        if logits.shape[1] == 1:
            logits = np.concatenate([-logits, logits], axis=1)
        log_probabilities: Array = (
            log_softmax(logits, axis=1) if self._is_multiclass else log_expit(logits)
        )
        # Callers rely on log(predict_proba(X)) wherever that has not underflowed.
        probabilities = labels.expand_binary_probabilities(net(inputs, self._get_max_threads()))
        is_normal = probabilities >= np.finfo(probabilities.dtype).tiny
        np.log(probabilities, out=log_probabilities, where=is_normal)
        return log_probabilities

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_multiclass(self) -> bool:
        return self.out_activation_ == "softmax"

    @property
    def _is_multilabel(self) -> bool:
        return self.n_outputs_ > 1 and not self._is_multiclass

    def _configure_output_layer(self, y: Array, original_y: Any, reset: bool) -> None:
        classes = unique_labels(y)
        if reset or not hasattr(self, "classes_"):
            self._set_classes(classes, y, original_y)
        elif not np.array_equal(classes, self.classes_):
            # scikit-learn's tests pin these words.
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous"
                f" call to fit. Previously got {self.classes_}, `y` has {classes}"
            )

    def _set_classes(self, classes: Array, y: Array, original_y: Any) -> None:
        is_binary = y.ndim == 1 and len(classes) <= 2
        self.classes_ = classes if y.ndim == 1 else np.arange(y.shape[1])
        self.n_outputs_ = 1 if is_binary else len(self.classes_)
        self.out_activation_ = "logistic" if is_binary or y.ndim == 2 else "softmax"
        self._sparse_labels = issparse(original_y)

    def _encode_targets(self, y: Array) -> Array:
        if y.shape[1:] != ((self.n_outputs_,) if self._is_multilabel else ()):
            expected = f"{self.n_outputs_} columns" if self._is_multilabel else "one column"
            raise ValueError(f"y has shape {y.shape}, but this model's labels take {expected}")
        return y if self._is_multilabel else encode_labels(y, self.classes_)

    def _get_objective(self) -> Objective:
        if self._is_multiclass:
            return Objective(losses.cross_entropy)
        return Objective(losses.binary_cross_entropy, self.n_outputs_, self.n_outputs_)

    def _get_default_metric(self, dataset: Dataset) -> Metric:
        _, targets, weights, _ = dataset
        return lambda outputs: compute_accuracy(targets, outputs, self._is_multiclass, weights)

    def _compute_strata(self, targets: Array, max_count: int) -> Array | None:
        if self._is_multiclass:
            return labels.compute_strata(targets[:, 0].astype(np.intp), max_count)
        # scikit-learn's tests pin the error that boolean strata give for a class with one row.
        return None if self._is_multilabel else targets.astype(bool)

    def _compute_class_weights(self, y: Array, sample_weight: Array | None) -> Array | None:
        if self.class_weight is None:
            return None
        if self._is_multilabel:
            raise ValueError("class_weight needs one label for each row; use sample_weight")
        weights: Array = compute_class_weight(
            self.class_weight, classes=self.classes_, y=y, sample_weight=sample_weight
        )
        if not (np.isfinite(weights).all() and weights.min() >= 0):
            raise ValueError(f"class_weight gives the classes {weights}; each must be 0 or more")
        return weights
