"""Greedy k-means++, as rounds of a schedule: draw candidates, try them, choose one, adopt it."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.kmeans.layout import LANES, PANEL, Points, absent_centres, row_of
from nearkin.kernels.kmeans.points import panel_measurer, row_square
from nearkin.kernels.machine.bitmasks import (
    BITMASK_SIZE,
    append_set_bits,
    bits,
    bits_below,
    lowest_bit,
)
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.schedule import HAS_WORKED, Schedule, finish_task, take_task
from nearkin.kernels.machine.spans import Span, part, stack_scratch
from nearkin.kernels.machine.vectors import (
    convert,
    full,
    gather,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    smallest,
    sqrt,
    store,
    total,
)
from nearkin.kernels.scan.encode import gather_groups
from nearkin.kernels.scan.layout import (
    BASE,
    BYTE_LANES,
    GROUP,
    INFLATION,
    ROW_ERROR,
    ROW_UNIT,
    PackedRows,
)
from nearkin.kernels.scan.tiles import byte_tile
from nearkin.kernels.scan.words import as_floats

BLOCK = 1024  # sums are taken per block, so that they do not depend on the threads
_LISTED = BLOCK + LANES
_ADOPTING, _DRAWING, _TRYING = range(3)
_tile = byte_tile("l2")


class Seeding(NamedTuple):
    """The lists with a value per point are filled up to whole blocks, with zero weights."""

    weights: Span  # float32
    nearest: Span  # float32: the squared distance to the nearest centre so far
    owners: Span  # int32: that centre
    helped: Span  # int16: a bit for each candidate that is nearer
    potentials: Span  # float64 per block: the sum of weight × nearest
    gains: Span  # float32 per block and candidate: by how much it would lower the potential
    packed: PackedRows  # the points as the 8-bit filter's rows, if it is used


class Draws(NamedTuple):
    shares: Span  # float64: where each further centre's candidates lie in the potential
    chosen: Span  # int64: the centres' rows, of which the first is given
    candidates: Span  # int64: their rows, and last the position of the best
    panel: Span  # float32: their values
    apart: Span  # float32: each centre's squared distance to the nearest candidate, quartered
    groups: Span  # int32: the candidates as the filter's queries


def new_seeding(
    points: Points, weights: Array, first: int, shares: Array, packed: PackedRows
) -> tuple[Seeding, Draws]:
    blocks, trials = -(-len(weights) // BLOCK), min(shares.shape[1], PANEL)
    lanes, size = LANES if trials <= LANES else PANEL, blocks * BLOCK
    seeding = Seeding(
        weights=np.zeros(size, np.float32),
        nearest=np.zeros(size, np.float32),
        owners=np.zeros(size, np.int32),
        helped=np.zeros(size, np.int16),
        potentials=np.empty(blocks),
        gains=np.zeros((blocks, lanes), np.float32),
        packed=packed,
    )
    seeding.weights[: len(weights)], seeding.helped[: len(weights)] = weights / weights.max(), 1
    return seeding, Draws(
        shares=np.ascontiguousarray(shares[:, :trials]),
        chosen=np.full(len(shares) + 1, first),
        candidates=np.zeros(trials + 1, np.int64),
        panel=absent_centres(lanes, points.padded, lanes),
        apart=np.empty(len(shares), np.float32),
        groups=np.zeros((trials + GROUP) * packed.steps, np.int32),
    )


@inline
def _adopt(points: Points, seeding: Seeding, row: int, bit: int, number: int, block: int) -> None:
    """Make ``row`` the centre of the block's points that have the bit."""
    centre, potential = row_of(points.values, row, points.padded), full(0.0, np.float64, LANES)
    for start in range(block * BLOCK, block * BLOCK + BLOCK, BITMASK_SIZE):
        bitmask = bits(load(seeding.helped, start, BITMASK_SIZE) & bit != 0)
        while bitmask:
            index, bitmask = start + lowest_bit(bitmask), bitmask & bitmask - 1
            point = row_of(points.values, index, points.padded)
            seeding.nearest[index], seeding.owners[index] = row_square(point, centre), number
    for first in range(block * BLOCK, block * BLOCK + BLOCK, LANES):
        terms = load(seeding.weights, first, LANES) * load(seeding.nearest, first, LANES)
        potential += convert(terms, np.float64)
    seeding.potentials[block] = total(potential)


@inline
def _row_at(seeding: Seeding, left: float, count: int) -> int:
    """The row at which the potential reaches so much."""
    block = 0
    while block + 1 < len(seeding.potentials) and seeding.potentials[block] < left:
        left, block = left - seeding.potentials[block], block + 1
    row = block * BLOCK
    while row + 1 < count and seeding.weights[row] * seeding.nearest[row] < left:
        left, row = left - seeding.weights[row] * seeding.nearest[row], row + 1
    return row


@inline
def _may_be_helped(points: Points, seeding: Seeding, draws: Draws, first: int) -> int:
    """Of a panel's points, those that the 8-bit filter cannot put beyond every candidate."""
    packed, trials, steps = seeding.packed, len(draws.candidates) - 1, seeding.packed.steps
    if first >= len(packed.places):
        return 0
    panel, terms = (
        part(packed.panels, first * steps, BYTE_LANES * steps),
        part(packed.row_terms, first * 3, BYTE_LANES * 3),
    )
    units, widest = load(terms, ROW_UNIT * BYTE_LANES, BYTE_LANES), np.float32(0)
    least = full(np.inf, np.float32, BYTE_LANES)
    for leader in range(0, trials, GROUP):
        values = _tile(
            panel, part(draws.groups, leader * steps, GROUP * steps), steps, packed.shift
        )
        for member in range(GROUP):
            if leader + member < trials:
                own = points.codes.terms[draws.candidates[leader + member]]
                least = minimum(
                    least, multiply_add(as_floats(values[member]) * units, own.gain, own.square)
                )
                widest = max(widest, np.float32(own.error))
    errors = load(terms, ROW_ERROR * BYTE_LANES, BYTE_LANES)
    limits = (sqrt(load(seeding.nearest, first, BYTE_LANES)) + widest) * np.float32(
        INFLATION + points.rounding
    )
    return bits(
        least + load(terms, BASE * BYTE_LANES, BYTE_LANES) < limits * (limits + errors + errors)
    )


@inline
def _every_point(points: Points, seeding: Seeding, draws: Draws, first: int) -> int:
    return (1 << BYTE_LANES) - 1


@cache
def seeder(lanes: int, is_filtered: bool) -> Kernel:
    """The seeding kernel, for up to ``lanes`` candidates a round."""
    may_be_helped = _may_be_helped if is_filtered else _every_point
    squares_to = panel_measurer(lanes)

    @inline
    def draw(points: Points, seeding: Seeding, draws: Draws, known: int) -> None:
        trials, whole = len(draws.candidates) - 1, 0.0
        for block in range(len(seeding.potentials)):
            whole += seeding.potentials[block]
        for trial in range(trials):
            left = draws.shares[(known - 1) * trials + trial] * whole
            row = draws.candidates[trial] = _row_at(seeding, left, len(points.errors))
            for axis in range(points.width):
                draws.panel[axis * lanes + trial] = points.values[row * points.padded + axis]
        if len(draws.groups):
            gather_groups(
                points.codes.groups,
                part(draws.candidates, 0, trials),
                seeding.packed.steps,
                draws.groups,
            )
        for centre in range(known):
            point = row_of(points.values, draws.chosen[centre], points.padded)
            draws.apart[centre] = smallest(squares_to(point, points.width, draws.panel)) / 4

    @inline
    def try_candidates(points: Points, seeding: Seeding, draws: Draws, block: int) -> None:
        """A candidate twice as far from a point's centre as the point is cannot be nearer."""
        listed, count, padded = stack_scratch(np.int32, _LISTED), 0, points.padded
        for start in range(block * BLOCK, block * BLOCK + BLOCK, BITMASK_SIZE):
            bitmask = 0
            for first in range(start, start + BITMASK_SIZE, LANES):
                owners = convert(load(seeding.owners, first, LANES), np.int64)
                is_near = gather(draws.apart, owners, 0) < load(seeding.nearest, first, LANES)
                bitmask |= bits(is_near) << first - start
            store(seeding.helped, start, full(0, np.int16, BITMASK_SIZE))
            for first in range(0, BITMASK_SIZE, BYTE_LANES):
                panel = ((1 << BYTE_LANES) - 1) << first
                if bitmask & panel:
                    bitmask &= (
                        ~panel | may_be_helped(points, seeding, draws, start + first) << first
                    )
            if bitmask:
                count = append_set_bits(listed, count, bitmask, start, BITMASK_SIZE)
        gains = full(0.0, np.float32, lanes)
        for position in range(count):
            index, ahead = listed[position], listed[min(position + 2, count - 1)]
            for axis in range(0, padded, 16):
                prefetch(points.values, ahead * padded + axis)
            squares = squares_to(row_of(points.values, index, padded), points.width, draws.panel)
            nearest = seeding.nearest[index]
            seeding.helped[index] = bits_below(squares, nearest)
            gains = multiply_add(maximum(nearest - squares, 0.0), seeding.weights[index], gains)
        store(seeding.gains, block * lanes, gains)

    @inline
    def choose(seeding: Seeding, draws: Draws, known: int) -> None:
        sums, gains = full(0.0, np.float64, lanes), stack_scratch(np.float64, lanes)
        for first in range(0, len(seeding.gains), lanes):
            sums += convert(load(seeding.gains, first, lanes), np.float64)
        store(gains, 0, sums)
        best, trials = 0, len(draws.candidates) - 1
        for trial in range(trials):
            best = trial if gains[trial] > gains[best] else best
        draws.chosen[known], draws.candidates[trials] = draws.candidates[best], best

    @kernel
    def seed(schedule: Schedule, points: Points, seeding: Seeding, draws: Draws, tasks: int) -> int:
        """Do up to so many tasks, and return why no more."""
        blocks, shares = len(seeding.potentials), schedule.starts[1]
        for _ in range(tasks):
            round_, phase, task = take_task(schedule)
            if phase < 0:
                return phase
            own = range(blocks * task // shares, blocks * (task + 1) // shares)
            if phase == _ADOPTING:
                best = draws.candidates[len(draws.candidates) - 1]
                for block in own:
                    if round_ == 0 or seeding.gains[block * lanes + best] > 0:
                        _adopt(points, seeding, draws.chosen[round_], 1 << best, round_, block)
            elif phase == _DRAWING:
                draw(points, seeding, draws, round_ + 1)
            elif phase == _TRYING:
                for block in own:
                    try_candidates(points, seeding, draws, block)
            else:
                choose(seeding, draws, round_ + 1)
            finish_task(schedule, phase > _TRYING and round_ + 2 == len(draws.chosen))
        return HAS_WORKED

    return seed
