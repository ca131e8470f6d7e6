"""Validate output paths and write files atomically."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:  # `ranvier --help` imports this module, and must not import NumPy.
    from ranvier.typing import FilePath

# As a path, this stands for standard input or standard output.
STANDARD_STREAM = "-"


def expand_user(path: FilePath) -> Path:
    """Expand a leading `~` or `~user`, unless it names no known home directory.

    `Path.expanduser` raises a `RuntimeError` for a file named `~data.csv`.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def open_atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Open a new file that replaces `path` once the block ends without an error.

    A symbolic link is followed, and an existing file keeps its permissions. A device or a
    pipe, such as /dev/null, is written directly.
    """
    expanded = expand_user(path)
    validate_output_path(expanded.absolute())
    if _is_stream(expanded):
        with expanded.open("wb") as stream:
            yield stream
        return

    target = expanded.resolve()
    temporary_path = target.with_name(f".ranvier-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def validate_output_path(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Raise a `ValueError` if `path` cannot be written, or would change one of the inputs.

    Links are resolved, and a directory in ``inputs`` includes the files in it.
    """
    expanded = expand_user(path)
    if path == STANDARD_STREAM or _is_stream(expanded):
        return
    target = Path(os.path.realpath(expanded))
    prefix = f"Cannot write {str(path)!r}"
    for source in inputs:
        if _is_within(target, source):
            raise ValueError(f"{prefix}: that would change the input. Choose another output.")
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise ValueError(f"{prefix}: it is a directory. Name a file.")
    if not target.parent.is_dir():
        raise ValueError(f"{prefix}: there is no directory {str(expanded.parent)!r}.")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"{prefix}: the file is read-only.")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise ValueError(f"{prefix}: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _is_within(target: Path, source: FilePath) -> bool:
    """Whether the target is the source or is inside it. A shell may have redirected the source."""
    try:
        source_stat = os.fstat(0) if source == STANDARD_STREAM else expand_user(source).stat()
    except OSError:
        return False
    paths = (path for path in (target, *target.parents) if path.exists())
    return any(os.path.samestat(path.stat(), source_stat) for path in paths)
