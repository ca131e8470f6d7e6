"""One trainer per implementation. Only its worker process imports its library."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from benchmarks.training.workloads import Workload

MAX_PYTHON_STEPS = 200


class Trainer(Protocol):
    def reset(self) -> None:
        """Restore untrained weights. This is not timed."""

    def train(self, epochs: int) -> Sequence[float]:
        """Train, wait for the work to finish, and return the mean loss of each epoch."""


class Implementation(NamedTuple):
    distribution: str
    trainer_class: str

    def limit_rows(self, workload: Workload) -> Workload:
        """A loop in Python would take minutes on a long table. Fewer rows only favour it."""
        if self.distribution not in ("scikit-learn", "torch"):
            return workload
        max_rows = MAX_PYTHON_STEPS * workload.batch_size
        return replace(workload, row_count=min(workload.row_count, max_rows))

    def create_trainer(self, workload: Workload, threads: int) -> Trainer:
        return pkgutil.resolve_name(f"{__name__}.{self.trainer_class}")(workload, threads)


RANVIER, BFLOAT16 = "ranvier", "-bfloat16"
IMPLEMENTATIONS = {
    "scikit-learn": Implementation("scikit-learn", "with_scikit_learn:ScikitLearnTrainer"),
    "torch": Implementation("torch", "with_torch:EagerTrainer"),
    "torch-compile": Implementation("torch", "with_torch:CompiledTrainer"),
    "jax": Implementation("jax", "with_jax:JaxTrainer"),
    "jax-unfused": Implementation("jax", "with_jax:UnfusedTrainer"),
    "optax": Implementation("optax", "with_optax:OptaxTrainer"),
    "optax-unfused": Implementation("optax", "with_optax:UnfusedTrainer"),
    RANVIER: Implementation("ranvier", "with_ranvier:RanvierTrainer"),
    f"torch{BFLOAT16}": Implementation("torch", "with_torch:AutocastTrainer"),
    f"jax{BFLOAT16}": Implementation("jax", "with_jax:BFloat16Trainer"),
    RANVIER + BFLOAT16: Implementation("ranvier", "with_ranvier:BFloat16Trainer"),
}
