"""SciPy's arguments, as ``Index`` needs them."""

import gc
from itertools import pairwise
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.search.checks import as_numbers, check_count, check_unrounded, from_lists
from nearkin.search.collectors import Neighborhoods


def as_points(x: Any, name: str) -> Array:
    if (packed := from_lists(x)) is not None:
        check_unrounded(x, packed, name)
        return packed
    points = x if type(x) is np.ndarray else np.asarray(x)
    if points.dtype.kind == "c":
        raise TypeError("KDTree does not work with complex data")
    if (
        type(x) is not np.ndarray and points.size and 0 < points.ndim <= 2
    ):  # what the conversion may have lost
        as_numbers(x if points.ndim == 2 else [x], name, allow_nan=True)
    return points


def reworded(error: ValueError, points: Array, name: str) -> ValueError:
    """An error about values that are not finite, in the words that SciPy's users look for."""
    is_finite = points.dtype.kind != "f" or np.isfinite(points).all()
    return (
        error
        if is_finite
        else ValueError(f"{name} must be finite, check for nan or inf values: {error}")
    )


def check_eps(eps: float) -> None:
    """Any is accepted, since an exact answer is within every tolerance."""
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, got {eps!r}")


def as_rank(k: Any) -> int:
    if k is None:
        raise ValueError("k must be an integer or a sequence of integers")
    return check_count(int(k) if isinstance(k, float | np.floating) and k % 1 == 0 else k, "k")


def as_lists(found: Neighborhoods, size: int) -> Array:
    """An object array with each query's list of rows. ``size`` is more than any row."""
    rows = found.rows
    if len(rows) > 2 * size:  # making each integer once takes far less time
        rows = np.arange(size).astype(object)[rows]
    # The collector would look through the growing lists again and again.
    is_collecting = gc.isenabled()
    gc.disable()
    try:
        ends = found.offsets.tolist()
        return np.fromiter(
            (rows[start:stop].tolist() for start, stop in pairwise(ends)), object, len(ends) - 1
        )
    finally:
        if is_collecting:
            gc.enable()
