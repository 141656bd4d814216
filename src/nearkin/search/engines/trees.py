"""The kd-tree and ball tree engines."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nearkin.forks import cached_property
from nearkin.kernels.collect import BOUNDS, DISTANCES, SUMS, Sink, Source, new_pools
from nearkin.kernels.machine.compiler import Kernel
from nearkin.kernels.rows import Rows, Ruler
from nearkin.kernels.tree import LEAF_LANES, START, STOP, Queue, Tree
from nearkin.kernels.tree_bounds import fit_balls, fit_pivot_balls
from nearkin.kernels.tree_frontier import frontier_room
from nearkin.kernels.tree_lone import lone_search
from nearkin.kernels.tree_search import tree_search
from nearkin.kernels.tree_sweep import MOST_LISTED_WIDTH
from nearkin.search import threads
from nearkin.search.checks import Array
from nearkin.search.engines import building
from nearkin.search.engines.base import Engine, Plan, Request, Task
from nearkin.search.metrics import Metric
from nearkin.search.rulers import (
    NO_INT64,
    calling_back,
    columns_as_rows,
    is_interpreted,
    query_maker,
)
from nearkin.search.spaces import NEARLY_SAME, NO_SLACK, Space

_CYCLES_PER_CALL = 100_000_000
_LEAST_SORTED = 256  # queries; fewer are answered in the order given
_QUERIES_PER_CELL = 20
_MOST_ROWS_PER_QUERY = 10  # for the queries of a cell to share a shortlist
_NO_CELLS = np.empty(0, np.uint8)
_TASKS_PER_THREAD = 6
_MOST_QUERIES_PER_TASK = 1 << 17
_SQUARABLE_EXPONENT = 460
_MAPPED_AT_ONCE = 1 << 15


def step_cycles(width: int) -> float:
    """The cost of bounding a node's children or of reading a leaf."""
    return 17 * width + 55


def uniform_steps(size: int, width: float, k: int) -> float:
    """About how many steps a query takes among uniform points, which are a tree's worst case."""
    leaves = (1 + 0.98 * (max(k, 1) / 20) ** (1 / width)) ** min(width, 64)
    return min(leaves + size.bit_length() / 2, size / 16 + 2)


def uniform_cycles(size: int, width: int, k: int) -> float:
    return uniform_steps(size, width, k or 50) * step_cycles(width) + 60 * k + 50 * width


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
        workers = threads.thread_count(
            n_jobs, building.build_cycles(self.size, self.tree.width) / 4
        )
        shares = threads.shares(nodes, 4 * workers, 4096)
        threads.run([partial(fit, self.tree, share.start, share.stop) for share in shares], workers)

    def _fit_pivot_balls(self) -> None:
        starts, stops = self.tree.links[:, START], self.tree.links[:, STOP]
        for node, places in enumerate(starts + (stops - starts) // 2):
            pivots = np.ascontiguousarray(self.stored[places], np.float64)
            queries = query_maker(self.stored, pivots)()
            with calling_back(self.metric, self.ruler, self.stored, pivots) as ruler:
                fit_pivot_balls(self.tree, node, ruler, queries)

    def _source(self, request: Request, ruler: Ruler) -> Source:
        reach = self.space.reach if self.shape != "pivot" else NEARLY_SAME
        squared = self.norm == "l2"
        return Source(
            ruler, reach, self.keys, squared, self.tree.rows, request.removed_at, request.version
        )

    @property
    def _search(self) -> Kernel:
        return tree_search(self.shape, self.norm)

    def _queue(self, points: Array, slacks: Array, order: Array, cell_sizes: Array) -> Queue:
        room = np.empty(frontier_room(len(self.tree.links)))
        return Queue(points, slacks, order, cell_sizes, room)

    def _regions(self, points: Array, size: int, n_jobs: int | None) -> Tree:
        """A coarse tree of the queries themselves, so that each task gets a region."""
        dtype = self.tree.points.dtype
        coarse = points.clip(-3e38, 3e38) if dtype == np.float32 else points
        return building.build(coarse, size, n_jobs, dtype)

    def plan(self, request: Request, ruler: Ruler) -> Plan:
        points = _mapped(self.space, request.queries.astype(float, copy=False), request.n_jobs)
        slacks, (count, width), k = self.space.slacks(points), points.shape, request.k
        cycles = count * uniform_cycles(self.size, width, k)
        workers = threads.thread_count(1 if is_interpreted(self.metric) else request.n_jobs, cycles)
        pieces = workers * (int(min(cycles / 12e6, _TASKS_PER_THREAD)) + 1) if workers > 1 else 1
        size, regions = min(-(-count // pieces), _MOST_QUERIES_PER_TASK), None
        if count < _LEAST_SORTED:
            order, shares = np.arange(count, dtype=np.int32), threads.blocks(count, size)
        else:
            regions = self._regions(
                points, max(size // 2, 1) if size < count else size, request.n_jobs
            )
            order, shares = regions.rows, threads.shares(count, pieces, size)
        is_dense = count * _MOST_ROWS_PER_QUERY >= self.size
        has_cells = regions and is_dense and self.shape == "box" and width <= MOST_LISTED_WIDTH
        is_lone = has_cells and k == 1 and self.keys != BOUNDS and request.is_plain
        make_job = self.job_maker(request, self._source(request, ruler))
        budget = int(_CYCLES_PER_CALL / (step_cycles(width) + 20 * k**0.5)) + 1

        def run(share: slice, sink: Sink) -> Iterator[None]:
            # Sorted into cells, each query is near the one before.
            sizes = building.cells(regions, share, _QUERIES_PER_CELL) if regions else _NO_CELLS
            job, pools = make_job(sink), new_pools(1, k)
            queue = self._queue(points, slacks, order[share], sizes if has_cells else _NO_CELLS)
            if is_lone:
                left = np.empty_like(queue.order)
                left = left[: lone_search(self.norm)(self.tree, job, queue, left)]
                queue = queue._replace(order=left, cell_sizes=_NO_CELLS)
            while len(queue.order):
                done, steps = self._search(self.tree, job, pools, queue, budget)
                queue = Queue(
                    points, slacks, queue.order[done:], queue.cell_sizes[done:], queue.room
                )
                if request.spent is not None:
                    request.spent.append(steps * step_cycles(width))
                yield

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
        request = Request(point, k, np.array([np.inf]), 1)
        make_job = self.job_maker(request, self._source(request, self.ruler))
        job = make_job(Sink(distances, rows, NO_INT64, NO_INT64))
        args = (
            self.tree,
            job,
            new_pools(1, k),
            self._queue(point, NO_SLACK, np.zeros(1, np.int32), _NO_CELLS),
            1,
        )
        search = self._search

        def answer(query: Array) -> tuple[Array, Array]:
            point[...] = query
            search(*args)
            return distances.copy(), rows.copy()

        return answer
