"""The linear algebra behind the principal-axes filter, on our own threads and not a BLAS's."""

import math

import numpy as np

from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.machine.vectors import full, load, multiply_add, store, total
from nearkin.kernels.scan.layout import FLOAT_LANES, GROUP
from nearkin.kernels.scan.tiles import float_tile

_LANES = 16
_COLLAPSED = 1e-6  # a vector that keeps less of its length than this lay in the span of the others
_product_tile = float_tile("dot")


@kernel
def multiply(panels: Span, groups: Span, steps: int, count: int, products: Span) -> None:
    """The products of the rows in panels with ``count`` grouped rows, as panels of float32."""
    for first in range(0, len(panels) // steps, FLOAT_LANES):
        panel = part(panels, first * steps, FLOAT_LANES * steps)
        for leader in range(0, count, GROUP):
            values = _product_tile(panel, part(groups, leader * steps, GROUP * steps), steps, 0)
            for member in range(min(GROUP, count - leader)):
                store(products, first * count + (leader + member) * FLOAT_LANES, values[member])


@inline
def _dot(left: Span, right: Span) -> float:
    sums = full(0.0, np.float64, _LANES)
    for first in range(0, len(left), _LANES):
        sums = multiply_add(load(left, first, _LANES), load(right, first, _LANES), sums)
    return total(sums)


@kernel
def orthonormalise(vectors: Span, width: int) -> None:
    """Modified Gram-Schmidt, on float64 rows whose width is a multiple of 16."""
    for start in range(0, len(vectors), width):
        vector = part(vectors, start, width)
        before = _dot(vector, vector)
        for earlier in range(0, start, width):
            other = part(vectors, earlier, width)
            share = -_dot(vector, other)
            for first in range(0, width, _LANES):
                rest = multiply_add(load(other, first, _LANES), share, load(vector, first, _LANES))
                store(vector, first, rest)
        after = _dot(vector, vector)
        shrink = 1 / math.sqrt(after) if after > before * _COLLAPSED**2 else 0.0
        for first in range(0, width, _LANES):
            store(vector, first, load(vector, first, _LANES) * shrink)
