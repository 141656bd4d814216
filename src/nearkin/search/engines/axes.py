"""The principal-axes filter: the 8-bit filter on a few leading coordinates.

For orthonormal axes B, ‖(x − q) B‖ ≤ ‖x − q‖, whichever axes they are; good ones only make the
bound tighter. Each projected coordinate of a row v is off by at most γ‖v‖, which covers the float32
sum and the rounding of B, so √(axes) γ‖v‖ joins the row's error.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.kernels import axes, encode
from nearkin.kernels.encode import ERROR, SQUARE
from nearkin.kernels.tiles import FLOAT_LANES, GROUP
from nearkin.search import threads
from nearkin.search.checks import Array
from nearkin.search.engines.encoding import Encoder, centred, shuffled_places

_LEAST_SAMPLE = 1024
_ROUNDS = 2


def _laid_out(rows: Array, lanes: int) -> Array:
    strips = np.zeros((-(-len(rows) // lanes), rows.shape[1], lanes), np.float32)
    encode.interleave(
        np.ascontiguousarray(rows, np.float32), rows.shape[1], rows.shape[1], lanes, strips
    )
    return strips


def _times(rows: Array, strips: Array) -> Array:
    groups = _laid_out(rows, GROUP)
    products = np.empty((len(groups) * GROUP, len(strips) * FLOAT_LANES), np.float32)
    axes.multiply(groups, strips, rows.shape[1], products)
    return products[: len(rows)]


def products(left: Array, right: Array, workers: int = 1) -> Array:
    """``left @ right.T`` in float32."""
    strips = _laid_out(right, FLOAT_LANES)
    pieces = [left[share] for share in threads.shares(len(left), workers, len(left), GROUP)]
    joined = np.concatenate(threads.map_threads(lambda rows: _times(rows, strips), pieces, workers))
    return joined[:, : len(right)]


def _orthonormal(vectors: Array, passes: int) -> Array:
    count, width = vectors.shape
    padded = np.zeros((count, -(-width // FLOAT_LANES) * FLOAT_LANES))
    padded[:, :width] = vectors
    for _ in range(passes):
        axes.orthonormalise(padded, padded.shape[1])
    return padded[:, :width].astype(np.float32)


def sample_size(size: int, count: int) -> int:
    return min(size, max(_LEAST_SAMPLE, 6 * count))


def leading_axes(encoder: Encoder, rows: Array, count: int, workers: int) -> Array:
    """About the first ``count`` principal axes of a sample, in order, by subspace iteration."""
    places = shuffled_places(len(rows))[: sample_size(len(rows), count)]
    sample, facts = centred(encoder.space.points(rows[places]), encoder.centre, encoder.scale)
    # At length 1, no outlier can turn the axes its way.
    sample /= np.sqrt(np.maximum(facts[:, SQUARE, None], 1e-60)).astype(np.float32)
    found = sample[np.arange(count) % len(sample)]
    for round_ in range(_ROUNDS):
        weights = products(found, sample, workers)
        # The second pass leaves them orthonormal to within float64 rounding.
        found = _orthonormal(
            products(weights, sample.T, workers), 2 if round_ == _ROUNDS - 1 else 1
        )
    return found


@dataclass(frozen=True)
class AxesEncoder(Encoder):
    strips: Array

    @classmethod
    def on(cls, plain: Encoder, leading: Array) -> "AxesEncoder":
        return cls(
            plain.space, plain.centre, plain.scale, plain.in_bytes, _laid_out(leading, FLOAT_LANES)
        )

    @property
    def width(self) -> int:
        return len(self.strips) * FLOAT_LANES

    @property
    def trust(self) -> float:
        return np.inf

    def floats(self, points: Array, places: Array | None = None) -> tuple[Array, Array]:
        values, facts = super().floats(points, places)
        projected, projected_facts = centred(_times(values, self.strips), np.zeros(self.width), 1.0)
        rounding = 1.1 * (values.shape[1] + 8) * 2.0**-24 * self.width**0.5
        projected_facts[:, ERROR] += facts[:, ERROR] + np.sqrt(facts[:, SQUARE]) * rounding
        return projected, projected_facts
