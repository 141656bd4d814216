"""Norms, each a per-axis term and a combiner, on vectors of points.

Exact distances, leaf scans, box gaps and float32 tiles all derive from these.
"""

from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.vectors import Vector, maximum, select


@inline
def add_square(so_far: Vector, difference: Vector) -> Vector:
    return so_far + difference * difference


@inline
def add_magnitude(so_far: Vector, difference: Vector) -> Vector:
    return so_far + abs(difference)


@inline
def keep_largest(so_far: Vector, difference: Vector) -> Vector:
    return maximum(so_far, abs(difference))


@inline
def add_mismatch(so_far: Vector, difference: Vector) -> Vector:
    return select(difference != 0, so_far + 1, so_far)


# The Euclidean norm stays squared: a root would merge neighbouring sums.
STEPS = {"l2": add_square, "l1": add_magnitude, "max": keep_largest, "count": add_mismatch}
