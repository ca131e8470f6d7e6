import pickle

import numpy as np
import pytest

import ranvier as rv
from ranvier.engine.embedding import Embedding
from ranvier.engine.trainer import Trainer, TrainerConfig
from ranvier.recipe.binning import Binning
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.network_builder import EmbeddingSpec

CATEGORIES = (0, 7, 0, 2, 0)


def make_table(rng, row_count):
    columns = [
        rng.lognormal(size=row_count),
        rng.integers(-1, 7, row_count),
        rng.integers(4, size=row_count),
    ]
    values = np.column_stack(
        [*columns, rng.integers(2, size=row_count), rng.normal(size=row_count)]
    )
    values[rng.random(values.shape) < [0.1, 0.1, 0, 0, 0]] = np.nan
    return values


def make_network(rng, row_count, dtype="float32", hidden=9, **config):
    values = make_table(rng, row_count)
    binning = Binning.fit(values, CATEGORIES)
    positions = binning(values)
    config = MemberConfig(**{"numeric_init_std": 0.3, "category_dropout": 0.0} | config)
    embedding = EmbeddingSpec(binning, CATEGORIES, positions).create_embedding(config, rng)
    sizes = [int(embedding.widths.sum()), hidden, 1]
    return rv.Network(sizes, dtype=dtype, seed=0, embedding=embedding), positions


def test_binning_matches_numpy_interpolation(rng):
    binning, new = Binning.fit(make_table(rng, 500), CATEGORIES), make_table(rng, 300)
    new[:2, 0] = -1e308, 1e308
    for index, (column, actual) in enumerate(zip(new.T, binning(new).T, strict=True)):
        knots = slice(*binning.starts[index : index + 2])
        expected = np.interp(column, binning.knots[knots], binning.positions[knots])
        expected[np.isnan(column)] = binning.missing[index]
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("row_count", [1, 7, 64, 301])
def test_binning_is_independent_of_memory_layout(row_count, rng):
    binning, values = Binning.fit(make_table(rng, 500), CATEGORIES), make_table(rng, row_count)
    out = np.empty(values.shape, np.float32, order="F")
    binning.locate(np.asfortranarray(values), out).run()
    np.testing.assert_array_equal(out, binning(values))


def test_binning_finds_every_segment_for_any_knot_count():
    for knot_count in range(2, 97):
        knots = np.arange(knot_count, dtype=float) ** 2
        values = np.arange(-1.0, knots[-1] + 2)
        positions = Binning.fit(knots[:, np.newaxis], (0,))(values[:, np.newaxis])[:, 0]
        expected = np.interp(values, knots, np.arange(1, knot_count + 1))
        np.testing.assert_allclose(positions, expected, rtol=1e-6)


def test_unseen_nan_maps_to_median_or_unknown_category():
    binning = Binning.fit(np.array([[1.0, 0], [5, 1], [90, 1]]), (0, 2))
    assert binning([[np.nan, np.nan]]).tolist() == binning([[5, -1]]).tolist() == [[2, 0]]


def test_sparse_column_has_knots_at_nonzero_values(rng):
    column = np.where(rng.random(10_000) < 0.95, 0, rng.random(10_000))
    assert len(Binning.fit(column[:, np.newaxis], (0,)).knots) > 70


@pytest.mark.parametrize(
    ("width", "row_count", "hidden"), [(1, 37, 9), (3, 1300, 9), (11, 200, 130)]
)
def test_gradient_matches_pytorch(torch, rng, width, row_count, hidden):
    net, positions = make_network(rng, row_count, "float64", hidden, numeric_dim=width)
    y, (coefficients, counts, widths, basis) = rng.normal(size=(row_count, 1)), net.embedding
    layers, data = net.get_layers(), net.validate_data(positions, y, None)
    trainer = Trainer(layers, TrainerConfig.from_data(layers, data, None, row_count, None), data)
    loss = trainer.compute_gradient()

    leaf, scales = (
        torch.tensor(array, requires_grad=True) for array in (coefficients, basis.scales)
    )
    expanded = {}
    for (row, *parents), (gain, *weights) in zip(
        basis.parent_indices, basis.factors.tolist(), strict=True
    ):
        expanded[row] = leaf[row] * gain
        expanded[row] = expanded[row] + sum(
            expanded[p] * s for p, s in zip(parents, weights, strict=True)
        )
    full_table = torch.stack([expanded[row] for row in sorted(expanded)]) + torch.tensor(basis.base)
    features = []
    for index, part in enumerate(full_table.split(counts.tolist())):
        distances = torch.tensor(positions[:, [index]]).double() - torch.arange(len(part))
        vectors = (1 - distances.abs()).clamp(min=0) @ part[:, : widths[index]]
        features.append(vectors * scales[0, index] * basis.scale_gain)
    first, last = (torch.tensor(weights) for weights in net.weights)
    outputs = (torch.cat(features, 1) @ first).relu() @ last
    expected = ((outputs - torch.tensor(y)) ** 2).mean()
    expected.backward()

    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(net(positions), outputs.detach(), atol=1e-12)
    for block, parameter in zip(trainer.parameter_buffers, (leaf, scales), strict=False):
        np.testing.assert_allclose(
            block.to_source_layout(block.gradient), parameter.grad, atol=1e-12
        )


def test_training_is_bit_identical_across_thread_counts(rng):
    net, positions = make_network(rng, 700, hidden=256, category_dropout=0.3)
    y, copies = rng.normal(size=700), [net.copy(), net.copy()]
    for thread_count, copy in zip((1, 3), copies, strict=True):
        rv.train(copy, positions, y, epochs=2, batch_size=300, threads=thread_count, seed=0)
    for start, first, second in zip(*(model.get_arrays() for model in (net, *copies)), strict=True):
        np.testing.assert_array_equal(first, second)
        assert not np.array_equal(start, first)


@pytest.mark.parametrize("rate", [0.0, 0.2])
def test_dropout_trains_the_row_of_an_unknown_category(rng, rate):
    net, positions = make_network(rng, 200, category_dropout=rate)
    rv.train(net, positions, rng.normal(size=200), epochs=1, seed=0)
    assert net.embedding.table[net.embedding.starts[3]].any() == (rate > 0)


def test_folding_and_pickling_preserve_outputs(rng):
    net, positions = make_network(rng, 50)
    folded = pickle.loads(pickle.dumps(net.fold_parameters()))
    assert folded.embedding.basis is None
    np.testing.assert_array_equal(folded(positions), net(positions))


def test_out_of_range_position_is_clamped():
    net = rv.Network([1, 1], embedding=Embedding(np.array([[1.0], [3], [4]]), [3], [1]))
    net.weights[0] = [[1]]
    assert net([-1e30, 0.25, 2, 1e30]).ravel().tolist() == [1, 1.5, 4, 4]


@pytest.mark.parametrize(("counts", "widths"), [([2], [1]), ([3], [2]), ([1, 2], [1, 0])])
def test_embedding_rejects_inconsistent_counts_and_widths(counts, widths):
    with pytest.raises(ValueError, match="must divide up its table"):
        rv.Network([1, 1], embedding=Embedding(np.zeros((3, 1)), counts, widths))


def test_initial_vectors_of_many_categories_encode_their_counts():
    codes = np.repeat(np.arange(-1.0, 400), [500, *[40] * 100, *[2] * 300])[:, np.newaxis]
    binning = Binning.fit(codes, (400,))
    spec = EmbeddingSpec(binning, (400,), binning(codes))
    base = spec.create_embedding(MemberConfig(), np.random.default_rng(0)).basis.base
    unknown, frequent, rare = base[[0, 1, 400], 0]
    assert unknown < rare < 0 < frequent
