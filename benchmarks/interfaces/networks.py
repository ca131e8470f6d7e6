"""The methods of `Network`."""

import copy
import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import sparse, special

import ranvier as rv
from benchmarks.common import count_available_cores
from benchmarks.interfaces.cases import BenchmarkCase, ShapeSampler
from benchmarks.prediction import create_onnx_session
from benchmarks.training.trainers.with_torch import compute_batch_loss


def trace_in_numpy(net: rv.Network, X: np.ndarray) -> list[np.ndarray]:
    outputs = [X]
    for weights, biases in zip(net.weights, net.biases, strict=True):
        z, is_last = outputs[-1] @ weights + biases, weights is net.weights[-1]
        outputs += z, special.softmax(z, axis=1) if is_last else np.maximum(z, 0)
    return outputs


def generate_conversion_cases(net: rv.Network, name: str) -> Iterator[BenchmarkCase]:
    """Each conversion is a copy, so the baseline copies the equivalent PyTorch model."""
    model = net.to_torch()
    for interface, job in {
        "net.copy": net.copy,
        "net.to_torch": net.to_torch,
        "Network.from_torch": partial(rv.Network.from_torch, model),
    }.items():
        yield BenchmarkCase(interface, name, job, {"torch": partial(copy.deepcopy, model)})


def generate_display_cases(
    net: rv.Network, name: str, history: rv.History
) -> Iterator[BenchmarkCase]:
    yield BenchmarkCase("net.summary", name, net.summary)
    for prefix, subject in {"net": net, "history": history, "act": rv.activations.gelu}.items():
        yield BenchmarkCase(f"{prefix}.plot", name, lambda x=subject: x.plot(Figure().subplots()))


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    widths, row_count = sampler.draw_widths(), sampler.draw_size(30, 8000)
    net, name = rv.Network(widths, output="softmax", seed=0), "-".join(map(str, widths))
    X = sampler.rng.standard_normal((row_count, widths[0]), np.float32)
    y = np.arange(row_count) % widths[-1]
    layers = {"torch": lambda: [torch.nn.Linear(*pair) for pair in itertools.pairwise(widths)]}
    create = partial(rv.Network, widths, output="softmax")
    yield BenchmarkCase("Network(...)", name, create, layers)
    yield BenchmarkCase("Network(..., seed=0)", name, partial(create, seed=0), layers)
    yield from generate_conversion_cases(net, name)
    yield from generate_display_cases(net, name, rv.train(net.copy(), X, y, warn=False))

    sessions = {
        f"onnxruntime ({n})": create_onnx_session(net, n) for n in {1, count_available_cores()}
    }
    for batch in (X[:1], X):
        baselines = {
            key: partial(session.run, None, {"X": batch}) for key, session in sessions.items()
        }
        baselines["numpy"] = partial(trace_in_numpy, net, batch)
        yield BenchmarkCase(
            "net(X)", f"{name}, {len(batch):,} rows", partial(net, batch), baselines
        )

    name = f"{name}, {row_count:,} rows"
    csr = sparse.random_array(X.shape, density=0.05, format="csr", dtype="f", rng=sampler.rng)
    baselines["numpy"] = partial(trace_in_numpy, net, csr)
    baselines |= {
        key: lambda session=session: session.run(None, {"X": csr.toarray()})
        for key, session in sessions.items()
    }
    yield BenchmarkCase("net(X), sparse", name, partial(net, csr), baselines)
    yield BenchmarkCase(
        "net.trace", name, partial(net.trace, X), {"numpy": partial(trace_in_numpy, net, X)}
    )
    pairs = zip(net.weights, net.biases, strict=True)
    tensors = [torch.tensor(array, requires_grad=True) for pair in pairs for array in pair]
    data = torch.from_numpy(X), torch.from_numpy(y)
    baselines = {
        "torch": lambda: torch.autograd.grad(compute_batch_loss(tensors, *data, "relu"), tensors)
    }
    yield BenchmarkCase("net.gradients", name, partial(net.gradients, X, y), baselines)
