"""Locks that a forked child never inherits locked.

A child has only the thread that forked. A lock that any other thread held would stay locked.
"""

import os
import threading
from functools import cache
from importlib import import_module
from typing import Any

# Held around late imports and compiling, whose own locks belong to Python and to Numba.
postponed = threading.RLock()
_awaited: list[Any] = [postponed]
_held = threading.local()


def wait_for(lock: Any) -> None:
    """Make each fork wait until it can take this re-entrant lock, after those named earlier."""
    _awaited.append(lock)


def _take_all() -> None:
    held = vars(_held).setdefault("locks", [])
    for lock in _awaited:
        lock.__enter__()
        held.append(lock)


def _release_all() -> None:
    while held := vars(_held).get("locks"):
        held.pop().__exit__(None, None, None)


@cache
def wait_before(*modules: str) -> None:
    """Import modules that lock something of their own at a fork, and make ours wait first.

    Otherwise a fork could hold their lock while it waits for a thread that needs it.
    """
    for module in modules:
        import_module(module)
    if hasattr(os, "register_at_fork"):  # the latest hook runs first
        os.register_at_fork(
            before=_take_all, after_in_parent=_release_all, after_in_child=_release_all
        )


wait_before("logging", "concurrent.futures.thread")


class LockPerProcess:
    """Each process, and each pickled copy, gets a lock of its own."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __reduce__(self) -> tuple[Any, ...]:
        return LockPerProcess, ()
