"""The fitted attributes of an MLP estimator, and the network that they describe."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from ranvier import activations
from ranvier.activations import Activation
from ranvier.data.dataset import Dataset
from ranvier.estimators.mlp.parameters import MLPParameters
from ranvier.estimators.mlp.solvers import Objective
from ranvier.estimators.mlp.warm_start import WarmStartState
from ranvier.network import Network
from ranvier.typing import Array

Metric = Callable[[Array], float]
"""Maps a network's outputs on the validation rows to a score. Higher is better."""


class MLPState(MLPParameters, ABC):
    """What the epoch callback and the validation scorer need of an estimator."""

    coefs_: list[Array]
    intercepts_: list[Array]
    n_outputs_: int
    out_activation_: str
    best_loss_: float | None
    best_validation_score_: float | None
    validation_scores_: list[float] | None
    validation_loss_curve_: list[float] | None
    _network: Network | None = None
    _warm_start_state: WarmStartState

    @property
    def network_(self) -> Network:
        """The fitted network. Its weights and biases are ``coefs_`` and ``intercepts_``."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        net = self._network
        if net is None or net.weights is not self.coefs_ or net.biases is not self.intercepts_:
            net = self._rebuild_network()
        return net

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    @abstractmethod
    def _get_objective(self) -> Objective: ...

    @abstractmethod
    def _get_default_metric(self, dataset: Dataset) -> Metric | None:
        """Return the early-stopping metric for ``scoring=None``; None selects the loss."""

    def _compute_strata(self, targets: Array, max_count: int) -> Array | None:
        """Return labels to stratify the validation split by, at most ``max_count`` distinct."""
        return None

    def _clear_records(self) -> None:
        self._warm_start_state = WarmStartState(self)
        self.n_iter_ = self.t_ = 0
        self.loss_curve_: list[float] = []
        self.best_loss_, self.best_validation_score_ = math.inf, None
        self.validation_scores_ = self.validation_loss_curve_ = None

    def _record_iteration(self, loss: float) -> None:
        self.n_iter_ += 1
        self.loss_ = loss
        self.loss_curve_.append(loss)
        if self.verbose:
            print(f"Iteration {self.n_iter_}, loss = {loss:.8f}")

    def _get_hidden_activations(self, layer_count: int) -> list[Activation]:
        if isinstance(self.activation, str | Activation):
            return [activations.get(self.activation)] * layer_count
        return [activations.get(name) for name in self.activation]

    def _build_network(self, sizes: Sequence[int], dtype: DTypeLike) -> Network:
        output, normalization = self.out_activation_, self.normalization
        return Network.create_zeros(sizes, self.activation, output, dtype, normalization)

    def _set_network(self, net: Network) -> None:
        self._network, self.coefs_, self.intercepts_ = net, net.weights, net.biases
        self.n_layers_ = len(net.sizes)

    def _rebuild_network(self) -> Network:
        """Build the network from lists that a user assigned to ``coefs_`` and ``intercepts_``."""
        first_weights = np.asarray(self.coefs_[0])
        sizes = (len(first_weights), *(np.shape(weights)[-1] for weights in self.coefs_))
        if self._network is not None and self._network.sizes == sizes:
            net = self._network.copy()
        else:
            net = self._build_network(
                sizes, np.float32 if first_weights.dtype == np.float32 else np.float64
            )
            self.__dict__.pop("_warm_start_state", None)
        net.weights, net.biases = self.coefs_, self.intercepts_
        self._set_network(net)
        return net
