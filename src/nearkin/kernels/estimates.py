"""Lower bounds on distances, read along each row at the speed of the memory.

These are the exact functions' sums in another order, lowered by more than any order could change
them. They rule out most of the wide rows that get through a filter, at a fraction of the cost.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    lane_numbers,
    load,
    multiply_add,
    prefetch,
    select,
    total,
)
from nearkin.kernels.metrics import HUGE, TINY
from nearkin.kernels.norms import add_magnitude
from nearkin.kernels.rows import Rows, Ruler, dense_query, one_by_one

LEAST_WIDTH = _LANES = 16
_LOWERED = 1 - 2.0**-28
_FETCHED_BYTES = 2048  # ahead of the row in hand
_TAME = 1e140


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
def _sum(first: float, second: float, query_square: float, width: int) -> float:
    return max(min(first, HUGE) * _LOWERED - TINY, 0.0)


@inline
def _root(first: float, second: float, query_square: float, width: int) -> float:
    return math.sqrt(_sum(first, second, query_square, width))


@inline
def _are_tame(square: float, other: float) -> bool:
    return (min(square, other) > 1 / _TAME) & (max(square, other) < _TAME)


@inline
def _angle(dot: float, row_square: float, query_square: float, width: int) -> float:
    lowered = 1 - dot / math.sqrt(row_square * query_square) - (width + 8) * 2.0**-49
    return lowered if _are_tame(row_square, query_square) else 0.0


@inline
def _product(dot: float, row_square: float, query_square: float, width: int) -> float:
    lowered = -dot - math.sqrt(row_square * query_square) * ((width + 8) * 2.0**-50)
    return lowered if _are_tame(row_square, query_square) else -np.inf


ESTIMATES = {
    "euclidean": (_add_square, _root),
    "sqeuclidean": (_add_square, _sum),
    "manhattan": (_add_magnitude, _sum),
    "cosine": (_add_products, _angle),
    "inner_product": (_add_products, _product),
}


@cache
def _summer(step: Callable[..., Any], line: int) -> Callable[..., tuple[float, float]]:
    @inline
    def sums_of(row: Span, query: Span, upcoming: Span) -> tuple[float, float]:
        zeros, last = full(0.0, np.float64, _LANES), len(query) - _LANES
        sums, first = (zeros, zeros), 0
        while first <= last:
            prefetch(upcoming, first)
            if line < _LANES:
                prefetch(upcoming, first + line)
            values = convert(load(row, first, _LANES), np.float64)
            sums, first = step(sums, values, load(query, first, _LANES)), first + _LANES
        prefetch(upcoming, len(query) - 1)
        if first < len(query):
            is_new = lane_numbers(np.float64, _LANES) >= first - last
            values = select(is_new, convert(load(row, last, _LANES), np.float64), 0.0)
            sums = step(sums, values, select(is_new, load(query, last, _LANES), 0.0))
        return total(sums[0]), total(sums[1])

    return sums_of


@cache
def dense_estimate(name: str, dtype: type) -> Kernel:
    """The kernel behind ``rows.estimate``, for rows that lie side by side."""
    (step, bound), item_size = ESTIMATES[name], np.dtype(dtype).itemsize
    line, needs_square = 64 // item_size, step is _add_products
    sums_of = _summer(step, line)

    @inline
    def estimate(ruler: Ruler, queries: Rows, query: int, places: Span, bounds: Span) -> None:
        values = view(ruler.rows.values, dtype)
        point = dense_query(queries, query)
        width = ruler.width
        ahead = _FETCHED_BYTES // (width * item_size) + 1
        for index in range(min(ahead, len(places))):
            for axis in range(0, min(width, _FETCHED_BYTES // item_size), line):
                prefetch(values, places[index] * width + axis)
        square = sums_of(point, point, point)[1] if needs_square else 0.0
        for index in range(len(places)):
            upcoming = part(values, places[min(index + ahead, len(places) - 1)] * width, width)
            first, second = sums_of(part(values, places[index] * width, width), point, upcoming)
            bounds[index] = bound(first, second, square, width)

    return kernel(one_by_one(estimate))
