"""How kernels are handed rows, and the exact distance between them."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import call, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch

# Exact functions work on this many rows at once.
BATCH = 8
_BLOCK = 16 * BATCH


class Rows(NamedTuple):
    """Dense rows in either order, or compressed sparse rows, under one type."""

    values: Span  # bytes; the exact function knows the element type
    row_step: int
    column_step: int
    columns: Span  # int32, sparse only
    offsets: Span  # int64, sparse only
    room: Span  # float64; with the queries, one thread's working room for the exact function


class Ruler(NamedTuple):
    """A metric's exact function, bound to the stored rows."""

    address: int
    rows: Rows
    width: int
    params: Span  # float64


@inline
def measure(ruler: Ruler, queries: Rows, query: int, places: Span, distances: Span) -> None:
    """Write the distance from a float64 query to the stored row at each of ``places``.

    ``distances`` needs room for whole batches.
    """
    call(ruler.address, (ruler, queries, query, places, distances))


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
