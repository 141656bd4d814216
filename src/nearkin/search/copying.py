"""Copying tables into the row-by-row order that the kernels read."""

import numpy as np

from nearkin.kernels.rows import copy_from_columns
from nearkin.search import threads
from nearkin.search.checks import Array

_LEAST_SHARED, _AT_ONCE = 1 << 17, 1 << 22  # values


def copy_rows(rows: Array, n_jobs: int | None) -> Array:
    if rows.size < _LEAST_SHARED:
        return np.array(rows, order="C")
    own, width = np.empty(rows.shape, rows.dtype), rows.shape[1]

    def copy(block: slice) -> None:
        if rows.flags.f_contiguous and rows.flags.aligned and width > 1:  # as a data frame's are
            copy_from_columns(rows.T, width, block.start, own[block])
        else:
            own[block] = rows[block]

    workers = threads.thread_count(n_jobs, rows.size)
    threads.map_threads(copy, threads.shares(len(rows), workers, _AT_ONCE // width), workers)
    return own


def by_rows(rows: Array, n_jobs: int | None) -> Array:
    """``numpy.ascontiguousarray``, on threads."""
    return rows if rows.flags.c_contiguous and rows.flags.aligned else copy_rows(rows, n_jobs)
