"""The hyperparameters and budgets of each ``effort``, before `portfolio` sizes them for a table."""

from dataclasses import replace
from typing import NamedTuple

from ranvier.recipe.config import EnsembleConfig, MemberConfig, SearchConfig, TreeConfig

WIDE_LAYER = MemberConfig(hidden=(384,))
LOW_RESOLUTION = MemberConfig(
    numeric_dim=2, basis_rate=0.3, weight_decay=0.05, label_smoothing=0.05, scale_rate=3.0
)
HIGH_LEARNING_RATE = MemberConfig(hidden=(192,), learning_rate=0.03, weight_decay=0.05)
HIGH_RESOLUTION = MemberConfig(
    learning_rate=0.008,
    weight_decay=0.05,
    numeric_dim=8,
    basis_level_decay=0.65,
    numeric_init_std=0.3,
)
HIGH_WEIGHT_DECAY = MemberConfig(weight_decay=0.6, learning_rate=0.016)
SMOOTH = replace(
    LOW_RESOLUTION, hidden=(64, 64), activation="selu", learning_rate=0.004, weight_decay=0.15
)

BOOSTED_TREES = TreeConfig(
    800, 0.06, 5, l2=3, min_leaf_hessian=2, row_fraction=0.7, column_fraction=1.5
)
FOREST = TreeConfig(
    96, None, 40, l2=0.01, min_leaf_hessian=0.5, row_fraction=1, column_fraction=0.5
)

_PROBE = TreeConfig(100, 0.2, 6, l2=10, min_leaf_hessian=1, row_fraction=0.7, column_fraction=1)
SEARCH = SearchConfig(3, _PROBE, fold_count=3, max_rows=30_000, screening_cells=40_000_000)
_QUICK_SEARCH = SearchConfig(
    1, _PROBE._replace(tree_count=30, learning_rate=0.4), 2, 8000, 15_000_000
)

STUDENT = MemberConfig(
    hidden=(192, 48),
    weight_decay=0.08,
    averaging_fraction=0.02,
    label_smoothing=0.0,
    validation_count=4,
    numeric_dim=6,
    category_dim=6,
    basis_level_decay=0.8,
    numeric_init_std=0.1,
    category_dropout=0.0,
)
SMALL_STUDENT = replace(
    STUDENT, hidden=(64, 32), numeric_dim=3, category_dim=3, basis_level_decay=0.65
)


class Preset(NamedTuple):
    """Each configuration is paired with the budget of one model, in unit costs."""

    cv_members: tuple[tuple[MemberConfig, float], ...]
    fold_count: int
    refit_member_count: int
    refit_cost_factor: float
    """Multiplies a refit's budget if its configuration was still improving at the last epoch."""
    search: SearchConfig | None = None
    trees: tuple[tuple[TreeConfig, float], ...] = ()
    students: tuple[tuple[MemberConfig, float], ...] = ()
    """In the order in which they are tried. Without any, the model is the ensemble."""


_DEFAULT_MEMBERS = (
    (LOW_RESOLUTION, 1.0),
    (WIDE_LAYER, 1.0),
    (HIGH_LEARNING_RATE, 1.0),
    (HIGH_RESOLUTION, 1.8),
)
PRESETS = {
    "fast": Preset(
        cv_members=((HIGH_LEARNING_RATE, 0.7), (LOW_RESOLUTION, 0.7)),
        fold_count=3,
        refit_member_count=2,
        refit_cost_factor=1.5,
        search=_QUICK_SEARCH,
    ),
    "default": Preset(
        cv_members=_DEFAULT_MEMBERS,
        fold_count=4,
        refit_member_count=4,
        refit_cost_factor=3,
        search=SEARCH,
        trees=((BOOSTED_TREES, 1.0), (FOREST, 0.5)),
        students=((SMALL_STUDENT, 1), (STUDENT, 6)),
    ),
    "best": Preset(
        cv_members=(*_DEFAULT_MEMBERS, (SMOOTH, 0.5), (HIGH_WEIGHT_DECAY, 1.0), (WIDE_LAYER, 3.0)),
        fold_count=8,
        refit_member_count=8,
        refit_cost_factor=5,
        search=SEARCH,
        trees=((BOOSTED_TREES, 2.0), (FOREST._replace(tree_count=160), 1.0)),
        students=((SMALL_STUDENT, 2), (replace(STUDENT, hidden=(256, 64)), 30)),
    ),
}
_VERY_WIDE_PRESET = PRESETS["fast"]._replace(
    cv_members=((HIGH_LEARNING_RATE, 0.7),),
    fold_count=PRESETS["default"].fold_count,
    refit_member_count=1,
    trees=((BOOSTED_TREES._replace(tree_count=250, learning_rate=0.15), 0.3),),
    students=((SMALL_STUDENT, 0.8),),
)
"""Replaces the default preset, since linear models explain most of what such a table allows."""
_PLAIN_PRESET = Preset((), fold_count=1, refit_member_count=1, refit_cost_factor=1)


def get_preset(ensemble_config: EnsembleConfig) -> Preset:
    if ensemble_config.is_very_wide and ensemble_config.effort == "default":
        return _VERY_WIDE_PRESET
    return _PLAIN_PRESET if ensemble_config.plain else PRESETS[ensemble_config.effort]
