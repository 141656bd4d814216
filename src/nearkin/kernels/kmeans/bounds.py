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
from typing import Any

import numpy as np

from nearkin.kernels.collect.sorting import is_before
from nearkin.kernels.distance.measuring import measure
from nearkin.kernels.kmeans.layout import LANES, Bounds, Centres, Changes, Points, row_of
from nearkin.kernels.kmeans.points import row_square
from nearkin.kernels.machine.bitmasks import BITMASK_SIZE, append_set_bits, bits_at_most
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, stack_scratch
from nearkin.kernels.machine.vectors import (
    convert,
    gather,
    load,
    maximum,
)

STORED = np.float32(1 - 2.0**-21)  # covers storing a bound in float32, and taking a total from it


@inline
def list_doubtful(centres: Centres, bounds: Bounds, start: int, stop: int, doubtful: Span) -> int:
    count = 0
    for block in range(start, stop, BITMASK_SIZE):
        length, bitmask = min(BITMASK_SIZE, stop - block), 0
        for first in range(block, block + length, LANES):
            labels = convert(maximum(load(bounds.labels, first, LANES), 0), np.int64)
            upper = load(bounds.upper, first, LANES) + gather(centres.moved, labels, 0)
            lower = load(bounds.lower, first, LANES) - centres.any_moved[0]
            bitmask |= bits_at_most(lower - upper, 0.0) << first - block
        count = append_set_bits(doubtful, count, bitmask, block, length)
    return count


@inline
def candidate_reach(points: Points, error: Any, least: Any) -> Any:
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
    points: Points, centres: Centres, index: int, candidates: Span, least: float
) -> tuple[int, float]:
    """The nearest of the listed centres, and its estimated distance."""
    place, exact = stack_scratch(np.int64, 1), stack_scratch(np.float64, LANES)
    point, error = row_of(points.values, index, points.padded), points.errors[index]
    # These estimates are rounded differently, so the limit is widened twice.
    limit = candidate_reach(points, error, candidate_reach(points, error, least))
    place[0], winner, nearest = index, -1, np.inf
    for position in range(len(candidates)):
        candidate = candidates[position]
        distance = math.sqrt(row_square(point, row_of(centres.values, candidate, points.padded)))
        if distance <= limit:
            measure(centres.computer, centres.exact, candidate, place, exact)
            if winner < 0 or is_before(exact[0], candidate, nearest, winner):
                winner, nearest, least = candidate, exact[0], distance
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
