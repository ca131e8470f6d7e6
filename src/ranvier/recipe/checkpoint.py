"""The saved progress of a fit, from which another process resumes to the same result."""

import hashlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from ranvier.recipe.ensemble import Member
from ranvier.recipe.members import MemberJob, MemberResult
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.sharded_training import ShardedTrainer
from ranvier.typing import Array

MAX_WRITE_TIME_FRACTION = 0.03
"""The checkpoint is written as often as this fraction of the elapsed time allows."""


class CheckpointStore(ABC):
    """Finished members and the state of sharded trainers, keyed by dataset and job."""

    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.arrays: dict[str, dict[str, Array]] = {}
        self.replica_count: int | None = None
        """The first run's value. A resumed run keeps it, regardless of its worker count."""
        self._data_digest, self._next_write_time, self._lock = "", 0.0, threading.Lock()

    @abstractmethod
    def write(self) -> None:
        """Persist `members`, `arrays` and `replica_count`."""

    def load_results(
        self, data: PreparedData, jobs: Sequence[MemberJob]
    ) -> dict[MemberJob, MemberResult]:
        """Return the saved results of ``jobs`` on ``data``, to which later calls also refer."""
        self._data_digest = hashlib.sha256(data.rows.inputs.data).hexdigest()
        return {
            job: MemberResult(
                job, member.network.copy(), member.history, self.arrays[key]["logits"]
            )
            for job in jobs
            if (member := self.members.get(key := self._get_key(job)))
        }

    def save_results(self, results: Sequence[MemberResult]) -> None:
        with self._lock:
            for job, network, history, logits in results:
                key = self._get_key(job)
                # A copy, because build_ensemble modifies the network's biases.
                self.members[key] = Member(network.copy(), 0.0, job.config, history)
                self.arrays[key] = {"logits": logits}
            self._write_if_due()

    def save_trainers(self, trainers: Sequence[ShardedTrainer]) -> None:
        self.arrays |= {self._get_key(trainer.job): trainer.get_state() for trainer in trainers}
        self._write_if_due()

    def restore_trainers(self, trainers: Sequence[ShardedTrainer]) -> None:
        for trainer in trainers:
            if state := self.arrays.get(self._get_key(trainer.job)):
                trainer.set_state(state)

    def _get_key(self, job: MemberJob) -> str:
        return hashlib.sha256(f"{self._data_digest} {job!r}".encode()).hexdigest()[:16]

    def _write_if_due(self) -> None:
        if (start_time := time.monotonic()) >= self._next_write_time:
            self.write()
            write_seconds = time.monotonic() - start_time
            self._next_write_time = start_time + write_seconds / MAX_WRITE_TIME_FRACTION
