"""Hart's sweep, in which each kept row changes what happens to the next."""

from typing import NamedTuple

from nearkin.kernels.collect.sorting import Pairs, is_before
from nearkin.kernels.distance.layout import DistanceComputer, Rows
from nearkin.kernels.distance.measuring import measure
from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.spans import Span, part


class Block(NamedTuple):
    """Some rows in order, as the distance computer's rows and as its queries."""

    numbers: Span
    computer: DistanceComputer
    queries: Rows


@kernel
def sweep(block: Block, codes: Span, nearest: Pairs, kept: Span, distances: Span) -> int:
    """List the places of the rows whose nearest kept row is of another class; return how many.

    ``nearest`` has that row for every row, among those kept before this block.
    """
    count = 0
    for place in range(len(block.numbers)):
        row = block.numbers[place]
        measure(block.computer, block.queries, place, part(kept, 0, count), distances)
        for index in range(count):
            other = block.numbers[kept[index]]
            if is_before(distances[index], other, nearest.keys[row], nearest.items[row]):
                nearest.keys[row], nearest.items[row] = distances[index], other
        if codes[nearest.items[row]] != codes[row]:
            kept[count] = place
            count += 1
    return count
