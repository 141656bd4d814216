"""Sparse rows: their exact distances, and the inverted index that filters them."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.kernels.collect import (
    MOST_OFFERED,
    NO_ROW,
    Job,
    Pools,
    close,
    offer_marked,
    open_pool,
    settle,
)
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.marks import bits
from nearkin.kernels.machine.spans import Span, from_line_start, part, scratch, view
from nearkin.kernels.machine.vectors import full, load, select, smallest, store
from nearkin.kernels.metrics import FORMULAS, lanes
from nearkin.kernels.rows import BATCH, Rows, Ruler, one_by_one

# A column that is zero in both rows adds nothing to these, so leaving it out changes no bit.
SPARSE_FORMULAS = frozenset(
    [
        "euclidean",
        "sqeuclidean",
        "manhattan",
        "chebyshev",
        "minkowski",
        "cosine",
        "inner_product",
        "canberra",
        "braycurtis",
    ]
)
_PAST_THE_END = 2**31


@cache
def sparse_measure(name: str, dtype: type) -> Kernel:
    """The kernel behind ``rows.measure``: the dense formula, on the columns that either uses."""
    formula = FORMULAS[name]

    @inline
    def measure(ruler: Ruler, queries: Rows, query: int, places: Span, distances: Span) -> None:
        rows, room = ruler.rows, from_line_start(queries.room)
        most = len(room) // (BATCH + 1)
        values, query_values = view(rows.values, dtype), view(queries.values, np.float64)
        batch, point = part(room, 0, most * BATCH), part(room, most * BATCH, most)
        for index in range(len(places)):
            here, end = rows.offsets[places[index]], rows.offsets[places[index] + 1]
            there, query_end = queries.offsets[query], queries.offsets[query + 1]
            width = 0
            while here < end or there < query_end:
                column = rows.columns[here] if here < end else _PAST_THE_END
                query_column = queries.columns[there] if there < query_end else _PAST_THE_END
                store(batch, width * BATCH, lanes(values[here] if column <= query_column else 0.0))
                point[width] = query_values[there] if query_column <= column else 0.0
                here, there = here + (column <= query_column), there + (query_column <= column)
                width += 1
            distances[index] = smallest(formula(batch, part(point, 0, width), ruler.params))

    return kernel(one_by_one(measure))


class Postings(NamedTuple):
    """For each column, the rows that use it and their values."""

    offsets: Span  # int64
    rows: Span  # int32
    values: Span
    is_overlap: bool  # sum |x| + |q| − |x − q| over shared columns, not x × q
    rounding: float  # taken from the key of a row that has a sum


class KeyTerms(NamedTuple):
    """A pair's key is base + base − gain × gain × sum. Rows' terms are padded to whole blocks."""

    bases: Span
    gains: Span


@inline
def _add_postings(postings: Postings, queries: Rows, query: int, sums: Span) -> None:
    for entry in range(queries.offsets[query], queries.offsets[query + 1]):
        column, value = queries.columns[entry], view(queries.values, np.float64)[entry]
        for posting in range(postings.offsets[column], postings.offsets[column + 1]):
            other = np.float64(postings.values[posting])
            if postings.is_overlap:
                sums[postings.rows[posting]] += abs(other) + abs(value) - abs(other - value)
            else:
                sums[postings.rows[posting]] += other * value


@kernel
def inverted_search(
    job: Job,
    pools: Pools,
    postings: Postings,
    of_rows: KeyTerms,
    of_queries: KeyTerms,
    sums: Span,
    queries: Span,
) -> None:
    """Answer ``queries``. ``sums`` is a zero for each row, and is left so."""
    pool, keys = pools.states[0], scratch(np.float64, MOST_OFFERED)
    count = len(job.source.ruler.rows.offsets) - 1
    for position in range(len(queries)):
        query = queries[position]
        _add_postings(postings, job.ask.queries, query, sums)
        open_pool(job, pool, query, 1.0, 0.0)
        for first in range(0, count, MOST_OFFERED):
            shared = load(sums, first, MOST_OFFERED)
            store(sums, first, full(0.0, np.float64, MOST_OFFERED))
            block = load(of_rows.bases, first, MOST_OFFERED) + of_queries.bases[query]
            block -= shared * load(of_rows.gains, first, MOST_OFFERED) * of_queries.gains[query]
            block -= select(shared != 0, postings.rounding, 0.0)
            # Rows come in order, so once there are k, a tie loses. That matters: under cosine,
            # all the rows that share no column with the query tie.
            marks = bits(~(block > pool.limit))
            if pool.worst_row != NO_ROW and pool.limit < np.inf:
                marks &= bits(block != pool.limit) | bits(block == -np.inf)
            marks &= (1 << min(count - first, MOST_OFFERED)) - 1
            if marks:
                store(keys, 0, select(block > -np.inf, block, -np.inf))
                offer_marked(pools, 0, marks, keys, first)
                if pool.count >= pool.trigger:
                    settle(job, pools, 0, job.ask.k)
        settle(job, pools, 0, job.ask.k)
        close(job, pools, 0)
