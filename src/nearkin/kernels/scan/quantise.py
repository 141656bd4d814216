"""Turning float32 panels into byte panels, and adding what that loses to each row's error."""

import numpy as np

from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    store,
)
from nearkin.kernels.scan.encode import ERROR_FLOOR, FLOAT32_ERROR, stats_of
from nearkin.kernels.scan.layout import BYTE_LANES, ERROR, FLOAT_LANES, SQUARE, UNIT
from nearkin.kernels.scan.words import (
    CHUNK,
    CHUNK_STEPS,
    LARGEST_CHUNK_NORM,
    LARGEST_CODE,
    LARGEST_EVEN_CODE,
    QUERY_OFFSET,
    WORD_CODES,
    as_words,
)

_ROUNDER = np.float32(1.5 * 2**23)  # adding this and taking it away rounds to a whole number


@inline
def _zeros() -> Vector:
    return full(0.0, np.float32, FLOAT_LANES)


@inline
def _axis(panel: Span, axis: int) -> Vector:
    """One coordinate of a panel's rows, or zeros past the last."""
    first = axis * FLOAT_LANES
    return load(panel, first, FLOAT_LANES) if first < len(panel) else _zeros()


@inline
def _units_for(panel: Span, width: int) -> Vector:
    """The finest unit that keeps each code, and each chunk's norm, within its limit."""
    widest = longest = _zeros()
    for start in range(0, width, CHUNK):
        squares = _zeros()
        for axis in range(start, min(start + CHUNK, width), 2):
            one, other = _axis(panel, axis), _axis(panel, axis + 1)
            widest = maximum(widest, maximum(abs(one), abs(other)))
            squares += multiply_add(one, one, other * other)
        longest = maximum(longest, squares)
    return maximum(maximum(widest / LARGEST_CODE, sqrt(longest) / LARGEST_CHUNK_NORM), ERROR_FLOOR)


@inline
def _no_codes() -> Vector:
    return full(0, np.int32, FLOAT_LANES)


@inline
def _with_pair(words: Vector, axis: int, low: Vector, high: Vector, raised: int) -> Vector:
    """The words that hold ``axis``, with its code and the next added."""
    low, high = convert(low, np.int32) + raised, convert(high, np.int32) + raised
    pairs = low & 255 | (high & 255) * 256
    return words | pairs * 65536 if axis & WORD_CODES - 1 else pairs


@inline
def _start_of(codes: Span, count: int, first: int) -> int:
    return (first & -BYTE_LANES) * (len(codes) // count) + (first & FLOAT_LANES)


@kernel
def quantise(panels: Span, width: int, shift: int, raised: int, stats: Span, codes: Span) -> None:
    """Turn float32 panels into byte panels, with codes ``raised``, and update ``stats``."""
    count = len(stats) // 3
    for first in range(0, count, FLOAT_LANES):
        panel = part(panels, first * width, FLOAT_LANES * width)
        target = _start_of(codes, count, first)
        units = _units_for(panel, width)
        per_unit, squares, residuals = 1 / units, _zeros(), _zeros()
        for start in range(0, width, CHUNK):
            lead = place = target + start // CHUNK * CHUNK_STEPS * BYTE_LANES
            sums, words = _zeros(), _no_codes()
            for axis in range(start, min(start + CHUNK, width), 2):
                one, other = _axis(panel, axis) * per_unit, _axis(panel, axis + 1) * per_unit
                low, high = (one + _ROUNDER) - _ROUNDER, (other + _ROUNDER) - _ROUNDER
                one, other = one - low, other - high
                words = _with_pair(words, axis, low, high, raised)
                place += BYTE_LANES * (axis & WORD_CODES - 1 == 0)
                store(codes, place, as_words(words))
                sums += low + high
                squares += multiply_add(low, low, high * high)
                residuals += multiply_add(one, one, other * other)
            correction = (1 << shift) - 1 - convert(sums, np.int32) * QUERY_OFFSET
            store(codes, lead, as_words(correction))
        # The residual is itself rounded: relatively in its sum, and by the division's error.
        unit, lengths = (
            convert(units, np.float64),
            load(stats_of(stats, SQUARE), first, FLOAT_LANES),
        )
        lost = sqrt(convert(residuals, np.float64)) * unit * (1 + (width + 8) * FLOAT32_ERROR)
        lost += sqrt(lengths) * FLOAT32_ERROR + ERROR_FLOOR
        store(stats_of(stats, UNIT), first, unit)
        store(stats_of(stats, SQUARE), first, convert(squares, np.float64) * unit * unit)
        store(
            stats_of(stats, ERROR), first, load(stats_of(stats, ERROR), first, FLOAT_LANES) + lost
        )


@inline
def _clipped_code(values: Vector) -> Vector:
    return (minimum(maximum(values, -LARGEST_EVEN_CODE), LARGEST_EVEN_CODE) + _ROUNDER) - _ROUNDER


@kernel
def quantise_evenly(panels: Span, width: int, shift: int, stats: Span, codes: Span) -> None:
    """``quantise`` for the Manhattan norm: every unit is 1, and SQUARE is the sum of the codes."""
    count = len(stats) // 3
    for first in range(0, count, FLOAT_LANES):
        panel = part(panels, first * width, FLOAT_LANES * width)
        sums, residuals, words = _zeros(), _zeros(), _no_codes()
        place = _start_of(codes, count, first) - BYTE_LANES
        for axis in range(0, width, 2):
            if axis % CHUNK == 0:
                place += BYTE_LANES
                store(codes, place, as_words(_no_codes() + ((1 << shift) - 1)))
            one, other = _axis(panel, axis), _axis(panel, axis + 1)
            low, high = _clipped_code(one), _clipped_code(other)
            words = _with_pair(words, axis, low, high, 0)
            place += BYTE_LANES * (axis & WORD_CODES - 1 == 0)
            store(codes, place, as_words(words))
            sums += low + high
            residuals += abs(one - low) + abs(other - high)
        lost = convert(residuals, np.float64) * (1 + (width + 8) * FLOAT32_ERROR)
        store(stats_of(stats, SQUARE), first, convert(sums, np.float64))
        store(
            stats_of(stats, ERROR), first, load(stats_of(stats, ERROR), first, FLOAT_LANES) + lost
        )
