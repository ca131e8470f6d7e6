"""Training the recipe's members on Dask workers."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import cloudpickle
from distributed import Client, Future, as_completed, get_worker

from ranvier.cluster.connection import connect_client, get_worker_threads, run_with_retries
from ranvier.recipe.checkpoint import CheckpointStore
from ranvier.recipe.executor import Executor, JobQueue
from ranvier.recipe.members import MemberJob, train_member
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.sharded_training import RoundResults, ShardTask, train_on_shard
from ranvier.recipe.shards import ShardLayout, Shards
from ranvier.typing import Array


@dataclass(eq=False)
class WorkerShards:
    """`Shards` that the workers computed. Dask recomputes those of a lost worker."""

    layout: ShardLayout
    row_counts: Array
    futures: list[Future]

    def read(self, shard_index: int) -> Array:
        shard: Array = self.futures[shard_index].result()
        return shard

    def close(self) -> None:
        self.futures = []


class DaskExecutor(Executor):
    """Trains one member per worker thread, or runs each round on the workers with its shards."""

    def __init__(self, client: Client, checkpoint_store: CheckpointStore | None = None) -> None:
        super().__init__(checkpoint_store)
        self.client = client
        self._scattered = WeakKeyDictionary[Any, dict[int, Future]]()
        """The workers' copies of a fit's data and shards, released together with the originals."""

    @classmethod
    @contextmanager
    def connect(cls, client: Client | str | None) -> Iterator[Self]:
        """Yield an executor on the client that `connect_client` gives for ``client``."""
        with connect_client(client) as connected_client:
            yield cls(connected_client)

    def count_threads(self, max_threads: int | None) -> int:
        return len(self._list_worker_slots(max_threads))

    def _count_workers(self) -> int:
        return len(get_worker_threads(self.client))

    def _run_jobs(self, queue: JobQueue) -> None:
        run_with_retries(partial(self._run_pending_jobs, queue))

    def _run_pending_jobs(self, queue: JobQueue) -> None:
        pending, slots = iter(queue.pending), self._list_worker_slots(queue.config.threads)
        thread_count = max(len(slots) // len(queue.pending), 1)
        running: dict[Future, tuple[MemberJob, str]] = {}
        completed = as_completed(loop=self.client.loop)

        def submit_next(worker: str) -> None:
            # The driver computes the time limit, because the workers' clocks differ from its own.
            if (job := next(pending, None)) and (time_limit := queue.get_time_limit(job)):
                arguments = self._get_data(queue), cloudpickle.dumps(job), thread_count, time_limit
                placement = {"workers": [worker], "allow_other_workers": True}
                future = self.client.submit(_train_member, *arguments, pure=False, **placement)
                running[future] = job, worker
                completed.add(future)

        for worker in slots:
            submit_next(worker)
        for future in completed:
            if future.cancelled():
                raise CancelledError("a worker that held the training data was lost")
            job, worker = running.pop(future)
            submit_next(worker)
            queue.add_results(cloudpickle.loads(future.result())._replace(job=job))

    def _run_rounds(
        self,
        queue: JobQueue,
        shards: Shards,
        rounds: Iterator[range],
        create_tasks: Callable[[], list[ShardTask]],
    ) -> Generator[RoundResults]:
        def run_round(shard_indices: range, payload: bytes) -> Any:
            data, submit = self._get_data(queue), partial(self.client.submit, pure=False)
            futures = [
                submit(_train_on_shard, self._get_shard(shards, index), index, data, payload)
                for index in shard_indices
            ]
            return self.client.gather(futures)

        for shard_indices in rounds:
            payload = cloudpickle.dumps((create_tasks(), shards.layout, queue.config.threads))
            results = run_with_retries(partial(run_round, shard_indices, payload))
            yield list(map(cloudpickle.loads, results))

    def _get_data(self, queue: JobQueue) -> Future:
        return self._scatter(queue.data, lambda: queue.data)

    def _get_shard(self, shards: Shards, index: int) -> Future:
        if isinstance(shards, WorkerShards):
            return shards.futures[index]
        replica = index % shards.layout.replica_count
        return self._scatter(shards, partial(shards.read, index), index, replica)

    def _scatter(
        self, owner: Any, load: Callable[[], Any], index: int = 0, replica: int = 0
    ) -> Future:
        """Send ``load()`` to the worker of ``replica``, unless a worker still holds it."""
        futures = self._scattered.setdefault(owner, {})
        if index not in futures or futures[index].status != "finished":
            workers = list(get_worker_threads(self.client))
            worker = workers[replica % len(workers)]
            (futures[index],) = self.client.scatter([load()], [worker], hash=False)
        return futures[index]

    def _list_worker_slots(self, max_threads: int | None) -> list[str]:
        """List each worker's address once per thread, in round-robin order."""
        workers = get_worker_threads(self.client)
        slots = range(max(workers.values()))[:max_threads]
        return [worker for slot in slots for worker, count in workers.items() if slot < count]


# Both take and return bytes, so that Dask neither traverses the weights nor makes them read-only.
def _train_member(data: PreparedData, job: bytes, max_threads: int, time_limit: float) -> bytes:
    result = train_member(data, cloudpickle.loads(job), _count_threads(max_threads), time_limit)
    return bytes(cloudpickle.dumps(result))


def _train_on_shard(shard: Array, shard_index: int, data: PreparedData, payload: bytes) -> bytes:
    tasks, layout, max_threads = cloudpickle.loads(payload)
    results = train_on_shard(shard, shard_index, tasks, data, layout, _count_threads(max_threads))
    return bytes(cloudpickle.dumps(results))


def _count_threads(max_threads: int | None) -> int:
    worker_threads: int = get_worker().state.nthreads
    return min(worker_threads, max_threads or worker_threads)
