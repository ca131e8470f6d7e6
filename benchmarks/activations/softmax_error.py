"""Print the largest error of softmax and log_softmax on random logits, against long double."""

import itertools

import numpy as np

from benchmarks.common import format_markdown_table
from ranvier.activations import log_softmax, softmax

LENGTHS, STDS, LOGIT_COUNT = (2, 3, 10, 64, 100, 1000), (0.1, 1, 3, 20), 1_000_000
GRID = 2.0**-15  # On this grid, subtracting the maximum is exact.


def compute_references(x: np.ndarray) -> dict[object, np.ndarray]:
    shifted = x.astype(np.longdouble) - x.max(1, keepdims=True)
    exponentials = np.exp(shifted)
    ties = (shifted == 0).sum(1, keepdims=True) - 1
    rest = np.where(shifted == 0, 0, exponentials).sum(1, keepdims=True) + ties
    return {softmax: exponentials / (1 + rest), log_softmax: shifted - np.log1p(rest)}


def main() -> None:
    if np.finfo(np.longdouble).nmant <= np.finfo(np.float64).nmant:
        raise SystemExit("This platform's long double has too little precision to be a reference.")
    rng = np.random.default_rng(0)
    max_errors = {function: {"float32": 0.0, "float64": 0.0} for function in (softmax, log_softmax)}
    for length, std in itertools.product(LENGTHS, STDS):
        logits = np.round(rng.normal(0, std, (LOGIT_COUNT // length, length)) / GRID) * GRID
        for function, expected in compute_references(logits).items():
            for dtype, max_error in max_errors[function].items():
                x, unit = logits.astype(dtype), np.spacing(abs(expected).astype(dtype))
                results = np.array([function(x), function(x.T.copy(), axis=0).T])
                max_errors[function][dtype] = max(max_error, (abs(results - expected) / unit).max())
    rows = [
        {"largest error, ULP": function.name} | {key: f"{ulp:.2f}" for key, ulp in errors.items()}
        for function, errors in max_errors.items()
    ]
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main()
