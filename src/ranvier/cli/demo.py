"""`ranvier demo`: write an example dataset to a file, train on it, and write the report."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from typer import Context

from ranvier.cli.terminal import print_stdout
from ranvier.cli.train import train

FILE_STEM = "bike-rentals"
TARGET = "rentals"
_ROW_COUNT = 1500
_WEATHER_FACTORS = {"clear": 1.0, "cloudy": 0.85, "rain": 0.4}


def demo(context: Context) -> None:
    """Write an example dataset to the current directory, train on it, and write the report."""
    path = _write_without_overwriting(_create_csv())
    model_path = next(
        f"{stem}.safetensors"
        for stem in _generate_stems()
        if not any(os.path.lexists(stem + suffix) for suffix in (".safetensors", ".html"))
    )
    print_stdout(f"{path} holds simulated bike rentals per hour.")
    print_stdout("The peak hours depend on the day, which a linear model cannot represent.")
    context.obj = ["train", str(path), "--target", TARGET, "--effort", "fast", "-o", model_path]
    print_stdout(f"Running: ranvier {' '.join(context.obj)}")
    print_stdout()
    train(context, str(path), TARGET, output=model_path, effort="fast")


def _create_csv() -> bytes:
    import numpy as np
    import polars as pl

    from ranvier.typing import Array

    def compute_peak(values: Array, center: float, width: float) -> Array:
        return np.asarray(np.exp(-0.5 * ((values - center) / width) ** 2))

    rng = np.random.default_rng(0)
    day = rng.choice(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], _ROW_COUNT)
    hour = rng.integers(24, size=_ROW_COUNT)
    weather = rng.choice(list(_WEATHER_FACTORS), _ROW_COUNT, p=[0.55, 0.3, 0.15])
    temperature = rng.normal(17, 8, _ROW_COUNT).round(1)
    wind_speed = rng.gamma(3, 4, _ROW_COUNT).round(1)

    commuting = 420 * compute_peak(hour, 8, 1.2) + 480 * compute_peak(hour, 17.5, 1.6)
    leisure = compute_peak(hour, 14, 3.5)
    demand = 15 + np.where(np.isin(day, ["Sat", "Sun"]), 450 * leisure, commuting + 90 * leisure)
    demand *= compute_peak(temperature, 22, 12) * np.exp(-wind_speed / 80)
    demand *= np.array([_WEATHER_FACTORS[name] for name in weather])
    columns = {
        "day": day,
        "hour": hour,
        "weather": weather,
        "temperature": temperature,
        "wind_speed": wind_speed,
        TARGET: rng.poisson(demand * rng.lognormal(0, 0.12, _ROW_COUNT)),
    }
    return pl.DataFrame(columns).write_csv().encode()


def _generate_stems() -> Iterator[str]:
    yield FILE_STEM
    yield from (f"{FILE_STEM}-{counter}" for counter in itertools.count(2))


def _write_without_overwriting(content: bytes) -> Path:
    """Return the first path that is unused, which is then written, or already holds ``content``."""
    for stem in _generate_stems():
        if not os.path.lexists(path := Path(f"{stem}.csv")):
            with path.open("xb") as file:
                file.write(content)
            break
        if path.is_file() and path.read_bytes() == content:
            break
    return path
