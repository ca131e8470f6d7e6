"""GEMM, transpose and allocation. Small integer inputs make every sum exact in any order."""

import itertools

import numpy as np
import pytest

from ranvier.engine.kernels import transpose
from ranvier.simd.epilogue import Epilogue, EpilogueOp
from ranvier.simd.gemm import allocate_block, gemm
from ranvier.simd.memory import allocate, items_per_cache_line, round_up
from ranvier.simd.sparse_gemm import sparse_gemm


@pytest.fixture
def make_matrix(rng, dtype):
    def make(row_count, column_count):
        matrix = allocate(row_count, column_count, dtype)
        matrix[...] = rng.integers(-4, 5, matrix.shape)
        return matrix

    return make


def test_gemm_matches_numpy_for_every_tile_shape(make_matrix):
    for row_count, column_count in itertools.product(range(1, 16), [1, *range(2, 140, 3)]):
        out, left, right = (
            make_matrix(row_count, column_count),
            make_matrix(row_count, 5),
            make_matrix(5, column_count),
        )
        gemm(out, left, right).run()
        np.testing.assert_array_equal(out, left @ right)


@pytest.mark.parametrize(
    ("row_count", "depth", "column_count"),
    [(1, 1, 1), (7, 2, 17), (13, 257, 65), (8, 1031, 9), (20, 300, 1100), (700, 3, 5)],
)
@pytest.mark.parametrize("initial_kind", ["zero", "biases", "out"])
@pytest.mark.parametrize("op", EpilogueOp)
def test_gemm_applies_initial_value_and_epilogue(
    row_count, depth, column_count, initial_kind, op, make_matrix
):
    right, factors = make_matrix(depth, column_count), make_matrix(row_count, column_count)
    for left in (make_matrix(row_count, depth), make_matrix(depth, row_count).T):
        out, biases = make_matrix(row_count, column_count), make_matrix(1, row_count)[0].copy()
        product = (
            left @ right + {"zero": 0, "biases": biases[:, np.newaxis], "out": out}[initial_kind]
        )
        initial = {"zero": None, "biases": biases, "out": out}[initial_kind]
        gemm(out, left, right, initial, Epilogue(op, factors)).run()
        expected = product, np.maximum(product, 0), product * factors, product * (factors > 0)
        np.testing.assert_array_equal(out, expected[op])


@pytest.mark.parametrize(("depth", "column_count"), [(1, 30_001), (700, 333), (45, 3)])
def test_gemm_packs_unpadded_right_operand(depth, column_count, make_matrix, dtype):
    out, left = make_matrix(17, column_count), make_matrix(17, depth)
    right = make_matrix(depth, column_count).copy()
    gemm(out, left, right, panel=allocate_block(dtype)).run()
    np.testing.assert_array_equal(out, left @ right)


@pytest.mark.parametrize("density", [0, 0.5, 1])
@pytest.mark.parametrize("initial_kind", ["zero", "biases", "out"])
def test_sparse_gemm_is_bit_identical_to_gemm(rng, dtype, density, initial_kind):
    shapes = [(3, 5, column_count) for column_count in range(1, 200, 7)]
    for row_count, depth, column_count in [*shapes, (1, 64, 1), (70, 65, 99), (9, 300, 530)]:
        left, right, transposed, biases, expected = (
            allocate(*shape, dtype)
            for shape in [
                (row_count, depth),
                (depth, column_count),
                (column_count, depth),
                (1, column_count),
                (row_count, column_count),
            ]
        )
        left[...] = rng.normal(size=left.shape) * (rng.uniform(size=left.shape) < density)
        right[...] = transposed.T[...] = rng.normal(size=right.shape)
        biases[...] = rng.normal(size=column_count) * (initial_kind != "zero")
        expected[...] = biases
        gemm(expected, left, right, expected).run()
        for operand in (right, transposed.T):
            out = allocate(row_count, column_count, dtype)
            out[...] = biases if initial_kind == "out" else 7
            initial = {"zero": None, "biases": biases[0], "out": out}[initial_kind]
            sparse_gemm(out, left, operand, initial).run()
            np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("row_count", "column_count"), [(1, 1), (7, 17), (13, 64), (6, 100)])
def test_gemm_writes_only_output_rows_and_cache_lines(row_count, column_count, make_matrix, dtype):
    line_items, buffer = items_per_cache_line(dtype), make_matrix(30, 200)
    before = buffer.copy()
    gemm(
        buffer[3 : 3 + row_count, line_items : line_items + column_count],
        make_matrix(row_count, 9),
        make_matrix(9, column_count),
    ).run()
    is_output = np.zeros(buffer.shape, bool)
    is_output[3 : 3 + row_count, line_items : line_items + round_up(column_count, line_items)] = (
        True
    )
    np.testing.assert_array_equal(buffer[~is_output], before[~is_output])


def test_gemm_confines_nan_to_its_column(make_matrix):
    out, left, right = make_matrix(7, 20), make_matrix(7, 9), make_matrix(9, 20)
    right[4, 11] = np.nan
    gemm(out, left, right).run()
    np.testing.assert_array_equal(np.isnan(out), np.broadcast_to(np.arange(20) == 11, out.shape))


def test_call_rereads_arrays_on_every_run(make_matrix):
    out, left, right = make_matrix(3, 4), make_matrix(3, 2), make_matrix(2, 4)
    call = gemm(out, left, right)
    call.run()
    left += 1
    call.run()
    np.testing.assert_array_equal(out, left @ right)


def test_transpose_matches_numpy(make_matrix):
    for row_count, column_count in itertools.product([1, 3, 4, 8, 15, 16, 17, 70], repeat=2):
        source, out = make_matrix(row_count, column_count), make_matrix(column_count, row_count)
        source[...] = np.arange(source.size).reshape(source.shape)
        transpose(out, source).run()
        np.testing.assert_array_equal(out, source.T)


@pytest.mark.parametrize("column_count", [1, 16, 17, 64, 256, 1024])
def test_allocate_returns_aligned_zeros_without_cache_aliasing(column_count, dtype):
    matrix = allocate(3, column_count, dtype)
    assert matrix.shape == (3, column_count)
    assert not matrix.any()
    assert matrix.ctypes.data % 64 == matrix.strides[0] % 64 == 0
    assert matrix.strides[0] % 256
