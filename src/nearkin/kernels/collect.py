"""The collector: what every traversal hands its candidates to.

A traversal offers a row to a query's pool with a key, which is a lower bound on its distance in
the filter space, and may skip whatever has a key above ``pool.limit``. Settling a pool measures the
candidates that can still matter, keeps the first k by (distance, row) or all within the radius, and
lowers the limit.

A traversal may also lower the limit on a guess. ``close`` then tells whether the answer is proven;
if not, the query is asked again without guessing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.marks import bits, bits_at_most, lowest_bit
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import load, sqrt, store
from nearkin.kernels.metrics import HUGE, TINY, out_of_range
from nearkin.kernels.rows import BATCH, Asking, Rows, Ruler, dense_query, estimate, measure
from nearkin.kernels.sorting import (
    LANES,
    Pairs,
    is_before,
    key_at_rank,
    move_first_to_front,
    pairs_part,
    sort_first,
)

# What a traversal's keys are: only bounds, the exact function's sum of squares, or its value.
BOUNDS, SUMS, DISTANCES = range(3)
# How a reported distance bounds the distance in the filter space; see ``key_limit``.
LINEAR, ROOT, CHORD = range(3)

MOST_OFFERED = 32  # between two looks at the trigger
_PATIENCE = 24  # candidates beyond k that a pool gathers before it settles
_LEAST_TELLING = 1e-140  # a number that differs from a larger one does so by a square above 0
_KEY_ROUNDING = 2.0**-11  # about the most that a filter takes off a key for its own arithmetic
_FALSE_ALARMS = 200
NO_ROW = np.iinfo(np.int64).max

POOL = np.dtype(
    [
        ("query", np.int64),
        ("skip", np.int64),  # a row to leave out, or -1
        ("settled", np.int64),  # pairs before this are (distance, row), in order
        ("count", np.int64),  # pairs from there to here are (key, place)
        ("trigger", np.int64),  # settle when the count reaches this
        ("found", np.int64),  # rows within the radius so far
        ("measured", np.int64),  # calls of the exact function, for choosing a filter
        ("worst", np.float64),  # the radius, or the k-th distance once there is one
        ("worst_row", np.int64),
        ("limit", np.float64),
        ("bound", np.float64),  # ``worst``, or a guess at what it will come to
        ("inside", np.float64),  # keys below this need only be counted
        ("scale", np.float64),  # from the filter space to the traversal's units
        ("slack", np.float64),  # this query's rounding error, in those units
    ],
    align=True,
)


class Reach(NamedTuple):
    form: int
    gain: float
    offset: float


class Source(NamedTuple):
    """The rows that a traversal walks, each known by its place in storage."""

    ruler: Ruler
    reach: Reach
    keys: int
    squared: bool  # whether keys are squares of distances in the filter space
    rows: Span  # int32, the row at each place; empty when they are the same
    removed_at: Span  # int64, the version that removed each row; empty when none was
    version: int


class Ask(NamedTuple):
    queries: Rows
    k: int  # 0 for every row within the radius
    radii: Span  # float64, one for all queries or one each
    skips: Span  # int64, empty or one each


class Sink(NamedTuple):
    """Where answers go: k per query, or a list of pairs that is cut off when it is full."""

    distances: Span
    rows: Span
    owners: Span  # int64, each pair's query; the last element counts the pairs
    counts: Span  # int64, per query


class Job(NamedTuple):
    source: Source
    ask: Ask
    sink: Sink


class Pools(NamedTuple):
    states: Span
    keys: Span  # a list per pool, then two of working room
    items: Span
    capacity: int


def pool_capacity(k: int) -> int:
    return 3 * k + _FALSE_ALARMS + MOST_OFFERED + LANES


def new_pools(count: int, k: int, memory: Span | None = None) -> Pools:
    """In ``memory``, if that is given and has enough float64."""
    size = (count + 2) * pool_capacity(k)
    memory = np.empty(2 * size) if memory is None or len(memory) < 2 * size else memory
    items = memory[size : 2 * size].view(np.int64)
    return Pools(np.empty(count, POOL), memory[:size], items, pool_capacity(k))


@inline
def _pairs(pools: Pools, slot: int) -> Pairs:
    return pairs_part(Pairs(pools.keys, pools.items), slot * pools.capacity, pools.capacity)


@inline
def key_limit(source: Source, pool: Any, distance: float) -> float:
    """The largest key that a row at this reported distance can have."""
    form, gain, offset = source.reach
    if distance == np.inf or pool.slack == np.inf:
        return np.inf
    if form == CHORD:
        distance = 2 * math.sin(min(distance, np.pi) / 2)
    limit = max(distance, -HUGE) * gain + offset
    if form == ROOT:
        limit = math.sqrt(limit)
    limit = limit * pool.scale + pool.slack
    return limit * limit + TINY if source.squared else limit


@inline
def open_pool(job: Job, pool: Any, query: int, scale: float, slack: float) -> None:
    ask = job.ask
    pool.query, pool.scale, pool.slack = query, scale, slack
    pool.skip = ask.skips[query] if len(ask.skips) else -1
    pool.settled = pool.count = pool.found = pool.measured = 0
    pool.worst, pool.worst_row = ask.radii[min(query, len(ask.radii) - 1)], NO_ROW
    pool.limit, pool.bound = key_limit(job.source, pool, pool.worst), pool.worst
    pool.trigger = ask.k if pool.limit == np.inf else 2 * ask.k + _PATIENCE


@inline
def count_inside(job: Job, pool: Any) -> None:
    """When pairs are only being counted, let the traversal count those well within the radius."""
    source, sink = job.source, job.sink
    pool.inside = 0.0
    if job.ask.k or source.keys == BOUNDS or len(source.removed_at):
        return
    if not len(sink.rows) or sink.owners[len(sink.owners) - 1] > len(sink.rows):
        radius = min(pool.worst * pool.worst if source.keys == SUMS else pool.worst, HUGE)
        pool.inside = radius * (1 - 2.0**-28) - TINY
        pool.found -= (pool.inside > 0) & (pool.skip >= 0)  # the query's own row, at 0


@inline
def count_unlisted(job: Job, pool: Any, count: int) -> None:
    """The sink counts them too, so that a second run can be given room for all."""
    pool.found += count
    job.sink.owners[len(job.sink.owners) - 1] += count


@inline
def guess_limit(job: Job, pool: Any, limit: float) -> None:
    if limit < pool.limit:
        pool.limit = limit
        be_patient(job, pool)


@inline
def be_patient(job: Job, pool: Any) -> None:
    pool.trigger = 2 * job.ask.k + _PATIENCE


@inline
def offer(pools: Pools, slot: int, key: float, place: int) -> None:
    pool = pools.states[slot]
    index = slot * pools.capacity + pool.count
    pools.keys[index], pools.items[index] = key, place
    pool.count += 1


@inline
def offer_marked(pools: Pools, slot: int, marks: int, keys: Span, first_place: int) -> None:
    """Offer the consecutive places whose bits are set in ``marks``."""
    pool, pairs = pools.states[slot], _pairs(pools, slot)
    count = pool.count
    while marks:
        lane = lowest_bit(marks)
        pairs.keys[count], pairs.items[count] = keys[lane], first_place + lane
        count += 1
        marks &= marks - 1
    pool.count = count


@inline
def is_removed(source: Source, row: int) -> bool:
    return len(source.removed_at) > 0 and source.removed_at[row] <= source.version


@inline
def _measure_again(job: Job, query: int, places: Span, sums: Span, distances: Span) -> None:
    """Measure a few rows, unless their sums are 0 and too small a difference cannot be why."""
    point, is_sure = dense_query(job.ask.queries, query), True
    for axis in range(len(point)):
        is_sure &= abs(point[axis]) > _LEAST_TELLING
    for index in range(len(places)):
        is_sure &= (sums[index] == 0) | (TINY <= sums[index] < np.inf)
    if not is_sure:
        measure(job.source.ruler, job.ask.queries, query, places, distances)


@inline
def _take_roots(job: Job, pool: Any, pairs: Pairs, spare: Pairs) -> None:
    """Turn sums of squares into distances, measuring again those that left the float range."""
    for first in range(pool.settled, pool.count, LANES):
        sums, count = load(pairs.keys, first, LANES), min(LANES, pool.count - first)
        store(pairs.keys, first, sqrt(sums))
        if bits(out_of_range(sums)) & (1 << count) - 1:
            store(spare.keys, 0, sums)
            places, distances = part(pairs.items, first, count), part(pairs.keys, first, LANES)
            _measure_again(job, pool.query, places, spare.keys, distances)


@inline
def _admit(source: Source, pool: Any, pairs: Pairs, stop: int) -> int:
    """Turn measured places into rows, and drop those that cannot be in the answer."""
    count, worst, skip = pool.settled, pool.worst, pool.skip
    are_all_in = len(source.removed_at) == 0
    for index in range(pool.settled, stop):
        row = pairs.items[index] = (
            source.rows[pairs.items[index]] if len(source.rows) else pairs.items[index]
        )
        are_all_in &= (pairs.keys[index] < worst) & (row != skip)
    if are_all_in:
        return stop
    for index in range(pool.settled, stop):
        distance, row = pairs.keys[index], pairs.items[index]
        pairs.keys[count], pairs.items[count] = distance, row
        is_in = is_before(distance, row, worst, pool.worst_row) & (row != skip)
        count += is_in & (not is_removed(source, row))
    return count


@inline
def _keep_all(sink: Sink, pool: Any, pairs: Pairs, count: int) -> None:
    written = sink.owners[len(sink.owners) - 1]
    if written + count <= len(sink.rows):
        for index in range(count):
            sink.distances[written + index] = pairs.keys[index]
            sink.rows[written + index] = pairs.items[index]
            sink.owners[written + index] = pool.query
    sink.owners[len(sink.owners) - 1] = written + count
    pool.found += count


@inline
def _keep_first(job: Job, pool: Any, pairs: Pairs, count: int, rank: int, spare: Pairs) -> None:
    k = job.ask.k
    if k == 1:
        move_first_to_front(pairs, count)
    elif count > pool.settled:
        sort_first(pairs, count, k, spare)
    pool.settled = min(count, k)
    if count >= k:
        pool.worst, pool.worst_row = pairs.keys[k - 1], pairs.items[k - 1]
    if count >= rank:
        pool.bound = min(pool.bound, pairs.keys[rank - 1])
        pool.limit = min(pool.limit, key_limit(job.source, pool, pool.bound))


@inline
def _measure(job: Job, pool: Any, places: Span, pairs: Pairs) -> int:
    """Put those of ``places`` that may matter after the settled pairs, and return how many."""
    ruler, queries, count = job.source.ruler, job.ask.queries, len(places)
    found = pairs_part(pairs, pool.settled, count + BATCH)
    is_screened = ruler.estimator != 0 and pool.bound < np.inf and job.ask.k > 0
    if is_screened:
        estimate(ruler, queries, Asking(pool.query, pool.query + 1, 0), places, found.keys)
    count = 0
    for index in range(len(places)):
        if not is_screened or found.keys[index] <= pool.bound:
            found.items[count] = places[index]
            count += 1
    if count:
        measure(ruler, queries, pool.query, part(found.items, 0, count), found.keys)
    pool.measured += len(places)
    return count


@helper
def settle(job: Job, pools: Pools, slot: int, rank: int) -> None:
    """Rank a pool's candidates. The limit follows the ``rank``-th: a guess if that is below k."""
    source, k = job.source, job.ask.k
    pool, pairs = pools.states[slot], _pairs(pools, slot)
    spare, waiting = _pairs(pools, len(pools.states)), _pairs(pools, len(pools.states) + 1)
    offered = done = batch = pool.count - pool.settled
    # Once there is a bound, an estimator rules rows out sooner than sorting would.
    is_sorted = k > 0 and offered > BATCH and (pool.settled < rank or not source.ruler.estimator)
    if source.keys == SUMS:
        _take_roots(job, pool, pairs, spare)
    elif source.keys == BOUNDS:
        for first in range(0, offered, LANES):
            store(waiting.keys, first, load(pairs.keys, pool.settled + first, LANES))
            store(waiting.items, first, load(pairs.items, pool.settled + first, LANES))
        done = 0
        if is_sorted:
            # The likeliest are measured first, and their distances rule out most of the others.
            sort_first(waiting, offered, offered, spare)
            batch = (max(rank - pool.settled, rank // 2) // BATCH + 1) * BATCH
    while True:
        if source.keys == BOUNDS:
            batch = min(batch, offered - done)
            while is_sorted and batch and waiting.keys[done + batch - 1] > pool.limit:
                batch -= 1
            batch, done = _measure(job, pool, part(waiting.items, done, batch), pairs), done + batch
        count = _admit(source, pool, pairs, pool.settled + batch)
        if k:
            _keep_first(job, pool, pairs, count, rank, spare)
        else:
            _keep_all(job.sink, pool, pairs, count)
        if done == offered or waiting.keys[done] > pool.limit:
            break
        batch = offered
    pool.count = pool.settled
    pool.trigger = rank if pool.limit == np.inf else pool.settled + rank + _PATIENCE


@inline
def trim(pools: Pools, slot: int, rank: int, allowance: float) -> bool:
    """Guess a limit from the keys alone, which are within ``allowance`` of what matters.

    This puts off measuring until the last rows are in. Returns False if it made too little room.
    """
    pool, pairs = pools.states[slot], _pairs(pools, slot)
    if pool.settled or not allowance < np.inf:
        return False
    if pool.count >= rank:
        key = key_at_rank(pairs.keys, pool.count, rank)
        pool.limit = min(pool.limit, key + abs(key) * _KEY_ROUNDING + allowance)
    count = 0
    for first in range(0, pool.count, LANES):
        marks = bits_at_most(load(pairs.keys, first, LANES), pool.limit)
        marks &= (1 << min(pool.count - first, LANES)) - 1
        while marks:
            index = first + lowest_bit(marks)
            pairs.keys[count], pairs.items[count] = pairs.keys[index], pairs.items[index]
            count, marks = count + 1, marks & marks - 1
    pool.count, pool.trigger = count, count + max(count // 2, _PATIENCE)
    return pool.trigger <= pools.capacity - MOST_OFFERED - LANES


@inline
def close(job: Job, pools: Pools, slot: int) -> bool:
    """Write out a settled pool's answer, unless a guess may have hidden part of it."""
    pool, pairs, sink, k = pools.states[slot], _pairs(pools, slot), job.sink, job.ask.k
    if not k:
        sink.counts[pool.query] = pool.found
        return True
    if pool.worst > pool.bound or key_limit(job.source, pool, pool.worst) > pool.limit:
        return False
    distances, rows = part(sink.distances, pool.query * k, k), part(sink.rows, pool.query * k, k)
    for index in range(k):
        distances[index], rows[index] = pairs.keys[index], pairs.items[index]
    for index in range(pool.settled, k):
        distances[index], rows[index] = np.inf, -1
    return True
