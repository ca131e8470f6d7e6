"""Other frameworks' names for losses and for the arguments of `train`."""

from typing import get_args

import pytest

import ranvier as rv

X, Y = [[0, 1], [1, 0], [1, 1]], [1, 1, 0]


@pytest.mark.parametrize(
    ("keyword", "expected"),
    [
        ("lr", "learning_rate"),
        ("LR", "learning_rate"),
        ("learning_rat", "learning_rate"),
        ("max_iter", "epochs"),
        ("epoch", "epochs"),
        ("random_state", "seed"),
        ("n_jobs", "threads"),
        ("criterion", "loss"),
        ("validation_data", "X_val"),
        ("x_val", "X_val"),
        ("clipnorm", "clip_norm"),
        ("verbose", "progress"),
    ],
)
def test_unknown_keyword_suggests_equivalent_parameter(keyword, expected):
    with pytest.raises(TypeError, match=rf"argument '{keyword}'\. Did you mean '{expected}'\?"):
        rv.train(rv.Network([2, 1]), X, Y, **{keyword: 0.1})


@pytest.mark.parametrize("keyword", ["l1", "device"])
def test_keyword_without_equivalent_lists_parameters(keyword):
    with pytest.raises(TypeError, match="Its parameters are net, X, y, loss"):
        rv.train(**{keyword: 0.1})


@pytest.mark.parametrize(
    ("alias", "name", "output", "output_count"),
    [
        ("mse", "squared_error", "linear", 1),
        ("MSELoss", "squared_error", "linear", 1),
        ("MAE", "absolute_error", "linear", 1),
        ("bce", "binary_cross_entropy", "sigmoid", 1),
        ("binary_crossentropy", "binary_cross_entropy", "sigmoid", 1),
        ("log_loss", "binary_cross_entropy", "sigmoid", 1),
        ("log_loss", "cross_entropy", "softmax", 2),
        ("sparse_categorical_crossentropy", "cross_entropy", "softmax", 2),
    ],
)
def test_loss_alias_trains_like_canonical_name(alias, name, output, output_count):
    actual, expected = (
        rv.train(
            rv.Network([2, output_count], output=output, seed=0), X, Y, loss, seed=0, warn=False
        )
        for loss in (alias, name)
    )
    assert actual.loss == expected.loss


def test_every_alias_resolves_and_is_not_listed_as_a_loss():
    for alias, name in rv.losses.ALIASES.items():
        assert rv.losses.get(alias).name == name
        assert alias not in rv.losses.names()


def test_literal_types_list_the_registered_names():
    assert list(get_args(rv.optimizers.OptimizerName)) == rv.optimizers.names()
    assert list(get_args(rv.schedules.ScheduleName)) == rv.schedules.names()
