"""Fashion-MNIST with a feedforward network, and optionally the same setup in PyTorch.

The data (Xiao, Rasul and Vollgraf, Zalando Research, 2017) is Debian's dataset-fashion-mnist:

    python examples/fashion_mnist.py /usr/share/datasets/fashion-mnist [--pytorch]

With --validate, the last 10,000 training images replace the test set. Use it for tuning.
"""

import argparse
import gzip
import itertools
import math
import time
from pathlib import Path

import numpy as np

import ranvier as rv

SIZES = [784, 512, 256, 10]
EPOCHS, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 40, 256, 2e-3, 0.1, 0.3


def load_split(directory, split):
    """Return the images of ``split``, flattened and scaled to [0, 1], and their labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((directory / f"{split}-{name}.gz").read_bytes()), np.uint8)
        for name in ("images-idx3-ubyte", "labels-idx1-ubyte")
    )
    return np.sqrt(images[16:].reshape(-1, 784) / np.float32(255)), labels[8:].astype(np.int64)


def train_ranvier(X, y):
    net = rv.Network(SIZES, "relu", "softmax", seed=0, normalization="batch")
    rv.train(
        net,
        X,
        y,
        optimizer="adamw",
        learning_rate=LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
        schedule="cosine",
        dropout=DROPOUT,
        epochs=EPOCHS,
        batch_size=BATCH_SIZE,
        seed=0,
    )
    return net


def train_pytorch(X, y):
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential()
    for fan_in, fan_out in itertools.pairwise(SIZES[:-1]):
        model.extend(
            [nn.Linear(fan_in, fan_out), nn.BatchNorm1d(fan_out), nn.ReLU(), nn.Dropout(DROPOUT)]
        )
    model.append(nn.Linear(*SIZES[-2:]))
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((2, WEIGHT_DECAY), (1, 0))
    ]
    optimizer = torch.optim.AdamW(groups, LEARNING_RATE, fused=True)
    steps = EPOCHS * math.ceil(len(X) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    X, y = torch.from_numpy(X), torch.from_numpy(y)
    for _ in range(EPOCHS):
        for indices in torch.randperm(len(X)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(X[indices]), y[indices]).backward()
            optimizer.step()
            schedule.step()
    return lambda images: model.eval()(torch.from_numpy(images)).detach().numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pytorch", action="store_true", help="also train in PyTorch")
    parser.add_argument("--validate", action="store_true", help="score on a validation split")
    arguments = parser.parse_args()

    X, y = load_split(arguments.directory, "train")
    if arguments.validate:
        X, y, X_test, y_test = X[:-10_000], y[:-10_000], X[-10_000:], y[-10_000:]
    else:
        X_test, y_test = load_split(arguments.directory, "t10k")
    for fit in [train_ranvier, train_pytorch] if arguments.pytorch else [train_ranvier]:
        start = time.perf_counter()
        predict = fit(X, y)
        seconds = time.perf_counter() - start
        accuracy = (predict(X_test).argmax(axis=1) == y_test).mean()
        print(f"{fit.__name__.removeprefix('train_')}: accuracy {accuracy:.2%} in {seconds:.1f} s")


if __name__ == "__main__":
    main()
