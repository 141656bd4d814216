"""Greedy k-means++, as rounds of a schedule: draw candidates, try them, choose one, adopt it."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.kernels.assign import LANES, Points, row_of, row_square, strip_measurer
from nearkin.kernels.lists import MARKS, append_marked
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.marks import bits, bits_below, lowest_bit
from nearkin.kernels.machine.spans import Span, scratch
from nearkin.kernels.machine.vectors import (
    convert,
    full,
    gather,
    load,
    maximum,
    multiply_add,
    prefetch,
    smallest,
    store,
    total,
)
from nearkin.kernels.waiting import HAS_WORKED, Schedule, finish_task, take_task

BLOCK = 1024  # sums are taken per block, so that they do not depend on the threads
_LISTED = BLOCK + LANES
_ADOPTING, _DRAWING, _TRYING = range(3)


class Seeding(NamedTuple):
    """The lists with a value per point are filled up to whole blocks, with zero weights."""

    weights: Span  # float32
    nearest: Span  # float32: the squared distance to the nearest centre so far
    owners: Span  # int32: that centre
    helped: Span  # int16: a bit for each candidate that is nearer
    potentials: Span  # float64 per block: the sum of weight × nearest
    gains: Span  # float32 per block and candidate: by how much it would lower the potential


class Draws(NamedTuple):
    shares: (
        Span  # float64: for each centre but the first, where its candidates lie in the potential
    )
    chosen: Span  # int64: the centres' rows, of which the first is given
    candidates: Span  # int64: their rows, and last the position of the best
    strip: Span  # float32: their values
    apart: Span  # float32: each centre's squared distance to the nearest candidate, quartered


@inline
def _adopt(points: Points, seeding: Seeding, row: int, bit: int, number: int, block: int) -> None:
    """Make ``row`` the centre of the block's points that have the bit."""
    centre, potential = row_of(points.values, row, points.padded), full(0.0, np.float64, LANES)
    for start in range(block * BLOCK, block * BLOCK + BLOCK, MARKS):
        marks = bits(load(seeding.helped, start, MARKS) & bit != 0)
        while marks:
            index, marks = start + lowest_bit(marks), marks & marks - 1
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


@cache
def seeder(lanes: int) -> Kernel:
    """For up to so many candidates a round."""
    squares_to = strip_measurer(lanes)

    @inline
    def draw(points: Points, seeding: Seeding, draws: Draws, known: int) -> None:
        trials, whole = len(draws.candidates) - 1, 0.0
        for block in range(len(seeding.potentials)):
            whole += seeding.potentials[block]
        for trial in range(trials):
            left = draws.shares[(known - 1) * trials + trial] * whole
            row = draws.candidates[trial] = _row_at(seeding, left, len(points.errors))
            for axis in range(points.width):
                draws.strip[axis * lanes + trial] = points.values[row * points.padded + axis]
        for centre in range(known):
            point = row_of(points.values, draws.chosen[centre], points.padded)
            draws.apart[centre] = smallest(squares_to(point, points.width, draws.strip)) / 4

    @inline
    def try_candidates(points: Points, seeding: Seeding, draws: Draws, block: int) -> None:
        """A candidate twice as far from a point's centre as the point is cannot be nearer."""
        listed, count, padded = scratch(np.int32, _LISTED), 0, points.padded
        for start in range(block * BLOCK, block * BLOCK + BLOCK, MARKS):
            marks = 0
            for first in range(start, start + MARKS, LANES):
                owners = convert(load(seeding.owners, first, LANES), np.int64)
                is_near = gather(draws.apart, owners, 0) < load(seeding.nearest, first, LANES)
                marks |= bits(is_near) << first - start
            store(seeding.helped, start, full(0, np.int16, MARKS))
            if marks:
                count = append_marked(listed, count, marks, start, MARKS)
        gains = full(0.0, np.float32, lanes)
        for position in range(count):
            index, ahead = listed[position], listed[min(position + 2, count - 1)]
            for axis in range(0, padded, 16):
                prefetch(points.values, ahead * padded + axis)
            squares = squares_to(row_of(points.values, index, padded), points.width, draws.strip)
            nearest = seeding.nearest[index]
            seeding.helped[index] = bits_below(squares, nearest)
            gains = multiply_add(maximum(nearest - squares, 0.0), seeding.weights[index], gains)
        store(seeding.gains, block * lanes, gains)

    @inline
    def choose(seeding: Seeding, draws: Draws, known: int) -> None:
        sums, gains = full(0.0, np.float64, lanes), scratch(np.float64, lanes)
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
