"""Users' own metrics behind ``measure``: compiled with Numba, or called back in Python."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, types
from numba.extending import intrinsic

from nearkin.kernels.distance.layout import DistanceComputer, Rows
from nearkin.kernels.distance.measuring import dense_query, one_by_one
from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, pointer_to, view

NOT_A_NUMBER = "metric returned NaN; a distance must be a number"

# (query, places, distances, count) -> whether it failed
Callback = ctypes.CFUNCTYPE(
    ctypes.c_int64,
    ctypes.c_int64,
    ctypes.POINTER(ctypes.c_int64),
    ctypes.POINTER(ctypes.c_double),
    ctypes.c_int64,
)


class CallbackError(Exception):
    """A callback failed, and keeps the reason."""


@intrinsic
def _call_c(typer: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], index) for index in range(len(arguments))]
        function_type = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], function_type.as_pointer()), values)

    return types.int64(types.int64, arguments), generate


@inline
def _call_back(
    computer: DistanceComputer, queries: Rows, query: int, places: Span, distances: Span
) -> None:
    arguments = (query, pointer_to(places), pointer_to(distances), len(places))
    if _call_c(computer.callback, arguments):
        raise CallbackError


python_measure = kernel(one_by_one(_call_back))


def compiled_measure(function: Callable[..., float], extra: tuple[Any, ...], dtype: type) -> Kernel:
    """Call a jitted ``function(query, row, *extra)`` on float64 arrays."""

    def measure(
        computer: DistanceComputer, queries: Rows, query: int, places: Span, distances: Span
    ) -> None:
        values, width = view(computer.rows.values, dtype), computer.width
        # Both are copies, so that a function which writes to its arguments harms nothing.
        both = carray(pointer_to(queries.scratch), 2 * width)
        for index in range(len(places)):
            start, point = places[index] * computer.rows.row_step, dense_query(queries, query)
            for axis in range(width):
                both[axis] = point[axis]
                both[width + axis] = values[start + axis * computer.rows.column_step]
            distances[index] = function(both[:width], both[width:], *extra)
            if np.isnan(distances[index]):
                raise ValueError(NOT_A_NUMBER)

    return Kernel(one_by_one(njit(measure)), runs_users_code=True, is_hand_vectorised=False)
