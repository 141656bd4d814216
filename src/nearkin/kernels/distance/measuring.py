"""Calling a distance computer, and laying rows out for it."""

from collections.abc import Callable

import numpy as np

from nearkin.kernels.distance.layout import BATCH, TILE_ROWS, DistanceComputer, Rows
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.internals import call
from nearkin.kernels.machine.spans import Span, part, per_line, stack_scratch, view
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
    ahead, whole = stack_scratch(np.int64, BATCH), width & -4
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
    """A query as float64: where it is, or else at the end of the scratch."""
    width = queries.row_step
    if queries.item_size == 8:
        return part(view(queries.values, np.float64), query * width, width)
    values = part(view(queries.values, np.float32), query * width, width)
    point = part(queries.scratch, len(queries.scratch) - width, width)
    for first in range(0, width & -BATCH, BATCH):
        store(point, first, convert(load(values, first, BATCH), np.float64))
    for axis in range(width & -BATCH, width):
        point[axis] = values[axis]
    return point


@inline
def measure(
    computer: DistanceComputer, queries: Rows, query: int, places: Span, distances: Span
) -> None:
    """Write the distance from a query to the stored row at each of ``places``.

    ``distances`` must be padded to whole batches.
    """
    call(computer.address, (computer, queries, query, query + 1, places, distances))


@inline
def estimate(
    computer: DistanceComputer, queries: Rows, start: int, stop: int, places: Span, bounds: Span
) -> None:
    """``measure`` for a range of queries, or lower bounds if there is a quicker way to those.

    Each query's values start ``TILE_ROWS`` after those of the query before.
    """
    call(computer.estimator or computer.address, (computer, queries, start, stop, places, bounds))


def one_by_one(measure_one: Callable[..., None]) -> Callable[..., None]:
    """The function behind ``measure``, from a helper that takes a single query."""

    def each(
        computer: DistanceComputer,
        queries: Rows,
        start: int,
        stop: int,
        places: Span,
        distances: Span,
    ) -> None:
        for query in range(start, stop):
            first = (query - start) * TILE_ROWS
            measure_one(computer, queries, query, places, part(distances, first, len(places)))

    return each
