"""An index in shards: the task graphs that build and ask it. The client holds none of its rows."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import dask
import numpy as np
from dask import delayed

from nearkin.dask import shard as work
from nearkin.dask.blocks import Blocks, aligned, in_tree, is_lazy, on_all, quietly, row_blocks
from nearkin.dask.shard import Piece, Recipe
from nearkin.search.checks import Array
from nearkin.search.threads import shares

_MOST_REGROUPED_WIDTH, _MOST_REGROUPED_BLOCKS = 6, 256  # regrouping takes blocks² tasks
_SAMPLE_ROWS = 2000
_SMALL_MODEL_BYTES = 1 << 26
_QUERY_BYTES, _MOST_QUERIES = 1 << 25, 1 << 19


def _sample(piece: Piece, step: int) -> Array:
    return piece.rows[::step].copy()


def _planes(regions: int, samples: list[Array]) -> Any:
    """Nested (axis, value, below, above) that cut space into equally full regions."""
    points = np.concatenate(samples)
    if regions == 1:
        return None
    axis, below = (int(points.std(axis=0).argmax()) if len(points) else 0), regions // 2
    value = float(np.quantile(points[:, axis], below / regions)) if len(points) else 0.0
    is_below = points[:, axis] < value
    return (
        axis,
        value,
        _planes(below, [points[is_below]]),
        _planes(regions - below, [points[~is_below]]),
    )


def _cut(piece: Piece, planes: Any) -> list[Piece]:
    if planes is None:
        return [piece]
    axis, value, below, above = planes
    is_below = piece.rows[:, axis] < value
    return _cut(piece.take(np.flatnonzero(is_below)), below) + _cut(
        piece.take(np.flatnonzero(~is_below)), above
    )


def _describe(
    shard: work.Shard, summarise: Callable[[Array], Any] | None
) -> tuple[int, int, Array, Any]:
    summary = summarise(shard.targets) if summarise and len(shard.numbers) else None
    return len(shard.numbers), shard.size, shard.box, summary


def _sizes(routes: list[work.Asked]) -> list[int]:
    return [len(asked.ids) for asked in routes]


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
        self.blocks = blocks = row_blocks(X, "X", needs_sizes=True)
        self.size, self.recipe = sum(blocks.sizes), Recipe(metric, params, options, blocks.width)
        resolved = self.recipe.resolved()
        if not self.size:
            raise ValueError("X has no rows")
        if resolved.name == "precomputed":
            raise ValueError("the precomputed metric cannot be sharded")
        self.firsts = [0, *accumulate(blocks.sizes)][:-1]
        targets = [None] * len(blocks.parts) if y is None else aligned(y, blocks.sizes, "y")
        # As a plain argument, Dask would search the recipe for tasks once per use.
        self._recipe = delayed(self.recipe, traverse=False)
        entries = zip(blocks.parts, self.firsts, targets, blocks.sizes, strict=True)
        pieces = [
            delayed(work.make_piece)(self._recipe, *entry) for *entry, size in entries if size
        ]
        self._has_bounds = resolved.space is not None and resolved.space.is_exact
        groups = [[piece] for piece in pieces]
        if (
            self._has_bounds
            and blocks.width <= _MOST_REGROUPED_WIDTH
            and 1 < len(pieces) <= _MOST_REGROUPED_BLOCKS
        ):
            step = self.size // (_SAMPLE_ROWS * len(pieces)) + 1
            planes = on_all(
                _planes, [delayed(_sample)(piece, step) for piece in pieces], len(pieces)
            )
            cuts = [delayed(_cut)(piece, planes) for piece in pieces]
            groups = [[cut[region] for cut in cuts] for region in range(len(pieces))]
        shards = dask.persist(*(on_all(work.make_shard, group, self._recipe) for group in groups))
        facts = dask.compute(*(delayed(_describe)(shard, summarise) for shard in shards))
        self.shards = [shard for shard, fact in zip(shards, facts, strict=True) if fact[0]]
        _, sizes, boxes, self.summaries = zip(*(fact for fact in facts if fact[0]), strict=True)
        self._bytes, self._boxes, self._whole = sum(sizes), list(boxes), None
        # Boxes that all hold each other's middles rule nothing out.
        lows, highs = np.array(boxes).transpose(1, 0, 2)
        self._has_bounds &= bool((lows.max(axis=0) > (lows / 2 + highs / 2).min(axis=0)).any())

    def query_blocks(self, Q: Any) -> Blocks:
        """Checked blocks of queries; for None, the stored rows."""
        if Q is None or is_lazy(Q):
            blocks = self.blocks if Q is None else row_blocks(Q, "X")
            if blocks.width != self.recipe.width:
                raise ValueError(
                    f"X has {blocks.width} features, but the fitted rows have {self.recipe.width}"
                )
            starts = accumulate(blocks.sizes, initial=0)
            parts = [
                delayed(work.checked)(self._recipe, part, "X", next(starts))
                for part in blocks.parts
            ]
            return blocks._replace(parts=parts)
        rows = work.checked(self.recipe, Q, "X", 0)
        slices = shares(len(rows), 1, min(_QUERY_BYTES // (8 * rows.shape[1]), _MOST_QUERIES)) or [
            slice(0, 0)
        ]
        sizes = tuple(part.stop - part.start for part in slices)
        return Blocks(
            [delayed(rows[part], traverse=False) for part in slices],
            sizes,
            rows.shape[1],
            rows.dtype,
        )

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
            (self._whole,) = dask.persist(on_all(work.reunite, self.shards, self._recipe))
        return [self._whole]

    def nearest(self, Q: Any, k: int) -> tuple[list[Any], Blocks]:
        """A delayed ``Answer`` for each block of queries."""
        blocks, wanted = self.query_blocks(Q), k + (Q is None)
        shards = self._asked_shards(blocks)
        if len(shards) > 1 and self._has_bounds and sum(blocks.sizes):
            parts = self._routed(blocks.parts, wanted, is_eager=not (Q is None or is_lazy(Q)))
        else:
            asked = [delayed(work.everyone)(part) for part in blocks.parts]
            parts = [
                [delayed(work.ask)(shard, queries, wanted) for shard in shards] for queries in asked
            ]
        answers = [in_tree(work.combine, some) for some in parts]
        if Q is None:
            answers = [
                delayed(work.without_own)(*pair) for pair in zip(answers, self.firsts, strict=True)
            ]
        return answers, blocks

    def _used(self, routes: list[Any], is_eager: bool) -> list[dict[int, Any]]:
        """For each list of queries by shard, the entries that may have any."""
        if not is_eager:
            return [{shard: route[shard] for shard in range(len(self.shards))} for route in routes]
        routes = quietly(dask.persist, *routes)
        sizes = dask.compute(*(delayed(_sizes)(route) for route in routes))
        return [
            {shard: route[shard] for shard in np.flatnonzero(some).tolist()}
            for route, some in zip(routes, sizes, strict=True)
        ]

    def _routed(self, blocks: list[Any], k: int, is_eager: bool) -> list[list[Any]]:
        """Ask each query's nearest shard, then only those within its k-th distance."""
        boxes = delayed(self._boxes, traverse=False)
        homes = self._used([delayed(work.route_home)(block, boxes) for block in blocks], is_eager)
        answers = [
            {s: delayed(work.ask)(self.shards[s], asked, k) for s, asked in home.items()}
            for home in homes
        ]
        if is_eager:
            (answers,) = dask.persist(answers)
        onward = [
            delayed(work.route_onward)(home[s], first[s], boxes, s)
            for home, first in zip(homes, answers, strict=True)
            for s in home
        ]
        used, parts = iter(self._used(onward, is_eager)), []
        for first in answers:
            routes = [next(used) for _ in first]
            pooled = {
                s: [route[s] for route in routes if s in route] for s in range(len(self.shards))
            }
            more = [
                delayed(work.ask)(self.shards[s], on_all(work.pool, some), k)
                for s, some in pooled.items()
                if some
            ]
            parts.append([*first.values(), *more])
        return parts

    def within(self, Q: Any, radius: Any, sort_results: bool) -> tuple[list[Any], Blocks]:
        """For each block of queries, delayed ``Neighborhoods`` and their rows' targets."""
        if np.ndim(radius):
            raise ValueError("radius must be one number on Dask")
        blocks, results = self.query_blocks(Q), []
        for index, part in enumerate(blocks.parts):
            found = [
                delayed(work.ask_within)(shard, part, radius)
                for shard in self._asked_shards(blocks)
            ]
            first = self.firsts[index] if Q is None else None
            results.append(
                delayed(work.grouped)(in_tree(work.join_within, found), part, sort_results, first)
            )
        return results, blocks
