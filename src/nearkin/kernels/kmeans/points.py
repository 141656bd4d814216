"""Rows as k-means sees them, and their distances to centres."""

from collections.abc import Callable
from functools import cache

import numpy as np

from nearkin.kernels.distance.formulas import column
from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.distance.measuring import batch_at, transpose
from nearkin.kernels.distance.norms import add_square
from nearkin.kernels.kmeans.layout import LANES
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    lane_numbers,
    load,
    minimum,
    multiply_add,
    select,
    store,
    total,
)
from nearkin.kernels.scan.encode import ERROR_FLOOR, FLOAT32_ERROR

_WIDE = 4 * LANES


@cache
def panel_measurer(lanes: int) -> Callable[..., Vector]:
    @inline
    def add(so_far: Vector, point: Span, panel: Span, axis: int) -> Vector:
        gaps = load(panel, axis * lanes, lanes) - point[axis]
        return multiply_add(gaps, gaps, so_far)

    @inline
    def squares(point: Span, width: int, panel: Span) -> Vector:
        """Squared distances from a point to a panel of centres."""
        one = two = three = four = full(0.0, np.float32, lanes)
        for axis in range(0, width, 4):
            one, two = add(one, point, panel, axis), add(two, point, panel, axis + 1)
            three, four = add(three, point, panel, axis + 2), add(four, point, panel, axis + 3)
        return (one + two) + (three + four)

    return squares


@inline
def row_square(point: Span, other: Span) -> float:
    sums, rest, first = full(0.0, np.float32, _WIDE), full(0.0, np.float32, LANES), 0
    while first + _WIDE <= len(point):
        gaps = load(point, first, _WIDE) - load(other, first, _WIDE)
        sums, first = multiply_add(gaps, gaps, sums), first + _WIDE
    while first < len(point):
        gap = load(point, first, LANES) - load(other, first, LANES)
        rest, first = multiply_add(gap, gap, rest), first + LANES
    return total(sums) + total(rest)


_TWO_ERRORS, _TWO_FLOORS = np.float32(2 * FLOAT32_ERROR), np.float32(2 * ERROR_FLOOR)


@kernel
def centre_rows(rows: Span, centre: Span, scale: float, values: Span, errors: Span) -> None:
    """Write (row − centre) × scale as float32, padded as the centre is, and a bound on the error.

    A centre is at most as far out as a point plus their distance, so its own error is at most the
    point's plus a share of that distance. The bound is doubled for that.
    """
    width, padded = len(rows) // len(errors), len(centre)
    last = view(stack_scratch(np.float64, LANES), rows)
    for index in range(len(errors)):
        squares = full(0.0, np.float32, LANES)
        for first in range(0, padded, LANES):
            source, start = rows, index * width + first
            if start + LANES > len(rows):
                for lane in range(width - first):
                    last[lane] = rows[start + lane]
                source, start = last, 0
            some = convert(load(source, start, LANES), np.float64) - load(centre, first, LANES)
            is_inside = lane_numbers(np.int32, LANES) < width - first
            point = select(is_inside, convert(some * scale, np.float32), 0.0)
            store(values, index * padded + first, point)
            squares = multiply_add(point, point, squares)
        errors[index] = np.sqrt(total(squares)) * _TWO_ERRORS + _TWO_FLOORS


@kernel
def squares_to_own(rows: Span, labels: Span, centres: Span, scratch: Span, squares: Span) -> None:
    """Each row's squared distance to its centre, summed as the exact function does.

    ``scratch`` holds two batches of float64 rows.
    """
    count, width, found = len(labels), len(rows) // len(labels), stack_scratch(np.float64, BATCH)
    theirs, own = (
        part(scratch, 0, BATCH * width),
        view(part(scratch, BATCH * width, BATCH * width), rows),
    )
    for first in range(0, count, BATCH):
        starts = minimum(lane_numbers(np.int64, BATCH) + first, count - 1) * width
        transpose(rows, starts, starts + BATCH * width, width, own, BATCH)
        starts = batch_at(labels, first) * width
        transpose(centres, starts, starts, width, theirs, BATCH)
        sums = full(0.0, np.float64, BATCH)
        for axis in range(width):
            sums = add_square(sums, column(own, axis) - column(theirs, axis))
        store(found, 0, sums)
        for lane in range(min(BATCH, count - first)):
            squares[first + lane] = found[lane]
