"""A filtered scan whose queries are its own rows, with each product computed once."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.collect.job import Job, Output
from nearkin.kernels.collect.result_sets import new_result_sets, result_set_capacity
from nearkin.kernels.scan.exact import close_result_sets, open_result_sets
from nearkin.kernels.scan.filtered import Progress, tiled_scan
from nearkin.kernels.scan.layout import BYTE_LANES
from nearkin.kernels.scan.mutual import Block, Tests, mutual_scan
from nearkin.search import costs, fast_paths, threads
from nearkin.search.engines.base import Plan, QueryBatch, Step, Task

if TYPE_CHECKING:
    from nearkin.search.engines.scans import FilteredScanEngine

MakeJob = Callable[[Output, Array], Job]

_BLOCK_ROWS = 1280
_MIN_BLOCKS_PER_THREAD = 4
_MIN_WIDTH = 256  # narrower products cost less than keeping every result set does
_RADIUS_BLOCK_ROWS = 320
_FALSE_ALARMS = 56  # fewer than usual, since every row has its result set at once
_MAX_MEMORY = 8  # in result sets, as a multiple of the rows and the answer


def plan(engine: FilteredScanEngine, batch: QueryBatch, make_job: MakeJob) -> Plan | None:
    """A plan if the queries are the rows, and sharing their products pays."""
    rows, encoder, size = engine.stored, engine.encoder, engine.size
    is_symmetric = encoder.space.norm == "l2" and encoder.space.is_tight
    if batch.rows.shape != rows.shape or not is_symmetric or batch.exclusions.has_any:
        return None
    cycles = size * size * costs.filtered_pair(encoder.width, encoder.in_bytes)
    workers, capacity = (
        threads.thread_count(batch.n_jobs, cycles),
        result_set_capacity(batch.k, _FALSE_ALARMS),
    )
    pays = size >= _MIN_BLOCKS_PER_THREAD * workers * _BLOCK_ROWS
    if batch.k:
        has_memory = 16 * capacity <= _MAX_MEMORY * (rows[0].nbytes + 16 * batch.k)
        pays = pays and has_memory and encoder.width >= _MIN_WIDTH
    if not (fast_paths.takes("self_joins", pays) and _are_equal(batch.rows, rows)):
        return None
    if batch.k:
        return _Tournament(engine, batch, make_job, capacity).plan(workers)
    return _triangle(engine, batch, make_job, workers) if len(batch.radii) == 1 else None


def _are_equal(queries: Array, rows: Array) -> bool:
    pieces = threads.blocks(len(rows), _BLOCK_ROWS)
    return queries is rows or all(np.array_equal(queries[some], rows[some]) for some in pieces)


def _triangle(
    engine: FilteredScanEngine, batch: QueryBatch, make_job: MakeJob, workers: int
) -> Plan:
    """Each block asks about itself and the later ones. Distances are the same both ways."""

    def run(span: slice, output: Output) -> Iterator[None]:
        later = slice(span.start, engine.size)
        return engine.answer(batch, make_job, engine.places[span].copy(), later, None, output)

    blocks = np.empty(engine.size, np.int32)
    blocks[engine.places] = np.arange(engine.size) // _RADIUS_BLOCK_ROWS
    spans = threads.blocks(engine.size, _RADIUS_BLOCK_ROWS)
    tasks = [Task(partial(run, span), span.stop - span.start) for span in spans]
    return Plan(tasks, workers, blocks=blocks)


class _Tournament:
    """Blocks meet in a round robin, so that no two threads have the same one in hand."""

    def __init__(
        self, engine: FilteredScanEngine, batch: QueryBatch, make_job: MakeJob, capacity: int
    ) -> None:
        self._engine, self._batch, self._make_job, self._capacity = (
            engine,
            batch,
            make_job,
            capacity,
        )
        self._spans = threads.shares(engine.size, _MIN_BLOCKS_PER_THREAD, _BLOCK_ROWS, BYTE_LANES)
        self._blocks: dict[int, Block] = {}

    def plan(self, workers: int) -> Plan:
        spans = enumerate(self._spans)
        tasks = [Task(partial(self._close, block), span.stop - span.start) for block, span in spans]
        return Plan(tasks, workers, self._stages(), len(tasks) * (len(tasks) + 1) // 2)

    def _stages(self) -> Iterator[list[Step]]:
        count = len(self._spans)
        yield [partial(self._open, block) for block in range(count)]
        for total in range(count):  # two blocks meet when their numbers sum to this, in a ring
            pairs = ((one, (total - one) % count) for one in range(count))
            yield [partial(self._meet, one, other) for one, other in pairs if one < other]

    def _open(self, number: int, output: Output) -> Iterator[None]:
        """A block first scans itself, which gives its rows their limits."""
        engine, encoder = self._engine, self._engine.encoder
        packed = engine.packed(self._spans[number])
        job, count = self._make_job(output, packed.places), len(packed.places)
        terms, groups = encoder.queries(self._batch.rows, packed.places)
        results = new_result_sets(count, self._batch.k, capacity=self._capacity)
        open_result_sets(job, results, terms)
        tiled_scan("l2", encoder.in_bytes)(
            job, results, terms, groups, packed, Progress(0, engine.size)
        )
        self._blocks[number] = Block(results, terms, groups, packed, Progress(count, engine.size))
        yield

    def _meet(self, one: int, other: int, output: Output) -> Iterator[None]:
        left, right = self._blocks[one], self._blocks[other]
        tests = Tests(*np.zeros((3, right.packed.row_terms.size // 3), np.float32))
        job = self._make_job(output, left.packed.places)
        mutual_scan(self._engine.encoder.in_bytes)(job, left, right, tests)
        for number, block, met in ((one, left, right), (other, right, left)):
            seen = block.progress.seen + len(met.packed.places)
            self._blocks[number] = block._replace(progress=Progress(seen, self._engine.size))
        yield

    def _close(self, number: int, output: Output) -> Iterator[None]:
        block = self._blocks.pop(number)
        unproven = np.empty_like(block.packed.places)
        count = close_result_sets(
            self._make_job(output, block.packed.places), block.results, unproven
        )
        if count:
            everything = slice(0, self._engine.size)
            yield from self._engine.answer(
                self._batch,
                self._make_job,
                unproven[:count],
                everything,
                None,
                output,
                may_guess=False,
            )
        yield
