"""Early stopping: the best score so far, its weights, and the epochs since it improved."""

import math

import numpy as np

from ranvier.network import Network
from ranvier.typing import Array


class EarlyStopping:
    """Tracks a score of which higher is better. Negate a loss.

    Args:
        patience: Epochs without improvement after which `update` returns True.
        min_delta: If set, an improvement is a score of at least ``best_score + min_delta``, as
            with scikit-learn's ``tol``. Otherwise it is any score above ``best_score``.
        min_loss_ratio: For a negated loss: do not stop while the loss is below this multiple of
            the best loss.

    >>> stopping = EarlyStopping(patience=2)
    >>> [stopping.update(score, epoch) for epoch, score in enumerate([1, 3, 2, 3], start=1)]
    [False, False, False, True]
    >>> stopping.best_score, stopping.best_epoch
    (3.0, 2)
    """

    def __init__(
        self,
        patience: float = math.inf,
        min_delta: float | None = None,
        min_loss_ratio: float = 1.0,
    ) -> None:
        self.patience, self.min_delta, self.min_loss_ratio = patience, min_delta, min_loss_ratio
        self.progress = np.array([-math.inf, 0])
        """`best_score` and `stale_epoch_count`, as the array that ``history.state`` holds."""
        self._best_epoch = np.zeros(1, np.int64)
        self.best_arrays: list[Array] = []

    @property
    def best_score(self) -> float:
        return float(self.progress[0])

    @property
    def best_epoch(self) -> int:
        """The epoch of `best_score`, from 1; 0 if there is none yet."""
        return int(self._best_epoch[0])

    @property
    def stale_epoch_count(self) -> int:
        """The number of epochs since the last improvement."""
        return int(self.progress[1])

    @stale_epoch_count.setter
    def stale_epoch_count(self, count: int) -> None:
        self.progress[1] = count

    def update(
        self, score: float, epoch: int, net: Network | None = None, elapsed_epochs: int = 1
    ) -> bool:
        """Record the score after ``epoch``, and return whether to stop. NaN never improves.

        A best score copies the arrays of ``net``. ``elapsed_epochs`` counts from the last update.
        """
        best_score = self.best_score
        is_best = score > best_score
        has_improved = is_best if self.min_delta is None else score >= best_score + self.min_delta
        self.stale_epoch_count = 0 if has_improved else self.stale_epoch_count + elapsed_epochs
        if is_best:
            self.set_best(score, epoch, net)
        is_near_best = score > self.best_score * self.min_loss_ratio
        return self.stale_epoch_count >= self.patience and not is_near_best

    def set_best(self, score: float, epoch: int, net: Network | None = None) -> None:
        """Make ``score`` the one to exceed, and copy the arrays of ``net``."""
        if net is not None:
            self.best_arrays = [array.copy() for array in net.get_arrays()]
        self.progress[0], self._best_epoch[0] = score, epoch

    def restore_best(self, net: Network) -> None:
        """Copy `best_arrays` into ``net``, in place."""
        for array, best_array in zip(net.get_arrays(), self.best_arrays, strict=True):
            array[...] = best_array

    def get_state(self) -> dict[str, Array]:
        """Return the state by its ``history.state`` keys. Assign into the arrays to restore it."""
        state = {"stall": self.progress, "best_epoch": self._best_epoch}
        return state | {f"best.{index}": array for index, array in enumerate(self.best_arrays)}
