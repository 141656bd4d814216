"""Numba's private parts, behind plain functions. ``pipeline.py`` has the only others."""

import gc
import pickle
from collections.abc import Callable
from typing import Any

from llvmlite.binding import ffi
from numba import config, types
from numba.core import cgutils, serialize
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import intrinsic

from nearkin import forks
from nearkin.kernels.machine.pipeline import PlainLoops

type Compiled = CompileResult
compiler_lock = global_compiler_lock

# No fastmath: it would reorder the exact sums. Without the runtime (_nrt) nothing allocates.
_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

forks.wait_for(global_compiler_lock)
forks.wait_for(ffi.lib._lock)


def processor() -> tuple[str, str, str]:
    """The system, processor name and features that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()


class HelperDispatcher(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Otherwise each constant argument, and each size of integer, compiles a copy.
        plain = (
            types.int64 if isinstance(arg, types.Integer) else types.unliteral(arg) for arg in args
        )
        return super().get_call_template(tuple(plain), kws)

    def add_overload(self, cres: CompileResult) -> None:
        # There is no entry point to offer to Python.
        self.overloads[tuple(cres.signature.args)] = cres


def as_helper(function: Callable[..., Any], always_inline: bool) -> Callable[..., Any]:
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": always_inline}
    return HelperDispatcher(function, targetoptions=options, pipeline_class=PlainLoops)


def compile_kernel(
    function: Callable[..., Any],
    argument_types: tuple[Any, ...],
    may_allocate: bool,
    is_hand_vectorised: bool,
) -> Compiled:
    options = {**_OPTIONS, "nogil": True, "_nrt": may_allocate}
    pipeline = PlainLoops if is_hand_vectorised else Compiler
    dispatcher = CPUDispatcher(function, targetoptions=options, pipeline_class=pipeline)
    is_collecting = gc.isenabled()
    gc.disable()  # which would take a tenth of the time
    # Kernels have no interpreted form, so they are compiled even under NUMBA_DISABLE_JIT.
    is_disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
    try:
        dispatcher.compile(argument_types)
    finally:
        config.DISABLE_JIT = is_disabled
        if is_collecting:
            gc.enable()
    return dispatcher.overloads[argument_types]


def address_of(compiled: Compiled) -> int:
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def to_bytes(compiled: Compiled) -> bytes:
    return serialize.dumps(compiled._reduce())


def from_bytes(payload: bytes) -> Compiled:
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


@intrinsic
def call(typer: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at ``address``, which returns nothing, with a tuple of arguments.

    One compiled traversal thus serves every metric. The types must be those it was compiled for.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, argument_types = context.call_conv, tuple(arguments)
        function_type = convention.get_function_type(types.none, argument_types)
        function = builder.inttoptr(args[0], function_type.as_pointer())
        values = cgutils.unpack_tuple(builder, args[1])
        status, _ = convention.call_function(builder, function, types.none, argument_types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), generate
