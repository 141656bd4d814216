"""Counting the neighbours' votes, nearest first."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part

_NEARLY = 1 - 2.0**-44  # sums of shares that differ by less than this differ by rounding


class Ballots(NamedTuple):
    """Each query's neighbours: the first k of ``stride`` or, if k is 0, those between offsets."""

    rows: Span
    weights: Span  # laid out as the rows are; empty when all are equal
    offsets: Span
    k: int
    stride: int


class Mixtures(NamedTuple):
    """Voters that each stand for several labels, laid out as a compressed sparse row matrix is."""

    starts: Span
    labels: Span
    shares: Span  # float64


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

    ``scores`` starts as zeros: a row per query, or a single row of scratch. A tie goes to the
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


@inline
def _has_equal_before(tally: Span, winner: int) -> bool:
    has_equal = False
    for label in range(winner):
        has_equal |= tally[label] == tally[winner]
    return has_equal


@kernel
def elect_mixed(
    ballots: Ballots, voters: Mixtures, class_weights: Span, scores: Span, winners: Span
) -> None:
    """``elect`` with every query's scores. A tie goes to the nearest, then the lowest class."""
    classes = len(class_weights)
    for query in range(len(winners)):
        tally, (start, stop) = part(scores, query * classes, classes), _extent(ballots, query)
        for index in range(start, stop):
            voter, weight = ballots.rows[index], _weight(ballots, index)
            for entry in range(voters.starts[voter], voters.starts[voter + 1]):
                tally[voters.labels[entry]] += weight * voters.shares[entry]
        most, winner = 0.0, classes
        for label in range(classes):
            tally[label] *= class_weights[label]
            most = max(most, tally[label])
        while winner == classes and start < stop:
            voter, start = ballots.rows[start], start + 1
            for entry in range(voters.starts[voter], voters.starts[voter + 1]):
                label = voters.labels[entry]
                if voters.shares[entry] > 0 and tally[label] >= most * _NEARLY:
                    winner = min(winner, label)
        winners[query] = winner if most > 0 else -1
        if most > 0 and (tally[winner] < most or _has_equal_before(tally, winner)):
            tally[winner] = most * (1 + 2.0**-50)  # so that it is also the most probable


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
