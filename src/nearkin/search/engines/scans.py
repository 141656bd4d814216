"""The scan engine: the exact function on every row, or behind a filter."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nearkin.forks import cached_property
from nearkin.kernels.collect import BOUNDS, DISTANCES, Job, Sink, Source, new_pools, pool_capacity
from nearkin.kernels.machine.instructions import HAS_QUAD_PRODUCTS
from nearkin.kernels.machine.vectors import REGISTER_BITS
from nearkin.kernels.rows import Ruler
from nearkin.kernels.scan import (
    PROBE,
    Panel,
    Progress,
    close_pools,
    exact_scan,
    open_pools,
    tiled_scan,
)
from nearkin.kernels.tiles import BYTE_LANES, GROUP
from nearkin.search import threads
from nearkin.search.checks import Array, Matrix, is_sparse
from nearkin.search.engines.base import Engine, Plan, Request, Task
from nearkin.search.engines.encoding import Encoder, shuffled_places
from nearkin.search.metrics import Metric
from nearkin.search.rulers import NO_INT32, has_estimate, is_interpreted
from nearkin.search.spaces import SAME

_CYCLES_PER_CALL = 200_000_000
_LEAST_TASK_CYCLES = 5_000_000
_MOST_UNSCREENED = 48  # of so few rows, too many would be measured anyway
_POOL_BYTES = 1 << 22  # per task
_LEAST_PART_PER_K = 16  # rows in a part, for each of the k that it must find
_PROBE_BYTES = 1 << 20
_MOST_KEPT_FLOAT_BYTES = 1 << 26  # a larger float32 copy is made a panel at a time instead
_PANEL_VALUES = 1 << 19
_SLOW_FORMULAS = {"minkowski": 12, "haversine": 60, "correlation": 2, "canberra": 2, "callable": 6}


def exact_cycles(metric: Metric, width: int) -> float:
    """The cost of measuring one pair, for a batch of queries."""
    per_column = width if metric.formula == "mahalanobis" else _SLOW_FORMULAS.get(metric.formula, 1)
    return 0.45 * width * per_column + 4


def unfiltered_query_cycles(metric: Metric, rows: Array, k: int) -> float:
    (size, width), per_pair = rows.shape, exact_cycles(metric, rows.shape[1])
    if has_estimate(metric, width):
        per_pair = 7 + width * rows.itemsize * 16 / REGISTER_BITS
    return size * per_pair + 60 * k * (size // max(k, 8) + 1).bit_length() + 700


def tile_cycles(width: int, in_bytes: bool) -> float:
    """The cost of filtering one pair."""
    if not in_bytes:
        return width / 12 + 1.2
    return width / 64 + 0.45 if HAS_QUAD_PRODUCTS else width / 38 + 0.9


def candidate_cycles(width: int) -> float:
    """The cost of a row that gets through a filter."""
    return 1.5 * width + 150


def query_cycles(size: int, width: int, k: int, in_bytes: bool) -> float:
    """The cost of a query when its filter works well."""
    return size * tile_cycles(width, in_bytes) + (k + 3) * (2 * width + 170) + 600


def encode_cycles(size: int, width: int) -> float:
    return size * (2 * width + 30)


_idle_memory: deque[Array] = deque(maxlen=16)


def _with_memory(
    run: Callable[[Array, Sink], Iterator[None]], size: int, sink: Sink
) -> Iterator[None]:
    """Pools touch a page or two per query, and new pages cost more than a small search does."""
    try:
        memory = _idle_memory.pop()
    except IndexError:
        memory = np.empty(0)
    memory = memory if len(memory) >= size else np.empty(size)
    yield from run(memory, sink)
    if memory.nbytes <= _POOL_BYTES:
        _idle_memory.append(memory)


class ScanEngine(Engine):
    """Rows in their own order, which it takes over from the caller."""

    def __init__(self, metric: Metric, rows: Matrix) -> None:
        super().__init__(metric, rows.shape[0])
        self._rows = rows

    @property
    def stored(self) -> Matrix:
        return self._rows

    def _pair_cycles(self) -> float:
        if is_sparse(self._rows):
            return 20 * self._rows.nnz / self.size + 50
        return exact_cycles(self.metric, self._rows.shape[1])

    def _source(self, request: Request, ruler: Ruler) -> Source:
        if self.size <= _MOST_UNSCREENED:
            ruler = ruler._replace(estimator=0)
        keys = BOUNDS if ruler.estimator else DISTANCES
        return Source(ruler, SAME, keys, False, NO_INT32, request.removed_at, request.version)

    def _most_queries(self, k: int) -> int:
        return _POOL_BYTES // (16 * pool_capacity(k)) - 2 * GROUP

    def plan(self, request: Request, ruler: Ruler) -> Plan:
        count = request.queries.shape[0]
        run = partial(self._run, request, self.job_maker(request, self._source(request, ruler)))
        n_jobs = 1 if is_interpreted(self.metric, is_sparse(self._rows)) else request.n_jobs
        workers = threads.thread_count(n_jobs, max(count, 3) * self.size * self._pair_cycles())
        # A few queries share out the rows instead. Each part of the rows has its own answers to
        # merge, so there are only as many parts as it takes to give every thread a task.
        parts = max(round(workers / max(count // (2 * GROUP), 1)), 1)
        parts = min(parts, self.size // max(_LEAST_PART_PER_K * request.k, 1) + 1)
        shares = threads.shares(count, workers // parts, self._most_queries(request.k), GROUP)
        room = 2 * (shares[0].stop + 2) * pool_capacity(request.k)
        tasks = [
            Task(
                partial(_with_memory, partial(run, share, span), room),
                share.stop - share.start,
                part,
            )
            for part, span in enumerate(threads.shares(self.size, parts, self.size, BYTE_LANES))
            for share in shares
        ]
        return Plan(tasks, workers)

    def _run(
        self,
        request: Request,
        make_job: Callable[[Sink], Job],
        share: slice,
        span: slice,
        memory: Array,
        sink: Sink,
    ) -> Iterator[None]:
        count = share.stop - share.start
        job = make_job(sink)
        pools = new_pools(count, request.k, memory)
        probes = np.zeros(count, PROBE)
        probes["query"], probes["scale"] = np.arange(share.start, share.stop), 1
        open_pools(job, pools, probes)
        at_once = int(_CYCLES_PER_CALL / (count * self._pair_cycles()))
        for block in threads.blocks(span.stop, at_once, span.start):
            exact_scan(job, pools, block.start, block.stop)
            yield
        close_pools(job, pools, np.empty(count, np.int32))
        yield


class FilteredScanEngine(ScanEngine):
    def __init__(self, metric: Metric, rows: Array, encoder: Encoder, n_jobs: int | None) -> None:
        super().__init__(metric, rows)
        self.encoder = encoder
        self._places = shuffled_places(self.size)
        self._n_jobs = n_jobs
        vars(self)["_kept"] = self._whole_panel()

    @cached_property
    def _kept(self) -> Panel | None:
        """Made again after unpickling, since another processor may pack its codes differently."""
        return self._whole_panel()

    def _whole_panel(self) -> Panel | None:
        if (
            not self.encoder.in_bytes
            and 4 * self.size * self.encoder.width > _MOST_KEPT_FLOAT_BYTES
        ):
            return None
        workers = threads.thread_count(self._n_jobs, encode_cycles(*self._rows.shape) / 4)
        return self.encoder.panel(self._rows, self._places, workers)

    def _pair_cycles(self) -> float:
        return tile_cycles(self.encoder.width, self.encoder.in_bytes)

    def _source(self, request: Request, ruler: Ruler) -> Source:
        reach = self.encoder.space.reach
        return Source(ruler, reach, BOUNDS, False, NO_INT32, request.removed_at, request.version)

    def _most_queries(self, k: int) -> int:
        if self._kept is None:
            return super()._most_queries(k)
        # Few enough to stay in the cache, unless so few would not repay the Python around them.
        cached = min(max(_PROBE_BYTES // (4 * self.encoder.steps), 200), 400)
        repaying = int(_LEAST_TASK_CYCLES / (self.size * self._pair_cycles()))
        return min(super()._most_queries(k), max(cached, repaying))

    def _panel(self, block: slice) -> Panel:
        if self._kept is None:
            return self.encoder.panel(self._rows, self._places[block])
        strips = slice(block.start // self.encoder.lanes, -(-block.stop // self.encoder.lanes))
        kept = self._kept
        return Panel(kept.strips[strips], kept.facts[strips], self._places[block], *kept[3:])

    def _run(
        self,
        request: Request,
        make_job: Callable[[Sink], Job],
        share: slice,
        span: slice,
        memory: Array,
        sink: Sink,
    ) -> Iterator[None]:
        job, waiting = make_job(sink), np.arange(share.start, share.stop, dtype=np.int32)
        scan = tiled_scan(self.encoder.space.norm, self.encoder.in_bytes)
        # Calls are short enough even if the filter lets every row through.
        at_once = 5 * _CYCLES_PER_CALL / (len(waiting) * super()._pair_cycles())
        if self._kept is None:
            at_once = min(at_once, _PANEL_VALUES / self.encoder.width)
        panels = threads.blocks(
            span.stop, (int(at_once) // BYTE_LANES + 1) * BYTE_LANES, span.start
        )
        rows = span.stop - span.start
        while len(waiting):
            probes = self.encoder.probes(request.queries, waiting)
            pools = new_pools(len(waiting), request.k, memory)
            open_pools(job, pools, probes.facts)
            for block in panels:
                progress = Progress(block.start - span.start, rows)
                scan(job, pools, *probes, self._panel(block), progress)
                yield
            waiting, rows = waiting[: close_pools(job, pools, waiting)], 0
            if request.spent is not None:
                measuring = candidate_cycles(self._rows.shape[1])
                filtering = len(pools.states) * (span.stop - span.start) * self._pair_cycles()
                request.spent.append(filtering + int(pools.states["measured"].sum()) * measuring)
        yield
