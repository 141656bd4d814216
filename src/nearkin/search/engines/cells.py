"""The scan behind the cell filter."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.collect.job import Job, Output
from nearkin.kernels.collect.result_sets import new_result_sets
from nearkin.kernels.distance.layout import DistanceComputer
from nearkin.kernels.scan.cells import Visit, VisitScratch, cell_scan
from nearkin.kernels.scan.exact import close_result_sets, open_result_sets
from nearkin.kernels.scan.layout import BYTE_LANES, FLOAT_LANES, GROUP
from nearkin.search import costs, threads
from nearkin.search.engines.base import Plan, QueryBatch, Task
from nearkin.search.engines.encoding import Encoder
from nearkin.search.engines.partition import Partition
from nearkin.search.engines.scans import FilteredScanEngine, ScanEngine, last_tier, with_memory
from nearkin.search.metrics import Metric

_MAX_QUERIES = 640
_MIN_SORTED = 4 * GROUP


class CellEngine(FilteredScanEngine):
    """Rows are packed cell by cell, and each cell starts a new panel."""

    likely_share = 0.05

    def __init__(
        self,
        metric: Metric,
        rows: Array,
        encoder: Encoder,
        n_jobs: int | None,
        partition: Partition,
    ) -> None:
        self.partition = partition
        super().__init__(metric, rows, encoder, n_jobs)

    def _arrange(self, tiers: Array | None) -> None:
        super()._arrange(tiers)
        homes, sizes, count = self.partition.homes, self.partition.sizes, self.partition.count
        by_cell = self.places[homes[self.places].argsort(kind="stable")]
        padded = -(-sizes // BYTE_LANES) * BYTE_LANES
        self._starts, ends = np.cumsum(padded) - padded, np.cumsum(sizes)
        repeats = np.ones(self.size, np.int64)
        repeats[ends[sizes > 0] - 1] += (padded - sizes)[sizes > 0]
        self.places, self._sizes = np.repeat(by_cell, repeats), sizes[None]
        if tiers is not None:
            keys, shape = tiers.astype(np.int64) * count + homes, (int(tiers.max()) + 1, count)
            self._sizes = (
                np.bincount(keys, minlength=shape[0] * count).reshape(shape).cumsum(axis=0)
            )

    @property
    def _keeps_packed(self) -> bool:
        return True

    def plan(self, batch: QueryBatch, computer: DistanceComputer) -> Plan:
        count, make_job = len(batch.rows), self.job_maker(batch, self._database(batch, computer))
        order = np.arange(count, dtype=np.int32)
        if count >= _MIN_SORTED:
            order = order[
                self.partition.homes_of(batch.rows, order, batch.n_jobs).argsort(kind="stable")
            ]
        cycles = count * self.size * self.likely_share * self._pair_cycles()
        workers = min(threads.thread_count(batch.n_jobs, cycles), count // GROUP + 1)
        shares = threads.shares(
            count, workers, min(ScanEngine._max_queries(self, batch.k), _MAX_QUERIES)
        )

        def run(share: slice, memory: Array, output: Output) -> Iterator[None]:
            return self._visit(batch, partial(make_job, output), order[share].copy(), memory)

        tasks = [
            Task(
                partial(with_memory, partial(run, share), shares[0].stop, batch.k),
                share.stop - share.start,
            )
            for share in shares
        ]
        return Plan(tasks, workers)

    def _visit(
        self, batch: QueryBatch, make_job: Callable[[Array], Job], waiting: Array, memory: Array
    ) -> Iterator[None]:
        scan, may_guess, width = cell_scan(self.encoder.in_bytes), True, self.encoder.width
        sizes = self._sizes[last_tier(batch, len(self._sizes))]
        budget = int(10 * costs.CALL / ScanEngine._pair_cycles(self))
        while count := len(waiting):
            job, gaps = make_job(waiting), self.partition.gaps(batch.rows, waiting)
            terms, groups = self.encoder.queries(batch.rows, waiting)
            results = new_result_sets(count, batch.k, memory)
            open_result_sets(job, results, terms)
            scratch = VisitScratch(
                within=np.empty(len(gaps) * FLOAT_LANES, np.float32),
                chosen=np.empty(count + GROUP, np.int64),
                groups=np.zeros_like(groups),
            )
            # Homes go first, then the nearer cells: what is found there rules farther ones out.
            order, pairs = gaps[len(gaps) // 2, :, 0].argsort(), 0
            for is_home_only in (True, False):
                done = 0
                while done < len(order):
                    visit = Visit(
                        order[done:], self._starts, sizes, gaps, is_home_only, may_guess, budget
                    )
                    cells, more = scan(job, results, terms, groups, self._kept, visit, scratch)
                    done, pairs = done + cells, pairs + more
                    yield
            waiting, may_guess = waiting[: close_result_sets(job, results, waiting)], False
            if batch.spent is not None:
                measuring = int(results.states["measured"].sum()) * costs.CANDIDATE.at(width)
                choosing = 2 * count * len(order) * costs.CELL.at(width)
                batch.spent.append(pairs * self._pair_cycles() + measuring + choosing)
