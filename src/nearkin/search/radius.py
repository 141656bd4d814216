"""Radius searches over all of an index's segments."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.collect.answers import deal_pairs
from nearkin.kernels.collect.sorting import Pairs
from nearkin.kernels.tree.join import MIN_RADIUS
from nearkin.search import collectors
from nearkin.search.collectors import Found, Neighborhoods
from nearkin.search.engines import joins
from nearkin.search.engines.base import Engine, QueryBatch
from nearkin.search.segments import Segment

Searches = Iterable[tuple[Segment, Engine, QueryBatch]]

_BYTES_PER_JOINED_PAIR = 20
_PAIRS_AT_ONCE = 1 << 22


def _check_joined(pairs: int) -> None:
    collectors.check_pairs_fit(pairs, _BYTES_PER_JOINED_PAIR)


def counts_within(searches: Searches, queries: int) -> Array:
    counts = np.zeros(queries, np.int64)
    for _, engine, batch in searches:
        if joins.can_join(engine, batch.radii):
            counts += joins.list_within(engine, batch, True, False, _check_joined)[0]
        else:
            counts += collectors.within(engine, batch, count_only=True)[0]
    return counts


def _only_later(found: Found, skips: Array) -> Found:
    is_later = found.pairs.items > skips[found.owners]
    return Found(Pairs(*(part[is_later] for part in found.pairs)), found.owners[is_later])


def pairs_within(
    searches: Searches,
    queries: int,
    n_jobs: int | None,
    by_distance: bool = False,
    with_distances: bool = True,
    only_later: bool = False,
) -> Neighborhoods:
    """With ``only_later``, each query gets only the rows after the one that it skips."""
    offsets, joined, loose = np.zeros(queries + 1, np.int64), [], list[Found]()
    for segment, engine, batch in searches:
        if joins.can_join(engine, batch.radii):
            counts, lists = joins.list_within(engine, batch, False, only_later, _check_joined)
            joined.append((lists, segment.numbering))
        else:
            counts, more = collectors.within(engine, batch, count_only=False)
            if only_later:
                more = [_only_later(found, batch.skips) for found in more]
                counts = np.bincount(
                    np.concatenate([found.owners for found in more]), minlength=queries
                )
            for found in more:
                segment.renumber(found.pairs.items)
            loose += more
        offsets[1:] += counts
    total, is_in_order = int(np.cumsum(offsets, out=offsets)[-1]), not loose
    has_keys = with_distances or by_distance or not is_in_order
    pairs, cursors = (
        Pairs(np.empty(total * has_keys), np.empty(total, np.int64)),
        offsets[:-1].copy(),
    )
    for lists, numbering in joined:  # segments are in the order of their numbers
        joins.write_lists(lists, numbering, cursors, pairs, n_jobs)
    while loose:
        deal_pairs(*loose.pop(), cursors, pairs)
    result = Neighborhoods(*pairs, offsets)
    if by_distance or not is_in_order:
        collectors.sort_each(result, not by_distance, n_jobs)
    return result


def count_pairs(searches: Searches, radii: Array, weights: tuple[Array, Array] | None) -> Array:
    """For ascending radii, the pairs within each. ``weights`` are by query and by row number."""
    totals: Array = np.zeros(len(radii), np.int64 if weights is None else np.float64)
    for segment, engine, batch in searches:
        # A join cannot tell a distance of 0 from one whose square underflows.
        tiny = int(np.searchsorted(radii, MIN_RADIUS))
        if weights is None and tiny < len(radii) and joins.can_join(engine, radii[tiny:]):
            totals[tiny:] += joins.count_pairs(engine, batch._replace(radii=radii[tiny:]))
            totals[:tiny] += (
                _count_listed(segment, engine, batch, radii[:tiny], None) if tiny else 0
            )
        else:
            totals += _count_listed(segment, engine, batch, radii, weights)
    return totals


def _count_listed(
    segment: Segment,
    engine: Engine,
    batch: QueryBatch,
    radii: Array,
    weights: tuple[Array, Array] | None,
) -> Array:
    """``count_pairs`` from the pairs themselves, for so few queries at a time that they fit."""
    batch, count = batch._replace(radii=radii[-1:]), batch.rows.shape[0]
    running = np.cumsum(counts_within([(segment, engine, batch)], count))
    ends = [*np.flatnonzero(np.diff(running // _PAIRS_AT_ONCE)) + 1, count]
    bins: Array = np.zeros(len(radii), np.int64 if weights is None else np.float64)
    for start, stop in pairwise([0, *ends]):
        some = [(segment, engine, batch._replace(rows=batch.rows[start:stop]))]
        distances, rows, offsets = pairs_within(some, stop - start, batch.n_jobs)
        products = (
            weights and np.repeat(weights[0][start:stop], np.diff(offsets)) * weights[1][rows]
        )
        bins += np.bincount(np.searchsorted(radii, distances), products, len(radii)).astype(
            bins.dtype
        )
    return np.cumsum(bins)
