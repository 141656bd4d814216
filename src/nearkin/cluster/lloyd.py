"""Lloyd's algorithm and k-means++ seeding, on dense or sparse rows alike."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.cluster.dense import DenseRows
from nearkin.cluster.sparse import SparseRows
from nearkin.search.checks import Array, Matrix, is_sparse

Data = DenseRows | SparseRows


class Clustering(NamedTuple):
    centres: Array
    labels: Array
    inertia: float
    iterations: int


def prepare(rows: Matrix, n_jobs: int | None, centres: Array | None = None) -> Data:
    if is_sparse(rows):
        return SparseRows(rows, n_jobs)
    return DenseRows(np.ascontiguousarray(rows), n_jobs, centres)


def seeds(data: Data, count: int, weights: Array, random: np.random.RandomState) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): the best of 2 + ln(k) draws each time."""
    rows = [int(random.choice(data.count, p=weights / weights.sum()))]
    potential, trials = data.potential(weights, rows[0]), 2 + int(np.log(count))
    rows += [potential.add_best(random.uniform(size=trials)) for _ in range(1, count)]
    return data.take(np.array(rows))


class Outlier(NamedTuple):
    square: float  # to its centre
    label: int
    weight: float
    values: Array


def farthest_rows(
    data: Data, labels: Array, centres: Array, weights: Array, count: int
) -> list[Outlier]:
    squares = data.squares_to_own(labels, centres) * (weights > 0)
    rows = np.argsort(-squares, kind="stable")[:count]
    return [
        Outlier(*row)
        for row in zip(squares[rows], labels[rows], weights[rows], data.take(rows), strict=True)
    ]


def means(sums: Array, sizes: Array, farthest: Callable[[int], list[Outlier]]) -> Array:
    """The new centres. As in scikit-learn, an empty cluster takes a far-off row."""
    if len(empty := np.flatnonzero(sizes <= 0)):
        for cluster, row in zip(empty, farthest(len(empty)), strict=False):
            if row.square > 0:
                sums[cluster], sizes[cluster] = row.weight * row.values, row.weight
                sums[row.label] -= sums[cluster]
                sizes[row.label] -= row.weight
        is_empty, largest = sizes <= 0, sizes.argmax()
        sums[is_empty], sizes[is_empty] = sums[largest], sizes[largest]
    return sums / sizes[:, None]


def lloyd(
    data: Data, centres: Array, weights: Array, max_iter: int, tolerance: float, dtype: type
) -> Clustering:
    """Stop when no label changes, or the centres' squared moves sum to at most ``tolerance``."""
    assignment, sums, iteration = data.assignment(centres), data.sums(len(centres), weights), 0
    labels = assignment.labels
    while iteration < max_iter:
        iteration += 1
        changed, old = assignment.update(centres)
        sums.move(changed, old, labels[changed])
        before = centres
        centres = means(*sums.totals(), partial(farthest_rows, data, labels, before, weights))
        if not len(changed) or ((centres - before) ** 2).sum() <= tolerance:
            break
    # The labels are those of the centres as they will be reported.
    centres = centres.astype(dtype).astype(np.float64)
    assignment.update(centres)
    return Clustering(centres, labels, inertia(data, labels, centres, weights), iteration)


def totals(data: Data, labels: Array, count: int, weights: Array) -> tuple[Array, Array]:
    """Each cluster's weighted sum of rows, and its weight."""
    sums = data.sums(count, weights)
    sums.move(np.arange(data.count, dtype=np.int32), np.full_like(labels, -1), labels)
    return sums.totals()


def inertia(data: Data, labels: Array, centres: Array, weights: Array) -> float:
    return float((data.squares_to_own(labels, centres) * weights).sum())


def nearest_centres(data: Data, centres: Array) -> Array:
    assignment = data.assignment(centres)
    assignment.update(centres)
    return assignment.labels


def best_of(
    data: Data, count: int, runs: int, random: np.random.RandomState, tolerance: float
) -> Clustering:
    """The tightest of several seeded runs, with equal weights."""
    weights = np.ones(data.count)
    starts = (seeds(data, count, weights, random) for _ in range(runs if count > 1 else 1))
    results = (lloyd(data, start, weights, 300, tolerance, np.float64) for start in starts)
    return min(results, key=lambda result: result.inertia)
