"""Sums over clusters: their means, their spread, k-means++ potentials and silhouettes."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.assign import LANES, STRIP, Points, row_square, strip_squares
from nearkin.kernels.encode import ERROR_FLOOR, FLOAT32_ERROR
from nearkin.kernels.lists import MARKS, append_marked
from nearkin.kernels.machine.compiler import auto_vectorised, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    bits_below,
    convert,
    full,
    lane_numbers,
    load,
    maximum,
    multiply_add,
    select,
    smallest,
    sqrt,
    store,
    total,
)
from nearkin.kernels.tree import LEAF_LANES, Tree
from nearkin.kernels.tree_bounds import leaf_keys

SEEDING_BLOCK = 1024  # sums are taken per block, so that they do not depend on the threads
_LISTED = SEEDING_BLOCK + LANES


@auto_vectorised
def centre_rows(rows: Span, centre: Span, scale: float, values: Span, errors: Span) -> None:
    """Write (row − centre) × scale into zeroed, padded float32 rows, with a bound on the rounding.

    A centre is at most as far out as a point plus their distance, so its own error is at most the
    point's plus a share of that distance. The bound is doubled for that.
    """
    width, padded = len(centre), len(values) // len(errors)
    for index in range(len(errors)):
        row, point = part(rows, index * width, width), part(values, index * padded, padded)
        for axis in range(width):
            point[axis] = (row[axis] - centre[axis]) * scale
        squares = full(0.0, np.float32, LANES)
        for first in range(0, padded, LANES):
            squares = multiply_add(load(point, first, LANES), load(point, first, LANES), squares)
        errors[index] = 2 * (np.sqrt(total(squares)) * FLOAT32_ERROR + ERROR_FLOOR)


@auto_vectorised
def move_rows(
    rows: Span,
    weights: Span,
    moved: Span,
    old: Span,
    new: Span,
    mine: Span,
    sums: Span,
    lost: Span,
    members: Span,
) -> None:
    """Take each moved row from its old cluster's sum and add it to its new one's, for ``mine``.

    ``lost`` collects each addition's rounding error, so a row that leaves a cluster leaves no
    trace.
    A sum's last entry is the weight. An old cluster of -1 is none.
    """
    size = len(sums) // len(mine)
    for index in range(2 * len(moved)):
        row, is_leaving = moved[index >> 1], index & 1
        cluster = old[index >> 1] if is_leaving else new[index >> 1]
        if cluster < 0 or not mine[cluster]:
            continue
        weight = -weights[row] if is_leaving else weights[row]
        values = part(rows, row * (size - 1), size - 1)
        high, low = part(sums, cluster * size, size), part(lost, cluster * size, size)
        for axis in range(size - 1):
            _add_exactly(high, low, axis, weight * values[axis])
        _add_exactly(high, low, size - 1, weight)
        members[cluster] += (weight > 0) - (weight < 0)


@inline
def _add_exactly(high: Span, low: Span, index: int, term: float) -> None:
    before = high[index]
    after = before + term
    taken = after - before
    high[index] = after
    low[index] += (before - (after - taken)) + (term - taken)


@kernel
def squares_to_own(rows: Span, labels: Span, centres: Span, squares: Span) -> None:
    """Each row's squared distance to its centre, in float64."""
    width = len(rows) // len(labels)
    whole = width // LANES * LANES
    for index in range(len(labels)):
        row, centre = part(rows, index * width, width), part(centres, labels[index] * width, width)
        sums, square = full(0.0, np.float64, LANES), 0.0
        for first in range(0, whole, LANES):
            gaps = convert(load(row, first, LANES), np.float64) - load(centre, first, LANES)
            sums = multiply_add(gaps, gaps, sums)
        for axis in range(whole, width):
            square += (row[axis] - centre[axis]) * (row[axis] - centre[axis])
        squares[index] = square + total(sums) if whole else square


class Seeding(NamedTuple):
    weights: Span
    nearest: Span  # float32: the squared distance to the nearest centre so far
    owners: Span  # int32: that centre
    helped: Span  # uint16: a bit for each candidate that is nearer
    potentials: Span  # float64 per block: the sum of weight × nearest


@kernel
def try_candidates(
    points: Points, seeding: Seeding, strip: Span, apart: Span, first_block: int, gains: Span
) -> None:
    """Write, per block, by how much each candidate in the strip would lower the potential.

    ``apart`` has each centre's squared distance to the nearest candidate, quartered. A candidate
    twice as far from a point's centre as the point is cannot be nearer.
    """
    listed = scratch(np.int32, _LISTED)
    for block in range(len(gains) // STRIP):
        start, count = (first_block + block) * SEEDING_BLOCK, 0
        stop = min(start + SEEDING_BLOCK, len(seeding.nearest))
        for first in range(start, stop, MARKS):
            length, marks = min(MARKS, stop - first), 0
            for index in range(first, first + length):
                marks |= (apart[seeding.owners[index]] < seeding.nearest[index]) << index - first
                seeding.helped[index] = 0
            count = append_marked(listed, count, marks, first, length)
        sums = full(0.0, np.float32, STRIP)
        for position in range(count):
            index = listed[position]
            squares = strip_squares(
                part(points.values, index * points.padded, points.padded), points.width, strip
            )
            seeding.helped[index] = bits_below(squares, seeding.nearest[index])
            sums = multiply_add(
                maximum(seeding.nearest[index] - squares, 0.0), seeding.weights[index], sums
            )
        store(gains, block * STRIP, sums)


@kernel
def adopt(points: Points, seeding: Seeding, row: int, bit: int, number: int, blocks: Span) -> None:
    """Make ``row`` a centre for the points whose ``helped`` has the bit, in the listed blocks."""
    centre = part(points.values, row * points.padded, points.padded)
    for position in range(len(blocks)):
        start, potential = blocks[position] * SEEDING_BLOCK, 0.0
        for index in range(start, min(start + SEEDING_BLOCK, len(seeding.nearest))):
            if seeding.helped[index] & bit:
                seeding.nearest[index] = row_square(
                    part(points.values, index * points.padded, points.padded), centre
                )
                seeding.owners[index] = number
            potential += seeding.weights[index] * seeding.nearest[index]
        seeding.potentials[blocks[position]] = potential


@kernel
def pick_rows(seeding: Seeding, shares: Span, rows: Span) -> None:
    """The row at each share of the way through the potential."""
    whole = 0.0
    for block in range(len(seeding.potentials)):
        whole += seeding.potentials[block]
    for trial in range(len(shares)):
        left, block = shares[trial] * whole, 0
        while block + 1 < len(seeding.potentials) and seeding.potentials[block] < left:
            left, block = left - seeding.potentials[block], block + 1
        row = block * SEEDING_BLOCK
        while row + 1 < len(seeding.nearest) and seeding.weights[row] * seeding.nearest[row] < left:
            left, row = left - seeding.weights[row] * seeding.nearest[row], row + 1
        rows[trial] = row


_squares = leaf_keys("l2")


@kernel
def summed_distances(columns: Tree, ends: Span, points: Span, sums: Span) -> None:
    """For each point, its total distance to each stretch of the columns' rows."""
    for index in range(len(points) // columns.width):
        point, start = part(points, index * columns.width, columns.width), 0
        for stretch in range(len(ends)):
            so_far = 0.0
            for first in range(start, ends[stretch], LEAF_LANES):
                is_inside = lane_numbers(np.float64, LEAF_LANES) < ends[stretch] - first
                so_far += total(select(is_inside, sqrt(_squares(columns, first, point)), 0.0))
            sums[index * len(ends) + stretch], start = so_far, ends[stretch]


@kernel
def least_squares(points: Points, rows: Span, strip: Span, least: Span) -> None:
    """Each listed row's squared distance to the nearest in a strip."""
    for index in range(len(rows)):
        point = part(points.values, rows[index] * points.padded, points.padded)
        least[index] = smallest(strip_squares(point, points.width, strip))
