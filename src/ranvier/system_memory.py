"""The memory that this process can still allocate."""

import contextlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

_MIN_CHECKED_BYTES = 1 << 26
_CGROUP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_available_memory() -> int:
    """Return the bytes that this process can allocate, within system and cgroup limits."""
    import psutil

    available, process = int(psutil.virtual_memory().available), psutil.Process().memory_info()
    # A cgroup's usage counter includes the page cache, which the kernel can reclaim.
    used = process.rss - getattr(process, "shared", 0)
    return max(0, min([available, *(limit - used for limit in _read_cgroup_limits())]))


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the limits in bytes of this process's Linux cgroup and of its ancestors."""
    for line in _CGROUP_FILE.read_text().splitlines() if _CGROUP_FILE.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            group_path = Path(group[1:])
            for directory in (group_path, *group_path.parents):
                with contextlib.suppress(OSError, ValueError):  # Unreadable, or "max".
                    yield int((_CGROUP_ROOT / controllers / directory / file_name).read_text())


def check_available_memory(byte_count: int, purpose: str) -> None:
    """Raise `MemoryError` early, since an overcommitted allocation gets the process killed."""
    if byte_count < _MIN_CHECKED_BYTES:
        return
    available = get_available_memory()
    if byte_count > available:
        raise MemoryError(
            f"{purpose} needs {Decimal(byte_count) / 2**30:,.1f} GiB of memory, and"
            f" {available / 2**30:,.1f} GiB is available; use smaller layer sizes"
        )
