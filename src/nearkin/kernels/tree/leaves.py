"""Offering the rows of a list of leaves to a result set."""

from collections.abc import Callable
from functools import cache

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.collect.result_sets import ResultSets, excludes_any, is_excluded, offer_masked
from nearkin.kernels.collect.settling import settle
from nearkin.kernels.machine.bitmasks import bits_at_most, count_bits
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, part, per_line, stack_scratch
from nearkin.kernels.machine.vectors import Vector, prefetch, store
from nearkin.kernels.tree.layout import (
    CHILD,
    EQUAL_LEAF,
    LEAF_LANES,
    MIN_FETCHED_WIDTH,
    START,
    STOP,
    Tree,
    link,
)

_BLOCKS, _OFFERS_PER_STEP = 8, 6
_BLOCK_KEYS = _BLOCKS * LEAF_LANES


@inline
def _equal_leaf_stop(job: Job, start: int, stop: int) -> int:
    """In a leaf of equal rows, only the first k can win, or one more if a row is skipped."""
    wanted = job.queries.k + 1 if job.queries.k else stop - start
    if not excludes_any(job.database):
        return min(start + wanted, stop)
    while wanted and start < stop:
        wanted -= not is_excluded(job.database, job.database.rows[start])
        start += 1
    return start


@inline
def _fetch(tree: Tree, first: int) -> None:
    line = per_line(tree.points)
    for axis in range(tree.width):
        place = axis * tree.stride + first
        prefetch(tree.points, place)
        prefetch(tree.points, place + line)
        prefetch(tree.points, place + 2 * line)
        if 3 * line < LEAF_LANES:
            prefetch(tree.points, place + 3 * line)


@cache
def leaf_reader(keys_of: Callable[..., Vector]) -> Callable[..., int]:
    @inline
    def read(tree: Tree, job: Job, results: ResultSets, point: Span, leaves: Span) -> int:
        """Offer the rows of the listed leaves, and return the steps that this took."""
        result, keys = results.states[0], stack_scratch(np.float64, _BLOCK_KEYS)
        bitmasks, firsts = stack_scratch(np.int64, _BLOCKS), stack_scratch(np.int64, _BLOCKS)
        taken = first = stop = steps = offered = 0
        while first < stop or taken < len(leaves):
            # Keys come first and offers after, so no branch has to wait for the arithmetic.
            count = 0
            while count < _BLOCKS and (first < stop or taken < len(leaves)):
                if first >= stop:
                    leaf = leaves[taken]
                    first, stop = link(tree, leaf, START), link(tree, leaf, STOP)
                    if stop - first > LEAF_LANES and link(tree, leaf, CHILD) == EQUAL_LEAF:
                        stop = _equal_leaf_stop(job, first, stop)
                    taken += 1
                    if tree.width >= MIN_FETCHED_WIDTH and taken + 1 < len(leaves):
                        _fetch(tree, link(tree, leaves[taken + 1], START))
                block = keys_of(tree, first, point)
                store(keys, count * LEAF_LANES, block)
                bitmasks[count] = bits_at_most(block, result.limit) & (
                    (1 << min(stop - first, LEAF_LANES)) - 1
                )
                firsts[count], first, count = first, first + LEAF_LANES, count + 1
            for index in range(count):
                block_keys = part(keys, index * LEAF_LANES, LEAF_LANES)
                offered += count_bits(bitmasks[index])
                offer_masked(results, 0, bitmasks[index], block_keys, firsts[index])
                if result.count >= result.trigger:
                    settle(job, results, 0, job.queries.k)
            steps += count
        return steps + offered // _OFFERS_PER_STEP

    return read
