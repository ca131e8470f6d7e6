"""Dropout, sparse input, stopping, resuming and L-BFGS."""

import datetime
import pickle
import signal

import numpy as np
import polars as pl
import pytest
from reference import assert_close, assert_same_gradients, flatten_parameters, make_network_and_data
from scipy import sparse

import ranvier as rv
from ranvier.schedules import Cosine, Plateau
from ranvier.training import mean_loss


def flatten_all_arrays(net):
    return np.concatenate([array.ravel() for array in net.get_arrays()])


@pytest.mark.parametrize("normalization", [None, "batch", "layer"])
@pytest.mark.parametrize(
    ("sizes", "batch_size"), [([20, 100, 3], 200), ([70, 210, 190, 3], 250), ([500, 300, 3], 90)]
)
def test_results_are_independent_of_thread_count(rng, normalization, sizes, batch_size):
    _, X, y = make_network_and_data(sizes, 611, output="softmax", dtype="float32")
    options = {"dropout": 0.2, "l2": 1e-3, "clip_norm": 1, "average": 0.9, "epochs": 2}
    options |= {"sample_weight": rng.uniform(size=611), "batch_size": batch_size, "seed": 0}
    results = []
    for threads in (1, 2, 3, 7):
        net = rv.Network(sizes, output="softmax", seed=0, normalization=normalization)
        history = rv.train(net, X, y, threads=threads, **options)
        results.append((flatten_all_arrays(net).tobytes(), history.loss))
    assert all(result == results[0] for result in results)


def record_dropout_masks(rate, step_count, seed=0):
    """Return the scaled dropout masks of 400 constant units, of shape (step_count, 400)."""
    net = rv.Network([1, 400, 1], "linear", dtype="float64")
    net.weights[1], net.biases[0] = np.zeros((400, 1)), np.ones(400)
    snapshots = [net.weights[1].copy()]
    options = {"optimizer": "sgd", "learning_rate": 1e-12, "dropout": rate, "seed": seed}
    callbacks = [lambda run: snapshots.append(run.net.weights[1].copy())]
    rv.train(net, [[0.0]], [0.5], epochs=step_count, callbacks=callbacks, **options)
    return np.diff(snapshots, axis=0)[..., 0] / 1e-12


def test_dropout_masks_are_independent_and_rescaled():
    masks = record_dropout_masks(0.25, 200)
    np.testing.assert_allclose(masks[masks != 0], 1 / 0.75, rtol=1e-4)
    dropped = masks == 0
    assert dropped.mean() == pytest.approx(0.25, abs=0.006)
    assert (dropped[1:] & dropped[:-1]).mean() == pytest.approx(0.25**2, abs=0.004)
    assert (dropped[:, 1:] & dropped[:, :-1]).mean() == pytest.approx(0.25**2, abs=0.004)
    assert (record_dropout_masks(0.25, 1, seed=1) != masks[:1]).any()


def test_dropout_differs_between_samples_and_masks_the_gradient():
    net = rv.Network([300, 200, 1], "linear", dtype="float64")
    net.weights = [np.zeros((300, 200)), np.ones((200, 1))]
    options = {"optimizer": "sgd", "epochs": 1, "batch_size": None, "seed": 0}
    rv.train(net, np.eye(300), np.ones(300), dropout=0.5, **options)
    is_kept = net.weights[0] != 0  # Row i has sample i's mask.
    assert is_kept.mean() == pytest.approx(0.5, abs=0.01)
    assert np.abs(np.corrcoef(is_kept) - np.eye(300)).max() < 0.4
    np.testing.assert_allclose(net.weights[0][is_kept], 1e-3 * 2 / 300 * 2)


@pytest.mark.parametrize("normalization", [None, "batch"])
@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_trains_and_predicts_like_dense_input(rng, dtype, convert, normalization):
    X = rng.normal(size=(1300, 90)) * (rng.uniform(size=(1300, 90)) < 0.03)
    y = rng.integers(3, size=1300)
    nets = [rv.Network([90, 37, 3], "tanh", "softmax", dtype, 0, normalization) for _ in range(2)]
    assert_same_gradients(nets[0].gradients(convert(X), y), nets[1].gradients(X, y), dtype)
    for net, inputs in zip(nets, (convert(X), X), strict=True):
        rv.train(net, inputs, y, optimizer="momentum", epochs=2, batch_size=1200, l2=0.1, seed=0)
    assert_close(flatten_parameters(nets[0]), flatten_parameters(nets[1]), dtype)
    assert_close(nets[0](convert(X)), nets[1](X), dtype)


def test_sparse_input_is_not_densified_and_is_independent_of_thread_count(rng):
    row_count, column_count = 200_000, 300_000  # 240 GB if dense
    X = sparse.csr_array(
        (np.ones(row_count), rng.integers(column_count, size=row_count), np.arange(row_count + 1))
    )
    X.resize(row_count, column_count)
    nets = [rv.Network([column_count, 2], output="softmax", seed=0) for _ in range(2)]
    for net, threads in zip(nets, (1, 3), strict=True):
        rv.train(net, X, X.indices % 2, epochs=3, batch_size=50_000, seed=0, threads=threads)
    assert flatten_parameters(nets[0]).tobytes() == flatten_parameters(nets[1]).tobytes()
    assert (nets[0](X).argmax(axis=1) == X.indices % 2).mean() > 0.9


def test_invalid_sparse_matrix_is_rejected():
    X, net = sparse.csr_array(np.eye(3)), rv.Network([3, 1])
    X.data[1] = np.nan
    with pytest.raises(ValueError, match="X holds nan at row 1, column 1"):
        net(X)
    X.data[1], X.indices[2] = 1, 10**6
    with pytest.raises(ValueError, match="X is not a valid sparse matrix"):
        net(X)


@pytest.mark.parametrize("row_count", [17, 5, 33])
def test_batch_normalization_merges_single_row_final_batch(row_count):
    _, X, y = make_network_and_data([3, 4, 1], row_count)
    results = []
    for last_target in (0, 9):
        y[-1] = last_target
        net = rv.Network([3, 4, 1], seed=0, normalization="batch")
        history = rv.train(net, X, y, batch_size=16, epochs=2, shuffle=False)
        assert history.steps == 2 * max(1, row_count // 16)
        results.append(flatten_all_arrays(net))
    assert np.isfinite(results).all()
    assert (results[0] != results[1]).any()


def test_zero_weight_batch_is_skipped():
    net, X, y = make_network_and_data([3, 4, 1], 30)
    clone, weights = net.copy(), np.repeat([1.0, 0, 1], 10)
    options = {"batch_size": 10, "shuffle": False, "epochs": 3}
    history = rv.train(net, X, y, sample_weight=weights, **options)
    assert history.loss == rv.train(clone, X[weights > 0], y[weights > 0], **options).loss
    assert flatten_parameters(net).tobytes() == flatten_parameters(clone).tobytes()


@pytest.mark.parametrize("metric", ["loss", "r2", lambda y, outputs: -np.abs(y - outputs).mean()])
def test_early_stopping_restores_the_best_epoch(metric):
    net, X, y = make_network_and_data([8, 60, 1], 80)
    snapshots = []
    history = rv.train(
        net, X[:40], y[:40], X_val=X[40:], y_val=y[40:], metric=metric, patience=4, epochs=500,
        learning_rate=0.01, callbacks=[lambda run: snapshots.append(flatten_parameters(run.net))],
    )  # fmt: skip
    best_index = (np.argmin if metric == "loss" else np.argmax)(history.validation)
    assert history.stop_reason == "early_stopping"
    assert (history.best_epoch, history.epochs) == (best_index + 1, best_index + 5)
    assert flatten_parameters(net).tobytes() == snapshots[best_index].tobytes()


def test_validation_reports_the_metric():
    net, X, y = make_network_and_data([4, 6, 3], 90, output="softmax")
    history = rv.train(net, X[:50], y[:50], X_val=X[50:], y_val=y[50:], metric="accuracy")
    assert history.validation[-1] == (net(X[50:]).argmax(axis=1) == y[50:]).mean()
    assert mean_loss(net, X, y) == pytest.approx(-np.log(net(X)[np.arange(90), y]).mean())


def test_validation_and_callbacks_do_not_change_weights():
    net, X, y = make_network_and_data([4, 6, 2], 90)
    clone, options = net.copy(), {"batch_size": 20, "seed": 0, "dropout": 0.1, "schedule": "cosine"}
    rv.train(net, X, y, **options)
    rv.train(clone, X, y, X_val=X, y_val=y, callbacks=[lambda run: run.net(X) is None], **options)
    assert flatten_parameters(net).tobytes() == flatten_parameters(clone).tobytes()


def test_callback_can_set_learning_rate_and_stop():
    net, X, y = make_network_and_data([4, 6, 2], 90)

    def freeze_and_stop(run):
        run.learning_rate = 0.0
        return run.history.epochs == 3

    history = rv.train(net, X, y, callbacks=[freeze_and_stop])
    assert (history.stop_reason, history.epochs) == ("callback", 3)
    assert history.loss[0] > history.loss[1] == history.loss[2]


def test_plateau_schedule_converges_to_least_squares_loss():
    net, X, y = make_network_and_data([4, 1], 60)
    options = {"optimizer": "sgd", "learning_rate": 0.2, "batch_size": 4, "epochs": 60, "seed": 0}
    options["warn"] = False  # The targets are noise.
    constant_rate_loss = rv.train(net.copy(), X, y, **options).loss[-1]
    plateau_loss = rv.train(net, X, y, schedule=Plateau(patience=2), **options).loss[-1]
    min_loss = np.linalg.lstsq(np.c_[X, np.ones(60)], y)[1][0] / 60
    assert constant_rate_loss > 1.2 * min_loss
    assert plateau_loss == pytest.approx(min_loss, rel=0.01)


def test_time_limit_stops_training():
    net, X, y = make_network_and_data([4, 6, 2], 90)
    assert rv.train(net, X, y, epochs=10**9, time_limit=1e-3).stop_reason == "time_limit"


@pytest.mark.parametrize(
    "extra_options",
    [{}, {"average": 0.9, "schedule": Cosine(9)}, {"patience": 9, "schedule": "plateau"}],
)
def test_resumed_run_is_bit_identical(extra_options):
    _, X, y = make_network_and_data([5, 20, 2], 150)
    options = {"batch_size": 32, "dropout": 0.2, "learning_rate": 0.05, **extra_options}
    options |= {"X_val": X[:30], "y_val": -y[:30]}
    uninterrupted, resumed = (
        rv.Network([5, 20, 2], seed=0, normalization="batch") for _ in range(2)
    )
    expected = rv.train(uninterrupted, X, y, epochs=9, seed=3, **options)
    first = rv.train(resumed, X, y, epochs=4, seed=3, **options)
    assert all(type(array) is np.ndarray for array in first.state.values())
    resumed, state = pickle.loads(pickle.dumps((resumed, first.state)))
    second = rv.train(resumed, X, y, epochs=5, state=state, **options)
    assert first.loss + second.loss == expected.loss
    assert flatten_all_arrays(resumed).tobytes() == flatten_all_arrays(uninterrupted).tobytes()


def test_mid_epoch_resume_is_bit_identical():
    net, X, y = make_network_and_data([30, 50, 2], 9001)
    clone, options = net.copy(), {"batch_size": 2, "seed": 0, "schedule": "cosine", "epochs": 2}
    first = rv.train(net, X, y, time_limit=1e-9, **options)
    assert (first.epochs, first.steps > 0) == (0, True)
    second = rv.train(net, X, y, state=first.state, **options)
    assert second.loss == rv.train(clone, X, y, **options).loss
    assert flatten_parameters(net).tobytes() == flatten_parameters(clone).tobytes()


@pytest.mark.usefixtures("sigint_handler")
def test_keyboard_interrupt_in_callback_returns_state():
    net, X, y = make_network_and_data([4, 6, 2], 90)
    callbacks = [lambda run: signal.raise_signal(signal.SIGINT)]
    history = rv.train(net, X, y, callbacks=callbacks, warn=False)
    assert (history.stop_reason, history.state["clock"].tolist()) == ("interrupted", [1, 1, 0])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_lbfgs_finds_the_weighted_ridge_solution(rng, convert):
    net, X, y = make_network_and_data([6, 2], 70)
    weights = rng.uniform(size=70)
    optimizer = rv.optimizers.LBFGS(tolerance=1e-9)
    history = rv.train(
        net, convert(X), y, optimizer=optimizer, epochs=200, l2=0.2, sample_weight=weights
    )
    design_matrix, normalized_weights = np.c_[X, np.ones(70)], weights[:, None] / weights.sum()
    normal_matrix = design_matrix.T @ (normalized_weights * design_matrix) + np.diag(
        [0.2] * 6 + [0]
    )
    expected = np.linalg.solve(normal_matrix, design_matrix.T @ (normalized_weights * y))
    assert history.stop_reason == "converged"
    np.testing.assert_allclose(np.r_[net.weights[0], [net.biases[0]]], expected, atol=1e-4)
    assert history.loss[-1] - history.penalty[-1] == pytest.approx(
        mean_loss(net, X, y, None, weights)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout": 1}, "dropout must be at least 0 and below 1"),
        ({"dropout": [0.1, 0.1]}, "2 rates for 1 hidden layers"),
        ({"sample_weight": [1, 1]}, r"sample_weight must have shape \(9,\)"),
        ({"sample_weight": [1] * 8 + [-1]}, "negative at row 8"),
        ({"sample_weight": [0] * 9}, "every row's weight is zero"),
        ({"class_weight": "balanced"}, "class_weight needs one class for each row"),
        ({"patience": 3}, "needs both X_val and y_val"),
        ({"X_val": [[1, 2]], "y_val": [[1, 2]]}, r"X_val has shape \(1, 2\)"),
        ({"X_val": [[1, 2, 3]], "y_val": [[1, 2]], "metric": "accuracy"}, "incompatible with loss"),
        ({"schedule": "cosin"}, "did you mean 'cosine'"),
        (
            {"shuffle": lambda epoch: np.arange(1, 10)},
            "row indices from 0 to 8; got values from 1 to 9",
        ),
        ({"state": {}}, "state has no 'mean.0'"),
        ({"optimizer": "lbfgs", "dropout": 0.1}, "cannot take dropout"),
        ({"metric": "r2"}, "needs both X_val and y_val"),
        ({"sample_weight": [1e308] * 9}, "scale sample_weight"),
        ({"learning_rate": 10**400}, "must be finite"),
        ({"loss": "poisson"}, "output='exp'"),
    ],
)
def test_invalid_option_is_reported_and_leaves_weights_unchanged(options, message):
    net, X, y = make_network_and_data([3, 4, 2], 9)
    before = flatten_parameters(net)
    with pytest.raises(ValueError, match=message):
        rv.train(net, X, y, **options)
    assert flatten_parameters(net).tobytes() == before.tobytes()


def test_negative_poisson_target_is_reported():
    with pytest.raises(ValueError, match="y holds -2 at row 1"):
        rv.train(rv.Network([1, 1], output="exp"), [[1], [2]], [1, -2], loss="poisson")


def test_lbfgs_batch_statistics_match_final_weights():
    _, X, y = make_network_and_data([4, 1], 400)
    net = rv.Network([4, 9, 1], dtype="float64", seed=0, normalization="batch")
    history = rv.train(net, X + 5, y, optimizer="lbfgs", epochs=5)
    assert mean_loss(net, X + 5, y) == pytest.approx(history.loss[-1], rel=0.01)


def test_weight_averaging_also_averages_batch_statistics(rng):
    X = rng.normal(3, size=(600, 8))
    y, net = np.sin(X[:, 0]), rv.Network([8, 32, 1], seed=0, normalization="batch")
    rv.train(net, X, y, epochs=60, learning_rate=0.01, batch_size=32, seed=0, average=0.995)
    assert mean_loss(net, X, y) < 1.3 * net.gradients(X, y).loss


def test_lbfgs_reports_overflow_as_divergence(rng):
    X, net = rng.normal(size=(600, 8)), rv.Network([8, 32, 1], output="exp", seed=0)
    net.weights[1] *= 1e-3
    with pytest.warns(rv.DivergenceWarning):
        rv.train(net, X * 100, rng.poisson(np.exp(X[:, 0] + 1)), optimizer="lbfgs")


def test_divergence_in_final_step_is_reported():
    net, X, y = make_network_and_data([4, 6, 2], 90, "relu", dtype="float32")
    with pytest.warns(rv.DivergenceWarning):
        rv.train(net, X, y, epochs=1, optimizer="sgd", learning_rate=1e25)


def test_schedule_position_is_independent_of_step_count():
    net, X, y = make_network_and_data([3, 1], 40)
    clone, weights = net.copy(), np.repeat([0.0, 1], 20)
    options = {"optimizer": "sgd", "learning_rate": 0.1, "shuffle": False, "epochs": 1}
    state = rv.train(net, X, y, batch_size=4, **options).state
    options |= {"schedule": Cosine(2), "sample_weight": weights}
    rv.train(net, X, y, batch_size=20, state=state, **options)
    rv.train(clone, X, y, batch_size=4, optimizer="sgd", learning_rate=0.1, shuffle=False, epochs=1)
    rate = 0.1 * (1 + np.cos(0.75 * np.pi)) / 2
    rv.train(clone, X[20:], y[20:], optimizer="sgd", learning_rate=rate, epochs=1)
    np.testing.assert_allclose(flatten_parameters(net), flatten_parameters(clone))


def test_weights_assigned_in_callback_do_not_affect_training():
    net, X, y = make_network_and_data([4, 6, 2], 90)
    clone = net.copy()

    def assign_weights(run):
        run.net.weights[0] = np.zeros((4, 6))

    rv.train(net, X, y, callbacks=[assign_weights])
    rv.train(clone, X, y)
    assert flatten_parameters(net).tobytes() == flatten_parameters(clone).tobytes()


def test_state_from_another_optimizer_is_rejected():
    net, X, y = make_network_and_data([4, 6, 2], 90)
    with pytest.raises(ValueError, match="does not use"):
        rv.train(net, X, y, optimizer="rmsprop", state=rv.train(net, X, y).state)


def test_from_sklearn_preserves_normalization_of_ranvier_estimators():
    _, X, y = make_network_and_data([4, 2], 90)
    model = rv.MLPRegressor(normalization="layer", random_state=0).partial_fit(X, y)
    np.testing.assert_array_equal(rv.Network.from_sklearn(model)(X), model.predict(X))


def test_dates_in_polars_frame_are_rejected():
    frame = pl.DataFrame({"size": [1.0], "sold": [datetime.date(2020, 1, 1)]})
    with pytest.raises(TypeError, match="holds dates"):
        rv.Network([2, 1])(frame)
