"""How kernels are handed rows, and the exact function that measures them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.arrays import NO_FLOATS, NO_INT32, NO_INT64, Array, Matrix, is_sparse
from nearkin.kernels.machine.spans import Span

# Exact functions work on this many rows at once.
BATCH = 8
TILE_ROWS, TILE_QUERIES = 32, 32  # to measure in one call
TILE_SIZE = TILE_ROWS * TILE_QUERIES


class Rows(NamedTuple):
    """Dense rows in either order, or compressed sparse rows, under one type."""

    values: Span  # bytes
    item_size: int
    row_step: int
    column_step: int
    columns: Span  # int32, sparse only
    offsets: Span  # int64, sparse only
    scratch: Span  # float64; with the queries, one thread's scratch for the exact function


class DistanceComputer(NamedTuple):
    """A metric's exact function, bound to the stored rows."""

    address: int  # of the kernel that applies the exact function
    estimator: int  # the address of a quicker lower bound, or 0
    rows: Rows
    width: int
    params: Span  # float64
    callback: int = 0  # the address of a ``Callback``, for a metric written in Python


def _dense_rows(values: Array, row_step: int, column_step: int, scratch: Array) -> Rows:
    return Rows(
        values=values.view(np.uint8),
        item_size=values.itemsize,
        row_step=row_step,
        column_step=column_step,
        columns=NO_INT32,
        offsets=NO_INT64,
        scratch=scratch,
    )


def as_rows(matrix: Matrix, scratch: Array = NO_FLOATS) -> Rows:
    """Describe a C-contiguous or compressed sparse matrix to the kernels."""
    if isinstance(matrix, np.ndarray):
        return _dense_rows(matrix, matrix.shape[1], 1, scratch)
    return _dense_rows(matrix.data, 0, 0, scratch)._replace(
        columns=matrix.indices.astype(np.int32, copy=False),
        offsets=matrix.indptr.astype(np.int64, copy=False),
    )


def columns_as_rows(columns: Array) -> Rows:
    """Describe a table that is stored column by column."""
    return _dense_rows(columns, 1, columns.shape[1], NO_FLOATS)


def as_queries(queries: Matrix, stored: Matrix) -> Callable[[], Rows]:
    """Describes the queries for one thread at a time, each with scratch of its own.

    The scratch holds a batch of stored rows and a query, and a cache line to align them.
    """
    if isinstance(queries, np.ndarray):
        return lambda: as_rows(queries, np.empty((BATCH + 1) * queries.shape[1] + BATCH))
    shared, size = as_rows(queries), (BATCH + 1) * (longest_row(stored) + longest_row(queries))
    return lambda: shared._replace(scratch=np.empty(size + BATCH))


def longest_row(matrix: Matrix) -> int:
    return int(np.diff(matrix.indptr).max(initial=0)) if is_sparse(matrix) else matrix.shape[1]
