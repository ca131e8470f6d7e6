"""Time prediction against ONNX Runtime, scikit-learn and CatBoost, and print Markdown tables."""

import argparse
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import ranvier as rv
from benchmarks.bulk_tables import BulkTable, generate_tables, load_tables
from benchmarks.common import (
    count_available_cores,
    describe_machine,
    draw_seed,
    format_markdown_table,
    measure_min_times,
)
from benchmarks.training.worker import wait_until_idle
from benchmarks.training.workloads import ODD_NAMES, Workload, generate_workloads

Job = Callable[[], object]
Row = dict[str, str]


def measure_call_seconds(job: Job, min_seconds: float) -> float:
    """Wait until other libraries' threads are idle, and return the mean time of repeated calls."""
    wait_until_idle()
    call_count, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < min_seconds:
        for _ in range(count := 1 + call_count // 4):
            job()
        call_count += count
    return seconds / call_count


def time_jobs(jobs: dict[object, Job], options: argparse.Namespace) -> dict[object, float]:
    timers = {key: partial(measure_call_seconds, job, options.seconds) for key, job in jobs.items()}
    return measure_min_times(timers, options.rounds)


def create_onnx_session(net: rv.Network, threads: int):
    """Load ``net`` as a graph of Gemm and activation nodes, with all graph optimisations on."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, initializers, tensor = [], [], "X"
    for index, arrays in enumerate(zip(net.weights, net.biases, strict=True)):
        names = f"weights{index}", f"biases{index}"
        initializers += map(numpy_helper.from_array, arrays, names, strict=True)
        nodes.append(helper.make_node("Gemm", [tensor, *names], [f"preactivations{index}"]))
        op_type, tensor = "Relu" if index < len(net.weights) - 1 else "Softmax", f"outputs{index}"
        nodes.append(helper.make_node(op_type, [f"preactivations{index}"], [tensor]))
    value_infos = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])]
        for name, width in (("X", net.sizes[0]), (tensor, net.sizes[-1]))
    ]
    graph = helper.make_graph(nodes, "net", *value_infos, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(
        model.SerializeToString(), settings, providers=["CPUExecutionProvider"]
    )


def compare_with_onnx(
    workload: Workload, options: argparse.Namespace
) -> Iterator[tuple[Row, float]]:
    net = rv.Network(workload.widths, output="softmax", seed=workload.seed)
    sessions = {count: create_onnx_session(net, count) for count in {1, count_available_cores()}}
    rng = np.random.default_rng(workload.seed)
    for row_count in options.rows:
        X = rng.standard_normal((row_count, net.sizes[0]), np.float32)
        np.testing.assert_allclose(
            net(X[:500]), sessions[1].run(None, {"X": X[:500]})[0], atol=1e-4
        )
        # On a large input one thread is never fastest, and would dominate the run time.
        thread_counts = [max(sessions)] if row_count * net.parameter_count > 5e9 else sessions
        jobs = {count: partial(sessions[count].run, None, {"X": X}) for count in thread_counts}
        seconds = time_jobs({"ranvier": partial(net, X), **jobs}, options)
        ranvier_time = seconds.pop("ranvier")
        onnx_time, threads = min((elapsed, count) for count, elapsed in seconds.items())
        row = {
            "net": "-".join(map(str, net.sizes)),
            "rows": f"{row_count:,}",
            "ONNX Runtime, µs": f"{onnx_time * 1e6:,.1f} ({threads})",
            "ranvier, µs": f"{ranvier_time * 1e6:,.1f}",
            "ratio": f"{onnx_time / ranvier_time:.2f}×",
        }
        yield row, onnx_time / ranvier_time


def time_networks(options: argparse.Namespace) -> list[Row]:
    workloads = [
        workload
        for workload in generate_workloads("float32", options.seed)
        if workload.name in options.nets
    ]
    rows, ratios = zip(
        *(pair for net in workloads for pair in compare_with_onnx(net, options)), strict=True
    )
    return [*rows, {"net": "geometric mean", "ratio": f"{geometric_mean(ratios):.2f}×"}]


def compare_estimators(
    name: str, baseline, estimator, tables: list, options: argparse.Namespace
) -> Iterator[Row]:
    for X in tables:
        models = {"baseline": baseline, "ranvier": estimator}
        seconds = time_jobs(
            {key: partial(model.predict, X) for key, model in models.items()}, options
        )
        yield {
            "estimator": type(estimator).__name__,
            "baseline": name,
            "rows": f"{len(X):,}",
            "baseline, µs": f"{seconds['baseline'] * 1e6:,.1f}",
            "ranvier, µs": f"{seconds['ranvier'] * 1e6:,.1f}",
            "ratio": f"{seconds['baseline'] / seconds['ranvier']:.2f}×",
        }


def time_mlp(options: argparse.Namespace) -> list[Row]:
    from sklearn.datasets import load_digits
    from sklearn.neural_network import MLPClassifier

    X, y = load_digits(return_X_y=True)
    with warnings.catch_warnings(action="ignore"):
        models = [cls(max_iter=5).fit(X / 16, y) for cls in (MLPClassifier, rv.MLPClassifier)]
    tables = [np.resize(X / 16, (count, X.shape[1])) for count in options.rows]
    return [*compare_estimators("scikit-learn", *models, tables, options)]


def time_tabular(options: argparse.Namespace) -> list[Row]:
    """Time both at default settings, on ten numeric and five categorical pandas columns."""
    import pandas as pd
    from catboost import CatBoostClassifier

    rng, row_count = np.random.default_rng(options.seed), max(2000, *options.rows)
    numbers = {f"number {index}": rng.normal(size=row_count) for index in range(10)}
    texts = {f"text {index}": rng.choice(list("abcdefgh"), row_count) for index in range(5)}
    X = pd.DataFrame(numbers | texts)
    y = X["number 0"] * X["number 1"] + (X["text 0"] < "d") > rng.normal(size=row_count)
    baseline = CatBoostClassifier(cat_features=list(texts), verbose=0, allow_writing_files=False)
    models = [model.fit(X[:2000], y[:2000]) for model in (baseline, rv.TabularClassifier())]
    return [
        *compare_estimators("CatBoost", *models, [X[:count] for count in options.rows], options)
    ]


def compare_bulk_prediction(
    table: BulkTable, options: argparse.Namespace
) -> Iterator[tuple[Row, float]]:
    """Fit both at default settings, and time them for each frame type and thread count."""
    import polars as pl
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, texts = table.X, list(table.X.select_dtypes(exclude=["number", "bool"]))
    baseline_type = CatBoostRegressor if table.is_regression else CatBoostClassifier
    baseline = baseline_type(cat_features=texts, verbose=0, allow_writing_files=False)
    estimator = rv.TabularRegressor() if table.is_regression else rv.TabularClassifier()
    for model in (baseline, estimator):
        model.fit(X, table.y)
    rows = X.sample(options.bulk_rows, replace=True, random_state=options.seed, ignore_index=True)
    frames = {"pandas": rows, "Polars": pl.from_pandas(rows)}
    for dtype in ("object", "category") if texts else ():
        frames[f"pandas, {dtype}"] = rows.astype(dict.fromkeys(texts, dtype))
    for (name, frame), threads in product(frames.items(), options.threads):
        jobs = {
            "baseline": partial(baseline.predict, frame, thread_count=threads),
            "ranvier": partial(estimator.set_params(n_jobs=threads).predict, frame),
        }
        seconds = time_jobs(jobs, options)
        ratio = seconds["baseline"] / seconds["ranvier"]
        row = {
            "table": table.name,
            "training rows": f"{len(X):,}",
            "numbers + strings": f"{X.shape[1] - len(texts)} + {len(texts)}",
            "frame": name,
            "threads": str(threads),
            "CatBoost, µs per row": f"{seconds['baseline'] / len(frame) * 1e6:.2f}",
            "ranvier, µs per row": f"{seconds['ranvier'] / len(frame) * 1e6:.2f}",
            "ratio": f"{ratio:.2f}×",
        }
        yield row, ratio


def time_bulk_prediction(options: argparse.Namespace) -> list[Row]:
    tables = load_tables(options.data) if options.data else generate_tables(options.seed)
    selected = (table for table in tables if not options.tables or table.name in options.tables)
    rows, ratios = zip(
        *(pair for table in selected for pair in compare_bulk_prediction(table, options)),
        strict=True,
    )
    summary = {"geometric mean": geometric_mean(ratios), "worst": min(ratios)}
    return [*rows, *({"table": name, "ratio": f"{ratio:.2f}×"} for name, ratio in summary.items())]


def main() -> None:
    groups = {
        "networks": time_networks,
        "perceptron": time_mlp,
        "tabular": time_tabular,
        "bulk": time_bulk_prediction,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prediction", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", choices=groups, default=list(groups), help="what to time")
    add("--nets", nargs="+", default=ODD_NAMES, help="as in training")
    add("--rows", nargs="+", type=int, default=[1, 32, 100_000], help="the batch sizes")
    add("--bulk-rows", type=int, default=200_000, help="the batch size of the bulk group")
    add("--threads", nargs="+", type=int, default=[1, 2], help="of the bulk group")
    add("--data", type=Path, help="the bulk group's tables, as for benchmarks.tabarena")
    add("--tables", nargs="+", help="a subset of the bulk group's tables")
    add("--rounds", type=int, default=3, help="timings per implementation")
    add("--seconds", type=float, default=0.05, help="the minimum duration of a timing")
    add("--seed", type=int, default=draw_seed(), help="seeds the shapes, data and weights")
    options = parser.parse_args()
    for name in options.groups:
        print(format_markdown_table(groups[name](options)), end="\n\n", flush=True)
    libraries = ["numpy", "onnxruntime", "scikit-learn", "ranvier"]
    print(f"Seed {options.seed}. {describe_machine(libraries)}")


if __name__ == "__main__":
    main()
