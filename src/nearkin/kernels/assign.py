"""k-means assignment: each point's nearest centre, by the exact function, behind bounds.

Each point keeps an upper bound to its own centre and a lower bound to all the others (Hamerly,
2010). A centre that moves by δ changes a distance by at most δ, so bounds are stored against
running totals of the moves, and are only rewritten for the points that fail them. Distances are
first taken in float32, where the true one is within

    estimate × (1 ± rounding) ± error

and centres that this cannot tell apart go to the exact function. This file has what the two ways of
measuring doubtful points share.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.lists import MARKS, append_marked
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.marks import bits_at_most
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    gather,
    load,
    maximum,
    multiply_add,
    total,
)
from nearkin.kernels.rows import Rows, Ruler, measure
from nearkin.kernels.sorting import is_before

LANES = 8
STRIP = 16
STORED = np.float32(1 - 2.0**-21)  # covers storing a bound in float32, and taking a total from it
FAR = np.float32(1e30)
_WIDE = 4 * LANES


class Points(NamedTuple):
    values: Span  # float32, centred and scaled, each row padded to whole vectors
    errors: Span  # float32
    width: int
    padded: int
    rounding: float
    origin: Span  # float64: what was taken from each row
    scale: float


class Centres(NamedTuple):
    values: Span  # float32, as the points are
    strips: Span  # the same, 16 to a strip; empty unless points are taken cluster by cluster
    size: int
    moved: Span  # float32, padded: how far each has moved in all
    any_moved: Span  # float32, one: the running total of the largest move
    ruler: Ruler  # the exact function, with the points as its rows
    exact: Rows  # the float64 centres, as its queries


class Bounds(NamedTuple):
    """With a vector's room past the last point."""

    labels: Span  # int32; -1 at first
    upper: Span  # float32
    lower: Span  # float32
    each_lower: Span  # float32, a bound per point and centre, for wide rows


class Changes(NamedTuple):
    """Which points changed their label in this round."""

    bitmask: Span  # int64, a bit for each point
    old_labels: Span  # int32, for each point whose bit is set


class Manner(NamedTuple):
    by_cluster: bool
    only_labels: bool  # since no round can follow


class Room(NamedTuple):
    """One thread's."""

    places: Span  # int32, for two lists of a block's points and two of the centres
    values: Span  # float32, for a strip of points or a square per centre


@inline
def row_of(values: Span, index: int, padded: int) -> Span:
    return part(values, index * padded, padded)


@cache
def strip_measurer(lanes: int) -> Callable[..., Vector]:
    @inline
    def add(so_far: Vector, point: Span, strip: Span, axis: int) -> Vector:
        gaps = load(strip, axis * lanes, lanes) - point[axis]
        return multiply_add(gaps, gaps, so_far)

    @inline
    def squares(point: Span, width: int, strip: Span) -> Vector:
        """Squared distances from a point to a strip of centres."""
        one = two = three = four = full(0.0, np.float32, lanes)
        for axis in range(0, width, 4):
            one, two = add(one, point, strip, axis), add(two, point, strip, axis + 1)
            three, four = add(three, point, strip, axis + 2), add(four, point, strip, axis + 3)
        return (one + two) + (three + four)

    return squares


@inline
def row_square(point: Span, other: Span) -> float:
    sums, rest, first = full(0.0, np.float32, _WIDE), full(0.0, np.float32, LANES), 0
    while first + _WIDE <= len(point):
        gaps = load(point, first, _WIDE) - load(other, first, _WIDE)
        sums, first = multiply_add(gaps, gaps, sums), first + _WIDE
    while first < len(point):
        gap = load(point, first, LANES) - load(other, first, LANES)
        rest, first = multiply_add(gap, gap, rest), first + LANES
    return total(sums) + total(rest)


@inline
def list_doubtful(centres: Centres, bounds: Bounds, start: int, stop: int, doubtful: Span) -> int:
    count = 0
    for block in range(start, stop, MARKS):
        length, marks = min(MARKS, stop - block), 0
        for first in range(block, block + length, LANES):
            labels = convert(maximum(load(bounds.labels, first, LANES), 0), np.int64)
            upper = load(bounds.upper, first, LANES) + gather(centres.moved, labels, 0)
            lower = load(bounds.lower, first, LANES) - centres.any_moved[0]
            marks |= bits_at_most(lower - upper, 0.0) << first - block
        count = append_marked(doubtful, count, marks, block, length)
    return count


@inline
def rival_reach(points: Points, error: Any, least: Any) -> Any:
    """A centre estimated to be farther than this is surely farther than one at ``least``."""
    above = np.float32(1 + points.rounding)
    return (least * above + error + error) * above * above


@inline
def upper_bound(points: Points, error: Any, distance: Any) -> Any:
    return distance * np.float32(1 + points.rounding) + error


@inline
def lower_bound(points: Points, error: Any, distance: Any) -> Any:
    return distance * np.float32(1 - points.rounding) - error


@helper
def choose_exactly(
    points: Points, centres: Centres, index: int, rivals: Span, least: float
) -> tuple[int, float]:
    """The nearest of the listed centres, and its estimated distance."""
    place, exact = scratch(np.int64, 1), scratch(np.float64, LANES)
    point, error = row_of(points.values, index, points.padded), points.errors[index]
    # These estimates are rounded differently, so the limit is widened twice.
    limit = rival_reach(points, error, rival_reach(points, error, least))
    place[0], winner, nearest = index, -1, np.inf
    for position in range(len(rivals)):
        rival = rivals[position]
        distance = math.sqrt(row_square(point, row_of(centres.values, rival, points.padded)))
        if distance <= limit:
            measure(centres.ruler, centres.exact, rival, place, exact)
            if winner < 0 or is_before(exact[0], rival, nearest, winner):
                winner, nearest, least = rival, exact[0], distance
    return winner, least


@inline
def record(
    centres: Centres,
    bounds: Bounds,
    index: int,
    winner: int,
    known: tuple[float, float],
    changes: Changes,
    changed: int,
) -> int:
    """Store a point's label and its (upper, lower) bounds. Returns the new number of changes."""
    bounds.upper[index] = known[0] - centres.moved[winner] * STORED
    bounds.lower[index] = (known[1] + centres.any_moved[0]) * STORED
    if winner == bounds.labels[index]:
        return changed
    changes.bitmask[index >> 6] |= 1 << (index & 63)
    changes.old_labels[index] = bounds.labels[index]
    bounds.labels[index] = winner
    return changed + 1
