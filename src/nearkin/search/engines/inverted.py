"""The inverted index, for sparse rows.

One pass over a query's columns sums a term for each row that shares them. From that sum:

    cosine         1 − x·q / (‖x‖ ‖q‖), less an allowance for rounding unless x·q is 0
    inner product  −x·q, the exact function's own sum
    Euclidean      (‖x‖² + ‖q‖²)(1 − γ) − 2 x·q, a squared distance
    Manhattan      (‖x‖₁ + ‖q‖₁)(1 − γ) − Σ (|x| + |q| − |x − q|)

A row too large or too small for these sums gets a base of −∞, and so is always measured.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nearkin.forks import cached_property
from nearkin.kernels.collect import BOUNDS, MOST_OFFERED, Sink, Source, new_pools
from nearkin.kernels.rows import Ruler
from nearkin.kernels.sparse import KeyTerms, Postings, inverted_search
from nearkin.search import threads
from nearkin.search.checks import Array, Matrix
from nearkin.search.engines.base import Engine, Plan, Request, Task
from nearkin.search.metrics import Metric
from nearkin.search.rulers import NO_INT32
from nearkin.search.spaces import ROUNDING, SAME

FORMULAS = frozenset({"cosine", "inner_product", "euclidean", "sqeuclidean", "manhattan"})
_CYCLES_PER_CALL = 100_000_000
_TAME = (1e-70, 1e70)


def _row_sums(rows: Matrix, values: Array) -> Array:
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    return np.bincount(owners, values, rows.shape[0]).astype(np.float64)


def _key_terms(formula: str, rows: Matrix, is_query: bool) -> KeyTerms:
    sizes = np.abs(rows.data, dtype=np.float64)
    lengths = _row_sums(rows, sizes)
    is_wild = (lengths > _TAME[1]) | ((lengths > 0) & (lengths < _TAME[0]))
    squares = _row_sums(rows, np.minimum(sizes, _TAME[1]) ** 2)
    bases, gains = np.zeros_like(lengths), np.ones_like(lengths)
    if formula == "cosine":
        bases += 0.5
        np.divide(1, np.sqrt(squares), out=gains, where=squares > 0)
    elif formula == "manhattan":
        bases = lengths / ROUNDING
    elif formula != "inner_product":
        bases, gains = squares / ROUNDING, gains * (2 if is_query else 1)
    bases[is_wild] = -np.inf
    return KeyTerms(np.pad(bases, (0, MOST_OFFERED)), np.pad(gains, (0, MOST_OFFERED)))


class InvertedEngine(Engine):
    def __init__(self, metric: Metric, rows: Matrix) -> None:
        super().__init__(metric, rows.shape[0])
        self._rows = rows
        by_column = rows.tocsc()
        self._postings = Postings(
            by_column.indptr.astype(np.int64),
            by_column.indices.astype(np.int32, copy=False),
            by_column.data,
            metric.formula == "manhattan",
            ROUNDING - 1 if metric.formula == "cosine" else 0.0,
        )
        self._terms = _key_terms(metric.formula, rows, is_query=False)

    @property
    def stored(self) -> Matrix:
        return self._rows

    @cached_property
    def _query_cycles(self) -> float:
        """For a query like the rows: a pass over them, and the postings of its columns."""
        lengths = np.diff(self._postings.offsets).astype(np.float64)
        return 2 * self.size + 3 * float(lengths @ lengths) / self.size + 10_000

    def plan(self, request: Request, ruler: Ruler) -> Plan:
        formula, space, count = self.metric.formula, self.metric.space, request.queries.shape[0]
        assert space is not None
        reach, squared = (SAME, False) if formula == "cosine" else (space.reach, space.norm == "l2")
        source = Source(
            ruler, reach, BOUNDS, squared, NO_INT32, request.removed_at, request.version
        )
        make_job = self.job_maker(request, source)
        terms = _key_terms(formula, request.queries, is_query=True)

        def run(share: slice, sink: Sink) -> Iterator[None]:
            job, pools = make_job(sink), new_pools(1, request.k)
            sums = np.zeros(self.size + MOST_OFFERED)
            at_once = int(_CYCLES_PER_CALL / self._query_cycles)
            for block in threads.blocks(share.stop, at_once, share.start):
                queries = np.arange(block.start, block.stop)
                inverted_search(job, pools, self._postings, self._terms, terms, sums, queries)
                yield

        workers = threads.thread_count(request.n_jobs, count * self._query_cycles)
        shares = threads.shares(count, 4 * workers if workers > 1 else 1, count)
        return Plan([Task(partial(run, s), s.stop - s.start) for s in shares], workers)
