"""A depth-first search that always takes the nearest child next.

It serves where ties are common, since it alone can rule them out, and where measuring is costly.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.kernels.collect import (
    BOUNDS,
    SUMS,
    Job,
    Pools,
    settle,
)
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    Vector,
    bits,
    bits_at_most,
    count_bits,
    lane_numbers,
    load,
    lowest_bit,
    minimum,
    select,
    set_lanes,
    smallest,
    store,
)
from nearkin.kernels.metrics import HUGE, TINY
from nearkin.kernels.tree import (
    CHILD,
    FAN_OUT,
    FIRST_ROW,
    MOST_LEVELS,
    Tree,
    link,
    links_of,
    slot_of,
)

_STACK_SIZE = MOST_LEVELS * FAN_OUT
_CLEARLY = 1 - 2.0**-20


@inline
def _loses_ties(job: Job, pool: Any, gap: float, first_row: int) -> bool:
    """Whether a child could at best tie with the k-th row, and only with later rows."""
    if first_row <= pool.worst_row or job.source.keys == BOUNDS:
        return False
    if job.source.keys == SUMS:
        return pool.worst == 0 or (TINY <= gap < HUGE / 2 and math.sqrt(gap) >= pool.worst)
    return gap >= pool.worst


def descender(gaps_to: Callable[..., Vector], read: Callable[..., int]) -> Callable[..., int]:
    @helper
    def descend(tree: Tree, job: Job, pools: Pools, point: Span, room: Span) -> int:
        """Offer every leaf within the limit, nearest first, and return the steps."""
        pool, leaves, k = pools.states[0], scratch(np.int32, FAN_OUT), job.ask.k
        nodes, pending = scratch(np.int64, MOST_LEVELS), scratch(np.float64, _STACK_SIZE)
        depth = node = steps = 0
        while True:
            # Infinity marks a child that is unused or already visited.
            is_used = load(links_of(tree, node, CHILD), 0, FAN_OUT) != 0
            gaps = select(
                is_used, minimum(gaps_to(tree, node, point, job, pool.query), HUGE), np.inf
            )
            steps += 1
            while True:
                gap = smallest(gaps)
                if gap > min(pool.limit, HUGE):
                    if depth == 0:
                        return steps
                    depth -= 1
                    node, gaps = nodes[depth], load(pending, depth * FAN_OUT, FAN_OUT)
                    continue
                child = lowest_bit(bits_at_most(gaps, gap))
                gaps = select(lane_numbers(np.int64, FAN_OUT) == child, np.inf, gaps)
                slot = slot_of(node, child)
                if _loses_ties(job, pool, gap, link(tree, slot, FIRST_ROW)):
                    continue
                if link(tree, slot, CHILD) > 0:
                    break
                # Once there is a k-th row, the node's other near leaves are read along with this.
                marks = 1 << child
                if pool.settled >= k:
                    is_leaf = load(links_of(tree, node, CHILD), 0, FAN_OUT) < 0
                    is_near = is_leaf & (gaps < pool.limit * _CLEARLY - TINY)
                    marks, gaps = marks | bits(is_near), select(is_near, np.inf, gaps)
                store(leaves, 0, set_lanes(marks) + slot_of(node, 0))
                steps += read(tree, job, pools, point, part(leaves, 0, count_bits(marks)))
                if pool.count >= 2 * k:
                    settle(job, pools, 0, k)
            nodes[depth] = node
            store(pending, depth * FAN_OUT, gaps)
            depth, node = depth + 1, link(tree, slot, CHILD)

    return descend
