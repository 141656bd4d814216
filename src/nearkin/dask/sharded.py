"""An index in shards: the task graphs that build and ask it. The client holds none of its rows."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import numpy as np
from dask import delayed

from nearkin.arrays import Array
from nearkin.dask import answers, regions, shard
from nearkin.dask.answers import Output
from nearkin.dask.blocks import (
    Blocks,
    concatenated,
    in_step,
    in_tree,
    is_lazy,
    on_all,
    row_blocks,
    spread,
)
from nearkin.dask.searches import RoutedSearch, Search
from nearkin.search.threads import shares

_MAX_REGROUPED_WIDTH, _MAX_REGROUPED_BLOCKS = 6, 256  # regrouping takes blocks² tasks
_SMALL_MODEL_BYTES = 1 << 26
_QUERY_BYTES, _ANSWER_BYTES = 1 << 25, 1 << 26  # for one task


def _describe(
    one: shard.Shard, summarise: Callable[[Array], Any] | None
) -> tuple[int, int, Array, Any]:
    summary = summarise(one.targets) if summarise and len(one.numbers) else None
    return len(one.numbers), one.size, one.box, summary


class ShardedIndex:
    def __init__(
        self,
        X: Any,
        y: Any,
        metric: Any,
        params: dict[str, Any],
        options: dict[str, Any],
        summarise: Callable[[Array], Any] | None = None,
    ) -> None:
        """``y`` travels with the neighbours. ``summarise`` says what the client may know of it."""
        blocks, (targets,) = in_step(X, y=y)
        self.blocks = blocks
        self.size = sum(blocks.sizes)
        self.recipe = recipe = shard.Recipe(metric, params, options, blocks.width)
        resolved = recipe.resolved()
        if not self.size:
            raise ValueError("X has no rows")
        if resolved.name == "precomputed":
            raise ValueError("the precomputed metric cannot be sharded")
        self.firsts = [0, *accumulate(blocks.sizes)][:-1]
        entries = zip(blocks.parts, self.firsts, targets, blocks.sizes, strict=True)
        make_piece = delayed(partial(shard.make_piece, recipe))
        pieces = [make_piece(*entry) for *entry, size in entries if size]
        has_bounds = resolved.flat_space is not None and resolved.flat_space.is_exact
        is_regrouped = (
            has_bounds
            and blocks.width <= _MAX_REGROUPED_WIDTH
            and 1 < len(pieces) <= _MAX_REGROUPED_BLOCKS
        )
        groups = regions.regrouped(pieces, self.size) if is_regrouped else [[p] for p in pieces]
        shards = dask.persist(*spread(partial(shard.make_shard, recipe), groups))
        descriptions = dask.compute(*(delayed(_describe)(one, summarise) for one in shards))
        self.shards = [
            one for one, description in zip(shards, descriptions, strict=True) if description[0]
        ]
        counts, sizes, boxes, self.summaries = zip(*(f for f in descriptions if f[0]), strict=True)
        self._counts, self._boxes = np.array(counts), np.array(boxes)
        self._bytes, self._whole = sum(sizes), None
        # Boxes that all hold each other's middles rule nothing out.
        lows, highs = self._boxes.transpose(1, 0, 2)
        are_apart = (lows.max(axis=0) > (lows / 2 + highs / 2).min(axis=0)).any()
        self._is_routed = bool(has_bounds and are_apart)

    def _lazy_blocks(self, Q: Any) -> Blocks:
        """Checked blocks of queries; for None, the stored rows."""
        blocks = self.blocks if Q is None else row_blocks(Q, "X")
        if blocks.width != self.recipe.width:
            raise ValueError(
                f"X has {blocks.width} features, but the fitted rows have {self.recipe.width}"
            )
        check = delayed(partial(shard.checked, self.recipe))
        starts = accumulate(blocks.sizes, initial=0)
        return blocks._replace(parts=[check(part, "X", next(starts)) for part in blocks.parts])

    def _array_blocks(self, Q: Any, k: int, ways: int = 1) -> Blocks:
        """Checked blocks of queries that are here, each to be shared out this many ways."""
        rows = shard.checked(self.recipe, Q, "X", 0)
        most = ways * min(_QUERY_BYTES // (8 * rows.shape[1]), _ANSWER_BYTES // (16 * k))
        parts = [rows[part] for part in shares(len(rows), 1, most)] if len(rows) else [rows]
        return Blocks(parts, tuple(map(len, parts)), rows.shape[1], rows.dtype)

    def _asked_shards(self, blocks: Blocks) -> list[Any]:
        """A small model goes to the queries, if they are many or of unknown number."""
        if (
            len(self.shards) == 1
            or self._bytes > _SMALL_MODEL_BYTES
            or sum(blocks.sizes) < self.size
            or len(blocks.parts) == 1
        ):
            return self.shards
        if self._whole is None:
            (self._whole,) = dask.persist(on_all(partial(shard.reunite, self.recipe), self.shards))
        return [self._whole]

    def _search(self, blocks: Blocks, k: int, outputs: list[Output]) -> Search:
        shards = self._asked_shards(blocks)
        homes = np.flatnonzero(self._counts >= k)  # a smaller shard gives no radius
        if len(shards) > 1 and self._is_routed and len(homes):
            return RoutedSearch(shards, k, outputs, self._boxes, homes)
        return Search(shards, k, outputs)

    def nearest(self, Q: Any, k: int, outputs: list[Output]) -> list[Array]:
        """The outputs for queries that are here."""
        blocks = self._array_blocks(Q, k, min(len(self.shards), 4) if self._is_routed else 1)
        found = self._search(blocks, k, outputs).now(blocks.parts)
        return [concatenated(list(parts)) for parts in zip(*found, strict=True)]

    def nearest_lazily(self, Q: Any, k: int, outputs: list[Output]) -> tuple[list[Any], Blocks]:
        """For each block of Dask queries, or of the stored rows, a delayed list of outputs."""
        blocks = self._lazy_blocks(Q)
        search = self._search(blocks, k + (Q is None), outputs)
        firsts = self.firsts if Q is None else [None] * len(blocks.parts)
        return list(map(search.lazily, blocks.parts, firsts, strict=False)), blocks

    def within(self, Q: Any, radius: Any, sort_results: bool) -> tuple[list[Any], Blocks]:
        """For each block of queries, delayed ``Neighborhoods`` and their rows' targets."""
        if np.ndim(radius):
            raise ValueError("radius must be one number on Dask")
        blocks = self._lazy_blocks(Q) if Q is None or is_lazy(Q) else self._array_blocks(Q, 10)
        shards, results = self._asked_shards(blocks), []
        for index, part in enumerate(map(delayed, blocks.parts)):
            found = [delayed(answers.ask_within)(one, part, radius) for one in shards]
            pairs = in_tree(answers.join_within, found)
            first = self.firsts[index] if Q is None else None
            results.append(delayed(answers.grouped)(pairs, part, sort_results, first))
        return results, blocks
