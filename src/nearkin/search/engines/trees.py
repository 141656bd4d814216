"""The kd-tree and ball tree engines."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nearkin.arrays import Array
from nearkin.forks import cached_property
from nearkin.kernels.collect.job import (
    BOUNDS,
    DISTANCES,
    SUMS,
    Database,
    Job,
    Output,
    in_order,
    nearest_output,
)
from nearkin.kernels.collect.result_sets import new_result_sets
from nearkin.kernels.distance.layout import DistanceComputer, Rows, as_queries, columns_as_rows
from nearkin.kernels.machine.compiler import Kernel
from nearkin.kernels.tree.bounds import fit_balls, fit_pivot_balls
from nearkin.kernels.tree.descent import new_frontier
from nearkin.kernels.tree.guessing import suits_guessing
from nearkin.kernels.tree.layout import LEAF_LANES, START, STOP, Tree
from nearkin.kernels.tree.one_nn import one_nn_search
from nearkin.kernels.tree.search import Strategy, tree_search
from nearkin.kernels.tree.shortlist import MAX_LISTED_WIDTH
from nearkin.search import costs, fast_paths, threads
from nearkin.search.computers import calling_back, is_interpreted
from nearkin.search.engines import building
from nearkin.search.engines.base import Engine, Plan, QueryBatch, Task, database_for
from nearkin.search.metrics import Metric
from nearkin.search.spaces import NEARLY_SAME, Space

_MIN_SORTED = 256  # queries; fewer are answered in the order given
_QUERIES_PER_CELL = 20
_MAX_ROWS_PER_QUERY = 10  # for the queries of a cell to share a shortlist
_NO_CELLS = np.empty(0, np.uint8)
_TASKS_PER_THREAD = 6
_MAX_QUERIES_PER_TASK = 1 << 17
_SQUARABLE_EXPONENT = 460
_MAPPED_AT_ONCE = 1 << 15


def _mapped(space: Space, rows: Array, n_jobs: int | None) -> Array:
    if space.is_identity or len(rows) <= _MAPPED_AT_ONCE:
        return space.points(rows)
    pieces = [rows[block] for block in threads.blocks(len(rows), _MAPPED_AT_ONCE)]
    return np.concatenate(threads.map_threads(space.points, pieces, threads.thread_count(n_jobs)))


class TreeEngine(Engine):
    """Boxes or balls in the metric's filter space; without one, balls around pivot rows."""

    def __init__(
        self, metric: Metric, rows: Array, algorithm: str, leaf_size: int | None, n_jobs: int | None
    ) -> None:
        super().__init__(metric, len(rows))
        self.algorithm = algorithm
        self.shape = "box" if algorithm == "kd_tree" else "ball" if metric.fits_kd_tree else "pivot"
        self.space = metric.space if metric.space and metric.fits_kd_tree else Space("max")
        points = _mapped(self.space, rows, n_jobs)
        self.tree = building.build(points, min(leaf_size or LEAF_LANES, self.size), n_jobs)
        originals = None if self.space.is_identity else rows
        building.settle_equal_leaves(self.tree, self.size, originals)
        self._originals = None if originals is None else rows.take(self._row_at, axis=0)
        self.norm, self.keys = self.space.norm, BOUNDS
        if self.norm == "l2" and not self._squares_fit():
            self.norm = "max"  # no larger than any other norm, and it squares nothing
        elif self.space.is_exact:
            self.keys = SUMS if self.norm == "l2" else DISTANCES
        self.has_lookup = self.space.is_identity and self.shape != "pivot"
        if self.shape == "ball":
            self._fit_balls(n_jobs)
        elif self.shape == "pivot":
            self._fit_pivot_balls()

    @property
    def _row_at(self) -> Array:
        return self.tree.rows[: self.size]

    @cached_property
    def stored(self) -> Array:
        return self.tree.points[:, : self.size].T if self._originals is None else self._originals

    def rows(self) -> Array:
        place_of = np.empty(self.size, np.intp)
        place_of[self._row_at] = np.arange(self.size)
        if self._originals is None:
            return self.tree.points.take(place_of, axis=1).T
        return self._originals.take(place_of, axis=0)

    def _layout(self) -> Rows:
        return columns_as_rows(self.tree.points) if self._originals is None else super()._layout()

    def _squares_fit(self) -> bool:
        if self.tree.bounds.dtype == np.float32:
            return True
        exponents = np.frexp(self.tree.bounds[:: len(self.tree.bounds) // 16 + 1])[1]
        return not np.count_nonzero(abs(exponents) >= _SQUARABLE_EXPONENT)

    def _fit_balls(self, n_jobs: int | None) -> None:
        fit, nodes = fit_balls(self.norm), len(self.tree.links)
        workers = threads.thread_count(n_jobs, costs.tree_build(self.size, self.tree.width) / 4)
        shares = threads.shares(nodes, 4 * workers, 4096)
        threads.run([partial(fit, self.tree, share.start, share.stop) for share in shares], workers)

    def _fit_pivot_balls(self) -> None:
        starts, stops = self.tree.links[:, START], self.tree.links[:, STOP]
        for node, places in enumerate(starts + (stops - starts) // 2):
            pivots = np.ascontiguousarray(self.stored[places], np.float64)
            queries = as_queries(pivots, self.stored)()
            with calling_back(self.metric, self.computer, self.stored, pivots) as computer:
                fit_pivot_balls(self.tree, node, computer, queries)

    def _database(self, batch: QueryBatch, computer: DistanceComputer) -> Database:
        reach = self.space.reach if self.shape != "pivot" else NEARLY_SAME
        return database_for(batch, computer, reach, self.keys, self.norm == "l2", self.tree.rows)

    @property
    def _search(self) -> Kernel:
        return tree_search(self.shape, self.norm)

    def _regions(self, points: Array, size: int, n_jobs: int | None) -> Tree:
        """A coarse tree of the queries themselves, so that each task gets a region."""
        dtype = self.tree.points.dtype
        coarse = points.clip(-3e38, 3e38) if dtype == np.float32 else points
        return building.build(coarse, size, n_jobs, dtype)

    def _strategy(self, k: int, cell_sizes: Array) -> Strategy:
        return Strategy(
            may_sweep=fast_paths.takes("sweeps"),
            may_guess=k > 0 and fast_paths.takes("guesses", suits_guessing(self.tree.width, k)),
            cell_sizes=cell_sizes,
        )

    def _answer(self, job: Job, cell_sizes: Array, spent: list[float] | None) -> Iterator[None]:
        k, step = job.queries.k, costs.TREE_STEP.at(self.tree.width)
        results, frontier = new_result_sets(1, k), new_frontier(self.tree)
        budget = int(costs.CALL / (step + costs.KEEPING / 3 * k**0.5)) + 1
        while len(job.queries.order):
            strategy = self._strategy(k, cell_sizes)
            done, steps = self._search(self.tree, job, results, strategy, frontier, budget)
            if spent is not None:
                spent.append(steps * step)
            if done == len(job.queries.order):
                break
            job, cell_sizes = in_order(job, job.queries.order[done:]), cell_sizes[done:]
            yield
        yield

    def plan(self, batch: QueryBatch, computer: DistanceComputer) -> Plan:
        points = _mapped(self.space, batch.rows.astype(float, copy=False), batch.n_jobs)
        slacks, (count, width), k = self.space.slacks(points), points.shape, batch.k
        cycles = count * costs.tree_query(self.size, width, k)
        workers = threads.thread_count(1 if is_interpreted(self.metric) else batch.n_jobs, cycles)
        pieces = (
            workers * (int(min(cycles / costs.TREE_TASK, _TASKS_PER_THREAD)) + 1)
            if workers > 1
            else 1
        )
        size, regions = min(-(-count // pieces), _MAX_QUERIES_PER_TASK), None
        if count < _MIN_SORTED:
            order, shares = np.arange(count, dtype=np.int32), threads.blocks(count, size)
        else:
            regions = self._regions(
                points, max(size // 2, 1) if size < count else size, batch.n_jobs
            )
            order, shares = regions.rows, threads.shares(count, pieces, size)
        may_list = regions is not None and self.shape == "box" and width <= MAX_LISTED_WIDTH
        has_cells = may_list and fast_paths.takes(
            "shortlists", count * _MAX_ROWS_PER_QUERY >= self.size
        )
        is_one_nn = has_cells and k == 1 and self.keys != BOUNDS and batch.is_plain
        make_job = self.job_maker(batch, self._database(batch, computer), points, slacks)

        def run(share: slice, output: Output) -> Iterator[None]:
            # Sorted into cells, each query is near the one before.
            sizes = building.cells(regions, share, _QUERIES_PER_CELL) if regions else _NO_CELLS
            job, sizes = make_job(output, order[share]), sizes if has_cells else _NO_CELLS
            if is_one_nn and fast_paths.takes("one_nn"):
                left = np.empty_like(job.queries.order)
                left = left[: one_nn_search(self.norm)(self.tree, job, sizes, left)]
                job, sizes = in_order(job, left), _NO_CELLS
            return self._answer(job, sizes, batch.spent)

        return Plan([Task(partial(run, s), s.stop - s.start) for s in shares], workers)

    @cached_property
    def _idle_lookups(self) -> dict[int, Callable[[Array], tuple[Array, Array]]]:
        return {}

    def lookup(self, query: Array, k: int) -> tuple[Array, Array]:
        """One finite query, for a space that is the rows themselves, with no work repeated."""
        # Taking the buffers out while they are in use makes this safe on many threads.
        idle = self._idle_lookups
        answer = idle.pop(k, None) or self._new_lookup(k)
        result = answer(query)
        if len(idle) > 8:
            idle.clear()
        idle[k] = answer
        return result

    def _new_lookup(self, k: int) -> Callable[[Array], tuple[Array, Array]]:
        point = np.empty((1, self.tree.width))
        distances, rows = np.empty((1, k)), np.empty((1, k), np.int64)
        batch = QueryBatch(point, k, np.array([np.inf]), 1)
        make_job = self.job_maker(batch, self._database(batch, self.computer), point)
        job = make_job(nearest_output(distances, rows), np.zeros(1, np.int32))
        strategy, frontier = self._strategy(k, _NO_CELLS), new_frontier(self.tree)
        args = (self.tree, job, new_result_sets(1, k), strategy, frontier, 1)
        search = self._search

        def answer(query: Array) -> tuple[Array, Array]:
            point[...] = query
            search(*args)
            return distances.copy(), rows.copy()

        return answer
