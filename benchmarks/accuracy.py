"""Measure the largest error of each element-wise activation, in units in the last place.

    python -m benchmarks.accuracy [NAME ...] [--sample COUNT]

Every float32 input is compared with the float64 function, and that with mpmath on a sample.
The exit status is 1 if an error is larger than the documentation allows.
"""

import argparse
import math
import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.common import describe_machine, format_markdown_table
from ranvier import activations
from ranvier.simd.kernel import Kernel
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import allocate
from ranvier.simd.vector import Vector, clamp, is_nan, maximum, where
from tests import reference_activations as reference

BLOCK_SIZE = 1 << 14  # Fits in the CPU cache, and runs on one thread.
# Past 32,768 sine is the C library's float64 function, rounded: slow, and its own reference.
MAX_INPUT = {"sine": 1e5}


@Kernel
def compute_ulp_errors(
    errors: Matrix, x: Matrix, actual: Matrix, expected: Matrix, root: float
) -> None:
    """The compiled equivalent of `reference_activations.compute_ulp_error`, for float32 results."""
    limits = np.finfo(np.float32)
    overflow = 2.0**limits.maxexp
    for index in errors.iterate_vector_indices():
        value, exact = (clamp(matrix[index], -overflow, overflow) for matrix in (actual, expected))
        is_near_root = abs(x[index] - root) < reference.ROOT_RADIUS
        magnitude = maximum(
            abs(exact),
            where(is_near_root, reference.ROOT_ERROR_FLOOR, float(limits.smallest_normal)),
        )
        power_of_two = Vector.from_bits(magnitude.to_bits() & magnitude.coerce(math.inf).to_bits())
        error = abs(value - exact) / (power_of_two * float(limits.eps))
        both_nan = is_nan(value) & is_nan(exact)
        errors[index] = where(both_nan, 0.0, where(is_nan(error), math.inf, error))


def find_max_float32_error(
    name: str, part: str, block_starts: range = range(0, 1 << 32, BLOCK_SIZE)
) -> tuple[float, float]:
    """Return the maximum error over the bit patterns of each block, and its input."""
    activation = activations.get(name)
    function = activation if part == "value" else activation.derivative
    root = math.inf if part == "value" else reference.DERIVATIVE_ROOTS.get(name, math.inf)
    errors, x_float64, expected = allocate(3, BLOCK_SIZE, np.float64)
    x, actual = allocate(2, BLOCK_SIZE, np.float32)
    comparison = compute_ulp_errors(errors, x_float64, actual, expected, root)
    offsets = np.arange(BLOCK_SIZE, dtype=np.uint32)
    max_error = (0.0, 0.0)
    for start in block_starts:
        np.add(offsets, start, out=x.view(np.uint32))
        if MAX_INPUT.get(name, math.inf) < abs(float(x[0])) < math.inf:
            continue
        with np.errstate(invalid="ignore"):  # Some of the patterns are signalling NaNs.
            x_float64[:] = x
        function(x, out=actual)
        function(x_float64, out=expected)
        comparison.run()
        index = errors.argmax()
        if errors[index] > max_error[0]:
            max_error = float(errors[index]), float(x[index])
    return max_error


def generate_max_errors(name: str, sample_size: int) -> Iterator[tuple[str, str, float, float]]:
    """Yield the dtype, "value" or "derivative", the maximum error and its input."""
    for part in ("value", "derivative"):
        yield "float32", part, *find_max_float32_error(name, part)
    x = reference.sample_inputs(np.float64, sample_size, seed=1)
    for part, max_error in reference.compute_max_errors(activations.get(name), x).items():
        yield "float64", part, *max_error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--sample", type=int, default=100_000, help="the float64 sample size")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(reference.DEFINITIONS):
        parser.error(
            f"unknown {', '.join(unknown)}; choose from {', '.join(reference.DEFINITIONS)}"
        )
    rows, failed = [], False
    for name in arguments.names or reference.DEFINITIONS:
        rows.append({"activation": name})
        for dtype, part, error, x in generate_max_errors(name, arguments.sample):
            is_too_large = error > reference.get_allowed_error(name, part)
            suffix = ": TOO LARGE" if is_too_large else ""
            print(f"{name}, {dtype} {part}: {error:.3f} at {x!r}{suffix}", file=sys.stderr)
            rows[-1][f"{dtype} {part}"] = f"{error:.2f}"
            failed |= is_too_large
    print(
        format_markdown_table(rows), describe_machine(["numpy", "llvmlite", "mpmath"]), sep="\n\n"
    )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
