"""Which of a few boxes queries are near. The boxes are laid out as the bounds of a tree's nodes.

Nearness is the largest gap along any axis, which no Minkowski distance is below.
"""

import numpy as np

from nearkin.kernels.machine.bitmasks import bits_at_most, lowest_bit
from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import smallest
from nearkin.kernels.tree.bounds import Variant, box_gaps
from nearkin.kernels.tree.layout import FAN_OUT, Tree

_gaps = box_gaps(Variant("max"))


@kernel
def find_nearest_boxes(boxes: Tree, nodes: int, queries: Span, width: int, nearest: Span) -> None:
    for query in range(len(nearest)):
        point, least, box = part(queries, query * width, width), np.inf, 0
        for node in range(nodes):
            gaps = _gaps(boxes, node, point, 0, 0)
            gap = smallest(gaps)
            if gap < least:
                least, box = gap, node * FAN_OUT + lowest_bit(bits_at_most(gaps, gap))
        nearest[query] = box


@kernel
def find_near_boxes(
    boxes: Tree, nodes: int, queries: Span, width: int, radii: Span, bitmask: Span
) -> None:
    """Write a byte per query and node, with a bit for each box within the query's radius."""
    for query in range(len(radii)):
        point = part(queries, query * width, width)
        for node in range(nodes):
            bitmask[query * nodes + node] = bits_at_most(
                _gaps(boxes, node, point, 0, 0), radii[query]
            )
