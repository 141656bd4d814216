"""How near a query is to a leaf's points, and can be to a node's boxes, balls or pivot balls.

Each gap function returns, for all children at once, a lower bound on the keys inside them.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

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


@cache
def leaf_keys(norm: str) -> Callable[..., Vector]:
    step = STEPS[norm]

    @inline
    def keys(tree: Tree, first: int, point: Span) -> Vector:
        so_far = full(0.0, np.float64, LEAF_LANES)
        for axis in range(tree.width):
            values = convert(load(tree_column(tree, axis), first, LEAF_LANES), np.float64)
            so_far = step(so_far, values - point[axis])
        return so_far

    return keys


@cache
def box_gaps(norm: str) -> Callable[..., Vector]:
    step = STEPS[norm]

    @inline
    def gaps(tree: Tree, node: int, point: Span, job: Job, query: int) -> Vector:
        # These are the exact function's own operations on nearer coordinates. Rounding is
        # monotonic, so the result is at most the sum of any point in the box, with no slack.
        so_far = full(0.0, np.float64, FAN_OUT)
        for axis in range(tree.width):
            nearest = maximum(_side(tree, node, axis), point[axis])
            nearest = minimum(_side(tree, node, tree.width + axis), nearest)
            so_far = step(so_far, nearest - point[axis])
        return so_far

    return gaps


@cache
def box_to_box_gaps(norm: str) -> Callable[..., Vector]:
    step = STEPS[norm]

    @inline
    def gaps(tree: Tree, node: int, corners: Span, job: Job, query: int) -> Vector:
        so_far, width = full(0.0, np.float64, FAN_OUT), tree.width
        for axis in range(width):
            above = _side(tree, node, axis) - corners[width + axis]
            below = corners[axis] - _side(tree, node, width + axis)
            so_far = step(so_far, maximum(maximum(above, below), 0.0))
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
