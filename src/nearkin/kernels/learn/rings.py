"""Turning neighbours into rings, so that rows at one distance vote as one.

A query's **ring** is all the rows at one distance from it. Of the k places in a vote, a ring takes
one for each of its rows while any are left, and each of its places votes for the whole ring.
"""

from typing import NamedTuple

from nearkin.kernels.learn.votes import Mixtures
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part

# Scaling rounds the coordinates, so equal distances can come out this far apart.
TIE_TOLERANCE = 1e-10


class Copies(NamedTuple):
    """The training rows, gathered by their distinct points."""

    starts: Span  # where each point's rows start, and then their number
    rows: Span  # ascending within a point
    labels: Span  # for each training row: its class, or 0 for an amount
    amounts: Span  # float64, for each training row: 1 for a class, or its amount
    sums: Mixtures  # for each point: the total of its rows' amounts, by label


class Found(NamedTuple):
    """For some queries, the distinct points up to the end of the last ring, nearest first."""

    distances: Span
    points: Span
    starts: Span
    stops: Span
    queries: Span  # the position of each in the output
    own_rows: Span  # for each of all queries, a training row to leave out, or -1
    own_points: Span


class Places(NamedTuple):
    """Each query's k places in the vote, and the ring and row that hold each."""

    k: int
    distances: Span
    rings: Span
    rows: Span  # a row of the ring; a ring with more rows than places shows an even sample


@inline
def _size(copies: Copies, point: int, own_point: int) -> int:
    return copies.starts[point + 1] - copies.starts[point] - (point == own_point)


@inline
def _show_rows(copies: Copies, points: Span, own: tuple[int, int], size: int, shown: Span) -> None:
    index = before = 0
    for place in range(len(shown)):
        wanted = (2 * place + 1) * size // (2 * len(shown))
        while before + _size(copies, points[index], own[1]) <= wanted:
            before, index = before + _size(copies, points[index], own[1]), index + 1
        position = copies.starts[points[index]] + wanted - before
        shown[place] = copies.rows[
            position + (points[index] == own[1] and copies.rows[position] >= own[0])
        ]


@inline
def _mix(
    copies: Copies, points: Span, own: tuple[int, int], slots: Span, rings: Mixtures, ring: int
) -> None:
    """Add up the points' sums as the ring's, less the query's own row."""
    end = start = rings.starts[ring]
    for index in range(len(points)):
        point = points[index]
        if not _size(copies, point, own[1]):
            continue
        for entry in range(copies.sums.starts[point], copies.sums.starts[point + 1]):
            label, amount = copies.sums.labels[entry], copies.sums.shares[entry]
            if point == own[1] and label == copies.labels[own[0]]:
                amount -= copies.amounts[own[0]]
            if slots[label] < start:
                slots[label], rings.labels[end], rings.shares[end] = end, label, 0.0
                end += 1
            rings.shares[slots[label]] += amount
    rings.starts[ring + 1] = end


@kernel
def gather_rings(
    copies: Copies,
    found: Found,
    slots: Span,
    places: Places,
    rings: Mixtures,
    sizes: Span,
    first: int,
) -> int:
    """Fill the queries' places, with rings numbered from ``first``. Returns how many there are.

    ``slots`` starts as -1 for each label.
    """
    ring, k = 0, places.k
    for position in range(len(found.queries)):
        query, start, place = found.queries[position], found.starts[position], 0
        own = found.own_rows[query], found.own_points[query]
        while place < k and start < found.stops[position]:
            stop, size, distance = start, 0, found.distances[start]
            edge = distance * (1 + TIE_TOLERANCE)
            while stop < found.stops[position] and found.distances[stop] <= edge:
                size, stop = size + _size(copies, found.points[stop], own[1]), stop + 1
            points, start = part(found.points, start, stop - start), stop
            if not size:
                continue
            taken = min(size, k - place)
            _mix(copies, points, own, slots, rings, ring)
            for entry in range(rings.starts[ring], rings.starts[ring + 1]):
                rings.shares[entry] /= size
            _show_rows(copies, points, own, size, part(places.rows, query * k + place, taken))
            for index in range(query * k + place, query * k + place + taken):
                places.distances[index], places.rings[index] = distance, first + ring
            sizes[ring], ring, place = size, ring + 1, place + taken
    return ring
