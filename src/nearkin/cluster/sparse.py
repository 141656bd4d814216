"""Sparse rows for k-means: products filter, and the exact function settles near ties."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from nearkin.cluster.rounds import Round, check_range
from nearkin.search import threads
from nearkin.search.checks import Array, Matrix
from nearkin.search.pairwise import pairwise_distances

_VALUES_AT_ONCE = 1 << 21


class SparseRows:
    def __init__(self, rows: Matrix, n_jobs: int | None) -> None:
        self.rows = csr_array(rows, dtype=np.float64, copy=True)
        self.n_jobs, (self.count, self.width) = n_jobs, rows.shape
        check_range(self.rows)
        self.rows.sum_duplicates()
        self._squares = (self.rows * self.rows).sum(axis=1)

    def estimates(self, centres: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Blocks of squared distances, with a bound on each row's rounding error."""
        columns, squares = np.ascontiguousarray(centres.T), np.einsum("ij,ij->i", centres, centres)
        for block in threads.blocks(self.count, _VALUES_AT_ONCE // len(centres)):
            sizes = self._squares[block, None]
            errors = (sizes + squares.max()) * (self.width + 8) * 2.0**-50 + 1e-300
            yield block, np.maximum(sizes + squares - 2 * (self.rows[block] @ columns), 0), errors

    def take(self, rows: Array) -> Array:
        return self.rows[rows].toarray()

    def squares_to_own(self, labels: Array, centres: Array) -> Array:
        owners = np.repeat(np.arange(self.count), np.diff(self.rows.indptr))
        theirs = centres[labels[owners], self.rows.indices]
        shared, covered = (
            np.bincount(owners, terms, self.count)
            for terms in ((self.rows.data - theirs) ** 2, theirs**2)
        )
        return shared + np.maximum(np.cumsum(centres**2, axis=1)[labels, -1] - covered, 0)

    def totals(self, labels: Array, count: int, weights: Array) -> tuple[Array, Array]:
        """Each cluster's weighted sum of rows, and its weight."""
        members = csr_array((weights, (labels, np.arange(self.count))), shape=(count, self.count))
        return (members @ self.rows).toarray(), members.sum(axis=1)

    def run(self, centres: Array, weights: Array) -> "SparseRun":
        return SparseRun(self, weights)

    def _squares_to_rows(self, rows: Array) -> Array:
        return np.concatenate([squares for _, squares, _ in self.estimates(self.take(rows))])

    def seeds(self, weights: Array, first: int, shares: Array) -> Array:
        """Greedy k-means++. Each further centre has candidates at these shares of the potential."""
        chosen, nearest = [first], self._squares_to_rows(np.array([first]))[:, 0]
        for some in shares:
            running = np.cumsum(weights * nearest)
            rows = np.searchsorted(running, some * running[-1]).clip(max=len(running) - 1)
            nearer = np.minimum(self._squares_to_rows(rows), nearest[:, None])
            best = int(np.einsum("i,ij->j", weights, nearer).argmin())
            chosen.append(rows[best])
            nearest = nearer[:, best]
        return np.array(chosen)


class SparseRun:
    def __init__(self, data: SparseRows, weights: Array) -> None:
        self._data, self._weights, self.labels = data, weights, np.full(data.count, -1, np.int32)

    def assign(self, centres: Array) -> None:
        data = self._data
        for block, squares, errors in data.estimates(centres):
            self.labels[block] = squares.argmin(axis=1)
            is_near = ~(squares > squares.min(axis=1, keepdims=True) + 2 * errors)
            if len(unsure := block.start + np.flatnonzero(is_near.sum(axis=1) > 1)):
                exact = pairwise_distances(
                    data.rows[unsure], csr_array(centres), n_jobs=data.n_jobs
                )
                self.labels[unsure] = exact.argmin(axis=1)

    def advance(self, centres: Array, most: int, tolerance: float) -> Round:
        before = self.labels.copy()
        self.assign(centres)
        totals = self._data.totals(self.labels, len(centres), self._weights)
        return Round(1, centres, *totals, not np.array_equal(before, self.labels))
