"""Turning marks into lists of places.

A store whose address waits on a comparison holds up every load after it on many machines, so
callers gather 64 marks before they list any.
"""

from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.marks import count_bits, set_lanes
from nearkin.kernels.machine.spans import Span
from nearkin.kernels.machine.vectors import store

MARKS = 64


@inline
def append_marked(places: Span, count: int, marks: int, first: int, length: int) -> int:
    """Append ``first`` plus each set bit below ``length``. ``places`` needs 8 to spare."""
    marks &= (2 << length - 1) - 1
    for shift in range(0, length, 8):
        store(places, count, set_lanes(marks >> shift) + (first + shift))
        count += count_bits(marks >> shift & 255)
    return count
