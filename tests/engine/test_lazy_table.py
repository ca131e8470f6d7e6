import numpy as np
import pytest

import ranvier as rv
from ranvier.engine.embedding import Embedding, HierarchicalBasis
from ranvier.engine.lazy_table import MAX_PENDING_STEPS, find_lazy_inputs
from ranvier.engine.trainer import Trainer, TrainerConfig
from ranvier.engine.updates import UpdateConfig
from ranvier.optimizers import Adam

COUNTS = np.array([5, 4200, 3, 4300])
DENSE = {"clip_norm": 1e30}
"""A gradient norm makes each step update every row; this limit changes nothing else."""


def make_network(rng, widths=(2, 3, 1, 2), hidden=6, has_basis=True):
    row_count = COUNTS.sum()
    table, base = rng.normal(0, 0.3, (2, row_count, max(widths)))
    table *= np.arange(max(widths)) < np.repeat(widths, COUNTS)[:, np.newaxis]
    basis = HierarchicalBasis(
        base,
        np.repeat(np.arange(row_count), 3).reshape(-1, 3),
        rng.uniform(0.5, 2, (row_count, 1)) * [1, 0, 0],
        dropout=np.zeros(4),
        scales=rng.uniform(0.3, 0.7, (1, 4)),
        scale_gain=2.0,
    )
    embedding = Embedding(table, COUNTS, np.array(widths), basis if has_basis else None)
    return rv.Network([sum(widths), hidden, 1], dtype="float64", seed=0, embedding=embedding)


def make_rows(rng, row_count):
    """Positions with frequent and rare rows, the last row, and fractions in the last input."""
    positions = np.floor(COUNTS ** rng.random((row_count, 4))) - 1
    positions[::3, 3] += 0.25
    positions[0] = COUNTS + 5
    return positions, rng.normal(size=(row_count, 1))


def assert_networks_close(actual, expected):
    for first, second in zip(actual.get_arrays(), expected.get_arrays(), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-9)


def test_only_large_inputs_without_parents_are_lazy(rng):
    embedding, config = make_network(rng).embedding, UpdateConfig(Adam())
    assert find_lazy_inputs(embedding, config, 64).tolist() == [False, True, False, True]
    assert not find_lazy_inputs(embedding, config, 2000).any()
    assert not find_lazy_inputs(embedding, UpdateConfig(Adam(), **DENSE), 64).any()
    embedding.basis.factors[20, 1] = 0.5
    assert find_lazy_inputs(embedding, config, 64).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("network_options", "row_count", "batch_size", "average"),
    [
        ({}, MAX_PENDING_STEPS // 2 + 50, 1, 0.999),
        ({"widths": (2, 11, 1, 19)}, 300, 32, 0.9),
        ({"has_basis": False}, 300, 32, None),
        ({}, 2500, 1100, 0.5),
    ],
)
def test_lazy_sgd_equals_dense_sgd(rng, network_options, row_count, batch_size, average):
    """SGD has no state, so only the weight decay and the average distinguish the two."""
    lazy, rows = make_network(rng, **network_options), make_rows(rng, row_count)
    dense = lazy.copy()
    options = {"batch_size": batch_size, "average": average, "weight_decay": 0.1, "seed": 0}
    options |= {"optimizer": "sgd", "learning_rate": 0.005, "schedule": "cosine", "epochs": 2}
    rv.train(lazy, *rows, **options)
    rv.train(dense, *rows, **options, **DENSE)
    assert_networks_close(lazy, dense)


def test_adam_advances_only_the_rows_that_a_batch_reads(rng):
    net, (positions, y) = make_network(rng), make_rows(rng, 160)
    reference, options = net.copy(), {"learning_rate": 0.02, "weight_decay": 0.5, "average": 0.8}
    history = rv.train(net, positions, y, epochs=1, batch_size=16, shuffle=False, **options)

    layers, parameters = reference.get_layers(), reference.get_arrays()
    means, squares, averages = ([np.zeros(array.shape) for array in parameters] for _ in range(3))
    for step, batch in enumerate(np.arange(160).reshape(-1, 16), start=1):
        data = reference.validate_data(positions[batch], y[batch], None)
        trainer = Trainer(layers, TrainerConfig.from_data(layers, data, None, 16, 1), data)
        trainer.compute_gradient()
        buffers = {id(buffer.source): buffer for buffer in trainer.parameter_buffers}
        is_read = np.repeat(COUNTS < 10, COUNTS)
        for rounded in np.floor(positions[batch]), np.ceil(positions[batch]):
            is_read[np.minimum(rounded, COUNTS - 1).astype(int) + reference.embedding.starts] = True
        for array, mean, square, average in zip(parameters, means, squares, averages, strict=True):
            gradient = buffers[id(array)].to_source_layout(buffers[id(array)].gradient)
            rows = is_read if array is reference.embedding.table else slice(None)
            mean[rows] += 0.1 * (gradient - mean)[rows]
            if array is reference.embedding.table:
                is_lazy = is_read & np.repeat(COUNTS > 10, COUNTS)
                mean[is_lazy] = gradient[is_lazy]
            square[rows] += 0.001 * (gradient**2 - square)[rows]
            change = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
            array *= 1 - 0.02 * 0.5 * (array.ndim == 2)
            array[rows] -= 0.02 * change[rows]
            average += 0.2 / (1 - 0.8**step) * (array - average)

    for actual, expected in zip(net.get_arrays(), averages, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-9)
    np.testing.assert_allclose(history.state["latest.0"], reference.embedding.table, atol=1e-9)
    np.testing.assert_allclose(history.state["mean.0"], means[-2], atol=1e-9)


@pytest.mark.parametrize("optimizer", ["momentum", "nesterov"])
def test_momentum_of_a_lazy_row_is_applied_at_once(rng, optimizer):
    net, rows = make_network(rng), make_rows(rng, 16)
    expected, is_lazy = net.copy(), np.repeat(COUNTS > 10, COUNTS)
    rv.train(net, *rows, optimizer=optimizer, learning_rate=0.01, epochs=1)
    rv.train(expected, *rows, optimizer="sgd", learning_rate=0.01 / (1 - 0.9), epochs=1)
    np.testing.assert_allclose(net.embedding.table[is_lazy], expected.embedding.table[is_lazy])


def test_resuming_and_callbacks_see_current_rows(rng):
    net, rows = make_network(rng), make_rows(rng, 200)
    resumed, snapshots = net.copy(), []
    options = {"batch_size": 16, "weight_decay": 0.5, "average": 0.9, "seed": 0}
    callbacks = [lambda run: snapshots.append(run.net.copy())]
    rv.train(net, *rows, epochs=3, callbacks=callbacks, **options)
    state = rv.train(resumed, *rows, epochs=1, **options).state
    assert_networks_close(resumed, snapshots[0])
    rv.train(resumed, *rows, epochs=2, state=state, **options)
    assert_networks_close(resumed, net)


def test_lazy_training_is_bit_identical_across_thread_counts(rng):
    net, rows = make_network(rng, hidden=256), make_rows(rng, 700)
    net.embedding.basis.dropout[:] = 0.2
    copies = [net.copy(), net.copy()]
    for thread_count, copy in zip((1, 3), copies, strict=True):
        rv.train(copy, *rows, epochs=2, batch_size=300, threads=thread_count, seed=0)
    for start, first, second in zip(*(model.get_arrays() for model in (net, *copies)), strict=True):
        np.testing.assert_array_equal(first, second)
        assert not np.array_equal(start, first)


def test_basis_that_links_two_inputs_is_rejected(rng):
    embedding = make_network(rng).embedding
    embedding.basis.parent_indices[0, 1] = COUNTS[0]
    with pytest.raises(ValueError, match="only rows of the same input"):
        rv.Network([8, 1], embedding=embedding)
