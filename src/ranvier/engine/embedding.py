"""Embedding parameters: a short table of learned vectors for each input."""

from typing import Any, NamedTuple

import numpy as np

from ranvier.simd.kernel import Call, Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate_like
from ranvier.simd.trace import Integer, Variable, as_integer, for_range, get_lane_count
from ranvier.simd.vector import Vector, multiply_add, where
from ranvier.typing import Array


class HierarchicalBasis(NamedTuple):
    """Reparameterises a table so that neighbouring rows share coefficients.

    Rows are computed in the order of ``parent_indices``, each as a weighted sum of two earlier rows
    plus its coefficients times a gain. The table is ``base`` plus those rows, times the input's
    scale.
    """

    base: Array
    parent_indices: Array
    """Shape (rows, 3): the index of a row and of its two parents."""
    factors: Array
    """Shape (rows, 3): the row's gain and the weight of each parent."""
    dropout: Array
    """Per input, the probability that training replaces its position with 0."""
    scales: Array
    """Shape (1, inputs): a learned scale per input."""
    scale_gain: float
    """Multiplies ``scales``, and so their learning rate. 0 disables scaling."""


class Embedding(NamedTuple):
    """Maps each input, a fractional position in its rows of ``table``, to a vector.

    Lookup interpolates linearly: position 2.25 gives 0.75 of the input's row 2 plus 0.25 of row 3.
    Positions out of range are clamped. The first layer reads the concatenated vectors.
    """

    table: Array
    """Shape (rows, maximum width). With a ``basis``, it holds the coefficients."""
    counts: Array
    """The number of table rows per input, at least 2."""
    widths: Array
    """The embedding dimension per input."""
    basis: HierarchicalBasis | None = None

    @property
    def starts(self) -> Array:
        """The index of each input's first row."""
        starts: Array = np.cumsum(self.counts) - self.counts
        return starts

    def validate(self, width: int, dtype: np.dtype[Any]) -> Embedding:
        """Check the shapes against a first layer of ``width`` inputs, and return a padded copy."""
        counts, widths = (np.array(array, np.int64) for array in (self.counts, self.widths))
        row_count, column_count = self.table.shape
        if not (
            counts.shape == widths.shape == (len(counts),)
            and (
                (counts >= 2) & (counts <= row_count) & (widths >= 1) & (widths <= column_count)
            ).all()
            and (int(counts.sum()), int(widths.sum())) == (row_count, width)
        ):
            raise ValueError(
                f"the embedding's counts must divide up its table of {row_count} rows (at least"
                f" 2 each), and its widths the first layer's {width} inputs (1 to {column_count}"
                f" each); got counts={counts} and widths={widths}"
            )
        if self.basis:
            inputs = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            if (inputs[self.basis.parent_indices] != inputs[:, np.newaxis]).any():
                raise ValueError("the embedding's basis must link only rows of the same input")
        basis = self.basis and self.basis._replace(
            base=_copy_padded(self.basis.base, dtype), scales=self.basis.scales.astype(dtype)
        )
        return Embedding(_copy_padded(self.table, dtype), counts, widths, basis)

    def fold_parameters(self) -> Embedding:
        """Return an equivalent embedding without a basis."""
        if self.basis is None:
            return self
        table = allocate_like(self.table)
        for call in self.emit_materialize(table, table):
            call.run()
        return Embedding(table, self.counts, self.widths)

    def get_basis(self) -> HierarchicalBasis:
        """Return the basis, or else one that leaves the table as it is."""
        if self.basis:
            return self.basis
        row_count, input_count = len(self.table), len(self.counts)
        return HierarchicalBasis(
            base=np.zeros_like(self.table),
            parent_indices=np.repeat(np.arange(row_count), 3).reshape(-1, 3),
            factors=np.tile(np.array([1, 0, 0], np.float32), (row_count, 1)),
            dropout=np.zeros(input_count),
            scales=np.ones((1, input_count), self.table.dtype),
            scale_gain=0.0,
        )

    def get_arrays(self) -> list[Array]:
        """Return the trainable arrays."""
        return [self.table, self.basis.scales] if self.basis else [self.table]

    def emit_materialize(self, out: Array, unscaled: Array) -> list[Call]:
        """Expand the basis into ``out``, keeping the table before scaling in ``unscaled``."""
        assert self.basis
        base, parent_indices, factors, _, scales, gain = self.basis
        return [
            _expand_basis(unscaled, self.table, parent_indices, factors),
            _apply_scales(out, unscaled, base, scales, np.array([gain], float), self.counts),
        ]


def _copy_padded(matrix: Array, dtype: np.dtype[Any]) -> Array:
    padded = allocate_like(matrix.astype(dtype, copy=False))
    padded[...] = matrix
    return padded


def expand_rows(
    parent_indices: Matrix,
    factors: Matrix,
    table: Matrix,
    coefficients: Matrix,
    offsets: Matrix | None = None,
) -> None:
    """In a kernel: compute the rows of ``table``, each of which also adds its ``offsets``."""
    for step in for_range(parent_indices.row_count):
        (row, *parents), (gain, *weights) = _load_basis_row(parent_indices, factors, step)
        for column in for_range(table.column_count, get_lane_count()):
            total = coefficients[row, column] * gain
            if offsets:
                total += offsets[row, column]
            table[row, column] = total  # A root is its own parent.
            for parent, weight in zip(parents, weights, strict=True):
                total = multiply_add(weight, table[parent, column], total)
            table[row, column] = total


def backpropagate_rows(parent_indices: Matrix, factors: Matrix, gradient: Matrix) -> None:
    """In a kernel: the backward pass of `expand_rows`, in place."""
    for step in for_range(parent_indices.row_count):
        (row, *parents), (gain, *weights) = _load_basis_row(
            parent_indices, factors, parent_indices.row_count - 1 - step
        )
        for column in for_range(gradient.column_count, get_lane_count()):
            total = gradient[row, column]
            for parent, weight in zip(parents, weights, strict=True):
                gradient[parent, column] = multiply_add(weight, total, gradient[parent, column])
            gradient[row, column] = total * gain


@Kernel
def _expand_basis(
    table: Matrix, coefficients: Matrix, parent_indices: Matrix, factors: Matrix
) -> None:
    expand_rows(parent_indices, factors, table, coefficients)


@Kernel
def _apply_scales(
    out: Matrix, table: Matrix, base: Matrix, scales: Matrix, gain: Matrix, counts: Matrix
) -> None:
    start = Variable(as_integer(0))
    for input_index in for_range(counts.column_count):
        scale = load_scale(input_index, scales, gain)
        end = start.value + counts.load_integer(0, input_index)
        for column in for_range(table.column_count, get_lane_count()):
            for row in for_range(end, start=start.value):
                table[row, column] = unscaled = table[row, column] + base[row, column]
                out[row, column] = unscaled * scale
        start.value = end


def load_scale(input_index: Integer, scales: Matrix, gain: Matrix) -> Vector:
    factor = gain.broadcast(0, 0)
    return where(factor == 0, 1.0, scales.broadcast(0, input_index) * factor)


def _load_basis_row(
    parent_indices: Matrix, factors: Matrix, step: Integer
) -> tuple[list[Integer], list[Vector]]:
    parent_indices, factors = parent_indices.offset_by(step, 0), factors.offset_by(step, 0)
    return [parent_indices.load_integer(0, column) for column in range(3)], [
        factors.broadcast(0, column) for column in range(3)
    ]
