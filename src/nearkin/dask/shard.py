"""A shard: some of the rows, with their index, their numbers and their targets."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.search import metrics
from nearkin.search.index import Index

_BOUNDED_WIDTH = 8  # a shard's box has its first columns only; any of them bounds a distance


class Recipe(NamedTuple):
    metric: Any
    params: dict[str, Any]
    options: dict[str, Any]
    width: int

    def resolved(self) -> metrics.Metric:
        return metrics.resolve(self.metric, self.params, self.width)


class Piece(NamedTuple):
    """Rows in ascending order of their numbers, with their targets as (rows, outputs)."""

    rows: Array
    numbers: Array
    targets: Array

    def take(self, chosen: Array) -> Piece:
        return Piece(*(part.take(chosen, axis=0) for part in self))


@dataclass(frozen=True)
class Shard:
    index: Index | None  # None for a region that no row fell in
    numbers: Array
    targets: Array
    box: Array
    size: int

    def __sizeof__(self) -> int:
        return self.size  # Dask moves the smaller of a task's inputs, and spills by this


def checked(recipe: Recipe, rows: Any, name: str, first: Any) -> Array:
    where = f" (in the block that starts at row {first})" if first > 0 else ""
    return recipe.resolved().check(rows, name + where, recipe.width)


def make_piece(recipe: Recipe, rows: Any, first: int, targets: Any) -> Piece:
    rows = checked(recipe, rows, "X", first)
    count = len(rows)
    targets = np.empty((count, 0)) if targets is None else np.asarray(targets).reshape(count, -1)
    # Narrow numbers are quicker to look up and to send.
    dtype = np.int32 if first + count < 2**31 else np.int64
    return Piece(rows, np.arange(first, first + count, dtype=dtype), targets)


def _joined(pieces: list[Piece]) -> Piece:
    return pieces[0] if len(pieces) == 1 else Piece(*map(np.concatenate, zip(*pieces, strict=True)))


def make_shard(recipe: Recipe, pieces: list[Piece]) -> Shard:
    rows, numbers, targets = _joined(pieces)
    index = None
    if len(rows):
        index = Index(rows, recipe.metric, **recipe.options, **recipe.params).prepare()
    ranges = [
        (column.min(initial=np.inf), column.max(initial=-np.inf))
        for column in rows.T[:_BOUNDED_WIDTH]
    ]
    size = int(1.35 * rows.nbytes) + 16 * len(rows) + targets.nbytes
    return Shard(index, numbers, targets, np.array(ranges, float).T, size)


def reunite(recipe: Recipe, shards: list[Shard]) -> Shard:
    piece = _joined(
        [Piece(s.index.rows()[0], s.numbers, s.targets) for s in shards if s.index is not None]
    )
    return make_shard(recipe, [piece.take(np.argsort(piece.numbers))])
