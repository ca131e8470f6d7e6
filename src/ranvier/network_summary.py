"""A network's layers as a text table and as a diagram."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ranvier.console import format_table
from ranvier.engine.layers import Layer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURE_WIDTH, _LAYER_HEIGHT, _MAX_FIGURE_HEIGHT = 6.4, 1.0, 40


class Summary(str):
    """Text whose ``repr`` is the text itself, so that a REPL or a notebook shows its lines."""

    def __repr__(self) -> str:
        return str(self)


def summarize_layers(layers: Sequence[Layer]) -> Summary:
    """Return a table with a row for the inputs and for each embedding, layer and normalization."""
    first = layers[0]
    rows = [("input", first.input_count, "", 0)]
    if first.embedding:
        size = sum(array.size for array in first.embedding.get_arrays())
        rows.append(("embedding", len(first.weights), "", size))
    for name, layer in zip(_list_layer_names(layers), layers, strict=True):
        unit_count, activation = len(layer.biases), repr(layer.activation)
        size = layer.weights.size + unit_count
        if norm := layer.normalization:
            rows.append((name, unit_count, "", size))
            name, size = f"  {norm.kind} normalization", norm.scale.size + norm.shift.size
        rows.append((name, unit_count, activation, size))
    table = [("layer", "units", "activation", "parameters")]
    table += [(name, f"{units:,}", text, f"{size:,}") for name, units, text, size in rows]
    table.append((f"total ({first.weights.dtype})", "", "", f"{sum(row[3] for row in rows):,}"))
    return Summary(format_table(table, align_right=True))


def plot_layers(layers: Sequence[Layer], ax: Axes | None) -> Axes:
    """Implement `Network.plot`."""
    from ranvier.plotting.axes import BLACK, resolve_axes
    from ranvier.plotting.network_diagram import MAX_UNITS, DiagramLayer, draw_network

    def describe_layer(name: str, unit_count: int, activation: str, note: str) -> DiagramLayer:
        notes = [f"+ {unit_count - MAX_UNITS:,} more"] * (unit_count > MAX_UNITS) + [note]
        subtitle = f"{unit_count:,} {activation}".strip()
        return DiagramLayer(name, subtitle, unit_count, BLACK, "\n".join(notes).strip())

    input_name = "embedding" if layers[0].embedding else "input"
    diagram = [describe_layer(input_name, len(layers[0].weights), "", "")]
    for name, layer in zip(_list_layer_names(layers), layers, strict=True):
        note = f"{layer.normalization.kind} normalization" if layer.normalization else ""
        diagram.append(describe_layer(name, len(layer.biases), layer.activation.name, note))
    ax = resolve_axes(ax, (_FIGURE_WIDTH, min(_LAYER_HEIGHT * len(diagram), _MAX_FIGURE_HEIGHT)))
    draw_network(ax, diagram, [layer.weights for layer in layers])
    return ax


def _list_layer_names(layers: Sequence[Layer]) -> list[str]:
    return [*(f"hidden {index}" for index in range(1, len(layers))), "output"]
