"""The precision of the matrix products in training."""

from typing import Any, Literal

import numpy as np

from ranvier.exceptions import warn_caller
from ranvier.simd import bfloat16
from ranvier.training.history import PrecisionWarning

Precision = Literal["bfloat16", "float32", "float64"]


def resolve_precision(requested: Precision | None, dtype: np.dtype[Any]) -> str:
    """Return the precision that a network of ``dtype`` trains in; warn if it is a fallback."""
    default = "float32" if dtype == np.float32 else "float64"
    if requested is None or requested == default:
        return default
    if requested != "bfloat16" or default != "float32":
        choices = "'bfloat16', 'float32'" if default == "float32" else "'float64'"
        raise ValueError(
            f"precision must be {choices} or None for a {default} network, not {requested!r}"
        )
    if bfloat16.is_available():
        return requested
    warn_caller(
        "this processor has no bfloat16 instruction (AVX-512 BF16), so training runs in float32",
        PrecisionWarning,
    )
    return default
