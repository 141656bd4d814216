"""Assignment for wide rows, behind a bound for each point and centre (Elkan, 2003)."""

import numpy as np

from nearkin.kernels.assign import (
    FAR,
    LANES,
    STORED,
    Bounds,
    Centres,
    Changes,
    Manner,
    Points,
    Room,
    choose_exactly,
    list_doubtful,
    lower_bound,
    record,
    rival_reach,
    row_of,
    row_square,
    upper_bound,
)
from nearkin.kernels.lists import MARKS, append_marked
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.marks import bits_at_most, count_bits, lowest_bit
from nearkin.kernels.machine.spans import Span, part, scratch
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
def _measure_listed(point: Span, centres: Span, rivals: Span, squares: Span) -> None:
    """Four centres share each load of the point."""
    padded, count, start = len(point), len(rivals), 0
    while start + _TOGETHER <= count:
        one = row_of(centres, rivals[start], padded)
        two = row_of(centres, rivals[start + 1], padded)
        three = row_of(centres, rivals[start + 2], padded)
        four = row_of(centres, rivals[start + 3], padded)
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
        squares[position] = row_square(point, row_of(centres, rivals[position], padded))


@inline
def _list_rivals(centres: Centres, lower: Span, reach: float, rivals: Span) -> int:
    """After the point's own centre, those whose bounds are within reach."""
    count = 1
    for block in range(0, len(lower), MARKS):
        length, marks = min(MARKS, len(lower) - block), 0
        for first in range(block, block + length, LANES):
            left = load(lower, first, LANES) - load(centres.moved, first, LANES)
            marks |= bits_at_most(left, reach) << first - block
        if marks:
            count = append_marked(rivals, count, marks, block, length)
    return count


@inline
def assign_wide(
    points: Points,
    centres: Centres,
    bounds: Bounds,
    start: int,
    stop: int,
    changes: Changes,
    manner: Manner,
    room: Room,
) -> int:
    """Reassign a range of points, padded to pairs of vectors; return how many changed."""
    size, padded, slots = stop - start + LANES, points.padded, len(centres.moved)
    doubtful, rivals = part(room.places, 0, size), part(room.places, size, slots + 2 * LANES)
    squares, found = room.values, scratch(np.float32, LANES)
    doubts, changed = list_doubtful(centres, bounds, start, stop, doubtful), 0
    for position in range(doubts):
        index, ahead = doubtful[position], doubtful[min(position + 1, doubts - 1)]
        point, lower = row_of(points.values, index, padded), row_of(bounds.each_lower, index, slots)
        for axis in range(0, min(padded, 64 * _LINE), _LINE):
            prefetch(points.values, ahead * padded + axis)
        for first in range(0, slots, _LINE):
            prefetch(bounds.each_lower, ahead * slots + first)
        own = rivals[0] = max(bounds.labels[index], 0)
        squares[0], lower[own] = row_square(point, row_of(centres.values, own, padded)), FAR
        error = points.errors[index]
        count = _list_rivals(
            centres, lower, upper_bound(points, error, np.sqrt(squares[0])), rivals
        )
        _measure_listed(
            point, centres.values, part(rivals, 1, count - 1), part(squares, 1, count - 1)
        )
        store(squares, count, full(FAR, np.float32, LANES))
        least = load(squares, 0, LANES)
        for first in range(LANES, count, LANES):
            least = minimum(least, load(squares, first, LANES))
        distance = np.sqrt(smallest(least))
        limit, close, winner = rival_reach(points, error, distance), 0, 0
        for first in range(0, count, LANES):
            distances = sqrt(load(squares, first, LANES))
            marks = bits_at_most(distances, limit)
            close += count_bits(marks)
            winner += (first + lowest_bit(marks | 256)) * (marks != 0)
            store(found, 0, lower_bound(points, error, distances))
            for lane in range(min(LANES, count - first)):
                rival = rivals[first + lane]
                lower[rival] = (found[lane] + centres.moved[rival]) * STORED
        if close > 1:
            winner, distance = choose_exactly(
                points, centres, index, part(rivals, 0, count), distance
            )
        else:
            winner = rivals[winner]
        lower[winner] = FAR  # its own is measured whenever it matters
        others = full(FAR, np.float32, LANES)
        for first in range(0, slots, LANES):
            others = minimum(others, load(lower, first, LANES) - load(centres.moved, first, LANES))
        known = (upper_bound(points, error, distance), smallest(others))
        changed = record(centres, bounds, index, winner, known, changes, changed)
    return changed
