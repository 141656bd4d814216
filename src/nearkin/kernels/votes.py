"""Counting the neighbours' votes, nearest first."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part


class Ballots(NamedTuple):
    """Each query's neighbours: the first k of ``stride`` or, if k is 0, those between offsets."""

    rows: Span
    weights: Span  # laid out as the rows are; empty when all are equal
    offsets: Span
    k: int
    stride: int


@inline
def _extent(ballots: Ballots, query: int) -> tuple[int, int]:
    if ballots.k:
        return query * ballots.stride, query * ballots.stride + ballots.k
    return ballots.offsets[query], ballots.offsets[query + 1]


@inline
def _weight(ballots: Ballots, index: int) -> float:
    return ballots.weights[index] if len(ballots.weights) else 1.0


@kernel
def elect(
    ballots: Ballots,
    labels: Span,
    class_weights: Span,
    to_nearest: bool,
    scores: Span,
    winners: Span,
) -> None:
    """Write each query's winning class, or -1 if no class has any weight.

    ``scores`` starts as zeros: a row per query, or a single row of working room. A tie goes to the
    lowest class, or to the class of the nearest row.
    """
    classes = len(class_weights)
    is_kept = len(scores) == len(winners) * classes
    for query in range(len(winners)):
        tally = part(scores, query * classes * is_kept, classes)
        (start, stop) = _extent(ballots, query)
        for index in range(start, stop):
            tally[labels[ballots.rows[index]]] += _weight(ballots, index)
        winner, most = -1, 0.0
        for index in range(start, stop):
            label = labels[ballots.rows[index]]
            score = tally[label] * class_weights[label]
            if (score > most) | ((score == most) & (label < winner) & (not to_nearest)):
                winner, most = label, score
        winners[query] = winner
        if is_kept:
            for label in range(classes):
                tally[label] *= class_weights[label]
        else:
            for index in range(start, stop):
                tally[labels[ballots.rows[index]]] = 0.0


@kernel
def average(ballots: Ballots, values: Span, outputs: int, means: Span) -> None:
    """Write each query's weighted mean of each output, or NaN if it has no weight."""
    for query in range(len(means) // outputs):
        start, stop = _extent(ballots, query)
        for output in range(outputs):
            sums = weights = 0.0
            for index in range(start, stop):
                sums += _weight(ballots, index) * values[ballots.rows[index] * outputs + output]
                weights += _weight(ballots, index)
            means[query * outputs + output] = sums / weights if weights else np.nan
