"""Sending queries only to the shards whose boxes could hold their neighbours."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.routing import find_nearest_boxes, mark_near_boxes
from nearkin.kernels.tree import FAN_OUT, Tree
from nearkin.search.checks import Array
from nearkin.search.rulers import NO_FLOATS, NO_INT32


class Asked(NamedTuple):
    """Some of a block's queries, in order."""

    ids: Array
    rows: Array
    radii: Array | None = None

    def take(self, chosen: Array) -> "Asked":
        radii = None if self.radii is None else self.radii[chosen]
        return Asked(self.ids[chosen], self.rows.take(chosen, axis=0), radii)


def everyone(queries: Array) -> Asked:
    return Asked(np.arange(len(queries), dtype=np.int32), queries)


class Router:
    def __init__(self, boxes: Array) -> None:
        """``boxes`` is (shards, low | high, axes), for the first columns of the rows."""
        self._count, _, axes = boxes.shape
        self._nodes = -(-self._count // FAN_OUT)
        sides = np.full((self._nodes * FAN_OUT, 2 * axes), np.inf)
        sides[: self._count] = boxes.reshape(self._count, -1)
        bounds = sides.reshape(self._nodes, FAN_OUT, -1).transpose(0, 2, 1).copy()
        self._boxes = Tree(NO_FLOATS, axes, 0, NO_INT32, NO_INT32, bounds)

    def homes(self, queries: Array) -> list[Asked]:
        """For each shard, the queries that are nearest its box."""
        homes, rows = np.empty(len(queries), np.int32), np.ascontiguousarray(queries, np.float64)
        find_nearest_boxes(self._boxes, self._nodes, rows, rows.shape[1], homes)
        # Narrow integers are sorted in one or two passes.
        order = homes.astype(np.min_scalar_type(self._count)).argsort(kind="stable")
        ends = np.bincount(homes, minlength=self._count).cumsum()
        return [
            Asked(ids.astype(np.int32), queries.take(ids, axis=0))
            for ids in np.split(order, ends[:-1])
        ]

    def _marks(self, asked: Asked) -> Array:
        rows = np.ascontiguousarray(asked.rows, np.float64)
        marks = np.empty((len(rows), self._nodes), np.uint8)
        mark_near_boxes(self._boxes, self._nodes, rows, rows.shape[1], asked.radii, marks)
        return marks

    def doubtful(self, asked: Asked) -> Asked:
        """The queries that have more than one shard within their radius."""
        near = np.bitwise_count(self._marks(asked)).sum(axis=1, dtype=np.int32)
        return asked.take(np.flatnonzero(near > 1))

    def within(self, parts: list[Asked]) -> list[Asked]:
        """For each shard, the queries of all the parts that have it within their radius."""
        asked = Asked(*map(np.concatenate, zip(*parts, strict=True)))
        asked = asked.take(asked.ids.argsort())
        marks = self._marks(asked).T.copy()
        return [
            asked.take(np.flatnonzero(marks[shard // FAN_OUT] >> shard % FAN_OUT & 1))
            for shard in range(self._count)
        ]
