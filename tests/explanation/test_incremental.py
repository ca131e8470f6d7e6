"""`compute_incrementally` against evaluating the whole ensemble on every coalition."""

from dataclasses import replace

import numpy as np
import pytest

from ranvier import Network, activations, losses
from ranvier.engine.embedding import Embedding
from ranvier.explanation import incremental
from ranvier.explanation.incremental import compute_incrementally, supports_incremental
from ranvier.explanation.shapley import compute_shapley_values
from ranvier.recipe.binning import Binning
from ranvier.recipe.ensemble import Ensemble, Member
from ranvier.recipe.generated_inputs import GeneratedInput
from ranvier.recipe.target_transform import TargetTransform
from ranvier.recipe.time_effects import Trend

INPUT_COLUMNS = np.array([0, 1, 1, 2, 3, 4, 5, 6])
GENERATED = tuple(
    GeneratedInput(*fields) for fields in [("product", 0, 3), ("ratio", 4, 0), ("difference", 1, 2)]
)


@pytest.fixture
def table(rng):
    """The last input is a category, and input 4 has missing values."""
    values = np.column_stack([rng.normal(size=(40, 7)), rng.integers(5, size=40)])
    values[::7, 4] = np.nan
    return values


def create_ensemble(rng, table, generated=GENERATED, is_classifier=False):
    binning, members = Binning.fit(table, (0,) * 7 + (5,), generated), []
    widths = rng.integers(1, 5, len(binning.counts))
    layers = [([13, 5], "relu"), ([9], activations.elu.using(alpha=0.5)), ([], "relu")]
    for weight, (hidden, activation) in zip([0.5, 0.3, 0.2], layers, strict=True):
        embedding = Embedding(rng.normal(size=(binning.counts.sum(), 4)), binning.counts, widths)
        net = Network([widths.sum(), *hidden, 2], activation, seed=rng, embedding=embedding)
        net.biases = [rng.normal(size=biases.shape) for biases in net.biases]
        members.append(Member(net, weight, None, None))
    if is_classifier:
        transform = TargetTransform(losses.cross_entropy, np.zeros(2), np.ones(2))
    else:
        trend = Trend(3, np.array([-1.0, 2.0]), np.array([[0.5, -2.0]]), 0.0, 0.0)
        transform = TargetTransform(losses.squared_error, np.ones(2), np.full(2, 3.0), trend=trend)
    return Ensemble(binning, tuple(members), transform, 1.3, None, None, None)


@pytest.mark.parametrize("max_evals", [None, 300], ids=["exact", "sampled"])
@pytest.mark.parametrize("block_elements", [1 << 19, 700])
@pytest.mark.parametrize(("generated", "is_classifier"), [(GENERATED, False), ((), True)])
def test_values_match_full_evaluation(
    rng, table, monkeypatch, max_evals, block_elements, generated, is_classifier
):
    monkeypatch.setattr(incremental, "_BLOCK_ELEMENTS", block_elements)
    ensemble = create_ensemble(rng, table, generated, is_classifier)
    arguments = table[:3] * ([3] * 7 + [1]), table[3:9], INPUT_COLUMNS, max_evals
    assert supports_incremental(ensemble, 6)
    values, base_values = compute_incrementally(ensemble, *arguments, threads=2)
    expected, expected_base_values = compute_shapley_values(ensemble.predict, *arguments)
    np.testing.assert_allclose(values, expected, atol=5e-6)
    np.testing.assert_array_equal(base_values, expected_base_values)


def test_column_that_equals_the_background_has_no_value(rng, table):
    ensemble, row = create_ensemble(rng, table), table[1:2].copy()
    row[0, [0, 5]] = table[2, [0, 5]]
    [values], _ = compute_incrementally(ensemble, row, table[2:3], INPUT_COLUMNS, None, 1)
    assert abs(values[[0, 4]]).max() < 1e-12 < abs(values[1]).min()


def test_extrapolating_model_and_large_background_are_unsupported(rng, table):
    ensemble = create_ensemble(rng, table)
    assert not supports_incremental(replace(ensemble, slopes=np.ones((11, 2))), 6)
    assert not supports_incremental(ensemble, 1 << 20)
