"""Utilities for the scripts of the guide "Choosing an activation". Each writes one PNG file."""

import argparse
import io
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits

BLUE, ORANGE, GREEN, GREY = "#2563c9", "#e07b14", "#1f9370", "#6b7684"
COLORS = {"relu": BLUE, "tanh": ORANGE, "sigmoid": GREEN, "leaky_relu": GREY}
matplotlib.rcParams.update(
    {
        "axes.prop_cycle": matplotlib.cycler(color=[BLUE, ORANGE, GREEN, GREY]),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10.5,
        "legend.frameon": False,
    }
)


def parse_arguments(script, *required):
    """Parse the ``required`` positional arguments and --output, which is named after ``script``."""
    parser = argparse.ArgumentParser()
    for name in required:
        parser.add_argument(name)
    parser.add_argument("-o", "--output", default=f"{Path(script).stem}.png", metavar="PNG")
    return parser.parse_args()


def create_panels(count, height=2.7, **options):
    figure = Figure((8, height), layout="constrained")
    return figure, figure.subplots(1, count, **options)


def save_figure(figure, path):
    """Save ``figure`` to ``path`` as a palette PNG, which is a third of the size."""
    figure.savefig(buffer := io.BytesIO(), format="rgba", dpi=100)
    size = tuple(round(100 * inches) for inches in figure.get_size_inches())
    image = Image.frombytes("RGBA", size, buffer.getvalue()).convert("RGB")
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"Wrote {path}")


def load_scaled_digits():
    """Load 1,797 handwritten digits of 8 by 8 pixels, with zero mean and about unit variance."""
    X, y = load_digits(return_X_y=True)
    return (X - X.mean(axis=0)) / X.std(), y
