"""Copying tables into row-by-row order."""

import numpy as np

from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.distance.measuring import transpose
from nearkin.kernels.machine.bitmasks import bits
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import lane_numbers, load, prefetch, store

_LANES = 16
_BLOCK = 128  # rows


@kernel
def copy_checking(source: Span, target: Span) -> bool:
    """Copy values, and say whether all are finite. The two may be the same."""
    whole, flaws = len(source) & -_LANES, 0
    for first in range(0, whole, _LANES):
        values = load(source, first, _LANES)
        store(target, first, values)
        flaws |= bits(~(abs(values) < np.inf))
    for index in range(whole, len(source)):
        target[index] = source[index]
        flaws |= not abs(source[index]) < np.inf
    return flaws == 0


@inline
def _copy_narrow(columns: Span, stride: int, width: int, rows: Span) -> None:
    count = len(rows) // width
    for axis in range(width):
        for ahead in range(0, count, BATCH):
            prefetch(columns, axis * stride + ahead + _BLOCK)
        for row in range(count):
            rows[row * width + axis] = columns[axis * stride + row]


@inline
def _copy_wide(columns: Span, stride: int, width: int, rows: Span) -> None:
    for first in range(0, width, BATCH):
        axis = min(first, width - BATCH)
        starts = (lane_numbers(np.int64, BATCH) + axis) * stride
        upcoming = starts + (BATCH * stride if first + BATCH < width else _BLOCK - axis * stride)
        target = part(rows, axis, len(rows) - axis)
        transpose(columns, starts, upcoming, len(rows) // width, target, width)


@kernel
def copy_from_columns(columns: Span, width: int, start: int, rows: Span) -> None:
    """Fill ``rows`` with those from ``start`` on of a table that is stored column by column."""
    stride, count = len(columns) // width, len(rows) // width
    for first in range(0, count, _BLOCK):
        source = part(columns, start + first, len(columns) - start - first)
        block = part(rows, first * width, min(_BLOCK, count - first) * width)
        if width < BATCH:
            _copy_narrow(source, stride, width, block)
        else:
            _copy_wide(source, stride, width, block)
