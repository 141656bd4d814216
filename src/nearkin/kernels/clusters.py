"""Sums over clusters: their means, their spread and silhouettes."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.assign import LANES, Changes, row_of
from nearkin.kernels.encode import ERROR_FLOOR, FLOAT32_ERROR
from nearkin.kernels.lists import append_marked
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part, per_line, scratch, view
from nearkin.kernels.machine.vectors import (
    convert,
    full,
    lane_numbers,
    load,
    minimum,
    multiply_add,
    prefetch,
    select,
    sqrt,
    store,
    total,
)
from nearkin.kernels.metrics import column
from nearkin.kernels.norms import add_square
from nearkin.kernels.rows import BATCH, batch_at, transpose
from nearkin.kernels.tree import LEAF_LANES, Tree
from nearkin.kernels.tree_bounds import leaf_keys

_SUMMED_LANES = 4
_TWO_ERRORS, _TWO_FLOORS = np.float32(2 * FLOAT32_ERROR), np.float32(2 * ERROR_FLOOR)
_CACHED_VALUES = 2048
_LISTED = 256  # changed rows at a time, so that the next ones can be fetched ahead
_LISTED_ROOM = _LISTED + 64 + LANES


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


@kernel
def centre_rows(rows: Span, centre: Span, scale: float, values: Span, errors: Span) -> None:
    """Write (row − centre) × scale as float32, padded as the centre is, and a bound on the error.

    A centre is at most as far out as a point plus their distance, so its own error is at most the
    point's plus a share of that distance. The bound is doubled for that.
    """
    width, padded = len(rows) // len(errors), len(centre)
    last = view(scratch(np.float64, LANES), rows)
    for index in range(len(errors)):
        squares = full(0.0, np.float32, LANES)
        for first in range(0, padded, LANES):
            source, start = rows, index * width + first
            if start + LANES > len(rows):
                for lane in range(width - first):
                    last[lane] = rows[start + lane]
                source, start = last, 0
            some = convert(load(source, start, LANES), np.float64) - load(centre, first, LANES)
            is_inside = lane_numbers(np.int32, LANES) < width - first
            point = select(is_inside, convert(some * scale, np.float32), 0.0)
            store(values, index * padded + first, point)
            squares = multiply_add(point, point, squares)
        errors[index] = np.sqrt(total(squares)) * _TWO_ERRORS + _TWO_FLOORS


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
    listed, width, slot = scratch(np.int32, _LISTED_ROOM), sums.width, _first_slot(sums, layer)
    start = layer * sums.layer_rows
    stop = min(start + sums.layer_rows, len(sums.weights))
    while start < stop:
        count = 0
        while start < stop and count < _LISTED:
            if changes.bitmask[start >> 6]:
                count = append_marked(listed, count, changes.bitmask[start >> 6], start, 64)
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


@kernel
def squares_to_own(rows: Span, labels: Span, centres: Span, room: Span, squares: Span) -> None:
    """Each row's squared distance to its centre, summed as the exact function does.

    ``room`` holds two batches of float64 rows.
    """
    count, width, found = len(labels), len(rows) // len(labels), scratch(np.float64, BATCH)
    theirs, own = part(room, 0, BATCH * width), view(part(room, BATCH * width, BATCH * width), rows)
    for first in range(0, count, BATCH):
        starts = minimum(lane_numbers(np.int64, BATCH) + first, count - 1) * width
        transpose(rows, starts, starts + BATCH * width, width, own, BATCH)
        starts = batch_at(labels, first) * width
        transpose(centres, starts, starts, width, theirs, BATCH)
        sums = full(0.0, np.float64, BATCH)
        for axis in range(width):
            sums = add_square(sums, column(own, axis) - column(theirs, axis))
        store(found, 0, sums)
        for lane in range(min(BATCH, count - first)):
            squares[first + lane] = found[lane]


_squares = leaf_keys("l2")


@kernel
def summed_distances(columns: Tree, ends: Span, points: Span, sums: Span) -> None:
    """For each stretch of the columns' rows, add its distances to each point."""
    width, start = columns.width, 0
    cached = (_CACHED_VALUES // (width * LEAF_LANES) + 1) * LEAF_LANES
    for stretch in range(len(ends)):
        for block in range(start, ends[stretch], cached):
            stop = min(block + cached, ends[stretch])
            for index in range(len(points) // width):
                point, so_far = part(points, index * width, width), 0.0
                for first in range(block, stop, LEAF_LANES):
                    is_inside = lane_numbers(np.float64, LEAF_LANES) < stop - first
                    so_far += total(select(is_inside, sqrt(_squares(columns, first, point)), 0.0))
                sums[stretch * (len(points) // width) + index] += so_far
        start = ends[stretch]
