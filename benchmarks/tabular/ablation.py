"""The default recipe with one component disabled."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from ranvier.recipe import ensemble_builder, presets, selection
from ranvier.recipe.config import MemberConfig

PRESET = presets.PRESETS["default"]


def _patch_preset(**changes: Any) -> Any:
    return mock.patch.dict(presets.PRESETS, default=PRESET._replace(**changes))


def _patch_members(**changes: Any) -> Any:
    return _patch_preset(
        cv_members=[(replace(config, **changes), cost) for config, cost in PRESET.cv_members]
    )


@contextlib.contextmanager
def _use_equal_weights() -> Iterator[None]:
    def select_uniformly(candidates: Any, *arguments: Any) -> selection.EnsembleSelection:
        mean = selection.select_ensemble([np.mean(candidates, axis=0)], *arguments)
        weights = np.full(len(candidates), 1 / len(candidates))
        return mean._replace(factors=weights * mean.factors, weights=weights)

    with mock.patch.object(ensemble_builder, "select_ensemble", select_uniformly):
        yield


ABLATIONS: dict[str, Callable[[], Any]] = {
    "numeric embeddings": partial(_patch_members, basis_rate=0.0, numeric_dim=1),
    "lower rates for finer basis levels": partial(_patch_members, basis_level_decay=1.0),
    "category embeddings wider than 1": partial(_patch_members, category_dim=1),
    "input scales": partial(_patch_members, scale_rate=0.0),
    "label smoothing": partial(_patch_members, label_smoothing=0.0),
    "weight averaging": partial(_patch_members, averaging_fraction=0.0),
    "early stopping": partial(_patch_members, validation_count=1),
    "diverse member configurations": partial(
        _patch_preset, cv_members=[(MemberConfig(), cost) for _, cost in PRESET.cv_members]
    ),
    "ensemble selection": _use_equal_weights,
    "refit members": partial(_patch_preset, refit_member_count=0),
    "calibration": partial(
        mock.patch.multiple,
        selection,
        _LOG_INVERSE_TEMPERATURE_BOUNDS=(-1e-9, 1e-9),
        _OFFSET_STEPS=0,
    ),
}

TEACHER_ABLATIONS: dict[str, Callable[[], Any]] = {
    "generated inputs": partial(_patch_preset, search=presets.SEARCH._replace(round_count=0)),
    "boosted trees": partial(_patch_preset, trees=PRESET.trees[1:]),
    "forest": partial(_patch_preset, trees=PRESET.trees[:1]),
    "larger student": partial(_patch_preset, students=PRESET.students[:1]),
    "trees and distillation": partial(_patch_preset, students=()),
}
ABLATIONS |= TEACHER_ABLATIONS
