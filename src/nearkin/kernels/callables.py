"""Users' own metrics behind ``rows.measure``: compiled with Numba, or called back in Python."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, types
from numba.core.compiler import Compiler
from numba.extending import intrinsic

from nearkin.kernels.machine.compiler import Kernel, inline, kernel
from nearkin.kernels.machine.spans import Span, pointer_to, view
from nearkin.kernels.rows import Rows, Ruler, dense_query, one_by_one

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
def _call_back(ruler: Ruler, queries: Rows, query: int, places: Span, distances: Span) -> None:
    """The ruler's one parameter holds the bits of a ``Callback``'s address."""
    address = view(ruler.params, np.int64)[0]
    if _call_c(address, (query, pointer_to(places), pointer_to(distances), len(places))):
        raise CallbackError


python_measure = kernel(one_by_one(_call_back))


def compiled_measure(function: Callable[..., float], extra: tuple[Any, ...], dtype: type) -> Kernel:
    """Call a jitted ``function(query, row, *extra)`` on float64 arrays."""

    def measure(ruler: Ruler, queries: Rows, query: int, places: Span, distances: Span) -> None:
        values, width = view(ruler.rows.values, dtype), ruler.width
        # Both are copies, so that a function which writes to its arguments harms nothing.
        both = carray(pointer_to(queries.room), 2 * width)
        for index in range(len(places)):
            start, point = places[index] * ruler.rows.row_step, dense_query(queries, query)
            for axis in range(width):
                both[axis] = point[axis]
                both[width + axis] = values[start + axis * ruler.rows.column_step]
            distances[index] = function(both[:width], both[width:], *extra)
            if np.isnan(distances[index]):
                raise ValueError(NOT_A_NUMBER)

    return Kernel(one_by_one(njit(measure)), runs_users_code=True, pipeline=Compiler)
