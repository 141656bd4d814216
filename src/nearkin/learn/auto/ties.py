"""Finding neighbours so that all the rows that tie with the k-th share its place.

Equal rows are indexed once, so a million rows with ten distinct values cost what ten rows do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Matrix
from nearkin.kernels.learn.rings import TIE_TOLERANCE, Copies, Found, Places, gather_rings
from nearkin.kernels.learn.votes import Ballots, Mixtures
from nearkin.learn import vote
from nearkin.search.equal_rows import equal_rows
from nearkin.search.index import Index

_PAIRS_AT_ONCE = 1 << 21


class Rings(NamedTuple):
    """Each query's k places, and the rings of equally near rows that hold them."""

    distances: Array  # (queries, k)
    numbers: Array  # (queries, k): the ring in each place
    rows: Array  # (queries, k): one of that ring's rows, another for each place
    sizes: Array  # of each ring
    votes: Mixtures  # each ring's shares of the classes or, under label 0, its mean amount
    trends: Array | None = None  # each ring's mean of the trend's values

    def ballots(self, weights: vote.Weights, k: int | None = None) -> Ballots:
        """Of all the places, or of the first k."""
        return vote.nearest_ballots(self.distances[:, :k], self.numbers[:, :k], weights)

    def take(self, queries: Array) -> Rings:
        return self._replace(
            distances=self.distances[queries],
            numbers=self.numbers[queries],
            rows=self.rows[queries],
        )


def joined(parts: list[Rings]) -> Rings:
    """The rings of several lists of queries, one list after another."""
    firsts = np.cumsum([0, *(len(part.sizes) for part in parts)])
    return Rings(
        np.concatenate([part.distances for part in parts]),
        np.concatenate([part.numbers + first for part, first in zip(parts, firsts, strict=False)]),
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.sizes for part in parts]),
        _joined_votes([part.votes for part in parts]),
    )


def _joined_votes(parts: list[Mixtures]) -> Mixtures:
    if len(parts) == 1:
        return parts[0]
    lengths = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
    _, labels, shares = zip(*parts, strict=True)
    return Mixtures(np.cumsum(lengths), np.concatenate(labels), np.concatenate(shares))


class TiedIndex:
    """Training rows with their class codes (integers) or amounts (floats)."""

    def __init__(
        self,
        points: Matrix,
        targets: Array,
        metric: str,
        n_jobs: int | None,
        trends: Array | None = None,
    ) -> None:
        count, (order, starts) = len(targets), equal_rows(points)
        are_classes, is_distinct = targets.dtype.kind == "i", len(starts) > count
        labels = targets.astype(np.int64) if are_classes else np.zeros(count, np.int64)
        amounts = np.ones(count) if are_classes else np.ascontiguousarray(targets, np.float64)
        self._label_count, self._point_of = int(labels.max()) + 1, np.empty(count, np.int64)
        self._point_of[order] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        sums = Mixtures(starts, labels, amounts)
        if not is_distinct:
            pairs, which = np.unique(
                self._point_of * self._label_count + labels, return_inverse=True
            )
            ends = pairs.searchsorted(np.arange(len(starts)) * self._label_count)
            sums = Mixtures(ends, pairs % self._label_count, np.bincount(which, amounts))
        self._copies = Copies(starts=starts, rows=order, labels=labels, amounts=amounts, sums=sums)
        self._trends = [] if trends is None else list(map(self._as_amounts, trends.T))
        self._sizes, self._entries = np.diff(starts), np.diff(sums.starts)
        self.index = Index(
            points if is_distinct else points[order[starts[:-1]]], metric, n_jobs=n_jobs
        )

    def _as_amounts(self, values: Array) -> Copies:
        count, values = len(self._copies.starts) - 1, np.ascontiguousarray(values)
        sums = np.bincount(self._point_of, values, count)
        return self._copies._replace(
            labels=np.zeros(len(values), np.int64),
            amounts=values,
            sums=Mixtures(np.arange(count + 1), np.zeros(count, np.int64), sums),
        )

    def _gather(
        self, copies: Copies, found: Found, places: Places, first: int
    ) -> tuple[Array, Mixtures]:
        """The rings' sizes and mixtures."""
        most = len(found.queries) * places.k
        capacity = min(int(self._entries[found.points].sum()), most * self._label_count)
        rings = Mixtures(
            np.zeros(most + 1, np.int64), np.empty(capacity, np.int64), np.empty(capacity)
        )
        slots, counts = np.full(self._label_count, -1), np.empty(most, np.int64)
        made = gather_rings(copies, found, slots, places, rings, counts, first)
        used = rings.starts[made]
        return counts[:made], Mixtures(
            rings.starts[: made + 1], rings.labels[:used], rings.shares[:used]
        )

    def rings(self, queries: Matrix, k: int, own_rows: Array | None = None) -> Rings:
        """``own_rows`` has, for each query, a training row to leave out or -1."""
        count = queries.shape[0]
        if own_rows is None:
            order, starts = equal_rows(queries)
            if len(starts) <= count:
                distinct = np.empty(count, np.int64)
                distinct[order] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
                return self.rings(queries[order[starts[:-1]]], k).take(distinct)
        own_rows = np.full(count, -1) if own_rows is None else own_rows.astype(np.int64)
        places = Places(k, np.empty((count, k)), *np.empty((2, count, k), np.int64))
        sizes, votes, trends = list[Array](), list[Mixtures](), list[Array]()
        for found in self._found(queries, k, own_rows):
            first = sum(map(len, sizes))
            counts, mixtures = self._gather(self._copies, found, places, first)
            sizes.append(counts)
            votes.append(mixtures)
            if means := [self._gather(one, found, places, first)[1].shares for one in self._trends]:
                trends.append(np.column_stack(means))
        all_trends = np.concatenate(trends) if trends else None
        return Rings(*places[1:], np.concatenate(sizes), _joined_votes(votes), all_trends)

    def _found(self, queries: Matrix, k: int, own_rows: Array) -> Iterator[Found]:
        """One point more than k rows could need shows whether the last ring is whole."""
        own_points = np.where(own_rows < 0, -1, self._point_of[own_rows])
        wanted = min(k + 1 + bool((own_rows >= 0).any()), len(self.index))
        distances, points = self.index.query(queries, wanted)
        is_open, radii = np.zeros(len(points), bool), distances[:, -1]
        if wanted < len(self.index):
            # A ring that reaches the last point matters if it starts among the first k rows.
            is_last = distances * (1 + TIE_TOLERANCE) >= distances[:, -1:]
            maybe = np.flatnonzero(is_last[:, -2])
            sizes = self._sizes[points[maybe]] - (points[maybe] == own_points[maybe, None])
            is_open[maybe] = (sizes * ~is_last[maybe]).sum(axis=1) < k
        whole = np.flatnonzero(~is_open)
        yield Found(
            distances, points, whole * wanted, (whole + 1) * wanted, whole, own_rows, own_points
        )
        radii = radii * (1 + TIE_TOLERANCE)
        for some in self._batches(queries, radii, np.flatnonzero(is_open)):
            *pairs, ends = self.index.neighborhoods(queries[some], radii[some], sort_results=True)
            yield Found(pairs[0], pairs[1], ends[:-1], ends[1:], some, own_rows, own_points)

    def _batches(self, queries: Matrix, radii: Array, chosen: Array) -> list[Array]:
        """The chosen queries, so few at a time that their pairs take little memory."""
        if len(chosen) * len(self.index) <= _PAIRS_AT_ONCE:
            return [chosen] if len(chosen) else []
        pairs = np.cumsum(self.index.query_radius(queries[chosen], radii[chosen], count_only=True))
        return np.split(chosen, np.flatnonzero(np.diff(pairs // _PAIRS_AT_ONCE)) + 1)
