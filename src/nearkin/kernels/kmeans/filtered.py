"""Assignment for wide rows, behind the search's 8-bit filter, with the points as its queries.

The centre with the best score is measured in float32, which gives a limit. The test of
``scan/filtered.py`` then leaves the few others that must be measured too.
"""

import math
from typing import Any

import numpy as np

from nearkin.kernels.kmeans.bounds import (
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
    Codes,
    Manner,
    Points,
    Scratch,
    row_of,
)
from nearkin.kernels.kmeans.points import row_square
from nearkin.kernels.machine.bitmasks import (
    bits,
    lowest_bit,
)
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, part, view
from nearkin.kernels.machine.vectors import (
    Vector,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    select,
    smallest,
    store,
    total,
)
from nearkin.kernels.scan.encode import gather_groups
from nearkin.kernels.scan.filtered import euclidean_test
from nearkin.kernels.scan.layout import (
    BASE,
    BYTE_LANES,
    GROUP,
    INFLATION,
    ROW_ERROR,
    ROW_UNIT,
    PackedRows,
)
from nearkin.kernels.scan.tiles import byte_tile
from nearkin.kernels.scan.words import as_floats

_TOGETHER = 4
_PAIR = 2 * LANES
_LINE = 16
_tile = byte_tile("l2")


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
def _score_group(
    codes: Codes, packed: PackedRows, members: Span, group: Span, scores: Span
) -> None:
    """Write the scores of some points, without the tolerance, as [member, centre]."""
    steps, slots = packed.steps, len(packed.row_terms) // 3
    gather_groups(codes.groups, members, steps, group)
    for first in range(0, slots, BYTE_LANES):
        values = _tile(
            part(packed.panels, first * steps, BYTE_LANES * steps), group, steps, packed.shift
        )
        terms = part(packed.row_terms, first * 3, BYTE_LANES * 3)
        units, bases = (
            load(terms, ROW_UNIT * BYTE_LANES, BYTE_LANES),
            load(terms, BASE * BYTE_LANES, BYTE_LANES),
        )
        for member in range(GROUP):
            gain = codes.terms[members[min(member, len(members) - 1)]].gain
            store(
                scores,
                member * slots + first,
                multiply_add(as_floats(values[member]) * units, gain, bases),
            )
    for member in range(GROUP):
        for absent in range(len(packed.places), slots):
            scores[member * slots + absent] = np.inf


@inline
def _best_scored(scores: Span) -> int:
    least, firsts = full(np.inf, np.float32, BYTE_LANES), full(0, np.int32, BYTE_LANES)
    for first in range(0, len(scores), BYTE_LANES):
        some = load(scores, first, BYTE_LANES)
        firsts, least = select(some < least, first, firsts), minimum(some, least)
    numbers = firsts + lane_numbers(np.int32, BYTE_LANES)
    return smallest(select(least <= smallest(least), numbers, len(scores)))


@inline
def _list_candidates(
    packed: PackedRows, terms: Any, scores: Span, reach: float, candidates: Span
) -> tuple[int, float]:
    """After the first, list the centres that may be within reach. Bound the others from below."""
    tolerance, threshold = euclidean_test(terms, reach + terms.error)
    count, least, widest = 1, full(FAR, np.float32, BYTE_LANES), full(0.0, np.float32, BYTE_LANES)
    for first in range(0, len(scores), BYTE_LANES):
        some = load(scores, first, BYTE_LANES)
        errors = load(packed.row_terms, first * 3 + ROW_ERROR * BYTE_LANES, BYTE_LANES)
        passes = (multiply_add(errors, -tolerance, some) <= threshold) & (some < np.inf)
        least, widest = minimum(least, select(passes, FAR, some)), maximum(widest, errors)
        bitmask = bits(passes)
        while bitmask:
            candidates[count], count = first + lowest_bit(bitmask), count + 1
            bitmask &= bitmask - 1
    apart = math.sqrt(max(np.float64(smallest(least)) + terms.square, 0.0))
    return count, apart / INFLATION - largest(widest) - terms.error


@inline
def _nearest(
    points: Points, centres: Centres, index: int, candidates: Span, squares: Span
) -> tuple[int, float, float]:
    """The nearest of the measured centres, its estimated distance, and the next one's."""
    best, second = 0, FAR
    for position in range(1, len(candidates)):
        second = min(second, max(squares[position], squares[best]))
        best = position if squares[position] < squares[best] else best
    distance, other = np.sqrt(squares[best]), np.sqrt(second)
    if other > candidate_reach(points, points.errors[index], distance):
        return candidates[best], distance, other
    winner, estimate = choose_exactly(points, centres, index, candidates, distance)
    return winner, estimate, distance


@inline
def assign_filtered(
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
    size, padded, packed = stop - start + LANES, points.padded, centres.packed
    slots, group_size = len(packed.row_terms) // 3, GROUP * packed.steps
    doubtful, candidates = part(scratch.places, 0, size), part(scratch.places, size, centres.size)
    squares, scores = part(scratch.values, 0, slots), part(scratch.values, slots, GROUP * slots)
    group = view(part(scratch.values, (GROUP + 1) * slots, group_size), np.int32)
    doubts, changed = list_doubtful(centres, bounds, start, stop, doubtful), 0
    for leader in range(0, doubts, GROUP):
        members = part(doubtful, leader, min(GROUP, doubts - leader))
        for member in range(len(members)):
            for axis in range(0, padded, _LINE):
                prefetch(points.values, members[member] * padded + axis)
        _score_group(points.codes, packed, members, group, scores)
        for member in range(len(members)):
            index, own = members[member], part(scores, member * slots, slots)
            point, error = row_of(points.values, index, padded), points.errors[index]
            best = candidates[0] = _best_scored(own)
            squares[0], own[best] = row_square(point, row_of(centres.values, best, padded)), np.inf
            reach = upper_bound(points, error, np.sqrt(squares[0])) * INFLATION
            count, lower = _list_candidates(
                packed, points.codes.terms[index], own, reach, candidates
            )
            _measure_listed(
                point, centres.values, part(candidates, 1, count - 1), part(squares, 1, count - 1)
            )
            winner, distance, second = _nearest(
                points, centres, index, part(candidates, 0, count), squares
            )
            known = (
                upper_bound(points, error, distance),
                min(lower, lower_bound(points, error, second)),
            )
            changed = record(centres, bounds, index, winner, known, changes, changed)
    return changed
