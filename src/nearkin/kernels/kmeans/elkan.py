"""Assignment for wide rows, behind a bound for each point and centre (Elkan, 2003)."""

import numpy as np

from nearkin.kernels.kmeans.bounds import (
    STORED,
    candidate_reach,
    choose_exactly,
    list_doubtful,
    lower_bound,
    record,
    upper_bound,
)
from nearkin.kernels.kmeans.layout import (
    FAR,
    LANES,
    Bounds,
    Centres,
    Changes,
    Manner,
    Points,
    Scratch,
    row_of,
)
from nearkin.kernels.kmeans.points import row_square
from nearkin.kernels.machine.bitmasks import (
    BITMASK_SIZE,
    append_set_bits,
    bits_at_most,
    count_bits,
    lowest_bit,
)
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, part, stack_scratch
from nearkin.kernels.machine.vectors import (
    Vector,
    full,
    load,
    minimum,
    multiply_add,
    prefetch,
    smallest,
    sqrt,
    store,
    total,
)

_TOGETHER = 4
_PAIR = 2 * LANES
_LINE = 16


@inline
def _add_square(so_far: Vector, values: Vector, centre: Span, first: int) -> Vector:
    gaps = values - load(centre, first, _PAIR)
    return multiply_add(gaps, gaps, so_far)


@inline
def _measure_listed(point: Span, centres: Span, candidates: Span, squares: Span) -> None:
    """Squared distances to four centres, which share each load of the point."""
    padded, count, start = len(point), len(candidates), 0
    while start + _TOGETHER <= count:
        one = row_of(centres, candidates[start], padded)
        two = row_of(centres, candidates[start + 1], padded)
        three = row_of(centres, candidates[start + 2], padded)
        four = row_of(centres, candidates[start + 3], padded)
        first = second = third = fourth = full(0.0, np.float32, _PAIR)
        for axis in range(0, padded, _PAIR):
            values = load(point, axis, _PAIR)
            first = _add_square(first, values, one, axis)
            second = _add_square(second, values, two, axis)
            third = _add_square(third, values, three, axis)
            fourth = _add_square(fourth, values, four, axis)
        squares[start], squares[start + 1] = total(first), total(second)
        squares[start + 2], squares[start + 3] = total(third), total(fourth)
        start += _TOGETHER
    for position in range(start, count):
        squares[position] = row_square(point, row_of(centres, candidates[position], padded))


@inline
def _list_candidates(centres: Centres, lower: Span, reach: float, candidates: Span) -> int:
    """After the point's own centre, those whose bounds are within reach."""
    count = 1
    for block in range(0, len(lower), BITMASK_SIZE):
        length, bitmask = min(BITMASK_SIZE, len(lower) - block), 0
        for first in range(block, block + length, LANES):
            left = load(lower, first, LANES) - load(centres.moved, first, LANES)
            bitmask |= bits_at_most(left, reach) << first - block
        if bitmask:
            count = append_set_bits(candidates, count, bitmask, block, length)
    return count


@inline
def assign_elkan(
    points: Points,
    centres: Centres,
    bounds: Bounds,
    start: int,
    stop: int,
    changes: Changes,
    manner: Manner,
    scratch: Scratch,
) -> int:
    """Reassign a range of points, padded to pairs of vectors; return how many changed."""
    size, padded, slots = stop - start + LANES, points.padded, len(centres.moved)
    doubtful, candidates = (
        part(scratch.places, 0, size),
        part(scratch.places, size, slots + 2 * LANES),
    )
    squares, found = scratch.values, stack_scratch(np.float32, LANES)
    doubts, changed = list_doubtful(centres, bounds, start, stop, doubtful), 0
    for position in range(doubts):
        index, ahead = doubtful[position], doubtful[min(position + 1, doubts - 1)]
        point, lower = row_of(points.values, index, padded), row_of(bounds.each_lower, index, slots)
        for axis in range(0, min(padded, 64 * _LINE), _LINE):
            prefetch(points.values, ahead * padded + axis)
        for first in range(0, slots, _LINE):
            prefetch(bounds.each_lower, ahead * slots + first)
        own = candidates[0] = max(bounds.labels[index], 0)
        squares[0], lower[own] = row_square(point, row_of(centres.values, own, padded)), FAR
        error = points.errors[index]
        count = _list_candidates(
            centres, lower, upper_bound(points, error, np.sqrt(squares[0])), candidates
        )
        _measure_listed(
            point, centres.values, part(candidates, 1, count - 1), part(squares, 1, count - 1)
        )
        store(squares, count, full(FAR, np.float32, LANES))
        least = load(squares, 0, LANES)
        for first in range(LANES, count, LANES):
            least = minimum(least, load(squares, first, LANES))
        distance = np.sqrt(smallest(least))
        limit, close, winner = candidate_reach(points, error, distance), 0, 0
        for first in range(0, count, LANES):
            distances = sqrt(load(squares, first, LANES))
            bitmask = bits_at_most(distances, limit)
            close += count_bits(bitmask)
            winner += (first + lowest_bit(bitmask | 256)) * (bitmask != 0)
            store(found, 0, lower_bound(points, error, distances))
            for lane in range(min(LANES, count - first)):
                candidate = candidates[first + lane]
                lower[candidate] = (found[lane] + centres.moved[candidate]) * STORED
        if close > 1:
            winner, distance = choose_exactly(
                points, centres, index, part(candidates, 0, count), distance
            )
        else:
            winner = candidates[winner]
        lower[winner] = FAR  # its own is measured whenever it matters
        others = full(FAR, np.float32, LANES)
        for first in range(0, slots, LANES):
            others = minimum(others, load(lower, first, LANES) - load(centres.moved, first, LANES))
        known = (upper_bound(points, error, distance), smallest(others))
        changed = record(centres, bounds, index, winner, known, changes, changed)
    return changed
