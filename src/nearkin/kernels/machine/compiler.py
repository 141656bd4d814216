"""The decorators that compile kernels and their helpers, with one set of options.

A kernel is specialised by the ordinary function that defines it: it closes over helpers and
constants, and their names become part of its own, which keys the disk cache.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from nearkin import forks
from nearkin.kernels.machine import cache as disk
from nearkin.kernels.machine import internals
from nearkin.kernels.machine.arguments import types_of
from nearkin.kernels.machine.internals import Compiled


def _name_variant(function: Any) -> Any:
    """Give each closure its own name, so that neither files nor symbols collide."""
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [getattr(value, "__qualname__", None) or repr(value) for value in values]
    function.__qualname__ = "_".join([function.__qualname__.replace(".<locals>", ""), *names])
    return function


def helper(function: Callable[..., Any], always_inline: bool = False) -> Callable[..., Any]:
    """A function that only kernels call."""
    return internals.as_helper(_name_variant(function), always_inline)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is always inlined, as any that takes or returns a vector must be."""
    return helper(function, always_inline=True)


@cache
def _announce_compiling() -> None:
    # In a terminal or a notebook, but not in a program's log.
    if sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        print("nearkin: compiling for this processor; this happens once.", file=sys.stderr)


class Kernel:
    """A function that Python calls. It releases the GIL, and sees arrays as spans."""

    def __init__(
        self,
        function: Callable[..., Any],
        runs_users_code: bool = False,
        is_hand_vectorised: bool = True,
    ) -> None:
        self._function = _name_variant(function)
        self._runs_users_code = runs_users_code  # which may allocate, and may change between runs
        self._is_hand_vectorised = is_hand_vectorised
        self._by_types: dict[Any, Compiled] = {}
        self._entry_points: tuple[Callable[..., Any], ...] = ()

    def __call__(self, *args: Any) -> Any:
        for entry_point in self._entry_points:
            try:
                return entry_point(*args)
            except BufferError:  # that version is for other arrays
                pass
        return self.bind(*args)(*args)

    def bind(self, *args: Any) -> Callable[..., Any]:
        """The machine code for arguments like these, compiled now if need be."""
        return self._compiled(args).entry_point

    def address(self, *args: Any) -> int:
        """The same as an address, for ``call``."""
        return internals.address_of(self._compiled(args))

    def _compiled(self, args: tuple[Any, ...]) -> Compiled:
        with forks.postponed, internals.compiler_lock:
            argument_types = types_of(args, self._function)
            if argument_types not in self._by_types:
                self._by_types[argument_types] = self._load_or_compile(argument_types)
            self._entry_points = tuple(one.entry_point for one in self._by_types.values())
        return self._by_types[argument_types]

    def _compile(self, argument_types: tuple[Any, ...]) -> Compiled:
        options = (self._runs_users_code, self._is_hand_vectorised)
        return internals.compile_kernel(self._function, argument_types, *options)

    def _load_or_compile(self, argument_types: tuple[Any, ...]) -> Compiled:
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


def kernel(function: Callable[..., Any]) -> Kernel:
    return Kernel(function)


def auto_vectorised(function: Callable[..., Any]) -> Kernel:
    """A kernel whose plain loops over columns LLVM may vectorise."""
    return Kernel(function, is_hand_vectorised=False)
