"""A search in a few rounds, whose steps do not wait for each other as a depth-first one's do.

It dives to a leaf for a first limit. Each round then takes, breadth first, everything within a
larger share of the limit, which has fallen meanwhile. The **frontier** holds, for every node seen,
the gaps to its children that are not yet taken.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.kernels.collect import DISTANCES, SUMS, Job, Pools, settle
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.marks import (
    bits,
    bits_above,
    bits_at_most,
    count_bits,
    lowest_bit,
    set_lanes,
)
from nearkin.kernels.machine.spans import Span, part, per_line, scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    lane_numbers,
    load,
    minimum,
    prefetch,
    select,
    smallest,
    store,
)
from nearkin.kernels.metrics import HUGE, TINY
from nearkin.kernels.tree import (
    CHILD,
    FAN_OUT,
    FIRST_ROW,
    LEAST_FETCHED_WIDTH,
    Tree,
    bounds_of,
    link,
    links_of,
    slot_of,
)

# Which of a node's children within reach a round takes. Where rows can at best tie with the k-th,
# only earlier rows win, so the child with the earliest goes first.
_ALL, _NEAREST, _EARLIEST = range(3)
_FIRST_SHARE, _GROWTH, _SHORT_OF_TIES = 0.12, 3.0, 1 - 2.0**-20
_ENOUGH_LEAVES = 32  # to read at once
_LEAF_ROOM = _ENOUGH_LEAVES + 2 * FAN_OUT


def frontier_room(nodes: int) -> int:
    return (nodes + FAN_OUT) * (FAN_OUT + 1)


@inline
def _reach(limit: float, least: float, share: float) -> float:
    return min(limit if share >= 1 else least + (limit - least) * share, HUGE)


@inline
def _fetch(tree: Tree, node: int) -> None:
    prefetch(tree.links, slot_of(node, 0) + CHILD * FAN_OUT)
    bounds, line = bounds_of(tree, node), per_line(tree.bounds)
    for first in range(0, len(bounds), 2 * line):
        prefetch(bounds, first)
        prefetch(bounds, first + line)


@inline
def _can_only_tie(job: Job, pool: Any, gap: float) -> bool:
    """Whether rows this far away could at best tie with the k-th."""
    if job.source.keys == SUMS:
        return pool.worst == 0 or (TINY <= gap < HUGE / 2 and math.sqrt(gap) >= pool.worst)
    return job.source.keys == DISTANCES and gap >= pool.worst


@inline
def _only_first(is_near: Vector, order: Vector) -> Vector:
    order = select(is_near, order, np.inf)
    lane = lowest_bit(bits_at_most(order, smallest(order)))
    return is_near & (lane_numbers(np.int64, FAN_OUT) == lane)


def explorer(gaps_to: Callable[..., Vector], read: Callable[..., int]) -> Callable[..., int]:
    @helper
    def explore(tree: Tree, job: Job, pools: Pools, point: Span, room: Span) -> int:
        """Offer every leaf that can matter, and return the steps."""
        pool, k, leaves = pools.states[0], job.ask.k, scratch(np.int32, _LEAF_ROOM)
        # A node not yet seen is listed by the slot that links to it. A taken gap is infinite.
        size, lowest = len(room) // (FAN_OUT + 1), full(np.inf, np.float64, FAN_OUT)
        nodes, pending = view(part(room, 0, size), np.int32), part(room, size, size * FAN_OUT)
        known, seen, index, steps = 1, 0, 0, 0
        taking = _NEAREST if k else _ALL
        reach, share, least, origin = min(pool.limit, HUGE), 1.0, 0.0, np.inf
        while True:
            count = 0
            while index < known and count < _ENOUGH_LEAVES:
                if index < seen:
                    node, gaps = nodes[index], load(pending, index * FAN_OUT, FAN_OUT)
                else:
                    node = nodes[index] = link(tree, nodes[index], CHILD) if index else 0
                    if tree.width >= LEAST_FETCHED_WIDTH and index + 1 < known:
                        _fetch(tree, link(tree, nodes[index + 1], CHILD))
                    is_used = load(links_of(tree, node, CHILD), 0, FAN_OUT) != 0
                    gaps = minimum(gaps_to(tree, node, point, job, pool.query), HUGE)
                    gaps, seen = select(is_used, gaps, np.inf), seen + 1
                is_near, order = gaps <= reach, gaps
                if taking == _EARLIEST:
                    order = convert(load(links_of(tree, node, FIRST_ROW), 0, FAN_OUT), np.float64)
                    gaps = select(order > pool.worst_row, np.inf, gaps)
                    is_near = gaps <= reach
                if taking != _ALL:
                    is_near = _only_first(is_near, order)
                near, gaps = bits(is_near), select(is_near, np.inf, gaps)
                store(pending, index * FAN_OUT, gaps)
                branches = near & bits_above(load(links_of(tree, node, CHILD), 0, FAN_OUT), 0)
                store(nodes, known, set_lanes(branches) + slot_of(node, 0))
                store(leaves, count, set_lanes(near ^ branches) + slot_of(node, 0))
                known, count = known + count_bits(branches), count + count_bits(near ^ branches)
                lowest, index = minimum(lowest, gaps), index + 1
            steps += read(tree, job, pools, point, part(leaves, 0, count))
            if k and pool.count > pool.settled and pool.count >= k:
                settle(job, pools, 0, k)
            if index < known:
                reach = min(reach, _reach(pool.limit, least, share))
                continue
            least, lowest, index = smallest(lowest), full(np.inf, np.float64, FAN_OUT), 0
            if least > min(pool.limit, HUGE):
                return steps + seen
            origin = min(origin, least)
            if pool.limit == np.inf:  # until there are k rows, go twice as far each round
                taking = _NEAREST if least == origin else _ALL
                reach, share = min(least + (least - origin), HUGE), 1.0
            elif _can_only_tie(job, pool, least):
                taking, reach, share = _EARLIEST, min(pool.limit, HUGE), 1.0
            else:
                taking, share = _ALL, share * _GROWTH if share < 1 else _FIRST_SHARE
                reach = max(_reach(pool.limit, least, min(share, _SHORT_OF_TIES)), least)

    return explore
