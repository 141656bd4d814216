"""The kd-tree and ball tree engines."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, widened
from nearkin.kernels.collect.job import (
    BOUNDS,
    DISTANCES,
    SUMS,
    Database,
    Job,
    Output,
    in_order,
)
from nearkin.kernels.collect.result_sets import new_result_sets
from nearkin.kernels.distance.layout import DistanceComputer, Rows, as_queries, columns_as_rows
from nearkin.kernels.tree import packets
from nearkin.kernels.tree.bounds import Variant, fit_balls, fit_pivot_balls
from nearkin.kernels.tree.descent import new_frontier
from nearkin.kernels.tree.guessing import suits_guessing
from nearkin.kernels.tree.layout import LEAF_LANES, START, STOP, Tree
from nearkin.kernels.tree.one_nn import one_nn_search
from nearkin.kernels.tree.packets import packet_search
from nearkin.kernels.tree.search import Strategy, tree_search
from nearkin.kernels.tree.shortlist import MAX_LISTED_WIDTH
from nearkin.search import costs, fast_paths, threads
from nearkin.search.computers import calling_back, is_interpreted
from nearkin.search.engines import building
from nearkin.search.engines.base import Engine, Plan, QueryBatch, Task, database_for
from nearkin.search.metrics import Metric
from nearkin.search.spaces import NEARLY_SAME, Space

_MIN_SORTED = 256  # queries; fewer are answered in the order given
_MAX_ROWS_PER_QUERY = 10  # for the queries of a cell to be near enough to share any work
_QUERIES_PER_CELL = 20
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


class Division(NamedTuple):
    """Queries shared out by region."""

    order: Array
    shares: list[slice]  # of the order
    threads: int
    regions: Tree | None  # None for a few queries, which stay as they came

    def sort(self, share: slice, cell_size: int) -> Array:
        """Sort a share into cells, so that each query is near the one before; see ``cells``."""
        return building.cells(self.regions, share, cell_size) if self.regions else _NO_CELLS


class TreeEngine(Engine):
    """Boxes or balls in the metric's filter space; without one, balls around pivot rows."""

    def __init__(
        self, metric: Metric, rows: Array, algorithm: str, leaf_size: int | None, n_jobs: int | None
    ) -> None:
        super().__init__(metric, len(rows))
        self.algorithm, rows = algorithm, widened(rows)
        self.shape = "box" if algorithm == "kd_tree" else "ball" if metric.fits_kd_tree else "pivot"
        self.space = metric.space if metric.space and metric.fits_kd_tree else Space("max")
        points = _mapped(self.space, rows, n_jobs)
        self.tree = building.build(points, min(leaf_size or LEAF_LANES, self.size), n_jobs)
        if metric.periods is not None:
            self.tree = self.tree._replace(periods=metric.periods)
        originals = None if self.space.is_identity else rows
        building.settle_equal_leaves(self.tree, self.size, originals)
        self._originals = None if originals is None else rows.take(self._row_at, axis=0)
        self.norm, self.keys = self.space.norm, BOUNDS
        if self.norm == "l2" and not self._squares_fit():
            self.norm = "max"  # no larger than any other norm, and it squares nothing
        elif self.space.is_exact:
            self.keys = SUMS if self.norm == "l2" else DISTANCES
        self.has_lookup = (
            self.space.is_identity and self.shape != "pivot" and metric.periods is None
        )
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

    def _places(self) -> Array:
        """Where each row is stored."""
        places = np.empty(self.size, np.int32)
        places[self._row_at] = np.arange(self.size, dtype=np.int32)
        return places

    @cached_property
    def _kept_places(self) -> Array:
        return self._places()

    def _at(self, places: Array) -> Array:
        if self._originals is None:
            return self.tree.points.take(places, axis=1).T
        return self._originals.take(places, axis=0)

    def rows(self) -> Array:
        return self._at(self._places())

    def take(self, rows: Array) -> Array:
        return self._at(self._kept_places[rows])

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

    def database(self, batch: QueryBatch, computer: DistanceComputer) -> Database:
        reach = self.space.reach if self.shape != "pivot" else NEARLY_SAME
        return database_for(batch, computer, reach, self.keys, self.norm == "l2", self.tree.rows)

    def _regions(self, points: Array, size: int, n_jobs: int | None) -> Tree:
        """A coarse tree of the queries themselves, so that each task gets a region."""
        dtype = self.tree.points.dtype
        coarse = points.clip(-3e38, 3e38) if dtype == np.float32 else points
        return building.build(coarse, size, n_jobs, dtype)

    @cached_property
    def idle_lookups(self) -> dict[int, Any]:
        return {}

    @property
    def variant(self) -> Variant:
        return Variant(self.norm, self.metric.periods is not None)

    def strategy(self, k: int, cell_sizes: Array = _NO_CELLS) -> Strategy:
        return Strategy(
            may_sweep=fast_paths.takes("sweeps"),
            may_guess=k > 0 and fast_paths.takes("guesses", suits_guessing(self.tree.width, k)),
            cell_sizes=cell_sizes,
        )

    def _answer(self, job: Job, cell_sizes: Array, spent: list[float] | None) -> Iterator[None]:
        k, step = job.queries.k, costs.TREE_STEP.at(self.tree.width)
        search = tree_search(self.shape, self.variant)
        results, frontier = new_result_sets(1, k), new_frontier(self.tree)
        budget = int(costs.CALL / (step + costs.KEEPING / 3 * k**0.5)) + 1
        while len(job.queries.order):
            done, steps = search(
                self.tree, job, results, self.strategy(k, cell_sizes), frontier, budget
            )
            if spent is not None:
                spent.append(steps * step)
            job, cell_sizes = in_order(job, job.queries.order[done:]), cell_sizes[done:]
            yield

    def _answer_cells(self, job: Job, cell_sizes: Array, is_plain: bool) -> Iterator[None]:
        """Cells of nearby queries go first to the short cuts that share work."""
        order, k = job.queries.order, job.queries.k
        if 0 < k <= packets.MAX_K and fast_paths.takes("packets"):
            search, results = packet_search(self.variant), new_result_sets(1, 1)
            answered, done = np.zeros(len(order), bool), 0
            options = int(costs.CALL / costs.PACKET_STEP) + 1, fast_paths.takes("packets", False)
            while done < len(order):
                done += search(
                    self.tree,
                    in_order(job, order[done:]),
                    results,
                    cell_sizes[done:],
                    answered[done:],
                    *options,
                )
                yield
            count = packets.drop_answered(order, cell_sizes, answered)
            order, cell_sizes = order[:count], cell_sizes[:count]
        if not fast_paths.takes("shortlists"):
            cell_sizes = _NO_CELLS
        elif k == 1 and is_plain and self.keys != BOUNDS and fast_paths.takes("one_nn"):
            left = np.empty_like(order)
            count = one_nn_search(self.variant)(self.tree, in_order(job, order), cell_sizes, left)
            order, cell_sizes = left[:count], _NO_CELLS
        yield from self._answer(in_order(job, order), cell_sizes, None)

    def divided(self, points: Array, cycles: float, n_jobs: int | None) -> Division:
        count, workers = len(points), threads.thread_count(n_jobs, cycles)
        tasks = int(min(cycles / costs.TREE_TASK, _TASKS_PER_THREAD)) + 1
        pieces = workers * tasks if workers > 1 else 1
        size = min(-(-count // pieces), _MAX_QUERIES_PER_TASK)
        if count < _MIN_SORTED:
            return Division(
                np.arange(count, dtype=np.int32), threads.blocks(count, size), workers, None
            )
        regions = self._regions(points, max(size // 2, 1) if size < count else size, n_jobs)
        return Division(regions.rows, threads.shares(count, pieces, size), workers, regions)

    def plan(self, batch: QueryBatch, computer: DistanceComputer) -> Plan:
        points = _mapped(self.space, batch.rows.astype(float, copy=False), batch.n_jobs)
        (count, width), k = points.shape, batch.k
        n_jobs = 1 if is_interpreted(self.metric) else batch.n_jobs
        division = self.divided(points, count * costs.tree_query(self.size, width, k), n_jobs)
        is_dense = count >= max(self.size / _MAX_ROWS_PER_QUERY, _MIN_SORTED)
        has_cells = is_dense and self.shape == "box" and width <= MAX_LISTED_WIDTH
        make_job = self.job_maker(
            batch, self.database(batch, computer), points, self.space.slacks(points)
        )

        def run(share: slice, output: Output) -> Iterator[None]:
            cell_sizes = division.sort(share, _QUERIES_PER_CELL)
            job = make_job(output, division.order[share])
            if has_cells:
                return self._answer_cells(job, cell_sizes, batch.is_plain)
            return self._answer(job, _NO_CELLS, batch.spent)

        tasks = [Task(partial(run, share), share.stop - share.start) for share in division.shares]
        return Plan(tasks, division.threads)
