"""The networks to time, their data, and their FLOP counts."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

LEARNING_RATE = 1e-3
_MIN_ROWS, _MAX_ROWS = 1000, 1_000_000
_MAX_EPOCH_MACS, _MAX_TABLE_ITEMS = 8e9, 2e7
"""Limits on the rows drawn, which keep an epoch under a second and the workers in memory."""

Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Workload:
    """A classifier to train with softmax cross-entropy and Adam on shuffled rows."""

    name: str
    widths: tuple[int, ...]
    batch_size: int
    row_count: int
    dtype: str
    seed: int
    activation: str = "relu"

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.row_count / self.batch_size)

    @property
    def operations_per_step(self) -> float:
        """Useful FLOPs: forward, weight gradients, and input gradients past the first layer."""
        weights = [fan_in * fan_out for fan_in, fan_out in pairwise(self.widths)]
        multiply_adds_per_row = 2 * sum(weights) + sum(weights[1:])
        return 2 * multiply_adds_per_row * self.row_count / self.steps_per_epoch

    def make_data(self) -> tuple[Floats, NDArray[np.int64]]:
        """Normal features, with labels from a noisy linear rule that any of the nets can learn."""
        rng = np.random.default_rng(self.seed)
        fan_in, class_count = self.widths[0], self.widths[-1]
        features = rng.normal(size=(self.row_count, fan_in))
        logits = features @ rng.normal(scale=fan_in**-0.5, size=(fan_in, class_count))
        labels = rng.normal(logits, scale=0.3).argmax(axis=1)
        return features.astype(self.dtype), labels

    def make_initial_layers(self) -> list[tuple[Floats, Floats]]:
        """He-initialised weights of shape (inputs, outputs), and zero biases."""
        rng = np.random.default_rng(self.seed + 1)
        weights = [
            rng.normal(scale=math.sqrt(2 / fan_in), size=(fan_in, fan_out)).astype(self.dtype)
            for fan_in, fan_out in pairwise(self.widths)
        ]
        return [(matrix, np.zeros_like(matrix[0])) for matrix in weights]


# Widths, batch size and row count.
FAMILIES = {
    "tiny": ((8, 32, 32, 2), 32, 8192),
    "small": ((20, 100, 3), 200, 8000),
    "deep": ((64, 256, 256, 256, 10), 256, 8192),
    "mnist": ((784, 256, 128, 10), 128, 8192),
    "wide": ((512, 1024, 1024, 10), 1024, 4096),
}
ODD_NAMES = [f"odd-{name}" for name in FAMILIES]
NAMES = [*FAMILIES, *ODD_NAMES]


def generate_workloads(dtype: str, seed: int, draws: int = 1) -> list[Workload]:
    """Return the five regular workloads, then ``draws`` random odd-sized variants of each."""
    rng = np.random.default_rng(seed)
    regular = [Workload(name, *sizes, dtype, seed) for name, sizes in FAMILIES.items()]
    return regular + [_draw_variant(base, rng) for _ in range(draws) for base in regular]


def _draw_variant(workload: Workload, rng: np.random.Generator) -> Workload:
    """Sample sizes that are no multiple of a vector or tile, and a log-uniform row count."""

    def draw_odd_size(size: int) -> int:
        return round(size * rng.uniform(0.75, 1.25)) | 1

    batch_size = draw_odd_size(workload.batch_size)
    widths = tuple(map(draw_odd_size, workload.widths))
    weight_count = sum(map(math.prod, pairwise(widths)))
    max_rows = min(_MAX_ROWS, _MAX_EPOCH_MACS / weight_count, _MAX_TABLE_ITEMS / widths[0])
    row_count = math.exp(rng.uniform(math.log(max(_MIN_ROWS, 2 * batch_size)), math.log(max_rows)))
    return replace(
        workload,
        name=f"odd-{workload.name}",
        widths=widths,
        batch_size=batch_size,
        row_count=round(row_count),
    )
