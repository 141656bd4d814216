"""The traversal of every tree, for every norm and collector.

With a limit in hand, from a radius or guessed from the queries before, a **sweep** lists the leaves
within it. With no limit, or too many leaves within it, a **descent** finds its own.
"""

import math
from functools import cache

import numpy as np

from nearkin.kernels.collect import (
    Job,
    Pools,
    close,
    count_inside,
    guess_limit,
    key_limit,
    open_pool,
    settle,
)
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    full,
    prefetch,
    prefetch_to_write,
)
from nearkin.kernels.tree import (
    LEAF_LANES,
    Queue,
    Tree,
)
from nearkin.kernels.tree_bounds import ball_gaps, box_gaps, box_to_box_gaps, leaf_keys, pivot_gaps
from nearkin.kernels.tree_frontier import explorer
from nearkin.kernels.tree_leaves import leaf_reader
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

_LOOK_AHEAD = 4
_SHORTLIST_MARGIN = 1.5
_UNUSUAL = 4  # times the usual steps, at which a sweep gives up
_SECOND_GUESSES = 2
_DESCEND_EVERY = 64
_MOST_GUESSED_WIDTH = 5  # above, a little too much radius is far too many leaves, unless k is large
_MEMORY = 0.25
_FORGET = 8.0
# The guessed limit is the recent queries' typical one times a margin, which these steps steer
# until about one guess in twelve is too small.
_MARGIN_AFTER_MISS, _MARGIN_AFTER_HIT = 1.024, 0.998
_LEAST_MARGIN, _MOST_MARGIN = 1.02, 4.0


@inline
def _no_keys(tree: Tree, first: int, point: Span) -> Vector:
    return full(0.0, np.float64, LEAF_LANES)


@cache
def tree_search(shape: str, norm: str) -> Kernel:
    """The search for a tree of "box" or "ball" bounds in ``norm``, or of "pivot" balls."""
    if shape == "pivot":
        gaps_to, keys_of = pivot_gaps, _no_keys
    else:
        gaps_to, keys_of = (box_gaps if shape == "box" else ball_gaps)(norm), leaf_keys(norm)
    sweep, read = sweeper(gaps_to), leaf_reader(keys_of)
    descend = explorer(gaps_to, read)
    fill, pick = shortlister(box_to_box_gaps(norm)), picker(box_gaps(norm))

    @kernel
    def search(tree: Tree, job: Job, pools: Pools, queue: Queue, budget: int) -> tuple[int, int]:
        """Answer queries until ``budget`` steps are spent. Returns how many, and the steps."""
        points, slacks, order, cell_sizes, room = queue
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
                may_guess and position % _DESCEND_EVERY > 0 and usual_steps < 2.25 * descent_steps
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
                    steps += descend(tree, job, pools, point, room)
                if pool.count >= k or pool.limit != guess or guess == np.inf:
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
