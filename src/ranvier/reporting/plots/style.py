"""Colours, legends and tick formatting shared by the plots."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from ranvier.plotting.axes import BLACK, BLUE, GREY, ORANGE, add_legend_above, style_axes
from ranvier.reporting.formatting import truncate_text

__all__ = [
    "BLACK",
    "BLUE",
    "GREY",
    "ORANGE",
    "STATUS_COLORS",
    "add_legend_above",
    "set_label_ticks",
    "set_numeric_ticks",
    "style_axes",
]

STATUS_COLORS = {"healthy": "#1f9370", "notable": "#d99a00", "faulty": "#d23b3b"}
_SUFFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


def set_label_ticks(axis: Axis, names: Iterable[object], max_length: int, **style: Any) -> None:
    """Label the ticks 0, 1, 2, ... with user-supplied ``names``, never parsed as mathtext."""
    labels = [truncate_text(name, max_length) for name in names]
    axis.set_ticks(range(len(labels)), labels, parse_math=False, usetex=False, **style)
    axis.set_tick_params(length=0)


def set_numeric_ticks(axis: Axis, max_intervals: int = 5) -> None:
    """Use few ticks, with SI suffixes unless the range is too narrow to distinguish them."""
    axis.set_major_locator(MaxNLocator(max_intervals, steps=[1, 2, 2.5, 5, 10]))
    low, high = sorted(axis.get_view_interval())
    magnitude = max(abs(low), abs(high))
    if 1e4 <= magnitude < 1e12 and high - low > magnitude / 100:
        unit, suffix = next(pair for pair in _SUFFIXES if magnitude >= pair[0])
        axis.set_major_formatter(lambda value, _: f"{value / unit:g}{suffix}" if value else "0")
