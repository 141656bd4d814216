"""A fitted trend: a table for each column, and a grid for each pair of columns that interact.

A value has a **place** on its column's axis, and tables are read between places. Nothing here
multiplies matrices, so a row's result does not depend on the rows beside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.learn.trend.links import LINKS


class Axis(NamedTuple):
    """A column's places: its knots or its commonest categories, and last one for a blank."""

    knots: Array  # empty for categories
    grades: Array  # for each place, where it is on the coarser axis of the grids
    effects: Array  # for each place, its effect on the target as one number

    @property
    def grid_size(self) -> int:
        return round(self.grades.max()) + 1


def number_places(knots: Array, values: Array) -> Array:
    places = np.interp(values / 2, knots / 2, np.arange(len(knots)))  # halves cannot overflow
    return np.where(np.isnan(values), len(knots), places)


def category_places(count: int, codes: Array) -> Array:
    return np.where(codes < 0, count, np.minimum(codes, count))


def _between(places: Array, size: int) -> tuple[Array, Array, Array]:
    below = places.astype(np.intp)
    return below, np.minimum(below + 1, size - 1), places - below


def read(table: Array, places: Array) -> Array:
    """A table's rows at these places, which may lie between two."""
    if places.dtype.kind == "i":
        return table[places]
    below, above, share = _between(places, len(table))
    share = share.astype(table.dtype, copy=False).reshape(-1, *[1] * (table.ndim - 1))
    return table[below] * (1 - share) + table[above] * share


def _read_grid(grid: Array, across: Array, down: Array) -> Array:
    below, above, share = _between(across, len(grid))
    first, second, part = _between(down, grid.shape[1])
    share, part = share[:, None], part[:, None]
    sides = [grid[side, first] * (1 - part) + grid[side, second] * part for side in (below, above)]
    return sides[0] * (1 - share) + sides[1] * share


@dataclass(frozen=True)
class Trend:
    """The last axis of each table has the outputs of the whole fit, then those of each fold's."""

    link: str
    centre: float
    scale: float  # an amount is centre + scale × the link's mean
    outputs: int
    intercept: Array
    tables: dict[int, Array]  # by feature
    grids: dict[tuple[int, int], Array]

    def _terms(
        self, axes: dict[int, Axis], places: dict[int, Array], fit: int
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        own = slice(fit * self.outputs, (fit + 1) * self.outputs)
        for feature, table in self.tables.items():
            yield (feature,), read(table[:, own], places[feature])
        paired = {feature for pair in self.grids for feature in pair}
        grades = {feature: read(axes[feature].grades, places[feature]) for feature in paired}
        for (one, other), grid in self.grids.items():
            yield (one, other), _read_grid(grid[:, :, own], grades[one], grades[other])

    def scores(self, axes: dict[int, Axis], places: dict[int, Array], fit: int = 0) -> Array:
        start = self.intercept[fit * self.outputs : (fit + 1) * self.outputs]
        return sum((effects for _, effects in self._terms(axes, places, fit)), start)

    def effects(self, axes: dict[int, Axis], places: dict[int, Array]) -> Array:
        """Shaped (rows, features in ``tables``, outputs). A pair's is half each column's."""
        effects = dict.fromkeys(self.tables, np.zeros(1))
        for features, values in self._terms(axes, places, 0):
            for feature in features:
                effects[feature] = effects[feature] + values / len(features)
        return np.stack(list(effects.values()), axis=1)

    def values(self, scores: Array) -> Array:
        """The expected amount, or each class's probability."""
        return self.centre + self.scale * LINKS[self.link].values(scores)
