"""The layout that the kd-tree and the ball tree share.

Points are stored column by column in leaf order, so a leaf is a range of places. A node holds up to
eight children, made by seven binary splits, and one vector operation bounds them all:

    links[node, START | STOP | CHILD | FIRST_ROW, child]
    bounds[node, axis, child]          a box's low corner, or a ball's centre
    bounds[node, width + axis, child]  a box's high corner; for a ball, axis 0 is its radius
"""

from typing import NamedTuple

from nearkin.arrays import NO_FLOATS, NO_INT32, Array
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span, part

FAN_OUT = 8
START, STOP, CHILD, FIRST_ROW = range(4)
NODE_LINKS = 4 * FAN_OUT
# Values of CHILD for a leaf, and for a leaf of equal rows, which is in row order.
LEAF, EQUAL_LEAF = -1, -2
# A leaf is read this many points at a time; columns have as much padding past their end.
LEAF_LANES = 32
MIN_FETCHED_WIDTH = 6  # with fewer columns, the processor looks far enough ahead by itself


class Tree(NamedTuple):
    points: Span
    width: int
    stride: int
    rows: Span  # int32
    links: Span  # int32; an unused child is all zeros
    bounds: Span
    periods: Span  # float64, for each axis; empty unless the space wraps round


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


def bare_tree(columns: Array, rows: Array = NO_INT32) -> Tree:
    """Points, given column by column, with no nodes yet."""
    width, stride = columns.shape
    return Tree(
        points=columns,
        width=width,
        stride=stride,
        rows=rows,
        links=NO_INT32,
        bounds=columns[:0],
        periods=NO_FLOATS,
    )


@inline
def is_at(tree: Tree, place: int, point: Span) -> bool:
    is_equal = True
    for axis in range(tree.width):
        is_equal &= tree.points[axis * tree.stride + place] == point[axis]
    return is_equal
