"""Read and validate the fields of a model file. Every error names the field's key path."""

import json
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ranvier.typing import Array

JsonObject = dict[str, Any]
"""A JSON object. Its values, and those of nested objects, may also be arrays."""


class IncompatibleFileError(Exception):
    """A file is not corrupt, but cannot be loaded. The message is appended to the file's name."""


class FieldReader:
    """Reads the JSON object at ``key_path``, and the tensors whose names start with that path."""

    def __init__(self, values: Any, key_path: str, tensors: Mapping[str, Array]) -> None:
        if not isinstance(values, dict):
            raise ValueError(f"{key_path.rstrip('.') or 'the description'} must be an object")
        self.values, self._prefix, self._tensors = values, key_path, tensors

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None or self._prefix + name in self._tensors

    def get_optional[T](self, name: str, getter: Callable[[str], T]) -> T | None:
        return getter(name) if self.has(name) else None

    def raise_error(self, name: str, message: str) -> NoReturn:
        raise ValueError(f"{self._prefix}{name} {message}")

    def require(self, condition: Any, name: str, message: str) -> None:
        if not condition:
            self.raise_error(name, message)

    def get_bool(self, name: str) -> bool:
        return self._get_value(name, bool, "a boolean")

    def get_string(self, name: str, choices: Sequence[str] | None = None) -> str:
        value = self._get_value(name, str, "a string")
        if choices is not None and value not in choices:
            self.raise_error(name, f"is {reprlib.repr(value)}, not one of {', '.join(choices)}")
        return value

    def get_int(self, name: str, minimum: int = 0) -> int:
        number = self._get_value(name, int, "an integer")
        self.require(minimum <= number < 2**63, name, f"must be an int64 of at least {minimum}")
        return number

    def get_finite_float(self, name: str) -> float:
        number = self.get_float(name)
        self.require(math.isfinite(number), name, f"must be finite; got {number}")
        return number

    def get_float(self, name: str) -> float:
        """Return a float. Infinities and NaN are stored as strings, since JSON lacks them."""
        value = self.values.get(name)
        if type(value) not in (int, float) and value not in ("inf", "-inf", "nan"):
            self.raise_error(name, f"must be a number; got {reprlib.repr(value)}")
        return float(self.values[name])

    def get_list(self, name: str) -> list[Any]:
        return self._get_value(name, list, "a list")

    def get_strings(self, name: str) -> list[str]:
        return self._validate_strings(name, self.get_list(name))

    def get_string_tensor(self, name: str) -> list[str]:
        """Decode the result of `encode_string_tensor`."""
        content = self.get_array(name, np.uint8, None).tobytes()
        return self._validate_strings(name, json.loads(content))

    def get_object(self, name: str) -> FieldReader:
        return FieldReader(self.values.get(name), f"{self._prefix}{name}.", self._tensors)

    def get_objects(self, name: str, min_count: int = 0) -> list[FieldReader]:
        items, path = self.get_list(name), self._prefix + name
        self.require(len(items) >= min_count, name, f"must have at least {min_count} entry")
        return [FieldReader(item, f"{path}.{i}.", self._tensors) for i, item in enumerate(items)]

    def get_finite_array(self, name: str, dtype: DTypeLike | None, *shape: int | None) -> Array:
        array = self.get_array(name, dtype, *shape)
        self.require(np.isfinite(array).all(), name, "must be finite")
        return array

    def get_array(self, name: str, dtype: DTypeLike | None, *shape: int | None) -> Array:
        """Return a tensor. None means float32 or float64 as ``dtype``, any size in ``shape``."""
        array = self._tensors.get(self._prefix + name)
        if array is None:
            self.raise_error(name, "is missing")
        if array.dtype not in ((np.float32, np.float64) if dtype is None else (dtype,)):
            self.raise_error(name, f"has the wrong dtype, {array.dtype}")
        matches = (size in (None, actual) for size, actual in zip(shape, array.shape, strict=False))
        if array.ndim != len(shape) or not all(matches):
            expected = str(shape).replace("None", "any")
            self.raise_error(name, f"has shape {array.shape}; expected {expected}")
        return array

    def get_curve(self, name: str) -> list[float]:
        numbers: list[float] = self.get_array(name, np.float64, None).tolist()
        return numbers

    def get_arrays(self, name: str) -> dict[str, Array]:
        """Return every tensor under ``name``, keyed by the rest of its key path."""
        prefix = self.get_object(name)._prefix
        tensors = self._tensors.items()
        return {key.removeprefix(prefix): array for key, array in tensors if key.startswith(prefix)}

    def _get_value[T](self, name: str, cls: type[T], type_name: str) -> T:
        value = self.values.get(name)
        if type(value) is not cls:
            self.raise_error(name, f"must be {type_name}" if name in self.values else "is missing")
        return value

    def _validate_strings(self, name: str, items: Any) -> list[str]:
        if not (isinstance(items, list) and all(type(item) is str for item in items)):
            self.raise_error(name, "must be a list of strings")
        return items


def encode_string_tensor(strings: Sequence[str]) -> Array:
    """Encode ``strings`` as JSON in a uint8 tensor: a safetensors header is limited to 100 MB."""
    return np.frombuffer(json.dumps(strings, separators=(",", ":")).encode(), np.uint8)


def as_curve(numbers: Sequence[float] | None) -> Array | None:
    return None if numbers is None else np.array(numbers, np.float64)


def validate_named_arrays(arrays: Any, argument: str) -> dict[str, Array]:
    """Return ``arrays`` as a dict that safetensors can store. Errors name ``argument``."""
    if not (isinstance(arrays, Mapping) and all(isinstance(name, str) for name in arrays)):
        raise TypeError(f"{argument} must map names to arrays, not {reprlib.repr(arrays)}")
    result = {name: np.asarray(value) for name, value in arrays.items()}
    for name, array in result.items():
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            raise TypeError(f"{argument}[{name!r}] must hold real numbers, not {array.dtype}")
    return result
