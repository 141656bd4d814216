"""How kernels are handed rows, and the exact distance between them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import call, inline, kernel
from nearkin.kernels.machine.marks import bits
from nearkin.kernels.machine.spans import Span, part, per_line, scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    gather,
    gather_four,
    lane_numbers,
    load,
    minimum,
    prefetch,
    store,
)

# Exact functions work on this many rows at once.
BATCH = 8
TILE_ROWS, TILE_QUERIES = 32, 32  # to measure in one call
TILE_SIZE = TILE_ROWS * TILE_QUERIES
_ESTIMATE_ROUNDING = 2.0**-47  # per column: over twice what a float64 estimate is lowered by


class Rows(NamedTuple):
    """Dense rows in either order, or compressed sparse rows, under one type."""

    values: Span  # bytes
    item_size: int
    row_step: int
    column_step: int
    columns: Span  # int32, sparse only
    offsets: Span  # int64, sparse only
    room: Span  # float64; with the queries, one thread's working room for the exact function


class Ruler(NamedTuple):
    """A metric's exact function, bound to the stored rows."""

    address: int
    estimator: int  # the address of a quicker lower bound, or 0
    rows: Rows
    width: int
    params: Span  # float64


class Asking(NamedTuple):
    """A range of queries, and how far apart their lists of distances are."""

    start: int
    stop: int
    stride: int


@inline
def batch_at(places: Span, first: int) -> Vector:
    """The places from ``first`` on. A short batch repeats the last."""
    members = minimum(lane_numbers(np.int64, BATCH) + first, len(places) - 1)
    return convert(gather(places, members, 0), np.int64)


@inline
def transpose(
    values: Span, starts: Vector, upcoming: Vector, width: int, columns: Span, step: int
) -> None:
    """Lay a batch of rows out in columns ``step`` apart, while the upcoming batch is fetched."""
    ahead, whole = scratch(np.int64, BATCH), width & -4
    store(ahead, 0, upcoming)
    line = per_line(values)
    for first in range(0, whole, line):
        for lane in range(0, BATCH, 2):
            prefetch(values, ahead[lane] + first)
            prefetch(values, ahead[lane + 1] + first)
        for axis in range(first, min(first + line, whole), 4):
            one, two, three, four = gather_four(values, starts, axis)
            store(columns, axis * step, one)
            store(columns, (axis + 1) * step, two)
            store(columns, (axis + 2) * step, three)
            store(columns, (axis + 3) * step, four)
    for lane in range(BATCH):
        prefetch(values, ahead[lane] + width - 1)
    for axis in range(whole, width):
        store(columns, axis * step, gather(values, starts, axis))


@inline
def dense_query(queries: Rows, query: int) -> Span:
    """A query as float64: where it is, or else at the end of the room."""
    width = queries.row_step
    if queries.item_size == 8:
        return part(view(queries.values, np.float64), query * width, width)
    values = part(view(queries.values, np.float32), query * width, width)
    point = part(queries.room, len(queries.room) - width, width)
    for first in range(0, width & -BATCH, BATCH):
        store(point, first, convert(load(values, first, BATCH), np.float64))
    for axis in range(width & -BATCH, width):
        point[axis] = values[axis]
    return point


@inline
def measure(ruler: Ruler, queries: Rows, query: int, places: Span, distances: Span) -> None:
    """Write the distance from a query to the stored row at each of ``places``.

    ``distances`` needs room for whole batches.
    """
    call(ruler.address, (ruler, queries, Asking(query, query + 1, 0), places, distances))


@inline
def estimate(ruler: Ruler, queries: Rows, asking: Asking, places: Span, bounds: Span) -> None:
    """``measure`` for several queries, or lower bounds if the ruler has a quicker way to those."""
    call(ruler.estimator or ruler.address, (ruler, queries, asking, places, bounds))


def one_by_one(measure_one: Callable[..., None]) -> Callable[..., None]:
    """The function behind ``measure``, from a helper that takes a single query."""

    def each(ruler: Ruler, queries: Rows, asking: Asking, places: Span, distances: Span) -> None:
        for query in range(asking.start, asking.stop):
            first = (query - asking.start) * asking.stride
            measure_one(ruler, queries, query, places, part(distances, first, len(places)))

    return each


@inline
def _may_round_otherwise(estimates: Span, width: int) -> bool:
    """Whether some exact value above these float64 estimates could be another float32."""
    lows = load(estimates, 0, TILE_ROWS)
    highs = lows * (1 + (width + 16) * _ESTIMATE_ROUNDING)
    return bits(convert(lows, np.float32) != convert(highs, np.float32)) != 0


@kernel
def measure_all(ruler: Ruler, queries: Rows, start: int, stop: int, matrix: Span) -> None:
    """Fill ``matrix`` from a range of queries and every stored row.

    A ruler with an estimator, for Euclidean distance to float64 rows, serves a float32 matrix.
    """
    count = len(matrix) // (stop - start)
    places, distances = scratch(np.int64, TILE_ROWS), scratch(np.float64, TILE_SIZE)
    for group in range(start, stop, TILE_QUERIES):
        asking = Asking(group, min(group + TILE_QUERIES, stop), TILE_ROWS)
        for first in range(0, count, TILE_ROWS):
            size = min(TILE_ROWS, count - first)
            store(places, 0, lane_numbers(np.int64, TILE_ROWS) + first)
            estimate(ruler, queries, asking, part(places, 0, size), distances)
            for query in range(group, asking.stop):
                source, target = (query - group) * TILE_ROWS, (query - start) * count + first
                found = part(distances, source, TILE_ROWS)
                for index in range(size, TILE_ROWS):
                    found[index] = 0.0
                if ruler.estimator and _may_round_otherwise(found, ruler.width):
                    measure(ruler, queries, query, part(places, 0, size), found)
                for index in range(0, size & -BATCH, BATCH):
                    values = load(distances, source + index, BATCH)
                    store(matrix, target + index, convert(values, matrix))
                for index in range(size & -BATCH, size):
                    matrix[target + index] = distances[source + index]
