"""Register tiles: five queries against a panel of rows, in float32 or in bytes.

A panel is stored step by step, so each step is one vector with a lane per row. A float32 step is a
coordinate. A byte step is a word of codes, and steps come in chunks led by a correction:

    correction, word 0, word 1, ... word 31, correction, word 32, ...
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nearkin.kernels.distance.norms import STEPS
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.instructions import QUAD_LANES, add_byte_minima, add_byte_products
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import Vector, full, joined, load, multiply_add
from nearkin.kernels.scan.layout import BYTE_LANES, FLOAT_LANES, GROUP
from nearkin.kernels.scan.words import CHUNK, CHUNK_STEPS, WORD, WORD_CODES


@inline
def _add_product(so_far: Vector, rows: Vector, query: float) -> Vector:
    return multiply_add(rows, query, so_far)


@inline
def _add_byte_products(so_far: Vector, rows: Vector, query: int) -> Vector:
    return add_byte_products(so_far, rows, query)


@inline
def _add_byte_minima(so_far: Vector, rows: Vector, query: int) -> Vector:
    return add_byte_minima(so_far, rows, query)


def _group_sums(accumulate: Callable[..., Vector], lanes: int, stride: int) -> Callable[..., Any]:
    @inline
    def advance(sums: Any, panel: Span, group: Span, step: int) -> Any:
        rows, queries = load(panel, step * stride, lanes), part(group, step * GROUP, GROUP)
        return (
            accumulate(sums[0], rows, queries[0]),
            accumulate(sums[1], rows, queries[1]),
            accumulate(sums[2], rows, queries[2]),
            accumulate(sums[3], rows, queries[3]),
            accumulate(sums[4], rows, queries[4]),
        )

    @inline
    def sums_of(panel: Span, group: Span, step: int, stop: int, initial: Vector) -> Any:
        sums = (initial, initial, initial, initial, initial)
        while step + 1 < stop:
            sums = advance(advance(sums, panel, group, step), panel, group, step + 1)
            step += 2
        return advance(sums, panel, group, step) if step < stop else sums

    return sums_of


def _of_difference(step: Callable[..., Vector]) -> Callable[..., Vector]:
    @inline
    def accumulate(so_far: Vector, rows: Vector, query: float) -> Vector:
        return step(so_far, rows - query)

    return accumulate


@cache
def float_tile(norm: str) -> Callable[..., Any]:
    """Products for "l2" and "dot"; for other norms, the distances themselves."""
    accumulate = _add_product if norm in ("l2", "dot") else _of_difference(STEPS[norm])
    sums_of = _group_sums(accumulate, FLOAT_LANES, FLOAT_LANES)

    @inline
    def tile(panel: Span, group: Span, steps: int, shift: int) -> Any:
        return sums_of(panel, group, 0, steps, full(0.0, np.float32, FLOAT_LANES))

    return tile


def chunk_shift(width: int) -> int:
    """Halving each chunk's sum this often makes room for them all in a word."""
    return (-(-width // CHUNK) - 1).bit_length()


@cache
def byte_tile(norm: str) -> Callable[..., Any]:
    """Sums over the codes, in units of 2 ** shift, rounded up: of minima for "l1", else products.

    The correction takes away what raising the query's codes added, and makes the shift round up.
    Sums in int16 may wrap on the way. Their chunks have norms of at most 180, so by Cauchy-Schwarz
    a true sum is within 180² < 2¹⁵ − 256, and the wrapped sum ends up equal to it.
    """
    lanes = QUAD_LANES if WORD_CODES == 4 else BYTE_LANES
    sums_of = _group_sums(
        _add_byte_minima if norm == "l1" else _add_byte_products, lanes, BYTE_LANES
    )

    @inline
    def whole(panel: Span, group: Span, steps: int, shift: int) -> Any:
        """Quads are all one chunk."""
        return sums_of(panel, group, 1, steps, load(panel, 0, lanes))

    @inline
    def by_halves(panel: Span, group: Span, steps: int, shift: int) -> Any:
        low = whole(panel, group, steps, shift)
        high = whole(part(panel, lanes, len(panel) - lanes), group, steps, shift)
        return (
            joined(low[0], high[0]),
            joined(low[1], high[1]),
            joined(low[2], high[2]),
            joined(low[3], high[3]),
            joined(low[4], high[4]),
        )

    if WORD_CODES == 4:
        return whole if lanes == BYTE_LANES else by_halves

    @inline
    def tile(panel: Span, group: Span, steps: int, shift: int) -> Any:
        zero = full(0, WORD, BYTE_LANES)
        totals = (zero, zero, zero, zero, zero)
        start = 0
        while start < steps:
            correction = load(panel, start * BYTE_LANES, BYTE_LANES)
            sums = sums_of(panel, group, start + 1, min(start + CHUNK_STEPS, steps), correction)
            totals = (
                totals[0] + (sums[0] >> shift),
                totals[1] + (sums[1] >> shift),
                totals[2] + (sums[2] >> shift),
                totals[3] + (sums[3] >> shift),
                totals[4] + (sums[4] >> shift),
            )
            start += CHUNK_STEPS
        return totals

    return tile
