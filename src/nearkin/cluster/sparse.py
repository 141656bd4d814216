"""Sparse rows for k-means: products filter, and the exact function settles near ties."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from nearkin.search import threads
from nearkin.search.checks import Array, Matrix
from nearkin.search.pairwise import pairwise_distances

_VALUES_AT_ONCE = 1 << 21


class SparseRows:
    def __init__(self, rows: Matrix, n_jobs: int | None, also: Array | None = None) -> None:
        self.rows, self.n_jobs, (self.count, self.width) = (
            csr_array(rows, dtype=np.float64, copy=True),
            n_jobs,
            rows.shape,
        )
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

    def variance(self) -> float:
        mean = self.rows.sum(axis=0)[None] / self.count
        return float(self.squares_to_own(np.zeros(self.count, np.int32), mean).mean() / self.width)

    def sums(self, count: int, weights: Array) -> "SparseSums":
        return SparseSums(self, count, weights)

    def assignment(self, centres: Array) -> "SparseAssignment":
        return SparseAssignment(self)

    def potential(self, weights: Array, first: int) -> "SparsePotential":
        return SparsePotential(self, weights, first)


class SparseSums:
    def __init__(self, data: SparseRows, count: int, weights: Array) -> None:
        self._data, self._count, self._weights = data, count, weights
        self._labels = np.zeros(data.count, np.int32)

    def move(self, rows: Array, old: Array, new: Array) -> None:
        self._labels[rows] = new

    def totals(self) -> tuple[Array, Array]:
        places = (self._labels, np.arange(self._data.count))
        members = csr_array((self._weights, places), shape=(self._count, self._data.count))
        return (members @ self._data.rows).toarray(), members.sum(axis=1)


class SparseAssignment:
    def __init__(self, data: SparseRows) -> None:
        self._data, self.labels = data, np.full(data.count, -1, np.int32)

    def update(self, centres: Array) -> tuple[Array, Array]:
        data, old = self._data, self.labels.copy()
        for block, squares, errors in data.estimates(centres):
            self.labels[block] = squares.argmin(axis=1)
            is_near = ~(squares > squares.min(axis=1, keepdims=True) + 2 * errors)
            unsure = block.start + np.flatnonzero(is_near.sum(axis=1) > 1)
            if len(unsure):
                distances = pairwise_distances(
                    data.rows[unsure], csr_array(centres), n_jobs=data.n_jobs
                )
                self.labels[unsure] = distances.argmin(axis=1)
        changed = np.flatnonzero(self.labels != old)
        return changed, old[changed]


class SparsePotential:
    def __init__(self, data: SparseRows, weights: Array, first: int) -> None:
        self._data, self._weights = data, weights
        self._nearest = self._squares(np.array([first]))[:, 0]

    def _squares(self, rows: Array) -> Array:
        return np.concatenate(
            [squares for _, squares, _ in self._data.estimates(self._data.take(rows))]
        )

    def add_best(self, shares: Array) -> int:
        running = np.cumsum(self._weights * self._nearest)
        rows = np.searchsorted(running, shares * running[-1]).clip(max=len(running) - 1)
        nearest = np.minimum(self._squares(rows), self._nearest[:, None])
        best = int(np.einsum("i,ij->j", self._weights, nearest).argmin())
        self._nearest = nearest[:, best]
        return int(rows[best])
