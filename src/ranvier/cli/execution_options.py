"""`--cluster`, `--checkpoint` and `--resume`: where training runs, and how it resumes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ranvier.files import STANDARD_STREAM, expand_user, validate_output_path

if TYPE_CHECKING:
    from distributed import Client

    from ranvier.recipe.checkpoint import CheckpointStore
    from ranvier.recipe.executor import Executor

Stream = Annotated[
    bool | None,
    Option(help="Whether to read the table in batches. By default, its size decides."),
]
ClusterAddress = Annotated[
    str | None, Option(help="Train on the workers of this Dask scheduler.", metavar="ADDRESS")
]
Checkpoint = Annotated[
    str | None, Option(help="Save the training progress in this file.", metavar="FILE")
]
Resume = Annotated[bool, Option("--resume", help="Resume from the --checkpoint, if it exists.")]


def validate_checkpoint(
    path: str | None, resume: bool, time_limit: float | None, other_paths: Sequence[str]
) -> None:
    """``other_paths`` are the command's inputs and outputs."""
    if path is None:
        if resume:
            raise ValueError("--resume needs the --checkpoint FILE to resume from.")
        return
    if time_limit:
        raise ValueError(
            "A run under --time-limit is not reproducible, so it takes no --checkpoint."
        )
    file = expand_user(path)
    if path == STANDARD_STREAM or (file.exists() and not file.is_file()):
        raise ValueError(f"--checkpoint must be a regular file; got {path!r}.")
    validate_output_path(path, other_paths)
    if file.resolve() in (expand_user(other).resolve() for other in other_paths):
        raise ValueError(f"--checkpoint {path!r} is also an input or output of the command.")
    if file.exists() and not resume:
        raise ValueError(f"{path!r} exists. Add --resume to resume from it, or name another file.")


def open_checkpoint_store(
    path: str, table: Path, options: Mapping[str, Any], on_message: Callable[[str], None]
) -> CheckpointStore:
    """``options`` are those that determine the result."""
    from ranvier.formats.checkpoint import FileCheckpointStore

    store = FileCheckpointStore(path, table, {name: repr(value) for name, value in options.items()})
    if expand_user(path).exists():
        store.read()
        on_message(f"Resuming from {path}.")
    return store


def remove_checkpoint(path: str) -> None:
    expand_user(path).resolve().unlink(missing_ok=True)


@contextmanager
def connect_client(
    address: str | None, on_message: Callable[[str], None]
) -> Iterator[Client | None]:
    if address is None:
        yield None
        return
    from ranvier.cluster.connection import connect_client, get_worker_threads

    with connect_client(address) as client:
        workers = get_worker_threads(client)
        on_message(
            f"The cluster has {len(workers):,} worker(s) and {sum(workers.values()):,} thread(s)."
        )
        yield client


def create_executor(client: Client | None, checkpoint_store: CheckpointStore | None) -> Executor:
    if client is None:
        from ranvier.recipe.executor import LocalExecutor

        return LocalExecutor(checkpoint_store)
    from ranvier.cluster.executor import DaskExecutor

    return DaskExecutor(client, checkpoint_store)
