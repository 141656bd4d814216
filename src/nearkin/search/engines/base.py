"""What all engines share: the request they answer, and their rows as the kernels see them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nearkin.forks import cached_property
from nearkin.kernels.collect import Ask, Job, Sink, Source
from nearkin.kernels.rows import Rows, Ruler
from nearkin.search.checks import Array, Matrix
from nearkin.search.metrics import Metric
from nearkin.search.rulers import NO_INT64, as_rows, make_ruler, query_maker


class Request(NamedTuple):
    queries: Matrix  # C-contiguous, or float64 and compressed if the stored rows are sparse
    k: int  # 0 for every row within the radius
    radii: Array  # one for all queries, or one each
    n_jobs: int | None
    skips: Array = NO_INT64  # for each query, a row of this engine to leave out, or -1
    removed_at: Array = NO_INT64
    version: int = 0
    spent: list[float] | None = None  # in a trial, takes the work done, in estimated cycles

    @property
    def is_plain(self) -> bool:
        """Whether every row is a candidate, at any distance."""
        return (
            not len(self.skips) and not len(self.removed_at) and bool((self.radii == np.inf).all())
        )


class Task(NamedTuple):
    """Some queries against one part of the rows. Answers from different parts are merged."""

    run: Callable[[Sink], Iterator[None]]
    queries: int
    part: int = 0


class Plan(NamedTuple):
    tasks: list[Task]
    threads: int


class Engine(ABC):
    """An immutable set of rows, numbered from 0, and a way to search them."""

    algorithm = "brute"
    has_lookup = False  # a short path for one query

    def __init__(self, metric: Metric, size: int) -> None:
        self.metric = metric
        self.size = size

    @property
    @abstractmethod
    def stored(self) -> Matrix:
        """The original values, by place."""

    @abstractmethod
    def plan(self, request: Request, ruler: Ruler) -> Plan:
        """Cut a request into tasks."""

    def rows(self) -> Matrix:
        """The original values, by row, in any memory order. Not to be written to."""
        return self.stored

    def _layout(self) -> Rows:
        return as_rows(self.stored)

    @cached_property
    def ruler(self) -> Ruler:
        return make_ruler(self.metric, self.stored, self._layout(), screens=True)

    def job_maker(self, request: Request, source: Source) -> Callable[[Sink], Job]:
        asked = query_maker(self.stored, request.queries)
        return lambda sink: Job(source, Ask(asked(), request.k, request.radii, request.skips), sink)

    def __getstate__(self) -> dict[str, Any]:
        # Cached properties hold what is only right for this process, such as addresses.
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
