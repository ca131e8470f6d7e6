"""Persist the recipe's `CheckpointStore` in a checkpoint file."""

import hashlib
import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ranvier.formats.saving import load_checkpoint, save_checkpoint
from ranvier.recipe.checkpoint import CheckpointStore
from ranvier.tables.io.partitions import list_parquet_files
from ranvier.typing import FilePath


class FileCheckpointStore(CheckpointStore):
    """Valid only for one ``table``, one set of JSON-serializable ``options``, and one release."""

    def __init__(self, path: FilePath, table: Path, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._path = path
        self._fingerprint = {"data": _hash_table(table), "release": version("ranvier"), **options}

    def write(self) -> None:
        arrays = {
            f"{key}/{name}": array
            for key, named_arrays in self.arrays.items()
            for name, array in named_arrays.items()
        }
        notes = {"owner": self._fingerprint, "lanes": self.replica_count}
        save_checkpoint(self._path, arrays, notes, self.members)

    def read(self) -> None:
        arrays, notes, members = load_checkpoint(self._path)
        stored, subject = notes.get("owner", {}), f"The checkpoint {os.fspath(self._path)!r}"
        if mismatches := [
            name for name, value in self._fingerprint.items() if stored.get(name) != value
        ]:
            origin = {"data": "other data", "release": f"Ranvier {stored.get('release')}"}.get(
                mismatches[0], f"a run with another {' and '.join(mismatches)}"
            )
            raise ValueError(f"{subject} belongs to {origin}. To start again, delete it.")
        self.replica_count, self.members = notes["lanes"], members
        for key_path, array in arrays.items():
            key, _, name = key_path.partition("/")
            self.arrays.setdefault(key, {})[name] = array


def _hash_table(table: Path) -> str:
    """Hash the content and the partition directories, but not the location, of ``table``."""
    digest = hashlib.sha256()
    for file in list_parquet_files(table):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
        digest.update(os.fsencode(file.relative_to(table).parent))
    return digest.hexdigest()
