"""The layout that the kd-tree and the ball tree share.

Points are stored column by column in leaf order, so a leaf is a range of places. A node holds up to
eight children, made by seven binary splits, and one vector operation bounds them all:

    links[node, START | STOP | CHILD | FIRST_ROW, child]
    bounds[node, axis, child]          a box's low corner, or a ball's centre
    bounds[node, width + axis, child]  a box's high corner; for a ball, axis 0 is its radius
"""

from typing import NamedTuple

from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, part

FAN_OUT = 8
START, STOP, CHILD, FIRST_ROW = range(4)
NODE_LINKS = 4 * FAN_OUT
# Values of CHILD for a leaf, and for a leaf of equal rows, which is in row order.
LEAF, EQUAL_LEAF = -1, -2
# A leaf is read this many points at a time; columns have as much room past their end.
LEAF_LANES = 32
LEAST_FETCHED_WIDTH = 6  # with fewer columns, the processor looks far enough ahead by itself


class Tree(NamedTuple):
    points: Span
    width: int
    stride: int
    rows: Span  # int32
    links: Span  # int32; an unused child is all zeros
    bounds: Span


class Queue(NamedTuple):
    """Queries to answer, each near the one before."""

    points: Span  # all the request's queries, in the filter space
    slacks: Span
    order: Span  # int32
    cell_sizes: Span  # uint8; where a cell that shares a shortlist starts, its size. May be empty.
    room: Span  # float64, see ``frontier_room``


@inline
def tree_column(tree: Tree, axis: int) -> Span:
    return part(tree.points, axis * tree.stride, tree.stride)


@inline
def slot_of(node: int, child: int) -> int:
    return node * NODE_LINKS + child


@inline
def link(tree: Tree, slot: int, field: int) -> int:
    return tree.links[slot + field * FAN_OUT]


@inline
def links_of(tree: Tree, node: int, field: int) -> Span:
    return part(tree.links, slot_of(node, 0) + field * FAN_OUT, FAN_OUT)


@inline
def bounds_of(tree: Tree, node: int) -> Span:
    size = 2 * tree.width * FAN_OUT
    return part(tree.bounds, node * size, size)
