"""`TrainingSession` and `EarlyStopping`."""

import dataclasses
import inspect
import math
import signal

import pytest
from numpy.testing import assert_array_equal
from reference import flatten_parameters, make_network_and_data

import ranvier as rv
from ranvier.training import EarlyStopping, SessionConfig, TrainingSession


def test_config_defaults_match_train():
    parameters = inspect.signature(rv.train).parameters
    defaults = dataclasses.asdict(SessionConfig(progress=True))
    assert defaults == {name: parameters[name].default for name in defaults}


def test_repeated_run_epochs_matches_one_longer_run():
    net, X, y = make_network_and_data([4, 6, 2], 90)
    clone, options = net.copy(), {"batch_size": 20, "dropout": 0.1, "seed": 0}
    session = TrainingSession(net, X, y, SessionConfig(epochs=3, **options))
    losses = session.run_epochs().loss + session.run_epochs().loss
    assert losses == rv.train(clone, X, y, epochs=6, **options).loss
    assert_array_equal(flatten_parameters(net), flatten_parameters(clone))


@pytest.mark.usefixtures("sigint_handler")
def test_session_propagates_keyboard_interrupt_and_can_resume():
    def interrupt_after_second_epoch(run):
        if run.history.epochs == 2:
            signal.raise_signal(signal.SIGINT)

    net, X, y = make_network_and_data([4, 6, 2], 90)
    clone, options = net.copy(), {"batch_size": 20, "seed": 0}
    config = SessionConfig(callbacks=[interrupt_after_second_epoch], **options)
    session = TrainingSession(net, X, y, config)
    with pytest.raises(KeyboardInterrupt):
        session.run_epochs()
    assert (session.history.stop_reason, session.history.epochs) == ("interrupted", 2)
    rv.train(net, X, y, epochs=3, state=session.state, **options)
    rv.train(clone, X, y, epochs=5, **options)
    assert_array_equal(flatten_parameters(net), flatten_parameters(clone))


def test_session_reports_divergence_without_a_warning():
    config = SessionConfig(optimizer="sgd", learning_rate=1e308)
    session = TrainingSession(*make_network_and_data([4, 6, 2], 90, dtype="float32"), config)
    assert session.run_epochs().stop_reason == "diverged"


@pytest.mark.parametrize(
    ("options", "scores", "expected_stop_epoch", "expected_best_epoch"),
    [
        ({}, [1, 2, 2, 2, 9], 4, 2),
        ({}, [1, math.nan, math.nan, 9], 3, 1),
        ({"min_delta": 0}, [1, 2, 2, 2, 1, 1], 6, 2),
        ({"min_delta": 0.5}, [1, 1.1, 1.2, 9], 3, 3),
        ({"min_loss_ratio": 1.1}, [-1, -1.05, -1.05, -1.05, -1.2], 5, 1),
    ],
)
def test_early_stopping_stops_at_expected_epoch(
    options, scores, expected_stop_epoch, expected_best_epoch
):
    stopping = EarlyStopping(patience=2, **options)
    stop_epoch = next(
        epoch for epoch, score in enumerate(scores, 1) if stopping.update(score, epoch)
    )
    assert (stop_epoch, stopping.best_epoch) == (expected_stop_epoch, expected_best_epoch)


def test_early_stopping_counts_elapsed_epochs_and_restores_best_weights():
    net, stopping = rv.Network([2, 1], seed=0), EarlyStopping(patience=10)
    expected = flatten_parameters(net)
    assert not stopping.update(1, 5, net, elapsed_epochs=5)
    net.weights[0] *= 2
    assert not stopping.update(0, 10, net, elapsed_epochs=5)
    assert stopping.update(0, 15, net, elapsed_epochs=5)
    stopping.restore_best(net)
    assert_array_equal(flatten_parameters(net), expected)
