"""Per-layer plots, with the input layer at the top. ``report`` may also be a `Diagnosis`."""

import math
import textwrap
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ranvier.diagnosis import LayerDiagnostics
from ranvier.plotting.network_diagram import DiagramLayer, draw_network
from ranvier.reporting.formatting import format_number, truncate_text
from ranvier.reporting.plots.style import GREY, STATUS_COLORS, set_label_ticks, style_axes
from ranvier.typing import Array

MAX_LAYERS = 14
_BIN_COUNT, _HISTOGRAM_HEIGHT, _LABEL_WIDTH = 48, 0.8, 18
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class HasLayers(Protocol):
    @property
    def layers(self) -> list[LayerDiagnostics]: ...


def network(report: HasLayers, ax: Axes) -> None:
    """Draw the layers of ``report`` on ``ax``, coloured by status. Dead units are hollow."""
    diagram = []
    for layer in select_displayed_layers(report.layers):
        units, name = layer.measurement.units, _format_layer_name(layer)
        subtitle = f"{units:,} {truncate_text(layer.activation.partition('(')[0], 12)}".strip()
        note = textwrap.fill(layer.note or layer.status, _LABEL_WIDTH)
        color = STATUS_COLORS[layer.status]
        dead_fraction = layer.measurement.dead_units / units * (layer.role == "hidden")
        diagram.append(DiagramLayer(name, subtitle, units, color, note, dead_fraction))
    draw_network(ax, diagram)


def activations(report: HasLayers, ax: Axes) -> None:
    """Draw on ``ax`` a histogram of the outputs of each layer of ``report``, over its own range."""
    layers = select_displayed_layers(report.layers[1:])
    for y, layer in enumerate(layers):
        if len(values := layer.outputs.astype(np.float64)):
            low, high = values.min(), values.max()
            scaled = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
            _draw_histogram(ax, y, layer, scaled, (0, 1))
            low_label = format_number(low * (abs(low) > high * 1e-6), 2)
            ax.text(-0.02, y, low_label, ha="right", color=GREY, size="small")
            ax.text(1.02, y, format_number(high, 2), color=GREY, size="small")
        else:
            ax.text(0.5, y, "all non-finite", ha="center", color=STATUS_COLORS["faulty"])
    _label_histograms(ax, layers, "activation, from minimum to maximum")
    ax.set(xlim=(-0.25, 1.2), xticks=[])
    ax.spines["bottom"].set_visible(False)


def gradients(report: HasLayers, ax: Axes) -> None:
    """Draw on ``ax`` a log-scale histogram of the weight gradients of each layer of ``report``."""
    layers = select_displayed_layers(report.layers[1:])
    logs = [np.log10(abs(x.gradients[x.gradients != 0]), dtype=np.float64) for x in layers]
    bounds = [np.quantile(values, [0.02, 1]) for values in logs if len(values)] or [np.r_[-6, 0]]
    limits = math.floor(np.min(bounds) - 0.01), math.ceil(np.max(bounds) + 0.01)
    for y, (layer, values) in enumerate(zip(layers, logs, strict=True)):
        if len(values):
            _draw_histogram(ax, y, layer, values, limits)
        else:
            label = "all zero" if len(layer.gradients) else "all non-finite"
            ax.text(sum(limits) / 2, y - 0.2, label, ha="center", color=STATUS_COLORS[layer.status])
    _label_histograms(ax, layers, "weight gradient magnitude")
    ax.set_xlim(limits)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter(lambda power, _: "10" + f"{power:z.0f}".translate(_SUPERSCRIPTS))


def select_displayed_layers(layers: list[LayerDiagnostics]) -> list[LayerDiagnostics]:
    """Return up to `MAX_LAYERS` evenly spaced ``layers``, and every faulty one."""
    indices = np.linspace(0, len(layers) - 1, MAX_LAYERS).round()
    return [layer for i, layer in enumerate(layers) if i in indices or layer.status == "faulty"]


def _format_layer_name(layer: LayerDiagnostics) -> str:
    return f"hidden {layer.number}" if layer.role == "hidden" else layer.role


def _draw_histogram(
    ax: Axes, y: int, layer: LayerDiagnostics, values: Array, limits: tuple[int, int]
) -> None:
    counts, edges = np.histogram(values, _BIN_COUNT, limits)
    # The square root keeps other bins visible beside a spike, such as ReLU's zeros.
    heights = np.append(_HISTOGRAM_HEIGHT * np.sqrt(counts / counts.max(initial=1)), 0)
    ax.fill_between(edges, y, y - heights, step="post", color=STATUS_COLORS[layer.status], lw=0.6)


def _label_histograms(ax: Axes, layers: list[LayerDiagnostics], label: str) -> None:
    set_label_ticks(ax.yaxis, map(_format_layer_name, layers), 12, va="bottom")
    style_axes(ax, xlabel=label, ylim=(len(layers) - 0.8, -1))
    ax.spines["left"].set_visible(False)
