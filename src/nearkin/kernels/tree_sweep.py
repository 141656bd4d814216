"""Listing the leaves within a limit, for one query or, as a shortlist, for a cell of them.

A sweep goes breadth first. Its steps do not depend on each other and hardly branch, so the
processor overlaps them.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.kernels.collect import Job
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.marks import (
    bits_above,
    bits_at_most,
    bits_below,
    count_bits,
    lowest_bit,
    set_lanes,
)
from nearkin.kernels.machine.spans import Span, scratch
from nearkin.kernels.machine.vectors import Vector, load, store
from nearkin.kernels.tree import CHILD, FAN_OUT, Tree, bounds_of, link, links_of, slot_of

MOST_SWEPT = 4096
SWEEP_ROOM = MOST_SWEPT + FAN_OUT
MOST_LISTED = 64  # a shortlist's leaves, one bit each
MOST_LISTED_WIDTH = 4  # in more dimensions, nearby queries share too few leaves
LISTED_SIDES = 2 * MOST_LISTED_WIDTH * MOST_LISTED
_LISTING_ROOM = 2 * MOST_LISTED + FAN_OUT
_CORNERS = 2 * MOST_LISTED_WIDTH


class Shortlist(NamedTuple):
    """Leaves with their boxes side by side, laid out as the bounds of a few nodes."""

    slots: Span
    bounds: Span


@inline
def listed_tree(tree: Tree, shortlist: Shortlist) -> Tree:
    return Tree(tree.points, tree.width, tree.stride, tree.rows, tree.links, shortlist.bounds)


@cache
def sweeper(gaps_to: Callable[..., Vector]) -> Callable[..., tuple[int, int]]:
    @inline
    def sweep(
        tree: Tree, job: Job, query: int, point: Span, limit: float, most: int, leaves: Span
    ) -> tuple[int, int]:
        """List the leaves within the limit. Returns how many (-1 past ``most``) and the steps."""
        branches = scratch(np.int32, SWEEP_ROOM)
        node = steps = waiting = count = 0
        while waiting + count <= most:
            is_near = bits_at_most(gaps_to(tree, node, point, job, query), limit)
            children = load(links_of(tree, node, CHILD), 0, FAN_OUT)
            near_branches = is_near & bits_above(children, 0)
            near_leaves = is_near & bits_below(children, 0)
            store(branches, waiting, set_lanes(near_branches) + slot_of(node, 0))
            store(leaves, count, set_lanes(near_leaves) + slot_of(node, 0))
            waiting, count = waiting + count_bits(near_branches), count + count_bits(near_leaves)
            if steps == waiting:
                return count, steps + 1
            node = link(tree, branches[steps], CHILD)
            steps += 1
        return -1, steps

    return sweep


@cache
def shortlister(gaps_between: Callable[..., Vector]) -> Callable[..., int]:
    sweep = sweeper(gaps_between)

    @helper
    def fill(
        tree: Tree, job: Job, points: Span, cell: Span, limit: float, shortlist: Shortlist
    ) -> int:
        """List the leaves within ``limit`` of any query in the cell. Returns -1 for too many."""
        width, box = tree.width, scratch(np.float64, _CORNERS)
        for axis in range(width):
            low = high = points[cell[0] * width + axis]
            for member in range(len(cell)):
                value = points[cell[member] * width + axis]
                low, high = (value if value < low else low), (value if value > high else high)
            box[axis], box[width + axis] = low, high
        slots = scratch(np.int32, _LISTING_ROOM)
        count = sweep(tree, job, 0, box, limit, 2 * MOST_LISTED, slots)[0]
        if count >= MOST_LISTED:
            return -1
        for index in range(count):
            slot = shortlist.slots[index] = slots[index]
            source = bounds_of(tree, slot // slot_of(1, 0))
            target = (index >> 3) * 2 * width * FAN_OUT + (index & 7)
            for side in range(2 * width):
                shortlist.bounds[target + side * FAN_OUT] = source[side * FAN_OUT + (slot & 7)]
        return count

    return fill


def picker(gaps_to: Callable[..., Vector]) -> Callable[..., int]:
    @inline
    def pick(
        tree: Tree,
        job: Job,
        point: Span,
        limit: float,
        shortlist: Shortlist,
        size: int,
        leaves: Span,
    ) -> int:
        """A sweep's result, from a shortlist that was made for a limit at least as large."""
        listed, marks = listed_tree(tree, shortlist), 0
        for node in range((size + FAN_OUT - 1) >> 3):
            marks |= bits_at_most(gaps_to(listed, node, point, job, 0), limit) << node * FAN_OUT
        marks &= (1 << size) - 1
        count = count_bits(marks)
        for index in range(count):
            leaves[index] = shortlist.slots[lowest_bit(marks)]
            marks &= marks - 1
        return count

    return pick
