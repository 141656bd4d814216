"""Assignment for narrow rows: 16 doubtful points at a time, in lanes, against the centres in turn.

With few columns and many centres, points are taken cluster by cluster, and look only at the centres
near their own: one that is r from it is at least r − u from a point within u of it.
"""

import numpy as np

from nearkin.kernels.assign import (
    FAR,
    LANES,
    STRIP,
    Bounds,
    Centres,
    Changes,
    Points,
    choose_exactly,
    list_doubtful,
    lower_bound,
    record,
    rival_square,
    row_of,
    strip_squares,
)
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    Vector,
    bits_at_most,
    count_bits,
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    select,
    set_lanes,
    store,
)

_NEIGHBORHOOD = 2.5  # cluster radii; above 2, so that the centres left out give a useful bound
_TOGETHER = 4


@inline
def _add_square(so_far: Vector, values: Vector, centre: float) -> Vector:
    return multiply_add(values - centre, values - centre, so_far)


@inline
def _rank(
    ranking: tuple[Vector, Vector, Vector], squares: Vector, centre: int
) -> tuple[Vector, Vector, Vector]:
    first, second, winners = ranking
    return (
        minimum(first, squares),
        minimum(second, maximum(first, squares)),
        select(squares < first, centre, winners),
    )


@inline
def _nearest_two(
    strip: Span, width: int, padded: int, centres: Span, rivals: Span
) -> tuple[Vector, Vector, Vector]:
    far = full(FAR, np.float32, STRIP)
    ranking = (far, far, full(0, np.int32, STRIP))
    for start in range(0, len(rivals), _TOGETHER):
        some = part(rivals, start, _TOGETHER)
        one, two = row_of(centres, some[0], padded), row_of(centres, some[1], padded)
        three, four = row_of(centres, some[2], padded), row_of(centres, some[3], padded)
        first = second = third = fourth = full(0.0, np.float32, STRIP)
        for axis in range(width):
            values = load(strip, axis * STRIP, STRIP)
            first, second = (
                _add_square(first, values, one[axis]),
                _add_square(second, values, two[axis]),
            )
            third, fourth = (
                _add_square(third, values, three[axis]),
                _add_square(fourth, values, four[axis]),
            )
        ranking = _rank(_rank(ranking, first, some[0]), second, some[1])
        ranking = _rank(_rank(ranking, third, some[2]), fourth, some[3])
    return ranking


@inline
def _list_rivals(points: Points, centres: Centres, own: int, radius: float, rivals: Span) -> int:
    """The centres within ``radius`` of one, filled up to a multiple of four with the absent one."""
    centre, count, size = row_of(centres.values, own, points.padded), 0, points.padded * STRIP
    limit = min(radius * radius, FAR)
    for first in range(0, centres.size, STRIP):
        marks = bits_at_most(
            strip_squares(centre, points.width, part(centres.strips, first * points.padded, size)),
            limit,
        )
        store(rivals, count, set_lanes(marks) + first)
        count += count_bits(marks & 255)
        store(rivals, count, set_lanes(marks >> LANES) + (first + LANES))
        count += count_bits(marks >> LANES)
    store(rivals, count, full(centres.size, np.int32, LANES))
    return (count + _TOGETHER - 1) // _TOGETHER * _TOGETHER


@inline
def _sort_by_label(labels: Span, doubtful: Span, ends: Span, order: Span) -> None:
    for label in range(len(ends)):
        ends[label] = 0
    for position in range(len(doubtful)):
        ends[labels[doubtful[position]]] += 1
    start = 0
    for label in range(len(ends)):
        ends[label], start = start, start + ends[label]
    for position in range(len(doubtful)):
        label = labels[doubtful[position]]
        order[ends[label]] = doubtful[position]
        ends[label] += 1


@kernel
def assign_narrow(
    points: Points,
    centres: Centres,
    bounds: Bounds,
    start: int,
    stop: int,
    changes: Changes,
    by_cluster: bool,
    room: Span,
    strip: Span,
) -> int:
    """Reassign a range of points, and return how many changed.

    ``room`` is for two lists of the points and two of the centres.
    """
    firsts, seconds, winners = (
        scratch(np.float32, STRIP),
        scratch(np.float32, STRIP),
        scratch(np.int32, STRIP),
    )
    size, padded = stop - start + LANES, points.padded
    order, ends = part(room, 0, size), part(room, 2 * size, centres.size if by_cluster else 1)
    rivals = part(room, 2 * size + centres.size, centres.size + 2 * STRIP)
    count = ends[0] = list_doubtful(centres, bounds, start, stop, order)
    if by_cluster:
        doubtful, order = part(order, 0, count), part(room, size, size)
        _sort_by_label(bounds.labels, doubtful, ends, order)
    first = changed = 0
    for cluster in range(len(ends)):
        if first == ends[cluster]:
            continue
        reach = error = np.float32(0)
        for position in range(first, ends[cluster] if by_cluster else first):
            reach, error = (
                max(reach, bounds.upper[order[position]] + centres.moved[cluster]),
                max(error, points.errors[order[position]]),
            )
        radius = _NEIGHBORHOOD * reach + 8 * error if by_cluster else np.inf
        listed = part(rivals, 0, _list_rivals(points, centres, cluster, radius, rivals))
        beyond = radius * (1 - 4 * points.rounding) - 2 * error
        while first < ends[cluster]:
            batch = part(order, first, min(STRIP, ends[cluster] - first))
            first += len(batch)
            for lane in range(len(batch)):
                prefetch(points.values, order[min(first + lane, count - 1)] * padded)
                point = row_of(points.values, batch[lane], padded)
                for axis in range(points.width):
                    strip[axis * STRIP + lane] = point[axis]
            ranking = _nearest_two(strip, points.width, padded, centres.values, listed)
            store(firsts, 0, ranking[0])
            store(seconds, 0, ranking[1])
            store(winners, 0, ranking[2])
            for lane in range(len(batch)):
                index, winner, square, second = (
                    batch[lane],
                    np.int64(winners[lane]),
                    firsts[lane],
                    seconds[lane],
                )
                if second <= rival_square(points, index, square):
                    winner, square = choose_exactly(points, centres, index, listed, square)
                    second = firsts[lane]
                unlisted = beyond - (bounds.upper[index] + centres.moved[cluster])
                lower = min(lower_bound(points, index, second), unlisted if by_cluster else np.inf)
                changed = record(
                    points, centres, bounds, index, winner, square, lower, changes, changed
                )
    return changed
