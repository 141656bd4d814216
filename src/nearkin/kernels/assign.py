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
from typing import NamedTuple

import numpy as np

from nearkin.kernels.lists import MARKS, append_marked
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    Vector,
    bits_at_most,
    convert,
    full,
    gather,
    load,
    maximum,
    multiply_add,
    total,
)
from nearkin.kernels.rows import Rows, Ruler, measure

LANES = 8
STRIP = 16
STORED = 1 - 2.0**-21  # covers storing a bound in float32, and taking a total from it
FAR = np.float32(1e30)
_WIDE = 4 * LANES


class Points(NamedTuple):
    values: Span  # float32, centred and scaled, each row padded to whole vectors
    errors: Span  # float32
    width: int
    padded: int
    rounding: float


class Centres(NamedTuple):
    values: Span  # float32, as the points are
    strips: Span  # the same, 16 to a strip
    size: int
    moved: Span  # float32, padded: how far each has moved in all
    any_moved: float  # the running total of the largest move
    ruler: Ruler  # the exact function, with the points as its rows
    exact: Rows  # the float64 centres, as its queries


class Bounds(NamedTuple):
    """With a vector's room past the last point."""

    labels: Span  # int32; -1 at first
    upper: Span  # float32
    lower: Span  # float32
    each_lower: Span  # float32, a bound per point and centre, for wide rows


class Changes(NamedTuple):
    """The points whose label changed, and their old labels."""

    points: Span
    labels: Span


@inline
def row_of(values: Span, index: int, padded: int) -> Span:
    return part(values, index * padded, padded)


@inline
def strip_squares(point: Span, width: int, strip: Span) -> Vector:
    """Squared distances from a point to a strip of centres."""
    even = odd = full(0.0, np.float32, STRIP)
    for axis in range(0, width, 2):
        one, other = (
            load(strip, axis * STRIP, STRIP) - point[axis],
            load(strip, (axis + 1) * STRIP, STRIP) - point[axis + 1],
        )
        even, odd = multiply_add(one, one, even), multiply_add(other, other, odd)
    return even + odd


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
            lower = load(bounds.lower, first, LANES) - centres.any_moved
            marks |= bits_at_most(lower - upper, 0.0) << first - block
        count = append_marked(doubtful, count, marks, block, length)
    return count


@inline
def rival_square(points: Points, index: int, least: float) -> float:
    """A centre whose estimated square is above this is surely farther than one at ``least``."""
    above = np.float32(1 + points.rounding)
    reach = (math.sqrt(least) * above + points.errors[index] + points.errors[index]) * above * above
    return reach * reach


@helper
def choose_exactly(
    points: Points, centres: Centres, index: int, rivals: Span, least: float
) -> tuple[int, float]:
    """The nearest of the listed centres, and its estimated square."""
    place, distance = scratch(np.int64, 1), scratch(np.float64, LANES)
    point, limit = row_of(points.values, index, points.padded), rival_square(points, index, least)
    # These estimates are rounded differently, so the limit is widened once more.
    place[0], winner, nearest, limit = index, -1, np.inf, rival_square(points, index, limit)
    for position in range(len(rivals)):
        square = row_square(point, row_of(centres.values, rivals[position], points.padded))
        if square <= limit:
            measure(centres.ruler, centres.exact, rivals[position], place, distance)
            if (
                winner < 0
                or distance[0] < nearest
                or (distance[0] == nearest and rivals[position] < winner)
            ):
                winner, nearest, least = rivals[position], distance[0], square
    return winner, least


@inline
def lower_bound(points: Points, index: int, square: float) -> float:
    return math.sqrt(square) * np.float32(1 - points.rounding) - points.errors[index]


@inline
def record(
    points: Points,
    centres: Centres,
    bounds: Bounds,
    index: int,
    winner: int,
    square: float,
    lower: float,
    changes: Changes,
    changed: int,
) -> int:
    """Store a point's label and bounds, and return the new number of changes."""
    upper = math.sqrt(square) * (1 + points.rounding) + points.errors[index]
    bounds.upper[index] = upper - centres.moved[winner] * STORED
    bounds.lower[index] = (lower + centres.any_moved) * STORED
    if winner == bounds.labels[index]:
        return changed
    changes.points[changed], changes.labels[changed], bounds.labels[index] = (
        index,
        bounds.labels[index],
        winner,
    )
    return changed + 1
