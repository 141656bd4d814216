"""Small experiments on the data, with a few of the queries, for the planner to choose by."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, widened
from nearkin.kernels.collect.job import ROOT, Exclusions
from nearkin.kernels.scan.layout import SQUARE
from nearkin.search import collectors
from nearkin.search.engines import axes
from nearkin.search.engines.base import Engine, QueryBatch
from nearkin.search.engines.encoding import Encoder, shuffled_places
from nearkin.search.engines.partition import Partition
from nearkin.search.engines.scans import ScanEngine
from nearkin.search.metrics import Metric

_QUERIES = 10
_DIMENSION_ROWS, _DIMENSION_NEIGHBORS = 400, 12
_SHARE_ROWS, _THINNING = 2048, 8
_CELL_THINNING = 12
_SPREAD_ROWS, _FAR = 16, 6  # times as far from their centre as any of these
_MIN_CAPTURED = 0.6  # of most rows' squared length, for axes to be worth a closer look
_NO_RADIUS = np.array([np.inf])


class Crowding(NamedTuple):
    dimension: float  # from how fast distances grow with rank (Levina and Bickel's estimate)
    copies: float  # of each near row, where the rows are a few points many times over


class Trial:
    def __init__(self, metric: Metric, rows: Array, latest: QueryBatch) -> None:
        self._metric = metric
        self.rows = rows
        self._latest = latest
        self.k = latest.k

    @cached_property
    def _batch(self) -> QueryBatch:
        """A few of the latest queries or, if there are too few, stored rows in their stead."""
        queries, k, radii = self._latest.rows, self._latest.k, self._latest.radii
        if len(queries) < _QUERIES:
            queries, radii = self.rows, np.median(radii, keepdims=True)
        chosen = np.arange(_QUERIES) * len(queries) // _QUERIES
        radii = radii[chosen] if len(radii) > 1 else radii
        # One more neighbour, because a query is often a stored row, which is too easy to find.
        return QueryBatch(
            np.ascontiguousarray(widened(queries[chosen])), k and k + 1, radii, self._latest.n_jobs
        )

    def cycles(self, engine: Engine, exclusions: Exclusions | None = None) -> float:
        """What a query costs in this engine."""
        spent: list[float] = []
        batch = self._batch._replace(spent=spent, k=min(self._batch.k, engine.size))
        batch = batch._replace(exclusions=exclusions or batch.exclusions)
        if batch.k:
            collectors.nearest(engine, batch)
        else:
            collectors.within(engine, batch, count_only=True)
        return sum(spent) / _QUERIES

    @cached_property
    def _thresholds(self) -> Array:
        """About how far each query has to look, from a share of the rows."""
        k, radii = self._batch.k, self._batch.radii
        if not k:
            return radii
        rank, size = -(-k // _THINNING), len(self.rows)
        sample = self.rows[shuffled_places(size, -(-size // _THINNING))]
        found = collectors.nearest(ScanEngine(self._metric, sample), self._batch._replace(k=rank))
        return np.minimum(found.keys[:, -1], radii)

    def _limits(self, encoder: Encoder) -> Array:
        return np.broadcast_to(encoder.space.radii(self._thresholds) * encoder.scale, _QUERIES)

    def share_in_cells(self, encoder: Encoder) -> float:
        """The share of rows that cells cannot rule out, judging by the cells of a sample."""
        size = len(self.rows)
        sample = Partition(
            encoder, self.rows, shuffled_places(size, size // _CELL_THINNING), self._latest.n_jobs
        )
        return self.share_left(encoder, sample)

    def share_left(self, encoder: Encoder, partition: Partition) -> float:
        return partition.share_left(self._batch.rows, self._limits(encoder))

    def has_far_queries(self) -> bool:
        """Whether they are so far outside the rows that 8 bits of them would tell little."""
        queries = self._latest.rows
        if len(queries) < _QUERIES or not (self._metric.space and self._metric.space.is_identity):
            return False
        sample = self.rows[:: len(self.rows) // _SPREAD_ROWS + 1].astype(np.float64)
        with np.errstate(all="ignore"):
            centre = sample.mean(axis=0)
            nearest = ((queries[:: len(queries) // _QUERIES] - centre) ** 2).sum(axis=1).min()
            return bool(nearest > _FAR**2 * ((sample - centre) ** 2).sum(axis=1).max() > 0)

    def crowding(self) -> Crowding:
        """How a sample of the rows lies around the queries."""
        stride = len(self.rows) // _DIMENSION_ROWS + 1
        sample = np.ascontiguousarray(self.rows[::stride])
        batch = QueryBatch(self._batch.rows, min(_DIMENSION_NEIGHBORS, len(sample)), _NO_RADIUS, 1)
        distances, found = collectors.nearest(ScanEngine(self._metric, sample), batch)
        is_new = (sample[found[:, 1:]] != sample[found[:, :-1]]).any(axis=2)
        if (distinct := np.count_nonzero(is_new) + len(found)) < found.size / 2:
            return Crowding(0.0, stride * (found.size / distinct - 1))
        with np.errstate(all="ignore"):
            growth = np.log(distances[:, -1:] / distances[:, :-1])
        growth = growth[np.isfinite(growth)]
        is_squared = self._metric.space is not None and self._metric.space.reach.form == ROOT
        dimension = (1 + is_squared) * len(growth) / growth.sum() if growth.sum() > 0 else 1.0
        return Crowding(max(dimension, 1.0), 0.0)

    def shares_left(self, encoder: Encoder, leading: Array) -> Array:
        """For 16, 32, ... of the axes, the share of rows that they cannot rule out.

        The sample is not the one that the axes were fitted to.
        """
        places = len(self.rows) - 1 - shuffled_places(len(self.rows), _SHARE_ROWS)
        sample = encoder.floats(self.rows, places)
        rows = axes.products(leading, sample.values)
        if np.mean((rows**2).sum(axis=0) < _MIN_CAPTURED * sample.stats[SQUARE]) > 0.5:
            return np.ones(len(leading) // 16)
        asked = encoder.floats(self._batch.rows, np.arange(_QUERIES, dtype=np.int32))
        queries = axes.products(leading, asked.values)[:, :_QUERIES]
        limits = self._limits(encoder)
        # Quantising adds about this much of the query's length.
        reaches = np.minimum(limits + 0.04 * np.linalg.norm(queries, axis=0), 1e18)[:, None]
        some, theirs = (part.reshape(-1, 16, part.shape[1]) for part in (rows, queries))
        squares = (some**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1)[..., None]
        squares -= 2 * np.einsum("saq,sar->sqr", theirs, some)
        return (squares.cumsum(axis=0) <= reaches**2).mean(axis=(1, 2))
