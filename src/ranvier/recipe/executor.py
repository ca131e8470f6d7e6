"""The interface through which the recipe trains its members, and its implementation on threads."""

import itertools
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from ranvier import threads
from ranvier.recipe.checkpoint import CheckpointStore
from ranvier.recipe.config import MIN_TIME_LIMIT_SECONDS, EnsembleConfig
from ranvier.recipe.jobs import JobScheduler
from ranvier.recipe.members import MemberJob, MemberResult, train_member
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.sharded_training import RoundResults, ShardedTrainer, ShardTask, train_on_shard
from ranvier.recipe.shards import ShardLayout, Shards


class JobQueue:
    """The jobs of one stage of a fit, with their time limits, progress and results.

    Args:
        data: The rows, or with shards, the held-out rows and a sample of the others.
        jobs: In the order in which they start.
        config: Supplies the thread limit, and the seed of the shards' order.
        deadline: The `time.monotonic` value at which training ends.
        on_progress: Called with the completed fraction, only on the constructing thread.
        store: Receives the results. A job whose result it already holds is not `pending`.
        background: Receives the threads of this process that the jobs leave idle.
    """

    def __init__(
        self,
        data: PreparedData,
        jobs: Sequence[MemberJob],
        config: EnsembleConfig,
        deadline: float,
        on_progress: Callable[[float], None],
        store: CheckpointStore | None,
        background: JobScheduler | None,
    ) -> None:
        self.background = background
        self.data, self.jobs, self.config, self.deadline = data, jobs, config, deadline
        self._on_progress, self._store, self._thread_id = on_progress, store, threading.get_ident()
        self.results = store.load_results(data, jobs) if store else {}
        self._fractions = {job: float(job in self.results) for job in jobs}

    @property
    def pending(self) -> list[MemberJob]:
        return [job for job in self.jobs if job not in self.results]

    def get_time_limit(self, job: MemberJob) -> float:
        """Return the seconds left for ``job``, or 0 to skip it. The first job is never skipped."""
        seconds = self.deadline - time.monotonic()
        return max(seconds, MIN_TIME_LIMIT_SECONDS) if seconds > 0 or job is self.jobs[0] else 0

    def set_progress(self, fractions: dict[MemberJob, float]) -> None:
        self._fractions.update(fractions)
        if threading.get_ident() == self._thread_id:
            self._on_progress(sum(self._fractions.values()) / len(self.jobs))

    def add_results(self, *results: MemberResult) -> None:
        self.results.update({result.job: result for result in results})
        if self._store:
            self._store.save_results(results)
        self.set_progress({result.job: 1.0 for result in results})


class Executor(ABC):
    """Trains members. Without a time limit, the results depend only on the jobs and the data."""

    def __init__(self, checkpoint_store: CheckpointStore | None = None) -> None:
        self._store = checkpoint_store

    @abstractmethod
    def count_threads(self, max_threads: int | None) -> int:
        """Count the threads of all workers, up to ``max_threads`` per worker."""

    @abstractmethod
    def _count_workers(self) -> int: ...

    @abstractmethod
    def _run_jobs(self, queue: JobQueue) -> None:
        """Train every pending job in memory, and add its result to ``queue``."""

    @abstractmethod
    def _run_rounds(
        self,
        queue: JobQueue,
        shards: Shards,
        rounds: Iterator[range],
        create_tasks: Callable[[], list[ShardTask]],
    ) -> Generator[RoundResults]:
        """For each range of shard indices in ``rounds``, run ``create_tasks()`` on every shard."""

    def create_shard_layout(self, data: PreparedData, row_count: int) -> ShardLayout:
        """Lay out ``row_count`` rows like those of ``data``, with up to one replica per worker."""
        replica_count = self._count_workers()
        if self._store:
            replica_count = self._store.replica_count = self._store.replica_count or replica_count
        return ShardLayout.from_data(data, row_count, replica_count)

    def train_members(
        self,
        data: PreparedData,
        jobs: Sequence[MemberJob],
        config: EnsembleConfig,
        deadline: float,
        on_progress: Callable[[float], None],
        shards: Shards | None = None,
        background: JobScheduler | None = None,
    ) -> list[MemberResult]:
        """Train on ``shards``, or without them on ``data``. `JobQueue` has the other arguments.

        Returns the results in the order of ``jobs``, omitting jobs skipped after ``deadline``.
        """
        queue = JobQueue(data, jobs, config, deadline, on_progress, self._store, background)
        if queue.pending and shards:
            self._train_sharded(queue, shards)
        elif queue.pending:
            self._run_jobs(queue)
        return [queue.results[job] for job in jobs if job in queue.results]

    def _train_sharded(self, queue: JobQueue, shards: Shards) -> None:
        start_time = first_round_end = time.monotonic()
        thread_count = threads.resolve_thread_count(queue.config.threads, threads.MAX_THREADS)
        trainers = [ShardedTrainer(queue.data, job, shards, thread_count) for job in queue.pending]
        if self._store:
            self._store.restore_trainers(trainers)
        completed_rounds = max(len(trainer.round_losses) for trainer in trainers)
        rounds = itertools.islice(
            shards.layout.iterate_rounds(queue.config.seed), completed_rounds, None
        )

        def create_tasks() -> list[ShardTask]:
            return [trainer.create_task() for trainer in active]

        with closing(self._run_rounds(queue, shards, rounds, create_tasks)) as round_results:
            for round_index in itertools.count():
                active = [trainer for trainer in trainers if not trainer.stop_reason]
                if not active or (round_index and time.monotonic() > queue.deadline):
                    break
                results, now = next(round_results), time.monotonic()
                # The first round includes compilation, so the speed estimate excludes it.
                first_round_end = first_round_end if round_index else now
                for trainer, *replicas in zip(active, *results, strict=True):
                    trainer.apply_round(replicas)
                    if round_index:
                        round_seconds = (now - first_round_end) / round_index
                        trainer.limit_remaining_rounds((queue.deadline - now) / round_seconds)
                if self._store:
                    self._store.save_trainers(trainers)
                queue.set_progress({trainer.job: trainer.progress for trainer in trainers})
        seconds = time.monotonic() - start_time
        queue.add_results(*(trainer.finish_rounds(seconds) for trainer in trainers))


class LocalExecutor(Executor):
    """Trains on this process's threads."""

    def count_threads(self, max_threads: int | None) -> int:
        return threads.resolve_thread_count(max_threads, threads.MAX_THREADS)

    def _count_workers(self) -> int:
        return 1

    def _run_jobs(self, queue: JobQueue) -> None:
        def run_job(job: MemberJob, thread_count: int, cancelled: threads.CancellationFlag) -> None:
            def on_epoch_end(epoch: int) -> bool:
                queue.set_progress({job: epoch / job.epochs})
                return bool(cancelled)

            if time_limit := queue.get_time_limit(job):
                result = train_member(queue.data, job, thread_count, time_limit, on_epoch_end)
                if not cancelled:
                    queue.add_results(result)

        thread_count = self.count_threads(queue.config.threads)
        run_queue = queue.background.run_foreground if queue.background else threads.run_queue
        run_queue(run_job, queue.pending, thread_count)

    def _run_rounds(
        self,
        queue: JobQueue,
        shards: Shards,
        rounds: Iterator[range],
        create_tasks: Callable[[], list[ShardTask]],
    ) -> Generator[RoundResults]:
        thread_count = self.count_threads(queue.config.threads)
        rounds, prefetched_rounds = itertools.tee(rounds)
        with ThreadPoolExecutor(1, "ranvier-reader") as reader:
            read_order = itertools.chain.from_iterable(prefetched_rounds)
            arrays = reader.map(shards.read, read_order, buffersize=1)
            for shard_indices in rounds:
                arguments = create_tasks(), queue.data, shards.layout, thread_count
                yield [train_on_shard(next(arrays), index, *arguments) for index in shard_indices]
