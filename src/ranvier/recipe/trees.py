"""Boosted and averaged extremely randomized trees. They only teach, and are never saved."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.engine import boosting_kernels, tree_kernels
from ranvier.recipe.config import TreeConfig
from ranvier.recipe.jobs import Job, run_job
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.tree_growth import Tree, TreeGrower, TreeProblem
from ranvier.recipe.tree_inputs import TreeEncoder
from ranvier.simd.kernel import Call
from ranvier.simd.memory import allocate
from ranvier.typing import Array

_VALIDATION_INTERVAL, _STALE_TREES, _STALE_FRACTION = 10, 30, 0.2
"""Boosting stops after this many trees, plus this fraction of the best count, without a gain."""
_PRIOR_FRACTION = 0.02
"""Mixes the class frequencies into a forest's probabilities, which keeps its logits finite."""
_MAX_BATCH_TREES, _BATCH_ROWS = 8, 30_000
"""A task grows as many of a forest's trees as have this many rows in total, and at least one."""
_BLOCK_ROWS = 2048
_GROUPING = TreeConfig(
    1, None, 40, l2=0.01, min_leaf_hessian=4.5, row_fraction=1, column_fraction=0.5
)


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    encoder: TreeEncoder
    nodes: Array
    values: Array
    roots: Array
    """The index in `nodes` and `values` at which each tree starts."""
    intercept: Array
    is_probability: bool
    """Whether the sum of the trees is a probability rather than a logit."""

    @classmethod
    def concatenate(
        cls, encoder: TreeEncoder, trees: list[Tree], intercept: Array, is_probability: bool
    ) -> TreeEnsemble:
        roots = np.cumsum([0, *(len(tree.nodes) for tree in trees)])[:-1]
        nodes = np.concatenate([tree.nodes for tree in trees])
        padding = np.zeros((tree_kernels.WINDOW, len(intercept)), np.float32)
        values = np.concatenate([*(tree.values for tree in trees), padding])
        return cls(encoder, nodes, values, roots, intercept, is_probability)

    def scores(self, positions: Array, thread_count: int = 1) -> Array:
        """Return the logits, as `Network.scores` does."""
        return run_job(self.compute_logits(positions), thread_count)

    def compute_logits(self, positions: Array) -> Job[Array]:
        """Return a job that computes `scores`, with a task for each block of rows."""
        total = allocate(len(positions), len(self.intercept), np.float32)

        def score_block(start: int) -> None:
            rows = slice(start, start + _BLOCK_ROWS)
            arguments = self.encoder.encode(positions[rows]), self.nodes, self.values, self.roots
            tree_kernels.add_leaf_values(total[rows], *arguments).run()

        yield [partial(score_block, start) for start in range(0, len(positions), _BLOCK_ROWS)]
        if self.is_probability:
            probabilities = self.intercept + (1 - _PRIOR_FRACTION) * total
            return np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
        return self.intercept + total

    def count_splits(self) -> Array:
        """Count the splits on each input, weighted towards the root."""
        indices = np.arange(len(self.nodes))
        indices -= np.repeat(self.roots, np.diff([*self.roots, len(indices)]))
        columns, links = self.nodes.T
        weights = (links >> tree_kernels.LINK_BITS != indices) / (indices + 1)
        return np.bincount(self.encoder.column_inputs[columns], weights, len(self.encoder.counts))


def train_trees(
    data: PreparedData,
    config: TreeConfig,
    rows: Dataset,
    held_out: Dataset | None,
    rng: np.random.Generator,
    should_stop: Callable[[], bool] = lambda: False,
) -> Job[TreeEnsemble]:
    """Return a job that fits trees to ``rows``.

    Boosting keeps the number of trees that is best on ``held_out``, or all. Once ``should_stop``
    returns True, no batch of trees is grown except the first.
    """
    trainer = _TreeTrainer(data, config, rows, held_out, rng, should_stop)
    return (yield from trainer.boost() if config.learning_rate else trainer.average())


class _TreeTrainer:
    def __init__(
        self,
        data: PreparedData,
        config: TreeConfig,
        rows: Dataset,
        held_out: Dataset | None,
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
    ) -> None:
        self._transform, self._origin = (
            data.target_transform,
            data.constant_logits.astype(np.float32),
        )
        self._config, self._held_out, self._should_stop = config, held_out, should_stop
        self._targets = targets = np.ascontiguousarray(self._transform.expand(rows.targets).T)
        self._weights = weights = rows.compute_relative_weights().astype(np.float32)
        self._encoder, inputs = TreeEncoder.fit(
            data.embedding_spec, rows.inputs, targets, weights, rng
        )
        self._problem = TreeProblem(inputs, len(targets), config, self._encoder.source_count, rng)
        self._problem.hessians[:] = weights

    def average(self) -> Job[TreeEnsemble]:
        """A forest's trees are independent, so its batches can run in parallel."""
        problem, mean = self._problem, self._transform.activation(self._origin)
        problem.gradients[:] = (self._targets - mean[:, np.newaxis]) * self._weights
        batch_size = min(max(_BATCH_ROWS // len(self._weights), 1), _MAX_BATCH_TREES)
        parameters = problem.draw_parameters(self._config.tree_count)
        starts = range(0, len(parameters), batch_size)
        batches, idle_growers = {start: list[Tree]() for start in starts}, list[TreeGrower]()

        def grow_batch(start: int) -> None:
            if start and self._should_stop():
                return
            try:
                grower = idle_growers.pop()
            except IndexError:
                grower = TreeGrower(problem, batch_size)
            batches[start] = grower.grow_trees(parameters[start : start + batch_size])
            idle_growers.append(grower)

        yield [partial(grow_batch, start) for start in starts]
        trees = list(itertools.chain(*batches.values()))
        is_probability = self._transform.loss.is_multiclass
        forest = TreeEnsemble.concatenate(self._encoder, trees, mean, is_probability)
        np.divide(forest.values, len(trees), out=forest.values)
        return forest

    def boost(self) -> Job[TreeEnsemble]:
        """Take Newton steps on the cross-entropy, or on the squared error."""
        problem, config, held_out = self._problem, self._config, self._held_out
        is_multiclass, origin = self._transform.loss.is_multiclass, self._origin[:, np.newaxis]
        logits = _copy_padded(np.broadcast_to(origin, self._targets.shape))
        targets, weights = _copy_padded(self._targets), _copy_padded(self._weights[np.newaxis])
        compute_derivatives = boosting_kernels.compute_derivatives(
            problem.gradients, problem.hessians, logits, targets, weights, is_multiclass
        )
        held_out_inputs = self._encoder.encode(held_out.inputs) if held_out else problem.inputs[:0]
        held_out_logits = np.repeat(origin, len(held_out_inputs), axis=1)
        held_out_rows, held_out_leaves = np.tile(np.arange(len(held_out_inputs)), (2, 1))
        compute_loss = held_out and self._transform.bind_mean_loss(held_out)

        def emit_update(tree: Tree, leaves: Array) -> list[Call]:
            return [
                boosting_kernels.update_logits(logits, tree.values, leaves),
                compute_derivatives,
                tree_kernels.find_leaves(
                    held_out_leaves, held_out_inputs, tree.nodes, held_out_rows
                ),
                boosting_kernels.update_logits(held_out_logits, tree.values, held_out_leaves),
            ]

        # A diagonal Hessian overshoots a softmax by this factor (Friedman, 2001).
        rate = (config.learning_rate or 1) * (1 - is_multiclass / len(origin))
        grower = TreeGrower(problem, _VALIDATION_INTERVAL, rate, emit_update)
        compute_derivatives.run()
        trees, best_loss, best_count = list[Tree](), math.inf, 0
        while batch_size := min(config.tree_count - len(trees), _VALIDATION_INTERVAL):
            trees += grower.grow_trees(problem.draw_parameters(batch_size))
            if compute_loss and batch_size == _VALIDATION_INTERVAL:
                if (loss := compute_loss(held_out_logits.T)) < best_loss:
                    best_loss, best_count = loss, len(trees)
                if len(trees) > best_count * (1 + _STALE_FRACTION) + _STALE_TREES:
                    break
            if self._should_stop():
                break
            yield []
        trees = trees[: best_count or None]
        return TreeEnsemble.concatenate(self._encoder, trees, self._origin, is_probability=False)


def group_similar_rows(data: PreparedData, count: int, rng: np.random.Generator) -> Array:
    """Return ``count`` partitions of the rows into a tree's leaves, with shape (count, rows)."""
    targets, output_count = data.rows.targets, len(data.constant_logits)
    if data.target_transform.loss.is_multiclass:  # Random codes keep many classes cheap.
        codes = np.eye(2) if output_count == 2 else rng.standard_normal((output_count, 3))
        targets = codes[targets[:, 0].astype(np.intp)]
    targets, weights = (
        np.ascontiguousarray(targets.T, np.float32),
        np.ones(len(targets), np.float32),
    )
    encoder, inputs = TreeEncoder.fit(data.embedding_spec, data.rows.inputs, targets, weights, rng)
    problem = TreeProblem(inputs, len(targets), _GROUPING, encoder.source_count, rng)
    grower, partitions = TreeGrower(problem, 1), np.empty((count, len(inputs)), np.int64)
    # The noise keeps splitting where the targets are equal.
    noise = rng.standard_normal((count, *targets[:1].shape), np.float32) * targets.std(axis=1).max()
    problem.hessians[:] = 1
    for partition, values in zip(partitions, noise, strict=True):
        problem.gradients[:] = targets + values
        grower.grow_trees(problem.draw_parameters(1))
        partition[:] = grower.leaves
    return partitions


def _copy_padded(matrix: Array) -> Array:
    padded = allocate(len(matrix), matrix.shape[1], matrix.dtype)
    padded[:] = matrix
    return padded
