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
from nearkin.arrays import NO_FLOATS, NO_INT64, Matrix, as_stored, is_sparse
from nearkin.kernels.distance import callables, estimates
from nearkin.kernels.distance.dense import dense_measure
from nearkin.kernels.distance.layout import DistanceComputer, Rows, as_rows
from nearkin.kernels.machine.compiler import Kernel
from nearkin.kernels.sparse.distance import sparse_measure
from nearkin.search.metrics import Metric

_NO_ROWS = as_rows(np.empty((0, 0)))


@cache
def _address(measure: Kernel) -> int:
    computer = DistanceComputer(address=0, estimator=0, rows=_NO_ROWS, width=0, params=NO_FLOATS)
    return measure.address(computer, _NO_ROWS, 0, 0, NO_INT64, NO_FLOATS)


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


def make_computer(
    metric: Metric, stored: Matrix, rows: Rows, screens: bool = False
) -> DistanceComputer:
    """``rows`` describes the memory of ``stored``, whose first axis is the place."""
    dtype, width, estimator = as_stored(stored).dtype.type, stored.shape[1], 0
    if (
        screens
        and rows.column_step == 1
        and metric.periods is None
        and metric.definition.has_estimate(width)
    ):
        estimator = _address(estimates.dense_estimate(metric.definition.estimate, dtype))
    address = _address(_measure(metric, dtype, not rows.column_step))
    return DistanceComputer(
        address=address, estimator=estimator, rows=rows, width=width, params=metric.params
    )


def _row(matrix: Matrix, index: int) -> Any:
    return (matrix[[index]] if is_sparse(matrix) else matrix[index]).astype(np.float64)


def calling_back(
    metric: Metric, computer: DistanceComputer, stored: Matrix, queries: Matrix
) -> AbstractContextManager[DistanceComputer]:
    """The computer for these queries, which calls a Python metric back and raises its errors."""
    if metric.function is None or not is_interpreted(metric, is_sparse(stored)):
        return nullcontext(computer)
    return _with_callback(partial(metric.function, **metric.keywords), computer, stored, queries)


@contextmanager
def _with_callback(
    function: Callable[..., float], computer: DistanceComputer, stored: Matrix, queries: Matrix
) -> Iterator[DistanceComputer]:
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

    try:
        yield computer._replace(callback=ctypes.cast(callback, ctypes.c_void_p).value or 0)
    except callables.CallbackError:
        raise errors[0] from None
