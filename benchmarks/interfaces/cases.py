"""Benchmark cases, and the sampling of their inputs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Job = Callable[[], object]
RANVIER, SIZES = "ranvier", ("small", "large")
CATEGORIES = [f"kind {index}" for index in range(12)]


class BenchmarkCase(NamedTuple):
    interface: str
    input: str
    ranvier_job: Job
    baseline_jobs: Mapping[str, Job] = MappingProxyType({})
    """Empty if no library does the same work."""
    is_slow: bool = False
    """Whether the jobs take seconds, and so get no warm-up."""
    prepare: Job | None = None
    """Work that the jobs need first. It is not timed, and is skipped with the case."""
    measure_errors: Callable[[], Mapping[str, float]] | None = None
    """If the jobs use different models, returns their test errors by baseline and `RANVIER`."""


class ShapeSampler(NamedTuple):
    rng: np.random.Generator
    is_large: bool
    directory: Path

    def draw_size(self, small: int, large: int) -> int:
        """Sample a size within a factor of 1.5 of ``large`` if `is_large`, else of ``small``."""
        return round((large if self.is_large else small) * 1.5 ** self.rng.uniform(-1, 1))

    def draw_widths(self) -> list[int]:
        hidden = [self.draw_size(40, 250) for _ in range(self.rng.integers(1, 3) + self.is_large)]
        return [self.draw_size(15, 150), *hidden, self.draw_size(4, 10)]

    def draw_table(
        self, row_count: int, numeric_count: int, category_count: int
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Sample a table and a target, whose smooth terms suit networks and whose steps trees."""
        X = self.rng.normal(size=(row_count, numeric_count)).round(4)
        y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] > 0.5) * np.sign(X[:, 2])
        y += self.rng.normal(0, 0.7, row_count)
        codes = self.rng.integers(len(CATEGORIES), size=(category_count, row_count))
        columns: dict[str, Any] = {f"number {index}": column for index, column in enumerate(X.T)}
        for index, column in enumerate(codes):
            columns[f"category {index}"] = np.take(CATEGORIES, column)
        return pd.DataFrame(columns), y + (codes[:1] % 3).sum(axis=0)


def format_shape(X: Any) -> str:
    return "{:,} × {:,}".format(*X.shape)
