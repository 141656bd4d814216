"""Radius searches in a kd-tree whose keys are exact. ``kernels/tree/join.py`` has the method."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeGuard

import numpy as np

from nearkin.arrays import NO_FLOATS, NO_INT32, NO_INT64, Array
from nearkin.kernels.collect.job import BOUNDS, SUMS, Job, in_order, pair_output
from nearkin.kernels.collect.sorting import Pairs
from nearkin.kernels.tree import join
from nearkin.kernels.tree.join import Candidates, Numbering, new_candidates
from nearkin.search import costs, fast_paths, threads
from nearkin.search.engines.base import Engine, QueryBatch
from nearkin.search.engines.trees import Division, TreeEngine

_FIRST_CAPACITY = 2048  # candidates
_FIRST_LIST, _MAX_LIST = 1 << 14, 1 << 20  # places
_QUERIES_PER_CELL = 12


def can_join(engine: Engine, radii: Array) -> TypeGuard[TreeEngine]:
    if not isinstance(engine, TreeEngine) or engine.shape != "box" or engine.keys == BOUNDS:
        return False
    are_tame = (
        engine.keys != SUMS or ((radii >= join.MIN_RADIUS) & (radii <= join.MAX_RADIUS)).all()
    )
    return bool(are_tame) and fast_paths.takes("joins")


class Listed(NamedTuple):
    """Some queries' places, in row order, one query after another."""

    engine: TreeEngine
    job: Job
    places: Array


def _jobs(engine: TreeEngine, batch: QueryBatch) -> tuple[Callable[[slice, Array], Job], Division]:
    points = batch.rows.astype(float, copy=False)
    cycles = len(points) * costs.tree_query(engine.size, engine.tree.width, 0)
    division = engine.divided(points, cycles, batch.n_jobs)
    make_job = engine.job_maker(
        batch._replace(rows=points), engine.database(batch, engine.computer), points
    )

    def job_for(share: slice, counts: Array) -> Job:
        division.sort(share, _QUERIES_PER_CELL)
        return make_job(pair_output(0, counts), division.order[share])

    return job_for, division


def _larger(engine: TreeEngine, found: Candidates) -> Candidates:
    return new_candidates(engine.tree, min(4 * len(found.keys), engine.size))


def list_within(
    engine: TreeEngine,
    batch: QueryBatch,
    count_only: bool,
    only_later: bool,
    check: Callable[[int], None],
) -> tuple[Array, list[Listed]]:
    """Each query's count and, unless only counting, the lists. ``check`` sees the pairs so far."""
    (job_for, division), list_places = _jobs(engine, batch), join.place_lister(engine.variant)
    counts, lists = np.zeros(len(batch.rows), np.int64), list[Listed]()
    totals = dict[int, int]()

    def run(share: slice) -> Iterator[None]:
        job, found = (
            job_for(share, counts),
            new_candidates(engine.tree, min(_FIRST_CAPACITY, engine.size)),
        )
        free, size = NO_INT32 if count_only else np.empty(_FIRST_LIST, np.int32), _FIRST_LIST
        while len(order := job.queries.order):
            done, written, reason = list_places(
                engine.tree, job, found, only_later, free, costs.CALL // costs.JOIN_CANDIDATE
            )
            if written:
                lists.append(Listed(engine, in_order(job, order[:done]), free[:written]))
                totals[share.start] = totals.get(share.start, 0) + written
                check(sum(list(totals.values())))
            job, free = in_order(job, order[done:]), free[written:]
            if reason == join.NEEDS_SCRATCH:
                found = _larger(engine, found)
            elif reason == join.IS_FULL:
                # A share of what is listed so far, so that little is left unused at the end.
                size = min(max(totals.get(share.start, 0) // 3, size), _MAX_LIST)
                free = np.empty(max(size, 2 * len(found.keys)), np.int32)
            yield

    threads.run([partial(run, share) for share in division.shares], division.threads)
    return counts, lists


def write_lists(
    lists: list[Listed], numbering: Numbering, cursors: Array, pairs: Pairs, n_jobs: int | None
) -> None:
    """Append one engine's lists to each query's pairs."""

    def write(listed: Listed) -> None:
        queries = listed.job.queries
        rows = queries.rows._replace(scratch=np.empty_like(queries.rows.scratch))
        job = listed.job._replace(queries=queries._replace(rows=rows))
        join.listed_writer(listed.engine.variant)(
            listed.engine.tree, job, listed.places, numbering, cursors, pairs
        )

    cycles = costs.SORTING * sum(len(listed.places) for listed in lists)
    threads.map_threads(write, lists, threads.thread_count(n_jobs, cycles))


def count_pairs(engine: TreeEngine, batch: QueryBatch) -> Array:
    """For each of the batch's radii, which ascend, the pairs of a query and a row within it."""
    (job_for, division), count = _jobs(engine, batch), join.pair_counter(engine.variant)
    counts = np.zeros((len(division.shares), len(batch.radii)), np.int64)
    budget = costs.CALL // (costs.JOIN_CANDIDATE + len(batch.radii) // 8)

    def run(share: slice, totals: Array) -> Iterator[None]:
        own, limits = totals.copy(), np.empty(len(batch.radii))  # off other threads' cache lines
        job, found = (
            job_for(share, own),
            new_candidates(engine.tree, min(_FIRST_CAPACITY, engine.size)),
        )
        while len(job.queries.order):
            done, reason = count(engine.tree, job, found, limits, budget)
            job = in_order(job, job.queries.order[done:])
            found = _larger(engine, found) if reason == join.NEEDS_SCRATCH else found
            yield
        totals[:] = own

    threads.run(
        [partial(run, *both) for both in zip(division.shares, counts, strict=True)],
        division.threads,
    )
    return counts.sum(axis=0)


def new_lookup(engine: TreeEngine) -> Callable[[Array, float, bool], Pairs | None]:
    """The same search for one query at a time, with kept buffers. None if they are too small."""
    point, radii, counts = np.empty((1, engine.tree.width)), np.ones(1), np.zeros(1, np.int64)
    job = _jobs(engine, QueryBatch(point, 0, radii, 1))[0](slice(0, 1), counts)
    found, places = (
        new_candidates(engine.tree, _FIRST_CAPACITY),
        np.empty(2 * _FIRST_CAPACITY, np.int32),
    )
    list_places, numbering = join.place_lister(engine.variant), Numbering(0, NO_INT64)
    write_listed, cursors = join.listed_writer(engine.variant), np.zeros(1, np.int64)

    def answer(query: Array, radius: float, with_distances: bool) -> Pairs | None:
        point[...], radii[0], cursors[0] = query, radius, 0
        done, written, _ = list_places(engine.tree, job, found, False, places, 1)
        if not done:
            return None
        pairs = Pairs(
            np.empty(written) if with_distances else NO_FLOATS, np.empty(written, np.int64)
        )
        write_listed(engine.tree, job, places, numbering, cursors, pairs)
        return pairs

    return answer
