"""Partitioning of index ranges into slices of equal size or cost."""

import itertools
from collections.abc import Sequence


def split_evenly(total: int, count: int, multiple: int) -> list[slice]:
    """Split ``range(total)`` into at most ``count`` near-equal slices, aligned to ``multiple``."""
    inner = (round(total * index / (count * multiple)) * multiple for index in range(1, count))
    edges = [0, *(min(edge, total) for edge in inner), total]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges) if start < stop]


def partition_units(
    sizes: Sequence[int], costs: Sequence[float], count: int, multiple: int
) -> list[list[tuple[int, slice]]]:
    """Split the concatenated units of all layers into at most ``count`` partitions of equal cost.

    ``sizes`` holds each layer's unit count and ``costs`` its cost per unit. Each partition is a
    list of (layer index, slice of units), with slices aligned to ``multiple``.
    """
    starts = [
        0.0,
        *itertools.accumulate(size * cost for size, cost in zip(sizes, costs, strict=True)),
    ]

    def find_boundary(layer: int, index: int) -> int:
        unit_offset = (starts[-1] * index / count - starts[layer]) / costs[layer]
        if unit_offset > sizes[layer] - multiple / 2 or index == count:
            return sizes[layer] if index else 0
        return max(0, min(sizes[layer], round(unit_offset / multiple) * multiple))

    partitions = [
        [
            (layer, slice(find_boundary(layer, index), find_boundary(layer, index + 1)))
            for layer in range(len(sizes))
            if find_boundary(layer, index) < find_boundary(layer, index + 1)
        ]
        for index in range(count)
    ]
    return [partition for partition in partitions if partition]
