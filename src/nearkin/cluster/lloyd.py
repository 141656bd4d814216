"""Lloyd's algorithm and k-means++ seeding, on dense or sparse rows alike."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Matrix, is_sparse
from nearkin.cluster.dense import DenseRows
from nearkin.cluster.rounds import Outlier, converge
from nearkin.cluster.sparse import SparseRows
from nearkin.search import fast_paths
from nearkin.search.copying import by_rows
from nearkin.search.index import Index

Data = DenseRows | SparseRows

_MIN_INDEXED, _MIN_INDEXED_VALUES = 64, 8192  # of centres


class Clustering(NamedTuple):
    centres: Array
    labels: Array
    inertia: float
    iterations: int


def prepare(rows: Matrix, n_jobs: int | None, centres: Array | None = None) -> Data:
    if is_sparse(rows):
        return SparseRows(rows, n_jobs)
    return DenseRows(by_rows(rows, n_jobs), n_jobs, centres)


def tolerance(data: Data, share: float = 1e-4) -> float:
    """A share of the columns' mean variance."""
    return share * data.variance()


def seeds(data: Data, count: int, weights: Array, random: np.random.RandomState) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): the best of 2 + ln(k) draws each time."""
    running = weights.cumsum()
    first = min(int(running.searchsorted(random.uniform() * running[-1], "right")), data.count - 1)
    shares = random.uniform(size=(count - 1, 2 + int(math.log(count))))
    return data.take(data.seeds(weights, first, shares) if count > 1 else np.array([first]))


def farthest_rows(
    data: Data, labels: Array, weights: Array, centres: Array, count: int
) -> list[Outlier]:
    squares = data.squares_to_own(labels, centres) * (weights > 0)
    least = np.partition(squares, -min(count, len(squares)))[-min(count, len(squares))]
    rows = np.flatnonzero(squares >= least)
    rows = rows[np.argsort(-squares[rows], kind="stable")[:count]]
    fields = zip(squares[rows], labels[rows], weights[rows], data.take(rows), strict=True)
    return [Outlier(*row) for row in fields]


def lloyd(
    data: Data,
    centres: Array,
    weights: Array,
    max_iter: int,
    tolerance: float,
    dtype: type,
    is_spherical: bool = False,
) -> Clustering:
    run = data.run(centres, weights)
    farthest = partial(farthest_rows, data, run.labels, weights)
    centres, iterations = converge(
        run.advance, farthest, centres, max_iter, tolerance, dtype, is_spherical
    )
    run.assign(centres)
    return Clustering(centres, run.labels, inertia(data, run.labels, centres, weights), iterations)


def inertia(data: Data, labels: Array, centres: Array, weights: Array) -> float:
    squares = data.squares_to_own(labels, centres)
    return float(np.multiply(squares, weights, out=squares).sum())


def predict(rows: Matrix, centres: Array, n_jobs: int | None) -> Array:
    """``nearest_centres`` for rows that are assigned only once."""
    are_many = len(centres) >= _MIN_INDEXED and centres.size >= _MIN_INDEXED_VALUES
    if not is_sparse(rows) and fast_paths.takes("indexed_predict", are_many):
        return Index(centres, n_jobs=n_jobs).query(rows)[1][:, 0].astype(np.int32)
    return nearest_centres(prepare(rows, n_jobs, centres), centres)


def nearest_centres(data: Data, centres: Array) -> Array:
    run = data.run(centres, np.empty(0))
    run.assign(centres)
    return run.labels


def best_of(
    data: Data, count: int, runs: int, random: np.random.RandomState, tolerance: float
) -> Clustering:
    """The tightest of several seeded runs, with equal weights."""
    weights = np.ones(data.count)
    starts = (seeds(data, count, weights, random) for _ in range(runs if count > 1 else 1))
    results = (lloyd(data, start, weights, 300, tolerance, np.float64) for start in starts)
    return min(results, key=lambda result: result.inertia)
