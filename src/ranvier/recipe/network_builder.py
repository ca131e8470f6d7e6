"""Building a member's untrained network and its embedding."""

import copy
import functools

import numpy as np

from ranvier.engine.embedding import Embedding, HierarchicalBasis
from ranvier.network import Network
from ranvier.recipe.binning import Binning
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.monotonicity import project_parameters
from ranvier.recipe.target_transform import TargetTransform
from ranvier.typing import Array

_CLIP = 3.0
"""The asymptote of scaled numeric inputs, so that an outlier cannot dominate the others."""
_CATEGORY_STD, _RARE_ROWS = 0.2, 5
"""A rare category's initial vector is shrunk, since too few rows would correct its noise."""
_MIN_COUNTED_CATEGORIES, _COUNT_SCALE = 256, 0.2
_FIRST_LAYER_STD, _BIAS_STD, _LAST_LAYER_GAIN = 1.2, 0.3, 0.3
_CHAIN_GAIN = 24.0
"""The total gain of a constrained input's steps, which tend to move together."""


class EmbeddingSpec:
    """The input statistics from which every member's embedding is built.

    ``positions`` are those of the training rows, or of a sample of them. With ``is_linear``,
    numeric inputs are scaled without clipping. ``directions`` is `TaskSpec.directions`.
    """

    def __init__(
        self,
        binning: Binning,
        categories: tuple[int, ...],
        positions: Array,
        is_linear: bool = False,
        directions: tuple[int, ...] = (),
    ) -> None:
        self.is_linear = is_linear
        self.directions = np.pad(np.array(directions, int), (0, len(categories) - len(directions)))
        scale_knots = _standardize_knots if is_linear else _robust_scale_knots
        self.counts, self.is_numeric = binning.counts, np.equal(categories, 0)
        self.row_inputs = np.repeat(np.arange(len(categories)), self.counts)
        """The index of the input that each row of the embedding table belongs to."""
        self.frequencies = np.concatenate(
            [
                np.bincount(np.rint(column).astype(np.intp), minlength=count)
                for column, count in zip(positions.T, self.counts, strict=True)
            ]
        )
        self.distinct_counts = np.bincount(self.row_inputs, self.frequencies > 0).astype(np.int64)
        starts, row_count = np.cumsum(self.counts) - self.counts, len(self.row_inputs)
        self.scaled_knots, self.levels = np.zeros(row_count), np.full(row_count, -1)
        self.parent_indices = np.repeat(np.arange(row_count), 3).reshape(-1, 3)
        self.parent_weights = np.zeros((row_count, 2))
        knot_counts = np.where(self.is_numeric, self.counts - 1, 0)
        for count in np.unique(knot_counts[knot_counts > 1]).tolist():
            inputs = np.flatnonzero(knot_counts == count)[:, np.newaxis]
            rows = starts[inputs] + 1 + np.arange(count)
            knots = binning.knots[binning.starts[inputs] + np.arange(count)]
            self.scaled_knots[rows] = scale_knots(knots, self.frequencies[rows])
            tree = _build_bisection_tree(count)
            parent_indices, self.parent_weights[rows], self.levels[rows] = tree
            self.parent_indices[rows] = parent_indices + rows[:, :1, np.newaxis]
        self.step_gains = np.ones(row_count)
        for index in np.flatnonzero((self.directions != 0) & (knot_counts > 1)):
            self._link_adjacent_knots(starts[index] + 1 + np.arange(knot_counts[index]))
        self.scaled_counts = np.zeros(row_count)
        """For an input with many categories, the centred logarithm of each one's row count."""
        for index in np.flatnonzero(~self.is_numeric & (self.counts > _MIN_COUNTED_CATEGORIES)):
            input_rows = slice(starts[index], starts[index] + self.counts[index])
            self.scaled_counts[input_rows] = _scale_counts(self.frequencies[input_rows])
        self.input_weights = np.ones(len(categories))
        """Each input's initial scale. A model never reads an input whose weight is 0."""

    def _link_adjacent_knots(self, rows: Array) -> None:
        """Make each coefficient of ``rows`` a step outward from the middle knot.

        Monotonicity is then an element-wise bound, which it is not in the bisection tree.
        """
        middle = rows[len(rows) // 2]
        ordered = rows[np.argsort(abs(rows - middle), kind="stable")]
        parents = ordered - np.sign(ordered - middle)
        self.parent_indices[rows] = np.column_stack([ordered, parents, parents])
        self.parent_weights[rows], self.levels[rows] = np.outer(ordered != middle, [1, 0]), 0
        self.step_gains[rows[1:]] = min(_CHAIN_GAIN / len(rows), 1)

    @property
    def is_ranked(self) -> bool:
        """Whether the inputs were selected and weighted by their importance in a wide table."""
        return bool(self.input_weights.min() < 1)

    def with_input_weights(self, input_weights: Array) -> EmbeddingSpec:
        spec = copy.copy(self)
        spec.input_weights = input_weights
        return spec

    def get_widths(self, config: MemberConfig) -> Array:
        """Return each input's embedding dimension, at most its number of distinct values."""
        requested = np.where(self.is_numeric, config.numeric_dim, config.category_dim)
        max_widths = np.where(self.distinct_counts > 2, self.distinct_counts, 1)
        widths: Array = np.minimum(requested, max_widths)
        return widths

    def create_embedding(self, config: MemberConfig, rng: np.random.Generator) -> Embedding:
        """A numeric input's vector starts as its scaled value plus a small random curve.

        A category's starts with its scaled count, which informs the model before the vector can.
        """
        widths, is_knot = self.get_widths(config), self.levels >= 0
        knot_gains = config.basis_rate * config.basis_level_decay ** np.maximum(self.levels - 1, 0)
        gains = np.where(is_knot, knot_gains * self.step_gains, config.category_rate)
        frequencies = self.frequencies
        stds = np.where(
            is_knot,
            config.numeric_init_std / (config.basis_rate or 1),
            _CATEGORY_STD / config.category_rate * frequencies / (frequencies + _RARE_ROWS),
        )
        table = rng.standard_normal((len(gains), widths.max())) * stds[:, np.newaxis]
        table *= np.arange(table.shape[1]) < widths[self.row_inputs, np.newaxis]
        base, is_used = np.zeros_like(table), self.input_weights[self.row_inputs] > 0
        base[:, 0], gains = (self.scaled_knots + self.scaled_counts) * is_used, gains * is_used
        basis = HierarchicalBasis(
            base,
            self.parent_indices,
            factors=np.column_stack([gains, self.parent_weights]).astype(np.float32),
            dropout=np.where(self.is_numeric, 0.0, config.category_dropout),
            scales=self.input_weights[np.newaxis] / (config.scale_rate or 1),
            scale_gain=config.scale_rate,
        )
        return Embedding(table, self.counts, widths, basis)


def build_network(
    config: MemberConfig,
    spec: EmbeddingSpec,
    transform: TargetTransform,
    constant_logits: Array,
    seed: int,
) -> Network:
    """The initial logits are close to ``constant_logits``."""
    rng = np.random.default_rng(seed)
    embedding = spec.create_embedding(config, rng)
    sizes = [int(embedding.widths.sum()), *config.hidden, len(constant_logits)]
    net = Network(sizes, config.activation, transform.activation, seed=rng, embedding=embedding)
    std = _FIRST_LAYER_STD / np.sqrt((spec.input_weights**2).sum())
    net.weights[0][...] = rng.standard_normal(sizes[:2], np.float32) * std
    # A linear model starts at zero, so that a refit converges in as many epochs as its first fit.
    net.weights[-1] *= 0 if spec.is_linear else _LAST_LAYER_GAIN
    for biases in net.biases[:-1]:
        biases[...] = rng.normal(0, _BIAS_STD, len(biases))
    net.biases[-1][...] = constant_logits
    project_parameters(net, spec.directions)
    return net


def _robust_scale_knots(knots: Array, frequencies: Array) -> Array:
    """Subtract the median, divide by the interquartile range (or half the range), and soft-clip.

    The arguments have a row for each input.
    """
    knots, totals = knots / abs(knots).max(axis=1, keepdims=True), frequencies.cumsum(axis=1)
    low, median, high = (
        np.take_along_axis(knots, (totals < level * totals[:, -1:]).sum(1, keepdims=True), 1)
        for level in (0.25, 0.5, 0.75)
    )
    scale = np.where(high > low, high - low, (knots[:, -1:] - knots[:, :1]) / 2)
    # This is z / sqrt(1 + (z / CLIP)²), in a form that cannot overflow.
    clipped: Array = _CLIP * np.sin(np.arctan2(knots - median, _CLIP * scale))
    return clipped


def _scale_counts(frequencies: Array) -> Array:
    """Position 0, the unknown category, stands for values that occur once."""
    logarithms = np.log(np.maximum(frequencies, 1))
    logarithms[0] = 0
    scaled: Array = _COUNT_SCALE * (
        logarithms - (logarithms * frequencies).sum() / frequencies.sum()
    )
    return scaled


def _standardize_knots(knots: Array, frequencies: Array) -> Array:
    """Subtract the mean and divide by the standard deviation, which also bounds an outlier."""
    knots, weights = knots / abs(knots).max(axis=1, keepdims=True), np.maximum(frequencies, 1)
    deviations = knots - np.average(knots, 1, weights, keepdims=True)
    standardized: Array = deviations / np.sqrt(np.average(deviations**2, 1, weights, keepdims=True))
    return standardized


@functools.cache
def _build_bisection_tree(count: int) -> tuple[Array, Array, Array]:
    """Return the parent indices, parent weights and levels of a hierarchical basis.

    The two end knots come first, then the midpoints of intervals, breadth first. A midpoint's
    coefficient scales a hat function over its interval, so coarse levels learn the trend from many
    rows, and fine levels only the residual.
    """
    indices, weights, levels = [(0, 0, 0), (count - 1,) * 3], [(0.0, 0.0)] * 2, [0, 0]
    intervals = [(0, count - 1, 1)]
    for left, right, level in intervals:
        if right - left > 1:
            middle = (left + right) // 2
            fraction = (middle - left) / (right - left)
            indices.append((middle, left, right))
            weights.append((1 - fraction, fraction))
            levels.append(level)
            intervals += (left, middle, level + 1), (middle, right, level + 1)
    return np.array(indices), np.array(weights), np.array(levels)
