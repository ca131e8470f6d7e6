"""Layer statistics of a network at its current weights."""

import numpy as np
from numpy.typing import ArrayLike

from ranvier.engine.layer_statistics import LayerStatistics, measure_layer
from ranvier.losses import Loss
from ranvier.network import Network
from ranvier.typing import Array


def measure(
    net: Network, X: ArrayLike, y: ArrayLike, loss: str | Loss | None = None
) -> tuple[LayerStatistics, ...]:
    """Return each layer's statistics over all rows. No step is taken, so ``update_ratio`` is NaN.

    Args:
        net: The network to measure.
        X: Inputs of shape (rows, inputs).
        y: Targets of shape (rows, outputs), or class labels of shape (rows,).
        loss: The loss to differentiate; by default, the output activation's.

    >>> net = Network([1, 2, 1], seed=0)
    >>> net.weights[0] = [[1, -1]]
    >>> hidden, output = measure(net, [[1], [3]], [0, 1])
    >>> hidden.mean, hidden.sparsity, hidden.dead_units
    (1.0, 0.5, 1)
    """
    return tuple(
        measure_layer(trace.weighted_sums, activation, gradient)
        for trace, activation, gradient in zip(
            net.trace(X), net.activations, compute_weight_gradients(net, X, y, loss), strict=True
        )
    )


def compute_weight_gradients(
    net: Network, X: ArrayLike, y: ArrayLike, loss: str | Loss | None
) -> list[Array]:
    """Return each layer's weight gradient. If the loss overflows, they are infinite."""
    try:
        return net.gradients(X, y, loss).weights
    except OverflowError:
        return [np.full_like(weights, np.inf) for weights in net.weights]
