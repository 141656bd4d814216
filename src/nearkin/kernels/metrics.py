"""Each metric's one exact function: float64, summed left to right, across a batch of rows.

A formula takes a batch, a query and the metric's parameters, and returns a vector of distances.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.marks import bits
from nearkin.kernels.machine.spans import Span, from_line_start, view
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
    store,
)
from nearkin.kernels.norms import add_magnitude, add_mismatch, add_square, keep_largest
from nearkin.kernels.rows import BATCH, Asking, Rows, Ruler, batch_at, dense_query, transpose

Formula = Callable[..., Vector]

TINY, HUGE = float(np.finfo(np.float64).smallest_normal), float(np.finfo(np.float64).max)
_MOST_MULTIPLIED = 64

Batch: TypeAlias = Span  # rows, laid out column by column


@inline
def column(batch: Batch, axis: int) -> Vector:
    return convert(load(batch, axis * BATCH, BATCH), np.float64)


@inline
def lanes(value: float) -> Vector:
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
    return difference(batch, query, params, axis) if _weight(params, axis) else lanes(0.0)


@inline
def _add_square(so_far: Vector, term: Vector, params: Span, axis: int) -> Vector:
    return add_square(so_far, term)


@inline
def _square_root(sums: Vector, params: Span) -> Vector:
    return sqrt(sums)


@inline
def _add_power(so_far: Vector, term: Vector, params: Span, axis: int) -> Vector:
    exponent, weight, base = params[0], _weight(params, axis), abs(term)
    if exponent > _MOST_MULTIPLIED or exponent != int(exponent):
        return so_far + weight * power(base, exponent)
    product = base
    for _ in range(int(exponent) - 1):
        product *= base
    return so_far + weight * product


@inline
def _root(sums: Vector, params: Span) -> Vector:
    return sqrt(sums) if params[0] == 2 else power(sums, 1 / params[0])


def _fold(term: Formula, step: Formula) -> Formula:
    @inline
    def folded(batch: Batch, query: Span, params: Span) -> Vector:
        so_far = lanes(0.0)
        for axis in range(len(query)):
            so_far = step(so_far, term(batch, query, params, axis))
        return so_far

    return folded


def _root_of_powers(term: Formula, add: Formula, root: Formula) -> Formula:
    widest = _fold(term, keep_largest)

    @inline
    def rooted(batch: Batch, query: Span, params: Span) -> Vector:
        sums = lanes(0.0)
        for axis in range(len(query)):
            sums = add(sums, term(batch, query, params, axis), params, axis)
        distances, unsafe = root(sums, params), out_of_range(sums)
        if not bits(unsafe):
            return distances
        unit = widest(batch, query, params)
        if not bits(unsafe & (unit > 0)):
            return distances
        sums = lanes(0.0)
        for axis in range(len(query)):
            sums = add(sums, term(batch, query, params, axis) / unit, params, axis)
        rescaled = select((unit > 0) & (unit < np.inf), unit * root(sums, params), unit)
        return select(unsafe, rescaled, distances)

    return rooted


_mismatches = _fold(difference, add_mismatch)


@inline
def _hamming(batch: Batch, query: Span, params: Span) -> Vector:
    return _mismatches(batch, query, params) / len(query)


# Angles and products


@inline
def _products(batch: Batch, query: Span, row_form: Any, query_form: Any) -> Any:
    """x·y, x·x and y·y after each side is divided by its unit and moved by its mean."""
    dot = row_square = query_square = lanes(0.0)
    for axis in range(len(query)):
        x = column(batch, axis) / row_form[0] - row_form[1]
        y = query[axis] / query_form[0] - query_form[1]
        dot, row_square, query_square = dot + x * y, row_square + x * x, query_square + y * y
    return dot, row_square, query_square


@inline
def _magnitudes(batch: Batch, query: Span) -> tuple[Vector, Vector]:
    """Units that bring each row and the query near 1: powers of two, so dividing is exact."""
    of_rows = of_query = lanes(TINY)
    for axis in range(len(query)):
        of_rows = keep_largest(of_rows, column(batch, axis))
        of_query = keep_largest(of_query, lanes(query[axis]))
    return power_of_two(of_rows), power_of_two(of_query)


@inline
def _as_given(batch: Batch, query: Span, row_unit: Vector, query_unit: Vector) -> Any:
    return _products(batch, query, (row_unit, lanes(0.0)), (query_unit, lanes(0.0)))


@inline
def _centred(batch: Batch, query: Span, row_unit: Vector, query_unit: Vector) -> Any:
    # Means are taken from the first value, which makes a constant row exactly zero.
    row_first, query_first = column(batch, 0) / row_unit, query[0] / query_unit
    row_sum = query_sum = lanes(0.0)
    for axis in range(len(query)):
        row_sum += column(batch, axis) / row_unit - row_first
        query_sum += query[axis] / query_unit - query_first
    row_mean, query_mean = row_first + row_sum / len(query), query_first + query_sum / len(query)
    return _products(batch, query, (row_unit, row_mean), (query_unit, query_mean))


def _angle(products: Formula) -> Formula:
    @inline
    def angle(batch: Batch, query: Span, params: Span) -> Vector:
        dot, row_square, query_square = products(batch, query, lanes(1.0), lanes(1.0))
        squares = row_square * query_square
        similarity = dot / sqrt(squares)
        unsafe = out_of_range(row_square) | out_of_range(query_square) | out_of_range(squares)
        if bits(unsafe):
            row_unit, query_unit = _magnitudes(batch, query)
            dot, row_square, query_square = products(batch, query, row_unit, query_unit)
            similarity = select(unsafe, ratio(dot, sqrt(row_square * query_square)), similarity)
        return minimum(maximum(1.0 - similarity, 0.0), 2.0)

    return angle


@inline
def _inner_product(batch: Batch, query: Span, params: Span) -> Vector:
    dot = _as_given(batch, query, lanes(1.0), lanes(1.0))[0]
    unsafe = ~(abs(dot) < np.inf)
    if bits(unsafe):
        row_unit, query_unit = _magnitudes(batch, query)
        rescaled = _as_given(batch, query, row_unit, query_unit)[0]
        rescaled = rescaled * minimum(row_unit, query_unit) * maximum(row_unit, query_unit)
        dot = select(unsafe, rescaled, dot)
    return 0.0 - dot


@inline
def _haversine(batch: Batch, query: Span, params: Span) -> Vector:
    latitude = column(batch, 0)
    north, east = sine(0.5 * (latitude - query[0])), sine(0.5 * (column(batch, 1) - query[1]))
    half_chord = north * north + cosine(latitude) * cosine(lanes(query[0])) * east * east
    return 2.0 * arcsine(sqrt(minimum(maximum(half_chord, 0.0), 1.0)))


# Other metrics on numbers


@inline
def _quadratic_form(batch: Batch, query: Span, matrix: Span, unit: Vector) -> Vector:
    width, form = len(query), lanes(0.0)
    for axis in range(width):
        mixed = lanes(0.0)
        for other in range(width):
            mixed += difference(batch, query, matrix, other) / unit * matrix[axis * width + other]
        form += mixed * (difference(batch, query, matrix, axis) / unit)
    return form


_chebyshev = _fold(difference, keep_largest)


@inline
def _mahalanobis(batch: Batch, query: Span, params: Span) -> Vector:
    form = _quadratic_form(batch, query, params, lanes(1.0))
    distances, unsafe = sqrt(form), out_of_range(form)
    if bits(unsafe):
        unit = _chebyshev(batch, query, params)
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
def _canberra(batch: Batch, query: Span, params: Span) -> Vector:
    sums = lanes(0.0)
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
    apart = together = lanes(0.0)
    for axis in range(len(query)):
        x, y = column(batch, axis) * shrink, query[axis] * shrink
        apart, together = add_magnitude(apart, x - y), together + (abs(x) + abs(y))
    return apart, together


@inline
def _bray_curtis(batch: Batch, query: Span, params: Span) -> Vector:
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
def _nan_euclidean(batch: Batch, query: Span, params: Span) -> Vector:
    """Infinite for rows that share no known value, which ranks them last."""
    known = lanes(0.0)
    for axis in range(len(query)):
        known += select(abs(difference(batch, query, params, axis)) >= 0, 1.0, 0.0)
    distances = _known_euclidean(batch, query, params) * sqrt(len(query) / known)
    return select(known > 0, distances, np.inf)


# Metrics on truth values, where any non-zero number is true

BOOLEAN = ("jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")


@inline
def _boolean(batch: Batch, query: Span, params: Span) -> Vector:
    """``params[0]`` is the metric's position in ``BOOLEAN``."""
    both = in_row = lanes(0.0)
    in_query, width = 0.0, len(query)
    for axis in range(width):
        x, y = select(column(batch, axis) != 0, 1.0, 0.0), 1.0 if query[axis] else 0.0
        both, in_row, in_query = both + x * y, in_row + x, in_query + y
    row_only, query_only = in_row - both, in_query - both
    one = row_only + query_only
    if params[0] == 0:
        return ratio(one, one + both)
    if params[0] == 1:
        return ratio(one, one + 2 * both)
    if params[0] == 2:
        return 2 * one / (width + one)
    if params[0] == 3:
        return (width - both) / width
    if params[0] == 4:
        return ratio(2 * one, both + 2 * one)
    crossed = row_only * query_only
    return ratio(2 * crossed, both * (width - both - one) + crossed)


@inline
def _precomputed(batch: Batch, query: Span, params: Span) -> Vector:
    """Each stored row holds only its own number, and a query holds its distance to each."""
    return gather(query, convert(column(batch, 0), np.int64), 0)


FORMULAS: dict[str, Formula] = {
    "euclidean": _root_of_powers(difference, _add_square, _square_root),
    "sqeuclidean": _fold(difference, add_square),
    "manhattan": _fold(difference, add_magnitude),
    "chebyshev": _chebyshev,
    "minkowski": _root_of_powers(_weighty_difference, _add_power, _root),
    "weighted_chebyshev": _fold(_weighty_difference, keep_largest),
    "hamming": _hamming,
    "cosine": _angle(_as_given),
    "correlation": _angle(_centred),
    "inner_product": _inner_product,
    "haversine": _haversine,
    "mahalanobis": _mahalanobis,
    "canberra": _canberra,
    "braycurtis": _bray_curtis,
    "nan_euclidean": _nan_euclidean,
    "boolean": _boolean,
    "precomputed": _precomputed,
}


@cache
def dense_measure(name: str, dtype: type) -> Kernel:
    """The kernel behind ``rows.measure`` for dense rows of ``dtype``."""
    formula = FORMULAS[name]

    @kernel
    def measure(ruler: Ruler, queries: Rows, asking: Asking, places: Span, distances: Span) -> None:
        rows, point = ruler.rows, dense_query(queries, asking.start)
        values, batch = view(rows.values, dtype), view(from_line_start(queries.room), dtype)
        for first in range(0, len(places), BATCH):
            starts = batch_at(places, first) * rows.row_step
            if rows.column_step == 1:
                upcoming = batch_at(places, first + BATCH) * rows.row_step
                transpose(values, starts, upcoming, ruler.width, batch, BATCH)
            else:
                for axis in range(ruler.width):
                    store(batch, axis * BATCH, gather(values, starts, axis * rows.column_step))
            for query in range(asking.start, asking.stop):
                if asking.stop - asking.start > 1:
                    point = dense_query(queries, query)
                place = (query - asking.start) * asking.stride + first
                store(distances, place, formula(batch, point, ruler.params))

    return measure
