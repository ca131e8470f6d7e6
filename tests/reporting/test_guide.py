"""The scripts behind "Choosing an activation" run, and their output supports its claims."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import polars as pl
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "examples" / "activations"


def parse_numbers(output, pattern):
    return [float(match) for match in re.findall(pattern, output)]


def check_normalization_halves_dead_units(output):
    unnormalized, normalized = parse_numbers(output, r"(\d+) of 64 dead")
    return normalized < unnormalized / 2


def check_sigmoid_converges_slowest(output):
    relu, tanh, sigmoid = parse_numbers(output, r"sgd, \w+: (\d+) epochs at rate")
    return sigmoid > 2 * relu > tanh


def check_vanishing_gradient_ratios(output):
    _, small_tanh, _, relu, tanh, sigmoid = parse_numbers(output, r": (\S+) times")
    return max(small_tanh, sigmoid) < 1e-3 and min(relu, tanh) > 0.05


def check_high_rate_causes_dead_units(output):
    dead = parse_numbers(output, r"(?m)^relu at \S+ (\d+)% dead")
    return dead[0] < 5 and dead[-1] > 80


OUTPUT_CHECKS = {
    "neuron": lambda output: output.startswith("Wrote"),
    "logic_gates": lambda output: "AND 0 0 0 1\nOR 0 1 1 1\nNAND 1 1 1 0\nXOR 0 1 1 0" in output,
    "linear_collapse": lambda output: parse_numbers(output, r"at most (\S+)")[0] < 1e-5,
    "relu_approximation": lambda output: all(np.diff(parse_numbers(output, r" (0\.\d+)")) <= 0),
    "vanishing_gradient": check_vanishing_gradient_ratios,
    "dying_relu": check_high_rate_causes_dead_units,
    "batch_normalization": check_normalization_halves_dead_units,
    "sparsity": lambda output: np.less(20, parse_numbers(output, r"(\d+)%")).tolist() == [1, 0, 0],
    "convergence": check_sigmoid_converges_slowest,
    "population": lambda output: max(parse_numbers(output, r"RMSE (\S+)")) < 4,
    "prices": lambda output: np.subtract(*parse_numbers(output, r"R² (\S+)")) > 0.03,
    "digits": lambda output: min(parse_numbers(output, r"accuracy (\S+)%")) > 88,
}


@pytest.mark.parametrize("name", OUTPUT_CHECKS)
def test_script_prints_expected_output_and_saves_figure(name, tmp_path, monkeypatch, capsys, rng):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    area = rng.lognormal(4, 0.5, 300)
    pl.DataFrame({"area": area, "price": 2000 * area}).write_csv("houses.csv")
    monkeypatch.setattr(sys, "argv", [name, *["houses.csv", "price"] * (name == "prices")])
    with matplotlib.rc_context():
        runpy.run_path(str(SCRIPTS / f"{name}.py"))
    del sys.modules["common"]
    output = capsys.readouterr().out
    assert OUTPUT_CHECKS[name](output), output
    with Image.open(f"{name}.png") as image:
        assert len(image.getcolors()) > 20


def test_guide_figures_match_scripts():
    guide = (ROOT / "docs" / "choosing-an-activation.md").read_text("utf-8")
    assert set(re.findall(r"/(\w+)\.png", guide)) == set(OUTPUT_CHECKS)
    assert {path.stem for path in SCRIPTS.glob("*.py")} == {*OUTPUT_CHECKS, "common"}
