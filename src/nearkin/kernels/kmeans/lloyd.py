"""Lloyd's iterations, as rounds of a schedule: move the centres, assign the points, sum the rows.

Labels are exact, and each sum takes its rows in their order, so the result does not depend on how
the points are divided among threads.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.kernels.kmeans.filtered import assign_filtered
from nearkin.kernels.kmeans.hamerly import assign_hamerly
from nearkin.kernels.kmeans.layout import PANEL, Bounds, Centres, Changes, Manner, Points, Scratch
from nearkin.kernels.kmeans.sums import Sums, add_layers, move_rows
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.schedule import HAS_WORKED, Schedule, finish_task, take_task
from nearkin.kernels.machine.spans import Span, part, view
from nearkin.kernels.machine.vectors import convert, full, load, multiply_add, store, total

_MOVING, _ASSIGNING = range(2)
_LANES = 4
_ROUNDED_UP, _FLOOR = 1 + 2.0**-22, 1e-37  # for storing a total in float32
_INFLATION = 1 + 2.0**-20


class Iterations(NamedTuple):
    upcoming: Span  # float64: the next centres
    changes: Changes
    changed: Span  # int64: how many in each block
    block_size: int  # a multiple of 64
    first_by_cluster: int  # the round from which points are taken cluster by cluster
    max_rounds: int
    tolerance: float
    rounds: Span  # int64: one number, written at the end


@inline
def _square_apart(left: Span, right: Span) -> float:
    sums, rest, whole = full(0.0, np.float64, _LANES), 0.0, len(left) & -_LANES
    for first in range(0, whole, _LANES):
        gaps = load(left, first, _LANES) - load(right, first, _LANES)
        sums = multiply_add(gaps, gaps, sums)
    for axis in range(whole, len(left)):
        rest += (left[axis] - right[axis]) * (left[axis] - right[axis])
    return total(sums) + rest


@inline
def _goes_on(centres: Centres, sums: Sums, iterations: Iterations, width: int) -> bool:
    """Write the means, and say if nothing about the round calls for a decision by the caller."""
    changed = 0
    for block in range(len(iterations.changed)):
        changed += iterations.changed[block]
    for cluster in range(centres.size):
        totals = part(sums.totals, cluster * (width + 1), width + 1)
        mean, weight = part(iterations.upcoming, cluster * width, width), totals[width]
        if not (changed and weight > 0):
            return False
        for first in range(0, width & -_LANES, _LANES):
            store(mean, first, load(totals, first, _LANES) / weight)
        for axis in range(width & -_LANES, width):
            mean[axis] = totals[axis] / weight
    shift = _square_apart(iterations.upcoming, view(centres.exact.values, np.float64))
    return shift > iterations.tolerance * _INFLATION


@inline
def _move_centres(points: Points, centres: Centres, upcoming: Span, has_panels: bool) -> None:
    width, padded, farthest = points.width, points.padded, 0.0
    for cluster in range(centres.size):
        new = part(upcoming, cluster * width, width)
        old = part(view(centres.exact.values, np.float64), cluster * width, width)
        values, square = part(centres.values, cluster * padded, padded), 0.0
        squares = full(0.0, np.float64, _LANES)
        for first in range(0, width & -_LANES, _LANES):
            some = load(new, first, _LANES)
            steps = (some - load(old, first, _LANES)) * points.scale
            scaled = (some - load(points.origin, first, _LANES)) * points.scale
            squares = multiply_add(steps, steps, squares)
            store(old, first, some)
            store(values, first, convert(scaled, np.float32))
        for axis in range(width & -_LANES, width):
            square += ((new[axis] - old[axis]) * points.scale) ** 2
            old[axis], values[axis] = new[axis], (new[axis] - points.origin[axis]) * points.scale
        for axis in range(width if has_panels else 0):
            place = (cluster & -PANEL) * padded + axis * PANEL + cluster % PANEL
            centres.panels[place] = values[axis]
        move = math.sqrt(square + total(squares)) * _INFLATION
        centres.moved[cluster] = (centres.moved[cluster] + move) * _ROUNDED_UP + _FLOOR
        farthest = max(farthest, move)
    centres.any_moved[0] = (centres.any_moved[0] + farthest) * _ROUNDED_UP + _FLOOR


@cache
def iterator(is_filtered: bool) -> Kernel:
    assign = assign_filtered if is_filtered else assign_hamerly

    @kernel
    def iterate(
        schedule: Schedule,
        iterations: Iterations,
        points: Points,
        centres: Centres,
        bounds: Bounds,
        sums: Sums,
        scratch: Scratch,
        tasks: int,
    ) -> int:
        """Do up to so many tasks, and return why no more."""
        size = iterations.block_size
        count = len(points.errors)
        summers = schedule.starts[3] - schedule.starts[2]
        for _ in range(tasks):
            round_, phase, task = take_task(schedule)
            if phase < 0:
                return phase
            is_last = False
            if phase == _MOVING:
                iterations.rounds[0] = round_
                if round_ and summers:
                    add_layers(sums)
                is_last = round_ == iterations.max_rounds or (
                    round_ > 0 and not _goes_on(centres, sums, iterations, points.width)
                )
                if not is_last:
                    _move_centres(points, centres, iterations.upcoming, len(centres.panels) > 0)
            elif phase == _ASSIGNING:
                start, stop = task * size, min(task * size + size, count)
                for word in range(start >> 6, stop + 63 >> 6):
                    iterations.changes.bitmask[word] = 0
                manner = Manner(round_ >= iterations.first_by_cluster, summers == 0)
                iterations.changed[task] = assign(
                    points, centres, bounds, start, stop, iterations.changes, manner, scratch
                )
            else:
                ranges = summers // (len(sums.high) // len(sums.totals))  # of clusters, per layer
                layer, which = divmod(task, ranges)
                own = centres.size * which // ranges, centres.size * (which + 1) // ranges
                move_rows(sums, layer, iterations.changes, bounds.labels, own)
            finish_task(schedule, is_last)
        return HAS_WORKED

    return iterate
