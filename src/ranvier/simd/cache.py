"""The disk cache of machine code.

An entry is a checksum followed by an object file, with no address and no pickle. Entries are
executed, so on POSIX systems nothing that another user could have written is read. A corrupt,
unwritable or untrusted cache only costs compilation time.
"""

import contextlib
import hashlib
import os
import stat
import sys
import tempfile
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def prepare_directory() -> Path:
    """Return the cache directory without symbolic links, creating missing levels with mode 0700.

    Raises:
        OSError: There is no such directory, or another user could modify or replace it.
    """
    directory = _get_configured_directory().resolve()
    for path in (*reversed(directory.parents), directory):
        if not path.exists():
            if path == Path(os.path.expanduser("~")):  # noqa: PTH111  # Path.home() can raise.
                raise FileNotFoundError(f"the home directory {path} does not exist")
            path.mkdir(mode=0o700, exist_ok=True)
        _validate_permissions(path, is_ancestor=path != directory)
    return directory


def read_entry(key: str) -> bytes | None:
    """Return the machine code stored under ``key``, if it is intact and trusted."""
    with contextlib.suppress(OSError):
        path = prepare_directory() / f"{key}.bin"
        _validate_permissions(path)
        content = path.read_bytes()
        digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if hashlib.sha256(code).digest() == digest:
            return code
    return None


def write_entry(key: str, code: bytes) -> None:
    """Store ``code`` atomically with mode 0600, if the cache is trusted and writable."""
    with contextlib.suppress(OSError):
        directory = prepare_directory()
        with tempfile.NamedTemporaryFile(dir=directory, delete_on_close=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
            file.close()
            Path(file.name).replace(directory / f"{key}.bin")


def _get_configured_directory() -> Path:
    if numba_directory := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(numba_directory, "ranvier")
    try:
        return platformdirs.user_cache_path("ranvier", appauthor=False)
    except RuntimeError as error:
        raise FileNotFoundError("there is no home directory") from error


def _validate_permissions(path: Path, is_ancestor: bool = False) -> None:
    """Raise `PermissionError` unless only this user and the administrator can modify ``path``."""
    if sys.platform != "win32":
        status = path.lstat()
        # In a user namespace, the administrator's files have the same unmapped owner as "/".
        if status.st_uid not in (os.geteuid(), 0, Path("/").stat().st_uid):
            raise PermissionError(f"{path} is owned by another user")
        if stat.S_ISLNK(status.st_mode):
            raise PermissionError(f"{path} is a symbolic link")
        # In a sticky directory, other users can add entries but cannot replace existing ones.
        is_protected = is_ancestor and status.st_mode & stat.S_ISVTX
        if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_protected:
            raise PermissionError(f"{path} is writable by other users")
