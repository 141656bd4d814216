"""The exact functions of the metrics on truth values, where any non-zero number is true."""

from typing import NamedTuple

from nearkin.kernels.distance.formulas import Batch, column, filled, ratio
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span
from nearkin.kernels.machine.vectors import Vector, select


class _Counts(NamedTuple):
    """In how many columns the row and the query are true."""

    both: Vector
    row_only: Vector
    query_only: Vector
    differing: Vector


@inline
def _count(batch: Batch, query: Span) -> _Counts:
    both = in_row = filled(0.0)
    in_query = 0.0
    for axis in range(len(query)):
        x, y = select(column(batch, axis) != 0, 1.0, 0.0), 1.0 if query[axis] else 0.0
        both, in_row, in_query = both + x * y, in_row + x, in_query + y
    row_only, query_only = in_row - both, in_query - both
    return _Counts(both, row_only, query_only, differing=row_only + query_only)


@inline
def jaccard(batch: Batch, query: Span, params: Span) -> Vector:
    counts = _count(batch, query)
    return ratio(counts.differing, counts.differing + counts.both)


@inline
def dice(batch: Batch, query: Span, params: Span) -> Vector:
    counts = _count(batch, query)
    return ratio(counts.differing, counts.differing + 2 * counts.both)


@inline
def rogers_tanimoto(batch: Batch, query: Span, params: Span) -> Vector:
    counts = _count(batch, query)
    return 2 * counts.differing / (len(query) + counts.differing)


@inline
def russell_rao(batch: Batch, query: Span, params: Span) -> Vector:
    counts = _count(batch, query)
    return (len(query) - counts.both) / len(query)


@inline
def sokal_sneath(batch: Batch, query: Span, params: Span) -> Vector:
    counts = _count(batch, query)
    return ratio(2 * counts.differing, counts.both + 2 * counts.differing)


@inline
def yule(batch: Batch, query: Span, params: Span) -> Vector:
    counts = _count(batch, query)
    crossed, neither = (
        counts.row_only * counts.query_only,
        len(query) - counts.both - counts.differing,
    )
    return ratio(2 * crossed, counts.both * neither + crossed)
