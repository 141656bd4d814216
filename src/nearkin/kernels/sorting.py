"""Sorting (key, item) pairs by key and then item, with few unpredictable branches."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    bits_at_most,
    convert,
    count_bits,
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

# Lists are read in whole vectors, so they need this much room past their end.
LANES = 8
_HALF = LANES // 2
_MOST_RANKED = 256  # a tag is a level of the key, times this, plus the pair's index
_TAG_LEVELS = 2.0**22
_RANK_ROOM = _MOST_RANKED + 3 * LANES
_MOST_UNBUCKETED = 144
_PAIRS_PER_BUCKET = 32
_BISECTIONS = 8
_MOST_BUCKETS = 2048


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


@helper
def _rank_sort(source: Pairs, count: int, target: Pairs) -> None:
    """Place each pair by counting the smaller 32-bit tags, then mend what the tags merged."""
    tags, places = scratch(np.int32, _RANK_ROOM), scratch(np.int32, _RANK_ROOM)
    low, high = _key_range(source.keys, count)
    scale = _TAG_LEVELS / (high - low)
    for first in range(0, count, LANES):
        levels = minimum(maximum((load(source.keys, first, LANES) - low) * scale, 0.0), _TAG_LEVELS)
        indices = lane_numbers(np.int32, LANES) + first
        store(tags, first, convert(levels, np.int32) * _MOST_RANKED + indices)
    for first in range(0, count, 3 * LANES):
        one, two = load(tags, first, LANES), load(tags, first + LANES, LANES)
        three = load(tags, first + 2 * LANES, LANES)
        below_one = below_two = below_three = full(0, np.int32, LANES)
        for other in range(count):
            below_one -= convert(one > tags[other], np.int32)
            below_two -= convert(two > tags[other], np.int32)
            below_three -= convert(three > tags[other], np.int32)
        store(places, first, below_one)
        store(places, first + LANES, below_two)
        store(places, first + 2 * LANES, below_three)
    for index in range(count):
        target.keys[places[index]], target.items[places[index]] = (
            source.keys[index],
            source.items[index],
        )
    for index in range(1, count):
        key, item, hole = target.keys[index], target.items[index], index
        if target.keys[index - 1] < key:
            continue
        while hole and is_before(key, item, target.keys[hole - 1], target.items[hole - 1]):
            target.keys[hole], target.items[hole] = target.keys[hole - 1], target.items[hole - 1]
            hole -= 1
        target.keys[hole], target.items[hole] = key, item


@helper
def _heap_sort(source: Pairs, count: int, target: Pairs) -> None:
    """The fallback for a crowded bucket. ``source`` serves as the heap."""
    (keys, items), size, unordered = source, count, count // 2
    while size > 0:
        if unordered > 0:
            unordered -= 1
            key, item = keys[unordered], items[unordered]
        else:
            target.keys[count - size], target.items[count - size] = keys[0], items[0]
            size -= 1
            key, item = keys[size], items[size]
        hole = unordered
        while 2 * hole + 1 < size:
            child = 2 * hole + 1
            other = min(child + 1, size - 1)
            child += is_before(keys[other], items[other], keys[child], items[child])
            if is_before(key, item, keys[child], items[child]):
                break
            keys[hole], items[hole] = keys[child], items[child]
            hole = child
        keys[hole], items[hole] = key, item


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


@helper
def key_at_rank(keys: Span, count: int, rank: int) -> float:
    """A little above the ``rank``-th smallest key, by bisection. It uses the spare room."""
    low, high = _key_range(keys, count)
    store(keys, count, full(np.inf, np.float64, LANES))
    for _ in range(_BISECTIONS):
        middle, below = 0.5 * low + 0.5 * high, 0
        for first in range(0, count, LANES):
            below += count_bits(bits_at_most(load(keys, first, LANES), middle))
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
    if count <= _MOST_UNBUCKETED:
        for start in range(0, count, LANES):
            store(spare.keys, start, load(pairs.keys, start, LANES))
            store(spare.items, start, load(pairs.items, start, LANES))
        _rank_sort(spare, count, pairs)
        return
    buckets = min(count // _PAIRS_PER_BUCKET, _MOST_BUCKETS)
    ends = part(scratch(np.int64, _MOST_BUCKETS), 0, buckets)
    _distribute(pairs, count, spare, ends)
    start = 0
    for bucket in range(buckets):
        stop = ends[bucket]
        size = stop - start
        source, target = pairs_part(spare, start, size + LANES), pairs_part(pairs, start, size)
        if size > _MOST_RANKED:
            _heap_sort(source, size, target)
        elif size:
            _rank_sort(source, size, target)
        if stop >= wanted:
            break
        start = stop
