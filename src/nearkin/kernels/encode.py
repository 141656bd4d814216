"""Turning rows into what the tiles read, with a bound on what is lost.

Rows are first laid out as float32 strips, and all later steps work on a strip's rows at once. For
an exact point P and its stand-in x̂ (the unit times the codes), ``known`` has three lists with a
value per row: UNIT, SQUARE ≈ ‖x̂‖² and ERROR ≥ ‖P − x̂‖.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.marks import bits
from nearkin.kernels.machine.spans import Span, from_line_start, part, scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    lane_numbers,
    load,
    maximum,
    minimum,
    power_of_two,
    select,
    sqrt,
    store,
)
from nearkin.kernels.metrics import TINY, Batch, column, lanes
from nearkin.kernels.norms import add_square, keep_largest
from nearkin.kernels.rows import BATCH, batch_at, transpose
from nearkin.kernels.scan import BASE, INFLATION, ROW_ERROR, ROW_UNIT
from nearkin.kernels.tiles import BYTE_LANES, FLOAT_LANES, GROUP
from nearkin.kernels.words import WORD_CODES, lane_of

AS_GIVEN, UNITS, CENTRED_UNITS = range(3)
UNIT, SQUARE, ERROR = range(3)
FLOAT32_ERROR = 2.0**-22  # the rounding of a point to float32, with room to spare
ERROR_FLOOR = 2.0**-50  # covers everything that underflows
# A point this far out could overflow float32. It gets zero codes and an infinite error.
_WILD = 2.0**110
_FETCHED_VALUES = 128  # per lane, ahead of the batch in hand


class Frame(NamedTuple):
    centre: Span
    scale: float
    form: int = AS_GIVEN  # what is made of a row first


@inline
def listed(known: Span, which: int) -> Span:
    return part(known, which * (len(known) // 3), len(known) // 3)


@inline
def _scaled(batch: Batch, axis: int, scaling: tuple[Vector, Vector, Vector]) -> Vector:
    shrink, mean, factor = scaling
    return (column(batch, axis) * shrink - mean) * factor


@inline
def _unit_scaling(batch: Batch, width: int, form: int) -> tuple[Vector, Vector, Vector]:
    """What brings each row to length 1, after centring it as the correlation distance does."""
    widest, mean, squares = lanes(TINY), lanes(0.0), lanes(0.0)
    for axis in range(width):
        widest = keep_largest(widest, column(batch, axis))
    shrink = 1 / power_of_two(widest)
    if form == CENTRED_UNITS:
        for axis in range(width):
            mean += column(batch, axis) * shrink - column(batch, 0) * shrink
        mean = column(batch, 0) * shrink + mean / width
    for axis in range(width):
        squares = add_square(squares, _scaled(batch, axis, (shrink, mean, lanes(1.0))))
    return shrink, mean, select(squares > 0, 1 / sqrt(squares), 0.0)


@kernel
def centre_points(
    points: Span, places: Span, frame: Frame, room: Span, strips: Span, known: Span
) -> None:
    """Write (point − centre) × scale for the points at ``places``. The last fills the strips up."""
    centre, scale, form = frame
    width, batch = len(centre), view(from_line_start(room), points)
    ahead = BATCH * max(_FETCHED_VALUES // (width + 16), 1)
    for first in range(0, len(known) // 3, BATCH):
        starts, upcoming = batch_at(places, first) * width, batch_at(places, first + ahead) * width
        transpose(points, starts, upcoming, width, batch, BATCH)
        target, squares = (first & -FLOAT_LANES) * width + (first & BATCH), lanes(0.0)
        scaling = _unit_scaling(batch, width, form) if form else (squares, squares, squares)
        for axis in range(width):
            values = _scaled(batch, axis, scaling) if form else column(batch, axis)
            values = (values - centre[axis]) * scale
            store(strips, target + axis * FLOAT_LANES, convert(values, np.float32))
            squares += values * values
        is_tame = squares < _WILD
        for axis in range(width if bits(~is_tame) else 0):
            place = target + axis * FLOAT_LANES
            store(strips, place, select(is_tame, load(strips, place, BATCH), 0.0))
        errors = sqrt(squares) * FLOAT32_ERROR + ERROR_FLOOR
        store(listed(known, UNIT), first, lanes(1.0))
        store(listed(known, SQUARE), first, select(is_tame, squares, 0.0))
        store(listed(known, ERROR), first, select(is_tame, errors, np.inf))


@kernel
def regroup(strips: Span, steps: int, width: int, count: int, groups: Span) -> None:
    """Copy the first rows of strips ``width`` lanes wide into groups, as unsigned words."""
    twice = 0x10001 if width == BYTE_LANES and WORD_CODES == 2 else 1
    for row in range(count):
        lane, member = row & width - 1, row % GROUP
        source, target = (row - lane) * steps, (row - member) * steps + member
        if width == BYTE_LANES:
            lane = lane_of(lane)
        for step in range(steps):
            groups[target + step * GROUP] = strips[source + lane + step * width] * twice


class Terms(NamedTuple):
    """How what is known of a row enters the scan's test."""

    unit: float  # of a tile's values
    of_square: float  # in the base
    of_squared_error: float  # likewise
    least_error: float  # as a share of the row's length


@kernel
def strip_facts(known: Span, width: int, terms: Terms, facts: Span) -> None:
    """The rows' side of the scan's test, for strips ``width`` lanes wide."""
    for first in range(0, len(known) // 3, BATCH):
        squares = load(listed(known, SQUARE), first, BATCH)
        errors = load(listed(known, ERROR), first, BATCH)
        if terms.least_error:
            errors = maximum((sqrt(squares) + errors) * terms.least_error, errors)
        errors = convert(convert(errors * INFLATION, np.float32), np.float64)
        bases = squares * terms.of_square + errors * errors * terms.of_squared_error
        bases = select(errors < np.inf, bases, -np.inf)
        errors = select(errors < np.inf, errors, 0.0)
        start = first * 3 - (first & width - 1) * 2
        units = load(listed(known, UNIT), first, BATCH) * terms.unit
        store(facts, start + BASE * width, convert(bases, np.float32))
        store(facts, start + ROW_ERROR * width, convert(errors, np.float32))
        store(facts, start + ROW_UNIT * width, convert(units, np.float32))


@kernel
def unit_rows(rows: Span, width: int, form: int, room: Span, units: Span) -> None:
    """Write each row at length 1, as float64."""
    count, batch = len(rows) // width, view(from_line_start(room), rows)
    found = scratch(np.float64, BATCH)
    for first in range(0, count, BATCH):
        starts = minimum(lane_numbers(np.int64, BATCH) + first, count - 1) * width
        transpose(rows, starts, starts, width, batch, BATCH)
        scaling = _unit_scaling(batch, width, form)
        for axis in range(width):
            store(found, 0, _scaled(batch, axis, scaling))
            for lane in range(min(BATCH, count - first)):
                units[(first + lane) * width + axis] = found[lane]
