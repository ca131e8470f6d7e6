"""A digest of the source files that hold kernels and formulas, for the compilation cache's keys.

Python reads each module at its first import, so the files describe the loaded code only while they
are unchanged. `ranvier.simd` imports this module first, which records `os.stat` of every file.
"""

import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

TRACED_MODULES = "simd", "activations", "engine", "losses", "optimizers"
"""The modules and subpackages that hold kernels and formulas. Traced code must be in these."""
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_source_digest() -> str | None:
    """Return the digest, or None if the files are unreadable or have changed since import."""
    digest = _hash_source_files()
    # The comparison comes second, so that it also detects a change during hashing.
    return digest if _INITIAL_STATUS and _stat_source_files() == _INITIAL_STATUS else None


@functools.cache
def _hash_source_files() -> str | None:
    try:
        digests = [hashlib.sha256(Path(path).read_bytes()).digest() for path in _INITIAL_STATUS]
    except OSError:
        return None
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _stat_source_files() -> dict[str, tuple[int, ...]]:
    """Map each path, in sorted order, to the status fields that a write or a replacement alters."""
    try:
        statuses = {path: os.stat(path) for path in sorted(_list_source_files())}  # noqa: PTH116
    except OSError:  # An installer is removing files, or the package is in an archive.
        return {}
    return {
        path: (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for path, status in statuses.items()
    }


def _list_source_files() -> Iterator[str]:
    for name in TRACED_MODULES:
        path = _PACKAGE_DIRECTORY / name
        if not path.is_dir():
            yield f"{path}.py"
        for directory, subdirectories, file_names in os.walk(path):
            subdirectories[:] = set(subdirectories) - {"__pycache__"}
            yield from (f"{directory}{os.sep}{file}" for file in file_names if file.endswith(".py"))


_INITIAL_STATUS = _stat_source_files()
