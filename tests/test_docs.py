"""Every code block in the manual runs, and every relative link resolves."""

import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ranvier.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
SUBPROCESS_PAGES = ("README.md", "architecture.md", "custom-activations.md")
"""The README shows a first import, and the others register names."""


def read_code(page, language):
    blocks = CODE_BLOCK.findall(page.read_text("utf-8"))
    return "".join(code for block_language, code in blocks if block_language == language)


def parametrize_pages(language):
    pages = [page for page in PAGES if read_code(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def test_every_code_block_is_executed_or_is_output():
    """tests/activations runs the pycon blocks, and .ci/run mirrors the README's sh blocks."""
    unexecuted = [
        (page.name, language)
        for page in PAGES
        for language, _ in CODE_BLOCK.findall(page.read_text("utf-8"))
        if language not in ("python", "console", "text")
        and not (language == "pycon" and page.name.endswith("activations.md"))
    ]
    assert unexecuted == [("README.md", "sh")] * 2


@parametrize_pages("python")
@pytest.mark.filterwarnings("ignore")  # Some examples demonstrate a warning.
@pytest.mark.usefixtures("dask_config")
def test_python_blocks_run(python, page, tmp_path, monkeypatch):
    (tmp_path / "sales.csv").write_text("town,price\nnorth,1.5\nsouth,2.5\n")
    code = read_code(page, "python")
    if page.name in SUBPROCESS_PAGES:
        python.run(f"import os\nos.chdir({str(tmp_path)!r})\n{code}")
    else:
        monkeypatch.chdir(tmp_path)
        exec(code, {"__name__": "__main__"})


@parametrize_pages("console")
@pytest.mark.usefixtures("minimal_training")
def test_console_commands_succeed(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    area = np.linspace(40, 200, 60).round()
    table = pl.DataFrame({"area": area, "price": area * 5000.5, "species": area > 99})
    commands = re.findall(r"^\$ (.*)", read_code(page, "console"), re.MULTILINE)
    for name in set(re.findall(r"\w+\.csv", " ".join(commands))):
        table.write_csv(name)
    for command in commands:
        program, *arguments = shlex.split(command)
        with pytest.raises(SystemExit) as exit_info:
            main(arguments)
        assert (program, exit_info.value.code) == ("ranvier", 0), capsys.readouterr().err


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in RELATIVE_LINK.findall(page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors
