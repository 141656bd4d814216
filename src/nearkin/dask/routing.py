"""Sending queries only to the shards whose boxes could hold their neighbours."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.tree.layout import FAN_OUT, bare_tree
from nearkin.kernels.tree.routing import find_near_boxes, find_nearest_boxes


class Routed(NamedTuple):
    """Some of a block's queries, in order."""

    ids: Array
    rows: Array
    radii: Array | None = None

    def take(self, chosen: Array) -> Routed:
        radii = None if self.radii is None else self.radii[chosen]
        return Routed(self.ids[chosen], self.rows.take(chosen, axis=0), radii)


def everyone(queries: Array) -> Routed:
    return Routed(np.arange(len(queries), dtype=np.int32), queries)


class Router:
    def __init__(self, boxes: Array) -> None:
        """``boxes`` is (shards, low | high, axes), for the first columns of the rows."""
        self._count, _, axes = boxes.shape
        self._nodes = -(-self._count // FAN_OUT)
        sides = np.full((self._nodes * FAN_OUT, 2 * axes), np.inf)
        sides[: self._count] = boxes.reshape(self._count, -1)
        bounds = sides.reshape(self._nodes, FAN_OUT, -1).transpose(0, 2, 1).copy()
        self._boxes = bare_tree(np.empty((axes, 0)))._replace(bounds=bounds)

    def homes(self, queries: Array) -> list[Routed]:
        """For each shard, the queries that are nearest its box."""
        homes, rows = np.empty(len(queries), np.int32), np.ascontiguousarray(queries, np.float64)
        find_nearest_boxes(self._boxes, self._nodes, rows, rows.shape[1], homes)
        # Narrow integers are sorted in one or two passes.
        order = homes.astype(np.min_scalar_type(self._count)).argsort(kind="stable")
        ends = np.bincount(homes, minlength=self._count).cumsum()
        return [
            Routed(ids.astype(np.int32), queries.take(ids, axis=0))
            for ids in np.split(order, ends[:-1])
        ]

    def _bitmask(self, asked: Routed) -> Array:
        rows = np.ascontiguousarray(asked.rows, np.float64)
        bitmask = np.empty((len(rows), self._nodes), np.uint8)
        find_near_boxes(self._boxes, self._nodes, rows, rows.shape[1], asked.radii, bitmask)
        return bitmask

    def doubtful(self, asked: Routed) -> Routed:
        """The queries that have more than one shard within their radius."""
        near = np.bitwise_count(self._bitmask(asked)).sum(axis=1, dtype=np.int32)
        return asked.take(np.flatnonzero(near > 1))

    def within(self, parts: list[Routed]) -> list[Routed]:
        """For each shard, the queries of all the parts that have it within their radius."""
        asked = Routed(*map(np.concatenate, zip(*parts, strict=True)))
        asked = asked.take(asked.ids.argsort())
        bitmask = self._bitmask(asked).T.copy()
        return [
            asked.take(np.flatnonzero(bitmask[shard // FAN_OUT] >> shard % FAN_OUT & 1))
            for shard in range(self._count)
        ]
