"""Each cluster's sum of rows, kept up to date as rows change their cluster."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.kmeans.layout import LANES, Changes, row_of
from nearkin.kernels.machine.bitmasks import append_set_bits
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part, per_line, stack_scratch
from nearkin.kernels.machine.vectors import (
    convert,
    load,
    prefetch,
    store,
)

_SUMMED_LANES = 4
_LISTED = 256  # changed rows at a time, so that the next ones can be fetched ahead
_LISTED_CAPACITY = _LISTED + 64 + LANES


class Sums(NamedTuple):
    """Each cluster's weighted sum of rows, with the weight last, as ``high + low``.

    ``low`` collects each addition's rounding error, so a row that leaves a cluster leaves no trace.
    Each stretch of ``layer_rows`` rows has a layer of sums, so that threads can share the work.
    """

    rows: Span
    weights: Span
    width: int
    layer_rows: int  # a multiple of 64
    high: Span  # [layer, cluster, column]
    low: Span
    members: Span  # int64 [layer, cluster], of those with any weight
    totals: Span  # [cluster, column], written by ``add_layers``


@inline
def _exact_sum(high: Any, low: Any, term: Any) -> tuple[Any, Any]:
    after = high + term
    taken = after - high
    return after, low + ((high - (after - taken)) + (term - taken))


@inline
def _add_row(sums: Sums, row: int, slot: int, weight: float) -> None:
    width = sums.width
    values, whole = part(sums.rows, row * width, width), width & -_SUMMED_LANES
    high, low = row_of(sums.high, slot, width + 1), row_of(sums.low, slot, width + 1)
    for first in range(0, whole, _SUMMED_LANES):
        terms = convert(load(values, first, _SUMMED_LANES), np.float64) * weight
        both = _exact_sum(load(high, first, _SUMMED_LANES), load(low, first, _SUMMED_LANES), terms)
        store(high, first, both[0])
        store(low, first, both[1])
    for axis in range(whole, width):
        high[axis], low[axis] = _exact_sum(high[axis], low[axis], values[axis] * weight)
    high[width], low[width] = _exact_sum(high[width], low[width], weight)
    sums.members[slot] += (weight > 0) - (weight < 0)
    for axis in range(0 if sums.members[slot] else width + 1):
        high[axis] = low[axis] = 0.0


@inline
def _first_slot(sums: Sums, layer: int) -> int:
    return layer * (len(sums.totals) // (sums.width + 1))


@inline
def move_rows(sums: Sums, layer: int, changes: Changes, labels: Span, own: tuple[int, int]) -> None:
    """Move a layer's changed rows between its sums, for the clusters in the range ``own``."""
    listed, width, slot = (
        stack_scratch(np.int32, _LISTED_CAPACITY),
        sums.width,
        _first_slot(sums, layer),
    )
    start = layer * sums.layer_rows
    stop = min(start + sums.layer_rows, len(sums.weights))
    while start < stop:
        count = 0
        while start < stop and count < _LISTED:
            if changes.bitmask[start >> 6]:
                count = append_set_bits(listed, count, changes.bitmask[start >> 6], start, 64)
            start += 64
        for index in range(count):
            row, ahead = listed[index], listed[min(index + 2, count - 1)]
            for axis in range(0, min(width, 256), per_line(sums.rows)):
                prefetch(sums.rows, ahead * width + axis)
            cluster, weight = labels[row], sums.weights[row]
            for _ in range(2):
                if own[0] <= cluster < own[1]:
                    _add_row(sums, row, slot + cluster, weight)
                cluster, weight = changes.old_labels[row], -weight


@kernel
def add_rows(sums: Sums, labels: Span, start: int, stop: int) -> None:
    """Add a range of rows, all of one layer."""
    slot = _first_slot(sums, start // sums.layer_rows)
    for row in range(start, stop):
        _add_row(sums, row, slot + labels[row], sums.weights[row])


@inline
def add_layers(sums: Sums) -> None:
    size = len(sums.totals)
    for first in range(0, size & -_SUMMED_LANES, _SUMMED_LANES):
        highs, lows = load(sums.high, first, _SUMMED_LANES), load(sums.low, first, _SUMMED_LANES)
        for place in range(first + size, len(sums.high), size):
            lows += load(sums.low, place, _SUMMED_LANES)
            highs, lows = _exact_sum(highs, lows, load(sums.high, place, _SUMMED_LANES))
        store(sums.totals, first, highs + lows)
    for first in range(size & -_SUMMED_LANES, size):
        high = low = 0.0
        for place in range(first, len(sums.high), size):
            high, low = _exact_sum(high, low + sums.low[place], sums.high[place])
        sums.totals[first] = high + low


@kernel
def write_totals(sums: Sums) -> None:
    add_layers(sums)
