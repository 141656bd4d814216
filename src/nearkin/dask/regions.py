"""Regrouping rows by region, so that a query needs few shards."""

from typing import Any, NamedTuple

import numpy as np
from dask import delayed

from nearkin.arrays import Array
from nearkin.dask.blocks import on_all
from nearkin.dask.shard import Piece

_SAMPLE_ROWS = 2000  # per region


class _Plane(NamedTuple):
    axis: int
    value: float
    below: _Plane | None
    above: _Plane | None


def _sample(piece: Piece, step: int) -> Array:
    return piece.rows[::step].copy()


def _planes(regions: int, samples: list[Array]) -> _Plane | None:
    """Nested planes that cut space into equally full regions."""
    if regions == 1:
        return None
    points, below = np.concatenate(samples), regions // 2
    axis = int(points.std(axis=0).argmax()) if len(points) else 0
    value = float(np.quantile(points[:, axis], below / regions)) if len(points) else 0.0
    is_below = points[:, axis] < value
    sides = _planes(below, [points[is_below]]), _planes(regions - below, [points[~is_below]])
    return _Plane(axis, value, *sides)


def _cut(piece: Piece, plane: _Plane | None) -> list[Piece]:
    if plane is None:
        return [piece]
    is_below = piece.rows[:, plane.axis] < plane.value
    below, above = piece.take(np.flatnonzero(is_below)), piece.take(np.flatnonzero(~is_below))
    return _cut(below, plane.below) + _cut(above, plane.above)


def regrouped(pieces: list[Any], rows: int) -> list[list[Any]]:
    """For as many regions as there are delayed pieces, each piece's rows in that region."""
    step = rows // (_SAMPLE_ROWS * len(pieces)) + 1
    planes = on_all(_planes, [delayed(_sample)(piece, step) for piece in pieces], len(pieces))
    cuts = [delayed(_cut)(piece, planes) for piece in pieces]
    return [[cut[region] for cut in cuts] for region in range(len(pieces))]
