"""Connecting to a Dask cluster, and retrying after the loss of a worker."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

import dask
from distributed import Client, Future, KilledWorker, default_client

CONNECT_TIMEOUT, WORKER_TIMEOUT = 4, 30
ADAPTIVE_WORKER_TIMEOUT = 600
"""In seconds. An adaptive cluster may wait for a batch queue or for new machines."""
_MAX_ATTEMPTS = 5


class ClusterError(ConnectionError):
    """The cluster is unreachable, or cannot complete the tasks."""


@contextmanager
def connect_client(target: Client | str | None) -> Iterator[Client]:
    """Yield the client ``target``, a temporary one for an address, or Dask's default for None."""
    with ExitStack() as stack:
        client = stack.enter_context(_connect(target)) if isinstance(target, str) else target
        client = client or _get_default_client()
        if client.status != "running":
            raise ClusterError(f"The Dask client is {client.status}. Connect a new one.")
        # Weights are sent in the task graph, so that the scheduler can rerun a lost task.
        threshold = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        stack.enter_context(dask.config.set(threshold))
        # While this task's result is held, an adaptive cluster keeps its last worker.
        stack.callback(_request_worker(client).release)
        try:
            _check_versions(client)
            yield client
        except KilledWorker as error:
            raise ClusterError(
                f"Several workers died on the task {error.task}. See their logs; a common"
                " cause is insufficient memory."
            ) from error
        except CancelledError as error:
            raise ClusterError(f"The cluster cancelled the computation: {error}") from error


def get_worker_threads(client: Client) -> dict[str, int]:
    """Map each worker's address to its thread count, waiting for a worker if there is none."""
    if not (threads := client.nthreads()):
        is_adaptive = getattr(client.cluster, "_adaptive", None) is not None
        timeout = ADAPTIVE_WORKER_TIMEOUT if is_adaptive else WORKER_TIMEOUT
        try:
            client.wait_for_workers(1, timeout=timeout)
        except TimeoutError:
            raise ClusterError(
                f"The Dask scheduler has had no worker for {timeout} seconds. Start one."
            ) from None
        threads = client.nthreads()
    return dict(sorted(threads.items()))


def run_with_retries[T](attempt: Callable[[], T]) -> T:
    """Dask reruns a lost worker's tasks, but cancels those whose scattered data was lost."""
    for _ in range(_MAX_ATTEMPTS - 1):
        try:
            return attempt()
        except (CancelledError, OSError) as error:
            if isinstance(error, ClusterError):
                raise
    return attempt()


def _request_worker(client: Client) -> Future:
    """Submit a trivial task, since an adaptive cluster starts workers only for pending tasks."""
    return client.submit(int, pure=False)


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot connect to a Dask scheduler at {address!r}. Check that it is running;"
            " an address looks like tcp://HOST:8786."
        ) from error


def _get_default_client() -> Client:
    try:
        return default_client()
    except ValueError:
        raise ClusterError(
            "There is no Dask client. Pass a distributed.Client or a scheduler's address as client."
        ) from None


def _check_versions(client: Client) -> None:
    get_worker_threads(client)
    for address, actual in client.run(version, "ranvier", on_error="return").items():
        # An OSError means that the worker has just died, which retries handle.
        if actual != version("ranvier") and not isinstance(actual, OSError):
            installed = f"Ranvier {actual}" if isinstance(actual, str) else "no Ranvier"
            raise ClusterError(
                f"The worker at {address} has {installed}, and the client has {version('ranvier')}."
                " Install the same version on the workers and the scheduler."
            )
