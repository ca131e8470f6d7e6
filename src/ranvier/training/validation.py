"""Loss and metrics on validation data."""

import numbers
from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ranvier.data.metrics import compute_accuracy, compute_r2
from ranvier.engine.dataset import TrainingData
from ranvier.engine.predictor import compute_sample_losses
from ranvier.losses import Loss
from ranvier.network import Network
from ranvier.training.sample_weights import apply_weights
from ranvier.typing import Array
from ranvier.validation import resolve_name

Metric = Callable[[Array, Array], float]
"""Maps the targets and the network's outputs to a score to maximize."""
MetricName = Literal["loss", "accuracy", "r2"]
_METRICS: dict[str, str] = {name: name for name in get_args(MetricName)}


def mean_loss(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    loss: str | Loss | None = None,
    sample_weight: ArrayLike | None = None,
    threads: int | None = None,
) -> float:
    """Return the mean loss of a network's predictions, without dropout or a penalty.

    Args:
        net: The network to evaluate.
        X: Inputs of shape (rows, inputs), dense or sparse.
        y: Targets of shape (rows, outputs), or class labels of shape (rows,).
        loss: A name or a `Loss`; by default, the output activation's.
        sample_weight: Non-negative weights of shape (rows,).
        threads: Maximum thread count; by default, all cores.

    >>> net = Network([1, 1])
    >>> net.weights[0] = [[2]]
    >>> mean_loss(net, [[1], [2]], [2, 2])
    2.0
    """
    data = apply_weights(net.validate_data(X, y, loss), net.sizes[-1], sample_weight)
    return compute_data_loss(net, data, threads)


class ValidationSet:
    """Validation data and its metric."""

    def __init__(self, data: TrainingData, y: ArrayLike, metric: str | Metric, threads: int | None):
        self.data, self.y, self.threads = data, np.asarray(y), threads
        self.metric = metric if callable(metric) else resolve_name(metric, _METRICS, "metric")
        self.sign = -1 if self.metric == "loss" else 1
        """Multiplies the score so that higher is better."""
        link = data.loss.link
        if self.metric == "accuracy" and not (link and link.name in ("softmax", "sigmoid")):
            raise ValueError(f"metric='accuracy' is incompatible with loss={data.loss.name!r}")
        if self.metric == "r2" and len(data.targets) < 2:
            raise ValueError(f"metric='r2' needs at least 2 rows in X_val, not {len(data.targets)}")
        if self.metric == "r2" and data.loss.is_multiclass:
            raise ValueError(f"metric='r2' is incompatible with loss={data.loss.name!r}")

    def compute_score(self, net: Network) -> float:
        if self.metric == "loss":
            return compute_data_loss(net, self.data, self.threads)
        outputs = net(self.data.inputs, self.threads)
        if self.metric == "accuracy":
            return compute_accuracy(self.data.targets, outputs, self.data.loss.is_multiclass)
        if not callable(self.metric):
            return compute_r2(self.y, outputs) if np.isfinite(outputs).all() else -np.inf
        score = self.metric(self.y, outputs)
        if not isinstance(score, numbers.Real):
            raise TypeError(f"metric must return one number, not {score!r}")
        return float(score)


def compute_data_loss(net: Network, data: TrainingData, threads: int | None) -> float:
    logits = (net.scores if data.loss.link else net)(data.inputs, threads)
    sample_losses = compute_sample_losses(logits, data.targets, data.loss)
    return float(np.average(sample_losses, weights=data.weights))
