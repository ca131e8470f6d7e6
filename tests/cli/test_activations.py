"""`ranvier activations`, its plot, and the reference page built from the same metadata."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from ranvier import activations
from ranvier.cli import main
from ranvier.reporting.activations import plot_curves

SCRIPT = Path(__file__).parents[2] / "docs" / "activation_reference.py"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["activations", *arguments])
        return exit.value.code, *capsys.readouterr()

    return run


def test_table_has_a_row_per_activation(run):
    status, output, _ = run()
    _, *rows = (re.split(r"  +", line) for line in output.splitlines())
    assert status == 0
    assert [row[0] for row in rows] == activations.names()
    assert ["sigmoid", "0 to 1", "0.25", "no", "both", activations.sigmoid.facts.formula] in rows
    assert not list(Path().iterdir())


def test_only_option_filters_activations_and_prints_details(run):
    _, output, _ = run("--only", "Swish", "--only", "leaky_relu")
    assert activations.silu.facts.problems in output
    assert "slope=0.01" in output
    assert "softmax" not in output


@pytest.mark.parametrize(
    ("arguments", "name", "signature"),
    [
        ([], "activations.png", b"\x89PNG"),
        (["a.svg"], "a.svg", b"<?xml"),
        (["b"], "b.png", b"\x89"),
    ],
)
def test_plot_writes_an_image(run, arguments, name, signature):
    status, output, _ = run("--only", "relu", "--plot", *arguments)
    assert status == 0
    assert output.endswith(f"Wrote {name}\n")
    assert Path(name).read_bytes().startswith(signature)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--only", "sigmiod"], 1, "did you mean 'sigmoid'"),
        (["relu"], 2, "--only relu"),
        (["--only", "relu", "--plot", "a.txt"], 1, "'txt' is not supported"),
        (["--only", "relu", "--plot", "missing/a.png"], 1, "No such file"),
    ],
)
def test_user_error_is_one_line(run, arguments, status, message):
    code, _, error = run(*arguments)
    assert code == status
    assert message in error
    assert error.count("\n") == 1


def test_each_panel_shows_the_function_and_its_derivative():
    def get_curve(panel, label):
        return next(line.get_data() for line in panel.lines if line.get_label() == label)

    tanh, softmax, step = plot_curves(
        [activations.tanh, activations.softmax, activations.step]
    ).axes
    x, value = get_curve(tanh, "function")
    np.testing.assert_allclose(value, np.tanh(x))
    np.testing.assert_allclose(get_curve(tanh, "derivative")[1], np.cosh(x) ** -2)
    np.testing.assert_allclose(get_curve(softmax, "derivative")[1], np.cosh(x / 2) ** -2 / 4)
    assert np.isnan(get_curve(step, "function")[1]).sum() == 1


def test_table_does_not_import_matplotlib(python):
    python.run("""
        import sys
        from ranvier.cli.activations import activations
        activations()
        assert "matplotlib" not in sys.modules
    """)


def test_reference_page_is_current():
    script = runpy.run_path(str(SCRIPT))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render_page"](), f"run {SCRIPT}"
    assert script["IMAGE"].exists()
