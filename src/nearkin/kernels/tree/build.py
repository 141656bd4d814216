"""Building a tree: midpoint splits of tight boxes, or median splits where those are lopsided."""

import math

import numpy as np

from nearkin.kernels.distance.formulas import TINY
from nearkin.kernels.distance.norms import add_square
from nearkin.kernels.machine.bitmasks import append_set_bits, bits_below, count_bits
from nearkin.kernels.machine.compiler import helper, inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch
from nearkin.kernels.machine.vectors import (
    convert,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    select,
    smallest,
    store,
    total,
)
from nearkin.kernels.tree.layout import (
    CHILD,
    EQUAL_LEAF,
    FAN_OUT,
    FIRST_ROW,
    LEAF,
    LEAF_LANES,
    NODE_LINKS,
    START,
    STOP,
    Tree,
    bounds_of,
    links_of,
    slot_of,
    tree_column,
)

_LANES = 8
_LOPSIDED = 12  # a side with under this fraction of the rows
_SAMPLES = 15
_MIN_SAMPLED_WIDTH = 5  # with fewer axes, the widest serves as well
_LEAVES_PER_NODE = 6  # this many full leaves' rows usually split into one node's worth


def new_workspace(count: int) -> Span:
    return np.empty(count + 4 * _LANES, np.int32)


@inline
def _extent(values: Span, start: int, stop: int) -> tuple[float, float]:
    inside = lane_numbers(np.int32, _LANES) < stop - start
    low = high = select(inside, load(values, start, _LANES), values[start])
    for first in range(stop - _LANES, start, -_LANES):
        block = load(values, first, _LANES)
        low, high = minimum(low, block), maximum(high, block)
    return smallest(low), largest(high)


@helper
def _enclose(tree: Tree, node: int, child: int, start: int, stop: int) -> None:
    box, is_point = bounds_of(tree, node), True
    for axis in range(tree.width):
        low, high = _extent(tree_column(tree, axis), start, stop)
        box[axis * FAN_OUT + child], box[(tree.width + axis) * FAN_OUT + child] = low, high
        is_point &= low == high
    links_of(tree, node, START)[child], links_of(tree, node, STOP)[child] = start, stop
    links_of(tree, node, CHILD)[child] = EQUAL_LEAF if is_point else LEAF


@helper
def _count_below(values: Span, start: int, stop: int, split: float) -> int:
    count = 0
    for first in range(start, stop, LEAF_LANES):
        is_inside = (1 << min(stop - first, LEAF_LANES)) - 1
        count += count_bits(bits_below(load(values, first, LEAF_LANES), split) & is_inside)
    return count


@inline
def _next_above(values: Span, start: int, stop: int, value: float) -> float:
    """The smallest of these values that is above ``value``, or infinity."""
    least = convert(full(np.inf, np.float64, LEAF_LANES), values)
    for first in range(start, stop, LEAF_LANES):
        block = load(values, first, LEAF_LANES)
        is_above = (block > value) & (lane_numbers(np.int32, LEAF_LANES) < stop - first)
        least = minimum(least, select(is_above, block, np.inf))
    return smallest(least)


@helper
def _median_split(values: Span, start: int, stop: int) -> float:
    """A split just below or just above a sample's median, whichever is more even."""
    size, sample = stop - start, stack_scratch(np.int64, _SAMPLES)
    for taken in range(_SAMPLES):
        place, hole = start + (2 * taken + 1) * size // (2 * _SAMPLES), taken
        while hole and values[sample[hole - 1]] > values[place]:
            sample[hole] = sample[hole - 1]
            hole -= 1
        sample[hole] = place
    median = values[sample[_SAMPLES // 2]]
    above = _next_above(values, start, stop, median)
    below, within = (
        _count_below(values, start, stop, median),
        _count_below(values, start, stop, above),
    )
    return median if abs(2 * below - size) < abs(2 * within - size) else above


@helper
def _list_misplaced(
    values: Span, start: int, stop: int, split: float, flip: int, places: Span
) -> int:
    """List the places below ``split``, or with ``flip`` set the others, without branching."""
    count = 0
    for first in range(start, stop, LEAF_LANES):
        bitmask = bits_below(load(values, first, LEAF_LANES), split) ^ flip
        count = append_set_bits(places, count, bitmask, first, min(LEAF_LANES, stop - first))
    return count


@inline
def _swap(values: Span, left: Span, right: Span, count: int) -> None:
    for index in range(count):
        one, other = left[index], right[index]
        values[one], values[other] = values[other], values[one]


@inline
def _sample_spread(values: Span, start: int, stop: int) -> float:
    """Grows with the standard deviation, which a few outliers sway less than they do the extent."""
    step = (stop - start - _LANES) // 3
    one, two = load(values, start, _LANES), load(values, start + step, _LANES)
    three, four = load(values, start + 2 * step, _LANES), load(values, start + 3 * step, _LANES)
    return math.sqrt(
        total(add_square(add_square((one - four) * (one - four), one - three), two - four))
    )


@inline
def _split(tree: Tree, node: int, child: int, work: Span) -> int:
    """Partition a child along its widest axis, and return where the upper side starts."""
    start, stop = links_of(tree, node, START)[child], links_of(tree, node, STOP)[child]
    box, widest, widest_extent = bounds_of(tree, node), 0, 0.0
    for axis in range(tree.width):
        extent = box[(tree.width + axis) * FAN_OUT + child] - box[axis * FAN_OUT + child]
        if tree.width >= _MIN_SAMPLED_WIDTH and stop - start > 3 * _LANES:
            extent = max(
                _sample_spread(tree_column(tree, axis), start, stop),
                extent * 1e-6,
                min(extent, TINY),
            )
        if extent > widest_extent:
            widest, widest_extent = axis, extent
    values, size = tree_column(tree, widest), stop - start
    split = 0.5 * box[widest * FAN_OUT + child] + 0.5 * box[(tree.width + widest) * FAN_OUT + child]
    below = _count_below(values, start, stop, split)
    if min(below, size - below) * _LOPSIDED < size:
        split = _median_split(values, start, stop)
        below = _count_below(values, start, stop, split)
    middle, half = start + below, len(work) // 2
    left, right = part(work, 0, half), part(work, half, half)
    count = _list_misplaced(values, start, middle, split, -1, left)
    _list_misplaced(values, middle, stop, split, 0, right)
    for axis in range(tree.width):
        _swap(tree_column(tree, axis), left, right, count)
    _swap(tree.rows, left, right, count)
    return middle


@inline
def _fill_node(tree: Tree, node: int, leaf_size: int, work: Span) -> int:
    """Split a node's only child, then always its largest; return the number of children."""
    starts, stops = links_of(tree, node, START), links_of(tree, node, STOP)
    # Stopping at the size of a full subtree leaves the spare room in the few nodes near the root.
    small, larger = leaf_size, leaf_size * _LEAVES_PER_NODE
    while larger < stops[0] - starts[0]:
        small, larger = larger, larger * FAN_OUT
    for count in range(1, FAN_OUT):
        child, size = -1, small
        for other in range(count):
            if (stops[other] - starts[other] > size) & (links_of(tree, node, CHILD)[other] == LEAF):
                child, size = other, stops[other] - starts[other]
        if child < 0:
            return count
        middle = _split(tree, node, child, work)
        _enclose(tree, node, count, middle, stops[child])
        _enclose(tree, node, child, starts[child], middle)
    return FAN_OUT


@inline
def _clear(tree: Tree, node: int) -> None:
    store(tree.links, slot_of(node, 0), full(0, np.int32, NODE_LINKS))
    box = bounds_of(tree, node)
    for first in range(0, len(box), FAN_OUT):
        store(box, first, convert(full(0.0, np.float64, FAN_OUT), box))


@kernel
def grow(tree: Tree, start: int, stop: int, leaf_size: int, levels: int, work: Span) -> int:
    """Build up to ``levels`` of a tree over a range of places.

    Returns the number of nodes, or 0 if there was no room for them.
    """
    _clear(tree, 0)
    _enclose(tree, 0, 0, start, stop)
    node, nodes, level, level_end = 0, 1, 1, 1
    while node < nodes:
        if node == level_end:
            level, level_end = level + 1, nodes
        for child in range(_fill_node(tree, node, leaf_size, work)):
            start, stop = links_of(tree, node, START)[child], links_of(tree, node, STOP)[child]
            links_of(tree, node, FIRST_ROW)[child] = _extent(tree.rows, start, stop)[0]
            is_final = links_of(tree, node, CHILD)[child] == EQUAL_LEAF or level == levels
            if stop - start <= leaf_size + leaf_size // 2 or is_final:
                continue
            if (nodes + 1) * NODE_LINKS > len(tree.links):
                return 0
            _clear(tree, nodes)
            links_of(tree, node, CHILD)[child] = nodes
            links_of(tree, nodes, START)[0], links_of(tree, nodes, STOP)[0] = start, stop
            links_of(tree, nodes, CHILD)[0] = LEAF
            box = bounds_of(tree, node)
            for side in range(2 * tree.width):
                bounds_of(tree, nodes)[side * FAN_OUT] = box[side * FAN_OUT + child]
            nodes += 1
        node += 1
    return nodes


@kernel
def note_leaf_sizes(links: Span, first: int, sizes: Span) -> None:
    """Write each leaf's size, or 255, at its start. ``sizes`` begins at the place ``first``."""
    for node in range(0, len(links), NODE_LINKS):
        for slot in range(node, node + FAN_OUT):
            if links[slot + CHILD * FAN_OUT] < 0:
                start = links[slot + START * FAN_OUT]
                sizes[start - first] = min(links[slot + STOP * FAN_OUT] - start, 255)


@kernel
def order_equal_leaves(rows: Span, starts: Span, stops: Span, leaf_of_row: Span) -> None:
    """Put each listed range of ``rows`` in order. ``leaf_of_row`` starts as all -1."""
    for leaf in range(len(starts)):
        for place in range(starts[leaf], stops[leaf]):
            leaf_of_row[rows[place]] = leaf
    for row in range(len(leaf_of_row)):
        leaf = leaf_of_row[row]
        if leaf >= 0:
            rows[starts[leaf]] = row
            starts[leaf] += 1
