"""Adjusting each neighbour's target for how it differs from the query, as a valuer does.

With a trend g, neighbour j says yⱼ + strength × (g(x) − g(xⱼ)). The neighbours together have a
share of the answer, and g(x) has the rest. For classes, y is 1 for a row's own, else 0.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.learn.auto.features import Feature
from nearkin.learn.trend.links import LINKS
from nearkin.learn.trend.model import Axis, Trend
from nearkin.search.threads import blocks

CAUSES = 2
_ROWS_AT_ONCE = 1 << 15
_VALUES_AT_ONCE = 1 << 21
_PATH = (0.125, 0.375, 0.625, 0.875)  # from a neighbour to the query


class Blend(NamedTuple):
    share: float  # the neighbours'
    strength: float

    def __call__(self, votes: Array, trends: Array, near_trends: Array) -> Array:
        """From the neighbours' mean targets, the trend at the queries, and its mean at them."""
        adjusted = votes + self.strength * (trends - near_trends)
        return self.share * adjusted + (1 - self.share) * trends


class Sharpening(NamedTuple):
    """Shares of a vote as probabilities: none is 0, and they are as sure as validation allows."""

    power: float
    floor: float

    def __call__(self, shares: Array, trends: Array | None) -> Array:
        base = 1 / shares.shape[1] if trends is None else trends + 1e-3 / shares.shape[1]
        odds = (shares.clip(0, 1) + self.floor * base) ** self.power
        return odds / odds.sum(axis=1, keepdims=True)


def _places(features: list[Feature], columns: list[Array], rows: Any) -> dict[int, Array]:
    return {i: one.places(columns[i][rows]) for i, one in enumerate(features) if one.axis}


def axes_of(features: list[Feature]) -> dict[int, Axis]:
    return {index: one.axis for index, one in enumerate(features) if one.axis}


def trend_scores(
    trend: Trend, features: list[Feature], columns: list[Array], rows: Array, fit: int = 0
) -> Array:
    """At some of the columns' rows, by one of the trend's fits."""
    axes, scores = axes_of(features), np.empty((len(rows), trend.outputs))
    for block in blocks(len(rows), _ROWS_AT_ONCE):
        scores[block] = trend.scores(axes, _places(features, columns, rows[block]), fit)
    return scores


@dataclass(frozen=True)
class Adjustment:
    trend: Trend
    blend: Blend
    fits: Array  # for each training row, the trend's fit that did not learn from it

    def scores(
        self, features: list[Feature], columns: list[Array], own_rows: Array | None = None
    ) -> Array:
        """``own_rows`` has, for each row, the training row that it is, or -1."""
        count = len(columns[0])
        fits = np.zeros(count, int) if own_rows is None else self.fits[own_rows] * (own_rows >= 0)
        scores = np.empty((count, self.trend.outputs))
        for fit in np.flatnonzero(np.bincount(fits)).tolist():
            rows = np.flatnonzero(fits == fit)
            scores[rows] = trend_scores(self.trend, features, columns, rows, fit)
        return scores

    def causes(
        self,
        features: list[Feature],
        asked: list[Array],
        known: list[Array],
        rows: Array,
        chosen: Array,
    ) -> tuple[Array, Array]:
        """The columns that account for most of each neighbour's adjustment, and their parts in it.

        ``rows`` are the neighbours among ``known``, and ``chosen`` is each query's class, or 0.
        """
        trend, axes, names = self.trend, axes_of(features), np.array(list(self.trend.tables))
        causes, sizes = np.full((*rows.shape, CAUSES), -1), np.zeros((*rows.shape, CAUSES))
        start, width = trend.intercept[: trend.outputs], min(CAUSES, len(names))
        for block in blocks(
            len(rows), _VALUES_AT_ONCE // (rows.shape[1] * len(names) * len(start)) + 1
        ):
            distinct, which = np.unique(rows[block], return_inverse=True)
            theirs = trend.effects(axes, _places(features, known, distinct))[which]
            changes = trend.effects(axes, _places(features, asked, block))[:, None] - theirs
            first, whole = start + theirs.sum(axis=2), changes.sum(axis=2)
            slopes = [
                LINKS[trend.link].slopes(first + t * whole, chosen[block, None]) for t in _PATH
            ]
            parts = (changes * np.mean(slopes, axis=0)[:, :, None]).sum(axis=3)
            largest = np.argsort(-np.abs(parts), axis=2, kind="stable")[:, :, :width]
            found = np.take_along_axis(parts, largest, axis=2) * trend.scale * self.blend.strength
            causes[block, :, :width] = np.where(found != 0, names[largest], -1)
            sizes[block, :, :width] = found
        return causes, sizes
