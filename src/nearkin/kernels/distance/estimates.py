"""Lower bounds on distances, read along four rows at a time at the speed of the memory.

These are the exact functions' sums in another order, and in float32 where rows and queries both
are, lowered by more than that could change them. They rule out most wide rows at a fraction of the
cost of measuring them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.distance.layout import TILE_QUERIES, TILE_ROWS, DistanceComputer, Rows
from nearkin.kernels.distance.norms import add_magnitude
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.narrow import as_float
from nearkin.kernels.machine.spans import Span, part, per_line, stack_scratch, view
from nearkin.kernels.machine.vectors import (
    REGISTER_BITS,
    Vector,
    convert,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    select,
    sqrt,
    store,
    totals,
)

MIN_WIDTH = 16
_TOGETHER = 4
_FETCHED_LINES = 64  # ahead of the rows in hand


class Precision(NamedTuple):
    rounding: float  # of this sum and the exact one together, relative to their terms' sizes
    tiny: float  # more than underflow can add
    huge: float  # no more than a sum that overflows


@inline
def _add_square(sums: tuple[Vector, Vector], row: Vector, query: Vector) -> Any:
    return multiply_add(row - query, row - query, sums[0]), sums[1]


@inline
def _add_magnitude(sums: tuple[Vector, Vector], row: Vector, query: Vector) -> Any:
    return add_magnitude(sums[0], row - query), sums[1]


@inline
def _add_products(sums: tuple[Vector, Vector], row: Vector, query: Vector) -> Any:
    return multiply_add(row, query, sums[0]), multiply_add(row, row, sums[1])


@inline
def _sum(sums: Vector, unused: Vector, query_square: float, precision: Precision) -> Vector:
    return maximum(minimum(sums, precision.huge) * (1 - precision.rounding) - precision.tiny, 0.0)


@inline
def _root(sums: Vector, unused: Vector, query_square: float, precision: Precision) -> Vector:
    return sqrt(_sum(sums, unused, query_square, precision))


@inline
def _are_tame(squares: Vector, other: float, precision: Precision) -> Vector:
    most = precision.huge**0.45
    return (minimum(squares, other) > 1 / most) & (maximum(squares, other) < most)


@inline
def _angle(dots: Vector, squares: Vector, query_square: float, precision: Precision) -> Vector:
    lowered = 1 - dots / sqrt(squares * query_square) - precision.rounding
    return select(_are_tame(squares, query_square, precision), lowered, 0.0)


@inline
def _product(dots: Vector, squares: Vector, query_square: float, precision: Precision) -> Vector:
    lowered = 0.0 - dots - sqrt(squares * query_square) * precision.rounding
    return select(_are_tame(squares, query_square, precision), lowered, -np.inf)


class Estimate(NamedTuple):
    step: Callable[..., Any]  # adds some columns to two running sums
    bound: Callable[..., Vector]  # from their totals


EUCLIDEAN = Estimate(_add_square, _root)
SQUARED = Estimate(_add_square, _sum)
MANHATTAN = Estimate(_add_magnitude, _sum)
COSINE = Estimate(_add_products, _angle)
INNER_PRODUCT = Estimate(_add_products, _product)


@inline
def _fetch(values: Span, width: int, places: Span, start: int, stop: int) -> None:
    line = per_line(values)
    for index in range(start, min(stop, len(places))):
        for axis in range(0, min(width + line - 1, line * _FETCHED_LINES // _TOGETHER), line):
            prefetch(values, places[index] * width + min(axis, width - 1))


@inline
def _row(values: Span, width: int, places: Span, index: int) -> Span:
    return part(values, places[min(index, len(places) - 1)] * width, width)


@cache
def _bounder(estimate: Estimate, dtype: type) -> Callable[..., None]:
    """The estimates for some queries, summed in ``dtype``."""
    (step, bound), limits = estimate, np.finfo(dtype)
    lanes, needs_square = REGISTER_BITS // limits.bits, step is _add_products
    epsilon, tiny, huge = float(limits.eps), float(limits.smallest_normal), float(limits.max)

    @inline
    def piece(row: Span, first: int, skipped: int) -> Vector:
        values = convert(as_float(load(row, first, lanes)), dtype)
        return select(lane_numbers(dtype, lanes) >= skipped, values, 0.0)

    @inline
    def advance(sums: Any, rows: Any, point: Span, first: int, skipped: int) -> Any:
        query = piece(point, first, skipped)
        return (
            step(sums[0], piece(rows[0], first, skipped), query),
            step(sums[1], piece(rows[1], first, skipped), query),
            step(sums[2], piece(rows[2], first, skipped), query),
            step(sums[3], piece(rows[3], first, skipped), query),
        )

    @inline
    def sums_of(rows: Any, point: Span) -> tuple[Vector, Vector]:
        zeros, last, first = full(0.0, dtype, lanes), len(point) - lanes, 0
        sums = ((zeros, zeros), (zeros, zeros), (zeros, zeros), (zeros, zeros))
        while first <= last:
            sums, first = advance(sums, rows, point, first, 0), first + lanes
        if first < len(point):
            sums = advance(sums, rows, point, last, first - last)
        return (
            convert(totals((sums[0][0], sums[1][0], sums[2][0], sums[3][0])), np.float64),
            convert(totals((sums[0][1], sums[1][1], sums[2][1], sums[3][1])), np.float64),
        )

    @inline
    def fill(values: Span, points: Span, count: int, places: Span, bounds: Span) -> None:
        squares = stack_scratch(np.float64, TILE_QUERIES)
        width = len(points) // count
        precision = Precision(
            (width // lanes + 16) * 2 * epsilon + (width + 8) * 2.0**-49, tiny, huge
        )
        ahead = max(_FETCHED_LINES * per_line(values) // width, _TOGETHER)
        _fetch(values, width, places, 0, ahead)
        for member in range(count if needs_square else 0):
            point = part(points, member * width, width)
            squares[member] = largest(sums_of((point, point, point, point), point)[1])
        for index in range(0, len(places), _TOGETHER):
            _fetch(values, width, places, index + ahead, index + ahead + _TOGETHER)
            rows = (
                _row(values, width, places, index),
                _row(values, width, places, index + 1),
                _row(values, width, places, index + 2),
                _row(values, width, places, index + 3),
            )
            for member in range(count):
                first, second = sums_of(rows, part(points, member * width, width))
                found = bound(first, second, squares[member], precision)
                store(bounds, member * TILE_ROWS + index, found)

    return fill


@cache
def dense_estimate(estimate: Estimate, dtype: type) -> Kernel:
    """The kernel behind ``measuring.estimate``, for rows that lie side by side."""
    for_singles = _bounder(estimate, np.float64 if dtype is np.float64 else np.float32)
    for_doubles = _bounder(estimate, np.float64)

    @kernel
    def lower_bounds(
        computer: DistanceComputer, queries: Rows, start: int, stop: int, places: Span, bounds: Span
    ) -> None:
        values, size = view(computer.rows.values, dtype), computer.width * queries.item_size
        points = part(queries.values, start * size, (stop - start) * size)
        if queries.item_size == 4:
            for_singles(values, view(points, np.float32), stop - start, places, bounds)
        else:
            for_doubles(values, view(points, np.float64), stop - start, places, bounds)

    return lower_bounds
