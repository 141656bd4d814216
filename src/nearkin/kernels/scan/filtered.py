"""The scan: every row against every query, a tile at a time, never as a distance matrix.

**The Euclidean bound.** With stand-ins q̂ and x̂ within e_q and e_x of the true points, a row
within T of the query has ‖q̂ − x̂‖ ≤ R + e_x, where R = T + e_q is the result set's limit. Squared
and rearranged:

    (‖x̂‖² − e_x²) − 2 q̂·x̂ − 2 R e_x  ≤  R² − ‖q̂‖²

The rounding of q̂·x̂ is at most γ‖q̂‖‖x̂‖ ≤ γ(‖q̂‖² + ‖x̂‖²)/2, so both squares come shrunk by
1 − γ. A row that passes gets the key ‖q̂ − x̂‖ − e_x.

**Other bounds** are linear: the key is gain × value − tolerance × e_x. Both kinds are the one test

    base_x + gain_q × unit_x × value − tolerance_q × e_x  ≤  threshold_q
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Database, Job
from nearkin.kernels.collect.result_sets import (
    ResultSets,
    excludes_any,
    is_excluded,
    offer,
    postpone_settling,
    trim,
)
from nearkin.kernels.collect.settling import settle
from nearkin.kernels.collect.sorting import key_at_rank
from nearkin.kernels.machine.bitmasks import bits_at_most, count_bits, lowest_bit
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    fold_minimum,
    full,
    load,
    minimum,
    multiply_add,
    smallest,
    store,
)
from nearkin.kernels.scan.layout import (
    BASE,
    BLOCK_BYTES,
    BYTE_LANES,
    FLOAT_LANES,
    GROUP,
    INFLATION,
    ROW_ERROR,
    ROW_UNIT,
    PackedRows,
)
from nearkin.kernels.scan.tiles import byte_tile, float_tile
from nearkin.kernels.scan.words import WORD, as_floats

_LARGEST_LIMIT = 2.0**58
_RUN = 32  # panels whose tiles are computed before any row of them is offered
_LANE_CAPACITY = BYTE_LANES + 8
_NEVER_GUESSED = 3  # the least rank that ``likely_rank`` would guess
RUN_VALUES = _RUN * GROUP * BYTE_LANES
# Which of the rows that pass the test are offered: all, or those on one side of a score.
_EVERY_ROW, _PROMISING, _THE_REST = range(3)


Slots = tuple[int, int, int, int, int]  # the result sets of a group's queries


class Run(NamedTuple):
    """One query's tiles over some panels."""

    packed: PackedRows
    first: int  # row
    values: Span  # a vector for each panel and member of the group, from this query's on


class Progress(NamedTuple):
    """How many rows have been seen, out of how many; out of 0 turns guessing off."""

    seen: int
    rows: int


@inline
def likely_rank(k: int, progress: Progress) -> int:
    """A rank so far that the final k-th row is very unlikely to be worse than.

    The rows are shuffled, so the number of the final k among those seen is close to binomial.
    """
    if progress.seen >= progress.rows or k <= _NEVER_GUESSED:
        return k
    share = progress.seen / progress.rows
    return min(k, int(k * share + 3.2 * math.sqrt(k * share * (1 - share)) + 3.5))


@inline
def tighten(
    job: Job, results: ResultSets, slot: int, terms: Any, trust: float, rank: int, may_guess: bool
) -> None:
    """Lower a result set's limit: from the keys alone if a guess will do, else by measuring."""
    allowance = trust * (terms.error + terms.row_error)
    may_guess &= job.queries.k > 0
    if not (may_guess and trim(results, slot, rank + (len(job.queries.skips) > 0), allowance)):
        settle(job, results, slot, rank)


@inline
def euclidean_test(terms: Any, limit: float) -> tuple[Any, Any]:
    """A query's tolerance and threshold."""
    if not limit < _LARGEST_LIMIT:
        return np.float32(0), np.float32(np.inf)
    return np.float32(2 * limit * INFLATION), np.float32((limit * INFLATION) ** 2 - terms.square)


@inline
def aim(terms: Any, limit: float, is_euclidean: bool) -> None:
    """Set a query's side of the test from its limit."""
    if not is_euclidean:
        terms.threshold = limit + abs(limit) * (INFLATION - 1) if limit > -np.inf else limit
    else:
        terms.tolerance, terms.threshold = euclidean_test(terms, limit)


@inline
def offer_scored(
    results: ResultSets, slot: int, terms: Any, score: float, error: float, place: int
) -> None:
    """Offer a row that passed the Euclidean test. Its score is without the tolerance."""
    share = error if score > -np.inf else np.inf
    terms.row_error = share if share > terms.row_error else terms.row_error
    square = score + error * error + terms.square
    offer(results, slot, math.sqrt(square if square > 0 else np.float32(0)) - error, place)


@inline
def consecutive_slots(leader: int) -> Slots:
    return leader, leader + 1, leader + 2, leader + 3, leader + 4


@inline
def run_and_block_rows(step_bytes: int, steps: int, lanes: int) -> tuple[int, int]:
    panels_per_block = BLOCK_BYTES // (step_bytes * steps)
    run_rows = min(max(panels_per_block, _RUN // 4), _RUN) * lanes
    return run_rows, max(panels_per_block * lanes // run_rows, 1) * run_rows


@inline
def _included(database: Database, places: Span, first: int, bitmask: int) -> int:
    """Clear the bits of excluded rows, whose keys must not be taken for a guess at the limit."""
    left = bitmask
    while left:
        lane = lowest_bit(left)
        bitmask ^= np.int64(is_excluded(database, places[first + lane])) << lane
        left &= left - 1
    return bitmask


@inline
def _as_is(values: Vector) -> Vector:
    return values


class Tiling(NamedTuple):
    """What the scans' kernels are made of, for one norm and filter."""

    scan_run: Callable[..., None]
    widened: Callable[..., Vector]  # a tile's values as float32
    lanes: int
    dtype: type
    step_bytes: int


@cache
def tiling(norm: str, in_bytes: bool) -> Tiling:
    tile, lanes = (byte_tile(norm), BYTE_LANES) if in_bytes else (float_tile(norm), FLOAT_LANES)
    widened, dtype = (as_floats, WORD) if in_bytes else (_as_is, np.float32)
    is_euclidean, size = norm == "l2", GROUP * lanes
    step_bytes = lanes * np.dtype(dtype).itemsize

    @inline
    def scores_of(values: Vector, row_terms: Span, terms: Any, bases: Vector) -> Vector:
        return multiply_add(
            widened(values) * load(row_terms, ROW_UNIT * lanes, lanes), terms.gain, bases
        )

    @inline
    def keep_tile(
        kept: Span, member: int, values: Any, row_terms: Span, query_terms: Any, bases: Vector
    ) -> int:
        """Keep one query's products with a panel, and say whether any row may pass."""
        store(kept, member * lanes, values)
        least = fold_minimum(scores_of(values, row_terms, query_terms[member], bases))
        return bits_at_most(least, query_terms[member].threshold) != 0

    @inline
    def run_tiles(run: Run, panels: int, group: Span, query_terms: Any, hits: Span) -> None:
        """Mark, for each query, the panels that may hold a candidate. Nothing here branches."""
        packed, steps = run.packed, run.packed.steps
        # The group's largest tolerance serves for this first look.
        tolerance = np.float32(0)
        for member in range(GROUP):
            tolerance, hits[member] = max(tolerance, query_terms[member].tolerance), 0
        for panel in range(panels):
            first, kept = run.first + panel * lanes, part(run.values, panel * size, size)
            values = tile(
                part(packed.panels, first * steps, lanes * steps), group, steps, packed.shift
            )
            row_terms = part(packed.row_terms, first * 3, lanes * 3)
            errors = load(row_terms, ROW_ERROR * lanes, lanes)
            bases = multiply_add(errors, -tolerance, load(row_terms, BASE * lanes, lanes))
            hits[0] |= keep_tile(kept, 0, values[0], row_terms, query_terms, bases) << panel
            hits[1] |= keep_tile(kept, 1, values[1], row_terms, query_terms, bases) << panel
            hits[2] |= keep_tile(kept, 2, values[2], row_terms, query_terms, bases) << panel
            hits[3] |= keep_tile(kept, 3, values[3], row_terms, query_terms, bases) << panel
            hits[4] |= keep_tile(kept, 4, values[4], row_terms, query_terms, bases) << panel

    @inline
    def plain_scores(run: Run, panel: int, terms: Any) -> Vector:
        row_terms = part(run.packed.row_terms, (run.first + panel * lanes) * 3, lanes * 3)
        values = load(run.values, panel * size, lanes)
        return scores_of(values, row_terms, terms, load(row_terms, BASE * lanes, lanes))

    @inline
    def promising_score(run: Run, panels: int, terms: Any, rank: int) -> Any:
        """A score that about ``rank`` rows reach, from the best in each lane."""
        least, scratch = full(np.inf, np.float32, lanes), stack_scratch(np.float64, _LANE_CAPACITY)
        for panel in range(panels):
            least = minimum(least, plain_scores(run, panel, terms))
        store(scratch, 0, convert(least, np.float64))
        return smallest(least) if rank == 1 else np.float32(key_at_rank(scratch, lanes, rank))

    @inline
    def panels_within(run: Run, panels: int, terms: Any, tolerance: float, cut: float) -> int:
        """Mark the panels with a score within ``cut``, without a branch on any of them."""
        bitmask = 0
        for panel in range(panels):
            first = (run.first + panel * lanes) * 3 + ROW_ERROR * lanes
            errors = load(run.packed.row_terms, first, lanes)
            scores = multiply_add(errors, -tolerance, plain_scores(run, panel, terms))
            bitmask |= (bits_at_most(fold_minimum(scores), cut) != 0) << panel
        return bitmask

    @inline
    def offer_passing(
        job: Job,
        results: ResultSets,
        slot: int,
        terms: Any,
        run: Run,
        panel: int,
        which: int,
        cut: float,
    ) -> None:
        """Offer a panel's rows that pass the test. Promising ones have a score within ``cut``."""
        packed, first = run.packed, run.first + panel * lanes
        errors = part(packed.row_terms, first * 3 + ROW_ERROR * lanes, lanes)
        plain, scores = plain_scores(run, panel, terms), stack_scratch(np.float32, lanes)
        lowered = multiply_add(load(errors, 0, lanes), -terms.tolerance, plain)
        store(scores, 0, plain if is_euclidean else lowered)
        bitmask = bits_at_most(lowered, terms.threshold)
        bitmask &= (1 << min(len(packed.places) - first, lanes)) - 1
        if which != _EVERY_ROW:
            promising = bits_at_most(plain, cut)
            bitmask &= promising if which == _PROMISING else ~promising
        if excludes_any(job.database):
            bitmask = _included(job.database, packed.places, first, bitmask)
        while bitmask:
            lane = lowest_bit(bitmask)
            key, error, place = scores[lane], errors[lane], packed.places[first + lane]
            if is_euclidean:
                offer_scored(results, slot, terms, key, error, place)
            else:
                share = error * terms.tolerance if key > -np.inf else np.inf
                terms.row_error = share if share > terms.row_error else terms.row_error
                offer(results, slot, key, place)
            bitmask &= bitmask - 1

    @inline
    def offer_run(
        job: Job, results: ResultSets, slot: int, terms: Any, run: Run, hits: int, seen: Progress
    ) -> None:
        """Offer one query the candidates in the panels marked by ``hits``, lowering its limit.

        With no limit yet, the most promising rows go first, and set one for the rest.
        """
        result, panels = results.states[slot], count_bits(hits)
        rank, which, cut = likely_rank(job.queries.k, seen), _EVERY_ROW, np.float32(0)
        if job.queries.k and result.limit == np.inf and not result.count:
            cut = promising_score(run, panels, terms, rank + (len(job.queries.skips) > 0))
            which, hits = _PROMISING, panels_within(run, panels, terms, np.float32(0), cut) | 1
            postpone_settling(job, result)
        while hits:
            offer_passing(job, results, slot, terms, run, lowest_bit(hits), which, cut)
            hits &= hits - 1
            has_promising = (which == _PROMISING) & (hits == 0)
            if (result.count >= result.trigger) | has_promising:
                tighten(job, results, slot, terms, run.packed.trust, rank, seen.rows > 0)
                aim(terms, result.limit, is_euclidean)
                if has_promising:
                    which = _THE_REST
                    hits = panels_within(run, panels, terms, terms.tolerance, terms.threshold)

    @inline
    def scan_run(
        job: Job,
        results: ResultSets,
        query_terms: Span,
        slots: Slots,
        group: Span,
        run: Run,
        stop: int,
        seen: Progress,
    ) -> None:
        """Scan a run's rows, up to ``stop``, for one group. The tiles stay in its values."""
        hits, panels = stack_scratch(np.int64, GROUP), (stop - run.first + lanes - 1) // lanes
        members = (
            query_terms[slots[0]],
            query_terms[slots[1]],
            query_terms[slots[2]],
            query_terms[slots[3]],
            query_terms[slots[4]],
        )
        run_tiles(run, panels, group, members, hits)
        for member in range(GROUP):
            if hits[member]:
                own = part(run.values, member * lanes, len(run.values) - member * lanes)
                slot, own_run = slots[member], Run(run.packed, run.first, own)
                offer_run(job, results, slot, query_terms[slot], own_run, hits[member], seen)

    return Tiling(scan_run, widened, lanes, dtype, step_bytes)


@cache
def tiled_scan(norm: str, in_bytes: bool) -> Kernel:
    scan_run, _, lanes, dtype, step_bytes = tiling(norm, in_bytes)
    is_euclidean = norm == "l2"

    @kernel
    def scan(
        job: Job,
        results: ResultSets,
        query_terms: Span,
        groups: Span,
        packed: PackedRows,
        progress: Progress,
    ) -> None:
        """Scan the packed rows for each result set's query. ``groups`` holds their codes."""
        values = view(stack_scratch(np.float32, RUN_VALUES), dtype)
        steps, rows, slots = packed.steps, len(packed.places), len(results.states)
        for slot in range(slots):
            aim(query_terms[slot], results.states[slot].limit, is_euclidean)
        run_rows, block_rows = run_and_block_rows(step_bytes, steps, lanes)
        for block in range(0, rows, block_rows):
            for leader in range(0, slots, GROUP):
                group, members = (
                    part(groups, leader * steps, GROUP * steps),
                    consecutive_slots(leader),
                )
                for first in range(block, min(block + block_rows, rows), run_rows):
                    stop, run = min(first + run_rows, rows), Run(packed, first, values)
                    seen = Progress(seen=progress.seen + stop, rows=progress.rows)
                    scan_run(job, results, query_terms, members, group, run, stop, seen)

    return scan
