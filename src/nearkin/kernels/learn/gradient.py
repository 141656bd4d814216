"""The gradient of a soft leave-one-out vote, over cached lists of candidate neighbours."""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch
from nearkin.kernels.machine.vectors import (
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    total,
)

GRADIENT_LANES = 8
MAX_CANDIDATES = 128
_DOUBT = 0.05  # added to a row's probability, so that a hopeless row does not steer everything


class Candidates(NamedTuple):
    anchors: Span  # the rows that are predicted
    neighbors: Span  # for each, equally many other rows


class Targets(NamedTuple):
    values: Span  # float64: class codes, or numbers of variance 1
    are_classes: bool
    votes: Span  # what each row's vote weighs


@inline
def _distance(left: Span, right: Span, is_manhattan: bool) -> float:
    sums = full(0.0, np.float32, GRADIENT_LANES)
    for first in range(0, len(left), GRADIENT_LANES):
        gap = load(left, first, GRADIENT_LANES) - load(right, first, GRADIENT_LANES)
        sums = sums + abs(gap) if is_manhattan else multiply_add(gap, gap, sums)
    return total(sums) if is_manhattan else math.sqrt(total(sums))


@kernel
def soft_vote_gradient(
    points: Span,
    width: int,
    is_manhattan: bool,
    sharpness: float,
    candidates: Candidates,
    targets: Targets,
    gradients: Span,
) -> float:
    """Add the loss's gradient in the points to ``gradients``, and return that in log(sharpness).

    A candidate at distance d votes with weight exp(−sharpness × d / mean d): like a kNN vote, that
    does not depend on the local scale. The loss is −log(own class's share), or the squared error.
    """
    count = len(candidates.neighbors) // len(candidates.anchors)
    distances, pulls = (
        stack_scratch(np.float64, MAX_CANDIDATES),
        stack_scratch(np.float64, MAX_CANDIDATES),
    )
    outcomes, sharpness_gradient = stack_scratch(np.float64, MAX_CANDIDATES), 0.0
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
        sharpness_gradient -= rate * spread
        for index in range(count):
            pull = rate * (spread / mean - pulls[index])
            if distances[index] == 0 or pull == 0:
                continue
            pull = np.float32(pull if is_manhattan else pull / distances[index])
            for first in range(0, width, GRADIENT_LANES):
                here, there = anchor * width + first, others[index] * width + first
                gap = load(points, here, GRADIENT_LANES) - load(points, there, GRADIENT_LANES)
                if is_manhattan:
                    gap = minimum(maximum(gap * 1e9, -1.0), 1.0)
                store(
                    gradients, here, multiply_add(gap, pull, load(gradients, here, GRADIENT_LANES))
                )
                store(gradients, there, load(gradients, there, GRADIENT_LANES) - gap * pull)
    return sharpness_gradient
