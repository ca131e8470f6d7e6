"""`rv.train` with each activation, loss, optimiser, normalisation and option, against a JAX scan.

JAX is the fastest baseline on every network of `benchmarks.training`.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import ranvier as rv
from benchmarks.activations.with_jax import FUNCTIONS
from benchmarks.common import count_available_cores
from benchmarks.interfaces.cases import BenchmarkCase, ShapeSampler
from benchmarks.training.trainers.adam import apply_adam
from benchmarks.training.trainers.with_jax import JaxTrainer, Method
from benchmarks.training.workloads import LEARNING_RATE as RATE
from benchmarks.training.workloads import Workload

LOSSES = {
    "cross_entropy": ("softmax", lambda z, y: -jax.nn.log_softmax(z) * y),
    "squared_error": ("linear", lambda z, y: (z - y) ** 2),
    "absolute_error": ("linear", lambda z, y: abs(z - y)),
    "huber": ("linear", lambda z, y: jnp.where((e := abs(z - y)) < 1, e * e / 2, e - 0.5)),
    "quantile": ("linear", lambda z, y: (z - y) * ((z > y) - 0.5)),
    "poisson": ("exp", lambda z, y: jnp.exp(z) - y * z),
    "gamma": ("exp", lambda z, y: z + (y + 1) * jnp.exp(-z)),
    "tweedie": ("exp", lambda z, y: 2 * (y * jnp.exp(-z / 2) + jnp.exp(z / 2))),
    "binary_cross_entropy": ("sigmoid", lambda z, y: jax.nn.softplus(z) - y * z),
}
# Each takes a parameter, its two moments and its gradient.
UPDATES = {
    "adam": apply_adam,
    "adamw": lambda p, m, v, g, steps: apply_adam(p * (1 - RATE / 100), m, v, g, steps),
    "sgd": lambda p, m, v, g, steps: (p - RATE * g, m, v),
    "momentum": lambda p, m, v, g, steps: (p - RATE * (m := 0.9 * m + g), m, v),
    "nesterov": lambda p, m, v, g, steps: (p - RATE * (g + 0.9 * (m := 0.9 * m + g)), m, v),
    "rmsprop": lambda p, m, v, g, steps: (
        p - RATE * g / ((v := 0.99 * v + 0.01 * g * g) ** 0.5 + 1e-8),
        m,
        v,
    ),
}
AXES = {"batch": 0, "layer": 1}


class Variant(NamedTuple):
    activation: str = "relu"
    loss: str = "cross_entropy"
    optimizer: str = "adam"
    normalization: str | None = None

    def __call__(self, layers, outputs, labels):
        """The loss in JAX. Batch normalisation skips the running statistics, which favours JAX."""
        activate = FUNCTIONS.get(self.activation) or getattr(jax.nn, self.activation)
        for weights, biases, *norm in layers[:-1]:
            z = outputs @ weights + biases
            if self.normalization:
                z = jax.nn.standardize(z, AXES[self.normalization]) * norm[0] + norm[1]
            outputs = jnp.maximum(z, 0) if self.activation == "relu" else activate(z)
        logits = outputs @ layers[-1][0] + layers[-1][1]
        return LOSSES[self.loss][1](logits, jax.nn.one_hot(labels, logits.shape[1])).mean()


def generate_variants(is_large: bool) -> Iterator[tuple[str, Variant]]:
    # "step" has a zero gradient, and stacked "exp" layers overflow.
    trainable = [name for name in rv.activations.names() if name not in ("step", "exp")]
    # JAX compiles each for a second, so every activation but ReLU gets only one of the two sizes.
    trainable = dict.fromkeys(["relu", *trainable[is_large::2]])
    options = {"activation": trainable, "loss": [*LOSSES][1:], "optimizer": [*UPDATES][1:]}
    for option, values in (options | {"normalization": AXES}).items():
        yield from ((f"train, {option} {value}", Variant(**{option: value})) for value in values)


def make_ranvier_job(variant: Variant, workload: Workload, X, labels, epochs: int, **extra):
    output, widths = LOSSES[variant.loss][0], workload.widths
    y = labels if output == "softmax" else np.eye(widths[-1], dtype=np.float32)[labels]
    y = y + 1 if variant.loss == "gamma" else y
    make_net = partial(rv.Network, widths, variant.activation, output, workload.dtype, 0)
    options = variant.loss, variant.optimizer, RATE, epochs, workload.batch_size

    def job() -> None:
        history = rv.train(
            make_net(normalization=variant.normalization), X, y, *options, warn=False, **extra
        )
        assert history.epochs == epochs

    return job


def make_jax_job(variant: Variant, workload: Workload, epochs: int):
    trainer, layers = JaxTrainer(workload, count_available_cores()), workload.make_initial_layers()
    trainer.method = Method(variant, UPDATES[variant.optimizer])
    if variant.normalization:
        layers[:-1] = [(weights, zeros, zeros + 1, zeros) for weights, zeros in layers[:-1]]
    return lambda: trainer.reset(layers) or trainer.train(epochs)


def list_options(X, labels) -> dict[str, dict]:
    """Return arguments of `rv.train`. JAX trains without them, which favours it."""
    count = len(X) // 10
    return {
        "dropout": {"dropout": 0.2},
        "l2 and clip_norm": {"l2": 1e-4, "clip_norm": 1.0},
        "average and schedule": {"average": 0.99, "schedule": "warmup_cosine"},
        "sample_weight": {"sample_weight": np.linspace(1, 2, len(X)), "class_weight": "balanced"},
        "patience": {"X_val": X[:count], "y_val": labels[:count], "patience": 100},
        "measure": {"measure": True},
    }


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    widths, batch_size = sampler.draw_widths(), sampler.draw_size(40, 250)
    # A last, shorter batch would double JAX's compilation time.
    row_count, epochs = sampler.draw_size(75, 30) * batch_size, sampler.draw_size(15, 1)
    workload = Workload("", tuple(widths), batch_size, row_count, "float32", 0)
    name = f"{'-'.join(map(str, widths))}, {epochs} × {row_count:,} rows, batch {batch_size}"
    data = workload.make_data()
    for interface, variant in generate_variants(sampler.is_large):
        ranvier_job = make_ranvier_job(variant, workload, *data, epochs)
        yield BenchmarkCase(
            interface, name, ranvier_job, {"jax": make_jax_job(variant, workload, epochs)}
        )
    baselines = {"jax, without it": make_jax_job(Variant(), workload, epochs)}
    for option, extra in list_options(*data).items():
        job = make_ranvier_job(Variant(), workload, *data, epochs, **extra)
        yield BenchmarkCase(f"train, {option}", name, job, baselines)
    workload = dataclasses.replace(workload, dtype="float64")
    job = make_ranvier_job(Variant(), workload, *workload.make_data(), epochs)
    baselines = {"jax": make_jax_job(Variant(), workload, epochs)}
    yield BenchmarkCase("train, float64", name, job, baselines)
