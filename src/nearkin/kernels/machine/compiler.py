"""The decorators that compile kernels and their helpers, with one set of options.

A kernel is specialised by the ordinary function that defines it: it closes over helpers and
constants, and their names become part of its own, which keys the disk cache.
"""

import gc
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite.binding import ffi
from numba import config, types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from nearkin import forks
from nearkin.kernels.machine import cache as disk
from nearkin.kernels.machine.arguments import types_of
from nearkin.kernels.machine.pipeline import PlainLoops

# No fastmath: it would reorder the exact sums. Without the runtime (_nrt) nothing allocates.
_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

forks.wait_for(global_compiler_lock)
forks.wait_for(ffi.lib._lock)


def _name_variant(function: Any) -> Any:
    """Give each closure its own name, so that neither files nor symbols collide."""
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [getattr(value, "__qualname__", None) or repr(value) for value in values]
    function.__qualname__ = "_".join([function.__qualname__.replace(".<locals>", ""), *names])
    return function


class _Helper(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Otherwise each constant argument, and each size of integer, compiles a copy.
        plain = (
            types.int64 if isinstance(arg, types.Integer) else types.unliteral(arg) for arg in args
        )
        return super().get_call_template(tuple(plain), kws)

    def add_overload(self, cres: CompileResult) -> None:
        # There is no entry point to offer to Python.
        self.overloads[tuple(cres.signature.args)] = cres


def helper(function: Callable[..., Any], always_inline: bool = False) -> Callable[..., Any]:
    """A function that only kernels call."""
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": always_inline}
    return _Helper(_name_variant(function), targetoptions=options, pipeline_class=PlainLoops)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is always inlined, as any that takes or returns a vector must be."""
    return helper(function, always_inline=True)


@cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("nearkin: compiling for this processor; this happens once.", file=sys.stderr)


def _refuse(*args: Any) -> None:
    raise BufferError


class Kernel:
    """A function that Python calls. It releases the GIL, and sees arrays as spans."""

    def __init__(
        self,
        function: Callable[..., Any],
        runs_users_code: bool = False,
        pipeline: type = PlainLoops,
    ) -> None:
        self._function = _name_variant(function)
        self._runs_users_code = runs_users_code  # which may allocate, and may change between runs
        self._pipeline = pipeline
        self._by_types: dict[Any, CompileResult] = {}
        self._by_fingerprint: dict[bytes, CompileResult] = {}  # quicker to make, and more varied
        self._latest: Callable[..., Any] = _refuse

    def __call__(self, *args: Any) -> Any:
        try:
            return self._latest(*args)
        except BufferError:  # the latest version is for other arrays
            pass
        self._latest = version = self.bind(*args)
        return version(*args)

    def bind(self, *args: Any) -> Callable[..., Any]:
        """The machine code for arguments like these, to call without looking it up again."""
        return self._compiled(args).entry_point

    def address(self, *args: Any) -> int:
        """The same as an address, for ``call``."""
        compiled = self._compiled(args)
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    def _compiled(self, args: tuple[Any, ...]) -> CompileResult:
        fingerprint = compute_fingerprint(args)
        if fingerprint not in self._by_fingerprint:
            with forks.postponed, global_compiler_lock:
                argument_types = types_of(args, self._function)
                if argument_types not in self._by_types:
                    self._by_types[argument_types] = self._load_or_compile(argument_types)
                self._by_fingerprint[fingerprint] = self._by_types[argument_types]
        return self._by_fingerprint[fingerprint]

    def _load_or_compile(self, argument_types: tuple[Any, ...]) -> CompileResult:
        if self._runs_users_code:
            return self._compile(argument_types)
        name = f"{self._function.__module__}.{self._function.__qualname__}"
        if compiled := disk.load(name, argument_types):
            return compiled
        _announce_compiling()
        with disk.turn_to_compile(name, argument_types):
            if not (compiled := disk.load(name, argument_types)):
                compiled = self._compile(argument_types)
                disk.save(name, argument_types, compiled)
        return compiled

    def _compile(self, argument_types: tuple[Any, ...]) -> CompileResult:
        options = {**_OPTIONS, "nogil": True, "_nrt": self._runs_users_code}
        dispatcher = CPUDispatcher(
            self._function, targetoptions=options, pipeline_class=self._pipeline
        )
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


def kernel(function: Callable[..., Any]) -> Kernel:
    return Kernel(function)


def auto_vectorised(function: Callable[..., Any]) -> Kernel:
    """A kernel whose plain loops over columns LLVM may vectorise."""
    return Kernel(function, pipeline=Compiler)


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
