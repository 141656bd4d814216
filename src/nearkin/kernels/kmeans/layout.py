"""The records that the k-means kernels share."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import NO_INT32, Array
from nearkin.kernels.distance.layout import DistanceComputer, Rows, as_rows
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, aligned, part
from nearkin.kernels.scan.layout import QUERY_TERMS, PackedRows
from nearkin.kernels.scan.words import WORD

LANES = 8
PANEL = 16
FAR = np.float32(1e30)
_ABSENT = 1e17  # a coordinate for the empty slots of a panel, far from every scaled point


class Codes(NamedTuple):
    """The points as queries of the 8-bit filter."""

    terms: Span
    groups: Span


NO_CODES = Codes(np.empty(0, QUERY_TERMS), NO_INT32)
NOT_PACKED = PackedRows(
    np.empty(0, WORD), np.empty(0, np.float32), NO_INT32, steps=0, shift=0, trust=0.0
)


class Points(NamedTuple):
    values: Span  # float32, centred and scaled, each row padded to whole vectors
    errors: Span  # float32
    width: int
    padded: int
    rounding: float
    origin: Span  # float64: what was taken from each row
    scale: float
    codes: Codes = NO_CODES


class Centres(NamedTuple):
    values: Span  # float32, as the points are
    panels: Span  # the same, 16 to a panel; empty unless points are taken cluster by cluster
    size: int
    moved: Span  # float32, padded: how far each has moved in all
    any_moved: Span  # float32, one: the running total of the largest move
    computer: DistanceComputer  # the exact function, with the points as its rows
    exact: Rows  # the float64 centres, as its queries
    packed: PackedRows = NOT_PACKED  # the centres as the 8-bit filter's rows


class Bounds(NamedTuple):
    """Each point's label and its bounds on distances, with a vector of padding after the last."""

    labels: Span  # int32; -1 at first
    upper: Span  # float32
    lower: Span  # float32


class Changes(NamedTuple):
    """Which points changed their label in this round."""

    bitmask: Span  # int64, a bit for each point
    old_labels: Span  # int32, for each point whose bit is set


class Manner(NamedTuple):
    """How a round assigns its points."""

    by_cluster: bool  # one cluster at a time, against only the centres that are near it
    only_labels: bool  # since no round can follow


class Scratch(NamedTuple):
    """Working memory. Each thread has its own."""

    places: Span  # int32, for two lists of a block's points and two of the centres
    values: Span  # float32, for a panel of points, or for a group's codes and scores


@inline
def row_of(values: Span, index: int, padded: int) -> Span:
    return part(values, index * padded, padded)


def zeros(*shape: int) -> Array:
    values = aligned(shape, np.float32)
    values[...] = 0
    return values


def absent_centres(count: int, padded: int, lanes: int = 1) -> Array:
    """Panels of so many centres that do not exist yet."""
    panels = zeros(-(-count // lanes), padded, lanes)
    panels[:, 0] = _ABSENT
    return panels


def new_centres(
    points: Points, exact: Array, computer: DistanceComputer, has_panels: bool
) -> Centres:
    count = len(exact)
    moved = np.zeros(-(-count // LANES) * LANES, np.float32)
    moved[count:] = -FAR  # centres that do not exist are never near
    return Centres(
        values=absent_centres(count + 1, points.padded),
        panels=absent_centres(count * has_panels, points.padded, PANEL),
        size=count,
        moved=moved,
        any_moved=np.zeros(1, np.float32),
        computer=computer,
        exact=as_rows(exact),
    )


def new_bounds(count: int) -> Bounds:
    upper, lower = np.zeros((2, count + LANES), np.float32)
    return Bounds(
        labels=np.full(count + LANES, -1, np.int32),
        upper=upper,
        lower=lower,
    )


def new_changes(count: int) -> Changes:
    return Changes(
        bitmask=np.empty(-(-count // 64), np.int64), old_labels=np.empty(count, np.int32)
    )
