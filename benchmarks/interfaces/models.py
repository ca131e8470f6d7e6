"""Files, export and diagnosis of a `Network` and of an MLP."""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.neural_network import MLPRegressor

import ranvier as rv
from benchmarks.interfaces.cases import BenchmarkCase, ShapeSampler, format_shape

VERIFIED_ROWS = 250


def verify_onnx(path: Path, predict: Callable[[Any], Any], input_count: int) -> None:
    """Compare a baseline's graph with its model, as `rv.to_onnx` does."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)  # CatBoost declares a wrong output shape.
    X = np.random.default_rng(0).standard_normal((VERIFIED_ROWS, input_count), np.float32)
    session = onnxruntime.InferenceSession(path)
    [actual] = session.run(None, {session.get_inputs()[0].name: X})
    np.testing.assert_allclose(actual.ravel(), np.ravel(predict(X)), atol=1e-4)


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    yield from generate_network_cases(sampler)
    table, y = sampler.draw_table(sampler.draw_size(400, 3000), sampler.draw_size(6, 20), 0)
    X, hidden = np.ascontiguousarray(table), sampler.draw_widths()[1:-1][:2]
    yield from generate_mlp_file_cases(sampler.directory, X, y, hidden)

    # The unscaled inputs are a fault, so `diagnose` runs its trials and `repair` retrains.
    X, shape = X * 1000, format_shape(X)
    model = rv.MLPRegressor(hidden_layer_sizes=hidden[0], max_iter=30, random_state=0)
    fit = cache(partial(model.fit, X, y))
    for name, job in {
        "diagnose, MLPRegressor": partial(rv.diagnose, model, X, y),
        "repair, MLPRegressor": partial(rv.repair, model, X, y),
        "report, MLPRegressor": lambda: rv.report(model, X, y).html,
        "compare": partial(rv.compare, X, y),
    }.items():
        yield BenchmarkCase(name, shape, job, is_slow=True, prepare=fit)


def generate_network_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    """The baseline is PyTorch, with its loader that executes no code."""
    import torch

    net, directory = rv.Network(sampler.draw_widths(), output="softmax", seed=0), sampler.directory
    model, name = net.to_torch(), "-".join(map(str, net.sizes))
    save, load = partial(rv.save, net, directory / "net"), partial(rv.load, directory / "net")

    def save_torch() -> None:
        torch.save(model.state_dict(), directory / "torch")

    def load_torch() -> None:
        model.load_state_dict(torch.load(directory / "torch", weights_only=True))

    def export_torch() -> None:
        path, options = directory / "torch.onnx", {"dynamic_axes": {"X": [0]}, "dynamo": False}
        torch.onnx.export(
            model, torch.zeros(1, net.input_count), path, input_names=["X"], **options
        )
        verify_onnx(path, lambda X: model(torch.from_numpy(X)).detach().numpy(), net.input_count)

    save(), save_torch()
    yield BenchmarkCase("save, Network", name, save, {"torch": save_torch})
    yield BenchmarkCase("load, Network", name, load, {"torch": load_torch})
    export = partial(rv.to_onnx, net, directory / "net.onnx")
    yield BenchmarkCase("to_onnx, Network", name, export, {"torch": export_torch})


def generate_mlp_file_cases(
    directory: Path, X: Any, y: Any, hidden: list[int]
) -> Iterator[BenchmarkCase]:
    """Unlike a pickle, a skops file is loaded without executing code, as Ranvier's is."""
    from skops import io

    model, baseline = (
        cls(hidden_layer_sizes=hidden, max_iter=2).fit(X, y)
        for cls in (rv.MLPRegressor, MLPRegressor)
    )
    path, skops_path, name = directory / "mlp", directory / "skops", "-".join(map(str, hidden))
    save, dump = partial(rv.save, model, path), partial(io.dump, baseline, skops_path)
    save(), dump()
    load = partial(io.load, skops_path, io.get_untrusted_types(file=skops_path))
    yield BenchmarkCase("save, MLPRegressor", name, save, {"skops": dump})
    yield BenchmarkCase("load, MLPRegressor", name, partial(rv.load, path), {"skops": load})
    export = partial(rv.to_onnx, model, directory / "mlp.onnx")
    yield BenchmarkCase("to_onnx, MLPRegressor", name, export)
    yield BenchmarkCase("Network.from_sklearn", name, partial(rv.Network.from_sklearn, baseline))
