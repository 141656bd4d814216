"""Register tiles: five queries against a strip of rows, in float32 or in bytes.

A strip is stored step by step, so each step is one vector with a lane per row. A float32 step is a
coordinate. A byte step is two coordinates, and steps come in chunks led by a correction:

    correction, pair 0, pair 1, ... pair 31, correction, pair 32, ...
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.instructions import byte_products
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import Vector, convert, full, load, multiply_add, store
from nearkin.kernels.norms import STEPS

GROUP = 5
FLOAT_LANES, BYTE_LANES = 16, 32
CHUNK = 64  # coordinates
CHUNK_STEPS = 1 + CHUNK // 2
# Query codes are raised by this much to be unsigned; 2 * 180 * 90 cannot saturate int16.
LARGEST_CODE = 90


@inline
def _add_product(so_far: Vector, rows: Vector, query: float) -> Vector:
    return multiply_add(rows, query, so_far)


@inline
def _add_byte_products(so_far: Vector, rows: Vector, query: int) -> Vector:
    return so_far + byte_products(query, rows)


def _group_sums(accumulate: Callable[..., Vector], lanes: int) -> Callable[..., Any]:
    @inline
    def sums(strip: Span, group: Span, start: int, stop: int, initial: Vector) -> Any:
        first = second = third = fourth = fifth = initial
        for step in range(start, stop):
            rows, queries = load(strip, step * lanes, lanes), part(group, step * GROUP, GROUP)
            first = accumulate(first, rows, queries[0])
            second = accumulate(second, rows, queries[1])
            third = accumulate(third, rows, queries[2])
            fourth = accumulate(fourth, rows, queries[3])
            fifth = accumulate(fifth, rows, queries[4])
        return first, second, third, fourth, fifth

    return sums


def _of_difference(step: Callable[..., Vector]) -> Callable[..., Vector]:
    @inline
    def accumulate(so_far: Vector, rows: Vector, query: float) -> Vector:
        return step(so_far, rows - query)

    return accumulate


@cache
def float_tile(norm: str) -> Callable[..., None]:
    """Products for "l2" and "dot"; for other norms, the distances themselves."""
    accumulate = _add_product if norm in ("l2", "dot") else _of_difference(STEPS[norm])
    sums_of = _group_sums(accumulate, FLOAT_LANES)

    @inline
    def tile(strip: Span, group: Span, steps: int, values: Span) -> None:
        sums = sums_of(strip, group, 0, steps, full(0.0, np.float32, FLOAT_LANES))
        store(values, 0, sums[0])
        store(values, FLOAT_LANES, sums[1])
        store(values, 2 * FLOAT_LANES, sums[2])
        store(values, 3 * FLOAT_LANES, sums[3])
        store(values, 4 * FLOAT_LANES, sums[4])

    return tile


_byte_sums = _group_sums(_add_byte_products, BYTE_LANES)


@inline
def _widen(values: Span, member: int, sums: Vector, is_first: bool) -> None:
    wide = convert(sums, np.float32)
    if not is_first:
        wide += load(values, member * BYTE_LANES, BYTE_LANES)
    store(values, member * BYTE_LANES, wide)


@inline
def byte_tile(strip: Span, group: Span, steps: int, values: Span) -> None:
    """Products of codes.

    The int16 sums may wrap on the way. Each chunk of codes has a norm of at most 181, so by
    Cauchy-Schwarz the true sum is within 181² < 2¹⁵, and the wrapped sum ends up equal to it. The
    correction takes away what raising the query's codes added.
    """
    for start in range(0, steps, CHUNK_STEPS):
        correction = load(strip, start * BYTE_LANES, BYTE_LANES)
        sums = _byte_sums(strip, group, start + 1, min(start + CHUNK_STEPS, steps), correction)
        _widen(values, 0, sums[0], start == 0)
        _widen(values, 1, sums[1], start == 0)
        _widen(values, 2, sums[2], start == 0)
        _widen(values, 3, sums[3], start == 0)
        _widen(values, 4, sums[4], start == 0)
