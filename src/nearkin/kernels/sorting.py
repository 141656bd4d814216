"""Sorting (key, item) pairs by key and then item, with few unpredictable branches."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import helper, inline
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import convert, full, load, store

# Lists are read in whole vectors, so they need this much room past their end.
LANES = 8
_MOST_RANKED = 48
_MOST_RANKED_IN_BUCKET = 128
_PAIRS_PER_BUCKET = 5
_MOST_BUCKETS = 2048


class Pairs(NamedTuple):
    keys: Span  # float64, never NaN
    items: Span  # int64, distinct


@inline
def pairs_part(pairs: Pairs, start: int, length: int) -> Pairs:
    return Pairs(part(pairs.keys, start, length), part(pairs.items, start, length))


@helper
def _rank_sort(source: Pairs, start: int, stop: int, target: Pairs) -> None:
    """Place each pair by counting those before it."""
    places = scratch(np.int64, LANES)
    for first in range(start, stop, LANES):
        keys, items = load(source.keys, first, LANES), load(source.items, first, LANES)
        place = full(start, np.int64, LANES)
        for other in range(start, stop):
            key = source.keys[other]
            place -= convert((keys > key) | ((keys == key) & (items > source.items[other])), np.int64)
        store(places, 0, place)
        for lane in range(min(LANES, stop - first)):
            target.keys[places[lane]] = source.keys[first + lane]
            target.items[places[lane]] = source.items[first + lane]


@helper
def _heap_sort(source: Pairs, start: int, stop: int, target: Pairs) -> None:
    """The fallback for a crowded bucket. ``source`` serves as the heap."""
    size = stop - start
    keys, items = pairs_part(source, start, size)
    unordered = size // 2
    while size > 0:
        if unordered > 0:
            unordered -= 1
            key, item = keys[unordered], items[unordered]
        else:
            target.keys[stop - size], target.items[stop - size] = keys[0], items[0]
            size -= 1
            key, item = keys[size], items[size]
        hole = unordered
        while 2 * hole + 1 < size:
            child = 2 * hole + 1
            other = min(child + 1, size - 1)
            child += (keys[other] < keys[child]) | (
                (keys[other] == keys[child]) & (items[other] < items[child])
            )
            if (key < keys[child]) | ((key == keys[child]) & (item < items[child])):
                break
            keys[hole], items[hole] = keys[child], items[child]
            hole = child
        keys[hole], items[hole] = key, item


@helper
def _distribute(source: Pairs, count: int, target: Pairs, ends: Span) -> None:
    """Deal the pairs into buckets of equal key range, and record where each ends."""
    low = high = source.keys[0]
    for index in range(count):
        key = source.keys[index]
        low, high = (key if key < low else low), (key if key > high else high)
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
def sort_first(pairs: Pairs, count: int, wanted: int, spare: Pairs) -> None:
    """Put the first ``wanted`` of ``count`` pairs in order at the front; the rest may be lost."""
    if count <= _MOST_RANKED:
        for start in range(0, count, LANES):
            store(spare.keys, start, load(pairs.keys, start, LANES))
            store(spare.items, start, load(pairs.items, start, LANES))
        _rank_sort(spare, 0, count, pairs)
        return
    buckets = min(count // _PAIRS_PER_BUCKET, _MOST_BUCKETS)
    ends = part(scratch(np.int64, _MOST_BUCKETS), 0, buckets)
    _distribute(pairs, count, spare, ends)
    start = 0
    for bucket in range(buckets):
        stop = ends[bucket]
        if stop - start <= _MOST_RANKED_IN_BUCKET:
            _rank_sort(spare, start, stop, pairs)
        else:
            _heap_sort(spare, start, stop, pairs)
        if stop >= wanted:
            break
        start = stop
