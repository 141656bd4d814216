"""The cell filter: rows are split among centres, and a query scans only the cells within reach.

**The bound.** Let s_C(p) = ‖c‖² − 2 p·c be a point's score for the cell C with centre c. For any
two cells A and B, and a row x of B,

    (s_B(q) − s_A(q)) − (s_B(x) − s_A(x))  =  2 (q − x)·(a − b)  ≤  2 ‖q − x‖ ‖a − b‖

The **reach** of B towards A is the largest s_B(x) − s_A(x) among B's rows. So no row of B is nearer
to q than the **gap** (s_B(q) − s_A(q) − reach) / 2‖a − b‖. That holds whatever the centres are, and
however rows are split. It is tightest when A is the query's **home**, the cell of least score.

**Rounding.** A score is computed in float32 from a stand-in p̂ within e of the point, so it is off
by less than its margin ‖c‖ (γ‖c‖ + 2γ‖p̂‖ + 2e). γ is twice what the product needs, which covers
the sums that follow. Every score is moved by its margin in the direction that shortens the gap.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.collect.result_sets import ResultSets
from nearkin.kernels.machine.bitmasks import bits, lowest_bit
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    gather,
    largest,
    load,
    maximum,
    multiply_add,
    select,
    sqrt,
    store,
)
from nearkin.kernels.scan.encode import gather_groups, stats_of
from nearkin.kernels.scan.filtered import RUN_VALUES, Progress, Run, aim, run_and_block_rows, tiling
from nearkin.kernels.scan.layout import ERROR, FLOAT_LANES, GROUP, INFLATION, SQUARE, PackedRows
from nearkin.kernels.scan.tiles import float_tile

_HOME_GAP = -1.0
_SCANNED = np.nan  # a gap that is within no limit
_product_tile = float_tile("dot")


class Centres(NamedTuple):
    groups: Span  # float32, laid out as queries are
    squares: Span  # float32, for each centre of the groups; infinite for those that fill them up
    lengths: Span  # float32, positive, for each real centre
    width: int
    rounding: float  # γ


class Cells(NamedTuple):
    centres: Centres
    reaches: Span  # float32 [A, B]
    per_gap: Span  # float32 [A, B], just under 1 / 2‖a − b‖, or 0


class Visit(NamedTuple):
    """A pass over some cells, for the queries whose gap is within their limit."""

    order: Span  # int64, the cells
    starts: Span  # int64, each cell's first packed row
    sizes: Span  # int64, its rows that can matter
    gaps: Span  # float32 [panel of queries, cell, lane]
    is_home_only: bool
    may_guess: bool
    budget: int  # pairs, after which the call returns


class VisitScratch(NamedTuple):
    within: Span  # float32, the largest gap for each query, filled up to a panel
    chosen: Span  # int64, room for each query and a group more
    groups: Span  # the codes of those chosen


@inline
def _score(centres: Centres, panels: Span, first: int, scores: Span) -> Vector:
    """Write a panel's scores as [cell, lane], and return its homes."""
    width, count = centres.width, len(centres.lengths)
    panel = part(panels, first * width, FLOAT_LANES * width)
    least, homes = full(np.inf, np.float32, FLOAT_LANES), full(0, np.int32, FLOAT_LANES)
    for leader in range(0, count, GROUP):
        products = _product_tile(
            panel, part(centres.groups, leader * width, GROUP * width), width, 0
        )
        for member in range(GROUP):
            cell = leader + member
            score = multiply_add(products[member], np.float32(-2), centres.squares[cell])
            homes, least = select(score < least, cell, homes), select(score < least, score, least)
            store(scores, cell * FLOAT_LANES, score)
    return homes


@inline
def _point_terms(centres: Centres, stats: Span, first: int) -> Vector:
    """2γ‖p̂‖ + 2e for a panel."""
    lengths = sqrt(load(stats_of(stats, SQUARE), first, FLOAT_LANES))
    errors = load(stats_of(stats, ERROR), first, FLOAT_LANES)
    return convert((lengths * centres.rounding + errors) * (2 * INFLATION), np.float32)


@inline
def _margin(centres: Centres, length: Any, point_terms: Vector) -> Vector:
    return (point_terms + length * np.float32(centres.rounding)) * length


@kernel
def find_homes(centres: Centres, panels: Span, scratch: Span, homes: Span) -> None:
    for first in range(0, len(homes), FLOAT_LANES):
        store(homes, first, _score(centres, panels, first, scratch))


@kernel
def widen_reaches(cells: Cells, own: int, panels: Span, stats: Span, scratch: Span) -> None:
    """Make the reaches of the cell ``own`` cover these rows of it."""
    centres, count = cells.centres, len(cells.centres.lengths)
    for first in range(0, len(stats) // 3, FLOAT_LANES):
        _score(centres, panels, first, scratch)
        terms = _point_terms(centres, stats, first)
        upper = load(scratch, own * FLOAT_LANES, FLOAT_LANES)
        upper += _margin(centres, centres.lengths[own], terms)
        for other in range(count):
            lower = load(scratch, other * FLOAT_LANES, FLOAT_LANES)
            lower -= _margin(centres, centres.lengths[other], terms)
            pair = other * count + own
            cells.reaches[pair] = max(cells.reaches[pair], largest(upper - lower))


@kernel
def write_gaps(cells: Cells, panels: Span, stats: Span, scratch: Span, gaps: Span) -> None:
    """The gaps from queries to cells, as [panel, cell, lane]."""
    centres, count = cells.centres, len(cells.centres.lengths)
    lanes, found = stack_scratch(np.float32, FLOAT_LANES), stack_scratch(np.int64, FLOAT_LANES)
    for first in range(0, len(gaps) // count, FLOAT_LANES):
        homes = convert(_score(centres, panels, first, scratch), np.int64)
        terms, pairs = _point_terms(centres, stats, first), homes * count
        store(found, 0, homes)
        for lane in range(FLOAT_LANES):
            lanes[lane] = scratch[found[lane] * FLOAT_LANES + lane]
        upper = load(lanes, 0, FLOAT_LANES) + _margin(
            centres, gather(centres.lengths, homes, 0), terms
        )
        for cell in range(count):
            lower = load(scratch, cell * FLOAT_LANES, FLOAT_LANES)
            lower -= _margin(centres, centres.lengths[cell], terms)
            apart = maximum(lower - upper - gather(cells.reaches, pairs, cell), 0.0)
            store(
                gaps, first * count + cell * FLOAT_LANES, apart * gather(cells.per_gap, pairs, cell)
            )
        for lane in range(FLOAT_LANES):
            gaps[first * count + found[lane] * FLOAT_LANES + lane] = _HOME_GAP


@inline
def _largest_gap(result: Any, is_home_only: bool) -> float:
    """A gap bounds true distances, so the limit's allowance for the query's codes comes off."""
    if is_home_only:
        return _HOME_GAP
    return result.limit * INFLATION - result.slack if result.limit < np.inf else np.inf


@inline
def _choose(visit: Visit, scratch: VisitScratch, cell: int) -> int:
    """List the queries that scan a cell now, and return their number."""
    count = 0
    for first in range(0, len(scratch.within), FLOAT_LANES):
        gaps = part(visit.gaps, first * len(visit.sizes) + cell * FLOAT_LANES, FLOAT_LANES)
        bitmask = bits(load(gaps, 0, FLOAT_LANES) <= load(scratch.within, first, FLOAT_LANES))
        while bitmask:
            lane = lowest_bit(bitmask)
            gaps[lane], scratch.chosen[count] = _SCANNED, first + lane
            count, bitmask = count + 1, bitmask & bitmask - 1
    return count


@cache
def cell_scan(in_bytes: bool) -> Kernel:
    scan_run, _, lanes, dtype, step_bytes = tiling("l2", in_bytes)

    @kernel
    def scan(
        job: Job,
        results: ResultSets,
        query_terms: Span,
        groups: Span,
        packed: PackedRows,
        visit: Visit,
        scratch: VisitScratch,
    ) -> tuple[int, int]:
        """Return the cells visited and the pairs scanned. The last terms are of no query."""
        values = view(stack_scratch(np.float32, RUN_VALUES), dtype)
        states, chosen, steps, pairs = results.states, scratch.chosen, packed.steps, 0
        run_rows, block_rows = run_and_block_rows(step_bytes, steps, lanes)
        seen = Progress(seen=1, rows=1 if visit.may_guess else 0)  # no order here is a random one
        for slot in range(len(scratch.within)):
            scratch.within[slot] = -np.inf
        for slot in range(len(states)):
            aim(query_terms[slot], states[slot].limit, True)
            scratch.within[slot] = _largest_gap(states[slot], visit.is_home_only)
        for done in range(len(visit.order)):
            if pairs > visit.budget:
                return done, pairs
            cell = visit.order[done]
            count, end = _choose(visit, scratch, cell), visit.starts[cell] + visit.sizes[cell]
            rows = PackedRows(
                packed.panels,
                packed.row_terms,
                part(packed.places, 0, end),
                steps,
                packed.shift,
                packed.trust,
            )
            for spare in range(count, count + GROUP):
                chosen[spare] = len(query_terms) - 1
            gather_groups(groups, part(chosen, 0, count), steps, scratch.groups)
            for block in range(visit.starts[cell], end, block_rows):
                for leader in range(0, count, GROUP):
                    some, group = (
                        part(chosen, leader, GROUP),
                        part(scratch.groups, leader * steps, GROUP * steps),
                    )
                    members = some[0], some[1], some[2], some[3], some[4]
                    for first in range(block, min(block + block_rows, end), run_rows):
                        run, stop = Run(rows, first, values), min(first + run_rows, end)
                        scan_run(job, results, query_terms, members, group, run, stop, seen)
            for index in range(count):
                scratch.within[chosen[index]] = _largest_gap(
                    states[chosen[index]], visit.is_home_only
                )
            pairs += count * visit.sizes[cell]
        return len(visit.order), pairs

    return scan
