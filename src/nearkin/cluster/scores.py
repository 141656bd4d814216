"""Scores of clusterings, for choosing among numbers of clusters."""

import numpy as np

from nearkin.arrays import Array
from nearkin.cluster import lloyd
from nearkin.cluster.lloyd import Clustering, Data
from nearkin.kernels.kmeans.silhouette import summed_distances
from nearkin.kernels.tree.layout import LEAF_LANES, bare_tree
from nearkin.search import costs, threads
from nearkin.search.pairwise import pairwise_distances


def _compact(labels: Array) -> Array:
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels].astype(np.int32)


def davies_bouldin(data: Data, labels: Array) -> float:
    """The mean, over clusters, of the worst ratio of two clusters' spreads to their distance."""
    labels = _compact(labels)
    if not 1 < (count := int(labels.max()) + 1) < data.count:
        return np.nan
    totals, sizes = data.totals(labels, count, np.ones(data.count))
    centres = totals / sizes[:, None]
    spreads = np.bincount(labels, np.sqrt(data.squares_to_own(labels, centres))) / sizes
    apart = pairwise_distances(centres)
    return float(
        ((spreads[:, None] + spreads) / np.where(apart > 0, apart, np.inf)).max(axis=1).mean()
    )


def silhouettes(rows: Array, labelings: list[Array], n_jobs: int | None) -> Array:
    """Each labeling's mean silhouette, from one pass over the pairs and no matrix of them.

    Rows that are together in every labeling form a cell, and distances are summed per cell.
    """
    (count, width), labelings = rows.shape, [_compact(labels) for labels in labelings]
    order = np.lexsort(labelings)
    table = np.array(labelings)[:, order]
    ends = np.append(np.flatnonzero(np.diff(table).any(axis=0)) + 1, count)
    points = np.ascontiguousarray(rows[order], np.float64)
    columns = np.zeros((width, count + LEAF_LANES))
    columns[:, :count] = points.T
    layout = bare_tree(columns)
    sizes = [np.bincount(labels) for labels in table]
    cells = [np.argsort(labels[ends - 1], kind="stable") for labels in table]

    def widths(block: slice) -> Array:
        count = block.stop - block.start
        sums, totals = np.zeros((len(ends), count)), np.empty((len(table), count))
        summed_distances(layout, ends, points[block], sums)
        for index, (labels, size, by_cluster) in enumerate(zip(table, sizes, cells, strict=True)):
            starts = np.searchsorted(labels[ends - 1][by_cluster], np.arange(len(size)))
            to_clusters = np.add.reduceat(sums[by_cluster], starts)
            own, others = (labels[block], np.arange(count)), size[labels[block]] - 1
            within, to_clusters[own] = to_clusters[own] / np.maximum(others, 1), np.inf
            between = (to_clusters / size[:, None]).min(axis=0)
            with np.errstate(invalid="ignore"):
                ratios = (between - within) / np.maximum(between, within)
            totals[index] = np.nan_to_num(ratios) * (others > 0)
        return totals

    per_row = (count + LEAF_LANES * len(ends)) * costs.SILHOUETTE_PAIR.at(width)
    workers = threads.thread_count(n_jobs, count * per_row)
    pieces = threads.map_threads(
        widths, threads.shares(count, workers, int(costs.CALL / per_row)), workers
    )
    return np.where(
        [1 < len(size) < count for size in sizes], np.hstack(pieces).mean(axis=1), np.nan
    )


def log_likelihood(result: Clustering) -> float:
    """The log-likelihood of the rows under spherical Gaussians with one variance."""
    count, (clusters, width) = len(result.labels), result.centres.shape
    if count <= clusters:
        return np.nan
    sizes = np.unique(result.labels, return_counts=True)[1]
    variance = result.inertia / (width * (count - clusters))
    fit = -count * width / 2 * np.log(2 * np.pi * variance) if variance > 0 else np.inf
    return float((sizes * np.log(sizes / count)).sum() + fit - width * (count - clusters) / 2)


def own_variance_bic(data: Data, result: Clustering, width: int) -> float:
    """The BIC of spherical Gaussians that each have their own variance. Smaller is better.

    ``width`` counts the columns that vary.
    """
    sizes = np.bincount(result.labels)
    to_own = data.squares_to_own(result.labels, result.centres)
    squares = np.bincount(result.labels, to_own)[sizes > 0]
    sizes = sizes[sizes > 0]
    if 2 * len(sizes) > data.count > 1:
        return np.inf  # too few rows to have a variance
    if not result.inertia:
        return -np.inf
    # Two rows' worth of the common variance keeps a tiny cluster from claiming none.
    variances = (squares + 2 * result.inertia / data.count) / (width * (sizes + 1))
    likelihood = (
        sizes * (np.log(sizes / data.count) - width / 2 * np.log(variances))
        - squares / variances / 2
    ).sum()
    return float(len(sizes) * (width + 2) * np.log(data.count) - 2 * likelihood)


def prediction_strength(trained: Clustering, tested: Clustering, test_rows: Data) -> float:
    """For the worst test cluster, the share of its pairs that the other centres keep together."""
    count = len(tested.centres)
    predicted = lloyd.nearest_centres(test_rows, trained.centres)
    pairs = tested.labels.astype(np.int64) * count + predicted
    table = np.bincount(pairs, minlength=count * count).reshape(count, count)
    sizes = table.sum(axis=1)
    together, every = (table * (table - 1)).sum(axis=1), sizes * (sizes - 1)
    return float((together[sizes > 1] / every[sizes > 1]).min(initial=1))
