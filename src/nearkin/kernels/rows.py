"""How kernels are handed rows, and the exact distance between them."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import call, inline, kernel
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
_BLOCK = 16 * BATCH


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


@kernel
def copy_from_columns(columns: Span, width: int, start: int, rows: Span) -> None:
    """Fill ``rows`` with those from ``start`` on of a table that is stored column by column."""
    stride, count = len(columns) // width, len(rows) // width
    for first in range(0, count, _BLOCK):
        for axis in range(width):
            source, size = axis * stride + start + first, min(_BLOCK, count - first)
            for ahead in range(0, size, BATCH):
                prefetch(columns, source + ahead + (2 * stride if width > BATCH else _BLOCK))
            for row in range(size):
                rows[(first + row) * width + axis] = columns[source + row]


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
    call(ruler.address, (ruler, queries, query, places, distances))


@inline
def estimate(ruler: Ruler, queries: Rows, query: int, places: Span, bounds: Span) -> None:
    """``measure``, or lower bounds if the ruler has a quicker way to those."""
    call(ruler.estimator or ruler.address, (ruler, queries, query, places, bounds))


@kernel
def measure_all(ruler: Ruler, queries: Rows, start: int, stop: int, matrix: Span) -> None:
    """Fill ``matrix`` with the distances from a range of queries to every stored row."""
    count = len(matrix) // (stop - start)
    places, distances = scratch(np.int64, _BLOCK), scratch(np.float64, _BLOCK)
    for first in range(0, count, _BLOCK):
        size = min(_BLOCK, count - first)
        for index in range(size):
            places[index] = first + index
        for query in range(start, stop):
            measure(ruler, queries, query, part(places, 0, size), distances)
            for index in range(size):
                matrix[(query - start) * count + first + index] = distances[index]
