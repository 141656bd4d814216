"""Sums over clusters: their means, their spread and silhouettes."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.assign import LANES, Changes, row_of
from nearkin.kernels.encode import ERROR_FLOOR, FLOAT32_ERROR
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part, per_line, scratch, view
from nearkin.kernels.machine.vectors import (
    convert,
    full,
    lane_numbers,
    load,
    multiply_add,
    prefetch,
    select,
    sqrt,
    store,
    total,
)
from nearkin.kernels.tree import LEAF_LANES, Tree
from nearkin.kernels.tree_bounds import leaf_keys

_SUMMED_LANES = 4
_TWO_ERRORS, _TWO_FLOORS = np.float32(2 * FLOAT32_ERROR), np.float32(2 * ERROR_FLOOR)
_CACHED_VALUES = 2048


class Sums(NamedTuple):
    """Each cluster's weighted sum of rows, with the weight last, as ``high + low``.

    ``low`` collects each addition's rounding error, so a row that leaves a cluster leaves no trace.
    """

    rows: Span
    weights: Span
    high: Span
    low: Span
    members: Span  # int64, of those with any weight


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
def _add_row(sums: Sums, row: int, cluster: int, weight: float, width: int) -> None:
    values, whole = part(sums.rows, row * width, width), width & -_SUMMED_LANES
    high, low = row_of(sums.high, cluster, width + 1), row_of(sums.low, cluster, width + 1)
    for first in range(0, whole, _SUMMED_LANES):
        terms = convert(load(values, first, _SUMMED_LANES), np.float64) * weight
        both = _exact_sum(load(high, first, _SUMMED_LANES), load(low, first, _SUMMED_LANES), terms)
        store(high, first, both[0])
        store(low, first, both[1])
    for axis in range(whole, width):
        high[axis], low[axis] = _exact_sum(high[axis], low[axis], values[axis] * weight)
    high[width], low[width] = _exact_sum(high[width], low[width], weight)
    sums.members[cluster] += (weight > 0) - (weight < 0)
    for axis in range(0 if sums.members[cluster] else width + 1):
        high[axis] = low[axis] = 0.0


@inline
def move_rows(sums: Sums, changes: Changes, labels: Span, own: tuple[int, int]) -> None:
    """Move changed rows between the sums, for the clusters in the range ``own``."""
    width, count = len(sums.high) // len(sums.members) - 1, len(changes.points)
    for index in range(count):
        row, ahead = changes.points[index], changes.points[min(index + 2, count - 1)]
        for axis in range(0, min(width, 256), per_line(sums.rows)):
            prefetch(sums.rows, ahead * width + axis)
        cluster, weight = labels[row], sums.weights[row]
        for _ in range(2):
            if own[0] <= cluster < own[1]:
                _add_row(sums, row, cluster, weight, width)
            cluster, weight = changes.labels[index], -weight


@kernel
def add_rows(sums: Sums, labels: Span, start: int, stop: int) -> None:
    width = len(sums.high) // len(sums.members) - 1
    for row in range(start, stop):
        _add_row(sums, row, labels[row], sums.weights[row], width)


@kernel
def squares_to_own(rows: Span, labels: Span, centres: Span, squares: Span) -> None:
    """Each row's squared distance to its centre, in float64."""
    width = len(rows) // len(labels)
    whole = width // LANES * LANES
    for index in range(len(labels)):
        row, centre = part(rows, index * width, width), part(centres, labels[index] * width, width)
        sums, square = full(0.0, np.float64, LANES), 0.0
        for first in range(0, whole, LANES):
            gaps = convert(load(row, first, LANES), np.float64) - load(centre, first, LANES)
            sums = multiply_add(gaps, gaps, sums)
        for axis in range(whole, width):
            square += (row[axis] - centre[axis]) * (row[axis] - centre[axis])
        squares[index] = square + total(sums) if whole else square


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
