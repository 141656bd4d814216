"""What some metrics demand of their parameters and of their rows."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import NO_FLOATS, Array
from nearkin.kernels.distance.formulas import TINY
from nearkin.search import spaces
from nearkin.search.spaces import Space

PLAIN_NORMS = {1.0: "manhattan", 2.0: "euclidean", np.inf: "chebyshev"}
_ANGLE_LIMITS = np.array([np.pi / 2, 2 * np.pi]) * (1 + 1e-6)


class Bound(NamedTuple):
    """What a metric comes to once its parameters are known."""

    name: str  # of the row of the metric table that measures it
    params: Array = NO_FLOATS  # for that row's formula; if empty, the row's own space serves
    space: Space | None = None


def _refuse_first(is_bad: Array, rows: Array, name: str, reason: str) -> None:
    if is_bad.any():
        row, column = np.unravel_index(is_bad.argmax(), is_bad.shape)
        raise ValueError(
            f"{name} has {rows[row, column]:g} at row {row}, column {column}: {reason}"
        )


def _numbers(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite numbers of shape {shape}, got shape {array.shape}")
    return np.array(array, dtype=np.float64, order="C")


def check_radians(rows: Array, name: str) -> None:
    if rows.shape[1] != 2:
        raise ValueError(f"Haversine distance only valid in 2 dimensions; {name} has more")
    reason = (
        "haversine takes radians in the column order (latitude, longitude); "
        "convert degrees with numpy.radians"
    )
    _refuse_first(np.abs(rows) > _ANGLE_LIMITS, rows, name, reason)


def check_distances(rows: Array, name: str) -> None:
    _refuse_first(rows < 0, rows, name, "Negative values in data cannot be distances")


def bind_minkowski(width: int, p: Any = 2, w: Any = None) -> Bound:
    if isinstance(p, bool) or not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a number greater than 0, got {p!r}")
    p = float(p)
    if w is None:
        if p in PLAIN_NORMS:
            return Bound(PLAIN_NORMS[p])
        return Bound("minkowski", np.array([p]), spaces.minkowski_space(p, width))
    weights = _numbers(w, "w", (width,))
    if (weights < 0).any():
        raise ValueError("w cannot contain negative weights")
    return Bound("minkowski", np.append(p, weights), spaces.weighted_space(p, weights))


def bind_seuclidean(width: int, V: Any = None) -> Bound:
    if V is None:
        raise ValueError("the seuclidean metric needs V, each column's variance")
    variances = _numbers(V, "V", (width,))
    if (variances < TINY).any():
        raise ValueError("V must hold positive variances")
    return bind_minkowski(width, 2, 1 / variances)


def bind_mahalanobis(width: int, V: Any = None, VI: Any = None) -> Bound:
    if V is None and VI is None:
        raise ValueError("Must provide either V or VI for Mahalanobis distance")
    try:
        shape = (width, width)
        matrix = np.linalg.inv(_numbers(V, "V", shape)) if VI is None else _numbers(VI, "VI", shape)
    except np.linalg.LinAlgError:
        raise ValueError("V is singular; pass its pseudo-inverse as VI") from None
    return Bound("mahalanobis", matrix.ravel(), spaces.whitened_space(matrix))


def as_periods(boxsize: Any, width: int) -> Array:
    """Each axis's period. A size of 0 means that the axis does not wrap, as in SciPy."""
    sizes = np.asarray(boxsize)
    if (
        sizes.dtype.kind not in "iuf"
        or sizes.shape not in ((), (1,), (width,))
        or not (sizes >= 0).all()
    ):
        raise ValueError(
            f"boxsize must be a length that is not negative, or one for each of the {width} columns"
        )
    return np.broadcast_to(np.where(sizes > 0, sizes.astype(np.float64), np.inf), width).copy()


def check_inside(rows: Array, name: str, periods: Array) -> None:
    is_outside = ((rows < 0) | (rows >= periods)) & (periods < np.inf)
    _refuse_first(
        is_outside, rows, name, "rows must lie in the periodic box, from 0 to below boxsize"
    )


def wrapped(rows: Array, periods: Array) -> Array:
    """Each row's image in the box."""
    is_outside = ((rows < 0) | (rows >= periods)) & (periods < np.inf)
    if not is_outside.any():
        return rows
    inside = np.mod(rows, periods, out=rows.astype(np.float64), where=is_outside)
    inside[inside == periods] = 0  # just below 0 rounds up to the period
    return inside
