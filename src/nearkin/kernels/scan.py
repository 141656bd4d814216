"""The scan: every row against every query, a tile at a time, never as a distance matrix.

**The Euclidean bound.** With stand-ins q̂ and x̂ within e_q and e_x of the true points, a row
within T of the query has ‖q̂ − x̂‖ ≤ R + e_x, where R = T + e_q is the pool's limit. Squared and
rearranged:

    (‖x̂‖² − e_x²) − 2 q̂·x̂ − 2 R e_x  ≤  R² − ‖q̂‖²

The rounding of q̂·x̂ is at most γ‖q̂‖‖x̂‖ ≤ γ(‖q̂‖² + ‖x̂‖²)/2, so both squares come shrunk by 1 −
γ.
A row that passes gets the key ‖q̂ − x̂‖ − e_x.

**Other bounds** are linear: the key is gain × value − tolerance × e_x. Both kinds are the one test

    base_x + gain_q × unit_x × value − tolerance_q × e_x  ≤  threshold_q
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect import (
    MOST_OFFERED,
    Job,
    Pools,
    close,
    offer,
    offer_marked,
    open_pool,
    settle,
    trim,
)
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    bits_at_most,
    fold_minimum,
    lane_numbers,
    load,
    lowest_bit,
    multiply_add,
    store,
    widen_unzipped,
)
from nearkin.kernels.rows import measure
from nearkin.kernels.tiles import BYTE_LANES, FLOAT_LANES, GROUP, byte_tile, float_tile

# A strip's facts, each a vector with a lane per row.
BASE, ROW_UNIT, ROW_ERROR = range(3)

PROBE = np.dtype(
    [
        ("gain", np.float32),
        ("tolerance", np.float32),
        ("threshold", np.float32),
        ("square", np.float32),
        ("error", np.float64),  # the query's share in how far a key is from its estimate
        ("row_error", np.float64),  # the largest share of any row offered
        ("scale", np.float64),
        ("slack", np.float64),
        ("query", np.int64),
    ],
    align=True,
)

INFLATION = 1 + 2.0**-18  # on R and e_x, for the float32 rounding of the test itself
_LARGEST_LIMIT = 2.0**58
_BLOCK_BYTES = 1 << 17  # of strips, to stay in the second-level cache while the queries pass
_ENOUGH_HITS = 16
_MOST_HITS = _ENOUGH_HITS + GROUP
_HIT_VALUES = _MOST_HITS * FLOAT_LANES


class Panel(NamedTuple):
    """Encoded rows, in the shuffled order in which they are scanned."""

    strips: Span
    facts: Span  # float32 [strip, BASE | ROW_UNIT | ROW_ERROR, lane]
    places: Span  # int32
    steps: int
    shift: int
    trust: float  # true distances are within this many errors above their keys, or very nearly


class Hits(NamedTuple):
    """Tile rows that may hold a candidate."""

    values: Span
    owners: Span  # the strip's first row, plus the query's position in its group


class Progress(NamedTuple):
    """How many rows come before this panel, out of how many; 0 of 0 turns guessing off."""

    seen: int
    rows: int


@inline
def _likely_rank(k: int, seen: int, rows: int) -> int:
    """A rank so far that the final k-th row is very unlikely to be worse than.

    The rows are shuffled, so the number of the final k among those seen is close to binomial.
    """
    if seen >= rows:
        return k
    expected = k * seen / rows
    return min(k, int(expected + 3.2 * math.sqrt(expected * (1 - seen / rows)) + 3.5))


@inline
def _tighten(
    job: Job, pools: Pools, slot: int, probe: Any, trust: float, seen: int, rows: int
) -> None:
    rank, allowance = _likely_rank(job.ask.k, seen, rows), trust * (probe.error + probe.row_error)
    may_guess = job.ask.k > 0 and rows > 0 and len(job.source.removed_at) == 0
    if not (may_guess and trim(pools, slot, rank + (len(job.ask.skips) > 0), allowance)):
        settle(job, pools, slot, rank)


@inline
def _aim(probe: Any, limit: float, is_euclidean: bool) -> None:
    if not is_euclidean:
        probe.threshold = limit + abs(limit) * (INFLATION - 1) if limit > -np.inf else limit
    elif limit < _LARGEST_LIMIT:
        probe.tolerance = 2 * limit * INFLATION
        probe.threshold = (limit * INFLATION) ** 2 - probe.square
    else:
        probe.tolerance, probe.threshold = 0.0, np.inf


@kernel
def open_pools(job: Job, pools: Pools, probes: Span, progress: Progress) -> None:
    for slot in range(len(pools.states)):
        pool, probe = pools.states[slot], probes[slot]
        open_pool(job, pool, probe.query, probe.scale, probe.slack)
        pool.trigger = min(pool.trigger, _likely_rank(job.ask.k, MOST_OFFERED, progress.rows))


@inline
def _as_is(values: Vector) -> Vector:
    return values


@inline
def _widened(values: Vector) -> Vector:
    return widen_unzipped(values)


@cache
def tiled_scan(norm: str, in_bytes: bool) -> Kernel:
    tile, lanes = (byte_tile, BYTE_LANES) if in_bytes else (float_tile(norm), FLOAT_LANES)
    as_floats, dtype = (_widened, np.int16) if in_bytes else (_as_is, np.float32)
    is_euclidean = norm == "l2"

    @inline
    def scores_of(values: Vector, facts: Span, probe: Any, bases: Vector) -> Vector:
        return multiply_add(
            as_floats(values) * load(facts, ROW_UNIT * lanes, lanes), probe.gain, bases
        )

    @inline
    def may_pass(values: Vector, facts: Span, probe: Any, bases: Vector) -> bool:
        return (
            bits_at_most(fold_minimum(scores_of(values, facts, probe, bases)), probe.threshold) != 0
        )

    @inline
    def note(hits: Hits, count: int, values: Vector, owner: int, passes: bool) -> int:
        store(hits.values, count * lanes, values)
        hits.owners[count] = owner
        return count + passes

    @inline
    def find_hits(
        panel: Panel, group: Span, probes: Span, first: int, stop: int, hits: Hits
    ) -> tuple[int, int]:
        """Run tiles from ``first`` until there are enough hits. Returns how far, and how many."""
        # The group's largest tolerance serves for this first look.
        tolerance, count, steps = np.float32(0), 0, panel.steps
        for member in range(GROUP):
            tolerance = max(tolerance, probes[member].tolerance)
        while first < stop and count < _ENOUGH_HITS:
            values = tile(
                part(panel.strips, first * steps, lanes * steps), group, steps, panel.shift
            )
            facts = part(panel.facts, first * 3, lanes * 3)
            errors, bases = load(facts, ROW_ERROR * lanes, lanes), load(facts, BASE * lanes, lanes)
            bases = multiply_add(errors, -tolerance, bases)
            one, two = (
                may_pass(values[0], facts, probes[0], bases),
                may_pass(values[1], facts, probes[1], bases),
            )
            three, four = (
                may_pass(values[2], facts, probes[2], bases),
                may_pass(values[3], facts, probes[3], bases),
            )
            five = may_pass(values[4], facts, probes[4], bases)
            if one | two | three | four | five:
                count = note(
                    hits, note(hits, count, values[0], first, one), values[1], first + 1, two
                )
                count = note(
                    hits, note(hits, count, values[2], first + 2, three), values[3], first + 3, four
                )
                count = note(hits, count, values[4], first + 4, five)
            first += lanes
        return first, count

    @inline
    def offer_passing(
        pools: Pools, slot: int, probe: Any, panel: Panel, first: int, values: Vector
    ) -> None:
        facts, scores = part(panel.facts, first * 3, lanes * 3), scratch(np.float32, lanes)
        plain = scores_of(values, facts, probe, load(facts, BASE * lanes, lanes))
        lowered = multiply_add(load(facts, ROW_ERROR * lanes, lanes), -probe.tolerance, plain)
        store(scores, 0, plain if is_euclidean else lowered)
        marks = (
            bits_at_most(lowered, probe.threshold)
            & (1 << min(len(panel.places) - first, lanes)) - 1
        )
        while marks:
            lane = lowest_bit(marks)
            key, error = scores[lane], facts[ROW_ERROR * lanes + lane]
            share = error * (1 if is_euclidean else probe.tolerance) if key > -np.inf else np.inf
            probe.row_error = share if share > probe.row_error else probe.row_error
            if is_euclidean:
                square = key + error * error + probe.square
                key = math.sqrt(square if square > 0 else np.float32(0)) - error
            offer(pools, slot, key, panel.places[first + lane])
            marks &= marks - 1

    @kernel
    def scan(
        job: Job, pools: Pools, probes: Span, groups: Span, panel: Panel, progress: Progress
    ) -> None:
        """Scan a panel for each pool's query. ``groups`` holds the encoded queries."""
        hits = Hits(view(scratch(np.float32, _HIT_VALUES), dtype), scratch(np.int64, _MOST_HITS))
        steps, rows, slots = panel.steps, len(panel.places), len(pools.states)
        for slot in range(slots):
            _aim(probes[slot], pools.states[slot].limit, is_euclidean)
        block_rows = max(_BLOCK_BYTES // (64 * steps), 1) * lanes
        for block in range(0, rows, block_rows):
            for leader in range(0, slots, GROUP):
                group, members = (
                    part(groups, leader * steps, GROUP * steps),
                    part(probes, leader, GROUP),
                )
                reached, stop = block, min(block + block_rows, rows)
                while reached < stop:
                    reached, count = find_hits(panel, group, members, reached, stop, hits)
                    for hit in range(count):
                        member = hits.owners[hit] & lanes - 1
                        first, slot = hits.owners[hit] - member, leader + member
                        values = load(hits.values, hit * lanes, lanes)
                        offer_passing(pools, slot, members[member], panel, first, values)
                        pool = pools.states[slot]
                        if pool.count >= pool.trigger:
                            seen = progress.seen + first + lanes
                            _tighten(
                                job, pools, slot, members[member], panel.trust, seen, progress.rows
                            )
                            _aim(members[member], pool.limit, is_euclidean)

    return scan


@kernel
def exact_scan(job: Job, pools: Pools, start: int, stop: int) -> None:
    """Measure a range of places for each pool's query, with no filter."""
    places, distances = scratch(np.int64, MOST_OFFERED), scratch(np.float64, MOST_OFFERED)
    block_rows = max(_BLOCK_BYTES // (8 * MOST_OFFERED * job.source.ruler.width), 1) * MOST_OFFERED
    for block in range(start, stop, block_rows):
        for slot in range(len(pools.states)):
            pool = pools.states[slot]
            for first in range(block, min(block + block_rows, stop), MOST_OFFERED):
                count = min(MOST_OFFERED, stop - first)
                store(places, 0, lane_numbers(np.int64, MOST_OFFERED) + first)
                batch = part(places, 0, count)
                measure(job.source.ruler, job.ask.queries, pool.query, batch, distances)
                marks = bits_at_most(load(distances, 0, MOST_OFFERED), pool.worst) & (
                    (1 << count) - 1
                )
                offer_marked(pools, slot, marks, distances, first)
                if pool.count >= pool.trigger:
                    settle(job, pools, slot, job.ask.k)


@kernel
def close_pools(job: Job, pools: Pools, unproven: Span) -> int:
    """Write out the answers, and list the queries whose guess failed."""
    count = 0
    for slot in range(len(pools.states)):
        settle(job, pools, slot, job.ask.k)
        if not close(job, pools, slot):
            unproven[count] = pools.states[slot].query
            count += 1
    return count
