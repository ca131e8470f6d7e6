"""Shapley values of an ensemble, without recomputing its first layers for each coalition.

A first layer's pre-activation is a sum of one *term* per input, and consecutive coalitions differ
in about one column. An evaluation therefore replaces that column's terms, and runs only the later
layers, which are much smaller.

Terms are indexed in this order: a zero; those of each background row's inputs; those of the
explained row's inputs; and for each background row, those of the generated inputs that take only
their left operand from the explained row, then likewise for the right operand.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from scipy.sparse import csc_array

from ranvier.activations import Elementwise
from ranvier.engine.embedding import Embedding
from ranvier.engine.running_sum import replace_terms
from ranvier.explanation.shapley import Design, create_design
from ranvier.network import Network
from ranvier.recipe import Ensemble
from ranvier.recipe.binning import Binning
from ranvier.simd.memory import allocate
from ranvier.threads import CancellationFlag, resolve_thread_count, run_parallel
from ranvier.typing import Array

_BLOCK_ELEMENTS = 1 << 19
"""The maximum size of a block's hidden outputs, and of the masks that are compared at once."""
_MAX_TERM_ELEMENTS = 1 << 26
"""Bounds the memory of the background's terms."""


class _Block(NamedTuple):
    """Consecutive evaluations of a `Design`."""

    steps: Array
    """The argument of `replace_terms`."""
    weights: csc_array
    trend_indices: Array
    """The row that supplies each evaluation's trend input: of the background, or -1."""


def supports_incremental(ensemble: Ensemble, background_count: int) -> bool:
    """Return whether `compute_incrementally` can explain ``ensemble``."""
    nets, binning = [member.network for member in ensemble.members], ensemble.binning
    table_input_count = len(binning.missing) - len(binning.generated)
    return (
        ensemble.slopes is None  # Its terms are unbounded, so their sums could cancel.
        and all(max(item.left, item.right) < table_input_count for item in binning.generated)
        and all(net.embedding and not net.normalizations for net in nets)
        and all(isinstance(net.activations[0], Elementwise) or len(net.sizes) == 2 for net in nets)
        and background_count * sum(net.input_count * net.sizes[1] for net in nets)
        <= _MAX_TERM_ELEMENTS
    )


def compute_incrementally(
    ensemble: Ensemble,
    rows: Array,
    background: Array,
    input_columns: Array,
    max_evals: int | None,
    threads: int | None,
) -> tuple[Array, Array]:
    """Return `compute_shapley_values` of ``ensemble.predict``, up to float32 rounding."""
    binning, transform = ensemble.binning, ensemble.target_transform
    base_values = ensemble.predict(background, threads).mean(axis=0)
    design = create_design(int(input_columns.max()) + 1, len(background), max_evals)
    background_positions = binning(background)
    nets = [_SplitNetwork(member.network, background_positions) for member in ensemble.members]
    block_size = max(1, _BLOCK_ELEMENTS // max(len(base_values), *(net.width for net in nets)))
    block_size = min(block_size, len(design.sizes))
    blocks = list(_create_blocks(ensemble, design, input_columns, len(background), block_size))
    values = np.zeros((len(rows), design.weights.shape[0], len(base_values)))
    row_indices = iter(range(len(rows)))

    def explain_rows(cancelled: CancellationFlag) -> None:
        hidden = allocate(block_size, max(net.width for net in nets), np.float32)
        for index in row_indices:
            positions = _locate_local_inputs(binning, rows[index], background)
            runs = [net.iterate_logits(positions, blocks, hidden) for net in nets]
            trends = transform.trend and transform.compute_trend(
                np.vstack([background, rows[index]])
            )
            for block in blocks:
                if cancelled:
                    return
                logits = sum(
                    next(run) * np.float64(member.weight / ensemble.temperature)
                    for run, member in zip(runs, ensemble.members, strict=True)
                )
                trend = None if trends is None else trends[block.trend_indices]
                outputs = transform.restore(transform.decode(np.asarray(logits)), trend)
                values[index] += block.weights @ (outputs - base_values)

    run_parallel([explain_rows] * resolve_thread_count(threads, len(rows)))
    # `predict` rounds differently. Spread the difference so that a value of zero stays zero.
    residuals = ensemble.predict(rows, threads) - base_values - values.sum(axis=1)
    magnitudes = abs(values).sum(axis=1)
    factors = residuals / np.where(magnitudes > 0, magnitudes, np.inf)
    return values + abs(values) * factors[:, np.newaxis], base_values


class _SplitNetwork:
    """A network as the terms of its first layer, and its later layers."""

    def __init__(self, net: Network, background_positions: Array) -> None:
        self._first, *later = net.get_layers(include_output_activation=False)
        self._embedding = cast(Embedding, net.embedding).fold_parameters()
        self._starts, self.width = self._embedding.starts, net.sizes[1]
        is_used = np.arange(self._embedding.table.shape[1]) < self._embedding.widths[:, np.newaxis]
        self._weights = np.zeros((*is_used.shape, self.width), np.float32)
        self._weights[is_used] = self._first.weights
        zero = np.zeros((1, self.width), np.float32)
        self._shared_terms = _stack_padded(zero, self._compute_terms(background_positions))
        self._tail = None
        if later:
            self._tail = Network.create_zeros(net.sizes[1:], net.activations[1:-1])
            self._tail.weights, self._tail.biases = net.weights[1:], net.biases[1:]

    def iterate_logits(
        self, positions: tuple[Array, Array], blocks: list[_Block], scratch: Array
    ) -> Iterator[Array]:
        """Yield each block's logits, for the explained row's `_locate_local_inputs`."""
        local_terms = _stack_padded(*(self._compute_terms(part) for part in positions if part.size))
        total = allocate(1, self.width, np.float64)
        total[0] = self._first.biases
        activation = self._first.activation
        parameters = np.array([*activation.parameters.values()], np.float64)
        for block in blocks:
            hidden = scratch[: block.weights.shape[1], : self.width]
            terms = block.steps, self._shared_terms, local_terms
            replace_terms(
                total, hidden, *terms, activation.formula, parameters, len(parameters)
            ).run()
            yield self._tail.scores(hidden, threads=1) if self._tail else hidden

    def _compute_terms(self, positions: Array) -> Array:
        """Map ``positions`` (rows, n) of the last n inputs to their terms, (rows * n, width)."""
        inputs, table = slice(-positions.shape[1], None), self._embedding.table
        last_rows = self._embedding.counts[inputs] - 1
        positions = positions.clip(0, last_rows)
        lower = np.minimum(positions.astype(np.intp), last_rows - 1)
        fractions = (positions - lower).astype(np.float32)[..., np.newaxis]
        lower += self._starts[inputs]
        vectors = table[lower] * (1 - fractions) + table[lower + 1] * fractions
        # Unlike BLAS, einsum gives equal vectors equal terms in batches of any size.
        terms: Array = np.einsum("riv,ivw->riw", vectors, self._weights[inputs])
        return terms.reshape(-1, self.width)


def _stack_padded(*parts: Array) -> Array:
    out = allocate(sum(map(len, parts)), parts[0].shape[1], np.float32)
    return np.concatenate(parts, out=out)


def _locate_local_inputs(binning: Binning, row: Array, background: Array) -> tuple[Array, Array]:
    """Return the positions of the inputs of ``row``, and of the generated inputs that mix rows."""
    expanded = binning.expand_values(row[np.newaxis])
    values = expanded.repeat(1 + 2 * len(background) * bool(binning.generated), axis=0)
    with np.errstate(all="ignore"):
        for index, item in enumerate(binning.generated, len(row)):
            values[1::2, index] = item.compute(row[item.left], background[:, item.right])
            values[2::2, index] = item.compute(background[:, item.left], row[item.right])
    positions = np.empty(values.shape, np.float32)
    binning.locate(values, positions).run()
    return positions[:1], positions[1:, len(row) :]


def _create_blocks(
    ensemble: Ensemble, design: Design, input_columns: Array, background_count: int, block_size: int
) -> Iterator[_Block]:
    steps = np.concatenate(
        [*_find_steps(ensemble.binning, design, input_columns, background_count)]
    )
    trend = ensemble.target_transform.trend
    trend_column = input_columns[trend.input_index if trend else 0]
    for start in range(0, len(design.sizes), block_size):
        block = slice(start, start + block_size)
        first, last = steps[:, 0].searchsorted([block.start, block.stop])
        is_present = design.is_present(block, trend_column)
        trend_indices = np.where(is_present, -1, design.background_indices[block])
        yield _Block(steps[first:last] - [start, 0, 0], design.weights[:, block], trend_indices)


def _find_steps(
    binning: Binning, design: Design, input_columns: Array, background_count: int
) -> Iterator[Array]:
    """Yield rows of (evaluation, old term, new term), for each input that an evaluation changes."""
    generated, input_count = binning.generated, len(binning.missing)
    left = np.append(input_columns, input_columns[[item.left for item in generated]])
    right = np.append(input_columns, input_columns[[item.right for item in generated]])
    row_start = 1 + background_count * input_count

    def get_term_indices(evaluations: Array, inputs: Array) -> Array:
        has_left, has_right = (design.is_present(evaluations, x[inputs]) for x in (left, right))
        sources = design.background_indices[evaluations]
        mixed = row_start + (2 * sources + has_right + 1) * len(generated)
        unmixed = np.where(has_left, row_start, 1 + sources * input_count)
        return np.asarray(np.where(has_left == has_right, unmixed, mixed) + inputs)

    zeros = np.zeros(input_count, np.intp)
    yield np.column_stack([zeros, zeros, get_term_indices(zeros, np.arange(input_count))])
    chunk_size = max(1, _BLOCK_ELEMENTS // input_count)
    for start in range(1, len(design.sizes), chunk_size):
        chunk = slice(start - 1, start + chunk_size)
        is_flipped = np.diff(design.get_masks(chunk), axis=0)
        is_changed = is_flipped.take(left, axis=1) | is_flipped.take(right, axis=1)
        is_changed[np.diff(design.background_indices[chunk]) != 0] = True
        is_changed[:, 0] |= ~is_changed.any(axis=1)  # Only a step stores an evaluation's outputs.
        evaluations, inputs = np.divmod(np.flatnonzero(is_changed), input_count)
        evaluations += start
        terms = (get_term_indices(evaluations + offset, inputs) for offset in (-1, 0))
        yield np.column_stack([evaluations, *terms])
