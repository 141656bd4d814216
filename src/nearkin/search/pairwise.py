"""The exact distance functions, outside any index."""

from typing import Any

import numpy as np

from nearkin.arrays import Array, Matrix, is_sparse
from nearkin.kernels.distance.layout import as_queries, as_rows, longest_row
from nearkin.kernels.distance.matrix import measure_all
from nearkin.search import computers, costs, metrics, threads
from nearkin.search.checks import as_matrix, check_fits
from nearkin.search.copying import by_rows
from nearkin.search.metric_table import allows_nan


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: Any = "euclidean",
    *,
    n_jobs: int | None = None,
    **metric_params: Any,
) -> Array:
    """The distance from each row of ``X`` to each row of ``Y`` (by default ``X``).

    These are, bit for bit, the distances that an ``Index`` of ``Y`` reports for the queries ``X``.

    Examples
    --------
    >>> from nearkin import pairwise_distances
    >>> pairwise_distances([[0, 0], [1, 1]], [[3, 4]], "manhattan")
    array([[7.],
           [5.]])
    """
    n_jobs = threads.check_n_jobs(n_jobs)
    queries = as_matrix(X, "X", None, allows_nan(metric), n_jobs)
    resolved = metrics.resolve_for(X, queries, metric, metric_params)
    resolved.check_values(queries, "X")
    if resolved.name == "precomputed":
        return queries.astype(np.float64)
    stored = queries if Y is None else resolved.check(Y, "Y", queries.shape[1])
    resolved.check_stored(stored, "X" if Y is None else "Y")
    queries = resolved.as_queries(queries)
    if is_sparse(queries) or is_sparse(stored):
        from scipy.sparse import csr_array

        queries, stored = csr_array(queries, dtype=np.float64), csr_array(stored)
    else:
        queries, stored = by_rows(queries, n_jobs), by_rows(stored, n_jobs)
    return resolved.report(distance_matrix(resolved, queries, stored, n_jobs))


def distance_matrix(
    metric: metrics.Metric,
    queries: Matrix,
    stored: Matrix,
    n_jobs: int | None,
    dtype: Any = np.float64,
) -> Array:
    """For checked rows of one layout.

    Rounding to float32 hides the order of a float64 sum, so ``stored`` as float64 may then be
    summed in the quicker order of the estimates.
    """
    count, size = queries.shape[0], stored.shape[0]
    check_fits(8 * count * size, f"{count:,} x {size:,} distances", "pass fewer rows at a time")
    matrix, asked = np.empty((count, size), dtype), as_queries(queries, stored)
    per_query = max(size, 1) * costs.exact_pair(metric.definition, longest_row(stored))
    is_interpreted = computers.is_interpreted(metric, is_sparse(stored))
    workers = threads.thread_count(1 if is_interpreted else n_jobs, count * per_query)
    plain = computers.make_computer(metric, stored, as_rows(stored), screens=dtype == np.float32)
    with computers.calling_back(metric, plain, stored, queries) as computer:

        def fill(block: slice) -> None:
            measure_all(computer, asked(), block.start, block.stop, matrix[block])

        blocks = threads.shares(count, workers, int(costs.CALL / per_query))
        threads.map_threads(fill, blocks, workers)
    return matrix


def distance(x: Any, y: Any, metric: Any = "euclidean", **metric_params: Any) -> float:
    """The distance between two rows.

    Examples
    --------
    >>> from nearkin import distance
    >>> distance([0, 0], [3, 4])
    5.0
    """
    if metric == "precomputed":
        raise ValueError("metric 'precomputed' has no function of two rows")
    pair = []
    for name, row in (("x", x), ("y", y)):
        table = row.reshape(1, -1) if is_sparse(row) else np.atleast_2d(row)
        if (
            table.shape[0] != 1
            or np.ndim(row) == 0
            or (is_sparse(row) and row.shape[-1] != table.shape[1])
        ):
            raise ValueError(f"{name} must be one row of numbers; for many, use pairwise_distances")
        as_matrix(
            table if hasattr(row, "shape") else [row] if np.ndim(row) == 1 else row,
            name,
            None,
            allows_nan(metric),
        )
        pair.append(table)
    if pair[0].shape != pair[1].shape:
        raise ValueError(f"x has {pair[0].shape[1]} values, but y has {pair[1].shape[1]}")
    return float(pairwise_distances(pair[0], pair[1], metric, **metric_params)[0, 0])
