"""The inverted index, for sparse rows.

One pass over a query's columns sums a term for each row that shares them. From that sum:

    cosine         1 − x·q / (‖x‖ ‖q‖), less an allowance for rounding unless x·q is 0
    inner product  −x·q, the exact function's own sum
    Euclidean      (‖x‖² + ‖q‖²)(1 − γ) − 2 x·q, a squared distance
    Manhattan      (‖x‖₁ + ‖q‖₁)(1 − γ) − Σ (|x| + |q| − |x − q|)

A row too large or too small for these sums gets a base of −∞, and so is always measured.
"""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from nearkin.arrays import Array, Matrix
from nearkin.kernels.collect.job import Output
from nearkin.kernels.collect.result_sets import MAX_OFFERED, new_result_sets
from nearkin.kernels.distance.layout import DistanceComputer
from nearkin.kernels.sparse.inverted import KeyTerms, Postings, inverted_search
from nearkin.search import costs, threads
from nearkin.search.engines.base import Engine, Plan, QueryBatch, Task, database_for
from nearkin.search.metrics import Metric
from nearkin.search.spaces import ROUNDING, SAME, Space, UnitSpace

_TAME = (1e-70, 1e70)
_MIN_FILLED_SHARE, _MIN_FILLED_ROWS = 0.25, 64


def _row_sums(rows: Matrix, values: Array) -> Array:
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    return np.bincount(owners, values, rows.shape[0]).astype(np.float64)


def _key_terms(space: Space, rows: Matrix, is_query: bool) -> KeyTerms:
    sizes = np.abs(rows.data, dtype=np.float64)
    lengths = _row_sums(rows, sizes)
    is_wild = (lengths > _TAME[1]) | ((lengths > 0) & (lengths < _TAME[0]))
    squares = _row_sums(rows, np.minimum(sizes, _TAME[1]) ** 2)
    bases, gains = np.zeros_like(lengths), np.ones_like(lengths)
    if isinstance(space, UnitSpace):
        bases += 0.5
        np.divide(1, np.sqrt(squares), out=gains, where=squares > 0)
    elif space.norm == "l1":
        bases = lengths / ROUNDING
    elif space.norm == "l2":
        bases, gains = squares / ROUNDING, gains * (2 if is_query else 1)
    bases[is_wild] = -np.inf
    return KeyTerms(np.pad(bases, (0, MAX_OFFERED)), np.pad(gains, (0, MAX_OFFERED)))


def _filled(by_column: Matrix) -> Matrix:
    """With a posting for every row in the commonest columns, which are then added as vectors."""
    count, lengths = by_column.shape[0], np.diff(by_column.indptr)
    common = np.flatnonzero((lengths > _MIN_FILLED_SHARE * count) & (lengths < count))
    if count < _MIN_FILLED_ROWS or not len(common):
        return by_column
    rows, values, start, everyone = [], [], 0, np.arange(count, dtype=by_column.indices.dtype)
    for first, stop in zip(by_column.indptr[common], by_column.indptr[common + 1], strict=True):
        column = np.zeros(count, by_column.dtype)
        column[by_column.indices[first:stop]] = by_column.data[first:stop]
        rows += [by_column.indices[start:first], everyone]
        values += [by_column.data[start:first], column]
        start = stop
    lengths[common] = count
    data = np.concatenate([*values, by_column.data[start:]])
    indices = np.concatenate([*rows, by_column.indices[start:]])
    return type(by_column)((data, indices, np.append(0, lengths.cumsum())), by_column.shape)


class InvertedEngine(Engine):
    def __init__(self, metric: Metric, rows: Matrix) -> None:
        super().__init__(metric, rows.shape[0])
        assert metric.space is not None
        self._rows, self._space = rows, metric.space
        self._used = np.unique(rows.indices) if rows.shape[1] > rows.nnz else None
        by_column = _filled(self._narrowed(rows).tocsc())
        self._postings = Postings(
            offsets=by_column.indptr.astype(np.int64),
            rows=by_column.indices.astype(np.int32, copy=False),
            values=by_column.data,
            is_overlap=self._space.norm == "l1",
            rounding=ROUNDING - 1 if isinstance(self._space, UnitSpace) else 0.0,
        )
        self._terms = _key_terms(self._space, rows, is_query=False)

    def _narrowed(self, rows: Matrix) -> Matrix:
        """Among very many columns, only those that are used get postings. A last one has none."""
        if self._used is None:
            return rows
        places = self._used.searchsorted(rows.indices)
        places[np.append(self._used, -1)[places] != rows.indices] = len(self._used)
        return type(rows)((rows.data, places, rows.indptr), (rows.shape[0], len(self._used) + 1))

    @property
    def stored(self) -> Matrix:
        return self._rows

    @cached_property
    def query_cycles(self) -> float:
        """For a query like the rows: a pass over them, and the postings of its columns."""
        lengths = np.diff(self._postings.offsets).astype(np.float64)
        postings = float(lengths @ lengths) / self.size
        return costs.INVERTED_ROW * self.size + costs.POSTING * postings + costs.INVERTED_QUERY

    def plan(self, batch: QueryBatch, computer: DistanceComputer) -> Plan:
        space, count = self._space, batch.rows.shape[0]
        if isinstance(space, UnitSpace):  # keys are cosine distances themselves
            database = database_for(batch, computer, SAME)
        else:
            database = database_for(batch, computer, space.reach, squared=space.norm == "l2")
        make_job = self.job_maker(batch, database)
        terms = _key_terms(space, batch.rows, is_query=True)
        columns = self._narrowed(batch.rows).indices.astype(np.int32, copy=False)

        def run(share: slice, output: Output) -> Iterator[None]:
            results, sums = new_result_sets(1, batch.k), np.zeros(self.size + MAX_OFFERED)
            at_once = int(costs.CALL / self.query_cycles)
            for block in threads.blocks(share.stop, at_once, share.start):
                job = make_job(output, np.arange(block.start, block.stop, dtype=np.int32))
                inverted_search(job, results, self._postings, columns, self._terms, terms, sums)
                yield

        workers = threads.thread_count(batch.n_jobs, count * self.query_cycles)
        shares = threads.shares(count, 4 * workers if workers > 1 else 1, count)
        return Plan([Task(partial(run, s), s.stop - s.start) for s in shares], workers)
