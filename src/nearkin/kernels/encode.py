"""Turning rows into what the tiles read, with a bound on what is lost.

Rows here are padded with zeros to whole vectors. For an exact point P and its stand-in x̂ (the unit
times the codes), each encoder writes the facts UNIT, SQUARE ≈ ‖x̂‖² and ERROR ≥ ‖P − x̂‖.
"""

import math

import numpy as np

from nearkin.kernels.machine.compiler import auto_vectorised, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch, view
from nearkin.kernels.machine.vectors import (
    convert,
    full,
    largest,
    load,
    maximum,
    multiply_add,
    power_of_two,
    store,
    total,
)
from nearkin.kernels.metrics import TINY
from nearkin.kernels.tiles import CHUNK, CHUNK_STEPS, LARGEST_CODE

LANES = 8
UNIT, SQUARE, ERROR = range(3)
# A point this far out could overflow float32. It gets zero codes and an infinite error.
_WILD = 2.0**110
# Rounding moves a chunk by at most 0.5 * sqrt(64) = 4, which keeps its norm within 181.
_LARGEST_CHUNK_NORM = 176.9
_ROUNDER = np.float32(1.5 * 2**23)  # adding this and taking it away rounds to a whole number
_FLOAT32_ERROR = 2.0**-22  # the rounding of a point to float32, with room to spare
_ERROR_FLOOR = 2.0**-50  # covers everything that underflows


@auto_vectorised
def centre_points(
    points: Span, centre: Span, scale: float, centred: Span, facts: Span
) -> None:
    """Write (point − centre) × scale as float32. ``centred`` starts as zeros."""
    width, count = len(centre), len(facts) // 3
    padded = len(centred) // count
    for row in range(count):
        source, target = part(points, row * width, width), part(centred, row * padded, padded)
        for axis in range(width):
            target[axis] = (source[axis] - centre[axis]) * scale
        squares = full(0.0, np.float64, LANES)
        for first in range(0, padded, LANES):
            values = convert(load(target, first, LANES), np.float64)
            squares = multiply_add(values, values, squares)
        square = total(squares)
        error = math.sqrt(square) * _FLOAT32_ERROR + _ERROR_FLOOR
        if not square < _WILD:
            square, error = 0.0, np.inf
            for axis in range(width):
                target[axis] = 0.0
        facts[row * 3 + UNIT], facts[row * 3 + SQUARE], facts[row * 3 + ERROR] = 1.0, square, error


@inline
def _unit_for(point: Span) -> float:
    """The finest unit that keeps each code, and each chunk's norm, within its limit."""
    widest, longest = full(0.0, np.float32, LANES), np.float32(0)
    for start in range(0, len(point), CHUNK):
        squares = full(0.0, np.float32, LANES)
        for first in range(start, min(start + CHUNK, len(point)), LANES):
            values = load(point, first, LANES)
            widest, squares = maximum(widest, abs(values)), multiply_add(values, values, squares)
        longest = max(longest, total(squares))
    unit = max(largest(widest) / LARGEST_CODE, math.sqrt(longest) / _LARGEST_CHUNK_NORM)
    return np.float32(max(unit, _ERROR_FLOOR))


@kernel
def quantise(points: Span, facts: Span, codes: Span) -> None:
    """Turn float32 points into int16 steps of two codes, and bring their facts up to date."""
    count = len(facts) // 3
    padded, steps = len(points) // count, len(codes) // count
    for row in range(count):
        point, row_codes = part(points, row * padded, padded), part(codes, row * steps, steps)
        unit = _unit_for(point)
        squares = residuals = full(0.0, np.float32, LANES)
        for start in range(0, padded, CHUNK):
            lead, length = start // CHUNK * CHUNK_STEPS, min(CHUNK, padded - start)
            pairs = view(part(row_codes, lead + 1, length // 2), np.int8)
            sums = full(0.0, np.float32, LANES)
            for first in range(0, length, LANES):
                values = load(point, start + first, LANES) * (1 / unit)
                rounded = (values + _ROUNDER) - _ROUNDER
                store(pairs, first, convert(convert(rounded, np.int32), np.int8))
                sums, squares = sums + rounded, multiply_add(rounded, rounded, squares)
                residuals = multiply_add(values - rounded, values - rounded, residuals)
            row_codes[lead] = -LARGEST_CODE * int(total(sums))
        # The residual is itself rounded: relatively in its sum, and by the division's error.
        lost = math.sqrt(total(residuals)) * unit * (1 + (padded + 8) * _FLOAT32_ERROR)
        lost += math.sqrt(facts[row * 3 + SQUARE]) * _FLOAT32_ERROR + _ERROR_FLOOR
        facts[row * 3 + UNIT] = unit
        facts[row * 3 + SQUARE] = np.float64(total(squares)) * unit * unit
        facts[row * 3 + ERROR] += lost


@kernel
def interleave(codes: Span, stride: int, steps: int, lanes: int, strips: Span) -> None:
    """Lay rows of ``stride`` codes out as strips of ``lanes`` rows, keeping the first ``steps``."""
    for row in range(len(codes) // stride):
        source, start = part(codes, row * stride, steps), row // lanes * lanes * steps + row % lanes
        for step in range(steps):
            strips[start + step * lanes] = source[step]


@auto_vectorised
def unit_rows(rows: Span, width: int, is_centred: bool, units: Span) -> None:
    """Scale each row to length 1, after centring it as the correlation distance does."""
    tail = scratch(np.float64, LANES)
    whole = width // LANES * LANES
    for start in range(0, len(rows), width):
        row, unit = part(rows, start, width), part(units, start, width)
        for lane in range(LANES):
            tail[lane] = row[whole + lane] if whole + lane < width else 0.0
        widest = maximum(abs(load(tail, 0, LANES)), TINY)
        for first in range(0, whole, LANES):
            widest = maximum(widest, abs(convert(load(row, first, LANES), np.float64)))
        shrink, mean = 1 / largest(power_of_two(widest)), 0.0
        if is_centred:
            for axis in range(width):
                mean += row[axis] * shrink - row[0] * shrink
            mean = row[0] * shrink + mean / width
        for axis in range(width):
            unit[axis] = row[axis] * shrink - mean
        squares = full(0.0, np.float64, LANES)
        for first in range(0, whole, LANES):
            squares = multiply_add(load(unit, first, LANES), load(unit, first, LANES), squares)
        square = total(squares)
        for axis in range(whole, width):
            square += unit[axis] * unit[axis]
        shrink = 1 / math.sqrt(square) if square else 0.0
        for axis in range(width):
            unit[axis] *= shrink
