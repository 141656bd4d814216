"""How near a query is to a leaf's points, and can be to a node's boxes, balls or pivot balls.

Each gap function returns, for all children at once, a lower bound on the keys inside them.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.distance.formulas import HUGE
from nearkin.kernels.distance.layout import BATCH, DistanceComputer, Rows
from nearkin.kernels.distance.measuring import measure
from nearkin.kernels.distance.norms import STEPS
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    select,
    sqrt,
    store,
    total,
)
from nearkin.kernels.tree.layout import (
    FAN_OUT,
    LEAF_LANES,
    START,
    STOP,
    Tree,
    bounds_of,
    links_of,
    tree_column,
)

# Radii grow and centre distances shrink by this much. It covers storing a radius as float32, the
# rounding of any sum, and a user's metric that works in float32.
_BALL_SLACK = 2.0**-18
_RADIUS_FLOOR = 2.0**-500  # covers squares that underflow
_FLOAT32_FLOOR = 2.0**-126


@inline
def _side(tree: Tree, node: int, side: int) -> Vector:
    return convert(load(bounds_of(tree, node), side * FAN_OUT, FAN_OUT), np.float64)


class Variant(NamedTuple):
    """How a tree's kernels are specialised."""

    norm: str
    is_periodic: bool = False


@inline
def _direct(tree: Tree, axis: int, nearest: Vector, farthest: Vector) -> Vector:
    return nearest


@inline
def _either_way(tree: Tree, axis: int, nearest: Vector, farthest: Vector) -> Vector:
    return minimum(abs(nearest), tree.periods[axis] - abs(farthest))


@cache
def axis_step(variant: Variant) -> Callable[..., Vector]:
    """Adds an axis to keys, from the nearest and the farthest that two things are along it.

    These are the exact function's own operations. Rounding is monotonic, so the key of a box is at
    most that of any point in it, with no slack.
    """
    step, gap = STEPS[variant.norm], _either_way if variant.is_periodic else _direct

    @inline
    def add_axis(
        so_far: Vector, tree: Tree, axis: int, nearest: Vector, farthest: Vector
    ) -> Vector:
        return step(so_far, gap(tree, axis, nearest, farthest))

    return add_axis


@cache
def box_step(variant: Variant) -> Callable[..., Vector]:
    """``axis_step`` between two ranges. Each end may be a number or a vector."""
    add_axis = axis_step(variant)

    @inline
    def add_ranges(so_far: Vector, tree: Tree, axis: int, one: Any, other: Any) -> Vector:
        above, below = one[0] - other[1], other[0] - one[1]
        return add_axis(
            so_far, tree, axis, maximum(maximum(above, below), 0.0), minimum(above, below)
        )

    return add_ranges


@cache
def leaf_keys(variant: Variant) -> Callable[..., Vector]:
    add_axis = axis_step(variant)

    @inline
    def keys(tree: Tree, first: int, point: Span) -> Vector:
        so_far = full(0.0, np.float64, LEAF_LANES)
        for axis in range(tree.width):
            gaps = (
                convert(load(tree_column(tree, axis), first, LEAF_LANES), np.float64) - point[axis]
            )
            so_far = add_axis(so_far, tree, axis, gaps, gaps)
        return so_far

    return keys


@cache
def side_step(variant: Variant) -> Callable[..., Vector]:
    """``axis_step`` between the low and high sides of boxes and one coordinate."""
    add_axis = axis_step(variant)

    @inline
    def add_side(so_far: Vector, tree: Tree, axis: int, sides: Any, own: float) -> Vector:
        low, high = sides
        return add_axis(
            so_far,
            tree,
            axis,
            minimum(high, maximum(low, own)) - own,
            maximum(high - own, own - low),
        )

    return add_side


@cache
def box_gaps(variant: Variant) -> Callable[..., Vector]:
    add_side = side_step(variant)

    @inline
    def gaps(tree: Tree, node: int, point: Span, job: Job, query: int) -> Vector:
        so_far = full(0.0, np.float64, FAN_OUT)
        for axis in range(tree.width):
            sides = _side(tree, node, axis), _side(tree, node, tree.width + axis)
            so_far = add_side(so_far, tree, axis, sides, point[axis])
        return so_far

    return gaps


@cache
def box_to_box_gaps(variant: Variant) -> Callable[..., Vector]:
    add_ranges = box_step(variant)

    @inline
    def gaps(tree: Tree, node: int, corners: Span, job: Job, query: int) -> Vector:
        so_far, width = full(0.0, np.float64, FAN_OUT), tree.width
        for axis in range(width):
            sides = _side(tree, node, axis), _side(tree, node, width + axis)
            so_far = add_ranges(so_far, tree, axis, sides, (corners[axis], corners[width + axis]))
        return so_far

    return gaps


@inline
def _beyond_radius(tree: Tree, node: int, to_centres: Vector) -> Vector:
    """By the triangle inequality. Negative inside a ball, so that the deepest is visited first."""
    return to_centres * (1 - _BALL_SLACK) - minimum(_side(tree, node, tree.width), HUGE)


@cache
def ball_gaps(norm: str) -> Callable[..., Vector]:
    step, squared = STEPS[norm], norm == "l2"

    @inline
    def gaps(tree: Tree, node: int, point: Span, job: Job, query: int) -> Vector:
        so_far = full(0.0, np.float64, FAN_OUT)
        for axis in range(tree.width):
            so_far = step(so_far, _side(tree, node, axis) - point[axis])
        so_far = minimum(so_far, HUGE)
        beyond = _beyond_radius(tree, node, sqrt(so_far) if squared else so_far)
        beyond = select(_side(tree, node, tree.width) < np.inf, beyond, -1.0)
        return beyond * abs(beyond) if squared else beyond

    return gaps


@inline
def _pivots(tree: Tree, node: int) -> Vector:
    starts = convert(load(links_of(tree, node, START), 0, FAN_OUT), np.int64)
    stops = convert(load(links_of(tree, node, STOP), 0, FAN_OUT), np.int64)
    return starts + (stops - starts) / 2


@inline
def pivot_gaps(tree: Tree, node: int, point: Span, job: Job, query: int) -> Vector:
    """For a metric with no filter space: each ball is centred on its middle row."""
    places, distances = stack_scratch(np.int64, FAN_OUT), stack_scratch(np.float64, FAN_OUT)
    store(places, 0, _pivots(tree, node))
    measure(job.database.computer, job.queries.rows, query, places, distances)
    return _beyond_radius(tree, node, minimum(load(distances, 0, FAN_OUT), HUGE))


@inline
def _set_radius(tree: Tree, node: int, child: int, radius: float) -> None:
    box, index = bounds_of(tree, node), tree.width * FAN_OUT + child
    radius = radius * (1 + _BALL_SLACK) + _RADIUS_FLOOR
    box[index] = radius
    if box[index] < radius * (1 - _BALL_SLACK / 4):
        box[index] = _FLOAT32_FLOOR


@inline
def _block(tree: Tree, axis: int, first: int, stop: int, otherwise: Any) -> Vector:
    values = convert(load(tree_column(tree, axis), first, BATCH), np.float64)
    return select(lane_numbers(np.int64, BATCH) < stop - first, values, otherwise)


@cache
def fit_balls(norm: str) -> Kernel:
    step, squared = STEPS[norm], norm == "l2"

    @kernel
    def fit(tree: Tree, first_node: int, last_node: int) -> None:
        """Replace each box with a ball around the mean of its points."""
        for slot in range(first_node * FAN_OUT, last_node * FAN_OUT):
            node, child = slot // FAN_OUT, slot % FAN_OUT
            start, stop = links_of(tree, node, START)[child], links_of(tree, node, STOP)[child]
            ball = bounds_of(tree, node)
            for axis in range(tree.width):
                shares = full(0.0, np.float64, BATCH)
                for first in range(start, stop, BATCH):
                    shares += _block(tree, axis, first, stop, 0.0) * (1 / (stop - start))
                low = ball[axis * FAN_OUT + child]
                high = ball[(tree.width + axis) * FAN_OUT + child]
                ball[axis * FAN_OUT + child] = min(max(total(shares), low), high)
            farthest = full(0.0, np.float64, BATCH)
            for first in range(start, stop, BATCH):
                so_far = full(0.0, np.float64, BATCH)
                for axis in range(tree.width):
                    centre = ball[axis * FAN_OUT + child]
                    so_far = step(so_far, _block(tree, axis, first, stop, centre) - centre)
                farthest = maximum(farthest, so_far)
            radius = largest(farthest)
            _set_radius(tree, node, child, math.sqrt(radius) if squared else radius)

    return fit


@kernel
def fit_pivot_balls(tree: Tree, node: int, computer: DistanceComputer, pivots: Rows) -> None:
    """Measure one node's balls. ``pivots`` holds its children's middle rows as queries."""
    places, distances = stack_scratch(np.int64, BATCH), stack_scratch(np.float64, BATCH)
    for child in range(FAN_OUT):
        stop, radius = links_of(tree, node, STOP)[child], 0.0
        for first in range(links_of(tree, node, START)[child], stop, BATCH):
            store(places, 0, lane_numbers(np.int64, BATCH) + first)
            count = min(BATCH, stop - first)
            measure(computer, pivots, child, part(places, 0, count), distances)
            for index in range(count):
                radius = max(radius, distances[index])
        _set_radius(tree, node, child, radius)
