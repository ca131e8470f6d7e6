"""The state that persists between calls of ``fit`` or ``partial_fit``."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ranvier.estimators.mlp.parameters import MLPParameters
from ranvier.typing import Array


class WarmStartState:
    """The optimiser's state, the progress of the schedule, and the random number generator.

    The draws come in scikit-learn's order: the weights, the split, then a shuffle each epoch.
    """

    def __init__(self, model: MLPParameters) -> None:
        self._seed, self._solver = model.random_state, model.solver
        self._initial_rate = model.learning_rate_init
        self.rng: np.random.RandomState = check_random_state(model.random_state)
        self.optimizer_state: dict[str, Any] | None = None
        self.order: Array | None = None
        self.adaptive_rate = model.learning_rate_init
        self.stale_epoch_count = 0
        self._before_split: np.random.RandomState | None = None

    def sync_with_parameters(self, model: MLPParameters) -> None:
        """Reset the state that a parameter change since the last call has invalidated."""
        if self._seed != model.random_state:
            self._seed, self.rng = model.random_state, check_random_state(model.random_state)
        if self._solver != model.solver:
            self._solver, self.optimizer_state = model.solver, None
        if self._initial_rate != model.learning_rate_init:
            self.restart_schedule(model)

    def restart_schedule(self, model: MLPParameters) -> None:
        self.adaptive_rate = self._initial_rate = model.learning_rate_init
        self.stale_epoch_count = 0

    def get_split_rng(self) -> np.random.RandomState:
        """Return the generator as it was at the first split, so that the split repeats."""
        if self._before_split is not None:
            return copy.deepcopy(self._before_split)
        self._before_split = copy.deepcopy(self.rng)
        return self.rng

    def get_dropout_seed(self, model: MLPParameters) -> int:
        """Drawn only if needed, as scikit-learn has no such draw. The state keeps it afterwards."""
        is_needed = self.optimizer_state is None and np.any(model.dropout)
        return int(self.rng.randint(2**31 - 1)) if is_needed else 0

    def make_shuffler(self, row_count: int) -> Callable[[int], Array]:
        """Return a function that reshuffles the previous epoch's row order."""
        order = self.order
        order = self.order = (
            np.arange(row_count) if order is None or len(order) != row_count else order.copy()
        )

        def shuffle(epoch: int) -> Array:
            self.rng.shuffle(order)
            return order

        return shuffle
