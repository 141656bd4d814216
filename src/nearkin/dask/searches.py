"""The two ways to find the k nearest rows in shards, for queries that are here or that are lazy."""

from functools import partial
from typing import Any

import dask
from dask import delayed

from nearkin.arrays import Array
from nearkin.dask import answers
from nearkin.dask.answers import Output
from nearkin.dask.blocks import as_they_finish, in_tree, on_all, quietly
from nearkin.dask.routing import Router, everyone


class Search:
    """Every shard gets every query."""

    def __init__(self, shards: list[Any], k: int, outputs: list[Output]) -> None:
        self._shards, self._k, self._outputs = shards, k, outputs

    def _merged(self, asked: dict[int, Any], first: int | None = None) -> Any:
        """A delayed layer, from asking each of these shards its queries."""
        found = [delayed(answers.ask)(self._shards[s], some, self._k) for s, some in asked.items()]
        finish = delayed(partial(answers.finish, self._outputs, first))
        return finish(in_tree(answers.combine, found))

    def _layers(self, queries: Any, first: int | None) -> list[Any]:
        asked = delayed(everyone)(queries)
        return [self._merged(dict.fromkeys(range(len(self._shards)), asked), first)]

    def lazily(self, queries: Any, first: int | None = None) -> Any:
        """A block's outputs, delayed. ``first`` numbers queries that are stored rows."""
        return on_all(partial(answers.assemble, self._outputs, 1), self._layers(queries, first))

    def now(self, blocks: list[Array]) -> list[list[Array]]:
        """Each block's outputs."""
        return quietly(dask.compute, *map(self.lazily, blocks))


class RoutedSearch(Search):
    """A query goes to its home, the nearest shard.

    If others are within the k-th distance found there, it is asked again of them all.
    """

    def __init__(
        self, shards: list[Any], k: int, outputs: list[Output], boxes: Array, homes: Array
    ) -> None:
        super().__init__(shards, k, outputs)
        self._homes = [shards[home] for home in homes]
        self._to_homes, self._to_all = Router(boxes[homes]), Router(boxes)

    def _home_asker(self, first: int | None = None) -> Any:
        finish = partial(answers.finish, self._outputs, first)
        return delayed(partial(answers.ask_home, self._to_all, self._k, finish))

    def _layers(self, queries: Any, first: int | None) -> list[Any]:
        asked, ask_home = delayed(self._to_homes.homes)(queries), self._home_asker(first)
        found = [ask_home(home, asked[index]) for index, home in enumerate(self._homes)]
        again = on_all(self._to_all.within, [both[1] for both in found])
        revised = self._merged({shard: again[shard] for shard in range(len(self._shards))}, first)
        return [*(both[0] for both in found), revised]

    def _routed_here(self, queries: Array) -> list[Array]:
        """The same, but a shard with no queries gets no task."""
        routes = zip(self._homes, self._to_homes.homes(queries), strict=True)
        ask_home = self._home_asker()
        tasks = [ask_home(home, asked) for home, asked in routes if len(asked.ids)]
        layers, doubts = zip(*as_they_finish(tasks), strict=True)
        again = enumerate(self._to_all.within(list(doubts)))
        asked = {shard: some for shard, some in again if len(some.ids)}
        # The second round runs while the first is put in place.
        revised = as_they_finish([self._merged(asked)] if asked else [])
        wholes = answers.assemble(self._outputs, None, list(layers))
        answers.overlay(wholes, list(revised), None)
        return wholes

    def now(self, blocks: list[Array]) -> list[list[Array]]:
        return list(map(self._routed_here, blocks)) if len(blocks[0]) else super().now(blocks)
