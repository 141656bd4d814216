"""The collector: what every traversal hands its candidates to.

A traversal offers a row to a query's result set with a key, which is a lower bound on its distance
in the filter space, and may skip whatever has a key above ``result.limit``. Settling a result set
measures the candidates that can still matter, keeps the first k by (distance, row) or all within
the radius, and lowers the limit.

A traversal may also lower the limit on a guess. ``close`` then tells whether the answer is proven;
if not, the query is asked again without guessing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect.job import CHORD, ROOT, Database, Job
from nearkin.kernels.collect.sorting import SORT_LANES, Pairs, key_at_rank, pairs_part
from nearkin.kernels.distance.formulas import HUGE, TINY
from nearkin.kernels.machine.bitmasks import bits_at_most, lowest_bit
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import load

MAX_OFFERED = 32  # between two looks at the trigger
EXTRA_CANDIDATES = 24  # candidates beyond k that a result set gathers before it settles
_KEY_ROUNDING = 2.0**-11  # about the most that a filter takes off a key for its own arithmetic
_MAX_FALSE_ALARMS = 200  # candidates that a loose filter may add before they must be measured
NO_ROW = np.iinfo(np.int64).max

RESULT_SET = np.dtype(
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
        ("scale", np.float64),  # from the filter space to the traversal's units
        ("slack", np.float64),  # this query's rounding error, in those units
    ],
    align=True,
)


class ResultSets(NamedTuple):
    states: Span
    keys: Span  # a list per result set, then two of scratch
    items: Span
    capacity: int


def result_set_capacity(k: int, false_alarms: int = _MAX_FALSE_ALARMS) -> int:
    return 3 * k + false_alarms + MAX_OFFERED + SORT_LANES


def new_result_sets(
    count: int, k: int, memory: Span | None = None, capacity: int = 0
) -> ResultSets:
    """Result sets for so many queries, in ``memory`` if that has enough float64."""
    capacity = capacity or result_set_capacity(k)
    size = (count + 2) * capacity
    memory = np.empty(2 * size) if memory is None or len(memory) < 2 * size else memory
    items = memory[size : 2 * size].view(np.int64)
    states = np.empty(count, RESULT_SET)
    return ResultSets(states=states, keys=memory[:size], items=items, capacity=capacity)


@inline
def pairs_of(results: ResultSets, slot: int) -> Pairs:
    return pairs_part(Pairs(results.keys, results.items), slot * results.capacity, results.capacity)


@inline
def key_limit(database: Database, result: Any, distance: float) -> float:
    """The largest key that a row at this reported distance can have."""
    form, gain, offset = database.reach
    if distance == np.inf or result.slack == np.inf:
        return np.inf
    if form == CHORD:
        distance = 2 * math.sin(min(distance, np.pi) / 2)
    limit = max(distance, -HUGE) * gain + offset
    if form == ROOT:
        limit = math.sqrt(limit)
    limit = limit * result.scale + result.slack
    return limit * limit + TINY if database.squared else limit


@inline
def open_result_set(job: Job, result: Any, query: int, scale: float, slack: float) -> None:
    queries = job.queries
    result.query, result.scale, result.slack = query, scale, slack
    result.skip = queries.skips[query] if len(queries.skips) else -1
    result.settled = result.count = result.found = result.measured = 0
    result.worst, result.worst_row = queries.radii[min(query, len(queries.radii) - 1)], NO_ROW
    result.limit, result.bound = key_limit(job.database, result, result.worst), result.worst
    result.trigger = queries.k if result.limit == np.inf else 2 * queries.k + EXTRA_CANDIDATES


@inline
def guess_limit(job: Job, result: Any, limit: float) -> None:
    if limit < result.limit:
        result.limit = limit
        postpone_settling(job, result)


@inline
def postpone_settling(job: Job, result: Any) -> None:
    result.trigger = 2 * job.queries.k + EXTRA_CANDIDATES


@inline
def offer(results: ResultSets, slot: int, key: float, place: int) -> None:
    result = results.states[slot]
    index = slot * results.capacity + result.count
    results.keys[index], results.items[index] = key, place
    result.count += 1


@inline
def offer_masked(
    results: ResultSets, slot: int, bitmask: int, keys: Span, first_place: int
) -> None:
    """Offer the consecutive places whose bits are set in ``bitmask``."""
    result, pairs = results.states[slot], pairs_of(results, slot)
    count = result.count
    while bitmask:
        lane = lowest_bit(bitmask)
        pairs.keys[count], pairs.items[count] = keys[lane], first_place + lane
        count += 1
        bitmask &= bitmask - 1
    result.count = count


@inline
def excludes_any(database: Database) -> bool:
    return len(database.exclusions.removed_at) + len(database.exclusions.allowed) > 0


@inline
def is_excluded(database: Database, row: int) -> bool:
    removed_at, removed, allowed, numbers = database.exclusions
    is_removed = len(removed_at) > 0 and removed_at[row] <= removed
    return is_removed | (len(allowed) > 0 and not allowed[numbers[row] if len(numbers) else row])


@inline
def trim(results: ResultSets, slot: int, rank: int, allowance: float) -> bool:
    """Guess a limit from the keys alone, which are within ``allowance`` of what matters.

    This puts off measuring until the last rows are in. Returns False if it made too little room.
    """
    result, pairs = results.states[slot], pairs_of(results, slot)
    if result.settled or not allowance < np.inf:
        return False
    if result.count >= rank:
        key = key_at_rank(pairs.keys, result.count, rank)
        result.limit = min(result.limit, key + abs(key) * _KEY_ROUNDING + allowance)
    count = 0
    for first in range(0, result.count, SORT_LANES):
        bitmask = bits_at_most(load(pairs.keys, first, SORT_LANES), result.limit)
        bitmask &= (1 << min(result.count - first, SORT_LANES)) - 1
        while bitmask:
            index = first + lowest_bit(bitmask)
            pairs.keys[count], pairs.items[count] = pairs.keys[index], pairs.items[index]
            count, bitmask = count + 1, bitmask & bitmask - 1
    result.count, result.trigger = count, count + max(count // 2, EXTRA_CANDIDATES)
    return result.trigger <= results.capacity - MAX_OFFERED - SORT_LANES


@inline
def close(job: Job, results: ResultSets, slot: int) -> bool:
    """Write out a settled result set's answer, unless a guess may have hidden part of it."""
    result, pairs = results.states[slot], pairs_of(results, slot)
    output, k = job.output, job.queries.k
    if not k:
        output.counts[result.query] = result.found
        return True
    if result.worst > result.bound or key_limit(job.database, result, result.worst) > result.limit:
        return False
    distances = part(output.distances, result.query * k, k)
    rows = part(output.rows, result.query * k, k)
    for index in range(k):
        distances[index], rows[index] = pairs.keys[index], pairs.items[index]
    for index in range(result.settled, k):
        distances[index], rows[index] = np.inf, -1
    return True
