"""Sparse rows for k-means: products filter, and the exact function settles near ties."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from nearkin.arrays import Array, Matrix
from nearkin.cluster.rounds import Round, check_range, plain_seeds
from nearkin.kernels.distance.layout import BATCH
from nearkin.search import metrics, threads
from nearkin.search.checks import check_fits
from nearkin.search.pairwise import distance_matrix, pairwise_distances

_VALUES_AT_ONCE, _DENSE_AT_ONCE = 1 << 21, 1 << 18
_TRUSTED = 1000  # times its error, for an estimate to weigh a draw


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

    def _measured(self, rows: Matrix, centres: Array, metric: str) -> Array:
        """The exact function, on the columns that are not zero throughout."""
        is_used = np.count_nonzero(centres, axis=0) > 0
        is_used[rows.indices] = is_used[0] = True
        rows, centres = rows[:, np.flatnonzero(is_used)], np.ascontiguousarray(centres[:, is_used])
        resolved = metrics.resolve(metric, {}, rows.shape[1])

        def measure(block: slice) -> Array:
            return distance_matrix(resolved, centres, rows[block].toarray(), 1).T

        workers = threads.thread_count(self.n_jobs, rows.shape[0] * centres.size)
        blocks = threads.blocks(rows.shape[0], max(_DENSE_AT_ONCE // rows.shape[1], BATCH))
        return np.concatenate(threads.map_threads(measure, blocks, workers))

    def distances(self, centres: Array) -> Array:
        """Each row's distance to each centre."""
        check_fits(16 * self.count * len(centres), "the distances", "pass fewer rows at a time")
        return self._measured(self.rows, centres, "euclidean")

    def squares_to_own(self, labels: Array, centres: Array) -> Array:
        squares, order = np.empty(self.count), np.argsort(labels, kind="stable")
        for label, rows in enumerate(np.split(order, np.cumsum(np.bincount(labels))[:-1])):
            if len(rows):
                found = self._measured(self.rows[rows], centres[[label]], "sqeuclidean")
                squares[rows] = found[:, 0]
        return squares

    def variance(self) -> float:
        """The mean of the columns' variances."""
        means, columns = self.rows.sum(axis=0) / self.count, self.rows.indices
        zeros = self.count - np.bincount(columns, minlength=self.width)
        squares = ((self.rows.data - means[columns]) ** 2).sum() + (zeros * means**2).sum()
        return float(squares / (self.count * self.width))

    def totals(self, labels: Array, count: int, weights: Array) -> tuple[Array, Array]:
        """Each cluster's weighted sum of rows, and its weight."""
        members = csr_array((weights, (labels, np.arange(self.count))), shape=(count, self.count))
        return (members @ self.rows).toarray(), members.sum(axis=1)

    def run(self, centres: Array, weights: Array) -> SparseRun:
        return SparseRun(self, weights)

    def squares_to(self, rows: Array) -> Array:
        """Every row's squared distance to these ones, measured where products lose the digits."""
        pieces = []
        for block, squares, errors in self.estimates(self.take(rows)):
            if len(unsure := np.flatnonzero((squares < _TRUSTED * errors).any(axis=1))):
                squares[unsure] = pairwise_distances(
                    self.rows[block.start + unsure], self.rows[rows], "sqeuclidean", n_jobs=1
                )
            pieces.append(squares)
        return np.concatenate(pieces)

    def seeds(self, weights: Array, first: int, shares: Array) -> Array:
        return plain_seeds(self.squares_to, weights, first, shares)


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
