"""The principal-axes filter: the 8-bit filter on a few leading coordinates.

For orthonormal axes B, ‖(x − q) B‖ ≤ ‖x − q‖, whichever axes they are; good ones only make the
bound tighter. Each projected coordinate of a row v is off by at most γ‖v‖, which covers the float32
sum and the rounding of B, so √(axes) γ‖v‖ joins the row's error.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.scan import axes
from nearkin.kernels.scan.layout import ERROR, FLOAT_LANES, SQUARE
from nearkin.search import threads
from nearkin.search.engines.encoding import Encoder, Panels, centred, shuffled_places

_MIN_SAMPLE = 1024
_ROUNDS = 2


def _panels(rows: Array) -> Panels:
    return centred(np.ascontiguousarray(rows, np.float32))


def _groups(rows: Array) -> Array:
    return _panels(rows).groups(len(rows))


def _times(panels: Array, groups: Array, count: int, workers: int = 1) -> Array:
    result = np.empty((len(panels), count, FLOAT_LANES), np.float32)

    def fill(share: slice) -> None:
        axes.multiply(panels[share], groups, panels.shape[1], count, result[share])

    threads.map_threads(fill, threads.shares(len(panels), workers, len(panels)), workers)
    return result


def products(left: Array, panels: Array, workers: int = 1) -> Array:
    """The product of each left row with each row in the panels, filling included, in float32."""
    result = _times(panels, _groups(left), len(left), workers)
    return result.transpose(1, 0, 2).reshape(len(left), -1)


def _orthonormal(vectors: Array, passes: int) -> Array:
    count, width = vectors.shape
    padded = np.zeros((count, -(-width // FLOAT_LANES) * FLOAT_LANES))
    padded[:, :width] = vectors
    for _ in range(passes):
        axes.orthonormalise(padded, padded.shape[1])
    return padded[:, :width].astype(np.float32)


def sample_size(size: int, count: int) -> int:
    return min(size, max(_MIN_SAMPLE, 6 * count))


def leading_axes(encoder: Encoder, rows: Array, count: int, workers: int) -> Array:
    """About the first ``count`` principal axes of a sample, in order, by subspace iteration."""
    places = shuffled_places(len(rows), sample_size(len(rows), count))
    panels, stats = encoder.floats(rows, places)
    # At length 1, no outlier can turn the axes its way.
    lengths = np.sqrt(np.maximum(stats[SQUARE], 1e-60)).astype(np.float32)
    panels /= lengths.reshape(-1, 1, FLOAT_LANES)
    by_column = panels.transpose(1, 0, 2).reshape(encoder.width, -1)
    found, columns = by_column.T[np.arange(count) % len(places)], _panels(by_column).values
    for _ in range(_ROUNDS):
        found = products(products(found, panels, workers), columns, workers)[:, : encoder.width]
        found = _orthonormal(found, passes=1)
    return found


def _mixed(leading: Array) -> Array:
    """Other axes of the same space, which share its spread evenly and so suit one unit for all."""
    count, width = leading.shape
    middles = np.arange(count) + 0.5
    cosines = np.cos(np.outer(middles, middles * (np.pi / count)))
    # The second pass leaves them orthonormal to within float64 rounding.
    return _orthonormal(products(cosines, _panels(leading.T).values)[:, :width], passes=2)


@dataclass(frozen=True)
class AxesEncoder(Encoder):
    groups: Array
    count: int

    @classmethod
    def on(cls, plain: Encoder, leading: Array) -> AxesEncoder:
        mixed = _groups(_mixed(leading))
        return cls(plain.space, plain.centre, plain.scale, True, mixed, len(leading))

    @property
    def width(self) -> int:
        return self.count

    @property
    def trust(self) -> float:
        return np.inf

    def floats(self, rows: Array, places: Array) -> Panels:
        """SQUARE stays that of the whole row, which is no smaller, until it is quantised."""
        values, stats = super().floats(rows, places)
        rounding = 1.1 * (len(self.centre) + 8) * 2.0**-24 * self.width**0.5
        stats[ERROR] += np.sqrt(stats[SQUARE]) * rounding
        return Panels(_times(values, self.groups, self.count), stats)
