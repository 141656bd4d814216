"""Settling a result set: measuring its candidates, and keeping those that belong in the answer."""

from typing import Any

import numpy as np

from nearkin.kernels.collect.job import BOUNDS, SUMS, Database, Job, Output
from nearkin.kernels.collect.result_sets import (
    EXTRA_CANDIDATES,
    ResultSets,
    excludes_any,
    is_excluded,
    key_limit,
    pairs_of,
)
from nearkin.kernels.collect.sorting import (
    SORT_LANES,
    Pairs,
    is_before,
    move_first_to_front,
    pairs_part,
    sort_first,
)
from nearkin.kernels.distance.formulas import TINY, out_of_range
from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.distance.measuring import dense_query, estimate, measure
from nearkin.kernels.machine.bitmasks import bits
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import load, sqrt, store

_MIN_SAFE_COORDINATE = 1e-140  # above this, a difference that is not 0 cannot square to 0


@inline
def _spare(results: ResultSets, which: int) -> Pairs:
    """One of the two scratch lists that follow the result sets' own."""
    return pairs_of(results, len(results.states) + which)


@inline
def _measure_again(job: Job, query: int, places: Span, sums: Span, distances: Span) -> None:
    """Measure a few rows again if any sum overflowed, or may have underflowed."""
    point, is_sure = dense_query(job.queries.rows, query), True
    for axis in range(len(point)):
        is_sure &= abs(point[axis]) > _MIN_SAFE_COORDINATE
    for index in range(len(places)):
        is_sure &= (sums[index] == 0) | (TINY <= sums[index] < np.inf)
    if not is_sure:
        measure(job.database.computer, job.queries.rows, query, places, distances)


@inline
def _take_roots(job: Job, result: Any, pairs: Pairs, spare: Pairs) -> None:
    """Turn sums of squares into distances, measuring again those that left the float range."""
    for first in range(result.settled, result.count, SORT_LANES):
        sums, count = load(pairs.keys, first, SORT_LANES), min(SORT_LANES, result.count - first)
        store(pairs.keys, first, sqrt(sums))
        if bits(out_of_range(sums)) & (1 << count) - 1:
            store(spare.keys, 0, sums)
            places, distances = part(pairs.items, first, count), part(pairs.keys, first, SORT_LANES)
            _measure_again(job, result.query, places, spare.keys, distances)


@inline
def _admit(database: Database, result: Any, pairs: Pairs, stop: int) -> int:
    """Turn measured places into rows, and drop those that cannot be in the answer."""
    count, worst, skip = result.settled, result.worst, result.skip
    are_all_in = not excludes_any(database)
    for index in range(result.settled, stop):
        row = pairs.items[index] = (
            database.rows[pairs.items[index]] if len(database.rows) else pairs.items[index]
        )
        are_all_in &= (pairs.keys[index] < worst) & (row != skip)
    if are_all_in:
        return stop
    for index in range(result.settled, stop):
        distance, row = pairs.keys[index], pairs.items[index]
        pairs.keys[count], pairs.items[count] = distance, row
        is_in = is_before(distance, row, worst, result.worst_row) & (row != skip)
        count += is_in & (not is_excluded(database, row))
    return count


@inline
def _keep_all(output: Output, result: Any, pairs: Pairs, count: int) -> None:
    """List the pairs of a radius search, if they fit."""
    written = output.pair_count[0]
    if written + count <= len(output.rows):
        for index in range(count):
            output.distances[written + index] = pairs.keys[index]
            output.rows[written + index] = pairs.items[index]
            output.owners[written + index] = result.query
    output.pair_count[0] = written + count
    result.found += count


@inline
def _keep_first(job: Job, result: Any, pairs: Pairs, count: int, rank: int, spare: Pairs) -> None:
    """Keep the first k pairs in order, and lower the limit to the ``rank``-th."""
    k = job.queries.k
    if k == 1:
        move_first_to_front(pairs, count)
    elif count > result.settled:
        sort_first(pairs, count, k, spare)
    result.settled = min(count, k)
    if count >= k:
        result.worst, result.worst_row = pairs.keys[k - 1], pairs.items[k - 1]
    if count >= rank:
        result.bound = min(result.bound, pairs.keys[rank - 1])
        result.limit = min(result.limit, key_limit(job.database, result, result.bound))


@inline
def _measure(job: Job, result: Any, places: Span, pairs: Pairs) -> int:
    """Put those of ``places`` that may matter after the settled pairs, and return how many."""
    computer, queries, count = job.database.computer, job.queries.rows, len(places)
    found = pairs_part(pairs, result.settled, count + BATCH)
    is_screened = computer.estimator != 0 and result.bound < np.inf and job.queries.k > 0
    if is_screened:
        estimate(computer, queries, result.query, result.query + 1, places, found.keys)
    count = 0
    for index in range(len(places)):
        if not is_screened or found.keys[index] <= result.bound:
            found.items[count] = places[index]
            count += 1
    if count:
        measure(computer, queries, result.query, part(found.items, 0, count), found.keys)
    result.measured += len(places)
    return count


@inline
def _keep(job: Job, results: ResultSets, slot: int, stop: int, rank: int) -> None:
    """Take the measured candidates before ``stop`` into the answer."""
    result, pairs = results.states[slot], pairs_of(results, slot)
    count = _admit(job.database, result, pairs, stop)
    if job.queries.k:
        _keep_first(job, result, pairs, count, rank, _spare(results, 0))
    else:
        _keep_all(job.output, result, pairs, count)


@inline
def _measure_and_keep(job: Job, results: ResultSets, slot: int, rank: int) -> None:
    """Measure the likeliest candidates first: their distances rule out most of the others."""
    result, pairs, waiting = results.states[slot], pairs_of(results, slot), _spare(results, 1)
    offered = batch = result.count - result.settled
    for first in range(0, offered, SORT_LANES):
        store(waiting.keys, first, load(pairs.keys, result.settled + first, SORT_LANES))
        store(waiting.items, first, load(pairs.items, result.settled + first, SORT_LANES))
    # Once there is a bound, an estimator rules rows out sooner than sorting would.
    skips_sorting = result.settled >= rank and job.database.computer.estimator != 0
    is_sorted = job.queries.k > 0 and offered > BATCH and not skips_sorting
    if is_sorted:
        sort_first(waiting, offered, offered, _spare(results, 0))
        batch = (max(rank - result.settled, rank // 2) // BATCH + 1) * BATCH
    done = 0
    while True:
        batch = min(batch, offered - done)
        while is_sorted and batch and waiting.keys[done + batch - 1] > result.limit:
            batch -= 1
        measured = _measure(job, result, part(waiting.items, done, batch), pairs)
        _keep(job, results, slot, result.settled + measured, rank)
        done, batch = done + batch, offered
        if done == offered or waiting.keys[done] > result.limit:
            return


@helper
def settle(job: Job, results: ResultSets, slot: int, rank: int) -> None:
    """Turn a result set's candidates into answers, and lower its limit.

    The limit follows the ``rank``-th best distance, which is a guess if ``rank`` is below k.
    """
    result = results.states[slot]
    if job.database.keys == BOUNDS:
        _measure_and_keep(job, results, slot, rank)
    else:
        if job.database.keys == SUMS:
            _take_roots(job, result, pairs_of(results, slot), _spare(results, 0))
        _keep(job, results, slot, result.count, rank)
    result.count = result.settled
    result.trigger = rank if result.limit == np.inf else result.settled + rank + EXTRA_CANDIDATES
