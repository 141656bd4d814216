"""Shortlists: one sweep for a **cell** of nearby queries, which then each pick their own leaves."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.machine.bitmasks import bits_at_most, count_bits, lowest_bit
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, stack_scratch
from nearkin.kernels.tree.bounds import Variant, box_gaps, box_to_box_gaps
from nearkin.kernels.tree.layout import FAN_OUT, Tree, bounds_of, slot_of
from nearkin.kernels.tree.sweep import sweeper

MAX_LISTED = 64  # a shortlist's leaves, one bit each
MAX_LISTED_WIDTH = 4  # in more dimensions, nearby queries share too few leaves
LISTED_SIDES = 2 * MAX_LISTED_WIDTH * MAX_LISTED
_LISTING_CAPACITY = 2 * MAX_LISTED + FAN_OUT
_CORNERS = 2 * MAX_LISTED_WIDTH


class Shortlist(NamedTuple):
    """Leaves with their boxes side by side, laid out as the bounds of a few nodes."""

    slots: Span
    bounds: Span


@inline
def listed_tree(tree: Tree, shortlist: Shortlist) -> Tree:
    """The tree with the shortlist's boxes as its bounds, for the gap functions."""
    return Tree(
        tree.points, tree.width, tree.stride, tree.rows, tree.links, shortlist.bounds, tree.periods
    )


@cache
def shortlister(variant: Variant) -> Callable[..., int]:
    sweep = sweeper(box_to_box_gaps(variant))

    @helper
    def fill(tree: Tree, job: Job, cell: Span, limit: float, shortlist: Shortlist) -> int:
        """List the leaves within ``limit`` of the cell's box. Returns how many, or -1."""
        width, points, box = tree.width, job.queries.points, stack_scratch(np.float64, _CORNERS)
        for axis in range(width):
            low = high = points[cell[0] * width + axis]
            for member in range(len(cell)):
                value = points[cell[member] * width + axis]
                low, high = (value if value < low else low), (value if value > high else high)
            box[axis], box[width + axis] = low, high
        slots = stack_scratch(np.int32, _LISTING_CAPACITY)
        count = sweep(tree, job, 0, box, limit, 2 * MAX_LISTED, slots)[0]
        if count >= MAX_LISTED:
            return -1
        for index in range(count):
            slot = shortlist.slots[index] = slots[index]
            source = bounds_of(tree, slot // slot_of(1, 0))
            target = (index >> 3) * 2 * width * FAN_OUT + (index & 7)
            for side in range(2 * width):
                shortlist.bounds[target + side * FAN_OUT] = source[side * FAN_OUT + (slot & 7)]
        return count

    return fill


def picker(variant: Variant) -> Callable[..., int]:
    gaps_to = box_gaps(variant)

    @inline
    def pick(
        tree: Tree, shortlist: Shortlist, size: int, point: Span, limit: float, leaves: Span
    ) -> int:
        """A sweep's result, from a shortlist that was made for a limit at least as large."""
        listed, bitmask = listed_tree(tree, shortlist), 0
        for node in range((size + FAN_OUT - 1) >> 3):
            bitmask |= bits_at_most(gaps_to(listed, node, point, 0, 0), limit) << node * FAN_OUT
        bitmask &= (1 << size) - 1
        count = count_bits(bitmask)
        for index in range(count):
            leaves[index] = shortlist.slots[lowest_bit(bitmask)]
            bitmask &= bitmask - 1
        return count

    return pick
