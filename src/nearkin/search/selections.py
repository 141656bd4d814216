"""Searching among only the rows that ``where`` allows, in whichever of three ways costs least.

A segment's engine can pass over the other rows as it does removed ones. A few queries among few
rows are sooner answered by measuring just those, where they lie. Many queries repay copying them
into an engine of their own.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.arrays import Array, Matrix, is_sparse
from nearkin.kernels.collect.job import Exclusions
from nearkin.limits import free_memory
from nearkin.search import costs
from nearkin.search.checks import check_unmasked
from nearkin.search.engines.base import Engine, QueryBatch
from nearkin.search.engines.inverted import InvertedEngine
from nearkin.search.engines.scans import FilteredScanEngine, ScanEngine
from nearkin.search.engines.trees import TreeEngine
from nearkin.search.metrics import Metric
from nearkin.search.planner import Settings
from nearkin.search.segments import Segment, State, joined, new_segment
from nearkin.search.trials import Trial

Search = tuple[Segment, Engine, QueryBatch]

_FEW_QUERIES = 8
_SPARE_MEMORY = 4  # times the bytes of a copy must be free
_SMALL_COPY = 1 << 24  # bytes, too few to ask about
_MIN_TRIED = 50  # queries


def as_allowed(where: Any, count: int) -> Array:
    """``where`` as a flag for each of the ``count`` row numbers that have been given out."""
    check_unmasked(where, "where")
    given = np.asarray(list(where) if isinstance(where, set | frozenset) else where)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
        raise ValueError("where must be a flat array of booleans, or of the allowed row numbers")
    if given.dtype.kind == "b":
        if len(given) != count:
            raise ValueError(
                f"where has {len(given)} booleans, but needs one for each of the {count} row "
                "numbers given out so far, removed rows included"
            )
        return np.ascontiguousarray(given)
    if len(given) == count > 2 and given.min() >= 0 and given.max() <= 1:
        raise ValueError("where has a 0 or 1 for each row; pass booleans, as in where=flags == 1")
    allowed = np.zeros(count, bool)
    if given.size:
        if given.min() < 0 or given.max() >= count:
            unknown = given[(given < 0) | (given >= count)][0]
            raise ValueError(f"where: there is no row {unknown} in the index")
        allowed[given] = True
    return allowed


def allowed_rows(segment: Segment, allowed: Array) -> Array:
    """The engine's live rows that are allowed."""
    if segment.numbers is None:
        rows = allowed[segment.first : segment.first + segment.size].nonzero()[0]
    else:
        rows = allowed[segment.numbers].nonzero()[0]
    return rows[segment.removed_at[rows] > segment.removed] if segment.removed else rows


def contents(state: State, allowed: Array | None) -> tuple[Matrix, Array]:
    """The live rows that are allowed, and their numbers."""
    if allowed is None:
        return state.contents()
    chosen = [(segment, allowed_rows(segment, allowed)) for segment in state.segments]
    return joined([(one.choice.engine.take(rows), one.numbers_of(rows)) for one, rows in chosen])


def searches(
    state: State, batch: QueryBatch, own_numbers: Array | None = None, allowed: Array | None = None
) -> Iterator[Search]:
    """What to ask of each segment. Each query leaves out the row with its own number."""
    count, settings = batch.rows.shape[0], state.settings
    for segment in state.segments if count else ():
        own = batch._replace(exclusions=segment.exclusions) if segment.removed else batch
        if allowed is None:
            search = segment, segment.choice.engine_for(settings, own, count), own
        elif (narrowed := _narrowed(settings, segment, own, allowed)) is None:
            continue
        else:
            search = narrowed
        if own_numbers is not None:
            search = *search[:2], search[2]._replace(skips=search[0].find(own_numbers))
        yield search


def _row_bytes(rows: Matrix) -> float:
    return 12 * rows.nnz / rows.shape[0] if is_sparse(rows) else rows.shape[1] * rows.itemsize


def _measuring(metric: Metric, stored: Matrix, size: int, batch: QueryBatch) -> float:
    """What the batch costs among so many of the rows, with no filter."""
    count, row_bytes = batch.rows.shape[0], _row_bytes(stored)
    if is_sparse(stored):
        return size * count * costs.SPARSE_PAIR.at(stored.nnz / stored.shape[0])
    pair = costs.unfiltered_pair(metric.definition, stored)
    keeping = count * batch.k * costs.NEIGHBOR.at(stored.shape[1])
    return size * max(row_bytes * costs.READING, count * pair) + 2 * keeping


def _passing_over(engine: Engine, batch: QueryBatch, share: float) -> float:
    """What the batch costs in an engine of which only a share counts, if that is spread evenly."""
    count, k = batch.rows.shape[0], int(batch.k / share)
    if isinstance(engine, TreeEngine):
        return count * costs.tree_query(engine.size, engine.tree.width, min(k, engine.size))
    passed = count * min(k, engine.size) * costs.EXCLUDED
    if isinstance(engine, InvertedEngine):
        return passed + count * engine.query_cycles
    if isinstance(engine, FilteredScanEngine):
        width, in_bytes = engine.encoder.width, engine.encoder.in_bytes
        reading = width * (1 if in_bytes else 4) * costs.READING
        return passed + engine.size * engine.likely_share * max(
            reading, count * costs.filtered_pair(width, in_bytes)
        )
    return passed + _measuring(engine.metric, engine.stored, engine.size, batch)


def _in_new_engine(settings: Settings, stored: Matrix, size: int, batch: QueryBatch) -> float:
    count, taken = batch.rows.shape[0], size * _row_bytes(stored)
    if taken > _SMALL_COPY and taken * _SPARE_MEMORY > free_memory():
        return np.inf
    if is_sparse(stored) or settings.metric.space is None:
        return np.inf
    taking = size * costs.TAKING.at(_row_bytes(stored)) + costs.PREPARING
    width = stored.shape[1]
    in_tree = costs.tree_build(size, width) + count * costs.tree_query(size, width, batch.k)
    scanning = costs.encoding(size, width) + count * costs.filtered_query(
        size, width, batch.k, True
    )
    return taking + min(in_tree, scanning)


def _narrowed(
    settings: Settings, segment: Segment, batch: QueryBatch, allowed: Array
) -> Search | None:
    count, first = batch.rows.shape[0], segment.first
    last = int(segment.numbers_of(segment.size - 1))
    size = min(int(np.count_nonzero(allowed[first : last + 1])), segment.live)
    if not size:
        return None
    share = size / segment.size
    # Small batches, whichever way they are answered, add up to a reason to prepare the segment.
    engine = segment.choice.engine_for(settings, batch, share * min(count, _FEW_QUERIES))
    if segment.numbers is None:
        exclusions = batch.exclusions._replace(allowed=allowed[first:])
    else:
        exclusions = batch.exclusions._replace(allowed=allowed, numbers=segment.numbers)
    stored, is_tree = engine.stored, isinstance(engine, TreeEngine)
    passing = _passing_over(engine, batch, share)
    listing = _measuring(settings.metric, stored, size, batch) + size * costs.LISTING
    listing += is_tree * size * costs.TAKING.at(_row_bytes(stored))
    copying = _in_new_engine(settings, stored, size, batch)
    best = min(listing, copying)
    if passing < best and is_tree and count >= _MIN_TRIED and share < 1:
        # The allowed rows may all be far away, and then a tree has to wade through the others.
        passing = count * Trial(settings.metric, stored, batch).cycles(engine, exclusions)
    if passing < best:
        if count > _FEW_QUERIES:
            engine = segment.choice.engine_for(settings, batch, count - _FEW_QUERIES)
        return segment, engine, batch._replace(exclusions=exclusions)
    rows, batch = allowed_rows(segment, allowed), batch._replace(exclusions=Exclusions())
    if not len(rows):
        return None
    if listing < copying and not is_tree:
        return segment, ScanEngine(settings.metric, stored, rows), batch
    if listing < copying:
        settings = replace(settings, algorithm="brute", filter="none")
    own = new_segment(settings, engine.take(rows), segment.numbers_of(rows), is_own=True)
    return own, own.choice.engine_for(settings, batch, count), batch
