"""One traversal for every tree, norm and collector: always the nearest unvisited child first."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nearkin.kernels.collect import (
    BOUNDS,
    SUMS,
    Job,
    Pools,
    close,
    guess_limit,
    is_removed,
    key_limit,
    offer_marked,
    open_pool,
    settle,
)
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    Vector,
    bits,
    convert,
    count_bits,
    full,
    lane_numbers,
    load,
    lowest_bit,
    minimum,
    prefetch,
    select,
    smallest,
    store,
)
from nearkin.kernels.metrics import HUGE, TINY
from nearkin.kernels.norms import STEPS
from nearkin.kernels.tree import (
    CHILD,
    EQUAL_LEAF,
    FAN_OUT,
    FIRST_ROW,
    LEAF_LANES,
    MOST_LEVELS,
    START,
    STOP,
    Tree,
    links_of,
    tree_column,
)
from nearkin.kernels.tree_bounds import ball_gaps, box_gaps, pivot_gaps

_STACK_SIZE = MOST_LEVELS * FAN_OUT
_LOOK_AHEAD = 4
_ROUNDING = 2.0**-28  # more than the relative error of any sum
# The guessed limit is the recent queries' typical one times a margin, which these steps steer
# until about one guess in twelve is too small.
_MARGIN_AFTER_MISS, _MARGIN_AFTER_HIT = 1.024, 0.998
_LEAST_MARGIN, _MOST_MARGIN = 1.02, 4.0


def _leaf_keys(norm: str) -> Callable[..., Vector]:
    step = STEPS[norm]

    @inline
    def keys(tree: Tree, first: int, point: Span) -> Vector:
        so_far = full(0.0, np.float64, LEAF_LANES)
        for axis in range(tree.width):
            values = convert(load(tree_column(tree, axis), first, LEAF_LANES), np.float64)
            so_far = step(so_far, values - point[axis])
        return so_far

    return keys


@inline
def _no_keys(tree: Tree, first: int, point: Span) -> Vector:
    return full(0.0, np.float64, LEAF_LANES)


@inline
def _loses_ties(job: Job, pool: Any, gap: float, first_row: int) -> bool:
    """Whether a child could at best tie with the k-th row, and only with later rows."""
    if first_row <= pool.worst_row or job.source.keys == BOUNDS:
        return False
    if job.source.keys == SUMS:
        return pool.worst == 0 or (TINY <= gap < HUGE / 2 and math.sqrt(gap) >= pool.worst)
    return gap >= pool.worst


@inline
def _end_of_enough(job: Job, start: int, stop: int) -> int:
    """In a leaf of equal rows, only the first k can win, or one more if a row is skipped."""
    wanted = job.ask.k + 1
    while wanted and start < stop:
        wanted -= not is_removed(job.source, job.source.rows[start])
        start += 1
    return start


@inline
def _surely_inside(job: Job, pool: Any) -> float:
    """When pairs are only being counted, keys below this need no measuring."""
    source, sink = job.source, job.sink
    if job.ask.k or source.keys == BOUNDS or len(source.removed_at):
        return -np.inf
    if len(sink.rows) and sink.owners[len(sink.owners) - 1] <= len(sink.rows):
        return -np.inf
    inner = min(pool.worst * pool.worst if source.keys == SUMS else pool.worst, HUGE)
    return inner * (1 - _ROUNDING) - TINY


def _walker(gaps_to: Callable[..., Vector], keys_of: Callable[..., Vector]) -> Callable[..., int]:
    @inline
    def walk(tree: Tree, job: Job, pools: Pools, point: Span, is_lone: bool) -> int:
        """Offer one query every leaf within its limit, and return the number of steps taken."""
        pool, k = pools.states[0], job.ask.k
        nodes, pending = scratch(np.int64, MOST_LEVELS), scratch(np.float64, _STACK_SIZE)
        keys = scratch(np.float64, LEAF_LANES)
        inner = _surely_inside(job, pool)
        pool.found -= (inner > 0) & (pool.skip >= 0)
        depth = node = steps = 0
        while node >= 0:
            # Infinity marks a child that is unused or already visited.
            is_used = load(links_of(tree, node, STOP), 0, FAN_OUT) > 0
            gaps = select(is_used, minimum(gaps_to(tree, node, point, job, pool.query), HUGE), np.inf)
            steps += 1
            while True:
                gap = smallest(gaps)
                if gap > min(pool.limit, HUGE):
                    if depth == 0:
                        return steps
                    depth -= 1
                    node, gaps = nodes[depth], load(pending, depth * FAN_OUT, FAN_OUT)
                    continue
                child = lowest_bit(bits(gaps == gap))
                gaps = select(lane_numbers(np.int64, FAN_OUT) == child, np.inf, gaps)
                if _loses_ties(job, pool, gap, links_of(tree, node, FIRST_ROW)[child]):
                    continue
                target = links_of(tree, node, CHILD)[child]
                if target >= 0:
                    break
                start, stop = links_of(tree, node, START)[child], links_of(tree, node, STOP)[child]
                if target == EQUAL_LEAF and k:
                    stop = _end_of_enough(job, start, stop)
                for first in range(start, stop, LEAF_LANES):
                    steps += 1
                    block = keys_of(tree, first, point)
                    in_leaf = (1 << min(stop - first, LEAF_LANES)) - 1
                    marks = bits(block <= pool.limit) & in_leaf
                    if not marks:
                        continue
                    if is_lone:
                        is_inside = lane_numbers(np.int64, LEAF_LANES) < stop - first
                        nearest = smallest(select(is_inside, block, np.inf))
                        guess_limit(job, pool, nearest * (1 + 4 * _ROUNDING) + TINY)
                        marks &= bits(block <= pool.limit)
                    elif inner > 0:
                        counted = bits(block < inner) & marks
                        pool.found += count_bits(counted)
                        marks ^= counted
                    store(keys, 0, block)
                    offer_marked(pools, 0, marks, keys, first)
                    if pool.count >= pool.trigger:
                        settle(job, pools, 0, k)
            nodes[depth] = node
            store(pending, depth * FAN_OUT, gaps)
            depth += 1
            node = target
        return steps

    return walk


@cache
def tree_search(shape: str, norm: str) -> Kernel:
    """The search for a tree of "box" or "ball" bounds in ``norm``, or of "pivot" balls."""
    if shape == "pivot":
        walk = _walker(pivot_gaps, _no_keys)
    else:
        walk = _walker((box_gaps if shape == "box" else ball_gaps)(norm), _leaf_keys(norm))

    @kernel
    def search(
        tree: Tree, job: Job, pools: Pools, points: Span, slacks: Span, order: Span, budget: int
    ) -> tuple[int, int]:
        """Answer the queries in ``order``, stopping early once ``budget`` steps are spent.

        ``points`` are the queries in the filter space. Returns the queries done and steps taken.
        """
        pool, k, width = pools.states[0], job.ask.k, tree.width
        # For k = 1, a leaf's smallest key is a better guess than any from other queries.
        is_lone = k == 1 and job.source.keys != BOUNDS
        is_lone &= len(job.ask.skips) + len(job.source.removed_at) == 0
        typical, margin, steps = np.inf, 1 + 2 / math.sqrt(k + 1), 0
        for position in range(len(order)):
            query, upcoming = order[position], order[min(position + _LOOK_AHEAD, len(order) - 1)]
            prefetch(points, upcoming * width)
            prefetch(job.sink.distances, upcoming * k)
            prefetch(job.sink.rows, upcoming * k)
            slack = slacks[query] if len(slacks) else 0.0
            is_guessing = k > 0
            while True:
                open_pool(job, pool, query, 1.0, slack)
                if is_guessing and not is_lone:
                    guess_limit(job, pool, typical * margin)
                point = part(points, query * width, width)
                steps += walk(tree, job, pools, point, is_guessing and is_lone)
                settle(job, pools, 0, k)
                if close(job, pools, 0):
                    break
                is_guessing = False
            margin *= _MARGIN_AFTER_HIT if is_guessing else _MARGIN_AFTER_MISS
            margin = min(max(margin, _LEAST_MARGIN), _MOST_MARGIN)
            needed = key_limit(job.source, pool, pool.worst)
            typical = 0.5 * (min(typical, 4 * needed) + needed) if position else needed
            if steps >= budget:
                return position + 1, steps
        return len(order), steps

    return search
