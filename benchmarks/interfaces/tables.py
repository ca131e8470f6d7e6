"""Reading and writing each file format, against Polars.

The files are regular, so the results are equal, although Ranvier also detects their layout.
"""

from collections.abc import Iterator
from functools import partial

import polars as pl

import ranvier as rv
from benchmarks.interfaces.cases import BenchmarkCase, ShapeSampler, format_shape
from ranvier.tables.reading import read_batches
from ranvier.tables.writing import write_batches

MAX_WORKBOOK_ROWS = 3000
FORMATS = {
    "csv": (pl.DataFrame.write_csv, pl.read_csv),
    "csv.gz": (partial(pl.DataFrame.write_csv, compression="gzip"), pl.read_csv),
    "parquet": (pl.DataFrame.write_parquet, pl.read_parquet),
    "jsonl": (pl.DataFrame.write_ndjson, pl.read_ndjson),
    "xlsx": (pl.DataFrame.write_excel, pl.read_excel),
}


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    counts = sampler.draw_size(400, 80_000), sampler.draw_size(6, 15), sampler.draw_size(2, 5)
    table = pl.from_pandas(sampler.draw_table(*counts)[0])
    for suffix, (write, read) in FORMATS.items():
        rows = table[:MAX_WORKBOOK_ROWS] if suffix == "xlsx" else table
        path, shape = sampler.directory / f"table.{suffix}", format_shape(rows)
        write_file = partial(write, rows, path)
        job, baselines = partial(rv.read_table, path), {"polars": partial(read, path)}
        yield BenchmarkCase(f"read_table, {suffix}", shape, job, baselines, prepare=write_file)
        if suffix in ("csv", "parquet"):
            scan = partial(getattr(pl, f"scan_{suffix}"), path)
            yield BenchmarkCase(
                f"read_batches, {suffix}",
                shape,
                lambda path=path: list(read_batches(path)),
                {"polars": lambda scan=scan: list(scan().collect_batches())},
                prepare=write_file,
            )
            job = partial(write_batches, [rows], path)
            yield BenchmarkCase(f"write_batches, {suffix}", shape, job, {"polars": write_file})
