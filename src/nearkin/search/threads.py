"""One pool of threads for all kernels, and how many of them a job may use."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from numbers import Integral
from queue import SimpleQueue
from typing import Any

from nearkin import limits
from nearkin.kernels.machine.schedule import HAS_WAITED, IS_OVER
from nearkin.search import costs

# A long task is a generator that yields about every 100 ms, so that it can be stopped.
Task = Callable[[], Iterator[None] | None]

_MAX_THREADS = 1024
_SHORTEST_NAP, _LONGEST_NAP = 1e-4, 0.02  # seconds


class _ThreadPool:
    """Helper threads, started when they are first needed."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size = 0

    def _serve(self) -> None:
        while True:
            self._calls.get()()

    def post(self, call: Callable[[], None], helpers: int) -> None:
        # Where no thread can start, as when the interpreter is exiting, the caller works alone.
        with suppress(RuntimeError):
            while self._size < helpers:
                threading.Thread(target=self._serve, name="nearkin", daemon=True).start()
                self._size += 1
        for _ in range(min(helpers, self._size)):
            self._calls.put(call)


_pool = cache(_ThreadPool)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def check_n_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, int | Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}")
    return None if n_jobs is None else int(n_jobs)


def thread_count(n_jobs: int | None, cycles: float = float("inf")) -> int:
    """The threads to divide this much work among. Negative ``n_jobs`` count back, as in joblib."""
    # This many make cycles / threads + threads × costs.WAKING smallest.
    if (repaid := (cycles / costs.WAKING) ** 0.5) < 2:
        return 1
    if n_jobs is None or n_jobs < 0:
        n_jobs = limits.default_threads() + 1 + (n_jobs or -1)
    return max(1, int(min(n_jobs, _MAX_THREADS, repaid)))


def run(tasks: Sequence[Task], threads: int) -> None:
    """Run the tasks on up to so many threads, and no more than cores. Any error stops them all."""
    threads = min(threads, len(tasks))
    if threads <= 1 or (threads := min(threads, limits.usable_cores())) == 1:
        for task in tasks:
            deque(task() or (), maxlen=0)
        return
    waiting, errors = deque(tasks), list[BaseException]()
    finished: SimpleQueue[None] = SimpleQueue()

    def work() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            try:
                for _ in () if errors else task() or ():
                    if errors:
                        break
            except BaseException as error:
                errors.append(error)
            finished.put(None)

    try:
        _pool().post(work, threads - 1)
        work()
        for _ in tasks:
            finished.get()
    except BaseException as error:
        errors.append(error)
    if errors:
        raise errors[0]


def follow_schedule(new_worker: Callable[[], Callable[[], int]], threads: int) -> None:
    """On each thread, call a kernel that follows a shared schedule until that is over."""

    def work() -> Iterator[None]:
        proceed, nap = new_worker(), _SHORTEST_NAP
        while (outcome := proceed()) != IS_OVER:
            if outcome == HAS_WAITED:  # perhaps for a thread that has no core
                time.sleep(nap)
            nap = min(2 * nap, _LONGEST_NAP) if outcome == HAS_WAITED else _SHORTEST_NAP
            yield

    # A thread that could start only after the others have finished would find nothing to do.
    run([work] * (threads if threads == 1 else min(threads, limits.usable_cores())), threads)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    if threads == 1:
        return list(map(function, items))
    results: dict[int, Result] = {}

    def keep(index: int, item: Item) -> None:
        results[index] = function(item)

    run([partial(keep, *entry) for entry in enumerate(items)], threads)
    return [results[index] for index in range(len(results))]


def blocks(count: int, size: int, start: int = 0) -> list[slice]:
    """Cut ``range(start, count)`` into slices of at most ``size``."""
    size = max(size, 1)
    return [slice(first, min(first + size, count)) for first in range(start, count, size)]


def shares(count: int, threads: int, most: int, multiple: int = 1) -> list[slice]:
    """Cut ``range(count)`` into slices of about ``most`` at the most, equally many per thread."""
    if threads == 1 and 0 < count <= most:
        return [slice(0, count)]
    pieces = threads * max(-(-count // (threads * max(most, 1))), 1)
    return blocks(count, -(-count // (pieces * multiple)) * multiple)
