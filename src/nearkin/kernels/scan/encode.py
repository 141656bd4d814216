"""Turning rows into what the tiles read, with a bound on what is lost.

Rows are first laid out as float32 panels, and all later steps work on a panel's rows at once. For
an exact point P and its stand-in x̂ (the unit times the codes), ``stats`` has three lists with a
value per row: UNIT, SQUARE ≈ ‖x̂‖² and ERROR ≥ ‖P − x̂‖.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.distance.formulas import TINY, Batch, column, filled
from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.distance.measuring import batch_at, transpose
from nearkin.kernels.distance.norms import add_square, keep_largest
from nearkin.kernels.machine.bitmasks import bits
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, from_line_start, part, stack_scratch, view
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
from nearkin.kernels.scan.layout import (
    BASE,
    BYTE_LANES,
    ERROR,
    FLOAT_LANES,
    GROUP,
    INFLATION,
    ROW_ERROR,
    ROW_UNIT,
    SQUARE,
    UNIT,
)
from nearkin.kernels.scan.words import WORD_CODES, lane_of

AS_GIVEN, UNITS, CENTRED_UNITS = range(3)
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
def stats_of(stats: Span, which: int) -> Span:
    return part(stats, which * (len(stats) // 3), len(stats) // 3)


@inline
def _scaled(batch: Batch, axis: int, scaling: tuple[Vector, Vector, Vector]) -> Vector:
    shrink, mean, factor = scaling
    return (column(batch, axis) * shrink - mean) * factor


@inline
def _unit_scaling(batch: Batch, width: int, form: int) -> tuple[Vector, Vector, Vector]:
    """What brings each row to length 1, after centring it as the correlation distance does."""
    widest, mean, squares = filled(TINY), filled(0.0), filled(0.0)
    for axis in range(width):
        widest = keep_largest(widest, column(batch, axis))
    shrink = 1 / power_of_two(widest)
    if form == CENTRED_UNITS:
        for axis in range(width):
            mean += column(batch, axis) * shrink - column(batch, 0) * shrink
        mean = column(batch, 0) * shrink + mean / width
    for axis in range(width):
        squares = add_square(squares, _scaled(batch, axis, (shrink, mean, filled(1.0))))
    return shrink, mean, select(squares > 0, 1 / sqrt(squares), 0.0)


@kernel
def centre_points(
    points: Span, places: Span, frame: Frame, scratch: Span, panels: Span, stats: Span
) -> None:
    """Write (point − centre) × scale for the points at ``places``. The last fills the panels up."""
    centre, scale, form = frame
    width, batch = len(centre), view(from_line_start(scratch), points)
    ahead = BATCH * max(_FETCHED_VALUES // (width + 16), 1)
    for first in range(0, len(stats) // 3, BATCH):
        starts, upcoming = batch_at(places, first) * width, batch_at(places, first + ahead) * width
        transpose(points, starts, upcoming, width, batch, BATCH)
        target, squares = (first & -FLOAT_LANES) * width + (first & BATCH), filled(0.0)
        scaling = _unit_scaling(batch, width, form) if form else (squares, squares, squares)
        for axis in range(width):
            values = _scaled(batch, axis, scaling) if form else column(batch, axis)
            values = (values - centre[axis]) * scale
            store(panels, target + axis * FLOAT_LANES, convert(values, np.float32))
            squares += values * values
        is_tame = squares < _WILD
        for axis in range(width if bits(~is_tame) else 0):
            place = target + axis * FLOAT_LANES
            store(panels, place, select(is_tame, load(panels, place, BATCH), 0.0))
        errors = sqrt(squares) * FLOAT32_ERROR + ERROR_FLOOR
        store(stats_of(stats, UNIT), first, filled(1.0))
        store(stats_of(stats, SQUARE), first, select(is_tame, squares, 0.0))
        store(stats_of(stats, ERROR), first, select(is_tame, errors, np.inf))


@kernel
def regroup(panels: Span, steps: int, width: int, count: int, groups: Span) -> None:
    """Copy the first rows of panels ``width`` lanes wide into groups, as unsigned words."""
    twice = 0x10001 if width == BYTE_LANES and WORD_CODES == 2 else 1
    for row in range(count):
        lane, member = row & width - 1, row % GROUP
        source, target = (row - lane) * steps, (row - member) * steps + member
        if width == BYTE_LANES:
            lane = lane_of(lane)
        for step in range(steps):
            groups[target + step * GROUP] = panels[source + lane + step * width] * twice


@inline
def gather_groups(groups: Span, chosen: Span, steps: int, gathered: Span) -> None:
    """Make new groups of the chosen members of these."""
    for index in range(len(chosen)):
        source = (chosen[index] - chosen[index] % GROUP) * steps + chosen[index] % GROUP
        target = (index - index % GROUP) * steps + index % GROUP
        for step in range(0, steps * GROUP, GROUP):
            gathered[target + step] = groups[source + step]


class Terms(NamedTuple):
    """How what is known of a row enters the scan's test."""

    unit: float  # of a tile's values
    of_square: float  # in the base
    of_squared_error: float  # likewise
    min_error: float  # as a share of the row's length


@kernel
def write_row_terms(stats: Span, width: int, terms: Terms, row_terms: Span) -> None:
    """The rows' side of the scan's test, for panels ``width`` lanes wide."""
    for first in range(0, len(stats) // 3, BATCH):
        squares = load(stats_of(stats, SQUARE), first, BATCH)
        errors = load(stats_of(stats, ERROR), first, BATCH)
        if terms.min_error:
            errors = maximum((sqrt(squares) + errors) * terms.min_error, errors)
        errors = convert(convert(errors * INFLATION, np.float32), np.float64)
        bases = squares * terms.of_square + errors * errors * terms.of_squared_error
        bases = select(errors < np.inf, bases, -np.inf)
        errors = select(errors < np.inf, errors, 0.0)
        start = first * 3 - (first & width - 1) * 2
        units = load(stats_of(stats, UNIT), first, BATCH) * terms.unit
        store(row_terms, start + BASE * width, convert(bases, np.float32))
        store(row_terms, start + ROW_ERROR * width, convert(errors, np.float32))
        store(row_terms, start + ROW_UNIT * width, convert(units, np.float32))


@kernel
def unit_rows(rows: Span, width: int, form: int, scratch: Span, units: Span) -> None:
    """Write each row at length 1, as float64."""
    count, batch = len(rows) // width, view(from_line_start(scratch), rows)
    found = stack_scratch(np.float64, BATCH)
    for first in range(0, count, BATCH):
        starts = minimum(lane_numbers(np.int64, BATCH) + first, count - 1) * width
        transpose(rows, starts, starts, width, batch, BATCH)
        scaling = _unit_scaling(batch, width, form)
        for axis in range(width):
            store(found, 0, _scaled(batch, axis, scaling))
            for lane in range(min(BATCH, count - first)):
                units[(first + lane) * width + axis] = found[lane]
