"""Spherical k-means is k-means among directions, with centres kept at length 1.

Between unit vectors, the squared distance is twice the cosine distance.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Matrix, is_sparse
from nearkin.search.spaces import unit_space

_DIRECTIONS = unit_space(1, is_centred=False)


def directions(rows: Matrix) -> Matrix:
    """The rows at length 1, in their own type. A zero row stays zero."""
    if not is_sparse(rows):
        return _DIRECTIONS.points(rows).astype(rows.dtype, copy=False)
    from sklearn.preprocessing import normalize

    rows = rows.copy()
    rows.sum_duplicates()
    return normalize(normalize(rows, "max", copy=False), copy=False)  # so that no square overflows


def has_direction(rows: Matrix) -> Array:
    return np.asarray((rows != 0).sum(axis=1)).ravel() > 0


def unit_centres(means: Array, before: Array) -> Array:
    """A centre whose rows cancel out stays where it was."""
    return np.where(has_direction(means)[:, None], directions(means), before)


class Weighted(NamedTuple):
    """The rows and weights that Lloyd's iterations are given."""

    rows: Matrix
    weights: Array
    undirected: float | None  # the weight of the zero rows; None unless spherical

    @classmethod
    def of(cls, rows: Matrix, weights: Array, is_spherical: bool) -> Weighted:
        if not is_spherical:
            return cls(rows, weights, None)
        is_used = has_direction(rows)
        return cls(directions(rows), weights * is_used, float(weights[~is_used].sum()))

    def inertia(self, squares: float) -> float:
        """From the sum of squared distances. A zero row's cosine distance is 1."""
        return squares if self.undirected is None else squares / 2 + self.undirected
