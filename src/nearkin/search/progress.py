"""A progress bar for long searches, on request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from nearkin.search import threads

_MIN_QUERIES = 1000
_is_wanted = ContextVar("nearkin_progress", default=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show a bar on standard error for each search of 1000 queries or more that is made inside.

    Examples
    --------
    >>> import nearkin
    >>> with nearkin.show_progress():
    ...     graph = nearkin.kneighbors_graph([[0], [1], [5]], 1)
    """
    token = _is_wanted.set(True)
    try:
        yield
    finally:
        _is_wanted.reset(token)


@contextmanager
def runner(queries: int, tasks: int) -> Iterator[Callable[[list[threads.Task], int], None]]:
    """``threads.run``, which counts towards so many tasks if a bar is wanted."""
    if not _is_wanted.get() or queries < _MIN_QUERIES:
        yield threads.run
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        line = bar.add_task(f"Neighbours of {queries:,} rows", total=tasks)

        def counted(task: threads.Task) -> Iterator[None]:
            yield from task() or ()
            bar.advance(line)

        yield lambda some, workers: threads.run([partial(counted, task) for task in some], workers)
