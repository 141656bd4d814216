"""The sums of distances behind silhouettes."""

import numpy as np

from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import lane_numbers, select, sqrt, total
from nearkin.kernels.tree.bounds import Variant, leaf_keys
from nearkin.kernels.tree.layout import LEAF_LANES, Tree

_CACHED_VALUES = 2048
_squares = leaf_keys(Variant("l2"))


@kernel
def summed_distances(columns: Tree, ends: Span, points: Span, sums: Span) -> None:
    """For each stretch of the columns' rows, add its distances to each point."""
    width, start = columns.width, 0
    cached = (_CACHED_VALUES // (width * LEAF_LANES) + 1) * LEAF_LANES
    for stretch in range(len(ends)):
        for block in range(start, ends[stretch], cached):
            stop = min(block + cached, ends[stretch])
            for index in range(len(points) // width):
                point, so_far = part(points, index * width, width), 0.0
                for first in range(block, stop, LEAF_LANES):
                    is_inside = lane_numbers(np.float64, LEAF_LANES) < stop - first
                    so_far += total(select(is_inside, sqrt(_squares(columns, first, point)), 0.0))
                sums[stretch * (len(points) // width) + index] += so_far
        start = ends[stretch]
