"""Listing the leaves within a limit, when that is known beforehand.

A sweep goes breadth first. Its steps do not depend on each other and hardly branch, so the
processor overlaps them.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.machine.bitmasks import (
    bits_above,
    bits_at_most,
    bits_below,
    count_bits,
    set_lanes,
)
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, stack_scratch
from nearkin.kernels.machine.vectors import Vector, load, store
from nearkin.kernels.tree.layout import CHILD, FAN_OUT, Tree, link, links_of, slot_of

MAX_SWEPT = 4096
SWEEP_CAPACITY = MAX_SWEPT + FAN_OUT


@cache
def sweeper(gaps_to: Callable[..., Vector]) -> Callable[..., tuple[int, int]]:
    @inline
    def sweep(
        tree: Tree, job: Job, query: int, point: Span, limit: float, most: int, leaves: Span
    ) -> tuple[int, int]:
        """List the leaves within the limit. Returns how many (-1 past ``most``) and the steps."""
        branches = stack_scratch(np.int32, SWEEP_CAPACITY)
        node = steps = queued = count = 0
        while queued + count <= most:
            is_near = bits_at_most(gaps_to(tree, node, point, job, query), limit)
            children = load(links_of(tree, node, CHILD), 0, FAN_OUT)
            near_branches = is_near & bits_above(children, 0)
            near_leaves = is_near & bits_below(children, 0)
            store(branches, queued, set_lanes(near_branches) + slot_of(node, 0))
            store(leaves, count, set_lanes(near_leaves) + slot_of(node, 0))
            queued, count = queued + count_bits(near_branches), count + count_bits(near_leaves)
            if steps == queued:
                return count, steps + 1
            node = link(tree, branches[steps], CHILD)
            steps += 1
        return -1, steps

    return sweep
