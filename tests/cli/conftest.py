import io
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from ranvier.cli import main


class CliResult(NamedTuple):
    status: int
    output: str
    error: str

    @property
    def table(self):
        assert self.status == 0, self.error
        return pl.read_csv(io.StringIO(self.output), infer_schema_length=None)

    @property
    def error_message(self):
        """The single line that a failed command printed on standard error."""
        assert self.status in (1, 2)
        assert self.error.count("\n") == 1
        return self.error


def make_shops(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(20, 200, row_count).round(1), rng.choice(["north", "south"], row_count)
    veneer = rng.choice(["brick", "None", ""], row_count)
    rent = area * np.where(town == "north", 900, 1500) + 100_000 * (veneer == "None")
    columns = {
        "ShopId": range(row_count),
        "Name": [f"The shop at number {row}" for row in range(row_count)],
        "area": area,
        "town": town,
        "veneer": pl.Series(veneer).replace("", None),
        "rent": (rent + rng.normal(0, 4000, row_count)).round(2),
    }
    return pl.DataFrame(columns)


@pytest.fixture
def shops(tmp_path, monkeypatch):
    """The table in shops.csv, in the working directory."""
    monkeypatch.chdir(tmp_path)
    frame = make_shops()
    frame.write_csv("shops.csv")
    return frame


@pytest.fixture
def new_shops():
    return make_shops(200, seed=1)


@pytest.fixture
def ranvier(capsys, shops):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        return CliResult(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The files of a regressor of "rent" and a classifier of "town", as the command saves them.

    Only the regressor has a report.
    """
    directory = tmp_path_factory.mktemp("models")
    make_shops().write_csv(directory / "shops.csv")
    paths = {target: str(directory / f"{target}.safetensors") for target in ("rent", "town")}
    for target, path in paths.items():
        options = ["--target", target, "--effort", "fast", "-o", path]
        options += ["--no-report"] * (target == "town")
        with pytest.raises(SystemExit, match="0"):
            main(["train", str(directory / "shops.csv"), *options])
    return paths
