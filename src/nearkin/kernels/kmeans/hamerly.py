"""Assignment for narrow rows: a batch of doubtful points, in lanes, against the centres in turn.

With few columns and many centres, points are taken cluster by cluster, and look only at the centres
near their own: one that is r from it is at least r − u from a point within u of it.
"""

import numpy as np

from nearkin.kernels.distance.measuring import batch_at, transpose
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
    PANEL,
    Bounds,
    Centres,
    Changes,
    Manner,
    Points,
    Scratch,
    row_of,
)
from nearkin.kernels.kmeans.points import panel_measurer
from nearkin.kernels.machine.bitmasks import append_set_bits, bits, bits_at_most, lowest_bit
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, aligned, part, stack_scratch
from nearkin.kernels.machine.vectors import (
    REGISTER_BITS,
    Vector,
    full,
    gather,
    load,
    maximum,
    minimum,
    multiply_add,
    select,
    sqrt,
    store,
)

_NEIGHBORHOOD = 2.5  # cluster radii; above 2, so that the centres left out give a useful bound
_TOGETHER = 4
TAKEN = 2 * REGISTER_BITS // 32  # points at a time
_panel_squares = panel_measurer(PANEL)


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
    panel: Span, width: int, padded: int, centres: Span, candidates: Span
) -> tuple[Vector, Vector, Vector]:
    far = full(FAR, np.float32, TAKEN)
    ranking = (far, far, full(0, np.int32, TAKEN))
    for start in range(0, len(candidates), _TOGETHER):
        some = part(candidates, start, _TOGETHER)
        one, two = row_of(centres, some[0], padded), row_of(centres, some[1], padded)
        three, four = row_of(centres, some[2], padded), row_of(centres, some[3], padded)
        first = second = third = fourth = full(0.0, np.float32, TAKEN)
        for axis in range(width):
            values = load(panel, axis * TAKEN, TAKEN)
            first = _add_square(first, values, one[axis])
            second = _add_square(second, values, two[axis])
            third = _add_square(third, values, three[axis])
            fourth = _add_square(fourth, values, four[axis])
        ranking = _rank(_rank(ranking, first, some[0]), second, some[1])
        ranking = _rank(_rank(ranking, third, some[2]), fourth, some[3])
    return ranking


@inline
def _list_candidates(
    points: Points, centres: Centres, own: int, radius: float, candidates: Span
) -> int:
    """The centres within ``radius`` of one, filled up to a multiple of four with the absent one."""
    centre, count, size = row_of(centres.values, own, points.padded), 0, points.padded * PANEL
    limit = min(radius * radius, FAR)
    for first in range(0, centres.size, PANEL):
        bitmask = (1 << min(centres.size - first, PANEL)) - 1
        if radius < np.inf:
            panel = part(centres.panels, first * points.padded, size)
            bitmask &= bits_at_most(_panel_squares(centre, points.width, panel), limit)
        count = append_set_bits(candidates, count, bitmask, first, PANEL)
    store(candidates, count, full(centres.size, np.int32, LANES))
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


@inline
def _lay_out(points: Points, batch: Span, upcoming: Span, panel: Span, errors: Span) -> None:
    for half in range(0, TAKEN, LANES):
        members, later = batch_at(batch, half), batch_at(upcoming, half) * points.padded
        columns = part(panel, half, len(panel) - half)
        transpose(
            points.values, members * points.padded, later, points.width + 3 & -4, columns, TAKEN
        )
        store(errors, half, gather(points.errors, members, 0))


@inline
def assign_hamerly(
    points: Points,
    centres: Centres,
    bounds: Bounds,
    start: int,
    stop: int,
    changes: Changes,
    manner: Manner,
    scratch: Scratch,
) -> int:
    """Reassign a range of points, and return how many changed."""
    by_cluster, only_labels = manner
    uppers, lowers = stack_scratch(np.float32, TAKEN), stack_scratch(np.float32, TAKEN)
    nearests, winners = stack_scratch(np.float32, TAKEN), stack_scratch(np.int32, TAKEN)
    size, places, slips = stop - start + LANES, scratch.places, stack_scratch(np.float32, TAKEN)
    order, ends = part(places, 0, size), part(places, 2 * size, centres.size if by_cluster else 1)
    candidates = part(places, 2 * size + centres.size, centres.size + 2 * PANEL)
    count = ends[0] = list_doubtful(centres, bounds, start, stop, order)
    if by_cluster:
        doubtful, order = part(order, 0, count), part(places, size, size)
        _sort_by_label(bounds.labels, doubtful, ends, order)
    first = changed = 0
    for cluster in range(len(ends)):
        if first == ends[cluster]:
            continue
        reach = error = np.float32(0)
        for position in range(first, ends[cluster] if by_cluster else first):
            reach = max(reach, bounds.upper[order[position]] + centres.moved[cluster])
            error = max(error, points.errors[order[position]])
        radius = _NEIGHBORHOOD * reach + 8 * error if by_cluster else np.inf
        listed = part(candidates, 0, _list_candidates(points, centres, cluster, radius, candidates))
        beyond = radius * (1 - 4 * points.rounding) - 2 * error
        while first < ends[cluster]:
            batch = part(order, first, min(TAKEN, ends[cluster] - first))
            first += len(batch)
            ahead = min(first, count - 1)
            _lay_out(points, batch, part(order, ahead, count - ahead), scratch.values, slips)
            ranking = _nearest_two(
                scratch.values, points.width, points.padded, centres.values, listed
            )
            nearest, second, errors = sqrt(ranking[0]), sqrt(ranking[1]), load(slips, 0, TAKEN)
            is_close = second <= candidate_reach(points, errors, nearest)
            store(nearests, 0, nearest)
            store(winners, 0, ranking[2])
            store(uppers, 0, upper_bound(points, errors, nearest))
            store(lowers, 0, lower_bound(points, errors, select(is_close, nearest, second)))
            close = bits(is_close) & (1 << len(batch)) - 1
            while close:
                lane, close = lowest_bit(close), close & close - 1
                winners[lane], distance = choose_exactly(
                    points, centres, batch[lane], listed, nearests[lane]
                )
                uppers[lane] = upper_bound(points, slips[lane], distance)
            if only_labels:
                for lane in range(len(batch)):
                    bounds.labels[batch[lane]] = winners[lane]
                continue
            for lane in range(len(batch)):
                index, lower = batch[lane], lowers[lane]
                if by_cluster:
                    unlisted = beyond - (bounds.upper[index] + centres.moved[cluster])
                    lower = min(lower, np.float32(unlisted))
                known = (uppers[lane], lower)
                changed = record(centres, bounds, index, winners[lane], known, changes, changed)
    return changed


def new_scratch(points: Points, block_size: int, centres: int) -> Scratch:
    return Scratch(
        places=np.empty(2 * (block_size + centres) + 6 * PANEL, np.int32),
        values=aligned((TAKEN * points.padded + 6 * (centres + 2 * PANEL),), np.float32),
    )
