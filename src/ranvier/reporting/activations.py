"""Compare activation functions: table rows from their metadata, and plots of their curves."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ranvier.activations import Activation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_COLUMNS, _SUBPLOT_INCHES = 4, (2.8, 2.0)
_LEGEND_INCHES = 0.4


def get_comparison_row(activation: Activation) -> dict[str, str]:
    """Return the row of the comparison table for ``activation``, keyed by heading.

    >>> from ranvier.activations import relu
    >>> get_comparison_row(relu)["Range"]
    '0 to inf'
    """
    metadata = activation.facts
    return {
        "Name": activation.name,
        "Range": "{:g} to {:g}".format(*metadata.range),
        "Max derivative": f"{metadata.max_derivative:g}",
        "Zero-centred": {True: "yes", False: "no", None: "unknown"}[metadata.zero_centered],
        "Saturates": metadata.saturates,
        "Formula": metadata.formula,
    }


def get_notes(activation: Activation) -> dict[str, str]:
    """Return the remaining metadata of ``activation``, keyed by heading. A value may be empty."""
    metadata, parameters = activation.facts, activation.parameters
    return {
        "Parameters": ", ".join(f"{name}={value:g}" for name, value in parameters.items()),
        "Aliases": ", ".join(metadata.aliases),
        "Used in": metadata.used_in,
        "Problems": metadata.problems,
    }


def plot_curves(activations: Sequence[Activation]) -> Figure:
    """Plot each of ``activations`` with its derivative, one subplot per function."""
    from matplotlib.figure import Figure

    from ranvier.plotting.activation_curves import draw_activation

    column_count = min(_MAX_COLUMNS, len(activations))
    row_count, (width, height) = math.ceil(len(activations) / column_count), _SUBPLOT_INCHES
    size = column_count * width, row_count * height + _LEGEND_INCHES
    figure = Figure(size, layout="constrained")
    for index, activation in enumerate(activations, start=1):
        ax = figure.add_subplot(row_count, column_count, index)
        draw_activation(ax, activation.evaluate_curves, is_subplot=True)
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=2, frameon=False)
    return figure
