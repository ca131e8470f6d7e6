import itertools

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from reference import assert_close, flatten_parameters, get_output_activation, make_network_and_data

import ranvier as rv
from ranvier import losses, optimizers
from ranvier.engine import loop

XOR_INPUTS, XOR_TARGETS = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("optimizer", "torch_name", "options"),
    [
        ("sgd", "SGD", {}),
        ("momentum", "SGD", {"momentum": 0.9}),
        (optimizers.Momentum(0.5), "SGD", {"momentum": 0.5}),
        ("adam", "Adam", {}),
        (optimizers.Adam(0.7, 0.95, 1e-3), "Adam", {"betas": (0.7, 0.95), "eps": 1e-3}),
        (optimizers.Adam(0, 0, 1e-2), "Adam", {"betas": (0.0, 0.0), "eps": 1e-2}),
    ],
    ids=str,
)
def test_optimizer_matches_torch_at_each_epoch(optimizer, torch_name, options, dtype, torch):
    initial_net, X, y = make_network_and_data([5, 19, 3], 23, output="softmax", dtype=dtype)
    torch_reference = reference.TorchReference(initial_net)
    torch_optimizer = getattr(torch.optim, torch_name)(
        torch_reference.parameters, lr=0.01, **options
    )
    for epochs in range(1, 7):
        for batch in (slice(10), slice(10, 20), slice(20, None)):
            torch_reference.compute_gradients(X[batch], y[batch], "cross_entropy")
            torch_optimizer.step()
        net = initial_net.copy()
        rv.train(net, X, y, None, optimizer, 0.01, epochs, batch_size=10, shuffle=False)
        assert_close(flatten_parameters(net), torch_reference.flatten_parameters(), dtype)


@pytest.mark.parametrize("optimizer", optimizers.names())
def test_every_optimizer_fits_a_line(optimizer, dtype, rng):
    X = rng.normal(size=(64, 2))
    net, y = rv.Network([2, 1], dtype=dtype, seed=0), X @ [2, -3] + 1
    rv.train(net, X, y, optimizer=optimizer, learning_rate=0.01, epochs=2000, batch_size=None)
    np.testing.assert_allclose(flatten_parameters(net), [2, -3, 1], atol=0.05)


@pytest.mark.parametrize("loss", losses.names())
def test_every_loss_decreases(loss):
    net, X, y = make_network_and_data(
        [4, 16, 3], 30, output=get_output_activation(loss), dtype="float32"
    )
    before = net.gradients(X, y, loss).loss
    history = rv.train(net, X, y, loss, learning_rate=0.01, epochs=100, batch_size=8, seed=0)
    assert history.loss[-1] < history.loss[0]
    assert net.gradients(X, y, loss).loss < before - 0.1 * abs(before)


@pytest.mark.parametrize(
    ("output_count", "output", "loss"),
    [
        (1, "linear", "squared_error"),
        (1, "sigmoid", "squared_error"),
        (1, "sigmoid", "binary_cross_entropy"),
        (2, "softmax", "cross_entropy"),
    ],
)
def test_hidden_layer_network_learns_xor(output_count, output, loss, dtype):
    net = rv.Network([2, 8, output_count], "tanh", output, dtype, seed=0)
    history = rv.train(
        net, XOR_INPUTS, XOR_TARGETS, loss, learning_rate=0.05, epochs=5000, target_loss=1e-3
    )
    assert history.stop_reason == "target_loss"
    np.testing.assert_allclose(net(XOR_INPUTS)[:, -1], XOR_TARGETS, atol=0.1)


def test_linear_model_stays_at_chance_on_xor():
    net = rv.Network([2, 1], output="sigmoid", seed=0)
    history = rv.train(
        net, XOR_INPUTS, XOR_TARGETS, learning_rate=0.05, epochs=1000, target_loss=0.5
    )
    assert (history.stop_reason, history.epochs) == ("epochs", 1000)
    assert history.loss[-1] == pytest.approx(np.log(2), abs=1e-4)


def test_target_loss_stops_at_the_first_epoch_below_it():
    initial_net, X, y = make_network_and_data([3, 8, 1], 50)
    net, clone, options = initial_net.copy(), initial_net.copy(), {"batch_size": 16, "seed": 0}
    all_losses = rv.train(initial_net, X, y, epochs=30, **options).loss
    assert min(all_losses[:9]) > all_losses[9] > all_losses[10]
    history = rv.train(net, X, y, epochs=10**30, target_loss=all_losses[9], **options)
    assert (history.stop_reason, history.loss) == ("target_loss", all_losses[:11])
    rv.train(clone, X, y, epochs=11, **options)
    assert_array_equal(flatten_parameters(net), flatten_parameters(clone))


def test_history_counts_epochs_and_steps():
    history = rv.train(*make_network_and_data([3, 2], 50), epochs=7, batch_size=16, seed=0)
    assert (history.epochs, history.steps, history.stop_reason) == (7, 28, "epochs")
    assert len(history.loss) == 7
    assert "7 epochs" in repr(history)


def test_training_continues_from_the_current_weights():
    net, X, y = make_network_and_data([3, 8, 2], 50)
    clone, options = net.copy(), {"optimizer": "sgd", "batch_size": 16, "shuffle": False}
    first, second = (rv.train(net, X, y, epochs=epochs, **options) for epochs in (3, 4))
    assert first.loss + second.loss == rv.train(clone, X, y, epochs=7, **options).loss
    assert_array_equal(flatten_parameters(net), flatten_parameters(clone))


def test_one_sgd_step_updates_assigned_weights_in_place():
    net = rv.Network([1, 1])
    net.weights[0][...] = 2
    assert net([3]) == 6
    weights_view = net.weights[0]
    history = rv.train(net, [3], [5], optimizer="sgd", learning_rate=0.125, epochs=1)
    assert history.loss == [1]
    assert flatten_parameters(net).tolist() == [1.25, -0.25]
    assert weights_view == 1.25
    assert net([3]) == 3.5


def test_training_does_not_modify_data():
    net, X, y = make_network_and_data([3, 2], 50)
    originals = X.copy(), y.copy()
    rv.train(net, X, y, batch_size=8, seed=0)
    assert_array_equal(X, originals[0])
    assert_array_equal(y, originals[1])


def test_seed_determines_row_order():
    def train_with_seed(seed):
        net, X, y = make_network_and_data([3, 2], 50)
        rv.train(net, X, y, batch_size=8, seed=seed)
        return flatten_parameters(net).tolist()

    assert train_with_seed(1) == train_with_seed(1) != train_with_seed(2)
    assert train_with_seed(None) != train_with_seed(None)


def test_every_shuffled_epoch_uses_each_row_once():
    # Only row i moves weight i, and each use of it halves that weight's distance from i.
    net, y = rv.Network([40, 1], dtype="float64"), np.arange(40.0)
    net.weights[0][...] = 0
    X = 1e8 * np.eye(40)  # Large enough to make the bias negligible.
    rv.train(net, X, 1e8 * y, None, "sgd", learning_rate=2e-16, epochs=3, batch_size=8, seed=0)
    np.testing.assert_allclose(net.weights[0][:, 0], y * 7 / 8, atol=1e-9)


def test_shuffle_is_uniform_and_independent_across_epochs():
    # Each step sets the bias to that row's target, so an epoch's loss identifies its row order.
    net, y = rv.Network([1, 1], dtype="float64"), [0, 1, 5]
    history = rv.train(net, [0, 0, 0], y, None, "sgd", 0.5, epochs=18_000, batch_size=1, seed=0)
    expected = [
        sum(np.diff([before, *order]) ** 2) for before in y for order in itertools.permutations(y)
    ]
    totals = np.rint(3 * np.array(history.loss))
    for total in set(expected):
        assert np.mean(totals == total) == pytest.approx(expected.count(total) / 18, rel=0.15)


def test_result_is_independent_of_steps_per_compiled_call():
    runs = [make_network_and_data([3, 4, 1], 70) for _ in range(2)]
    first, second = (rv.train(*run, epochs=8000, batch_size=3, seed=0) for run in runs)
    assert first.loss == second.loss
    assert_array_equal(flatten_parameters(runs[0][0]), flatten_parameters(runs[1][0]))


@pytest.mark.parametrize("threads", [1, 3])
def test_divergence_stops_training_and_keeps_last_finite_weights(threads, dtype):
    net, X, y = make_network_and_data([64, 128, 2], 100, "linear", dtype=dtype)
    clone, options = net.copy(), {"optimizer": "sgd", "learning_rate": 1, "threads": threads}
    with pytest.warns(rv.DivergenceWarning, match="diverged in epoch.*learning_rate"):
        history = rv.train(net, X, y, epochs=10**9, **options)
    assert history.stop_reason == "diverged"
    assert 0 < history.epochs < 20
    assert np.isfinite(history.loss).all()
    assert np.isfinite(flatten_parameters(net)).all()
    rv.train(clone, X, y, epochs=history.epochs, warn=False, **options)
    assert_array_equal(flatten_parameters(net), flatten_parameters(clone))


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("rate", [1e41, 1e308])
def test_overflowing_step_is_not_applied(optimizer, rate):
    net, X, y = make_network_and_data([3, 4, 2], 10, dtype="float32")
    before = flatten_parameters(net)
    with pytest.warns(rv.DivergenceWarning, match="epoch 1"):
        rv.train(net, X, y, optimizer=optimizer, learning_rate=rate)
    assert_array_equal(flatten_parameters(net), before)


def test_gradient_overflow_with_finite_loss_is_divergence():
    net = rv.Network([2, 1])
    net.weights[0] = [[0], [0]]
    with pytest.warns(rv.DivergenceWarning):
        rv.train(net, [[1e30, 1]], [1e10], optimizer="sgd")
    assert np.isfinite(flatten_parameters(net)).all()


def test_relu_does_not_mask_overflow():
    net = rv.Network([1, 2, 1, 1], ["linear", "relu"])
    net.weights = [[[1e30, 1e30]], [[1], [-1]], [[1]]]  # The ReLU's input is inf - inf.
    with pytest.warns(rv.DivergenceWarning):
        assert rv.train(net, [1e30], [0]).steps == 0


def test_shuffle_of_several_chunks_visits_each_row_once():
    row_count = loop._SHUFFLE_CHUNK_ROWS + 5000
    net, X = rv.Network([1, 1], seed=0), np.zeros((row_count, 1), np.float32)
    orders = []
    callbacks = [lambda run: orders.append(run.trainer.order.copy())]
    rv.train(net, X, X, epochs=1, batch_size=1000, callbacks=callbacks, seed=0, warn=False)
    [order] = orders
    assert (np.bincount(order, minlength=row_count) == 1).all()
    assert (order[-4000:] != np.arange(row_count)[-4000:]).mean() > 0.999
    assert (np.diff(order[-4000:]) > 0).mean() == pytest.approx(0.5, abs=0.05)
