"""Asking a shard, and putting the shards' answers together."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.dask.routing import Routed, Router
from nearkin.dask.shard import Shard
from nearkin.kernels.collect.sorting import Pairs
from nearkin.search import collectors, threads
from nearkin.search.collectors import Neighborhoods

_STRETCH_BYTES = 1 << 21


class Answer(NamedTuple):
    """Some of a block's queries, in order, with their neighbours so far, padded with (inf, -1)."""

    ids: Array
    distances: Array
    numbers: Array
    targets: Array


class Output(NamedTuple):
    """What is made of an answer: a row of this shape and type for each query."""

    make: Callable[[Any], Array]
    shape: tuple[int, ...]
    dtype: Any


class Layer(NamedTuple):
    """The outputs for some of a block's queries. A later layer overrides an earlier one."""

    ids: Array
    values: list[Array]


def ask(shard: Shard, asked: Routed, k: int) -> Answer:
    assert shard.index is not None
    found = min(k, len(shard.numbers))
    distances, rows = shard.index.query(asked.rows, found, max_distance=asked.radii)
    if np.isnan(distances[:, -1]).any():
        distances[np.isnan(distances)] = np.inf  # as nan_euclidean ranks them
    if found < k:
        padding = ((0, 0), (0, k - found))
        distances = np.pad(distances, padding, constant_values=np.inf)
        rows = np.pad(rows, padding, constant_values=-1)
    numbers, targets = shard.numbers.take(rows), shard.targets
    if found < k or asked.radii is not None:
        numbers[rows < 0] = -1
    targets = targets.take(rows, axis=0) if targets.size else np.empty((*rows.shape, 0))
    return Answer(asked.ids, distances, numbers, targets)


def _merge(left: Answer, right: Answer) -> Answer:
    sides = [Pairs(side.distances, side.numbers.astype(np.int64)) for side in (left, right)]
    if not left.targets.size:
        return Answer(left.ids, *collectors.merge(*sides), left.targets)
    # The lowest bit says which side a row came from, so that its targets can follow it.
    for bit, side in enumerate(sides):
        np.maximum(2 * side.items + bit, -1, out=side.items)
    distances, marked = collectors.merge(*sides)
    is_right, k = (marked & 1).astype(bool), marked.shape[1]
    places = np.where(is_right, k + is_right.cumsum(axis=1), (~is_right).cumsum(axis=1)) - 1
    both = np.concatenate([left.targets, right.targets], axis=1)
    return Answer(left.ids, distances, marked >> 1, np.take_along_axis(both, places[..., None], 1))


def _put_rows(whole: Array, places: Array, rows: Array) -> None:
    """``whole[places] = rows``, at twice the speed for numbers."""
    if whole.ndim == 1 or whole.dtype.hasobject or not rows.size:
        whole[places] = rows
        return
    as_one = np.dtype((np.void, whole[0].nbytes))
    values = np.ascontiguousarray(rows, whole.dtype).reshape(len(rows), -1)
    whole.reshape(len(whole), -1).view(as_one).put(places, values.view(as_one))


def combine(answers: list[Answer]) -> Answer:
    """Each query's first k of all that the answers have for it."""
    answers = [answer for answer in answers if len(answer.ids)] or answers[:1]
    ids = np.sort(np.concatenate([answer.ids for answer in answers]), kind="stable")
    ids = ids[np.diff(ids, prepend=-1) > 0]  # numpy.unique would not see that they come sorted
    if all(len(answer.ids) == len(ids) for answer in answers):
        return reduce(_merge, answers)
    dtypes = (np.float64, np.int64, np.result_type(*(answer.targets for answer in answers)))
    shapes = [(len(ids), *part.shape[1:]) for part in answers[0][1:]]
    parts = [np.empty(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    is_filled = np.zeros(len(ids), bool)
    for answer in answers:
        places = ids.searchsorted(answer.ids)
        again = np.flatnonzero(is_filled[places])
        known = Answer(again, *(part.take(places[again], axis=0) for part in parts))
        merged = _merge(known, Answer(*(part.take(again, axis=0) for part in answer)))
        for part, new, both in zip(parts, answer[1:], merged[1:], strict=True):
            _put_rows(part, places, new)
            _put_rows(part, places[again], both)
        is_filled[places] = True
    return Answer(ids, *parts)


def finish(outputs: list[Output], first: int | None, answer: Answer) -> Layer:
    """With ``first``, the queries are the stored rows from there on, and each leaves itself out."""
    if first is not None:
        own = answer.ids.astype(np.int64) + first
        answer = Answer(answer.ids, *collectors.without_own(answer.numbers, own, *answer[1:]))
    return Layer(answer.ids, [output.make(answer) for output in outputs])


def ask_home(
    router: Router, k: int, as_layer: Callable[[Answer], Layer], shard: Shard, asked: Routed
) -> tuple[Layer, Routed]:
    """One shard's outputs, and the queries for which another shard may know better."""
    answer = ask(shard, asked, k)
    return as_layer(answer), router.doubtful(asked._replace(radii=answer.distances[:, -1].copy()))


def overlay(wholes: list[Array], layers: list[Layer], n_jobs: int | None) -> None:
    """Write the layers in order, a stretch at a time, so that it stays in the cache meanwhile."""
    count, size = len(wholes[0]), sum(whole.nbytes for whole in wholes)

    def fill(stretch: slice) -> None:
        for ids, values in layers:
            own = slice(*ids.searchsorted(np.array([stretch.start, stretch.stop], ids.dtype)))
            for whole, part in zip(wholes, values, strict=True):
                _put_rows(whole, ids[own], part[own])

    written = sum(len(layer.ids) for layer in layers) * size // max(count, 1)
    stretches = threads.blocks(count, count * _STRETCH_BYTES // max(written, 1))
    threads.map_threads(fill, stretches, threads.thread_count(n_jobs, written / 4))


def assemble(outputs: list[Output], n_jobs: int | None, layers: list[Layer]) -> list[Array]:
    count = max(int(layer.ids.max(initial=-1)) for layer in layers) + 1
    if len(layers[-1].ids) == count:
        pairs = zip(layers[-1].values, outputs, strict=True)
        return [np.require(part, output.dtype, ["C", "W"]) for part, output in pairs]
    wholes = [np.empty((count, *output.shape), output.dtype) for output in outputs]
    overlay(wholes, layers, n_jobs)
    return wholes


class Within(NamedTuple):
    """Pairs within a radius, in no order."""

    owners: Array
    distances: Array
    numbers: Array
    targets: Array


def ask_within(shard: Shard, queries: Array, radius: Any) -> Within:
    assert shard.index is not None
    distances, rows, offsets = shard.index.neighborhoods(queries, radius)
    owners = np.repeat(np.arange(len(queries)), np.diff(offsets))
    return Within(owners, distances, shard.numbers[rows], shard.targets[rows])


def join_within(parts: list[Within]) -> Within:
    return Within(*map(np.concatenate, zip(*parts, strict=True)))


def grouped(
    found: Within, queries: Array, sort_results: bool, first: int | None
) -> tuple[Neighborhoods, Array]:
    """The pairs by query, and their rows' targets. ``first`` is as for ``finish``."""
    owners, distances, numbers, targets = found
    order = np.lexsort((numbers, distances if sort_results else numbers, owners))
    if first is not None:
        order = order[numbers[order] != first + owners[order]]
    offsets = np.searchsorted(owners[order], np.arange(len(queries) + 1))
    return Neighborhoods(distances[order], numbers[order].astype(np.int64), offsets), targets[order]
