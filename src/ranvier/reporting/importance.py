"""Permutation feature importance: the increase in held-out loss when a column is shuffled.

scikit-learn's `permutation_importance` would encode the table again for each shuffle, evaluate
every column of a wide table on all rows, and give no confidence interval for the sampling of rows.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ranvier.adapters import get_adapter
from ranvier.evaluation.metrics import NETWORK, evaluate_predictions
from ranvier.network import Network
from ranvier.reporting.models import (
    Target,
    get_column_names,
    predict_outputs,
    replace_columns,
    take_rows,
)
from ranvier.typing import Array

_MAX_MACS = 2e9
"""The limit on weights times rows, summed over the columns that remain after screening."""
_EMBEDDING_LOOKUP_MACS = 200
_MIN_ROWS, _MAX_ROWS, _MAX_REPEATS = 200, 2000, 5
_MAX_COLUMNS, _SCREENING_GROUPS, _SCREENING_ROWS = 20, 60, 32


class Importance(NamedTuple):
    column: str
    loss_increase: float
    margin: float
    """Half the width of the 95% confidence interval."""


@dataclass(frozen=True)
class Importances:
    columns: list[Importance]
    """In descending order. For a wide table, only the columns that pass screening."""
    loss: str
    """The name of the metric: RMSE or log loss."""
    row_count: int
    network_count: int
    """The number of ensemble members evaluated, in descending order of weight."""


class _PermutationContext(NamedTuple):
    table: Any
    column_indices: dict[str, Array]
    """Maps each original column to its indices in ``table``."""
    predict: Callable[[Any], Array]
    macs_per_row: int
    network_count: int = 1

    def predict_permuted(self, table: Any, permuted_rows: Any, names: list[str]) -> Array:
        indices = np.concatenate([self.column_indices[name] for name in names])
        return self.predict(replace_columns(table, permuted_rows, indices))


def compute_importances(
    model: Any, X: Any, targets: Sequence[tuple[Target, Array]], weights: Array | None, seed: int
) -> list[Importances]:
    """Return the importances for each (target, y_true) pair, at a cost independent of row count."""
    rng = np.random.default_rng(seed)
    sample = rng.choice(X.shape[0], min(X.shape[0], _MAX_ROWS), replace=False)
    context = _create_context(model, take_rows(X, sample))
    names = _screen_columns(context, rng)
    max_rows = int(np.clip(_MAX_MACS / context.macs_per_row / len(names), _MIN_ROWS, _MAX_ROWS))
    rows = np.resize(np.arange(len(sample)), min(max_rows, len(sample) * _MAX_REPEATS))
    table, permuted_rows = (take_rows(context.table, i) for i in (rows, rng.permutation(rows)))
    outputs = {NETWORK: context.predict(table)}
    for index, name in enumerate(names):
        outputs[str(index)] = context.predict_permuted(table, permuted_rows, [name])

    results, row_count = [], min(max_rows, len(sample))
    weights = None if weights is None else weights[sample[rows]]
    for target, y_true in targets:
        y_pred = {key: target.select_predictions(values) for key, values in outputs.items()}
        scores = evaluate_predictions(y_true[sample[rows]], y_pred, weights, groups=rows)
        loss, pairs = scores.comparisons[0].loss, zip(names, scores.comparisons, strict=True)
        columns = [Importance(name, *comparison.gains[loss]) for name, comparison in pairs]
        columns.sort(key=lambda column: -column.loss_increase)
        results.append(Importances(columns, loss, row_count, context.network_count))
    return results


def _create_context(model: Any, X: Any) -> _PermutationContext:
    adapter = get_adapter(model)
    if (encoder := adapter.encoder) is None:
        if adapter.inner.encoder:
            macs = sum(estimate_macs(m.network) for m in adapter.inner.model.ensemble_.members)
        else:
            macs = sum(map(math.prod, itertools.pairwise(adapter.layer_sizes[0])))
        indices = {name: np.array([index]) for index, name in enumerate(get_column_names(X))}
        return _PermutationContext(X, indices, partial(predict_outputs, model), macs)

    ensemble = model.ensemble_
    ends = np.cumsum([len(encoding.sizes) for encoding in encoder.encodings.values()])
    indices = dict(zip(encoder.encodings, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    members = sorted(ensemble.members, key=lambda member: -member.weight)
    total_macs = np.cumsum([estimate_macs(member.network) for member in members])
    max_macs = _MAX_MACS / min(len(indices), _MAX_COLUMNS) / min(len(X), 2 * _MIN_ROWS)
    count = max(1, int(np.searchsorted(total_macs, max_macs)))
    if count < len(members):
        fraction = sum(m.weight for m in members[:count]) / sum(m.weight for m in members)
        rescaled = tuple(replace(m, weight=m.weight / fraction) for m in members[:count])
        ensemble = replace(ensemble, members=rescaled)
    predict = partial(ensemble.predict, threads=model._get_max_threads())
    return _PermutationContext(encoder.encode(X), indices, predict, total_macs[count - 1], count)


def estimate_macs(network: Network) -> int:
    return network.parameter_count + _EMBEDDING_LOOKUP_MACS * network.input_count


def _screen_columns(context: _PermutationContext, rng: np.random.Generator) -> list[str]:
    """Shuffle groups of columns on a few rows, and keep those that change the outputs most."""
    names = list(context.column_indices)
    while len(names) > _MAX_COLUMNS:
        samples = rng.integers(context.table.shape[0], size=(2, _SCREENING_ROWS))
        table, permuted_rows = (take_rows(context.table, rows) for rows in samples)
        groups = [names[i::_SCREENING_GROUPS] for i in range(min(len(names), _SCREENING_GROUPS))]
        outputs = context.predict(table)
        with np.errstate(all="ignore"):
            changes = [
                abs(context.predict_permuted(table, permuted_rows, group) - outputs).mean()
                for group in groups
            ]
        selected = np.argsort(np.negative(changes), kind="stable")[:_MAX_COLUMNS]
        names = [name for index in selected for name in groups[index]]
    return names
