"""Each command in a new process, against an equivalent script that uses CatBoost."""

import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial

import polars as pl

from benchmarks.interfaces.cases import CATEGORIES, BenchmarkCase, ShapeSampler, format_shape

_SETUP = f"""
import catboost
import {{library}} as frames
table = frames.read_csv("{{file}}")
X, y = table[[name for name in table.columns if name != "y"]], table["y"].to_numpy()
categories = [name for name in X.columns if name.startswith("category")]
model = catboost.CatBoostRegressor(
    cat_features=categories, one_hot_max_size={len(CATEGORIES)}, verbose=False,
    allow_writing_files=False,
)
def write(columns):
    frame = frames.DataFrame(columns)
    frame.write_csv("out.csv") if hasattr(frame, "write_csv") else frame.to_csv("out.csv")
"""
_SCORE = "print(((model.predict(X[split:]) - y[split:]) ** 2).mean() ** 0.5)\n"
_LOAD = "model.load_model('baseline')\n"
TRAIN = (
    f"split = len(X) * 4 // 5\nmodel.fit(X[:split], y[:split])\n{_SCORE}"
    "model.fit(X, y).save_model('baseline')"
)
PREDICT = _LOAD + "write({'prediction': model.predict(X)})"
# A constant width is the cheapest conformal interval.
INTERVAL = _LOAD + "p = model.predict(X)\nwrite({'prediction': p, 'lower': p - 1, 'upper': p + 1})"
EXPLAIN = _LOAD + (
    "pool = catboost.Pool(X, cat_features=categories)\n"
    "values = model.get_feature_importance(pool, type='ShapValues')\n"
    "write({'prediction': values.sum(1), 'reason': abs(values[:, :-1]).argmax(1)})"
)
EVALUATE = f"{_LOAD}split = 0\n{_SCORE}"


def generate_cases(sampler: ShapeSampler) -> Iterator[BenchmarkCase]:
    counts = sampler.draw_size(400, 3000), sampler.draw_size(50, 300_000), sampler.draw_size(5, 300)
    table, y = sampler.draw_table(
        sum(counts[:2]), sampler.draw_size(6, 15), sampler.draw_size(2, 5)
    )
    table["y"] = y
    tables = {"train": table[: counts[0]], "test": table[counts[0] :], "few": table[-counts[2] :]}
    # CatBoost imports pandas anyway, and Polars is faster on a long file.
    library = "polars" if sampler.is_large else "pandas"

    def run_python(*arguments: str) -> None:
        subprocess.run(
            [sys.executable, *arguments], cwd=sampler.directory, check=True, capture_output=True
        )

    @cache
    def write_tables() -> None:
        for name, rows in tables.items():
            pl.from_pandas(rows).write_csv(sampler.directory / f"{name}.csv")

    def train_missing() -> None:
        write_tables()
        if not (sampler.directory / "model").exists():  # --only excluded the training case.
            training.ranvier_job(), training.baseline_jobs["catboost"]()

    def make_case(
        name: str, arguments: str = "", file: str = "", script: str = ""
    ) -> BenchmarkCase:
        """Time ``ranvier name arguments``, in which ``{}`` stands for the CSV ``file``."""
        command, *flags = name.split()
        words = command, *arguments.format(f"{file}.csv").split(), *flags
        job = partial(run_python, "-m", "ranvier", *words)
        source = _SETUP.format(library=library, file=f"{file}.csv") + script
        baselines = {"catboost": partial(run_python, "-c", source)} if script else {}
        shape = format_shape(tables[file]) if file else ""
        prepare = train_missing if arguments.startswith("model") else write_tables
        return BenchmarkCase(f"ranvier {name}", shape, job, baselines, True, prepare)

    yield (training := make_case("train", "{} --target y -o model", "train", TRAIN))
    yield make_case("predict", "model {} -o out.csv", "test", PREDICT)
    yield make_case("predict --interval 0.9", "model {} -o out.csv", "test", INTERVAL)
    yield make_case("predict --explain 1", "model {} -o out.csv", "few", EXPLAIN)
    yield make_case("evaluate", "model {}", "test", EVALUATE)
    yield make_case("export", "model -o model.onnx", "train")
    yield make_case("diagnose", "model {} --test few.csv", "train")
    yield make_case("compare", "{} --target y", "train")
    if not sampler.is_large:
        yield from map(make_case, ["demo", "activations", "--help"])
