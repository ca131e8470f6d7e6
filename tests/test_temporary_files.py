"""Large temporary files go to disk unless an environment variable sets the directory."""

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from ranvier import temporary_files
from ranvier.recipe import shards

pytestmark = pytest.mark.skipif(os.name != "posix", reason="tmpfs is a POSIX filesystem")


@pytest.fixture
def mounts(monkeypatch, tmp_path):
    """The filesystem of each mount point. ``tmp_path`` replaces /var/tmp."""
    filesystems = {Path("/"): "ext4", Path("/tmp").resolve(): "tmpfs", tmp_path: "ext4"}
    for name in ("TMPDIR", "TEMP", "TMP"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")
    monkeypatch.setattr(temporary_files, "_DISK_DIRECTORY", tmp_path)
    monkeypatch.setattr(
        psutil,
        "disk_partitions",
        lambda all: [SimpleNamespace(mountpoint=str(k), fstype=v) for k, v in filesystems.items()],
    )
    return filesystems


def test_shards_avoid_tmpfs(mounts, tmp_path, monkeypatch):
    directories = []
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda prefix, dir: directories.append(dir))
    shards.ShardFile(shards.ShardLayout(10, 1, 1, 2, 1, None))
    assert directories == [tmp_path]


def test_tmpdir_is_used_even_on_tmpfs(mounts, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/tmp")
    assert temporary_files.get_temporary_directory() == Path("/tmp")


def test_default_on_disk_is_used(mounts):
    del mounts[Path("/tmp").resolve()]
    assert temporary_files.get_temporary_directory() == Path("/tmp")


def test_default_is_used_if_no_directory_is_on_disk(mounts, tmp_path):
    mounts[tmp_path] = "tmpfs"
    assert temporary_files.get_temporary_directory() == Path("/tmp")
