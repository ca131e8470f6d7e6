"""Store a tree of JSON values and arrays as a safetensors file with a version and a checksum."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ranvier.files import expand_user, open_atomic
from ranvier.formats.fields import FieldReader, IncompatibleFileError, JsonObject
from ranvier.typing import Array, FilePath

VERSION = 3
KEY, CHECKSUM = "ranvier", "checksum"
_HEADER_PREFIX = b'{"__metadata__":{"ranvier":'
"""The bytes after the header's length field. They identify even a truncated model file."""


class ModelFileError(ValueError):
    """A file is corrupt, in another or a newer format, or uses an unregistered activation."""


def write_container(path: FilePath, tree: JsonObject) -> None:
    """Write ``tree`` to ``path`` atomically. Each array is a tensor named by its key path."""
    tensors: dict[str, Array] = {}
    description = {name: _extract_tensors(value, name, tensors) for name, value in tree.items()}
    content = pack({"format_version": VERSION} | description, tensors)
    with open_atomic(path) as file:
        file.write(content)


def pack(description: JsonObject, tensors: Mapping[str, Array]) -> bytes:
    # safetensors writes metadata in arbitrary order; a single key keeps the bytes deterministic.
    text = json.dumps(description, allow_nan=False, separators=(",", ":"))
    with_checksum = {**tensors, CHECKSUM: np.frombuffer(_compute_checksum(text, tensors), np.uint8)}
    return safetensors.numpy.save(with_checksum, {KEY: text})


@contextmanager
def open_container(path: FilePath) -> Iterator[FieldReader]:
    """Yield a reader of the file. Validation errors in the block become `ModelFileError`."""
    name = repr(os.fspath(path))
    try:
        description, tensors = unpack(expand_user(path))
        yield FieldReader(description, "", tensors)
    except IncompatibleFileError as error:
        raise ModelFileError(f"{name} {error}") from None
    except (ArithmeticError, RecursionError, SafetensorError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise ModelFileError(f"{name} is damaged: {reason}.") from None


def unpack(path: Path) -> tuple[JsonObject, dict[str, Array]]:
    with _open_safetensors(path) as file:
        text = file.metadata()[KEY]
        description = json.loads(text)
        version = FieldReader(description, "", {}).get_int("format_version", minimum=1)
        if version > VERSION:
            raise IncompatibleFileError(
                f"has format version {version}, and this Ranvier reads up to version {VERSION}."
                " Upgrade Ranvier."
            )
        tensors = {name: _read_tensor(file, name) for name in file.keys()}  # noqa: SIM118
    checksum = tensors.pop(CHECKSUM, np.zeros(0))
    if checksum.tobytes() != _compute_checksum(text, tensors):
        raise ValueError("its content does not match its checksum")
    return description, tensors


def _open_safetensors(path: Path) -> Any:
    if path.is_fifo() or path.is_char_device():
        raise IncompatibleFileError("is a pipe or a device. A model is read from a regular file.")
    with path.open("rb") as stream:
        has_prefix = stream.read(8 + len(_HEADER_PREFIX))[8:] == _HEADER_PREFIX
    try:
        file: Any = safe_open(path, "numpy")
    except SafetensorError as error:
        if has_prefix:
            raise ValueError(f"it was truncated or modified ({error})") from None
        reason = "it is not in safetensors format" if path.stat().st_size else "it is empty"
        raise IncompatibleFileError(f"is not a Ranvier model file: {reason}.") from None
    if KEY not in (file.metadata() or {}):
        raise IncompatibleFileError(
            "is not a Ranvier model file: it holds another program's tensors."
        )
    return file


def _read_tensor(file: Any, name: str) -> Array:
    try:
        tensor: Array = file.get_tensor(name)
    except AttributeError:  # safetensors raises this for some dtypes that NumPy lacks.
        raise ValueError(f"the tensor {name!r} has an unsupported dtype") from None
    return tensor


def _compute_checksum(text: str, tensors: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        digest.update(f"\n{name} {_get_dtype_name(tensor.dtype)} {list(tensor.shape)}\n".encode())
        digest.update(tensor.reshape(-1).data)
    return digest.digest()


@cache
def _get_dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy computes it in Python, which takes as long as hashing 5 kB.


def _extract_tensors(value: Any, key_path: str, tensors: dict[str, Array]) -> Any:
    """Return ``value`` as plain JSON, and add its arrays to ``tensors``."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, list | tuple):
        return [_extract_tensors(item, f"{key_path}.{i}", tensors) for i, item in enumerate(value)]
    if not isinstance(value, Mapping):
        value = value.item() if isinstance(value, np.generic) else value
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    result = {}
    for name, item in value.items():
        if isinstance(item, np.ndarray):
            # safetensors ignores strides, so the array must be C-contiguous.
            tensors[f"{key_path}.{name}"] = np.asarray(item, item.dtype.newbyteorder("<"), "C")
        else:
            result[name] = _extract_tensors(item, f"{key_path}.{name}", tensors)
    return result
