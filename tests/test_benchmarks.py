"""The benchmarks use internal names, which must still exist. No benchmark is timed here."""

import ast
import importlib
import json
import pkgutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from text_tables import make_reviews

ROOT = Path(__file__).parents[1]
SOURCE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "benchmarks").rglob("*.py"))
}
OPTIONAL_MODULES = {"catboost", "jax", "lightgbm", "optax", "shap", "torch", "resource"}
"""Baselines that the `test` extra does not install, and a module that Windows lacks."""


@pytest.fixture(autouse=True)
def add_root_to_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


@pytest.mark.parametrize("module_name", SOURCE_PATHS)
def test_benchmark_module_imports(module_name):
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_MODULES:
            raise
        pytest.skip(f"{error.name} is not installed")
    assert Path(module.__file__) == SOURCE_PATHS[module_name]


def test_names_imported_from_ranvier_exist():
    """This includes imports inside functions, and in modules that need an absent baseline."""
    names = {
        f"{node.module}.{alias.name}"
        for path in SOURCE_PATHS.values()
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "ranvier"
        for alias in node.names
    }
    assert names
    for name in sorted(names):
        assert pkgutil.resolve_name(name) is not None


def test_ablations_patch_existing_names():
    from benchmarks.tabular.ablation import ABLATIONS
    from ranvier.recipe.presets import PRESETS

    original = dict(PRESETS)
    for create_patch in ABLATIONS.values():
        with create_patch():  # Raises if a field or attribute does not exist.
            pass
    assert original == PRESETS


def test_benchmarks_do_not_print_data_warnings(python):
    result = python.run("""
        import warnings
        import benchmarks
        from ranvier.exceptions import ExcludedColumnWarning
        warnings.warn("hidden", ExcludedColumnWarning)
        warnings.warn("visible")
    """)
    assert "visible" in result.stderr
    assert "hidden" not in result.stderr


def test_elo_gives_400_points_for_odds_of_10():
    from benchmarks.tabarena.standings import compute_elo

    # 9 wins and 2 ties count as 10 wins to 1.
    errors = pd.DataFrame({"RF (default)": [2.0] * 11, "other": [1.0] * 9 + [2.0] * 2})
    assert compute_elo(errors).tolist() == pytest.approx([1000, 1400], abs=0.5)


@pytest.mark.usefixtures("short_training")
def test_tabarena_records_fits_and_resumes(tmp_path, rng, capsys):
    from benchmarks.tabarena.__main__ import main
    from benchmarks.tabarena.standings import SELECTED_METHODS

    x = rng.normal(size=300)
    targets = {
        "regression": x,
        "binary": x > rng.normal(size=len(x)),
        "multiclass": np.digitize(x, [-0.5, 0.5]),
    }
    for task, y in targets.items():
        table = pd.DataFrame({"x": x, "target": y, "is_test": np.arange(len(x)) < 100})
        table.to_parquet(tmp_path / f"{task}.parquet")
    (tmp_path / "index.json").write_text(json.dumps({task: {"task": task} for task in targets}))
    scores = [
        (task, method, 5 + rng.random(), 9) for task in targets for method in SELECTED_METHODS
    ]
    published = pd.DataFrame(scores, columns=["name", "method", "metric_error", "time_train_s"])
    published.to_csv(tmp_path / "published_scores.csv")
    results, plot = tmp_path / "results.jsonl", tmp_path / "plot.png"
    arguments = [str(tmp_path), "--effort", "fast", "--set", "depth=1", "--results", str(results)]
    main(arguments)
    summary, records = capsys.readouterr().out, pd.read_json(results, lines=True)
    assert "Ranvier (fast, depth=1)" in summary
    assert summary.count("3 of 3") == len(SELECTED_METHODS)
    assert (records["error"] < 0.5).all()
    assert records["coverage"].notna().tolist() == [True, False, False]
    for task in targets:
        (tmp_path / f"{task}.parquet").unlink()
    main([*arguments, "--plot", str(plot)])
    assert capsys.readouterr().out == summary
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_realistic_splits_follow_table_kind():
    from benchmarks.realistic.protocol import split_table

    table = pl.DataFrame({"time": range(100)})
    ((training, test),) = split_table(table, "temporal", "time")
    assert (training["time"].max(), test["time"].min(), len(test)) == (74, 75, 25)
    folds = split_table(table, "wide", None)
    assert pl.concat(fold.test for fold in folds).sort("time").equals(table)
    assert all(pl.concat(fold).n_unique() == len(table) for fold in folds)


@pytest.mark.usefixtures("short_training")
@pytest.mark.parametrize("peer_options", [["--recorded-peer"], []])
def test_realistic_prints_error_ratio(tmp_path, capsys, peer_options):
    from benchmarks.realistic.__main__ import main

    if not peer_options:
        pytest.importorskip("lightgbm")
    make_reviews(300).select("review", "size", target="score").write_parquet(tmp_path / "a.parquet")
    (tmp_path / "index.json").write_text(json.dumps({"a": {"task": "regression", "kind": "text"}}))
    (tmp_path / "scores.csv").write_text("dataset,model,error\na,lightgbm,2\n")
    main([str(tmp_path), "--effort", "fast", *peer_options])
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("| a "))
    error, peer_error, ratio = map(float, row.split("|")[2:5])
    assert ratio == pytest.approx(error / peer_error, abs=1e-3)
    assert (peer_error == 2) == bool(peer_options)


def test_interface_baseline_is_the_fastest_that_is_as_accurate():
    from benchmarks.interfaces.runner import choose_baseline

    seconds = {"fast": 1, "medium": 2, "slow": 3}
    assert choose_baseline(seconds, {}) == "fast"
    assert choose_baseline(seconds, {"fast": 1.2, "medium": 1.04, "slow": 0.9}) == "medium"
    assert choose_baseline(seconds, {"fast": 1.3, "medium": 1.2, "slow": 1.1}) == "slow"
