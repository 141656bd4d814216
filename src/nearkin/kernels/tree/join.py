"""Radius search in a kd-tree, for a **group** of nearby queries at once.

The rows near the group's box are gathered once, as **candidates**, and put in row order. Each query
then picks its own from them, so its answer needs no sorting. Only their places are listed, which
takes a quarter of the result's memory; distances are measured when it is known where they go.

The tree's keys must be the exact function's own sums, so that a key decides if a row is inside.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Database, Job
from nearkin.kernels.collect.result_sets import excludes_any, is_excluded
from nearkin.kernels.collect.sorting import Pairs
from nearkin.kernels.distance.formulas import TINY
from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.distance.measuring import batch_at, measure
from nearkin.kernels.machine.bitmasks import (
    append_set_bits,
    bits,
    bits_above,
    bits_at_most,
    bits_below,
    count_bits,
    lowest_bit,
    set_lanes,
)
from nearkin.kernels.machine.compiler import Kernel, helper, inline, kernel
from nearkin.kernels.machine.instructions import append_chosen
from nearkin.kernels.machine.spans import Span, part, stack_scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    load,
    prefetch_to_write,
    sqrt,
    store,
)
from nearkin.kernels.tree.bounds import Variant, axis_step, box_step, box_to_box_gaps
from nearkin.kernels.tree.layout import (
    CHILD,
    FAN_OUT,
    LEAF_LANES,
    START,
    STOP,
    Tree,
    bounds_of,
    is_at,
    link,
    links_of,
    slot_of,
    tree_column,
)

LANES = 8
_MAX_GROUP = 128
_GROUP_WIDTH = 1.5  # radii: a wider group shares more work, but has more candidates that miss
_MAX_RANKED, _DIGIT_BITS = 128, 9
_BUCKETS = 1 << _DIGIT_BITS
_RANK_LANES = 16
_WRITTEN = 256  # pairs at a time
_PADDING = 2 * LEAF_LANES
MIN_RADIUS, MAX_RADIUS = 1e-140, 1e140  # whose squares neither underflow nor overflow

# Why a kernel stopped before the last query.
HAS_WORKED, NEEDS_SCRATCH, IS_FULL = range(3)


class Candidates(NamedTuple):
    """One thread's scratch."""

    places: Span  # int32, like the next three
    rows: Span
    spare_places: Span
    spare_rows: Span
    points: Span  # float64 [axis, candidate]
    keys: Span  # float64
    corners: Span  # float64: of the group's box
    nodes: Span  # int32


def new_candidates(tree: Tree, capacity: int) -> Candidates:
    size = capacity + _PADDING
    places, rows, spare_places, spare_rows = np.zeros((4, size), np.int32)
    return Candidates(
        places=places,
        rows=rows,
        spare_places=spare_places,
        spare_rows=spare_rows,
        points=np.zeros((tree.width, size)),
        keys=np.zeros(size),
        corners=np.empty(2 * tree.width),
        nodes=np.empty(len(tree.links) + FAN_OUT, np.int32),
    )


@inline
def _radius(job: Job, query: int) -> float:
    return job.queries.radii[min(query, len(job.queries.radii) - 1)]


@inline
def _largest_key(database: Database, radius: float) -> float:
    """The largest key whose reported distance is at most the radius."""
    if not database.squared:
        return radius
    square = stack_scratch(np.float64, 1)
    square[0] = radius * radius
    steps = view(square, np.int64)  # from each number to the next
    steps[0] += 4
    while math.sqrt(square[0]) > radius:
        steps[0] -= 1
    return square[0]


@inline
def _enclose(job: Job, start: int, width: int, widest: float, corners: Span) -> int:
    """Put a box around the queries from ``start`` on, while it stays small. Returns their end."""
    order, points = job.queries.order, job.queries.points
    for axis in range(width):
        corners[axis] = corners[width + axis] = points[order[start] * width + axis]
    stop, last = start + 1, min(start + _MAX_GROUP, len(order))
    while stop < last:
        point, fits = part(points, order[stop] * width, width), True
        for axis in range(width):
            fits &= max(point[axis] - corners[axis], corners[width + axis] - point[axis]) <= widest
        if not fits:
            break
        for axis in range(width):
            corners[axis] = min(corners[axis], point[axis])
            corners[width + axis] = max(corners[width + axis], point[axis])
        stop += 1
    return stop


@inline
def _rank_by_row(found: Candidates, count: int) -> None:
    """Sort by counting each row's smaller ones, into the spare lists."""
    ranks = stack_scratch(np.int32, _RANK_LANES)
    for first in range(0, count, _RANK_LANES):
        rows, below = load(found.rows, first, _RANK_LANES), full(0, np.int32, _RANK_LANES)
        for other in range(count):
            below -= convert(rows > found.rows[other], np.int32)
        store(ranks, 0, below)
        for lane in range(min(count - first, _RANK_LANES)):
            found.spare_places[ranks[lane]] = found.places[first + lane]
            found.spare_rows[ranks[lane]] = found.rows[first + lane]


@helper
def _sort_by_row(found: Candidates, count: int) -> None:
    rows, places, spare_rows, spare_places = (
        found.rows,
        found.places,
        found.spare_rows,
        found.spare_places,
    )
    is_in_spare = count <= _MAX_RANKED
    if is_in_spare:
        _rank_by_row(found, count)
    else:  # a radix sort, from the last digit
        low = high = rows[0]
        for index in range(count):
            low, high = min(low, rows[index]), max(high, rows[index])
        starts, shift = stack_scratch(np.int32, _BUCKETS), 0
        while (high - low) >> shift:
            for first in range(0, _BUCKETS, _RANK_LANES):
                store(starts, first, full(0, np.int32, _RANK_LANES))
            for index in range(count):
                starts[(rows[index] - low) >> shift & _BUCKETS - 1] += 1
            start = 0
            for bucket in range(min(((high - low) >> shift) + 1, _BUCKETS)):
                starts[bucket], start = start, start + starts[bucket]
            for index in range(count):
                bucket = (rows[index] - low) >> shift & _BUCKETS - 1
                place = starts[bucket]
                spare_rows[place], spare_places[place], starts[bucket] = (
                    rows[index],
                    places[index],
                    place + 1,
                )
            rows, places, spare_rows, spare_places = spare_rows, spare_places, rows, places
            is_in_spare, shift = not is_in_spare, shift + _DIGIT_BITS
    for first in range(0, count if is_in_spare else 0, _RANK_LANES):
        store(found.rows, first, load(found.spare_rows, first, _RANK_LANES))
        store(found.places, first, load(found.spare_places, first, _RANK_LANES))


@inline
def _lay_out(tree: Tree, database: Database, found: Candidates, count: int, in_order: bool) -> int:
    """Drop the excluded candidates, sort the rest if asked, and copy their points side by side."""
    kept = 0 if excludes_any(database) else count
    for index in range(count):
        found.rows[index] = tree.rows[found.places[index]]
    for index in range(count - kept):
        found.places[kept], found.rows[kept] = found.places[index], found.rows[index]
        kept += not is_excluded(database, found.rows[kept])
    if in_order:
        _sort_by_row(found, kept)
    for axis in range(tree.width):
        column, copied = (
            tree_column(tree, axis),
            part(found.points, axis * len(found.keys), len(found.keys)),
        )
        for index in range(kept):
            copied[index] = column[found.places[index]]
    return kept


@cache
def _gatherer(variant: Variant) -> Callable[..., tuple[int, float]]:
    add_ranges, gaps_to = box_step(variant), box_to_box_gaps(variant)

    @inline
    def near_places(tree: Tree, first: int, corners: Span, limit: float) -> int:
        so_far = full(0.0, np.float64, LEAF_LANES)
        for axis in range(tree.width):
            values = convert(load(tree_column(tree, axis), first, LEAF_LANES), np.float64)
            so_far = add_ranges(
                so_far, tree, axis, (values, values), (corners[axis], corners[tree.width + axis])
            )
        return bits_at_most(so_far, limit)

    @helper
    def gather_near(tree: Tree, limit: float, found: Candidates) -> tuple[int, float]:
        """List the places within ``limit`` of the box: -1 of them if there are too many.

        Also returns a side of the last leaf, which tells how dense the rows are.
        """
        node = opened = queued = count = 0
        side = 0.0
        while True:
            is_near = bits_at_most(gaps_to(tree, node, found.corners, 0, 0), limit)
            children = load(links_of(tree, node, CHILD), 0, FAN_OUT)
            branches, leaves = is_near & bits_above(children, 0), is_near & bits_below(children, 0)
            store(found.nodes, queued, set_lanes(branches) + slot_of(node, 0))
            queued += count_bits(branches)
            while leaves:
                child, leaves = lowest_bit(leaves), leaves & leaves - 1
                slot, box = slot_of(node, child), bounds_of(tree, node)
                stop, side = (
                    link(tree, slot, STOP),
                    np.float64(box[tree.width * FAN_OUT + child] - box[child]),
                )
                for first in range(link(tree, slot, START), stop, LEAF_LANES):
                    if count > len(found.keys) - _PADDING:
                        return -1, side
                    bitmask = near_places(tree, first, found.corners, limit)
                    count = append_set_bits(
                        found.places, count, bitmask, first, min(stop - first, LEAF_LANES)
                    )
            if opened == queued:
                return count, side
            node, opened = link(tree, found.nodes[opened], CHILD), opened + 1

    return gather_near


@cache
def _candidate_keys(variant: Variant) -> Callable[..., Vector]:
    add_axis = axis_step(variant)

    @inline
    def keys_of(tree: Tree, found: Candidates, first: int, point: Span) -> Vector:
        so_far = full(0.0, np.float64, LEAF_LANES)
        for axis in range(tree.width):
            gaps = load(found.points, axis * len(found.keys) + first, LEAF_LANES) - point[axis]
            so_far = add_axis(so_far, tree, axis, gaps, gaps)
        return so_far

    return keys_of


@inline
def _first_after(rows: Span, count: int, row: int) -> int:
    """In sorted rows, the position of the first that is above ``row``."""
    low = 0
    while count:
        half = count >> 1
        is_above = rows[low + half] > row
        low, count = (low if is_above else low + half + 1), (half if is_above else count - half - 1)
    return low


@cache
def place_lister(variant: Variant) -> Kernel:
    gather_near, keys_of = _gatherer(variant), _candidate_keys(variant)

    @inline
    def pick(
        tree: Tree, job: Job, query: int, found: Candidates, start: int, stop: int, listed: Span
    ) -> int:
        """Count a query's rows among some candidates, and list their places if there is a list."""
        point, skip = part(job.queries.points, query * tree.width, tree.width), -1
        limit, count = _largest_key(job.database, _radius(job, query)), 0
        if len(job.queries.skips):
            skip = job.queries.skips[query]
        for first in range(start, stop, LEAF_LANES):
            bitmask = bits_at_most(keys_of(tree, found, first, point), limit)
            bitmask &= (
                bits(load(found.rows, first, LEAF_LANES) != skip)
                & (1 << min(stop - first, LEAF_LANES)) - 1
            )
            if len(listed):
                count = append_chosen(listed, count, part(found.places, first, LEAF_LANES), bitmask)
            else:
                count += count_bits(bitmask)
        return count

    @kernel
    def list_places(
        tree: Tree, job: Job, found: Candidates, only_later: bool, listed: Span, budget: int
    ) -> tuple[int, int, int]:
        """Count each query's rows and, unless ``listed`` is empty, list their places in row order.

        With ``only_later``, those are the rows after the one that the query skips. Returns how many
        queries were answered, how many places were listed, and why it stopped.
        """
        order, done, written, side = job.queries.order, 0, 0, 0.0
        while done < len(order) and budget > 0:
            radius = _radius(job, order[done])
            stop = _enclose(job, done, tree.width, max(_GROUP_WIDTH * radius, side), found.corners)
            for position in range(done, stop if len(job.queries.radii) > 1 else done):
                radius = max(radius, _radius(job, order[position]))
            count, side = gather_near(tree, _largest_key(job.database, radius), found)
            if count < 0:
                return done, written, NEEDS_SCRATCH
            count = _lay_out(tree, job.database, found, count, len(listed) > 0)
            while done < stop:
                if len(listed) and written + count + LEAF_LANES > len(listed):
                    return done, written, IS_FULL
                query, rest = order[done], part(listed, written, len(listed) - written)
                start = (
                    _first_after(found.rows, count, job.queries.skips[query]) if only_later else 0
                )
                job.output.counts[query] = picked = pick(
                    tree, job, query, found, start, count, rest
                )
                written += picked if len(listed) else 0
                done, budget = done + 1, budget - count - LEAF_LANES
        return done, written, HAS_WORKED

    return list_places


@cache
def pair_counter(variant: Variant) -> Kernel:
    gather_near, keys_of = _gatherer(variant), _candidate_keys(variant)

    @kernel
    def count_pairs(
        tree: Tree, job: Job, found: Candidates, limits: Span, budget: int
    ) -> tuple[int, int]:
        """Add to each count the pairs within that radius. The radii ascend, and serve all queries.

        Returns how many queries were answered, and why it stopped.
        """
        order, radii, done, side = job.queries.order, job.queries.radii, 0, 0.0
        for index in range(len(radii)):
            limits[index] = _largest_key(job.database, radii[index])
        last, keys = len(radii) - 1, found.keys
        while done < len(order) and budget > 0:
            stop = _enclose(
                job, done, tree.width, max(_GROUP_WIDTH * radii[last], side), found.corners
            )
            count, side = gather_near(tree, limits[last], found)
            if count < 0:
                return done, NEEDS_SCRATCH
            count = _lay_out(tree, job.database, found, count, False)
            block = stack_scratch(np.float64, LEAF_LANES)
            for position in range(done, stop):
                point, inside = (
                    part(job.queries.points, order[position] * tree.width, tree.width),
                    0,
                )
                for first in range(0, count, LEAF_LANES):
                    store(block, 0, keys_of(tree, found, first, point))
                    bitmask = bits_at_most(load(block, 0, LEAF_LANES), limits[last])
                    inside = append_chosen(
                        keys, inside, block, bitmask & (1 << min(count - first, LEAF_LANES)) - 1
                    )
                job.output.counts[last] += inside
                for index in range(last - 1, -1, -1):
                    inside = _keep_within(keys, inside, limits[index])
                    job.output.counts[index] += inside
            done, budget = stop, budget - (stop - done) * (count + LEAF_LANES)
        return done, HAS_WORKED

    return count_pairs


@inline
def _keep_within(keys: Span, count: int, limit: float) -> int:
    """Move the keys within a limit to the front, so that each smaller radius has fewer to see."""
    kept = 0
    for first in range(0, count, LEAF_LANES):
        bitmask = (
            bits_at_most(load(keys, first, LEAF_LANES), limit)
            & (1 << min(count - first, LEAF_LANES)) - 1
        )
        kept = append_chosen(keys, kept, part(keys, first, LEAF_LANES), bitmask)
    return kept


class Numbering(NamedTuple):
    """From an engine's rows to the index's numbers."""

    first: int
    numbers: Span  # int64; empty if they count up from ``first``


@inline
def _copy_to(target: Span, start: int, source: Span, count: int) -> None:
    """Copy no more than ``count`` values, since another thread may own those after."""
    if count < BATCH:
        for index in range(count):
            target[start + index] = source[index]
        return
    for first in range(0, count - BATCH, BATCH):
        store(target, start + first, load(source, first, BATCH))
    store(target, start + count - BATCH, load(source, count - BATCH, BATCH))


@cache
def listed_writer(variant: Variant) -> Kernel:
    add_axis, is_squared = axis_step(variant), variant.norm == "l2"

    @inline
    def measure_listed(tree: Tree, job: Job, query: int, places: Span, distances: Span) -> None:
        """The exact function's own sums, a column at a time, which is quicker for listed rows."""
        values, count = view(stack_scratch(np.float64, _WRITTEN), tree.points), len(places)
        point = part(job.queries.points, query * tree.width, tree.width)
        for first in range(0, count, BATCH):
            store(distances, first, full(0.0, np.float64, BATCH))
        for axis in range(tree.width):
            column, own = tree_column(tree, axis), point[axis]
            for index in range(count):
                values[index] = column[places[index]]
            for first in range(0, count, BATCH):
                gaps = convert(load(values, first, BATCH), np.float64) - own
                store(
                    distances,
                    first,
                    add_axis(load(distances, first, BATCH), tree, axis, gaps, gaps),
                )
        for first in range(0, count if is_squared else 0, BATCH):
            sums = load(distances, first, BATCH)
            store(distances, first, sqrt(sums))
            tiny = bits_below(sums, TINY) & (1 << min(count - first, BATCH)) - 1
            while tiny and is_at(tree, places[first + lowest_bit(tiny)], point):
                tiny &= tiny - 1
            if tiny:  # a square may have underflowed
                some = stack_scratch(np.int64, BATCH)
                store(some, 0, batch_at(places, first))
                measure(
                    job.database.computer,
                    job.queries.rows,
                    query,
                    some,
                    part(distances, first, BATCH),
                )

    @kernel
    def write_listed(
        tree: Tree, job: Job, listed: Span, numbering: Numbering, cursors: Span, pairs: Pairs
    ) -> None:
        """Write each query's rows at its cursor and, unless there are no keys, their distances."""
        order, distances, start = job.queries.order, stack_scratch(np.float64, _WRITTEN), 0
        for position in range(len(order)):
            query, upcoming = order[position], order[min(position + 2, len(order) - 1)]
            for offset in range(0, min(job.output.counts[upcoming], 64), BATCH):
                prefetch_to_write(pairs.items, cursors[upcoming] + offset)
                prefetch_to_write(pairs.keys, cursors[upcoming] + offset)
            count, cursor = job.output.counts[query], cursors[query]
            for first in range(0, count, _WRITTEN):
                places = part(listed, start + first, min(count - first, _WRITTEN))
                items = part(pairs.items, cursor + first, len(places))
                for index in range(len(places)):
                    items[index] = tree.rows[places[index]] + numbering.first
                for index in range(len(places) if len(numbering.numbers) else 0):
                    items[index] = numbering.numbers[items[index] - numbering.first]
                if len(pairs.keys):
                    measure_listed(tree, job, query, places, distances)
                    _copy_to(pairs.keys, cursor + first, distances, len(places))
            start, cursors[query] = start + count, cursor + count

    return write_listed
