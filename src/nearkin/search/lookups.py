"""One query at a time in a tree, with no planning and with buffers that are kept."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.collect.job import BOUNDS, nearest_output
from nearkin.kernels.collect.result_sets import new_result_sets
from nearkin.kernels.tree.descent import new_frontier
from nearkin.kernels.tree.join import MAX_RADIUS, MIN_RADIUS
from nearkin.kernels.tree.search import tree_search
from nearkin.search.engines import joins
from nearkin.search.engines.base import QueryBatch
from nearkin.search.engines.trees import TreeEngine

MAX_K = 128
_MAX_KEPT = 8


def _new_nearest(engine: TreeEngine, k: int) -> Callable[[Array], tuple[Array, Array]]:
    point = np.empty((1, engine.tree.width))
    distances, rows = np.empty((1, k)), np.empty((1, k), np.int64)
    batch = QueryBatch(point, k, np.array([np.inf]), 1)
    make_job = engine.job_maker(batch, engine.database(batch, engine.computer), point)
    job = make_job(nearest_output(distances, rows), np.zeros(1, np.int32))
    strategy, frontier = engine.strategy(k), new_frontier(engine.tree)
    args = (engine.tree, job, new_result_sets(1, k), strategy, frontier, 1)
    search = tree_search(engine.shape, engine.variant)

    def answer(query: Array) -> tuple[Array, Array]:
        point[...] = query
        search(*args)
        return distances.copy(), rows.copy()

    return answer


def lookup(engine: TreeEngine, query: Array, k: int, radius: float, with_distances: bool) -> Any:
    """A finite query's k nearest or, with a k of 0, its rows within a radius, if that is quick."""
    if not k and not (
        engine.keys != BOUNDS and engine.shape == "box" and MIN_RADIUS <= radius <= MAX_RADIUS
    ):
        return None
    # Taking the buffers out while they are in use makes this safe on many threads.
    idle = engine.idle_lookups
    answer: Any = idle.pop(k, None) or (_new_nearest(engine, k) if k else joins.new_lookup(engine))
    result = answer(query) if k else answer(query, radius, with_distances)
    if len(idle) > _MAX_KEPT:
        idle.clear()
    idle[k] = answer
    return result
