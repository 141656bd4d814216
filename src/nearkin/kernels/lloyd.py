"""Lloyd's iterations, as rounds of a schedule: move the centres, assign the points, sum the rows.

Blocks of points do not depend on the number of threads, and each cluster's rows are added in the
order of the blocks, so neither does the result.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.kernels.assign import STRIP, Bounds, Centres, Changes, Manner, Points, Room
from nearkin.kernels.assign_narrow import assign_narrow
from nearkin.kernels.assign_wide import assign_wide
from nearkin.kernels.clusters import Sums, move_rows
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, view
from nearkin.kernels.machine.vectors import convert, full, load, multiply_add, store, total
from nearkin.kernels.waiting import HAS_WORKED, Schedule, finish_task, take_task

_MOVING, _ASSIGNING = range(2)
_LANES = 4
_ROUNDED_UP, _FLOOR = 1 + 2.0**-22, 1e-37  # for storing a total in float32
_INFLATION = 1 + 2.0**-20


class Course(NamedTuple):
    upcoming: Span  # float64: the next centres
    changes: Changes  # each block's, from the block's first point on
    changed: Span  # int64: how many in each block
    block_size: int
    first_by_cluster: int  # the round from which points are taken cluster by cluster
    most_rounds: int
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
def _goes_on(centres: Centres, sums: Sums, course: Course, width: int) -> bool:
    """Write the means, and say if nothing about the round calls for a decision by the caller."""
    changed = 0
    for block in range(len(course.changed)):
        changed += course.changed[block]
    for cluster in range(centres.size):
        high = part(sums.high, cluster * (width + 1), width + 1)
        low = part(sums.low, cluster * (width + 1), width + 1)
        mean, weight = part(course.upcoming, cluster * width, width), high[width] + low[width]
        if not (changed and weight > 0):
            return False
        for first in range(0, width & -_LANES, _LANES):
            store(mean, first, (load(high, first, _LANES) + load(low, first, _LANES)) / weight)
        for axis in range(width & -_LANES, width):
            mean[axis] = (high[axis] + low[axis]) / weight
    shift = _square_apart(course.upcoming, view(centres.exact.values, np.float64))
    return shift > course.tolerance * _INFLATION


@inline
def _move_centres(points: Points, centres: Centres, upcoming: Span, has_strips: bool) -> None:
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
        for axis in range(width if has_strips else 0):
            place = (cluster & -STRIP) * padded + axis * STRIP + cluster % STRIP
            centres.strips[place] = values[axis]
        move = math.sqrt(square + total(squares)) * _INFLATION
        centres.moved[cluster] = (centres.moved[cluster] + move) * _ROUNDED_UP + _FLOOR
        farthest = max(farthest, move)
    centres.any_moved[0] = (centres.any_moved[0] + farthest) * _ROUNDED_UP + _FLOOR


@cache
def iterator(is_wide: bool) -> Kernel:
    assign = assign_wide if is_wide else assign_narrow

    @kernel
    def iterate(
        schedule: Schedule,
        course: Course,
        points: Points,
        centres: Centres,
        bounds: Bounds,
        sums: Sums,
        room: Room,
        tasks: int,
    ) -> int:
        """Do up to so many tasks, and return why no more."""
        size = course.block_size
        count = len(points.errors)
        summers = schedule.starts[3] - schedule.starts[2]
        for _ in range(tasks):
            round_, phase, task = take_task(schedule)
            if phase < 0:
                return phase
            is_last = False
            if phase == _MOVING:
                course.rounds[0] = round_
                is_last = round_ == course.most_rounds or (
                    round_ > 0 and not _goes_on(centres, sums, course, points.width)
                )
                if not is_last:
                    _move_centres(points, centres, course.upcoming, len(centres.strips) > 0)
            elif phase == _ASSIGNING:
                start, stop = task * size, min(task * size + size, count)
                changes = _changes_from(course.changes, start, stop - start)
                manner = Manner(round_ >= course.first_by_cluster, summers == 0)
                course.changed[task] = assign(
                    points, centres, bounds, start, stop, changes, manner, room
                )
            else:
                own = centres.size * task // summers, centres.size * (task + 1) // summers
                for block in range(len(course.changed)):
                    changes = _changes_from(course.changes, block * size, course.changed[block])
                    move_rows(sums, changes, bounds.labels, own)
            finish_task(schedule, is_last)
        return HAS_WORKED

    return iterate


@inline
def _changes_from(changes: Changes, start: int, count: int) -> Changes:
    return Changes(part(changes.points, start, count), part(changes.labels, start, count))
