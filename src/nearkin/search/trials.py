"""Small experiments on the data, with a few of the queries, for the planner to choose by."""

from functools import cached_property

import numpy as np

from nearkin.search import collectors
from nearkin.search.checks import Array
from nearkin.search.engines import axes
from nearkin.search.engines.base import Engine, Request
from nearkin.search.engines.encoding import shuffled_places
from nearkin.search.engines.scans import FilteredScanEngine, ScanEngine
from nearkin.search.metrics import Metric

_QUERIES = 10
_DIMENSION_ROWS, _DIMENSION_NEIGHBORS = 400, 12
_SHARE_ROWS = 1024
_NO_RADIUS = np.array([np.inf])


class Trial:
    def __init__(self, rows: Array, latest: Request) -> None:
        self.rows = rows
        self._latest = latest
        self.k = latest.k
        self._thresholds = _NO_RADIUS

    @cached_property
    def _request(self) -> Request:
        """A few of the latest queries or, if there are too few, stored rows in their stead."""
        queries, k, radii = self._latest[:3]
        if len(queries) < _QUERIES:
            queries, radii = self.rows, np.median(radii, keepdims=True)
        chosen = np.linspace(0, len(queries) - 1, _QUERIES).astype(np.intp)
        radii = radii[chosen] if len(radii) > 1 else radii
        # One more neighbour, because a query is often a stored row, which is too easy to find.
        return Request(queries[chosen].astype(np.float64), k and k + 1, radii, self._latest.n_jobs)

    def cycles(self, engine: Engine) -> float:
        """What a query costs in this engine."""
        spent: list[float] = []
        request = self._request._replace(spent=spent, k=min(self._request.k, engine.size))
        if request.k:
            self._thresholds = np.minimum(
                collectors.nearest(engine, request).keys[:, -1], request.radii
            )
        else:
            collectors.within(engine, request, count_only=True)
            self._thresholds = request.radii
        return sum(spent) / _QUERIES

    def intrinsic_dimension(self, metric: Metric) -> float:
        """From how fast distances grow with rank in a sample (Levina and Bickel's estimate)."""
        sample = np.ascontiguousarray(self.rows[:: len(self.rows) // _DIMENSION_ROWS + 1])
        request = Request(
            self._request.queries, min(_DIMENSION_NEIGHBORS, len(sample)), _NO_RADIUS, 1
        )
        distances = collectors.nearest(ScanEngine(metric, sample), request).keys
        with np.errstate(all="ignore"):
            growth = np.log(distances[:, -1:] / distances[:, :-1])
        growth = growth[np.isfinite(growth)]
        is_squared = metric.name in ("cosine", "correlation", "sqeuclidean")
        return max((1 + is_squared) * len(growth) / growth.sum(), 1.0) if growth.sum() > 0 else 1.0

    def shares_left(self, engine: FilteredScanEngine, leading: Array) -> Array:
        """For 16, 32, ... of the axes, the share of rows that they cannot rule out.

        Call after ``cycles``. The sample is not the one that the axes were fitted to.
        """
        encoder = engine.encoder
        sample = self.rows[shuffled_places(len(self.rows))[-_SHARE_ROWS:]]
        rows, queries = (
            axes.products(encoder.floats(encoder.space.points(points))[0], leading)
            for points in (sample, self._request.queries)
        )
        limits = np.broadcast_to(encoder.space.radii(self._thresholds) * encoder.scale, _QUERIES)
        # Quantising adds about this much of the query's length.
        reaches = np.minimum(limits + 0.04 * np.linalg.norm(queries, axis=1), 1e18)[:, None]
        squares, left = np.zeros((_QUERIES, len(rows))), []
        for first in range(0, len(leading), 16):
            some, theirs = rows[:, first : first + 16], queries[:, first : first + 16]
            squares += (some**2).sum(axis=1) + (theirs**2).sum(axis=1, keepdims=True)
            squares -= 2 * axes.products(theirs, some)
            left.append((squares <= reaches**2).mean())
        return np.array(left)
