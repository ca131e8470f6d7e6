"""The model that distillation imitates: the ensemble of networks, blended with trees."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ranvier.network import Network
from ranvier.recipe.config import MemberConfig, TreeConfig
from ranvier.recipe.ensemble import Ensemble
from ranvier.recipe.ensemble_builder import SelectionResult
from ranvier.recipe.jobs import Job, JobScheduler
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.selection import select_ensemble
from ranvier.recipe.trees import TreeEnsemble, train_trees
from ranvier.typing import Array

MAX_TREE_ROWS = 200_000
_BLOCK_ROWS = 2048


class _Model(Protocol):
    def scores(self, positions: Array, threads: int, /) -> Array: ...


class Component(NamedTuple):
    factor: float
    models: Sequence[_Model]
    """Interchangeable models, one for each fold."""


@dataclass(frozen=True, eq=False)
class Teacher:
    """``logits = intercept + sum(factor * mean(model.scores(positions)))``"""

    components: list[Component]
    intercept: Array
    held_out_indices: Array
    held_out_logits: Array
    """From models that did not train on the row."""

    def compute_logits(
        self, positions: Array, is_exact: bool, ready_counts: Iterable[int]
    ) -> Job[Array]:
        """Unless ``is_exact``, a row is scored by one fold's model, which is unbiased.

        ``ready_counts`` yields the number of leading ``positions`` that are final, and ends with
        all. One thread iterates it while the others score those rows.
        """
        counts = iter(ready_counts)
        logits = np.tile(self.intercept.astype(np.float32), (len(positions), 1))

        def score_block(start: int) -> Job[None]:
            inputs, out = (array[start : start + _BLOCK_ROWS] for array in (positions, logits))
            terms, results = list[tuple[float, _Model]](), dict[int, Array]()
            for shift, (factor, models) in enumerate(self.components):
                if not is_exact:
                    models = [models[(start // _BLOCK_ROWS + shift) % len(models)]]
                terms += [(factor / len(models), model) for model in models]

            def score_term(index: int) -> None:
                factor, model = terms[index]
                results[index] = factor * model.scores(inputs, 1)

            # The trees come last and take longest, so they start first.
            yield [partial(score_term, index) for index in reversed(range(len(terms)))]
            for index in range(len(terms)):
                out += results[index]

        def score_blocks_from(start: int) -> Job[None]:
            if (stop := next(counts)) == len(positions):
                yield [*map(score_block, range(start, stop, _BLOCK_ROWS))]
            else:
                stop -= stop % _BLOCK_ROWS
                yield [score_blocks_from(stop), *map(score_block, range(start, stop, _BLOCK_ROWS))]

        yield from score_blocks_from(0)
        return logits


class TreeCrossValidation:
    """Trains trees on each of ``folds``, as jobs of ``scheduler``."""

    def __init__(
        self,
        data: PreparedData,
        folds: list[int],
        seed: int,
        scheduler: JobScheduler,
        should_stop: Callable[[], bool],
    ) -> None:
        self._data, self._folds, self._scheduler = data, folds, scheduler
        self._should_stop = should_stop
        self._results: list[tuple[list[Future[list[TreeEnsemble] | None]], Array]] = []
        self._rngs = (np.random.default_rng([seed, index]) for index in itertools.count())

    def submit_jobs(self, configs: Sequence[TreeConfig]) -> None:
        data, folds = self._data, self._folds
        for config in configs if data.target_transform.is_likelihood else ():
            # A forest memorizes rows and needs no validation, so one on all rows beats the folds'.
            is_refitted = len(folds) > 1 and not config.learning_rate
            logits = np.zeros((len(data.folds), len(data.constant_logits)), np.float32)
            jobs = (
                self._train(config, fold, next(self._rngs), logits, fold is None or not is_refitted)
                for fold in folds + [None] * is_refitted
            )
            self._results.append(([self._scheduler.submit(job) for job in jobs], logits))

    def collect_results(self) -> list[tuple[list[TreeEnsemble], Array]]:
        """Return the models and out-of-fold logits of each configuration that was not stopped."""
        results = []
        for futures, logits in self._results:
            by_job = [models for future in futures if (models := future.result()) is not None]
            if len(by_job) == len(futures):
                results.append((list(itertools.chain(*by_job)), logits))
        return results

    def _train(
        self,
        config: TreeConfig,
        fold: int | None,
        rng: np.random.Generator,
        logits: Array,
        is_kept: bool,
    ) -> Job[list[TreeEnsemble] | None]:
        """Fill the rows of ``fold`` in ``logits``. The result is None if it starts too late."""
        if self._should_stop():
            return None
        data = self._data.for_fold(fold)
        rows, held_out = data.split(fold)
        if len(rows.targets) > MAX_TREE_ROWS:
            rows = rows.take(np.sort(rng.permutation(len(rows.targets))[:MAX_TREE_ROWS]))
        model = yield from train_trees(data, config, rows, held_out, rng, self._should_stop)
        if fold is not None:
            logits[data.folds == fold] = yield from model.compute_logits(held_out.inputs)
        return [model] if is_kept else []


def build_teacher(
    data: PreparedData, ensemble: Ensemble, result: SelectionResult, trees: TreeCrossValidation
) -> Teacher:
    """Blend the finished ``trees`` with ``ensemble``, which ``result`` scored."""
    is_scored, transform = result.candidates[0].is_scored, data.target_transform
    trained = trees.collect_results()
    candidates = [result.selection.logits, *(logits[is_scored] for _, logits in trained)]
    # The networks together start with the same weight as the trees together.
    prior = np.array([max(len(trained), 1), *[1] * len(trained)], float)
    selection = select_ensemble(candidates, result.held_out, transform, data.constant_logits, prior)
    network_factor, *tree_factors = selection.factors.tolist()
    components = _group_members(ensemble, network_factor) + [
        Component(factor, models) for (models, _), factor in zip(trained, tree_factors, strict=True)
    ]
    intercept = selection.intercept - selection.factors.sum() * data.constant_logits
    components = [component for component in components if component.factor]
    return Teacher(components, intercept, np.flatnonzero(is_scored), selection.logits)


def _group_members(ensemble: Ensemble, factor: float) -> list[Component]:
    """The members with one configuration and one weight are interchangeable."""
    groups: dict[tuple[MemberConfig, float], list[Network]] = {}
    for member in ensemble.members:
        groups.setdefault((member.config, member.weight), []).append(member.network)
    return [
        Component(factor * weight * len(networks) / ensemble.temperature, networks)
        for (_, weight), networks in groups.items()
    ]
