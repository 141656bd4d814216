"""The descent: a search that needs no limit to start from.

It works in rounds, so its steps do not wait for each other as a depth-first search's do.
It dives to a leaf for a first limit. Each round then takes, breadth first, everything within a
larger share of the limit, which has fallen meanwhile. The **frontier** holds, for every node seen,
the gaps to its children that are not yet taken.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect.job import DISTANCES, SUMS, Job
from nearkin.kernels.collect.result_sets import ResultSets
from nearkin.kernels.collect.settling import settle
from nearkin.kernels.distance.formulas import HUGE, TINY
from nearkin.kernels.machine.bitmasks import (
    bits,
    bits_above,
    bits_at_most,
    count_bits,
    lowest_bit,
    set_lanes,
)
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, part, per_line, stack_scratch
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
from nearkin.kernels.tree.layout import (
    CHILD,
    FAN_OUT,
    FIRST_ROW,
    MIN_FETCHED_WIDTH,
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
_LEAF_CAPACITY = _ENOUGH_LEAVES + 2 * FAN_OUT


_ROUND = np.dtype(
    [
        ("taking", np.int64),  # _ALL, _NEAREST or _EARLIEST
        ("reach", np.float64),  # the largest gap that it takes
        ("share", np.float64),  # how far the reach is on the way from ``least`` to the limit
        ("least", np.float64),  # the smallest gap on the frontier when it began
        ("origin", np.float64),  # the smallest ``least`` so far
    ],
    align=True,
)


class Frontier(NamedTuple):
    nodes: Span  # int32. A node that is not yet opened is listed by the slot that links to it.
    gaps: Span  # float64, to each child of each opened node; infinite once the child is taken


def new_frontier(tree: Tree) -> Frontier:
    capacity = len(tree.links) + FAN_OUT
    return Frontier(nodes=np.empty(capacity, np.int32), gaps=np.empty(capacity * FAN_OUT))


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
def _can_only_tie(job: Job, result: Any, gap: float) -> bool:
    """Whether rows this far away could at best tie with the k-th."""
    if job.database.keys == SUMS:
        return result.worst == 0 or (TINY <= gap < HUGE / 2 and math.sqrt(gap) >= result.worst)
    return job.database.keys == DISTANCES and gap >= result.worst


@inline
def _only_first(is_near: Vector, order: Vector) -> Vector:
    order = select(is_near, order, np.inf)
    lane = lowest_bit(bits_at_most(order, smallest(order)))
    return is_near & (lane_numbers(np.int64, FAN_OUT) == lane)


@inline
def _take(tree: Tree, node: int, gaps: Vector, round_: Any, result: Any) -> tuple[int, Vector]:
    """A bitmask of the node's children that this round takes, and the gaps to the others."""
    order = gaps
    if round_.taking == _EARLIEST:
        order = convert(load(links_of(tree, node, FIRST_ROW), 0, FAN_OUT), np.float64)
        gaps = select(order > result.worst_row, np.inf, gaps)
    is_taken = gaps <= round_.reach
    if round_.taking != _ALL:
        is_taken = _only_first(is_taken, order)
    return bits(is_taken), select(is_taken, np.inf, gaps)


@inline
def _first_round(round_: Any, job: Job, result: Any) -> None:
    round_.taking = _NEAREST if job.queries.k else _ALL
    round_.reach, round_.share = min(result.limit, HUGE), 1.0
    round_.least, round_.origin = 0.0, np.inf


@inline
def _next_round(round_: Any, job: Job, result: Any, least: float) -> None:
    round_.least, round_.origin = least, min(round_.origin, least)
    if result.limit == np.inf:  # until there are k rows, go twice as far each round
        round_.taking = _NEAREST if least == round_.origin else _ALL
        round_.reach, round_.share = min(least + (least - round_.origin), HUGE), 1.0
    elif _can_only_tie(job, result, least):
        round_.taking, round_.reach, round_.share = _EARLIEST, min(result.limit, HUGE), 1.0
    else:
        share = round_.share * _GROWTH if round_.share < 1 else _FIRST_SHARE
        round_.taking, round_.share = _ALL, share
        round_.reach = max(_reach(result.limit, least, min(share, _SHORT_OF_TIES)), least)


def descender(gaps_to: Callable[..., Vector], read: Callable[..., int]) -> Callable[..., int]:
    @inline
    def open_node(
        tree: Tree, job: Job, query: int, point: Span, nodes: Span, index: int
    ) -> tuple[int, Vector]:
        """The listed node at ``index``, and the gaps to its children."""
        node = nodes[index] = link(tree, nodes[index], CHILD) if index else 0
        if tree.width >= MIN_FETCHED_WIDTH and index + 1 < len(nodes):
            _fetch(tree, link(tree, nodes[index + 1], CHILD))
        is_used = load(links_of(tree, node, CHILD), 0, FAN_OUT) != 0
        return node, select(is_used, minimum(gaps_to(tree, node, point, job, query), HUGE), np.inf)

    @helper
    def descend(tree: Tree, job: Job, results: ResultSets, point: Span, frontier: Frontier) -> int:
        """Offer every leaf that can matter, and return the steps."""
        result, k = results.states[0], job.queries.k
        leaves, round_ = stack_scratch(np.int32, _LEAF_CAPACITY), stack_scratch(_ROUND, 1)[0]
        listed, opened, steps = 1, 0, 0  # the root is listed
        _first_round(round_, job, result)
        while True:
            index, least = 0, full(np.inf, np.float64, FAN_OUT)
            while index < listed:
                count = 0
                while index < listed and count < _ENOUGH_LEAVES:
                    if index < opened:
                        node, gaps = (
                            frontier.nodes[index],
                            load(frontier.gaps, index * FAN_OUT, FAN_OUT),
                        )
                    else:
                        nodes, opened = part(frontier.nodes, 0, listed), opened + 1
                        node, gaps = open_node(tree, job, result.query, point, nodes, index)
                    taken, gaps = _take(tree, node, gaps, round_, result)
                    store(frontier.gaps, index * FAN_OUT, gaps)
                    # Branches join the frontier, and leaves wait to be read.
                    branches = taken & bits_above(load(links_of(tree, node, CHILD), 0, FAN_OUT), 0)
                    store(frontier.nodes, listed, set_lanes(branches) + slot_of(node, 0))
                    store(leaves, count, set_lanes(taken ^ branches) + slot_of(node, 0))
                    listed += count_bits(branches)
                    count += count_bits(taken ^ branches)
                    index, least = index + 1, minimum(least, gaps)
                steps += read(tree, job, results, point, part(leaves, 0, count))
                if k and result.count > result.settled and result.count >= k:
                    settle(job, results, 0, k)
                round_.reach = min(round_.reach, _reach(result.limit, round_.least, round_.share))
            if smallest(least) > min(result.limit, HUGE):
                return steps + opened
            _next_round(round_, job, result, smallest(least))

    return descend
