"""The scan: every row against every query, a tile at a time, never as a distance matrix.

**The Euclidean bound.** With stand-ins q̂ and x̂ within e_q and e_x of the true points, a row within T
of the query has ‖q̂ − x̂‖ ≤ R + e_x, where R = T + e_q is the pool's limit. Squared and rearranged:

    (‖x̂‖² − e_x²) − 2 q̂·x̂ − 2 R e_x  ≤  R² − ‖q̂‖²

The rounding of q̂·x̂ is at most γ‖q̂‖‖x̂‖ ≤ γ(‖q̂‖² + ‖x̂‖²)/2, so both squares come shrunk by 1 − γ.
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
)
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    bits,
    lane_numbers,
    load,
    lowest_bit,
    multiply_add,
    store,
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
        ("scale", np.float64),
        ("slack", np.float64),
        ("query", np.int64),
    ],
    align=True,
)

INFLATION = 1 + 2.0**-18  # on R and e_x, for the float32 rounding of the test itself
_LARGEST_LIMIT = 2.0**58
_BLOCK_BYTES = 1 << 17  # of strips, to stay in the second-level cache while the queries pass
_TILE_SIZE = GROUP * BYTE_LANES


class Panel(NamedTuple):
    """Encoded rows, in the shuffled order in which they are scanned."""

    strips: Span
    facts: Span  # float32 [strip, BASE | ROW_UNIT | ROW_ERROR, lane]
    places: Span  # int32
    steps: int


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


@cache
def tiled_scan(norm: str, in_bytes: bool) -> Kernel:
    tile, lanes = (byte_tile, BYTE_LANES) if in_bytes else (float_tile(norm), FLOAT_LANES)
    is_euclidean = norm == "l2"

    @kernel
    def scan(
        job: Job, pools: Pools, probes: Span, groups: Span, panel: Panel, progress: Progress
    ) -> None:
        """Scan a panel for each pool's query. ``groups`` holds the encoded queries."""
        values, scores = scratch(np.float32, _TILE_SIZE), scratch(np.float32, lanes)
        steps, rows, slots = panel.steps, len(panel.places), len(pools.states)
        for slot in range(slots):
            _aim(probes[slot], pools.states[slot].limit, is_euclidean)
        block_rows = max(_BLOCK_BYTES // (64 * steps), 1) * lanes
        for block in range(0, rows, block_rows):
            for first_slot in range(0, slots, GROUP):
                group = part(groups, first_slot * steps, GROUP * steps)
                for first in range(block, min(block + block_rows, rows), lanes):
                    tile(part(panel.strips, first * steps, lanes * steps), group, steps, values)
                    facts = part(panel.facts, first * 3, lanes * 3)
                    for slot in range(first_slot, min(first_slot + GROUP, slots)):
                        probe = probes[slot]
                        value = load(values, (slot - first_slot) * lanes, lanes)
                        value *= load(facts, ROW_UNIT * lanes, lanes)
                        score = multiply_add(value, probe.gain, load(facts, BASE * lanes, lanes))
                        errors = load(facts, ROW_ERROR * lanes, lanes)
                        marks = bits(multiply_add(errors, -probe.tolerance, score) <= probe.threshold)
                        if not marks:
                            continue
                        marks &= (1 << min(rows - first, lanes)) - 1
                        store(scores, 0, score)
                        while marks:
                            lane = lowest_bit(marks)
                            error = np.float64(facts[ROW_ERROR * lanes + lane])
                            key = scores[lane] - error * probe.tolerance
                            if is_euclidean:
                                square = scores[lane] + error * error + probe.square
                                key = math.sqrt(max(square, 0.0)) - error
                            offer(pools, slot, key, panel.places[first + lane])
                            marks &= marks - 1
                        pool = pools.states[slot]
                        if pool.count >= pool.trigger:
                            seen = progress.seen + first + lanes
                            settle(job, pools, slot, _likely_rank(job.ask.k, seen, progress.rows))
                            _aim(probe, pool.limit, is_euclidean)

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
                marks = bits(load(distances, 0, MOST_OFFERED) <= pool.worst) & ((1 << count) - 1)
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
