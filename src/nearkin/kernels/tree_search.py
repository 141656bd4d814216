"""The traversal of every tree, for every norm and collector.

With a limit in hand, from a radius or guessed from the queries before, a **sweep** lists the leaves
within it. With no limit, or too many leaves within it, a **descent** always takes the nearest
unvisited child next, and lowers the limit as it goes.
"""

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
    count_inside,
    guess_limit,
    is_removed,
    key_limit,
    offer_marked,
    open_pool,
    settle,
)
from nearkin.kernels.machine.compiler import Kernel, helper, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    bits,
    bits_at_most,
    bits_below,
    count_bits,
    full,
    lane_numbers,
    load,
    lowest_bit,
    minimum,
    prefetch,
    prefetch_to_write,
    select,
    set_lanes,
    smallest,
    store,
)
from nearkin.kernels.metrics import HUGE, TINY
from nearkin.kernels.tree import (
    CHILD,
    EQUAL_LEAF,
    FAN_OUT,
    FIRST_ROW,
    LEAF_LANES,
    MOST_LEVELS,
    START,
    STOP,
    Queue,
    Tree,
    link,
    links_of,
    slot_of,
)
from nearkin.kernels.tree_bounds import ball_gaps, box_gaps, box_to_box_gaps, leaf_keys, pivot_gaps
from nearkin.kernels.tree_sweep import (
    LISTED_SIDES,
    MOST_LISTED,
    MOST_SWEPT,
    SWEEP_ROOM,
    Shortlist,
    picker,
    shortlister,
    sweeper,
)

_STACK_SIZE = MOST_LEVELS * FAN_OUT
_LOOK_AHEAD = 4
_BLOCKS = 8
_BLOCK_KEYS = _BLOCKS * LEAF_LANES
_SHORTLIST_MARGIN = 1.5
_UNUSUAL = 4  # times the usual steps, at which a sweep gives up
_SECOND_GUESSES = 2
_DESCEND_EVERY = 64
_MOST_GUESSED_WIDTH = 5  # above, a little too much radius is far too many leaves, unless k is large
_CLEARLY = 1 - 2.0**-20
_MEMORY = 0.25
_FORGET = 8.0
# The guessed limit is the recent queries' typical one times a margin, which these steps steer
# until about one guess in twelve is too small.
_MARGIN_AFTER_MISS, _MARGIN_AFTER_HIT = 1.024, 0.998
_LEAST_MARGIN, _MOST_MARGIN = 1.02, 4.0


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
    wanted = job.ask.k + 1 if job.ask.k else stop - start
    if not len(job.source.removed_at):
        return min(start + wanted, stop)
    while wanted and start < stop:
        wanted -= not is_removed(job.source, job.source.rows[start])
        start += 1
    return start


def _leaf_reader(keys_of: Callable[..., Vector]) -> Callable[..., int]:
    @inline
    def read(tree: Tree, job: Job, pools: Pools, point: Span, leaves: Span) -> int:
        """Offer the rows of the listed leaves, and return the number of blocks read."""
        pool, keys = pools.states[0], scratch(np.float64, _BLOCK_KEYS)
        marks, firsts = scratch(np.int64, _BLOCKS), scratch(np.int64, _BLOCKS)
        taken = first = stop = steps = 0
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
                    pool.found += count_bits(counted)
                    marks[index] ^= counted
                offer_marked(pools, 0, marks[index], block_keys, firsts[index])
                if pool.count >= pool.trigger:
                    settle(job, pools, 0, job.ask.k)
            steps += count
        return steps

    return read


def _descender(gaps_to: Callable[..., Vector], read: Callable[..., int]) -> Callable[..., int]:
    @helper
    def descend(tree: Tree, job: Job, pools: Pools, point: Span) -> int:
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


@cache
def tree_search(shape: str, norm: str) -> Kernel:
    """The search for a tree of "box" or "ball" bounds in ``norm``, or of "pivot" balls."""
    if shape == "pivot":
        gaps_to, read = pivot_gaps, _leaf_reader(_no_keys)
    else:
        gaps_to = (box_gaps if shape == "box" else ball_gaps)(norm)
        read = _leaf_reader(leaf_keys(norm))
    sweep, descend = sweeper(gaps_to), _descender(gaps_to, read)
    fill, pick = shortlister(box_to_box_gaps(norm)), picker(box_gaps(norm))

    @kernel
    def search(tree: Tree, job: Job, pools: Pools, queue: Queue, budget: int) -> tuple[int, int]:
        """Answer queries until ``budget`` steps are spent. Returns the queries done
        and the steps.
        """
        points, slacks, order, cell_sizes = queue
        sides = view(scratch(np.float64, LISTED_SIDES), tree.bounds)
        shortlist = Shortlist(scratch(np.int32, MOST_LISTED), sides)
        listed, listed_limit, cell_end = -1, 0.0, 0
        pool, leaves = pools.states[0], scratch(np.int32, SWEEP_ROOM)
        k, width = job.ask.k, tree.width
        may_guess, descent_steps = k > 0 and width <= _MOST_GUESSED_WIDTH + k // 16, 0.0
        typical, margin, usual_steps, steps = np.inf, 1 + 2 / math.sqrt(k + 1), 16.0, 0
        for position in range(len(order)):
            query, upcoming = order[position], order[min(position + _LOOK_AHEAD, len(order) - 1)]
            prefetch(points, upcoming * width)
            prefetch_to_write(job.sink.distances, upcoming * k)
            prefetch_to_write(job.sink.rows, upcoming * k)
            point, slack = part(points, query * width, width), slacks[query] if len(slacks) else 0.0
            # Now and then a descent shows whether guessing pays, as it does not far from the rows.
            is_guessing = (
                may_guess and position % _DESCEND_EVERY > 0 and usual_steps < 3 * descent_steps
            )
            guess, misses, steps_before = typical * margin if is_guessing else np.inf, 0, steps
            while True:
                open_pool(job, pool, query, 1.0, slack)
                count_inside(job, pool)
                guess_limit(job, pool, guess)
                if (
                    len(cell_sizes)
                    and cell_sizes[position]
                    and position >= cell_end
                    and pool.limit < np.inf
                ):
                    cell_end = min(position + cell_sizes[position], len(order))
                    listed_limit = pool.limit * _SHORTLIST_MARGIN
                    cell = part(order, position, cell_end - position)
                    listed = fill(tree, job, points, cell, listed_limit, shortlist)
                count = -1
                if position < cell_end and listed >= 0 and pool.limit <= listed_limit < np.inf:
                    count = pick(tree, job, point, pool.limit, shortlist, listed, leaves)
                    steps += listed >> 2
                elif pool.limit < np.inf:
                    most = min(int(_UNUSUAL * usual_steps), MOST_SWEPT)
                    count, taken = sweep(tree, job, query, point, pool.limit, most, leaves)
                    steps += taken
                    if count < 0:
                        steps_before = steps  # or giving up would soon seem usual
                if count >= 0:
                    steps += read(tree, job, pools, point, part(leaves, 0, count))
                else:
                    steps += descend(tree, job, pools, point)
                if pool.count >= k or pool.limit != guess:
                    settle(job, pools, 0, k)
                    if close(job, pools, 0):
                        break
                misses += 1
                guess = guess * margin * margin if misses <= _SECOND_GUESSES else np.inf
            margin *= _MARGIN_AFTER_MISS if misses else _MARGIN_AFTER_HIT if is_guessing else 1.0
            margin = min(max(margin, _LEAST_MARGIN), _MOST_MARGIN)
            needed = key_limit(job.source, pool, pool.worst)
            typical += (needed - typical) * _MEMORY
            typical = min(typical, _FORGET * needed) if typical < np.inf else needed
            if is_guessing or not k:
                usual_steps += (steps - steps_before - usual_steps) / 8
            else:
                descent_steps += (steps - steps_before - descent_steps) / (4 if position else 1)
                usual_steps += (descent_steps - usual_steps) / _DESCEND_EVERY
            if steps >= budget:
                return position + 1, steps
        return len(order), steps

    return search
