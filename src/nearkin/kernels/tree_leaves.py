"""Offering the rows of a list of leaves to a pool."""

from collections.abc import Callable
from functools import cache

import numpy as np

from nearkin.kernels.collect import (
    Job,
    Pools,
    count_unlisted,
    is_removed,
    offer_marked,
    settle,
)
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.marks import bits_at_most, bits_below, count_bits
from nearkin.kernels.machine.spans import Span, part, per_line, scratch
from nearkin.kernels.machine.vectors import Vector, load, prefetch, store
from nearkin.kernels.tree import (
    CHILD,
    EQUAL_LEAF,
    LEAF_LANES,
    LEAST_FETCHED_WIDTH,
    START,
    STOP,
    Tree,
    link,
)

_BLOCKS, _OFFERS_PER_STEP = 8, 6
_BLOCK_KEYS = _BLOCKS * LEAF_LANES


@inline
def _end_of_enough(job: Job, start: int, stop: int) -> int:
    """In a leaf of equal rows, only the first k can win, or one more if a row is skipped."""
    wanted = job.ask.k + 1 if job.ask.k else stop - start
    if not len(job.source.removed_at):
        return min(start + wanted, stop)
    while wanted and start < stop:
        wanted -= not is_removed(job.source, job.source.rows[start])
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
    def read(tree: Tree, job: Job, pools: Pools, point: Span, leaves: Span) -> int:
        """Offer the rows of the listed leaves, and return the steps that this took."""
        pool, keys = pools.states[0], scratch(np.float64, _BLOCK_KEYS)
        marks, firsts = scratch(np.int64, _BLOCKS), scratch(np.int64, _BLOCKS)
        taken = first = stop = steps = offered = 0
        while first < stop or taken < len(leaves):
            # Keys come first and offers after, so no branch has to wait for the arithmetic.
            count = 0
            while count < _BLOCKS and (first < stop or taken < len(leaves)):
                if first >= stop:
                    leaf = leaves[taken]
                    first, stop = link(tree, leaf, START), link(tree, leaf, STOP)
                    if stop - first > LEAF_LANES and link(tree, leaf, CHILD) == EQUAL_LEAF:
                        stop = _end_of_enough(job, first, stop)
                    taken += 1
                    if tree.width >= LEAST_FETCHED_WIDTH and taken + 1 < len(leaves):
                        _fetch(tree, link(tree, leaves[taken + 1], START))
                block = keys_of(tree, first, point)
                store(keys, count * LEAF_LANES, block)
                marks[count] = bits_at_most(block, pool.limit) & (
                    (1 << min(stop - first, LEAF_LANES)) - 1
                )
                firsts[count], first, count = first, first + LEAF_LANES, count + 1
            for index in range(count):
                block_keys = part(keys, index * LEAF_LANES, LEAF_LANES)
                if pool.inside > 0:
                    counted = (
                        bits_below(load(block_keys, 0, LEAF_LANES), pool.inside) & marks[index]
                    )
                    count_unlisted(job, pool, count_bits(counted))
                    marks[index] ^= counted
                offered += count_bits(marks[index])
                offer_marked(pools, 0, marks[index], block_keys, firsts[index])
                if pool.count >= pool.trigger:
                    settle(job, pools, 0, job.ask.k)
            steps += count
        return steps + offered // _OFFERS_PER_STEP

    return read
