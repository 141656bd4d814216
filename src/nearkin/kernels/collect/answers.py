"""Putting partial answers together."""

from nearkin.kernels.collect.sorting import SORT_LANES, Pairs, pairs_part, sort_first
from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.spans import Span


@kernel
def merge_nearest(left: Pairs, right: Pairs, k: int, merged: Pairs) -> None:
    """Merge two sorted lists of k (distance, row) pairs per query. Row -1 marks no answer."""
    for start in range(0, len(merged.keys), k):
        one = other = start
        for place in range(start, start + k):
            is_right = right.keys[other] < left.keys[one] or (
                right.keys[other] == left.keys[one]
                and (left.items[one] < 0 or 0 <= right.items[other] < left.items[one])
            )
            if is_right:
                merged.keys[place], merged.items[place] = right.keys[other], right.items[other]
                other += 1
            else:
                merged.keys[place], merged.items[place] = left.keys[one], left.items[one]
                one += 1


@kernel
def deal_pairs(pairs: Pairs, owners: Span, cursors: Span, grouped: Pairs) -> None:
    """Append each pair to its owner's group."""
    for index in range(len(pairs.keys)):
        place = cursors[owners[index]]
        grouped.keys[place], grouped.items[place] = pairs.keys[index], pairs.items[index]
        cursors[owners[index]] = place + 1


@kernel
def sort_groups(pairs: Pairs, offsets: Span, by_row: bool, work: Pairs, spare: Pairs) -> None:
    """Sort each group by (distance, row), or by row."""
    for group in range(len(offsets) - 1):
        count = offsets[group + 1] - offsets[group]
        distances, rows = pairs_part(pairs, offsets[group], count)
        for index in range(count):
            work.keys[index] = rows[index] if by_row else distances[index]
            work.items[index] = index if by_row else rows[index]
        sort_first(pairs_part(work, 0, count + SORT_LANES), count, count, spare)
        if by_row:
            for index in range(count):
                spare.keys[index] = distances[work.items[index]]
        for index in range(count):
            distances[index] = spare.keys[index] if by_row else work.keys[index]
            rows[index] = int(work.keys[index]) if by_row else work.items[index]
