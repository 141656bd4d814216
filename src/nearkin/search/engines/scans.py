"""The scan engine: the exact function on every row, or behind a filter."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from nearkin.arrays import NO_INT64, Array, Matrix, is_sparse
from nearkin.kernels.collect.job import BOUNDS, DISTANCES, Database, Job, Output
from nearkin.kernels.collect.result_sets import new_result_sets, result_set_capacity
from nearkin.kernels.distance.layout import DistanceComputer
from nearkin.kernels.scan.exact import close_result_sets, exact_scan, open_result_sets
from nearkin.kernels.scan.filtered import Progress, tiled_scan
from nearkin.kernels.scan.layout import BYTE_LANES, GROUP, QUERY_TERMS, PackedRows
from nearkin.search import costs, fast_paths, threads
from nearkin.search.computers import is_interpreted
from nearkin.search.engines import self_joins
from nearkin.search.engines.base import Engine, Plan, QueryBatch, Task, database_for
from nearkin.search.engines.encoding import Encoder, scanned_places
from nearkin.search.equal_rows import earlier_copies
from nearkin.search.metrics import Metric
from nearkin.search.spaces import SAME

_MAX_UNSCREENED = 48  # of so few rows, too many would be measured anyway
_RESULT_SET_BYTES = 1 << 22  # per task
_MIN_PART_PER_K = 16  # rows in a part, for each of the k that it must find
_GROUP_BYTES = 1 << 20
_MAX_KEPT_FLOAT_BYTES = 1 << 26  # a larger float32 copy is made a block at a time instead
_PACKED_VALUES = 1 << 19


_idle_memory: deque[Array] = deque(maxlen=16)


def with_memory(
    run: Callable[[Array, Output], Iterator[None]], queries: int, k: int, output: Output
) -> Iterator[None]:
    """Reuse memory for result sets, since new pages cost more than a small search does."""
    size = 2 * (queries + 2) * result_set_capacity(k)
    try:
        memory = _idle_memory.pop()
    except IndexError:
        memory = np.empty(0)
    memory = memory if len(memory) >= size else np.empty(size)
    yield from run(memory, output)
    if memory.nbytes <= _RESULT_SET_BYTES:
        _idle_memory.append(memory)


class ScanEngine(Engine):
    """Rows in their own order, which it takes over from the caller. Only ``listed`` ones count."""

    def __init__(self, metric: Metric, rows: Matrix, listed: Array = NO_INT64) -> None:
        super().__init__(metric, rows.shape[0])
        self._rows, self._listed = rows, listed

    @property
    def stored(self) -> Matrix:
        return self._rows

    def _pair_cycles(self) -> float:
        if is_sparse(self._rows):
            return costs.SPARSE_PAIR.at(self._rows.nnz / self.size)
        return costs.exact_pair(self.metric.definition, self._rows.shape[1])

    def _database(self, batch: QueryBatch, computer: DistanceComputer) -> Database:
        if self.size <= _MAX_UNSCREENED:
            computer = computer._replace(estimator=0)
        keys = BOUNDS if computer.estimator else DISTANCES
        return database_for(batch, computer, SAME, keys)

    def _max_queries(self, k: int) -> int:
        return _RESULT_SET_BYTES // (16 * result_set_capacity(k)) - 2 * GROUP

    def _scanned(self, batch: QueryBatch) -> int:
        """How many of the places can matter."""
        return len(self._listed) or self.size

    def plan(self, batch: QueryBatch, computer: DistanceComputer) -> Plan:
        count, scanned = batch.rows.shape[0], self._scanned(batch)
        run = partial(self._run, batch, self.job_maker(batch, self._database(batch, computer)))
        n_jobs = 1 if is_interpreted(self.metric, is_sparse(self._rows)) else batch.n_jobs
        workers = threads.thread_count(n_jobs, max(count, 3) * scanned * self._pair_cycles())
        # A few queries share out the rows instead. Each part of the rows has its own answers to
        # merge, so there are only as many parts as it takes to give every thread a task.
        parts = max(round(workers / max(count // (2 * GROUP), 1)), 1)
        parts = min(parts, scanned // max(_MIN_PART_PER_K * batch.k, 1) + 1)
        shares = threads.shares(count, workers // parts, self._max_queries(batch.k), GROUP)
        tasks = [
            Task(
                partial(with_memory, partial(run, share, span), shares[0].stop, batch.k),
                share.stop - share.start,
                part,
            )
            for part, span in enumerate(threads.shares(scanned, parts, scanned, BYTE_LANES))
            for share in shares
        ]
        return Plan(tasks, workers)

    def _run(
        self,
        batch: QueryBatch,
        make_job: Callable[[Output, Array], Job],
        share: slice,
        span: slice,
        memory: Array,
        output: Output,
    ) -> Iterator[None]:
        count = share.stop - share.start
        job = make_job(output, np.arange(share.start, share.stop, dtype=np.int32))
        results = new_result_sets(count, batch.k, memory)
        terms = np.zeros(count, QUERY_TERMS)
        terms["scale"] = 1
        open_result_sets(job, results, terms)
        at_once = int(2 * costs.CALL / (count * self._pair_cycles()))
        for block in threads.blocks(span.stop, at_once, span.start):
            exact_scan(job, results, self._listed, block.start, block.stop)
            yield
        close_result_sets(job, results, np.empty(count, np.int32))
        yield


def last_tier(batch: QueryBatch, tiers: int) -> int:
    """Of the tiers of copies, the last that can hold any of the answer."""
    may_skip = batch.k and not batch.exclusions.has_any and fast_paths.takes("copies_skipped")
    return min(batch.k.bit_length(), tiers - 1) if may_skip else tiers - 1


class FilteredScanEngine(ScanEngine):
    likely_share = 1.0  # of the rows that a query scans

    def __init__(self, metric: Metric, rows: Array, encoder: Encoder, n_jobs: int | None) -> None:
        super().__init__(metric, rows)
        self.encoder = encoder
        self._n_jobs = n_jobs
        copies = earlier_copies(rows)
        # A row with many earlier copies cannot be among the first few, so such rows go last.
        self._arrange(None if copies is None else np.frexp(copies)[1].astype(np.uint8))
        vars(self)["_kept"] = self._packed_whole()

    def _arrange(self, tiers: Array | None) -> None:
        self.places, self._tier_ends = scanned_places(self._rows), None
        if tiers is not None:
            self.places = self.places[np.argsort(tiers[self.places], kind="stable")]
            self._tier_ends = np.cumsum(np.bincount(tiers))

    @property
    def _keeps_packed(self) -> bool:
        return self.encoder.in_bytes or 4 * self.size * self.encoder.width <= _MAX_KEPT_FLOAT_BYTES

    @cached_property
    def _kept(self) -> PackedRows | None:
        """Made again after unpickling, since another processor may pack its codes differently."""
        return self._packed_whole()

    def _packed_whole(self) -> PackedRows | None:
        if not self._keeps_packed:
            return None
        workers = threads.thread_count(self._n_jobs, costs.encoding(*self._rows.shape) / 4)
        return self.encoder.packed(self._rows, self.places, workers)

    def _pair_cycles(self) -> float:
        return costs.filtered_pair(self.encoder.width, self.encoder.in_bytes)

    def _database(self, batch: QueryBatch, computer: DistanceComputer) -> Database:
        return database_for(batch, computer, self.encoder.space.reach)

    def _max_queries(self, k: int) -> int:
        if self._kept is None:
            return super()._max_queries(k)
        # Few enough to stay in the cache, unless so few would not repay the Python around them.
        cached = min(max(_GROUP_BYTES // (4 * self.encoder.steps), 200), 400)
        repaying = int(costs.MIN_TASK / (self.size * self._pair_cycles()))
        return min(super()._max_queries(k), max(cached, repaying))

    def _scanned(self, batch: QueryBatch) -> int:
        if self._tier_ends is None:
            return self.size
        return int(self._tier_ends[last_tier(batch, len(self._tier_ends))])

    def plan(self, batch: QueryBatch, computer: DistanceComputer) -> Plan:
        if batch.may_join and self._kept is not None and self._scanned(batch) == self.size:
            make_job = self.job_maker(batch, self._database(batch, computer))
            if plan := self_joins.plan(self, batch, make_job):
                return plan
        return super().plan(batch, computer)

    def packed(self, block: slice) -> PackedRows:
        if self._kept is None:
            return self.encoder.packed(self._rows, self.places[block])
        panels = slice(block.start // self.encoder.lanes, -(-block.stop // self.encoder.lanes))
        kept = self._kept
        return kept._replace(
            panels=kept.panels[panels], row_terms=kept.row_terms[panels], places=self.places[block]
        )

    def _run(
        self,
        batch: QueryBatch,
        make_job: Callable[[Output, Array], Job],
        share: slice,
        span: slice,
        memory: Array,
        output: Output,
    ) -> Iterator[None]:
        numbers = np.arange(share.start, share.stop, dtype=np.int32)
        return self.answer(batch, make_job, numbers, span, memory, output)

    def answer(
        self,
        batch: QueryBatch,
        make_job: Callable[[Output, Array], Job],
        waiting: Array,
        span: slice,
        memory: Array | None,
        output: Output,
        may_guess: bool = True,
    ) -> Iterator[None]:
        """Scan a span of the places for the queries in ``waiting``, which is written over."""
        scan = tiled_scan(self.encoder.space.norm, self.encoder.in_bytes)
        # Calls are short enough even if the filter lets every row through.
        at_once = 10 * costs.CALL / (len(waiting) * super()._pair_cycles())
        if self._kept is None:
            at_once = min(at_once, _PACKED_VALUES / self.encoder.width)
        blocks = threads.blocks(
            span.stop, (int(at_once) // BYTE_LANES + 1) * BYTE_LANES, span.start
        )
        rows = (span.stop - span.start) * may_guess
        while len(waiting):
            job, (terms, groups) = (
                make_job(output, waiting),
                self.encoder.queries(batch.rows, waiting),
            )
            results = new_result_sets(len(waiting), batch.k, memory)
            open_result_sets(job, results, terms)
            for block in blocks:
                progress = Progress(block.start - span.start, rows)
                scan(job, results, terms, groups, self.packed(block), progress)
                yield
            waiting, rows = waiting[: close_result_sets(job, results, waiting)], 0
            if batch.spent is not None:
                measuring = costs.CANDIDATE.at(self._rows.shape[1])
                filtering = len(results.states) * (span.stop - span.start) * self._pair_cycles()
                batch.spent.append(filtering + int(results.states["measured"].sum()) * measuring)
        yield
