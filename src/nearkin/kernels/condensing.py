"""Hart's sweep, in which each kept row changes what happens to the next."""

from typing import NamedTuple

from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.spans import Span, part
from nearkin.kernels.rows import Rows, Ruler, measure
from nearkin.kernels.sorting import Pairs, is_before


class Block(NamedTuple):
    """Some rows in order, as the ruler's rows and as its queries."""

    numbers: Span
    ruler: Ruler
    queries: Rows


@kernel
def sweep(block: Block, codes: Span, nearest: Pairs, kept: Span, distances: Span) -> int:
    """List the places of the rows whose nearest kept row is of another class; return how many.

    ``nearest`` has that row for every row, among those kept before this block.
    """
    count = 0
    for place in range(len(block.numbers)):
        row = block.numbers[place]
        measure(block.ruler, block.queries, place, part(kept, 0, count), distances)
        for index in range(count):
            other = block.numbers[kept[index]]
            if is_before(distances[index], other, nearest.keys[row], nearest.items[row]):
                nearest.keys[row], nearest.items[row] = distances[index], other
        if codes[nearest.items[row]] != codes[row]:
            kept[count] = place
            count += 1
    return count
