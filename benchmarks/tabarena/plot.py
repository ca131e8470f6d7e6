"""The plot of Elo against training time."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from benchmarks.tabarena.standings import SELECTED_METHODS

RANVIER_COLOR, SELECTED_COLOR, OTHER_COLOR = "#2f6db5", "#1c2530", "#c9ced6"
LABEL_OVERLAP_COST = 10
"""Of covering a label or a labelled point, relative to covering an unlabelled point."""
LABEL_POSITIONS = [
    {"position": (7, 0), "ha": "left", "va": "center"},
    {"position": (-7, 0), "ha": "right", "va": "center"},
    {"position": (0, 6), "ha": "center", "va": "bottom"},
    {"position": (0, -7), "ha": "center", "va": "top"},
]
"""Offsets in points and alignments, in order of preference."""


def plot_standings(standings: Mapping[str, pd.DataFrame], table_count: int) -> Figure:
    """``standings`` maps each Ranvier label to its fit. The first rates the published methods."""
    ranvier = pd.DataFrame([table.loc[label] for label, table in standings.items()])
    published = next(iter(standings.values())).drop(list(standings), errors="ignore")
    selected = published[published.index.isin(SELECTED_METHODS)].rename(SELECTED_METHODS)
    figure = Figure((7.8, 4.8), layout="constrained")
    axes = figure.subplots()
    axes.scatter("seconds", "elo", 12, OTHER_COLOR, data=published, label="Other published methods")
    axes.scatter("seconds", "elo", 28, SELECTED_COLOR, data=selected, label="_selected")
    axes.scatter("seconds", "elo", 70, RANVIER_COLOR, data=ranvier, label="_ranvier")
    ratings = pd.concat([ranvier, selected])["elo"]
    axes.set(
        xscale="log",
        xlabel="Training seconds per 1,000 rows (median)",
        ylabel=f"Elo on {table_count} TabArena tables",
        ylim=(ratings.min() - 60, max(ratings.max(), published["elo"].max()) + 40),
    )
    axes.margins(x=0.15)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", handletextpad=0, labelcolor="#5b6572")
    figure.supxlabel(
        "Ranvier: one CPU core. The others: TabArena's published times, from other hardware, often"
        " GPUs.\nThey include tuning and 8-fold bagging where used, and exclude pretraining.",
        fontsize=9,
        color="#5b6572",
    )
    figure.draw_without_rendering()
    markers = pd.concat([published, *[ranvier, selected] * LABEL_OVERLAP_COST])
    points = axes.transData.transform(markers[["seconds", "elo"]])
    occupied = [Bbox([point, point]).padded(4) for point in points]
    _add_labels(axes, ranvier, occupied, color=RANVIER_COLOR, fontweight="bold")
    _add_labels(axes, selected, occupied, color=SELECTED_COLOR)
    return figure


def _add_labels(axes: Axes, methods: pd.DataFrame, occupied: list[Bbox], **style: str) -> None:
    """Give each label the position inside ``axes`` that overlaps the fewest ``occupied`` boxes."""
    for row in methods.itertuples():
        text = axes.annotate(
            row.Index, (row.seconds, row.elo), (0, 0), textcoords="offset points", **style
        )
        text.set_in_layout(False)
        costs = []
        for position in LABEL_POSITIONS:
            text.set(**position)
            extent = text.get_window_extent()
            is_outside = extent.x0 < axes.bbox.x0 or extent.x1 > axes.bbox.x1
            costs.append((is_outside, extent.count_overlaps(occupied)))
        text.set(**LABEL_POSITIONS[costs.index(min(costs))])
        occupied += [text.get_window_extent()] * LABEL_OVERLAP_COST
