"""A diagram of a network's layers, with the input layer at the top."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ranvier.plotting.axes import BLUE, GREY, ORANGE
from ranvier.typing import Array

MAX_UNITS = 8
_MIN_EDGE_WIDTH, _MAX_EDGE_WIDTH = 0.15, 2.2


class DiagramLayer(NamedTuple):
    name: str
    subtitle: str
    unit_count: int
    color: str
    note: str
    dead_fraction: float = 0.0
    """The fraction of the units that are drawn hollow."""


def draw_network(
    ax: Axes, layers: Sequence[DiagramLayer], weights: Sequence[Array] | None = None
) -> None:
    """Draw the first `MAX_UNITS` units of each of ``layers``, and the edges between them.

    With ``weights``, an edge is blue if positive and orange if negative, and its width is its
    magnitude relative to the largest one drawn in its layer.
    """
    positions = []
    for y, layer in enumerate(layers):
        count, color = min(layer.unit_count, MAX_UNITS), layer.color
        dead_count = round(count * layer.dead_fraction)
        xs = np.arange(count) - (count - 1) / 2
        positions.append([(x, y) for x in xs])
        face_colors = [color] * (count - dead_count) + ["white"] * dead_count
        ax.scatter(xs, [y] * count, 120, face_colors, edgecolors=color, lw=1.5, zorder=3)
        ax.text(-4.3, y, layer.name, ha="right", va="bottom", weight="bold")
        ax.text(-4.3, y + 0.04, layer.subtitle, ha="right", va="top", color=GREY)
        ax.text(4.3, y, layer.note, va="center", color=color, weight="bold", size="small")
    edges = [edge for pair in itertools.pairwise(positions) for edge in itertools.product(*pair)]
    if weights is None:
        # One path with NaN gaps, since a path per edge would dominate the size of an SVG file.
        path = np.concatenate([np.array(edges), np.full((len(edges), 1, 2), np.nan)], axis=1)
        ax.add_collection(LineCollection([path.reshape(-1, 2)], colors="#c9d0d9", linewidths=0.5))
    else:
        drawn = [matrix[:MAX_UNITS, :MAX_UNITS].ravel() for matrix in weights]
        relative = np.concatenate([values / (abs(values).max() or 1) for values in drawn])
        colors = [BLUE if value > 0 else ORANGE if value < 0 else GREY for value in relative]
        widths = np.maximum(_MAX_EDGE_WIDTH * abs(relative), _MIN_EDGE_WIDTH)
        ax.add_collection(LineCollection(edges, colors=colors, linewidths=widths, alpha=0.7))
    ax.set(xlim=(-8.6, 8.6), ylim=(len(layers) - 0.55, -0.45))
    ax.set_axis_off()
