"""The CPU that code is generated for."""

import contextlib
import functools
import os
from dataclasses import dataclass, field

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class Target:
    """An LLVM target triple, CPU name and feature list, which set vector width and tile shape."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int = field(init=False)
    register_count: int = field(init=False)

    def __post_init__(self) -> None:
        has_avx512 = self.has_feature("avx512f")
        vars(self)["vector_bytes"] = 64 if has_avx512 else 32 if self.has_feature("avx") else 16
        vars(self)["register_count"] = 32 if has_avx512 or self.is_arm else 16

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has_feature(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def get_lane_count(self, dtype: DTypeLike) -> int:
        return self.vector_bytes // np.dtype(dtype).itemsize


@functools.cache
def get_host_target() -> Target:
    """Return the host CPU, unless ``NUMBA_CPU_NAME`` or ``NUMBA_CPU_FEATURES`` overrides it."""
    cpu = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and cpu != "generic":
        with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system.
            features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features or "")
