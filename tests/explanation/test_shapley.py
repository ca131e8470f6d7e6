"""`compute_shapley_values` against the definition of the Shapley value."""

import itertools
import math

import numpy as np
import pytest

from ranvier.explanation import shapley
from ranvier.explanation.shapley import compute_shapley_values


def compute_by_definition(predict, row, background):
    count = len(row)
    means = {
        mask: predict(np.where(mask, row, background)).mean(axis=0)
        for mask in itertools.product([False, True], repeat=count)
    }
    return [
        sum(
            (means[(*mask[:index], True, *mask[index + 1 :])] - mean)
            / (count * math.comb(count - 1, sum(mask)))
            for mask, mean in means.items()
            if not mask[index]
        )
        for index in range(count)
    ]


def create_case(rng, column_count, background_count=64):
    first, second = rng.normal(size=(column_count, 16)) / 2, rng.normal(size=(16, 2))
    rows, background = (rng.normal(size=(n, column_count)) for n in (3, background_count))
    return lambda inputs: np.maximum(inputs @ first, 0) @ second, rows, background


@pytest.mark.parametrize("column_count", [1, 2, 3, 10])
def test_few_columns_are_exact(rng, column_count):
    predict, rows, background = create_case(rng, column_count)
    values, base = compute_shapley_values(predict, rows, background, np.arange(column_count))
    expected = [compute_by_definition(predict, row, background) for row in rows]
    np.testing.assert_allclose(values, expected, atol=1e-12)
    np.testing.assert_allclose(base, predict(background).mean(axis=0))


def test_sampled_values_are_within_two_percent(rng):
    predict, rows, background = create_case(rng, 10)
    values, base = compute_shapley_values(predict, rows, background, np.arange(10), 8192)
    expected = np.array([compute_by_definition(predict, row, background) for row in rows])
    assert abs(values - expected).mean() < 0.02 * abs(expected).mean()
    np.testing.assert_allclose(base + values.sum(axis=1), predict(rows), atol=1e-12)


def test_one_pair_of_permutations_is_exact_for_pairwise_interactions(rng):
    _, rows, background = create_case(rng, 6, background_count=2)

    def predict(inputs):
        return (inputs * np.roll(inputs, 1, axis=1)).sum(axis=1, keepdims=True)

    values, _ = compute_shapley_values(predict, rows, background, np.arange(6), max_evals=1)
    expected = [compute_by_definition(predict, row, background) for row in rows]
    np.testing.assert_allclose(values, expected, atol=1e-12)


def test_inputs_of_one_column_are_replaced_together():
    def predict(inputs):
        return inputs.prod(axis=1, keepdims=True)

    values, _ = compute_shapley_values(
        predict, np.ones((1, 3)), np.zeros((1, 3)), np.array([0, 0, 1])
    )
    assert values.ravel().tolist() == [0.5, 0.5]


def test_calls_are_bounded_by_the_block_size(rng, monkeypatch):
    predict, rows, background = create_case(rng, 12, background_count=4)
    expected, _ = compute_shapley_values(predict, rows, background, np.arange(12), 200)
    monkeypatch.setattr(shapley, "_BLOCK_ELEMENTS", 500)

    def predict_block(inputs):
        assert inputs.size <= 500
        return predict(inputs)

    values, _ = compute_shapley_values(predict_block, rows, background, np.arange(12), 200)
    np.testing.assert_allclose(values, expected, atol=1e-12)
