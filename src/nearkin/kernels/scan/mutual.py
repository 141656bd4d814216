"""Two blocks of rows scan each other, and each product serves both.

A row has the same codes as a query and as a stored row, so the tile of q against x is also that of
x against q. The Euclidean test of ``filtered.py`` is applied to it again, with the roles swapped.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.collect.result_sets import ResultSets
from nearkin.kernels.machine.bitmasks import bits, lowest_bit
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch, view
from nearkin.kernels.machine.vectors import load, multiply_add, store
from nearkin.kernels.scan.filtered import (
    RUN_VALUES,
    Progress,
    Run,
    aim,
    consecutive_slots,
    likely_rank,
    offer_scored,
    run_and_block_rows,
    tighten,
    tiling,
)
from nearkin.kernels.scan.layout import BASE, GROUP, NO_ROW_PASSES, ROW_ERROR, ROW_UNIT, PackedRows


class Block(NamedTuple):
    """Some rows, as queries and as stored rows, in the same order."""

    results: ResultSets
    query_terms: Span
    groups: Span
    packed: PackedRows
    progress: Progress


class Tests(NamedTuple):
    """The queries' side of the test, with a lane for each row of a block's panels."""

    gains: Span
    tolerances: Span
    thresholds: Span


@inline
def _aim_lane(block: Block, slot: int, tests: Tests) -> None:
    terms = block.query_terms[slot]
    aim(terms, block.results.states[slot].limit, True)
    tests.gains[slot], tests.tolerances[slot] = terms.gain, terms.tolerance
    tests.thresholds[slot] = terms.threshold


@cache
def mutual_scan(in_bytes: bool) -> Kernel:
    scan_run, widened, lanes, dtype, step_bytes = tiling("l2", in_bytes)

    @inline
    def offer_back(
        job: Job, own: Block, row: int, other: Block, run: Run, stop: int, tests: Tests
    ) -> None:
        """Offer one row of ``own`` to the run's rows, by the tiles in the run's values."""
        terms = part(own.packed.row_terms, row * 3 - row % lanes * 2, 2 * lanes + 1)
        base, unit, error = terms[BASE * lanes], terms[ROW_UNIT * lanes], terms[ROW_ERROR * lanes]
        scores = stack_scratch(np.float32, lanes)
        for first in range(run.first, stop, lanes):
            values = widened(load(run.values, (first - run.first) * GROUP, lanes)) * unit
            plain = multiply_add(values, load(tests.gains, first, lanes), base)
            lowered = multiply_add(load(tests.tolerances, first, lanes), -error, plain)
            bitmask = bits(lowered <= load(tests.thresholds, first, lanes))
            if bitmask:
                store(scores, 0, plain)
            while bitmask:
                lane, bitmask = lowest_bit(bitmask), bitmask & bitmask - 1
                slot, results = first + lane, other.results
                asked, place = other.query_terms[slot], own.packed.places[row]
                offer_scored(results, slot, asked, scores[lane], error, place)
                if results.states[slot].count >= results.states[slot].trigger:
                    seen = Progress(seen=other.progress.seen + row + 1, rows=other.progress.rows)
                    rank = likely_rank(job.queries.k, seen)
                    tighten(job, results, slot, asked, own.packed.trust, rank, True)
                    _aim_lane(other, slot, tests)

    @kernel
    def scan(job: Job, own: Block, other: Block, tests: Tests) -> None:
        values = view(stack_scratch(np.float32, RUN_VALUES), dtype)
        steps, slots, rows = own.packed.steps, len(own.results.states), len(other.results.states)
        for slot in range(slots):
            aim(own.query_terms[slot], own.results.states[slot].limit, True)
        for slot in range(len(tests.gains)):
            tests.thresholds[slot] = NO_ROW_PASSES
        for slot in range(rows):
            _aim_lane(other, slot, tests)
        run_rows, _ = run_and_block_rows(step_bytes, steps, lanes)
        for first in range(0, rows, run_rows):
            stop, run = min(first + run_rows, rows), Run(other.packed, first, values)
            seen = Progress(seen=own.progress.seen + stop, rows=own.progress.rows)
            for leader in range(0, slots, GROUP):
                group, members = (
                    part(own.groups, leader * steps, GROUP * steps),
                    consecutive_slots(leader),
                )
                scan_run(job, own.results, own.query_terms, members, group, run, stop, seen)
                for member in range(min(GROUP, slots - leader)):
                    tiles = part(values, member * lanes, len(values) - member * lanes)
                    back = Run(other.packed, first, tiles)
                    offer_back(job, own, leader + member, other, back, stop, tests)

    return scan
