"""Growing a batch of trees in one compiled call, during which other threads can run Python."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.engine import boosting_kernels, tree_kernels
from ranvier.engine.scheduler import Program, run_phases
from ranvier.recipe.config import TreeConfig
from ranvier.simd.kernel import Call
from ranvier.simd.memory import allocate
from ranvier.typing import Array

_MAX_SPLIT_ROWS = 30_000
"""Enough rows to choose a shallow tree's splits. Its leaves are fitted to all rows."""
_MAX_CACHED_BYTES = 1 << 19
"""Smaller inputs stay in the L2 cache, and prefetching them only costs time."""
_NODE_COUNT, _SAMPLE_START, _OUTPUTS = range(3, 6)
"""Columns of a tree's parameters, which begin with the ``counts`` of `tree_kernels.grow_tree`."""


class Tree(NamedTuple):
    nodes: Array
    values: Array
    """Shape (nodes, outputs)."""


class TreeProblem:
    """The rows and the random choices that all trees of one model share.

    The splits of a tree fit the sum of a random half of the outputs, and its leaves fit every
    output. ``inputs`` are a `TreeEncoder`'s columns, from ``source_count`` sources.
    """

    def __init__(
        self,
        inputs: Array,
        output_count: int,
        config: TreeConfig,
        source_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.inputs, self.config, self._rng = inputs, config, rng
        self.gradients, self.hessians = (
            allocate(output_count, len(inputs), np.float32) for _ in range(2)
        )
        self._candidate_count = min(
            max(round(config.column_fraction * source_count), 3), config.max_candidate_count
        )
        self.parameter_count = _OUTPUTS + max(output_count // 2, 1)
        fraction = config.row_fraction
        if config.learning_rate:
            fraction = min(fraction, _MAX_SPLIT_ROWS / len(inputs))
        # Each tree takes a window of this mask. Its rows stay in order, which suits the cache.
        is_sampled = rng.permutation(len(inputs)) < fraction * len(inputs)
        self.is_sampled = np.tile(is_sampled, 2).view(np.int8)
        self.sample_size = int(is_sampled.sum())

    def draw_parameters(self, tree_count: int) -> list[list[int]]:
        """Return the parameters of the next ``tree_count`` trees."""
        rng, parameters = self._rng, []
        for _ in range(tree_count):
            rng.shuffle(outputs := list(range(len(self.gradients))))
            start, key = int(rng.integers(len(self.inputs))), int(rng.integers(2**40))
            row = [self.config.max_depth, self._candidate_count, key, 0, start, *outputs]
            parameters.append(row[: self.parameter_count])
        return parameters


class TreeGrower:
    """One thread's buffers and program for up to ``batch_size`` trees of ``problem``.

    Args:
        rate: Multiplies the leaves' values.
        emit_update: Given a tree's buffers and each row's leaf, returns calls that run after it.
    """

    def __init__(
        self,
        problem: TreeProblem,
        batch_size: int,
        rate: float = 1.0,
        emit_update: Callable[[Tree, Array], list[Call]] = lambda tree, leaves: [],
    ) -> None:
        inputs, config = problem.inputs, problem.config
        derivatives = problem.gradients, problem.hessians
        # A split leaves a row on each side, which bounds the node count.
        max_nodes = 2 * min(len(inputs), 2**config.max_depth)
        nodes = np.empty((max_nodes, len(tree_kernels.NODE_FIELDS)), np.int64)
        sums, split_derivatives = np.empty((max_nodes, 2)), allocate(1, 2 * len(inputs), np.float32)
        sampled, unsampled = (
            np.empty(size + 1, np.int64)[:size]
            for size in (problem.sample_size, len(inputs) - problem.sample_size)
        )
        penalties = np.array([config.l2, config.min_leaf_hessian], np.float32)
        leaf_parameters = np.array([config.l2, rate], np.float32)
        self.leaves = leaves = np.empty(len(inputs), np.int64)
        """Each row's leaf in the last tree."""
        self._parameters = np.empty((batch_size, problem.parameter_count), np.int64)
        self._trees, phases = list[Tree](), []
        for parameters in self._parameters:
            values = np.empty((max_nodes, len(problem.gradients)), np.float32)
            tree = Tree(np.empty((max_nodes, tree_kernels.START), np.int32), values)
            start, node_count = parameters[_SAMPLE_START:], parameters[_NODE_COUNT:]
            calls = [
                boosting_kernels.sum_outputs(
                    split_derivatives, *derivatives, parameters[_OUTPUTS:]
                ),
                boosting_kernels.sample_rows(sampled, unsampled, problem.is_sampled, start),
                tree_kernels.grow_tree(
                    split_derivatives.reshape(-1, 2),
                    nodes,
                    inputs,
                    sampled,
                    parameters,
                    penalties,
                    inputs.nbytes > _MAX_CACHED_BYTES,
                ),
                tree_kernels.store_tree(tree.nodes, leaves, nodes, sampled, node_count),
                tree_kernels.find_leaves(leaves, inputs, tree.nodes, unsampled),
                boosting_kernels.fit_leaf_values(
                    sums, values, *derivatives, leaves, node_count, leaf_parameters
                ),
                *emit_update(tree, leaves),
            ]
            self._trees.append(tree)
            phases.append([calls])
        self._program = Program(phases)

    def grow_trees(self, parameters: Sequence[list[int]]) -> list[Tree]:
        """Grow a tree for each item of ``parameters``, from `TreeProblem.draw_parameters`."""
        self._parameters[: len(parameters)] = parameters
        run_phases(self._program.scheduler_state, 0, len(parameters))
        node_counts = self._parameters[: len(parameters), _NODE_COUNT].tolist()
        return [
            Tree(nodes[:count].copy(), values[:count].copy())
            for (nodes, values), count in zip(self._trees, node_counts, strict=False)
        ]
