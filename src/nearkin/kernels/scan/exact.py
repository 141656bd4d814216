"""The scan without a filter, and how every scan opens and closes its result sets."""

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.collect.result_sets import (
    ResultSets,
    close,
    offer,
    open_result_set,
)
from nearkin.kernels.collect.settling import settle
from nearkin.kernels.distance.layout import TILE_QUERIES, TILE_ROWS, TILE_SIZE
from nearkin.kernels.distance.measuring import estimate
from nearkin.kernels.machine.bitmasks import bits_at_most, lowest_bit
from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch
from nearkin.kernels.machine.vectors import lane_numbers, load, store
from nearkin.kernels.scan.layout import BLOCK_BYTES


@kernel
def open_result_sets(job: Job, results: ResultSets, query_terms: Span) -> None:
    for slot in range(len(results.states)):
        terms = query_terms[slot]
        open_result_set(
            job, results.states[slot], job.queries.order[slot], terms.scale, terms.slack
        )


@kernel
def exact_scan(job: Job, results: ResultSets, listed: Span, start: int, stop: int) -> None:
    """Measure or estimate a range of places for the result sets' queries, which are consecutive.

    If any places are ``listed``, the range is of that list.
    """
    places, keys = stack_scratch(np.int64, TILE_ROWS), stack_scratch(np.float64, TILE_SIZE)
    computer, slots, leader = job.database.computer, len(results.states), results.states[0].query
    block_rows = max(BLOCK_BYTES // (8 * TILE_ROWS * computer.width), 1) * TILE_ROWS
    for block in range(start, stop, block_rows):
        for group in range(0, slots, TILE_QUERIES):
            members = min(TILE_QUERIES, slots - group)
            low, high = leader + group, leader + group + members
            for first in range(block, min(block + block_rows, stop), TILE_ROWS):
                count = min(TILE_ROWS, stop - first)
                store(places, 0, lane_numbers(np.int64, TILE_ROWS) + first)
                some = part(listed, first, count) if len(listed) else part(places, 0, count)
                estimate(computer, job.queries.rows, low, high, some, keys)
                for member in range(members):
                    result = results.states[group + member]
                    own = part(keys, member * TILE_ROWS, TILE_ROWS)
                    bitmask = bits_at_most(load(own, 0, TILE_ROWS), result.worst) & (1 << count) - 1
                    has_any = bitmask != 0
                    while bitmask:
                        lane = lowest_bit(bitmask)
                        offer(results, group + member, own[lane], some[lane])
                        bitmask &= bitmask - 1
                    if has_any and result.count >= result.trigger:
                        settle(job, results, group + member, job.queries.k)


@kernel
def close_result_sets(job: Job, results: ResultSets, unproven: Span) -> int:
    """Write out the answers, and list the queries whose guess failed."""
    count = 0
    for slot in range(len(results.states)):
        settle(job, results, slot, job.queries.k)
        if not close(job, results, slot):
            unproven[count] = results.states[slot].query
            count += 1
    return count
