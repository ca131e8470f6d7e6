"""Test accuracy on Fashion-MNIST in float32 and in bfloat16, from the same seeds.

A processor without the instruction emulates it, which is slow but rounds in the same way.
"""

import argparse
from pathlib import Path
from statistics import mean
from unittest import mock

import ranvier as rv
from benchmarks.common import format_markdown_table
from examples.fashion_mnist import load_split
from ranvier.simd import bfloat16


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the data set's four files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    X, y = load_split(options.directory, "train")
    X_test, y_test = load_split(options.directory, "t10k")
    rows = []
    for precision in ("float32", "bfloat16"):
        scores = {}
        for seed in options.seeds:
            net = rv.Network([784, 256, 128, 10], output="softmax", seed=seed)
            with mock.patch.object(bfloat16, "is_available", return_value=True):
                rv.train(net, X, y, epochs=8, schedule="cosine", seed=seed, precision=precision)
            scores[f"seed {seed}"] = (net(X_test).argmax(axis=1) == y_test).mean()
        scores["mean"] = mean(scores.values())
        rows.append(
            {"precision": precision} | {key: f"{score:.2%}" for key, score in scores.items()}
        )
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main()
