"""What all engines share: the queries they answer, and their rows as the kernels see them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from nearkin.arrays import NO_FLOATS, NO_INT32, NO_INT64, Array, Matrix
from nearkin.kernels.collect.job import BOUNDS, Database, Exclusions, Job, Output, Queries, Reach
from nearkin.kernels.distance.layout import DistanceComputer, Rows, as_queries, as_rows
from nearkin.search.computers import make_computer
from nearkin.search.metrics import Metric


class QueryBatch(NamedTuple):
    """Queries, as the Python side sees them. Kernels get ``Queries``."""

    rows: Matrix  # C-contiguous, or float64 and compressed if the stored rows are sparse
    k: int  # 0 for every row within the radius
    radii: Array  # one for all queries, or one each
    n_jobs: int | None
    skips: Array = NO_INT64  # for each query, a row of this engine to leave out, or -1
    exclusions: Exclusions = Exclusions()
    may_join: bool = False  # whether queries that are the stored rows may share their products
    spent: list[float] | None = None  # in a trial, takes the work done, in estimated cycles

    @property
    def is_plain(self) -> bool:
        """Whether every row is a candidate."""
        return not len(self.skips) and not self.exclusions.has_any


Step = Callable[[Output], Iterator[None]]


class Task(NamedTuple):
    """Some queries against one part of the rows. Answers from different parts are merged."""

    run: Step
    queries: int
    part: int = 0


class Plan(NamedTuple):
    tasks: list[Task]
    threads: int
    stages: Iterable[list[Step]] = ()  # to run first, one after another
    staged: int = 0  # steps, in all of them
    # If given, each row's block. A pair of rows in different blocks is found from one side only.
    blocks: Array | None = None


def database_for(
    batch: QueryBatch,
    computer: DistanceComputer,
    reach: Reach,
    keys: int = BOUNDS,
    squared: bool = False,
    rows: Array = NO_INT32,
) -> Database:
    return Database(computer, reach, keys, squared, rows, batch.exclusions)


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
    def plan(self, batch: QueryBatch, computer: DistanceComputer) -> Plan:
        """Cut a batch into tasks."""

    def rows(self) -> Matrix:
        """The original values, by row, in any memory order. Not to be written to."""
        return self.stored

    def take(self, rows: Array) -> Matrix:
        """A copy of some rows' original values."""
        return self.stored[rows]

    def _layout(self) -> Rows:
        return as_rows(self.stored)

    @cached_property
    def computer(self) -> DistanceComputer:
        return make_computer(self.metric, self.stored, self._layout(), screens=True)

    def job_maker(
        self,
        batch: QueryBatch,
        database: Database,
        points: Array = NO_FLOATS,
        slacks: Array = NO_FLOATS,
    ) -> Callable[[Output, Array], Job]:
        """Makes one thread's job from its output and the numbers of its queries."""
        new_rows = as_queries(batch.rows, self.stored)

        def make_job(output: Output, order: Array) -> Job:
            queries = Queries(
                rows=new_rows(),
                k=batch.k,
                radii=batch.radii,
                skips=batch.skips,
                order=order,
                points=points,
                slacks=slacks,
            )
            return Job(database, queries, output)

        return make_job

    def __getstate__(self) -> dict[str, Any]:
        # Cached properties hold what is only right for this process, such as addresses.
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
