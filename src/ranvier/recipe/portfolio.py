"""Which members to train, and for how long. Every rule reads only the table's size and types.

A cost is a network's weight count times the number of rows that it processes.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ranvier.recipe.config import EnsembleConfig, MemberConfig, Plain, TreeConfig
from ranvier.recipe.network_builder import EmbeddingSpec
from ranvier.recipe.prepared_data import MAX_CV_ROWS
from ranvier.recipe.presets import Preset, get_preset
from ranvier.recipe.teacher import MAX_TREE_ROWS

_REFERENCE_ROWS, _REFERENCE_COST, _COST_EXPONENT = 5000, 3e9, 0.7
"""The unit cost at a reference row count, and the exponent by which it grows with the rows."""
_LONG_TABLE_ROWS, _MIN_BUDGET_FRACTION, _FULL_COUNT_FRACTION = (30_000, 250_000), 0.15, 0.6
"""A long table gets only a fraction of that cost if it is noisy, since it then converges sooner.
The reduction is phased in between the two row counts."""
_ROW_COST, _INPUT_COST = 2000, 100
"""The cost of gathering a row and of looking up an input, in weights."""
_MAX_FEATURES = 384
"""Embeddings are narrowed to this total width, if possible."""
_SYNTHETIC_ROWS_PER_UNIT, _MAX_SYNTHETIC_CELLS = 16_000, 30_000_000
_STUDENT_FEATURES = 128
"""A student's embeddings narrow to this total width; to one dimension only far above it."""
_MAX_STUDENT_WEIGHTS, _WEIGHTS_PER_CATEGORY = 24_000, 2000
"""Beyond this many weights, prediction is slower than that of 1,000 boosted trees."""
_MIN_STUDENT_EPOCHS = 4
_WIDE_STUDENT_DECAY = 3.0
"""For a wide table's student, the minimum of the weight decay times the epoch count."""
_STUDENT_OVERHEAD, _MIN_STUDENT_UNITS = 2.5, 0.3
"""A student's cost with the labelling of its rows, relative to its training; and the minimum."""
_TREE_COST, _MIN_TREE_FRACTION = 80, 0.2
"""The cost of a row in one level of a tree or in one output, and a bound on dropping trees."""
_MAX_TREE_OUTPUTS, _MAX_FOREST_NUMBERS = 40, 30_000_000
_MIN_WIDTH, _MAX_EPOCHS, _MAX_REFIT_EPOCHS = 64, 150, 400


class StudentPlan(NamedTuple):
    config: MemberConfig
    row_count: int
    """The number of synthetic rows."""


@dataclass(frozen=True, eq=False)
class CostModel:
    embedding_spec: EmbeddingSpec
    output_count: int
    row_count: int
    explained_fraction: float = 1.0

    @property
    def batch_size(self) -> int:
        return choose_batch_size(self.row_count)

    @property
    def unit_cost(self) -> float:
        return _REFERENCE_COST * self.scale

    @property
    def scale(self) -> float:
        """The budget relative to that of the reference row count."""
        return float((self.row_count / _REFERENCE_ROWS) ** _COST_EXPONENT * self.budget_fraction)

    @property
    def budget_fraction(self) -> float:
        length = np.interp(np.log(self.row_count), np.log(_LONG_TABLE_ROWS), [0, 1])
        fraction = _MIN_BUDGET_FRACTION + max(self.explained_fraction, 0)
        return float(min(fraction, 1) ** length)

    def limit_count(self, count: int) -> int:
        """Reduce a number of models, if the budget is so reduced that shorter training cannot."""
        return math.ceil(count * min(self.budget_fraction / _FULL_COUNT_FRACTION, 1))

    def count_members_per_config(self, preset: Preset) -> int:
        fold_count = preset.fold_count
        return fold_count if self.row_count <= MAX_CV_ROWS else max(fold_count // 4, 1)

    def count_features(self, config: MemberConfig) -> int:
        return int(self.embedding_spec.get_widths(config).sum())

    def count_weights(self, config: MemberConfig) -> int:
        sizes = [self.count_features(config), *config.hidden, self.output_count]
        return sum(fan_in * fan_out for fan_in, fan_out in itertools.pairwise(sizes))

    def estimate_epoch_cost(self, config: MemberConfig) -> float:
        weight_count, input_count = self.count_weights(config), len(self.embedding_spec.counts)
        return float(weight_count + _ROW_COST + _INPUT_COST * input_count) * self.row_count

    def estimate_cost(self, config: MemberConfig) -> float:
        return self.estimate_epoch_cost(config) * config.epochs


def choose_batch_size(row_count: int) -> int:
    """Return a power of two near the square root of ``row_count``."""
    return int(np.clip(2 ** np.round(np.log2(row_count * 0.8) / 2), 16, 1024))


def create_cv_configs(costs: CostModel, ensemble_config: EnsembleConfig) -> list[MemberConfig]:
    if ensemble_config.plain:
        return [_create_plain_config(ensemble_config.plain, costs)]
    keep_width, members = bool(ensemble_config.width), get_preset(ensemble_config).cv_members
    return [
        _scale_to_data(_apply_overrides(config, ensemble_config), costs, cost_units, keep_width)
        for config, cost_units in members[: costs.limit_count(len(members))]
    ]


def create_tree_configs(costs: CostModel, ensemble_config: EnsembleConfig) -> list[TreeConfig]:
    """Where the budget allows fewer trees, boosting takes larger steps."""
    configs, row_count = [], min(costs.row_count, MAX_TREE_ROWS)
    trees = get_preset(ensemble_config).trees
    for config, cost_units in trees[: costs.limit_count(len(trees))]:
        level_count = min(config.max_depth, np.log2(row_count) * 1.5)
        cost = _TREE_COST * (level_count + costs.output_count) * row_count * config.tree_count
        fraction = float(np.clip(cost_units * costs.unit_cost / cost, _MIN_TREE_FRACTION, 1))
        rate = config.learning_rate and config.learning_rate / fraction**0.7
        count = int(config.tree_count * fraction)
        # Larger leaves bound the memory of a forest, which has up to two nodes per row.
        leaf_size = 2 * row_count * count * (costs.output_count + 2) / _MAX_FOREST_NUMBERS
        min_hessian = max(config.min_leaf_hessian, 0 if rate else leaf_size / 2)
        configs.append(
            config._replace(tree_count=count, learning_rate=rate, min_leaf_hessian=min_hessian)
        )
    is_affordable = costs.output_count <= _MAX_TREE_OUTPUTS
    return configs if ensemble_config.has_interactions and is_affordable else []


def plan_students(
    costs: CostModel, ensemble_config: EnsembleConfig, budget: float
) -> list[StudentPlan]:
    """Plan the students that fit in the cost ``budget``."""
    plans, remaining_units = list[StudentPlan](), budget / costs.unit_cost / _STUDENT_OVERHEAD
    for config, requested_units in get_preset(ensemble_config).students:
        cost_units = min(requested_units, remaining_units)
        if cost_units < (requested_units / 2 if plans else _MIN_STUDENT_UNITS):
            break
        remaining_units -= cost_units
        plans.append(
            _plan_student(_size_student(config, costs, ensemble_config), costs, cost_units)
        )
    return plans


def _size_student(
    config: MemberConfig, costs: CostModel, overrides: EnsembleConfig
) -> MemberConfig:
    while config.numeric_dim > 1 and costs.count_features(config) > (
        _STUDENT_FEATURES if config.numeric_dim > 2 else _MAX_FEATURES * 2 // 3
    ):
        category_dim = max(config.category_dim - 1, 2)
        config = replace(config, numeric_dim=config.numeric_dim - 1, category_dim=category_dim)
    config = _apply_overrides(config, overrides)
    if overrides.width or not config.hidden:
        return config
    config = _scale_width(config, max(costs.row_count / _REFERENCE_ROWS, 1) ** 0.2)
    category_count = int(np.sum(~costs.embedding_spec.is_numeric))
    max_weights = _MAX_STUDENT_WEIGHTS + _WEIGHTS_PER_CATEGORY * category_count
    while costs.count_weights(config) > max_weights and config.hidden[0] > _MIN_WIDTH:
        first = config.hidden[0] - 16
        config = replace(
            config, hidden=(first, *(min(width, first // 2) for width in config.hidden[1:]))
        )
    return config


def _plan_student(config: MemberConfig, costs: CostModel, cost_units: float) -> StudentPlan:
    row_count = max(_SYNTHETIC_ROWS_PER_UNIT * cost_units * costs.scale**0.7, costs.row_count)
    max_rows = _MAX_SYNTHETIC_CELLS / (len(costs.embedding_spec.counts) + costs.output_count)
    synthetic = replace(costs, row_count=int(min(row_count, max_rows)))
    epochs = round(cost_units * costs.unit_cost / synthetic.estimate_epoch_cost(config))
    epochs = min(max(epochs, _MIN_STUDENT_EPOCHS), _MAX_EPOCHS)
    config = replace(config, epochs=epochs, batch_size=synthetic.batch_size)
    if costs.embedding_spec.is_ranked:
        config = replace(
            config, weight_decay=max(config.weight_decay, _WIDE_STUDENT_DECAY / epochs)
        )
    return StudentPlan(config, synthetic.row_count)


def scale_up_config(
    config: MemberConfig, costs: CostModel, ensemble_config: EnsembleConfig
) -> MemberConfig:
    """Widen and lengthen ``config`` for a refit, with less weight decay per step."""
    factor = get_preset(ensemble_config).refit_cost_factor
    wider = config if ensemble_config.width else _scale_width(config, factor**0.25)
    epochs = round(factor * costs.estimate_cost(config) / costs.estimate_epoch_cost(wider))
    decay = config.weight_decay * factor**-0.35
    return replace(wider, epochs=min(epochs, _MAX_REFIT_EPOCHS), weight_decay=decay)


def _scale_to_data(
    config: MemberConfig, costs: CostModel, cost_units: float, keep_width: bool
) -> MemberConfig:
    """Choose the widths, epochs and batch size that cost about ``cost_units`` unit costs."""
    while costs.count_features(config) > _MAX_FEATURES and config.numeric_dim > 1:
        category_dim = max(config.category_dim - 1, 2)
        config = replace(config, numeric_dim=config.numeric_dim // 2, category_dim=category_dim)
    min_epochs = int(np.clip(1200 / costs.row_count**0.5, 3, 12))
    budget = cost_units * costs.unit_cost
    if not keep_width:
        # More rows support wider layers, but reaching min_epochs matters more than width.
        config = _scale_width(config, max(costs.row_count / (4 * _REFERENCE_ROWS), 1) ** 0.15)
        while budget < min_epochs * costs.estimate_epoch_cost(config):
            if max(config.hidden, default=0) <= max(_MIN_WIDTH, costs.output_count):
                break
            config = _scale_width(config, 0.75)
    epochs = np.clip(budget / costs.estimate_epoch_cost(config), min_epochs, _MAX_EPOCHS)
    return replace(config, epochs=int(epochs), batch_size=costs.batch_size)


def _scale_width(config: MemberConfig, factor: float) -> MemberConfig:
    """Widths are rounded to multiples of 16, which fill SIMD vectors."""
    hidden = tuple(max(round(width * factor / 16), 1) * 16 for width in config.hidden)
    return replace(config, hidden=hidden)


def _apply_overrides(config: MemberConfig, overrides: EnsembleConfig) -> MemberConfig:
    hidden = config.hidden
    if overrides.depth is not None and overrides.depth != len(hidden):
        hidden = (min(hidden[0], 96) if overrides.depth > 1 else hidden[0],) * overrides.depth
    if overrides.width:
        hidden = (overrides.width,) * len(hidden)
    return replace(config, hidden=hidden, activation=overrides.activation or config.activation)


def _create_plain_config(plain: Plain, costs: CostModel) -> MemberConfig:
    return MemberConfig(
        plain.hidden,
        plain.activation,
        plain.epochs,
        plain.batch_size or costs.batch_size,
        plain.learning_rate,
        use_cosine_schedule=False,
        weight_decay=0.0,
        averaging_fraction=min(1 / plain.epochs, 0.04),
        label_smoothing=0.0,
        validation_count=plain.epochs,
        numeric_dim=1,
        category_dim=8,
        basis_rate=0.0,
        scale_rate=0.0,
    )
