"""Choose the directory for temporary files that can be larger than memory."""

import os
import tempfile
from pathlib import Path

_ENVIRONMENT_VARIABLES = ("TMPDIR", "TEMP", "TMP")
_MEMORY_FILESYSTEMS = ("tmpfs", "ramfs")
_DISK_DIRECTORY = Path("/var/tmp")


def get_temporary_directory() -> Path:
    """Return `tempfile`'s directory, or ``/var/tmp`` if only that one is on disk.

    A directory that the user set, in the environment or in `tempfile.tempdir`, is always used.
    """
    default = Path(tempfile.gettempdir())
    is_configured = default != Path("/tmp") or any(map(os.environ.get, _ENVIRONMENT_VARIABLES))
    if is_configured or not _is_in_memory(default):
        return default
    is_writable = os.access(_DISK_DIRECTORY, os.W_OK | os.X_OK)
    return _DISK_DIRECTORY if is_writable and not _is_in_memory(_DISK_DIRECTORY) else default


def _is_in_memory(directory: Path) -> bool:
    import psutil  # Importing it would slow the start of every command.

    # Of several mounts on one mount point, the last is visible.
    filesystems = {
        Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)
    }
    resolved = directory.resolve()
    enclosing = (filesystems[path] for path in (resolved, *resolved.parents) if path in filesystems)
    return next(enclosing, None) in _MEMORY_FILESYSTEMS
