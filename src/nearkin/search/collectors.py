"""Running an engine's tasks, and gathering the first k rows or all rows within a radius."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from nearkin.kernels.answers import deal_pairs, merge_nearest, sort_groups
from nearkin.kernels.collect import Sink
from nearkin.kernels.sorting import LANES, Pairs
from nearkin.search import threads
from nearkin.search.checks import Array, check_fits
from nearkin.search.engines.base import Engine, Request, Task
from nearkin.search.rulers import NO_FLOATS, NO_INT64, calling_back

# A radius search first has room for this many pairs per query, within a total. Untouched room
# costs nothing; a task that runs out counts its pairs, and is run again if they will all fit.
_HOPED_PAIRS, _MOST_HOPED_PAIRS = 2048, 1 << 24
_BYTES_PER_PAIR = 48  # listed with its owner, then grouped
_SORT_CYCLES_PER_PAIR = 30
_MOST_SORTED_AT_ONCE = 1 << 21


class Found(NamedTuple):
    """Pairs within a radius, in no order."""

    pairs: Pairs
    owners: Array


class Neighborhoods(NamedTuple):
    """Query i's answer is ``[offsets[i]:offsets[i + 1]]`` of the distances and rows."""

    distances: Array
    rows: Array
    offsets: Array

    @classmethod
    def of_nearest(cls, distances: Array, rows: Array) -> "Neighborhoods":
        """From arrays of shape (queries, k)."""
        return cls(distances.ravel(), rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])


def new_pairs(shape: int | tuple[int, int]) -> Pairs:
    return Pairs(np.empty(shape), np.empty(shape, np.int64))


def merge(left: Pairs, right: Pairs) -> Pairs:
    """The first k of two answers, by (distance, row)."""
    merged = new_pairs(left.keys.shape)
    merge_nearest(left, right, left.keys.shape[1], merged)
    return merged


def without_own(rows: Array, own: Array, *parts: Array) -> list[Array]:
    """From k + 1 neighbours of the stored rows ``own``, each part's k that are of other rows."""
    is_own = rows == own[:, None]
    is_own[:, -1] |= ~is_own.any(axis=1)  # a row that its duplicates crowded out
    count, k = is_own.shape
    return [part[~is_own].reshape(count, k - 1, *part.shape[2:]) for part in parts]


def nearest(engine: Engine, request: Request) -> Pairs:
    """Each query's first k rows within its radius, padded with (inf, -1)."""
    with calling_back(engine.metric, engine.ruler, engine.stored, request.queries) as ruler:
        plan = engine.plan(request, ruler)
        shape = (request.queries.shape[0], request.k)
        answers = [new_pairs(shape) for _ in range(plan.tasks[-1].part + 1)]
        sinks = [Sink(*answer, NO_INT64, NO_INT64) for answer in answers]
        threads.run([partial(task.run, sinks[task.part]) for task in plan.tasks], plan.threads)
    return reduce(merge, answers)


def within(engine: Engine, request: Request, count_only: bool) -> tuple[Array, list[Found]]:
    """How many rows are within each query's radius, and unless only counting, which."""
    count = request.queries.shape[0]
    with calling_back(engine.metric, engine.ruler, engine.stored, request.queries) as ruler:
        plan = engine.plan(request, ruler)
        counts = np.zeros((plan.tasks[-1].part + 1, count), np.int64)
        hoped = (
            0 if count_only else min(_HOPED_PAIRS, _MOST_HOPED_PAIRS // counts.size, engine.size)
        )
        sinks = [_pair_sink(hoped * task.queries, counts[task.part]) for task in plan.tasks]

        def run(task: Task, sink: Sink) -> Iterator[None]:
            for _ in task.run(sink):
                if not count_only and sink.owners[-1] > len(sink.rows):
                    _check_pairs_fit(int(counts.sum()))
                yield

        threads.run(
            [partial(run, *both) for both in zip(plan.tasks, sinks, strict=True)], plan.threads
        )
        if count_only:
            return counts.sum(axis=0), []
        _check_pairs_fit(int(counts.sum()))
        again = []
        for index, (task, sink) in enumerate(zip(plan.tasks, sinks, strict=True)):
            if sink.owners[-1] > len(sink.rows):
                sinks[index] = _pair_sink(sink.owners[-1], sink.counts)
                again.append(partial(task.run, sinks[index]))
        threads.run(again, plan.threads)
    return counts.sum(axis=0), [_listed(sink) for sink in sinks]


def _check_pairs_fit(pairs: int) -> None:
    advice = "use a smaller radius, fewer queries at a time, or count_only=True"
    check_fits(pairs * _BYTES_PER_PAIR, f"{pairs:,} or more pairs within the radius", advice)


def _pair_sink(room: int, counts: Array) -> Sink:
    owners = np.empty(room + 1, np.int64)
    owners[-1] = 0
    return Sink(np.empty(room) if room else NO_FLOATS, np.empty(room, np.int64), owners, counts)


def _listed(sink: Sink) -> Found:
    used = sink.owners[-1]
    assert used <= len(sink.rows)
    return Found(Pairs(sink.distances[:used], sink.rows[:used]), sink.owners[:used])


def group(counts: Array, lists: list[Found], by_row: bool, n_jobs: int | None) -> Neighborhoods:
    """Gather pairs by query, in row order or by (distance, row)."""
    offsets = np.concatenate([[0], np.cumsum(counts)])
    total = int(offsets[-1])
    grouped, cursors = new_pairs(total), offsets[:-1].copy()
    while lists:
        deal_pairs(*lists.pop(), cursors, grouped)

    def sort(block: slice) -> None:
        room = int(counts[block].max()) + LANES
        bounds = offsets[block.start : block.stop + 1]
        sort_groups(grouped, bounds, by_row, new_pairs(room), new_pairs(room))

    workers = threads.thread_count(n_jobs, total * _SORT_CYCLES_PER_PAIR)
    most = _MOST_SORTED_AT_ONCE * len(counts) // max(total, 1)
    threads.map_threads(sort, threads.shares(len(counts), workers, most), workers)
    return Neighborhoods(*grouped, offsets)
