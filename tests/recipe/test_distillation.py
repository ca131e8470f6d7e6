from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from ranvier import Network, losses, recipe
from ranvier.recipe import Dataset, EnsembleConfig, TaskSpec, presets, transfer_set
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.distillation import Distiller
from ranvier.recipe.jobs import run_job
from ranvier.recipe.network_builder import build_network
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.pruning import prune_network
from ranvier.recipe.teacher import Component, Teacher
from ranvier.recipe.transfer_set import RowSampler

TASK, FAST = TaskSpec((0, 0, 4)), EnsembleConfig("fast")


@pytest.fixture(autouse=True)
def distilling_fast_preset(monkeypatch):
    trees, students = ((presets.BOOSTED_TREES, 0.3),), ((presets.SMALL_STUDENT, 1),)
    preset = presets.PRESETS["fast"]._replace(trees=trees, students=students)
    monkeypatch.setitem(presets.PRESETS, "fast", preset)


def make_rows(rng, row_count):
    X = np.column_stack([rng.uniform(-2, 2, (row_count, 2)), rng.integers(4, size=row_count)])
    mean = np.sin(2 * X[:, :1]) * (X[:, 1:2] > 0) + X[:, 2:] / 2 + 2
    return Dataset(X, mean + rng.normal(0, 0.3, mean.shape))


def test_one_small_network_matches_the_ensemble(rng):
    rows, test = make_rows(rng, 1000), make_rows(rng, 4000)
    student, ensemble = (recipe.fit(TASK, rows, replace(FAST, distill=x)) for x in (True, False))
    assert (student.is_distilled, ensemble.is_distilled) == (True, False)
    [member] = student.members
    sizes = [other.network.parameter_count for other in ensemble.members]
    assert member.network.parameter_count < sum(sizes) / 10
    errors = [np.std(model.predict(test.inputs) - test.targets) for model in (student, ensemble)]
    assert errors[0] < 1.02 * errors[1]
    lower, upper = student.predict_interval(test.inputs, 0.9)
    assert 0.88 < np.mean((lower <= test.targets) & (test.targets <= upper)) < 0.94


def test_distilled_probabilities_are_calibrated(rng):
    X = make_rows(rng, 12_000).inputs
    probabilities = expit(2 * X[:, 0] * X[:, 1] - X[:, 2])
    y = (rng.random(len(X)) < probabilities).astype(np.int64)
    model = recipe.fit(TASK._replace(class_count=2), Dataset(X[:2000], y[:2000]), FAST)
    assert model.is_distilled
    actual = log_loss(y[2000:], model.predict(X[2000:]))
    assert actual < 1.05 * log_loss(y[2000:], probabilities[2000:])
    assert model.held_out_loss == pytest.approx(actual, rel=0.1)


def test_student_keeps_the_quantile_of_its_loss(rng):
    task = TASK._replace(loss=losses.quantile.using(quantile=0.9))
    model, test = recipe.fit(task, make_rows(rng, 1500), FAST), make_rows(rng, 4000)
    assert model.is_distilled
    assert np.mean(test.targets < model.predict(test.inputs)) == pytest.approx(0.9, abs=0.04)


def test_student_is_scored_on_validation_rows_that_nothing_learned(rng):
    rows, validation = make_rows(rng, 500), make_rows(rng, 200)
    validation.inputs[:, 2], validation.targets[:] = -1, 50
    model = recipe.fit(TASK, rows, FAST, validation)
    predictions = model.predict(validation.inputs)
    assert model.is_distilled
    assert predictions.max() < 6
    expected = np.mean(((predictions - 50) / rows.targets.std()) ** 2)
    assert model.held_out_loss == pytest.approx(expected, rel=1e-4)


def test_ensemble_is_kept_if_the_student_is_worse(rng, monkeypatch):
    students = ((replace(presets.SMALL_STUDENT, learning_rate=1e-6), 0.5),)
    preset = presets.PRESETS["fast"]._replace(students=students)
    monkeypatch.setitem(presets.PRESETS, "fast", preset)
    model, test = recipe.fit(TASK, make_rows(rng, 300), FAST), make_rows(rng, 1000)
    assert not model.is_distilled
    assert np.std(model.predict(test.inputs) - test.targets) < 0.45


@pytest.mark.usefixtures("short_training")
def test_default_fit_is_bit_identical_across_thread_counts(rng, monkeypatch):
    monkeypatch.setattr(transfer_set, "_BLOCK_CELLS", 4000)  # Labelling overlaps with drawing.
    monkeypatch.setattr(Distiller, "is_close", lambda self, gap: False)  # Both students train.
    rows = make_rows(rng, 400)
    one, *others = (recipe.fit(TASK, rows, EnsembleConfig(threads=count)) for count in (1, 2, 5))
    assert one.is_distilled
    for other in others:
        np.testing.assert_array_equal(one.predict(rows.inputs), other.predict(rows.inputs))


@pytest.mark.parametrize("thread_count", [1, 3])
def test_teacher_scores_only_rows_that_are_ready(rng, thread_count):
    net = Network([2, 1], seed=0)
    teacher = Teacher([Component(1.0, [net])], np.zeros(1), None, None)
    final_rows, rows = rng.normal(size=(7000, 2)), np.zeros((7000, 2))

    def fill_rows():
        for stop in 0, 100, 2048, 2049, 6500, 7000:
            rows[:stop] = final_rows[:stop]
            yield stop

    logits = run_job(teacher.compute_logits(rows, False, fill_rows()), thread_count)
    np.testing.assert_allclose(logits, net.scores(final_rows), atol=1e-5)


def test_pruning_removes_constant_units_and_keeps_the_outputs(rng):
    data = PreparedData.prepare(TASK, make_rows(rng, 300), None, 4, 0)
    arguments = data.embedding_spec, data.target_transform, data.constant_logits
    net = build_network(MemberConfig(hidden=(8, 8), activation="elu"), *arguments, 0)
    net = net.fold_parameters()
    net.biases[0][:2], net.weights[0][:, 2], net.weights[2][0] = -100, 0, 0
    pruned = prune_network(net, data.embedding_spec, data.rows.inputs, keep_width=False)
    assert pruned.sizes[1:] == (5, 7, 1)
    np.testing.assert_allclose(pruned(data.rows.inputs), net(data.rows.inputs), atol=1e-5)


def test_synthetic_rows_are_valid_new_and_follow_the_weights(rng):
    rows = make_rows(rng, 600)
    rows.inputs[::4, 1] = np.nan
    rows = rows._replace(weights=np.where(rows.inputs[:, 0] > 0, 9.0, 1.0))
    data = PreparedData.prepare(TASK, rows, None, 4, 0)
    positions, ready_counts = RowSampler(data, rng).draw(5000)
    assert list(ready_counts) == [5000]
    assert (positions <= data.binning.counts - 1).all()
    assert not ((positions > 0) & (positions < 1)).any()
    assert set(positions[:, 2]) == {0, 1, 2, 3, 4}
    assert np.isin(positions[:, 0], data.rows.inputs[:, 0]).mean() < 0.4
    assert np.mean(positions[:, 1] == 0) == pytest.approx(0.25, abs=0.05)
    assert np.mean(positions[:, 0] > data.binning(np.zeros((1, 3)))[0, 0]) > 0.8


def test_repeated_rows_are_predicted_from_their_targets_and_new_rows_stay_covered(rng, monkeypatch):
    preset = presets.PRESETS["fast"]._replace(students=((presets.STUDENT, 4),))
    monkeypatch.setitem(presets.PRESETS, "fast", preset)
    distinct, fresh = make_rows(rng, 300), make_rows(rng, 3000)
    indices = np.repeat(np.arange(300), 2)
    model = recipe.fit(TASK, distinct.take(indices)._replace(groups=indices), FAST)
    assert np.std(model.predict(distinct.inputs) - distinct.targets) < 0.18  # The noise is 0.3.
    assert np.std(model.predict(fresh.inputs) - fresh.targets) < 0.43
    lower, upper = model.predict_interval(fresh.inputs, 0.9)
    assert 0.86 < np.mean((lower <= fresh.targets) & (fresh.targets <= upper)) < 0.95
