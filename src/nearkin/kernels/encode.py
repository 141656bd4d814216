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
    prefetch,
    store,
    total,
)
from nearkin.kernels.metrics import TINY
from nearkin.kernels.scan import BASE, INFLATION, ROW_ERROR, ROW_UNIT
from nearkin.kernels.tiles import BYTE_LANES, CHUNK, CHUNK_STEPS, LARGEST_CODE

LANES = 8
UNIT, SQUARE, ERROR = range(3)
# A point this far out could overflow float32. It gets zero codes and an infinite error.
_WILD = 2.0**110
# Rounding moves a chunk by at most 0.5 * sqrt(64) = 4, which keeps its norm within 180.
_LARGEST_CHUNK_NORM = 175.9
_LOOK_AHEAD, _MOST_FETCHED, _LINE = 3, 256, 16
_ROUNDER = np.float32(1.5 * 2**23)  # adding this and taking it away rounds to a whole number
_FLOAT32_ERROR = 2.0**-22  # the rounding of a point to float32, with room to spare
_ERROR_FLOOR = 2.0**-50  # covers everything that underflows


@auto_vectorised
def centre_points(
    points: Span, places: Span, centre: Span, scale: float, centred: Span, facts: Span
) -> None:
    """Write (point − centre) × scale as float32, for the points at ``places``."""
    width, count = len(centre), len(places)
    padded = len(centred) // count
    for row in range(count):
        source, target = (
            part(points, places[row] * width, width),
            part(centred, row * padded, padded),
        )
        ahead = places[min(row + _LOOK_AHEAD, count - 1)] * width
        for axis in range(0, min(width, _MOST_FETCHED), _LINE):
            prefetch(points, ahead + axis)
        store(target, padded - LANES, full(0.0, np.float32, LANES))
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
def _unit_for(point: Span) -> np.float32:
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
def quantise(points: Span, facts: Span, shift: int, codes: Span) -> None:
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
            row_codes[lead] = (1 << shift) - 1 - LARGEST_CODE * int(total(sums))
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
        lane = row % lanes
        start = (row - lane) * steps
        if lanes == BYTE_LANES:  # zipped, for ``widen_unzipped``
            lane = lane & 16 | (lane & 7) << 1 | lane >> 3 & 1
        source, target = part(codes, row * stride, steps), part(strips, start, lanes * steps)
        step = 0
        while step + 1 < steps:
            target[lane], target[lane + lanes] = source[step], source[step + 1]
            lane, step = lane + 2 * lanes, step + 2
        if step < steps:
            target[lane] = source[step]


@kernel
def strip_facts(
    known: Span, lanes: int, unit: float, shrink: float, least: float, facts: Span
) -> None:
    """The rows' side of the scan's test. A ``shrink`` of 0 is for a linear bound.

    Errors are raised to at least ``least`` times the row's length.
    """
    for row in range(len(known) // 3):
        square, error = known[row * 3 + SQUARE], known[row * 3 + ERROR]
        error = np.float32(max(error, (math.sqrt(square) + error) * least) * INFLATION)
        base = square * shrink - np.float64(error) ** 2 if shrink else 0.0
        if not error < np.inf:
            base, error = -np.inf, np.float32(0)
        start = row * 3 - row % lanes * 2
        facts[start + BASE * lanes], facts[start + ROW_ERROR * lanes] = base, error
        facts[start + ROW_UNIT * lanes] = known[row * 3 + UNIT] * unit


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
