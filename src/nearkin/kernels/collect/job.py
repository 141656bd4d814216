"""What every traversal is given: the rows to walk, the queries, and where answers go."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import NO_FLAGS, NO_INT64, Array
from nearkin.kernels.distance.layout import DistanceComputer, Rows
from nearkin.kernels.machine.spans import Span

# What a traversal's keys are: only bounds, the exact function's sum of squares, or its value.
BOUNDS, SUMS, DISTANCES = range(3)
# How a reported distance bounds the distance in the filter space; see ``key_limit``.
LINEAR, ROOT, CHORD = range(3)


class Reach(NamedTuple):
    """How far to look in the filter space for a reported distance: gain × distance + offset."""

    form: int
    gain: float
    offset: float


class Exclusions(NamedTuple):
    """The rows that no answer may hold: those removed, and those that a filter leaves out."""

    removed_at: Span = NO_INT64  # int64, empty if no row was removed; see ``Segment``
    removed: int = 0  # a row is out if its ``removed_at`` is at most this
    allowed: Span = NO_FLAGS  # bool, empty if all are
    numbers: Span = NO_INT64  # int64, each row's place in ``allowed``; empty when they are the same

    @property
    def has_any(self) -> bool:
        return len(self.removed_at) + len(self.allowed) > 0


class Database(NamedTuple):
    """The rows that a traversal walks, each known by its place in storage."""

    computer: DistanceComputer
    reach: Reach
    keys: int  # BOUNDS, SUMS or DISTANCES
    squared: bool  # whether keys are squares of distances in the filter space
    rows: Span  # int32, the row at each place; empty when they are the same
    exclusions: Exclusions


class Queries(NamedTuple):
    """A batch of queries, as kernels see it. Arrays are indexed by a query's number."""

    rows: Rows
    k: int  # 0 for every row within the radius
    radii: Span  # float64, one for all queries or one each
    skips: Span  # int64, the row that each query leaves out, or -1; may be empty
    order: Span  # int32, the numbers of the queries to answer in this call
    points: Span  # float64, the queries in the filter space; only trees need them
    slacks: Span  # float64, each point's rounding error; may be empty


class Output(NamedTuple):
    """Where answers go: k per query, or a list of pairs that is cut off when it is full."""

    distances: Span
    rows: Span
    owners: Span  # int64, each pair's query
    pair_count: Span  # int64, one number: the pairs found, whether or not they fitted
    counts: Span  # int64, the pairs of each query


class Job(NamedTuple):
    database: Database
    queries: Queries
    output: Output


def nearest_output(distances: Array, rows: Array) -> Output:
    """An output that fills arrays of shape (queries, k)."""
    return Output(distances, rows, owners=NO_INT64, pair_count=NO_INT64, counts=NO_INT64)


def pair_output(capacity: int, counts: Array) -> Output:
    return Output(
        distances=np.empty(capacity),
        rows=np.empty(capacity, np.int64),
        owners=np.empty(capacity, np.int64),
        pair_count=np.zeros(1, np.int64),
        counts=counts,
    )


def in_order(job: Job, order: Array) -> Job:
    """The same job for these queries."""
    return Job(job.database, job.queries._replace(order=order), job.output)
