"""Ranvier, through the public API: input validation and set-up are timed too."""

import warnings
from collections.abc import Sequence

import ranvier as rv
from benchmarks.training.workloads import LEARNING_RATE, Workload
from ranvier.training import PrecisionWarning


class RanvierTrainer:
    precision: str | None = None

    def __init__(self, workload: Workload, threads: int) -> None:
        self.workload = workload
        self.threads = threads
        self.features, self.labels = workload.make_data()

    def reset(self) -> None:
        self.network = rv.Network(
            list(self.workload.widths),
            activation=self.workload.activation,
            output="softmax",
            dtype=self.workload.dtype,
            seed=self.workload.seed,
        )

    def train(self, epochs: int) -> Sequence[float]:
        return rv.train(
            self.network,
            self.features,
            self.labels,
            loss="cross_entropy",
            optimizer="adam",
            learning_rate=LEARNING_RATE,
            epochs=epochs,
            batch_size=self.workload.batch_size,
            threads=self.threads,
            seed=self.workload.seed,
            precision=self.precision,
        ).loss


class BFloat16Trainer(RanvierTrainer):
    precision = "bfloat16"

    def __init__(self, workload: Workload, threads: int) -> None:
        super().__init__(workload, threads)
        warnings.simplefilter("error", PrecisionWarning)  # The time would be that of float32.
