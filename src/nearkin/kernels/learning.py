"""Learning a metric from cached lists of candidate neighbours."""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import auto_vectorised, inline, kernel
from nearkin.kernels.machine.spans import Span, part, scratch
from nearkin.kernels.machine.vectors import (
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    total,
)

LANES = 8
MOST_CANDIDATES = 128
_DOUBT = 0.05  # added to a row's probability, so that a hopeless row does not steer everything


class Candidates(NamedTuple):
    anchors: Span  # the rows that are predicted
    neighbors: Span  # for each, equally many other rows


class Targets(NamedTuple):
    values: Span  # float64: class codes, or numbers of variance 1
    are_classes: bool
    votes: Span  # what each row's vote weighs


@auto_vectorised
def apply_map(rows: Span, width: int, matrix: Span, mapped: Span) -> None:
    """``mapped += rows @ matrix``, summed in one order whatever the batch, as a BLAS would not."""
    columns = len(matrix) // width
    for row in range(len(rows) // width):
        target = part(mapped, row * columns, columns)
        for axis in range(width):
            value, direction = rows[row * width + axis], part(matrix, axis * columns, columns)
            for column in range(columns):
                target[column] += value * direction[column]


@inline
def _distance(left: Span, right: Span, is_manhattan: bool) -> float:
    sums = full(0.0, np.float32, LANES)
    for first in range(0, len(left), LANES):
        gap = load(left, first, LANES) - load(right, first, LANES)
        sums = sums + abs(gap) if is_manhattan else multiply_add(gap, gap, sums)
    return total(sums) if is_manhattan else math.sqrt(total(sums))


@kernel
def soft_vote_slopes(
    points: Span,
    width: int,
    is_manhattan: bool,
    sharpness: float,
    candidates: Candidates,
    targets: Targets,
    slopes: Span,
) -> float:
    """Add the loss's gradient in the float32 points to ``slopes``; return that in log(sharpness).

    A candidate at distance d votes with weight exp(−sharpness × d / mean d): like a kNN vote, that
    does not depend on the local scale. The loss is −log(own class's share), or the squared error.
    """
    count = len(candidates.neighbors) // len(candidates.anchors)
    distances, pulls = scratch(np.float64, MOST_CANDIDATES), scratch(np.float64, MOST_CANDIDATES)
    outcomes, sharpness_slope = scratch(np.float64, MOST_CANDIDATES), 0.0
    for position in range(len(candidates.anchors)):
        anchor = candidates.anchors[position]
        others = part(candidates.neighbors, position * count, count)
        point, mean = part(points, anchor * width, width), 0.0
        for index in range(count):
            distances[index] = _distance(
                point, part(points, others[index] * width, width), is_manhattan
            )
            mean += distances[index]
        if not mean > 1e-12:
            continue
        rate, weights, estimate, truth = sharpness * count / mean, 0.0, 0.0, targets.values[anchor]
        for index in range(count):
            value = targets.values[others[index]]
            outcomes[index] = (1.0 if value == truth else 0.0) if targets.are_classes else value
            pulls[index] = (
                math.exp(np.float32(-rate * distances[index])) * targets.votes[others[index]]
            )
            weights, estimate = weights + pulls[index], estimate + pulls[index] * outcomes[index]
        estimate /= weights
        urgency = -1 / (estimate + _DOUBT) if targets.are_classes else 2 * (estimate - truth)
        spread = 0.0
        for index in range(count):
            pulls[index] *= urgency * (outcomes[index] - estimate) / weights
            spread += pulls[index] * distances[index]
        sharpness_slope -= rate * spread
        for index in range(count):
            pull = rate * (spread / mean - pulls[index])
            if distances[index] == 0 or pull == 0:
                continue
            pull = np.float32(pull if is_manhattan else pull / distances[index])
            for first in range(0, width, LANES):
                here, there = anchor * width + first, others[index] * width + first
                gap = load(points, here, LANES) - load(points, there, LANES)
                if is_manhattan:
                    gap = minimum(maximum(gap * 1e9, -1.0), 1.0)
                store(slopes, here, multiply_add(gap, pull, load(slopes, here, LANES)))
                store(slopes, there, load(slopes, there, LANES) - gap * pull)
    return sharpness_slope


@kernel
def count_supported(
    similarities: Span, is_ally: Span, count: int, k: int, share: float, best: Span
) -> int:
    """Count the rows whose allies hold ``share`` of the similarity of their k most similar.

    Each row has ``count`` candidates. ``best`` is room for k + 1 positions.
    """
    supported = 0
    for start in range(0, len(similarities), count):
        for index in range(count):
            hole = min(index, k)
            while hole and similarities[best[hole - 1]] < similarities[start + index]:
                best[hole] = best[hole - 1]
                hole -= 1
            best[hole] = start + index
        allied = everyone = 0.0
        for rank in range(k):
            similarity = max(similarities[best[rank]], 0.0)
            allied, everyone = allied + similarity * is_ally[best[rank]], everyone + similarity
        supported += (allied >= share * everyone) & (everyone > 0)
    return supported
