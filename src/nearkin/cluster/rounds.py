"""Lloyd's rule for moving the centres and for stopping, wherever the rows are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Matrix
from nearkin.cluster.spherical import unit_centres

_LARGEST = 1e150


class Round(NamedTuple):
    """The last of some iterations. Those before it left no cluster empty and met no stop."""

    number: int
    centres: Array  # that the rows were assigned to
    sums: Array
    sizes: Array
    has_changed: bool  # any label


class Outlier(NamedTuple):
    square: float  # to its centre
    label: int
    weight: float
    values: Array


# From these centres, run at least one and at most so many iterations, with this tolerance.
Advance = Callable[[Array, int, float], Round]
# So many of the rows that are farthest from their centres, which are these.
Farthest = Callable[[Array, int], list[Outlier]]


def check_range(X: Matrix) -> float:
    """The largest magnitude."""
    if (largest := float(max(X.max(), -X.min()))) > _LARGEST:
        raise ValueError(f"X has values beyond {_LARGEST:g}, whose squares overflow; rescale it")
    return largest


def plain_seeds(
    squares_to: Callable[[Array], Array], weights: Array, first: int, shares: Array
) -> Array:
    """Greedy k-means++. Each further centre has candidates at these shares of the potential."""
    chosen, nearest = [first], squares_to(np.array([first]))[:, 0]
    for some in shares:
        running = np.cumsum(weights * nearest)
        rows = np.searchsorted(running, some * running[-1]).clip(max=len(running) - 1)
        nearer = np.minimum(squares_to(rows), nearest[:, None])
        best = int(np.einsum("i,ij->j", weights, nearer).argmin())
        chosen.append(rows[best])
        nearest = nearer[:, best]
    return np.array(chosen)


def _means(last: Round, farthest: Farthest) -> Array:
    """As in scikit-learn, an empty cluster takes a far-off row."""
    sums, sizes = last.sums, last.sizes
    if len(empty := np.flatnonzero(sizes <= 0)):
        for cluster, row in zip(empty, farthest(last.centres, len(empty)), strict=False):
            if row.square > 0:
                sums[cluster], sizes[cluster] = row.weight * row.values, row.weight
                sums[row.label] -= sums[cluster]
                sizes[row.label] -= row.weight
        is_empty, largest = sizes <= 0, sizes.argmax()
        sums[is_empty], sizes[is_empty] = sums[largest], sizes[largest]
    return sums / sizes[:, None]


def converge(
    advance: Advance,
    farthest: Farthest,
    centres: Array,
    most: int,
    tolerance: float,
    dtype: type,
    is_spherical: bool = False,
) -> tuple[Array, int]:
    """Stop when no label changes, or the centres' squared moves sum to at most ``tolerance``.

    Returns the centres, rounded as they will be reported in ``dtype``, and the iterations.
    """
    iterations = 0
    while iterations < most:
        last = advance(centres, 1 if is_spherical else most - iterations, tolerance)
        iterations, centres = iterations + last.number, _means(last, farthest)
        centres = unit_centres(centres, last.centres) if is_spherical else centres
        if not last.has_changed or ((centres - last.centres) ** 2).sum() <= tolerance:
            break
    return centres.astype(dtype).astype(np.float64, order="C"), iterations
