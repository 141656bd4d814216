"""The shapes that a column's effect is made of, each scaled by how large it is likely to be.

``masses`` are the shares of the rows at each place.
"""

import numpy as np

from nearkin.arrays import Array

_FARTHEST = 6  # standard deviations; a far outlier does not flatten the line for the other rows
_TINY = 1e-12


def knots_of(values: Array, count: int) -> Array:
    """Quantiles, closer together towards the ends, where effects often bend."""
    known = np.sort(values[~np.isnan(values)])
    distinct = known[np.diff(known / 2, prepend=-np.inf) > 0]
    if len(distinct) <= count:
        return distinct
    even = np.linspace(0, 1, count)
    levels = even / 2 + (1 - np.cos(np.pi * even)) / 4
    knots = np.unique(known[(levels * (len(known) - 1)).round().astype(np.intp)])
    if len(knots) >= 0.7 * count:
        return knots
    # Most rows have one value, such as 0.
    more = np.linspace(0, len(distinct) - 1, count - len(knots) + 2).round().astype(np.intp)
    return np.union1d(knots, distinct[more])


def _unit(shapes: Array, masses: Array) -> Array:
    """With a mean of 0 and a total variance of 1."""
    shapes = shapes - masses @ shapes
    return shapes / np.sqrt((masses @ shapes**2).sum() + _TINY)


def middles(masses: Array) -> Array:
    """The rank of each place's middle row, from 0 to 1."""
    ranks = np.cumsum(masses) - masses / 2
    return (ranks - ranks[0]) / max(ranks[-1] - ranks[0], _TINY)


def principal(shapes: Array, masses: Array, count: int) -> Array:
    """The same variation in fewer shapes, the largest first."""
    directions = np.linalg.eigh(shapes.T @ (shapes * masses[:, None]))[1]
    return shapes @ directions[:, : -count - 1 : -1]


def curves(knots: Array, masses: Array) -> Array:
    """A straight line, and then the steps and bends of a random walk along it."""
    masses = (masses + _TINY) / (masses + _TINY).sum()
    spaced = knots / (np.abs(knots).max() or 1)
    spaced = (spaced - spaced[0]) / (spaced[-1] - spaced[0] or 1)
    line = _unit(_unit(spaced, masses).clip(-_FARTHEST, _FARTHEST), masses)
    if len(knots) < 3:
        return line[:, None]
    along = _unit(middles(masses), masses) + _unit(np.arcsinh(line), masses)
    sizes, unit = np.sqrt(np.maximum(np.diff(along), _TINY)), _unit(along, masses)
    steps = np.tri(len(knots), len(knots) - 1, -1) * sizes
    bends = np.maximum(along[:, None] - along[:-1], 0) * sizes
    bends -= np.outer(unit, (masses * unit) @ bends)
    both = _unit(np.hstack([_unit(steps, masses), _unit(bends, masses)]), masses)
    return np.column_stack([line, principal(both, masses + 0.1 / len(knots), len(knots) - 1)])


def levels(masses: Array) -> Array:
    """A shape for each category that occurs. One that does not has the mean effect."""
    is_seen = masses > 0
    return (np.eye(len(masses))[:, is_seen] - masses[is_seen]) * is_seen[:, None]


def masses_at(places: Array, size: int, weights: Array | None = None) -> Array:
    below = places.astype(np.intp)
    weights = np.ones(len(places)) if weights is None else weights
    upper = (places - below) * weights
    totals = np.bincount(below, weights - upper, size + 1) + np.bincount(below + 1, upper, size + 1)
    return totals[:size] / weights.sum()


def number_grades(masses: Array, size: int) -> Array:
    """Where knots lie on a grid's axis. A blank is in the middle."""
    count = len(masses) - 1
    even = np.linspace(0, 1, count)
    shares = even if count <= size else (even + middles(masses[:-1])) / 2
    return np.append(shares, 0.5) * (min(count, size) - 1)


def category_grades(masses: Array, effects: Array, size: int) -> Array:
    """Categories lie on a grid's axis in the order of their effects."""
    seen = np.flatnonzero(masses)
    order, shares = seen[np.argsort(effects[seen], kind="stable")], np.full(len(masses), 0.5)
    shares[order] = np.linspace(0, 1, len(seen)) if len(seen) <= size else middles(masses[order])
    return shares * (min(len(seen), size) - 1)


def grid_shapes(grades: Array, masses: Array) -> Array:
    size = round(grades.max()) + 1
    coarse = masses_at(grades, size, masses)
    return _unit(principal(curves(np.arange(size), coarse), coarse, size - 1), coarse)
