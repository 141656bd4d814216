"""Binding a metric's exact function to stored rows and queries."""

import ctypes
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
from numba.extending import is_jitted

from nearkin import forks
from nearkin.kernels import callables, estimates
from nearkin.kernels.machine.compiler import Kernel
from nearkin.kernels.metrics import dense_measure
from nearkin.kernels.rows import BATCH, Asking, Rows, Ruler
from nearkin.kernels.sparse import sparse_measure
from nearkin.search.checks import Array, Matrix, is_sparse
from nearkin.search.metrics import Metric

NO_INT32, NO_INT64, NO_FLOATS = np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0)
_NO_ROWS = Rows(np.empty(0, np.uint8), 0, 0, 0, NO_INT32, NO_INT64, NO_FLOATS)


def as_rows(matrix: Matrix, room: Array = NO_FLOATS) -> Rows:
    """Describe a C-contiguous or compressed sparse matrix to the kernels."""
    size = matrix.dtype.itemsize
    if isinstance(matrix, np.ndarray):
        return Rows(matrix.view(np.uint8), size, matrix.shape[1], 1, NO_INT32, NO_INT64, room)
    columns = matrix.indices.astype(np.int32, copy=False)
    offsets = matrix.indptr.astype(np.int64, copy=False)
    return Rows(matrix.data.view(np.uint8), size, 0, 0, columns, offsets, room)


def columns_as_rows(columns: Array) -> Rows:
    layout = (columns.itemsize, 1, columns.shape[1])
    return Rows(columns.view(np.uint8), *layout, NO_INT32, NO_INT64, NO_FLOATS)


def longest_row(matrix: Matrix) -> int:
    return int(np.diff(matrix.indptr).max(initial=0)) if is_sparse(matrix) else matrix.shape[1]


@cache
def _address(measure: Kernel) -> int:
    ruler = Ruler(0, 0, _NO_ROWS, 0, NO_FLOATS)
    return measure.address(ruler, _NO_ROWS, Asking(0, 0, 0), NO_INT64, NO_FLOATS)


_jitted_measures: dict[Any, Kernel] = {}


def _compiled(function: Callable[..., float], extra: tuple[Any, ...], dtype: type) -> Kernel:
    """The extra arguments become constants of the machine code, so their values key it."""
    with forks.postponed:
        from joblib import hash as hash_of

    key = (function, hash_of(extra), dtype)
    if key not in _jitted_measures:
        _jitted_measures[key] = callables.compiled_measure(function, extra, dtype)
    return _jitted_measures[key]


def is_interpreted(metric: Metric, sparse: bool = False) -> bool:
    return metric.function is not None and (sparse or not is_jitted(metric.function))


def _measure(metric: Metric, dtype: type, sparse: bool) -> Kernel:
    if metric.function is None:
        return (sparse_measure if sparse else dense_measure)(metric.formula, dtype)
    if is_interpreted(metric, sparse):
        return callables.python_measure
    arguments = inspect.signature(metric.function).bind(None, None, **metric.keywords)
    arguments.apply_defaults()
    return _compiled(metric.function, arguments.args[2:], dtype)


def has_estimate(metric: Metric, width: int) -> bool:
    return metric.formula in estimates.ESTIMATES and width >= estimates.LEAST_WIDTH


def make_ruler(metric: Metric, stored: Matrix, rows: Rows, screens: bool = False) -> Ruler:
    """``rows`` describes the memory of ``stored``, whose first axis is the place."""
    dtype, width, estimator = stored.dtype.type, stored.shape[1], 0
    if screens and rows.column_step == 1 and has_estimate(metric, width):
        estimator = _address(estimates.dense_estimate(metric.formula, dtype))
    address = _address(_measure(metric, dtype, not rows.column_step))
    return Ruler(address, estimator, rows, width, metric.params)


def query_maker(stored: Matrix, queries: Matrix) -> Callable[[], Rows]:
    """Describes the queries to one thread, with room to lay out a batch of rows and a query."""
    if isinstance(queries, np.ndarray):
        return lambda: as_rows(queries, np.empty((BATCH + 1) * queries.shape[1] + BATCH))
    shared, size = as_rows(queries), (BATCH + 1) * (longest_row(stored) + longest_row(queries))
    return lambda: shared._replace(room=np.empty(size + BATCH))


def _row(matrix: Matrix, index: int) -> Any:
    return (matrix[[index]] if is_sparse(matrix) else matrix[index]).astype(np.float64)


def calling_back(
    metric: Metric, ruler: Ruler, stored: Matrix, queries: Matrix
) -> AbstractContextManager[Ruler]:
    """A ruler for these queries that, for a Python function, calls it and raises its errors."""
    if metric.function is None or not is_interpreted(metric, is_sparse(stored)):
        return nullcontext(ruler)
    return _with_callback(partial(metric.function, **metric.keywords), ruler, stored, queries)


@contextmanager
def _with_callback(
    function: Callable[..., float], ruler: Ruler, stored: Matrix, queries: Matrix
) -> Iterator[Ruler]:
    errors: list[BaseException] = []

    @callables.Callback
    def callback(query: int, places: Any, distances: Any, count: int) -> bool:
        try:
            for index in range(count):
                pair = _row(queries, query), _row(stored, places[index])
                distances[index] = np.asarray(function(*pair), float).item()
                if math.isnan(distances[index]):
                    raise ValueError(callables.NOT_A_NUMBER)
        except BaseException as error:
            errors.append(error)
        return bool(errors)

    address = np.array([ctypes.cast(callback, ctypes.c_void_p).value], np.int64)
    try:
        yield ruler._replace(params=address.view(np.float64))
    except callables.CallbackError:
        raise errors[0] from None
