"""Sorting (key, item) pairs by key and then item, with few unpredictable branches."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.bitmasks import bits_at_most, count_bits
from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, part, stack_scratch
from nearkin.kernels.machine.vectors import (
    convert,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    select,
    smallest,
    store,
)

# Lists are read in whole vectors, so they need this much padding past their end.
SORT_LANES = 8
_HALF = SORT_LANES // 2
_MAX_RANKED = 256  # a tag is a level of the key, times this, plus the pair's index
_TAG_LEVELS = 2.0**22
_RANK_CAPACITY = _MAX_RANKED + 3 * SORT_LANES
_MAX_UNBUCKETED = 144
_PAIRS_PER_BUCKET = 32
_FEW_MOVES = 8
_BISECTIONS, _MAX_COUNTED = 8, 32
_MAX_BUCKETS = 2048


class Pairs(NamedTuple):
    keys: Span  # float64, never NaN
    items: Span  # int64, distinct


@inline
def pairs_part(pairs: Pairs, start: int, length: int) -> Pairs:
    return Pairs(part(pairs.keys, start, length), part(pairs.items, start, length))


@inline
def is_before(key: float, item: int, other_key: float, other_item: int) -> bool:
    return (key < other_key) | ((key == other_key) & (item < other_item))


@inline
def _key_range(keys: Span, count: int) -> tuple[float, float]:
    is_listed = lane_numbers(np.float64, _HALF) < count
    low = high = select(is_listed, load(keys, 0, _HALF), keys[0])
    for first in range(count - _HALF, 0, -_HALF):
        low, high = minimum(low, load(keys, first, _HALF)), maximum(high, load(keys, first, _HALF))
    return smallest(low), largest(high)


@inline
def _place_by_rank(keys: Span, source: Pairs, count: int, target: Pairs) -> None:
    """Place each pair by counting the smaller 32-bit tags. Nearly equal keys keep their order."""
    tags, places = stack_scratch(np.int32, _RANK_CAPACITY), stack_scratch(np.int32, _RANK_CAPACITY)
    low, high = _key_range(keys, count)
    scale = _TAG_LEVELS / (high - low)
    for first in range(0, count, SORT_LANES):
        levels = minimum(maximum((load(keys, first, SORT_LANES) - low) * scale, 0.0), _TAG_LEVELS)
        indices = lane_numbers(np.int32, SORT_LANES) + first
        store(tags, first, convert(levels, np.int32) * _MAX_RANKED + indices)
    for first in range(0, count, 3 * SORT_LANES):
        one, two = load(tags, first, SORT_LANES), load(tags, first + SORT_LANES, SORT_LANES)
        three = load(tags, first + 2 * SORT_LANES, SORT_LANES)
        below_one = below_two = below_three = full(0, np.int32, SORT_LANES)
        for other in range(count):
            below_one -= convert(one > tags[other], np.int32)
            below_two -= convert(two > tags[other], np.int32)
            below_three -= convert(three > tags[other], np.int32)
        store(places, first, below_one)
        store(places, first + SORT_LANES, below_two)
        store(places, first + 2 * SORT_LANES, below_three)
    for index in range(count):
        place = places[index]
        target.keys[place], target.items[place] = source.keys[index], source.items[index]


@inline
def mend(pairs: Pairs, count: int, moves: int) -> bool:
    """An insertion sort, which gives up after about so many moves."""
    keys, items = pairs
    for index in range(1, count):
        key, item, hole = keys[index], items[index], index
        if keys[index - 1] < key:
            continue
        while hole and is_before(key, item, keys[hole - 1], items[hole - 1]):
            keys[hole], items[hole] = keys[hole - 1], items[hole - 1]
            hole, moves = hole - 1, moves - 1
        keys[hole], items[hole] = key, item
        if moves < 0:
            return False
    return True


@helper
def _rank_sort(source: Pairs, count: int, target: Pairs) -> None:
    """Place by key. If many keys tie, place by item and then by key again. ``source`` is lost."""
    items = stack_scratch(np.float64, _RANK_CAPACITY)
    for step in range(3):
        if step == 1:
            for index in range(count):
                items[index] = source.items[index]
        _place_by_rank(items if step == 1 else source.keys, source, count, target)
        if step == 1:
            for index in range(count):
                source.keys[index], source.items[index] = target.keys[index], target.items[index]
        elif mend(target, count, count * count if step else count // 2 + _FEW_MOVES):
            return


@inline
def _run_end(pairs: Pairs, start: int, count: int) -> int:
    keys, items, end = pairs.keys, pairs.items, start + 1
    while end < count and not is_before(keys[end], items[end], keys[end - 1], items[end - 1]):
        end += 1
    return min(end, count)


@helper
def _merge_sort(source: Pairs, count: int, target: Pairs) -> None:
    """For a crowded bucket, which mostly holds a few runs of equal rows. ``source`` is lost."""
    is_forward = True
    while True:
        start = merges = 0
        while start < count:
            one, other = start, _run_end(source, start, count)
            middle, stop = other, _run_end(source, other, count)
            for place in range(start, stop):
                right = min(other, stop - 1)
                is_right = (one == middle) | (other < stop) & is_before(
                    source.keys[right], source.items[right], source.keys[one], source.items[one]
                )
                taken = one + (other - one) * is_right
                target.keys[place], target.items[place] = source.keys[taken], source.items[taken]
                one, other = one + 1 - is_right, other + is_right
            start, merges = stop, merges + 1
        if merges == 1 and is_forward:
            return
        source, target, is_forward = target, source, not is_forward


@helper
def _distribute(source: Pairs, count: int, target: Pairs, ends: Span) -> None:
    """Deal the pairs into buckets of equal key range, and record where each ends."""
    low, high = _key_range(source.keys, count)
    scale = (len(ends) - 0.5) / (high - low)
    usable = 0 < scale < np.inf
    for bucket in range(len(ends)):
        ends[bucket] = 0
    for index in range(count):
        ends[int((source.keys[index] - low) * scale) if usable else 0] += 1
    start = 0
    for bucket in range(len(ends)):
        ends[bucket], start = start, start + ends[bucket]
    for index in range(count):
        bucket = int((source.keys[index] - low) * scale) if usable else 0
        place = ends[bucket]
        target.keys[place], target.items[place] = source.keys[index], source.items[index]
        ends[bucket] = place + 1


@inline
def _counted_key(keys: Span, count: int, rank: int) -> float:
    """The ``rank``-th key, by counting. Unlike a bisection's, these steps can overlap."""
    least = full(np.inf, np.float64, SORT_LANES)
    for first in range(0, count, 2 * SORT_LANES):
        one = load(keys, first, SORT_LANES)
        two = load(keys, min(first + SORT_LANES, count), SORT_LANES)
        ahead_of_one = ahead_of_two = full(0, np.int64, SORT_LANES)
        for other in range(count):
            ahead_of_one -= convert(one >= keys[other], np.int64)
            ahead_of_two -= convert(two >= keys[other], np.int64)
        least = minimum(least, select(ahead_of_one >= rank, one, np.inf))
        least = minimum(least, select(ahead_of_two >= rank, two, np.inf))
    return smallest(least)


@helper
def key_at_rank(keys: Span, count: int, rank: int) -> float:
    """The ``rank``-th smallest key or, by bisection, a little more. It writes past ``count``."""
    if rank == 1:
        return _key_range(keys, count)[0]
    store(keys, count, full(np.inf, np.float64, SORT_LANES))
    if count <= _MAX_COUNTED:
        return _counted_key(keys, count, min(rank, count))
    low, high = _key_range(keys, count)
    for _ in range(_BISECTIONS):
        middle, below = 0.5 * low + 0.5 * high, 0
        for first in range(0, count, SORT_LANES):
            below += count_bits(bits_at_most(load(keys, first, SORT_LANES), middle))
        low, high = (middle if below < rank else low), (high if below < rank else middle)
    return high


@inline
def move_first_to_front(pairs: Pairs, count: int) -> None:
    key, item = pairs.keys[0], pairs.items[0]
    for index in range(1, count):
        comes_first = is_before(pairs.keys[index], pairs.items[index], key, item)
        item += (pairs.items[index] - item) * comes_first
        key = pairs.keys[index] if pairs.keys[index] < key else key
    pairs.keys[0], pairs.items[0] = key, item


@helper
def sort_first(pairs: Pairs, count: int, wanted: int, spare: Pairs) -> None:
    """Put the first ``wanted`` of ``count`` pairs in order at the front; the rest may be lost."""
    if count <= _MAX_UNBUCKETED:
        for start in range(0, count, SORT_LANES):
            store(spare.keys, start, load(pairs.keys, start, SORT_LANES))
            store(spare.items, start, load(pairs.items, start, SORT_LANES))
        _rank_sort(spare, count, pairs)
        return
    buckets = min(count // _PAIRS_PER_BUCKET, _MAX_BUCKETS)
    ends = part(stack_scratch(np.int64, _MAX_BUCKETS), 0, buckets)
    _distribute(pairs, count, spare, ends)
    start = 0
    for bucket in range(buckets):
        stop = ends[bucket]
        size = stop - start
        source, target = pairs_part(spare, start, size + SORT_LANES), pairs_part(pairs, start, size)
        if size > _MAX_RANKED:
            _merge_sort(source, size, target)
        elif size:
            _rank_sort(source, size, target)
        if stop >= wanted:
            break
        start = stop
