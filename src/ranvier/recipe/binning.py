"""Maps each input's value to a fractional position in its embedding table."""

import functools
from dataclasses import dataclass

import numpy as np

from ranvier.engine.interpolation import interpolate_columns
from ranvier.recipe.generated_inputs import GeneratedInput, append_generated
from ranvier.simd.kernel import Call
from ranvier.typing import Array

_MIN_KNOTS, _MAX_KNOTS, _KNOT_BUDGET = 12, 96, 4096
"""A step updates every knot's vector, so an input of a wide table gets fewer knots."""
_MAX_HALF_RANGES, _MAX_HALF_RANGE_SIZE = 1e30, 1e270


@dataclass(frozen=True, eq=False)
class Binning:
    """For each input, a piecewise-linear function that is flat beyond its first and last knot.

    Position 0 stands for a missing number or an unknown category. A number's knots are at positions
    1, 2, 3 and so on. A category has two knots, which add 1 to its code.
    """

    knots: Array
    """Concatenated over the inputs. Each input has at least two, in ascending order."""
    positions: Array
    """At each knot."""
    starts: Array
    """The index of each input's first knot, followed by the total knot count."""
    missing: Array
    """For each input, the position of NaN."""
    generated: tuple[GeneratedInput, ...] = ()
    """The last inputs, which are computed from the others."""

    @classmethod
    def fit(
        cls, values: Array, categories: tuple[int, ...], generated: tuple[GeneratedInput, ...] = ()
    ) -> Binning:
        values = append_generated(values, generated)
        categories += tuple(item.category_count for item in generated)
        max_knots = min(max(_KNOT_BUDGET // len(categories), _MIN_KNOTS), _MAX_KNOTS)
        fitted = [
            _fit_categorical(column, count) if count else _fit_numeric(column, max_knots)
            for column, count in zip(values.T, categories, strict=True)
        ]
        knots, positions, missing = zip(*fitted, strict=True)
        starts = np.cumsum([0, *map(len, knots)])
        return cls(
            np.concatenate(knots), np.concatenate(positions), starts, np.array(missing), generated
        )

    @property
    def counts(self) -> Array:
        """The number of embedding rows of each input."""
        last: Array = np.maximum(self.positions[self.starts[1:] - 1], self.missing)
        return last.astype(np.int64) + 1

    @property
    def limits(self) -> tuple[Array, Array]:
        """Each input's first knot, and each input's last."""
        return self.knots[self.starts[:-1]], self.knots[self.starts[1:] - 1]

    @property
    def excess_limits(self) -> Array:
        """The bound on each input's `compute_excess`, which keeps extrapolated logits finite."""
        lowest, highest = self.limits
        half_ranges: Array = np.minimum(highest / 2 - lowest / 2, _MAX_HALF_RANGE_SIZE)
        return _MAX_HALF_RANGES * half_ranges

    def compute_excess(self, values: Array) -> Array:
        """Return the signed distance of ``values`` beyond the outermost knots; 0 for NaN."""
        limits = self.excess_limits
        with np.errstate(over="ignore"):
            excess = np.clip(values - np.clip(values, *self.limits), -limits, limits)
        return np.where(np.isnan(values), 0.0, excess)

    def compute_distances(self, values: Array) -> Array:
        """Return `compute_excess` in units of each input's range, for the inputs of the table."""
        count, (lowest, highest) = values.shape[1], self.limits
        is_constant = self.positions[self.starts[:-1]] == self.positions[self.starts[1:] - 1]
        half_ranges = np.where(is_constant | (lowest == highest), np.inf, highest / 2 - lowest / 2)
        excess = self.compute_excess(self.expand_values(values))
        return np.asarray(excess[:, :count] / 2 / half_ranges[:count])

    def move_inward(self, values: Array, distances: Array) -> Array:
        """Move ``values`` from the nearest end of their range by signed ``distances`` into it."""
        lowest, highest = (limit[: values.shape[1]] for limit in self.limits)
        moved = values.clip(lowest, highest) - 2 * distances * (highest / 2 - lowest / 2)
        return np.where(distances != 0, moved, values)

    def get_knots(self, input_index: int) -> Array:
        return self.knots[self.starts[input_index] : self.starts[input_index + 1]]

    def select_inputs(self, indices: Array) -> Binning:
        """Keep the inputs at the ascending ``indices``, none of which may be generated."""
        sizes = np.diff(self.starts)
        is_selected = np.repeat(np.isin(np.arange(len(sizes)), indices), sizes)
        knots, positions = self.knots[is_selected], self.positions[is_selected]
        return Binning(knots, positions, np.cumsum([0, *sizes[indices]]), self.missing[indices])

    def __call__(self, values: Array) -> Array:
        values = self.expand_values(values)
        out = np.empty(values.shape, np.float32)
        self.locate(values, out).run()
        return out

    def expand_values(self, values: Array) -> Array:
        """Validate the shape of ``values``, and append the generated inputs."""
        values, count = np.asarray(values, np.float64), len(self.missing) - len(self.generated)
        if values.ndim != 2 or values.shape[1] != count:
            raise ValueError(f"values must have shape (rows, {count}); got {values.shape}")
        return append_generated(values, self.generated)

    def locate(self, values: Array, out: Array) -> Call:
        functions = self.knots, self.positions, self.starts, self.missing
        return interpolate_columns(values, out, *functions)


def _fit_categorical(codes: Array, count: int) -> tuple[Array, Array, float]:
    """NaN is an extra category if it occurs in ``codes``, and otherwise an unknown one."""
    missing = count + 1.0 if np.isnan(codes).any() else 0.0
    return np.array([-1.0, count - 1]), np.array([0.0, count]), missing


def _fit_numeric(column: Array, max_knots: int) -> tuple[Array, Array, float]:
    """Put knots at quantiles, weighting a repeated value by the square root of its count.

    A column that is mostly zero then still has most of its knots at the other values.
    """
    present = column[~np.isnan(column)]
    knots, counts = np.unique(present if len(present) else [0.0], return_counts=True)
    if len(knots) == 1:
        return np.array([0.0, 1.0]), np.ones(2), float(len(present) == len(column))
    indices, median_position = _select_knots(counts.tobytes(), max_knots)
    missing = 0.0 if len(present) < len(column) else median_position
    return knots[indices], np.arange(1.0, len(indices) + 1), missing


@functools.lru_cache(maxsize=1)
def _select_knots(count_bytes: bytes, max_knots: int) -> tuple[Array, float]:
    """Return the knots' indices among the distinct values, and the position of the median.

    The cache serves consecutive columns without repeated values, which have equal counts.
    """
    counts = np.frombuffer(count_bytes, np.intp)
    indices = np.arange(len(counts))
    if len(counts) > max_knots:
        weights = np.sqrt(counts)
        midpoints = weights.cumsum() - weights / 2
        inner = midpoints.searchsorted(np.linspace(midpoints[0], midpoints[-1], max_knots)[1:-1])
        indices = np.array(sorted({0, *inner.tolist(), len(counts) - 1}))
    totals = counts.cumsum()
    return indices, float(indices.searchsorted(totals.searchsorted(totals[-1] / 2))) + 1
