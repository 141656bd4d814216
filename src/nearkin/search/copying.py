"""Copying tables into the row-by-row order that the kernels read."""

import numpy as np

from nearkin.kernels.copying import copy_checking, copy_from_columns
from nearkin.kernels.machine.spans import aligned
from nearkin.search import threads
from nearkin.search.checks import Array, is_finite

_LEAST_SHARED, _AT_ONCE = 1 << 15, 1 << 18  # values


def copy_rows(rows: Array, n_jobs: int | None, checks: bool = False) -> tuple[Array, bool]:
    """A copy and, if it ``checks``, whether it is finite, which then takes no pass of its own."""
    if rows.size < _LEAST_SHARED:
        own = np.array(rows, order="C")
        return own, checks and is_finite(own)
    own, width = aligned(rows.shape, rows.dtype), rows.shape[1]

    def copy(block: slice) -> bool:
        if rows.flags.c_contiguous and rows.flags.aligned:
            return copy_checking(rows[block], own[block])
        if rows.flags.f_contiguous and rows.flags.aligned:  # as a data frame's are
            copy_from_columns(rows.T, width, block.start, own[block])
        else:
            own[block] = rows[block]
        return checks and copy_checking(own[block], own[block])

    workers = threads.thread_count(n_jobs, rows.size)
    blocks = threads.shares(len(rows), workers, max(_AT_ONCE // width, 128))
    return own, all(threads.map_threads(copy, blocks, workers)) and checks


def by_rows(rows: Array, n_jobs: int | None) -> Array:
    """``numpy.ascontiguousarray``, on threads."""
    return rows if rows.flags.c_contiguous and rows.flags.aligned else copy_rows(rows, n_jobs)[0]
