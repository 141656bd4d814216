"""What runs on the workers: a shard's index, its answers, and merging them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.sorting import Pairs
from nearkin.search import collectors, metrics
from nearkin.search.checks import Array
from nearkin.search.collectors import Neighborhoods
from nearkin.search.index import Index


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

    def take(self, chosen: Any) -> "Piece":
        return Piece(*(part[chosen] for part in self))


def checked(recipe: Recipe, rows: Any, name: str, first: Any) -> Array:
    where = f" (in the block that starts at row {first})" if first and first == first else ""
    return recipe.resolved().check(rows, name + where, recipe.width)


def make_piece(recipe: Recipe, rows: Any, first: int, targets: Any) -> Piece:
    rows = checked(recipe, rows, "X", first)
    targets = (
        np.empty((len(rows), 0)) if targets is None else np.asarray(targets).reshape(len(rows), -1)
    )
    return Piece(rows, first + np.arange(len(rows)), targets)


def join_pieces(pieces: list[Piece]) -> Piece:
    return pieces[0] if len(pieces) == 1 else Piece(*map(np.concatenate, zip(*pieces, strict=True)))


@dataclass(frozen=True)
class Shard:
    index: Index | None  # None for a region that no row fell in
    numbers: Array
    targets: Array
    box: Array
    size: int

    def __sizeof__(self) -> int:
        return self.size  # Dask moves the smaller of a task's inputs, and spills by this


def make_shard(recipe: Recipe, pieces: list[Piece]) -> Shard:
    rows, numbers, targets = join_pieces(pieces)
    index = (
        Index(rows, recipe.metric, **recipe.options, **recipe.params).prepare()
        if len(rows)
        else None
    )
    box = np.array(
        [
            [column.min(initial=np.inf), column.max(initial=-np.inf)]
            for column in rows.T[:BOUNDED_WIDTH]
        ],
        float,
    ).T
    return Shard(
        index, numbers, targets, box, int(1.35 * rows.nbytes) + 16 * len(rows) + targets.nbytes
    )


def reunite(recipe: Recipe, shards: list[Shard]) -> Shard:
    piece = join_pieces(
        [Piece(s.index.rows()[0], s.numbers, s.targets) for s in shards if s.index is not None]
    )
    return make_shard(recipe, [piece.take(np.argsort(piece.numbers))])


BOUNDED_WIDTH = 8  # a shard's box has its first columns only; any of them bounds a distance


class Asked(NamedTuple):
    """Some of a block's queries."""

    ids: Array
    rows: Array
    radii: Array | None


class Answer(NamedTuple):
    """Their neighbours so far, padded with (inf, -1)."""

    ids: Array
    distances: Array
    numbers: Array
    targets: Array


def everyone(queries: Array) -> Asked:
    return Asked(np.arange(len(queries)), queries, None)


def ask(shard: Shard, asked: Asked, k: int) -> Answer:
    assert shard.index is not None
    distances, rows = shard.index.query(
        asked.rows, min(k, len(shard.numbers)), max_distance=asked.radii
    )
    distances[np.isnan(distances)] = np.inf  # as nan_euclidean ranks them
    numbers = shard.numbers.take(rows)
    if asked.radii is not None:
        numbers[rows < 0] = -1
    if padding := k - rows.shape[1]:
        widths = ((0, 0), (0, padding))
        distances, numbers = (
            np.pad(distances, widths, constant_values=np.inf),
            np.pad(numbers, widths, constant_values=-1),
        )
        rows = np.pad(rows, widths)
    return Answer(asked.ids, distances, numbers, shard.targets.take(rows, axis=0))


def _merge(left: Answer, right: Answer) -> Answer:
    # The lowest bit says which side a row came from, so that its targets can follow it.
    sides = [
        Pairs(side.distances, np.maximum(2 * side.numbers + bit, -1))
        for bit, side in enumerate((left, right))
    ]
    distances, marked = collectors.merge(*sides)
    is_right = (marked & 1).astype(bool)
    places = (
        np.where(is_right, marked.shape[1] + is_right.cumsum(axis=1), (~is_right).cumsum(axis=1))
        - 1
    )
    targets = np.take_along_axis(
        np.concatenate([left.targets, right.targets], axis=1), places[..., None], axis=1
    )
    return Answer(left.ids, distances, marked >> 1, targets)


def combine(answers: list[Answer]) -> Answer:
    """Each query's first k of all that the answers have for it."""
    if len(answers := [answer for answer in answers if len(answer.ids)] or answers[:1]) == 1:
        return answers[0]
    is_asked = np.zeros(max(answer.ids[-1] for answer in answers) + 1, bool)
    for answer in answers:
        is_asked[answer.ids] = True
    ids, place_of = np.flatnonzero(is_asked), np.cumsum(is_asked) - 1
    dtypes = (np.float64, np.int64, np.result_type(*(answer.targets for answer in answers)))
    parts = [
        np.empty((len(ids), *part.shape[1:]), dtype)
        for part, dtype in zip(answers[0][1:], dtypes, strict=True)
    ]
    is_filled = np.zeros(len(ids), bool)
    for answer in answers:
        places = place_of[answer.ids]
        again = np.flatnonzero(is_filled[places])
        merged = _merge(
            Answer(again, *(part[places[again]] for part in parts)),
            Answer(*(part[again] for part in answer)),
        )
        for part, new, both in zip(parts, answer[1:], merged[1:], strict=True):
            part[places] = new
            part[places[again]] = both
        is_filled[places] = True
    return Answer(ids, *parts)


def _gaps(columns: Array, box: Array) -> Array:
    """The largest gap to the box along any axis, which no Minkowski distance is below."""
    gaps, spare = np.zeros(columns.shape[1]), np.empty(columns.shape[1])
    for values, low, high in zip(columns, *box, strict=True):
        np.maximum(gaps, np.subtract(low, values, out=spare), out=gaps)
        np.maximum(gaps, np.subtract(values, high, out=spare), out=gaps)
    return gaps


def _columns(queries: Array) -> Array:
    return np.array(queries.T[:BOUNDED_WIDTH], np.float64, order="C")


def route_home(queries: Array, boxes: list[Array]) -> list[Asked]:
    """For each shard, the queries that are nearest its box."""
    columns, homes, least = (
        _columns(queries),
        np.zeros(len(queries), np.int32),
        np.full(len(queries), np.inf),
    )
    for shard, box in enumerate(boxes):
        gaps = _gaps(columns, box)
        np.maximum(homes, (gaps < least) * np.int32(shard), out=homes)  # a mask would branch
        np.minimum(least, gaps, out=least)
    return [
        Asked(ids := np.flatnonzero(homes == shard), queries.take(ids, axis=0), None)
        for shard in range(len(boxes))
    ]


def route_onward(asked: Asked, answer: Answer, boxes: list[Array], home: int) -> list[Asked]:
    """For each other shard, those of one shard's queries that it could still improve."""
    columns, radii, routes = _columns(asked.rows), answer.distances[:, -1].copy(), []
    for shard, box in enumerate(boxes):
        chosen = (
            np.flatnonzero(_gaps(columns, box) <= radii) if shard != home else np.empty(0, np.intp)
        )
        routes.append(Asked(asked.ids[chosen], asked.rows[chosen], radii[chosen]))
    return routes


def pool(routes: list[Asked]) -> Asked:
    ids, rows, radii = map(np.concatenate, zip(*routes, strict=True))
    order = np.argsort(ids)
    return Asked(ids[order], rows[order], radii[order])


def without_own(answer: Answer, first: int) -> Answer:
    """From k + 1 neighbours of stored rows, the k that are not the row itself."""
    own = first + answer.ids
    return Answer(answer.ids, *collectors.without_own(answer.numbers, own, *answer[1:]))


class Within(NamedTuple):
    """Pairs within a radius, in no order."""

    owners: Array
    distances: Array
    numbers: Array
    targets: Array


def ask_within(shard: Shard, queries: Array, radius: Any) -> Within:
    assert shard.index is not None
    distances, rows, offsets = shard.index.neighborhoods(queries, radius)
    return Within(
        np.repeat(np.arange(len(queries)), np.diff(offsets)),
        distances,
        shard.numbers[rows],
        shard.targets[rows],
    )


def join_within(parts: list[Within]) -> Within:
    return Within(*map(np.concatenate, zip(*parts, strict=True)))


def grouped(
    found: Within, queries: Array, sort_results: bool, first: int | None
) -> tuple[Neighborhoods, Array]:
    """With ``first``, the queries are the stored rows from there on, and each leaves itself out."""
    order = np.lexsort(
        (found.numbers, found.distances if sort_results else found.numbers, found.owners)
    )
    if first is not None:
        order = order[found.numbers[order] != first + found.owners[order]]
    offsets = np.searchsorted(found.owners[order], np.arange(len(queries) + 1))
    return Neighborhoods(found.distances[order], found.numbers[order], offsets), found.targets[
        order
    ]
