"""The scan: every row against every query, a tile at a time, never as a distance matrix.

**The Euclidean bound.** With stand-ins q̂ and x̂ within e_q and e_x of the true points, a row
within T of the query has ‖q̂ − x̂‖ ≤ R + e_x, where R = T + e_q is the pool's limit. Squared and
rearranged:

    (‖x̂‖² − e_x²) − 2 q̂·x̂ − 2 R e_x  ≤  R² − ‖q̂‖²

The rounding of q̂·x̂ is at most γ‖q̂‖‖x̂‖ ≤ γ(‖q̂‖² + ‖x̂‖²)/2, so both squares come shrunk by
1 − γ. A row that passes gets the key ‖q̂ − x̂‖ − e_x.

**Other bounds** are linear: the key is gain × value − tolerance × e_x. Both kinds are the one test

    base_x + gain_q × unit_x × value − tolerance_q × e_x  ≤  threshold_q
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect import (
    Job,
    Pools,
    be_patient,
    close,
    offer,
    offer_marked,
    open_pool,
    settle,
    trim,
)
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.marks import bits_at_most, count_bits, lowest_bit
from nearkin.kernels.machine.spans import Span, part, scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    fold_minimum,
    full,
    lane_numbers,
    load,
    minimum,
    multiply_add,
    smallest,
    store,
)
from nearkin.kernels.rows import TILE_QUERIES, TILE_ROWS, TILE_SIZE, Asking, estimate
from nearkin.kernels.sorting import key_at_rank
from nearkin.kernels.tiles import BYTE_LANES, FLOAT_LANES, GROUP, byte_tile, float_tile
from nearkin.kernels.words import WORD, as_floats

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
_RUN = 32  # strips whose tiles are computed before any row of them is offered
_LANE_ROOM = BYTE_LANES + 8
_NEVER_GUESSED = 3  # the least rank that ``_likely_rank`` would guess
_RUN_VALUES = _RUN * GROUP * BYTE_LANES


class Panel(NamedTuple):
    """Encoded rows, in the shuffled order in which they are scanned."""

    strips: Span
    facts: Span  # float32 [strip, BASE | ROW_UNIT | ROW_ERROR, lane]
    places: Span  # int32
    steps: int
    shift: int
    trust: float  # true distances are within this many errors above their keys, or very nearly


class Run(NamedTuple):
    """One query's tiles over some strips."""

    panel: Panel
    first: int  # row
    values: Span  # a vector for each strip and member of the group, from this query's on


class Progress(NamedTuple):
    """How many rows have been seen, out of how many; out of 0 turns guessing off."""

    seen: int
    rows: int


@inline
def _likely_rank(k: int, progress: Progress) -> int:
    """A rank so far that the final k-th row is very unlikely to be worse than.

    The rows are shuffled, so the number of the final k among those seen is close to binomial.
    """
    if progress.seen >= progress.rows or k <= _NEVER_GUESSED:
        return k
    share = progress.seen / progress.rows
    return min(k, int(k * share + 3.2 * math.sqrt(k * share * (1 - share)) + 3.5))


@inline
def _tighten(
    job: Job, pools: Pools, slot: int, probe: Any, trust: float, rank: int, may_guess: bool
) -> None:
    allowance = trust * (probe.error + probe.row_error)
    may_guess &= job.ask.k > 0 and len(job.source.removed_at) == 0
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
def open_pools(job: Job, pools: Pools, probes: Span) -> None:
    for slot in range(len(pools.states)):
        probe = probes[slot]
        open_pool(job, pools.states[slot], probe.query, probe.scale, probe.slack)


@inline
def _as_is(values: Vector) -> Vector:
    return values


@cache
def tiled_scan(norm: str, in_bytes: bool) -> Kernel:
    tile, lanes = (byte_tile(norm), BYTE_LANES) if in_bytes else (float_tile(norm), FLOAT_LANES)
    widened, dtype = (as_floats, WORD) if in_bytes else (_as_is, np.float32)
    is_euclidean, size = norm == "l2", GROUP * lanes
    step_bytes = lanes * np.dtype(dtype).itemsize

    @inline
    def scores_of(values: Vector, facts: Span, probe: Any, bases: Vector) -> Vector:
        return multiply_add(
            widened(values) * load(facts, ROW_UNIT * lanes, lanes), probe.gain, bases
        )

    @inline
    def note(kept: Span, member: int, values: Any, facts: Span, probes: Span, bases: Vector) -> int:
        store(kept, member * lanes, values)
        least = fold_minimum(scores_of(values, facts, probes[member], bases))
        return bits_at_most(least, probes[member].threshold) != 0

    @inline
    def run_tiles(run: Run, strips: int, group: Span, probes: Span, hits: Span) -> None:
        """Mark, for each query, the strips that may hold a candidate. Nothing here branches."""
        panel, steps = run.panel, run.panel.steps
        # The group's largest tolerance serves for this first look.
        tolerance = np.float32(0)
        for member in range(GROUP):
            tolerance, hits[member] = max(tolerance, probes[member].tolerance), 0
        for strip in range(strips):
            first, kept = run.first + strip * lanes, part(run.values, strip * size, size)
            values = tile(
                part(panel.strips, first * steps, lanes * steps), group, steps, panel.shift
            )
            facts = part(panel.facts, first * 3, lanes * 3)
            errors, bases = load(facts, ROW_ERROR * lanes, lanes), load(facts, BASE * lanes, lanes)
            bases = multiply_add(errors, -tolerance, bases)
            hits[0] |= note(kept, 0, values[0], facts, probes, bases) << strip
            hits[1] |= note(kept, 1, values[1], facts, probes, bases) << strip
            hits[2] |= note(kept, 2, values[2], facts, probes, bases) << strip
            hits[3] |= note(kept, 3, values[3], facts, probes, bases) << strip
            hits[4] |= note(kept, 4, values[4], facts, probes, bases) << strip

    @inline
    def plain_scores(run: Run, strip: int, probe: Any) -> Vector:
        facts = part(run.panel.facts, (run.first + strip * lanes) * 3, lanes * 3)
        values = load(run.values, strip * size, lanes)
        return scores_of(values, facts, probe, load(facts, BASE * lanes, lanes))

    @inline
    def promising_score(run: Run, strips: int, probe: Any, rank: int) -> Any:
        """A score that about ``rank`` rows reach, from the best in each lane."""
        least, room = full(np.inf, np.float32, lanes), scratch(np.float64, _LANE_ROOM)
        for strip in range(strips):
            least = minimum(least, plain_scores(run, strip, probe))
        store(room, 0, convert(least, np.float64))
        return smallest(least) if rank == 1 else np.float32(key_at_rank(room, lanes, rank))

    @inline
    def strips_within(run: Run, strips: int, probe: Any, tolerance: float, cut: float) -> int:
        """Mark the strips with a score within ``cut``, without a branch on any of them."""
        marks = 0
        for strip in range(strips):
            first = (run.first + strip * lanes) * 3 + ROW_ERROR * lanes
            errors = load(run.panel.facts, first, lanes)
            scores = multiply_add(errors, -tolerance, plain_scores(run, strip, probe))
            marks |= (bits_at_most(fold_minimum(scores), cut) != 0) << strip
        return marks

    @inline
    def offer_passing(
        pools: Pools, slot: int, probe: Any, run: Run, strip: int, cut: float, flip: int
    ) -> None:
        """Offer the rows that pass with a score within ``cut`` or, with ``flip`` set, beyond it."""
        panel, first = run.panel, run.first + strip * lanes
        errors = part(panel.facts, first * 3 + ROW_ERROR * lanes, lanes)
        plain, scores = plain_scores(run, strip, probe), scratch(np.float32, lanes)
        lowered = multiply_add(load(errors, 0, lanes), -probe.tolerance, plain)
        store(scores, 0, plain if is_euclidean else lowered)
        marks = bits_at_most(lowered, probe.threshold)
        marks &= (1 << min(len(panel.places) - first, lanes)) - 1
        if cut == cut:
            marks &= bits_at_most(plain, cut) ^ flip
        while marks:
            lane = lowest_bit(marks)
            key, error = scores[lane], errors[lane]
            share = error * (1 if is_euclidean else probe.tolerance) if key > -np.inf else np.inf
            probe.row_error = share if share > probe.row_error else probe.row_error
            if is_euclidean:
                square = key + error * error + probe.square
                key = math.sqrt(square if square > 0 else np.float32(0)) - error
            offer(pools, slot, key, panel.places[first + lane])
            marks &= marks - 1

    @inline
    def offer_run(
        job: Job, pools: Pools, slot: int, probe: Any, run: Run, hits: int, progress: Progress
    ) -> None:
        pool, cut, waiting, flip = pools.states[slot], np.float32(np.nan), hits, -1
        rank, strips = _likely_rank(job.ask.k, progress), count_bits(hits)
        if job.ask.k and pool.limit == np.inf and not pool.count:
            # With no limit yet, the most promising rows go first and set one for the others.
            cut = promising_score(run, strips, probe, rank + (len(job.ask.skips) > 0))
            waiting, flip = strips_within(run, strips, probe, np.float32(0), cut) | 1, 0
            be_patient(job, pool)
        while waiting:
            offer_passing(pools, slot, probe, run, lowest_bit(waiting), cut, flip)
            waiting &= waiting - 1
            is_halfway = (waiting | flip) == 0
            if (pool.count >= pool.trigger) | is_halfway:
                _tighten(job, pools, slot, probe, run.panel.trust, rank, progress.rows > 0)
                _aim(probe, pool.limit, is_euclidean)
                if is_halfway:
                    waiting = strips_within(run, strips, probe, probe.tolerance, probe.threshold)
                    flip = -1

    @kernel
    def scan(
        job: Job, pools: Pools, probes: Span, groups: Span, panel: Panel, progress: Progress
    ) -> None:
        """Scan a panel for each pool's query. ``groups`` holds the encoded queries."""
        values, hits = view(scratch(np.float32, _RUN_VALUES), dtype), scratch(np.int64, GROUP)
        steps, rows, slots = panel.steps, len(panel.places), len(pools.states)
        for slot in range(slots):
            _aim(probes[slot], pools.states[slot].limit, is_euclidean)
        strips_per_block = _BLOCK_BYTES // (step_bytes * steps)
        run_rows = min(max(strips_per_block, _RUN // 4), _RUN) * lanes
        block_rows = max(strips_per_block * lanes // run_rows, 1) * run_rows
        for block in range(0, rows, block_rows):
            for leader in range(0, slots, GROUP):
                group = part(groups, leader * steps, GROUP * steps)
                for first in range(block, min(block + block_rows, rows), run_rows):
                    stop = min(first + run_rows, rows)
                    strips = (stop - first + lanes - 1) // lanes
                    members = part(probes, leader, GROUP)
                    run_tiles(Run(panel, first, values), strips, group, members, hits)
                    for member in range(GROUP):
                        if hits[member]:
                            own = part(values, member * lanes, len(values) - member * lanes)
                            run = Run(panel, first, own)
                            so_far = Progress(progress.seen + stop, progress.rows)
                            offer_run(
                                job,
                                pools,
                                leader + member,
                                members[member],
                                run,
                                hits[member],
                                so_far,
                            )

    return scan


@kernel
def exact_scan(job: Job, pools: Pools, start: int, stop: int) -> None:
    """Measure or estimate a range of places for the pools' queries, which are consecutive."""
    places, keys = scratch(np.int64, TILE_ROWS), scratch(np.float64, TILE_SIZE)
    ruler, slots, leader = job.source.ruler, len(pools.states), pools.states[0].query
    block_rows = max(_BLOCK_BYTES // (8 * TILE_ROWS * ruler.width), 1) * TILE_ROWS
    for block in range(start, stop, block_rows):
        for group in range(0, slots, TILE_QUERIES):
            members = min(TILE_QUERIES, slots - group)
            asking = Asking(leader + group, leader + group + members, TILE_ROWS)
            for first in range(block, min(block + block_rows, stop), TILE_ROWS):
                count = min(TILE_ROWS, stop - first)
                store(places, 0, lane_numbers(np.int64, TILE_ROWS) + first)
                estimate(ruler, job.ask.queries, asking, part(places, 0, count), keys)
                for member in range(members):
                    pool = pools.states[group + member]
                    own = part(keys, member * TILE_ROWS, TILE_ROWS)
                    marks = bits_at_most(load(own, 0, TILE_ROWS), pool.worst) & (1 << count) - 1
                    if marks:
                        offer_marked(pools, group + member, marks, own, first)
                        if pool.count >= pool.trigger:
                            settle(job, pools, group + member, job.ask.k)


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
