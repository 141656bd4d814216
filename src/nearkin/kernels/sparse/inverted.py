"""Searching sparse rows through an inverted index."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.collect.result_sets import (
    MAX_OFFERED,
    NO_ROW,
    ResultSets,
    close,
    offer_masked,
    open_result_set,
)
from nearkin.kernels.collect.settling import settle
from nearkin.kernels.distance.layout import Rows
from nearkin.kernels.machine.bitmasks import bits
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, stack_scratch, view
from nearkin.kernels.machine.vectors import convert, full, load, select, store

_LANES = 8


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
def _term(postings: Postings, others: Any, value: float) -> Any:
    """What a shared column adds to the sum of one row, or of a vector of them."""
    if postings.is_overlap:
        return abs(others) + abs(value) - abs(others - value)
    return others * value


@inline
def _add_column(postings: Postings, first: int, count: int, value: float, sums: Span) -> int:
    """Add whole vectors of a column that has every row. Returns how many rows that was."""
    for row in range(0, count & -_LANES, _LANES):
        others = convert(load(postings.values, first + row, _LANES), np.float64)
        store(sums, row, load(sums, row, _LANES) + _term(postings, others, value))
    return count & -_LANES


@inline
def _add_postings(postings: Postings, queries: Rows, columns: Span, query: int, sums: Span) -> None:
    count = len(sums) - MAX_OFFERED
    for entry in range(queries.offsets[query], queries.offsets[query + 1]):
        column, value = columns[entry], view(queries.values, np.float64)[entry]
        first, stop = postings.offsets[column], postings.offsets[column + 1]
        if stop - first == count:
            first += _add_column(postings, first, count, value, sums)
        for posting in range(first, stop):
            other = np.float64(postings.values[posting])
            sums[postings.rows[posting]] += _term(postings, other, value)


@kernel
def inverted_search(
    job: Job,
    results: ResultSets,
    postings: Postings,
    columns: Span,
    of_rows: KeyTerms,
    of_queries: KeyTerms,
    sums: Span,
) -> None:
    """Answer the queries, whose entries have these ``columns`` of the postings.

    ``sums`` is a zero for each row and a block more, and is left so.
    """
    result, keys = results.states[0], stack_scratch(np.float64, MAX_OFFERED)
    count = len(job.database.computer.rows.offsets) - 1
    for position in range(len(job.queries.order)):
        query = job.queries.order[position]
        _add_postings(postings, job.queries.rows, columns, query, sums)
        open_result_set(job, result, query, 1.0, 0.0)
        for first in range(0, count, MAX_OFFERED):
            shared = load(sums, first, MAX_OFFERED)
            store(sums, first, full(0.0, np.float64, MAX_OFFERED))
            block = load(of_rows.bases, first, MAX_OFFERED) + of_queries.bases[query]
            block -= shared * load(of_rows.gains, first, MAX_OFFERED) * of_queries.gains[query]
            block -= select(shared != 0, postings.rounding, 0.0)
            # Rows come in order, so once there are k, a tie loses. That matters: under cosine,
            # all the rows that share no column with the query tie.
            bitmask = bits(~(block > result.limit))
            if result.worst_row != NO_ROW and result.limit < np.inf:
                bitmask &= bits(block != result.limit) | bits(block == -np.inf)
            bitmask &= (1 << min(count - first, MAX_OFFERED)) - 1
            if bitmask:
                store(keys, 0, select(block > -np.inf, block, -np.inf))
                offer_masked(results, 0, bitmask, keys, first)
                if result.count >= result.trigger:
                    settle(job, results, 0, job.queries.k)
        settle(job, results, 0, job.queries.k)
        close(job, results, 0)
