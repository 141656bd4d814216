"""An index's state: immutable segments, each much smaller than the last, so adding is cheap."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearkin.arrays import NO_INT64, Array, Matrix, is_mapped, is_sparse
from nearkin.kernels.collect.job import Exclusions
from nearkin.kernels.collect.sorting import Pairs
from nearkin.kernels.tree.join import Numbering
from nearkin.search import lookups, planner
from nearkin.search.collectors import merge
from nearkin.search.engines.base import Engine, QueryBatch
from nearkin.search.planner import Settings

_NEVER = np.iinfo(np.int64).max
_SIZE_RATIO = 4  # a segment joins the one before it unless that is this many times larger
_MAX_REMOVED_SHARE = 0.25
_REVIEW_GROWTH = 2


class Choice:
    """The engine for a segment's rows, which is swapped for a faster one as queries justify it."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        self.engine = engine
        self.asked = 0.0
        self.next_review = 1.0 if planner.is_open(settings, engine) else np.inf

    def engine_for(self, settings: Settings, batch: QueryBatch, count: float) -> Engine:
        self.asked += count
        if self.asked >= self.next_review:
            # Put off first, so that other threads use the engine that is there while this prepares.
            self.next_review = self.asked * _REVIEW_GROWTH
            if planner.is_open(settings, self.engine):
                self.engine = planner.review(settings, self.engine, batch, self.asked)
            if not planner.is_open(settings, self.engine):
                self.next_review = np.inf
        return self.engine


@dataclass(frozen=True)
class Segment:
    """Rows with ascending numbers.

    Removing a row marks it in ``removed_at`` with the segment's new count of removed rows. Later
    states share that array, and a segment ignores marks above its own count, so nothing is copied.
    """

    choice: Choice
    first: int
    numbers: Array | None = None  # None when they count up from ``first``
    removed_at: Array = field(default_factory=lambda: NO_INT64)
    removed: int = 0
    # Shared like the marks: the rows of the latest removal, which may have been interrupted.
    last_marked: list[Array] = field(default_factory=list)

    @property
    def size(self) -> int:
        return self.choice.engine.size

    @property
    def live(self) -> int:
        return self.size - self.removed

    @property
    def is_mapped(self) -> bool:
        """Such rows stay in their file: they are neither merged with others nor compacted."""
        return is_mapped(self.choice.engine.stored)

    @property
    def exclusions(self) -> Exclusions:
        return Exclusions(self.removed_at, self.removed)

    def numbers_of(self, rows: Any) -> Any:
        return self.first + rows if self.numbers is None else self.numbers[rows]

    def live_rows(self) -> Array:
        if not self.removed:
            return np.arange(self.size)
        return np.flatnonzero(self.removed_at > self.removed)

    def renumber(self, rows: Array) -> None:
        """Turn the engine's rows into the index's numbers, in place; -1 stays."""
        if self.numbers is not None:
            np.copyto(rows, self.numbers[rows], where=rows >= 0)
        elif self.first:
            np.add(rows, self.first, out=rows, where=rows >= 0)

    @property
    def numbering(self) -> Numbering:
        return Numbering(self.first, NO_INT64 if self.numbers is None else self.numbers)

    def last_up_to(self, numbers: Array) -> Array:
        """For each number, the engine's last row whose number is no larger, or -1."""
        if self.numbers is None:
            return np.clip(numbers - self.first, -1, self.size - 1)
        return np.searchsorted(self.numbers, numbers, "right") - 1

    def find(self, numbers: Array) -> Array:
        """The engine's row for each number, or -1."""
        if self.numbers is None:
            rows = np.clip(numbers - self.first, 0, self.size - 1)
            is_here = rows + self.first == numbers
        else:
            rows = np.minimum(np.searchsorted(self.numbers, numbers), self.size - 1)
            is_here = self.numbers[rows] == numbers
        if self.removed:
            is_here &= self.removed_at[rows] > self.removed
        return np.where(is_here, rows, -1)

    def contents(self) -> tuple[Matrix, Array]:
        """The live rows and their numbers."""
        engine, kept = self.choice.engine, self.live_rows()
        return (engine.take(kept) if self.removed else engine.rows()), self.numbers_of(kept)

    def without(self, rows: Array) -> Segment:
        """This segment with some of its engine's live rows marked as removed."""
        marks, last = self.removed_at, self.last_marked
        if not self.removed:
            marks, last = np.full(self.size, _NEVER), []
        for earlier in last:  # marks that no state took up must not count in the new one
            marks[earlier[marks[earlier] > self.removed]] = _NEVER
        last[:] = [rows]
        marks[rows] = removed = self.removed + len(rows)
        return replace(self, removed_at=marks, removed=removed, last_marked=last)

    def detached(self) -> Segment:
        """This segment with marks of its own."""
        marks = np.where(self.removed_at <= self.removed, self.removed_at, _NEVER)
        return replace(self, removed_at=marks, last_marked=[])


def joined(pieces: list[tuple[Matrix, Array]]) -> tuple[Matrix, Array]:
    if len(pieces) == 1:
        return pieces[0]
    rows, numbers = zip(*pieces, strict=True)
    if is_sparse(rows[0]):
        return sys.modules["scipy.sparse"].vstack(rows), np.concatenate(numbers)
    dtype = np.result_type(*{some.dtype for some in rows})
    # NumPy joins int8 and uint8 as int16, which is no type of ours; float16 holds both.
    return np.concatenate(rows, dtype=np.float16 if dtype == np.int16 else dtype), np.concatenate(
        numbers
    )


def new_segment(settings: Settings, rows: Matrix, numbers: Array | range, is_own: bool) -> Segment:
    first, last = int(numbers[0]), int(numbers[-1])
    choice = Choice(settings, planner.first_engine(settings, rows, is_own, last + 1))
    return Segment(choice, first, None if last - first < len(numbers) else np.asarray(numbers))


@dataclass(frozen=True)
class State:
    settings: Settings
    segments: tuple[Segment, ...] = ()
    next_number: int = 0
    live: int = 0

    def lookup(
        self, query: Array, k: int, radius: float = np.inf, with_distances: bool = True
    ) -> Any:
        """One finite query by the engines' short paths, if they all have one; see ``lookups``."""
        best = None
        for segment in self.segments:
            engine: Any = segment.choice.engine
            if segment.removed or not engine.has_lookup:
                return None
            if self.live == engine.size == self.next_number:
                return lookups.lookup(engine, query, k, radius, with_distances)
            if not k:
                return None
            found = Pairs(*lookups.lookup(engine, query, k, radius, True))
            segment.renumber(found.items)
            best = found if best is None else merge(best, found)
        return best and (best.keys, best.items)

    def contents(self) -> tuple[Matrix, Array]:
        return joined([segment.contents() for segment in self.segments])

    def with_rows(self, rows: Matrix, is_own: bool = False) -> State:
        count, kept = rows.shape[0], list(self.segments)
        if not count:
            return self
        numbers = range(self.next_number, self.next_number + count)
        pieces, size = list[tuple[Matrix, Array]](), count
        while kept and not kept[-1].is_mapped and kept[-1].live < _SIZE_RATIO * size:
            size += kept[-1].live
            pieces.insert(0, kept.pop().contents())
        if pieces:
            both = joined([*pieces, (rows, np.arange(numbers.start, numbers.stop))])
            kept.append(new_segment(self.settings, *both, is_own=True))
        else:
            kept.append(new_segment(self.settings, rows, numbers, is_own))
        return State(self.settings, tuple(kept), numbers.stop, self.live + count)

    def without(self, numbers: Array) -> State:
        """Remove rows, given by distinct numbers."""
        found = [segment.find(numbers) for segment in self.segments]
        is_known = np.any([np.zeros(len(numbers), bool), *(rows >= 0 for rows in found)], axis=0)
        if not is_known.all():
            raise ValueError(f"rows: there is no row {numbers[is_known.argmin()]} in the index")
        kept = []
        for segment, rows in zip(self.segments, (rows[rows >= 0] for rows in found), strict=True):
            removed = segment.removed + len(rows)
            if not len(rows):
                kept.append(segment)
            elif removed <= (
                segment.size - 1 if segment.is_mapped else _MAX_REMOVED_SHARE * segment.size
            ):
                kept.append(segment.without(rows))
            elif removed < segment.size:
                values, known = segment.contents()
                stay = np.flatnonzero(~np.isin(known, numbers))
                kept.append(new_segment(self.settings, values[stay], known[stay], is_own=True))
        return State(self.settings, tuple(kept), self.next_number, self.live - len(numbers))

    def rebuilt(self, settings: Settings) -> State:
        """The same rows as one segment, under new settings."""
        segments = (new_segment(settings, *self.contents(), is_own=True),) if self.live else ()
        return replace(self, settings=settings, segments=segments)

    def merged(self) -> State:
        """The same rows in as few segments as can be."""
        mapped = [segment for segment in self.segments if segment.is_mapped]
        if len(self.segments) - len(mapped) < 2:
            return self
        # Rows are added after those of a file, so mapped segments come first.
        rest = joined([segment.contents() for segment in self.segments[len(mapped) :]])
        return replace(self, segments=(*mapped, new_segment(self.settings, *rest, is_own=True)))

    def detached(self) -> State:
        """A state that shares no removal marks with this one."""
        return replace(self, segments=tuple(segment.detached() for segment in self.segments))
