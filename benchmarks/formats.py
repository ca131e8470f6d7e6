"""Time saving, loading and export of a large ensemble, and its predictions in ONNX Runtime.

Run ``python -m benchmarks.formats``. Everything runs on one thread.
"""

import dataclasses
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import ranvier as rv
from benchmarks.common import describe_machine, format_markdown_table, measure_min_times
from ranvier.engine.embedding import Embedding
from ranvier.recipe import Plain

MEMBER_COUNT, CATEGORY_COUNT, ROUNDS = 30, 50_000, 3


def make_large_model() -> tuple[rv.TabularClassifier, pl.DataFrame]:
    """Build an ensemble with random weights, whose values do not affect the run time."""
    rng, row_count = np.random.default_rng(0), 2 * CATEGORY_COUNT
    values = [f"Value {number}" for number in range(10)]
    table = pl.DataFrame(
        {f"number {index}": rng.normal(size=row_count) for index in range(14)}
        | {f"kind {index}": rng.choice(values, row_count) for index in range(5)}
        | {"shop": [f"Shop {row % CATEGORY_COUNT}" for row in range(row_count)]}
    )
    model = rv.TabularClassifier(plain=Plain((), epochs=1), columns={"shop": "category"}, n_jobs=1)
    ensemble = model.fit(table, table["number 0"] > 0).ensemble_
    counts, widths = ensemble.binning.counts, np.where(model.encoder_.categories, 6, 4)
    members = []
    for seed in range(MEMBER_COUNT):
        embedding = Embedding(rng.normal(size=(counts.sum(), 6)), counts, widths)
        net = rv.Network([widths.sum(), 128, 128, 2], seed=seed, embedding=embedding)
        members.append(
            dataclasses.replace(ensemble.members[0], network=net, weight=1 / MEMBER_COUNT)
        )
    model.ensemble_ = dataclasses.replace(ensemble, members=tuple(members))
    return model, table


def time_jobs(jobs: dict) -> dict[str, str]:
    timers = {name: partial(timeit.timeit, job, number=1) for name, job in jobs.items()}
    times = measure_min_times(timers, ROUNDS)
    return {name: f"{seconds * 1000:,.1f} ms" for name, seconds in times.items()}


def main(directory: Path) -> None:
    model, table = make_large_model()
    model_path, onnx_path = directory / "model", directory / "model.onnx"
    jobs = {
        "save": partial(rv.save, model, model_path),
        "load": partial(rv.load, model_path),
        "to_onnx": partial(rv.to_onnx, model, onnx_path),
    }
    print(describe_machine(["onnxruntime", "safetensors"]), end="\n\n")
    times = time_jobs(jobs) | {"file": f"{model_path.stat().st_size / 1e6:.0f} MB"}
    print(format_markdown_table([times]), end="\n\n")

    import onnxruntime  # After to_onnx, which turns its telemetry off.

    options, rows = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_path, options)
    for row_count in (1, 10_000):
        batch = table[:row_count]
        uppercase_batch = batch.with_columns(pl.col("shop").str.to_uppercase())
        feeds = (
            {column.name: column.to_numpy() for column in frame}
            for frame in (batch, uppercase_batch)
        )
        jobs = {
            "predict_proba": partial(model.predict_proba, batch),
            "ONNX Runtime": partial(session.run, None, next(feeds)),
            "with one column in upper case": partial(session.run, None, next(feeds)),
        }
        rows.append({"rows": f"{row_count:,}"} | time_jobs(jobs))
    print(format_markdown_table(rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
