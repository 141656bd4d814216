"""Running an engine's tasks, and gathering the first k rows or all rows within a radius."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.collect.answers import merge_nearest, sort_groups
from nearkin.kernels.collect.job import Output, nearest_output, pair_output
from nearkin.kernels.collect.sorting import SORT_LANES, Pairs
from nearkin.search import costs, progress, threads
from nearkin.search.checks import check_fits
from nearkin.search.computers import calling_back
from nearkin.search.engines.base import Engine, QueryBatch, Task

# A radius search first allocates this many pairs per query, within a total. Untouched memory
# costs nothing; a task that runs out counts its pairs, and is run again if they will all fit.
_HOPED_PAIRS, _MAX_HOPED_PAIRS = 2048, 1 << 24
_BYTES_PER_PAIR = 48  # listed with its owner, then grouped
_MAX_SORTED_AT_ONCE = 1 << 21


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
    def of_nearest(cls, distances: Array, rows: Array) -> Neighborhoods:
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


def nearest(engine: Engine, batch: QueryBatch) -> Pairs:
    """Each query's first k rows within its radius, padded with (inf, -1)."""
    with calling_back(engine.metric, engine.computer, engine.stored, batch.rows) as computer:
        plan = engine.plan(batch._replace(may_join=True), computer)
        shape = (batch.rows.shape[0], batch.k)
        answers = [new_pairs(shape) for _ in range(plan.tasks[-1].part + 1)]
        outputs = [nearest_output(*answer) for answer in answers]
        with progress.runner(shape[0], plan.staged + len(plan.tasks)) as run:
            for stage in plan.stages:
                run([partial(step, outputs[0]) for step in stage], plan.threads)
            run([partial(task.run, outputs[task.part]) for task in plan.tasks], plan.threads)
    return reduce(merge, answers)


def within(engine: Engine, batch: QueryBatch, count_only: bool) -> tuple[Array, list[Found]]:
    """How many rows are within each query's radius, and unless only counting, which."""
    count = batch.rows.shape[0]
    with calling_back(engine.metric, engine.computer, engine.stored, batch.rows) as computer:
        plan = engine.plan(batch._replace(may_join=not count_only), computer)
        counts = np.zeros((plan.tasks[-1].part + 1, count), np.int64)
        hoped = 0 if count_only else min(_HOPED_PAIRS, _MAX_HOPED_PAIRS // counts.size, engine.size)
        outputs = [pair_output(hoped * task.queries, counts[task.part]) for task in plan.tasks]

        def run(task: Task, output: Output) -> Iterator[None]:
            for _ in task.run(output):
                if not count_only and output.pair_count[0] > len(output.rows):
                    check_pairs_fit(int(counts.sum()))
                yield

        with progress.runner(count, len(outputs)) as run_all:
            run_all(
                [partial(run, *both) for both in zip(plan.tasks, outputs, strict=True)],
                plan.threads,
            )
        if count_only:
            return counts.sum(axis=0), []
        check_pairs_fit(int(counts.sum()))
        again = []
        for index, (task, output) in enumerate(zip(plan.tasks, outputs, strict=True)):
            if output.pair_count[0] > len(output.rows):
                outputs[index] = pair_output(output.pair_count[0], output.counts)
                again.append(partial(task.run, outputs[index]))
        threads.run(again, plan.threads)
    found = [_listed(output) for output in outputs]
    if plan.blocks is not None:
        check_pairs_fit(2 * int(counts.sum()))
        for some in found.copy():
            found.append(mirrored := _mirrored(some, plan.blocks))
            np.add.at(counts[0], mirrored.owners, 1)
    return counts.sum(axis=0), found


def _mirrored(found: Found, blocks: Array) -> Found:
    """The pairs that join two blocks, from their other side."""
    is_across = blocks[found.owners] != blocks[found.pairs.items]
    pairs = Pairs(found.pairs.keys[is_across], found.owners[is_across])
    return Found(pairs, found.pairs.items[is_across])


def check_pairs_fit(pairs: int, size: int = _BYTES_PER_PAIR) -> None:
    advice = "use a smaller radius, fewer queries at a time, or count_only=True"
    check_fits(pairs * size, f"{pairs:,} or more pairs within the radius", advice)


def _listed(output: Output) -> Found:
    used = output.pair_count[0]
    assert used <= len(output.rows)
    return Found(Pairs(output.distances[:used], output.rows[:used]), output.owners[:used])


def sort_each(found: Neighborhoods, by_row: bool, n_jobs: int | None) -> None:
    """Sort each query's pairs, in row order or by (distance, row)."""
    counts, total = np.diff(found.offsets), len(found.rows)

    def sort(block: slice) -> None:
        capacity = int(counts[block].max()) + SORT_LANES
        bounds = found.offsets[block.start : block.stop + 1]
        sort_groups(Pairs(*found[:2]), bounds, by_row, new_pairs(capacity), new_pairs(capacity))

    workers = threads.thread_count(n_jobs, total * costs.SORTING)
    most = _MAX_SORTED_AT_ONCE * len(counts) // max(total, 1)
    threads.map_threads(sort, threads.shares(len(counts), workers, most), workers)
