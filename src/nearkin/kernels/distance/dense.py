"""Applying a formula to dense rows."""

from functools import cache

from nearkin.kernels.distance.formulas import Formula
from nearkin.kernels.distance.layout import BATCH, TILE_ROWS, DistanceComputer, Rows
from nearkin.kernels.distance.measuring import batch_at, dense_query, transpose
from nearkin.kernels.machine.compiler import Kernel, kernel
from nearkin.kernels.machine.spans import Span, from_line_start, view
from nearkin.kernels.machine.vectors import gather, store


@cache
def dense_measure(formula: Formula, dtype: type) -> Kernel:
    """The kernel behind ``measuring.measure`` for dense rows of ``dtype``."""

    @kernel
    def measure(
        computer: DistanceComputer,
        queries: Rows,
        start: int,
        stop: int,
        places: Span,
        distances: Span,
    ) -> None:
        rows, point = computer.rows, dense_query(queries, start)
        values, batch = view(rows.values, dtype), view(from_line_start(queries.scratch), dtype)
        for first in range(0, len(places), BATCH):
            starts = batch_at(places, first) * rows.row_step
            if rows.column_step == 1:
                upcoming = batch_at(places, first + BATCH) * rows.row_step
                transpose(values, starts, upcoming, computer.width, batch, BATCH)
            else:
                for axis in range(computer.width):
                    store(batch, axis * BATCH, gather(values, starts, axis * rows.column_step))
            for query in range(start, stop):
                if stop - start > 1:
                    point = dense_query(queries, query)
                place = (query - start) * TILE_ROWS + first
                store(distances, place, formula(batch, point, computer.params))

    return measure
