"""Each metric's one exact function: float64, summed left to right, across a batch of rows.

A formula takes a batch, a query and the metric's parameters, and returns a vector of distances.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.distance.norms import add_magnitude, add_mismatch, add_square, keep_largest
from nearkin.kernels.machine.bitmasks import bits
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.narrow import as_float
from nearkin.kernels.machine.spans import Span
from nearkin.kernels.machine.vectors import (
    Vector,
    arcsine,
    convert,
    cosine,
    full,
    gather,
    load,
    maximum,
    minimum,
    power,
    power_of_two,
    select,
    sine,
    sqrt,
)

Formula = Callable[..., Vector]

TINY, HUGE = float(np.finfo(np.float64).smallest_normal), float(np.finfo(np.float64).max)
_MAX_MULTIPLIED = 64

type Batch = Span  # rows, laid out column by column


@inline
def column(batch: Batch, axis: int) -> Vector:
    return convert(as_float(load(batch, axis * BATCH, BATCH)), np.float64)


@inline
def filled(value: float) -> Vector:
    return full(value, np.float64, BATCH)


@inline
def out_of_range(sums: Vector) -> Vector:
    return ~((sums >= TINY) & (sums < np.inf))


@inline
def ratio(above: Vector, below: Vector) -> Vector:
    """A quotient in which nothing out of nothing is 0."""
    return select(above == 0, 0.0, above / below)


# Minkowski distances


@inline
def difference(batch: Batch, query: Span, params: Span, axis: int) -> Vector:
    return column(batch, axis) - query[axis]


@inline
def _weight(params: Span, axis: int) -> float:
    """``params`` is the power, then a weight for each axis if there are weights."""
    return params[1 + axis] if len(params) > 1 else 1.0


@inline
def _weighty_difference(batch: Batch, query: Span, params: Span, axis: int) -> Vector:
    return difference(batch, query, params, axis) if _weight(params, axis) else filled(0.0)


@inline
def _add_square(so_far: Vector, term: Vector, params: Span, axis: int) -> Vector:
    return add_square(so_far, term)


@inline
def _square_root(sums: Vector, params: Span) -> Vector:
    return sqrt(sums)


@inline
def _add_power(so_far: Vector, term: Vector, params: Span, axis: int) -> Vector:
    exponent, weight, base = params[0], _weight(params, axis), abs(term)
    if exponent > _MAX_MULTIPLIED or exponent != int(exponent):
        return so_far + weight * power(base, exponent)
    product = base
    for _ in range(int(exponent) - 1):
        product *= base
    return so_far + weight * product


@inline
def _root(sums: Vector, params: Span) -> Vector:
    return sqrt(sums) if params[0] == 2 else power(sums, 1 / params[0])


def _fold(term: Formula, step: Formula) -> Formula:
    """The formula that combines a term for each axis, from left to right."""

    @inline
    def folded(batch: Batch, query: Span, params: Span) -> Vector:
        so_far = filled(0.0)
        for axis in range(len(query)):
            so_far = step(so_far, term(batch, query, params, axis))
        return so_far

    return folded


def _root_of_powers(term: Formula, add: Formula, root: Formula) -> Formula:
    """The root of a sum of powers, which is summed again in another unit if it leaves the range."""
    widest = _fold(term, keep_largest)

    @inline
    def rooted(batch: Batch, query: Span, params: Span) -> Vector:
        sums = filled(0.0)
        for axis in range(len(query)):
            sums = add(sums, term(batch, query, params, axis), params, axis)
        distances, unsafe = root(sums, params), out_of_range(sums)
        if not bits(unsafe):
            return distances
        unit = widest(batch, query, params)
        if not bits(unsafe & (unit > 0)):
            return distances
        sums = filled(0.0)
        for axis in range(len(query)):
            sums = add(sums, term(batch, query, params, axis) / unit, params, axis)
        rescaled = select((unit > 0) & (unit < np.inf), unit * root(sums, params), unit)
        return select(unsafe, rescaled, distances)

    return rooted


euclidean = _root_of_powers(difference, _add_square, _square_root)
squared_euclidean = _fold(difference, add_square)
manhattan = _fold(difference, add_magnitude)
chebyshev = _fold(difference, keep_largest)


def _minkowski(term: Formula) -> Formula:
    widest, finite = _fold(term, keep_largest), _root_of_powers(term, _add_power, _root)

    @inline
    def any_power(batch: Batch, query: Span, params: Span) -> Vector:
        return widest(batch, query, params) if params[0] == np.inf else finite(batch, query, params)

    return any_power


@inline
def _periodic_difference(batch: Batch, query: Span, params: Span, axis: int) -> Vector:
    """The shorter way round. ``params`` ends with each axis's period, which may be infinite."""
    direct = abs(difference(batch, query, params, axis))
    return minimum(params[len(params) - len(query) + axis] - direct, direct)


@inline
def _weighty_periodic_difference(batch: Batch, query: Span, params: Span, axis: int) -> Vector:
    return (
        _periodic_difference(batch, query, params, axis) if _weight(params, axis) else filled(0.0)
    )


periodic_euclidean = _root_of_powers(_periodic_difference, _add_square, _square_root)
periodic_squared_euclidean = _fold(_periodic_difference, add_square)
periodic_manhattan = _fold(_periodic_difference, add_magnitude)
periodic_chebyshev = _fold(_periodic_difference, keep_largest)
minkowski, periodic_minkowski = map(_minkowski, (_weighty_difference, _weighty_periodic_difference))

_mismatches = _fold(difference, add_mismatch)


@inline
def hamming(batch: Batch, query: Span, params: Span) -> Vector:
    return _mismatches(batch, query, params) / len(query)


# Angles and products


@inline
def _products(batch: Batch, query: Span, row_form: Any, query_form: Any) -> Any:
    """x·y, x·x and y·y after each side is divided by its unit and moved by its mean."""
    dot = row_square = query_square = filled(0.0)
    for axis in range(len(query)):
        x = column(batch, axis) / row_form[0] - row_form[1]
        y = query[axis] / query_form[0] - query_form[1]
        dot, row_square, query_square = dot + x * y, row_square + x * x, query_square + y * y
    return dot, row_square, query_square


@inline
def _magnitudes(batch: Batch, query: Span) -> tuple[Vector, Vector]:
    """Units that bring each row and the query near 1: powers of two, so dividing is exact."""
    of_rows = of_query = filled(TINY)
    for axis in range(len(query)):
        of_rows = keep_largest(of_rows, column(batch, axis))
        of_query = keep_largest(of_query, filled(query[axis]))
    return power_of_two(of_rows), power_of_two(of_query)


@inline
def _as_given(batch: Batch, query: Span, row_unit: Vector, query_unit: Vector) -> Any:
    return _products(batch, query, (row_unit, filled(0.0)), (query_unit, filled(0.0)))


@inline
def _centred(batch: Batch, query: Span, row_unit: Vector, query_unit: Vector) -> Any:
    # Means are taken from the first value, which makes a constant row exactly zero.
    row_first, query_first = column(batch, 0) / row_unit, query[0] / query_unit
    row_sum = query_sum = filled(0.0)
    for axis in range(len(query)):
        row_sum += column(batch, axis) / row_unit - row_first
        query_sum += query[axis] / query_unit - query_first
    row_mean, query_mean = row_first + row_sum / len(query), query_first + query_sum / len(query)
    return _products(batch, query, (row_unit, row_mean), (query_unit, query_mean))


def _angle(products: Formula) -> Formula:
    @inline
    def angle(batch: Batch, query: Span, params: Span) -> Vector:
        dot, row_square, query_square = products(batch, query, filled(1.0), filled(1.0))
        squares = row_square * query_square
        similarity = dot / sqrt(squares)
        unsafe = out_of_range(row_square) | out_of_range(query_square) | out_of_range(squares)
        if bits(unsafe):
            row_unit, query_unit = _magnitudes(batch, query)
            dot, row_square, query_square = products(batch, query, row_unit, query_unit)
            similarity = select(unsafe, ratio(dot, sqrt(row_square * query_square)), similarity)
        return minimum(maximum(1.0 - similarity, 0.0), 2.0)

    return angle


cosine_distance, correlation = _angle(_as_given), _angle(_centred)


@inline
def inner_product(batch: Batch, query: Span, params: Span) -> Vector:
    dot = _as_given(batch, query, filled(1.0), filled(1.0))[0]
    unsafe = ~(abs(dot) < np.inf)
    if bits(unsafe):
        row_unit, query_unit = _magnitudes(batch, query)
        rescaled = _as_given(batch, query, row_unit, query_unit)[0]
        rescaled = rescaled * minimum(row_unit, query_unit) * maximum(row_unit, query_unit)
        dot = select(unsafe, rescaled, dot)
    return 0.0 - dot


@inline
def haversine(batch: Batch, query: Span, params: Span) -> Vector:
    latitude = column(batch, 0)
    north, east = sine(0.5 * (latitude - query[0])), sine(0.5 * (column(batch, 1) - query[1]))
    half_chord = north * north + cosine(latitude) * cosine(filled(query[0])) * east * east
    return 2.0 * arcsine(sqrt(minimum(maximum(half_chord, 0.0), 1.0)))


# Other metrics on numbers


@inline
def _quadratic_form(batch: Batch, query: Span, matrix: Span, unit: Vector) -> Vector:
    width, form = len(query), filled(0.0)
    for axis in range(width):
        mixed = filled(0.0)
        for other in range(width):
            mixed += difference(batch, query, matrix, other) / unit * matrix[axis * width + other]
        form += mixed * (difference(batch, query, matrix, axis) / unit)
    return form


@inline
def mahalanobis(batch: Batch, query: Span, params: Span) -> Vector:
    form = _quadratic_form(batch, query, params, filled(1.0))
    distances, unsafe = sqrt(form), out_of_range(form)
    if bits(unsafe):
        unit = chebyshev(batch, query, params)
        form, rounding = _quadratic_form(batch, query, params, unit), 0.0
        for axis in range(len(query)):
            rounding += 1e-9 * abs(params[axis * (len(query) + 1)])
        if bits(form < -rounding):
            raise ValueError(
                "VI is not positive semi-definite: a squared distance came out negative"
            )
        rescaled = unit * sqrt(maximum(form, 0.0))
        distances = select(unsafe, select(unit < np.inf, rescaled, unit), distances)
    return distances


@inline
def canberra(batch: Batch, query: Span, params: Span) -> Vector:
    sums = filled(0.0)
    for axis in range(len(query)):
        x, y = column(batch, axis), query[axis]
        size = abs(x) + abs(y)
        if bits(size == np.inf):
            shrink = select(size == np.inf, 0.5, 1.0)
            sums += ratio(abs(x * shrink - y * shrink), abs(x * shrink) + abs(y * shrink))
        else:
            sums += ratio(abs(x - y), size)
    return sums


@inline
def _bray_curtis_sums(batch: Batch, query: Span, shrink: float) -> tuple[Vector, Vector]:
    apart = together = filled(0.0)
    for axis in range(len(query)):
        x, y = column(batch, axis) * shrink, query[axis] * shrink
        apart, together = add_magnitude(apart, x - y), together + (abs(x) + abs(y))
    return apart, together


@inline
def bray_curtis(batch: Batch, query: Span, params: Span) -> Vector:
    apart, together = _bray_curtis_sums(batch, query, 1.0)
    distances, unsafe = ratio(apart, together), maximum(apart, together) == np.inf
    if bits(unsafe):
        apart, together = _bray_curtis_sums(batch, query, 2.0**-64)
        distances = select(unsafe, ratio(apart, together), distances)
    return distances


@inline
def _known_difference(batch: Batch, query: Span, params: Span, axis: int) -> Vector:
    gap = difference(batch, query, params, axis)
    return select(gap == gap, gap, 0.0)


_known_euclidean = _root_of_powers(_known_difference, _add_square, _square_root)


@inline
def nan_euclidean(batch: Batch, query: Span, params: Span) -> Vector:
    """Infinite for rows that share no known value, which ranks them last."""
    known = filled(0.0)
    for axis in range(len(query)):
        known += select(abs(difference(batch, query, params, axis)) >= 0, 1.0, 0.0)
    distances = _known_euclidean(batch, query, params) * sqrt(len(query) / known)
    return select(known > 0, distances, np.inf)


@inline
def precomputed(batch: Batch, query: Span, params: Span) -> Vector:
    """Each stored row holds only its own number, and a query holds its distance to each."""
    return gather(query, convert(column(batch, 0), np.int64), 0)
