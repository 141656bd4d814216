"""The exact distance between sparse rows."""

from functools import cache

import numpy as np

from nearkin.kernels.distance.formulas import Formula, filled
from nearkin.kernels.distance.layout import BATCH, DistanceComputer, Rows
from nearkin.kernels.distance.measuring import one_by_one
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, from_line_start, part, view
from nearkin.kernels.machine.vectors import smallest, store

_PAST_THE_END = 2**31


@cache
def sparse_measure(formula: Formula, dtype: type) -> Kernel:
    """The kernel behind ``measuring.measure``: a formula, on the columns that either row uses."""

    @inline
    def measure(
        computer: DistanceComputer, queries: Rows, query: int, places: Span, distances: Span
    ) -> None:
        rows, scratch = computer.rows, from_line_start(queries.scratch)
        most = len(scratch) // (BATCH + 1)
        values, query_values = view(rows.values, dtype), view(queries.values, np.float64)
        batch, point = part(scratch, 0, most * BATCH), part(scratch, most * BATCH, most)
        for index in range(len(places)):
            here, end = rows.offsets[places[index]], rows.offsets[places[index] + 1]
            there, query_end = queries.offsets[query], queries.offsets[query + 1]
            width = 0
            while here < end or there < query_end:
                column = rows.columns[here] if here < end else _PAST_THE_END
                query_column = queries.columns[there] if there < query_end else _PAST_THE_END
                store(batch, width * BATCH, filled(values[here] if column <= query_column else 0.0))
                point[width] = query_values[there] if query_column <= column else 0.0
                here, there = here + (column <= query_column), there + (query_column <= column)
                width += 1
            distances[index] = smallest(formula(batch, part(point, 0, width), computer.params))

    return kernel(one_by_one(measure))
