"""The k nearest rows for a **packet** of eight nearby queries at once, a query to each lane.

The packet descends the tree as one, nearest child first. Each lane keeps its k + 1 smallest keys in
order, by minima and maxima alone, with a row's place written over the key's last bits. The exact
function then measures the first k. They are the answer if no row with the last key could be as
near. The queries for which that is unclear, as with ties, are left for the general search.

This pays where queries are nearer to each other than to the rows, as between two scans. They then
need the same leaves, and no limit can be guessed well. Elsewhere, most queries are passed over.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.collect.job import Job
from nearkin.kernels.collect.result_sets import (
    ResultSets,
    excludes_any,
    is_excluded,
    key_limit,
    open_result_set,
)
from nearkin.kernels.collect.sorting import Pairs, mend
from nearkin.kernels.distance.formulas import HUGE
from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.distance.measuring import measure
from nearkin.kernels.machine.bitmasks import bits, bits_at_most, count_bits, lowest_bit
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch, view
from nearkin.kernels.machine.vectors import (
    Vector,
    convert,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    prefetch,
    prefetch_to_write,
    reinterpret,
    select,
    smallest,
    store,
)
from nearkin.kernels.tree.bounds import Variant, axis_step, box_step, box_to_box_gaps
from nearkin.kernels.tree.layout import (
    CHILD,
    EQUAL_LEAF,
    FAN_OUT,
    LEAF_LANES,
    START,
    STOP,
    Tree,
    bounds_of,
    link,
    links_of,
    slot_of,
    tree_column,
)
from nearkin.kernels.tree.shortlist import MAX_LISTED_WIDTH

LANES = 8
MAX_K = 48
_MARGIN = 1 + 2.0**-12  # on a limit: more than the place and any filter space's rounding take up
_FLOOR = 2.0**-900  # added to keys, so that none is a subnormal number
_MAX_DEPTH = 32
_MAX_EQUAL = 100  # rows in a leaf of equal ones, of which the general search reads only k
_FAR = 0.2  # of the diagonal of a packet's box
_MIN_PAUSE, _MAX_PAUSE = 8, 400  # queries to pass over after a packet that did not pay
_TOGETHER = 4  # rows

_POINTS, _CORNERS = MAX_LISTED_WIDTH * LANES, 2 * MAX_LISTED_WIDTH
_BEST = (MAX_K + 2) * LANES
_BLOCK = MAX_LISTED_WIDTH * LEAF_LANES
_KEYS = (LEAF_LANES + 1) * LANES
_PENDING = _MAX_DEPTH * FAN_OUT
_MEASURED = MAX_K + 1 + BATCH


class _Packet(NamedTuple):
    points: Span  # [axis, lane]
    corners: Span  # of the box around them
    best: Span  # [rank, lane]: k + 1 marked keys
    k: int
    place_bits: int  # a mask


@inline
def _marked(keys: Span, passed: int, first: int, packet: _Packet) -> Vector:
    """The keys of the first row that passed, with its place over their last bits."""
    index = lowest_bit(passed | 1 << LEAF_LANES)
    whole = reinterpret(minimum(load(keys, index * LANES, LANES), HUGE), np.int64)
    return reinterpret(whole & ~packet.place_bits | first + index, np.float64)


@inline
def _insert(packet: _Packet, keys: Span, passed: int, first: int) -> None:
    """Merge some of a block's keys into each lane's best. Past the block, ``keys`` is huge."""
    while passed:
        a, passed = _marked(keys, passed, first, packet), passed & passed - 1
        b, passed = _marked(keys, passed, first, packet), passed & passed - 1
        c, passed = _marked(keys, passed, first, packet), passed & passed - 1
        d, passed = _marked(keys, passed, first, packet), passed & passed - 1
        for rank in range(0, (packet.k + 1) * LANES, LANES):
            kept = load(packet.best, rank, LANES)
            kept, a = minimum(kept, a), maximum(kept, a)
            kept, b = minimum(kept, b), maximum(kept, b)
            kept, c = minimum(kept, c), maximum(kept, c)
            kept, d = minimum(kept, d), maximum(kept, d)
            store(packet.best, rank, kept)


@inline
def _keep(keys: Span, index: int, row_keys: Vector, limits: Vector) -> int:
    """Store a row's keys, and return its bit if any is within its limit."""
    store(keys, index * LANES, row_keys)
    return (bits(row_keys <= limits) != 0) << index


@inline
def _fetch_upcoming(job: Job, start: int, width: int) -> None:
    order, k = job.queries.order, job.queries.k
    for position in range(start, min(start + LANES, len(order))):
        prefetch(job.queries.points, order[position] * width)
        prefetch_to_write(job.output.distances, order[position] * k)
        prefetch_to_write(job.output.rows, order[position] * k)


@inline
def _load_packet(
    job: Job, result: Any, members: Span, width: int, packet: _Packet, limits: Span
) -> None:
    """Lay the queries out, with the last in any spare lanes, and set their first limits."""
    slacks = job.queries.slacks
    for lane in range(LANES):
        query = members[min(lane, len(members) - 1)]
        open_result_set(job, result, query, 1.0, slacks[query] if len(slacks) else 0.0)
        limits[lane] = min(result.limit * _MARGIN + 2 * _FLOOR, HUGE / 2)
        for axis in range(width):
            packet.points[axis * LANES + lane] = job.queries.points[query * width + axis]
    for axis in range(width):
        values = load(packet.points, axis * LANES, LANES)
        packet.corners[axis], packet.corners[width + axis] = smallest(values), largest(values)
    for rank in range(packet.k + 1):
        store(packet.best, rank * LANES, full(np.inf, np.float64, LANES))


@inline
def _answer(job: Job, result: Any, query: int, packet: _Packet, lane: int, limit: float) -> bool:
    """Measure a lane's first k rows, and write them out if they are proven to be the answer."""
    found = Pairs(stack_scratch(np.float64, _MEASURED), stack_scratch(np.int64, _MEASURED))
    marks, slacks, count = view(packet.best, np.int64), job.queries.slacks, 0
    while count < packet.k and packet.best[count * LANES + lane] <= limit:
        found.items[count] = marks[count * LANES + lane] & packet.place_bits
        count += 1
    if count:
        measure(
            job.database.computer, job.queries.rows, query, part(found.items, 0, count), found.keys
        )
    open_result_set(job, result, query, 1.0, slacks[query] if len(slacks) else 0.0)
    kept, k, are_in = count, job.queries.k, True
    for index in range(count):
        row = found.items[index] = job.database.rows[found.items[index]]
        are_in &= (found.keys[index] <= result.worst) & (row != result.skip)
    if not are_in:
        kept = 0
        for index in range(count):
            if found.keys[index] <= result.worst and found.items[index] != result.skip:
                found.keys[kept], found.items[kept] = found.keys[index], found.items[index]
                kept += 1
    mend(found, kept, kept * kept)
    # No other row has a key below this, once the mark and the floor are taken off.
    others = (
        min(packet.best[count * LANES + lane], limit) * (1 - 2.0**-51 * (packet.place_bits + 8))
        - _FLOOR
    )
    if (
        not key_limit(job.database, result, found.keys[k - 1] if kept >= k else result.worst)
        < others
    ):
        return False
    for index in range(k):
        is_found = index < kept
        job.output.distances[query * k + index] = found.keys[index] if is_found else np.inf
        job.output.rows[query * k + index] = found.items[index] if is_found else -1
    return True


@cache
def packet_search(variant: Variant) -> Kernel:
    add_axis, add_ranges, gaps_to = axis_step(variant), box_step(variant), box_to_box_gaps(variant)

    @inline
    def add_row(so_far: Vector, tree: Tree, axis: int, own: Vector, value: float) -> Vector:
        return add_axis(so_far, tree, axis, value - own, value - own)

    @inline
    def read_block(
        tree: Tree, job: Job, first: int, size: int, packet: _Packet, limits: Vector
    ) -> None:
        """Merge in the rows of up to a block of places that are within any lane's limit."""
        block, keys = stack_scratch(np.float64, _BLOCK), stack_scratch(np.float64, _KEYS)
        for axis in range(tree.width):
            values = convert(load(tree_column(tree, axis), first, LEAF_LANES), np.float64)
            is_listed = lane_numbers(np.int64, LEAF_LANES) < size
            store(block, axis * LEAF_LANES, select(is_listed, values, np.nan))
        for index in range(size if excludes_any(job.database) else 0):
            if is_excluded(job.database, tree.rows[first + index]):
                for axis in range(tree.width):
                    block[axis * LEAF_LANES + index] = np.nan  # which passes no test
        passed = 0
        for index in range(0, size, _TOGETHER):
            a = b = c = d = full(_FLOOR, np.float64, LANES)
            for axis in range(tree.width):
                own, rows = (
                    load(packet.points, axis * LANES, LANES),
                    part(block, axis * LEAF_LANES + index, _TOGETHER),
                )
                a, b = add_row(a, tree, axis, own, rows[0]), add_row(b, tree, axis, own, rows[1])
                c, d = add_row(c, tree, axis, own, rows[2]), add_row(d, tree, axis, own, rows[3])
            passed |= _keep(keys, index, a, limits) | _keep(keys, index + 1, b, limits)
            passed |= _keep(keys, index + 2, c, limits) | _keep(keys, index + 3, d, limits)
        store(keys, LEAF_LANES * LANES, full(HUGE, np.float64, LANES))
        _insert(packet, keys, passed, first)

    @inline
    def is_near(tree: Tree, node: int, child: int, packet: _Packet, limits: Vector) -> bool:
        box, so_far = bounds_of(tree, node), full(0.0, np.float64, LANES)
        for axis in range(tree.width):
            own = load(packet.points, axis * LANES, LANES)
            sides = box[axis * FAN_OUT + child], box[(tree.width + axis) * FAN_OUT + child]
            so_far = add_ranges(so_far, tree, axis, sides, (own, own))
        return bits(so_far <= limits) != 0

    @inline
    def open_node(tree: Tree, node: int, packet: _Packet) -> Vector:
        is_used = load(links_of(tree, node, CHILD), 0, FAN_OUT) != 0
        return select(is_used, gaps_to(tree, node, packet.corners, 0, 0), np.inf)

    @inline
    def descend(tree: Tree, job: Job, packet: _Packet, limits: Vector) -> tuple[Vector, int]:
        """Returns the final limits, which are 0 if it gave up, and the steps."""
        nodes, pending = stack_scratch(np.int64, _MAX_DEPTH), stack_scratch(np.float64, _PENDING)
        nodes[0], depth, steps, widest = 0, 0, 0, largest(limits)
        store(pending, 0, open_node(tree, 0, packet))
        while depth >= 0:
            node, gaps = nodes[depth], load(pending, depth * FAN_OUT, FAN_OUT)
            nearest = smallest(gaps)
            if not nearest <= widest:
                depth -= 1
                continue
            child = lowest_bit(bits_at_most(gaps, nearest))
            store(
                pending,
                depth * FAN_OUT,
                select(lane_numbers(np.int64, FAN_OUT) == child, np.inf, gaps),
            )
            if not is_near(tree, node, child, packet, limits):
                continue
            slot = slot_of(node, child)
            kind, start, stop = (
                link(tree, slot, CHILD),
                link(tree, slot, START),
                link(tree, slot, STOP),
            )
            if depth + 1 == _MAX_DEPTH or (kind == EQUAL_LEAF and stop - start > _MAX_EQUAL):
                return full(0.0, np.float64, LANES), steps
            if kind > 0:
                depth += 1
                nodes[depth] = kind
                store(pending, depth * FAN_OUT, open_node(tree, kind, packet))
                continue
            for first in range(start, stop, LEAF_LANES):
                read_block(tree, job, first, min(stop - first, LEAF_LANES), packet, limits)
                kth = load(packet.best, (packet.k - 1) * LANES, LANES)
                limits, steps = minimum(kth * _MARGIN, limits), steps + 1
            widest = largest(limits)
        return limits, steps

    @inline
    def is_far(tree: Tree, packet: _Packet, limits: Vector) -> bool:
        """Whether the queries are farther from every row than from each other."""
        extent = full(0.0, np.float64, LANES)
        for axis in range(tree.width):
            side = full(packet.corners[tree.width + axis] - packet.corners[axis], np.float64, LANES)
            extent = add_axis(extent, tree, axis, side * _FAR, side * _FAR)
        return (
            count_bits(bits(minimum(load(packet.best, 0, LANES), limits) >= extent)) >= LANES // 2
        )

    @kernel
    def search(
        tree: Tree,
        job: Job,
        results: ResultSets,
        cell_sizes: Span,
        answered: Span,
        budget: int,
        must_try: bool,
    ) -> int:
        """Answer and mark queries until ``budget`` steps are spent, and return how far it got.

        ``cell_sizes`` has, where each cell of nearby queries starts in the order, its size.
        """
        order, result, limits = (
            job.queries.order,
            results.states[0],
            stack_scratch(np.float64, LANES),
        )
        packet = _Packet(
            points=stack_scratch(np.float64, _POINTS),
            corners=stack_scratch(np.float64, _CORNERS),
            best=stack_scratch(np.float64, _BEST),
            k=job.queries.k + (len(job.queries.skips) > 0),
            place_bits=(1 << int(math.log2(tree.stride)) + 1) - 1,
        )
        done = next_try = pause = 0
        while done < len(order) and budget > 0:
            cell_end = min(done + max(cell_sizes[done], 1), len(order))
            while next_try <= done < cell_end:
                rest = cell_end - done
                members = part(
                    order, done, (rest - 1) // ((rest - 1) // LANES + 1) + 1
                )  # an equal share
                _fetch_upcoming(job, done + len(members), tree.width)
                _load_packet(job, result, members, tree.width, packet, limits)
                final, steps = descend(tree, job, packet, load(limits, 0, LANES))
                store(limits, 0, final)
                clear = 0
                for lane in range(len(members)):
                    answered[done + lane] = _answer(
                        job, result, members[lane], packet, lane, limits[lane]
                    )
                    clear += answered[done + lane]
                done, budget = done + len(members), budget - steps
                is_paying = must_try or (2 * clear > len(members) and is_far(tree, packet, final))
                pause = 0 if is_paying else min(2 * pause + _MIN_PAUSE, _MAX_PAUSE)
                next_try = done + pause
            done = cell_end
        return done

    return search


@kernel
def drop_answered(order: Span, cell_sizes: Span, answered: Span) -> int:
    """Move the other queries to the front, with their cells' new sizes, and return how many."""
    count = start = 0
    while start < len(order):
        stop, first = min(start + max(cell_sizes[start], 1), len(order)), count
        for position in range(start, stop):
            if not answered[position]:
                order[count], cell_sizes[count], count = order[position], 0, count + 1
        if count > first:
            cell_sizes[first] = count - first
        start = stop
    return count
