"""Softmax, a custom function and three random ones. `benchmarks.activations` has them all."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from benchmarks.activations import with_ranvier
from benchmarks.activations.cases import ActivationCase
from benchmarks.activations.runner import BASELINES
from benchmarks.interfaces.cases import BenchmarkCase, ShapeSampler
from ranvier import activations

NAMES = [x for x in activations.names() if isinstance(activations.get(x), activations.Elementwise)]


@activations.define
def snake(x):
    return x + np.sin(x) ** 2


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    size = sampler.draw_size(300, 2_000_000)
    for name in [*sampler.rng.choice(NAMES, 3, replace=False).tolist(), "softmax", "log_softmax"]:
        for is_derivative in (False, True):
            layout = () if name in NAMES else (sampler.draw_size(5, 30), 1)
            case = ActivationCase(name, is_derivative, "float32", size, *layout)
            calls = {
                key: make(case) for key, make in {"": with_ranvier.make_call, **BASELINES}.items()
            }
            jobs = {key: partial(call[0], *call[1]) for key, call in calls.items() if call}
            yield BenchmarkCase(f"act.{case.label}", f"{size:,}", jobs.pop(""), jobs)
    x = sampler.rng.standard_normal(size, np.float32)
    compiled, device_x = jax.jit(lambda x: x + jax.numpy.sin(x) ** 2), jax.device_put(x)
    jobs = {
        "numpy": lambda: x + np.sin(x) ** 2,
        "jax": lambda: compiled(device_x).block_until_ready(),
    }
    yield BenchmarkCase("act.define, a call", f"{size:,}", partial(snake, x), jobs)
