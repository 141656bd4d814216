"""The neighbours behind each prediction, and how their parts add up to it."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import Columns
from nearkin.learn.auto.adjusting import CAUSES
from nearkin.learn.auto.parts import Parts
from nearkin.learn.auto.voting import Outcome


class _Neighbors(NamedTuple):
    predictions: Array
    indices: Array  # rows of the training data
    distances: Array  # after scaling and weighting
    shares: Array  # of the answer
    targets: Array


class Explanation(_Neighbors):
    """Each query's k neighbours, nearest first, in arrays shaped (queries, k).

    The parts add up: ``estimates = (shares * (values + adjustments)).sum(axis=1) + trend_share *
    trends + rest``.

    Attributes
    ----------
    predictions, indices, distances, shares, targets
    estimates : array of shape (queries,)
        The predicted amount, or the probability of the predicted class.
    values : array
        A neighbour's amount; or 1 if it has the predicted class, and else 0.
    adjustments : array
        What is added to that for how the neighbour differs from the query.
    causes, cause_sizes : arrays of shape (queries, k, 2)
        The columns, by position, with the largest parts in each adjustment, and those parts. Where
        there are fewer, the position is -1.
    trends : array of shape (queries,)
        What the columns alone suggest. This has ``trend_share`` of the answer.
    rest : array of shape (queries,)
        The part of the tied rows that are not shown, of calibrating a probability, and of keeping
        an amount within the training range.
    tied : array of shape (queries,)
        How many rows are as far as the k-th. They all vote, and an even sample of them is shown.
    """

    estimates: Array
    values: Array
    adjustments: Array
    causes: Array
    cause_sizes: Array
    trends: Array
    trend_share: float
    rest: Array
    tied: Array


class Shown(NamedTuple):
    """What a search found."""

    rows: Array
    distances: Array
    shares: Array
    tied: Array


def explanation(
    parts: Parts,
    asked: Columns,
    outcome: Outcome,
    shown: Shown,
    chosen: Array,
    trends: tuple[Array, Array] | None,
) -> Explanation:
    """``chosen`` is each query's class, or 0. ``trends`` are at the queries and at the rows."""
    rows, queries, targets = shown.rows, np.arange(len(chosen)), parts.y[shown.rows]
    why = Explanation(outcome.predictions, parts.rows[rows], shown.distances, shown.shares, targets)
    why.tied, why.estimates, why.values = shown.tied, outcome.predictions, targets
    if outcome.probabilities is not None:
        why.estimates = outcome.probabilities[queries, chosen]
        why.values = 1.0 * (targets == outcome.predictions[:, None])
    if parts.adjustment is None or trends is None:
        why.adjustments, why.trends, why.trend_share = (
            np.zeros(rows.shape),
            np.zeros(len(rows)),
            0.0,
        )
        why.causes, why.cause_sizes = (
            np.full((*rows.shape, CAUSES), -1),
            np.zeros((*rows.shape, CAUSES)),
        )
    else:
        blend, why.trends = parts.adjustment.blend, trends[0][queries, chosen]
        why.adjustments = blend.strength * (why.trends[:, None] - trends[1][rows, chosen[:, None]])
        why.causes, why.cause_sizes = parts.adjustment.causes(
            parts.features, asked, parts.columns, rows, chosen
        )
        why.trend_share = 1 - blend.share
    theirs = (why.shares * (why.values + why.adjustments)).sum(axis=1)
    why.rest = why.estimates - theirs - why.trend_share * why.trends
    return why
