"""The tabular recipe: fits calibrated networks on a matrix of numbers and category codes.

>>> import numpy as np
>>> from ranvier.recipe import fit
>>> values = np.random.default_rng(0).normal(size=(200, 2))
>>> rows = Dataset(values, (values[:, 0] > 0).astype(np.int64))
>>> ensemble = fit(TaskSpec(categories=(0, 0), class_count=2), rows, EnsembleConfig(effort="fast"))
>>> ensemble.predict(np.array([[-1.0, 0.0], [1.0, np.nan]])).argmax(axis=1)
array([0, 1])
"""

from typing import TYPE_CHECKING

import lazy_loader

from ranvier.data.dataset import Dataset
from ranvier.recipe.config import EnsembleConfig, Plain, TaskSpec
from ranvier.recipe.ensemble import Ensemble, Member

if TYPE_CHECKING:
    from ranvier.recipe.fitting import fit
else:  # A process that only predicts does not import the training code.
    __getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"fitting": ["fit"]})

__all__ = ["Dataset", "Ensemble", "EnsembleConfig", "Member", "Plain", "TaskSpec", "fit"]
