import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from ranvier.engine import tree_kernels
from ranvier.recipe import Dataset, TaskSpec
from ranvier.recipe.config import TreeConfig
from ranvier.recipe.jobs import run_job
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.presets import BOOSTED_TREES, FOREST
from ranvier.recipe.tree_inputs import TreeEncoder
from ranvier.recipe.trees import train_trees
from ranvier.simd.memory import allocate


def fit_trees(task, rows, config, thread_count=1, should_stop=lambda: False):
    data = PreparedData.prepare(task, rows, None, 8, 0)
    job = train_trees(data, config, *data.split(0), np.random.default_rng(0), should_stop)
    return data, run_job(job, thread_count)


def predict(data, trees, inputs):
    return data.target_transform.decode(trees.scores(data.binning(inputs)))


def find_leaves(trees, positions, root):
    inputs, nodes = trees.encoder.encode(positions), np.zeros(len(positions), int)
    for _ in range(FOREST.max_depth):
        columns, links = trees.nodes[root + nodes].T
        nodes = (links + inputs[np.arange(len(inputs)), columns]) >> tree_kernels.LINK_BITS
    return root + nodes


@pytest.mark.parametrize("output_count", [1, 19])
def test_scores_match_a_plain_traversal(rng, output_count):
    X = rng.normal(size=(301, 7))
    rows = Dataset(X, X @ rng.normal(size=(7, output_count)))
    data, trees = fit_trees(TaskSpec((0,) * 7), rows, FOREST._replace(tree_count=3))
    leaves = [find_leaves(trees, data.rows.inputs, root) for root in trees.roots]
    expected = trees.intercept + trees.values[leaves].sum(axis=0)
    np.testing.assert_allclose(trees.scores(data.rows.inputs), expected, atol=1e-5)


@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_boosted_leaves_are_newton_steps_on_all_rows(rng, class_count):
    X = rng.normal(size=(403, 5))
    y = X[:, :class_count].argmax(axis=1) if class_count else X[:, :2] * X[:, 2:4]
    rows = Dataset(X, y, rng.uniform(0.5, 2, len(X)))
    data = PreparedData.prepare(TaskSpec((0,) * 5, class_count), rows, None, 4, 0)
    config = BOOSTED_TREES._replace(tree_count=13, learning_rate=0.5)
    trees = run_job(train_trees(data, config, data.rows, None, rng))
    assert len(trees.roots) == 13
    targets = data.target_transform.expand(data.rows.targets)
    weights = rows.compute_relative_weights()[:, None]
    logits = np.tile(data.constant_logits, (len(X), 1))
    rate = 0.5 * (1 - 1 / class_count) if class_count else 0.5
    for root in trees.roots:
        predictions = softmax(logits, axis=1) if class_count else logits
        hessians = weights * (predictions * (1 - predictions) if class_count else 1)
        leaves = find_leaves(trees, data.rows.inputs, root)
        shares_leaf = leaves == leaves[:, None]
        gradient_sums = shares_leaf @ ((targets - predictions) * weights)
        expected = rate * gradient_sums / (shares_leaf @ hessians + config.l2)
        np.testing.assert_allclose(trees.values[leaves], expected, atol=1e-5)
        logits = logits + expected


@pytest.mark.parametrize("config", [BOOSTED_TREES, FOREST])
def test_trees_are_identical_across_thread_counts(rng, config):
    X = rng.normal(size=(300, 4))
    rows = Dataset(X, X[:, :1] * X[:, 1:2])
    one, other = (fit_trees(TaskSpec((0,) * 4), rows, config, count)[1] for count in (1, 4))
    np.testing.assert_array_equal(one.nodes, other.nodes)
    np.testing.assert_array_equal(one.values, other.values)


@pytest.mark.parametrize("config", [BOOSTED_TREES._replace(learning_rate=0.5), FOREST])
def test_stopped_training_keeps_the_first_batch_of_trees(rng, config):
    X = rng.normal(size=(300, 2))
    data, trees = fit_trees(TaskSpec((0, 0)), Dataset(X, X[:, :1]), config, 2, lambda: True)
    assert 0 < len(trees.roots) <= 10
    assert np.std(predict(data, trees, X) - X[:, :1]) < 0.3


def test_leaves_respect_the_depth_and_the_minimum_size(rng):
    X = rng.normal(size=(800, 4))
    config = TreeConfig(1, None, 5, 0.01, 29.5, row_fraction=1, column_fraction=1)
    data, trees = fit_trees(TaskSpec((0,) * 4), Dataset(X, X[:, :1] * X[:, 1:2]), config)
    sizes = np.unique_counts(trees.scores(data.split(0)[0].inputs)).counts
    assert 4 < len(sizes) <= 32
    assert sizes.min() >= 30


def test_forest_is_as_accurate_as_scikit_learns(rng):
    X = rng.uniform(size=(3000, 6))
    y = np.sin(6 * X[:, 0] * X[:, 1]) + (X[:, 2] > 0.5) + rng.normal(0, 0.1, len(X))
    data, trees = fit_trees(TaskSpec((0,) * 6), Dataset(X[:1500], y[:1500, None]), FOREST)
    is_training = data.folds != 0
    reference = ExtraTreesRegressor(30, max_features=0.5, random_state=0)
    reference.fit(X[:1500][is_training], y[:1500][is_training])
    error = np.std(predict(data, trees, X[1500:])[:, 0] - y[1500:])
    assert error < 1.1 * np.std(reference.predict(X[1500:]) - y[1500:])


def test_boosting_is_as_accurate_as_scikit_learns(rng):
    X = rng.normal(size=(4000, 5))
    y = (X[:, :3] * X[:, 2:] * 3 + rng.gumbel(size=(4000, 3))).argmax(axis=1)
    data, trees = fit_trees(TaskSpec((0,) * 5, 3), Dataset(X[:2000], y[:2000]), BOOSTED_TREES)
    reference = HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=15, random_state=0)
    expected = log_loss(y[2000:], reference.fit(X[:2000], y[:2000]).predict_proba(X[2000:]))
    probabilities = predict(data, trees, X[2000:])
    assert log_loss(y[2000:], probabilities / probabilities.sum(1, keepdims=True)) < expected


def test_trees_follow_sample_weights(rng):
    X, y = rng.integers(2, size=(400, 1)) * 1.0, np.arange(400)[:, None] % 2 * 1.0
    data, trees = fit_trees(TaskSpec((0,)), Dataset(X, y + X, 1 + 8 * y[:, 0]), FOREST)
    assert predict(data, trees, [[0], [1]])[:, 0] == pytest.approx([0.9, 1.9], abs=0.03)


def test_target_encoding_of_rare_categories_is_uncorrelated_with_noise(rng):
    rows = Dataset(rng.integers(1000, size=(3000, 1)) * 1.0, rng.normal(size=(3000, 1)))
    data = PreparedData.prepare(TaskSpec((1000,)), rows, None, 4, 0)
    positions, targets = data.rows.inputs, data.rows.targets
    encoder, inputs = TreeEncoder.fit(data.embedding_spec, positions, targets.T, np.ones(3000), rng)
    column = encoder.layout.tolist().index(1)
    assert abs(np.corrcoef(inputs[:, column], targets[:, 0])[0, 1]) < 0.08
    assert np.corrcoef(encoder.encode(positions)[:, column], targets[:, 0])[0, 1] > 0.4


def test_sum_above_matches_numpy(rng):
    values, derivatives = allocate(3, 37, np.float32), allocate(2, 37, np.float32)
    values[:], derivatives[:] = rng.normal(size=(3, 37)), rng.normal(size=(2, 37))
    values[0, ::5] = np.nan
    thresholds, sums = rng.normal(size=(3, 4)).astype(np.float32), np.empty((3, 8), np.float32)
    tree_kernels.sum_above(sums, values, thresholds, derivatives).run()
    expected = (values[:, None] > thresholds[..., None]) @ derivatives.T
    np.testing.assert_allclose(sums, expected.reshape(3, 8), atol=1e-5)
