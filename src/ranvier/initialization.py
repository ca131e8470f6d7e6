"""A network's initial weights: normal, with a variance that suits each layer's activation."""

import math
from collections.abc import Sequence

import numpy as np

from ranvier.activations import Activation
from ranvier.simd.random_normal import fill_normal
from ranvier.typing import Array, Seed
from ranvier.validation import validate_integer

_MIN_VECTORIZED_SIZE = 2048
"""For fewer weights, calling a kernel costs more than it saves."""


def initialize_weights(
    weights: Sequence[Array], activations: Sequence[Activation], seed: Seed
) -> None:
    """Fill each layer's contiguous ``weights``, of shape (inputs, outputs)."""
    rng = make_rng(seed)
    for array, activation in zip(weights, activations, strict=True):
        std = _compute_std(activation, *array.shape)
        if seed is None and array.size >= _MIN_VECTORIZED_SIZE:
            fill_normal(array.reshape(-1), std, rng)
        else:  # A seed gives NumPy's sequence, which is the same on every processor.
            rng.standard_normal(out=array, dtype=array.dtype)
            array *= std


def make_rng(seed: Seed) -> np.random.Generator:
    if not (seed is None or isinstance(seed, np.random.Generator)):
        validate_integer(seed, "seed", minimum=0)
    return np.random.default_rng(seed)


def _compute_std(activation: Activation, fan_in: int, fan_out: int) -> float:
    fans = {"he": fan_in / 2, "lecun": fan_in, "glorot": (fan_in + fan_out) / 2}
    return 1 / math.sqrt(fans[activation.initialization])
