"""Copying tables into the row-by-row order that the kernels read."""

import numpy as np

from nearkin.arrays import NARROW_TYPES, Array
from nearkin.kernels.distance.copying import copy_checking, copy_from_columns
from nearkin.kernels.machine.spans import aligned
from nearkin.search import threads
from nearkin.search.checks import check_finite, is_finite

_MIN_SHARED, _AT_ONCE = 1 << 15, 1 << 18  # values
_MIN_ROWS = 128  # at once, so that columns are read in whole cache lines


def _copy(rows: Array, n_jobs: int | None, checks: bool) -> tuple[Array, bool]:
    if rows.size < _MIN_SHARED:
        own = np.array(rows, order="C")
        return own, not checks or is_finite(own)
    own, width = aligned(rows.shape, rows.dtype), rows.shape[1]

    def copy(block: slice) -> bool:
        if rows.dtype in NARROW_TYPES:
            own[block] = rows[block]
            return not checks or is_finite(own[block])
        if rows.flags.c_contiguous and rows.flags.aligned:
            return copy_checking(rows[block], own[block])
        if rows.flags.f_contiguous and rows.flags.aligned:  # as a data frame's are
            copy_from_columns(rows.T, width, block.start, own[block])
        else:
            own[block] = rows[block]
        return not checks or copy_checking(own[block], own[block])

    workers = threads.thread_count(n_jobs, rows.size)
    blocks = threads.shares(len(rows), workers, max(_AT_ONCE // width, _MIN_ROWS))
    return own, all(threads.map_threads(copy, blocks, workers))


def copy_rows(rows: Array, n_jobs: int | None) -> Array:
    return _copy(rows, n_jobs, checks=False)[0]


def checked_copy(rows: Array, name: str, allow_nan: bool, n_jobs: int | None) -> Array:
    """``check_finite`` and ``copy_rows``, in one pass over the memory."""
    own, is_fine = _copy(rows, n_jobs, checks=True)
    if not is_fine:
        check_finite(own, name, allow_nan, n_jobs)
    return own


def by_rows(rows: Array, n_jobs: int | None) -> Array:
    """``numpy.ascontiguousarray``, on threads."""
    return rows if rows.flags.c_contiguous and rows.flags.aligned else copy_rows(rows, n_jobs)
