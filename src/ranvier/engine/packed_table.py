"""The training layout of the embedding rows that every step updates.

Inputs with the same basis are the columns of one block, so narrow embeddings share SIMD vectors,
and each row of the basis is decoded once for all of them.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ranvier.engine.embedding import Embedding, backpropagate_rows, expand_rows, load_scale
from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate, ceil_div, items_per_cache_line, round_up
from ranvier.simd.target import get_host_target
from ranvier.simd.trace import Integer, Variable, for_range, get_lane_count
from ranvier.simd.vector import (
    Vector,
    as_vector,
    horizontal_reduce,
    multiply_add,
    prefix_mask,
    where,
)
from ranvier.typing import Array


class Lookups[M: (Array, Matrix)](NamedTuple):
    """The kernel arguments that say what each sample reads."""

    lower_rows: M
    """Shape (samples, inputs): the first of the two interpolated rows, within the input's rows."""
    fractions: M
    """Shape (samples, inputs): the weight of the second row."""
    scales: M
    scale_gain: M


class PackedTable:
    """The rows of the inputs at ``input_indices``, as consecutive blocks of one flat array."""

    def __init__(self, embedding: Embedding, input_indices: Array) -> None:
        basis, counts, widths = embedding.get_basis(), embedding.counts, embedding.widths
        self.dtype, starts = embedding.table.dtype, embedding.starts
        inputs_by_basis = defaultdict(list)
        for index in input_indices.tolist():
            rows = slice(starts[index], starts[index] + counts[index])
            local_indices = basis.parent_indices[rows] - rows.start
            inputs_by_basis[local_indices.tobytes(), basis.factors[rows].tobytes()].append(index)

        lane_count = get_host_target().get_lane_count(self.dtype)
        offsets, strides = np.zeros((2, len(counts)), np.int64)
        self._blocks = np.zeros((len(inputs_by_basis), 4), np.int64)
        size = 0
        for block, inputs in zip(self._blocks, inputs_by_basis.values(), strict=True):
            ends = np.cumsum(widths[inputs])
            stride = round_up(int(ends[-1]), lane_count)
            # With a large power-of-two stride, an input's rows would map to only a few cache sets.
            stride += lane_count * (stride % (4 * items_per_cache_line(self.dtype)) == 0)
            offsets[inputs], strides[inputs] = size + ends - widths[inputs], stride
            block[:] = size, stride, starts[inputs[0]], counts[inputs[0]]
            size += stride * int(counts[inputs[0]])
        self._size = size + lane_count  # A whole vector can start at the last element.
        self._layout = np.column_stack([get_feature_layout(embedding), offsets, strides])[
            input_indices
        ]
        self._parent_indices, self._factors = basis.parent_indices, basis.factors.astype(self.dtype)

        feature_inputs = np.repeat(input_indices, widths[input_indices])
        row_counts = counts[feature_inputs]
        element_inputs, local_rows = (
            np.repeat(feature_inputs, row_counts),
            concatenate_ranges(row_counts),
        )
        source_rows = starts[element_inputs] + local_rows
        columns = np.repeat(concatenate_ranges(widths[input_indices]), row_counts)
        self._source_indices = source_rows, columns
        self._indices = offsets[element_inputs] + local_rows * strides[element_inputs] + columns

        # Expanding these differences from the parents adds `base` without a second table.
        differences, steps = np.array(basis.base), source_rows[columns == 0]
        step_rows, *parents = basis.parent_indices[steps].T
        for parent_rows, weights in zip(parents, basis.factors[steps, 1:].T, strict=True):
            differences[step_rows] -= weights[:, np.newaxis] * basis.base[parent_rows]
        self._base, self._expanded = self.allocate(), self.allocate().reshape(-1)
        self.pack(self._base, differences)

    def allocate(self) -> Array:
        """Return contiguous zeros for this layout, with one cache line per row."""
        line_items = items_per_cache_line(self.dtype)
        return allocate(ceil_div(self._size, line_items), line_items, self.dtype)

    def pack(self, packed: Array, table: Array) -> None:
        packed.reshape(-1)[self._indices] = table[self._source_indices]

    def unpack(self, table: Array, packed: Array) -> None:
        table[self._source_indices] = packed.reshape(-1)[self._indices]

    def emit_expansion(self, coefficients: Array) -> Call:
        """Compute the unscaled rows that the lookup and its gradient read."""
        matrices = self._expanded, coefficients.reshape(-1), self._base.reshape(-1)
        return _expand_blocks(*matrices, self._blocks, self._parent_indices, self._factors)

    def emit_lookup(self, out: Array, lookups: Lookups[Array]) -> Call:
        """Write the inputs' features. This overwrites the features of the inputs that it lacks."""
        return _look_up_packed(out, self._expanded, self._layout, *lookups)

    def emit_accumulation(
        self, gradient: Array, scale_gradient: Array, features: Array, lookups: Lookups[Array]
    ) -> Call:
        """Add the gradient of the ``features`` to those of the expanded rows and of the scales."""
        matrices = gradient.reshape(-1), scale_gradient, features, self._expanded
        return _accumulate_packed(*matrices, self._layout, *lookups)

    def emit_backward(self, gradient: Array) -> Call:
        """Backpropagate ``gradient`` in place, from the expanded rows to the coefficients."""
        return _backpropagate_blocks(
            gradient.reshape(-1), self._blocks, self._parent_indices, self._factors
        )


def get_feature_layout(embedding: Embedding) -> Array:
    """Return a row per input: its index, its first feature and its width."""
    widths = embedding.widths
    return np.column_stack([np.arange(len(widths)), np.cumsum(widths) - widths, widths])


def concatenate_ranges(counts: Array) -> Array:
    """Return ``range(count)`` for each of ``counts``, concatenated."""
    indices: Array = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return indices


class InputSegment:
    """In a kernel: one SIMD vector of one input's features, from its ``column`` on."""

    def __init__(self, layout: Matrix, column: Integer, lookups: Lookups[Matrix]) -> None:
        self.input_index, first_feature, width = (layout.load_integer(0, i) for i in range(3))
        self.layout, self.column, self.lookups = layout, column, lookups
        self.feature = first_feature + column
        self.mask = prefix_mask(width - column) & ~prefix_mask(0 - column)
        self.scale = load_scale(self.input_index, lookups.scales, lookups.scale_gain)

    def load_lower_row(self, sample: Integer) -> Integer:
        return self.lookups.lower_rows.broadcast(sample, self.input_index).to_integer()

    def iterate_samples(self) -> Iterator[tuple[Integer, Integer, Vector]]:
        """Loop over each sample's index, lower row and fraction."""
        fractions = self.lookups.fractions
        for sample in for_range(fractions.row_count):
            yield sample, self.load_lower_row(sample), fractions.broadcast(sample, self.input_index)

    def add_scale_gradient(self, scale_gradient: Matrix, terms: Vector) -> None:
        total = horizontal_reduce(Vector.__add__, where(self.mask, terms, 0.0))
        previous = scale_gradient.broadcast(0, self.input_index)
        total = multiply_add(total, self.lookups.scale_gain.broadcast(0, 0), previous)
        scale_gradient.store_first_lane(0, self.input_index, total)


def iterate_segments(
    layout: Matrix, lookups: tuple[Matrix, ...], aligned: bool = False
) -> Iterator[InputSegment]:
    """Loop over the inputs of ``layout``: the columns of `get_feature_layout`, then an offset.

    With ``aligned``, segments start where the table's vectors do, so ``column`` can be negative.
    """
    for entry in for_range(layout.row_count):
        fields = layout.offset_by(entry, 0)
        start = 0 - (fields.load_integer(0, 3) & (get_lane_count() - 1)) if aligned else 0
        for column in for_range(fields.load_integer(0, 2), get_lane_count(), start):
            yield InputSegment(fields, column, Lookups(*lookups))


def _view_rows(flat: Matrix, offset: Integer, stride: Integer) -> Matrix:
    return dataclasses.replace(
        flat.offset_by(0, offset), column_count=stride, row_stride=stride * flat.dtype.itemsize
    )


def _view_segment(flat: Matrix, segment: InputSegment) -> Matrix:
    offset, stride = (segment.layout.load_integer(0, field) for field in (3, 4))
    return _view_rows(flat, offset + segment.column, stride)


def _iterate_blocks(
    blocks: Matrix, parent_indices: Matrix, factors: Matrix, *flats: Matrix
) -> Iterator[list[Matrix]]:
    """Yield each block's basis, which is that of its first input, and its view of ``flats``."""
    for block in for_range(blocks.row_count):
        offset, stride, start, count = (blocks.load_integer(block, field) for field in range(4))
        steps = dataclasses.replace(parent_indices.offset_by(start, 0), row_count=count)
        # The basis indexes the rows of the whole table, in which that input's begin at `start`.
        views = (_view_rows(flat, offset - start * stride, stride) for flat in flats)
        yield [steps, factors.offset_by(start, 0), *views]


@Kernel
def _expand_blocks(
    expanded: Matrix,
    coefficients: Matrix,
    base: Matrix,
    blocks: Matrix,
    parent_indices: Matrix,
    factors: Matrix,
) -> None:
    for block in _iterate_blocks(blocks, parent_indices, factors, expanded, coefficients, base):
        expand_rows(*block)


@Kernel
def _backpropagate_blocks(
    gradient: Matrix, blocks: Matrix, parent_indices: Matrix, factors: Matrix
) -> None:
    for block in _iterate_blocks(blocks, parent_indices, factors, gradient):
        backpropagate_rows(*block)


@Kernel
def _look_up_packed(out: Matrix, expanded: Matrix, layout: Matrix, *lookups: Matrix) -> None:
    for segment in iterate_segments(layout, lookups):
        rows, features = _view_segment(expanded, segment), out.offset_by(0, segment.feature)
        for sample, row, fraction in segment.iterate_samples():
            pair = rows.offset_by(row, 0)
            value = multiply_add(fraction, pair[1, 0] - pair[0, 0], pair[0, 0])
            features[sample, 0] = value * segment.scale


@Kernel
def _accumulate_packed(
    gradient: Matrix,
    scale_gradient: Matrix,
    features: Matrix,
    expanded: Matrix,
    layout: Matrix,
    *lookups: Matrix,
) -> None:
    for segment in iterate_segments(layout, lookups, aligned=True):
        rows, row_gradients = (_view_segment(flat, segment) for flat in (expanded, gradient))
        totals = [Variable(as_vector(0)) for _ in range(2)]
        for sample, row, fraction in segment.iterate_samples():
            pair, out = rows.offset_by(row, 0), row_gradients.offset_by(row, 0)
            masked = where(segment.mask, features[sample, segment.feature], 0.0)
            upper = masked * fraction
            for side, (total, term) in enumerate(zip(totals, (masked - upper, upper), strict=True)):
                total.value = multiply_add(term, pair[side, 0], total.value)
                out[side, 0] = multiply_add(term, segment.scale, out[side, 0])
        segment.add_scale_gradient(scale_gradient, totals[0].value + totals[1].value)
