"""The 1-NN search, for cells of queries that share a shortlist.

The nearest leaf's smallest key bounds the others, so nothing is guessed per query and no result set
is needed. Whatever is not clear-cut, such as sums whose roots may be equal, is left for the general
search.
"""

import math
from functools import cache

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.distance.formulas import HUGE, TINY
from nearkin.kernels.machine.bitmasks import bits_at_most, lowest_bit
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch, view
from nearkin.kernels.machine.vectors import (
    full,
    lane_numbers,
    load,
    minimum,
    prefetch,
    prefetch_to_write,
    select,
    smallest,
    store,
)
from nearkin.kernels.tree.bounds import Variant, box_gaps, leaf_keys
from nearkin.kernels.tree.layout import (
    CHILD,
    EQUAL_LEAF,
    FAN_OUT,
    LEAF_LANES,
    START,
    STOP,
    Tree,
    is_at,
    link,
)
from nearkin.kernels.tree.shortlist import (
    LISTED_SIDES,
    MAX_LISTED,
    Shortlist,
    listed_tree,
    shortlister,
)

_CLEAR = 1 + 2.0**-40  # sums this far apart have different roots
_MARGIN = 1.6  # on the largest key of the cell before
_NO_ROW = np.iinfo(np.int32).max
_KEYS = 4 * LEAF_LANES


@inline
def _bitmask(gaps: Span, size: int, limit: float) -> int:
    bitmask = 0
    for first in range(0, size, FAN_OUT):
        bitmask |= bits_at_most(load(gaps, first, FAN_OUT), limit) << first
    return bitmask & ((1 << size) - 1)


@inline
def _telling_range(tree: Tree, slot: int) -> tuple[int, int]:
    """A leaf's places; of equal rows, only the first can win."""
    start, stop = link(tree, slot, START), link(tree, slot, STOP)
    is_equal = stop - start > LEAF_LANES and link(tree, slot, CHILD) == EQUAL_LEAF
    return start, start + 1 if is_equal else stop


@cache
def one_nn_search(variant: Variant) -> Kernel:
    gaps_to, keys_of, fill = box_gaps(variant), leaf_keys(variant), shortlister(variant)
    squared = variant.norm == "l2"

    @inline
    def earliest(tree: Tree, point: Span, shortlist: Shortlist, leaves: int, key: float) -> int:
        """The place of the first row with this key, or -1 if another key is nearly the same."""
        place, row = -1, _NO_ROW
        while leaves:
            start, stop = _telling_range(tree, shortlist.slots[lowest_bit(leaves)])
            for first in range(start, stop, LEAF_LANES):
                block = keys_of(tree, first, point)
                is_listed = (1 << min(stop - first, LEAF_LANES)) - 1
                ties = bits_at_most(block, key) & is_listed
                if bits_at_most(block, key * _CLEAR) & is_listed != ties:
                    return -1
                is_tie = (block <= key) & (lane_numbers(np.int32, LEAF_LANES) < stop - first)
                rows = select(is_tie, load(tree.rows, first, LEAF_LANES), _NO_ROW)
                if smallest(rows) < row:
                    row = smallest(rows)
                    place = first + lowest_bit(bits_at_most(rows, row))
            leaves &= leaves - 1
        return place

    @inline
    def nearest(
        tree: Tree, job: Job, point: Span, shortlist: Shortlist, size: int
    ) -> tuple[float, int]:
        """The smallest key in the listed leaves, and its place, or -1 if that is not clear."""
        gaps, keys = stack_scratch(np.float64, MAX_LISTED), stack_scratch(np.float64, _KEYS)
        least = full(np.inf, np.float64, FAN_OUT)
        for first in range(0, size, FAN_OUT):
            some = gaps_to(listed_tree(tree, shortlist), first >> 3, point, job, 0)
            some = select(lane_numbers(np.float64, FAN_OUT) < size - first, some, np.inf)
            store(gaps, first, some)
            least = minimum(least, some)
        waiting = seen = _bitmask(gaps, size, smallest(least))
        best = second = np.inf
        best_first = spare = 0
        while waiting:
            first, stop = _telling_range(tree, shortlist.slots[lowest_bit(waiting)])
            if stop - first > 2 * LEAF_LANES:
                return 0.0, -1  # a leaf that is not read may hold any key
            while first < stop:
                block = keys_of(tree, first, point)
                block = select(lane_numbers(np.float64, LEAF_LANES) < stop - first, block, np.inf)
                store(keys, spare, block)
                key = smallest(block)
                is_best = key < best
                best, second = min(best, key), min(second, max(best, key))
                best_first = best_first + (first - best_first) * is_best
                spare = spare ^ LEAF_LANES * is_best
                first += LEAF_LANES
            waiting &= waiting - 1
            if not waiting:
                waiting = _bitmask(gaps, size, best * _CLEAR) & ~seen
                seen |= waiting
        bitmask = bits_at_most(load(keys, spare ^ LEAF_LANES, LEAF_LANES), best * _CLEAR)
        if not best < HUGE / 2:
            return best, -1
        if (second > best * _CLEAR) & (bitmask & (bitmask - 1) == 0):
            return best, best_first + lowest_bit(bitmask)
        return best, earliest(tree, point, shortlist, seen, best)

    @kernel
    def search(tree: Tree, job: Job, cell_sizes: Span, left: Span) -> int:
        """Answer what is clear-cut, list the other queries in ``left``, and return their number."""
        points, order, radii = job.queries.points, job.queries.order, job.queries.radii
        sides = view(stack_scratch(np.float64, LISTED_SIDES), tree.bounds)
        shortlist = Shortlist(stack_scratch(np.int32, MAX_LISTED), sides)
        start, count, limit, width = 0, 0, 0.0, tree.width
        while start < len(order):
            cell = part(order, start, min(max(cell_sizes[start], 1), len(order) - start))
            start += len(cell)
            for ahead in range(start, min(start + len(cell), len(order))):
                prefetch(points, order[ahead] * width)
                prefetch_to_write(job.output.distances, order[ahead])
                prefetch_to_write(job.output.rows, order[ahead])
            size = fill(tree, job, cell, limit, shortlist)
            if size < 0:
                limit /= 16
                size = fill(tree, job, cell, limit, shortlist)
            farthest = 0.0
            for member in range(len(cell)):
                query = cell[member]
                point = part(points, query * width, width)
                key, place = nearest(tree, job, point, shortlist, max(size, 0))
                radius = radii[min(query, len(radii) - 1)]
                reach = (radius * radius if squared else radius) * _CLEAR + TINY
                farthest = max(farthest, min(key, reach) if min(key, reach) < np.inf else 0.0)
                distance = math.sqrt(key) if squared else key
                if size >= 0 and reach <= limit and reach < min(key, HUGE / 2):
                    distance = np.inf
                elif (
                    place < 0
                    or key * _CLEAR > limit
                    or (key < TINY and not is_at(tree, place, point))
                ):
                    left[count], count = query, count + 1
                    continue
                is_found = distance <= radius
                job.output.distances[query] = distance if is_found else np.inf
                job.output.rows[query] = tree.rows[max(place, 0)] if is_found else -1
            limit = farthest * _MARGIN if farthest else limit * 4
        return count

    return search
